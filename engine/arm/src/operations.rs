//! What each `Op` and `Shift` computes.

use crate::instruction::*;
use crate::lanewise::{Lanes, map};
use crate::row::Row;
use crate::state::Registers;

/// The shifted value, and the carry in bit 0. `amount` is from 1 to 255.
#[inline(always)]
pub fn shift(kind: Shift, value: u32, amount: u32, apsr: u32) -> [u32; 2] {
    let less = amount.wrapping_sub(1);
    let signed = |amount: u32| (value as i32 >> amount.min(31)) as u32;
    match kind {
        Shift::Lsl => [value.unbounded_shl(amount), value.unbounded_shl(less) >> 31],
        Shift::Lsr => [value.unbounded_shr(amount), value.unbounded_shr(less) & 1],
        Shift::Asr => [signed(amount), signed(less) & 1],
        Shift::Ror => [value.rotate_right(amount), value.rotate_right(amount) >> 31],
        Shift::Rrx => [(apsr & C) << 2 | value >> 1, value & 1],
    }
}

#[inline(always)]
fn with_carry([value, carry]: [u32; 2], apsr: u32) -> [u32; 2] {
    [value, apsr & !C | carry << 29]
}

/// Repeats the code for each kind of shift, with the kind as a constant.
macro_rules! for_kind {
    ($kind:ident, $name:ident => $code:expr) => {
        for_kind!($kind, $name => $code, Lsl Lsr Asr Ror Rrx)
    };
    ($kind:ident, $name:ident => $code:expr, $($each:ident)*) => {
        match $kind {
            $(Shift::$each => {
                const $name: Shift = Shift::$each;
                $code
            })*
        }
    };
}

/// Shifts by a constant. `flags` gets the APSR with the carry, if it is wanted.
pub fn shift_all(
    lanes: &Lanes,
    kind: Shift,
    amount: u8,
    inputs: [&Row; 2],
    result: &mut Row,
    flags: Option<&mut Row>,
) {
    let amount = u32::from(amount);
    match flags {
        Some(flags) => {
            for_kind!(kind, KIND => map!(lanes, inputs => [result, flags], |[value, apsr]| {
                with_carry(shift(KIND, value, amount, apsr), apsr)
            }))
        }
        None => for_kind!(kind, KIND => map!(lanes, inputs => [result], |[value, apsr]| {
            [shift(KIND, value, amount, apsr)[0]]
        })),
    }
}

/// Shifts each lane by its own amount, and gives the APSR with the carry.
pub fn shift_each(lanes: &Lanes, kind: Shift, inputs: [&Row; 3], outputs: [&mut Row; 2]) {
    for_kind!(kind, KIND => map!(lanes, inputs => outputs, |[value, amount, apsr]| {
        let [value, flags] = with_carry(shift(KIND, value, amount & 0xFF, apsr), apsr);
        [value, if amount & 0xFF == 0 { apsr } else { flags }]
    }))
}

/// Sets N and Z by a result, whose top word may be its only one.
pub fn set_sign_and_zero(lanes: &Lanes, low_top_apsr: [&Row; 3], flags: &mut Row) {
    map!(lanes, low_top_apsr => [flags], |[low, top, apsr]| {
        [apsr & !(N | Z) | top & N | flag(low | top == 0, Z)]
    });
}

#[inline(always)]
fn flag(set: bool, flag: u32) -> u32 {
    if set { flag } else { 0 }
}

#[inline(always)]
fn all_ones(set: bool) -> u32 {
    flag(set, u32::MAX)
}

#[inline(always)]
fn split(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

#[inline(always)]
fn joined(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline(always)]
fn wide(value: u32) -> i64 {
    i64::from(value as i32)
}

#[inline(always)]
fn half(value: u32, top: bool) -> i32 {
    (value << flag(!top, 16)) as i32 >> 16
}

/// The low `bits` of a value, extended.
#[inline(always)]
pub fn extended(value: u32, bits: u32, signed: bool) -> u32 {
    let sign = u32::from(signed) << (bits - 1);
    (value & u32::MAX >> (32 - bits) ^ sign).wrapping_sub(sign)
}

/// `c + term`, and the APSR with Q set if that overflows.
#[inline(always)]
fn accumulate(c: u32, term: u32, apsr: u32) -> [u32; 2] {
    let sum = c.wrapping_add(term);
    [sum, apsr | ((sum ^ c) & (sum ^ term)) >> 4 & Q]
}

#[inline(always)]
fn dual_product(a: u32, b: u32, exchange: bool, subtract: bool) -> i64 {
    let (low, high) = (
        half(a, false) * half(b, exchange),
        half(a, true) * half(b, !exchange),
    );
    i64::from(low) + i64::from(if subtract { -high } else { high })
}

/// The least and the greatest number of this many bits.
fn limits(bits: u32, signed: bool) -> (i32, i32) {
    let least = if signed { -1i64 << (bits - 1) } else { 0 };
    (least as i32, (least + (1 << bits) - 1) as i32)
}

/// Where an operation's results go.
pub struct Outputs<'a> {
    pub low: &'a mut Row,
    pub high: &'a mut Row,
    pub flags: &'a mut Row,
}

/// Computes the operation on `b` and its other operands, and says whether it has filled `flags`
/// with a new APSR. `wanted` says which of N, Z, C and V must be set. Only additions and
/// subtractions see to that here.
#[inline(always)]
pub fn apply(
    lanes: &Lanes,
    compute: &Compute,
    wanted: u32,
    (b, registers): (&Row, &Registers),
    out: Outputs,
) -> bool {
    let (op, a) = (compute.op, &registers[compute.a]);
    let accumulator = || [&registers[compute.c], &registers[compute.d]];
    match op {
        Op::Mov => lanes.assign(out.low, b),
        Op::And => map!(lanes, [a, b] => [out.low], |[a, b]| [a & b]),
        Op::Orr => map!(lanes, [a, b] => [out.low], |[a, b]| [a | b]),
        Op::Eor => map!(lanes, [a, b] => [out.low], |[a, b]| [a ^ b]),
        Op::Add if wanted == 0 => map!(lanes, [a, b] => [out.low], |[a, b]| [a.wrapping_add(b)]),
        Op::Sub if wanted == 0 => map!(lanes, [a, b] => [out.low], |[a, b]| [a.wrapping_sub(b)]),
        Op::Add | Op::Adc | Op::Sub | Op::Sbc => {
            add(lanes, op, wanted, [a, b, &registers[APSR]], out);
            return wanted != 0;
        }
        Op::MulLong { signed: false } if compute.c == ZERO => {
            lanes.map_long([a, b], [out.low, out.high], |[a, b]| a * b)
        }
        Op::Umaal => {
            let [c, d] = accumulator();
            let inputs = [a, b, c, d];
            lanes.map_long(inputs, [out.low, out.high], |[a, b, c, d]| a * b + c + d)
        }
        _ => {
            let [c, d] = accumulator();
            return apply_rarer(lanes, op, wanted, [a, b, c, d, &registers[APSR]], out);
        }
    }
    false
}

/// The operations that `apply` leaves out, to keep its callers small.
#[inline(never)]
fn apply_rarer(
    lanes: &Lanes,
    op: Op,
    wanted: u32,
    [a, b, c, d, apsr]: [&Row; 5],
    out: Outputs,
) -> bool {
    let Outputs { low, high, flags } = out;
    match op {
        Op::Mov
        | Op::And
        | Op::Orr
        | Op::Eor
        | Op::Add
        | Op::Adc
        | Op::Sub
        | Op::Sbc
        | Op::Umaal => {
            unreachable!("`apply` computes {op:?}")
        }
        Op::Mvn => map!(lanes, [b] => [low], |[b]| [!b]),
        Op::Bic => map!(lanes, [a, b] => [low], |[a, b]| [a & !b]),
        Op::Orn => map!(lanes, [a, b] => [low], |[a, b]| [a | !b]),
        Op::Rsb | Op::Rsc => {
            add(
                lanes,
                op,
                wanted,
                [b, a, apsr],
                Outputs { low, high, flags },
            );
            return wanted != 0;
        }
        Op::MovePair => map!(lanes, [a, b] => [low, high], |pair| pair),
        Op::Insert(field) => map!(lanes, [a, b] => [low], |[a, b]| [a & !field | b & field]),
        Op::Extend { bits, signed } => map!(lanes, [a, b] => [low], |[a, b]| {
            [a.wrapping_add(extended(b, bits.into(), signed))]
        }),
        Op::ExtendBytes { signed } => map!(lanes, [a, b] => [low], |[a, b]| {
            let top = (a >> 16).wrapping_add(extended(b >> 16, 8, signed));
            [top << 16 | a.wrapping_add(extended(b, 8, signed)) & 0xFFFF]
        }),
        Op::Clz => map!(lanes, [b] => [low], |[b]| [b.leading_zeros()]),
        Op::Rbit => map!(lanes, [b] => [low], |[b]| [b.reverse_bits()]),
        Op::Rev => map!(lanes, [b] => [low], |[b]| [b.swap_bytes()]),
        Op::Rev16 => map!(lanes, [b] => [low], |[b]| [b.swap_bytes().rotate_right(16)]),
        Op::Revsh => map!(lanes, [b] => [low], |[b]| [half(b.swap_bytes(), true) as u32]),
        Op::Mul => map!(lanes, [a, b, c] => [low], |[a, b, c]| [c.wrapping_add(a.wrapping_mul(b))]),
        Op::Mls => map!(lanes, [a, b, c] => [low], |[a, b, c]| [c.wrapping_sub(a.wrapping_mul(b))]),
        Op::MulLong { signed: false } => {
            lanes.map_long([a, b, c, d], [low, high], |[a, b, c, d]| {
                (a * b).wrapping_add(d << 32 | c)
            })
        }
        Op::MulLong { signed: true } => map!(lanes, [a, b, c, d] => [low, high], |[a, b, c, d]| {
            split(joined(c, d).wrapping_add_signed(wide(a) * wide(b)))
        }),
        Op::MulHalves {
            a_top,
            b_top,
            long: true,
        } => map!(lanes, [a, b, c, d] => [low, high], |[a, b, c, d]| {
            split(joined(c, d).wrapping_add_signed((half(a, a_top) * half(b, b_top)).into()))
        }),
        Op::MulDual {
            exchange,
            subtract,
            long: true,
        } => map!(lanes, [a, b, c, d] => [low, high], |[a, b, c, d]| {
            split(joined(c, d).wrapping_add_signed(dual_product(a, b, exchange, subtract)))
        }),
        Op::MulHigh { subtract, round } => map!(lanes, [a, b, c] => [low], |[a, b, c]| {
            let product = wide(a) * wide(b);
            let sum = joined(flag(round, 1 << 31), c).wrapping_add_signed(if subtract { -product } else { product });
            [split(sum)[1]]
        }),
        Op::Div { signed } => divide(lanes, signed, [a, b], low),
        Op::Usad8 => map!(lanes, [a, b, c] => [low], |[a, b, c]| {
            let distance = |at: u32| (a >> at & 0xFF).abs_diff(b >> at & 0xFF);
            [c.wrapping_add(distance(0) + distance(8) + distance(16) + distance(24))]
        }),
        Op::Sel => map!(lanes, [a, b, apsr] => [low], |[a, b, apsr]| {
            // The product moves flag i to bit 8i.
            let from_a = (((apsr >> 16 & 15) * 0x0020_4081) & 0x0101_0101) * 0xFF;
            [a & from_a | b & !from_a]
        }),
        Op::Parallel {
            parts,
            signed,
            overflow,
        } => {
            let (inputs, outputs) = ([a, b, apsr], [low, flags]);
            match parts {
                Parts::Add8 | Parts::Sub8 => {
                    parallel::<8>(lanes, parts, signed, overflow, inputs, outputs)
                }
                _ => parallel::<16>(lanes, parts, signed, overflow, inputs, outputs),
            }
            return overflow == Overflow::Wrap;
        }
        Op::MulHalves { .. }
        | Op::MulWordHalf { .. }
        | Op::MulDual { .. }
        | Op::Saturate { .. }
        | Op::SaturatingAdd { .. } => {
            apply_with_q(lanes, op, [a, b, c, apsr], [low, flags]);
            return true;
        }
    }
    false
}

/// Every addition and subtraction is `a + b + carry`, or `a + !b + carry`.
#[inline(always)]
fn add(lanes: &Lanes, op: Op, wanted: u32, inputs: [&Row; 3], out: Outputs) {
    let invert = all_ones(!matches!(op, Op::Add | Op::Adc));
    let uses_carry = u32::from(matches!(op, Op::Adc | Op::Sbc | Op::Rsc));
    let fixed_carry = u32::from(matches!(op, Op::Sub | Op::Rsb));
    let sum = move |a: u32, b: u32, apsr: u32| {
        a.wrapping_add(b ^ invert)
            .wrapping_add(apsr >> 29 & uses_carry | fixed_carry)
    };
    let carry =
        move |a: u32, b: u32, sum: u32| (a & (b ^ invert) | (a | b ^ invert) & !sum) >> 2 & C;
    match wanted {
        0 => map!(lanes, inputs => [out.low], |[a, b, apsr]| [sum(a, b, apsr)]),
        C => map!(lanes, inputs => [out.low, out.flags], |[a, b, apsr]| {
            let sum = sum(a, b, apsr);
            [sum, apsr & !C | carry(a, b, sum)]
        }),
        _ => map!(lanes, inputs => [out.low, out.flags], |[a, b, apsr]| {
            let sum = sum(a, b, apsr);
            let overflow = ((sum ^ a) & (sum ^ b ^ invert)) >> 3 & V;
            [sum, apsr & !NZCV | sum & N | flag(sum == 0, Z) | carry(a, b, sum) | overflow]
        }),
    }
}

/// No SIMD path divides integers, so this goes lane by lane.
fn divide(lanes: &Lanes, signed: bool, [a, b]: [&Row; 2], low: &mut Row) {
    let low = low.overwrite();
    for lane in montleak_sim::core::lanes::each(lanes.mask) {
        low.0[lane] = match (a.lane(lane), b.lane(lane)) {
            (_, 0) => 0,
            (a, b) if signed => (a as i32).wrapping_div(b as i32) as u32,
            (a, b) => a / b,
        };
    }
}

/// The operations that set Q when they overflow or saturate.
fn apply_with_q(lanes: &Lanes, op: Op, inputs: [&Row; 4], outputs: [&mut Row; 2]) {
    match op {
        Op::MulHalves { a_top, b_top, .. } => map!(lanes, inputs => outputs, |[a, b, c, apsr]| {
            accumulate(c, (half(a, a_top) * half(b, b_top)) as u32, apsr)
        }),
        Op::MulWordHalf { b_top } => map!(lanes, inputs => outputs, |[a, b, c, apsr]| {
            let b = half(b, b_top);
            accumulate(c, (half(a, true) * b + (((a & 0xFFFF) as i32 * b) >> 16)) as u32, apsr)
        }),
        Op::MulDual {
            exchange, subtract, ..
        } => map!(lanes, inputs => outputs, |[a, b, c, apsr]| {
            let sum = wide(c) + dual_product(a, b, exchange, subtract);
            [sum as u32, apsr | flag(sum != wide(sum as u32), Q)]
        }),
        Op::Saturate {
            bits,
            signed,
            halves,
        } => {
            let (least, greatest) = limits(bits.into(), signed);
            map!(lanes, inputs => outputs, |[_, b, _, apsr]| {
                let limited = |value: i32| value.max(least).min(greatest) as u32;
                let both = limited(half(b, true)) << 16 | limited(half(b, false)) & 0xFFFF;
                let result = if halves { both } else { limited(b as i32) };
                [result, apsr | flag(result != b, Q)]
            });
        }
        Op::SaturatingAdd { subtract, double } => {
            map!(lanes, inputs => outputs, |[a, b, _, apsr]| {
                let limited = |value: i64| value.clamp(i32::MIN.into(), i32::MAX.into());
                let term = wide(b) << u32::from(double);
                let sum = wide(a) + if subtract { -limited(term) } else { limited(term) };
                [limited(sum) as u32, apsr | flag((limited(term) != term) | (limited(sum) != sum), Q)]
            })
        }
        _ => unreachable!("{op:?} leaves Q alone"),
    }
}

/// Adds or subtracts parts of `BITS` bits, and gives the APSR with their GE flags.
fn parallel<const BITS: u32>(
    lanes: &Lanes,
    parts: Parts,
    signed: bool,
    overflow: Overflow,
    inputs: [&Row; 3],
    outputs: [&mut Row; 2],
) {
    // How far `b` is rotated, and the bits of the parts that are subtracted.
    let (rotation, subtracted): (u32, u32) = match parts {
        Parts::Add8 | Parts::Add16 => (0, 0),
        Parts::Sub8 | Parts::Sub16 => (0, u32::MAX),
        Parts::Asx => (16, 0xFFFF),
        Parts::Sax => (16, 0xFFFF_0000),
    };
    let (least, greatest) = match overflow {
        Overflow::Saturate => limits(BITS, signed),
        _ => (i32::MIN, i32::MAX),
    };
    let halve = u32::from(overflow == Overflow::Halve);
    map!(lanes, inputs => outputs, |[a, b, apsr]| {
        let (b, mut result, mut flags) = (b.rotate_right(rotation), 0, apsr & !GE);
        for part in 0..32 / BITS {
            let at = part * BITS;
            let subtracts = subtracted >> at & 1 == 1;
            let (a, b) = (extended(a >> at, BITS, signed) as i32, extended(b >> at, BITS, signed) as i32);
            let sum = a + if subtracts { -b } else { b };
            result |= extended((sum.max(least).min(greatest) >> halve) as u32, BITS, false) << at;
            let threshold = i32::from(!signed & !subtracts) << BITS;
            flags |= flag(sum >= threshold, (BITS / 4 - 1) << (16 + at / 8));
        }
        [result, flags]
    });
}
