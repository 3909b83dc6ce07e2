//! Byte-addressed memory for every lane, which is quick to reset between batches.

use super::lanes::Bytes;

/// Addresses that share one dirty flag.
const BLOCK: usize = 8;

#[derive(Clone)]
pub struct Memory {
    bytes: Vec<Bytes>,
    dirty: Vec<bool>,
}

impl Memory {
    /// Every lane holds `start`.
    pub fn new(start: &[u8]) -> Self {
        Self {
            bytes: start.iter().map(|&byte| Bytes::splat(byte)).collect(),
            dirty: vec![false; start.len().div_ceil(BLOCK)],
        }
    }

    /// Goes back to the `start` that it was made from, touching only what was written since.
    pub fn reset(&mut self, start: &[u8]) {
        let blocks = self.bytes.chunks_mut(BLOCK).zip(start.chunks(BLOCK));
        for ((block, bytes), dirty) in blocks.zip(&mut self.dirty) {
            if std::mem::take(dirty) {
                for (to, &byte) in block.iter_mut().zip(bytes) {
                    *to = Bytes::splat(byte);
                }
            }
        }
    }

    /// Becomes equal to a memory with the same `start`, touching only what either has written.
    pub fn copy_from(&mut self, other: &Self) {
        let blocks = self.bytes.chunks_mut(BLOCK).zip(other.bytes.chunks(BLOCK));
        for ((to, from), (ours, &theirs)) in blocks.zip(self.dirty.iter_mut().zip(&other.dirty)) {
            if std::mem::replace(ours, theirs) || theirs {
                to.copy_from_slice(from);
            }
        }
    }

    /// A copy of one lane's memory.
    pub fn lane(&self, lane: usize) -> Vec<u8> {
        self.bytes.iter().map(|bytes| bytes.0[lane]).collect()
    }

    #[inline(always)]
    pub fn at(&self, address: impl Into<usize>) -> &Bytes {
        &self.bytes[address.into()]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, address: impl Into<usize>) -> &mut Bytes {
        let address = address.into();
        self.dirty[address / BLOCK] = true;
        &mut self.bytes[address]
    }
}
