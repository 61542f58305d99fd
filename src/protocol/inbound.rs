//! Payloads on their way in: pushed, pulled or fetched, for messages, writes and replies alike.

use super::{
    Engine, Host, Links, PeerId, TransferId, Violation,
    access::Served,
    delivery::Delivery,
    peer::Answer,
    request::RequestId,
    wire::{Kind, Payload},
};
use crate::{base::error::Error, memory::buffer::Buffer};

/// What a payload is for.
#[derive(Debug)]
pub(super) enum Landing {
    Receive(Delivery),
    /// An unexpected message, in this stash.
    Stash(usize),
    Write(Served),
    Reply(RequestId),
    /// Nothing: its bytes are dropped, and its sender is told this.
    Nowhere(Option<Error>),
}

#[derive(Debug)]
pub(super) struct Inbound {
    /// May be shorter than `expected`; the rest is dropped.
    into: Buffer,
    expected: usize,
    arrived: usize,
    /// Its bytes come as `Data` frames, rather than by a pull.
    is_streaming: bool,
    wants_done: bool,
    landing: Landing,
}

impl Inbound {
    pub fn space(&self) -> Buffer {
        if self.is_streaming {
            self.into.slice(self.arrived, self.expected - self.arrived)
        } else {
            Buffer::EMPTY
        }
    }

    /// Sends what has arrived, and the rest, somewhere else.
    pub fn redirect(&mut self, into: Buffer, landing: Landing) {
        into.write(0, &self.into.piece(0)[..self.arrived]);
        (self.into, self.landing) = (into, landing);
    }
}

impl<H: Host> Engine<H> {
    /// Has a payload that is not whole put `into` its place. The landing ends even if this fails.
    pub(super) fn land(
        &mut self,
        peer: PeerId,
        payload: Payload<'_>,
        wants_done: bool,
        into: Buffer,
        landing: Landing,
    ) -> Result<(), Violation> {
        let (id, expected, locations) = match payload {
            Payload::Pushed(bulk) => (bulk.id, payload.size(), None),
            Payload::Offered(bulk, locations) => {
                (bulk.id, payload.size().min(into.len()), Some(locations))
            }
            Payload::Whole(_) => unreachable!("a whole payload is placed at once"),
        };
        if self.inbound.contains_key(&(peer, id)) {
            self.conclude(peer, landing, Some(Error::REMOTE_IO));
            return Err(Violation(&"two transfers under one number"));
        }
        let into = into.slice(0, expected);
        let (is_streaming, wants_done) = (locations.is_none(), wants_done || locations.is_some());
        self.inbound.insert(
            (peer, id),
            Inbound { into, expected, arrived: 0, is_streaming, wants_done, landing },
        );
        if expected == 0 {
            self.finish_inbound(peer, id);
        } else if let Some(locations) = locations {
            self.answer(peer, Answer::Pull(id, locations.into()));
        }
        Ok(())
    }

    /// Has the link pull an offered payload, or else asks for it as frames.
    pub(super) fn start_pull(
        &mut self,
        links: &mut impl Links,
        peer: PeerId,
        id: TransferId,
        locations: &[u8],
    ) {
        let into = self.inbound[&(peer, id)].into.clone();
        if locations.is_empty() || !links.pull(peer, id, locations, into) {
            self.end_pull(peer, id, false);
        }
    }

    pub(super) fn end_pull(&mut self, peer: PeerId, id: TransferId, succeeded: bool) {
        let inbound = self.inbound.get_mut(&(peer, id)).expect("it was being pulled");
        if succeeded {
            self.peers[peer].traffic.pulled_bytes += inbound.expected as u64;
            self.finish_inbound(peer, id);
        } else {
            inbound.is_streaming = true;
            let fetch = Answer::bare(Kind::Fetch, id, inbound.expected as u64);
            self.answer(peer, fetch);
        }
    }

    /// Counts `len` more bytes of a streaming transfer, which `place` puts at their offset.
    pub(super) fn advance(
        &mut self,
        peer: PeerId,
        id: TransferId,
        len: usize,
        place: impl FnOnce(&Buffer, usize),
    ) -> Result<(), Violation> {
        let inbound = self.inbound.get_mut(&(peer, id));
        let inbound = inbound
            .filter(|inbound| inbound.is_streaming && len <= inbound.expected - inbound.arrived);
        let inbound = inbound.ok_or(Violation(&"bytes that were not expected"))?;
        place(&inbound.into, inbound.arrived);
        inbound.arrived += len;
        if inbound.arrived == inbound.expected {
            self.finish_inbound(peer, id);
        }
        Ok(())
    }

    fn finish_inbound(&mut self, peer: PeerId, id: TransferId) {
        let Inbound { wants_done, landing, .. } =
            self.inbound.remove(&(peer, id)).expect("it is under way");
        if wants_done {
            let error = if let Landing::Nowhere(error) = landing { error } else { None };
            self.answer(peer, Answer::done(id, error));
        }
        self.conclude(peer, landing, None);
    }

    /// Fails all that is on its way from a peer.
    pub(super) fn fail_inbound(&mut self, peer: PeerId, error: Error) {
        let failed: Vec<_> = self.inbound.extract_if(|&(from, _), _| from == peer).collect();
        failed
            .into_iter()
            .for_each(|(_, inbound)| self.conclude(peer, inbound.landing, Some(error)));
    }

    fn conclude(&mut self, peer: PeerId, landing: Landing, error: Option<Error>) {
        match landing {
            Landing::Receive(delivery) => self.finish_delivery(&delivery, error),
            Landing::Stash(stash) => self.stashes[stash].finish(error),
            Landing::Write(served) if error.is_none() => self.report_access(peer, &served),
            Landing::Reply(request) => self.finish_request(request, error),
            Landing::Write(_) | Landing::Nowhere(_) => {}
        }
    }

    /// Turns the payloads whose landings pass `test` away from their memory, and fails them.
    pub(super) fn divert(
        &mut self,
        links: &mut impl Links,
        error: Error,
        test: impl Fn(&Landing) -> bool,
    ) {
        let mut diverted = Vec::new();
        for (&key, inbound) in self.inbound.iter_mut().filter(|(_, inbound)| test(&inbound.landing))
        {
            inbound.into = Buffer::EMPTY;
            let landing = std::mem::replace(&mut inbound.landing, Landing::Nowhere(Some(error)));
            diverted.push((key, inbound.is_streaming, landing));
        }
        for ((peer, id), is_streaming, landing) in diverted {
            if !is_streaming {
                links.abandon(peer, id);
                self.peers[peer]
                    .session
                    .answers
                    .retain(|answer| !matches!(answer, Answer::Pull(pull, _) if *pull == id));
                self.finish_inbound(peer, id);
            }
            self.conclude(peer, landing, Some(error));
        }
    }
}
