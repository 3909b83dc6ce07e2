//! The layout that SNR, CPA and correlation share.
//!
//! Their state is cut along time into blocks of `WIDTH` samples. A block is a run of lines: each
//! sample's pivot p, Σ(x − p), Σ(x − p)², and then the statistic's own sums of x − p. The pivot is
//! a value near the data, which keeps rounding errors small. Sums are float64, which holds integers
//! exactly up to 2⁵³. 16-bit input needs pivots of zero.

use crate::batch::Batch;
use crate::threads::share;
use ndarray::{ArrayViewMut, ArrayViewMut1, Axis, Dimension};
use std::ops::Range;

pub const WIDTH: usize = 64;

/// The lines before a statistic's own.
pub const HEAD: usize = 3;

/// One sum for each sample of a block.
pub type Line = [f64; WIDTH];

/// One trace's part of a block.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Row<T>(pub [T; WIDTH]);

/// Sums that do not involve the samples, such as the traces in each class. They change along time
/// only where a trace ends, so `table` has one row for each segment between such ends, and
/// `segments` gives each sample its row.
#[derive(Clone, Copy)]
pub struct Tallies<'a> {
    pub table: &'a [f64],
    pub width: usize,
    pub segments: &'a [[u32; WIDTH]],
}

impl Tallies<'_> {
    /// A function that fills a line with one column of the table, for the samples of `block`.
    #[inline(always)]
    pub(crate) fn block(&self, block: usize) -> impl Fn(usize, &mut Line) + '_ {
        let segments = &self.segments[block];
        let uniform = segments.iter().all(|&segment| segment == segments[0]);
        #[inline(always)]
        move |column, line| {
            let of = |segment: u32| self.table[segment as usize * self.width + column];
            if uniform {
                line.fill(of(segments[0]));
            } else {
                for (value, &segment) in line.iter_mut().zip(segments) {
                    *value = of(segment);
                }
            }
        }
    }
}

/// For each sample of a block: how its traces spread about a centre near their mean.
pub type Spread = [Line; 4];

/// Indices into a [`Spread`]: n, the centre c less the pivot, Σ(x − c), and n·Σ(x − c)² − (Σ(x −
/// c))².
pub(crate) const COUNT: usize = 0;
pub(crate) const SHIFT: usize = 1;
pub(crate) const SUM: usize = 2;
pub(crate) const SCATTER: usize = 3;

/// A difference of sums smaller than this fraction of them is taken for a rounding error.
pub(crate) const ROUNDING: f64 = 1e-12;

fn columns(block: usize) -> Range<usize> {
    block * WIDTH..(block + 1) * WIDTH
}

/// Copying comes first and alone, so that many reads from memory are under way at once.
#[inline(always)]
fn copy_block<T: Copy>(
    batch: Batch<T>,
    rows: Range<usize>,
    block: usize,
    padding: [T; WIDTH],
    tile: &mut Vec<Row<T>>,
) {
    tile.resize(rows.len(), Row(padding));
    for (row, Row(line)) in rows.zip(tile.iter_mut()) {
        let part = batch.part(row, &columns(block));
        if let Ok(whole) = part.try_into() {
            *line = whole;
        } else {
            *line = padding;
            line[..part.len()].copy_from_slice(part);
        }
    }
}

/// Copies a block of some traces into `tile` with zeros beyond their ends, adds them to the block's
/// `head`, and returns the largest magnitude.
#[inline(always)]
pub(crate) fn load_codes(
    batch: Batch<i16>,
    rows: Range<usize>,
    block: usize,
    tile: &mut Vec<Row<i16>>,
    head: &mut [Line],
) -> u32 {
    copy_block(batch, rows, block, [0; WIDTH], tile);
    let (mut low, mut high) = ([0; WIDTH], [0; WIDTH]);
    for Row(line) in tile.iter() {
        for lane in 0..WIDTH {
            low[lane] = line[lane].min(low[lane]);
            high[lane] = line[lane].max(high[lane]);
        }
    }
    let magnitudes = low.iter().chain(&high).map(|value| value.unsigned_abs());
    let largest = u32::from(magnitudes.max().unwrap_or(0));
    for run in tile.chunks(depth(largest * largest).min(1 << 15)) {
        let (mut sums, mut squares) = ([0i32; WIDTH], [0i32; WIDTH]);
        for Row(line) in run {
            for lane in 0..WIDTH {
                let value = i32::from(line[lane]);
                sums[lane] += value;
                squares[lane] += value * value;
            }
        }
        add_integers(&mut head[1], &sums);
        add_integers(&mut head[2], &squares);
    }
    largest
}

/// As [`load_codes`], less the pivots.
#[inline(always)]
pub(crate) fn load_floats(
    batch: Batch<f64>,
    rows: Range<usize>,
    block: usize,
    tile: &mut Vec<Row<f64>>,
    head: &mut [Line],
) {
    tile.resize(rows.len(), Row([0.0; WIDTH]));
    let (pivots, mut sums, mut squares) = (head[0], [0.0; WIDTH], [0.0; WIDTH]);
    for (row, Row(line)) in rows.zip(tile.iter_mut()) {
        let part = batch.part(row, &columns(block));
        line.fill(0.0);
        for ((out, value), pivot) in line.iter_mut().zip(part).zip(&pivots) {
            *out = value - pivot;
        }
        for lane in 0..WIDTH {
            sums[lane] += line[lane];
            squares[lane] += line[lane] * line[lane];
        }
    }
    add_floats(&mut head[1], &sums);
    add_floats(&mut head[2], &squares);
}

/// As [`load_floats`], but the tile keeps the values as they are, with the pivots beyond a trace's
/// end.
#[inline(always)]
pub(crate) fn load_singles(
    batch: Batch<f32>,
    rows: Range<usize>,
    block: usize,
    tile: &mut Vec<Row<f32>>,
    head: &mut [Line],
) {
    let (pivots, mut sums, mut squares) = (head[0], [0.0; WIDTH], [0.0; WIDTH]);
    copy_block(batch, rows, block, pivots.map(|pivot| pivot as f32), tile);
    for Row(line) in tile.iter() {
        for lane in 0..WIDTH {
            let value = f64::from(line[lane]) - pivots[lane];
            sums[lane] += value;
            squares[lane] += value * value;
        }
    }
    add_floats(&mut head[1], &sums);
    add_floats(&mut head[2], &squares);
}

/// How many terms of magnitude up to `largest` a 32-bit sum holds.
pub(crate) fn depth(largest: u32) -> usize {
    (i32::MAX as u32 / largest.max(1)) as usize
}

#[inline(always)]
pub(crate) fn add_integers(sums: &mut [f64], more: &[i32]) {
    for (sum, &more) in sums.iter_mut().zip(more) {
        *sum += f64::from(more);
    }
}

#[inline(always)]
pub(crate) fn add_floats(sums: &mut [f64], more: &[f64]) {
    for (sum, more) in sums.iter_mut().zip(more) {
        *sum += more;
    }
}

/// Computes a result block by block, on several threads. The last axis of `out` is the samples.
///
/// `run` gets the thread's `scratch()`, the block's number, the statistic's own lines in it, its
/// spread, and its part of `out`. `work` is as for [`share`].
pub(crate) fn for_each_block<D: Dimension, W>(
    (state, spreads): (&[Line], &[Spread]),
    mut out: ArrayViewMut<f64, D>,
    threads: usize,
    work: usize,
    scratch: impl Fn() -> W + Sync,
    run: impl Fn(&mut W, usize, &[Line], &Spread, ArrayViewMut<f64, D>) + Sync,
) {
    let blocks = state.chunks_exact(state.len() / spreads.len()).zip(spreads);
    let samples = Axis(out.ndim() - 1);
    let parts = out.axis_chunks_iter_mut(samples, WIDTH);
    let jobs = blocks.zip(parts).enumerate();
    share(
        threads,
        work,
        jobs,
        scratch,
        |scratch, (block, ((lines, spread), out))| {
            run(scratch, block, &lines[HEAD..], spread, out);
        },
    );
}

/// Writes as much of `line` as `out` has room for.
#[inline(always)]
pub(crate) fn store(line: &Line, mut out: ArrayViewMut1<f64>) {
    let out = out.as_slice_mut().expect("samples are adjacent");
    match <&mut Line>::try_from(&mut *out) {
        Ok(whole) => *whole = *line,
        Err(_) => out.copy_from_slice(&line[..out.len()]),
    }
}

/// Runs of at most `step` of `0..total`.
pub(crate) fn runs(total: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..total)
        .step_by(step)
        .map(move |start| start..total.min(start + step))
}
