//! The paths of many traces, followed in lock step. [`super::path`] follows one.
//!
//! An instruction on which lanes disagree is observed twice: with the whole group, and again with
//! the lanes that run it. A lane's cycle is the same both times, which tells the repeat.

use super::batch::{Batch, Results, Runner, share};
use super::fault::Fault;
use super::lanes::{Mask, each};
use super::machine::Machine;
use super::{Architecture, Linkage};
use montleak_simd::LANES;
use std::collections::BTreeSet;
use std::ops::Range;

/// The address in a cycle that a trace does not have.
pub const NO_ADDRESS: u32 = u32::MAX;

/// What `work` finds with the machine of each `LANES` traces, in their order.
fn each_part<A: Architecture, T: Send>(
    runner: &Runner<A>,
    batch: Batch,
    work: impl Fn(&mut Machine<A>, Range<usize>) -> Result<T, Fault> + Sync,
) -> Result<impl Iterator<Item = T>, Fault> {
    let jobs = batch.parts().collect();
    let found = share(jobs, batch.threads, Vec::new, |found, part| {
        let mut machine = runner.begin(&batch, &part);
        found.push((part.start, work(&mut machine, part)?));
        runner.release(machine);
        Ok(())
    })?;
    let mut found: Vec<_> = found.into_iter().flatten().collect();
    found.sort_by_key(|(first, _)| *first);
    Ok(found.into_iter().map(|(_, found)| found))
}

/// Runs a batch, and gives each trace a hash of its path and timing. That is 0 unless all lanes of
/// its machine have the same.
pub fn run_with_paths<A: Architecture>(
    runner: &Runner<A>,
    batch: Batch,
) -> Result<(Results, Vec<u64>), Fault> {
    let mut paths = vec![0; batch.traces];
    let follow = |machine: &mut Machine<A>, _, paths: &mut [u64], _: &mut ()| {
        let mut hash = 0u64;
        machine.watch(&runner.program, batch.cancel, &mut |step| {
            let more = step.group.clock << 32 | u64::from(step.group.pc);
            hash = (hash.rotate_left(29) ^ more).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            step.latest_fork.is_none()
        })?;
        let cycles = machine.cycles()[0];
        if cycles != u64::MAX && machine.cycles().iter().all(|&other| other == cycles) {
            paths.fill(hash ^ cycles);
        }
        Ok(())
    };
    let (results, _) = runner.run_with(batch, paths.chunks_mut(LANES), || (), follow)?;
    Ok((results, paths))
}

/// For each trace, the cycles from an arrival at `address` until that function returns. `wanted`
/// numbers the arrivals from 0. One while the last is still open, as in a loop, does not count.
pub fn visits<A: Architecture>(
    runner: &Runner<A>,
    batch: Batch,
    address: u32,
    wanted: Range<usize>,
) -> Result<Vec<Vec<Range<u64>>>, Fault> {
    let program = &runner.program;
    let parts = each_part(runner, batch, |machine, part| {
        let mut found = vec![Vec::new(); part.len()];
        let (mut open, mut unfinished): (Mask, Mask) = (0, Mask::MAX >> (LANES - part.len()));
        let (mut start, mut latest) = ([0; LANES], [(u64::MAX, 0); LANES]);
        let (mut depth, mut count) = ([0u32; LANES], [0; LANES]);
        machine.watch(program, batch.cancel, &mut |step| {
            let linkage = program.linkage(step);
            let lanes = match linkage {
                _ if step.address() == address => unfinished,
                Some(_) => open,
                None => return true,
            };
            for lane in each(lanes & step.group.mask) {
                let cycle = step.cycle(lane);
                let now = (cycle, step.group.pc);
                if std::mem::replace(&mut latest[lane], now) == now {
                    continue;
                }
                if open >> lane & 1 == 0 {
                    (open, start[lane]) = (open | 1 << lane, cycle);
                }
                match linkage {
                    Some(Linkage::Return { cycles, .. }) if depth[lane] == 0 => {
                        if wanted.contains(&count[lane]) {
                            found[lane].push(start[lane]..cycle + u64::from(cycles));
                        }
                        count[lane] += 1;
                        open &= !(1 << lane);
                        unfinished &= !(Mask::from(count[lane] >= wanted.end) << lane);
                    }
                    Some(Linkage::Return { .. }) => depth[lane] -= 1,
                    Some(Linkage::Call) => depth[lane] += 1,
                    None => {}
                }
            }
            unfinished != 0
        })?;
        Ok(found)
    })?;
    Ok(parts.flatten().collect())
}

/// The byte address of the instruction in each of `cycles`, which has an ascending row for each
/// trace. The result has the same shape.
pub fn addresses_at<A: Architecture>(
    runner: &Runner<A>,
    batch: Batch,
    cycles: &[u64],
) -> Result<Vec<u32>, Fault> {
    let width = cycles.len() / batch.traces.max(1);
    let parts = each_part(runner, batch, |machine, part| {
        let cycles = &cycles[part.start * width..part.end * width];
        let mut found = vec![NO_ADDRESS; cycles.len()];
        // Each lane's cycles that have not passed yet, and the group's clock at the first of any.
        let mut left = Vec::from_iter((0..part.len()).map(|lane| lane * width..(lane + 1) * width));
        let mut due = 0;
        let mut unfinished = Mask::MAX >> (LANES - part.len());
        machine.watch(&runner.program, batch.cancel, &mut |step| {
            let reach = u64::from(A::most_cycles(step.instruction));
            if !step.starts_turn && step.group.clock + reach <= due {
                return true;
            }
            due = u64::MAX;
            for lane in each(step.group.mask & unfinished) {
                let (now, left) = (step.cycle(lane), &mut left[lane]);
                left.start += left.clone().take_while(|&at| cycles[at] < now).count();
                // The next instruction overwrites those of these cycles that are its own.
                for at in left.clone().take_while(|&at| cycles[at] < now + reach) {
                    found[at] = step.address();
                }
                match cycles[left.clone()].first() {
                    Some(next) => due = due.min(next - step.skew[lane]),
                    None => unfinished &= !(1 << lane),
                }
            }
            unfinished != 0
        })?;
        for (at, (address, &cycle)) in found.iter_mut().zip(cycles).enumerate() {
            if cycle >= machine.cycles()[at / width] {
                *address = NO_ADDRESS;
            }
        }
        Ok(found)
    })?;
    Ok(parts.flatten().collect())
}

/// The control flow that some traces took, in byte addresses.
#[derive(Debug, Default, PartialEq)]
pub struct FlowGraph {
    /// An instruction, and one that ran right after it.
    pub edges: BTreeSet<(u32, u32)>,
    pub calls: BTreeSet<u32>,
    pub returns: BTreeSet<u32>,
    /// The instructions at which traces that ran together parted.
    pub forks: BTreeSet<u32>,
}

pub fn flow_graph<A: Architecture>(runner: &Runner<A>, batch: Batch) -> Result<FlowGraph, Fault> {
    let program = &runner.program;
    let parts = each_part(runner, batch, |machine, _| {
        let mut graph = FlowGraph::default();
        // The last two successors of each instruction, which spares most insertions.
        let mut known = vec![[NO_ADDRESS; 2]; program.code().len()];
        // The lanes of the last step with its address, and the last address of all other lanes.
        let (mut last, mut waiting): ((Mask, u32), _) = ((0, NO_ADDRESS), [NO_ADDRESS; LANES]);
        machine.watch(program, batch.cancel, &mut |step| {
            let to = step.address();
            let mut add = |from: u32| {
                let known = known.get_mut(program.pc_of(from) as usize);
                if let Some(known) = known.filter(|known| !known.contains(&to)) {
                    *known = [to, known[0]];
                    graph.edges.insert((from, to));
                }
            };
            if step.starts_turn {
                each(last.0).for_each(|lane| waiting[lane] = last.1);
                each(step.group.mask).for_each(|lane| add(waiting[lane]));
                graph.forks.extend(step.latest_fork);
            } else {
                add(last.1);
            }
            match program.linkage(step) {
                Some(Linkage::Call) => graph.calls.insert(to),
                Some(Linkage::Return { .. }) => graph.returns.insert(to),
                None => false,
            };
            last = (step.group.mask, to);
            true
        })?;
        Ok(graph)
    })?;
    Ok(parts.fold(FlowGraph::default(), |mut all, part| {
        all.edges.extend(part.edges);
        all.calls.extend(part.calls);
        all.returns.extend(part.returns);
        all.forks.extend(part.forks);
        all
    }))
}

/// An instruction at which paths part, and those at which they meet again.
pub struct Fork {
    pub address: u32,
    pub joins: Vec<u32>,
}

/// One run of a fork in one trace.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub trace: usize,
    /// An index into the forks that were asked for.
    pub fork: usize,
    /// From the fork until the trace reaches a join, the same fork, or its end.
    pub cycles: Range<u64>,
    /// The next instruction's address, and how many cycles later it starts.
    pub way: (u32, u64),
}

/// Each trace's first `limit` decisions at each fork, of those that it makes `within` its own
/// stretches of cycles, which ascend. A trace's decisions are in the order of time.
pub fn decisions<A: Architecture>(
    runner: &Runner<A>,
    batch: Batch,
    forks: &[Fork],
    within: &[Vec<Range<u64>>],
    limit: usize,
) -> Result<Vec<Decision>, Fault> {
    let program = &runner.program;
    // For each instruction, the forks whose open decisions end there.
    let mut ends = vec![Vec::new(); program.code().len()];
    for (number, fork) in forks.iter().enumerate() {
        for address in fork.joins.iter().chain([&fork.address]) {
            if let Some(ends) = ends.get_mut(program.pc_of(*address) as usize) {
                ends.push(number);
            }
        }
    }
    let parts = each_part(runner, batch, |machine, part| {
        let mut found: Vec<Decision> = Vec::new();
        // For each fork, the lanes in which it is open, and each lane's last decision and count.
        let mut states = vec![(0 as Mask, [(0, 0); LANES]); forks.len()];
        // The lanes whose newest decision has no `way` yet.
        let (mut undecided, mut newest): (Mask, _) = (0, [0; LANES]);
        machine.watch(program, batch.cancel, &mut |step| {
            for lane in each(undecided & step.group.mask) {
                let decision = &mut found[newest[lane]];
                decision.way = (step.address(), step.cycle(lane) - decision.cycles.start);
                undecided &= !(Mask::from(decision.way.1 > 0) << lane);
            }
            let lanes = step.group.mask & !undecided;
            for &fork in &ends[step.group.pc as usize] {
                let (open, lasts) = &mut states[fork];
                for lane in each(*open & lanes) {
                    found[lasts[lane].0].cycles.end = step.cycle(lane);
                }
                *open &= !lanes;
                if forks[fork].address != step.address() {
                    continue;
                }
                for lane in each(lanes) {
                    let (trace, cycle) = (part.start + lane, step.cycle(lane));
                    let wanted = || {
                        let at = within[trace].partition_point(|each| each.start <= cycle);
                        at > 0 && cycle < within[trace][at - 1].end
                    };
                    if lasts[lane].1 < limit && wanted() {
                        (newest[lane], lasts[lane]) =
                            (found.len(), (found.len(), lasts[lane].1 + 1));
                        (*open, undecided) = (*open | 1 << lane, undecided | 1 << lane);
                        found.push(Decision {
                            trace,
                            fork,
                            cycles: cycle..u64::MAX,
                            way: (NO_ADDRESS, 0),
                        });
                    }
                }
            }
            true
        })?;
        for Decision { trace, cycles, .. } in &mut found {
            cycles.end = cycles.end.min(machine.cycles()[*trace - part.start]);
        }
        Ok(found)
    })?;
    Ok(parts.flatten().collect())
}
