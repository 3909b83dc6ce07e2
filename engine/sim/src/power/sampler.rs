//! From activity to ADC codes: noise, the pulse filter and the converter, for up to `LANES` traces.

use super::activity::{Activity, Row};
use super::coupling::HighPass;
use super::noise::Noise;
use super::recording::{Column, Measurement, PULSE_CYCLES, Scope, Window};
use super::weights::UNIT;
use crate::core::lanes::Aligned;
use fearless_simd::{Level, dispatch, f32x16, i16x32, i32x16, prelude::*};
use montleak_simd::LANES;
use std::sync::Arc;

/// The activity of the cycles that a sampler takes next.
pub enum Feed<'a> {
    /// Each lane has its own, which is complete before cycle `end`.
    Lanes {
        activity: &'a mut Activity,
        end: u64,
    },
    /// All lanes have the same: one value for each cycle from `first`.
    Shared { activity: &'a [i32], first: u64 },
}

pub struct Sampler {
    scope: Arc<Scope>,
    window: Window,
    noise: Noise,
    high_pass: Option<Box<HighPass>>,
    /// The noise of one pair of cycles, and which.
    drawn: (u64, [Aligned<f32>; 2]),
    /// Activity with noise of the latest cycles.
    history: Box<[Aligned<f32>; PULSE_CYCLES]>,
    /// The first cycle that is not in `history`. It starts before 0 for a window at the very start.
    cycle: i64,
    /// The next sample.
    pub sample: u64,
}

impl Sampler {
    /// `traces` has each lane's number within the batch.
    pub fn new(how: &Measurement, traces: impl Iterator<Item = usize>) -> Self {
        let numbers = traces.map(|trace| how.first_trace + trace as u64);
        Self {
            scope: how.scope.clone(),
            window: how.window,
            noise: Noise::new(how.noise_key, numbers),
            high_pass: how.scope.coupling.map(HighPass::new).map(Box::new),
            drawn: (u64::MAX, [Aligned::splat(0.0); 2]),
            history: Box::new([Aligned::splat(0.0); PULSE_CYCLES]),
            cycle: how.cycles().start,
            sample: 0,
        }
    }

    /// Makes the next samples of the first `lanes` lanes, one in each column, as far as `feed`
    /// reaches. Returns their number.
    #[inline(never)]
    pub fn fill(
        &mut self,
        level: Level,
        lanes: usize,
        feed: Feed,
        columns: &mut [Column],
    ) -> usize {
        let first = self.sample;
        dispatch!(level, simd => self.fill_with(simd, lanes, feed, columns));
        (self.sample - first) as usize
    }

    #[inline(always)]
    fn fill_with<S: Simd>(
        &mut self,
        simd: S,
        lanes: usize,
        mut feed: Feed,
        columns: &mut [Column],
    ) {
        let scope = self.scope.clone();
        let (per_cycle, taps) = (scope.pulses.len() as u64, scope.pulses[0].len() as i64);
        let end = match feed {
            Feed::Lanes { end, .. } => end,
            Feed::Shared { activity, first } => first + activity.len() as u64,
        };
        for column in columns {
            let position = self.window.offset + self.sample * self.window.step;
            let cycle = (position >> per_cycle.trailing_zeros()) as i64;
            while self.cycle <= cycle {
                if self.cycle >= end as i64 {
                    return;
                }
                let needed = self.cycle + taps > cycle || self.high_pass.is_some();
                self.push_cycle(simd, lanes, &mut feed, needed, scope.noise);
                if let Some(filter) = self.high_pass.as_mut().filter(|_| self.cycle >= 0) {
                    filter.apply(&mut self.history[self.cycle as usize % PULSE_CYCLES]);
                }
                self.cycle += 1;
            }
            let pulse = &scope.pulses[(position & (per_cycle - 1)) as usize];
            // As many lanes at once as leave their sums in registers.
            if S::f32s::LEN == 16 && lanes > 64 {
                self.convert::<S, 8>(simd, &scope, pulse, cycle, column);
            } else {
                let column = &mut column[..lanes.next_multiple_of(64)];
                self.convert::<S, 4>(simd, &scope, pulse, cycle, column);
            }
            self.sample += 1;
        }
    }

    /// Moves the next cycle's activity into `history`, with its noise, if a sample will need it.
    #[inline(always)]
    fn push_cycle<S: Simd>(
        &mut self,
        simd: S,
        lanes: usize,
        feed: &mut Feed,
        needed: bool,
        sigma: f32,
    ) {
        let shifted = (self.cycle + PULSE_CYCLES as i64) as u64;
        if needed && sigma != 0.0 && self.drawn.0 != shifted / 2 {
            self.drawn.0 = shifted / 2;
            self.noise.fill(simd, shifted / 2, lanes, &mut self.drawn.1);
        }
        let (row, shared): (Option<&mut Row>, _) = match feed {
            _ if self.cycle < 0 => (None, 0),
            Feed::Shared { activity, first } => {
                (None, activity[(self.cycle as u64 - *first) as usize])
            }
            Feed::Lanes { activity, .. } => {
                let (row, shared) = activity.take();
                (Some(row), shared)
            }
        };
        let noise = self.drawn.1[shifted as usize % 2].0.chunks_exact(16);
        let noisy = &mut self.history[shifted as usize % PULSE_CYCLES].0;
        let both = noise.zip(noisy.chunks_exact_mut(16));
        let Some(row) = row else {
            let activity = f32x16::splat(simd, shared as f32 * (1.0 / UNIT));
            for (noise, noisy) in both {
                (activity + f32x16::from_slice(simd, noise) * sigma).store_slice(noisy);
            }
            return;
        };
        for (row, (noise, noisy)) in row.0.chunks_exact_mut(16).zip(both) {
            let activity: f32x16<S> = (i32x16::from_slice(simd, row) + shared).to_float();
            i32x16::splat(simd, 0).store_slice(row);
            (activity * (1.0 / UNIT) + f32x16::from_slice(simd, noise) * sigma).store_slice(noisy);
        }
    }

    /// Filters the cycles up to `cycle`, and rounds to the ADC's codes, `N` vectors at a time.
    #[inline(always)]
    fn convert<S: Simd, const N: usize>(
        &self,
        simd: S,
        scope: &Scope,
        pulse: &[f32],
        cycle: i64,
        column: &mut [i16],
    ) {
        let top = i16x32::splat(simd, (1 << scope.adc_bits) - 1);
        for (at, codes) in column.chunks_exact_mut(16 * N).enumerate() {
            let mut sums = [f32x16::splat(simd, scope.rest + 0.5); N];
            for (ago, &tap) in pulse.iter().enumerate() {
                let row = &self.history[(cycle as usize).wrapping_sub(ago) % PULSE_CYCLES].0;
                for (sum, noisy) in sums
                    .iter_mut()
                    .zip(row[at * 16 * N % LANES..][..16 * N].chunks_exact(16))
                {
                    *sum += f32x16::from_slice(simd, noisy) * tap;
                }
            }
            for (sums, codes) in sums.chunks_exact(2).zip(codes.chunks_exact_mut(32)) {
                // A profile's limits keep every sum far inside 32 bits.
                let (low, high): (i32x16<S>, i32x16<S>) = (sums[0].to_int(), sums[1].to_int());
                low.saturating_narrow(high)
                    .max(0)
                    .min(top)
                    .store_slice(codes);
            }
        }
    }
}
