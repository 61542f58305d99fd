//! Turns completions and connection news into events.

use std::{io, mem, ops::Deref};

use zerocopy::FromBytes;

use super::{
    ChannelId, Event, Rdma,
    channel::State,
    credit::Header,
    device::{Completion, Control, Device, Done},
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
    /// Fetches completions for [`Self::next_event`]. Makes no system call.
    #[inline]
    pub fn poll(&mut self) {
        if !self.channels.is_empty() {
            self.device.poll(&mut self.completions);
        }
        if self.completions.is_empty() {
            self.cache.trim();
        }
    }

    /// Fetches connection and device news for [`Self::next_event`].
    pub fn handle_control(&mut self) {
        while let Some(control) = self.device.next_control() {
            match control {
                Control::Request(request, token) => {
                    self.events.push_back(Event::Request(request, token));
                }
                Control::Connected(index) => self.open_channel(index),
                Control::Ended(index, reason) => self.fail(index, State::Failed, reason),
                Control::Notice(text) => self.events.push_back(Event::Device(text)),
                Control::Lost(text) => {
                    for index in self.indexes() {
                        self.fail(index, State::Failed, text.clone());
                    }
                    self.events.push_back(Event::Lost(text));
                }
            }
        }
    }

    /// Prepares to sleep on the device's wait object. Returns false if there is work instead.
    pub fn arm(&mut self) -> bool {
        self.device.arm();
        self.poll();
        !self.has_work()
    }

    /// Whether [`Self::next_event`] has anything to do.
    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.completions.is_empty() && self.events.is_empty() && self.flagged.is_empty())
    }

    /// The next thing that happened. Call it until it returns `None`: the last call also sends
    /// the credit that no reply has carried.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event<D>> {
        loop {
            // A failure is told after all that arrived before it.
            let event = if let Some(completion) = self.completions.pop_front() {
                self.complete(completion)
            } else if let Some(event) = self.events.pop_front() {
                self.unless_stale(event)
            } else {
                let id = self.flagged.pop_front()?;
                self.attend_to(id)
            };
            if event.is_some() {
                return event;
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
    fn complete(&mut self, completion: Completion) -> Option<Event<D>> {
        self.counters.completions += 1;
        let Completion { connection, done, error } = completion;
        if let (Some(index), Some(error)) = (connection, error) {
            self.fail(index, State::Failed, error.to_owned());
        }
        let index = connection.filter(|_| error.is_none());
        if let Done::Received { buffer, len } = done {
            return self.receive(index, buffer, len as usize);
        }

        let channel = &mut self.channels[index?];
        let (id, excess_before) = (channel.id, channel.excess());
        let pulled = match done {
            Done::Sent(number) => {
                channel.sends.retire(number, &mut self.free_slots);
                None
            }
            // Reads are told apart only by their order, which a failed one has upset.
            _ if channel.state != State::Open => None,
            _ => channel.pulls.read_done(),
        };
        self.common_requests += excess_before - channel.excess();
        self.flag(index?);
        self.feed_starved();
        let (pull, revocations) = pulled?;
        Some(Event::Pulled(id, pull, self.revocations.reading(index?) == revocations))
    }

    #[inline]
    fn receive(&mut self, index: Option<usize>, buffer: u32, len: usize) -> Option<Event<D>> {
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

    #[inline]
    fn open_channel(&mut self, index: usize) {
        let channel = &mut self.channels[index];
        if channel.state == State::Connecting {
            channel.state = State::Open;
            self.events.push_back(Event::Established(channel.id));
            self.flag(index);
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

    /// Has the channel looked at when the completions run out.
    #[inline]
    fn flag(&mut self, index: usize) {
        let channel = &mut self.channels[index];
        if !mem::replace(&mut channel.flagged, true) {
            self.flagged.push_back(channel.id);
        }
    }

    #[inline]
    pub(super) fn feed_starved(&mut self) {
        while !self.free_slots.is_empty()
            && let Some(id) = self.starved.pop_front()
        {
            if let Some(index) = self.find(id) {
                self.channels[index].starved = false;
                self.flag(index);
            }
        }
    }

    #[inline]
    fn attend_to(&mut self, id: ChannelId) -> Option<Event<D>> {
        let index = self.find(id)?;
        self.channels[index].flagged = false;
        self.post_reads(index);
        let channel = &self.channels[index];
        if channel.blocked && !channel.starved && channel.credits.can_send() && self.room(index) > 0
        {
            self.channels[index].blocked = false;
            // News waits for a second look, because the write that follows will carry it.
            if self.channels[index].credits.has_news() {
                self.flag(index);
            }
            return Some(Event::Writable(id));
        }
        self.send_news(index);
        None
    }

    fn unless_stale(&mut self, event: Event<D>) -> Option<Event<D>> {
        match event {
            Event::Established(id) => _ = self.find(id)?,
            Event::Failed(id, _) => {
                self.find(id)?;
                self.close(id);
            }
            _ => {}
        }
        Some(event)
    }

    /// Stops the channel, and queues its failure behind what has already arrived.
    #[cold]
    pub(super) fn fail(&mut self, index: usize, state: State, reason: String) {
        let channel = &mut self.channels[index];
        match channel.state {
            State::Connecting | State::Open => {
                channel.state = state;
                self.events.push_back(Event::Failed(channel.id, reason));
                self.drain();
            }
            State::Failed => channel.state = state,
            State::Distrusted => {}
        }
    }

    /// Fetches all the completions that there are, for [`Self::next_event`].
    pub fn drain(&mut self) {
        while self.device.poll(&mut self.completions) {}
    }

    fn indexes(&self) -> Vec<usize> {
        self.channels.iter().map(|(index, _)| index).collect()
    }
}
