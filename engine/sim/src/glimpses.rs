//! A few cycles of each trace under several scopes, from one run of the firmware.

use crate::core::Architecture;
use crate::core::batch::{Batch, Runner, share};
use crate::core::fault::Fault;
use crate::core::probe::MAX_CYCLES;
use crate::power::activity::Activity;
use crate::power::recording::{Column, Measurement, PULSE_CYCLES, Recording, Scope, Window};
use crate::power::weights::SOURCE_CYCLES;
use montleak_simd::LANES;
use std::ops::Range;
use std::sync::Arc;

/// Wanted cycles that lie no further apart than this share a recording.
const NEAR: u64 = 512;
/// An instruction that starts earlier than this before a cycle adds nothing to it.
const LEAD_IN: u64 = (MAX_CYCLES + SOURCE_CYCLES + PULSE_CYCLES) as u64;

/// What to record. The scopes take one sample a cycle.
pub struct Glimpses<'a> {
    pub scopes: Vec<Arc<Scope>>,
    /// Ascending rows of `width` cycles: one for each trace, or one for all.
    pub cycles: &'a [u64],
    pub width: usize,
}

impl Glimpses<'_> {
    fn row(&self, trace: usize) -> &[u64] {
        &self.cycles[trace * self.width % self.cycles.len()..][..self.width]
    }

    /// Ascending stretches that hold the wanted cycles of those traces.
    fn stretches(&self, traces: Range<usize>) -> Vec<Range<u64>> {
        let mut spans = Vec::from_iter(self.row(traces.start).iter().map(|&at| at..at + 1));
        for trace in traces.take(self.cycles.len() / self.width) {
            for (span, &at) in spans.iter_mut().zip(self.row(trace)) {
                *span = span.start.min(at)..span.end.max(at + 1);
            }
        }
        spans.dedup_by(|later, earlier| {
            let near = later.start <= earlier.end + NEAR;
            earlier.end = if near { later.end } else { earlier.end };
            near
        });
        spans
    }
}

/// Fills `found`, which is zero and has traces × scopes × cycles. From one stretch of wanted
/// cycles to the next, the power model only keeps its latches. Each scope then records a copy of
/// the machine.
pub fn glimpses<A: Architecture>(
    runner: &Runner<A>,
    batch: Batch,
    wanted: &Glimpses,
    found: &mut [i16],
) -> Result<(), Fault> {
    let (program, each_trace) = (&runner.program, wanted.scopes.len() * wanted.width);
    if found.is_empty() {
        return Ok(());
    }
    let jobs = batch.parts().zip(found.chunks_mut(LANES * each_trace));
    let work = |_: &mut (), (part, found): (Range<usize>, &mut [i16])| {
        let (mut machine, mut copy) = (runner.begin(&batch, &part), runner.begin(&batch, &part));
        let mut idle = Activity::idle(wanted.scopes.iter().map(|scope| &scope.tables));
        for stretch in wanted.stretches(part.clone()) {
            let early = stretch.start.saturating_sub(LEAD_IN);
            machine.advance(program, &mut idle, [early; 2], batch.cancel, None)?;
            for (number, scope) in wanted.scopes.iter().enumerate() {
                let how = Measurement {
                    scope: scope.clone(),
                    window: Window {
                        offset: stretch.start,
                        step: 1,
                        samples: stretch.end - stretch.start,
                    },
                    noise_key: [0; 2],
                    first_trace: 0,
                };
                let mut pick = |first: u64, columns: &[Column], lengths: &[u64]| {
                    for (lane, found) in found.chunks_exact_mut(each_trace).enumerate() {
                        let (row, start) = (wanted.row(part.start + lane), stretch.start + first);
                        let end = stretch.start + lengths[lane].min(first + columns.len() as u64);
                        let passed = row.partition_point(|&cycle| cycle < start);
                        for at in (passed..row.len()).take_while(|&at| row[at] < end) {
                            let column = &columns[(row[at] - start) as usize];
                            found[number * wanted.width + at] = column[lane];
                        }
                    }
                };
                let pick: &mut crate::sweep::Deliver = &mut pick;
                copy.copy_from(&machine);
                let mut recording = Recording::new(&how, 0);
                recording.activity.copy_latches(&idle);
                recording.read(program, &mut copy, u64::MAX, batch.cancel, pick)?;
            }
        }
        runner.release(machine);
        runner.release(copy);
        Ok(())
    };
    share(jobs.collect(), batch.threads, || (), work).map(drop)
}
