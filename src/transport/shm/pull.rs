//! Large transfers, copied straight between the two processes by both of them at once.
//!
//! The receiver gathers the transfers that wait into a [`Job`](super::job::Job) and reads it chunk by
//! chunk. The sender, whenever it polls, writes chunks of it too. So the receiver does it all if the
//! sender is away, and never gives up a buffer that the sender is writing to.

use std::{collections::VecDeque, time::Duration};

use arrayvec::ArrayVec;
use foldhash::HashMap;

use super::{
    channel::Channel,
    choice::{Timing, Transfers},
    job::{Chunks, MAX_PARTS, Part},
    locations::{self, Source},
    neighbour::{Neighbour, Reading, Spans},
};
use crate::{
    memory::buffer::{Buffer, Span},
    os::process::Process,
    protocol::{Locations, TransferId, wire::MAX_MESSAGE},
};

/// No more transfers join a job that has this much, so that the first need not wait long.
const FULL_JOB: usize = 1 << 20;
/// The most chunks that one poll writes for the peer.
const HELPINGS: usize = 64;

struct Pull {
    id: TransferId,
    /// As long as `into`.
    from: Source,
    into: Buffer,
}

/// A job whose receiver has copied its own share.
struct Finishing {
    /// It is made of this many pulls, at the front of the queue.
    pulls: usize,
    senders_chunks: u32,
    succeeded: bool,
    timing: Option<Timing>,
}

/// Both directions of direct copying on one link.
pub struct Copier {
    neighbour: Neighbour,
    exposed: HashMap<TransferId, Buffer>,
    exposed_len: usize,
    pulls: VecDeque<Pull>,
    finishing: Option<Finishing>,
}

impl Copier {
    pub fn new(channel: &Channel, process: Option<Process>) -> Self {
        let (exposed, exposed_len, pulls, finishing) = Default::default();
        Self { neighbour: Neighbour::new(channel, process), exposed, exposed_len, pulls, finishing }
    }

    /// Whether this side has nothing on offer and nothing to pull.
    pub fn is_idle(&self) -> bool {
        self.exposed.is_empty() && self.pulls.is_empty()
    }

    /// Whether [`Self::help`] or [`Self::step`] would do anything now.
    pub fn has_work(&self, channel: &Channel) -> bool {
        let can_pull = match &self.finishing {
            Some(finishing) => channel.own().job.0.outcome(finishing.senders_chunks).is_some(),
            None => !self.pulls.is_empty(),
        };
        can_pull || self.can_help(channel)
    }

    pub fn expose(&mut self, channel: &Channel, id: TransferId, buffer: &Buffer) -> Locations {
        self.exposed.insert(id, buffer.clone());
        self.exposed_len += buffer.len();
        locations::encode(channel, buffer)
    }

    pub fn withdraw(&mut self, channel: &Channel, id: TransferId, is_early: bool) {
        let Some(buffer) = self.exposed.remove(&id) else { return };
        self.exposed_len -= buffer.len();
        if is_early {
            locations::revoke(channel);
        }
    }

    /// Queues a pull. Returns false if it cannot be done.
    pub fn pull(&mut self, id: TransferId, locations: &[u8], into: Buffer) -> bool {
        let from = Source::decode(locations, 0, into.len()).filter(|_| self.neighbour.can_read());
        from.map(|from| self.pulls.push_back(Pull { id, from, into })).is_some()
    }

    /// Fills `into` now, from `offset` on in the peer's `locations`. Returns whether it could.
    pub fn read(
        &mut self,
        channel: &Channel,
        locations: &[u8],
        offset: usize,
        into: &Buffer,
    ) -> bool {
        let from = Source::decode(locations, offset, into.len());
        let Some(from) = from.filter(|from| from.is_valid(channel)) else { return false };
        let mut reading = Reading::default();
        reading.add(&from.spans, into, (0, into.len()));
        self.neighbour.read(channel, &reading) && from.is_valid(channel)
    }

    /// Works on the oldest pulls, and tells `ended` of each that ends and whether it succeeded.
    /// Returns whether any did.
    pub fn step(&mut self, channel: &mut Channel, mut ended: impl FnMut(TransferId, bool)) -> bool {
        if self.finishing.is_none() && !self.pulls.is_empty() {
            self.finishing = Some(self.copy_own_share(channel));
        }
        let Some(Finishing { pulls, senders_chunks, succeeded, timing }) = self.finishing else {
            return false;
        };
        let Some(was_helped_well) = channel.own().job.0.outcome(senders_chunks) else {
            return false;
        };
        self.finishing = None;
        channel.prepare_answer();
        for Pull { id, from, .. } in self.pulls.drain(..pulls) {
            ended(id, succeeded && was_helped_well && from.is_valid(channel));
        }
        if let Some(timing) = timing.filter(|_| succeeded) {
            channel.finish_direct(timing);
        }
        true
    }

    fn copy_own_share(&mut self, channel: &mut Channel) -> Finishing {
        let (mut len, mut count) = (0, 0);
        while let Some(pull) = self.pulls.get(count).filter(|_| count < MAX_PARTS && len < FULL_JOB)
        {
            (len, count) = (len + pull.into.len(), count + 1);
        }
        if self.exposed_len >= len / 2 {
            channel.chooser.note_crossing();
        }
        let timing = channel.start_direct(Transfers { count, len });
        let pulls = self.pulls.range(..count);
        // A part has one destination. A peer that has its own copying to do would help only now and
        // then, and the memory would move between the two caches each time.
        let may_share = !channel.chooser.is_crossing()
            && pulls.clone().all(|pull| pull.into.spans().len() == 1);
        let (job, chunks) = (&channel.own().job.0, Chunks::of(len, may_share));
        let is_shared = may_share && chunks.count() > 1;
        if is_shared {
            let part = |pull: &Pull| Part {
                id: pull.id,
                destination: pull.into.address() as u64,
                len: pull.into.len(),
            };
            job.post(pulls.clone().map(part), chunks);
            channel.notify();
        }

        let mut own = (0..chunks.count())
            .take_while(|&index| index == 0 || !is_shared || job.claim(false).is_some());
        let succeeded = own.all(|index| {
            let mut reading = Reading::default();
            for Pull { from, into, .. } in pulls.clone() {
                reading.add(&from.spans, into, chunks.slice(index, into.len()));
            }
            self.neighbour.read(channel, &reading)
        });
        let senders_chunks = if is_shared { job.close(chunks) } else { 0 };
        Finishing { pulls: count, senders_chunks, succeeded, timing }
    }

    #[inline]
    fn can_help(&self, channel: &Channel) -> bool {
        self.neighbour.can_write() && !self.exposed.is_empty() && channel.peers().job.0.is_open()
    }

    /// Writes what is unclaimed of the peer's job. Returns whether there was any.
    pub fn help(&mut self, channel: &Channel) -> bool {
        if !self.can_help(channel) {
            return false;
        }
        let job = &channel.peers().job.0;
        for index in std::iter::from_fn(|| job.claim(true)).take(HELPINGS) {
            let is_written = self.write_chunk(channel, index);
            job.finish(is_written);
            if !is_written {
                break;
            }
        }
        channel.notify();
        true
    }

    fn write_chunk(&mut self, channel: &Channel, index: usize) -> bool {
        let parts: ArrayVec<_, MAX_PARTS> = channel.peers().job.0.parts().collect();
        let chunks = Chunks::of(parts.iter().map(|part| part.len.min(MAX_MESSAGE)).sum(), true);
        let (mut from, mut into) = (Spans::new(), Spans::new());
        for &Part { id, destination, len } in &parts {
            let Some(buffer) = self.exposed.get(&id).filter(|buffer| len <= buffer.len()) else {
                return false;
            };
            let (offset, len) = chunks.slice(index, len);
            from.extend(buffer.spans_within(offset, len));
            into.push(Span { start: (destination as *mut u8).wrapping_add(offset), len });
        }
        self.neighbour.write(channel, &from, &into)
    }

    /// Drops the pulls that pass `test`. Waits for a chunk that the sender is writing.
    pub fn abandon(&mut self, channel: &Channel, test: impl Fn(TransferId) -> bool) {
        if let Some(finishing) = &mut self.finishing {
            let dropped = self.pulls.range(..finishing.pulls).filter(|pull| test(pull.id)).count();
            finishing.pulls -= dropped;
            let is_writing = || {
                channel.own().job.0.outcome(finishing.senders_chunks).is_none()
                    && channel.socket.is_open()
            };
            for waited in (0..).take_while(|_| dropped > 0 && is_writing()) {
                if waited == 10_000 {
                    tracing::error!(
                        "waiting for a stopped peer to finish writing into a buffer that is being closed"
                    );
                }
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        self.pulls.retain(|pull| !test(pull.id));
    }

    /// Gives up every buffer, for a link that is going.
    pub fn close(&mut self, channel: &Channel) {
        locations::revoke(channel);
        self.abandon(channel, |_| true);
    }
}
