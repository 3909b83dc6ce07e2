//! Everything that can be done with a program, whatever its architecture.

use crate::core::Routine;
use crate::core::batch::{Batch, Results, Runner};
use crate::core::fault::Fault;
use crate::core::path::{self, Path};
use crate::core::paths::{self, Decision, FlowGraph, Fork};
use crate::glimpses::{self, Glimpses};
use crate::power::batch::{self, Stream};
use crate::power::recording::Measurement;
use crate::power::weights::{Description, Leakage, Tables, Weights};
use crate::sweep::{self, Paused};
use montleak_stats::PowerSums;
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

type Done<T> = Result<T, Fault>;

/// A [`Stream`] of any architecture.
pub trait AnyStream: Send + Sync {
    fn read(&mut self, traces: &mut [i16], width: usize, cancel: &AtomicBool) -> Done<()>;
}

impl<A: Leakage + Send> AnyStream for Stream<A> {
    fn read(&mut self, traces: &mut [i16], width: usize, cancel: &AtomicBool) -> Done<()> {
        Stream::read(self, traces, width, cancel)
    }
}

/// A [`Runner`] of any architecture. Each method is the function of that name in [`path`],
/// [`paths`], [`batch`], [`sweep`] or [`glimpses`], or the method of the runner or its program.
pub trait Simulator: Any + Send + Sync {
    fn routine(&self) -> Routine;
    fn sources(&self) -> &'static [&'static str];
    fn mnemonics(&self) -> &'static [&'static str];
    fn describe(&self, address: u32) -> Description;
    fn tables(&self, weights: &Weights) -> Tables;

    fn run(&self, batch: Batch) -> Done<Results>;
    fn run_with_paths(&self, batch: Batch) -> Done<(Results, Vec<u64>)>;
    fn record(&self, batch: Batch, how: &Measurement, traces: &mut [i16]) -> Done<Results>;
    fn accumulate(
        &self,
        batch: Batch,
        how: &Measurement,
        groups: &[u8],
        sums: &mut PowerSums,
    ) -> Done<Results>;
    fn stream(self: Arc<Self>, batch: Batch, how: &Measurement) -> Box<dyn AnyStream>;
    fn pause(self: Arc<Self>, batch: Batch, part: Range<usize>, how: &Measurement) -> Paused;
    fn glimpses(&self, batch: Batch, wanted: &Glimpses, found: &mut [i16]) -> Done<()>;

    fn path(&self, row: &[u8], cancel: &AtomicBool) -> Done<Path>;
    fn addresses(&self, row: &[u8], cycles: Range<u64>, cancel: &AtomicBool) -> Done<Vec<u32>>;
    fn first_divergence(&self, batch: Batch) -> Done<Option<(u64, u32)>>;
    fn visits(
        &self,
        batch: Batch,
        address: u32,
        wanted: Range<usize>,
    ) -> Done<Vec<Vec<Range<u64>>>>;
    fn addresses_at(&self, batch: Batch, cycles: &[u64]) -> Done<Vec<u32>>;
    fn flow_graph(&self, batch: Batch) -> Done<FlowGraph>;
    fn decisions(
        &self,
        batch: Batch,
        forks: &[Fork],
        within: &[Vec<Range<u64>>],
        limit: usize,
    ) -> Done<Vec<Decision>>;
}

impl dyn Simulator {
    /// The program, if it is of this architecture.
    pub fn program<A: Leakage + 'static>(&self) -> Option<&A> {
        let runner = (self as &dyn Any).downcast_ref::<Runner<A>>()?;
        Some(&runner.program)
    }
}

impl<A: Leakage + Send + 'static> Simulator for Runner<A> {
    fn routine(&self) -> Routine {
        self.program.routine()
    }

    fn sources(&self) -> &'static [&'static str] {
        A::SOURCES
    }

    fn mnemonics(&self) -> &'static [&'static str] {
        A::MNEMONICS
    }

    fn describe(&self, address: u32) -> Description {
        self.program.describe(address)
    }

    fn tables(&self, weights: &Weights) -> Tables {
        Tables::new(weights, &self.program)
    }

    fn run(&self, batch: Batch) -> Done<Results> {
        Runner::run(self, batch)
    }

    fn run_with_paths(&self, batch: Batch) -> Done<(Results, Vec<u64>)> {
        paths::run_with_paths(self, batch)
    }

    fn record(&self, batch: Batch, how: &Measurement, traces: &mut [i16]) -> Done<Results> {
        batch::record(self, batch, how, traces)
    }

    fn accumulate(
        &self,
        batch: Batch,
        how: &Measurement,
        groups: &[u8],
        sums: &mut PowerSums,
    ) -> Done<Results> {
        batch::accumulate(self, batch, how, groups, sums)
    }

    fn stream(self: Arc<Self>, batch: Batch, how: &Measurement) -> Box<dyn AnyStream> {
        Box::new(Stream::new(self, batch, how))
    }

    fn pause(self: Arc<Self>, batch: Batch, part: Range<usize>, how: &Measurement) -> Paused {
        sweep::pause(self, batch, part, how)
    }

    fn glimpses(&self, batch: Batch, wanted: &Glimpses, found: &mut [i16]) -> Done<()> {
        glimpses::glimpses(self, batch, wanted, found)
    }

    fn path(&self, row: &[u8], cancel: &AtomicBool) -> Done<Path> {
        Path::of(&self.program, row, cancel)
    }

    fn addresses(&self, row: &[u8], cycles: Range<u64>, cancel: &AtomicBool) -> Done<Vec<u32>> {
        path::addresses(&self.program, row, cycles, cancel)
    }

    fn first_divergence(&self, batch: Batch) -> Done<Option<(u64, u32)>> {
        path::first_divergence(&self.program, batch.inputs, batch.traces, batch.cancel)
    }

    fn visits(
        &self,
        batch: Batch,
        address: u32,
        wanted: Range<usize>,
    ) -> Done<Vec<Vec<Range<u64>>>> {
        paths::visits(self, batch, address, wanted)
    }

    fn addresses_at(&self, batch: Batch, cycles: &[u64]) -> Done<Vec<u32>> {
        paths::addresses_at(self, batch, cycles)
    }

    fn flow_graph(&self, batch: Batch) -> Done<FlowGraph> {
        paths::flow_graph(self, batch)
    }

    fn decisions(
        &self,
        batch: Batch,
        forks: &[Fork],
        within: &[Vec<Range<u64>>],
        limit: usize,
    ) -> Done<Vec<Decision>> {
        paths::decisions(self, batch, forks, within, limit)
    }
}
