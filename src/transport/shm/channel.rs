//! The frames between two local peers.

use std::io::IoSlice;

use super::{
    memory::{Control, Doorbell, Rings, frame_size},
    ring::{Reader, Writer},
};
use crate::{
    memory::buffer::Buffer,
    os::socket::Socket,
    protocol::{PeerId, Sink, Violation, wire::Header},
};

/// The most bytes of ring that one poll reads, so that a fast sender cannot hold the reader.
const BATCH: usize = 64 << 10;
/// The most frames that one poll reads, so that it does not run far past the posted receives.
const BATCH_FRAMES: usize = 32;

/// The shared memory between two peers, and the socket whose close tells of a death.
pub struct Channel {
    rings: Rings,
    writer: Writer,
    reader: Reader,
    doorbell: Doorbell,
    /// The bit of the peer's bell that this side rings.
    bit: u32,
    pub(super) socket: Socket,
}

impl Channel {
    /// A channel to the peer that has `doorbell`, of which this side rings `bit`.
    pub fn new(socket: Socket, rings: Rings, doorbell: Doorbell, bit: u32) -> Self {
        Self { rings, writer: Writer::default(), reader: Reader::default(), doorbell, bit, socket }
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
        self.notify();
        true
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
        while let Some(offset) = self.reader.peek(&self.rings.incoming) {
            let (header, body) =
                self.rings.incoming.read(offset).ok_or(Violation(&"an oversized frame"))?;
            let size = frame_size(body.len());
            sink.frame(peer, &header, body)?;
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
