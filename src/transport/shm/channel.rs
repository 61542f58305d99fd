//! The frames between two local peers.

use std::{
    io::IoSlice,
    mem,
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    choice::{Chooser, Timing, Transfers, Way},
    lull::Lull,
    memory::{Control, Doorbell, Rings, frame_size},
    rhythm::{Rhythm, SHORT_TURN},
    ring::{LINE, Reader, Writer},
};
use crate::{
    memory::buffer::Buffer,
    os::{cpu::out_of_line, socket::Socket},
    protocol::{
        PeerId, Sink, Violation,
        wire::{self, Header, Kind},
    },
};

/// The most bytes of ring that one poll reads, so that a fast sender cannot hold the reader.
const BATCH: usize = 64 << 10;
/// The most frames that one poll reads, so that it does not run far past the posted receives.
const BATCH_FRAMES: usize = 32;
/// So much of a frame is asked for at once. The processor follows the rest by itself.
const FETCHED: usize = 8 << 10;

/// A ring that has been quiet for this long gives its pages back.
const QUIET: Duration = Duration::from_secs(2);

/// The shared memory between two peers, and the socket whose close tells of a death.
pub struct Channel {
    rings: Rings,
    writer: Writer,
    reader: Reader,
    rhythm: Rhythm,
    lull: Lull,
    pub(super) chooser: Chooser,
    /// Whether the outgoing and the incoming ring have been touched. Page faults would spoil the
    /// timing of a large transfer; until one comes, a quiet peer takes only a few pages.
    is_touched: [bool; 2],
    /// Where the writer was when it was last seen to move, and when; no time once the ring is freed.
    last_move: (usize, Option<Instant>),
    doorbell: Doorbell,
    /// The bit of the peer's bell that this side rings.
    bit: u32,
    pub(super) socket: Socket,
}

impl Channel {
    /// A channel to the peer that has `doorbell`, of which this side rings `bit`.
    pub fn new(socket: Socket, rings: Rings, doorbell: Doorbell, bit: u32) -> Self {
        Self {
            rings,
            writer: Writer::default(),
            reader: Reader::default(),
            rhythm: Rhythm::default(),
            lull: Lull::default(),
            chooser: Chooser::default(),
            is_touched: [false; 2],
            last_move: (0, None),
            doorbell,
            bit,
            socket,
        }
    }

    #[inline(always)]
    pub(super) fn own(&self) -> &Control {
        self.rings.incoming.control()
    }

    #[inline(always)]
    pub(super) fn peers(&self) -> &Control {
        self.rings.outgoing.control()
    }

    #[inline(always)]
    pub(super) fn send(&mut self, header: &Header, prefix: &[u8], payload: &Buffer) -> bool {
        // What is held back from a closed peer ends in an error; what is written would be lost.
        let is_closed = self.peers().attention.0.is_closed();
        let (ring, size) = (&mut self.rings.outgoing, frame_size(prefix.len() + payload.len()));
        let Some(offset) = self.writer.reserve(ring, size).filter(|_| !is_closed) else {
            return false;
        };
        ring.write(offset, (header, self.reader.offset()), prefix, payload);
        self.writer.publish(ring, size);
        let ahead = self.rhythm.sent(size);
        if self.rhythm.is_opening() {
            self.lull.await_answer();
        }
        self.claim(ahead);
        if size > wire::MAX_BODY {
            self.look_for_crossing();
        }
        self.notify();
        true
    }

    /// Starts to take lines of the outgoing ring from its reader, as far as they are free.
    #[inline(always)]
    fn claim(&self, ahead: Range<usize>) {
        each_line(ahead.start..ahead.end.min(self.writer.room()), |distance| {
            self.rings.outgoing.prefetch_for_write(self.writer.offset() + distance)
        });
    }

    /// Claims the lines for an answer again, after a long copy.
    pub(super) fn prepare_answer(&self) {
        self.claim(self.rhythm.next_turn());
    }

    /// Whether a frame has come. Also starts to fetch the lines that are expected with it.
    #[inline(always)]
    pub(super) fn poll(&mut self) -> bool {
        if !self.lull.allows_look() {
            return false;
        }
        each_line(self.rhythm.awaited(), |distance| {
            self.rings.incoming.prefetch(self.reader.offset() + distance)
        });
        self.has_frame()
    }

    /// The way that the next transfer of this size should take.
    pub(super) fn choose(&mut self, len: usize) -> Way {
        self.look_for_crossing();
        let way = self.chooser.choose(len, &self.rings.outgoing.control().preference);
        if way == Way::Ring && !mem::replace(&mut self.is_touched[0], true) {
            self.rings.outgoing.touch();
        }
        way
    }

    /// A frame that waits while this side sends a large payload shows that the peer sends too.
    #[inline(always)]
    fn look_for_crossing(&mut self) {
        if self.has_frame() {
            self.chooser.note_crossing();
        }
    }

    /// Starts to take some transfers from the peer by a direct copy.
    pub(super) fn start_direct(&mut self, transfers: Transfers) -> Option<Timing> {
        self.chooser.start(Way::Direct, transfers, &self.rings.incoming.control().preference)
    }

    /// Notes how long they took.
    pub(super) fn finish_direct(&mut self, timing: Timing) {
        self.chooser.finish(timing, &self.rings.incoming.control().preference);
    }

    /// Frees the memory that only a busy channel needs. Call it now and then.
    pub(super) fn tend(&mut self, now: Instant) {
        self.reader.report(&self.rings.incoming);
        match (self.last_move, self.writer.offset()) {
            ((before, _), offset) if before != offset => self.last_move = (offset, Some(now)),
            ((_, Some(since)), offset)
                if now - since > QUIET && self.writer.is_drained(&self.rings.outgoing) =>
            {
                self.rings.discard_outgoing(offset);
                self.last_move = (offset, None);
            }
            _ => {}
        }
    }

    /// Makes sure that the peer looks at this channel.
    #[inline(always)]
    pub(super) fn notify(&self) {
        if self.peers().attention.0.is_wanted() {
            self.ring();
        }
    }

    #[inline(never)]
    fn ring(&self) {
        if self.peers().attention.0.must_ring() && self.doorbell.bell().ring(self.bit) {
            // A full socket wakes the peer already, and a broken one is noticed by reading it.
            let _ = self.socket.write(&[IoSlice::new(&[0])]);
        }
    }

    #[inline(always)]
    pub(super) fn has_frame(&self) -> bool {
        self.reader.peek(&self.rings.incoming).is_some()
    }

    /// Delivers a batch of frames.
    #[inline(always)]
    pub(super) fn receive(&mut self, peer: PeerId, sink: &mut impl Sink) -> Result<(), Violation> {
        if self.rhythm.is_own_turn() {
            self.claim(self.rhythm.next_turn());
            let unread = self.rings.incoming.unread(self.reader.offset(), self.writer.offset());
            self.rhythm.hear(unread);
            self.lull.learn(unread == 0);
        }
        let (start, mut left) = (self.reader.offset(), BATCH);
        while let Some(offset) = self.reader.peek(&self.rings.incoming) {
            let (header, body) =
                self.rings.incoming.read(offset).ok_or(Violation(&"an oversized frame"))?;
            let size = frame_size(body.len());
            self.rhythm.heard(size);
            each_line(LINE..size.min(FETCHED), |at| self.rings.incoming.prefetch(offset + at));
            if header.kind == Kind::Data as u8 || body.len() > wire::MAX_BODY {
                if !mem::replace(&mut self.is_touched[1], true) {
                    self.rings.incoming.touch();
                }
                let (chooser, preference, sink) =
                    (&mut self.chooser, &self.rings.incoming.control().preference, &mut *sink);
                out_of_line(move || {
                    let is_part = header.kind == Kind::Data as u8;
                    let total = if is_part { header.data as usize } else { body.len() };
                    chooser.time_chunk(body.len(), total, preference, || {
                        sink.frame(peer, &header, body)
                    })
                })?;
            } else {
                sink.frame(peer, &header, body)?;
            }
            if self.reader.advance(&self.rings.incoming, size) {
                self.notify();
            }
            left = left.saturating_sub(size.max(BATCH / BATCH_FRAMES));
            // A look past the end of a turn would take a line that the peer may have claimed.
            if left == 0 || self.rhythm.is_complete() {
                break;
            }
            let batch = self.reader.offset().wrapping_sub(start);
            if batch > SHORT_TURN && batch >= 2 * size && !self.has_frame() {
                self.lull.fall_behind(batch / LINE);
                break;
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn each_line(Range { mut start, end }: Range<usize>, visit: impl Fn(usize)) {
    while start < end {
        visit(start);
        start += LINE;
    }
}
