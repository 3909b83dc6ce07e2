//! The bytes that instructions emit, kept as they come and weighed many at a time.
//!
//! An instruction only copies each value here. `weigh` then counts the bits of all, sorts them by
//! cycle, and adds up each cycle's terms in registers.

use super::packing::{PACKED, Packing};
use super::shuffles::{transpose_blocks, zip_bytes};
use super::{Row, STAGE_ROWS};
use crate::core::lanes::{Bytes, Vector};
use crate::core::probe::MAX_SOURCES;
use crate::power::weights::{SOURCE_CYCLES, Tables};
use fearless_simd::{Bytes as _, i16x32, i32x16, prelude::*, u8x16, u8x64};
use montleak_simd::LANES;

/// Values are weighed once this many wait: a long loop's worth, which fits the first-level cache.
const ENOUGH: usize = 64;
/// One more instruction may bring up to 32 more. As a power of two, this spares bounds checks.
const ROOM: usize = 2 * ENOUGH;

/// The values that have a part in one cycle, and their weights there.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Cycle {
    values: [u8; ROOM],
    weights: [i16; ROOM],
    /// It spreads the cycles over the cache's sets.
    _padding: u8,
}

pub struct Terms {
    count: usize,
    values: [Bytes; ROOM],
    /// Each value's source, and its cycle within the turn.
    tags: [[u8; 2]; ROOM],
    /// Scratch space, for each cycle of the turn.
    sorted: [Cycle; STAGE_ROWS],
}

/// Adds each lane's two bytes, times their weights, to the first `WIDTH` places of a row.
#[inline(always)]
pub fn add_pairs<'a, S: Simd, const WIDTH: usize>(
    simd: S,
    pairs: impl Iterator<Item = ([&'a Bytes; 2], [i16; 2])> + Clone,
    row: &mut Row,
) {
    // As many runs of 64 places at once as leave their sums in registers.
    let runs = if S::u8s::LEN == 64 && WIDTH > 64 {
        2
    } else {
        1
    };
    let zero = u8x64::splat(simd, 0);
    for first in (0..WIDTH).step_by(64 * runs) {
        // Sum i holds lanes 4i to 4i + 3 of every 16.
        let mut sums = [[i32x16::splat(simd, 0); 4]; 2];
        for ([a, b], weights) in pairs.clone() {
            let weights = i32::from(weights[1]) << 16 | i32::from(weights[0] as u16);
            let weights: i16x32<S> = i32x16::splat(simd, weights).bitcast();
            for (run, sums) in sums[..runs].iter_mut().enumerate() {
                let [low, high] = zip_bytes(
                    u8x64::from_slice(simd, &a.0[first + 64 * run..][..64]),
                    u8x64::from_slice(simd, &b.0[first + 64 * run..][..64]),
                );
                let ([a, b], [c, d]) = (zip_bytes(low, zero), zip_bytes(high, zero));
                for (sum, pairs) in sums.iter_mut().zip([a, b, c, d]) {
                    *sum += pairs.bitcast::<i16x32<S>>().pairwise_dot_product(weights);
                }
            }
        }
        for (run, &sums) in sums[..runs].iter().enumerate() {
            let places = row.0[first + 64 * run..WIDTH].chunks_exact_mut(16);
            for (sum, to) in transpose_blocks(sums).into_iter().zip(places) {
                (i32x16::from_slice(simd, to) + sum).store_slice(to);
            }
        }
    }
}

impl Terms {
    pub fn new() -> Box<Self> {
        Box::new(Self {
            count: 0,
            values: [Bytes::splat(0); _],
            tags: [[0; 2]; _],
            sorted: [Cycle {
                values: [0; _],
                weights: [0; _],
                _padding: 0,
            }; _],
        })
    }

    #[inline(always)]
    pub fn push<S: Simd>(&mut self, source: usize, cycle: u8, bits: Vector<S>) {
        let at = self.count % ROOM;
        bits.store(&mut self.values[at]);
        self.tags[at] = [source as u8, cycle];
        self.count = at + 1;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether they must be weighed before the next instruction.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.count >= ENOUGH
    }

    /// Adds all terms to the first `WIDTH` places of `rows[row_of(cycle)]`, and forgets them.
    /// Returns the last cycle that they may have reached.
    #[inline(always)]
    pub fn weigh<S: Simd, const WIDTH: usize>(
        &mut self,
        simd: S,
        tables: &Tables,
        packing: &Packing,
        rows: &mut [Row],
        row_of: impl Fn(usize) -> usize,
    ) -> usize {
        let count = std::mem::take(&mut self.count);
        let [low, high] = &tables.nibbles;
        let low = u8x64::block_splat(u8x16::from_slice(simd, low));
        let high = u8x64::block_splat(u8x16::from_slice(simd, high));
        let gather = packing.gather(simd);
        let (mut first, mut last, mut counts) = (STAGE_ROWS, 0, [0u8; STAGE_ROWS]);
        let spread = tables.spread.min(SOURCE_CYCLES);
        let terms = self.values[..count].iter_mut().zip(&self.tags);
        for ((value, &[source, cycle]), number) in terms.zip(0..) {
            let mut bits = Vector::load(simd, value);
            if WIDTH == PACKED {
                bits = gather.apply(bits);
            }
            for half in &mut bits.0 {
                *half = low.swizzle_dyn_within_blocks(*half & 15)
                    + high.swizzle_dyn_within_blocks(*half >> 4);
            }
            if WIDTH == LANES {
                bits.store(value);
            } else {
                bits.0[0].split().0.store_slice(&mut value.0[..PACKED]);
            }
            let cycle = usize::from(cycle);
            assert!(cycle + SOURCE_CYCLES <= STAGE_ROWS);
            (first, last) = (first.min(cycle), last.max(cycle));
            let weights = &tables.sources[usize::from(source) % MAX_SOURCES];
            for later in 0..spread {
                // Without a branch: the next term overwrites one of no weight.
                let (count, sorted) = (&mut counts[cycle + later], &mut self.sorted[cycle + later]);
                let at = usize::from(*count) % ROOM;
                (sorted.values[at], sorted.weights[at]) = (number, weights[later]);
                *count += u8::from(weights[later] != 0);
            }
        }
        for cycle in first..last + spread {
            let (count, sorted) = (usize::from(counts[cycle]) % ROOM, &mut self.sorted[cycle]);
            if count == 0 {
                continue;
            }
            // The partner of an odd last term.
            sorted.weights[count] = 0;
            let value = |number: u8| &self.values[usize::from(number) % ROOM];
            let numbers = sorted.values[..count + 1].as_chunks::<2>().0;
            let pairs = numbers.iter().zip(sorted.weights.as_chunks::<2>().0).map(
                #[inline(always)]
                |(&[a, b], &weights)| ([value(a), value(b)], weights),
            );
            add_pairs::<S, WIDTH>(simd, pairs, &mut rows[row_of(cycle)]);
        }
        last + spread - 1
    }
}
