//! The memory that an endpoint sends from and receives into, and the pattern that checks it.

use anyhow::{Result, ensure};
use memmap2::{MmapMut, MmapRaw};

/// A range of an endpoint's memory.
#[derive(Clone, Copy)]
pub struct Span {
    pub offset: usize,
    pub len: usize,
}

/// What arrived is not what was sent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongData(pub String);

/// Page-aligned memory. Providers and peers write to it, so it never lends a reference.
pub struct Memory {
    start: *mut u8,
    len: usize,
    _own: Option<MmapRaw>,
}

/// Odd, so the words of a pattern differ from each other and from those of nearby seeds.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

fn first_word(seed: u64) -> u64 {
    (!seed).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

impl Memory {
    pub(super) fn new(len: usize) -> Result<Self> {
        let own = MmapRaw::from(MmapMut::map_anon(len.max(1))?);
        Ok(Self { start: own.as_mut_ptr(), len: own.len(), _own: Some(own) })
    }

    /// # Safety
    /// The bytes must stay valid for as long as the result is used.
    pub(super) unsafe fn borrowed(start: *mut u8, len: usize) -> Self {
        Self { start, len, _own: None }
    }

    pub(super) fn whole(&self) -> Span {
        Span { offset: 0, len: self.len }
    }

    /// The start of `span`, which must lie within the memory.
    #[inline(always)]
    pub(super) fn at(&self, span: Span) -> *mut u8 {
        assert!(span.offset <= self.len && span.len <= self.len - span.offset);
        self.start.wrapping_add(span.offset)
    }

    /// Writes the pattern of `seed`.
    pub fn fill(&self, span: Span, seed: u64) {
        let (start, mut word) = (self.at(span), first_word(seed));
        // SAFETY: every write is within the span.
        unsafe {
            for index in 0..span.len / 8 {
                start.cast::<u64>().add(index).write_unaligned(word.to_le());
                word = word.wrapping_add(STEP);
            }
            start.add(span.len & !7).copy_from(word.to_le_bytes().as_ptr(), span.len % 8);
        }
    }

    /// Fails with [`WrongData`] unless every byte is that of the pattern of `seed`.
    pub fn check(&self, span: Span, seed: u64) -> Result<()> {
        let (start, mut word, mut difference) = (self.at(span), first_word(seed), 0);
        // SAFETY: every read is within the span.
        unsafe {
            for index in 0..span.len / 8 {
                difference |= start.cast::<u64>().add(index).read_unaligned() ^ word.to_le();
                word = word.wrapping_add(STEP);
            }
            for (index, byte) in (span.len & !7..span.len).zip(word.to_le_bytes()) {
                difference |= u64::from(start.add(index).read() ^ byte);
            }
        }
        ensure!(difference == 0, WrongData("the bytes that arrived are not those sent".into()));
        Ok(())
    }

    pub fn word(&self, offset: usize) -> u64 {
        // SAFETY: `at` checks the range.
        unsafe { self.at(Span { offset, len: 8 }).cast::<u64>().read_unaligned() }
    }

    pub fn set_word(&self, offset: usize, value: u64) {
        // SAFETY: `at` checks the range.
        unsafe { self.at(Span { offset, len: 8 }).cast::<u64>().write_unaligned(value) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_byte_and_any_stale_pattern_fail_the_check() {
        let memory = Memory::new(64).unwrap();
        for span in (1..40).map(|len| Span { offset: 3, len }) {
            for changed in span.offset..span.offset + span.len {
                memory.fill(span, 7);
                memory.check(span, 7).unwrap();
                assert!(memory.check(span, 8).is_err());
                memory.set_word(changed, memory.word(changed) ^ 1_u64.to_le());
                assert!(memory.check(span, 7).is_err());
            }
        }
    }
}
