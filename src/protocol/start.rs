//! Starts operations: chooses how each payload travels, and sends its first frame.

use smallvec::SmallVec;
use zerocopy::IntoBytes;

use super::{
    Action, Engine, Host, Level, Links, Locations, Operation, Order, PeerId, QUEUE_LIMIT,
    credit::cost,
    permit::Attempt,
    request::{Purpose, Request, RequestId, Stage},
    wire::{Bulk, Header, Kind, MAX_INJECT, MAX_WHOLE, Segment, flag},
};
use crate::{
    base::error::{Error, Result},
    memory::{atomic::Family, reserve},
    os::cpu::out_of_line,
};

impl Order {
    #[inline(always)]
    fn header(&self, segments: &[Segment]) -> Header {
        let (kind, tag, tagged) = match self.action {
            Action::Send(None) => (Kind::Message, 0, 0),
            Action::Send(Some(tag)) => (Kind::Message, tag, flag::TAGGED),
            Action::Write => (Kind::Write, 0, 0),
            Action::Read => (Kind::Read, 0, 0),
            Action::Atomic(atomic) => (Kind::Atomic, u64::from(atomic.to_bits()) << 32, 0),
        };
        Header {
            flags: tagged | self.data.map_or(0, |_| flag::HAS_DATA),
            context: self.context,
            segments: segments.len() as u8,
            ..Header::new(kind, tag, self.data.unwrap_or(0))
        }
    }

    #[inline(always)]
    fn wants_ack(&self, is_local: bool) -> bool {
        !matches!(self.action, Action::Send(_))
            || self.level > if is_local { Level::Transmit } else { Level::Inject }
    }
}

impl<H: Host> Engine<H> {
    /// Starts an operation, or queues it. Its token comes back unless this fails.
    #[inline(always)]
    pub fn submit(
        &mut self,
        links: &mut impl Links,
        peer: PeerId,
        operation: Operation<'_>,
    ) -> Result<()> {
        if self.try_mapped(peer, operation) {
            return Ok(());
        }
        if self.peers[peer].session.is_clear() && self.start_whole(links, peer, operation) {
            return Ok(());
        }
        out_of_line(move || self.start_or_queue(links, peer, operation))
    }

    fn start_or_queue(
        &mut self,
        links: &mut impl Links,
        peer: PeerId,
        operation: Operation<'_>,
    ) -> Result<()> {
        let is_bulk = !self.travels_whole(peer, &operation) && !operation.is_transient;
        if is_bulk && self.peers[peer].session.is_clear() && self.start_bulk(links, peer, operation)
        {
            self.flush_peer(links, peer);
            return Ok(());
        }
        let queue = &mut self.peers[peer].session.queue;
        let is_sparing = reserve::is_short() && self.queue_limit == QUEUE_LIMIT;
        let is_full = queue.len() >= if is_sparing { 1 } else { self.queue_limit };
        if !is_full {
            queue.push_back(operation.into());
        }
        self.flush_peer(links, peer);
        if is_full { Err(Error::AGAIN) } else { Ok(()) }
    }

    /// Starts the operation at the head of the queue. Returns false if it must wait.
    pub(super) fn start(
        &mut self,
        links: &mut impl Links,
        peer: PeerId,
        operation: Operation<'_>,
    ) -> bool {
        if self.travels_whole(peer, &operation) {
            self.start_whole(links, peer, operation)
        } else {
            self.start_bulk(links, peer, operation)
        }
    }

    #[inline(always)]
    fn travels_whole(&self, peer: PeerId, operation: &Operation<'_>) -> bool {
        let len = operation.payload.len();
        match operation.order.action {
            Action::Send(_) if operation.order.level == Level::Match => false,
            Action::Send(_) => {
                len <= MAX_INJECT || (len <= MAX_WHOLE && !self.peers[peer].session.is_scarce)
            }
            _ => len <= MAX_WHOLE,
        }
    }

    #[inline(always)]
    fn start_whole(
        &mut self,
        links: &mut impl Links,
        id: PeerId,
        operation: Operation<'_>,
    ) -> bool {
        self.travels_whole(id, &operation)
            && !self.peers[id].session.holds_back(operation.order.is_fenced)
            && self.send_whole(links, id, operation)
    }

    #[inline(always)]
    fn send_whole(&mut self, links: &mut impl Links, id: PeerId, operation: Operation<'_>) -> bool {
        let Operation { order, payload, result, segments, .. } = operation;
        let attempt = match order.action {
            Action::Read => self.try_permit(links, id, &operation),
            _ => Attempt::Travels,
        };
        if attempt == Attempt::Done {
            return true;
        }
        let peer = &mut self.peers[id];
        let session = &mut peer.session;
        let awaits_reply = match order.action {
            Action::Read => true,
            Action::Atomic(atomic) => atomic.family() != Family::Write,
            Action::Send(_) | Action::Write => false,
        };
        let wants_ack = !awaits_reply && order.wants_ack(session.is_local);
        let mut header = order.header(segments);
        header.flags |= if wants_ack { flag::WANTS_ACK } else { 0 };
        header.flags |= if attempt == Attempt::Asks { flag::WANTS_PERMIT } else { 0 };
        header.tag |= if awaits_reply { self.requests.next_id().0.into() } else { 0 };
        if !session.send((links, id, &self.budget), header, segments.as_bytes(), payload, None) {
            return false;
        }

        session.credit -= cost(payload.len() + result.len().min(MAX_WHOLE)) as i32;
        match order.action {
            Action::Send(_) => peer.traffic.tx.message(payload.len()),
            _ => {
                peer.traffic.tx.one_sided(segments.iter().map(|segment| segment.len as usize).sum())
            }
        }
        if awaits_reply {
            let request = Request::new(id, result.clone(), Purpose::Local(order.token));
            let request = self.requests.insert(Request { stage: Stage::AwaitsReply, ..request });
            self.count_request(request, order.is_ordered && result.len() > MAX_WHOLE);
        } else if wants_ack {
            session.unacknowledged.push_back(order.token);
        } else {
            self.host.ended(order.token, None);
        }
        true
    }

    fn start_bulk(
        &mut self,
        links: &mut impl Links,
        peer: PeerId,
        operation: Operation<'_>,
    ) -> bool {
        let Operation { order, payload, segments, .. } = operation;
        let session = &self.peers[peer].session;
        if session.holds_back(order.is_fenced) {
            return false;
        }
        let is_message = matches!(order.action, Action::Send(_));
        let mut header = order.header(segments);
        header.flags |= if order.wants_ack(session.is_local) { flag::WANTS_ACK } else { 0 };

        let len = payload.len();
        let is_pulled = len <= MAX_WHOLE || links.prefers_pull(peer, len);
        let limits = links.limits(peer);
        let may_push =
            !is_pulled && len <= limits.pushed && order.level != Level::Match && !session.is_scarce;
        let is_covered = may_push && cost(len) as i32 <= session.credit;
        if is_covered && len <= limits.whole {
            return self.send_whole(links, peer, operation);
        }
        // A message that is pushed may have to be stored, so it spends credit for all its bytes.
        let spent = cost(if is_message && is_covered { len } else { 0 });
        if is_message && !is_covered {
            header.flags |= flag::OFFERED | if may_push { flag::HUNGRY } else { 0 };
        }
        let request =
            self.requests.insert(Request::new(peer, payload.clone(), Purpose::Local(order.token)));
        if !self.announce(links, request, header, segments, is_pulled) {
            self.requests.remove(request);
            return false;
        }
        self.count_request(request, order.is_ordered && !is_message);
        let peer = &mut self.peers[peer];
        peer.session.credit -= spent as i32;
        if is_message {
            peer.traffic.tx.message(payload.len())
        } else {
            peer.traffic.tx.one_sided(payload.len())
        }
        true
    }

    /// Sends the frame that stands for a request's bytes, which are then pushed or on offer.
    /// Returns false if the link has no room.
    ///
    /// They are offered if the header says so, or if they are to be pulled and the link can do that.
    pub(super) fn announce(
        &mut self,
        links: &mut impl Links,
        id: RequestId,
        mut header: Header,
        segments: &[Segment],
        is_pulled: bool,
    ) -> bool {
        let Request { peer, buffer, stage, .. } = &mut self.requests[id];
        let (peer, len, limits) = (*peer, buffer.len(), links.limits(*peer));
        let locations = if is_pulled { links.expose(peer, id.0, buffer) } else { Locations::new() };
        let is_offered = header.has(flag::OFFERED) || !locations.is_empty();
        let is_lent = len > limits.copied;
        header.flags |= if is_offered { flag::OFFERED } else { flag::PUSHED };
        header.flags |= if is_offered || is_lent { flag::WANTS_ACK } else { 0 };

        let mut body = SmallVec::<[u8; 128]>::from_slice(segments.as_bytes());
        body.extend_from_slice(Bulk { len: len as u64, id: id.0 }.as_bytes());
        body.extend_from_slice(&locations);
        let session = &mut self.peers[peer].session;
        if !session.send_bare((links, peer, &self.budget), header, &body) {
            links.withdraw(peer, id.0, false);
            return false;
        }
        if is_offered {
            *stage = Stage::Offered;
        } else {
            *stage =
                Stage::Streaming { sent: 0, end: len, awaits_done: header.has(flag::WANTS_ACK) };
            session.streams.push_back(id);
        }
        true
    }
}
