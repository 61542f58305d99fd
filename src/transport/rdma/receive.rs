//! Keeps the shared receive queue filled, and checks what arrives in it.

use std::{io, ops::Deref};

use zerocopy::FromBytes;

use super::{
    ChannelId, Event, Rdma,
    channel::State,
    credit::Header,
    device::Device,
    send::HEADER,
    slots::{BLOCK, SLOT, Slot},
};

/// Received bytes, in the buffer that they arrived in.
pub struct Message<R> {
    channel: ChannelId,
    header: Header,
    buffer: u32,
    len: usize,
    slot: Slot<R>,
}

impl<R> Deref for Message<R> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.slot.bytes()[HEADER..self.len]
    }
}

impl<D: Device> Rdma<D> {
    #[inline]
    pub(super) fn receive(
        &mut self,
        index: Option<usize>,
        buffer: u32,
        len: usize,
    ) -> Option<Event<D>> {
        let slot = self.posted[buffer as usize].take().expect("only a posted buffer comes back");
        let Some((index, header)) = index.and_then(|index| self.admit(index, &slot.bytes()[..len]))
        else {
            self.repost(buffer, slot);
            return None;
        };
        let channel = self.channels[index].id;
        let message = Message { channel, header, buffer, len, slot };
        if message.is_empty() {
            self.release(message);
            return None;
        }
        Some(Event::Received(channel, message))
    }

    /// Checks a message's header, and takes the credit in it.
    #[inline]
    fn admit(&mut self, index: usize, bytes: &[u8]) -> Option<(usize, Header)> {
        let channel = &mut self.channels[index];
        if channel.state == State::Distrusted {
            return None;
        }
        match Header::read_from_prefix(bytes) {
            Ok((header, payload)) if channel.credits.arrive(header, payload.len()).is_ok() => {
                self.open_channel(index);
                Some((index, header))
            }
            _ => {
                self.fail(index, State::Distrusted, "the peer broke the credit rules".to_owned());
                None
            }
        }
    }

    /// Takes back the buffer of [`Event::Received`]. Due before the next event is asked for.
    #[inline]
    pub fn release(&mut self, message: Message<D::Region>) {
        let Message { channel, header, buffer, len, slot } = message;
        self.repost(buffer, slot);
        let Some(index) = self.find(channel) else { return };
        self.channels[index].credits.release(header, len - HEADER, &mut self.pool);
        self.flag(index);
        if self.pool.is_short() || self.pool.should_sweep(self.channels.len()) {
            self.rebalance();
        }
    }

    #[inline]
    pub(super) fn repost(&mut self, buffer: u32, slot: Slot<D::Region>) {
        let into = slot.local(SLOT);
        self.posted[buffer as usize] = Some(slot);
        // SAFETY: the slot stays in the table until its number comes back, and the table is
        // dropped after the device.
        if let Err(error) = unsafe { self.device.post_receive(buffer, into) } {
            self.fail_all(&error);
        }
    }

    #[cold]
    fn fail_all(&mut self, error: &io::Error) {
        for index in self.indexes() {
            self.fail(index, State::Failed, format!("cannot post a receive buffer: {error}"));
        }
    }

    pub(super) fn add_receive_slots(&mut self) -> io::Result<()> {
        let limit = self.limits.receive_queue;
        if self.posted.len() + BLOCK > limit {
            return Err(io::Error::other(format!("the receive queue holds only {limit} buffers")));
        }
        for slot in self.cache.making_room(BLOCK * SLOT, || Slot::block(&self.device))? {
            self.posted.push(None);
            self.repost(self.posted.len() as u32 - 1, slot);
        }
        self.pool.add(BLOCK);
        Ok(())
    }

    /// Finds buffers for busy peers: new ones while that is allowed, then those of idle peers.
    #[cold]
    fn rebalance(&mut self) {
        if !self.pool.is_short() {
            for index in self.indexes() {
                self.channels[index].credits.recall_if_idle(&mut self.pool);
                self.flag(index);
            }
        } else if let Err(error) = self.add_receive_slots() {
            tracing::warn!("RDMA receive buffers stay at their size: {error}");
            self.pool.stop_growing();
        }
    }
}
