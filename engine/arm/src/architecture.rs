//! ARM as an `Architecture`.

use crate::execute::{Ending, Stop, execute, run_plain};
use crate::instruction::*;
use crate::memory::low_bytes;
use crate::program::{Piece, Program};
use crate::state::{Holder, State};
use crate::timing;
use fearless_simd::Simd;
use montleak_sim::board::stages::{self, OnBoard, Stage};
use montleak_sim::core::fault::{Fault, Kind};
use montleak_sim::core::lanes::{Bytes, Vector, each};
use montleak_sim::core::machine::{Machine, Observer, Step};
use montleak_sim::core::probe::{Probe, Unpowered};
use montleak_sim::core::schedule::Group;
use montleak_sim::core::turn::{Access, Flow, Outcome, Turn};
use montleak_sim::core::{Architecture, Linkage, Routine};
use std::sync::atomic::AtomicBool;

const IN_RAM: &str = "a piece lies in RAM";

impl Architecture for Program {
    type Instruction = Instruction;
    type State = State;

    const PC_BYTES: u32 = 2;
    const LONGEST: u8 = timing::LONGEST;

    #[inline(always)]
    fn code(&self) -> &[Instruction] {
        &self.code
    }

    #[inline(always)]
    fn code_start(&self) -> u32 {
        self.device.flash_start
    }

    /// Data or a refill add at most 10 cycles.
    fn most_cycles(instruction: &Instruction) -> u8 {
        instruction.cycles + 10
    }

    #[inline(always)]
    fn routine(&self) -> Routine {
        Routine {
            pc: self.pc_of(self.call.entry),
            sp: self.start.sp(),
            max_cycles: self.call.max_cycles,
            input_bytes: self.call.inputs.len(),
            output_bytes: self.call.outputs.len(),
        }
    }

    fn new_state(&self) -> State {
        State::new(&self.device, &self.start)
    }

    fn begin(&self, state: &mut State, rows: &[u8], lanes: usize) {
        state.reset(&self.start, lanes);
        if let Some(exchange) = self.exchange() {
            return stages::queue_input(self, state, exchange, rows, lanes);
        }
        state.awaits_before = self.call.before.is_some();
        for &Piece {
            holder,
            column,
            shift,
            size,
        } in &self.inputs
        {
            let row = match holder {
                Holder::Register(register) => &mut state.registers[register],
                Holder::Ram(address) => state.memory.word_mut(address).expect(IN_RAM),
            };
            let words = if size == 4 {
                row.overwrite()
            } else {
                row.edit()
            };
            for (word, row) in words
                .0
                .iter_mut()
                .zip(rows.chunks_exact(self.call.inputs.len()))
            {
                *word = match row[column..][..usize::from(size)] {
                    [a, b, c, d] => u32::from_le_bytes([a, b, c, d]),
                    ref part => {
                        let value = part
                            .iter()
                            .rfold(0, |value, &byte| value << 8 | u32::from(byte));
                        *word & !(low_bytes(size) << shift) | value << shift
                    }
                };
            }
        }
    }

    fn outputs(&self, state: &mut State, rows: &mut [u8]) {
        if self.is_board() {
            return state.boards.replies(rows, self.call.outputs.len());
        }
        for &Piece {
            holder,
            column,
            shift,
            size,
        } in &self.outputs
        {
            let word = match holder {
                Holder::Register(register) => state.registers[register].word(),
                Holder::Ram(address) => state.memory.word(address).expect(IN_RAM),
            };
            for (lane, row) in rows.chunks_exact_mut(self.call.outputs.len()).enumerate() {
                let bytes = (word.lane(lane) >> shift).to_le_bytes();
                match usize::from(size) {
                    4 => row[column..][..4].copy_from_slice(&bytes),
                    size => row[column..][..size].copy_from_slice(&bytes[..size]),
                }
            }
        }
    }

    #[inline(always)]
    fn execute<S: Simd, P: Probe>(
        turn: &mut Turn<Self, S, P>,
        instruction: &Instruction,
    ) -> Outcome {
        let (level, next) = (
            turn.simd.level(),
            turn.group.pc + u32::from(instruction.bytes / 2),
        );
        let (pc, cycles, flow) = match execute(
            turn.program,
            instruction,
            turn.state,
            &mut turn.group,
            level,
            turn.probe,
        ) {
            Ok(Ending::Together { pc, cycles }) => (pc, cycles, Flow::Next),
            Ok(Ending::Peripheral { access, cycles }) => (next, cycles, Flow::Peripheral(access)),
            Ok(Ending::Returned { cycles }) => (next, cycles, Flow::Returned),
            Ok(Ending::Branch { taken, pc, extra }) => {
                turn.cycles = 1;
                return turn.branch(taken, pc, extra, next);
            }
            Ok(Ending::Uneven) => {
                let State { times, delays, .. } = turn.state;
                let least = times.iter().map(|time| time.1).min().unwrap_or(0);
                *delays = Bytes::splat(0);
                for &(lanes, cycles) in times.iter().filter(|time| time.1 > least) {
                    let lanes = Vector::from_mask(turn.simd, lanes);
                    turn.probe.part_of_instruction(
                        turn.group.pc,
                        turn.group.clock,
                        least..cycles,
                        lanes,
                    );
                    Vector::splat(turn.simd, cycles - least).store_where(lanes, delays);
                }
                (next, least, Flow::Delayed)
            }
            Err(Stop::Disagreed(lanes)) => return Ok(Flow::Disagreed(lanes)),
            Err(Stop::Fault(kind)) => return Err(kind),
        };
        turn.cycles = cycles;
        turn.go_to(pc).map(|_| flow)
    }

    #[inline(always)]
    fn run_ahead<S: Simd, P: Probe>(turn: &mut Turn<Self, S, P>, limits: [u64; 2]) {
        let active = turn.active;
        let spend = |probe: &mut P, pc, clock, cycles| {
            active.simd().vectorize(
                #[inline(always)]
                || probe.instruction(pc, clock, 0..cycles, active),
            )
        };
        let (level, group) = (turn.simd.level(), &mut turn.group);
        run_plain(
            turn.program,
            turn.state,
            group,
            (level, turn.probe),
            limits,
            &spend,
        );
    }

    fn delays(state: &State) -> &Bytes {
        &state.delays
    }

    /// None while a condition holds in only some lanes. Those are then observed by themselves.
    #[inline]
    fn linkage(&self, step: &Step<Self>) -> Option<Linkage> {
        let (instruction, group, registers) = (step.instruction, step.group, &step.state.registers);
        let condition = instruction.condition_in(group);
        if instruction.role == Role::Plain
            || condition != Condition::ALWAYS
                && !each(group.mask).all(|lane| condition.holds(registers[APSR].lane(lane)))
        {
            return None;
        }
        if instruction.role == Role::Call {
            return Some(Linkage::Call);
        }
        let lane = group.mask.trailing_zeros() as usize;
        let popped = |offset: u32| {
            step.state
                .memory
                .read(group.sp.wrapping_add(offset), 4, lane)
                .unwrap_or(0)
        };
        let (moved, target) = match instruction.action {
            Action::Multiple(pop) if pop.base == SP => (
                pop.write_back as u32,
                popped((pop.offset as u32).wrapping_add(4 * (pop.registers.count_ones() - 1))),
            ),
            Action::Transfer(Transfer {
                offset: Operand::Immediate(offset),
                ..
            }) => (offset, popped(0)),
            Action::Exchange { register, .. } => (0, registers[register].lane(lane)),
            _ => (0, registers[LR].lane(lane)),
        };
        let cycles = instruction
            .cycles
            .saturating_add_signed(Pipeline::of(group).overlap)
            + self.refill(instruction, target);
        Some(Linkage::Return {
            sp: group.sp.wrapping_add(moved),
            cycles,
        })
    }

    fn react(
        &self,
        machine: &mut Machine<Self>,
        group: &Group,
        access: Access,
    ) -> Result<(), Kind> {
        self.react_on_board(machine, group, access)
    }

    fn run_after_trace(
        &self,
        machine: &mut Machine<Self>,
        cancel: &AtomicBool,
    ) -> Result<(), Fault> {
        stages::run_to_reply(machine, self, cancel)
    }

    /// Runs `Call::before`. The routine then starts in cycle 0, with the memory that this left and
    /// with its own arguments in the registers.
    fn run_before_trace(
        &self,
        machine: &mut Machine<Self>,
        cancel: &AtomicBool,
        observer: Option<&mut Observer<Self>>,
    ) -> Result<(), Fault> {
        if machine.state.boards.stage == Stage::Queued {
            return stages::run_to_trigger(machine, self, cancel, observer);
        }
        let (true, Some(before)) = (
            std::mem::take(&mut machine.state.awaits_before),
            self.call.before,
        ) else {
            return Ok(());
        };
        let registers = machine.state.registers.clone();
        machine.restart(self, before);
        machine.advance(self, &mut Unpowered, [u64::MAX; 2], cancel, observer)?;
        machine.state.registers = registers;
        machine.restart(self, self.call.entry);
        Ok(())
    }
}
