//! Which instruction runs in which cycle.

use super::Architecture;
use super::fault::Fault;
use super::machine::{Machine, Step};
use super::paths::NO_ADDRESS;
use montleak_simd::LANES;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

/// Runs one trace under an observer, and gives its cycle count if it returned.
fn follow<A: Architecture>(
    program: &A,
    row: &[u8],
    cancel: &AtomicBool,
    mut observer: impl FnMut(&Step<A>) -> bool,
) -> Result<Option<u64>, Fault> {
    let mut machine = Machine::new(program);
    machine.begin(program, row, 1);
    machine.watch(program, cancel, &mut observer)?;
    Ok(Some(machine.cycles()[0]).filter(|&cycles| cycles != u64::MAX))
}

/// The byte address of the instruction in each of `cycles`, as far as the trace reaches.
pub fn addresses(
    program: &impl Architecture,
    row: &[u8],
    cycles: Range<u64>,
    cancel: &AtomicBool,
) -> Result<Vec<u32>, Fault> {
    let (mut found, mut current) = (Vec::new(), 0);
    let length = |end: u64| end.min(cycles.end).saturating_sub(cycles.start) as usize;
    let total = follow(program, row, cancel, |step| {
        found.resize(length(step.group.clock), current);
        current = step.address();
        step.group.clock < cycles.end
    })?;
    found.resize(length(total.unwrap_or(u64::MAX)), current);
    Ok(found)
}

/// The whole path of one trace, in little memory. It is cut at each jump backwards, and a piece
/// that runs again and again, as a loop's body does, is kept once.
#[derive(Default)]
pub struct Path {
    /// The byte address in each cycle of a piece.
    pieces: Vec<Vec<u32>>,
    /// From each of these cycles on, a piece repeats.
    starts: Vec<(u64, usize)>,
    cycles: u64,
}

impl Path {
    /// How many pieces with the same first address and length a new one is compared with.
    const COMPARED: usize = 8;

    pub fn of(program: &impl Architecture, row: &[u8], cancel: &AtomicBool) -> Result<Self, Fault> {
        let (mut path, mut alike) = (Self::default(), HashMap::new());
        let (mut piece, mut current) = (Vec::new(), 0);
        let total = follow(program, row, cancel, |step| {
            piece.resize((step.group.clock - path.cycles) as usize, current);
            if step.address() <= current {
                path.push(&mut piece, &mut alike);
            }
            current = step.address();
            true
        })?;
        piece.resize(
            total.map_or(0, |total| total - path.cycles) as usize,
            current,
        );
        path.push(&mut piece, &mut alike);
        Ok(path)
    }

    /// Moves a piece to the end of the path. `alike` has the pieces by first address and length.
    fn push(&mut self, piece: &mut Vec<u32>, alike: &mut HashMap<(u32, usize), Vec<usize>>) {
        let repeats = |&(_, last): &(u64, usize)| self.pieces[last] == *piece;
        if !piece.is_empty() && !self.starts.last().is_some_and(repeats) {
            let alike = alike.entry((piece[0], piece.len())).or_default();
            let mut latest = alike.iter().copied().rev().take(Self::COMPARED);
            let known = latest.find(|&number| self.pieces[number] == *piece);
            let number = known.unwrap_or_else(|| {
                alike.push(self.pieces.len());
                self.pieces.push(piece.clone());
                self.pieces.len() - 1
            });
            self.starts.push((self.cycles, number));
        }
        self.cycles += piece.len() as u64;
        piece.clear();
    }

    /// The byte address of the instruction in a cycle, or `NO_ADDRESS` past the trace's end.
    pub fn address_at(&self, cycle: u64) -> u32 {
        if cycle >= self.cycles {
            return NO_ADDRESS;
        }
        let (start, number) = self.starts[self.starts.partition_point(|each| each.0 <= cycle) - 1];
        let piece = &self.pieces[number];
        piece[(cycle - start) as usize % piece.len()]
    }
}

/// The earliest instruction after which some trace leaves the path or the timing of the first
/// trace: the cycle in which it starts, and its byte address. None if all take one path.
pub fn first_divergence<A: Architecture>(
    program: &A,
    rows: &[u8],
    traces: usize,
    cancel: &AtomicBool,
) -> Result<Option<(u64, u32)>, Fault> {
    let width = program.routine().input_bytes;
    let mut machine = Machine::new(program);
    let mut earliest: Option<(u64, u32)> = None;
    // The first trace runs in lane 0 beside each set of others.
    for first in (1..traces).step_by(LANES - 1) {
        let others = (LANES - 1).min(traces - first);
        let rows = [&rows[..width], &rows[first * width..][..others * width]].concat();
        machine.begin(program, &rows, others + 1);
        let (mut previous, mut apart) = ((0, 0), None);
        machine.watch(program, cancel, &mut |step: &Step<A>| {
            let together = step.group.mask.count_ones() as usize > others && step.group.spread == 0;
            if together {
                previous = (step.group.clock, step.address());
            } else {
                apart = Some(previous);
            }
            together && earliest.is_none_or(|(cycle, _)| step.group.clock < cycle)
        })?;
        earliest = apart.or(earliest);
    }
    Ok(earliest)
}
