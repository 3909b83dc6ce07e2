//! The buses that a power model sees, and the cycles in which values are on them.

use crate::lanewise::Lanes;
use crate::leakage::Source::{self, *};
use crate::row::Row;
use montleak_sim::core::lanes::{Mask, Word};
use montleak_sim::core::probe::Probe;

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

/// What an event counts as: each bit of a byte once, so that the bits' weights even out.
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
pub struct Latches([Row; BUSES]);

impl Latches {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Row::splat(0)))
    }

    pub fn reset(&mut self) {
        self.0.iter_mut().for_each(|bus| bus.fill(0));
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

pub struct Wires<'a, P> {
    /// The sources that have any weight, one bit each.
    modelled: u32,
    latches: &'a mut Latches,
    pub meter: Meter<'a, P>,
}

/// The power model, and the time of the current instruction.
pub struct Meter<'a, P> {
    pub probe: &'a mut P,
    /// The cycle in which the instruction starts.
    pub clock: u64,
    /// The instruction's cycles in every lane that runs it, unless there are `times`.
    pub cycles: u8,
    times: &'a mut Vec<(Mask, u8)>,
}

impl<'a, P: Probe> Wires<'a, P> {
    #[inline(always)]
    pub fn new(probe: &'a mut P, latches: &'a mut Latches, times: &'a mut Vec<(Mask, u8)>) -> Self {
        times.clear();
        Self {
            modelled: probe.words().map_or(0, |probe| probe.modelled()),
            latches,
            meter: Meter {
                probe,
                clock: 0,
                cycles: 0,
                times,
            },
        }
    }

    #[inline(always)]
    pub fn is_powered(&self) -> bool {
        P::POWERED && self.modelled != 0
    }

    #[inline(always)]
    pub fn models(&self, source: Source) -> bool {
        self.models_any([source])
    }

    #[inline(always)]
    pub fn models_any<const N: usize>(&self, sources: [Source; N]) -> bool {
        let bits = sources
            .iter()
            .fold(0, |bits, &source| bits | 1 << source as u32);
        P::POWERED && self.modelled & bits != 0
    }

    /// Counts the bits in which two values differ.
    #[inline(always)]
    pub fn count(&mut self, lanes: &Lanes, source: Source, when: When, values: [Word; 2]) {
        if self.models(source) {
            self.meter.count(lanes, source, when, values);
        }
    }

    /// Counts the bits that are set.
    #[inline(always)]
    pub fn weigh(&mut self, lanes: &Lanes, source: Source, when: When, value: Word) {
        self.count(lanes, source, when, [value, Word::Same(0)]);
    }

    /// Counts an event, `later` cycles after the instruction's first.
    #[inline]
    pub fn event(&mut self, lanes: &Lanes, source: Source, later: u8) {
        if self.models(source) {
            self.meter
                .count_in_cycle(lanes, source, later, [EVENT, 0].map(Word::Same));
        }
    }

    /// Puts a value on a bus.
    #[inline(always)]
    pub fn drive<'v>(&mut self, lanes: &Lanes, bus: Bus, when: When, value: impl Into<Word<'v>>) {
        let ((weight, distance), value) = (bus.sources(), value.into());
        if let Some(weight) = weight {
            self.weigh(lanes, weight, when, value);
        }
        if self.models(distance) {
            let latch = &mut self.latches.0[bus as usize];
            self.meter
                .count(lanes, distance, when, [value, latch.word()]);
            lanes.copy(latch, value);
        }
    }
}

impl<P: Probe> Meter<'_, P> {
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
    fn count(&mut self, lanes: &Lanes, source: Source, when: When, values: [Word; 2]) {
        let later = match when {
            When::First => 0,
            When::BeforeLast(back) if self.times.is_empty() => self.cycles.saturating_sub(back + 1),
            When::BeforeLast(back) => return self.count_unevenly(lanes, source, back, values),
        };
        self.count_in_cycle(lanes, source, later, values);
    }

    /// Counts in the cycle that comes `later` cycles after the instruction's first.
    #[inline(always)]
    fn count_in_cycle(&mut self, lanes: &Lanes, source: Source, later: u8, values: [Word; 2]) {
        let Some(probe) = self.probe.words() else {
            return;
        };
        let (source, cycle) = (source as usize, self.clock + u64::from(later));
        match values {
            [Word::Same(a), Word::Same(b)] if a == b => {}
            [Word::Same(a), Word::Same(b)] if lanes.whole => {
                probe.count_in_all(source, cycle, a ^ b)
            }
            _ => probe.count(lanes.level, source, cycle, lanes.mask, values),
        }
    }

    #[inline(never)]
    fn count_unevenly(&mut self, lanes: &Lanes, source: Source, back: u8, values: [Word; 2]) {
        for at in 0..self.times.len() {
            let (mask, cycles) = self.times[at];
            self.count_in_cycle(
                &lanes.only(mask),
                source,
                cycles.saturating_sub(back + 1),
                values,
            );
        }
    }
}
