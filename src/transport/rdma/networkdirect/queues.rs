//! The completion queue, the queue pairs, and the calls of the data path.

use std::{collections::VecDeque, io, mem::MaybeUninit, sync::Arc};

use super::{adapter::Adapter, overlapped::Call, status::Status, sys};
use crate::{
    os::poll::Signal,
    transport::rdma::device::{Completion, Done, Limits, Local, MAX_INLINE, Work},
};

const SEND_QUEUE: u32 = 64;
const SHARED_RECEIVE_QUEUE: u32 = (16 << 10) - 1;
/// The buffers that each queue pair has posted, where there is no shared queue.
const OWN_RECEIVE_QUEUE: u32 = 17;
const FIRST_COMPLETION_QUEUE: u32 = (8 << 10) - 1;
const FIXED_COMPLETION_QUEUE: u32 = (64 << 10) - 1;
/// Short enough that sends queued behind a read are not held up for long.
const LONGEST_READ: u32 = 16 << 20;
const POLL_BATCH: usize = 32;

/// The high half of a request's context. Providers need not tell the kind of one that failed.
const RECEIVE: u64 = 0;
const SEND: u64 = 1;
const READ: u64 = 2;

struct QueuePair {
    raw: sys::QueuePair,
    /// Its index, below a serial number: results may come after the index is reused.
    context: u64,
}

/// A receive buffer, where there is no shared queue.
#[derive(Clone, Copy)]
struct Receive {
    into: Local,
    /// The context of the queue pair that it goes back to.
    owner: Option<u64>,
    is_posted: bool,
}

/// Fields are declared in the order that they must be freed in.
pub struct Queues {
    pairs: Vec<Option<QueuePair>>,
    shared: Option<sys::SharedReceiveQueue>,
    notify: Call,
    completions: sys::CompletionQueue,

    depth: u32,
    serial: u32,
    /// Without a shared queue: every buffer by its number, and those that no queue pair owns.
    receives: Vec<Option<Receive>>,
    spare: Vec<u32>,
    pub limits: Limits,
}

impl Queues {
    pub fn new(adapter: &Adapter, wakeups: Arc<Signal>) -> io::Result<Self> {
        let (raw, file, info) = (&adapter.raw, adapter.file(), &adapter.info);
        let depth = info.max_completion_queue.min(match info.flags & sys::ADAPTER_RESIZES_QUEUES {
            0 => FIXED_COMPLETION_QUEUE,
            _ => FIRST_COMPLETION_QUEUE,
        });
        let shared_depth = SHARED_RECEIVE_QUEUE.min(info.max_shared_receive_queue);
        // SAFETY: each call makes an object of its type.
        let (completions, shared) = unsafe {
            let completions = sys::CompletionQueue::create(|id, out| {
                raw.create_completion_queue(id, file, depth, 0, 0, out)
            })?;
            let shared = (shared_depth > 0).then(|| {
                sys::SharedReceiveQueue::create(|id, out| {
                    raw.create_shared_receive_queue(id, file, shared_depth, 1, 0, 0, 0, out)
                })
            });
            (completions, shared.transpose()?)
        };
        let limits = Limits {
            inline: MAX_INLINE.min(info.max_inline as usize),
            send_queue: SEND_QUEUE.min(info.max_send_queue) as usize,
            receive_queue: if shared.is_some() { shared_depth } else { u32::MAX } as usize,
            receives_each: shared
                .is_none()
                .then_some(OWN_RECEIVE_QUEUE.min(info.max_receive_queue) as usize),
            read: LONGEST_READ.min(info.max_transfer) as usize,
        };
        Ok(Self {
            pairs: Vec::new(),
            shared,
            notify: Call::new(&completions.0, move || wakeups.raise())?,
            completions,
            depth,
            serial: 0,
            receives: Vec::new(),
            spare: Vec::new(),
            limits,
        })
    }

    pub fn reserve(&mut self, adapter: &Adapter, entries: usize) -> io::Result<()> {
        let (current, most) = (self.depth, adapter.info.max_completion_queue);
        if entries <= current as usize {
            return Ok(());
        }
        if adapter.info.flags & sys::ADAPTER_RESIZES_QUEUES == 0 || entries > most as usize {
            return Err(io::Error::other(format!("the completion queue holds only {current}")));
        }
        let larger = (2 * current + 1).clamp(entries as u32, most);
        // SAFETY: the depth is within the adapter's limit.
        unsafe { self.completions.resize(larger) }.check()?;
        self.depth = larger;
        Ok(())
    }

    /// Makes a queue pair that is ready to receive.
    pub fn add_pair(&mut self, adapter: &Adapter, index: usize) -> io::Result<&sys::QueuePair> {
        self.serial = self.serial.wrapping_add(1);
        let context = u64::from(self.serial) << 32 | index as u64;
        let (sends, inline) = (self.limits.send_queue as u32, self.limits.inline as u32);
        let (done, own) = (self.completions.raw(), self.limits.receives_each.unwrap_or(0));
        // SAFETY: either call makes a queue pair, which is dropped before its queues.
        let raw = unsafe {
            sys::QueuePair::create(|id, out| match self.shared.as_ref().map(|queue| queue.raw()) {
                Some(shared) => adapter.raw.create_queue_pair_sharing(
                    id, done, done, shared, context, sends, 1, inline, out,
                ),
                None => adapter.raw.create_queue_pair(
                    id, done, done, context, own as u32, sends, 1, 1, inline, out,
                ),
            })
        }?;
        self.pairs.resize_with(self.pairs.len().max(index + 1), || None);
        self.pairs[index] = Some(QueuePair { raw, context });
        for _ in 0..own {
            let buffer = self.spare.pop().expect("buffers were posted for it");
            self.post_own(buffer, Some(context))?;
        }
        Ok(self.pair(index))
    }

    /// Has a queue pair's unfinished work reported as cancelled.
    pub fn flush(&self, index: usize) {
        // SAFETY: the queue pair is live. This fails only on an adapter that has been removed.
        _ = unsafe { self.pair(index).flush() };
    }

    pub fn remove_pair(&mut self, index: usize) {
        let Some(pair) = self.pairs.get_mut(index).and_then(Option::take) else { return };
        // Their results may never come, and are ignored if they do.
        for (buffer, receive) in (0..).zip(&mut self.receives) {
            if let Some(receive) = receive
                && receive.owner.take_if(|owner| *owner == pair.context).is_some()
                && receive.is_posted
            {
                self.spare.push(buffer);
            }
        }
    }

    #[inline]
    fn pair(&self, index: usize) -> &sys::QueuePair {
        &self.pairs[index].as_ref().expect("the connection is live").raw
    }

    #[inline]
    fn index_of(&self, context: u64) -> Option<usize> {
        let index = context as u32 as usize;
        (self.pairs.get(index)?.as_ref()?.context == context).then_some(index)
    }

    /// # Safety
    /// As for `Device::post`.
    #[inline]
    pub unsafe fn post(&mut self, index: usize, chain: &[Work]) -> Result<(), Status> {
        let pair = self.pair(index);
        // SAFETY: the entries outlive the calls, and their memory stays registered while in use.
        chain.iter().try_for_each(|work| unsafe {
            match *work {
                Work::Send { from, inline, signal } => {
                    let flags = if inline { sys::INLINE } else { 0 }
                        | signal.map_or(sys::SILENT_SUCCESS, |_| 0);
                    pair.send(SEND << 32 | u64::from(signal.unwrap_or(0)), &entry(from), 1, flags)
                }
                Work::Read { into, address, key } => {
                    let count = u32::from(into.span.len > 0);
                    pair.read(READ << 32, &entry(into), count, address, key.to_be(), 0)
                }
            }
            .check()
        })
    }

    /// # Safety
    /// As for `Device::post_receive`.
    #[inline]
    pub unsafe fn post_receive(&mut self, buffer: u32, into: Local) -> Result<(), Refusal> {
        if let Some(shared) = &self.shared {
            // SAFETY: the entry outlives the call, and the buffer is lent until its completion.
            let status = unsafe { shared.receive(buffer.into(), &entry(into), 1) };
            return status.check().map_err(Refusal::ByDevice);
        }
        self.receives.resize(self.receives.len().max(buffer as usize + 1), None);
        let new = Receive { into, owner: None, is_posted: false };
        let owner = self.receives[buffer as usize].get_or_insert(new).owner;
        self.post_own(buffer, owner)
            .map_err(|status| Refusal::ByConnection(owner.unwrap_or(0) as u32 as usize, status))
    }

    /// Gives a buffer to a queue pair, which owns it even if it refuses, or else to the spares.
    #[inline]
    fn post_own(&mut self, buffer: u32, owner: Option<u64>) -> Result<(), Status> {
        let receive = self.receives[buffer as usize].as_mut().expect("the buffer is known");
        (receive.owner, receive.is_posted) = (owner, true);
        let entry = entry(receive.into);
        let Some(index) = owner.and_then(|owner| self.index_of(owner)) else {
            self.spare.push(buffer);
            return Ok(());
        };
        // SAFETY: the entry outlives the call, and the buffer was lent in `post_receive`.
        unsafe { self.pair(index).receive(buffer.into(), &entry, 1) }.check()
    }

    #[inline]
    pub fn poll(&mut self, out: &mut VecDeque<Completion>) -> bool {
        let mut batch = [MaybeUninit::<sys::Outcome>::uninit(); POLL_BATCH];
        // SAFETY: the provider fills as many entries as it says.
        let outcomes = unsafe {
            let count = self.completions.results(batch.as_mut_ptr().cast(), POLL_BATCH as u32);
            batch[..count as usize].assume_init_ref()
        };
        for outcome in outcomes {
            let (connection, number) = (self.index_of(outcome.queue_pair), outcome.request as u32);
            let error = outcome.status.check().err().map(Status::name);
            let done = match outcome.request >> 32 {
                RECEIVE if connection.is_none() && self.shared.is_none() => continue,
                RECEIVE => {
                    if let Some(Some(receive)) = self.receives.get_mut(number as usize) {
                        receive.is_posted = false;
                    }
                    Done::Received { buffer: number, len: error.map_or(outcome.len, |_| 0) }
                }
                SEND => Done::Sent(number),
                _ => Done::Read,
            };
            out.push_back(Completion { connection, done, error });
        }
        outcomes.len() == POLL_BATCH
    }

    /// Asks for a wake-up at the next completion. An error means that the queue has failed.
    pub fn arm(&mut self) -> Result<(), Status> {
        self.notify.poll().transpose()?;
        if self.notify.is_idle() {
            // SAFETY: the queue is live.
            self.notify.start(|call| unsafe { self.completions.notify(sys::NOTIFY_ANY, call) });
        }
        Ok(())
    }
}

/// Who would not take a receive buffer.
pub enum Refusal {
    ByDevice(Status),
    ByConnection(usize, Status),
}

#[inline]
fn entry(local: Local) -> sys::Entry {
    sys::Entry { start: local.span.start, len: local.span.len as u32, token: local.key }
}
