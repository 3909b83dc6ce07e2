//! Gaussian noise as a function of (key, trace, cycle), by the Box-Muller transform.
//!
//! Only +, −, × and √ are used, each rounded by itself, so every SIMD path gives the same bits. The
//! polynomials are minimax fits, right to 6e-4, and the radius reaches 6.55 standard deviations.

use crate::core::lanes::Aligned;
use crate::core::random::random;
use fearless_simd::{f32x16, i32x16, prelude::*, u32x16};
use montleak_simd::LANES;

/// −2 ln(1 + x) / x, for 1 + x from √½ to √2.
const LOG: [f32; 4] = [-1.999_351, 1.003_182, -0.710_770_4, 0.465_364_9];
/// sin(πx/2) / x and cos(πx/2), in powers of x², for x from −1 to 1.
const SIN: [f32; 3] = [1.570_32, -0.642_113_4, 0.071_861_02];
const COS: [f32; 3] = [0.999_403_5, -1.222_8, 0.223_993_9];
/// The bits of √½.
const SQRT_HALF: i32 = 0x3F35_04F3;

pub struct Noise {
    /// 64 random bits for each lane's trace.
    traces: [Aligned<u32>; 2],
    cycle_key: u64,
}

impl Noise {
    /// `traces` has each lane's number in its campaign.
    pub fn new(key: [u64; 2], traces: impl Iterator<Item = u64>) -> Self {
        let mut halves = [Aligned::splat(0); 2];
        for (lane, trace) in traces.enumerate() {
            let bits = random(key[0], trace);
            (halves[0].0[lane], halves[1].0[lane]) = (bits as u32, (bits >> 32) as u32);
        }
        Self {
            traces: halves,
            cycle_key: key[1],
        }
    }

    /// Standard normal values for cycles `2 * pair` and `2 * pair + 1`, in the first `lanes` lanes.
    ///
    /// One loop would be a chain of dependent steps too long for the processor to overlap with the
    /// next, so it is cut into three. The outputs hold the steps between, as raw bits.
    #[inline(always)]
    pub fn fill<S: Simd>(
        &self,
        simd: S,
        pair: u64,
        lanes: usize,
        [even, odd]: &mut [Aligned<f32>; 2],
    ) {
        let used = lanes.div_ceil(16).min(LANES / 16);
        let even = &mut even.0.as_chunks_mut::<16>().0[..used];
        let odd = &mut odd.0.as_chunks_mut::<16>().0[..used];
        let salt = random(self.cycle_key, pair);
        let keys = self.traces[0]
            .0
            .chunks_exact(16)
            .zip(self.traces[1].0.chunks_exact(16));
        for ((low, high), (first, second)) in keys.zip(even.iter_mut().zip(odd.iter_mut())) {
            // The trace's word XOR the cycle's is random, but the four values of any two traces and
            // two cycles XOR to zero. This bijection breaks that relation. With one step fewer,
            // traces whose keys agree in their low bits would share the sign of their noise.
            let mut u = u32x16::from_slice(simd, low) ^ salt as u32;
            let mut v = u32x16::from_slice(simd, high) ^ (salt >> 32) as u32;
            u *= 0x7FEB_352D;
            v = (v + (u ^ u >> 16)) * 0x846C_A68B;
            v ^= v >> 15;
            u = (u ^ v) * 0x2C1B_3C6D;
            v += u ^ u >> 16;
            (u >> 1 | 1)
                .bitcast::<i32x16<S>>()
                .to_float::<f32x16<S>>()
                .store_slice(first);
            v.bitcast::<f32x16<S>>().store_slice(second);
        }
        for first in even.iter_mut() {
            // A uniform number in (0, 1] as 2^exponent × (1 + x), and from it the squared radius.
            let bits =
                f32x16::from_slice(simd, first).bitcast::<i32x16<S>>() - (SQRT_HALF + (31 << 23));
            let exponent: f32x16<S> = (bits >> 23).to_float();
            let x = ((bits & 0x007F_FFFF) + SQRT_HALF).bitcast::<f32x16<S>>() - 1.0;
            let log = (x * LOG[1] + LOG[0]) + (x * x) * (x * LOG[3] + LOG[2]);
            (x * log - exponent * (2.0 * std::f32::consts::LN_2)).store_slice(first);
        }
        for (first, second) in even.iter_mut().zip(odd.iter_mut()) {
            // The lowest bit says which half of the circle, and the high bits where in it.
            let half = f32x16::from_slice(simd, second).bitcast::<u32x16<S>>() << 31;
            let radius = f32x16::from_slice(simd, first).sqrt();
            let radius: f32x16<S> = (radius.bitcast::<u32x16<S>>() ^ half).bitcast();
            let turn: f32x16<S> = f32x16::from_slice(simd, second)
                .bitcast::<i32x16<S>>()
                .to_float();
            let angle = turn * (1.0 / 2_147_483_648.0);
            let square = angle * angle;
            (radius * ((square * COS[2] + COS[1]) * square + COS[0])).store_slice(first);
            ((radius * angle) * ((square * SIN[2] + SIN[1]) * square + SIN[0])).store_slice(second);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fearless_simd::{Level, dispatch};

    /// A value for each lane, for each of `cycles` cycles from an even `first`.
    fn values(
        level: Level,
        key: [u64; 2],
        first_trace: u64,
        first: u64,
        cycles: u64,
    ) -> Vec<[f32; LANES]> {
        let noise = Noise::new(key, (first_trace..).take(LANES));
        let pairs = (first / 2..(first + cycles) / 2).flat_map(|pair| {
            let mut rows = [Aligned::splat(0.0); 2];
            dispatch!(level, simd => noise.fill(simd, pair, LANES, &mut rows));
            rows.map(|row| row.0)
        });
        pairs.collect()
    }

    #[test]
    fn noise_is_standard_normal_and_uncorrelated() {
        let rows = values(Level::new(), [1, 2], 0, 0, 4000);
        let all: Vec<f64> = rows.as_flattened().iter().map(|&x| x.into()).collect();
        let count = all.len() as f64;
        // The mean of `term` lies within five standard errors of its expected value.
        let check = |name: &str, expected: f64, variance: f64, term: &dyn Fn(usize) -> f64| {
            let mean = (0..all.len()).map(term).sum::<f64>() / count;
            assert!(
                (mean - expected).abs() < 5.0 * (variance / count).sqrt(),
                "{name}: {mean}"
            );
        };
        for (power, moment, variance) in
            [(1, 0.0, 1.0), (2, 1.0, 2.0), (3, 0.0, 15.0), (4, 3.0, 96.0)]
        {
            check("moment", moment, variance, &|at| all[at].powi(power));
        }
        for (bound, tail) in [
            (1.0, 0.317_31),
            (2.0, 0.045_50),
            (3.0, 2.700e-3),
            (3.5, 4.653e-4),
        ] {
            check("tail", tail, tail * (1.0 - tail), &|at| {
                f64::from(all[at].abs() > bound)
            });
        }
        // The next trace, the next cycle, and the next pair of cycles.
        for lag in [1, LANES, 2 * LANES] {
            let product = |at: usize| all[at] * all[(at + lag) % all.len()];
            check("correlation", 0.0, 1.0, &product);
            check("correlation of squares", 1.0, 8.0, &|at| {
                product(at).powi(2)
            });
        }
    }

    #[test]
    fn noise_depends_on_key_trace_and_cycle_and_on_nothing_else() {
        let expected = values(Level::new(), [1, 2], 0, 0, 20);
        for (path, level) in montleak_simd::paths() {
            for (row, expected) in values(level, [1, 2], 37, 10, 10)
                .iter()
                .zip(&expected[10..])
            {
                assert_eq!(row[..LANES - 37], expected[37..], "{path}");
            }
        }
        for key in [[0, 2], [1, 3]] {
            let other = values(Level::new(), key, 0, 0, 20);
            assert!(
                other
                    .as_flattened()
                    .iter()
                    .zip(expected.as_flattened())
                    .all(|(a, b)| a != b)
            );
        }
    }
}
