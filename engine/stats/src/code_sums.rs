//! A t-test of order 1 on the simulator's ADC codes, for traces of millions of samples.
//!
//! With few traces, the work on each sample outweighs the work on each value. So the sums are
//! floats, which are worked on a vector at a time. They are exact for up to 2²⁹ traces.

use fearless_simd::{dispatch, i32x4, prelude::*};
use montleak_simd::LANES;

/// Of one sample: Σx and Σx² in group 0, and the same in group 1.
pub type Sums = [f64; 4];

/// The samples whose sums are added up at a time, which stay in the first cache.
const TILE: usize = 256;

const _: () = assert!(LANES * 4095 * 4095 <= i32::MAX as usize);

/// Adds `columns[s][lane]` to `sums[first + s]`.
///
/// `groups` (0 or 1) and `lengths` have one entry for each lane in use. A lane counts only at
/// samples below its length, and there its values must lie in 0..=4095.
pub fn add_columns(
    sums: &mut [Sums],
    first: usize,
    columns: &[[i16; LANES]],
    groups: &[u8],
    lengths: &[u64],
) {
    let (mut start, end) = (first, first + columns.len());
    // Between one trace's end and the next, the same lanes count.
    while start < end {
        let (mut masks, mut stop) = ([[0; LANES]; 2], end);
        let (mut lowest, mut above) = (LANES, 0);
        for (lane, (&group, &length)) in groups.iter().zip(lengths).enumerate() {
            if length > start as u64 {
                masks[usize::from(group != 0)][lane] = -1;
                stop = length.min(stop as u64) as usize;
                (lowest, above) = (lowest.min(lane), lane + 1);
            }
        }
        let used = lowest..above;
        if used.is_empty() {
            return;
        }
        let (columns, sums) = (&columns[start - first..], &mut sums[start..stop]);
        dispatch!(montleak_simd::level(), simd => add_masked(simd, columns, &masks, used, sums));
        start = stop;
    }
}

/// Each mask has all ones in the lanes that count for its group, and those lie within `used`.
#[inline(always)]
fn add_masked<S: Simd>(
    simd: S,
    columns: &[[i16; LANES]],
    masks: &[[i16; LANES]; 2],
    used: std::ops::Range<usize>,
    sums: &mut [Sums],
) {
    let (width, one) = (S::i16s::LEN, S::i16s::splat(simd, 1));
    let used = used.start / width * width..used.end.next_multiple_of(width);
    let masks = [&masks[0][used.clone()], &masks[1][used.clone()]];
    for (column, sums) in columns.iter().zip(sums) {
        let mut terms = [S::i32s::splat(simd, 0); 4];
        let both = masks[0]
            .chunks_exact(width)
            .zip(masks[1].chunks_exact(width));
        for (codes, (first, second)) in column[used.clone()].chunks_exact(width).zip(both) {
            let all = S::i16s::from_slice(simd, codes);
            for (group, mask) in [first, second].into_iter().enumerate() {
                let codes = all & S::i16s::from_slice(simd, mask);
                terms[2 * group] += codes.pairwise_dot_product(one);
                terms[2 * group + 1] += codes.pairwise_dot_product(codes);
            }
        }
        for (sum, total) in sums.iter_mut().zip(totals(simd, &terms)) {
            *sum += f64::from(total);
        }
    }
}

/// The sum of the lanes of each of four vectors.
#[inline(always)]
pub(crate) fn totals<S: Simd>(simd: S, vectors: &[S::i32s]) -> [i32; 4] {
    let mut folded = [i32x4::splat(simd, 0); 4];
    for (folded, vector) in folded.iter_mut().zip(vectors) {
        for part in vector.as_slice().chunks_exact(4) {
            *folded += i32x4::from_slice(simd, part);
        }
    }
    let [a, b, c, d] = folded;
    let (ac, bd) = (a.zip_low(c) + a.zip_high(c), b.zip_low(d) + b.zip_high(d));
    (ac.zip_low(bd) + ac.zip_high(bd)).into()
}

/// Consecutive samples that the same traces reach: where they stop, and each group's count.
pub type Stretch = (usize, [f64; 2]);

/// Fills `out` from the traces of all `parts` together. Its rows are Welch's t and, if there are
/// five, each group's mean and each group's unbiased variance.
///
/// It rounds at the same steps as `montleak.analysis.TTest`, and gives the same bits.
pub fn welch(parts: &[&[Sums]], stretches: &[Stretch], out: &mut [&mut [f64]]) {
    let (level, mut start) = (montleak_simd::level(), 0);
    let mut tile = [[0.0; 4]; TILE];
    for &(stop, counts) in stretches {
        while start < stop {
            let tile = &mut tile[..TILE.min(stop - start)];
            dispatch!(level, _ => {
                add_up(parts, start, tile);
                finish(tile, counts, start, out)
            });
            start += tile.len();
        }
    }
}

#[inline(always)]
fn add_up(parts: &[&[Sums]], first: usize, tile: &mut [Sums]) {
    tile.fill([0.0; 4]);
    for part in parts {
        let more = part[first..][..tile.len()].as_flattened();
        for (sum, more) in tile.as_flattened_mut().iter_mut().zip(more) {
            *sum += more;
        }
    }
}

/// One group at one sample.
#[derive(Clone, Copy)]
struct Moments {
    /// The integer nearest the mean. The sums about it are exact and small.
    centre: f64,
    /// The mean less the centre.
    offset: f64,
    /// The mean squared deviation.
    spread: f64,
}

impl Moments {
    #[inline(always)]
    fn of(sum: f64, squares: f64, count: f64) -> Self {
        let centre = (sum / count.max(1.0) + 0.5).floor();
        let about = sum - count * centre;
        let offset = about / count.max(1.0);
        let square = (squares - centre * (sum + about)) / count.max(1.0);
        Self {
            centre,
            offset,
            spread: (square - offset * offset).max(0.0),
        }
    }
}

#[inline(always)]
fn finish(tile: &[Sums], counts: [f64; 2], first: usize, out: &mut [&mut [f64]]) {
    // With one trace or none the spread is 0, whatever divides it.
    let freedom = [(counts[0] - 1.0).max(1.0), (counts[1] - 1.0).max(1.0)];
    let enough = counts[0].min(counts[1]) >= 2.0;
    let (mut means, mut spreads) = ([[0.0; TILE]; 2], [[0.0; TILE]; 2]);
    let t = &mut out[0][first..][..tile.len()];
    for (at, (sums, t)) in (0..TILE).zip(tile.iter().zip(t)) {
        let a = Moments::of(sums[0], sums[1], counts[0]);
        let b = Moments::of(sums[2], sums[3], counts[1]);
        let gap = (a.centre - b.centre) + (a.offset - b.offset);
        let ratio = gap / (a.spread / freedom[0] + b.spread / freedom[1]).sqrt();
        *t = if enough & (gap != 0.0) { ratio } else { 0.0 };
        (means[0][at], means[1][at]) = (a.centre + a.offset, b.centre + b.offset);
        (spreads[0][at], spreads[1][at]) = (a.spread, b.spread);
    }
    for group in 0..(out.len() - 1) / 2 {
        out[1 + group][first..][..tile.len()].copy_from_slice(&means[group][..tile.len()]);
        let variances = &mut out[3 + group][first..][..tile.len()];
        for (variance, spread) in variances.iter_mut().zip(&spreads[group]) {
            *variance = spread * counts[group] / freedom[group];
        }
    }
}
