//! Which lanes run next. Lanes that branch apart form groups, and groups that meet join again.

use super::lanes::{Bytes, Mask, each};
use montleak_simd::LANES;

/// Lanes that stand at the same instruction with the same stack pointer.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub mask: Mask,
    /// An index into the decoded program.
    pub pc: u32,
    pub sp: u32,
    /// The open calls that have left no return address on the stack. It only orders the groups.
    pub depth: u32,
    /// What else an architecture carries from one instruction to the next, such as the state of its
    /// pipeline. Groups join only where it is equal.
    pub context: u32,
    /// Cycles done by the group's slowest lane.
    pub clock: u64,
    /// How far its fastest lane is ahead of that.
    pub spread: u64,
}

impl Group {
    /// Lanes that start together, in cycle 0.
    pub fn new(mask: Mask, pc: u32, sp: u32) -> Self {
        Self {
            mask,
            pc,
            sp,
            depth: 0,
            context: 0,
            clock: 0,
            spread: 0,
        }
    }

    /// The group of lowest rank runs first: the deepest stack, then the lowest address. Two paths
    /// usually join at an address above both, so the group that gets there first waits for the
    /// other.
    #[inline(always)]
    pub fn rank(&self) -> u64 {
        u64::from(self.sp.wrapping_sub(self.depth)) << 32 | u64::from(self.pc)
    }

    /// The program counter from which the group has at least `rank`, while its stack pointer stays.
    #[inline(always)]
    pub fn pc_at_rank(&self, rank: u64) -> u64 {
        rank.saturating_sub(self.rank() - u64::from(self.pc))
    }

    fn can_join(&self, other: &Self) -> bool {
        (self.rank(), self.sp, self.context) == (other.rank(), other.sp, other.context)
    }
}

/// The groups that wait for a turn, and each lane's own clock.
#[derive(Clone)]
pub struct Schedule {
    /// By falling rank, so the next to run is at the end.
    waiting: Vec<Group>,
    /// Runs one instruction before anything else, without joining others.
    first: Option<Group>,
    /// How far each lane is ahead of its group's clock.
    pub skew: [u64; LANES],
    /// Each lane's cycle count once it has returned, and `u64::MAX` until then.
    pub cycles: [u64; LANES],
}

impl Schedule {
    pub fn new(first: Group) -> Self {
        Self {
            waiting: vec![first],
            first: None,
            skew: [0; LANES],
            cycles: [u64::MAX; LANES],
        }
    }

    /// Whether a lane has neither returned nor reached cycle `goal`.
    pub fn is_behind(&self, goal: u64) -> bool {
        let mut groups = self.waiting.iter().chain(&self.first);
        groups.any(|group| group.clock < goal)
    }

    /// Recomputes a group's `clock` and `spread` after lanes have left it.
    fn recompute_clock(&mut self, group: &mut Group) {
        let (mut least, mut most) = (u64::MAX, 0);
        for lane in each(group.mask) {
            (least, most) = (least.min(self.skew[lane]), most.max(self.skew[lane]));
        }
        if least > 0 {
            each(group.mask).for_each(|lane| self.skew[lane] -= least);
        }
        (group.clock, group.spread) = (group.clock + least, most - least);
    }

    /// The lanes of `group` that are in `mask`, as a group of their own.
    fn part(&mut self, group: &Group, mask: Mask) -> Group {
        let mut part = Group {
            mask: group.mask & mask,
            ..*group
        };
        if group.spread > 0 && part.mask != group.mask {
            self.recompute_clock(&mut part);
        }
        part
    }

    /// Queues the lanes of `group` that are in `mask`, of which there is at least one.
    pub fn put(&mut self, group: &Group, mask: Mask) {
        let part = self.part(group, mask);
        let later = self
            .waiting
            .iter()
            .rposition(|other| other.rank() >= part.rank());
        self.waiting.insert(later.map_or(0, |at| at + 1), part);
    }

    /// Queues a group whose lanes have each taken `delays` cycles more than its clock counts.
    pub fn put_delayed(&mut self, mut group: Group, delays: &Bytes) {
        each(group.mask).for_each(|lane| self.skew[lane] += u64::from(delays.0[lane]));
        self.recompute_clock(&mut group);
        self.put(&group, group.mask);
    }

    /// Like `put`, but these lanes take the next turn, of one instruction, by themselves.
    pub fn put_first(&mut self, group: &Group, mask: Mask) {
        self.first = Some(self.part(group, mask));
    }

    fn join(&mut self, one: Group, other: Group) -> Group {
        let (early, late) = if one.clock <= other.clock {
            (one, other)
        } else {
            (other, one)
        };
        let gap = late.clock - early.clock;
        if gap > 0 {
            each(late.mask).for_each(|lane| self.skew[lane] += gap);
        }
        Group {
            mask: early.mask | late.mask,
            spread: early.spread.max(gap + late.spread),
            ..early
        }
    }

    /// Takes out the group to run next, and gives the rank at which it must yield to another.
    /// Lanes at or past cycle `horizon` stay behind.
    pub fn take(&mut self, horizon: u64) -> Option<(Group, u64)> {
        if let Some(group) = self.first.take() {
            return Some((group, 0));
        }
        let best = |waiting: &[Group]| waiting.iter().rposition(|group| group.clock < horizon);
        let mut group = self.waiting.remove(best(&self.waiting)?);
        let rival = loop {
            match best(&self.waiting).map(|at| (self.waiting[at].rank(), at)) {
                Some((_, at)) if group.can_join(&self.waiting[at]) => {
                    let other = self.waiting.remove(at);
                    group = self.join(group, other);
                }
                next => break next.map_or(u64::MAX, |(rank, _)| rank),
            }
        };
        if group.clock + group.spread >= horizon {
            let ahead = each(group.mask).filter(|&lane| group.clock + self.skew[lane] >= horizon);
            let ahead = ahead.fold(0, |mask: Mask, lane| mask | 1 << lane);
            self.put(&group, ahead);
            group = self.part(&group, !ahead);
        }
        Some((group, rival))
    }

    /// Records the cycle counts of lanes that have returned.
    pub fn finish(&mut self, group: &Group) {
        for lane in each(group.mask) {
            self.cycles[lane] = group.clock + self.skew[lane];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(mask: Mask, pc: u32, sp: u32, clock: u64) -> Group {
        Group {
            clock,
            ..Group::new(mask, pc, sp)
        }
    }

    #[test]
    fn the_deepest_stack_runs_first_and_then_the_lowest_address() {
        let mut schedule = Schedule::new(group(1, 5, 100, 0));
        schedule.put(&group(2, 9, 98, 0), 2);
        schedule.put(&group(4, 3, 100, 0), 4);
        let order = std::iter::from_fn(|| schedule.take(u64::MAX));
        assert_eq!(
            Vec::from_iter(order.map(|(group, _)| group.mask)),
            [2, 4, 1]
        );
    }

    #[test]
    fn groups_that_meet_join_and_each_lane_keeps_its_clock() {
        let mut schedule = Schedule::new(group(1, 5, 100, 17));
        schedule.put(&group(1 << 127, 5, 100, 10), Mask::MAX);
        let (joined, _) = schedule.take(u64::MAX).unwrap();
        assert_eq!(
            (joined.mask, joined.clock, joined.spread),
            (1 << 127 | 1, 10, 7)
        );
        schedule.finish(&joined);
        assert_eq!((schedule.cycles[0], schedule.cycles[127]), (17, 10));

        // A horizon between their clocks splits them again.
        schedule.put(&joined, joined.mask);
        assert_eq!(schedule.take(15).unwrap().0.mask, 1 << 127);
        assert!(schedule.take(15).is_none());
        assert_eq!(schedule.take(18).unwrap().0.clock, 17);
    }
}
