//! Unexpected messages, from their arrival until a receive takes them.

use smallvec::SmallVec;

use super::{
    Engine, Host, Locations, QueueId, TransferId, Violation,
    delivery::{Delivery, Envelope},
    inbound::Landing,
    peer::Peer,
    receive::{Queue, Slot},
    wire::{Bulk, Payload},
};
use crate::{base::error::Error, memory::buffer::Buffer};

#[derive(Debug)]
pub(super) struct Stored {
    pub envelope: Envelope,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Whole(SmallVec<[u8; 24]>),
    Pushed(usize),
    Offered { id: TransferId, incarnation: u32, locations: Locations },
}

/// The bytes of a pushed message that no receive was waiting for.
#[derive(Debug)]
pub(super) struct Stash {
    bytes: Buffer,
    /// The transfer that is still filling it.
    filler: Option<TransferId>,
    error: Option<Error>,
}

impl Stash {
    pub fn finish(&mut self, error: Option<Error>) {
        (self.filler, self.error) = (None, error);
    }
}

impl Stored {
    /// The bytes that it holds against the budget.
    fn footprint(&self) -> usize {
        match &self.body {
            Body::Offered { locations, .. } => locations.len(),
            _ => self.envelope.len,
        }
    }
}

impl<H: Host> Engine<H> {
    #[inline(never)]
    pub(super) fn store(
        &mut self,
        envelope: Envelope,
        payload: Payload<'_>,
        wants_done: bool,
    ) -> Result<Stored, Violation> {
        let source = envelope.source;
        let body = match payload {
            Payload::Whole(bytes) => Body::Whole(SmallVec::from_slice(bytes)),
            Payload::Offered(bulk, locations) => Body::Offered {
                id: bulk.id,
                incarnation: self.peers[source].incarnation,
                locations: Locations::from_slice(locations),
            },
            Payload::Pushed(bulk) => {
                let bytes = Buffer::owned(vec![0; envelope.len]);
                let stash = self.stashes.insert(Stash {
                    bytes: bytes.clone(),
                    filler: Some(bulk.id),
                    error: None,
                });
                let landed = self.land(source, payload, wants_done, bytes, Landing::Stash(stash));
                landed.inspect_err(|_| _ = self.stashes.remove(stash))?;
                Body::Pushed(stash)
            }
        };
        let stored = Stored { envelope, body };
        self.peers[source].stored += 1;
        self.budget.store(stored.footprint());
        Ok(stored)
    }

    /// Says that the heap is not short.
    pub fn restore_budget(&mut self) {
        if self.budget.restore() {
            self.resume_senders();
        }
    }

    fn resume_senders(&mut self) {
        for peer in self.peers.ids_where(|peer| peer.session.is_open) {
            self.mark_dirty(peer);
        }
    }

    /// Gives a stored message to `slot`, or else drops it.
    pub(super) fn unpack(&mut self, stored: Stored, slot: Option<Slot>) {
        let source = stored.envelope.source;
        self.peers[source].stored -= 1;
        if self.budget.free(stored.footprint()) {
            self.resume_senders();
        }
        let delivery = slot.as_ref().map(|slot| Delivery::new(stored.envelope, slot));
        let landing = || delivery.map_or(Landing::Nowhere(None), Landing::Receive);
        let into = slot.map_or(Buffer::EMPTY, |slot| slot.buffer);
        let error = match stored.body {
            Body::Whole(bytes) => {
                into.write(0, &bytes);
                None
            }
            Body::Pushed(stash) => match self.stashes.remove(stash) {
                Stash { filler: Some(id), .. } => {
                    return self
                        .inbound
                        .get_mut(&(source, id))
                        .expect("it is filling")
                        .redirect(into, landing());
                }
                Stash { bytes, error: None, .. } => {
                    into.write(0, bytes.piece(0));
                    None
                }
                Stash { error, .. } => error,
            },
            Body::Offered { id, incarnation, locations }
                if incarnation == self.peers[source].incarnation =>
            {
                let payload =
                    Payload::Offered(Bulk { len: stored.envelope.len as u64, id }, &locations);
                // A sender that reused the number has failed this receive, and harmed nothing else.
                let _ = self.land(source, payload, true, into, landing());
                return;
            }
            Body::Offered { .. } => Some(Error::CONNECTION_RESET),
        };
        if let Some(delivery) = delivery {
            self.finish_delivery(&delivery, error);
        }
    }

    /// Drops a queue's messages from the peers that pass `test`.
    pub(super) fn drop_messages(&mut self, queue: QueueId, test: impl Fn(&Peer) -> bool) {
        let Queue { matchers, claimed } = &mut self.queues[queue];
        let is_dropped = |stored: &Stored| test(&self.peers[stored.envelope.source]);
        let mut dropped: Vec<_> = matchers
            .iter_mut()
            .flat_map(|matcher| matcher.unexpected.extract(is_dropped))
            .collect();
        dropped
            .extend(claimed.extract_if(|_, stored| is_dropped(stored)).map(|(_, stored)| stored));
        dropped.into_iter().for_each(|stored| self.unpack(stored, None));
    }
}
