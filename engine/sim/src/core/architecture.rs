//! The interface between the simulator and an instruction set.

use super::fault::{Fault, Kind};
use super::lanes::Bytes;
use super::machine::{Machine, Observer, Step};
use super::probe::{INSTRUCTION_CYCLES, Probe};
use super::schedule::Group;
use super::turn::{Access, Outcome, Turn};
use fearless_simd::Simd;
use std::sync::atomic::AtomicBool;

/// An instruction set, implemented by the type that holds one program decoded for it.
///
/// This is enough to run batches and to follow paths. [`super::taint::Shadow`] adds taint
/// tracking, and the power model has a trait of its own.
pub trait Architecture: Sized + Sync {
    type Instruction;
    /// The registers, memory and peripherals of all lanes. A [`Group`] holds the program counter
    /// and the stack pointer.
    type State: Clone + Send + Sync;

    /// The bytes of code in one step of the program counter.
    const PC_BYTES: u32;
    /// The most cycles that one instruction may take, up to [`super::probe::MAX_CYCLES`].
    const LONGEST: u8 = INSTRUCTION_CYCLES as u8;

    /// The instruction at each value of the program counter.
    fn code(&self) -> &[Self::Instruction];

    /// The byte address of the first of them.
    #[inline(always)]
    fn code_start(&self) -> u32 {
        0
    }

    #[inline(always)]
    fn address_of(&self, pc: u32) -> u32 {
        (self.code_start()).wrapping_add(pc.wrapping_mul(Self::PC_BYTES))
    }

    /// An address outside the code gives a program counter beyond its end.
    #[inline(always)]
    fn pc_of(&self, address: u32) -> u32 {
        address.wrapping_sub(self.code_start()) / Self::PC_BYTES
    }

    /// No less than the cycles that this instruction can take.
    #[inline(always)]
    fn most_cycles(_: &Self::Instruction) -> u8 {
        Self::LONGEST
    }

    fn routine(&self) -> Routine;

    fn new_state(&self) -> Self::State;

    /// Makes one of this program's states equal to another.
    fn copy_state(from: &Self::State, to: &mut Self::State) {
        to.clone_from(from);
    }

    /// Resets the state, and gives each of the first `lanes` lanes its row of input.
    fn begin(&self, state: &mut Self::State, rows: &[u8], lanes: usize);

    /// Fills one row of output for each lane.
    fn outputs(&self, state: &mut Self::State, rows: &mut [u8]);

    /// Runs one instruction on the turn's lanes, and counts its cycles. It must be
    /// `#[inline(always)]`, or it is not compiled for the SIMD path in use.
    fn execute<S: Simd, P: Probe>(
        turn: &mut Turn<Self, S, P>,
        instruction: &Self::Instruction,
    ) -> Outcome;

    /// May run the instructions that follow, for as long as each would give `Flow::Next` and stay
    /// inside the code, and the group is below both `limits`: a cycle and a rank. Nothing observes
    /// them.
    #[inline(always)]
    fn run_ahead<S: Simd, P: Probe>(_: &mut Turn<Self, S, P>, _limits: [u64; 2]) {}

    /// After [`super::turn::Flow::Delayed`], the cycles that each lane took beyond the quickest.
    fn delays(_: &Self::State) -> &Bytes {
        &super::lanes::Aligned([0; _])
    }

    /// Whether the instruction that is about to run enters or leaves a function.
    fn linkage(&self, step: &Step<Self>) -> Option<Linkage>;

    /// Lets the peripherals react to an access, and queues the lanes of `group` that go on.
    fn react(&self, machine: &mut Machine<Self>, group: &Group, _: Access) -> Result<(), Kind> {
        machine.schedule.put(group, group.mask);
        Ok(())
    }

    /// Runs what comes before cycle 0 of the trace, unless that has been done.
    fn run_before_trace(
        &self,
        _: &mut Machine<Self>,
        _cancel: &AtomicBool,
        _: Option<&mut Observer<Self>>,
    ) -> Result<(), Fault> {
        Ok(())
    }

    /// Runs from the end of the trace until the outputs are ready.
    fn run_after_trace(&self, _: &mut Machine<Self>, _cancel: &AtomicBool) -> Result<(), Fault> {
        Ok(())
    }
}

/// Where every trace starts, how long it may run, and the sizes of its input and output rows.
#[derive(Clone, Copy)]
pub struct Routine {
    pub pc: u32,
    pub sp: u32,
    pub max_cycles: u64,
    pub input_bytes: usize,
    pub output_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Linkage {
    Call,
    /// With the stack pointer after the return, and the cycles that the return takes.
    Return {
        sp: u32,
        cycles: u8,
    },
}
