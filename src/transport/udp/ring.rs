//! The receives that the application has posted, filled in order.

use std::{collections::VecDeque, net::SocketAddr};

use super::Sink;
use crate::{base::error::Error, memory::buffer::Buffer};

/// A datagram in the application's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    /// The sender.
    pub from: SocketAddr,
    /// The address of its first byte.
    pub address: usize,
    /// The bytes that were stored.
    pub len: usize,
    /// The bytes that did not fit.
    pub overflow: usize,
    /// Whether it is the last in a multi-receive buffer.
    pub releases: bool,
}

struct Receive<T> {
    /// What is left of the buffer.
    room: Buffer,
    /// For a multi-receive, the least room that keeps it posted.
    least_room: Option<usize>,
    is_untouched: bool,
    operation: T,
}

/// Posted receives, each known to its owner by a `T`. Endpoints may share one.
pub struct Ring<T> {
    receives: VecDeque<Receive<T>>,
    bytes: usize,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self { receives: VecDeque::new(), bytes: 0 }
    }
}

impl<T> Ring<T> {
    /// The number of receives.
    pub fn len(&self) -> usize {
        self.receives.len()
    }

    /// Whether there is no receive.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.receives.is_empty()
    }

    /// Posts `buffer` for one datagram or, given `least_room`, for as many as leave that much.
    #[inline]
    pub fn post(&mut self, buffer: Buffer, least_room: Option<usize>, operation: T) {
        self.bytes = self.bytes.wrapping_add(buffer.len());
        let receive = Receive { room: buffer, least_room, is_untouched: true, operation };
        self.receives.push_back(receive);
    }

    /// Takes back the first receive that `is_wanted`.
    pub fn cancel(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let index = self.receives.iter().position(|receive| is_wanted(&receive.operation))?;
        let receive = self.receives.remove(index)?;
        Some(self.retire(receive))
    }

    /// The room in all receives.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The buffers that take one datagram each, up to the first that takes many.
    #[inline]
    pub(super) fn plain_buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.receives.iter().map_while(|next| next.least_room.is_none().then_some(&next.room))
    }

    /// Copies a datagram into the next receive. False if there is none.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        from: SocketAddr,
        bytes: &[u8],
        sink: &mut impl Sink<T>,
    ) -> bool {
        // What is left of a multi-receive is given up, rather than the end of a datagram.
        if self.receives.front().is_some_and(|r| !r.is_untouched && r.room.len() < bytes.len()) {
            self.end_next(Ok(()), sink);
        }
        let Some(receive) = self.receives.front() else { return false };
        receive.room.write(0, bytes);
        self.complete_next(from, bytes.len(), sink);
        true
    }

    /// Reports that the next receive holds as much as fits of a datagram of `len` bytes.
    #[inline]
    pub(super) fn complete_next(&mut self, from: SocketAddr, len: usize, sink: &mut impl Sink<T>) {
        let receive = self.receives.front_mut().expect("a receive was filled");
        let stored = len.min(receive.room.len());
        let left = receive.room.len() - stored;
        let is_last = receive.least_room.is_none_or(|least| left < least.max(1));
        let (address, overflow) = (receive.room.address(), len - stored);
        let releases = is_last && receive.least_room.is_some();
        let received = Received { from, address, len: stored, overflow, releases };
        if is_last {
            let operation = self.pop();
            sink.received(&operation, received);
        } else {
            (receive.room, receive.is_untouched) = (receive.room.slice(stored, left), false);
            self.bytes = self.bytes.wrapping_sub(stored);
            sink.received(&receive.operation, received);
        }
    }

    /// Ends the next receive with no datagram.
    pub(super) fn end_next(&mut self, outcome: Result<(), Error>, sink: &mut impl Sink<T>) {
        sink.released(self.pop(), outcome);
    }

    #[inline]
    fn pop(&mut self) -> T {
        let receive = self.receives.pop_front().expect("there is a receive");
        self.retire(receive)
    }

    #[inline]
    fn retire(&mut self, receive: Receive<T>) -> T {
        self.bytes = self.bytes.wrapping_sub(receive.room.len());
        receive.operation
    }
}
