//! The shared queues, and the calls of the data path.

use std::{collections::VecDeque, io, mem::MaybeUninit, ptr::null_mut};

use super::{
    Adapter,
    sys::{self, Owned, check, library},
};
use crate::{
    os::pinning,
    transport::rdma::device::{Completion, Done, Limits, Local, MAX_CHAIN, MAX_INLINE, Work},
};

const SEND_QUEUE: usize = 64;
const RECEIVE_QUEUE: usize = (16 << 10) - 1;
const FIRST_COMPLETION_QUEUE: usize = (8 << 10) - 1;
/// What a queue entry pins, for messages about the locked-memory limit.
const ENTRY_BYTES: usize = 64;
/// Short enough that sends queued behind a read are not held up for long.
const LONGEST_READ: usize = 16 << 20;
const POLL_BATCH: usize = 32;
/// No call tells the inline limit, so these are tried in turn.
const INLINE_SIZES: [usize; 6] = [MAX_INLINE, 128, 80, 60, 32, 0];

/// The high half of a request's id, because a failed completion does not say what it was for.
const RECEIVE: u64 = 0;
const SEND: u64 = 1;
const READ: u64 = 2;

/// The completion queue and the receive queue that all queue pairs share.
pub struct Queues {
    receives: Owned<sys::ibv_srq>,
    completions: Owned<sys::ibv_cq>,
    pub limits: Limits,
}

impl Queues {
    /// # Safety
    /// The queues are dropped before `adapter` and `wakeups`, and after their queue pairs.
    pub unsafe fn new(
        adapter: &Adapter,
        wakeups: &Owned<sys::ibv_comp_channel>,
        max_message: usize,
    ) -> io::Result<Self> {
        let device = &adapter.attributes;
        let affordable = pinning::limit().map_or(usize::MAX, |limit| limit / 8 / ENTRY_BYTES);
        let entries = FIRST_COMPLETION_QUEUE.min(device.max_cqe as usize).min(affordable).max(1);
        let limits = Limits {
            inline: MAX_INLINE,
            send_queue: SEND_QUEUE.min(device.max_qp_wr as usize),
            receive_queue: RECEIVE_QUEUE.min(device.max_srq_wr as usize).min(affordable).max(1),
            receives_each: None,
            read: LONGEST_READ.min(max_message),
        };
        let attr =
            sys::ibv_srq_attr { max_wr: limits.receive_queue as u32, max_sge: 1, srq_limit: 0 };
        let mut attributes = sys::ibv_srq_init_attr { srq_context: null_mut(), attr };
        let (context, domain) = (adapter.context.raw(), adapter.domain.raw());
        // SAFETY: the objects are live, and the caller vouches for the order of dropping.
        let mut create = || unsafe {
            let completions =
                library().ibv_create_cq(context, entries as i32, null_mut(), wakeups.raw(), 0);
            let completions = Owned::new(completions)?;
            let receives = Owned::new(library().ibv_create_srq(domain, &raw mut attributes))?;
            Ok(Self { receives, completions, limits })
        };
        create().map_err(|error| {
            pinning::explain(error, (entries + limits.receive_queue) * ENTRY_BYTES)
        })
    }

    pub fn reserve(&mut self, adapter: &Adapter, entries: usize) -> io::Result<()> {
        let current = self.completions.cqe as usize;
        if entries <= current {
            return Ok(());
        }
        let most = adapter.attributes.max_cqe as usize;
        let larger = (2 * current + 1).min(most).max(entries);
        // SAFETY: the queue is live.
        check(unsafe { library().ibv_resize_cq(self.completions.raw(), larger as i32) }).map_err(
            |error| {
                // Even if the device cannot resize, the locked-memory limit made it necessary.
                let was_limited = larger <= FIRST_COMPLETION_QUEUE.min(most);
                let error =
                    if was_limited { io::Error::from_raw_os_error(libc::ENOMEM) } else { error };
                let error = pinning::explain(error, larger * ENTRY_BYTES);
                io::Error::other(format!(
                    "cannot grow the completion queue past {current}: {error}"
                ))
            },
        )
    }

    /// # Safety
    /// The queue pair is dropped before the queues.
    pub unsafe fn queue_pair(&mut self, adapter: &Adapter) -> io::Result<Owned<sys::ibv_qp>> {
        let mut error = io::ErrorKind::Unsupported.into();
        for inline in INLINE_SIZES.into_iter().filter(|&size| size <= self.limits.inline) {
            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: self.completions.raw(),
                recv_cq: self.completions.raw(),
                srq: self.receives.raw(),
                cap: sys::ibv_qp_cap {
                    max_send_wr: self.limits.send_queue as u32,
                    max_send_sge: 1,
                    max_inline_data: inline as u32,
                    ..Default::default()
                },
                qp_type: sys::IBV_QPT_RC,
                ..Default::default()
            };
            // SAFETY: the objects are live, and the caller vouches for the order of dropping.
            match unsafe {
                Owned::new(library().ibv_create_qp(adapter.domain.raw(), &raw mut attributes))
            } {
                Ok(queue_pair) => {
                    self.limits.inline = inline;
                    return Ok(queue_pair);
                }
                Err(refusal) => error = refusal,
            }
        }
        Err(pinning::explain(error, self.limits.send_queue * (ENTRY_BYTES + MAX_INLINE)))
    }

    /// # Safety
    /// As for `Device::post_receive`.
    #[inline]
    pub unsafe fn post_receive(&self, buffer: u32, into: Local) -> io::Result<()> {
        let mut entry = entry(into);
        let wr_id = RECEIVE << 32 | u64::from(buffer);
        let mut request =
            sys::ibv_recv_wr { wr_id, next: null_mut(), sg_list: &raw mut entry, num_sge: 1 };
        // SAFETY: the queue is live, the request outlives the call, and the caller vouches for the
        // buffer. This is the header's inline `ibv_post_srq_recv`.
        check(unsafe {
            let post = (*self.receives.context).ops.post_srq_recv.expect("the device has SRQs");
            post(self.receives.raw(), &raw mut request, &mut null_mut())
        })
    }

    #[inline]
    pub fn poll(
        &self,
        connection: impl Fn(u32) -> Option<usize>,
        out: &mut VecDeque<Completion>,
    ) -> bool {
        let mut batch = [MaybeUninit::<sys::ibv_wc>::uninit(); POLL_BATCH];
        let entries = poll(&self.completions, &mut batch);
        for entry in entries {
            let entry = entry.as_ptr();
            // SAFETY: the device filled these fields; the length only for a successful receive.
            out.push_back(unsafe {
                let (id, error) = ((*entry).wr_id, failure((*entry).status));
                let done = match id >> 32 {
                    RECEIVE => {
                        let len = if error.is_none() { (*entry).byte_len } else { 0 };
                        Done::Received { buffer: id as u32, len }
                    }
                    SEND => Done::Sent(id as u32),
                    _ => Done::Read,
                };
                Completion { connection: connection((*entry).qp_num), done, error }
            });
        }
        entries.len() == POLL_BATCH
    }

    pub fn arm(&self) {
        request_wake_up(&self.completions);
    }

    pub fn clear_wake_up(&self) {
        clear_wake_up(&self.completions);
    }
}

/// Fills the start of `batch`, and returns that part.
#[inline]
pub fn poll<'a>(
    completions: &Owned<sys::ibv_cq>,
    batch: &'a mut [MaybeUninit<sys::ibv_wc>],
) -> &'a [MaybeUninit<sys::ibv_wc>] {
    // SAFETY: the queue is live, and the device writes no more entries than `batch` has. This is the
    // header's inline `ibv_poll_cq`.
    let count = unsafe {
        let poll = (*completions.context).ops.poll_cq.expect("the device has CQs");
        poll(completions.raw(), batch.len() as i32, batch.as_mut_ptr().cast())
    };
    &batch[..count.max(0) as usize]
}

/// What a completion's status says, unless it is success.
#[inline]
pub fn failure(status: sys::ibv_wc_status) -> Option<&'static str> {
    // SAFETY: the function returns a constant for any number.
    (status != sys::IBV_WC_SUCCESS)
        .then(|| unsafe { sys::constant_text(library().ibv_wc_status_str(status)) })
}

/// Has the queue's channel become readable at the next completion.
pub fn arm(completions: &Owned<sys::ibv_cq>) {
    clear_wake_up(completions);
    request_wake_up(completions);
}

fn clear_wake_up(completions: &Owned<sys::ibv_cq>) {
    let (queue, channel) = (completions.raw(), completions.channel);
    // SAFETY: the objects are live, and the channel serves no other queue.
    unsafe {
        while library().ibv_get_cq_event(channel, &mut null_mut(), &mut null_mut()) == 0 {
            library().ibv_ack_cq_events(queue, 1);
        }
    }
}

fn request_wake_up(completions: &Owned<sys::ibv_cq>) {
    // SAFETY: the queue is live. This is the header's inline `ibv_req_notify_cq`, which fails only on
    // a device that has been removed.
    unsafe {
        (*completions.context).ops.req_notify_cq.expect("the device has CQs")(completions.raw(), 0);
    }
}

#[inline]
fn entry(local: Local) -> sys::ibv_sge {
    sys::ibv_sge { addr: local.span.start as u64, length: local.span.len as u32, lkey: local.key }
}

/// # Safety
/// As for `Device::post`.
#[inline]
pub unsafe fn post(queue_pair: &Owned<sys::ibv_qp>, chain: &[Work]) -> io::Result<()> {
    let mut entries = [MaybeUninit::<sys::ibv_sge>::uninit(); MAX_CHAIN];
    let mut requests = [MaybeUninit::<sys::ibv_send_wr>::uninit(); MAX_CHAIN];
    let mut next = null_mut();
    for ((work, place), request) in chain.iter().zip(&mut entries).zip(&mut requests).rev() {
        let request = request.write(sys::ibv_send_wr { next, num_sge: 1, ..Default::default() });
        match *work {
            Work::Send { from, inline, signal } => {
                request.wr_id = SEND << 32 | u64::from(signal.unwrap_or(0));
                request.opcode = sys::IBV_WR_SEND;
                request.sg_list = place.write(entry(from));
                request.send_flags = if inline { sys::IBV_SEND_INLINE } else { 0 }
                    | signal.map_or(0, |_| sys::IBV_SEND_SIGNALED);
            }
            Work::Read { into, address, key } => {
                request.wr_id = READ << 32;
                request.opcode = sys::IBV_WR_RDMA_READ;
                request.sg_list = place.write(entry(into));
                request.send_flags = sys::IBV_SEND_SIGNALED;
                request.wr.rdma.remote_addr = address;
                request.wr.rdma.rkey = key;
            }
        }
        next = request;
    }
    // SAFETY: the queue pair is live, the list holds only requests written above, and the caller
    // vouches for their memory. This is the header's inline `ibv_post_send`.
    check(unsafe {
        let post = (*queue_pair.context).ops.post_send.expect("the device has queue pairs");
        post(queue_pair.raw(), next, &mut null_mut())
    })
}
