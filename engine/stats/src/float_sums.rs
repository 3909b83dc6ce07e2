//! Centred sums of powers for two groups of floating-point traces.

use crate::batch::{Batch, members};
use crate::threads::{block_width, share};
use fearless_simd::dispatch;
use std::cmp::Reverse;
use std::ops::Range;

const WIDEST: usize = 1024;

/// The traces that are added to the sums at once.
const ROWS: usize = 8;

/// The traces whose mean is the centre. Among n traces, that lies within √(n / 32) deviations of
/// the mean of all, so a caller that keeps n to some thousands loses little to rounding.
const CENTRE_ROWS: usize = 32;

/// Fills `out`, (2·order + 2) × 2 × samples and zero on entry, as
/// [`crate::PowerSums::central_sums`] does. The centre is exact where a sample never varies. A
/// sample that is not finite makes its sums not finite.
pub fn central_sums<T: Copy + Sync + Into<f64>>(
    batch: Batch<T>,
    groups: &[u8],
    order: usize,
    threads: usize,
    out: &mut [f64],
) {
    let samples = batch.samples();
    assert!(groups.len() == batch.rows() && out.len() == (4 * order + 4) * samples);
    // With the longest traces first, the traces that reach a sample are always the first few.
    let mut members = members(groups);
    for rows in &mut members {
        rows.sort_by_key(|&row| Reverse(batch.part(row, &(0..samples)).len()));
    }
    let width = block_width(samples, WIDEST, threads);
    let mut blocks: Vec<[Vec<&mut [f64]>; 2]> = Vec::new();
    blocks.resize_with(samples.div_ceil(width), Default::default);
    for (index, line) in out.chunks_mut(samples.max(1)).enumerate() {
        for (block, piece) in blocks.iter_mut().zip(line.chunks_mut(width)) {
            block[index % 2].push(piece);
        }
    }
    let run = |(): &mut (), (block, mut lines): (usize, [Vec<&mut [f64]>; 2])| {
        let columns = block * width..samples.min((block + 1) * width);
        for (rows, lines) in members.iter().zip(&mut lines) {
            dispatch!(montleak_simd::level(), _ => match order {
                1 => sum_block::<T, 2>(batch, rows, &columns, lines),
                2 => sum_block::<T, 4>(batch, rows, &columns, lines),
                _ => sum_block::<T, 6>(batch, rows, &columns, lines),
            });
        }
    };
    let work = 2 * order * samples * batch.rows();
    share(threads, work, blocks.into_iter().enumerate(), || (), run);
}

#[inline(always)]
fn sum_block<T: Copy + Into<f64>, const POWERS: usize>(
    batch: Batch<T>,
    rows: &[usize],
    columns: &Range<usize>,
    lines: &mut [&mut [f64]],
) {
    let [centre_line, counts, sum_lines @ ..] = lines else {
        return;
    };
    let mut reached = 0;
    for (rank, &row) in rows.iter().enumerate().rev() {
        let end = batch.part(row, columns).len();
        counts[reached..end].fill((rank + 1) as f64);
        reached = end;
    }
    let centres = centres(batch, rows, columns, counts);
    let mut sums = [[0.0; WIDEST]; POWERS];
    let (whole, rest) = rows.as_chunks::<ROWS>();
    for rows in whole {
        let traces = rows.map(|row| batch.part(row, columns));
        let shortest = traces[ROWS - 1].len();
        add(traces, 0..shortest, &centres, &mut sums);
        for trace in traces {
            add([trace], shortest..trace.len(), &centres, &mut sums);
        }
    }
    for &row in rest {
        let trace = batch.part(row, columns);
        add([trace], 0..trace.len(), &centres, &mut sums);
    }
    centre_line.copy_from_slice(&centres[..columns.len()]);
    for (line, sums) in sum_lines.iter_mut().zip(&sums) {
        line.copy_from_slice(&sums[..columns.len()]);
    }
}

/// The mean of the first traces, found as an offset from the very first.
#[inline(always)]
fn centres<T: Copy + Into<f64>>(
    batch: Batch<T>,
    rows: &[usize],
    columns: &Range<usize>,
    counts: &[f64],
) -> [f64; WIDEST] {
    let (mut centres, mut offsets) = ([0.0; WIDEST], [0.0; WIDEST]);
    let first = rows
        .first()
        .map_or(&[][..], |&row| batch.part(row, columns));
    for &row in rows.iter().take(CENTRE_ROWS) {
        for ((offset, &value), &first) in
            offsets.iter_mut().zip(batch.part(row, columns)).zip(first)
        {
            *offset += value.into() - first.into();
        }
    }
    for (((centre, offset), &first), count) in
        centres.iter_mut().zip(offsets).zip(first).zip(counts)
    {
        *centre = first.into() + offset / count.min(CENTRE_ROWS as f64);
    }
    centres
}

/// Adds the powers of some traces, one trace after another, so that N changes no bit of the sums.
#[inline(always)]
fn add<T: Copy + Into<f64>, const N: usize, const POWERS: usize>(
    traces: [&[T]; N],
    columns: Range<usize>,
    centres: &[f64; WIDEST],
    sums: &mut [[f64; WIDEST]; POWERS],
) {
    assert!(columns.end <= WIDEST && traces.iter().all(|trace| trace.len() >= columns.end));
    let traces = traces.map(|trace| &trace[..columns.end]);
    for column in columns {
        for trace in traces {
            let centred = trace[column].into() - centres[column];
            let mut power = 1.0;
            for sums in sums.iter_mut() {
                power *= centred;
                sums[column] += power;
            }
        }
    }
}
