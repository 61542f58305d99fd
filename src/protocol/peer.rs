//! What the protocol keeps for each peer.

use std::{collections::VecDeque, ops::Range};

use super::{
    Budget, Links, Origin, PortId, Token, TransferId,
    credit::Window,
    operation::Queued,
    permit::Permits,
    request::RequestId,
    wire::{Header, Kind, flag},
};
use crate::{
    base::{error::Error, stats::Traffic},
    memory::{buffer::Buffer, region::RegionId},
    table_id,
};

table_id! {
    /// Names a peer of one endpoint, within the domain.
    PeerId
}

/// Operations that may wait for one peer's link or credit before more get `-FI_EAGAIN`.
pub const QUEUE_LIMIT: usize = 2048;

/// An answer to something that the peer sent. Answers go ahead of everything else.
#[derive(Debug)]
pub(super) enum Answer {
    /// Its body is this part of [`Session::bodies`].
    Frame(Header, Range<usize>),
    /// Announces the bytes of a large read.
    Reply { request: RequestId, to: u64 },
    /// Starts to move an offered payload.
    Pull(TransferId, super::Locations),
    /// Lets the peer read a region by itself, through a receive context.
    Permit { region: RegionId, context: u8 },
}

impl Answer {
    /// A frame that has no body.
    pub fn bare(kind: Kind, id: TransferId, data: u64) -> Self {
        Self::Frame(Header::new(kind, id.into(), data), 0..0)
    }

    /// Ends the peer's request `id`.
    pub fn done(id: TransferId, error: Option<Error>) -> Self {
        Self::bare(Kind::Done, id, error.map_or(0, |error| error.to_wire()))
    }
}

#[derive(Debug)]
pub(super) struct Peer {
    pub port: PortId,
    pub origin: Origin,
    pub traffic: Traffic,
    /// Counts sessions, so that an offer is not taken up with the wrong one.
    pub incarnation: u32,
    /// Its unexpected messages that are still stored.
    pub stored: usize,
    pub is_dirty: bool,
    pub session: Session,
}

/// The part of a [`Peer`] that a failure wipes.
#[derive(Debug, Default)]
pub(super) struct Session {
    pub is_open: bool,
    /// A frame that the link has taken is at the peer, so transmission needs no acknowledgement.
    pub is_local: bool,
    /// The peer wants no payload that can wait.
    pub is_scarce: bool,
    /// What may still be spent; 0 until the session opens.
    pub credit: i32,
    pub window: Window,
    pub acks_owed: u16,

    pub answers: VecDeque<Answer>,
    /// The bodies of the answers. It has no memory while there are none.
    pub bodies: Vec<u8>,
    /// Requests whose bytes are leaving as `Data` frames.
    pub streams: VecDeque<RequestId>,
    pub queue: VecDeque<Queued>,

    pub unacknowledged: VecDeque<Token>,
    /// Local operations that are requests.
    pub requests: usize,
    /// A request that nothing may overtake is under way.
    pub is_barred: bool,
    /// What is known of the peer's regions that have been read.
    pub permits: Option<Box<Permits>>,
}

impl Session {
    /// Whether a new operation would overtake nothing.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.answers.len() | self.streams.len() | self.queue.len() == 0
    }

    /// Whether every operation to the peer has ended.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.len() + self.requests + self.unacknowledged.len() == 0
    }

    /// Whether an operation waits for more than room on the link.
    #[inline]
    pub fn holds_back(&self, is_fenced: bool) -> bool {
        self.credit <= 0
            || self.is_barred
            || (is_fenced && self.requests + self.unacknowledged.len() > 0)
    }

    /// Sends a frame, and with it the acknowledgements and credit that are owed.
    #[inline(always)]
    pub fn send(
        &mut self,
        (links, peer, budget): (&mut impl Links, PeerId, &Budget),
        mut header: Header,
        prefix: &[u8],
        payload: &Buffer,
        loan: Option<TransferId>,
    ) -> bool {
        header.len = (prefix.len() + payload.len()) as u32;
        header.flags |= if budget.is_scarce() { flag::SCARCE } else { 0 };
        // Acknowledgements must not pass a refusal, and waiting answers take up their askers' credit.
        let settles = self.answers.is_empty() && header.kind != Kind::Refuse as u8;
        if settles {
            (header.acks, header.credit) = (self.acks_owed, self.window.returnable(budget));
        }
        let is_sent = links.send(peer, &header, prefix, payload, loan);
        if is_sent && settles {
            self.acks_owed = 0;
            self.window.returned(header.credit);
        }
        is_sent
    }

    /// As [`Self::send`], for a frame that has no payload of the application's.
    #[inline(always)]
    pub fn send_bare(
        &mut self,
        to: (&mut impl Links, PeerId, &Budget),
        header: Header,
        body: &[u8],
    ) -> bool {
        self.send(to, header, body, &Buffer::EMPTY, None)
    }

    /// Tells the peer how its latest operation that wants an acknowledgement went.
    #[inline]
    pub fn acknowledge(&mut self, error: Option<Error>) {
        let Some(error) = error else { return self.acks_owed += 1 };
        let acks = std::mem::take(&mut self.acks_owed);
        let header = Header { acks, ..Header::new(Kind::Refuse, 0, error.to_wire()) };
        self.answers.push_back(Answer::Frame(header, 0..0));
    }
}
