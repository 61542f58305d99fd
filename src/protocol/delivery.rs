//! Gives each message that arrives to the receive that it matches, or has it stored.

use super::{
    Engine, Host, Outcome, PeerId, Receiver, ReporterId, Token, Violation,
    credit::cost,
    inbound::Landing,
    matching::Label,
    receive::Slot,
    wire::{Header, Payload, flag},
};
use crate::{base::error::Error, memory::buffer::Buffer};

/// Everything about a message but its bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Envelope {
    pub source: PeerId,
    pub reporter: ReporterId,
    pub tag: u64,
    pub data: Option<u64>,
    pub len: usize,
}

/// A message that has met its receive.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivery {
    envelope: Envelope,
    pub token: Token,
    address: usize,
    room: usize,
    multi: Option<u32>,
}

impl Delivery {
    #[inline(always)]
    pub fn new(envelope: Envelope, slot: &Slot) -> Self {
        let token = Token { reporter: envelope.reporter, ..slot.token };
        Self {
            envelope,
            token,
            address: slot.buffer.address(),
            room: slot.buffer.len(),
            multi: slot.multi,
        }
    }

    /// What a peek reports: the whole message, placed nowhere.
    pub fn glance(envelope: Envelope, token: Token) -> Self {
        Self {
            envelope,
            token: Token { reporter: envelope.reporter, ..token },
            address: 0,
            room: envelope.len,
            multi: None,
        }
    }
}

impl<H: Host> Engine<H> {
    /// The usual arrival: a whole message that the oldest receive takes. Returns false, having done
    /// nothing, for any other.
    #[inline(always)]
    pub(super) fn deliver_at_once(
        &mut self,
        source: PeerId,
        header: &Header,
        body: &[u8],
    ) -> Result<bool, Violation> {
        let peer = &mut self.peers[source];
        let receiver = self.ports[peer.port].receivers.get(usize::from(header.context));
        let Some(&Receiver { queue, reporter }) = receiver else { return Ok(false) };
        let posted = &mut self.queues[queue].matchers[usize::from(header.has(flag::TAGGED))].posted;
        let is_plain =
            |slot: &&Slot| slot.multi.is_none() && !header.has(flag::PUSHED | flag::OFFERED);
        let Some(slot) = posted.oldest(Label { source, tag: header.tag }).filter(is_plain) else {
            return Ok(false);
        };

        let credit_is_due = peer.session.window.spend(cost(body.len()))?;
        peer.traffic.rx.message(body.len());
        let envelope =
            Envelope { source, reporter, tag: header.tag, data: header.cq_data(), len: body.len() };
        let delivery = Delivery { multi: None, ..Delivery::new(envelope, slot) };
        slot.buffer.write(0, body);
        posted.drop_oldest();
        self.finish_delivery(&delivery, None);
        self.acknowledge(source, header, None);
        if credit_is_due {
            self.mark_dirty(source);
        }
        Ok(true)
    }

    pub(super) fn handle_message(
        &mut self,
        peer: PeerId,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Violation> {
        if header.has(flag::PUSHED | flag::OFFERED) {
            return self.handle_bulk_message(peer, header, body);
        }
        self.charge(peer, cost(body.len()))?;
        let is_addressed = self.match_message(peer, header, Payload::Whole(body))?;
        self.acknowledge(peer, header, (!is_addressed).then_some(Error::INVALID));
        Ok(())
    }

    fn handle_bulk_message(
        &mut self,
        peer: PeerId,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Violation> {
        let payload = Payload::parse(header, body).ok_or(Violation(&"a malformed message"))?;
        let window = &mut self.peers[peer].session.window;
        let cost = cost(if header.has(flag::PUSHED) { payload.size() } else { 0 });
        if !window.covers(cost) {
            return Err(Violation(&"a message beyond its credit"));
        }
        if header.has(flag::HUNGRY) {
            window.widen(&mut self.budget);
        }
        self.charge(peer, cost)?;
        if !self.match_message(peer, header, payload)? {
            let nowhere = Landing::Nowhere(Some(Error::INVALID));
            self.land(peer, payload, header.has(flag::WANTS_ACK), Buffer::EMPTY, nowhere)?;
        }
        Ok(())
    }

    /// Delivers or stores a message. Returns false if it is for a context that does not exist.
    fn match_message(
        &mut self,
        source: PeerId,
        header: &Header,
        payload: Payload<'_>,
    ) -> Result<bool, Violation> {
        let peer = &mut self.peers[source];
        peer.traffic.rx.message(payload.size());
        let Some(&Receiver { queue, reporter }) =
            self.ports[peer.port].receivers.get(usize::from(header.context))
        else {
            return Ok(false);
        };
        let envelope = Envelope {
            source,
            reporter,
            tag: header.tag,
            data: header.cq_data(),
            len: payload.size(),
        };
        let (is_tagged, wants_done) = (header.has(flag::TAGGED), header.has(flag::WANTS_ACK));
        let label = Label { source, tag: header.tag };
        let slot = match self.matcher(queue, is_tagged).posted.take(label) {
            Some(entry) if entry.value.multi.is_none() => Some(entry.value),
            Some(entry) => self.carve_posted(queue, is_tagged, label, entry, envelope.len),
            None => None,
        };
        match (slot, payload) {
            (Some(slot), Payload::Whole(bytes)) => {
                slot.buffer.write(0, bytes);
                self.finish_delivery(&Delivery::new(envelope, &slot), None);
            }
            (Some(slot), _) => {
                let landing = Landing::Receive(Delivery::new(envelope, &slot));
                self.land(source, payload, wants_done, slot.buffer, landing)?;
            }
            (None, _) => {
                let stored = self.store(envelope, payload, wants_done)?;
                self.matcher(queue, is_tagged).unexpected.push(label, stored);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    pub(super) fn finish_delivery(&mut self, delivery: &Delivery, error: Option<Error>) {
        let Delivery {
            envelope: Envelope { source, tag, data, len, .. },
            token,
            address,
            room,
            multi,
        } = *delivery;
        let (releases, cancellation) = multi.map_or((false, None), |multi| self.finish_part(multi));
        let origin = &self.peers[source].origin;
        let (len, overflow) = (len.min(room), len.saturating_sub(room));
        self.host.received(
            token,
            Outcome { len, overflow, address, tag, data, origin, releases, error },
        );
        if cancellation.is_some() {
            self.host.released(token, cancellation);
        }
    }
}
