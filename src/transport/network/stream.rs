//! Frames as a stream of bytes that outlives the connections under it.
//!
//! Each frame is led by the low bits of how much its sender has received, and bytes are kept until
//! the peer has said that it has them. A connection opens, in each direction, with the whole count,
//! and the stream goes on from there. So a reset, a move up to RDMA and a fall back are all alike:
//! nothing is lost and nothing arrives twice.

use std::io::IoSlice;

use arrayvec::ArrayVec;
use zerocopy::{FromBytes, IntoBytes};

use super::outbox::{Outbox, Slices};
use crate::{
    memory::{buffer::Buffer, reserve},
    protocol::{
        PeerId, Sink, TransferId, Violation,
        wire::{Header, Kind, MAX_BODY, flag},
    },
};

const LEAD: usize = size_of::<u32>() + size_of::<Header>();
/// The kinds of frame that only the stream uses.
const QUESTION: u8 = 0xfc;
const PACE: u8 = 0xfd;
const RECEIPT: u8 = 0xfe;
const FAREWELL: u8 = 0xff;
/// The top bit of an opening.
const FRAGILE: u64 = 1 << 63;
/// A receipt is sent after this much, if no other frame has gone.
const RECEIPT_INTERVAL: u64 = 4 << 20;
/// Well within what a frame's 32 bits can tell apart.
const MAX_KEPT: usize = 1 << 30;
/// The same while the heap is short. A receipt then has to be asked for.
const SPARINGLY_KEPT: usize = 128 << 10;

/// One side of the stream.
#[derive(Debug, Default)]
pub struct Stream {
    outbox: Outbox,
    /// What is still to be written of this connection's opening, and what has come of the peer's.
    opening: ArrayVec<u8, 8>,
    peers_opening: ArrayVec<u8, 8>,
    has_opened: bool,
    /// A reset drops what this side has not yet read, so a peer that closes must [`Self::confirm`].
    pub is_fragile: bool,
    is_peer_fragile: bool,

    received: u64,
    reported: u64,
    /// The start of a frame whose rest has not come.
    partial: Vec<u8>,
    /// The transfer whose `Data` frame is being read, and the bytes left of it.
    in_data: Option<(TransferId, usize)>,
    last_payload: usize,
    has_farewell: bool,
    is_peer_paced: bool,
    /// The number of the latest question, and of the latest that a receipt has answered.
    question: u64,
    answer: u64,
    /// The stream's end, while only answers have followed that question.
    questioned_end: u64,
}

impl Stream {
    /// Starts over on a new connection. No more may be fed from the old one.
    pub fn reconnect(&mut self) {
        let flag = if self.is_fragile { FRAGILE } else { 0 };
        self.opening = (self.received | flag).to_le_bytes().into();
        self.peers_opening.clear();
    }

    /// Whether any connection has ever carried frames.
    pub fn has_opened(&self) -> bool {
        self.has_opened
    }

    /// Whether the peer has been heard on the present connection.
    pub fn is_answered(&self) -> bool {
        self.peers_opening.is_full()
    }

    /// Whether the peer [is fragile](Self::is_fragile).
    pub fn is_peer_fragile(&self) -> bool {
        self.is_peer_fragile
    }

    /// How many bytes have arrived, over all connections.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Whether the peer has said that it closed its endpoint.
    pub fn has_farewell(&self) -> bool {
        self.has_farewell
    }

    /// The length of the latest frame that had a payload.
    pub fn last_payload(&self) -> usize {
        self.last_payload
    }

    /// The bytes that wait for the connection.
    #[inline]
    pub fn unsent_len(&self) -> usize {
        self.opening.len() + self.outbox.unsent_len()
    }

    /// Whether the peer is not too far behind for another frame. If it is, there may be new bytes to write.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        let kept = self.outbox.kept_len();
        kept < SPARINGLY_KEPT || (kept < MAX_KEPT && (!reserve::is_short() || self.confirm()))
    }

    /// Appends a frame.
    #[inline]
    pub fn push(
        &mut self,
        header: &Header,
        prefix: &[u8],
        payload: &Buffer,
        loan: Option<TransferId>,
    ) {
        self.reported = self.received;
        let parts = [&(self.received as u32).to_le_bytes(), header.as_bytes(), prefix];
        self.outbox.copy(parts, if loan.is_some() { &Buffer::EMPTY } else { payload });
        if let Some(loan) = loan {
            self.outbox.borrow(payload, loan);
        }
    }

    /// Appends word that this side is closing.
    pub fn push_farewell(&mut self) {
        self.push(&Header { kind: FAREWELL, ..Header::default() }, &[], &Buffer::EMPTY, None);
    }

    /// Whether the peer has said that it has read every frame. Asks it, unless that has been done.
    pub fn confirm(&mut self) -> bool {
        if self.outbox.kept_len() == 0 {
            return true;
        }
        if self.questioned_end != self.outbox.end() {
            self.question += 1;
            let header = Header { kind: QUESTION, data: self.question, ..Header::default() };
            self.push(&header, &[], &Buffer::EMPTY, None);
            self.questioned_end = self.outbox.end();
        }
        self.answer == self.question
    }

    /// An answer needs no confirming, or two sides that close at once would never be done.
    #[cold]
    fn push_answer(&mut self, question: u64) -> Result<(), Violation> {
        if self.outbox.kept_len() >= MAX_KEPT {
            return Err(Violation(&"questions whose answers it does not read"));
        }
        let was_questioned = self.questioned_end == self.outbox.end();
        let header = Header { kind: RECEIPT, data: question, ..Header::default() };
        self.push(&header, &[], &Buffer::EMPTY, None);
        if was_questioned {
            self.questioned_end = self.outbox.end();
        }
        Ok(())
    }

    /// Appends word of whether this side's bulk data waits for turns.
    pub fn push_pace(&mut self, is_paced: bool) {
        let header = Header { kind: PACE, data: is_paced.into(), ..Header::default() };
        self.push(&header, &[], &Buffer::EMPTY, None);
    }

    /// The peer's last such word.
    pub fn is_peer_paced(&self) -> bool {
        self.is_peer_paced
    }

    /// Ends a loan.
    pub fn reclaim(&mut self, loan: TransferId) {
        self.outbox.reclaim(loan);
    }

    /// Gives back the memory that only a busy stream needs.
    pub fn shrink(&mut self) {
        self.outbox.shrink();
        self.partial.shrink_to_fit();
    }

    /// Offers the next bytes to `write`, which says how many it took. Returns whether it took all
    /// that can go before the peer is heard from.
    pub fn write_with(&mut self, mut write: impl FnMut(&[IoSlice<'_>]) -> usize) -> bool {
        if !self.opening.is_empty() {
            self.opening.drain(..write(&[IoSlice::new(&self.opening)]));
        }
        while self.opening.is_empty()
            && self.peers_opening.is_full()
            && self.outbox.unsent_len() > 0
        {
            let (offered, taken) = {
                let slices: Slices<'_> = self.outbox.unsent();
                (slices.iter().map(|slice| slice.len()).sum(), write(&slices))
            };
            self.outbox.advance(taken);
            if taken < offered {
                return false;
            }
        }
        self.opening.is_empty()
    }

    /// Where the next bytes can go without a copy, if they belong to a large `Data` frame.
    pub fn space(&self, peer: PeerId, sink: &mut impl Sink) -> Buffer {
        match self.in_data {
            Some((id, left)) if self.peers_opening.is_full() => sink.space(peer, id).slice(0, left),
            _ => Buffer::EMPTY,
        }
    }

    /// Says that the first `len` bytes of [`Self::space`] are filled.
    pub fn filled(
        &mut self,
        peer: PeerId,
        len: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Violation> {
        let Some((id, left)) = self.in_data.filter(|_| len > 0) else { return Ok(()) };
        self.received += len as u64;
        self.in_data = (left > len).then_some((id, left - len));
        sink.filled(peer, id, len)
    }

    /// Takes the next bytes from the connection.
    pub fn feed(
        &mut self,
        peer: PeerId,
        mut bytes: &[u8],
        sink: &mut impl Sink,
    ) -> Result<(), Violation> {
        if !self.peers_opening.is_full() {
            self.read_opening(&mut bytes)?;
        }
        self.received += bytes.len() as u64;
        while !bytes.is_empty() && !self.has_farewell {
            if let Some((id, left)) = self.in_data {
                let part = take(&mut bytes, left);
                self.in_data = (left > part.len()).then_some((id, left - part.len()));
                sink.data(peer, id, part)?;
            } else if self.partial.is_empty() && bytes.len() >= needed(bytes)? {
                self.deliver(peer, &mut bytes, sink)?;
            } else {
                let missing = needed(&self.partial)? - self.partial.len();
                self.partial.extend_from_slice(take(&mut bytes, missing));
                if self.partial.len() == needed(&self.partial)? {
                    let mut frame = std::mem::take(&mut self.partial);
                    self.deliver(peer, &mut &frame[..], sink)?;
                    frame.clear();
                    self.partial = frame;
                }
            }
        }
        if self.received - self.reported >= RECEIPT_INTERVAL {
            self.push(&Header { kind: RECEIPT, ..Header::default() }, &[], &Buffer::EMPTY, None);
        }
        Ok(())
    }

    fn read_opening(&mut self, bytes: &mut &[u8]) -> Result<(), Violation> {
        self.peers_opening
            .extend(take(bytes, self.peers_opening.remaining_capacity()).iter().copied());
        if let Ok(opening) = self.peers_opening.clone().into_inner().map(u64::from_le_bytes) {
            (self.has_opened, self.is_peer_fragile) = (true, opening & FRAGILE != 0);
            if !self.outbox.rewind(opening & !FRAGILE) {
                return Err(Violation(&"a place to resume from that it cannot have reached"));
            }
        }
        Ok(())
    }

    /// Takes one frame off `bytes`, which hold all that it [`needed`].
    #[inline]
    fn deliver(
        &mut self,
        peer: PeerId,
        bytes: &mut &[u8],
        sink: &mut impl Sink,
    ) -> Result<(), Violation> {
        let (acknowledged, header) = lead(take(bytes, LEAD)).expect("the lead is there");
        let body = take(bytes, header.len as usize);
        self.outbox.acknowledge(acknowledged);
        if header.len > 0 && !header.has(flag::PUSHED) {
            self.last_payload = header.len as usize;
        }
        if body.len() < header.len as usize {
            self.in_data = Some((header.tag as TransferId, header.len as usize - body.len()));
        }
        match header.kind {
            PACE => self.is_peer_paced = header.data != 0,
            QUESTION => self.push_answer(header.data)?,
            RECEIPT => self.answer = self.answer.max(header.data),
            FAREWELL => self.has_farewell = true,
            _ => sink.frame(peer, &header, body)?,
        }
        Ok(())
    }
}

/// Takes up to `len` bytes off the front.
#[inline]
fn take<'a>(bytes: &mut &'a [u8], len: usize) -> &'a [u8] {
    bytes.split_off(..len.min(bytes.len())).expect("it is in range")
}

#[inline]
fn lead(bytes: &[u8]) -> Option<(u32, Header)> {
    let (acknowledged, rest) = bytes.split_first_chunk()?;
    Some((u32::from_le_bytes(*acknowledged), Header::read_from_prefix(rest).ok()?.0))
}

/// How many bytes must be at hand to deliver the frame that `bytes` start.
#[inline]
fn needed(bytes: &[u8]) -> Result<usize, Violation> {
    match lead(bytes) {
        Some((_, header)) if header.kind == Kind::Data as u8 => Ok(LEAD),
        Some((_, header)) if header.len as usize > MAX_BODY => {
            Err(Violation(&"an oversized frame"))
        }
        Some((_, header)) => Ok(LEAD + header.len as usize),
        None => Ok(LEAD),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts frames, none of which is `Data`.
    struct Frames(usize);

    impl Sink for Frames {
        fn frame(&mut self, _: PeerId, _: &Header, _: &[u8]) -> Result<(), Violation> {
            Ok(self.0 += 1)
        }

        fn data(&mut self, _: PeerId, _: TransferId, _: &[u8]) -> Result<(), Violation> {
            unreachable!()
        }

        fn space(&mut self, _: PeerId, _: TransferId) -> Buffer {
            unreachable!()
        }

        fn filled(&mut self, _: PeerId, _: TransferId, _: usize) -> Result<(), Violation> {
            unreachable!()
        }

        fn pulled(&mut self, _: PeerId, _: TransferId, _: bool) {
            unreachable!()
        }
    }

    /// Moves all that can go, and returns how many frames reached the sink.
    fn carry(from: &mut Stream, to: &mut Stream) -> usize {
        let mut frames = Frames(0);
        from.write_with(|slices| {
            slices.iter().for_each(|slice| to.feed(PeerId(0), slice, &mut frames).unwrap());
            slices.iter().map(|slice| slice.len()).sum()
        });
        frames.0
    }

    fn send(stream: &mut Stream) {
        let header = Header { kind: Kind::Data as u8 + 1, ..Header::default() };
        stream.push(&header, &[], &Buffer::EMPTY, None);
    }

    #[test]
    fn two_sides_that_ask_at_once_are_confirmed_up_to_their_last_frame() {
        let [a, b] = &mut <[Stream; 2]>::default();
        a.reconnect();
        b.reconnect();
        assert_eq!((carry(a, b), carry(b, a)), (0, 0));
        assert!(a.confirm() && a.unsent_len() == 0);

        send(a);
        send(b);
        assert!(!a.confirm() && !b.confirm());
        assert_eq!((carry(a, b), carry(b, a)), (1, 1));
        assert!(a.confirm() && !b.confirm());

        send(b);
        assert_eq!(carry(a, b), 0);
        assert!(!b.confirm());
        assert_eq!((carry(b, a), carry(a, b)), (1, 0));
        assert!(a.confirm() && b.confirm());
    }
}
