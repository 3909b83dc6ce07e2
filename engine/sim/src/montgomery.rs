//! Reference Montgomery products in bulk.
//!
//! Every output of every trace is checked, and Python's integers would take longer over that
//! than the simulator takes to run the firmware.

/// A modulus M and a radix R = 256^`radix_bytes`. All numbers are least significant byte first.
pub struct Montgomery {
    modulus: Vec<u64>,
    /// −1/M mod 2^64.
    inverse: u64,
    radix_bytes: usize,
}

/// The limb at a place in a number, which is zero beyond its end.
#[inline(always)]
fn limb_of(number: &[u8], place: usize) -> u64 {
    let rest = number.get(8 * place..).unwrap_or_default();
    match rest.first_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => rest
            .iter()
            .rfold(0, |limb, &byte| limb << 8 | u64::from(byte)),
    }
}

/// Stores as much of a limb as the number has room for.
#[inline(always)]
fn set_limb(number: &mut [u8], place: usize, limb: u64) {
    let rest = number.get_mut(8 * place..).unwrap_or_default();
    match rest.first_chunk_mut() {
        Some(bytes) => *bytes = limb.to_le_bytes(),
        None => (0..)
            .zip(rest)
            .for_each(|(at, byte)| *byte = (limb >> (8 * at)) as u8),
    }
}

/// `sum += factor * limbs`, over as many limbs as there are. Returns the limb that is carried out.
#[inline(always)]
fn add_multiple(sum: &mut [u64], limbs: &[u64], factor: u64) -> u128 {
    let mut carry = 0;
    for (to, &limb) in sum.iter_mut().zip(limbs) {
        let wide = u128::from(limb) * u128::from(factor) + u128::from(*to) + carry;
        (*to, carry) = (wide as u64, wide >> 64);
    }
    carry
}

impl Montgomery {
    /// None for an even modulus, or one that is longer than the radix.
    pub fn new(modulus: &[u8], radix_bytes: usize) -> Option<Self> {
        if modulus.first()? & 1 == 0 || modulus.len() > radix_bytes {
            return None;
        }
        let limbs = Vec::from_iter((0..radix_bytes.div_ceil(8)).map(|at| limb_of(modulus, at)));
        // Newton's iteration doubles the bits that are right, from three.
        let inverse = (0..5).fold(limbs[0], |x, _| {
            x.wrapping_mul(2u64.wrapping_sub(limbs[0].wrapping_mul(x)))
        });
        Some(Self {
            modulus: limbs,
            inverse: inverse.wrapping_neg(),
            radix_bytes,
        })
    }

    /// Computes Z = (ab + qM)/R, where q = −ab/M mod R, and Z − M.
    ///
    /// A row of `a` or `b` has `size` bytes, at most as many as the radix. A row of the results has
    /// one byte more than the radix. The difference wraps round, so its top bit says that Z < M.
    pub fn products(&self, operands: [&[u8]; 2], size: usize, results: [&mut [u8]; 2]) {
        // With few limbs, a loop costs as much as its work unless its length is a constant.
        match self.modulus.len() {
            3 => self.products_of(3, operands, size, results),
            4 => self.products_of(4, operands, size, results),
            count => self.products_of(count, operands, size, results),
        }
    }

    /// `products`, where the modulus has `count` limbs.
    #[inline(always)]
    fn products_of(
        &self,
        count: usize,
        [a, b]: [&[u8]; 2],
        size: usize,
        [products, differences]: [&mut [u8]; 2],
    ) {
        let (modulus, width) = (&self.modulus[..count], self.radix_bytes + 1);
        let (mut y, mut sum) = (vec![0; count], vec![0; 2 * count + 2]);
        let (skip, shift) = (self.radix_bytes / 8, self.radix_bytes % 8 * 8);
        let rows = products
            .chunks_exact_mut(width)
            .zip(differences.chunks_exact_mut(width));
        for ((a, b), (product, difference)) in
            a.chunks_exact(size).zip(b.chunks_exact(size)).zip(rows)
        {
            for at in 0..count {
                (y[at], sum[at]) = (limb_of(b, at), 0);
            }
            let mut top = 0;
            for at in 0..count {
                top += add_multiple(&mut sum[at..], &y, limb_of(a, at));
                let digit = if at < skip {
                    u64::MAX
                } else {
                    (1 << shift) - 1
                };
                let q = sum[at].wrapping_mul(self.inverse) & digit;
                top += add_multiple(&mut sum[at..], modulus, q);
                (sum[at + count], top) = (top as u64, top >> 64);
            }
            sum[2 * count] = top as u64;
            let mut borrow = false;
            for at in 0..count + 1 {
                let pair = u128::from(sum[skip + at + 1]) << 64 | u128::from(sum[skip + at]);
                let limb = (pair >> shift) as u64;
                let (rest, first) = limb.overflowing_sub(modulus.get(at).copied().unwrap_or(0));
                let (rest, second) = rest.overflowing_sub(borrow.into());
                set_limb(product, at, limb);
                set_limb(difference, at, rest);
                borrow = first | second;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::random::random;

    /// Z and Z − M for one pair of operands.
    fn product(modulus: &[u8], radix_bytes: usize, a: &[u8], b: &[u8]) -> [Vec<u8>; 2] {
        let [mut z, mut difference] = [vec![0; radix_bytes + 1], vec![0; radix_bytes + 1]];
        let field = Montgomery::new(modulus, radix_bytes).unwrap();
        field.products([a, b], a.len(), [&mut z, &mut difference]);
        [z, difference]
    }

    #[test]
    fn products_equal_those_of_bit_serial_reduction() {
        for seed in 0..3000 {
            // Radices below, at and above one limb. With these sizes, ab + M fits 128 bits.
            let (radix_bytes, size) = (1 + seed as usize % 15, (1 + seed as usize % 15).min(7));
            let number = |index, bytes: usize| {
                let wide =
                    u128::from(random(seed, index)) << 64 | u128::from(random(seed, index + 1));
                (if seed < 15 { u128::MAX } else { wide }) >> (128 - 8 * bytes)
            };
            let (modulus, a, b) = (number(0, radix_bytes) | 1, number(2, size), number(4, size));
            let z = (0..8 * radix_bytes).fold(a * b, |z, _| (z + z % 2 * modulus) / 2);
            let bytes = |number: u128, count| number.to_le_bytes()[..count].to_vec();
            assert_eq!(
                product(
                    &bytes(modulus, radix_bytes),
                    radix_bytes,
                    &bytes(a, size),
                    &bytes(b, size)
                ),
                [z, z.wrapping_sub(modulus)].map(|number| bytes(number, radix_bytes + 1)),
                "{a} × {b} mod {modulus}"
            );
        }
    }

    #[test]
    fn carries_run_through_every_limb() {
        // With a = b = M = R − 1, q is 1 and Z = (M² + M)/R = M.
        for size in [16, 20, 32] {
            let ones = vec![0xFF; size];
            let expected = [[&ones[..], &[0]].concat(), vec![0; size + 1]];
            assert_eq!(product(&ones, size, &ones, &ones), expected);
        }
    }

    #[test]
    fn a_modulus_must_be_odd_and_fit_the_radix() {
        for modulus in [&[][..], &[2], &[1, 1, 1]] {
            assert!(Montgomery::new(modulus, 2).is_none());
        }
    }
}
