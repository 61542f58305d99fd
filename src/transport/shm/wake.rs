//! How a writer gets the attention of a reader that has stopped polling its ring.
//!
//! The reader marks the ring as dozing. The next writer clears that mark and sets a bit in the
//! reader's bell, which is polled in place of all idle rings. If the bell says that the reader is
//! asleep, the writer also sends a byte on their socket.
//!
//! A writer fences between its frame and its look at the mark only if the reader has ever blocked.
//! Other readers find the rare frame that slips past by sweeping their idle rings now and then.

use std::sync::atomic::compiler_fence;

use crate::os::atomics::{
    AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
    fence,
};

const DOZING: u32 = 1;
const WANTS_FENCE: u32 = 2;
const CLOSED: u32 = 4;

/// What a ring's reader asks of its writer.
#[derive(Default)]
#[repr(C)]
pub struct Attention(AtomicU32);

impl Attention {
    /// Reader: stops polling. Fence, then look at the ring once more.
    pub fn doze(&self, must_wake: bool) {
        self.0.fetch_or(if must_wake { DOZING | WANTS_FENCE } else { DOZING }, Relaxed);
    }

    /// Reader: polls again.
    pub fn wake(&self) {
        self.0.fetch_and(!DOZING, Relaxed);
    }

    /// Reader: whether no writer has rung since [`Self::doze`].
    pub fn is_dozing(&self) -> bool {
        self.0.load(Relaxed) & DOZING != 0
    }

    /// Reader: will never look again, and means it.
    pub fn close(&self) {
        self.0.fetch_or(CLOSED, SeqCst);
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.0.load(Relaxed) & CLOSED != 0
    }

    /// Writer: after publishing, whether [`Self::must_ring`] needs to be asked.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        compiler_fence(SeqCst);
        self.0.load(Relaxed) != 0
    }

    /// Writer: whether to ring the bell.
    pub fn must_ring(&self) -> bool {
        fence(SeqCst);
        self.is_dozing() && self.0.fetch_and(!DOZING, Relaxed) & DOZING != 0
    }
}

/// One for each domain, shared with all its local peers.
#[derive(Default)]
#[repr(C)]
pub struct Bell {
    rung: AtomicU64,
    is_asleep: AtomicU32,
}

impl Bell {
    /// With more peers than this, some share a bit.
    pub const BITS: usize = 64;

    /// Writer: rings one bit. Returns whether the reader must be woken as well.
    pub fn ring(&self, bit: u32) -> bool {
        self.rung.fetch_or(1 << (bit as usize % Self::BITS), SeqCst);
        fence(SeqCst);
        self.is_asleep.load(Relaxed) != 0 && self.is_asleep.swap(0, Relaxed) != 0
    }

    #[inline(always)]
    pub fn is_rung(&self) -> bool {
        self.rung.load(Relaxed) != 0
    }

    /// Reader: takes the bits that were rung.
    pub fn answer(&self) -> u64 {
        self.rung.swap(0, SeqCst)
    }

    /// Reader: asks to be woken. Afterwards, look at the bell and at the rings that just dozed.
    pub fn sleep(&self) {
        self.is_asleep.store(1, Relaxed);
        fence(SeqCst);
    }

    /// Reader: whether nobody has taken it upon itself to wake it since.
    pub fn is_asleep(&self) -> bool {
        self.is_asleep.load(Relaxed) != 0
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use loom::{sync::Arc, thread};

    use super::*;

    #[test]
    fn a_reader_that_falls_asleep_sees_the_frame_or_is_woken() {
        loom::model(|| {
            let shared = Arc::new((
                AtomicU32::new(0),
                Attention(AtomicU32::new(WANTS_FENCE)),
                Bell::default(),
            ));
            let other = shared.clone();
            let writer = thread::spawn(move || {
                let (frame, attention, bell) = &*other;
                frame.store(1, Relaxed);
                attention.is_wanted() && attention.must_ring() && bell.ring(7)
            });
            let (frame, attention, bell) = &*shared;
            attention.doze(true);
            bell.sleep();
            let has_news = frame.load(Relaxed) != 0 || bell.is_rung();
            assert!(writer.join().unwrap() || has_news);
        });
    }
}
