//! Exact sums of powers for two groups of integer traces: the state of a t-test.

mod columns;
mod first_order;
mod limbs;
mod rows;

pub use columns::ColumnSums;

/// For each sample and each of two groups: the count, and Σx, Σx², ... up to twice the order.
///
/// Sums are kept modulo 2¹²⁸ and centred before they are read, so they are exact while the centred
/// sums fit: for 2³¹ traces of values within [`PowerSums::limit`], and for any real number of
/// traces of 12-bit codes.
#[derive(Clone, Debug, PartialEq)]
pub struct PowerSums {
    order: usize,
    /// Indexed by sample, group and power.
    sums: Vec<i128>,
    /// How much each group's count changes from the sample before. One longer than the sample axis.
    steps: Vec<[i64; 2]>,
}

impl PowerSums {
    /// # Panics
    /// Unless `order` is 1, 2 or 3.
    pub fn new(order: usize) -> Self {
        assert!((1..=3).contains(&order), "the order is 1, 2 or 3");
        Self {
            order,
            sums: Vec::new(),
            steps: vec![[0; 2]],
        }
    }

    pub fn order(&self) -> usize {
        self.order
    }

    pub fn samples(&self) -> usize {
        self.steps.len() - 1
    }

    /// Values must be smaller than this in magnitude: 2⁴⁸, 2²⁴ or 2¹⁶.
    pub fn limit(&self) -> i64 {
        1 << (48 / self.order)
    }

    /// Lengthens the sample axis to at least `samples`.
    pub fn grow(&mut self, samples: usize) {
        if samples > self.samples() {
            self.sums.resize(samples * 4 * self.order, 0);
            self.steps.resize(samples + 1, [0; 2]);
        }
    }

    /// # Panics
    /// If the orders differ.
    pub fn merge(&mut self, other: &PowerSums) {
        assert_eq!(self.order, other.order, "only equal orders merge");
        self.grow(other.samples());
        for (sum, more) in self.sums.iter_mut().zip(&other.sums) {
            *sum = sum.wrapping_add(*more);
        }
        let steps = self.steps.as_flattened_mut();
        for (step, more) in steps.iter_mut().zip(other.steps.as_flattened()) {
            *step += more;
        }
    }

    /// As `merge`, but without a copy if these sums are still empty.
    pub fn absorb(&mut self, other: PowerSums) {
        if self.steps == [[0; 2]] && self.order == other.order {
            *self = other;
        } else {
            self.merge(&other);
        }
    }

    /// Adds `offset` to every value summed so far.
    pub fn shift(&mut self, offset: i64) {
        let (powers, mut counts) = (2 * self.order, [0; 2]);
        for (index, own) in self.sums.chunks_exact_mut(powers).enumerate() {
            counts[index % 2] += self.steps[index / 2][index % 2];
            own.copy_from_slice(&translated(counts[index % 2], own, offset)[1..=powers]);
        }
    }

    /// Counts one more trace, of `length` samples.
    fn count(&mut self, group: u8, length: usize) {
        let group = usize::from(group != 0);
        self.steps[0][group] += 1;
        self.steps[length][group] -= 1;
    }

    /// The traces that reach each sample, as 2 × samples.
    pub fn counts(&self) -> Vec<i64> {
        let steps = &self.steps[..self.samples()];
        let of_group = |group: usize| {
            steps.iter().scan(0, move |count, step| {
                *count += step[group];
                Some(*count)
            })
        };
        of_group(0).chain(of_group(1)).collect()
    }

    /// Fills `out`, (2·order + 2) × 2 × width, for the samples from `first`: the integer c nearest
    /// the mean, the count, and then Σ(x − c), Σ(x − c)², ...
    pub fn central_sums(&self, first: usize, out: &mut [f64]) {
        let powers = 2 * self.order;
        let width = out.len() / (2 * (powers + 2));
        for group in 0..2 {
            let mut count: i64 = self.steps.iter().take(first).map(|s| s[group]).sum();
            for sample in first..self.samples().min(first + width) {
                count += self.steps[sample][group];
                let own = &self.sums[(2 * sample + group) * powers..][..powers];
                let centre = (to_float(own[0]) / count.max(1) as f64).round();
                let sums = translated(count, own, -(centre as i64));
                let at = group * width + sample - first;
                out[at] = centre;
                for (power, &sum) in sums[..=powers].iter().enumerate() {
                    out[(power + 1) * 2 * width + at] = to_float(sum);
                }
            }
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let steps = self.steps.as_flattened().iter();
        (steps.flat_map(|step| step.to_le_bytes()))
            .chain(self.sums.iter().flat_map(|sum| sum.to_le_bytes()))
            .collect()
    }

    /// The inverse of [`PowerSums::to_bytes`]. None if the size or the order is wrong.
    pub fn from_bytes(order: usize, bytes: &[u8]) -> Option<Self> {
        let per_sample = (1..=3).contains(&order).then(|| 16 + 64 * order)?;
        let size = bytes.len().checked_sub(16)?;
        if size % per_sample != 0 {
            return None;
        }
        let (steps, sums) = bytes.split_at(16 + size / per_sample * 16);
        let steps = steps.as_chunks().0.as_chunks::<2>().0;
        let sums = sums.as_chunks().0;
        Some(Self {
            order,
            sums: sums.iter().map(|b| i128::from_le_bytes(*b)).collect(),
            steps: steps.iter().map(|b| b.map(i64::from_le_bytes)).collect(),
        })
    }
}

/// From Σx, Σx², ... to the count, Σ(x + by), Σ(x + by)², ...
fn translated(count: i64, powers: &[i128], by: i64) -> [i128; 7] {
    let mut sums = [count.into(); 7];
    sums[1..=powers.len()].copy_from_slice(powers);
    for lowest in 1..=powers.len() {
        for power in (lowest..=powers.len()).rev() {
            sums[power] = sums[power].wrapping_add(sums[power - 1].wrapping_mul(by.into()));
        }
    }
    sums
}

/// The same as `sum as f64`, which is slow.
fn to_float(sum: i128) -> f64 {
    #[cold]
    #[inline(never)]
    fn wide(sum: i128) -> f64 {
        sum as f64
    }
    i64::try_from(sum).map_or_else(|_| wide(sum), |narrow| narrow as f64)
}

#[cfg(test)]
mod tests;
