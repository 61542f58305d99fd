//! Requests: what this side started and the peer must name to go on with.

use super::{
    Engine, Host, Links, PeerId, Token, Violation,
    access::Served,
    inbound::Landing,
    wire::{Header, Kind, Payload, flag},
};
use crate::{base::error::Error, memory::buffer::Buffer, table_id};

table_id! {
    /// Names a [`Request`], also on the wire.
    RequestId
}

/// Whom a request is for.
#[derive(Debug)]
pub(super) enum Purpose {
    /// The application.
    Local(Token),
    /// A peer that reads a region.
    Serve(Served),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The peer may not name it now.
    Silent,
    /// It is a read or a fetching atomic.
    AwaitsReply,
    /// The peer will pull its bytes, fetch them, or decline them.
    Offered,
    Streaming {
        sent: usize,
        end: usize,
        awaits_done: bool,
    },
    AwaitsDone,
}

#[derive(Debug)]
pub(super) struct Request {
    pub peer: PeerId,
    /// The bytes to send, or the place for the reply.
    pub buffer: Buffer,
    pub purpose: Purpose,
    pub stage: Stage,
    pub is_barrier: bool,
}

impl Request {
    #[inline]
    pub fn new(peer: PeerId, buffer: Buffer, purpose: Purpose) -> Self {
        Self { peer, buffer, purpose, stage: Stage::Silent, is_barrier: false }
    }

    /// Lets go of its memory, and goes on with a copy. Returns false if there is no memory for one.
    pub fn move_to_copy(&mut self, links: &mut impl Links, id: RequestId) -> bool {
        links.withdraw(self.peer, id.0, true);
        self.buffer.try_copy().map(|copy| self.buffer = copy).is_ok()
    }
}

/// Reads the error of a `Done` or `Refuse` frame.
pub(super) fn error_in(header: &Header) -> Option<Error> {
    (header.data != 0).then(|| Error::from_wire(header.data).unwrap_or(Error::REMOTE_IO))
}

impl<H: Host> Engine<H> {
    /// Counts a local request that has started, for fences to wait on.
    #[inline]
    pub(super) fn count_request(&mut self, id: RequestId, is_barrier: bool) {
        let request = &mut self.requests[id];
        let session = &mut self.peers[request.peer].session;
        session.requests += 1;
        (request.is_barrier, session.is_barred) = (is_barrier, is_barrier);
    }

    /// Ends a request whose buffer no link holds.
    pub(super) fn finish_request(&mut self, id: RequestId, error: Option<Error>) {
        let Request { peer, purpose, is_barrier, .. } = self.requests.remove(id);
        match purpose {
            Purpose::Local(token) => {
                let session = &mut self.peers[peer].session;
                session.requests -= 1;
                session.is_barred &= !is_barrier;
                if !session.queue.is_empty() {
                    self.mark_dirty(peer);
                }
                self.host.ended(token, error);
            }
            Purpose::Serve(served) if error.is_none() => self.report_access(peer, &served),
            Purpose::Serve(_) => {}
        }
    }

    /// The request that a frame names, if it is this peer's.
    fn named_request(
        &mut self,
        peer: PeerId,
        header: &Header,
    ) -> Result<(RequestId, &mut Request), Violation> {
        let id = RequestId(header.tag as u32);
        let request = self.requests.get_mut(id).filter(|request| request.peer == peer);
        Ok((id, request.ok_or(Violation(&"an answer to no request"))?))
    }

    pub(super) fn handle_fetch(&mut self, peer: PeerId, header: &Header) -> Result<(), Violation> {
        let (id, request) = self.named_request(peer, header)?;
        if request.stage != Stage::Offered
            || !(1..=request.buffer.len() as u64).contains(&{ header.data })
        {
            return Err(Violation(&"a fetch of what was not offered"));
        }
        request.stage = Stage::Streaming { sent: 0, end: header.data as usize, awaits_done: true };
        self.peers[peer].session.streams.push_back(id);
        self.mark_dirty(peer);
        Ok(())
    }

    pub(super) fn handle_done(&mut self, peer: PeerId, header: &Header) -> Result<(), Violation> {
        let ((id, request), error) = (self.named_request(peer, header)?, error_in(header));
        match request.stage {
            Stage::AwaitsReply if error.is_some() => self.finish_request(id, error),
            // The link must let go of the buffer before the application hears.
            Stage::Offered | Stage::AwaitsDone => {
                request.stage = Stage::Silent;
                self.finished.push((id, error));
            }
            _ => return Err(Violation(&"an early end to a request")),
        }
        Ok(())
    }

    /// Ends the requests that peers are done with.
    pub(super) fn retire_requests(&mut self, links: &mut impl Links) {
        for index in 0..self.finished.len() {
            let (id, error) = self.finished[index];
            links.withdraw(self.requests[id].peer, id.0, false);
            self.finish_request(id, error);
        }
        self.finished.clear();
    }

    pub(super) fn handle_reply(
        &mut self,
        peer: PeerId,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Violation> {
        let (id, request) = self.named_request(peer, header)?;
        let fits = |payload: &Payload<'_>| {
            request.stage == Stage::AwaitsReply && payload.size() == request.buffer.len()
        };
        let payload = Payload::parse(header, body)
            .filter(fits)
            .ok_or(Violation(&"a reply that does not fit"))?;
        request.stage = Stage::Silent;
        if let Payload::Whole(bytes) = payload {
            request.buffer.write(0, bytes);
            self.finish_request(id, None);
            return Ok(());
        }
        let into = request.buffer.clone();
        self.land(peer, payload, header.has(flag::WANTS_ACK), into, Landing::Reply(id))
    }

    /// Sends more of a streaming request. Returns false if the link fills up first.
    pub(super) fn stream(&mut self, links: &mut impl Links, id: RequestId) -> bool {
        let Request { peer, buffer, stage, .. } = &mut self.requests[id];
        let Stage::Streaming { sent, end, awaits_done } = stage else {
            unreachable!("it is queued as a stream")
        };
        let (peer, limits, session) = (*peer, links.limits(*peer), &mut self.peers[*peer].session);
        let loan = (*awaits_done && *end > limits.copied).then_some(id.0);
        while sent < end {
            let chunk = buffer.slice(*sent, limits.chunk.min(*end - *sent));
            let header = Header::new(Kind::Data, id.0.into(), *end as u64);
            if !session.send((links, peer, &self.budget), header, &[], &chunk, loan) {
                return false;
            }
            *sent += chunk.len();
        }
        if *awaits_done {
            *stage = Stage::AwaitsDone
        } else {
            self.finish_request(id, None)
        }
        true
    }
}
