//! Works out, without running them, what the sides of a branch may leave different.

use super::symbolic::{ALL_FLAGS, CLOBBERED, Linear, State, Value};
use crate::flags::flags_written;
use crate::flow::{Exit, it_in};
use crate::instruction::*;
use crate::program::Program;
use montleak_sim::core::graph::Graph;
use montleak_sim::core::taint::Sides;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

/// This deep in calls, and in recursion, a function is taken to follow the calling convention.
const DEEPEST: usize = 32;
/// So many of a branch's meetings get a walk of their own. The rest share one, which marks more.
const MOST_WALKS: usize = 8;
/// The most addresses that are kept for one store.
const MOST_TARGETS: usize = 8;

#[derive(Default)]
pub struct Differences {
    /// A bit for each register.
    pub registers: u64,
    pub flags: u32,
    /// What may be stored to, how many bytes, and whether the store goes on from there to other
    /// addresses. A store whose address cannot be worked out is missing.
    pub stores: Vec<(Linear, u32, bool)>,
}

/// The registers that one instruction loads or stores, from `address` up.
struct Move<Registers> {
    load: bool,
    address: Option<Linear>,
    size: u8,
    registers: Registers,
    /// It is a push or a pop.
    stacked: bool,
}

/// For each store, its bytes and the addresses that it was seen with. None is one that is not known.
type Stores = BTreeMap<u32, (u32, Vec<Option<Linear>>)>;

/// What a function does, in terms of the registers at its entry.
struct Summary {
    /// At its return. None if it does not return, or not with the stack as it found it.
    after: Option<State>,
    stores: Stores,
}

/// The summaries that have been worked out, by function. One that is being worked out is None.
#[derive(Default)]
pub struct Summaries(RefCell<HashMap<u32, Option<Rc<Summary>>>>);

struct Walk<'a> {
    program: &'a Program,
    summaries: &'a Summaries,
    /// How many calls lead from the branch to the code that is walked.
    depth: usize,
    stores: Stores,
    /// What holds on every path to a node. Unless `keeps_all`, only for those that a jump leads to.
    seen: HashMap<u32, State>,
    keeps_all: bool,
}

impl<'a> Walk<'a> {
    fn new(program: &'a Program, summaries: &'a Summaries, depth: usize) -> Self {
        Self {
            program,
            summaries,
            depth,
            stores: Stores::new(),
            seen: HashMap::new(),
            keeps_all: false,
        }
    }

    fn note_store(&mut self, node: u32, bytes: u32, address: Option<Linear>) {
        let (_, seen) = self.stores.entry(node).or_insert((bytes, Vec::new()));
        if seen.len() < MOST_TARGETS && !seen.contains(&address) {
            seen.push(address);
        }
    }

    fn transfer(
        &mut self,
        node: u32,
        state: &mut State,
        each: Move<impl Iterator<Item = Register>>,
    ) {
        let instruction = self.program.at(node);
        let mut bytes = 0;
        for register in each.registers {
            let address = each.address.map(|address| address.moved(bytes));
            bytes += u32::from(each.size);
            if each.load {
                let literal = address
                    .and_then(Linear::as_constant)
                    .filter(|at| each.size == 4 && at % 4 == 0);
                let value = match address {
                    Some(address) if each.stacked && each.size == 4 => {
                        *state.stack.get(&address).unwrap_or(&Value::Popped(address))
                    }
                    _ => Value::of(
                        literal
                            .and_then(|at| self.program.device.flash_word(at))
                            .map(Linear::constant),
                    ),
                };
                state.set(register, value);
            } else if let Some(address) = address {
                let pushed = each.stacked && each.size == 4;
                let value = if pushed {
                    state.get(instruction, register)
                } else {
                    Value::Unknown
                };
                state.overwrite(address, each.size.into(), value);
            }
        }
        if !each.load && !each.stacked {
            self.note_store(node, bytes, each.address);
        }
    }

    fn summary(&self, function: u32) -> Option<Rc<Summary>> {
        let known = &self.summaries.0;
        if self.depth == DEEPEST || known.borrow().contains_key(&function) {
            return known.borrow().get(&function)?.clone();
        }
        known.borrow_mut().insert(function, None);
        let (mut walk, sp) = (
            Walk::new(self.program, self.summaries, self.depth + 1),
            Linear::register(SP),
        );
        let after = walk.run(vec![(Some(function), State::at_branch())], [None; 2]);
        let after = after.filter(|after| after.registers[usize::from(SP)] == Value::Known(sp));
        // Its own frame is gone when it has returned.
        let in_frame =
            |address: &Linear| address.terms == sp.terms && (address.constant as i32) < 0;
        walk.stores
            .retain(|_, (_, seen)| !seen.iter().flatten().all(in_frame));
        let summary = Some(Rc::new(Summary {
            after,
            stores: walk.stores,
        }));
        known.borrow_mut().insert(function, summary.clone());
        summary
    }

    fn call(&mut self, node: u32, state: &mut State) {
        state.set(LR, Value::Unknown);
        let summary = self
            .program
            .callee(node)
            .and_then(|callee| self.summary(callee));
        for (&store, (bytes, seen)) in summary.iter().flat_map(|summary| &summary.stores) {
            for address in seen {
                let address = address.and_then(|address| state.substituted(address));
                address.inspect(|&address| state.overwrite(address, *bytes, Value::Unknown));
                self.note_store(store, *bytes, address);
            }
        }
        let Some(after) = summary.as_ref().and_then(|summary| summary.after.as_ref()) else {
            return state.clobber();
        };
        state.flags |= after.flags;
        state.registers = std::array::from_fn(|number| match after.registers[number] {
            Value::Known(same) if same == Linear::register(number as Register) => {
                state.registers[number]
            }
            value => Value::of(value.linear().and_then(|linear| state.substituted(linear))),
        });
    }

    /// Runs one instruction, whose condition holds.
    fn step(&mut self, node: u32, state: &mut State) {
        let instruction = self.program.at(node);
        match instruction.action {
            Action::Compute(compute) => {
                let sets = compute.flags == SetFlags::Always
                    || compute.flags == SetFlags::OutsideIt && it_in(node) == 0;
                state.flags |= flags_written(&compute, sets);
                state.compute(instruction, &compute);
            }
            Action::Transfer(each) => {
                let (base, offset) = (
                    state.get(instruction, each.base).linear(),
                    state.operand(instruction, each.offset).linear(),
                );
                let moved = base.zip(offset).and_then(|(base, offset)| {
                    base.plus(offset, if each.down { u32::MAX } else { 1 })
                });
                let registers = [each.register].into_iter().chain(each.second);
                let address = if each.index == Index::After {
                    base
                } else {
                    moved
                };
                let stacked = each.base == SP && each.index != Index::Offset;
                self.transfer(
                    node,
                    state,
                    Move {
                        load: each.load,
                        address,
                        size: each.size,
                        registers,
                        stacked,
                    },
                );
                each.status
                    .into_iter()
                    .for_each(|status| state.set(status, Value::Unknown));
                if each.index != Index::Offset {
                    state.set(each.base, Value::of(moved));
                }
            }
            Action::Multiple(each) => {
                let base = state.get(instruction, each.base).linear();
                let [address, moved] = [each.offset, each.write_back]
                    .map(|offset| base.map(|base| base.moved(offset as u32)));
                let stacked = each.base == SP && each.write_back != 0;
                self.transfer(
                    node,
                    state,
                    Move {
                        load: each.load,
                        address,
                        size: 4,
                        registers: each.each(),
                        stacked,
                    },
                );
                if each.write_back != 0 {
                    state.set(each.base, Value::of(moved));
                }
            }
            Action::Swap {
                loaded,
                stored,
                base,
                size,
            } => {
                let (address, registers) =
                    (state.get(instruction, base).linear(), [stored].into_iter());
                self.transfer(
                    node,
                    state,
                    Move {
                        load: false,
                        address,
                        size,
                        registers,
                        stacked: false,
                    },
                );
                state.set(loaded, Value::Unknown);
            }
            _ => {}
        }
        if instruction.role == Role::Call {
            self.call(node, state);
        }
    }

    /// The ways on from a node, each with its state. None is the way out of the function.
    fn ways(&mut self, node: u32, mut state: State) -> Vec<(Option<u32>, State)> {
        let (program, last) = (self.program, self.program.last_of_bundle(node));
        let skipped = program.may_fall_through(node).then(|| state.clone());
        program
            .bundle(node)
            .for_each(|node| self.step(node, &mut state));
        let next = |state| program.after(last).map(|next| (Some(next), state));
        let mut ways = match program.exit(last) {
            Exit::Next => {
                skipped.inspect(|skipped| state.join(skipped));
                return Vec::from_iter(next(state));
            }
            Exit::To(targets) => {
                Vec::from_iter(targets.into_iter().map(|to| (Some(to), state.clone())))
            }
            Exit::Return => vec![(None, state)],
            Exit::Unknown => {
                state.clobber();
                state.set(SP, Value::Unknown);
                vec![(None, state)]
            }
        };
        ways.extend(skipped.and_then(next));
        ways
    }

    /// What holds on every path from those in `queue` to the goal, or out of the function if there
    /// is none. Paths that come to the fence first are dropped.
    fn run(
        &mut self,
        mut queue: Vec<(Option<u32>, State)>,
        [goal, fence]: [Option<u32>; 2],
    ) -> Option<State> {
        let mut result = None::<State>;
        // Whether the last in the queue is the only way on from the instruction before it in memory.
        let mut straight = false;
        while let Some((node, mut state)) = queue.pop() {
            let is_head = !std::mem::take(&mut straight) || self.keeps_all;
            if node == goal {
                result.get_or_insert_with(|| state.clone()).join(&state);
            }
            let Some(node) = node.filter(|_| node != goal && node != fence) else {
                continue;
            };
            if is_head {
                if let Some(before) = self.seen.get(&node) {
                    state.join(before);
                    if state == *before {
                        continue;
                    }
                }
                self.seen.insert(node, state.clone());
            }
            let ways = self.ways(node, state);
            straight = matches!(ways[..], [(next, _)] if next == self.program.after(node));
            queue.extend(ways);
        }
        result
    }

    /// As `run`, from a branch.
    fn run_sides(&mut self, branch: u32, stops: [Option<u32>; 2]) -> Option<State> {
        let starts = self.ways(branch, State::at_branch());
        self.run(starts, stops)
    }

    /// `state` is what holds where the paths meet, if any do.
    fn differences(&self, state: Option<&State>) -> Differences {
        let Some(state) = state else {
            return Differences::default();
        };
        let unknown = (0..REGISTERS).filter(|&number| state.registers[number] == Value::Unknown);
        let stores = self.stores.values().flat_map(|(bytes, seen)| {
            seen.iter()
                .flatten()
                .map(|&address| (address, *bytes, seen.len() > 1))
        });
        Differences {
            registers: unknown.fold(0, |bits, number| bits | 1 << number),
            flags: state.flags,
            stores: stores.collect(),
        }
    }
}

pub fn of_branch(program: &Program, summaries: &Summaries, branch: u32) -> Sides<Differences> {
    let (rejoin, walks, shared) = (program.rejoin(branch), Cell::new(0), OnceCell::new());
    let differences = |stops: [Option<u32>; 2]| {
        let mut walk = Walk::new(program, summaries, 0);
        match stops {
            [Some(goal), _]
                if Some(goal) != rejoin && walks.replace(walks.get() + 1) >= MOST_WALKS =>
            {
                let walk = shared.get_or_init(|| {
                    walk.keeps_all = true;
                    walk.run_sides(branch, [rejoin, None]);
                    walk
                });
                walk.differences(walk.seen.get(&goal))
            }
            _ => {
                let state = walk.run_sides(branch, stops);
                walk.differences(state.as_ref())
            }
        }
    };
    let plain = |node| program.at(node).role != Role::Call;
    let mut sides = Sides::of_branch(program, branch, plain, differences);
    sides.brief &= plain(branch);
    sides
}

/// For a jump or a call to a secret address, whose targets are not known.
pub fn unknown(rejoin: Option<u32>) -> Sides<Differences> {
    Sides::unknown(
        rejoin,
        Differences {
            registers: CLOBBERED,
            flags: ALL_FLAGS,
            stores: Vec::new(),
        },
    )
}
