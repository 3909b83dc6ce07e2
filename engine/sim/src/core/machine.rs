//! Up to `LANES` traces of one program, run in turns of one group of lanes.

use super::Architecture;
use super::fault::{Fault, Kind};
use super::lanes::{Mask, each};
use super::probe::{Probe, Unpowered};
use super::schedule::{Group, Schedule};
use super::turn::{Flow, Turn};
use fearless_simd::{Level, Simd, dispatch};
use montleak_simd::LANES;
use std::sync::atomic::{AtomicBool, Ordering};

/// An instruction that is about to run.
pub struct Step<'a, A: Architecture> {
    pub instruction: &'a A::Instruction,
    pub group: &'a Group,
    pub state: &'a A::State,
    /// How far each of the group's lanes is ahead of its clock. It changes only between turns.
    pub skew: &'a [u64; LANES],
    pub starts_turn: bool,
    /// The byte address of the last instruction at which any group split, in path or in time.
    pub latest_fork: Option<u32>,
    address: u32,
}

impl<A: Architecture> Step<'_, A> {
    /// The instruction's byte address.
    pub fn address(&self) -> u32 {
        self.address
    }

    /// The cycle in which it starts in one of the group's lanes.
    pub fn cycle(&self, lane: usize) -> u64 {
        self.group.clock + self.skew[lane]
    }
}

/// Sees every instruction before it runs, and returns false to stop there.
pub type Observer<'a, A> = dyn FnMut(&Step<A>) -> bool + 'a;

/// The simulated processors of up to `LANES` traces. Its methods take the program that it was made
/// for.
pub struct Machine<A: Architecture> {
    pub state: A::State,
    pub schedule: Schedule,
    lanes: usize,
    latest_fork: Option<u32>,
    pub(crate) level: Level,
}

fn first_schedule(program: &impl Architecture, lanes: usize) -> Schedule {
    let routine = program.routine();
    Schedule::new(Group::new(
        Mask::MAX >> (LANES - lanes),
        routine.pc,
        routine.sp,
    ))
}

impl<A: Architecture> Machine<A> {
    pub fn new(program: &A) -> Self {
        Self {
            state: program.new_state(),
            schedule: first_schedule(program, 1),
            lanes: 1,
            latest_fork: None,
            level: montleak_simd::level(),
        }
    }

    /// Starts anew, with one input row for each of 1 to `LANES` lanes.
    pub fn begin(&mut self, program: &A, rows: &[u8], lanes: usize) {
        program.begin(&mut self.state, rows, lanes);
        self.schedule = first_schedule(program, lanes);
        self.latest_fork = None;
        (self.lanes, self.level) = (lanes, montleak_simd::level());
    }

    /// Sends all lanes to a byte address, in cycle 0 and with the routine's stack pointer.
    pub fn restart(&mut self, program: &A, address: u32) {
        let (lanes, pc) = (Mask::MAX >> (LANES - self.lanes), program.pc_of(address));
        self.schedule = Schedule::new(Group::new(lanes, pc, program.routine().sp));
        self.latest_fork = None;
    }

    /// Goes on from where another machine of the same program stands.
    pub fn copy_from(&mut self, other: &Self) {
        A::copy_state(&other.state, &mut self.state);
        self.schedule.clone_from(&other.schedule);
        (self.lanes, self.latest_fork) = (other.lanes, other.latest_fork);
    }

    /// Each lane's cycle count, or `u64::MAX` if it has not returned yet.
    pub fn cycles(&self) -> &[u64] {
        &self.schedule.cycles[..self.lanes]
    }

    /// Runs until every lane has returned.
    pub fn finish(&mut self, program: &A, cancel: &AtomicBool) -> Result<(), Fault> {
        self.advance(program, &mut Unpowered, [u64::MAX; 2], cancel, None)?;
        program.run_after_trace(self, cancel)
    }

    /// Runs until every lane has returned or `observer` stops it.
    pub fn watch(
        &mut self,
        program: &A,
        cancel: &AtomicBool,
        observer: &mut Observer<A>,
    ) -> Result<(), Fault> {
        self.advance(
            program,
            &mut Unpowered,
            [u64::MAX; 2],
            cancel,
            Some(observer),
        )
    }

    /// Runs until every lane has returned or reached cycle `goal`. Lanes may run on past that to
    /// stay in step with others, but start no instruction at or after `horizon` (at least `goal`).
    pub fn advance<P: Probe>(
        &mut self,
        program: &A,
        probe: &mut P,
        [goal, horizon]: [u64; 2],
        cancel: &AtomicBool,
        mut observer: Option<&mut Observer<A>>,
    ) -> Result<(), Fault> {
        program.run_before_trace(self, cancel, None)?;
        let max_cycles = program.routine().max_cycles;
        while self.schedule.is_behind(goal) {
            let Some((group, rival)) = self.schedule.take(horizon) else {
                break;
            };
            let fault = |kind| {
                Err(Fault {
                    kind,
                    address: program.address_of(group.pc),
                })
            };
            let fastest = group.clock + group.spread;
            if cancel.load(Ordering::Relaxed) {
                return fault(Kind::Cancelled);
            }
            if fastest >= max_cycles {
                let slowest = each(group.mask)
                    .min_by_key(|&lane| std::cmp::Reverse(self.schedule.skew[lane]));
                return fault(Kind::Runaway(slowest.unwrap_or(0) as u32));
            }
            let room = horizon.min(max_cycles).saturating_sub(fastest);
            let limits = [group.clock + room.min(P::TURN), rival];
            let observer = observer.as_deref_mut();
            if !dispatch!(self.level, simd => self.turn(simd, program, probe, group, limits, observer))?
            {
                break;
            }
        }
        Ok(())
    }

    /// Runs one group until it reaches `last_cycle` or the rank of its `rival`, or its lanes
    /// diverge. False if the observer stopped it.
    #[inline(always)]
    fn turn<S: Simd, P: Probe>(
        &mut self,
        simd: S,
        program: &A,
        probe: &mut P,
        group: Group,
        [last_cycle, rival]: [u64; 2],
        mut observer: Option<&mut Observer<A>>,
    ) -> Result<bool, Fault> {
        probe.begin_turn(&group, group.mask.count_ones() as usize == self.lanes);
        let mut turn = Turn::new(simd, program, &mut self.state, probe, group);
        let (mut wanted, mut starts_turn) = (true, true);
        let mut address = program.address_of(group.pc);
        let flow = loop {
            let Some(instruction) = program.code().get(turn.group.pc as usize) else {
                return Err(Fault {
                    kind: Kind::WildJump(program.address_of(turn.group.pc)),
                    address,
                });
            };
            address = program.address_of(turn.group.pc);
            if let Some(observer) = &mut observer {
                let group = turn.group;
                wanted = observer(&Step {
                    instruction,
                    group: &group,
                    state: turn.state,
                    skew: &self.schedule.skew,
                    starts_turn: std::mem::take(&mut starts_turn),
                    latest_fork: self.latest_fork,
                    address,
                });
                if !wanted {
                    break Flow::Next;
                }
            }
            match A::execute(&mut turn, instruction) {
                Ok(Flow::Next) if observer.is_none() => {
                    A::run_ahead(&mut turn, [last_cycle, rival])
                }
                Ok(Flow::Next) => {}
                Ok(flow) => break flow,
                Err(kind) => return Err(Fault { kind, address }),
            }
            // A jump out of the program must fault in this turn, while its own address is known.
            let inside = (turn.group.pc as usize) < program.code().len();
            if inside && (turn.group.clock >= last_cycle || turn.group.rank() >= rival) {
                break Flow::Next;
            }
        };
        let group = turn.group;
        probe.end_turn(simd, &group, &self.schedule.skew);
        match flow {
            Flow::Next => self.schedule.put(&group, group.mask),
            Flow::Peripheral(access) => program
                .react(self, &group, access)
                .map_err(|kind| Fault { kind, address })?,
            Flow::Returned => self.schedule.finish(&group),
            Flow::Diverged { lanes, pc, cycles } => {
                self.latest_fork = Some(address);
                self.schedule.put(&group, !lanes);
                self.schedule.put(
                    &Group {
                        pc,
                        clock: group.clock + u64::from(cycles),
                        ..group
                    },
                    lanes,
                );
            }
            Flow::Delayed => {
                self.latest_fork = Some(address);
                self.schedule.put_delayed(group, A::delays(&self.state));
            }
            Flow::Disagreed(lanes) => {
                self.latest_fork = Some(address);
                self.schedule.put(&group, !lanes);
                self.schedule.put_first(&group, lanes);
            }
        }
        Ok(wanted)
    }
}
