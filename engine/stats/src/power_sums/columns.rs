//! Time-major input, as the simulator makes it.

use super::PowerSums;
use super::limbs::{CODE_LIMIT, DEPTH, SECOND, THIRD, add_powers, add_terms};
use crate::code_sums::totals;
use fearless_simd::{dispatch, prelude::*};
use montleak_simd::LANES;

const _: () = assert!(LANES <= DEPTH);

/// The sums of 12-bit codes that come one sample of many traces at a time.
pub struct ColumnSums(PowerSums);

impl ColumnSums {
    pub fn new(order: usize) -> Self {
        Self(PowerSums::new(order))
    }

    pub fn finish(mut self) -> PowerSums {
        if self.0.order > 1 {
            // The codes were centred, so that the higher powers fit narrow lanes.
            self.0.shift(CODE_LIMIT.into());
        }
        self.0
    }

    /// Adds `columns[s][lane]` as sample `first_sample + s` of the trace in that lane.
    ///
    /// `groups` (0 or 1) and `lengths` have one entry for each lane in use. A lane counts only at
    /// samples below its length, and there its values must lie in 0..=4095. The sample axis
    /// grows to the last sample that counts.
    pub fn add(
        &mut self,
        first_sample: usize,
        columns: &[[i16; LANES]],
        groups: &[u8],
        lengths: &[u64],
    ) {
        assert!(groups.len() == lengths.len() && groups.len() <= LANES);
        let longest = lengths.iter().max().map_or(0, |&length| length as usize);
        let end = longest.min(first_sample + columns.len());
        if end <= first_sample {
            return;
        }
        let (own, level) = (&mut self.0, montleak_simd::level());
        own.grow(end);
        // Between one trace's end and the next, the same lanes count.
        let mut start = first_sample;
        while start < end {
            let (masks, stop) = dispatch!(level, _ => lanes_at(start, end, groups, lengths));
            let columns = &columns[start - first_sample..stop - first_sample];
            for (group, mask) in masks.iter().enumerate() {
                let count = -i64::from(mask.iter().sum::<i16>());
                if count == 0 {
                    continue;
                }
                own.steps[start][group] += count;
                own.steps[stop][group] -= count;
                let sums = &mut own.sums[(2 * start + group) * 2 * own.order..];
                dispatch!(level, simd => match own.order {
                    1 => first_order(simd, columns, mask, sums),
                    2 => higher_order::<_, SECOND>(simd, 4, columns, mask, sums),
                    _ => higher_order::<_, THIRD>(simd, 6, columns, mask, sums),
                });
            }
            start = stop;
        }
    }
}

/// All ones in the lanes that count for a group.
type Mask = [i16; LANES];

/// The lanes that count at `sample`, and the sample, at most `end`, where the first of them stops.
#[inline(always)]
fn lanes_at(sample: usize, end: usize, groups: &[u8], lengths: &[u64]) -> ([Mask; 2], usize) {
    let ([mut first, mut second], mut last) = ([[0; LANES]; 2], (end - sample - 1) as u64);
    for (((&group, &length), first), second) in
        groups.iter().zip(lengths).zip(&mut first).zip(&mut second)
    {
        let counts = length > sample as u64;
        *first = -i16::from(counts & (group == 0));
        *second = -i16::from(counts & (group != 0));
        // A lane that has ended wraps round to a huge number.
        last = last.min(length.wrapping_sub(sample as u64 + 1));
    }
    ([first, second], sample + last as usize + 1)
}

/// A column's Σx and Σx² in the lanes of `mask`, each spread over a vector. Every lane of the first
/// is 2¹⁶ too low.
#[inline(always)]
fn first_terms<S: Simd>(simd: S, column: &[i16; LANES], mask: &Mask) -> [S::i32s; 2] {
    // A vector has at least 8 lanes, so 16 bits hold the sum of a column's vectors, if it starts at
    // the lowest value. 32 bits hold all its squares.
    const TOP: usize = 2 * CODE_LIMIT as usize - 1;
    const { assert!(LANES / 8 * TOP < 1 << 16 && LANES * TOP * TOP < 1 << 31) };
    let width = S::i16s::LEN;
    let (mut plain, mut squares) = (S::i16s::splat(simd, i16::MIN), S::i32s::splat(simd, 0));
    for (codes, mask) in column.chunks_exact(width).zip(mask.chunks_exact(width)) {
        let codes = S::i16s::from_slice(simd, codes) & S::i16s::from_slice(simd, mask);
        plain += codes;
        squares += codes.pairwise_dot_product(codes);
    }
    [plain.pairwise_dot_product(S::i16s::splat(simd, 1)), squares]
}

/// Here and in `higher_order`, `sums` starts at the group's own, and holds the other's in between.
#[inline(always)]
fn first_order<S: Simd>(simd: S, columns: &[[i16; LANES]], mask: &Mask, sums: &mut [i128]) {
    for (pair, sums) in columns.chunks(2).zip(sums.chunks_mut(8)) {
        let [a, b] = first_terms(simd, &pair[0], mask);
        let [c, d] = first_terms(simd, &pair[pair.len() - 1], mask);
        let totals = totals(simd, &[a, b, c, d]);
        for column in 0..pair.len() {
            let plain = totals[2 * column] + (S::i32s::LEN << 16) as i32;
            for (sum, total) in sums[4 * column..]
                .iter_mut()
                .zip([plain, totals[2 * column + 1]])
            {
                *sum = sum.wrapping_add((total as u32).into());
            }
        }
    }
}

#[inline(always)]
fn higher_order<S: Simd, const N: usize>(
    simd: S,
    powers: usize,
    columns: &[[i16; LANES]],
    mask: &Mask,
    sums: &mut [i128],
) {
    let width = S::i16s::LEN;
    for (column, sums) in columns.iter().zip(sums.chunks_mut(2 * powers)) {
        let mut terms = [S::i32s::splat(simd, 0); N];
        for (codes, mask) in column.chunks_exact(width).zip(mask.chunks_exact(width)) {
            let centred = S::i16s::from_slice(simd, codes) - S::i16s::splat(simd, CODE_LIMIT);
            add_terms(simd, &mut terms, centred & S::i16s::from_slice(simd, mask));
        }
        let mut summed = [[0; 4]; THIRD.div_ceil(4)];
        for (index, summed) in summed[..N.div_ceil(4)].iter_mut().enumerate() {
            *summed = totals(simd, &terms[4 * index..N.min(4 * index + 4)]);
        }
        add_powers::<N>(sums, |term| summed[term / 4][term % 4].into());
    }
}
