//! From the application's sends to the socket.

use std::{collections::VecDeque, io, net::SocketAddr};

use socket2::Socket;

use super::{MAX_DATAGRAM, Sink};
use crate::{
    base::error::Error,
    memory::buffer::{Buffer, Span},
    os::udp::{self, Batch},
};

/// The most datagrams that one system call takes, and that the kernel allows in a train.
const BATCH: usize = 64;
/// The most bytes of injected datagrams that may wait.
const MOST_COPIED: usize = 256 << 10;

enum Payload {
    Lent(Buffer),
    /// At this offset in the copies.
    Copied(usize),
}

struct Send<T> {
    to: SocketAddr,
    payload: Payload,
    len: usize,
    operation: T,
}

/// The sending half of a socket.
pub struct Outbound<T> {
    queue: VecDeque<Send<T>>,
    depth: usize,
    copies: Vec<u8>,
    batch: Batch,
    /// How many datagrams each message of the batch holds.
    trains: Vec<usize>,
    /// Lowered whenever a route refuses a train.
    longest_segment: usize,
}

impl<T> Outbound<T> {
    pub fn new(socket: &Socket, depth: usize) -> Self {
        Self {
            queue: VecDeque::new(),
            depth,
            copies: Vec::new(),
            batch: Batch::default(),
            trains: Vec::new(),
            longest_segment: if udp::sends_trains(socket) { MAX_DATAGRAM } else { 0 },
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether waiting for more would gain nothing.
    #[inline]
    pub fn has_whole_batch(&self) -> bool {
        self.queue.len() >= BATCH.min(self.depth) || self.copies.len() >= MOST_COPIED
    }

    /// Queues a datagram; a copy of it, if `copy`.
    #[inline]
    pub fn push(
        &mut self,
        to: SocketAddr,
        buffer: Buffer,
        copy: bool,
        operation: T,
    ) -> Result<(), Error> {
        if self.queue.len() >= self.depth || (copy && self.copies.len() >= MOST_COPIED) {
            return Err(Error::AGAIN);
        }
        let (len, offset) = (buffer.len(), self.copies.len());
        let payload = if copy {
            buffer.append_to(&mut self.copies);
            Payload::Copied(offset)
        } else {
            Payload::Lent(buffer)
        };
        self.queue.push_back(Send { to, payload, len, operation });
        Ok(())
    }

    /// Sends until nothing is left or the socket is full.
    pub fn flush(&mut self, socket: &Socket, sink: &mut impl Sink<T>) {
        while !self.queue.is_empty() {
            self.build_batch();
            // SAFETY: a lent buffer is readable until its send ends, and the copies are ours.
            let (datagrams, outcome) = match unsafe { self.batch.send(socket) } {
                Ok(messages) => (self.trains[..messages].iter().sum(), Ok(())),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if self.trains[0] > 1 && udp::refuses_train(&error) => {
                    self.longest_segment = self.queue[0].len - 1;
                    continue;
                }
                Err(error) => (1, Err(error.into())),
            };
            for send in self.queue.drain(..datagrams) {
                sink.sent(send.operation, send.len, outcome);
            }
        }
        self.copies.clear();
    }

    /// Joins neighbours into trains: equal datagrams for one address, the last perhaps shorter.
    fn build_batch(&mut self) {
        self.batch.clear();
        self.trains.clear();
        let mut sends = self.queue.iter().take(BATCH).peekable();
        while let Some(first) = sends.next() {
            let (mut next, mut count, mut bytes) = (Some(first), 0, 0);
            while let Some(send) = next {
                match &send.payload {
                    Payload::Lent(buffer) => buffer.spans().iter().for_each(|&s| self.batch.add(s)),
                    &Payload::Copied(offset) => {
                        let start = self.copies[offset..].as_ptr().cast_mut();
                        self.batch.add(Span { start, len: send.len });
                    }
                }
                (count, bytes) = (count + 1, bytes + send.len);
                let is_open = send.len == first.len && first.len <= self.longest_segment;
                let room = first.len.min(MAX_DATAGRAM - bytes);
                next =
                    sends.next_if(|s| is_open && s.to == first.to && (1..=room).contains(&s.len));
            }
            self.batch.end_outgoing(first.to, (count > 1).then_some(first.len as u16));
            self.trains.push(count);
        }
    }
}
