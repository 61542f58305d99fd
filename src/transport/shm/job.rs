//! The shared record by which two processes split the copying of some transfers between them.
//!
//! The receiver claims chunks from the front and the sender from the back. So when buffers are used
//! again, each side keeps to the same memory, which is in its own cache.

use crate::{
    os::atomics::{
        AtomicU32, AtomicU64,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
    protocol::TransferId,
};

/// The most transfers in a job.
pub const MAX_PARTS: usize = 32;
/// A job smaller than this is copied by its receiver alone.
pub const SMALLEST_SHARED: usize = 48 << 10;
/// Bounds what one side can be left waiting for.
const LARGEST_CHUNK: usize = 512 << 10;
/// What the receiver copies in the time that the sender loses by claiming a chunk and reporting it.
const HEAD_START: usize = 16 << 10;
const GRAIN: usize = 1024;

/// One transfer of a job.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub id: TransferId,
    /// Where it goes in the receiver's memory.
    pub destination: u64,
    pub len: usize,
}

/// How a job is cut up. Each chunk holds a slice of every part.
#[derive(Clone, Copy, Debug)]
pub struct Chunks {
    count: usize,
    total: usize,
}

impl Chunks {
    /// For parts of `total` bytes in all. If they `may_be_shared`, the count is one or even, so that
    /// the two sides can take half each.
    pub fn of(total: usize, may_be_shared: bool) -> Self {
        let pairs = total.div_ceil(2 * LARGEST_CHUNK).max(1);
        let count = if may_be_shared && total >= SMALLEST_SHARED { 2 * pairs } else { pairs };
        Self { count, total }
    }

    pub fn count(self) -> usize {
        self.count
    }

    /// The offset and length of a chunk's slice of a part of `len` bytes. The receiver starts
    /// sooner, so the slices at the front are the larger.
    pub fn slice(self, index: usize, len: usize) -> (usize, usize) {
        let size = match self.count {
            1 => len,
            2 => (len + len * HEAD_START / self.total).div_ceil(2).next_multiple_of(GRAIN),
            count => len.div_ceil(count).next_multiple_of(GRAIN),
        };
        let offset = index.saturating_mul(size).min(len);
        (offset, size.min(len - offset))
    }
}

/// The first part shares the line of the words that are polled.
#[repr(C)]
pub struct Job {
    /// The unclaimed chunks: the first in the low half, and the end in the high half.
    unclaimed: AtomicU64,
    /// Chunks that the sender has finished with, and in the high half those that failed.
    helped: AtomicU64,
    part_count: AtomicU32,
    parts: [[AtomicU64; 3]; MAX_PARTS],
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

impl Job {
    /// Receiver: asks for help. The first chunk is its own.
    pub fn post(&self, parts: impl ExactSizeIterator<Item = Part>, chunks: Chunks) {
        self.part_count.store(parts.len() as u32, Relaxed);
        for (shared, part) in self.parts.iter().zip(parts) {
            let words = [part.id.into(), part.destination, part.len as u64];
            shared.iter().zip(words).for_each(|(shared, word)| shared.store(word, Relaxed));
        }
        self.helped.store(0, Relaxed);
        // Releases the parts.
        self.unclaimed.store((chunks.count() as u64) << 32 | 1, Release);
    }

    /// Whether there is a chunk to claim.
    #[inline]
    pub fn is_open(&self) -> bool {
        let (first, end) = halves(self.unclaimed.load(Relaxed));
        first < end
    }

    /// Takes the first chunk, or as the sender the last. The parts hold still until it is finished.
    pub fn claim(&self, is_sender: bool) -> Option<usize> {
        let claim = |word| {
            (halves(word).0 < halves(word).1)
                .then(|| if is_sender { word - (1 << 32) } else { word + 1 })
        };
        // Acquires the parts.
        let (first, end) = halves(self.unclaimed.fetch_update(AcqRel, Relaxed, claim).ok()?);
        Some(if is_sender { end - 1 } else { first } as usize)
    }

    /// Sender: the parts, once it holds a chunk.
    pub fn parts(&self) -> impl Iterator<Item = Part> {
        self.parts.iter().take(self.part_count.load(Relaxed) as usize).map(|words| {
            let [id, destination, len] = words.each_ref().map(|word| word.load(Relaxed));
            Part { id: id as TransferId, destination, len: len as usize }
        })
    }

    /// Sender: gives a chunk back, written or not.
    pub fn finish(&self, succeeded: bool) {
        // Releases the bytes that the sender wrote.
        self.helped.fetch_add(u64::from(!succeeded) << 32 | 1, Release);
    }

    /// Receiver: lets no more be claimed. Returns how many chunks the sender took.
    pub fn close(&self, chunks: Chunks) -> u32 {
        // Writing would take the line from a sender that is about to finish.
        let word = if self.is_open() {
            self.unclaimed.swap(0, AcqRel)
        } else {
            self.unclaimed.load(Relaxed)
        };
        (chunks.count() as u32).saturating_sub(halves(word).1)
    }

    /// Receiver: once the sender has finished the chunks that it took, whether it wrote them all.
    pub fn outcome(&self, taken: u32) -> Option<bool> {
        // Acquires the bytes that the sender wrote.
        let (finished, failed) =
            if taken == 0 { (0, 0) } else { halves(self.helped.load(Acquire)) };
        (finished >= taken).then_some(failed == 0)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn the_slices_of_a_part_cover_it_once(
            lens in prop::collection::vec(prop_oneof![1..70_000usize, 1..5_000_000usize], 1..5),
            may_be_shared: bool,
        ) {
            let chunks = Chunks::of(lens.iter().sum(), may_be_shared);
            for len in lens {
                let mut end = 0;
                for (offset, size) in (0..chunks.count()).map(|index| chunks.slice(index, len)) {
                    prop_assert_eq!(offset, end);
                    end += size;
                }
                prop_assert_eq!(end, len);
            }
        }
    }
}
