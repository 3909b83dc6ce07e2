//! A word in every lane, which is kept only once while all lanes hold the same value.
//!
//! Pointers, counters and the flags that they set are usually the same in all lanes. They are then
//! computed, compared and weighed once.

use montleak_sim::core::lanes::{Word, Words};

/// `Row::same` of a row whose lanes may differ.
const VARIES: u64 = u64::MAX;

#[derive(Clone)]
pub struct Row {
    /// Valid only if the row `VARIES`. Boxed, so that moving a result is a swap of pointers.
    words: Box<Words>,
    same: u64,
}

impl Row {
    pub fn splat(value: u32) -> Self {
        Self {
            words: Box::new(Words::splat(0)),
            same: value.into(),
        }
    }

    /// The value of every lane, in use or not. None says nothing.
    #[inline(always)]
    pub fn same(&self) -> Option<u32> {
        (self.same != VARIES).then_some(self.same as u32)
    }

    #[inline(always)]
    pub fn word(&self) -> Word<'_> {
        self.same().map_or(Word::Each(&self.words), Word::Same)
    }

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> u32 {
        self.word().lane(lane)
    }

    #[inline(always)]
    pub fn fill(&mut self, value: u32) {
        self.same = value.into();
    }

    /// The lanes, for a caller that changes only some.
    #[inline(always)]
    pub fn edit(&mut self) -> &mut Words {
        if let Some(value) = self.same() {
            self.words.0.fill(value);
        }
        self.overwrite()
    }

    /// The lanes, holding anything.
    #[inline(always)]
    pub fn overwrite(&mut self) -> &mut Words {
        self.same = VARIES;
        &mut self.words
    }

    /// Takes another row's value, and leaves anything in it.
    #[inline(always)]
    pub fn take(&mut self, from: &mut Self) {
        self.same = from.same;
        if self.same == VARIES {
            std::mem::swap(&mut self.words, &mut from.words);
        }
    }
}

impl<'a> From<&'a Row> for Word<'a> {
    #[inline(always)]
    fn from(row: &'a Row) -> Self {
        row.word()
    }
}
