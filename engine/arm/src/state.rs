//! The registers and memory of every lane (`State`), and of one (`Snapshot`).

use crate::device::Device;
use crate::execute::{Latches, Scratch};
use crate::instruction::{APSR, REGISTERS, Register, S0, SP};
use crate::memory::{Contents, Memory};
use crate::row::Row;
use montleak_sim::board::stages::Boards;
use montleak_sim::core::lanes::{Bytes, Mask};
use std::sync::Arc;

/// The locations of the APSR and of s0.
pub const FLAGS: u32 = 64;
pub const FLOATS: u32 = 128;

/// What holds the byte at a location. A location is 4n + k for byte k of rn, `FLAGS` + k for the
/// APSR, `FLOATS` + 4n + k for sn, or else an address in RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Register(Register),
    /// The word at this address.
    Ram(u32),
}

impl Holder {
    /// None for lr and pc, which the call itself sets.
    pub fn of(location: u32, device: &Device) -> Option<Self> {
        match location {
            0..56 => Some(Self::Register(location as u8 / 4)),
            FLAGS..68 => Some(Self::Register(APSR)),
            FLOATS..256 => Some(Self::Register(S0 + (location - FLOATS) as u8 / 4)),
            _ => device
                .ram
                .contains(&location)
                .then_some(Self::Ram(location & !3)),
        }
    }
}

#[derive(Clone)]
pub struct Snapshot {
    pub registers: [u32; REGISTERS],
    pub memory: Arc<Contents>,
}

impl Snapshot {
    pub fn at_reset(device: &Device, sp: u32) -> Self {
        let mut registers = [0; REGISTERS];
        registers[usize::from(SP)] = sp;
        Self {
            registers,
            memory: Arc::new(Contents::at_reset(device)),
        }
    }

    pub fn sp(&self) -> u32 {
        self.registers[usize::from(SP)]
    }

    /// Sets the byte at a location. None if there is no such location.
    pub fn set(&mut self, location: u32, value: u8, device: &Device) -> Option<()> {
        let word = match Holder::of(location, device)? {
            Holder::Register(register) => &mut self.registers[usize::from(register)],
            Holder::Ram(address) => {
                &mut Arc::make_mut(&mut self.memory).ram[(address - device.ram.start) as usize / 4]
            }
        };
        let shift = 8 * (location % 4);
        *word = *word & !(0xFF << shift) | u32::from(value) << shift;
        Some(())
    }
}

/// Those of sp and pc mean nothing between instructions.
#[derive(Clone)]
pub struct Registers([Row; REGISTERS]);

impl std::ops::Index<Register> for Registers {
    type Output = Row;

    #[inline]
    fn index(&self, register: Register) -> &Row {
        &self.0[usize::from(register)]
    }
}

impl std::ops::IndexMut<Register> for Registers {
    #[inline]
    fn index_mut(&mut self, register: Register) -> &mut Row {
        &mut self.0[usize::from(register)]
    }
}

#[derive(Clone)]
pub struct State {
    pub registers: Registers,
    pub memory: Memory,
    /// The lanes that are in use.
    pub lanes: Mask,
    pub boards: Boards<()>,
    /// `Call::before` has yet to run.
    pub(crate) awaits_before: bool,
    pub(crate) latches: Latches,
    pub(crate) scratch: Scratch,
    /// The lanes that take each number of cycles in the current instruction.
    pub(crate) times: Vec<(Mask, u8)>,
    pub(crate) delays: Bytes,
}

impl State {
    pub fn new(device: &Arc<Device>, start: &Snapshot) -> Self {
        Self {
            registers: Registers(start.registers.map(Row::splat)),
            memory: Memory::new(device.clone(), start.memory.clone()),
            lanes: 1,
            boards: Boards::default(),
            awaits_before: false,
            latches: Latches::new(),
            scratch: Scratch::new(),
            times: Vec::new(),
            delays: Bytes::splat(0),
        }
    }

    /// Gives the first `lanes` lanes the state of a snapshot.
    pub fn reset(&mut self, start: &Snapshot, lanes: usize) {
        for (register, &value) in self.registers.0.iter_mut().zip(&start.registers) {
            register.fill(value);
        }
        self.memory.reset(&start.memory);
        self.latches.reset();
        self.lanes = Mask::MAX >> (Mask::BITS as usize - lanes);
    }

    pub fn snapshot(&self, lane: usize, sp: u32) -> Snapshot {
        let mut registers = self
            .registers
            .0
            .each_ref()
            .map(|register| register.lane(lane));
        registers[usize::from(SP)] = sp;
        Snapshot {
            registers,
            memory: Arc::new(self.memory.lane(lane)),
        }
    }
}
