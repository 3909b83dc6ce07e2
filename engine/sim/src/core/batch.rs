//! Runs many traces, `LANES` at a time, on several threads. No result depends on how they are
//! divided.

use super::Architecture;
use super::fault::Fault;
use super::machine::Machine;
use montleak_simd::LANES;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Shares jobs among threads, each with a `state()` of its own. Returns those states, or the fault
/// of the earliest job that had one.
pub(crate) fn share<J: Send, T: Send>(
    jobs: Vec<J>,
    threads: usize,
    state: impl Fn() -> T + Sync,
    work: impl Fn(&mut T, J) -> Result<(), Fault> + Sync,
) -> Result<Vec<T>, Fault> {
    let threads = threads.min(jobs.len());
    let queue = Mutex::new(jobs.into_iter().enumerate());
    let worker = || {
        let mut state = state();
        loop {
            let Some((number, job)) = lock(&queue).next() else {
                return Ok(state);
            };
            if let Err(fault) = work(&mut state, job) {
                lock(&queue).by_ref().for_each(drop);
                return Err((number, fault));
            }
        }
    };
    let mut results = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(worker)).collect();
        let mut results = vec![worker()];
        let joined = others.into_iter().map(|thread| thread.join());
        results.extend(
            joined.map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        results
    });
    results.sort_by_key(|result| result.as_ref().err().map(|(number, _)| *number));
    results
        .into_iter()
        .map(|result| result.map_err(|(_, fault)| fault))
        .collect()
}

/// Input rows, with the threads to use and the flag that stops them.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub inputs: &'a [u8],
    pub traces: usize,
    pub threads: usize,
    pub cancel: &'a AtomicBool,
}

impl Batch<'_> {
    /// The traces that each machine runs.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Range<usize>> {
        let firsts = (0..self.traces).step_by(LANES);
        firsts.map(|first| first..self.traces.min(first + LANES))
    }
}

/// An output row and a cycle count for each trace.
#[derive(Debug, PartialEq)]
pub struct Results {
    pub outputs: Vec<u8>,
    pub cycles: Vec<u64>,
}

/// A program, with machines kept for the next batch, since each takes megabytes to set up.
pub struct Runner<A: Architecture> {
    pub program: A,
    idle: Mutex<Vec<Machine<A>>>,
}

impl<A: Architecture> Runner<A> {
    pub fn new(program: A) -> Self {
        Self {
            program,
            idle: Mutex::default(),
        }
    }

    /// A machine at the start of one of the batch's parts.
    pub(crate) fn begin(&self, batch: &Batch, part: &Range<usize>) -> Machine<A> {
        let idle = lock(&self.idle).pop();
        let mut machine = idle.unwrap_or_else(|| Machine::new(&self.program));
        let rows = &batch.inputs[part.start * self.program.routine().input_bytes..];
        machine.begin(&self.program, rows, part.len());
        machine
    }

    /// Keeps a machine for the next batch.
    pub(crate) fn release(&self, machine: Machine<A>) {
        lock(&self.idle).push(machine);
    }

    /// Outputs and cycle counts, with no power model.
    pub fn run(&self, batch: Batch) -> Result<Results, Fault> {
        let nothing = std::iter::repeat(());
        Ok(self.run_with(batch, nothing, || (), |_, _, _, _| Ok(()))?.0)
    }

    /// Runs a batch, and lets `measure` run the start of each part first. It gets the part's
    /// machine, its traces, its item of `per_part`, and the thread's `per_thread()`. Those last are
    /// returned.
    pub(crate) fn run_with<J: Send, T: Send>(
        &self,
        batch: Batch,
        per_part: impl Iterator<Item = J>,
        per_thread: impl Fn() -> T + Sync,
        measure: impl Fn(&mut Machine<A>, Range<usize>, J, &mut T) -> Result<(), Fault> + Sync,
    ) -> Result<(Results, Vec<T>), Fault> {
        let width = self.program.routine().output_bytes;
        let (mut outputs, mut cycles) = (vec![0; batch.traces * width], vec![0; batch.traces]);
        // Rows may be empty, which `chunks_mut` does not allow.
        let rows = outputs.chunks_mut(LANES * width.max(1));
        let rows = rows.chain(std::iter::repeat_with(Default::default));
        let jobs = batch
            .parts()
            .zip(per_part)
            .zip(rows.zip(cycles.chunks_mut(LANES)));
        let states = share(jobs.collect(), batch.threads, per_thread, |state, job| {
            let ((part, item), (rows, cycles)) = job;
            let mut machine = self.begin(&batch, &part);
            let first = part.start;
            measure(&mut machine, part, item, state)
                .and_then(|()| machine.finish(&self.program, batch.cancel))
                .map_err(|fault| fault.after_rows(first))?;
            self.program.outputs(&mut machine.state, rows);
            cycles.copy_from_slice(machine.cycles());
            self.release(machine);
            Ok(())
        })?;
        Ok((Results { outputs, cycles }, states))
    }
}
