//! Large transfers, copied straight between the two processes by both of them at once.
//!
//! The receiver posts a job and reads chunks from its front. The sender, whenever it polls, writes
//! chunks from the back. Each claims a chunk from one shared word before it copies, so the receiver
//! does it all if the sender is away, and never gives up a buffer that the sender is writing to.

use std::{collections::VecDeque, io, sync::Once, time::Duration};

use foldhash::HashMap;
use smallvec::SmallVec;
use zerocopy::{FromBytes, IntoBytes};

use super::channel::Channel;
use crate::{
    memory::buffer::{Buffer, within},
    os::{
        atomics::{
            AtomicU32, AtomicU64,
            Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst},
            fence,
        },
        process::{Process, Span},
    },
    protocol::{Locations, TransferId},
};

type Spans = SmallVec<[Span; 2]>;

/// The bytes in each chunk of a transfer: half of it, within bounds that keep system calls worth
/// their cost and the two sides' shares even.
fn chunk_size(len: usize) -> usize {
    len.div_ceil(2).next_multiple_of(4096).clamp(16 << 10, 256 << 10)
}

/// The transfer that a receiver is working on.
#[repr(C)]
pub struct Job {
    /// The unclaimed chunks: the first in the low half, and the end in the high half.
    unclaimed: AtomicU64,
    destination: AtomicU64,
    len: AtomicU64,
    id: AtomicU32,
    /// Chunks that the sender has finished with, and whether any of them failed.
    helped: AtomicU32,
    has_failed: AtomicU32,
}

impl Job {
    #[inline]
    fn is_open(&self) -> bool {
        let unclaimed = self.unclaimed.load(Relaxed);
        (unclaimed as u32) < (unclaimed >> 32) as u32
    }

    /// Takes the first chunk or the last. The other fields hold still until it is finished.
    fn claim(&self, from_back: bool) -> Option<usize> {
        let claim = |word: u64| {
            ((word as u32) < (word >> 32) as u32)
                .then(|| if from_back { word - (1 << 32) } else { word + 1 })
        };
        // Acquires the job's fields.
        let word = self.unclaimed.fetch_update(AcqRel, Relaxed, claim).ok()?;
        Some(if from_back { (word >> 32) as usize - 1 } else { word as u32 as usize })
    }

    /// Lets no more be claimed. Returns how many of `chunks` the sender took.
    fn close(&self, chunks: usize) -> u32 {
        (chunks as u32).saturating_sub((self.unclaimed.swap(0, AcqRel) >> 32) as u32)
    }
}

struct Pull {
    id: TransferId,
    /// The sender's count of revocations when it exposed the buffer.
    revocations: u64,
    from: Spans,
    into: Buffer,
}

/// A pull whose own share is copied.
struct Finishing {
    pull: Pull,
    senders_chunks: u32,
    succeeded: bool,
}

/// Both directions of direct copying on one link.
pub struct Copier {
    /// `None` if the peer's memory is out of reach.
    process: Option<Process>,
    may_help: bool,
    exposed: HashMap<TransferId, Buffer>,
    waiting: VecDeque<Pull>,
    finishing: Option<Finishing>,
}

impl Copier {
    pub fn new(channel: &Channel, process: Option<Process>) -> Self {
        channel.own().refuses_pulls.store(process.is_none().into(), Relaxed);
        Self {
            process,
            may_help: true,
            exposed: HashMap::default(),
            waiting: VecDeque::new(),
            finishing: None,
        }
    }

    /// Whether this side has nothing on offer and nothing to pull.
    pub fn is_idle(&self) -> bool {
        self.exposed.is_empty() && self.waiting.is_empty() && self.finishing.is_none()
    }

    /// Whether [`Self::help`] or [`Self::step`] would do anything now.
    pub fn has_work(&self, channel: &Channel) -> bool {
        let can_pull = match &self.finishing {
            Some(finishing) => channel.own().job.0.helped.load(Relaxed) >= finishing.senders_chunks,
            None => !self.waiting.is_empty(),
        };
        can_pull || self.helper(channel).is_some()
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
        let from =
            spans.map(|[start, len]| Span { start: start as *mut u8, len: len as usize }).collect();
        self.waiting.extend(self.process.map(|_| Pull { id, revocations, from, into }));
        self.process.is_some()
    }

    /// Works on the oldest pull. Returns it if it has ended, and whether it succeeded.
    pub fn step(&mut self, channel: &Channel) -> Option<(TransferId, bool)> {
        if self.finishing.is_none() {
            let pull = self.waiting.pop_front()?;
            self.finishing = Some(self.copy_own_share(channel, pull));
        }
        let job = &channel.own().job.0;
        // Acquires the bytes that the sender wrote.
        let finishing = self
            .finishing
            .take_if(|finishing| job.helped.load(Acquire) >= finishing.senders_chunks)?;
        fence(SeqCst);
        let is_unrevoked = channel.peers().revocations.load(Relaxed) == finishing.pull.revocations;
        Some((
            finishing.pull.id,
            finishing.succeeded && job.has_failed.load(Relaxed) == 0 && is_unrevoked,
        ))
    }

    fn copy_own_share(&mut self, channel: &Channel, pull: Pull) -> Finishing {
        let (job, len) = (&channel.own().job.0, pull.into.len());
        let (chunk, chunks) = (chunk_size(len), len.div_ceil(chunk_size(len)));
        let is_shared = chunks > 1 && pull.into.spans().len() == 1;
        job.helped.store(0, Relaxed);
        job.has_failed.store(0, Relaxed);
        if is_shared {
            job.id.store(pull.id, Relaxed);
            job.destination.store(pull.into.address() as u64, Relaxed);
            job.len.store(len as u64, Relaxed);
            // Releases the job's fields. The first chunk is this side's from the start.
            job.unclaimed.store((chunks as u64) << 32 | 1, Release);
            channel.notify();
        }
        let mut own =
            (0..chunks).take_while(|&index| index == 0 || !is_shared || job.claim(false).is_some());
        let copied = own.try_for_each(|index| {
            let into: Spans = pull.into.spans_within(index * chunk, chunk).collect();
            let from: Spans =
                within(&pull.from, index * chunk, chunk.min(len - index * chunk)).collect();
            // SAFETY: the spans are part of a buffer that was lent to be filled.
            unsafe { self.process.ok_or(io::ErrorKind::PermissionDenied)?.read(&into, &from) }
        });
        if copied.as_ref().is_err_and(is_refusal) {
            self.process = None;
            channel.own().refuses_pulls.store(1, Relaxed);
        }
        // While its socket is open, the process id has not passed to another.
        let succeeded = copied.is_ok() && channel.socket.is_open();
        Finishing { pull, senders_chunks: if is_shared { job.close(chunks) } else { 0 }, succeeded }
    }

    #[inline]
    fn helper(&self, channel: &Channel) -> Option<Process> {
        self.process.filter(|_| {
            self.may_help && !self.exposed.is_empty() && channel.peers().job.0.is_open()
        })
    }

    /// Writes what is unclaimed of the peer's job. Returns whether there was any.
    pub fn help(&mut self, channel: &Channel) -> bool {
        let Some(process) = self.helper(channel) else { return false };
        let job = &channel.peers().job.0;
        // Bounded, so that a peer with job after job cannot keep this call from returning.
        for index in std::iter::from_fn(|| job.claim(true)).take(64) {
            let written = self.write_chunk(channel, process, index);
            job.has_failed.fetch_or(written.is_err().into(), Relaxed);
            // Releases the bytes that the sender wrote.
            job.helped.fetch_add(1, Release);
            if let Err(error) = written {
                self.may_help = !is_refusal(&error);
                break;
            }
        }
        channel.notify();
        true
    }

    fn write_chunk(&self, channel: &Channel, process: Process, index: usize) -> io::Result<()> {
        let job = &channel.peers().job.0;
        let (len, destination) = (job.len.load(Relaxed) as usize, job.destination.load(Relaxed));
        let buffer = self
            .exposed
            .get(&job.id.load(Relaxed))
            .filter(|buffer| len <= buffer.len() && channel.socket.is_open());
        let (buffer, chunk) = (buffer.ok_or(io::ErrorKind::NotFound)?, chunk_size(len));
        let into: Spans =
            within(&[Span { start: destination as *mut u8, len }], index * chunk, chunk).collect();
        let from: Spans =
            buffer.spans_within(index * chunk, into.first().map_or(0, |span| span.len)).collect();
        process.write(&from, &into)
    }

    /// Drops the pulls that pass `test`. Waits for a chunk that the sender is writing.
    pub fn abandon(&mut self, channel: &Channel, test: impl Fn(TransferId) -> bool) {
        self.waiting.retain(|pull| !test(pull.id));
        let Some(finishing) = self.finishing.take_if(|finishing| test(finishing.pull.id)) else {
            return;
        };
        for waited in 0.. {
            if channel.own().job.0.helped.load(Acquire) >= finishing.senders_chunks
                || !channel.socket.is_open()
            {
                break;
            }
            if waited == 10_000 {
                tracing::error!(
                    "waiting for a stopped peer to finish writing into a buffer that is being closed"
                );
            }
            std::thread::sleep(Duration::from_micros(100));
        }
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
