//! Checks each frame that arrives, and hands it to its mechanism.

use super::{
    Engine, Host, PeerId, Sink, TransferId, Violation,
    request::error_in,
    wire::{Header, Kind, flag},
};
use crate::{base::error::Error, memory::buffer::Buffer, os::cpu::out_of_line};

impl<H: Host> Sink for Engine<H> {
    #[inline(always)]
    fn frame(&mut self, peer: PeerId, header: &Header, body: &[u8]) -> Result<(), Violation> {
        self.peers[peer].session.is_scarce = header.has(flag::SCARCE);
        if header.acks | header.credit != 0 {
            self.settle(peer, header.acks, header.credit)?;
        }
        if header.kind == Kind::Message as u8 && self.deliver_at_once(peer, header, body)? {
            return Ok(());
        }
        let header = *header;
        out_of_line(move || self.dispatch(peer, &header, body))
    }

    fn data(&mut self, peer: PeerId, id: TransferId, bytes: &[u8]) -> Result<(), Violation> {
        self.advance(peer, id, bytes.len(), |into, offset| into.write(offset, bytes))
    }

    fn space(&mut self, peer: PeerId, id: TransferId) -> Buffer {
        self.inbound.get(&(peer, id)).map_or(Buffer::EMPTY, |inbound| inbound.space())
    }

    fn filled(&mut self, peer: PeerId, id: TransferId, len: usize) -> Result<(), Violation> {
        self.advance(peer, id, len, |_, _| ())
    }

    fn pulled(&mut self, peer: PeerId, id: TransferId, succeeded: bool) {
        self.end_pull(peer, id, succeeded);
    }
}

impl<H: Host> Engine<H> {
    #[inline]
    fn settle(&mut self, id: PeerId, acks: u16, credit: u16) -> Result<(), Violation> {
        let peer = &mut self.peers[id];
        let session = &mut peer.session;
        for _ in 0..acks {
            let token = session
                .unacknowledged
                .pop_front()
                .ok_or(Violation(&"too many acknowledgements"))?;
            self.host.ended(token, None);
        }
        let was_stalled = session.credit <= 0;
        session.credit = session.credit.saturating_add(credit.into());
        if !session.queue.is_empty() {
            peer.traffic.credit_stalls += u64::from(was_stalled && credit > 0);
            self.mark_dirty(id);
        }
        Ok(())
    }

    fn dispatch(&mut self, peer: PeerId, header: &Header, body: &[u8]) -> Result<(), Violation> {
        match header.kind().ok_or(Violation(&"a frame of an unknown kind"))? {
            Kind::Message => self.handle_message(peer, header, body),
            Kind::Write => self.handle_write(peer, header, body),
            Kind::Read => self.handle_read(peer, header, body),
            Kind::Atomic => self.handle_atomic(peer, header, body),
            Kind::Reply => self.handle_reply(peer, header, body),
            Kind::Fetch => self.handle_fetch(peer, header),
            Kind::Data => self.data(peer, header.tag as u32, body),
            Kind::Done => self.handle_done(peer, header),
            Kind::Refuse => {
                let token = self.peers[peer].session.unacknowledged.pop_front();
                let error = error_in(header).unwrap_or(Error::REMOTE_IO);
                self.host.ended(token.ok_or(Violation(&"a refusal of nothing"))?, Some(error));
                self.mark_dirty(peer);
                Ok(())
            }
            Kind::Ack => Ok(()),
            Kind::Permit => self.handle_permit(peer, header, body),
        }
    }

    /// Charges the peer for an operation.
    #[inline(always)]
    pub(super) fn charge(&mut self, peer: PeerId, cost: u32) -> Result<(), Violation> {
        if self.peers[peer].session.window.spend(cost)? {
            self.mark_dirty(peer);
        }
        Ok(())
    }

    /// Answers an operation whose payload was whole, if its sender waits for that.
    #[inline(always)]
    pub(super) fn acknowledge(&mut self, peer: PeerId, header: &Header, error: Option<Error>) {
        if header.has(flag::WANTS_ACK) {
            self.peers[peer].session.acknowledge(error);
            self.mark_dirty(peer);
        }
    }
}
