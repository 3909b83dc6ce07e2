//! Reads and writes the marks of registers and flags, under a secret condition too.

use super::{Cell, Marks, Origin, Pointer, Shadow, Slot, Step, Word};
use crate::instruction::*;

/// The parts of the APSR that have a cell each.
pub const FLAGS: [u32; 6] = [N, Z, C, V, Q, GE];

/// A word on its way between registers and memory.
#[derive(Clone, Copy)]
pub struct Datum {
    pub word: Word,
    pub pointer: Pointer,
    pub is_return_address: bool,
}

impl Datum {
    pub fn new(word: Word, pointer: Pointer) -> Self {
        Self {
            word,
            pointer,
            is_return_address: false,
        }
    }
}

/// The secret condition of the instruction in hand.
#[derive(Clone, Copy)]
pub struct Guard {
    pub condition: Condition,
    /// In this trace.
    pub holds: bool,
    pub condition_marks: Marks,
    /// What a bit gains if the instruction may change it.
    pub marks: Marks,
    pub origin: Origin,
}

/// A register that has been written under a secret condition, since the flags last changed.
/// Later instructions under that condition or its opposite see only their own case, and a pair
/// such as `moveq`, `movne` leaves nothing of the old value.
#[derive(Clone, Copy)]
pub struct Cases {
    register: Register,
    /// The number of the condition and of its opposite, halved.
    test: u8,
    /// By the condition's lowest bit.
    words: [Word; 2],
}

impl Shadow<'_> {
    /// Counts a cell among the operands of the instruction in hand.
    #[inline]
    pub(super) fn operand(&mut self, marks: Marks, mut origin: Origin) {
        if marks != Marks::NONE {
            if self.measured {
                self.facts.note_read(&mut origin);
            }
            self.operands = self.operands | marks;
            self.origin.merge(origin);
        }
    }

    fn cases_of(&self, register: Register, guard: Guard) -> Option<[Word; 2]> {
        let key = (register, guard.condition.0 >> 1);
        self.cases
            .iter()
            .find(|each| (each.register, each.test) == key)
            .map(|each| each.words)
    }

    #[inline]
    pub(super) fn read(&mut self, step: &Step, register: Register) -> Datum {
        let value = match register {
            ZERO => return Datum::new(Word::constant(0), Pointer::NUMBER),
            APSR => return Datum::new(self.read_flags(step, !0), Pointer::NUMBER),
            _ => value_in(step, register),
        };
        let Cell {
            marks,
            origin,
            pointer,
            slot,
            ..
        } = self.registers[usize::from(register)];
        let mut word = Word { value, marks };
        if let Some(guard) = self.guard
            && let Some(words) = self.cases_of(register, guard)
        {
            word = words[usize::from(guard.condition.0 & 1)];
            word.value = if guard.holds { value } else { word.value };
        }
        self.operand(word.marks, origin);
        Datum {
            word,
            pointer,
            is_return_address: slot == Slot::ReturnAddress,
        }
    }

    /// The flags in `part`, as operands.
    #[inline]
    pub(super) fn read_flags(&mut self, step: &Step, part: u32) -> Word {
        let mut marks = Marks::NONE;
        for (number, _) in FLAGS
            .iter()
            .enumerate()
            .filter(|(_, flag)| part & *flag != 0)
        {
            let cell = self.flags[number];
            self.operand(cell.marks, cell.origin);
            marks = marks | cell.marks;
        }
        Word {
            value: value_in(step, APSR) & part,
            marks,
        }
    }

    /// A cell that holds a result of the instruction in hand.
    #[inline]
    fn result(&self, marks: Marks) -> Cell<Marks> {
        Cell {
            marks,
            origin: self.origin.of(marks),
            writer: Some(self.address),
            ..Cell::default()
        }
    }

    /// Gives a register's new marks under a secret condition: those of both its cases, and the
    /// condition's wherever they may differ.
    #[cold]
    fn select(&mut self, step: &Step, register: Register, new: Word, guard: Guard) -> Marks {
        let old = Word {
            value: value_in(step, register),
            marks: self.registers[usize::from(register)].marks,
        };
        let mut words = self.cases_of(register, guard).unwrap_or([old; 2]);
        words[usize::from(guard.condition.0 & 1)] = new;
        self.forget_cases(register);
        self.cases.push(Cases {
            register,
            test: guard.condition.0 >> 1,
            words,
        });
        let either = words[0].xor(words[1]);
        either.marks | guard.marks & either.most()
    }

    #[inline]
    pub(super) fn forget_cases(&mut self, register: Register) {
        self.cases.retain(|each| each.register != register);
    }

    #[inline]
    pub(super) fn write(&mut self, step: &Step, register: Register, datum: Datum) {
        let mut word = datum.word;
        match register {
            PC => return self.jump(step, word),
            APSR => return self.write_flags(!0, word.marks),
            SP => word.marks = word.marks.only_direct(),
            _ if datum.is_return_address => {}
            _ => word.marks = word.marks | self.eager,
        }
        let mut cell = Cell {
            pointer: datum.pointer,
            slot: if datum.is_return_address {
                Slot::ReturnAddress
            } else {
                Slot::Data
            },
            ..self.result(word.marks)
        };
        if let Some(guard) = self.guard {
            let old = self.registers[usize::from(register)];
            cell.marks = self.select(step, register, word, guard);
            cell.origin = merged([self.origin, old.origin, guard.origin]).of(cell.marks);
            if !guard.holds {
                (cell.pointer, cell.slot) = (old.pointer, old.slot);
            }
        } else {
            self.forget_cases(register);
        }
        self.registers[usize::from(register)] = cell;
    }

    #[inline]
    pub(super) fn write_flags(&mut self, part: u32, marks: Marks) {
        if part & (N | Z | C | V) != 0 {
            self.cases.clear();
        }
        for (number, &flag) in FLAGS
            .iter()
            .enumerate()
            .filter(|(_, flag)| part & *flag != 0)
        {
            let mut cell = self.result((marks | self.eager) & flag);
            if let Some(guard) = self.guard {
                let old = self.flags[number];
                cell.marks = cell.marks | old.marks | guard.marks & flag;
                cell.origin = merged([self.origin, old.origin, guard.origin]).of(cell.marks);
            }
            self.flags[number] = cell;
        }
    }
}

pub fn merged(origins: [Origin; 3]) -> Origin {
    let mut all = Origin::default();
    origins.into_iter().for_each(|origin| all.merge(origin));
    all
}

#[inline]
pub fn value_in(step: &Step, register: Register) -> u32 {
    match register {
        SP => step.group.sp,
        PC => step.instruction.pc_operand,
        _ => step.state.registers[register].lane(0),
    }
}
