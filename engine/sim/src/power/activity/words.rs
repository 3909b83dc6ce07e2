//! The activity of 32-bit values. Each byte of a word has the profile's eight bit weights.

use super::Activity;
use crate::core::lanes::{CHUNK, Mask, Word, chunks};
use crate::core::probe::{MAX_SOURCES, WordProbe};
use fearless_simd::{Bytes as _, Level, dispatch, prelude::*};
use fearless_simd::{i16x32, i32x16, mask32x16, u8x16, u8x64, u32x16};
use montleak_simd::LANES;

/// The weighted count of each word's bits, in two halves that have yet to be added.
#[inline(always)]
fn weigh<S: Simd>([low, high]: [u8x64<S>; 2], words: u32x16<S>) -> i16x32<S> {
    let counts = low.swizzle_dyn_within_blocks((words & 0x0F0F_0F0F).bitcast::<u8x64<S>>())
        + high.swizzle_dyn_within_blocks((words >> 4 & 0x0F0F_0F0F).bitcast::<u8x64<S>>());
    counts.pairwise_widening_add().bitcast()
}

#[inline(always)]
fn add<S: Simd>(row: &mut [i32; LANES], number: usize, halves: i16x32<S>, weight: i16) {
    let (simd, sums) = (halves.simd, &mut row.as_chunks_mut::<CHUNK>().0[number]);
    let term = halves.pairwise_dot_product(i16x32::splat(simd, weight));
    (i32x16::from_slice(simd, sums) + term).store_slice(sums);
}

impl Activity {
    /// The row of a cycle that is about to be added to.
    #[inline(always)]
    fn touch(&mut self, cycle: u64) -> usize {
        let row = self.row_of(cycle);
        self.last_row = self.last_row.max(row);
        row
    }

    /// Adds the weighted count of `bits(chunk)` to every cycle in which the source has a weight.
    #[inline(always)]
    fn add_words<S: Simd>(
        &mut self,
        simd: S,
        source: usize,
        cycle: u64,
        places: Mask,
        bits: impl Fn(usize) -> u32x16<S>,
    ) {
        let [low, high] = &self.tables.nibbles;
        let nibbles = [
            u8x64::block_splat(u8x16::from_slice(simd, low)),
            u8x64::block_splat(u8x16::from_slice(simd, high)),
        ];
        let weights = self.tables.sources[source % MAX_SOURCES];
        if let (Mask::MAX, [weight, 0, 0, 0]) = (places, weights) {
            let row = self.touch(cycle);
            let row = &mut self.rows[row].0;
            for number in 0..LANES / CHUNK {
                add(row, number, weigh(nibbles, bits(number)), weight);
            }
            return;
        }
        let spread = self.tables.spread;
        let rows = [0, 1, 2, 3].map(|later| self.touch(cycle + later.min(spread as u64 - 1)));
        for (number, part) in chunks(places) {
            let mut words = bits(number);
            if part != u16::MAX {
                words = mask32x16::from_bitmask(simd, part.into())
                    .select(words, u32x16::splat(simd, 0));
            }
            let halves = weigh(nibbles, words);
            for (&row, &weight) in rows.iter().zip(&weights) {
                if weight != 0 {
                    add(&mut self.rows[row].0, number, halves, weight);
                }
            }
        }
    }

    /// For a group whose lanes lie side by side in the stage.
    #[inline(never)]
    fn count_packed(
        &mut self,
        level: Level,
        source: usize,
        cycle: u64,
        lanes: Mask,
        [a, b]: [Word; 2],
    ) {
        let (mut gathered, mut places) = ([[0; CHUNK]; 2], 0u32);
        for (place, &lane) in self.packing.lanes().iter().enumerate() {
            let lane = usize::from(lane) % LANES;
            gathered.as_flattened_mut()[place] = a.lane(lane) ^ b.lane(lane);
            places |= ((lanes >> lane) as u32 & 1) << place;
        }
        dispatch!(level, simd => self.add_words(
            simd, source, cycle, places.into(),
            #[inline(always)] |number| u32x16::from_slice(simd, &gathered[number % 2]),
        ));
    }
}

impl WordProbe for Activity {
    fn modelled(&self) -> u32 {
        self.used
    }

    fn count(&mut self, level: Level, source: usize, cycle: u64, lanes: Mask, [a, b]: [Word; 2]) {
        if self.recorded_sources >> source & 1 == 0 {
            return;
        }
        if self.packed {
            return self.count_packed(level, source, cycle, lanes, [a, b]);
        }
        // One loop for each case, so that none chooses within it.
        match [a, b] {
            [Word::Each(a), Word::Each(b)] => dispatch!(level, simd => self.add_words(
                simd, source, cycle, lanes,
                #[inline(always)]
                |number| u32x16::from_slice(simd, a.chunk(number)) ^ u32x16::from_slice(simd, b.chunk(number)),
            )),
            [a, Word::Same(b)] | [Word::Same(b), a] => dispatch!(level, simd => self.add_words(
                simd, source, cycle, lanes,
                #[inline(always)] |number| a.chunk(simd, number) ^ b,
            )),
        }
    }

    fn count_in_all(&mut self, source: usize, cycle: u64, bits: u32) {
        if self.recorded_sources >> source & 1 == 0 {
            return;
        }
        let [low, high] = &self.tables.nibbles;
        let weighed =
            |byte: u8| i32::from(low[usize::from(byte & 15)] + high[usize::from(byte >> 4)]);
        let count: i32 = bits.to_le_bytes().map(weighed).iter().sum();
        for later in 0..self.tables.spread {
            let row = self.touch(cycle + later as u64);
            self.shared[row] += count * i32::from(self.tables.sources[source % MAX_SOURCES][later]);
        }
    }
}
