//! The activity of 32-bit values. Each byte of a word has the profile's eight bit weights.

use super::{Activity, Row};
use crate::core::lanes::{CHUNK, Mask, Word, Words, chunks};
use crate::core::probe::{MAX_SOURCES, WordProbe};
use fearless_simd::{Bytes as _, Level, dispatch, prelude::*};
use fearless_simd::{i16x32, i32x16, mask32x16, u8x16, u8x64, u32x16};
use montleak_simd::LANES;

/// `Tables::nibbles` in SIMD registers.
#[derive(Clone, Copy)]
struct Nibbles<S: Simd>([u8x64<S>; 2]);

impl<S: Simd> Nibbles<S> {
    #[inline(always)]
    fn load(simd: S, [low, high]: &[[u8; 16]; 2]) -> Self {
        Self([
            u8x64::block_splat(u8x16::from_slice(simd, low)),
            u8x64::block_splat(u8x16::from_slice(simd, high)),
        ])
    }

    /// The weighted count of each word's bits, in two halves that have yet to be added.
    #[inline(always)]
    fn weigh(self, words: u32x16<S>) -> i16x32<S> {
        let [low, high] = self.0;
        let counts = low.swizzle_dyn_within_blocks((words & 0x0F0F_0F0F).bitcast::<u8x64<S>>())
            + high.swizzle_dyn_within_blocks((words >> 4 & 0x0F0F_0F0F).bitcast::<u8x64<S>>());
        counts.pairwise_widening_add().bitcast()
    }
}

#[inline(always)]
fn add<S: Simd>(row: &mut Row, number: usize, halves: i16x32<S>, weight: i16) {
    let (simd, sums) = (halves.simd, &mut row.0.as_chunks_mut::<CHUNK>().0[number]);
    let term = halves.pairwise_dot_product(i16x32::splat(simd, weight));
    (i32x16::from_slice(simd, sums) + term).store_slice(sums);
}

/// In every lane, adds the weighted distance between two values to each row, times its weight.
#[inline(always)]
fn add_to_all<S: Simd, const N: usize>(
    simd: S,
    nibbles: &[[u8; 16]; 2],
    [a, b]: [Word; 2],
    mut rows: [&mut Row; N],
    weights: [i16; N],
) {
    let nibbles = Nibbles::load(simd, nibbles);
    for number in 0..LANES / CHUNK {
        let halves = nibbles.weigh(a.chunk(simd, number) ^ b.chunk(simd, number));
        for (row, weight) in rows.iter_mut().zip(weights) {
            add(row, number, halves, weight);
        }
    }
}

impl Activity {
    /// `count`, for all lanes and a source that has weights in only the first `N` cycles.
    #[inline(always)]
    fn count_in_full<const N: usize>(
        &mut self,
        level: Level,
        weights: [i16; N],
        cycle: u64,
        (a, b): (&Words, &Word),
    ) {
        let places: [usize; N] = std::array::from_fn(|later| self.touch(cycle + later as u64));
        let rows = self
            .rows
            .get_disjoint_mut(places)
            .expect("each cycle has its own row");
        let nibbles = &self.tables.nibbles;
        // A loop for each kind of `b`, so that neither asks which it is.
        dispatch!(level, simd => match *b {
            Word::Same(b) => add_to_all(simd, nibbles, [Word::Each(a), Word::Same(b)], rows, weights),
            Word::Each(b) => add_to_all(simd, nibbles, [Word::Each(a), Word::Each(b)], rows, weights),
        });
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
        let nibbles = Nibbles::load(simd, &self.tables.nibbles);
        let (weights, spread) = (
            self.tables.sources[source % MAX_SOURCES],
            self.tables.spread,
        );
        let rows = [0, 1, 2, 3].map(|later| self.touch(cycle + later.min(spread as u64 - 1)));
        for (number, part) in chunks(places) {
            let mut words = bits(number);
            if part != u16::MAX {
                words = mask32x16::from_bitmask(simd, part.into())
                    .select(words, u32x16::splat(simd, 0));
            }
            let halves = nibbles.weigh(words);
            for (&row, &weight) in rows.iter().zip(&weights).take(spread) {
                if weight != 0 {
                    add(&mut self.rows[row], number, halves, weight);
                }
            }
        }
    }

    /// `count`, for any lanes and any weights.
    #[inline(never)]
    fn count_in_some(
        &mut self,
        level: Level,
        source: usize,
        cycle: u64,
        lanes: Mask,
        [a, b]: &[Word; 2],
    ) {
        if !self.packed {
            return dispatch!(level, simd => self.add_words(
                simd, source, cycle, lanes,
                #[inline(always)] |number| a.chunk(simd, number) ^ b.chunk(simd, number),
            ));
        }
        // The group's lanes lie side by side in the stage.
        dispatch!(level, simd => {
            let mut bits = Words::splat(0);
            for (number, part) in chunks(lanes) {
                let differ = a.chunk(simd, number) ^ b.chunk(simd, number);
                mask32x16::from_bitmask(simd, part.into()).select(differ, u32x16::splat(simd, 0)).store_slice(bits.chunk_mut(number));
            }
            let mut gathered = [[0; CHUNK]; 2];
            for (word, &lane) in gathered.as_flattened_mut().iter_mut().zip(self.packing.lanes()) {
                *word = bits.0[usize::from(lane) % LANES];
            }
            self.add_words(
                simd, source, cycle, u32::MAX.into(),
                #[inline(always)] |number| u32x16::from_slice(simd, &gathered[number % 2]),
            )
        });
    }
}

impl WordProbe for Activity {
    fn modelled(&self) -> u32 {
        self.used
    }

    fn count(&mut self, level: Level, source: usize, cycle: u64, lanes: Mask, values: [Word; 2]) {
        if self.recorded_sources >> source & 1 == 0 {
            return;
        }
        if let (Mask::MAX, [Word::Each(a), b] | [b, Word::Each(a)]) = (lanes, &values) {
            match self.tables.sources[source % MAX_SOURCES] {
                [now, 0, 0, 0] => return self.count_in_full(level, [now], cycle, (a, b)),
                [now, next, 0, 0] => return self.count_in_full(level, [now, next], cycle, (a, b)),
                _ => {}
            }
        }
        self.count_in_some(level, source, cycle, lanes, &values);
    }

    fn count_in_all(&mut self, source: usize, cycle: u64, bits: u32) {
        if self.recorded_sources >> source & 1 == 0 {
            return;
        }
        let weighed = |byte: u8| i32::from(self.tables.bytes[usize::from(byte)]);
        let count: i32 = bits.to_le_bytes().map(weighed).iter().sum();
        let weights = self.tables.sources[source % MAX_SOURCES];
        for (later, weight) in (0..).zip(weights).take(self.tables.spread) {
            let row = self.touch(cycle + later);
            self.shared[row] += count * i32::from(weight);
        }
    }
}
