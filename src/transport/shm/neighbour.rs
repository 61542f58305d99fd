//! The memory of the process at a link's other end, for as long as the kernel lets this one at it.

use std::{
    io,
    sync::Once,
    time::{Duration, Instant},
};

use smallvec::SmallVec;

use super::channel::Channel;
use crate::{
    memory::buffer::{Buffer, Span, within},
    os::{atomics::Ordering::Relaxed, process::Process},
};

/// A process that was seen alive this recently cannot have died and passed its id on.
const ALIVE_FOR: Duration = Duration::from_micros(200);

pub type Spans = SmallVec<[Span; 4]>;

/// The pieces of one copy from the peer.
#[derive(Default)]
pub struct Reading {
    from: Spans,
    into: Spans,
}

impl Reading {
    /// Adds `len` bytes from `offset` on, in both.
    #[inline]
    pub fn add(&mut self, from: &[Span], into: &Buffer, (offset, len): (usize, usize)) {
        self.from.extend(within(from.iter().copied(), offset, len));
        self.into.extend(into.spans_within(offset, len));
    }
}

pub struct Neighbour {
    /// `None` if its memory is out of reach.
    process: Option<Process>,
    seen_alive: Instant,
    may_write: bool,
}

impl Neighbour {
    pub fn new(channel: &Channel, process: Option<Process>) -> Self {
        channel.own().refuses_pulls.store(process.is_none().into(), Relaxed);
        Self { process, seen_alive: Instant::now(), may_write: true }
    }

    #[inline]
    pub fn can_read(&self) -> bool {
        self.process.is_some()
    }

    #[inline]
    pub fn can_write(&self) -> bool {
        self.may_write && self.can_read()
    }

    /// Whether its id is still its own, which it is while its socket is open.
    fn is_alive(&mut self, channel: &Channel) -> bool {
        let now = Instant::now();
        if now - self.seen_alive > ALIVE_FOR {
            if !channel.socket.is_open() {
                return false;
            }
            self.seen_alive = now;
        }
        true
    }

    /// Returns whether all the bytes came, and from this peer.
    pub fn read(&mut self, channel: &Channel, Reading { from, into }: &Reading) -> bool {
        let Some(process) = self.process else { return false };
        // SAFETY: the local spans are parts of buffers that were lent to be filled.
        let copied = unsafe { process.read(into, from) };
        if copied.as_ref().is_err_and(is_refusal) {
            self.process = None;
            channel.own().refuses_pulls.store(1, Relaxed);
        }
        copied.is_ok() && self.is_alive(channel)
    }

    /// Returns whether all the bytes went.
    pub fn write(&mut self, channel: &Channel, from: &[Span], into: &[Span]) -> bool {
        let Some(process) = self.process.filter(|_| self.is_alive(channel)) else { return false };
        let copied = process.write(from, into);
        self.may_write = !copied.as_ref().is_err_and(is_refusal);
        copied.is_ok()
    }
}

/// Whether the kernel forbids such copies, which is said once.
fn is_refusal(error: &io::Error) -> bool {
    static SAID: Once = Once::new();
    let is_refusal =
        matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported);
    if is_refusal {
        SAID.call_once(|| {
            tracing::warn!(
                "cross-process copy is refused ({error}); large messages go through shared buffers"
            )
        });
    }
    is_refusal
}
