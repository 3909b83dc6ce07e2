//! Loops over the lanes that run an instruction. They are the only code here that is compiled for
//! each SIMD path, and they skip the chunks that have none of those lanes.

use crate::row::Row;
use fearless_simd::{Bytes as _, Level, dispatch, mask32x16, prelude::*, u32x16, u64x8};
use montleak_sim::core::lanes::{Aligned, CHUNK, Mask, Word, Words, chunks};
use montleak_simd::LANES;
use std::mem::MaybeUninit;

#[derive(Clone, Copy)]
pub struct Lanes {
    pub mask: Mask,
    pub level: Level,
    /// They are all the lanes that the machine uses, so no other value needs to be kept.
    pub whole: bool,
}

/// `Lanes::map`, with its function inlined so that the compiler can vectorise it.
macro_rules! map {
    ($lanes:expr, $inputs:expr => $outputs:expr, |$values:pat_param| $body:expr) => {
        $lanes.map(
            $inputs,
            $outputs,
            #[inline(always)]
            move |$values| $body,
        )
    };
}
pub(crate) use map;

impl Lanes {
    /// Computes each lane's outputs from its inputs. Other lanes of the outputs may change too.
    #[inline(always)]
    pub fn map<'a, const I: usize, const O: usize>(
        &self,
        inputs: [impl Into<Word<'a>> + Copy; I],
        outputs: [&mut Row; O],
        function: impl Fn([u32; I]) -> [u32; O] + Copy,
    ) {
        let Some(values) = shared(inputs) else {
            return self.map_each(inputs, outputs, function);
        };
        for (output, result) in outputs.into_iter().zip(function(values)) {
            output.fill(result);
        }
    }

    #[inline(never)]
    fn map_each<'a, const I: usize, const O: usize>(
        &self,
        inputs: [impl Into<Word<'a>> + Copy; I],
        mut outputs: [&mut Row; O],
        function: impl Fn([u32; I]) -> [u32; O] + Copy,
    ) {
        dispatch!(self.level, _ => {
            let mut room = [const { MaybeUninit::uninit() }; I];
            map_chunks(self.mask, spread(inputs, &mut room), &mut outputs, function)
        });
    }

    /// As `map`, for a function with a 64-bit result, whose low and high words are the outputs.
    #[inline(always)]
    pub fn map_long<const I: usize>(
        &self,
        inputs: [&Row; I],
        [low, high]: [&mut Row; 2],
        function: impl Fn([u64; I]) -> u64 + Copy,
    ) {
        let Some(values) = shared(inputs) else {
            return self.map_each_long(inputs, [low, high], function);
        };
        let result = function(values.map(u64::from));
        low.fill(result as u32);
        high.fill((result >> 32) as u32);
    }

    #[inline(never)]
    fn map_each_long<const I: usize>(
        &self,
        inputs: [&Row; I],
        [low, high]: [&mut Row; 2],
        function: impl Fn([u64; I]) -> u64 + Copy,
    ) {
        dispatch!(self.level, simd => {
            let mut room = [const { MaybeUninit::uninit() }; I];
            map_pairs(simd, self.mask, spread(inputs, &mut room), [low.overwrite(), high.overwrite()], function)
        });
    }

    /// Copies these lanes. Others may change too.
    #[inline(always)]
    pub fn assign<'a>(&self, to: &mut Row, from: impl Into<Word<'a>>) {
        match from.into() {
            Word::Same(value) => to.fill(value),
            Word::Each(words) => self.assign_each(to.overwrite(), words),
        }
    }

    #[inline(never)]
    fn assign_each(&self, to: &mut Words, from: &Words) {
        dispatch!(self.level, simd => for (number, _) in chunks(self.mask) {
            u32x16::from_slice(simd, from.chunk(number)).store_slice(to.chunk_mut(number));
        });
    }

    /// Copies these lanes, and no others.
    #[inline(always)]
    pub fn copy<'a>(&self, to: &mut Row, from: impl Into<Word<'a>>) {
        if self.whole {
            self.assign(to, from);
        } else {
            self.blend(to, from.into());
        }
    }

    #[inline(never)]
    fn blend(&self, to: &mut Row, from: Word) {
        if matches!(from, Word::Same(value) if to.same() == Some(value)) {
            return;
        }
        dispatch!(self.level, simd => {
            let to = to.edit();
            for (number, part) in chunks(self.mask) {
                let old = u32x16::from_slice(simd, to.chunk(number));
                let new = mask32x16::from_bitmask(simd, part.into()).select(from.chunk(simd, number), old);
                new.store_slice(to.chunk_mut(number));
            }
        });
    }

    /// As `copy`, and leaves anything in `from`.
    #[inline(always)]
    pub fn take(&self, to: &mut Row, from: &mut Row) {
        if self.whole {
            to.take(from);
        } else {
            self.blend(to, from.word());
        }
    }

    /// Those of the lanes that hold this value.
    #[inline(always)]
    pub fn holding(&self, row: &Row, value: u32) -> Mask {
        match row.word() {
            Word::Same(same) if same == value => self.mask,
            Word::Same(_) => 0,
            Word::Each(words) => self.compare(words, value),
        }
    }

    #[inline(never)]
    fn compare(&self, words: &Words, value: u32) -> Mask {
        dispatch!(self.level, simd => {
            let mut halves = [0; 2];
            for (number, _) in chunks(self.mask) {
                let equal = u32x16::from_slice(simd, words.chunk(number)).simd_eq(value);
                halves[number / 4 % 2] |= equal.to_bitmask() << (CHUNK * (number % 4));
            }
            (Mask::from(halves[1]) << 64 | Mask::from(halves[0])) & self.mask
        })
    }

    /// The first lane's value.
    #[inline(always)]
    pub fn first(&self, row: &Row) -> u32 {
        row.lane(self.mask.trailing_zeros() as usize % LANES)
    }

    /// The value that all the lanes hold, or else those that agree with the first.
    #[inline(always)]
    pub fn common(&self, row: &Row) -> Result<u32, Mask> {
        if let Some(value) = row.same() {
            return Ok(value);
        }
        let value = self.first(row);
        let same = self.holding(row, value);
        if same == self.mask {
            Ok(value)
        } else {
            Err(same)
        }
    }

    /// As `common`, and lets the row remember it if that is the value of all lanes in use.
    #[inline(always)]
    pub fn settle(&self, row: &mut Row) -> Result<u32, Mask> {
        let value = self.common(row)?;
        if self.whole {
            row.fill(value);
        }
        Ok(value)
    }

    /// Some of the lanes.
    #[inline(always)]
    pub fn only(&self, mask: Mask) -> Self {
        Self {
            mask,
            level: self.level,
            whole: self.whole && mask == self.mask,
        }
    }
}

/// The inputs' values, if each is the same in all lanes.
#[inline(always)]
fn shared<'a, const I: usize>(inputs: [impl Into<Word<'a>>; I]) -> Option<[u32; I]> {
    let mut values = [0; I];
    for (value, input) in values.iter_mut().zip(inputs) {
        let Word::Same(same) = input.into() else {
            return None;
        };
        *value = same;
    }
    Some(values)
}

/// The lanes of each input. A value that they share is written out in `room`.
#[inline(always)]
fn spread<'a: 'b, 'b, const I: usize>(
    inputs: [impl Into<Word<'a>>; I],
    room: &'b mut [MaybeUninit<Words>; I],
) -> [&'b Words; I] {
    static ZEROS: Words = Aligned([0; LANES]);
    let mut found = [&ZEROS; I];
    for ((found, input), room) in found.iter_mut().zip(inputs).zip(room) {
        match input.into() {
            Word::Each(words) => *found = words,
            Word::Same(0) => {}
            Word::Same(value) => *found = room.write(Words::splat(value)),
        }
    }
    found
}

#[inline(always)]
fn map_chunks<const I: usize, const O: usize>(
    mask: Mask,
    inputs: [&Words; I],
    outputs: &mut [&mut Row; O],
    function: impl Fn([u32; I]) -> [u32; O],
) {
    let mut outputs = outputs.each_mut().map(|row| row.overwrite());
    for (number, _) in chunks(mask) {
        let mut results = [[0; CHUNK]; O];
        for lane in 0..CHUNK {
            let mut values = [0; I];
            for (value, input) in values.iter_mut().zip(inputs) {
                *value = input.chunk(number)[lane];
            }
            for (result, value) in results.iter_mut().zip(function(values)) {
                result[lane] = value;
            }
        }
        for (output, result) in outputs.iter_mut().zip(results) {
            *output.chunk_mut(number) = result;
        }
    }
}

/// Two neighbouring lanes share 64 bits, which each uses in turn, so no word moves far.
#[inline(always)]
fn map_pairs<S: Simd, const I: usize>(
    simd: S,
    mask: Mask,
    inputs: [&Words; I],
    [low, high]: [&mut Words; 2],
    function: impl Fn([u64; I]) -> u64,
) {
    const LOW: u64 = 0xFFFF_FFFF;
    for (number, _) in chunks(mask) {
        let mut results = [[0; CHUNK / 2]; 2];
        for (results, shift) in results.iter_mut().zip([0, 32]) {
            let mut words = [[0; CHUNK / 2]; I];
            for (words, input) in words.iter_mut().zip(inputs) {
                let pairs: u64x8<S> = u32x16::from_slice(simd, input.chunk(number)).bitcast();
                (pairs >> shift & LOW).store_slice(words);
            }
            for (pair, result) in results.iter_mut().enumerate() {
                *result = function(std::array::from_fn(|input| words[input][pair]));
            }
        }
        let (even, odd) = (
            u64x8::from_slice(simd, &results[0]),
            u64x8::from_slice(simd, &results[1]),
        );
        (even & LOW | odd << 32)
            .bitcast::<u32x16<S>>()
            .store_slice(low.chunk_mut(number));
        (even >> 32 | odd & !LOW)
            .bitcast::<u32x16<S>>()
            .store_slice(high.chunk_mut(number));
    }
}
