//! What each instruction does to the marks of registers, flags and memory.

use super::memory::Access;
use super::operations::{self, Operands};
use super::registers::Datum;
use super::{Marks, Pointer, Shadow, Slot, Step, Word, latency};
use crate::flags::{flags_read, flags_written};
use crate::instruction::*;
use crate::operations::extended;
use crate::timing::DataTime;

const NOTHING: Word = Word::constant(0);

fn number(word: Word) -> Datum {
    Datum::new(word, Pointer::NUMBER)
}

/// The buffer that an operation's result points into.
fn pointer_from(op: Op, [a, b, c, d]: [Pointer; 4]) -> Pointer {
    match op {
        Op::Mov => b,
        Op::Mvn => Pointer::NUMBER.plus(b, -1),
        Op::Add | Op::Adc => a.plus(b, 1),
        Op::Sub | Op::Sbc => a.plus(b, -1),
        Op::Rsb | Op::Rsc => b.plus(a, -1),
        Op::Extend { .. } => a.plus(b.mixed(b), 1),
        Op::Mul | Op::Mls => c.plus(a.mixed(b), 1),
        _ => a.mixed(b).mixed(c.mixed(d)),
    }
}

impl Shadow<'_> {
    /// An operand, and the marks of its carry in bit 0. `carry` says whether those are wanted.
    #[inline]
    fn second_operand(&mut self, step: &Step, operand: Operand, carry: bool) -> (Datum, Marks) {
        let (register, kind, amount) = match operand {
            Operand::Immediate(value) | Operand::Rotated(value) => {
                return (number(Word::constant(value)), Marks::NONE);
            }
            Operand::Register(register) => return (self.read(step, register), Marks::NONE),
            Operand::Shifted(register, kind, amount) => {
                (register, kind, Word::constant(amount.into()))
            }
            Operand::ShiftedBy(register, kind, amount) => {
                (register, kind, self.read(step, amount).word)
            }
        };
        let takes_carry = kind == Shift::Rrx || carry && amount.least() & 0xFF == 0;
        let flag = self.read_flags(step, if takes_carry { C } else { 0 });
        let Datum { word, pointer, .. } = self.read(step, register);
        let (word, carry) = operations::shifted(word, kind, amount, flag.map(|bits| bits >> 29));
        (Datum::new(word, pointer.mixed(pointer)), carry)
    }

    #[inline]
    fn compute(&mut self, step: &Step, compute: &Compute) {
        if let (Op::MovePair, Some(low), Some(high), Operand::Register(second)) =
            (compute.op, compute.low, compute.high, compute.b)
        {
            let [first, second] = [compute.a, second].map(|register| self.read(step, register));
            self.write(step, high, second);
            return self.write(step, low, first);
        }
        let flags = flags_written(compute, compute.flags.applies_in(step.group));
        let (b, shifter_carry) = self.second_operand(step, compute.b, flags & C != 0);
        let [a, c, d] = [compute.a, compute.c, compute.d].map(|register| self.read(step, register));
        let apsr = self.read_flags(step, flags_read(compute.op));
        let operands = Operands {
            a: a.word,
            b: b.word,
            c: c.word,
            d: d.word,
            apsr,
            shifter_carry,
        };
        let mut results = operations::operate(compute, &operands);
        if let Some(time) = DataTime::of(self.program.device.core, compute) {
            self.sinks.time = latency::deciding(time, a.word, b.word);
            self.sinks.origin.merge(self.origin);
        }
        let moves = compute.op == Op::Mov && matches!(compute.b, Operand::Register(_));
        let unknown = (results.low.marks | results.high.marks).unknown() != 0;
        if unknown && self.measured && !moves && self.operands.varying() != 0 {
            self.reads.used(self.origin.read);
        }
        // `select` compares values, so it must take those that are not known to be anything.
        if self.guard.is_some() && !results.exact {
            for word in [&mut results.low, &mut results.high] {
                word.marks = word.marks | Marks::new(!0, 0);
            }
        }
        let pointer = pointer_from(compute.op, [a, b, c, d].map(|each| each.pointer));
        if let Some(high) = compute.high {
            self.write(step, high, Datum::new(results.high, pointer));
        }
        if let Some(low) = compute.low {
            let links = low == LR && compute.b == Operand::Register(PC);
            let is_return_address = moves && (b.is_return_address || links);
            self.write(
                step,
                low,
                Datum {
                    word: results.low,
                    pointer,
                    is_return_address,
                },
            );
        }
        if flags != 0 {
            self.write_flags(flags, results.flags);
        }
    }

    /// Notes what decides an address, and makes the first access to it.
    #[inline]
    fn access(&mut self, address: Datum, size: u8, stacked: bool) -> Access {
        let mut marks = address.word.marks;
        // Code that leaves a loop early often sets its pointers back by the count, which cancels.
        if marks.secret() != 0 && self.decisions.partly_met() {
            marks = marks.only_direct();
        }
        (self.sinks.address, self.sinks.accesses) = (marks, true);
        self.sinks.origin.merge(self.origin);
        Access {
            address: address.word,
            pointer: address.pointer,
            size,
            stacked,
        }
    }

    /// Moves one register. Its marks have the origin of the address and their own, and not that of
    /// the instruction's other registers.
    #[inline]
    fn move_register(
        &mut self,
        step: &Step,
        access: Access,
        register: Register,
        [load, signed]: [bool; 2],
    ) {
        let (origin, secret_address) = (self.origin, self.sinks.address.secret() != 0);
        let mut datum = if load {
            self.load(step, access)
        } else {
            self.read(step, register)
        };
        if secret_address && register != PC {
            self.origin.cause = self.cause().cause;
        }
        if load {
            if signed {
                datum.word = datum
                    .word
                    .map(|bits| extended(bits, 8 * u32::from(access.size), true));
            }
            self.write(step, register, datum);
        } else {
            self.store(access, datum);
            if secret_address {
                self.mark_alternatives(access, step.group.sp);
            }
        }
        self.origin = origin;
    }

    #[inline]
    fn transfer(&mut self, step: &Step, transfer: &Transfer) {
        let base = self.read(step, transfer.base);
        let (offset, _) = self.second_operand(step, transfer.offset, false);
        let moved = match transfer.down {
            true => Datum::new(
                base.word.minus(offset.word, NOTHING).result,
                base.pointer.plus(offset.pointer, -1),
            ),
            false => Datum::new(
                base.word.plus(offset.word, NOTHING).result,
                base.pointer.plus(offset.pointer, 1),
            ),
        };
        let address = if transfer.index == Index::After {
            base
        } else {
            moved
        };
        let writes_back = transfer.index != Index::Offset;
        let access = self.access(address, transfer.size, transfer.base == SP && writes_back);
        if transfer.base == SP && !transfer.load {
            self.lowest_sp = self.lowest_sp.min(address.word.value);
        }
        let how = [transfer.load, transfer.signed];
        self.move_register(step, access, transfer.register, how);
        if let Some(second) = transfer.second {
            self.move_register(step, access.next(), second, how);
        }
        if let Some(status) = transfer.status {
            self.write(step, status, number(NOTHING));
        }
        if writes_back {
            self.write(step, transfer.base, moved);
        }
    }

    #[inline]
    fn multiple(&mut self, step: &Step, multiple: &Multiple) {
        let base = self.read(step, multiple.base);
        let plus = |offset: i16| {
            Datum::new(
                base.word
                    .plus(Word::constant(offset as u32), NOTHING)
                    .result,
                base.pointer,
            )
        };
        let stacked = multiple.base == SP && multiple.write_back != 0;
        let mut access = self.access(plus(multiple.offset), 4, stacked);
        access.address = access.address.map(|bits| bits & !3);
        if multiple.base == SP && !multiple.load {
            self.lowest_sp = self.lowest_sp.min(access.address.value);
        }
        for register in multiple.each() {
            self.move_register(step, access, register, [multiple.load, false]);
            access = access.next();
        }
        if multiple.write_back != 0 {
            self.write(step, multiple.base, plus(multiple.write_back));
        }
    }

    /// Notes an indirect jump or call.
    pub(super) fn jump(&mut self, step: &Step, target: Word) {
        self.sinks.target = target.marks;
        self.sinks.origin.merge(self.origin);
        let mut open = self.calls.iter().map(|&back| back == target.value & !1);
        match (step.instruction.role, step.instruction.action) {
            (Role::Call, _) => {}
            (Role::Plain, _) => self
                .calls
                .truncate(self.calls.len() - usize::from(open.next_back() == Some(true))),
            // A pop of an address that no call has left is a jump. A return through lr never is.
            (Role::Return, action) => match open.rposition(|back| back) {
                Some(depth) => {
                    self.calls.truncate(depth);
                    // What is left in lr is no one's way back, and may tell which path was taken.
                    self.registers[usize::from(LR)].slot = Slot::Data;
                }
                None if matches!(action, Action::Multiple(_) | Action::Transfer(_)) => {}
                None => self.calls.truncate(self.calls.len().saturating_sub(1)),
            },
        }
    }

    /// Does to the marks what the instruction does to the values if its condition holds.
    #[inline]
    pub(super) fn apply(&mut self, step: &Step) {
        let instruction = step.instruction;
        match instruction.action {
            Action::Compute(ref compute) => self.compute(step, compute),
            Action::Transfer(ref transfer) => self.transfer(step, transfer),
            Action::Multiple(ref multiple) => self.multiple(step, multiple),
            Action::Swap {
                loaded,
                stored,
                base,
                size,
            } => {
                let address = self.read(step, base);
                let access = self.access(address, size, false);
                let old = self.load(step, access);
                self.move_register(step, access, stored, [false; 2]);
                self.write(step, loaded, old);
            }
            Action::CompareBranch { register, .. } => {
                let word = self.read(step, register).word;
                if word.least() == 0 {
                    self.sinks.branch = self.sinks.branch | word.marks;
                    self.sinks.origin.merge(self.origin);
                }
            }
            Action::Exchange { register, .. } => {
                let target = self.read(step, register).word;
                self.jump(step, target);
            }
            Action::Table { base, index, size } => {
                let [base, index] = [base, index].map(|register| self.read(step, register));
                let offset = index.word.map(|bits| bits << (size - 1));
                let address = Datum::new(base.word.plus(offset, NOTHING).result, base.pointer);
                let access = self.access(address, size, false);
                self.sinks.target = self.load(step, access).word.marks;
                self.sinks.origin.merge(self.origin);
            }
            Action::Branch { .. }
            | Action::IfThen(_)
            | Action::Nop
            | Action::Illegal
            | Action::Unimplemented => {}
        }
        if instruction.role == Role::Call {
            let back = self.address.wrapping_add(instruction.bytes.into());
            self.calls.push(back);
            if let Action::Branch { link: true, .. } | Action::Exchange { link: true, .. } =
                instruction.action
            {
                self.write(
                    step,
                    LR,
                    Datum {
                        is_return_address: true,
                        ..number(Word::constant(back))
                    },
                );
            }
        }
    }
}
