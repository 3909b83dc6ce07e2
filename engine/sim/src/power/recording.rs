//! Runs a machine and samples its activity. A recording pauses and resumes in time, so a trace of
//! any length is made in bounded memory.

use super::activity::{Activity, Row, tile_of};
use super::coupling::Coupling;
use super::sampler::{Feed, Sampler};
use super::weights::Tables;
use crate::core::Architecture;
use crate::core::fault::Fault;
use crate::core::machine::Machine;
use montleak_simd::LANES;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The longest pulse. It is finite so that a window equals that slice of the whole trace.
pub const PULSE_CYCLES: usize = 16;
/// How many cycles the machine runs at a time.
const RUN_CYCLES: u64 = 32;
/// The most columns that `read` delivers at once.
const COLUMNS: usize = 128;
/// How far a lane may run ahead of the samples, which bounds the activity held at 32 MiB.
const LEAD: u64 = 60_000;

/// One sample of every lane.
pub type Column = [i16; LANES];

/// The measuring set-up.
pub struct Scope {
    pub tables: Arc<Tables>,
    /// For each sample within a cycle (1, 2 or 4): the ADC steps that a bit's activity causes 0, 1,
    /// ... cycles later. All have the same length, from 1 to `PULSE_CYCLES`.
    pub pulses: Vec<Vec<f32>>,
    /// The standard deviation, in bits' activity, of what is added once a cycle before the filter.
    pub noise: f32,
    /// The code with no activity.
    pub rest: f32,
    pub adc_bits: u32,
    pub coupling: Option<Coupling>,
}

/// Sample j of a trace is the ADC's sample `offset + j * step`.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub offset: u64,
    pub step: u64,
    pub samples: u64,
}

/// How a batch is measured.
#[derive(Clone)]
pub struct Measurement {
    pub scope: Arc<Scope>,
    pub window: Window,
    pub noise_key: [u64; 2],
    /// The number, in its campaign, of the batch's first trace.
    pub first_trace: u64,
}

impl Measurement {
    /// The cycles on which the window's samples depend. The pulse may reach back before cycle 0.
    pub(super) fn cycles(&self) -> Range<i64> {
        let (scope, window) = (&self.scope, self.window);
        let per_cycle = scope.pulses.len() as u64;
        let first = scope.coupling.map_or(window.offset / per_cycle, |_| 0);
        let end = (window.samples.saturating_mul(window.step)).saturating_add(window.offset);
        let end = end.div_ceil(per_cycle).min(i64::MAX as u64);
        first as i64 + 1 - scope.pulses[0].len() as i64..end as i64
    }

    fn new_activity(&self) -> Activity {
        let Range { start, end } = self.cycles();
        Activity::new(self.scope.tables.clone(), start.max(0) as u64..end as u64)
    }

    /// The samples that a trace of so many cycles has within the window. One that is still running
    /// counts as filling it.
    fn length(&self, cycles: u64) -> u64 {
        let (window, per_cycle) = (self.window, self.scope.pulses.len() as u64);
        let inside = (cycles.saturating_mul(per_cycle)).saturating_sub(window.offset);
        let samples = if window.step == 1 {
            inside
        } else {
            inside.div_ceil(window.step)
        };
        samples.min(window.samples)
    }
}

/// Runs the machine until the next few cycles of `activity` are complete. Returns the first cycle
/// that is not.
#[inline(never)]
fn run_on<A: Architecture>(
    program: &A,
    machine: &mut Machine<A>,
    activity: &mut Activity,
    cancel: &AtomicBool,
) -> Result<u64, Fault> {
    let Range { start, end } = activity.kept;
    let goal = tile_of(start + RUN_CYCLES).min(end);
    // Lanes that are stopped at the horizon fall out of step, so it moves seldom and far.
    let horizon = (start / (LEAD / 2) + 2) * (LEAD / 2);
    let horizon = if horizon >= end { u64::MAX } else { horizon };
    machine.advance(program, activity, [goal, horizon], cancel, None)?;
    activity.collect(machine.level, goal);
    Ok(goal)
}

/// The measurement of one machine, from its cycle 0.
pub struct Recording {
    how: Measurement,
    pub(crate) activity: Activity,
    /// The activity is complete before this cycle.
    complete: u64,
    sampler: Sampler,
}

impl Recording {
    /// For a machine whose first lane is trace `first` of the batch.
    pub fn new(how: &Measurement, first: usize) -> Self {
        Self::of(how, first..first + LANES)
    }

    /// For a machine whose lanes are those traces of the batch.
    pub fn of(how: &Measurement, traces: impl Iterator<Item = usize>) -> Self {
        Self {
            how: how.clone(),
            activity: how.new_activity(),
            complete: 0,
            sampler: Sampler::new(how, traces),
        }
    }

    /// Makes the next `count` samples, or as many as the longest trace has. `deliver` gets the
    /// number of the first, the columns, and each lane's length; a lane holds garbage past its
    /// length.
    pub fn read<A: Architecture>(
        &mut self,
        program: &A,
        machine: &mut Machine<A>,
        count: u64,
        cancel: &AtomicBool,
        mut deliver: impl FnMut(u64, &[Column], &[u64]),
    ) -> Result<(), Fault> {
        let (sampler, samples) = (&mut self.sampler, self.how.window.samples);
        let end = sampler.sample.saturating_add(count).min(samples);
        let mut buffer = vec![[0; LANES]; COLUMNS];
        let mut lengths = Vec::with_capacity(LANES);
        while sampler.sample < end {
            let first = sampler.sample;
            let buffer = &mut buffer[..COLUMNS.min((end - first) as usize)];
            let mut made = 0;
            while made < buffer.len() {
                if self.activity.kept.start >= self.complete {
                    self.complete = run_on(program, machine, &mut self.activity, cancel)?;
                }
                let (activity, end) = (&mut self.activity, self.complete);
                let feed = Feed::Lanes { activity, end };
                made += sampler.fill(
                    machine.level,
                    machine.cycles().len(),
                    feed,
                    &mut buffer[made..],
                );
            }
            lengths.clear();
            lengths.extend((machine.cycles().iter()).map(|&cycles| self.how.length(cycles)));
            let longest = lengths.iter().copied().max().unwrap_or(0);
            let real = longest.saturating_sub(first).min(buffer.len() as u64) as usize;
            deliver(first, &buffer[..real], &lengths);
            if longest <= sampler.sample {
                sampler.sample = samples;
            }
        }
        Ok(())
    }
}

/// Makes all samples of `traces` that have the same input, and so differ only in their noise. The
/// machine runs that input in one lane. `deliver` gets up to `LANES` of the traces, and for those
/// what [`Recording::read`] gives.
pub fn read_repeats<A: Architecture>(
    (program, machine): (&A, &mut Machine<A>),
    how: &Measurement,
    traces: &[usize],
    cancel: &AtomicBool,
    mut deliver: impl FnMut(u64, &[Column], &[u64]),
) -> Result<(), Fault> {
    let sampler = |part: &[usize]| Sampler::new(how, part.iter().copied());
    let mut samplers = Vec::from_iter(traces.chunks(LANES).map(sampler));
    let (mut rows, mut activity) = (how.new_activity(), Vec::new());
    let mut buffer = vec![[0; LANES]; COLUMNS];
    let mut length = how.window.samples;
    while samplers[0].sample < length {
        let first = rows.kept.start;
        activity.clear();
        while activity.len() < COLUMNS && !rows.kept.is_empty() {
            for _ in rows.kept.start..run_on(program, machine, &mut rows, cancel)? {
                let (row, shared) = rows.take();
                activity.push(row.0[0] + shared);
                *row = Row::splat(0);
            }
        }
        length = how.length(machine.cycles()[0]);
        for (sampler, part) in samplers.iter_mut().zip(traces.chunks(LANES)) {
            let (activity, lengths) = (&activity[..], &[length; LANES][..part.len()]);
            let mut made = COLUMNS;
            while made == COLUMNS {
                let (sample, feed) = (sampler.sample, Feed::Shared { activity, first });
                let room = length.saturating_sub(sample).min(COLUMNS as u64) as usize;
                made = sampler.fill(machine.level, part.len(), feed, &mut buffer[..room]);
                deliver(sample, &buffer[..made], lengths);
            }
        }
    }
    Ok(())
}
