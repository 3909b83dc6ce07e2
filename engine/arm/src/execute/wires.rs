//! The buses that a power model sees, and the cycles in which values are on them.

use crate::lanewise::Lanes;
use crate::leakage::Source::{self, *};
use crate::row::Row;
use fearless_simd::Level;
use montleak_sim::core::lanes::Mask;
use montleak_sim::core::probe::WordProbe;

/// Each holds its last value until the next is put on it.
#[derive(Clone, Copy)]
pub enum Bus {
    OperandA,
    OperandB,
    OperandC,
    Result,
    MultiplierLow,
    MultiplierHigh,
    Address,
    Load,
    Store,
    Data,
}

const EVENT: u32 = 0xFF;
const BUSES: usize = Bus::Data as usize + 1;

impl Bus {
    /// The sources that count its weight, if any does, and its distance.
    #[inline(always)]
    fn sources(self) -> (Option<Source>, Source) {
        match self {
            Self::OperandA => (Some(OperandAWeight), OperandADistance),
            Self::OperandB => (Some(OperandBWeight), OperandBDistance),
            Self::OperandC => (Some(OperandCWeight), OperandCDistance),
            Self::Result => (Some(ResultWeight), ResultDistance),
            Self::MultiplierLow | Self::MultiplierHigh => {
                (Some(MultiplierWeight), MultiplierDistance)
            }
            Self::Address => (None, AddressBusDistance),
            Self::Load => (None, LoadBusDistance),
            Self::Store => (Some(StoreWeight), StoreBusDistance),
            Self::Data => (None, DataBusDistance),
        }
    }
}

/// The value on each bus, which is zero when a trace starts.
#[derive(Clone)]
pub struct Latches {
    buses: [Row; BUSES],
    zero: Row,
    /// What an event counts as: each bit of a byte once, so that the bits' weights even out.
    event: Row,
}

impl Latches {
    pub fn new() -> Self {
        Self {
            buses: std::array::from_fn(|_| Row::splat(0)),
            zero: Row::splat(0),
            event: Row::splat(EVENT),
        }
    }

    pub fn reset(&mut self) {
        self.buses.iter_mut().for_each(|bus| bus.fill(0));
    }
}

/// A cycle of the current instruction.
#[derive(Clone, Copy)]
pub enum When {
    First,
    /// This many before each lane's last, not counting a refill, and no earlier than the first.
    BeforeLast(u8),
}

impl When {
    pub const LAST: Self = Self::BeforeLast(0);
}

pub struct Wires<'a, 'p> {
    modelled: u32,
    latches: &'a mut Latches,
    pub meter: Meter<'a, 'p>,
}

/// The power model, and the time of the current instruction.
pub struct Meter<'a, 'p> {
    probe: Option<&'a mut (dyn WordProbe + 'p)>,
    clock: u64,
    /// The instruction's cycles in every lane that runs it, unless there are `times`.
    pub cycles: u8,
    times: &'a mut Vec<(Mask, u8)>,
}

impl<'a, 'p> Wires<'a, 'p> {
    #[inline]
    pub fn new(
        probe: Option<&'a mut (dyn WordProbe + 'p)>,
        latches: &'a mut Latches,
        times: &'a mut Vec<(Mask, u8)>,
        clock: u64,
        cycles: u8,
    ) -> Self {
        times.clear();
        let modelled = probe.as_ref().map_or(0, |probe| probe.modelled());
        Self {
            modelled,
            latches,
            meter: Meter {
                probe,
                clock,
                cycles,
                times,
            },
        }
    }

    #[inline(always)]
    pub fn is_powered(&self) -> bool {
        self.modelled != 0
    }

    #[inline(always)]
    pub fn models(&self, source: Source) -> bool {
        self.modelled >> source as u32 & 1 == 1
    }

    /// Counts the bits in which two values differ.
    #[inline(always)]
    pub fn count(&mut self, lanes: &Lanes, source: Source, when: When, values: [&Row; 2]) {
        if self.models(source) {
            self.meter.count(lanes, source, when, values);
        }
    }

    /// Counts the bits that are set.
    #[inline(always)]
    pub fn weigh(&mut self, lanes: &Lanes, source: Source, when: When, value: &Row) {
        if self.models(source) {
            self.meter
                .count(lanes, source, when, [value, &self.latches.zero]);
        }
    }

    /// Counts an event, `later` cycles after the instruction's first. `whole` is as in `Lanes`.
    #[inline]
    pub fn event(&mut self, level: Level, lanes: Mask, whole: bool, source: Source, later: u8) {
        let (true, Some(probe)) = (self.models(source), &mut self.meter.probe) else {
            return;
        };
        let cycle = self.meter.clock + u64::from(later);
        if whole {
            return probe.count_in_all(source as usize, cycle, EVENT);
        }
        let values = [&*self.latches.event, &self.latches.zero];
        probe.count(level, source as usize, cycle, lanes, values);
    }

    /// Puts a value on a bus.
    #[inline(always)]
    pub fn drive(&mut self, lanes: &Lanes, bus: Bus, when: When, value: &Row) {
        let (weight, distance) = bus.sources();
        if let Some(weight) = weight {
            self.weigh(lanes, weight, when, value);
        }
        if self.models(distance) {
            let latch = &mut self.latches.buses[bus as usize];
            self.meter.count(lanes, distance, when, [value, latch]);
            lanes.copy(latch, value);
        }
    }
}

impl Meter<'_, '_> {
    /// Adds to each lane's cycles, once in an instruction.
    pub fn lengthen(&mut self, lanes: &Lanes, extra: &Row) {
        let mut left = *lanes;
        while left.mask != 0 {
            let value = left.first(extra);
            let (same, cycles) = (left.holding(extra, value), self.cycles + value as u8);
            if same == lanes.mask {
                return self.cycles = cycles;
            }
            self.times.push((same, cycles));
            left = left.only(left.mask & !same);
        }
    }

    /// Whether the lanes that ran the instruction and those that skipped it, in one cycle, take
    /// different times. If so, `times` has them all.
    #[inline]
    pub fn is_uneven(&mut self, ran: Mask, skipped: Mask) -> bool {
        if self.times.is_empty() {
            if skipped == 0 || self.cycles == 1 {
                return false;
            }
            self.times.push((ran, self.cycles));
        }
        if skipped != 0 {
            self.times.push((skipped, 1));
        }
        true
    }

    #[inline(always)]
    fn count(&mut self, lanes: &Lanes, source: Source, when: When, [a, b]: [&Row; 2]) {
        let back = match when {
            When::First => self.cycles,
            When::BeforeLast(back) if self.times.is_empty() => back,
            When::BeforeLast(back) => return self.count_unevenly(lanes, source, back, [a, b]),
        };
        let cycle = self.clock + u64::from(self.cycles.saturating_sub(back + 1));
        let Some(probe) = &mut self.probe else { return };
        match (a.same(), b.same()) {
            (Some(a), Some(b)) if a == b => {}
            (Some(a), Some(b)) if lanes.whole => probe.count_in_all(source as usize, cycle, a ^ b),
            _ => probe.count(lanes.level, source as usize, cycle, lanes.mask, [a, b]),
        }
    }

    fn count_unevenly(&mut self, lanes: &Lanes, source: Source, back: u8, [a, b]: [&Row; 2]) {
        let Some(probe) = &mut self.probe else { return };
        for &(mask, cycles) in self.times.iter() {
            let cycle = self.clock + u64::from(cycles.saturating_sub(back + 1));
            probe.count(lanes.level, source as usize, cycle, mask, [a, b]);
        }
    }
}
