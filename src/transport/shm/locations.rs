//! Where a buffer lies in a peer's memory, and whether it still does.
//!
//! Locations are their owner's count of revocations, and then the start and the length of each piece.
//! Those of one piece are short enough for an offer to fit one cache line.

use smallvec::SmallVec;
use zerocopy::{FromBytes, IntoBytes};

use super::channel::Channel;
use crate::{
    memory::buffer::{Buffer, Span, within},
    os::atomics::{
        Ordering::{Acquire, Relaxed, SeqCst},
        fence,
    },
    protocol::Locations,
};

/// Some of a peer's memory.
pub struct Source {
    revocations: u32,
    pub spans: SmallVec<[Span; 1]>,
}

/// What the peer needs to read `buffer`, until the next [`revoke`].
pub fn encode(channel: &Channel, buffer: &Buffer) -> Locations {
    let mut locations = Locations::from_slice(channel.own().revocations.load(Relaxed).as_bytes());
    for span in buffer.spans() {
        locations.extend_from_slice([span.start as u64, span.len as u64].as_bytes());
    }
    locations
}

/// Has the peer distrust all the locations that it has been given so far.
pub fn revoke(channel: &Channel) {
    // Comes before any change to the memory.
    channel.own().revocations.fetch_add(1, SeqCst);
}

impl Source {
    /// The `len` bytes from `offset` on, if the locations have them all.
    pub fn decode(locations: &[u8], offset: usize, len: usize) -> Option<Self> {
        let (revocations, pieces) = u32::read_from_prefix(locations).ok()?;
        let span = |&piece: &[u8; 16]| {
            let [start, len]: [u64; 2] = zerocopy::transmute!(piece);
            Span { start: start as *mut u8, len: len as usize }
        };
        let spans: SmallVec<_> =
            within(pieces.as_chunks().0.iter().map(span), offset, len).collect();
        let found: usize = spans.iter().map(|span: &Span| span.len).sum();
        (found == len).then_some(Self { revocations, spans })
    }

    /// Whether what has been read from it so far can be trusted.
    pub fn is_valid(&self, channel: &Channel) -> bool {
        // Comes after the reading of the memory.
        fence(Acquire);
        channel.peers().revocations.load(Relaxed) == self.revocations
    }
}
