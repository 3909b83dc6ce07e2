//! Shuffles that keep the 16-byte blocks of a vector apart, or move them whole.
//!
//! Wide vector units do either in one instruction, and any other shuffle in two or more. They are
//! written block by block, and the compiler puts the blocks together again.

use fearless_simd::{i32x16, prelude::*, u8x64};

macro_rules! blocks {
    ($vector:expr) => {{
        let (low, high) = $vector.split();
        let ((a, b), (c, d)) = (low.split(), high.split());
        [a, b, c, d]
    }};
}

macro_rules! joined {
    ($a:expr, $b:expr, $c:expr, $d:expr) => {
        $a.combine($b).combine($c.combine($d))
    };
}

/// Alternates the values of two vectors: those of each block's low half, then of its high half.
macro_rules! zip {
    ($first:expr, $second:expr) => {{
        let (x, y) = (blocks!($first), blocks!($second));
        let (a, b) = (x[0].interleave(y[0]), x[1].interleave(y[1]));
        let (c, d) = (x[2].interleave(y[2]), x[3].interleave(y[3]));
        [joined!(a.0, b.0, c.0, d.0), joined!(a.1, b.1, c.1, d.1)]
    }};
}

#[inline(always)]
pub fn zip_bytes<S: Simd>(first: u8x64<S>, second: u8x64<S>) -> [u8x64<S>; 2] {
    zip!(first, second)
}

/// In each block, value i of vector j becomes value j of vector i.
#[inline(always)]
pub fn transpose_within_blocks<S: Simd>([a, b, c, d]: [i32x16<S>; 4]) -> [i32x16<S>; 4] {
    let ([ac_low, ac_high], [bd_low, bd_high]) = (zip!(a, c), zip!(b, d));
    let ([a, b], [c, d]) = (zip!(ac_low, bd_low), zip!(ac_high, bd_high));
    [a, b, c, d]
}

/// Block i of vector j becomes block j of vector i.
#[inline(always)]
pub fn transpose_blocks<S: Simd>([a, b, c, d]: [i32x16<S>; 4]) -> [i32x16<S>; 4] {
    let (a, b, c, d) = (blocks!(a), blocks!(b), blocks!(c), blocks!(d));
    [
        joined!(a[0], b[0], c[0], d[0]),
        joined!(a[1], b[1], c[1], d[1]),
        joined!(a[2], b[2], c[2], d[2]),
        joined!(a[3], b[3], c[3], d[3]),
    ]
}
