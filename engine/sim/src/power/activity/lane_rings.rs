//! The activity of lanes that run together but stand in different cycles.
//!
//! A turn gives one row for each cycle of the group's clock. Here each lane has a ring buffer of
//! its own, so shifting a lane in time is only an offset. Rows are transposed on the way in and
//! out.

use super::shuffles::{transpose_blocks, transpose_within_blocks};
use super::{Row, STAGE_ROWS};
use fearless_simd::{i32x4, i32x16, prelude::*};
use montleak_simd::{LANES, prefetch};
use std::cell::Cell;
use std::ops::Range;

/// Cycles, and lanes, that are transposed at once.
pub const TILE: usize = 16;

/// How many cycles before their use a lane's values are fetched. Lanes that are far apart in time
/// outgrow the caches, and are too many for the processor to foresee.
const AHEAD: u64 = 2 * TILE as u64;

thread_local! {
    /// Rings that are all zero, from this thread's last recording. New ones would have to grow
    /// again.
    static SPARE: Cell<Rings> = const { Cell::new(Rings::NONE) };
}

/// A ring for each lane.
struct Rings {
    values: Vec<i32>,
    /// The cycles in each: a power of two, or 0.
    size: usize,
    /// The first value that starts a cache line.
    first: usize,
}

impl Rings {
    const NONE: Self = Self {
        values: Vec::new(),
        size: 0,
        first: 0,
    };

    fn new(size: usize) -> Self {
        let values = vec![0; LANES * (size + TILE) + TILE];
        let first = values.as_ptr().addr().wrapping_neg() / 4 % TILE;
        Self {
            values,
            size,
            first,
        }
    }

    /// From one lane's ring to the next. A tile of padding spreads them over the cache's sets.
    #[inline(always)]
    fn stride(&self) -> usize {
        self.size + TILE
    }

    /// Where a lane's cycle is.
    #[inline(always)]
    fn place(&self, lane: usize, cycle: u64) -> usize {
        self.first + lane * self.stride() + (cycle as usize & (self.size - 1))
    }

    #[inline(always)]
    fn tile(&mut self, lane: usize, cycle: u64) -> &mut [i32] {
        let at = self.place(lane, cycle);
        &mut self.values[at..at + TILE]
    }
}

pub struct LaneRings {
    rings: Rings,
    /// Nothing is held outside these cycles. The first is a multiple of `TILE`.
    held: Range<u64>,
    /// Scratch space: for every four rows of the stage, each place's four values side by side.
    transposed: Vec<Transposed>,
}

/// The padding spreads a place's values over the cache's sets.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Transposed([i32; 4 * LANES + TILE]);

/// The first 16 values, which are left zero.
#[inline(always)]
fn take<S: Simd>(simd: S, values: &mut [i32]) -> i32x16<S> {
    let taken = i32x16::from_slice(simd, &values[..TILE]);
    i32x16::splat(simd, 0).store_slice(&mut values[..TILE]);
    taken
}

/// The first cycle of the tile that holds `cycle`.
pub fn tile_of(cycle: u64) -> u64 {
    cycle - cycle % TILE as u64
}

impl LaneRings {
    pub fn new() -> Self {
        Self {
            rings: Rings::NONE,
            held: 0..0,
            transposed: Vec::new(),
        }
    }

    /// Makes room for `cycles`. All before them have been collected.
    #[inline(always)]
    pub fn reserve(&mut self, cycles: Range<u64>) {
        if cycles.end > self.held.end {
            self.extend(cycles);
        }
    }

    #[inline(never)]
    fn extend(&mut self, cycles: Range<u64>) {
        if self.transposed.is_empty() {
            self.rings = SPARE.replace(Rings::NONE);
            self.transposed = vec![Transposed([0; _]); STAGE_ROWS / 4];
        }
        let held = self.held.clone();
        let start = held.start.max(tile_of(cycles.start));
        self.held = start..held.end.max(cycles.end);
        let needed = self.held.end.saturating_sub(start) as usize + TILE;
        if needed <= self.rings.size {
            return;
        }
        let mut rings = Rings::new(needed.next_power_of_two());
        for lane in 0..LANES {
            for cycle in (start..held.end).step_by(TILE) {
                (rings.tile(lane, cycle)).copy_from_slice(self.rings.tile(lane, cycle));
            }
        }
        self.rings = rings;
    }

    /// Adds the first `WIDTH` places of `rows`, and `shared`, to the lanes' rings, and leaves both
    /// zero. `starts` gives each place that is in use, its lane, and the cycle of its first row.
    #[inline(always)]
    pub fn add<S: Simd, const WIDTH: usize>(
        &mut self,
        simd: S,
        (rows, shared): (&mut [[Row; 4]], &mut [[i32; 4]]),
        starts: impl Iterator<Item = (usize, usize, u64)>,
        kept: &Range<u64>,
    ) {
        let transposed = &mut self.transposed[..rows.len()];
        for ((rows, shared), to) in rows.iter_mut().zip(shared).zip(&mut *transposed) {
            let shared = std::mem::take(shared);
            for first in (0..WIDTH).step_by(TILE) {
                let mut tile = [i32x16::splat(simd, 0); 4];
                for row in 0..4 {
                    tile[row] = take(simd, &mut rows[row].0[first..]) + shared[row];
                }
                let to = to.0[4 * first..].chunks_exact_mut(TILE);
                for (values, to) in transpose_within_blocks(tile).iter().zip(to) {
                    values.store_slice(to);
                }
            }
        }
        let (size, length) = (self.rings.size, 4 * transposed.len());
        for (place, lane, cycle) in starts {
            let four = (place / 16 * 16 + place % 4 * 4 + place / 4 % 4) % LANES;
            let fours = transposed.iter().map(|all| &all.0.as_chunks::<4>().0[four]);
            let end = cycle + length as u64;
            for later in [AHEAD / 2, AHEAD] {
                prefetch(&self.rings.values[self.rings.place(lane, end + later)]);
            }
            if kept.start <= cycle
                && end <= kept.end
                && (cycle as usize & (size - 1)) + length <= size
            {
                let at = self.rings.place(lane, cycle);
                for (to, four) in self.rings.values[at..at + length]
                    .chunks_exact_mut(4)
                    .zip(fours)
                {
                    (i32x4::from_slice(simd, to) + i32x4::from_slice(simd, four)).store_slice(to);
                }
            } else if cycle < kept.end {
                let values = (cycle..).zip(fours.flatten());
                for (cycle, value) in values.filter(|(cycle, _)| kept.contains(cycle)) {
                    let at = self.rings.place(lane, cycle);
                    self.rings.values[at] += value;
                }
            }
        }
    }

    /// Moves all cycles before `end`, and the rest of their last tile, to a ring of rows.
    #[inline(always)]
    pub fn collect<S: Simd>(&mut self, simd: S, end: u64, rows: &mut [Row]) {
        let (stride, wrap) = (self.rings.stride(), rows.len() - 1);
        for cycle in (self.held.start..end.min(self.held.end)).step_by(TILE) {
            let rows = &mut rows[cycle as usize & wrap..][..TILE];
            let at = self.rings.place(0, cycle);
            let (ahead, rings) = (
                self.rings.place(0, cycle + AHEAD),
                &mut self.rings.values[..],
            );
            for first in (0..LANES).step_by(TILE) {
                // By four lanes, and by the cycle within each block of four cycles.
                let mut tile = [[i32x16::splat(simd, 0); 4]; 4];
                for (four, tile) in tile.iter_mut().enumerate() {
                    let lane = first + 4 * four;
                    (lane..lane + 4).for_each(|lane| prefetch(&rings[ahead + lane * stride]));
                    let at = at + lane * stride;
                    *tile = transpose_within_blocks([
                        take(simd, &mut rings[at..]),
                        take(simd, &mut rings[at + stride..]),
                        take(simd, &mut rings[at + 2 * stride..]),
                        take(simd, &mut rings[at + 3 * stride..]),
                    ]);
                }
                for within in 0..4 {
                    let [a, b, c, d] = &tile;
                    let cycles = transpose_blocks([a[within], b[within], c[within], d[within]]);
                    for (four, values) in cycles.into_iter().enumerate() {
                        let to = &mut rows[4 * four + within].0[first..][..TILE];
                        (i32x16::from_slice(simd, to) + values).store_slice(to);
                    }
                }
            }
        }
        self.held.start = self.held.start.max(tile_of(end));
    }
}

impl Drop for LaneRings {
    /// Clears the rings, and keeps them for the thread's next recording.
    fn drop(&mut self) {
        if self.rings.size == 0 {
            return;
        }
        // A window or a fault leaves cycles behind.
        for lane in 0..LANES {
            for cycle in self.held.clone().step_by(TILE) {
                self.rings.tile(lane, cycle).fill(0);
            }
        }
        let rings = std::mem::replace(&mut self.rings, Rings::NONE);
        // It fails only on a thread that is ending.
        let _ = SPARE.try_with(|spare| spare.set(rings));
    }
}
