//! Shuffles that keep the 16-byte blocks of a vector apart, or move them whole.
//!
//! Wide vector units do either in one instruction, and any other shuffle in two or more. They are
//! written block by block, and the compiler puts the blocks together again. For AVX-512 it takes
//! four times the instructions to do so, and they are spelled out.

use fearless_simd::{i32x16, prelude::*, u8x64};

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    fearless_simd::kernel!(
        #[inline]
        pub fn zip_bytes(_simd: Avx512, vectors: [__m512i; 2]) -> [__m512i; 2] {
            let [a, b] = vectors;
            [_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)]
        }
    );

    fearless_simd::kernel!(
        #[inline]
        pub fn transpose_within_blocks(_simd: Avx512, vectors: [__m512i; 4]) -> [__m512i; 4] {
            let zip = |a, b| [_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b)];
            let ([a, b], [c, d]) = (zip(vectors[0], vectors[2]), zip(vectors[1], vectors[3]));
            let ([a, c], [b, d]) = (zip(a, c), zip(b, d));
            [a, c, b, d]
        }
    );

    fearless_simd::kernel!(
        #[inline]
        pub fn transpose_blocks(_simd: Avx512, vectors: [__m512i; 4]) -> [__m512i; 4] {
            // The even blocks of two vectors, and their odd ones.
            let unzip = |a, b| {
                [
                    _mm512_shuffle_i32x4::<0x88>(a, b),
                    _mm512_shuffle_i32x4::<0xDD>(a, b),
                ]
            };
            let ([a, b], [c, d]) = (unzip(vectors[0], vectors[1]), unzip(vectors[2], vectors[3]));
            let ([a, c], [b, d]) = (unzip(a, c), unzip(b, d));
            [a, b, c, d]
        }
    );
}

/// On AVX-512, returns from the caller with what a function of `avx512` makes of the vectors.
macro_rules! on_avx512 {
    ($function:ident, $kind:ident, $($vector:ident),*) => {
        #[cfg(target_arch = "x86_64")]
        if let (simd, Some(wide)) = ([$($vector.simd),*][0], [$($vector.simd),*][0].level().as_avx512()) {
            let [$($vector),*] =
                avx512::$function(wide, [$($kind::from_slice(wide, $vector.as_slice()).into()),*]);
            return [$($kind::from_slice(simd, $kind::simd_from(wide, $vector).as_slice())),*];
        }
    };
}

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
    on_avx512!(zip_bytes, u8x64, first, second);
    zip!(first, second)
}

/// In each block, value i of vector j becomes value j of vector i.
#[inline(always)]
pub fn transpose_within_blocks<S: Simd>([a, b, c, d]: [i32x16<S>; 4]) -> [i32x16<S>; 4] {
    on_avx512!(transpose_within_blocks, i32x16, a, b, c, d);
    let ([ac_low, ac_high], [bd_low, bd_high]) = (zip!(a, c), zip!(b, d));
    let ([a, b], [c, d]) = (zip!(ac_low, bd_low), zip!(ac_high, bd_high));
    [a, b, c, d]
}

/// Block i of vector j becomes block j of vector i.
#[inline(always)]
pub fn transpose_blocks<S: Simd>([a, b, c, d]: [i32x16<S>; 4]) -> [i32x16<S>; 4] {
    on_avx512!(transpose_blocks, i32x16, a, b, c, d);
    let (a, b, c, d) = (blocks!(a), blocks!(b), blocks!(c), blocks!(d));
    [
        joined!(a[0], b[0], c[0], d[0]),
        joined!(a[1], b[1], c[1], d[1]),
        joined!(a[2], b[2], c[2], d[2]),
        joined!(a[3], b[3], c[3], d[3]),
    ]
}
