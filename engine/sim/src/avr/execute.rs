//! What each instruction does, written once for all lanes.

use super::alu;
use super::decode::{Instruction, Op, Z};
use super::device::EIND;
use super::leakage::Source;
use super::program::Program;
use crate::core::fault::Kind;
use crate::core::lanes::{Mask, Vector};
use crate::core::probe::Probe;
use crate::core::turn::{Access, Flow, Outcome, Turn};
use fearless_simd::Simd;

mod data;
mod plain;
mod wires;

/// The value that every lane of the group holds, or else returns `Flow::Disagreed` from the caller.
macro_rules! agreed {
    ($turn:expr, $value:expr) => {
        match $turn.common($value) {
            Ok(value) => value,
            Err(lanes) => return Ok(Flow::Disagreed(lanes)),
        }
    };
}
use agreed;

/// A part of the processor that latches two operands.
#[derive(Clone, Copy)]
enum Unit {
    Alu,
    Multiplier,
}

impl<S: Simd, P: Probe> Turn<'_, Program, S, P> {
    #[inline(always)]
    fn sp(&self) -> u16 {
        self.group.sp as u16
    }

    #[inline(always)]
    fn register(&self, number: u8) -> Vector<S> {
        Vector::load(self.simd, &self.state.registers[usize::from(number & 31)])
    }

    #[inline(always)]
    fn pair(&self, low: u8) -> [Vector<S>; 2] {
        [self.register(low), self.register(low + 1)]
    }

    /// Writes a register, and emits the value and the bits that changed.
    #[inline(always)]
    fn overwrite(&mut self, number: u8, value: Vector<S>, [weight, distance]: [Source; 2]) {
        let register = &mut self.state.registers[usize::from(number & 31)];
        let changed = value.store_where(self.active, register);
        self.emit(weight, value);
        self.emit(distance, changed);
    }

    /// Writes a register that no result goes to, such as a pointer that steps.
    #[inline(always)]
    fn update(&mut self, number: u8, value: Vector<S>) {
        self.overwrite(
            number,
            value,
            [Source::RegisterWeight, Source::RegisterDistance],
        );
    }

    #[inline(always)]
    fn update_pair(&mut self, low: u8, value: [Vector<S>; 2]) {
        self.update(low, value[0]);
        self.update(low + 1, value[1]);
    }

    /// Writes a result to a register.
    #[inline(always)]
    fn set(&mut self, number: u8, value: Vector<S>) {
        self.drive_result(0, value);
        self.update(number, value);
    }

    #[inline(always)]
    fn set_pair(&mut self, low: u8, value: [Vector<S>; 2]) {
        self.drive_result(0, value[0]);
        self.drive_result(1, value[1]);
        self.update_pair(low, value);
    }

    #[inline(always)]
    fn set_flags(&mut self, sreg: Vector<S>) {
        let changed = sreg.store_where(self.active, &mut self.state.sreg);
        self.emit(Source::FlagsDistance, changed);
    }

    #[inline(always)]
    fn operands(&mut self, unit: Unit, [a, b]: [Vector<S>; 2]) {
        let sources = match unit {
            Unit::Alu => [Source::AluWeight, Source::AluDistance],
            Unit::Multiplier => [Source::MultiplierWeight, Source::MultiplierDistance],
        };
        self.latch(2 * unit as usize, sources, a);
        self.latch(2 * unit as usize + 1, sources, b);
    }

    /// Ends an instruction that has read or written `address`.
    #[inline(always)]
    fn accessed(&self, flow: Flow, address: u16, stored: bool) -> Outcome {
        let program = self.program;
        let peripheral = match program.board {
            Some(_) => !program.device.in_sram(address),
            None => {
                (stored || program.call.io.random.is_some())
                    && program.reactive.get(usize::from(address)) == Some(&true)
            }
        };
        Ok(match flow {
            Flow::Next if peripheral => Flow::Peripheral(Access {
                address: address.into(),
                stored,
            }),
            _ => flow,
        })
    }

    /// Ends an instruction after which the lanes in `taken` skip the next, at one cycle for each
    /// word.
    #[inline(always)]
    fn skip(&mut self, taken: Mask) -> Outcome {
        let next = self.group.pc + 1;
        let words = self
            .program
            .code
            .get(next as usize)
            .map_or(1, |skipped| skipped.words);
        self.branch(taken, next + u32::from(words), words, next)
    }

    #[inline(always)]
    pub(super) fn execute(&mut self, instruction: &Instruction) -> Outcome {
        use Op::*;
        let Instruction { op, d, r, k, .. } = *instruction;
        self.cycles = instruction.cycles;
        let next = self.group.pc + u32::from(instruction.words);
        let sreg = Vector::load(self.simd, &self.state.sreg);
        let (a, zero, bit) = (self.register(d), self.splat(0), 1u8 << (r & 7));
        self.drive_read_ports(instruction);
        match op {
            Add | Adc => {
                let b = self.register(r);
                self.operands(Unit::Alu, [a, b]);
                let [sum, flags] = alu::add(a, b, sreg, op == Adc);
                self.set(d, sum);
                self.set_flags(flags);
            }
            Sub | Sbc | Cp | Cpc | Subi | Sbci | Cpi | Neg => {
                let [a, b] = match op {
                    Neg => [zero, a],
                    Subi | Sbci | Cpi => [a, self.splat(k as u8)],
                    _ => [a, self.register(r)],
                };
                self.operands(Unit::Alu, [a, b]);
                let [rest, flags] = alu::sub(a, b, sreg, matches!(op, Sbc | Cpc | Sbci));
                self.drive_result(0, rest);
                if !matches!(op, Cp | Cpc | Cpi) {
                    self.update(d, rest);
                }
                self.set_flags(flags);
            }
            And | Or | Eor | Andi | Ori | Com | Inc | Dec | Asr | Lsr | Ror => {
                let b = match op {
                    And | Or | Eor => self.register(r),
                    _ => self.splat(k as u8),
                };
                self.operands(Unit::Alu, [a, b]);
                let [result, flags] = match op {
                    And | Andi => alu::logic(a & b, zero, sreg),
                    Or | Ori => alu::logic(a | b, zero, sreg),
                    Eor => alu::logic(a ^ b, zero, sreg),
                    Com => alu::logic(!a, zero, sreg | alu::C),
                    Inc => alu::logic(a + 1, a.flag_if(0x7F, 0x80), sreg),
                    Dec => alu::logic(a - 1, a.flag_if(0x80, 0x80), sreg),
                    Asr => alu::shift(a, a, sreg),
                    Lsr => alu::shift(a, zero, sreg),
                    _ => alu::shift(a, sreg << 7, sreg),
                };
                self.set(d, result);
                self.set_flags(flags);
            }
            Adiw | Sbiw => {
                let old = self.pair(d);
                self.operands(Unit::Alu, old);
                let new = alu::offset(old, if op == Sbiw { -(k as i16) } else { k as i16 });
                self.set_pair(d, new);
                self.set_flags(alu::word_flags(old[1], new, sreg, op == Sbiw));
            }
            Mul | Muls | Mulsu | Fmul | Fmuls | Fmulsu => {
                let factors = [a, self.register(r)];
                self.operands(Unit::Multiplier, factors);
                let signed = [!matches!(op, Mul | Fmul), matches!(op, Muls | Fmuls)];
                let fractional = matches!(op, Fmul | Fmuls | Fmulsu);
                let [low, high, flags] = alu::multiply(factors, signed, fractional, sreg);
                self.set_pair(0, [low, high]);
                self.set_flags(flags);
            }
            Swap => self.set(d, (a << 4) | (a >> 4)),
            Mov => self.set(d, self.register(r)),
            Movw => self.set_pair(d, self.pair(r)),
            Ldi => self.set(d, self.splat(k as u8)),
            Bset => self.set_flags(sreg | bit),
            Bclr => self.set_flags(sreg & !bit),
            Bst => self.set_flags((sreg & !alu::T) | (a & bit).flag_if(bit, alu::T)),
            Bld => self.set(d, (a & !bit) | (sreg & alu::T).flag_if(alu::T, bit)),

            Ld | Ldd | St | Std | Lds | Sts | In | Out => return self.transfer(instruction, next),
            Push => self.push(a)?,
            Pop => {
                let value = self.stack(1)?;
                self.group.sp += 1;
                self.drive_buses_at(self.sp(), value, false);
                self.loaded(d, value);
            }
            Sbi | Cbi => {
                let old = self.read(k as u16)?;
                let new = if op == Sbi { old | bit } else { old & !bit };
                self.store(k as u16, new);
                self.drive_buses_at(k as u16, old, false);
                self.drive_buses_at(k as u16, new, true);
                let flow = self.go_to(next)?;
                return self.accessed(flow, k as u16, true);
            }
            Lpm | Elpm => self.read_flash(instruction)?,

            Brbs => return self.branch((sreg & bit).lanes_with(bit), k, 1, next),
            Brbc => return self.branch((sreg & bit).lanes_with(0), k, 1, next),
            Cpse | Sbrc | Sbrs | Sbic | Sbis => {
                let tested = match op {
                    Cpse => {
                        self.operands(Unit::Alu, [a, self.register(r)]);
                        a ^ self.register(r)
                    }
                    Sbrc | Sbrs => a & bit,
                    _ => {
                        let value = self.read(k as u16)?;
                        // Lanes that diverge get no reaction, and a random register needs one.
                        if self.program.call.io.random.is_some() {
                            agreed!(self, value & bit);
                        }
                        self.drive_buses_at(k as u16, value, false);
                        value & bit
                    }
                };
                let wanted = if matches!(op, Sbrs | Sbis) { bit } else { 0 };
                let flow = self.skip(tested.lanes_with(wanted))?;
                return match op {
                    Sbic | Sbis => self.accessed(flow, k as u16, false),
                    _ => Ok(flow),
                };
            }
            Rjmp | Jmp => return self.go_to(k),
            Rcall | Call | Ijmp | Eijmp | Icall | Eicall => {
                let mut target = k;
                if !matches!(op, Rcall | Call) {
                    let [low, high] = self.pair(Z);
                    let eind = self.program.device.io_start() + EIND;
                    let top = if matches!(op, Eijmp | Eicall) {
                        self.read(eind)?
                    } else {
                        zero
                    };
                    let bytes = [
                        agreed!(self, low),
                        agreed!(self, high),
                        agreed!(self, top),
                        0,
                    ];
                    target = u32::from_le_bytes(bytes);
                }
                if instruction.is_call() {
                    for byte in 0..self.program.device.return_bytes() {
                        self.push(self.splat((next >> (8 * byte)) as u8))?;
                    }
                }
                return self.go_to(target);
            }
            Ret | Reti => {
                let (mut target, size) = (0, self.program.device.return_bytes());
                for depth in 1..=size {
                    target = target << 8 | u32::from(agreed!(self, self.stack(depth)?));
                }
                for depth in 1..=size {
                    let byte = self.splat((target >> (8 * (size - depth))) as u8);
                    self.drive_buses_at(self.sp() + u16::from(depth), byte, false);
                }
                if op == Reti && !self.program.device.xmega {
                    self.set_flags(sreg | alu::I);
                }
                // The routine was called with the return address 0.
                let done = target == 0
                    && self.sp() == self.program.start.sp
                    && self.program.board.is_none();
                self.group.sp += u32::from(size);
                self.go_to(target)?;
                return Ok(if done { Flow::Returned } else { Flow::Next });
            }
            Nop | Wdr | Break => {}
            Sleep | Spm => return Err(Kind::Unsupported),
            Illegal => return Err(Kind::IllegalOpcode(k)),
        }
        self.go_to(next)
    }
}
