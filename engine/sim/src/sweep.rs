//! Takes long traces through a t-test's sums a block of samples at a time. The machines pause
//! between blocks, so that no cycle runs twice.

use crate::core::Architecture;
use crate::core::batch::{Batch, Runner, lock, share};
use crate::core::fault::Fault;
use crate::core::machine::Machine;
use crate::power::recording::{Column, Measurement, Recording};
use crate::simulator::Simulator;
use montleak_simd::LANES;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

/// As in [`Recording::read`].
pub type Deliver<'a> = dyn FnMut(u64, &[Column], &[u64]) + 'a;

/// A machine of any architecture in the middle of a recording. Its first argument is the number
/// of samples to make.
pub type Paused = Box<dyn FnMut(u64, &AtomicBool, &mut Deliver) -> Result<(), Fault> + Send + Sync>;

/// The start of the recording of one of a batch's parts.
pub fn pause<A: Architecture + Send + 'static>(
    runner: Arc<Runner<A>>,
    batch: Batch,
    part: Range<usize>,
    how: &Measurement,
) -> Paused {
    let mut machine: Machine<A> = runner.begin(&batch, &part);
    let mut recording = Recording::new(how, part.start);
    Box::new(move |count, cancel, deliver| {
        recording.read(&runner.program, &mut machine, count, cancel, deliver)
    })
}

/// Traces in two groups, cut into segments that each have sums of their own. A machine's lanes are
/// full wherever the cuts lie.
pub struct Sweep {
    pub simulator: Arc<dyn Simulator>,
    pub inputs: Vec<u8>,
    pub how: Measurement,
    /// 0 or 1 for each trace.
    pub groups: Vec<u8>,
    pub segments: Vec<Range<usize>>,
    pub threads: usize,
    /// A place for each machine that memory can hold. Any other runs from its start in each block.
    pub paused: Vec<Option<Paused>>,
    /// The next sample of the window.
    pub position: u64,
}

impl Sweep {
    /// Adds the next `width` samples of each segment to its item of `sums`. `add` also gets the
    /// first column's place in the block, the columns, and each lane's group and length in the
    /// block. The length is 0 in the lanes of other segments.
    pub fn next<T: Send>(
        &mut self,
        width: u64,
        sums: impl Iterator<Item = T>,
        add: impl Fn(&mut T, usize, &[Column], &[u8], &[u64]) + Sync,
        cancel: &AtomicBool,
    ) -> Result<(), Fault> {
        let batch = Batch {
            inputs: &self.inputs,
            traces: self.groups.len(),
            threads: self.threads,
            cancel,
        };
        let sums = Vec::from_iter(self.segments.iter().zip(sums.map(Mutex::new)));
        let (mut rest, position) = (self.how.clone(), self.position);
        rest.window.offset += position * rest.window.step;
        rest.window.samples = rest.window.samples.saturating_sub(position);
        self.position += width;

        let places = self.paused.iter_mut().map(Some);
        let jobs = batch
            .parts()
            .zip(places.chain(std::iter::repeat_with(|| None)));
        let work = |_: &mut (), (part, place): (Range<usize>, Option<&mut Option<Paused>>)| {
            // A machine numbers its samples from where it began.
            let skipped = if place.is_some() { position } else { 0 };
            let begin = || self.simulator.clone().pause(batch, part.clone(), &rest);
            let mut unheld = None;
            let paused = place.unwrap_or(&mut unheld).get_or_insert_with(begin);
            let groups = &self.groups[part.clone()];
            paused(width, cancel, &mut |first, columns, lengths| {
                for (segment, sums) in &sums {
                    let traces = segment.start.max(part.start)..segment.end.min(part.end);
                    if traces.is_empty() {
                        continue;
                    }
                    let mut own = [0; LANES];
                    for lane in traces.start - part.start..traces.end - part.start {
                        own[lane] = lengths[lane].saturating_sub(skipped);
                    }
                    let first = (first - skipped) as usize;
                    add(&mut lock(sums), first, columns, groups, &own[..part.len()]);
                }
            })
            .map_err(|fault| fault.after_rows(part.start))
        };
        share(jobs.collect(), batch.threads, || (), work).map(drop)
    }
}
