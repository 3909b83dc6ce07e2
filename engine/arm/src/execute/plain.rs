//! Runs a stretch of plain instructions without going back to the scheduler.
//!
//! A plain instruction cannot fault, takes one time in all lanes and sends them all one way. Most
//! are plain, and they need none of the checks that `execute` makes.

use super::{Ending, Executor};
use crate::instruction::*;
use crate::leakage::Source;
use crate::program::Program;
use crate::state::State;
use fearless_simd::Level;
use montleak_sim::core::Architecture;
use montleak_sim::core::probe::Probe;
use montleak_sim::core::schedule::Group;

/// Goes on until an instruction is not plain, or the group reaches `last_cycle` or the rank of its
/// `rival`. `spend` gives the probe an instruction's program counter, first cycle and cycles.
#[inline(never)]
pub fn run_plain<P: Probe>(
    program: &Program,
    state: &mut State,
    group: &mut Group,
    (level, probe): (Level, &mut P),
    [last_cycle, rival]: [u64; 2],
    spend: &dyn Fn(&mut P, u32, u64, u8),
) {
    let (code, mut pc, mut clock) = (&program.code[..], group.pc, group.clock);
    let Pipeline { it: 0, mut overlap } = Pipeline::of(group) else {
        return;
    };
    let Some(mut instruction) = code.get(pc as usize).filter(|first| first.plain) else {
        return;
    };
    let rival_pc = group.pc_at_rank(rival);
    let mut executor = Executor::new(program, instruction, state, group, level, probe);
    while instruction.plain && clock < last_cycle && u64::from(pc) < rival_pc {
        executor.begin(instruction, clock, overlap);
        let Some((next, cycles)) = executor.run_plain(instruction, pc) else {
            break;
        };
        if P::POWERED {
            spend(executor.wires.meter.probe, pc, clock, cycles);
            executor.group.pc = next;
        }
        (pc, clock, overlap) = (next, clock + u64::from(cycles), instruction.overlap);
        instruction = &code[pc as usize];
    }
    (group.pc, group.clock) = (pc, clock);
    group.context = Pipeline { it: 0, overlap }.context();
}

impl<P: Probe> Executor<'_, P> {
    /// Gives the next program counter and the cycles, or else does nothing, if the values that
    /// the instruction meets need `execute`.
    #[inline(always)]
    fn run_plain(&mut self, instruction: &Instruction, pc: u32) -> Option<(u32, u8)> {
        let pc = pc + u32::from(instruction.bytes / 2);
        match instruction.action {
            Action::Compute(ref compute) => {
                let leak =
                    self.wires.models(Source::FlagsDistance) && compute.flags != SetFlags::Never;
                let has_flags =
                    self.evaluate(compute, if leak { NZCV } else { instruction.live_flags });
                self.retire(compute, has_flags, compute.low);
            }
            Action::Transfer(ref transfer) => self.transfer_plainly(transfer)?,
            Action::Branch { target, .. } => return self.branch_plainly(target, pc),
            _ => return None,
        }
        let cycles = self.wires.meter.cycles;
        if self.models_fetches() {
            self.fetch_code(&Ending::Together { pc, cycles });
        }
        Some((pc, cycles))
    }

    #[inline(always)]
    fn branch_plainly(&mut self, target: u32, next: u32) -> Option<(u32, u8)> {
        let taken = self.passing(self.instruction.condition);
        if taken != 0 && taken != self.lanes.mask {
            return None;
        }
        let (pc, extra) = (self.program.pc_of(target), self.refill(target));
        if self.models_fetches() {
            self.fetch_code(&Ending::Branch { taken, pc, extra });
        }
        Some(if taken == 0 {
            (next, 1)
        } else {
            (pc, 1 + extra)
        })
    }
}
