//! A profile's weights, and the fixed-point tables that are made from them for one program.

use crate::core::Architecture;
use crate::core::probe::{INSTRUCTION_CYCLES, MAX_CYCLES, MAX_SOURCES};

/// The most cycles over which a source may be spread.
pub const SOURCE_CYCLES: usize = 4;

/// A bit of average weight in the look-up tables. Eight of them fit a byte, rounding included.
const BIT: f32 = 31.0;
/// A source's weight of 1, in fixed point.
const WEIGHT: f32 = 256.0;
/// The largest fixed activity, in bits: 500 × `UNIT` / 128 still fits 16 bits.
const MOST_FIXED: f32 = 500.0;
/// One bit's activity, in fixed point.
pub(super) const UNIT: f32 = BIT * WEIGHT;

/// What the power model needs to know of an architecture, besides what its instructions emit.
pub trait Leakage: Architecture {
    /// The names of its sources of leakage, by their numbers.
    const SOURCES: &[&str];
    /// The names under which a profile gives each instruction's pattern.
    const MNEMONICS: &[&str];

    /// For people: the instruction at a byte address.
    fn describe(&self, address: u32) -> Description;

    /// The activity of the instruction at `pc` that does not depend on data, in bits.
    fn fixed_activity(&self, weights: &Weights, pc: usize) -> Fixed<f32>;
}

pub struct Description {
    pub text: String,
    /// One of `Leakage::MNEMONICS`.
    pub mnemonic: &'static str,
    /// When it does not branch, and with the quickest operands.
    pub cycles: u8,
    pub bytes: u8,
}

/// An instruction's activity whatever the data: in each of its cycles, and in the one after its
/// last.
#[derive(Clone, Copy)]
pub struct Fixed<T> {
    pub during: [T; INSTRUCTION_CYCLES],
    pub after: T,
}

impl<T: Copy> Fixed<T> {
    #[inline(always)]
    pub fn in_cycle(&self, cycle: u8) -> T {
        self.during[usize::from(cycle).min(INSTRUCTION_CYCLES - 1)]
    }
}

/// In units of one bit's activity, each at most 100 in size.
pub struct Weights {
    /// By source: its weight in the cycle of the event and in those that follow.
    pub sources: Vec<[f32; SOURCE_CYCLES]>,
    /// By mnemonic: what each cycle of the instruction draws, whatever the data.
    pub pattern: Vec<[f32; INSTRUCTION_CYCLES]>,
    /// The weight of each bit of a byte, from bit 0 up. None is negative, and they average 1.
    pub bits: [f32; 8],
}

/// `Weights` in fixed point, laid out for one program.
pub struct Tables {
    pub(super) sources: [[i16; SOURCE_CYCLES]; MAX_SOURCES],
    /// The sources that have any weight, one bit each.
    pub(super) used: u32,
    /// The most cycles over which one of them has any.
    pub(super) spread: usize,
    /// The weighted count of the bits in a byte's low nibble, and in its high one.
    pub(super) nibbles: [[u8; 16]; 2],
    /// The same for a whole byte.
    pub(super) bytes: [u8; 256],
    /// How many cycles after its first an instruction may add to.
    pub(super) reach: u64,
    /// By program counter.
    pub(super) fixed: Vec<Fixed<i32>>,
}

impl Tables {
    pub fn new<A: Leakage>(weights: &Weights, program: &A) -> Self {
        const { assert!(A::SOURCES.len() <= MAX_SOURCES && A::LONGEST as usize <= MAX_CYCLES) };
        assert_eq!(weights.sources.len(), A::SOURCES.len());
        assert_eq!(weights.pattern.len(), A::MNEMONICS.len());
        let mut sources = [[0; SOURCE_CYCLES]; MAX_SOURCES];
        for (to, from) in sources.iter_mut().zip(&weights.sources) {
            *to = from.map(|weight| (weight * WEIGHT).round() as i16);
        }
        let used = (0..MAX_SOURCES)
            .map(|at| u32::from(sources[at] != [0; SOURCE_CYCLES]) << at)
            .sum();
        let nibbles: [[u8; 16]; 2] = [0, 4].map(|low| {
            std::array::from_fn(|nibble| {
                let set = (0..4).filter(|bit| nibble >> bit & 1 == 1);
                set.map(|bit| (weights.bits[low + bit] * BIT).round() as u8)
                    .sum()
            })
        });
        let rounded =
            |activity: f32| (activity.clamp(-MOST_FIXED, MOST_FIXED) * UNIT).round() as i32;
        let fixed = (0..program.code().len()).map(|pc| {
            let Fixed { during, after } = program.fixed_activity(weights, pc);
            Fixed {
                during: during.map(rounded),
                after: rounded(after),
            }
        });
        Self {
            sources,
            used,
            spread: (1..=SOURCE_CYCLES)
                .rfind(|cycles| sources.iter().any(|weights| weights[cycles - 1] != 0))
                .unwrap_or(0),
            nibbles,
            bytes: std::array::from_fn(|byte| nibbles[0][byte & 15] + nibbles[1][byte >> 4]),
            reach: SOURCE_CYCLES as u64 + u64::from(A::LONGEST),
            fixed: fixed.collect(),
        }
    }
}
