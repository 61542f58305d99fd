//! Cuts a channel's outgoing bytes into sends.

use std::io::IoSlice;

use arrayvec::ArrayVec;
use zerocopy::IntoBytes;

use super::{
    ChannelId, Rdma,
    channel::{SIGNAL_INTERVAL, State},
    credit::Header,
    device::{Device, Local, MAX_CHAIN, MAX_INLINE, Work},
    slots::{BLOCK, SLOT, Slot},
};
use crate::memory::buffer::Span;

pub const HEADER: usize = size_of::<Header>();

/// Reads through a vector of slices.
struct Gather<'a> {
    current: &'a [u8],
    rest: &'a [IoSlice<'a>],
}

impl Gather<'_> {
    /// There must be enough left to fill `out`.
    #[inline]
    fn fill(&mut self, mut out: &mut [u8]) {
        while !out.is_empty() {
            while self.current.is_empty() {
                (self.current, self.rest) = (&self.rest[0], &self.rest[1..]);
            }
            let len = self.current.len().min(out.len());
            let (to, later) = out.split_at_mut(len);
            to.copy_from_slice(&self.current[..len]);
            (self.current, out) = (&self.current[len..], later);
        }
    }
}

impl<D: Device> Rdma<D> {
    /// Copies as much of `slices` as can be sent now, and returns how many bytes that was.
    /// If it was not all, [`Event::Writable`](super::Event::Writable) or a failure follows.
    #[inline]
    pub fn write(&mut self, id: ChannelId, slices: &[IoSlice<'_>]) -> usize {
        let Some(index) = self.find(id) else { return 0 };
        let total: usize = slices.iter().map(|slice| slice.len()).sum();
        let mut source = Gather { current: &[], rest: slices };
        let mut left = total;
        while left > 0 && self.channels[index].credits.can_send() {
            match self.send_chain(index, &mut source, left) {
                Some(sent) => left -= sent,
                None => break,
            }
        }
        let channel = &mut self.channels[index];
        channel.writes += u64::from(left < total);
        channel.blocked = left > 0;
        total - left
    }

    /// About how many bytes have been posted that the device has yet to send.
    pub fn bytes_in_sends(&self) -> usize {
        (self.send_slots - self.free_slots.len()) * SLOT
    }

    /// Sends the credit news that cannot wait for data.
    pub(super) fn send_news(&mut self, index: usize) {
        let mut nothing = Gather { current: &[], rest: &[] };
        while self.channels[index].credits.has_news()
            && self.send_chain(index, &mut nothing, 0).is_some()
        {
            self.counters.credit_messages += 1;
        }
    }

    /// Posts one chain with up to `len` bytes of `source`, or with `len` 0 an empty message.
    /// The channel has the credit for the first send. `None` if nothing could be posted.
    #[inline]
    fn send_chain(&mut self, index: usize, source: &mut Gather<'_>, len: usize) -> Option<usize> {
        let room = self.room(index).min(MAX_CHAIN);
        let excess_before = self.channels[index].excess();
        let mut chain = ArrayVec::<Work, MAX_CHAIN>::new();
        // Only the last send of a chain can be short enough to use this.
        let mut scratch = [0; MAX_INLINE];
        let mut left = len;
        let mut holds_slots = false;
        while chain.len() < room {
            let size = (HEADER + left).min(SLOT);
            let inline = size <= self.limits.inline;
            let mut slot = if inline { None } else { self.take_slot(index) };
            let (from, bytes) = match &mut slot {
                Some(slot) => (Some(slot.local(size)), slot.bytes_mut()),
                None if inline => (None, &mut scratch[..]),
                None => break,
            };
            let channel = &mut self.channels[index];
            let credits = &mut channel.credits;
            let header = if len == 0 { credits.spend_on_news() } else { credits.spend() };
            bytes[..HEADER].copy_from_slice(header.as_bytes());
            source.fill(&mut bytes[HEADER..size]);
            left -= size - HEADER;

            let span = Span { start: bytes.as_mut_ptr(), len: size };
            let from = from.unwrap_or(Local { span, key: 0 });
            holds_slots |= !inline;
            let mut signal = channel.sends.push(slot);
            if !inline && self.device.reads_late() {
                signal = Some(channel.sends.signal_last());
            }
            chain.push(Work::Send { from, inline, signal });
            if left == 0 || !channel.credits.can_send() {
                break;
            }
        }

        // Slots come back only with a completion, and an idle channel must not sit on them.
        if let Work::Send { signal, .. } = chain.last_mut()?
            && holds_slots
        {
            *signal = Some(self.channels[index].sends.signal_last());
        }
        // SAFETY: `scratch` outlives the call, and the channel holds the slots until the sends
        // are retired or the connection is destroyed.
        unsafe { self.post(index, &chain, excess_before) };
        Some(len - left)
    }

    /// How many more requests the channel may post.
    #[inline]
    pub(super) fn room(&self, index: usize) -> usize {
        let channel = &self.channels[index];
        if channel.state != State::Open {
            return 0;
        }
        let allowed = SIGNAL_INTERVAL + channel.excess() + self.common_requests;
        allowed.min(self.limits.send_queue) - channel.in_flight()
    }

    /// Posts requests that the channel has already counted.
    ///
    /// # Safety
    /// As for [`Device::post`].
    #[inline]
    pub(super) unsafe fn post(&mut self, index: usize, chain: &[Work], excess_before: usize) {
        self.common_requests -= self.channels[index].excess() - excess_before;
        self.counters.posts += 1;
        self.counters.work_requests += chain.len() as u64;
        // SAFETY: the caller vouches for the memory.
        if let Err(error) = unsafe { self.device.post(index, chain) } {
            self.fail(index, State::Failed, format!("cannot post a request: {error}"));
        }
    }

    #[inline]
    fn take_slot(&mut self, index: usize) -> Option<Slot<D::Region>> {
        if self.free_slots.is_empty() {
            self.wait_for_slot(index);
        }
        self.free_slots.pop()
    }

    /// Makes more slots, or else queues the channel for those in use.
    #[cold]
    fn wait_for_slot(&mut self, index: usize) {
        if self.send_slots < self.send_slot_limit {
            match self.add_send_slots() {
                Ok(()) => return,
                Err(error) => tracing::warn!("RDMA send buffers stay at their size: {error}"),
            }
            self.send_slot_limit = self.send_slots;
        }
        let channel = &mut self.channels[index];
        if !std::mem::replace(&mut channel.starved, true) {
            self.starved.push_back(channel.id);
        }
    }

    pub(super) fn add_send_slots(&mut self) -> std::io::Result<()> {
        let block = self.cache.making_room(BLOCK * SLOT, || Slot::block(&self.device))?;
        self.free_slots.extend(block);
        self.send_slots += BLOCK;
        Ok(())
    }
}
