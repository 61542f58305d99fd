//! What the protocol needs from a transport, and what it offers in return.

use smallvec::SmallVec;

use super::{PeerId, wire::Header};
use crate::memory::buffer::Buffer;

/// The number that the side with a transfer's bytes gave it.
pub type TransferId = u32;

/// Where a peer can pull a buffer from, in a form that only the links understand.
pub type Locations = SmallVec<[u8; 24]>;

/// A peer sent what the protocol does not allow. Its session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it sent {0}")]
pub struct Violation(pub &'static &'static str);

/// How a link likes its large payloads.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Up to this size, a payload that could be pushed goes whole instead.
    pub whole: usize,
    /// Up to this size, a payload is sent before the peer asks for it.
    pub pushed: usize,
    /// Up to this size, the link copies a payload. A larger one is lent to it.
    pub copied: usize,
    /// The most bytes in one `Data` frame.
    pub chunk: usize,
}

/// The links to a domain's peers. Each delivers its frames once and in order, or ends.
pub trait Links {
    /// The link's present limits.
    fn limits(&self, peer: PeerId) -> Limits;

    /// Whether the next payload, which is too large to go whole, is better pulled than sent as frames.
    fn prefers_pull(&mut self, peer: PeerId, len: usize) -> bool {
        len > self.limits(peer).pushed
    }

    /// Sends a frame whose body is `prefix` and then `payload`. Returns false if there is no room.
    ///
    /// With a `loan`, the link may keep `payload` until that transfer is withdrawn.
    fn send(
        &mut self,
        peer: PeerId,
        header: &Header,
        prefix: &[u8],
        payload: &Buffer,
        loan: Option<TransferId>,
    ) -> bool;

    /// Lets the peer pull `buffer` until the transfer is withdrawn. Empty if it cannot.
    fn expose(&mut self, peer: PeerId, id: TransferId, buffer: &Buffer) -> Locations;

    /// Ends every use of a transfer's buffer. If it `is_early`, the peer may still be pulling, and
    /// that pull must not pass for a success.
    fn withdraw(&mut self, peer: PeerId, id: TransferId, is_early: bool);

    /// Starts to fill `into` from the start of what the peer exposed. If this returns true,
    /// [`Sink::pulled`] follows unless the link ends first.
    fn pull(&mut self, peer: PeerId, id: TransferId, locations: &[u8], into: Buffer) -> bool;

    /// Stops a pull. Its buffer is not touched afterwards, and nothing is reported.
    fn abandon(&mut self, peer: PeerId, id: TransferId);

    /// Lets the peer [`Self::read`] `buffer` until the next [`Self::revoke`]. Empty if it cannot.
    fn locate(&self, _: PeerId, _buffer: &Buffer) -> Locations {
        Locations::new()
    }

    /// Fails the peer's reads of all that has been located so far, also one that is under way.
    fn revoke(&mut self, _: PeerId) {}

    /// Whether the next read is better done by [`Self::read`] than sent.
    fn may_read(&mut self, _: PeerId) -> bool {
        true
    }

    /// Fills `into` now, from `offset` on in what the peer located. Returns whether it could.
    fn read(&mut self, _: PeerId, _locations: &[u8], _offset: usize, _into: &Buffer) -> bool {
        false
    }
}

/// Where links deliver what arrives.
pub trait Sink {
    /// Takes a frame. The body of a `Data` frame may be cut short, with the rest to follow through
    /// [`Self::data`] or [`Self::space`].
    fn frame(&mut self, peer: PeerId, header: &Header, body: &[u8]) -> Result<(), Violation>;

    /// Takes the next bytes of a transfer.
    fn data(&mut self, peer: PeerId, id: TransferId, bytes: &[u8]) -> Result<(), Violation>;

    /// Where the next bytes of a transfer go, for use until the next call. Bytes beyond its end
    /// must come through [`Self::data`].
    fn space(&mut self, peer: PeerId, id: TransferId) -> Buffer;

    /// Says that the first `len` bytes of [`Self::space`] are filled.
    fn filled(&mut self, peer: PeerId, id: TransferId, len: usize) -> Result<(), Violation>;

    /// Ends a pull. After a failure the bytes are asked for as frames.
    fn pulled(&mut self, peer: PeerId, id: TransferId, succeeded: bool);
}
