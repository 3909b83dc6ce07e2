//! One value of the simulated processor in every lane. A byte is `Bytes` in memory and `Vector` in
//! SIMD registers. A 32-bit word is `Words`, which is worked on one `Chunk` at a time.

use fearless_simd::{Bytes as _, prelude::*, u8x64, u16x32, u32x16};
use montleak_simd::LANES;
use std::ops::{Add, BitAnd, BitOr, BitXor, Not, Shl, Shr, Sub};

/// One bit a lane.
pub type Mask = u128;

/// The lanes in a mask, in order.
#[inline(always)]
pub fn each(mask: Mask) -> impl Iterator<Item = usize> {
    let (mut word, mut next, mut first) = (mask as u64, (mask >> 64) as u64, 0);
    std::iter::from_fn(move || {
        if word == 0 {
            (word, next, first) = (next, 0, 64);
            if word == 0 {
                return None;
            }
        }
        let lane = first + word.trailing_zeros() as usize;
        word &= word - 1;
        Some(lane % LANES)
    })
}

/// One value for each lane, aligned to a cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Aligned<T>(pub [T; LANES]);

impl<T: Copy> Aligned<T> {
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self([value; LANES])
    }
}

pub type Bytes = Aligned<u8>;
pub type Words = Aligned<u32>;

/// The lanes whose words fill the widest SIMD register.
pub const CHUNK: usize = 16;
pub type Chunk = [u32; CHUNK];

impl Words {
    #[inline(always)]
    pub fn chunk(&self, number: usize) -> &Chunk {
        &self.0.as_chunks().0[number]
    }

    #[inline(always)]
    pub fn chunk_mut(&mut self, number: usize) -> &mut Chunk {
        &mut self.0.as_chunks_mut().0[number]
    }
}

/// A 32-bit word in every lane.
#[derive(Clone, Copy)]
pub enum Word<'a> {
    Same(u32),
    Each(&'a Words),
}

impl Word<'_> {
    #[inline(always)]
    pub fn lane(self, lane: usize) -> u32 {
        match self {
            Self::Same(value) => value,
            Self::Each(words) => words.0[lane],
        }
    }

    #[inline(always)]
    pub fn chunk<S: Simd>(self, simd: S, number: usize) -> u32x16<S> {
        match self {
            Self::Same(value) => u32x16::splat(simd, value),
            Self::Each(words) => u32x16::from_slice(simd, words.chunk(number)),
        }
    }
}

/// The number of each chunk that has a lane of `mask`, and its part of the mask.
#[inline(always)]
pub fn chunks(mask: Mask) -> impl Iterator<Item = (usize, u16)> {
    let halves = [mask as u64, (mask >> 64) as u64];
    let part = move |number: usize| (halves[number / 4] >> (CHUNK * (number % 4))) as u16;
    let parts = (0..LANES / CHUNK).map(move |number| (number % (LANES / CHUNK), part(number)));
    parts.filter(|&(_, part)| part != 0)
}

/// One byte for each lane. Its operators work lane by lane, and wrap round.
#[derive(Clone, Copy)]
pub struct Vector<S: Simd>(pub [u8x64<S>; 2]);

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn load(simd: S, bytes: &Bytes) -> Self {
        let (low, high) = bytes.0.split_at(64);
        Self([u8x64::from_slice(simd, low), u8x64::from_slice(simd, high)])
    }

    #[inline(always)]
    pub fn store(self, bytes: &mut Bytes) {
        let (low, high) = bytes.0.split_at_mut(64);
        self.0[0].store_slice(low);
        self.0[1].store_slice(high);
    }

    /// Stores only the lanes in which `active` is 0xFF, and returns the bits that changed.
    #[inline(always)]
    pub fn store_where(self, active: Self, bytes: &mut Bytes) -> Self {
        let old = Self::load(self.simd(), bytes);
        let changed = (old ^ self) & active;
        (old ^ changed).store(bytes);
        changed
    }

    #[inline(always)]
    pub fn splat(simd: S, value: u8) -> Self {
        Self([u8x64::splat(simd, value); 2])
    }

    /// 0xFF in the lanes of `mask`, 0 in the others.
    #[inline(always)]
    pub fn from_mask(simd: S, mask: Mask) -> Self {
        let (on, off) = (u8x64::splat(simd, 0xFF), u8x64::splat(simd, 0));
        let low = fearless_simd::mask8x64::from_bitmask(simd, mask as u64);
        let high = fearless_simd::mask8x64::from_bitmask(simd, (mask >> 64) as u64);
        Self([low.select(on, off), high.select(on, off)])
    }

    #[inline(always)]
    pub fn simd(self) -> S {
        self.0[0].simd
    }

    /// The lanes that hold `value`.
    #[inline(always)]
    pub fn lanes_with(self, value: u8) -> Mask {
        let (low, high) = (self.0[0].simd_eq(value), self.0[1].simd_eq(value));
        Mask::from(low.to_bitmask()) | Mask::from(high.to_bitmask()) << 64
    }

    /// `flag` in the lanes that hold `value`, 0 in the others.
    #[inline(always)]
    pub fn flag_if(self, value: u8, flag: u8) -> Self {
        let (on, off) = (
            u8x64::splat(self.simd(), flag),
            u8x64::splat(self.simd(), 0),
        );
        let (low, high) = (self.0[0].simd_eq(value), self.0[1].simd_eq(value));
        Self([low.select(on, off), high.select(on, off)])
    }

    /// The low and high bytes of the unsigned product.
    #[inline(always)]
    pub fn multiply(self, other: Self) -> (Self, Self) {
        let (low0, high0) = multiply(self.0[0], other.0[0]);
        let (low1, high1) = multiply(self.0[1], other.0[1]);
        (Self([low0, low1]), Self([high0, high1]))
    }
}

/// Even and odd lanes take a 16-bit multiplication each, so no byte leaves its lane.
#[inline(always)]
fn multiply<S: Simd>(a: u8x64<S>, b: u8x64<S>) -> (u8x64<S>, u8x64<S>) {
    let (a, b): (u16x32<S>, u16x32<S>) = (a.bitcast(), b.bitcast());
    let (even, odd) = ((a & 0xFF) * (b & 0xFF), (a >> 8) * (b >> 8));
    (
        ((even & 0xFF) | (odd << 8)).bitcast(),
        ((even >> 8) | (odd & 0xFF00)).bitcast(),
    )
}

macro_rules! operators {
    ($($name:ident $method:ident)*) => {$(
        impl<S: Simd> $name for Vector<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self([$name::$method(self.0[0], other.0[0]), $name::$method(self.0[1], other.0[1])])
            }
        }
        operators!(@scalar $name $method u8);
    )*};
    (@scalar $name:ident $method:ident $scalar:ty) => {
        impl<S: Simd> $name<$scalar> for Vector<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: $scalar) -> Self {
                Self([$name::$method(self.0[0], other), $name::$method(self.0[1], other)])
            }
        }
    };
}
operators!(Add add Sub sub BitAnd bitand BitOr bitor BitXor bitxor);
operators!(@scalar Shl shl u32);
operators!(@scalar Shr shr u32);

impl<S: Simd> Not for Vector<S> {
    type Output = Self;
    #[inline(always)]
    fn not(self) -> Self {
        self ^ 0xFF
    }
}
