//! Power traces of a batch: stored, summed for a t-test, or read a block of samples at a time.

use super::recording::{Column, Measurement, Recording, read_repeats};
use crate::core::Architecture;
use crate::core::batch::{Batch, Results, Runner, share};
use crate::core::fault::{Fault, Kind};
use crate::core::machine::Machine;
use montleak_simd::LANES;
use montleak_stats::{ColumnSums, PowerSums};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Runs a batch and fills `traces`, which is zero and has a row of the window's length for each
/// trace.
pub fn record<A: Architecture>(
    runner: &Runner<A>,
    batch: Batch,
    how: &Measurement,
    traces: &mut [i16],
) -> Result<Results, Fault> {
    if traces.is_empty() {
        return runner.run(batch);
    }
    let (program, width) = (&runner.program, how.window.samples as usize);
    let rows = traces.chunks_mut(LANES * width);
    let (results, _) = runner.run_with(
        batch,
        rows,
        || (),
        |machine, part, rows, ()| {
            let deliver = to_rows(rows, width, 0);
            Recording::new(how, part.start).read(program, machine, u64::MAX, batch.cancel, deliver)
        },
    )?;
    Ok(results)
}

/// The most traces that take their activity from one run of their common input.
const MOST_REPEATS: usize = 16 * LANES;

/// Divides a batch's traces among machines. More than `LANES` in one are repeats of one input.
///
/// Sums do not depend on the order of their terms, so the traces of a group run together. In a
/// fixed group they take the same path, and unless they are masked they have the same input.
fn divide<'a>(row: impl Fn(usize) -> &'a [u8], groups: &[u8], threads: usize) -> Vec<Vec<usize>> {
    let (mut parts, mut others) = (Vec::new(), Vec::new());
    for group in 0..2 {
        let members = Vec::from_iter((0..groups.len()).filter(|&trace| groups[trace] == group));
        for run in members.chunk_by(|&one, &next| row(one) == row(next)) {
            let size = run.len().div_ceil(threads).next_multiple_of(LANES);
            for part in run.chunks(size.min(MOST_REPEATS)) {
                if part.len() > LANES {
                    parts.push(part.to_vec());
                } else {
                    others.extend(part);
                }
            }
        }
    }
    // Repeats are the quickest, so they come last, and the threads end together.
    let others = others.chunks(LANES).map(<[usize]>::to_vec);
    others.chain(parts).collect()
}

/// Runs a batch and adds its traces to `sums` as they are made, keeping none. Each group is 0 or 1.
pub fn accumulate<A: Architecture>(
    runner: &Runner<A>,
    batch: Batch,
    how: &Measurement,
    groups: &[u8],
    sums: &mut PowerSums,
) -> Result<Results, Fault> {
    let (program, routine) = (&runner.program, runner.program.routine());
    let row = |trace: usize| &batch.inputs[trace * routine.input_bytes..][..routine.input_bytes];
    let parts = divide(row, &groups[..batch.traces], batch.threads.max(1));
    let empty = || (ColumnSums::new(sums.order()), Vec::new());
    let states = share(parts, batch.threads, empty, |(sums, done), traces| {
        let repeats = traces.len() > LANES;
        let lanes = if repeats { &traces[..1] } else { &traces };
        let own = Batch {
            inputs: &Vec::from_iter(lanes.iter().map(|&trace| row(trace))).concat(),
            traces: lanes.len(),
            ..batch
        };
        let groups = Vec::from_iter(traces.iter().take(LANES).map(|&trace| groups[trace]));
        let ran = runner.run_with(
            own,
            std::iter::once(sums),
            || (),
            |machine, _, sums, ()| {
                let deliver = |first, columns: &_, lengths: &[u64]| {
                    sums.add(first as usize, columns, &groups[..lengths.len()], lengths)
                };
                if repeats {
                    return read_repeats((program, machine), how, &traces, batch.cancel, deliver);
                }
                let mut recording = Recording::of(how, traces.iter().copied());
                recording.read(program, machine, u64::MAX, batch.cancel, deliver)
            },
        );
        let (results, _) = ran.map_err(|mut fault| {
            if let Kind::Runaway(lane) = &mut fault.kind {
                *lane = traces[*lane as usize] as u32;
            }
            fault
        })?;
        done.push((traces, results));
        Ok(())
    })?;
    let width = routine.output_bytes;
    let (mut outputs, mut cycles) = (vec![0; batch.traces * width], vec![0; batch.traces]);
    for (own, done) in states {
        sums.absorb(own.finish());
        for (traces, results) in done {
            for (trace, lane) in traces.into_iter().zip((0..results.cycles.len()).cycle()) {
                cycles[trace] = results.cycles[lane];
                outputs[trace * width..][..width]
                    .copy_from_slice(&results.outputs[lane * width..][..width]);
            }
        }
    }
    Ok(Results { outputs, cycles })
}

/// A batch that is paused between reads. It holds a machine for every `LANES` traces.
pub struct Stream<A: Architecture> {
    runner: Arc<Runner<A>>,
    parts: Vec<(Machine<A>, Recording)>,
    threads: usize,
    /// The next sample.
    position: u64,
}

impl<A: Architecture> Stream<A> {
    pub fn new(runner: Arc<Runner<A>>, batch: Batch, how: &Measurement) -> Self {
        let parts = batch
            .parts()
            .map(|part| (runner.begin(&batch, &part), Recording::new(how, part.start)));
        Self {
            parts: parts.collect(),
            runner,
            threads: batch.threads,
            position: 0,
        }
    }

    /// Fills `traces`, which is zero, with the next `width` samples of each trace.
    pub fn read(
        &mut self,
        traces: &mut [i16],
        width: usize,
        cancel: &AtomicBool,
    ) -> Result<(), Fault> {
        let (program, position) = (&self.runner.program, self.position);
        self.position += width as u64;
        let rows = traces.chunks_mut(LANES * width.max(1));
        let jobs = self.parts.iter_mut().zip(rows).collect();
        share(
            jobs,
            self.threads,
            || (),
            |(), ((machine, recording), rows)| {
                recording.read(
                    program,
                    machine,
                    width as u64,
                    cancel,
                    to_rows(rows, width, position),
                )
            },
        )?;
        Ok(())
    }
}

/// Takes the columns of [`Recording::read`] and transposes them into one row for each trace. A row
/// holds `width` samples, from sample `start` of the window.
fn to_rows(rows: &mut [i16], width: usize, start: u64) -> impl FnMut(u64, &[Column], &[u64]) {
    move |first, columns, lengths| {
        for ((lane, row), length) in rows.chunks_exact_mut(width).enumerate().zip(lengths) {
            let count = length.saturating_sub(first).min(columns.len() as u64) as usize;
            let row = &mut row[(first - start) as usize..][..count];
            for (to, column) in row.iter_mut().zip(columns) {
                *to = column[lane % LANES];
            }
        }
    }
}
