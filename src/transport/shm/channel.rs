//! The frames between two local peers.

use std::{io::IoSlice, mem, time::Duration};

use super::{
    choice::{Chooser, Way},
    memory::{Control, Doorbell, Rings, frame_size},
    ring::{LINE, Reader, Writer},
};
use crate::{
    memory::buffer::Buffer,
    os::{cpu::out_of_line, socket::Socket},
    protocol::{
        PeerId, Sink, Violation,
        wire::{Header, Kind},
    },
};

/// The most bytes of ring that one poll reads, so that a fast sender cannot hold the reader.
const BATCH: usize = 64 << 10;
/// The most frames that one poll reads, so that it does not run far past the posted receives.
const BATCH_FRAMES: usize = 32;
/// Frames up to this size have their lines fetched ahead. Larger ones keep the processor busy.
const SMALL_FRAME: usize = 8 * LINE;
/// How many frames ahead a streaming writer fetches.
const LOOKAHEAD: usize = 8;

/// The shared memory between two peers, and the socket whose close tells of a death.
pub struct Channel {
    rings: Rings,
    writer: Writer,
    reader: Reader,
    /// Frames sent since one last arrived.
    streak: u32,
    /// The size of the last of them.
    last_size: usize,
    chooser: Chooser,
    /// Whether the outgoing and the incoming ring have been touched. Page faults would spoil the
    /// timing of a large transfer; until one comes, a quiet peer takes only a few pages.
    is_touched: [bool; 2],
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
            streak: 0,
            last_size: 0,
            chooser: Chooser::default(),
            is_touched: [false; 2],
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
        ring.write(offset, header, prefix, payload);
        self.writer.publish(ring, size);
        (self.streak, self.last_size) = (self.streak.saturating_add(1), size);
        if self.streak > 2 && size <= SMALL_FRAME {
            self.prefetch(LOOKAHEAD * size, size);
        }
        self.notify();
        true
    }

    /// Starts to take `size` bytes of the ring from its reader, `distance` past the next frame's start.
    #[inline(always)]
    fn prefetch(&self, distance: usize, size: usize) {
        let ring = &self.rings.outgoing;
        if let Some(offset) = self.writer.ahead(ring, distance, size) {
            (0..size / LINE).for_each(|line| ring.prefetch(offset + line * LINE));
        }
    }

    /// The way that the next transfer of this size should take.
    pub(super) fn choose(&mut self, len: usize) -> Way {
        let way = self.chooser.choose(len, &self.rings.outgoing.control().preference);
        if way == Way::Ring && !mem::replace(&mut self.is_touched[0], true) {
            self.rings.outgoing.touch();
        }
        way
    }

    /// Notes how long some transfers from the peer took.
    pub(super) fn record(&mut self, way: Way, transfers: (usize, usize), time: Duration) {
        self.chooser.record(way, transfers, time, &self.rings.incoming.control().preference);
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
        let mut left = BATCH;
        // A peer that was sent to and answers is likely to be sent to again. Its lines can be on
        // their way while this frame is dealt with.
        if mem::take(&mut self.streak) > 0 {
            self.prefetch(0, if self.last_size <= SMALL_FRAME { self.last_size } else { LINE });
        }
        while let Some(offset) = self.reader.peek(&self.rings.incoming) {
            let (header, body) =
                self.rings.incoming.read(offset).ok_or(Violation(&"an oversized frame"))?;
            let size = frame_size(body.len());
            if header.kind == Kind::Data as u8 {
                if !mem::replace(&mut self.is_touched[1], true) {
                    self.rings.incoming.touch();
                }
                let (chooser, preference, sink) =
                    (&mut self.chooser, &self.rings.incoming.control().preference, &mut *sink);
                out_of_line(move || {
                    chooser.time_chunk(body.len(), header.data as usize, preference, || {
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
            if left == 0 {
                break;
            }
        }
        Ok(())
    }
}
