//! What the tables of data transfers share.

use std::ffi::c_void;

use super::{endpoint::Ep, handle::Handle, trigger};
use crate::{
    base::{error::Result, sys::*},
    fabric::post::{INJECT_CALL, Receive, Transmit},
    memory::buffer::Buffer,
    os::cpu::out_of_line,
    protocol::{Action, wire::Segment},
};

/// An endpoint argument.
pub type Endpoint = *mut fid_ep;
/// A buffer that is read.
pub type In = *const c_void;
/// A buffer that is filled.
pub type Out = *mut c_void;
/// A local buffer's descriptor, or an array of them. weft needs none.
pub type Desc = *mut c_void;
/// The application's context.
pub type Context = *mut c_void;

/// How a call differs from its siblings, apart from its memory.
#[derive(Clone, Copy)]
pub struct How {
    context: Context,
    flags: u64,
    data: u64,
    has_default_flags: bool,
}

impl How {
    /// A call that goes by the endpoint's default flags.
    #[inline(always)]
    pub fn plain(context: Context) -> Self {
        Self { context, flags: 0, data: 0, has_default_flags: true }
    }

    /// One of the inject calls.
    #[inline(always)]
    pub fn inject() -> Self {
        Self {
            context: std::ptr::null_mut(),
            flags: FI_INJECT | INJECT_CALL,
            data: 0,
            has_default_flags: false,
        }
    }

    /// One of the calls that take a message struct and flags.
    #[inline(always)]
    pub fn flagged(context: Context, flags: u64, data: u64) -> Self {
        Self { context, flags: flags & !INJECT_CALL, data, has_default_flags: false }
    }

    /// The same, with remote CQ data.
    #[inline(always)]
    pub fn with_data(self, data: u64) -> Self {
        Self { flags: self.flags | FI_REMOTE_CQ_DATA, data, ..self }
    }
}

/// # Safety
/// `ep` is an open endpoint.
#[inline(always)]
pub unsafe fn transmit(
    ep: Endpoint,
    action: Action,
    (payload, result): (&Buffer, &Buffer),
    address: fi_addr_t,
    segments: &[Segment],
    how: How,
) -> Result<()> {
    // SAFETY: by the contract above.
    let ep = unsafe { Handle::<Ep>::of(ep) };
    let flags = how.flags | if how.has_default_flags { ep.tx_flags() } else { 0 };
    let transmit = Transmit {
        action,
        payload,
        result,
        segments,
        address,
        data: how.data,
        context: how.context as usize,
        flags,
    };
    if flags & FI_TRIGGER != 0 {
        // SAFETY: with that flag, the application vouches for the context.
        return out_of_line(move || unsafe { trigger::transmit(ep, transmit) });
    }
    ep.context.transmit(transmit)
}

/// # Safety
/// `ep` is an open endpoint.
#[inline(always)]
pub unsafe fn send(
    ep: Endpoint,
    payload: Buffer,
    address: fi_addr_t,
    tag: Option<u64>,
    how: How,
) -> Result<()> {
    // SAFETY: by the contract above.
    unsafe { transmit(ep, Action::Send(tag), (&payload, &Buffer::EMPTY), address, &[], how) }
}

/// # Safety
/// `ep` is an open endpoint.
#[inline(always)]
pub unsafe fn receive(
    ep: Endpoint,
    buffer: Buffer,
    address: fi_addr_t,
    tag: Option<(u64, u64)>,
    how: How,
) -> Result<()> {
    // SAFETY: by the contract above.
    let ep = unsafe { Handle::<Ep>::of(ep) };
    // As a default, multi-receive is for untagged receives only.
    let defaults = ep.rx_flags() & if tag.is_some() { !FI_MULTI_RECV } else { u64::MAX };
    let flags = if how.has_default_flags { defaults } else { how.flags };
    let receive = Receive { buffer: &buffer, address, tag, context: how.context as usize, flags };
    if flags & FI_TRIGGER != 0 {
        // SAFETY: with that flag, the application vouches for the context.
        return out_of_line(move || unsafe { trigger::receive(ep, receive) });
    }
    ep.context.receive(receive)
}
