//! The AVR as an `Architecture`.

use super::before;
use super::decode::Instruction;
use super::program::Program;
use super::state::State;
use crate::board::stages::{self, OnBoard, Stage};
use crate::core::fault::{Fault, Kind};
use crate::core::lanes::Mask;
use crate::core::machine::{Machine, Observer, Step};
use crate::core::probe::Probe;
use crate::core::schedule::Group;
use crate::core::turn::{Access, Outcome, Turn};
use crate::core::{Architecture, Linkage, Routine};
use fearless_simd::Simd;
use std::sync::atomic::AtomicBool;

impl Architecture for Program {
    type Instruction = Instruction;
    type State = State;

    const PC_BYTES: u32 = 2;

    #[inline(always)]
    fn code(&self) -> &[Instruction] {
        &self.code
    }

    #[inline(always)]
    fn routine(&self) -> Routine {
        Routine {
            pc: self.call.entry / Self::PC_BYTES,
            sp: self.start.sp.into(),
            max_cycles: self.call.max_cycles,
            input_bytes: self.call.inputs.len(),
            output_bytes: self.call.outputs.len(),
        }
    }

    fn new_state(&self) -> State {
        State::new(&self.start)
    }

    fn copy_state(from: &State, to: &mut State) {
        to.copy_from(from);
    }

    fn begin(&self, state: &mut State, rows: &[u8], lanes: usize) {
        state.reset(&self.start);
        let width = self.call.inputs.len();
        if let Some(exchange) = self.exchange() {
            return stages::queue_input(self, state, exchange, rows, lanes);
        }
        for (column, &location) in self.call.inputs.iter().enumerate() {
            let bytes = &mut state.location(location).0;
            for (byte, row) in bytes.iter_mut().zip(rows.chunks_exact(width)) {
                *byte = row[column];
            }
        }
        if let Some(random) = &self.call.io.random {
            random.show(&mut state.data, Mask::MAX);
        }
        if self.call.before.is_some() {
            state.boards.stage = Stage::Queued;
        }
    }

    fn outputs(&self, state: &mut State, rows: &mut [u8]) {
        let width = self.call.outputs.len();
        if self.is_board() {
            return state.boards.replies(rows, width);
        }
        for (column, &location) in self.call.outputs.iter().enumerate() {
            let bytes = &state.location(location).0;
            for (byte, row) in bytes.iter().zip(rows.chunks_exact_mut(width)) {
                row[column] = *byte;
            }
        }
    }

    #[inline(always)]
    fn execute<S: Simd, P: Probe>(
        turn: &mut Turn<Self, S, P>,
        instruction: &Instruction,
    ) -> Outcome {
        turn.execute(instruction)
    }

    #[inline(always)]
    fn run_ahead<S: Simd, P: Probe>(turn: &mut Turn<Self, S, P>, limits: [u64; 2]) {
        turn.run_plain(limits);
    }

    #[inline]
    fn linkage(&self, step: &Step<Self>) -> Option<Linkage> {
        let instruction = step.instruction;
        if instruction.is_return() {
            let sp = step.group.sp + u32::from(self.device.return_bytes());
            let cycles = instruction.cycles;
            return Some(Linkage::Return { sp, cycles });
        }
        // avr-gcc makes room on the stack by calling the next instruction, and never returns.
        (instruction.is_call() && instruction.k != step.group.pc + 1).then_some(Linkage::Call)
    }

    fn react(
        &self,
        machine: &mut Machine<Self>,
        group: &Group,
        access: Access,
    ) -> Result<(), Kind> {
        stages::react(machine, self, group, |state, lane, clock| {
            self.chip(state, lane)?.react(access, clock)
        })?;
        if access.stored {
            let Machine {
                state, schedule, ..
            } = machine;
            (self.call.io).react(&self.device, state, schedule, group, access.address as u16);
        }
        if let Some(random) = (self.call.io.random).filter(|it| it.address == access.address as u16)
        {
            if !access.stored {
                random.take(&mut machine.state.data, group.mask)?;
            }
            random.show(&mut machine.state.data, group.mask);
        }
        Ok(())
    }

    #[inline]
    fn run_before_trace(
        &self,
        machine: &mut Machine<Self>,
        cancel: &AtomicBool,
        observer: Option<&mut Observer<Self>>,
    ) -> Result<(), Fault> {
        match (machine.state.boards.stage, self.call.before) {
            (Stage::Queued, Some(at)) => before::run(machine, self, at, cancel, observer),
            (Stage::Queued, None) => stages::run_to_trigger(machine, self, cancel, observer),
            _ => Ok(()),
        }
    }

    fn run_after_trace(
        &self,
        machine: &mut Machine<Self>,
        cancel: &AtomicBool,
    ) -> Result<(), Fault> {
        stages::run_to_reply(machine, self, cancel)
    }
}
