//! Sums of the traces in each class of each variable, and the signal-to-noise ratio from them.
//!
//! A block's own lines are variables × classes. Rows are sorted by class once, so that a class is
//! summed in registers and its line is touched only once.

use crate::batch::Batch;
use crate::blocks::*;
use crate::threads::share;
use fearless_simd::{dispatch, i16x32, i32x16, prelude::*};
use ndarray::ArrayViewMut2;
use std::ops::Range;

/// The most rows summed at once: their tile stays in cache, and their 16-bit values sum in 32 bits.
const CODE_ROWS: usize = 1 << 15;
const SINGLE_ROWS: usize = 1 << 13;
const FLOAT_ROWS: usize = 1 << 12;

/// Each trace's class for each variable.
#[derive(Clone, Copy)]
pub struct Labels<'a> {
    values: &'a [u32],
    variables: usize,
    classes: usize,
}

impl<'a> Labels<'a> {
    /// None unless `values` is traces × `variables`, and all are below `classes`.
    pub fn new(values: &'a [u32], variables: usize, classes: usize) -> Option<Self> {
        let fits = variables > 0
            && values.len().is_multiple_of(variables)
            && values.iter().all(|&value| (value as usize) < classes);
        fits.then_some(Self {
            values,
            variables,
            classes,
        })
    }

    /// The lines in a block.
    fn lines(&self) -> usize {
        HEAD + self.variables * self.classes
    }

    /// Lists these rows class by class, with a counting sort.
    fn sorted(&self, rows: &Range<usize>) -> Members {
        let labels = &self.values[rows.start * self.variables..rows.end * self.variables];
        let places = || {
            let traces = labels.chunks_exact(self.variables).enumerate();
            traces.flat_map(|(row, labels)| {
                (labels.iter().enumerate())
                    .map(move |(variable, &label)| (variable * self.classes + label as usize, row))
            })
        };
        let mut next = vec![0; self.variables * self.classes];
        places().for_each(|(line, _)| next[line] += 1);
        let (mut populated, mut start) = (Vec::new(), 0);
        for (line, next) in next.iter_mut().enumerate() {
            let end = start + std::mem::replace(next, start);
            if end > start {
                populated.push((HEAD + line, start..end));
            }
            start = end;
        }
        let mut rows = vec![0; labels.len()];
        places().for_each(|(line, row)| {
            rows[next[line]] = row as u16;
            next[line] += 1;
        });
        Members { populated, rows }
    }
}

/// For each class that has traces: its line, and where its rows are listed.
struct Members {
    populated: Vec<(usize, Range<usize>)>,
    rows: Vec<u16>,
}

/// Adds 16-bit traces to the sums of their classes.
pub fn add_codes(batch: Batch<i16>, labels: Labels, state: &mut [Line], threads: usize) {
    let work = batch.rows() * batch.samples() * labels.variables;
    for rows in runs(batch.rows(), CODE_ROWS) {
        let members = labels.sorted(&rows);
        let blocks = state.chunks_exact_mut(labels.lines()).enumerate();
        share(threads, work, blocks, Vec::new, |tile, (block, lines)| {
            dispatch!(montleak_simd::level(), simd => {
                let largest = load_codes(batch, rows.clone(), block, tile, lines);
                gather_codes(simd, tile, largest, &members, lines);
            })
        });
    }
}

/// Sums each class in 16 bits for as many rows as cannot overflow, and then in 32.
#[inline(always)]
fn gather_codes<S: Simd>(
    simd: S,
    tile: &[Row<i16>],
    largest: u32,
    members: &Members,
    lines: &mut [Line],
) {
    let depth = (i16::MAX as u32 / largest.max(1)).max(1) as usize;
    for (line, listed) in &members.populated {
        let mut wide = [i32x16::splat(simd, 0); WIDTH / 16];
        for rows in members.rows[listed.clone()].chunks(depth) {
            let mut narrow = [i16x32::splat(simd, 0); WIDTH / 32];
            for &row in rows {
                for (sum, codes) in narrow
                    .iter_mut()
                    .zip(tile[usize::from(row)].0.chunks_exact(32))
                {
                    *sum += i16x32::from_slice(simd, codes);
                }
            }
            for (wide, narrow) in wide.chunks_exact_mut(2).zip(narrow) {
                let (low, high) = narrow.widen();
                wide[0] += low;
                wide[1] += high;
            }
        }
        for (sums, wide) in lines[*line].chunks_exact_mut(16).zip(wide) {
            add_integers(sums, wide.as_slice());
        }
    }
}

/// Adds float64 traces to the sums of their classes.
pub fn add_values(batch: Batch<f64>, labels: Labels, state: &mut [Line], threads: usize) {
    let work = 4 * batch.rows() * batch.samples() * labels.variables;
    for rows in runs(batch.rows(), FLOAT_ROWS) {
        let members = labels.sorted(&rows);
        let blocks = state.chunks_exact_mut(labels.lines()).enumerate();
        share(threads, work, blocks, Vec::new, |tile, (block, lines)| {
            dispatch!(montleak_simd::level(), _ => {
                load_floats(batch, rows.clone(), block, tile, lines);
                for (line, listed) in &members.populated {
                    let mut sums = [0.0; WIDTH];
                    for &row in &members.rows[listed.clone()] {
                        add_floats(&mut sums, &tile[usize::from(row)].0);
                    }
                    add_floats(&mut lines[*line], &sums);
                }
            })
        });
    }
}

/// Adds float32 traces, whose pivots must be float32 too. A tile of them is half the size. They are
/// summed as they are, in float64, whose 29 further bits of precision let the pivots be
/// subtracted afterwards.
pub fn add_singles(batch: Batch<f32>, labels: Labels, state: &mut [Line], threads: usize) {
    /// The samples whose sums fit the registers.
    const STRIP: usize = 32;
    let work = 4 * batch.rows() * batch.samples() * labels.variables;
    for rows in runs(batch.rows(), SINGLE_ROWS) {
        let members = labels.sorted(&rows);
        let blocks = state.chunks_exact_mut(labels.lines()).enumerate();
        share(threads, work, blocks, Vec::new, |tile, (block, lines)| {
            dispatch!(montleak_simd::level(), _ => {
                let pivots = lines[0];
                load_singles(batch, rows.clone(), block, tile, lines);
                for (line, listed) in &members.populated {
                    for first in (0..WIDTH).step_by(STRIP) {
                        let mut sums = [0.0; STRIP];
                        for &row in &members.rows[listed.clone()] {
                            let values = &tile[usize::from(row)].0[first..][..STRIP];
                            for (sum, &value) in sums.iter_mut().zip(values) {
                                *sum += f64::from(value);
                            }
                        }
                        for (sum, pivot) in sums.iter_mut().zip(&pivots[first..]) {
                            *sum -= listed.len() as f64 * pivot;
                        }
                        add_floats(&mut lines[*line][first..][..STRIP], &sums);
                    }
                }
            })
        });
    }
}

/// Fills `out`, variables × samples, with the scatter between classes over that within them.
/// `counts` is variables × classes wide.
pub fn snr(
    state: &[Line],
    spreads: &[Spread],
    counts: Tallies,
    out: ArrayViewMut2<f64>,
    threads: usize,
) {
    let classes = counts.width / out.nrows();
    let work = 4 * state.len() * WIDTH;
    for_each_block(
        (state, spreads),
        out,
        threads,
        work,
        || (),
        |(), block, lines, spread, mut out| {
            let counts = counts.block(block);
            for (variable, out) in out.rows_mut().into_iter().enumerate() {
                let first = variable * classes;
                let sums = &lines[first..][..classes];
                let line =
                    dispatch!(montleak_simd::level(), _ => ratio(sums, spread, &counts, first));
                store(&line, out);
            }
        },
    );
}

/// The SNR of one variable, whose classes are the columns of `counts` from `first`.
#[inline(always)]
fn ratio(sums: &[Line], spread: &Spread, counts: &impl Fn(usize, &mut Line), first: usize) -> Line {
    let (mut between, mut populated, mut count) = ([0.0; WIDTH], [0.0; WIDTH], [0.0; WIDTH]);
    for (class, sums) in sums.iter().enumerate() {
        counts(first + class, &mut count);
        for lane in 0..WIDTH {
            let sum = sums[lane] - count[lane] * spread[SHIFT][lane];
            // n · n_c · (μ_c − μ)
            let gap = spread[COUNT][lane] * sum - count[lane] * spread[SUM][lane];
            between[lane] += gap * gap / count[lane].max(1.0);
            populated[lane] += count[lane].min(1.0);
        }
    }
    std::array::from_fn(|lane| {
        let (count, total) = (spread[COUNT][lane], spread[SCATTER][lane]);
        let between = between[lane] / count;
        if count <= populated[lane] || populated[lane] < 2.0 || total <= 0.0 {
            0.0
        } else if total - between <= ROUNDING * total {
            f64::INFINITY
        } else {
            between / (total - between)
        }
    })
}
