//! Arithmetic and its flags. Each function takes the old status register and gives the new one.

use crate::core::lanes::Vector;
use fearless_simd::Simd;

/// The bits of the status register. `SIGN` is the manual's S.
pub const C: u8 = 0x01;
pub const Z: u8 = 0x02;
pub const N: u8 = 0x04;
pub const V: u8 = 0x08;
pub const SIGN: u8 = 0x10;
pub const H: u8 = 0x20;
pub const T: u8 = 0x40;
pub const I: u8 = 0x80;

/// N, V and S, from bit 7 of the result and of `overflow`.
#[inline(always)]
fn signs<S: Simd>(result: Vector<S>, overflow: Vector<S>) -> Vector<S> {
    (result >> 5 & N) | (overflow >> 4 & V) | ((result ^ overflow) >> 3 & SIGN)
}

/// C and H, from the carry out of every bit.
#[inline(always)]
fn carries<S: Simd>(out: Vector<S>) -> Vector<S> {
    (out >> 7) | (out << 2 & H)
}

/// The carry out of every bit of an addition.
#[inline(always)]
pub fn carry_of_sum<S: Simd>(a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
    (a & b) | ((a | b) & !sum)
}

/// The borrow out of every bit of a subtraction.
#[inline(always)]
pub fn carry_of_difference<S: Simd>(a: Vector<S>, b: Vector<S>, rest: Vector<S>) -> Vector<S> {
    (!a & b) | ((!a | b) & rest)
}

/// The sum and the flags. A chained addition takes the carry in.
#[inline(always)]
pub fn add<S: Simd>(a: Vector<S>, b: Vector<S>, sreg: Vector<S>, chained: bool) -> [Vector<S>; 2] {
    let sum = a + b + (sreg & u8::from(chained));
    let flags = carries(carry_of_sum(a, b, sum)) | signs(sum, (a ^ sum) & (b ^ sum));
    [sum, (sreg & (I | T)) | flags | sum.flag_if(0, Z)]
}

/// A chained subtraction takes the borrow in, and can only clear Z.
#[inline(always)]
pub fn sub<S: Simd>(a: Vector<S>, b: Vector<S>, sreg: Vector<S>, chained: bool) -> [Vector<S>; 2] {
    let rest = a - b - (sreg & u8::from(chained));
    let flags = carries(carry_of_difference(a, b, rest)) | signs(rest, (a ^ b) & (a ^ rest));
    let zero = rest.flag_if(0, Z) & (sreg | if chained { 0 } else { Z });
    [rest, (sreg & (I | T)) | flags | zero]
}

/// The flags of an operation that leaves C and H alone. Bit 7 of `overflow` becomes V.
#[inline(always)]
pub fn logic<S: Simd>(result: Vector<S>, overflow: Vector<S>, sreg: Vector<S>) -> [Vector<S>; 2] {
    [
        result,
        (sreg & (I | T | H | C)) | signs(result, overflow) | result.flag_if(0, Z),
    ]
}

/// Shifts right, with bit 7 of `top` coming in.
#[inline(always)]
pub fn shift<S: Simd>(a: Vector<S>, top: Vector<S>, sreg: Vector<S>) -> [Vector<S>; 2] {
    let result = (a >> 1) | (top & 0x80);
    logic(result, result ^ (a << 7), (sreg & !C) | (a & C))
}

/// Adds a constant of less than 256 in size to a register pair.
#[inline(always)]
pub fn offset<S: Simd>([low, high]: [Vector<S>; 2], amount: i16) -> [Vector<S>; 2] {
    let [small, extension] = amount.to_le_bytes();
    let sum = low + small;
    let carry = ((low & small) | ((low | small) & !sum)) >> 7;
    [sum, high + extension + carry]
}

/// The flags of `adiw` and `sbiw`.
#[inline(always)]
pub fn word_flags<S: Simd>(
    old_high: Vector<S>,
    [low, high]: [Vector<S>; 2],
    sreg: Vector<S>,
    subtract: bool,
) -> Vector<S> {
    let (rose, fell) = (!old_high & high, old_high & !high);
    let (overflow, carry) = if subtract { (fell, rose) } else { (rose, fell) };
    (sreg & (I | T | H)) | signs(high, overflow) | (carry >> 7) | (low | high).flag_if(0, Z)
}

/// The low byte, the high byte and the flags. `signed` says how each factor is read.
#[inline(always)]
pub fn multiply<S: Simd>(
    [a, b]: [Vector<S>; 2],
    signed: [bool; 2],
    fractional: bool,
    sreg: Vector<S>,
) -> [Vector<S>; 3] {
    let (mut low, mut high) = a.multiply(b);
    if signed[0] {
        high = high - (b & (a & 0x80).flag_if(0x80, 0xFF));
    }
    if signed[1] {
        high = high - (a & (b & 0x80).flag_if(0x80, 0xFF));
    }
    let carry = high >> 7;
    if fractional {
        (low, high) = (low + low, (high + high) | (low >> 7));
    }
    [
        low,
        high,
        (sreg & !(Z | C)) | carry | (low | high).flag_if(0, Z),
    ]
}
