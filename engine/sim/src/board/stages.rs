//! Whole boards in lock step, each with a UART and a trigger pin.
//!
//! All lanes read their request, and stop as their trigger rises. The trace runs from there, with
//! the clock at 0, until the trigger falls. Then they send their replies.

use crate::core::Architecture;
use crate::core::fault::{Fault, Kind};
use crate::core::lanes::{Mask, each};
use crate::core::machine::{Machine, Observer};
use crate::core::probe::Unpowered;
use crate::core::schedule::{Group, Schedule};
use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;

/// Firmware that finds no byte this often in a row, and does nothing else with its pins, is
/// waiting.
const IDLE_POLLS: u8 = 8;

/// An architecture whose programs can be whole board images.
pub trait OnBoard: Architecture {
    /// What a chip's peripherals remember that no register shows.
    type Hidden: Clone + Default + Send + Sync;
    /// One lane's registers and memory.
    type Snapshot: Send + Sync;

    fn boards(state: &mut Self::State) -> &mut Boards<Self::Hidden>;

    /// None if the program is a call, and no board image.
    fn exchange(&self) -> Option<&Exchange<Self::Hidden>>;

    /// Shows a lane's next byte of input, if there is one, in the UART's registers.
    fn show_input(&self, state: &mut Self::State, lane: usize);

    /// A byte of the first lane's memory or peripherals, if the address has one.
    fn peek(&self, state: &Self::State, address: u32) -> Option<u8>;

    /// The first lane.
    fn snapshot(state: &Self::State, sp: u32) -> Self::Snapshot;

    fn state_from(&self, snapshot: &Self::Snapshot) -> Self::State;

    /// This image as a program whose every trace starts from `start`, at the byte address `entry`.
    /// The sizes are those of an input and an output row.
    fn resumed(
        &self,
        start: Self::Snapshot,
        entry: u32,
        exchange: Exchange<Self::Hidden>,
        sizes: [usize; 2],
        max_cycles: u64,
    ) -> Self;
}

/// One request and its reply: how the peripherals start, and which trigger pulse is the trace.
#[derive(Default)]
pub struct Exchange<H> {
    pub peripherals: Peripherals<H>,
    /// The trigger counts once no more than this many bytes of input are left.
    pub armed_with: usize,
}

/// What can be seen from outside: an edge of the trigger, or firmware that waits for input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Rose,
    Fell,
    Waits,
}

/// The state of one lane's peripherals beyond what their registers hold. The UART takes no time.
#[derive(Clone, Default)]
pub struct Peripherals<H> {
    pub input: VecDeque<u8>,
    pub sent: Vec<u8>,
    pub trigger: bool,
    pub hidden: H,
    polls: u8,
}

impl<H> Peripherals<H> {
    /// The firmware has looked for a byte, and found none.
    pub fn polled(&mut self) -> Option<Event> {
        self.polls = (self.polls + 1) % IDLE_POLLS;
        (self.polls == 0).then_some(Event::Waits)
    }

    /// The firmware has read or written the UART's data.
    pub fn used_uart(&mut self) {
        self.polls = 0;
    }

    pub fn drive_trigger(&mut self, high: bool) -> Option<Event> {
        (high != self.trigger).then(|| {
            (self.trigger, self.polls) = (high, 0);
            if high { Event::Rose } else { Event::Fell }
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stage {
    /// The input is queued, and nothing has run.
    Queued,
    /// Until the trigger rises, or while `Call::before` runs.
    Request,
    /// Until the trigger falls.
    Trace,
    /// Until the firmware waits for input again. A routine without a board runs in this stage.
    #[default]
    Reply,
    /// A single board, which stops at every event.
    Stepped,
}

/// The peripherals of every lane, and the stage that they are in.
#[derive(Clone, Default)]
pub struct Boards<H> {
    pub stage: Stage,
    pub lanes: Vec<Peripherals<H>>,
    /// The lanes that have come to the end of this stage.
    pub stopped: Vec<(Group, Event)>,
}

impl<H> Boards<H> {
    /// What each lane has sent, cut or padded with zeros to `width`.
    pub fn replies(&self, rows: &mut [u8], width: usize) {
        for (lane, row) in self.lanes.iter().zip(rows.chunks_exact_mut(width.max(1))) {
            let count = lane.sent.len().min(width);
            row[..count].copy_from_slice(&lane.sent[..count]);
        }
    }
}

/// Queues a row of input at each lane's UART.
pub fn queue_input<A: OnBoard>(
    program: &A,
    state: &mut A::State,
    exchange: &Exchange<A::Hidden>,
    rows: &[u8],
    lanes: usize,
) {
    *A::boards(state) = Boards {
        stage: Stage::Queued,
        lanes: vec![exchange.peripherals.clone(); lanes],
        stopped: Vec::new(),
    };
    let width = program.routine().input_bytes;
    for lane in 0..lanes {
        let input = &mut A::boards(state).lanes[lane].input;
        input.extend(&rows[lane * width..][..width]);
        program.show_input(state, lane);
    }
}

/// Lets each lane's peripherals react to an access, and queues the lanes that go on in this stage.
/// `in_lane` gets the lane, and the cycle in which its next instruction starts.
#[cold]
#[inline(never)]
pub fn react<A: OnBoard>(
    machine: &mut Machine<A>,
    program: &A,
    group: &Group,
    in_lane: impl Fn(&mut A::State, usize, u64) -> Option<Event>,
) -> Result<(), Kind> {
    let mut stopping = None;
    let mut mask: Mask = 0;
    for (lane, exchange) in each(group.mask).zip(program.exchange().into_iter().cycle()) {
        let clock = group.clock + machine.schedule.skew[lane];
        let Some(event) = in_lane(&mut machine.state, lane, clock) else {
            continue;
        };
        let boards = A::boards(&mut machine.state);
        let armed = boards.lanes[lane].input.len() <= exchange.armed_with;
        match (boards.stage, event) {
            (Stage::Request, Event::Rose) if armed => {}
            (Stage::Request, Event::Waits) => return Err(Kind::NoTrigger),
            (Stage::Request, _) => continue,
            (Stage::Trace, Event::Waits) => return Err(Kind::TriggerStuck),
            (Stage::Reply, Event::Rose) => return Err(Kind::SecondTrigger),
            _ => {}
        }
        (stopping, mask) = (Some(event), mask | 1 << lane);
    }
    if let Some(event) = stopping {
        let (stopped, boards) = (Group { mask, ..*group }, A::boards(&mut machine.state));
        if boards.stage == Stage::Trace {
            machine.schedule.finish(&stopped);
        }
        boards.stopped.push((stopped, event));
    }
    if mask != group.mask {
        machine.schedule.put(group, !mask);
    }
    Ok(())
}

/// The group as it stands, with the clock of every lane at 0.
pub fn from_cycle_0(group: Group) -> Group {
    Group {
        clock: 0,
        spread: 0,
        ..group
    }
}

/// Starts the stopped lanes again, all in cycle 0.
fn enter<A: OnBoard>(machine: &mut Machine<A>, stage: Stage) {
    let (cycles, boards) = (machine.schedule.cycles, A::boards(&mut machine.state));
    boards.stage = stage;
    let mut groups = boards.stopped.drain(..).map(|each| from_cycle_0(each.0));
    if let Some(first) = groups.next() {
        machine.schedule = Schedule::new(first);
        groups.for_each(|group| machine.schedule.put(&group, group.mask));
        machine.schedule.cycles = cycles;
    }
}

/// Runs until every lane's trigger has risen.
#[cold]
#[inline(never)]
pub fn run_to_trigger<A: OnBoard>(
    machine: &mut Machine<A>,
    program: &A,
    cancel: &AtomicBool,
    observer: Option<&mut Observer<A>>,
) -> Result<(), Fault> {
    A::boards(&mut machine.state).stage = Stage::Request;
    machine.advance(program, &mut Unpowered, [u64::MAX; 2], cancel, observer)?;
    enter(machine, Stage::Trace);
    Ok(())
}

/// After a board's trace, runs until every lane waits for input. A call has nothing left to run.
pub fn run_to_reply<A: OnBoard>(
    machine: &mut Machine<A>,
    program: &A,
    cancel: &AtomicBool,
) -> Result<(), Fault> {
    if A::boards(&mut machine.state).stage != Stage::Trace {
        return Ok(());
    }
    enter(machine, Stage::Reply);
    machine.advance(program, &mut Unpowered, [u64::MAX; 2], cancel, None)
}
