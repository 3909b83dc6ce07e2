//! The interface through which a power model sees what each instruction does.

use super::lanes::{Mask, Vector, Word};
use super::schedule::Group;
use fearless_simd::{Level, Simd};
use montleak_simd::LANES;
use std::ops::Range;

/// The cycles of an instruction that a profile tells apart. Any more repeat the last of them.
pub const INSTRUCTION_CYCLES: usize = 5;
/// The most cycles that one instruction may take, in any architecture.
pub const MAX_CYCLES: usize = 40;
/// The most sources of leakage that an architecture may have. It numbers them from 0.
pub const MAX_SOURCES: usize = 32;
/// The most latches and buses, of one byte each, that it may have.
pub const MAX_LATCHES: usize = 16;

/// Receives the values that instructions move. Each is zero in the lanes that do not take part,
/// and `active` is 0xFF in those that do.
pub trait Probe {
    /// The most cycles in one turn.
    const TURN: u64;
    /// False if it ignores everything.
    const POWERED: bool = true;

    /// `all_lanes` says that the group holds every lane of the machine.
    #[inline(always)]
    fn begin_turn(&mut self, _group: &Group, _all_lanes: bool) {}

    #[inline(always)]
    fn end_turn<S: Simd>(&mut self, _simd: S, _group: &Group, _skew: &[u64; LANES]) {}

    /// The bits that are set in `bits` count towards `source` in this cycle.
    #[inline(always)]
    fn emit<S: Simd>(&mut self, _source: usize, _cycle: u64, _bits: Vector<S>) {}

    /// An operand enters a latch. The two sources count its Hamming weight, and its Hamming
    /// distance from the latch's last operand. Unlike other values, it is not zero in the inactive
    /// lanes.
    #[inline(always)]
    fn operand<S: Simd>(
        &mut self,
        _latch: usize,
        _sources: [usize; 2],
        _cycle: u64,
        _active: Vector<S>,
        _value: Vector<S>,
    ) {
    }

    /// Whether `source` has any weight.
    #[inline(always)]
    fn models(&self, _source: usize) -> bool {
        false
    }

    /// As `operand`, for a latch of which only the distance counts. `source` has a weight.
    #[inline(always)]
    fn drive<S: Simd>(
        &mut self,
        _latch: usize,
        _source: usize,
        _cycle: u64,
        _active: Vector<S>,
        _value: Vector<S>,
    ) {
    }

    /// The receiver of 32-bit values, if there is a power model.
    #[inline(always)]
    fn words(&mut self) -> Option<&mut dyn WordProbe> {
        None
    }

    /// The whole group spends these cycles, counted from `start`, on the instruction at `pc`.
    #[inline(always)]
    fn instruction<S: Simd>(
        &mut self,
        _pc: u32,
        _start: u64,
        _cycles: Range<u8>,
        _active: Vector<S>,
    ) {
    }

    /// The same for some of the group's lanes: those that take a branch.
    #[inline(always)]
    fn part_of_instruction<S: Simd>(
        &mut self,
        _pc: u32,
        _start: u64,
        _cycles: Range<u8>,
        _lanes: Vector<S>,
    ) {
    }
}

/// Receives 32-bit values. It chooses the SIMD path itself, so that an architecture that uses it
/// need not be compiled for each.
pub trait WordProbe {
    /// The sources that have any weight, one bit each.
    fn modelled(&self) -> u32;

    /// In `lanes`, the bits in which the two values differ count towards `source` in this cycle.
    fn count(&mut self, level: Level, source: usize, cycle: u64, lanes: Mask, values: [Word; 2]);

    /// The same bits count in every lane of the machine, all of which are in this turn.
    fn count_in_all(&mut self, source: usize, cycle: u64, bits: u32);
}

/// The probe of a run with no power model. It compiles to nothing.
pub struct Unpowered;

impl Probe for Unpowered {
    const TURN: u64 = 1 << 16;
    const POWERED: bool = false;
}
