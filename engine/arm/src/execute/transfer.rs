//! The instructions that load and store.
//!
//! Lanes nearly always have the same address, and then a word moves in all of them at once.
//! Otherwise the access goes lane by lane.

use super::compute::second_operand;
use super::wires::{Bus, When};
use super::{Done, Effect, Executor, Scratch};
use crate::device::Core;
use crate::instruction::*;
use crate::lanewise::map;
use crate::leakage::Source;
use crate::memory::low_bytes;
use crate::operations::extended;
use crate::row::Row;
use crate::timing;
use montleak_sim::core::fault::Kind;
use montleak_sim::core::lanes::{Word, each};
use montleak_sim::core::probe::Probe;
use montleak_sim::core::turn::Access;

#[derive(Clone, Copy)]
enum Address {
    Same(u32),
    /// `scratch.addresses`, plus this.
    Each(u32),
}

impl Address {
    #[inline]
    fn plus(self, offset: u32) -> Self {
        match self {
            Self::Same(address) => Self::Same(address.wrapping_add(offset)),
            Self::Each(address) => Self::Each(address.wrapping_add(offset)),
        }
    }

    #[inline]
    fn of(self, lane: usize, addresses: &Row) -> u32 {
        match self {
            Self::Same(address) => address,
            Self::Each(offset) => addresses.lane(lane).wrapping_add(offset),
        }
    }
}

/// Chooses the scratch value to read into, and gives the addresses too.
type Pick = fn(&mut Scratch) -> (&mut Row, &Row);

/// One access of up to a word.
#[derive(Clone, Copy)]
struct Beat {
    address: Address,
    size: u8,
    /// How many cycles before the instruction's last its data moves.
    back: u8,
}

impl Beat {
    fn word(address: Address, number: u8, words: u8) -> Self {
        Self {
            address: address.plus(4 * u32::from(number)),
            size: 4,
            back: words - 1 - number,
        }
    }

    fn when(self) -> When {
        When::BeforeLast(self.back)
    }
}

impl<P: Probe> Executor<'_, P> {
    /// Runs a plain transfer, if all lanes have one aligned address in RAM or, to load, in flash.
    #[inline(always)]
    pub(super) fn transfer_plainly(&mut self, transfer: &Transfer) -> Option<()> {
        let &Transfer {
            load,
            size,
            register,
            index,
            ..
        } = transfer;
        let mut shared = |register| self.lanes.settle(&mut self.registers[register]).ok();
        let base = shared(transfer.base)?;
        let offset = match transfer.offset {
            Operand::Immediate(offset) => offset,
            Operand::Register(offset) if !transfer.down => shared(offset)?,
            Operand::Shifted(offset, Shift::Lsl, by) if !transfer.down => {
                shared(offset)?.unbounded_shl(by.into())
            }
            _ => return None,
        };
        let (moved, device) = (base.wrapping_add(offset), &*self.program.device);
        let address = if index == Index::After { base } else { moved };
        let inside = device.ram.contains(&address) || load && device.flash_word(address).is_some();
        if !inside || address & (u32::from(size) - 1) != 0 {
            return None;
        }
        self.drive_base(transfer.base, transfer.offset);
        let beat = Beat {
            address: Address::Same(address),
            size,
            back: 0,
        };
        let done = if load {
            self.load(beat, transfer.signed, register)
        } else {
            self.store(beat, register)
        };
        done.expect("the address lies in memory");
        if index != Index::Offset {
            self.write_constant(transfer.base, moved);
        }
        Some(())
    }

    pub(super) fn transfer(&mut self, transfer: &Transfer) -> Done {
        let &Transfer {
            load,
            size,
            register,
            second,
            base,
            ..
        } = transfer;
        let (address, moved) = self.addresses_of(transfer);
        let words = 1 + u8::from(second.is_some());
        let strict = second.is_some() || register >= PC || transfer.status.is_some();
        let effect = self.check(address, size, strict, load)?;
        let beat = Beat {
            size,
            ..Beat::word(address, 0, words)
        };
        let shared = if load && matches!(register, SP | PC) {
            self.peek(beat)?
        } else {
            0
        };
        if let (SP, Index::Before | Index::After) = (base, transfer.index) {
            let sp = match moved {
                Some(sp) => sp,
                None => self.lanes.common(&self.scratch.high)?,
            };
            self.drive_base(base, transfer.offset);
            self.set_stack_pointer(sp)?;
        } else {
            self.drive_base(base, transfer.offset);
        }
        if load {
            self.load(beat, transfer.signed, register)?;
        } else {
            self.store(beat, register)?;
        }
        if let Some(second) = second {
            let beat = Beat::word(address, 1, words);
            if load {
                self.load(beat, false, second)?
            } else {
                self.store(beat, second)?
            }
        }
        if let Some(status) = transfer.status {
            self.write_constant(status, 0);
        }
        match moved {
            _ if base == SP || transfer.index == Index::Offset => {}
            Some(moved) => self.write_constant(base, moved),
            None => self.write(base, When::LAST, |scratch| &mut scratch.high),
        }
        match (load, register) {
            (true, SP) => self.set_stack_pointer(shared).map(|()| effect),
            (true, PC) => Ok(self.loaded_jump(shared)),
            _ => Ok(effect),
        }
    }

    #[inline]
    pub(super) fn multiple(&mut self, multiple: &Multiple) -> Done {
        let &Multiple {
            load,
            base,
            write_back,
            ..
        } = multiple;
        let (start, words) = (self.address_in(base), multiple.registers.count_ones() as u8);
        let address = start.plus(multiple.offset as u32);
        let effect = self.check(address, 4, true, load)?;
        let aligned = self.aligned(address);
        let mut shared = [None; 2];
        for (shared, register) in shared.iter_mut().zip([SP, PC]) {
            if load && multiple.has(register) {
                let number = (multiple.registers & ((1 << register) - 1)).count_ones();
                *shared = Some(self.peek(Beat::word(aligned, number as u8, words))?);
            }
        }
        self.drive_base(base, Operand::Immediate(0));
        let sp = self.group.sp;
        if base == SP
            && write_back < 0
            && sp.wrapping_add(write_back as u32) < self.program.call.stack_limit
        {
            return Err(Kind::StackOverflow(sp.wrapping_add(write_back as u32)).into());
        }
        for (number, register) in multiple.each().enumerate() {
            let beat = Beat::word(aligned, number as u8, words);
            if load {
                self.load(beat, false, register)?
            } else {
                self.store(beat, register)?
            }
        }
        match start.plus(write_back as u32) {
            _ if write_back == 0 => {}
            Address::Same(sp) if base == SP => self.set_stack_pointer(sp)?,
            Address::Same(moved) => self.write_constant(base, moved),
            Address::Each(offset) => {
                map!(self.lanes, [&self.registers[base]] => [&mut self.scratch.high], |[base]| [base.wrapping_add(offset)]);
                self.write(base, When::LAST, |scratch| &mut scratch.high);
            }
        }
        if let Some(sp) = shared[0] {
            self.set_stack_pointer(sp)?;
        }
        Ok(shared[1].map_or(effect, |target| self.loaded_jump(target)))
    }

    pub(super) fn swap(
        &mut self,
        loaded: Register,
        stored: Register,
        base: Register,
        size: u8,
    ) -> Done {
        let address = self.address_in(base);
        let effect = self.check(address, size, false, false)?;
        self.drive_base(base, Operand::Immediate(0));
        self.fetch(Beat {
            address,
            size,
            back: 2,
        })?;
        std::mem::swap(&mut self.scratch.low, &mut self.scratch.high);
        self.store(
            Beat {
                address,
                size,
                back: 1,
            },
            stored,
        )?;
        self.write(loaded, When::LAST, |scratch| &mut scratch.high);
        Ok(effect)
    }

    pub(super) fn table(&mut self, base: Register, index: Register, size: u8) -> Done {
        let (bases, indices) = (&self.registers[base], &self.registers[index]);
        map!(self.lanes, [bases, indices] => [&mut self.scratch.addresses], |[base, index]| {
            [base.wrapping_add(index.wrapping_mul(size.into()))]
        });
        let beat = Beat {
            address: self.computed_address(),
            size,
            back: 0,
        };
        let entry = self.peek(beat)?;
        self.drive_base(base, Operand::Register(index));
        self.fetch(beat)?;
        Ok(self.jump_within_state(self.instruction.pc_operand.wrapping_add(2 * entry)))
    }

    /// On ARMv4T a load of pc stays in ARM state.
    fn loaded_jump(&self, target: u32) -> Effect {
        Effect::Jump(if self.program.device.core.is_thumb() {
            target
        } else {
            target & !1
        })
    }

    #[inline(always)]
    fn address_in(&mut self, base: Register) -> Address {
        if let Ok(address) = self.lanes.settle(&mut self.registers[base]) {
            return Address::Same(address);
        }
        self.lanes
            .assign(&mut self.scratch.addresses, &self.registers[base]);
        Address::Each(0)
    }

    fn computed_address(&self) -> Address {
        self.lanes
            .common(&self.scratch.addresses)
            .map_or(Address::Each(0), Address::Same)
    }

    /// The address, and base + offset. Where lanes differ in that, it is in `scratch.high`.
    #[inline(always)]
    fn addresses_of(&mut self, transfer: &Transfer) -> (Address, Option<u32>) {
        let after = transfer.index == Index::After;
        if let Operand::Immediate(offset) = transfer.offset
            && let Address::Same(base) = self.address_in(transfer.base)
        {
            let moved = base.wrapping_add(offset);
            return (Address::Same(if after { base } else { moved }), Some(moved));
        }
        self.prepare(transfer.offset, false);
        let Scratch {
            operand,
            addresses,
            high,
            ..
        } = &mut *self.scratch;
        let offsets = second_operand(transfer.offset, self.registers, operand);
        let down = transfer.down;
        map!(self.lanes, [&self.registers[transfer.base], offsets] => [addresses, high], |[base, offset]| {
            let moved = base.wrapping_add(if down { offset.wrapping_neg() } else { offset });
            [if after { base } else { moved }, moved]
        });
        (self.computed_address(), None)
    }

    /// Refuses an unaligned address, or charges for it. `strict` is for the instructions that no
    /// Cortex-M runs unaligned. Lanes that touch a peripheral must be a group with one address.
    #[inline(always)]
    fn check(&mut self, address: Address, size: u8, strict: bool, load: bool) -> Done {
        let (device, core) = (&*self.program.device, self.program.device.core);
        let extra = |address: u32| match core {
            _ if address & (u32::from(size) - 1) == 0 => Ok(0),
            Core::Arm7tdmi if size == 4 => Ok(0),
            Core::CortexM3 | Core::CortexM4 if !strict => Ok(timing::misalignment(address, size)),
            _ => Err(Kind::Unaligned(address)),
        };
        if let Address::Each(offset) = address
            && self.are_ordinary(offset, size)
        {
            return Ok(Effect::None);
        }
        let Address::Same(address) = address else {
            let (addresses, mut any) = (&self.scratch.addresses, 0);
            let extras = self.scratch.spare.overwrite();
            for lane in each(self.lanes.mask) {
                let own = address.of(lane, addresses);
                if device.is_peripheral(own) {
                    return Err(self.lanes.holding(addresses, addresses.lane(lane)).into());
                }
                extras.0[lane] = extra(own)?.into();
                any |= extras.0[lane];
            }
            if any != 0 {
                self.wires.meter.lengthen(&self.lanes, &self.scratch.spare);
            }
            return Ok(Effect::None);
        };
        self.wires.meter.cycles += extra(address)?;
        if !device.is_peripheral(address) {
            return Ok(Effect::None);
        }
        self.require_whole_group()?;
        Ok(Effect::Peripheral(Access {
            address,
            stored: !load,
        }))
    }

    /// Whether `Address::Each(offset)` is aligned in every lane, and lies in RAM or flash.
    fn are_ordinary(&mut self, offset: u32, size: u8) -> bool {
        let device = &*self.program.device;
        let (ram, ram_bytes) = (device.ram.start, device.ram.len() as u32);
        let (flash, flash_bytes) = (device.flash_start, device.image.len() as u32);
        map!(self.lanes, [&self.scratch.addresses] => [&mut self.scratch.spare], |[address]| {
            let address = address.wrapping_add(offset);
            let inside = (address.wrapping_sub(ram) < ram_bytes) | (address.wrapping_sub(flash) < flash_bytes);
            [address & (u32::from(size) - 1) | u32::from(!inside)]
        });
        self.lanes.holding(&self.scratch.spare, 0) == self.lanes.mask
    }

    /// The address without the low bits that the ARM7TDMI ignores in an access of whole words.
    #[inline]
    fn aligned(&mut self, address: Address) -> Address {
        match address {
            Address::Same(address) => Address::Same(address & !3),
            Address::Each(_) => {
                self.scratch
                    .addresses
                    .edit()
                    .0
                    .iter_mut()
                    .for_each(|address| *address &= !3);
                address
            }
        }
    }

    /// The value at an address, on which all lanes must agree. Nothing is changed.
    fn peek(&mut self, beat: Beat) -> Done<u32> {
        self.read(beat.address, beat.size, |scratch| {
            (&mut scratch.low, &scratch.addresses)
        })?;
        Ok(self.lanes.common(&self.scratch.low)?)
    }

    /// Reads `size` bytes, without a sign.
    #[inline(always)]
    fn read(&mut self, address: Address, size: u8, pick: Pick) -> Result<(), Kind> {
        let (to, field) = (pick(self.scratch).0, low_bytes(size));
        if let Address::Same(address) = address
            && address % 4 + u32::from(size) <= 4
        {
            let shift = 8 * (address % 4);
            match self.memory.word(address)? {
                word if size == 4 => self.lanes.assign(to, word),
                word => map!(self.lanes, [word] => [to], |[word]| [word >> shift & field]),
            }
            return Ok(());
        }
        self.read_each(address, size, pick)
    }

    #[inline(never)]
    fn read_each(&mut self, address: Address, size: u8, pick: Pick) -> Result<(), Kind> {
        let (to, addresses) = pick(self.scratch);
        let (to, rotates) = (
            to.overwrite(),
            size == 4 && self.program.device.core == Core::Arm7tdmi,
        );
        for lane in each(self.lanes.mask) {
            let own = address.of(lane, addresses);
            to.0[lane] = match rotates {
                true => self
                    .memory
                    .word(own)?
                    .lane(lane)
                    .rotate_right(8 * (own % 4)),
                false => self.memory.read(own, size, lane)?,
            };
        }
        Ok(())
    }

    /// Loads into `scratch.low`.
    #[inline(always)]
    fn fetch(&mut self, beat: Beat) -> Result<(), Kind> {
        if let (Some(random), Address::Same(address)) = (&self.program.call.random, beat.address)
            && address == random.address
        {
            random.supply(self.memory, beat.size, self.lanes.mask)?;
        }
        self.read(beat.address, beat.size, |scratch| {
            (&mut scratch.low, &scratch.addresses)
        })?;
        if self.wires.is_powered() {
            self.drive_load(beat)?;
        }
        Ok(())
    }

    /// Loads a register. The caller sees to sp and pc.
    #[inline(always)]
    fn load(&mut self, beat: Beat, signed: bool, register: Register) -> Result<(), Kind> {
        self.fetch(beat)?;
        if signed {
            let bits = 8 * u32::from(beat.size);
            map!(self.lanes, [&self.scratch.low] => [&mut self.scratch.spare], |[value]| [extended(value, bits, true)]);
            std::mem::swap(&mut self.scratch.low, &mut self.scratch.spare);
        }
        if register != SP && register != PC {
            self.write(register, beat.when(), |scratch| &mut scratch.low);
        }
        Ok(())
    }

    #[inline(always)]
    fn store(&mut self, mut beat: Beat, register: Register) -> Result<(), Kind> {
        if register == PC {
            // The ARM7TDMI has fetched one more instruction by then.
            self.registers[PC].fill(self.instruction.pc_operand.wrapping_add(4));
        }
        if beat.size == 4 && self.program.device.core == Core::Arm7tdmi {
            beat.address = self.aligned(beat.address);
        }
        if self.wires.is_powered() {
            self.drive_store(beat, register)?;
        }
        let (lanes, value) = (&self.lanes, &self.registers[register]);
        match beat.address {
            Address::Same(address) if address % 4 == 0 && beat.size == 4 => {
                lanes.copy(self.memory.word_mut(address)?, value);
            }
            Address::Same(address) if address % 4 + u32::from(beat.size) <= 4 => {
                let (word, shift) = (self.memory.word_mut(address)?, 8 * (address % 4));
                let field = low_bytes(beat.size) << shift;
                map!(lanes, [&*word, value] => [&mut self.scratch.spare], |[word, value]| [word & !field | value << shift & field]);
                lanes.take(word, &mut self.scratch.spare);
            }
            address => {
                for lane in each(lanes.mask) {
                    self.memory.write(
                        address.of(lane, &self.scratch.addresses),
                        beat.size,
                        lane,
                        value.lane(lane),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Puts the registers that make up an address on the operand buses.
    #[inline(always)]
    fn drive_base(&mut self, base: Register, offset: Operand) {
        if !self.wires.is_powered() {
            return;
        }
        for (bus, register) in [
            (Bus::OperandA, base),
            (Bus::OperandB, offset.registers()[0]),
        ] {
            if register != ZERO {
                self.wires
                    .drive(&self.lanes, bus, When::First, &self.registers[register]);
            }
        }
    }

    fn drive_address(&mut self, beat: Beat) {
        if !self.wires.models(Source::AddressBusDistance) {
            return;
        }
        let Scratch {
            addresses, spare, ..
        } = &mut *self.scratch;
        match beat.address {
            Address::Same(address) => spare.fill(address),
            Address::Each(offset) => {
                map!(self.lanes, [&*addresses] => [spare], |[address]| [address.wrapping_add(offset)])
            }
        }
        self.wires.drive(
            &self.lanes,
            Bus::Address,
            When::BeforeLast(beat.back + 1),
            &*spare,
        );
    }

    fn drive_load(&mut self, beat: Beat) -> Result<(), Kind> {
        self.drive_address(beat);
        if self.wires.models(Source::FlashData) {
            let in_flash = |address| self.program.device.flash_word(address).is_some();
            let lanes = match beat.address {
                Address::Same(address) if in_flash(address) => self.lanes.mask,
                Address::Same(_) => 0,
                address => each(self.lanes.mask)
                    .filter(|&lane| in_flash(address.of(lane, &self.scratch.addresses)))
                    .fold(0, |lanes, lane| lanes | 1 << lane),
            };
            let cycle = self.wires.meter.cycles.saturating_sub(beat.back + 2);
            self.event(lanes, Source::FlashData, cycle);
        }
        let (
            lanes,
            when,
            Scratch {
                low,
                addresses,
                spare,
                ..
            },
        ) = (&self.lanes, beat.when(), &mut *self.scratch);
        self.wires
            .weigh(lanes, Source::LoadWeight, when, low.word());
        self.wires.drive(lanes, Bus::Data, when, &*low);
        if !self.wires.models(Source::LoadBusDistance) {
            return Ok(());
        }
        // Memory gives the whole word, whatever part of it is wanted.
        let word = match beat.address {
            Address::Same(address) => self.memory.word(address)?,
            address => {
                let words = spare.overwrite();
                for lane in each(lanes.mask) {
                    words.0[lane] = self.memory.word(address.of(lane, addresses))?.lane(lane);
                }
                Word::Each(words)
            }
        };
        self.wires.drive(lanes, Bus::Load, when, word);
        Ok(())
    }

    fn drive_store(&mut self, beat: Beat, register: Register) -> Result<(), Kind> {
        self.drive_address(beat);
        if self.wires.models(Source::StoreDistance) {
            self.read(beat.address, beat.size, |scratch| {
                (&mut scratch.spare, &scratch.addresses)
            })?;
        }
        let (
            lanes,
            when,
            Scratch {
                low, spare: old, ..
            },
        ) = (&self.lanes, beat.when(), &mut *self.scratch);
        let mut stored = &self.registers[register];
        self.wires.drive(
            lanes,
            Bus::OperandB,
            When::BeforeLast(beat.back + 1),
            stored,
        );
        if beat.size < 4 {
            let field = low_bytes(beat.size);
            map!(lanes, [stored] => [low], |[value]| [value & field]);
            stored = low;
        }
        self.wires.drive(lanes, Bus::Store, when, stored);
        self.wires.drive(lanes, Bus::Data, when, stored);
        self.wires.count(
            lanes,
            Source::StoreDistance,
            when,
            [stored.word(), old.word()],
        );
        Ok(())
    }
}
