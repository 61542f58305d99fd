//! Large transfers, copied straight between the two processes by both of them at once.
//!
//! The receiver gathers the transfers that wait into a [`Job`](super::job::Job) and reads it chunk by
//! chunk. The sender, whenever it polls, writes chunks of it too. So the receiver does it all if the
//! sender is away, and never gives up a buffer that the sender is writing to.

use std::{
    collections::VecDeque,
    io,
    sync::Once,
    time::{Duration, Instant},
};

use arrayvec::ArrayVec;
use foldhash::HashMap;
use smallvec::SmallVec;
use zerocopy::{FromBytes, IntoBytes};

use super::{
    channel::Channel,
    choice::Way,
    job::{Chunks, MAX_PARTS, Part},
};
use crate::{
    memory::buffer::{Buffer, Span, within},
    os::{
        atomics::{
            Ordering::{Relaxed, SeqCst},
            fence,
        },
        process::Process,
    },
    protocol::{Locations, TransferId, wire::MAX_MESSAGE},
};

/// No more transfers join a job that has this much, so that the first need not wait long.
const FULL_JOB: usize = 1 << 20;
/// The most chunks that one poll writes for the peer.
const HELPINGS: usize = 64;
/// A process that was seen alive this recently cannot have died and passed its id on.
const ALIVE_FOR: Duration = Duration::from_micros(200);

type Spans = SmallVec<[Span; 4]>;

struct Pull {
    id: TransferId,
    /// The sender's count of revocations when it exposed the buffer.
    revocations: u64,
    /// As long as `into`.
    from: SmallVec<[Span; 1]>,
    into: Buffer,
}

/// A job whose receiver has copied its own share.
struct Finishing {
    /// It is made of this many pulls, at the front of the queue.
    pulls: usize,
    senders_chunks: u32,
    succeeded: bool,
    start: Instant,
}

/// Both directions of direct copying on one link.
pub struct Copier {
    /// `None` if the peer's memory is out of reach.
    process: Option<Process>,
    seen_alive: Instant,
    may_help: bool,
    exposed: HashMap<TransferId, Buffer>,
    pulls: VecDeque<Pull>,
    finishing: Option<Finishing>,
}

impl Copier {
    pub fn new(channel: &Channel, process: Option<Process>) -> Self {
        channel.own().refuses_pulls.store(process.is_none().into(), Relaxed);
        let (exposed, pulls) = Default::default();
        Self {
            process,
            seen_alive: Instant::now(),
            may_help: true,
            exposed,
            pulls,
            finishing: None,
        }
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
        let mut locations =
            Locations::from_slice(channel.own().revocations.load(Relaxed).as_bytes());
        for span in buffer.spans() {
            locations.extend_from_slice([span.start as u64, span.len as u64].as_bytes());
        }
        self.exposed.insert(id, buffer.clone());
        locations
    }

    pub fn withdraw(&mut self, channel: &Channel, id: TransferId, is_early: bool) {
        if self.exposed.remove(&id).is_some() && is_early {
            channel.own().revocations.fetch_add(1, SeqCst);
        }
    }

    /// Queues a pull. Returns false if it cannot be done.
    pub fn pull(&mut self, id: TransferId, locations: &[u8], into: Buffer) -> bool {
        let Ok((revocations, spans)) = u64::read_from_prefix(locations) else { return false };
        let spans = spans.chunks(16).filter_map(|span| <[u64; 2]>::read_from_bytes(span).ok());
        let spans: Spans =
            spans.map(|[start, len]| Span { start: start as *mut u8, len: len as usize }).collect();
        let from: SmallVec<_> = within(&spans, 0, into.len()).collect();
        let is_possible = self.process.is_some()
            && from.iter().map(|span: &Span| span.len).sum::<usize>() == into.len();
        self.pulls.extend(is_possible.then_some(Pull { id, revocations, from, into }));
        is_possible
    }

    /// The peer's process, as long as its id is still its own: while its socket is open.
    fn living_process(&mut self, channel: &Channel) -> io::Result<Process> {
        let now = Instant::now();
        if now - self.seen_alive > ALIVE_FOR {
            self.seen_alive =
                channel.socket.is_open().then_some(now).ok_or(io::ErrorKind::NotFound)?;
        }
        Ok(self.process.ok_or(io::ErrorKind::NotFound)?)
    }

    /// Works on the oldest pulls, and tells `ended` of each that ends and whether it succeeded.
    /// Returns whether any did.
    pub fn step(&mut self, channel: &mut Channel, mut ended: impl FnMut(TransferId, bool)) -> bool {
        if self.finishing.is_none() && !self.pulls.is_empty() {
            self.finishing = Some(self.copy_own_share(channel));
        }
        let Some(Finishing { pulls, senders_chunks, succeeded, start }) = self.finishing else {
            return false;
        };
        let Some(was_helped_well) = channel.own().job.0.outcome(senders_chunks) else {
            return false;
        };
        self.finishing = None;
        fence(SeqCst);
        let (revocations, mut len) = (channel.peers().revocations.load(Relaxed), 0);
        for pull in self.pulls.drain(..pulls) {
            len += pull.into.len();
            ended(pull.id, succeeded && was_helped_well && pull.revocations == revocations);
        }
        if succeeded && pulls > 0 {
            channel.record(Way::Direct, (pulls, len), start.elapsed());
        }
        true
    }

    fn copy_own_share(&mut self, channel: &Channel) -> Finishing {
        let (start, mut len, mut count) = (Instant::now(), 0, 0);
        while let Some(pull) = self.pulls.get(count).filter(|_| count < MAX_PARTS && len < FULL_JOB)
        {
            (len, count) = (len + pull.into.len(), count + 1);
        }
        let (job, chunks, pulls) =
            (&channel.own().job.0, Chunks::of(len), self.pulls.range(..count));
        // A part has one destination.
        let is_shared =
            chunks.count() > 1 && pulls.clone().all(|pull| pull.into.spans().len() == 1);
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
        let copied = own.try_for_each(|index| {
            let (mut from, mut into) = (Spans::new(), Spans::new());
            for pull in pulls.clone() {
                let (offset, len) = chunks.slice(index, pull.into.len());
                from.extend(within(&pull.from, offset, len));
                into.extend(pull.into.spans_within(offset, len));
            }
            // SAFETY: the spans are parts of buffers that were lent to be filled.
            unsafe { self.process.ok_or(io::ErrorKind::NotFound)?.read(&into, &from) }
        });
        if copied.as_ref().is_err_and(is_refusal) {
            self.process = None;
            channel.own().refuses_pulls.store(1, Relaxed);
        }
        let succeeded = copied.is_ok() && self.living_process(channel).is_ok();
        Finishing {
            pulls: count,
            senders_chunks: if is_shared { job.close(chunks) } else { 0 },
            succeeded,
            start,
        }
    }

    #[inline]
    fn can_help(&self, channel: &Channel) -> bool {
        self.may_help
            && self.process.is_some()
            && !self.exposed.is_empty()
            && channel.peers().job.0.is_open()
    }

    /// Writes what is unclaimed of the peer's job. Returns whether there was any.
    pub fn help(&mut self, channel: &Channel) -> bool {
        if !self.can_help(channel) {
            return false;
        }
        let job = &channel.peers().job.0;
        for index in std::iter::from_fn(|| job.claim(true)).take(HELPINGS) {
            let written = self.write_chunk(channel, index);
            job.finish(written.is_ok());
            if let Err(error) = written {
                self.may_help = !is_refusal(&error);
                break;
            }
        }
        channel.notify();
        true
    }

    fn write_chunk(&mut self, channel: &Channel, index: usize) -> io::Result<()> {
        let parts: ArrayVec<_, MAX_PARTS> = channel.peers().job.0.parts().collect();
        let chunks = Chunks::of(parts.iter().map(|part| part.len.min(MAX_MESSAGE)).sum());
        let (mut from, mut into) = (Spans::new(), Spans::new());
        for Part { id, destination, len } in parts {
            let buffer = self.exposed.get(&id).filter(|buffer| len <= buffer.len());
            let buffer = buffer.ok_or(io::ErrorKind::NotFound)?;
            let (offset, len) = chunks.slice(index, len);
            from.extend(buffer.spans_within(offset, len));
            into.push(Span { start: (destination as *mut u8).wrapping_add(offset), len });
        }
        self.living_process(channel)?.write(&from, &into)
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
        channel.own().revocations.fetch_add(1, SeqCst);
        self.abandon(channel, |_| true);
    }
}

/// Whether the kernel forbids such copies, which is said once.
fn is_refusal(error: &io::Error) -> bool {
    static SAID: Once = Once::new();
    let is_refusal =
        matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported);
    if is_refusal {
        SAID.call_once(|| {
            tracing::warn!(
                "cross-process copy is refused ({error}); large messages go through shared buffers"
            )
        });
    }
    is_refusal
}
