//! A ring of frames with one writer and one reader.
//!
//! A frame takes whole cache lines, and its first word is a mark made from its position. The reader
//! polls that word, so a small frame crosses between cores as one line. The writer reads the reader's
//! position only when it runs out of room. Frames do not wrap: one that starts near the end runs on
//! into slack beyond it.

use crate::os::atomics::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

/// The size of a cache line.
pub const LINE: usize = 64;

/// The shared words of a ring.
pub trait Ring {
    /// Its size, without the slack; a power of two.
    const CAPACITY: usize;
    /// How much the reader takes before it says so.
    const STRIDE: usize;

    /// The first word of the line at `offset`.
    fn mark(&self, offset: usize) -> &AtomicU32;
    /// How far the reader has said that it is.
    fn consumed(&self) -> &AtomicU64;
}

/// Never 0, and different on each lap.
#[inline(always)]
fn mark_at(position: u64) -> u32 {
    (position / (LINE as u64 / 2)) as u32 | 1
}

#[inline(always)]
fn offset_of<R: Ring>(position: u64) -> usize {
    position as usize % R::CAPACITY
}

/// The writer's own state.
#[derive(Debug, Default)]
pub struct Writer {
    position: u64,
    /// Lines below this position are known to be free.
    free_until: u64,
    /// Lines below this position may start with payload that looks like a mark.
    stale_until: u64,
}

impl Writer {
    /// Where a frame of `size` bytes, in whole lines, can be written.
    #[inline(always)]
    pub fn reserve<R: Ring>(&mut self, ring: &R, size: usize) -> Option<usize> {
        // The line after the frame must be free as well, for `publish` to clear it.
        let end = self.position + size as u64;
        if end >= self.free_until {
            // Acquires the reader's last use of those lines.
            self.free_until = ring.consumed().load(Acquire).min(self.position) + R::CAPACITY as u64;
        }
        (end < self.free_until).then(|| offset_of::<R>(self.position))
    }

    /// Where the next frame starts, before it is brought within the ring.
    #[inline(always)]
    pub fn offset(&self) -> usize {
        self.position as usize
    }

    /// How many bytes from there are known to be free.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.free_until.saturating_sub(self.position) as usize
    }

    /// Whether the reader has said that it has every frame.
    pub fn is_drained(&self, ring: &impl Ring) -> bool {
        // Acquires the reader's last use of those lines.
        ring.consumed().load(Acquire) == self.position
    }

    /// Hands the reserved frame to the reader.
    #[inline(always)]
    pub fn publish<R: Ring>(&mut self, ring: &R, size: usize) {
        let start = self.position;
        self.position += size as u64;
        // Old payload must not pass for the next frame's mark. A store there would cost a cache
        // miss, so it is made only where it has to be.
        let next = ring.mark(offset_of::<R>(self.position));
        if self.position < self.stale_until && next.load(Relaxed) == mark_at(self.position) {
            next.store(0, Relaxed);
        }
        if size > LINE {
            self.stale_until = self.position + R::CAPACITY as u64;
        }
        // Releases the frame's bytes.
        ring.mark(offset_of::<R>(start)).store(mark_at(start), Release);
    }
}

/// The reader's own state.
#[derive(Debug, Default)]
pub struct Reader {
    position: u64,
    /// Where [`Self::advance`] last said that the writer has more room.
    reported: u64,
}

impl Reader {
    /// As [`Writer::offset`].
    #[inline(always)]
    pub fn offset(&self) -> usize {
        self.position as usize
    }

    /// Where the next frame is, once it has been written.
    #[inline(always)]
    pub fn peek<R: Ring>(&self, ring: &R) -> Option<usize> {
        let offset = offset_of::<R>(self.position);
        // Acquires the frame's bytes.
        (ring.mark(offset).load(Acquire) == mark_at(self.position)).then_some(offset)
    }

    /// Moves past a frame. Returns whether the writer was given more room.
    #[inline(always)]
    pub fn advance<R: Ring>(&mut self, ring: &R, size: usize) -> bool {
        self.position += size as u64;
        let is_due = self.position - self.reported >= R::STRIDE as u64;
        if is_due {
            self.reported = self.position;
            self.report(ring);
        }
        is_due
    }

    /// Tells the writer how far this side has read.
    #[inline(always)]
    pub fn report(&self, ring: &impl Ring) {
        // Releases the reader's last use of those lines.
        ring.consumed().store(self.position, Release);
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use loom::{cell::Cell, sync::Arc, thread};

    use super::*;

    const LINES: usize = 4;

    /// Each line's first word, and a cell that stands for the rest of it; with one line of slack.
    #[derive(Default)]
    struct Model {
        marks: [AtomicU32; LINES + 1],
        contents: [Cell<usize>; LINES + 1],
        consumed: AtomicU64,
    }

    impl Ring for Model {
        const CAPACITY: usize = LINES * LINE;
        const STRIDE: usize = LINE;

        fn mark(&self, offset: usize) -> &AtomicU32 {
            &self.marks[offset / LINE]
        }

        fn consumed(&self) -> &AtomicU64 {
            &self.consumed
        }
    }

    fn wait_for(mut attempt: impl FnMut() -> Option<usize>) -> usize {
        std::iter::repeat_with(|| attempt().ok_or_else(thread::yield_now))
            .find_map(Result::ok)
            .unwrap()
    }

    #[test]
    fn frames_arrive_in_order_though_payload_forges_the_next_laps_marks() {
        const FRAMES: [usize; 5] = [2, 1, 2, 1, 1];
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let ring = Arc::new(Model::default());
            let shared = ring.clone();
            let writing = thread::spawn(move || {
                let mut writer = Writer::default();
                for (number, lines) in FRAMES.into_iter().enumerate() {
                    let first = wait_for(|| writer.reserve(&*shared, lines * LINE)) / LINE;
                    (first..first + lines).for_each(|line| shared.contents[line].set(number));
                    if lines > 1 {
                        let forged = mark_at(writer.position + (LINE + Model::CAPACITY) as u64);
                        shared.marks[first + 1].store(forged, Relaxed);
                    }
                    writer.publish(&*shared, lines * LINE);
                }
            });
            let mut reader = Reader::default();
            for (number, lines) in FRAMES.into_iter().enumerate() {
                let first = wait_for(|| reader.peek(&*ring)) / LINE;
                (first..first + lines)
                    .for_each(|line| assert_eq!(ring.contents[line].get(), number));
                reader.advance(&*ring, lines * LINE);
            }
            writing.join().unwrap();
            assert_eq!(reader.peek(&*ring), None);
        });
    }
}
