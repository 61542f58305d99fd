//! Turns completions and connection news into events.

use std::mem;

use super::{
    ChannelId, Event, Rdma,
    channel::State,
    device::{Completion, Control, Device, Done},
};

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
    pub(super) fn open_channel(&mut self, index: usize) {
        let channel = &mut self.channels[index];
        if channel.state == State::Connecting {
            channel.state = State::Open;
            self.events.push_back(Event::Established(channel.id));
            self.flag(index);
        }
    }

    /// Has the channel looked at when the completions run out.
    #[inline]
    pub(super) fn flag(&mut self, index: usize) {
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

    pub(super) fn indexes(&self) -> Vec<usize> {
        self.channels.iter().map(|(index, _)| index).collect()
    }
}
