//! Runs one instruction on a group of lanes.
//!
//! A condition that holds in only some lanes narrows the lanes that are written, and operands that
//! take different times delay some lanes. Neither splits the group. It is split only by a jump, or
//! where its lanes would get different stack pointers or touch different peripherals.

mod compute;
mod flash;
mod plain;
mod transfer;
mod wires;

use crate::instruction::*;
use crate::lanewise::{Lanes, map};
use crate::leakage::Source;
use crate::memory::Memory;
use crate::program::{Program, RETURN_ADDRESS};
use crate::row::Row;
use crate::state::{Registers, State};
use crate::timing;
use fearless_simd::Level;
use montleak_sim::core::Architecture;
use montleak_sim::core::fault::Kind;
use montleak_sim::core::lanes::Mask;
use montleak_sim::core::probe::Probe;
use montleak_sim::core::schedule::Group;
use montleak_sim::core::turn::Access;
pub use plain::run_plain;
pub use wires::Latches;
use wires::{Bus, When, Wires};

/// Room for the values within one instruction.
#[derive(Clone)]
pub struct Scratch {
    /// The second operand, and the APSR with the shifter's carry.
    operand: Row,
    carried: Row,
    /// What will be written to registers.
    low: Row,
    high: Row,
    flags: Row,
    /// Each lane's address, where they differ.
    addresses: Row,
    /// For a value that is used at once.
    spare: Row,
}

impl Scratch {
    pub fn new() -> Self {
        let [operand, carried, low, high, flags, addresses, spare] =
            std::array::from_fn(|_| Row::splat(0));
        Self {
            operand,
            carried,
            low,
            high,
            flags,
            addresses,
            spare,
        }
    }
}

/// How an instruction ends. The executor leaves the group's program counter and clock to its caller.
pub enum Ending {
    /// All lanes go on at `pc`.
    Together {
        pc: u32,
        cycles: u8,
    },
    /// The lanes go on at the next instruction, after their `State::times`.
    Uneven,
    /// They go on at the next instruction, once the peripherals have reacted.
    Peripheral {
        access: Access,
        cycles: u8,
    },
    /// These lanes go to `pc`, at a cost of `extra` cycles beyond the one that all take.
    Branch {
        taken: Mask,
        pc: u32,
        extra: u8,
    },
    Returned {
        cycles: u8,
    },
}

/// Why an instruction was not run.
pub enum Stop {
    Fault(Kind),
    /// See `Flow::Disagreed`.
    Disagreed(Mask),
}

impl From<Kind> for Stop {
    fn from(kind: Kind) -> Self {
        Self::Fault(kind)
    }
}

impl From<Mask> for Stop {
    fn from(lanes: Mask) -> Self {
        Self::Disagreed(lanes)
    }
}

/// What an instruction does besides changing registers and memory.
enum Effect {
    None,
    /// To an address whose bit 0 says whether the code there is Thumb.
    Jump(u32),
    Branch {
        taken: Mask,
        target: u32,
    },
    Peripheral(Access),
}

type Done<T = Effect> = Result<T, Stop>;

struct Executor<'a, P> {
    program: &'a Program,
    instruction: &'a Instruction,
    group: &'a mut Group,
    /// Those of the group in which the condition holds.
    lanes: Lanes,
    registers: &'a mut Registers,
    memory: &'a mut Memory,
    scratch: &'a mut Scratch,
    wires: Wires<'a, P>,
}

#[inline(never)]
pub fn execute(
    program: &Program,
    instruction: &Instruction,
    state: &mut State,
    group: &mut Group,
    level: Level,
    probe: &mut impl Probe,
) -> Done<Ending> {
    let (pipeline, clock) = (Pipeline::of(group), group.clock);
    let mut executor = Executor::new(program, instruction, state, group, level, probe);
    executor.begin(instruction, clock, pipeline.overlap);
    let effect = executor.run()?;
    let ending = executor.end(effect)?;
    if executor.models_fetches() {
        executor.fetch_code(&ending);
    }
    group.context = next_pipeline(program, instruction, group, pipeline).context();
    Ok(ending)
}

#[inline]
fn next_pipeline(
    program: &Program,
    instruction: &Instruction,
    group: &Group,
    now: Pipeline,
) -> Pipeline {
    match instruction.action {
        Action::IfThen(it) => Pipeline { it, overlap: 0 },
        _ if now.it == 0 => Pipeline {
            it: 0,
            overlap: instruction.overlap,
        },
        // What follows a conditional instruction takes the same time whether or not that ran.
        _ => {
            let next = program
                .code
                .get(group.pc as usize + usize::from(instruction.bytes / 2));
            let folds = next.is_some_and(|next| matches!(next.action, Action::IfThen(_)));
            Pipeline {
                it: now.next_it(),
                overlap: if folds { instruction.overlap } else { 0 },
            }
        }
    }
}

impl<'a, P: Probe> Executor<'a, P> {
    #[inline(always)]
    fn new(
        program: &'a Program,
        instruction: &'a Instruction,
        state: &'a mut State,
        group: &'a mut Group,
        level: Level,
        probe: &'a mut P,
    ) -> Self {
        state.registers[SP].fill(group.sp);
        Self {
            program,
            instruction,
            lanes: Lanes {
                mask: group.mask,
                level,
                whole: group.mask == state.lanes,
            },
            group,
            registers: &mut state.registers,
            memory: &mut state.memory,
            scratch: &mut state.scratch,
            wires: Wires::new(probe, &mut state.latches, &mut state.times),
        }
    }

    /// Turns to an instruction that starts in cycle `clock`. See `Pipeline` for `overlap`.
    #[inline(always)]
    fn begin(&mut self, instruction: &'a Instruction, clock: u64, overlap: i8) {
        self.instruction = instruction;
        self.registers[PC].fill(instruction.pc_operand);
        self.wires.meter.cycles = instruction.cycles.wrapping_add_signed(overlap);
        self.wires.meter.clock = clock;
    }

    #[inline]
    fn run(&mut self) -> Done {
        let (action, condition) = (
            &self.instruction.action,
            self.instruction.condition_in(self.group),
        );
        if condition != Condition::ALWAYS {
            let passing = self.passing(condition);
            self.lanes = self.lanes.only(passing);
            if self.lanes.mask == 0 {
                self.wires.meter.cycles = 1;
                return Ok(Effect::None);
            }
            if !matches!(action, Action::Branch { link: false, .. })
                && (action.jumps() || action.moves_stack())
            {
                self.require_whole_group()?;
            }
        }
        match *action {
            Action::Compute(ref compute) => self.compute(compute),
            Action::Transfer(ref transfer) => self.transfer(transfer),
            Action::Multiple(ref multiple) => self.multiple(multiple),
            Action::Swap {
                loaded,
                stored,
                base,
                size,
            } => self.swap(loaded, stored, base, size),
            Action::Table { base, index, size } => self.table(base, index, size),
            Action::Branch {
                target,
                link: false,
            } => Ok(Effect::Branch {
                taken: self.lanes.mask,
                target,
            }),
            Action::Branch { target, link: true } => {
                self.link();
                Ok(self.jump_within_state(target))
            }
            Action::CompareBranch {
                register,
                zero,
                target,
            } => {
                let value = &self.registers[register];
                self.wires
                    .drive(&self.lanes, Bus::OperandA, When::First, value);
                let zeros = self.lanes.holding(value, 0);
                Ok(Effect::Branch {
                    taken: if zero {
                        zeros
                    } else {
                        self.lanes.mask & !zeros
                    },
                    target,
                })
            }
            Action::Exchange { register, link } => {
                let target = self.lanes.common(&self.registers[register])?;
                self.wires.drive(
                    &self.lanes,
                    Bus::OperandB,
                    When::First,
                    &self.registers[register],
                );
                if link {
                    self.link();
                }
                Ok(Effect::Jump(target))
            }
            Action::IfThen(_) | Action::Nop => Ok(Effect::None),
            Action::Illegal => Err(Kind::IllegalOpcode(self.instruction.encoding).into()),
            Action::Unimplemented => Err(Kind::Unimplemented(self.instruction.encoding).into()),
        }
    }

    #[inline]
    fn end(&mut self, effect: Effect) -> Done<Ending> {
        let (program, cycles) = (self.program, self.wires.meter.cycles);
        match effect {
            Effect::None => {
                let skipped = self.group.mask & !self.lanes.mask;
                if self.wires.meter.is_uneven(self.lanes.mask, skipped) {
                    return Ok(Ending::Uneven);
                }
                let pc = self.group.pc + u32::from(self.instruction.bytes / 2);
                Ok(Ending::Together { pc, cycles })
            }
            Effect::Peripheral(access) => Ok(Ending::Peripheral { access, cycles }),
            Effect::Branch { taken, target } => Ok(Ending::Branch {
                taken,
                pc: program.pc_of(target),
                extra: self.refill(target),
            }),
            Effect::Jump(target) => {
                let thumb = program.device.core.is_thumb();
                if (target & 1 == 1) != thumb {
                    let inside = program.device.flash_word(target).is_some();
                    return Err(if inside {
                        Kind::WrongState(target)
                    } else {
                        Kind::WildJump(target)
                    }
                    .into());
                }
                let target = target & if thumb { !1 } else { !3 };
                let cycles = cycles + self.refill(target);
                match self.instruction.role {
                    Role::Call => self.group.depth = self.group.depth.wrapping_add(1),
                    Role::Return => self.group.depth = self.group.depth.saturating_sub(1),
                    Role::Plain => {}
                }
                Ok(match target {
                    RETURN_ADDRESS => Ending::Returned { cycles },
                    _ => Ending::Together {
                        pc: program.pc_of(target),
                        cycles,
                    },
                })
            }
        }
    }

    /// The lanes in which a condition holds.
    #[inline(always)]
    fn passing(&mut self, condition: Condition) -> Mask {
        let (apsr, table) = (&self.registers[APSR], condition.truth_table());
        if let Some(apsr) = apsr.same() {
            return if condition.holds(apsr) {
                self.lanes.mask
            } else {
                0
            };
        }
        map!(self.lanes, [apsr] => [&mut self.scratch.spare], |[apsr]| [table >> (apsr >> 28) & 1]);
        self.lanes.holding(&self.scratch.spare, 1)
    }

    fn refill(&self, target: u32) -> u8 {
        self.program.refill(self.instruction, target)
    }

    /// Has the lanes in which the condition holds run the instruction by themselves.
    fn require_whole_group(&self) -> Done<()> {
        if self.lanes.mask == self.group.mask {
            Ok(())
        } else {
            Err(self.lanes.mask.into())
        }
    }

    /// A jump that cannot change the instruction set, and so ignores bit 0.
    fn jump_within_state(&self, target: u32) -> Effect {
        Effect::Jump(target & !1 | u32::from(self.program.device.core.is_thumb()))
    }

    fn link(&mut self) {
        let next = self
            .program
            .address_of(self.group.pc + u32::from(self.instruction.bytes / 2));
        self.write_constant(LR, next | u32::from(self.program.device.core.is_thumb()));
    }

    fn set_stack_pointer(&mut self, value: u32) -> Done<()> {
        if value < self.program.call.stack_limit {
            return Err(Kind::StackOverflow(value).into());
        }
        // A Cortex-M has no bits 0 and 1 there.
        self.group.sp = if self.program.device.core.is_thumb() {
            value & !3
        } else {
            value
        };
        self.registers[SP].fill(self.group.sp);
        Ok(())
    }

    /// Moves one of the scratch values to a register other than sp and pc.
    #[inline(always)]
    fn write(
        &mut self,
        register: Register,
        when: When,
        value: impl FnOnce(&mut Scratch) -> &mut Row,
    ) {
        let (old, new) = (&mut self.registers[register], value(self.scratch));
        let source = if register == APSR {
            Source::FlagsDistance
        } else {
            Source::RegisterDistance
        };
        self.wires
            .count(&self.lanes, source, when, [old.word(), new.word()]);
        self.lanes.take(old, new);
    }

    #[inline(always)]
    fn write_constant(&mut self, register: Register, value: u32) {
        self.scratch.spare.fill(value);
        self.write(register, When::LAST, |scratch| &mut scratch.spare);
    }
}

impl Program {
    /// The cycles that this instruction's jump to a byte address adds to it.
    #[inline]
    pub fn refill(&self, instruction: &Instruction, target: u32) -> u8 {
        let there = self.code.get(self.pc_of(target) as usize);
        timing::refill(
            self.device.core,
            &instruction.action,
            there.map(|each| (each, target & !1)),
        )
    }
}
