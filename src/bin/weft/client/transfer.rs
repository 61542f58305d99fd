//! Data transfers and their completions. Everything here is on the measured path.
//!
//! Each `try_*` call gives `false` when the provider has no room: poll, and try again.

use std::{cell::UnsafeCell, ffi::c_void, mem::MaybeUninit};

use anyhow::{Result, ensure};
use weft_fi::base::sys;

use super::{Address, Endpoint, Span, Window, WrongData, object::failure};

/// Tagged receives ignore these bits, as an MPI's ignore its protocol bits.
const IGNORED_TAG_BITS: u64 = 3 << 32;
const COMPLETIONS_PER_POLL: usize = 64;

/// The other end of a message, and its tag if it has one.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub peer: Address,
    pub tag: Option<u64>,
}

/// The context of one operation.
#[derive(Default)]
#[repr(C)]
struct Slot {
    provider_scratch: sys::fi_context2,
    pending: bool,
    len: usize,
}

pub(super) struct Slots(Box<[UnsafeCell<Slot>]>);

impl Slots {
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| UnsafeCell::default()).collect())
    }
}

#[inline(always)]
fn accepted(function: &str, code: isize) -> Result<bool> {
    match code {
        0.. => Ok(true),
        _ if code == -(sys::FI_EAGAIN as isize) => Ok(false),
        _ => Err(failure(function, -code as i32)),
    }
}

impl Endpoint {
    /// Whether the operation in `slot` has yet to complete.
    #[inline(always)]
    pub fn is_pending(&self, slot: usize) -> bool {
        // SAFETY: providers write to the scratch field only.
        unsafe { (*self.slots.0[slot].get()).pending }
    }

    /// Fails with [`WrongData`] unless the last receive in `slot` placed `expected` bytes.
    #[inline(always)]
    pub fn check_length(&self, slot: usize, expected: usize) -> Result<()> {
        // SAFETY: providers write to the scratch field only.
        let len = unsafe { (*self.slots.0[slot].get()).len };
        ensure!(len == expected, WrongData(format!("{len} B arrived in place of {expected} B")));
        Ok(())
    }

    /// Hands `slot` to `post` as its context, and marks it pending if the provider takes it.
    #[inline(always)]
    fn post(
        &self,
        function: &str,
        slot: usize,
        post: impl FnOnce(*mut c_void) -> isize,
    ) -> Result<bool> {
        assert!(!self.is_pending(slot));
        let slot = self.slots.0[slot].get();
        let taken = accepted(function, post(slot.cast()))?;
        // SAFETY: providers write to the scratch field only.
        unsafe { (*slot).pending = taken };
        Ok(taken)
    }

    #[inline(always)]
    fn buffer(&self, span: Span) -> (*mut sys::fid_ep, *mut c_void, *mut c_void) {
        (self.object.raw(), self.memory.at(span).cast(), self.descriptor)
    }

    #[inline(always)]
    pub fn try_receive(&mut self, slot: usize, span: Span, from: Envelope) -> Result<bool> {
        let ((ep, start, desc), len, peer) = (self.buffer(span), span.len, from.peer);
        // SAFETY: the memory and the context outlive the endpoint.
        self.post("fi_recv", slot, |context| unsafe {
            match from.tag {
                Some(tag) => {
                    call!(ep, tagged.recv(start, len, desc, peer, tag, IGNORED_TAG_BITS, context))
                }
                None => call!(ep, msg.recv(start, len, desc, peer, context)),
            }
        })
    }

    #[inline(always)]
    pub fn try_send(&mut self, slot: usize, span: Span, to: Envelope) -> Result<bool> {
        let (ep, start, desc) = self.buffer(span);
        // SAFETY: the memory and the context outlive the endpoint.
        self.post("fi_send", slot, |context| unsafe {
            match to.tag {
                Some(tag) => call!(ep, tagged.send(start, span.len, desc, to.peer, tag, context)),
                None => call!(ep, msg.send(start, span.len, desc, to.peer, context)),
            }
        })
    }

    #[inline(always)]
    pub fn try_inject(&mut self, span: Span, to: Envelope) -> Result<bool> {
        assert!(span.len <= self.inject_size());
        let (ep, start, _) = self.buffer(span);
        // SAFETY: the span is within the memory and the inject size.
        accepted("fi_inject", unsafe {
            match to.tag {
                Some(tag) => call!(ep, tagged.inject(start, span.len, to.peer, tag)),
                None => call!(ep, msg.inject(start, span.len, to.peer)),
            }
        })
    }

    #[inline(always)]
    pub fn try_read(&mut self, slot: usize, span: Span, from: Remote) -> Result<bool> {
        let ((ep, start, desc), Remote { peer, address, key }) = (self.buffer(span), from);
        // SAFETY: the memory and the context outlive the endpoint.
        self.post("fi_read", slot, |context| unsafe {
            call!(ep, rma.read(start, span.len, desc, peer, address, key, context))
        })
    }

    #[inline(always)]
    pub fn try_write(&mut self, slot: usize, span: Span, to: Remote) -> Result<bool> {
        let ((ep, start, desc), Remote { peer, address, key }) = (self.buffer(span), to);
        // SAFETY: the memory and the context outlive the endpoint.
        self.post("fi_write", slot, |context| unsafe {
            call!(ep, rma.write(start, span.len, desc, peer, address, key, context))
        })
    }

    /// A write that completes only once the data is in place, whatever the endpoint's default.
    pub fn try_write_delivered(&mut self, slot: usize, span: Span, to: Remote) -> Result<bool> {
        let (ep, start, mut desc) = self.buffer(span);
        let local = sys::iovec { iov_base: start, iov_len: span.len };
        let remote = sys::fi_rma_iov { addr: to.address, len: span.len, key: to.key };
        self.post("fi_writemsg", slot, |context| {
            let message = sys::fi_msg_rma {
                msg_iov: &local,
                desc: &mut desc,
                iov_count: 1,
                addr: to.peer,
                rma_iov: &remote,
                rma_iov_count: 1,
                context,
                data: 0,
            };
            let flags = sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE;
            // SAFETY: the memory and the context outlive the endpoint; the rest is copied.
            unsafe { call!(ep, rma.writemsg(&message, flags)) }
        })
    }

    #[inline(always)]
    pub fn try_inject_write(&mut self, span: Span, to: Remote) -> Result<bool> {
        assert!(span.len <= self.inject_size());
        let (ep, start, _) = self.buffer(span);
        // SAFETY: the span is within the memory and the inject size.
        accepted("fi_inject_write", unsafe {
            call!(ep, rma.inject(start, span.len, to.peer, to.address, to.key))
        })
    }

    /// Adds the 64-bit word at offset `addend` to `to`, and stores the old value at `result`.
    #[inline(always)]
    pub fn try_fetch_add(
        &mut self,
        slot: usize,
        [addend, result]: [usize; 2],
        to: Remote,
    ) -> Result<bool> {
        let (ep, addend, desc) = self.buffer(Span { offset: addend, len: 8 });
        let (_, old, _) = self.buffer(Span { offset: result, len: 8 });
        let (Remote { peer, address, key }, word, sum) = (to, sys::FI_UINT64, sys::FI_SUM);
        // SAFETY: the memory and the context outlive the endpoint.
        self.post("fi_fetch_atomic", slot, |context| unsafe {
            call!(
                ep,
                atomic
                    .readwrite(addend, 1, desc, old, desc, peer, address, key, word, sum, context)
            )
        })
    }

    /// Makes progress, and tells whether anything completed.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<bool> {
        let mut entries = [MaybeUninit::<sys::fi_cq_tagged_entry>::uninit(); COMPLETIONS_PER_POLL];
        // SAFETY: the queue has this format, and the count is that of the array.
        let count = unsafe {
            call!(self.queue.raw(), ops.read(entries.as_mut_ptr().cast(), COMPLETIONS_PER_POLL))
        };
        if count == -(sys::FI_EAVAIL as isize) {
            return Err(self.failed_operation());
        }
        if !accepted("fi_cq_read", count)? {
            return Ok(false);
        }
        for entry in entries[..count as usize].iter().map(MaybeUninit::as_ptr) {
            // SAFETY: the provider wrote these fields, and a context is always one of our slots.
            unsafe {
                let slot = (*entry).op_context.cast::<Slot>();
                ensure!(!slot.is_null(), "a completion came with no context");
                (*slot).pending = false;
                (*slot).len = (*entry).len;
            }
        }
        Ok(count > 0)
    }

    #[cold]
    fn failed_operation(&mut self) -> anyhow::Error {
        let mut entry = sys::fi_cq_err_entry::default();
        // SAFETY: the entry has the layout of the API version that was asked for.
        unsafe { call!(self.queue.raw(), ops.readerr(&mut entry, 0)) };
        failure("an operation failed", entry.err)
    }

    /// Polls until the operation in `slot`, if any, has completed.
    #[inline(always)]
    pub fn wait(&mut self, slot: usize) -> Result<()> {
        while self.is_pending(slot) {
            self.poll()?;
        }
        Ok(())
    }

    /// Polls until the provider takes the operation that `attempt` posts.
    #[inline(always)]
    pub fn insist(&mut self, attempt: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        while !attempt(self)? {
            self.poll()?;
        }
        Ok(())
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy)]
pub struct Remote {
    peer: Address,
    address: u64,
    key: u64,
}

impl Window {
    /// The place `offset` bytes into this window of `peer`.
    pub fn at(self, peer: Address, offset: usize) -> Remote {
        Remote { peer, address: self.base + offset as u64, key: self.key }
    }
}
