//! Receives: posting them, peeking, and cancelling them.

use foldhash::HashMap;

use super::{
    Engine, Host, Pattern, PeerId, PortId, QueueId, Receiver, Token,
    delivery::Delivery,
    matching::{Posted, Unexpected},
    stored::Stored,
};
use crate::{
    base::error::{Error, Result},
    memory::buffer::Buffer,
    os::cpu::out_of_line,
};

/// A receive or a peek, apart from its buffer.
#[derive(Clone, Copy, Debug)]
pub struct Reception {
    /// Where it is posted.
    pub queue: QueueId,
    /// Whether it takes tagged messages or untagged ones.
    pub is_tagged: bool,
    /// Which of them.
    pub pattern: Pattern,
    /// Comes back when it ends, with the reporter of the context that the message was sent to.
    pub token: Token,
}

/// What a peek does with the message that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// Nothing.
    Leave,
    /// Sets it aside for [`Engine::take_claimed`].
    Claim,
    /// Drops it.
    Discard,
}

/// Room for a message.
#[derive(Debug)]
pub(super) struct Slot {
    pub buffer: Buffer,
    pub token: Token,
    /// The multi-receive buffer that it is, or is part of.
    pub multi: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Matcher {
    pub posted: Posted<Slot>,
    pub unexpected: Unexpected<Stored>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// For untagged messages, and for tagged ones.
    pub matchers: [Matcher; 2],
    /// By the context of the peek that claimed them.
    pub claimed: HashMap<usize, Stored>,
}

impl<H: Host> Engine<H> {
    /// Adds a receive queue.
    pub fn open_queue(&mut self) -> QueueId {
        self.queues.insert(Queue::default())
    }

    /// Removes a queue that no port uses. Its receives are dropped without a word.
    pub fn close_queue(&mut self, queue: QueueId) {
        for mut matcher in self.queues.remove(queue).matchers {
            for multi in
                matcher.posted.extract(|_| true).iter().filter_map(|entry| entry.value.multi)
            {
                self.multi_buffers.remove(multi as usize);
            }
        }
    }

    #[inline(always)]
    pub(super) fn matcher(&mut self, queue: QueueId, is_tagged: bool) -> &mut Matcher {
        &mut self.queues[queue].matchers[usize::from(is_tagged)]
    }

    /// Gives `buffer` the earliest matching message, now or when it comes.
    #[inline(always)]
    pub fn receive(&mut self, reception: Reception, buffer: &Buffer) {
        let Reception { queue, is_tagged, pattern, token } = reception;
        let slot = move || Slot { buffer: buffer.clone(), token, multi: None };
        let matcher = self.matcher(queue, is_tagged);
        if matcher.unexpected.is_empty() && matcher.posted.has_room() {
            matcher.posted.push(pattern, slot());
        } else {
            out_of_line(move || self.post(queue, is_tagged, pattern, slot()));
        }
    }

    /// Gives a slot the stored messages that it matches, and posts it if it can take more.
    pub(super) fn post(
        &mut self,
        queue: QueueId,
        is_tagged: bool,
        pattern: Pattern,
        mut slot: Slot,
    ) {
        while let Some(place) = self.matcher(queue, is_tagged).unexpected.find(&pattern) {
            if slot.multi.is_none() {
                let stored = self.matcher(queue, is_tagged).unexpected.remove(place);
                return self.unpack(stored, Some(slot));
            }
            let len = self.matcher(queue, is_tagged).unexpected.get(place).envelope.len;
            let (part, is_spent) = self.carve(&mut slot, len);
            if let Some(part) = part {
                let stored = self.matcher(queue, is_tagged).unexpected.remove(place);
                self.unpack(stored, Some(part));
            }
            if is_spent {
                return;
            }
        }
        self.matcher(queue, is_tagged).posted.push(pattern, slot);
    }

    /// Reports the earliest matching message, or `FI_ENOMSG`.
    pub fn peek(&mut self, reception: Reception, then: Found) -> Result<()> {
        let Reception { queue, pattern, token, .. } = reception;
        let Queue { matchers: [_, tagged], claimed } = &mut self.queues[queue];
        if then == Found::Claim && claimed.contains_key(&token.context) {
            return Err(Error::INVALID);
        }
        let Some(place) = tagged.unexpected.find(&pattern) else {
            self.host.ended(token, Some(Error::NO_MESSAGE));
            return Ok(());
        };
        let envelope = tagged.unexpected.get(place).envelope;
        match then {
            Found::Leave => {}
            Found::Claim => _ = claimed.insert(token.context, tagged.unexpected.remove(place)),
            Found::Discard => {
                let stored = tagged.unexpected.remove(place);
                self.unpack(stored, None);
            }
        }
        self.finish_delivery(&Delivery::glance(envelope, token), None);
        Ok(())
    }

    /// Receives the message that was claimed with the token's context, or else discards it.
    pub fn take_claimed(
        &mut self,
        queue: QueueId,
        token: Token,
        buffer: Option<Buffer>,
    ) -> Result<()> {
        let stored = self.queues[queue].claimed.remove(&token.context).ok_or(Error::INVALID)?;
        if buffer.is_none() {
            self.finish_delivery(&Delivery::glance(stored.envelope, token), None);
        }
        self.unpack(stored, buffer.map(|buffer| Slot { buffer, token, multi: None }));
        Ok(())
    }

    /// Cancels the earliest posted receive with this context, if there is one.
    pub fn cancel(&mut self, queue: QueueId, context: usize) {
        let mut is_sought = true;
        self.fail_receives(queue, Error::CANCELED, |_, token| {
            token.context == context && std::mem::take(&mut is_sought)
        });
    }

    /// Fails the posted receives that pass `test`.
    pub fn fail_receives(
        &mut self,
        queue: QueueId,
        error: Error,
        mut test: impl FnMut(&Pattern, &Token) -> bool,
    ) {
        for is_tagged in [false, true] {
            for entry in self
                .matcher(queue, is_tagged)
                .posted
                .extract(|entry| test(&entry.pattern, &entry.value.token))
            {
                match entry.value.multi {
                    Some(multi) => self.retire_multi(multi, entry.value.token, Some(error)),
                    None => self.host.ended(entry.value.token, Some(error)),
                }
            }
        }
    }

    /// Fails the receives that only this peer could satisfy.
    pub fn fail_directed_receives(&mut self, peer: PeerId, error: Error) {
        for Receiver { queue, .. } in self.ports[self.peers[peer].port].receivers.clone() {
            self.fail_receives(queue, error, |pattern, _| pattern.source == Some(peer));
        }
    }

    /// Fails the receives that were posted to the port itself, as opposed to a shared queue.
    pub fn fail_own_receives(&mut self, port: PortId, error: Error) {
        for Receiver { queue, reporter } in self.ports[port].receivers.clone() {
            self.fail_receives(queue, error, |_, token| token.reporter == reporter);
        }
    }

    pub(super) fn redirect_receives(&mut self, from: PeerId, to: PeerId) {
        for Receiver { queue, .. } in self.ports[self.peers[from].port].receivers.clone() {
            for is_tagged in [false, true] {
                for mut entry in self.matcher(queue, is_tagged).posted.extract(|_| true) {
                    entry.pattern.source =
                        entry.pattern.source.map(|source| if source == from { to } else { source });
                    self.post(queue, is_tagged, entry.pattern, entry.value);
                }
            }
        }
    }
}
