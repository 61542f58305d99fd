//! Chooses how large transfers cross: copied directly, or through the ring.
//!
//! Which is faster depends on the processor, on how far apart the two cores are, and on whether the
//! application has just written the bytes; either can take less than half the time of the other. So
//! the receiver times both for each size, and tells the sender what it prefers. Now and then the
//! sender tries the other way, to keep both times fresh.

use std::time::{Duration, Instant};

use super::{CHUNK, job::SMALLEST_SHARED};
use crate::os::atomics::{AtomicU32, Ordering::Relaxed};

/// Sizes are classed by powers of two, from 8 KiB up.
const CLASSES: usize = 12;
/// The classes that go through the ring until both ways have been timed.
const SMALL_CLASSES: u32 = 0b1;
/// Of each period of a class's transfers, the trial goes the other way. It is several long,
/// because the first finds the caches as the usual way left them.
const PERIOD: u16 = 512;
const TRIAL: std::ops::Range<u16> = 8..11;
/// Reading the clock takes time too, so after a period's trial only one transfer in so many is timed.
const SAMPLED: u16 = 8;
/// For how many transfers traffic counts as two-way after it was last seen to be.
const CROSSING_MEMORY: u8 = 4;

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

impl Preference {
    fn way(&self, class: usize) -> Way {
        match (self.0.load(Relaxed) ^ SMALL_CLASSES) >> class & 1 {
            0 => Way::Direct,
            _ => Way::Ring,
        }
    }
}

/// Transfers that are taken together.
#[derive(Clone, Copy, Debug)]
pub struct Transfers {
    pub count: usize,
    /// Their bytes, in all.
    pub len: usize,
}

impl Transfers {
    fn class(self) -> usize {
        class_of(if self.count == 1 { self.len } else { self.len / self.count })
    }
}

/// Transfers that are being timed.
#[derive(Clone, Copy, Debug)]
pub struct Timing(Way, Transfers, Instant);

/// One side's part in the choice, as a sender and as a receiver.
#[derive(Debug, Default)]
pub struct Chooser {
    sent: [u16; CLASSES],
    received: [u16; CLASSES],
    /// For each class and way, nanoseconds per 64 KiB; 0 until it has been timed.
    times: [[u32; 2]; CLASSES],
    /// What is left of the transfer that is coming through the ring.
    streaming: Option<(usize, Option<Timing>)>,
    /// Counts down from the last sign of two-way traffic.
    crossing: u8,
}

impl Chooser {
    /// Sender: the way for the next transfer.
    pub fn choose(&mut self, len: usize, preference: &Preference) -> Way {
        let class = class_of(len);
        let is_trial = TRIAL.contains(&self.sent[class]);
        self.sent[class] = (self.sent[class] + 1) % PERIOD;
        if (preference.way(class) == Way::Ring) != is_trial { Way::Ring } else { Way::Direct }
    }

    /// Notes that large transfers are going both ways at once.
    pub fn note_crossing(&mut self) {
        self.crossing = CROSSING_MEMORY;
    }

    /// Whether they are, so that neither side has time to spare for the other.
    pub fn is_crossing(&self) -> bool {
        self.crossing > 0
    }

    /// Receiver: starts on some transfers, and on timing them if that is due.
    pub fn start(
        &mut self,
        way: Way,
        transfers: Transfers,
        preference: &Preference,
    ) -> Option<Timing> {
        let class = transfers.class();
        let number = self.received[class];
        self.received[class] = (number + 1) % PERIOD;
        self.crossing = self.crossing.saturating_sub(1);
        let is_due = number < 2 * TRIAL.end || number.is_multiple_of(SAMPLED);
        (is_due || way != preference.way(class)).then(|| Timing(way, transfers, Instant::now()))
    }

    /// Receiver: ends a timing.
    pub fn finish(&mut self, Timing(way, transfers, start): Timing, preference: &Preference) {
        self.record(way, transfers, start.elapsed(), preference);
    }

    /// The bytes whose copying a transfer of `len` costs, where the receiver's timing sees `len`.
    fn weight(&self, way: Way, len: usize) -> usize {
        len + match (way, self.is_crossing()) {
            // The sender has nothing else to do only in one-way traffic.
            (Way::Ring, true) => len,
            // It wrote the first chunks before the timing began.
            (Way::Ring, false) => len.min(CHUNK).max(len / 6),
            // What it wrote is in its own cache, from where the application may yet fetch it.
            (Way::Direct, false) => len.saturating_sub(SMALLEST_SHARED).min(SMALLEST_SHARED),
            (Way::Direct, true) => 0,
        }
    }

    fn record(&mut self, way: Way, transfers: Transfers, time: Duration, preference: &Preference) {
        let weighed = time.as_nanos() * self.weight(way, transfers.len) as u128;
        let sample = (weighed << 16) / (transfers.len.max(1) as u128).pow(2);
        let (class, sample) = (transfers.class(), sample.clamp(1, u32::MAX.into()) as u32);
        // Interruptions only ever add time, so an estimate falls at once and rises slowly.
        let estimate = &mut self.times[class][way as usize];
        *estimate = if *estimate == 0 {
            sample
        } else {
            sample.min(estimate.saturating_add(*estimate / 8))
        };

        let [ring, direct] = self.times[class];
        let best = if ring < direct { Way::Ring } else { Way::Direct };
        if ring != 0 && direct != 0 && best != preference.way(class) {
            preference.0.fetch_xor(1 << class, Relaxed);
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
        let (left, timing) = self.streaming.take().unwrap_or_else(|| {
            (total, self.start(Way::Ring, Transfers { count: 1, len: total }, preference))
        });
        let placed = place();
        match (left.saturating_sub(len), timing) {
            (0, Some(timing)) => self.finish(timing, preference),
            (0, None) => {}
            rest => self.streaming = Some(rest),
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
            let (one, time) =
                (Transfers { count: 1, len }, Duration::from_micros(times[way as usize]));
            if chooser.start(way, one, preference).is_some() {
                chooser.record(way, one, time, preference);
            }
            way
        };
        (0..1000).filter(|_| transfer() == Way::Ring).count()
    }

    #[test]
    fn each_size_follows_the_faster_way_as_that_changes() {
        let (mut chooser, preference) = (Chooser::default(), Preference::default());
        assert!(share_of_ring(&mut chooser, &preference, 1 << 20, [40, 20]) < 20);
        assert!(share_of_ring(&mut chooser, &preference, 1 << 20, [40, 100]) > 940);
        assert!(share_of_ring(&mut chooser, &preference, 10_000, [4, 2]) < 20);
        assert!(share_of_ring(&mut chooser, &preference, 1 << 20, [40, 100]) > 980);
        assert!(share_of_ring(&mut chooser, &preference, 1 << 20, [40, 20]) < 530);
    }
}
