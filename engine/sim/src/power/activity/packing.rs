//! Moves a small group's lanes to the start of a vector, so that only that part of a row needs
//! work.
//!
//! A byte is cheap to move only within its block of 16. So the first 16 places take lanes from the
//! even blocks, and the other 16 from the odd ones.

use crate::core::lanes::{Mask, Vector, each};
use fearless_simd::{mask8x32, prelude::*, u8x32};

/// The places of a packed row.
pub const PACKED: usize = 32;
const BLOCK: usize = PACKED / 2;
const EVEN_BLOCKS: Mask = 0x0000_FFFF_0000_FFFF_0000_FFFF_0000_FFFF;

pub struct Packing {
    /// The lane in each place.
    lanes: [u8; PACKED],
    /// The group for which they were chosen, and the places that it fills.
    mask: Mask,
    filled: u32,
}

/// A `Packing` in SIMD registers.
pub struct Gather<S: Simd> {
    within_block: u8x32<S>,
    odd_quarter: mask8x32<S>,
    high_half: mask8x32<S>,
}

impl Packing {
    pub fn new() -> Self {
        Self {
            lanes: [0; PACKED],
            mask: 0,
            filled: 0,
        }
    }

    /// Chooses the places for the lanes in `mask`. False if they do not fit.
    #[inline(always)]
    pub fn prepare(&mut self, mask: Mask) -> bool {
        if mask == self.mask {
            return true;
        }
        let counts = [EVEN_BLOCKS, !EVEN_BLOCKS].map(|blocks| (mask & blocks).count_ones());
        if counts[0].max(counts[1]) > BLOCK as u32 {
            return false;
        }
        // The places that are left over take a lane outside the group, where every value is zero.
        self.lanes[..BLOCK].fill((mask | !EVEN_BLOCKS).trailing_ones() as u8);
        self.lanes[BLOCK..].fill((mask | EVEN_BLOCKS).trailing_ones() as u8);
        let (mut even, mut odd) = (0, BLOCK);
        for lane in each(mask) {
            let is_odd = lane / BLOCK % 2;
            self.lanes[if is_odd == 1 { odd } else { even } % PACKED] = lane as u8;
            (even, odd) = (even + 1 - is_odd, odd + is_odd);
        }
        self.mask = mask;
        self.filled = ((1 << counts[0]) - 1) | ((1 << counts[1]) - 1) << BLOCK;
        true
    }

    /// The lane in each place.
    #[inline(always)]
    pub fn lanes(&self) -> &[u8] {
        &self.lanes
    }

    /// Each of the group's places, and its lane.
    #[inline(always)]
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        each(self.filled.into()).map(|place| (place, self.lanes[place % PACKED].into()))
    }

    #[inline(always)]
    pub fn gather<S: Simd>(&self, simd: S) -> Gather<S> {
        let lanes = u8x32::from_slice(simd, &self.lanes);
        Gather {
            within_block: lanes & 15,
            odd_quarter: (lanes & 32).simd_eq(32),
            high_half: (lanes & 64).simd_eq(64),
        }
    }
}

impl<S: Simd> Gather<S> {
    #[inline(always)]
    fn of_half(&self, (even, odd): (u8x32<S>, u8x32<S>)) -> u8x32<S> {
        self.odd_quarter.select(
            odd.swizzle_dyn_within_blocks(self.within_block),
            even.swizzle_dyn_within_blocks(self.within_block),
        )
    }

    /// The group's bytes, in the first `PACKED` places.
    #[inline(always)]
    pub fn apply(&self, Vector([low, high]): Vector<S>) -> Vector<S> {
        let (low, high) = (self.of_half(low.split()), self.of_half(high.split()));
        let packed = self.high_half.select(high, low);
        Vector([packed.combine(packed); 2])
    }
}
