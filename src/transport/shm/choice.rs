//! Chooses how large transfers cross: copied directly, or through the ring.
//!
//! Which is faster depends on the processor, on how far apart the two cores are, and on whether the
//! application has just written the bytes; either can take less than half the time of the other. So
//! the receiver times both for each size, and tells the sender what it prefers. Now and then the
//! sender tries the other way, to keep both times fresh.

use std::time::{Duration, Instant};

use crate::os::atomics::{AtomicU32, Ordering::Relaxed};

/// Sizes are classed by powers of two, from 8 KiB up.
const CLASSES: usize = 12;
/// The classes that go through the ring until both ways have been timed.
const SMALL_CLASSES: u32 = 0b1;
/// Of each period of a class's transfers, the trial goes the other way. It is several long,
/// because the first finds the caches as the usual way left them.
const PERIOD: u16 = 512;
const TRIAL: std::ops::Range<u16> = 8..11;

fn class_of(len: usize) -> usize {
    ((len.saturating_sub(1) >> 13).max(1).ilog2() as usize).min(CLASSES - 1)
}

/// How a transfer crosses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Ring,
    Direct,
}

/// What a receiver prefers: a bit for each class that differs from [`SMALL_CLASSES`].
#[derive(Default)]
#[repr(C)]
pub struct Preference(AtomicU32);

/// One side's part in the choice, as a sender and as a receiver.
#[derive(Debug, Default)]
pub struct Chooser {
    sent: [u16; CLASSES],
    /// For each class and way, nanoseconds per 64 KiB; 0 until it has been timed.
    times: [[u32; 2]; CLASSES],
    /// The transfer that is coming through the ring: its start, its length and what is left of it.
    streaming: Option<(Instant, usize, usize)>,
}

impl Chooser {
    /// Sender: the way for the next transfer.
    pub fn choose(&mut self, len: usize, preference: &Preference) -> Way {
        let class = class_of(len);
        let is_trial = TRIAL.contains(&self.sent[class]);
        self.sent[class] = (self.sent[class] + 1) % PERIOD;
        let prefers_ring = (preference.0.load(Relaxed) ^ SMALL_CLASSES) >> class & 1 != 0;
        if prefers_ring != is_trial { Way::Ring } else { Way::Direct }
    }

    /// Receiver: `count` transfers, of `len` bytes in all, took `time`.
    pub fn record(
        &mut self,
        way: Way,
        (count, len): (usize, usize),
        time: Duration,
        preference: &Preference,
    ) {
        let class = class_of(len / count);
        let sample =
            ((time.as_nanos() << 16) / len.max(1) as u128).clamp(1, u32::MAX.into()) as u32;
        // Interruptions only ever add time, so an estimate falls at once and rises slowly.
        let estimate = &mut self.times[class][way as usize];
        *estimate = if *estimate == 0 {
            sample
        } else {
            sample.min(estimate.saturating_add(*estimate / 4))
        };

        let [ring, direct] = self.times[class];
        let (word, bit) = (preference.0.load(Relaxed), 1 << class);
        // A direct copy needs nothing of the sender, so it wins a close race.
        let prefers_ring = ring.saturating_add(ring / 8) < direct;
        if ring != 0 && direct != 0 && prefers_ring != ((word ^ SMALL_CLASSES) & bit != 0) {
            preference.0.store(word ^ bit, Relaxed);
        }
    }

    /// Receiver: runs `place`, which takes `len` bytes of a transfer of `total` from the ring.
    pub fn time_chunk<T>(
        &mut self,
        len: usize,
        total: usize,
        preference: &Preference,
        place: impl FnOnce() -> T,
    ) -> T {
        let (start, total, left) =
            self.streaming.take().unwrap_or_else(|| (Instant::now(), total, total));
        let placed = place();
        match left.saturating_sub(len) {
            0 => self.record(Way::Ring, (1, total), start.elapsed(), preference),
            left => self.streaming = Some((start, total, left)),
        }
        placed
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// How many of 1,000 transfers go through the ring, if each way takes these microseconds.
    fn share_of_ring(
        chooser: &mut Chooser,
        preference: &Preference,
        len: usize,
        times: [u64; 2],
    ) -> usize {
        let mut transfer = || {
            let way = chooser.choose(len, preference);
            chooser.record(way, (1, len), Duration::from_micros(times[way as usize]), preference);
            way
        };
        (0..1000).filter(|_| transfer() == Way::Ring).count()
    }

    #[test]
    fn each_size_follows_the_faster_way_as_that_changes() {
        let (mut chooser, preference) = (Chooser::default(), Preference::default());
        assert!(share_of_ring(&mut chooser, &preference, 1 << 20, [40, 20]) < 20);
        assert!(share_of_ring(&mut chooser, &preference, 1 << 20, [40, 100]) > 960);
        assert!(share_of_ring(&mut chooser, &preference, 10_000, [4, 2]) < 20);
        assert!(share_of_ring(&mut chooser, &preference, 1 << 20, [40, 100]) > 980);
        assert!(share_of_ring(&mut chooser, &preference, 1 << 20, [40, 20]) < 530);
    }
}
