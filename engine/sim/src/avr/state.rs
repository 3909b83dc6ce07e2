//! The registers, flags, I/O and SRAM of every lane (`State`), and of one (`Snapshot`).

use super::board::peripherals::Clock;
use super::device::Device;
use super::eeprom::Change;
use super::io::Io;
use crate::board::stages::Boards;
use crate::core::lanes::Bytes;
use crate::core::memory::Memory;

/// Locations that name the stack pointer and the flags on every device. Those below 32 are
/// registers.
pub const SP_LOW: u16 = 0x5D;
pub const SP_HIGH: u16 = 0x5E;
pub const SREG: u16 = 0x5F;

#[derive(Clone)]
pub struct Snapshot {
    pub registers: [u8; 32],
    pub sreg: u8,
    pub sp: u16,
    pub data: Vec<u8>,
}

impl Snapshot {
    pub fn at_reset(device: &Device, io: &Io) -> Self {
        let end = device.sram_end();
        let mut data = vec![0; end];
        io.reset(device, &mut data);
        Self {
            registers: [0; 32],
            sreg: 0,
            sp: (end - 1) as u16,
            data,
        }
    }

    pub fn set(&mut self, location: u16, value: u8) {
        match location {
            0..32 => self.registers[usize::from(location)] = value,
            SREG => self.sreg = value,
            SP_LOW => self.sp = self.sp & 0xFF00 | u16::from(value),
            SP_HIGH => self.sp = self.sp & 0x00FF | u16::from(value) << 8,
            _ => self.data[usize::from(location)] = value,
        }
    }
}

#[derive(Clone)]
pub struct State {
    pub registers: [Bytes; 32],
    pub sreg: Bytes,
    /// By data address. I/O registers are plain memory.
    pub data: Memory,
    pub boards: Boards<Clock>,
    /// What the last store to the EEPROM did, in the last lane.
    pub eeprom_changes: Vec<Change>,
}

impl State {
    pub fn new(start: &Snapshot) -> Self {
        Self {
            registers: start.registers.map(Bytes::splat),
            sreg: Bytes::splat(start.sreg),
            data: Memory::new(&start.data),
            boards: Boards::default(),
            eeprom_changes: Vec::new(),
        }
    }

    /// Goes back to the snapshot that it was made from.
    pub fn reset(&mut self, start: &Snapshot) {
        self.registers = start.registers.map(Bytes::splat);
        self.sreg = Bytes::splat(start.sreg);
        self.data.reset(&start.data);
    }

    /// Becomes equal to a state that was made from the same snapshot.
    pub fn copy_from(&mut self, other: &Self) {
        (self.registers, self.sreg) = (other.registers, other.sreg);
        self.data.copy_from(&other.data);
        self.boards.clone_from(&other.boards);
        self.eeprom_changes.clone_from(&other.eeprom_changes);
    }

    pub fn snapshot(&self, lane: usize, sp: u32) -> Snapshot {
        Snapshot {
            registers: std::array::from_fn(|number| self.registers[number].0[lane]),
            sreg: self.sreg.0[lane],
            sp: sp as u16,
            data: self.data.lane(lane),
        }
    }

    /// A register, the flags or an SRAM byte.
    pub fn location(&mut self, location: u16) -> &mut Bytes {
        match location {
            0..32 => &mut self.registers[usize::from(location)],
            SREG => &mut self.sreg,
            _ => self.data.at_mut(location),
        }
    }

    /// The 16-bit value of a register pair in one lane.
    #[inline(always)]
    pub fn pointer(&self, low: u8, lane: usize) -> u16 {
        let byte = |number: u8| self.registers[usize::from(number & 31)].0[lane];
        u16::from_le_bytes([byte(low), byte(low + 1)])
    }
}
