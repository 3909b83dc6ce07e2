//! Which bits of an operation's results and flags depend on the inputs, given the same for its operands.

use super::{Marks, Word};
use crate::flags::adds;
use crate::instruction::*;
use crate::operations::{extended, shift};
use montleak_sim::core::taint::wide::Sum;

const NOTHING: Word = Word::constant(0);

pub struct Results {
    pub low: Word,
    pub high: Word,
    /// Of those flags that `flags_written` names.
    pub flags: Marks,
    /// False if only the marks have been worked out. The values are then 0.
    pub exact: bool,
}

/// The operands of a `Compute`.
pub struct Operands {
    pub a: Word,
    pub b: Word,
    pub c: Word,
    pub d: Word,
    /// The flags that `flags_read` names.
    pub apsr: Word,
    /// The marks of the carry out of `b`, in bit 0.
    pub shifter_carry: Marks,
}

/// Every bit from the lowest set one up.
fn upwards(bits: u32) -> u32 {
    bits | bits.wrapping_neg()
}

/// Every bit from the highest set one down.
pub fn downwards(bits: u32) -> u32 {
    u32::MAX.unbounded_shr(bits.leading_zeros())
}

/// A shifted word, and the marks of the carry in bit 0. `carry` is the flag, in bit 0.
pub fn shifted(word: Word, kind: Shift, amount: Word, carry: Word) -> (Word, Marks) {
    let (by, choice) = (amount.value & 0xFF, amount.marks & 0xFF);
    let part = |part: usize| word.map(|bits| shift(kind, bits, by, 0)[part]);
    let (result, out) = match kind {
        _ if by == 0 => (word, carry),
        Shift::Rrx => (part(0).xor(carry.map(|bit| bit << 31)), part(1)),
        _ => (part(0), part(1)),
    };
    if choice == Marks::NONE {
        return (result, out.marks);
    }
    let reach = match kind {
        Shift::Lsl => upwards(word.most()),
        Shift::Lsr | Shift::Asr => downwards(word.most()),
        Shift::Ror | Shift::Rrx => u32::MAX,
    };
    let all = word.marks | choice;
    (
        Word {
            marks: all.spread(reach),
            ..result
        },
        (all | carry.marks).spread(1),
    )
}

/// `same` says that `a` and `b` are one register.
fn sum(op: Op, [a, b, carry]: [Word; 3], same: bool) -> Sum {
    let [a, b] = match op {
        Op::Add | Op::Adc => [a, b],
        _ if same => [NOTHING, NOTHING.inverse()],
        Op::Rsb | Op::Rsc => [b, a.inverse()],
        _ => [a, b.inverse()],
    };
    let carry = match op {
        Op::Add => NOTHING,
        Op::Sub | Op::Rsb => Word::constant(1),
        _ => carry,
    };
    match op {
        Op::Add | Op::Adc if same => a.doubled(carry),
        _ => a.plus(b, carry),
    }
}

/// `a × b + high:low + extra`, without signs. A bit depends only on the operands' bits at or below
/// it, and is 0 if it lies above the greatest possible result.
fn product([a, b, low, high, extra]: [Word; 5]) -> [Word; 2] {
    let total = |pick: fn(Word) -> u32| {
        let [a, b, low, high, extra] = [a, b, low, high, extra].map(|word| u128::from(pick(word)));
        a * b + (high << 32 | low) + extra
    };
    let (value, possible) = (
        total(|word| word.value),
        u128::MAX.unbounded_shr(total(Word::most).leading_zeros()),
    );
    let marks = a.marks | b.marks | low.marks | extra.marks;
    [
        Word {
            value: value as u32,
            marks: marks.map(upwards) & possible as u32,
        },
        Word {
            value: (value >> 32) as u32,
            marks: (marks | high.marks).spread((possible >> 32) as u32),
        },
    ]
}

/// The result of an operation whose single bits are followed.
fn bitwise(op: Op, &Operands { a, b, .. }: &Operands, same: bool) -> Option<Word> {
    Some(match op {
        Op::Eor | Op::Bic if same => NOTHING,
        Op::Orn if same => NOTHING.inverse(),
        Op::Mov => b,
        Op::Mvn => b.inverse(),
        Op::And => a.and(b),
        Op::Bic => a.and(b.inverse()),
        Op::Orr => a.or(b),
        Op::Orn => a.or(b.inverse()),
        Op::Eor => a.xor(b),
        Op::Insert(field) => a.map(|bits| bits & !field).xor(b.map(|bits| bits & field)),
        Op::Extend { bits, signed } => {
            a.plus(b.map(|all| extended(all, bits.into(), signed)), NOTHING)
                .result
        }
        Op::Rbit => b.map(u32::reverse_bits),
        Op::Rev => b.map(u32::swap_bytes),
        Op::Rev16 => b.map(|bits| bits.swap_bytes().rotate_right(16)),
        Op::Revsh => b.map(|bits| extended(bits.swap_bytes() >> 16, 16, true)),
        Op::Clz => Word {
            value: b.value.leading_zeros(),
            marks: b.marks.spread(0x3F),
        },
        _ => return None,
    })
}

pub fn operate(compute: &Compute, operands: &Operands) -> Results {
    let &Operands {
        a, b, c, d, apsr, ..
    } = operands;
    let (op, same) = (compute.op, compute.b == Operand::Register(compute.a));
    let (mut flags, mut exact) = (operands.shifter_carry.spread(C), true);
    let [low, high] = match op {
        _ if adds(op) => {
            let Sum { result, carries } = sum(op, [a, b, apsr.map(|bits| bits >> 29 & 1)], same);
            flags = (carries & 1 << 31).spread(C) | (carries & 3 << 30).spread(V);
            [result, NOTHING]
        }
        Op::MovePair => [a, b],
        Op::Mul => [product([a, b, c, NOTHING, NOTHING])[0], NOTHING],
        Op::MulLong { signed: false } => product([a, b, c, d, NOTHING]),
        Op::Umaal => product([a, b, c, NOTHING, d]),
        _ => match bitwise(op, operands, same) {
            Some(word) => [word, NOTHING],
            None => {
                let marks = (a.marks | b.marks | c.marks | d.marks | apsr.marks & GE).spread(!0);
                (flags, exact) = (marks & (Q | GE) | apsr.marks & Q | flags, false);
                [Word { value: 0, marks }; 2]
            }
        },
    };
    let top = if compute.high.is_some() { high } else { low };
    let may_be_zero = low.least() | top.least() == 0;
    flags = flags | top.marks & N | (low.marks | top.marks).spread(if may_be_zero { Z } else { 0 });
    Results {
        low,
        high,
        flags,
        exact,
    }
}
