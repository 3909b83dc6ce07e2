//! Each lane's activity in each cycle: the weighted sum of the bits that instructions emit.
//!
//! Sums are integers, so a lane's activity does not depend on the lanes that it ran beside. They
//! end in a ring of rows, one row a cycle. A group whose lanes are all in the same cycle adds to
//! that ring directly. Any other adds to a staging area, whose rows reach the ring through
//! `LaneRings`.

use super::weights::{SOURCE_CYCLES, Tables};
use crate::core::lanes::{Aligned, Bytes, Vector, each};
use crate::core::probe::{MAX_CYCLES, MAX_LATCHES, Probe, WordProbe};
use crate::core::schedule::Group;
use fearless_simd::{Level, dispatch, prelude::*};
use montleak_simd::LANES;
use std::ops::Range;
use std::sync::Arc;

mod lane_rings;
mod packing;
mod shuffles;
mod terms;
mod words;

use lane_rings::LaneRings;
pub(super) use lane_rings::tile_of;
use packing::{PACKED, Packing};
use terms::{Terms, add_pairs};

/// One cycle's activity in every lane.
pub type Row = Aligned<i32>;

/// Where a turn's activity goes.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// The turn lies outside the cycles that are kept.
    Nowhere,
    /// Straight to the ring: all its lanes are in the same cycle, and the ring reaches that far.
    Direct,
    /// To the stage, by the group's clock. Each lane is shifted by its skew when the turn ends.
    Staged,
}

/// The rows of the staging area: room for a turn and its reach.
const STAGE_ROWS: usize = Activity::TURN as usize + MAX_CYCLES + 2 * SOURCE_CYCLES;
const RING_ROWS: usize = 128;

/// The activity of the cycles that have been run and not yet taken.
pub struct Activity {
    tables: Arc<Tables>,
    /// The cycles that are still wanted.
    pub kept: Range<u64>,
    /// The stage, then a ring indexed by cycle.
    rows: Vec<Row>,
    /// For each row, a term that all its lanes have. In the stage, all the turn's lanes have it.
    shared: Vec<i32>,
    /// What has left the stage, until `collect` brings it to the ring.
    lane_rings: LaneRings,
    /// The last row that this turn has added to.
    last_row: usize,
    /// `tables.used`, which is asked for at every instruction.
    used: u32,
    /// The last byte in each latch.
    latches: [Bytes; MAX_LATCHES],
    /// What this turn has emitted, and is not yet in the rows.
    terms: Box<Terms>,
    /// In this turn, the stage holds the group's lanes side by side.
    packed: bool,
    packing: Packing,
    route: Route,
    /// Sources to record in this turn.
    recorded_sources: u32,
    /// In this turn, a term that the whole group has can go in `shared`.
    sharing: bool,
    /// In this turn, a cycle's row is `base + (cycle - origin) % RING_ROWS`.
    base: usize,
    origin: u64,
    /// The cycle in which this turn began.
    start: u64,
}

impl Activity {
    pub fn new(tables: Arc<Tables>, kept: Range<u64>) -> Self {
        Self {
            used: tables.used,
            tables,
            kept,
            rows: vec![Row::splat(0); STAGE_ROWS + RING_ROWS],
            shared: vec![0; STAGE_ROWS + RING_ROWS],
            lane_rings: LaneRings::new(),
            last_row: 0,
            latches: [Bytes::splat(0); MAX_LATCHES],
            terms: Terms::new(),
            packed: false,
            packing: Packing::new(),
            route: Route::Nowhere,
            recorded_sources: 0,
            sharing: false,
            base: 0,
            origin: 0,
            start: 0,
        }
    }

    /// Keeps no cycle, but follows every latch that any of the tables weighs. There is at least one.
    pub fn idle<'a>(mut tables: impl Iterator<Item = &'a Arc<Tables>>) -> Self {
        let mut idle = Self::new(tables.next().expect("some tables").clone(), 0..0);
        idle.used = tables.fold(idle.used, |used, more| used | more.used);
        idle
    }

    pub fn copy_latches(&mut self, other: &Self) {
        self.latches = other.latches;
    }

    /// The first kept cycle's row and shared part, which the caller must leave zero.
    #[inline(always)]
    pub fn take(&mut self) -> (&mut Row, i32) {
        let at = STAGE_ROWS + self.kept.start as usize % RING_ROWS;
        self.kept.start += 1;
        (&mut self.rows[at], std::mem::take(&mut self.shared[at]))
    }

    /// Readies the cycles before `end` to be taken. Every lane has run past them.
    pub fn collect(&mut self, level: Level, end: u64) {
        dispatch!(level, simd => self.lane_rings.collect(simd, end, &mut self.rows[STAGE_ROWS..]));
    }

    #[inline(always)]
    fn row_of(&self, cycle: u64) -> usize {
        self.base + (cycle - self.origin) as usize % RING_ROWS
    }

    /// The row of a cycle that is about to be added to.
    #[inline(always)]
    fn touch(&mut self, cycle: u64) -> usize {
        let row = self.row_of(cycle);
        self.last_row = self.last_row.max(row);
        row
    }

    /// Adds the terms to the rows.
    #[inline(never)]
    fn weigh<S: Simd>(&mut self, simd: S) {
        simd.vectorize(
            #[inline(always)]
            || {
                let (base, first) = (self.base, (self.start - self.origin) as usize);
                let row_of = |cycle| base + (first + cycle) % RING_ROWS;
                let (terms, rows) = (&mut self.terms, &mut self.rows[..]);
                let last = if self.packed {
                    terms.weigh::<S, PACKED>(simd, &self.tables, &self.packing, rows, row_of)
                } else {
                    terms.weigh::<S, LANES>(simd, &self.tables, &self.packing, rows, row_of)
                };
                self.last_row = self.last_row.max(row_of(last));
            },
        );
    }

    /// Adds an instruction's fixed activity to some lanes only.
    #[inline(never)]
    fn record_fixed<S: Simd>(&mut self, pc: u32, start: u64, cycles: Range<u8>, lanes: Vector<S>) {
        let simd = lanes.simd();
        simd.vectorize(
            #[inline(always)]
            || {
                let fixed = self.tables.fixed[pc as usize];
                let mut lanes = lanes;
                if self.packed {
                    lanes = self.packing.gather(simd).apply(lanes);
                }
                // Too large for one 16-bit weight, so it goes in as 128 × high + low.
                let [mut high, mut low] = [Bytes::splat(0); 2];
                (lanes & 128).store(&mut high);
                (lanes & 1).store(&mut low);
                for cycle in cycles.start..cycles.end + u8::from(fixed.after != 0) {
                    let fixed = if cycle < cycles.end {
                        fixed.in_cycle(cycle)
                    } else {
                        fixed.after
                    };
                    let weights = [(fixed >> 7) as i16, (fixed & 127) as i16];
                    let pair = std::iter::once(([&high, &low], weights));
                    let at = self.touch(start + u64::from(cycle));
                    if self.packed {
                        add_pairs::<S, PACKED>(simd, pair, &mut self.rows[at]);
                    } else {
                        add_pairs::<S, LANES>(simd, pair, &mut self.rows[at]);
                    }
                }
            },
        );
    }

    /// Moves each lane of the stage to its own cycles.
    #[inline(never)]
    fn unstage<S: Simd>(&mut self, simd: S, group: &Group, skew: &[u64; LANES]) {
        simd.vectorize(
            #[inline(always)]
            || {
                let fours = self.last_row.max((group.clock - self.origin) as usize) / 4 + 1;
                let stage = (
                    &mut self.rows.as_chunks_mut().0[..fours],
                    &mut self.shared.as_chunks_mut().0[..fours],
                );
                let (rings, origin) = (&mut self.lane_rings, self.origin);
                let start = |(place, lane)| (place, lane, origin + skew[lane % LANES]);
                if self.packed {
                    let starts = self.packing.places().map(start);
                    rings.add::<S, PACKED>(simd, stage, starts, &self.kept);
                } else {
                    let starts = each(group.mask).map(|lane| start((lane, lane)));
                    rings.add::<S, LANES>(simd, stage, starts, &self.kept);
                }
            },
        );
    }
}

impl Probe for Activity {
    const TURN: u64 = 32;

    #[inline(always)]
    fn begin_turn(&mut self, group: &Group, all_lanes: bool) {
        // The stage is emptied a few rows at a time, which may go a little further still.
        let end = group.clock + group.spread + Self::TURN + self.tables.reach + 9;
        self.route = if end <= self.kept.start || group.clock >= self.kept.end {
            Route::Nowhere
        } else if group.spread == 0
            && (all_lanes || group.mask.count_ones() as usize > PACKED)
            && group.clock >= self.kept.start
            && end <= self.kept.start + RING_ROWS as u64
        {
            (self.base, self.origin) = (STAGE_ROWS, 0);
            Route::Direct
        } else {
            self.lane_rings
                .reserve(self.kept.start..end.min(self.kept.end));
            (self.base, self.origin, self.last_row) = (0, group.clock, 0);
            Route::Staged
        };
        self.start = group.clock;
        self.recorded_sources = if self.route == Route::Nowhere {
            0
        } else {
            self.used
        };
        self.packed = self.route == Route::Staged && self.packing.prepare(group.mask);
        self.sharing = self.route == Route::Staged || all_lanes && self.route == Route::Direct;
    }

    #[inline(always)]
    fn end_turn<S: Simd>(&mut self, simd: S, group: &Group, skew: &[u64; LANES]) {
        if !self.terms.is_empty() {
            self.weigh(simd);
        }
        if self.route == Route::Staged {
            self.unstage(simd, group, skew);
        }
    }

    #[inline(always)]
    fn emit<S: Simd>(&mut self, source: usize, cycle: u64, bits: Vector<S>) {
        if self.recorded_sources >> source & 1 == 1 {
            self.terms.push(source, (cycle - self.start) as u8, bits);
        }
    }

    #[inline(always)]
    fn operand<S: Simd>(
        &mut self,
        latch: usize,
        [weight, distance]: [usize; 2],
        cycle: u64,
        active: Vector<S>,
        value: Vector<S>,
    ) {
        self.emit(weight, cycle, value & active);
        if self.models(distance) {
            self.drive(latch, distance, cycle, active, value);
        }
    }

    #[inline(always)]
    fn models(&self, source: usize) -> bool {
        self.used >> source & 1 == 1
    }

    #[inline(always)]
    fn drive<S: Simd>(
        &mut self,
        latch: usize,
        source: usize,
        cycle: u64,
        active: Vector<S>,
        value: Vector<S>,
    ) {
        let changed = value.store_where(active, &mut self.latches[latch]);
        self.emit(source, cycle, changed);
    }

    #[inline(always)]
    fn words(&mut self) -> Option<&mut dyn WordProbe> {
        Some(self)
    }

    #[inline(always)]
    fn instruction<S: Simd>(&mut self, pc: u32, start: u64, cycles: Range<u8>, active: Vector<S>) {
        if self.terms.is_full() {
            self.weigh(active.simd());
        }
        if !self.sharing {
            return self.part_of_instruction(pc, start, cycles, active);
        }
        let fixed = &self.tables.fixed[pc as usize];
        let next = self.row_of(start + u64::from(cycles.end));
        self.shared[next] += fixed.after;
        for cycle in cycles {
            let at = self.row_of(start + u64::from(cycle));
            self.shared[at] += fixed.in_cycle(cycle);
        }
    }

    #[inline(always)]
    fn part_of_instruction<S: Simd>(
        &mut self,
        pc: u32,
        start: u64,
        cycles: Range<u8>,
        lanes: Vector<S>,
    ) {
        if self.route != Route::Nowhere {
            self.record_fixed(pc, start, cycles, lanes);
        }
    }
}
