//! From the socket to the posted receives.

use std::{collections::VecDeque, io, slice};

use memmap2::MmapRaw;
use socket2::Socket;

use super::{Drops, Ring, Sink};
use crate::{
    memory::{buffer::Span, placement::Placement},
    os::{
        Arrival,
        udp::{self, Batch},
    },
};

/// The most messages that one system call takes.
const BATCH: usize = 32;
/// Room for any datagram, or train of them.
const STAGE: usize = 64 << 10;
/// Bounds on the socket buffer, which takes memory only while datagrams wait in it.
const LEAST_BUFFER: usize = 4 << 20;
const MOST_BUFFER: usize = 512 << 20;

/// Datagrams in a stage that still wait for a receive.
struct Staged {
    offset: usize,
    rest: Arrival,
}

/// The receiving half of a socket.
///
/// The kernel writes straight into the posted buffers, unless a datagram's place depends on the
/// length of the one before it: in a multi-receive, or in a train. Those are staged and copied.
pub struct Inbound {
    pub socket: Socket,
    batch: Batch,
    takes_trains: bool,
    /// The last call found datagrams, so the next is worth a whole batch.
    is_busy: bool,
    placement: Placement,
    stages: Option<MmapRaw>,
    staged: VecDeque<Staged>,
    /// The posted bytes that the socket buffer has been sized for.
    matched_bytes: usize,
    drops: u64,
}

impl Inbound {
    pub fn new(socket: Socket, wants_trains: bool, placement: Placement) -> io::Result<Self> {
        udp::grow_receive_buffer(&socket, LEAST_BUFFER)?;
        Ok(Self {
            batch: Batch::default(),
            takes_trains: wants_trains && udp::receive_trains(&socket).is_ok(),
            socket,
            is_busy: false,
            placement,
            stages: None,
            staged: VecDeque::new(),
            matched_bytes: LEAST_BUFFER,
            drops: 0,
        })
    }

    /// Lets the socket hold as much as the posted receives can.
    #[inline]
    pub fn match_buffer(&mut self, posted_bytes: usize) {
        if posted_bytes > self.matched_bytes {
            self.grow_buffer(posted_bytes.min(MOST_BUFFER).next_power_of_two());
        }
    }

    #[cold]
    fn grow_buffer(&mut self, bytes: usize) {
        let granted = udp::grow_receive_buffer(&self.socket, bytes).unwrap_or(0);
        if granted < bytes {
            tracing::warn!(
                "the socket buffer holds {granted} bytes, fewer than the posted receives, so a \
                 burst may be dropped; raise {} to their total size",
                udp::BUFFER_LIMIT
            );
        }
        self.matched_bytes =
            if granted < bytes || bytes == MOST_BUFFER { usize::MAX } else { bytes };
    }

    /// What the kernel has dropped.
    pub fn drops(&mut self) -> u64 {
        self.drops += u64::from(udp::drops(&self.socket).wrapping_sub(self.drops as u32));
        self.drops
    }

    /// Whether datagrams wait here, where the socket's readiness does not show them.
    pub fn has_staged(&self) -> bool {
        !self.staged.is_empty()
    }

    /// Fills receives from one system call at most. True if it filled any.
    #[inline]
    pub fn poll<T>(&mut self, ring: &mut Ring<T>, sink: &mut impl Sink<T>) -> bool {
        if ring.is_empty() {
            return false;
        }
        if !self.has_staged() {
            let most = if self.is_busy { BATCH } else { 1 };
            let outcome = if self.takes_trains || ring.plain_buffers().next().is_none() {
                self.stage(most)
            } else {
                self.receive_in_place(most, ring, sink)
            };
            self.is_busy = outcome.is_ok();
            match outcome {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                Err(error) => {
                    tracing::warn!("cannot receive a datagram: {error}");
                    ring.end_next(Err(error.into()), sink);
                }
            }
        }
        self.deliver_staged(ring, sink);
        true
    }

    #[inline]
    fn receive_in_place<T>(
        &mut self,
        most: usize,
        ring: &mut Ring<T>,
        sink: &mut impl Sink<T>,
    ) -> io::Result<()> {
        self.batch.clear();
        for buffer in ring.plain_buffers().take(most) {
            buffer.spans().iter().for_each(|&span| self.batch.add(span));
            self.batch.end_incoming();
        }
        // SAFETY: a posted buffer is writable until its receive ends.
        for index in 0..unsafe { self.batch.receive(&self.socket) }? {
            let Arrival { from, len, .. } = self.batch.arrival(index);
            ring.complete_next(from, len, sink);
        }
        Ok(())
    }

    fn stage(&mut self, most: usize) -> io::Result<()> {
        let stages = match &self.stages {
            Some(stages) => stages,
            None => self.stages.insert(self.placement.allocate(BATCH * STAGE)?),
        };
        self.batch.clear();
        for index in 0..most {
            self.batch
                .add(Span { start: stages.as_mut_ptr().wrapping_add(index * STAGE), len: STAGE });
            self.batch.end_incoming();
        }
        // SAFETY: the spans lie within the stages, and nothing staged is left in them.
        for index in 0..unsafe { self.batch.receive(&self.socket) }? {
            let arrival = self.batch.arrival(index);
            let rest = Arrival { len: arrival.len.min(STAGE), ..arrival };
            self.staged.push_back(Staged { offset: index * STAGE, rest });
        }
        Ok(())
    }

    #[inline]
    fn deliver_staged<T>(&mut self, ring: &mut Ring<T>, sink: &mut impl Sink<T>) {
        while let (Some(Staged { offset, rest }), Some(stages)) =
            (self.staged.front_mut(), &self.stages)
        {
            let len = rest.segment.min(rest.len);
            // SAFETY: what is staged lies within the stages, and no call is filling them.
            let bytes = unsafe { slice::from_raw_parts(stages.as_ptr().add(*offset), len) };
            if !ring.deliver(rest.from, bytes, sink) {
                return;
            }
            (*offset, rest.len) = (*offset + len, rest.len - len);
            if rest.len == 0 {
                self.staged.pop_front();
            }
        }
    }

    /// Closes the socket, and counts all that it did not deliver.
    pub fn close(mut self, drops: &mut Drops) {
        /// Ends the count even while a sender keeps up with it.
        const MOST_CALLS: usize = 1 << 15;

        let datagrams = |rest: Arrival| rest.len.div_ceil(rest.segment.max(1)).max(1) as u64;
        drops.unread += self.staged.iter().map(|staged| datagrams(staged.rest)).sum::<u64>();
        for _ in 0..MOST_CALLS {
            self.batch.clear();
            (0..BATCH).for_each(|_| self.batch.end_incoming());
            // SAFETY: there are no spans.
            let Ok(count) = (unsafe { self.batch.receive(&self.socket) }) else { break };
            drops.unread +=
                (0..count).map(|index| datagrams(self.batch.arrival(index))).sum::<u64>();
        }
        drops.kernel += self.drops();
    }
}
