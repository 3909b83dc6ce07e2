//! The reads of the flash, which on an STM32F303 draw more than all that the core does.
//!
//! The rules are those that best fit a capture of that chip, and no data sheet gives them. The core
//! fetches words `AHEAD` of the one that it runs, and the flash is read in lines of four words. The
//! target of a direct branch is fetched in the cycle before the branch, whether or not it is taken.

use super::{Ending, Executor};
use crate::instruction::Action;
use crate::leakage::Source::{self, *};
use montleak_sim::core::Architecture;
use montleak_sim::core::lanes::Mask;
use montleak_sim::core::probe::Probe;

const AHEAD: u32 = 2;
const LINE_WORDS: u32 = 4;

fn is_direct(action: &Action) -> Option<u32> {
    match *action {
        Action::Branch { target, .. } | Action::CompareBranch { target, .. } => Some(target),
        _ => None,
    }
}

/// Whether a jump from one address to another leaves the line that is being fetched.
fn changes_line(from: u32, to: u32) -> bool {
    (from / 4 + AHEAD) / LINE_WORDS != to / 4 / LINE_WORDS
}

impl<P: Probe> Executor<'_, P> {
    #[inline(always)]
    pub(super) fn models_fetches(&self) -> bool {
        self.wires
            .models_any([FlashWord, FlashLine, FlashJump, FlashResume])
    }

    /// Counts the fetches that go with an instruction that ends in this way.
    #[inline(never)]
    pub(super) fn fetch_code(&mut self, ending: &Ending) {
        let (all, program) = (self.group.mask, self.program);
        let next = self.group.pc + u32::from(self.instruction.bytes / 2);
        match *ending {
            Ending::Branch { taken, pc, extra } => {
                self.refill_from(taken, program.address_of(pc), 0);
                self.look_ahead(taken, pc, 1 + extra);
                self.event(all & !taken, FlashResume, 0);
                self.go_on(all & !taken, next, 1);
            }
            Ending::Together { pc, cycles }
                if self.instruction.action.jumps() && self.lanes.mask != 0 =>
            {
                let (action, target) = (&self.instruction.action, program.address_of(pc));
                // A jump that loads its target knows it only near its end.
                let known = if self.instruction.cycles > 1 {
                    cycles.saturating_sub(2)
                } else {
                    0
                };
                if is_direct(action).is_none() && changes_line(self.address(), target) {
                    self.event(all, FlashJump, known.saturating_sub(1));
                }
                self.refill_from(all, target, known);
                self.look_ahead(all, pc, cycles);
            }
            Ending::Together { cycles, .. } | Ending::Peripheral { cycles, .. } => {
                if is_direct(&self.instruction.action).is_some() {
                    self.event(all, FlashResume, 0);
                }
                self.go_on(all, next, cycles);
            }
            Ending::Uneven => self.go_on(all, next, 1),
            Ending::Returned { .. } => {}
        }
    }

    fn address(&self) -> u32 {
        self.program.address_of(self.group.pc)
    }

    /// Each word that the instruction uses up makes room for another.
    fn go_on(&mut self, lanes: Mask, next: u32, cycles: u8) {
        let word = self.program.address_of(next) / 4;
        if word != self.address() / 4 {
            self.fetch_word(lanes, word + AHEAD, 0);
        }
        self.look_ahead(lanes, next, cycles);
    }

    /// The words after a jump's target, one a cycle.
    fn refill_from(&mut self, lanes: Mask, target: u32, start: u8) {
        for later in 0..AHEAD {
            self.fetch_word(lanes, target / 4 + 1 + later, start + later as u8);
        }
    }

    /// In the last of `cycles`, fetches the target of the next instruction if that is a branch.
    fn look_ahead(&mut self, lanes: Mask, next: u32, cycles: u8) {
        let following = self.program.code.get(next as usize);
        let target = following.and_then(|each| is_direct(&each.action));
        if target.is_some_and(|to| changes_line(self.program.address_of(next), to)) {
            self.event(lanes, FlashJump, cycles.saturating_sub(1));
        }
    }

    fn fetch_word(&mut self, lanes: Mask, word: u32, cycle: u8) {
        self.event(lanes, FlashWord, cycle);
        if word.is_multiple_of(LINE_WORDS) {
            self.event(lanes, FlashLine, cycle);
        }
    }

    /// `cycle` counts from the instruction's first.
    pub(super) fn event(&mut self, lanes: Mask, source: Source, cycle: u8) {
        if lanes != 0 {
            self.wires.event(&self.lanes.only(lanes), source, cycle);
        }
    }
}
