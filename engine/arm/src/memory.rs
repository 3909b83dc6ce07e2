//! Flash, RAM and peripheral registers, by the word. A word takes room for every lane only once it
//! is written, so a large RAM costs nothing to set up or to reset.

use crate::device::Device;
use crate::row::Row;
use montleak_sim::core::fault::Kind;
use montleak_sim::core::lanes::Word;
use std::collections::BTreeMap;
use std::sync::Arc;

/// One lane's RAM and peripheral registers.
#[derive(Clone)]
pub struct Contents {
    pub ram: Vec<u32>,
    /// By address. Any other is zero.
    pub peripherals: BTreeMap<u32, u32>,
}

impl Contents {
    pub fn at_reset(device: &Device) -> Self {
        Self {
            ram: vec![0; device.ram.len() / 4],
            peripherals: device.stated.iter().copied().collect(),
        }
    }
}

const UNWRITTEN: u32 = u32::MAX;

/// Its methods take any address within a word.
#[derive(Clone)]
pub struct Memory {
    device: Arc<Device>,
    start: Arc<Contents>,
    /// For each word of RAM, its index in `rows`, or `UNWRITTEN`.
    ram: Vec<u32>,
    peripherals: BTreeMap<u32, u32>,
    /// The address of each row that is in use. The rows after those are kept for the next batch.
    written: Vec<u32>,
    rows: Vec<Row>,
}

impl Memory {
    pub fn new(device: Arc<Device>, start: Arc<Contents>) -> Self {
        Self {
            ram: vec![UNWRITTEN; start.ram.len()],
            device,
            start,
            peripherals: BTreeMap::new(),
            written: Vec::new(),
            rows: Vec::new(),
        }
    }

    #[inline]
    fn ram_index(&self, address: u32) -> usize {
        address.wrapping_sub(self.device.ram.start) as usize / 4
    }

    pub fn reset(&mut self, start: &Arc<Contents>) {
        while let Some(address) = self.written.pop() {
            let index = self.ram_index(address);
            if let Some(row) = self.ram.get_mut(index) {
                *row = UNWRITTEN;
            }
        }
        self.peripherals.clear();
        self.start = start.clone();
    }

    pub fn lane(&self, lane: usize) -> Contents {
        let mut contents = Contents::clone(&self.start);
        for (&address, row) in self.written.iter().zip(&self.rows) {
            match contents.ram.get_mut(self.ram_index(address)) {
                Some(word) => *word = row.lane(lane),
                None => {
                    contents.peripherals.insert(address, row.lane(lane));
                }
            }
        }
        contents
    }

    #[inline(always)]
    pub fn word(&self, address: u32) -> Result<Word<'_>, Kind> {
        let index = self.ram_index(address);
        match self.ram.get(index) {
            Some(&UNWRITTEN) => Ok(Word::Same(self.start.ram[index])),
            Some(&row) => Ok(self.rows[row as usize].word()),
            None => match self.device.flash_word(address) {
                Some(word) => Ok(Word::Same(word)),
                None => self.peripheral(address),
            },
        }
    }

    #[cold]
    fn peripheral(&self, address: u32) -> Result<Word<'_>, Kind> {
        if !self.device.is_peripheral(address) {
            return Err(Kind::WildAddress(address));
        }
        Ok(match self.peripherals.get(&(address & !3)) {
            Some(&row) => self.rows[row as usize].word(),
            None => Word::Same(*self.start.peripherals.get(&(address & !3)).unwrap_or(&0)),
        })
    }

    #[inline(always)]
    pub fn word_mut(&mut self, address: u32) -> Result<&mut Row, Kind> {
        match self.ram.get(self.ram_index(address)) {
            Some(&row) if row != UNWRITTEN => Ok(&mut self.rows[row as usize]),
            _ => self.other_row(address),
        }
    }

    fn other_row(&mut self, address: u32) -> Result<&mut Row, Kind> {
        if let Some(&row) = self.peripherals.get(&(address & !3)) {
            return Ok(&mut self.rows[row as usize]);
        }
        let (index, next) = (self.ram_index(address), self.written.len());
        let old = self.word(address)?.lane(0);
        match self.ram.get_mut(index) {
            Some(row) => *row = next as u32,
            None if self.device.is_peripheral(address) => {
                self.peripherals.insert(address & !3, next as u32);
            }
            None => return Err(Kind::WildAddress(address)),
        }
        self.written.push(address & !3);
        match self.rows.get_mut(next) {
            Some(row) => row.fill(old),
            None => self.rows.push(Row::splat(old)),
        }
        Ok(&mut self.rows[next])
    }

    /// One lane's value of `size` bytes at any address.
    #[inline(always)]
    pub fn read(&self, address: u32, size: u8, lane: usize) -> Result<u32, Kind> {
        let shift = 8 * (address % 4);
        let mut value = self.word(address)?.lane(lane) >> shift;
        if address % 4 + u32::from(size) > 4 {
            value |= self.word((address | 3).wrapping_add(1))?.lane(lane) << (32 - shift);
        }
        Ok(value & low_bytes(size))
    }

    #[inline]
    pub fn write(&mut self, address: u32, size: u8, lane: usize, value: u32) -> Result<(), Kind> {
        let (shift, field) = (8 * (address % 4), low_bytes(size));
        let word = &mut self.word_mut(address)?.edit().0[lane];
        *word = *word & !(field << shift) | (value & field) << shift;
        if address % 4 + u32::from(size) > 4 {
            let word = &mut self.word_mut((address | 3).wrapping_add(1))?.edit().0[lane];
            *word = *word & !(field >> (32 - shift)) | (value & field) >> (32 - shift);
        }
        Ok(())
    }
}

/// The bits of the low 1 to 4 bytes.
#[inline(always)]
pub fn low_bytes(size: u8) -> u32 {
    u32::MAX >> (32 - 8 * u32::from(size))
}
