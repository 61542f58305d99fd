//! `fi_ops_rma`.

use super::{
    call::{array, buffer, forward, input, vector},
    transfer::{Context, Desc, Endpoint, How, In, Out, transmit},
};
use crate::{
    base::{
        error::Result,
        sys::{fi_addr_t, fi_msg_rma, fi_ops_rma, iovec},
    },
    memory::buffer::Buffer,
    protocol::{
        Action::{self, Read, Write},
        wire::Segment,
    },
};

pub static OPS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    writedata: Some(writedata),
    injectdata: Some(injectdata),
};

/// # Safety
/// `ep` is an open endpoint.
unsafe fn access(
    ep: Endpoint,
    action: Action,
    local: &Buffer,
    peer: fi_addr_t,
    segments: &[Segment],
    how: How,
) -> Result<()> {
    // SAFETY: by the contract above.
    unsafe {
        match action {
            Read => transmit(ep, Read, (&Buffer::EMPTY, local), peer, segments, how),
            _ => transmit(ep, Write, (local, &Buffer::EMPTY), peer, segments, how),
        }
    }
}

/// # Safety
/// `ep` is an open endpoint.
unsafe fn access_range(
    ep: Endpoint,
    action: Action,
    local: Buffer,
    (peer, address, key): (fi_addr_t, u64, u64),
    how: How,
) -> Result<()> {
    // SAFETY: by the contract above.
    unsafe {
        access(ep, action, &local, peer, &[Segment { address, len: local.len() as u64, key }], how)
    }
}

/// # Safety
/// As for `fi_readmsg` and `fi_writemsg`.
pub unsafe fn access_message(
    ep: Endpoint,
    action: Action,
    msg: *const fi_msg_rma,
    flags: u64,
) -> Result<()> {
    // SAFETY: by the contract above; a segment is laid out as an `fi_rma_iov`.
    unsafe {
        let msg = input(msg)?;
        let (local, segments) =
            (vector(msg.msg_iov, msg.iov_count)?, array(msg.rma_iov.cast(), msg.rma_iov_count)?);
        access(ep, action, &local, msg.addr, segments, How::flagged(msg.context, flags, msg.data))
    }
}

forward! {
    fn read(ep: Endpoint, buf: Out, len: usize, _desc: Desc, peer: fi_addr_t, at: u64, key: u64,
            context: Context) =>
        access_range(ep, Read, buffer(buf, len)?, (peer, at, key), How::plain(context));
    fn readv(ep: Endpoint, iov: *const iovec, _desc: *mut Desc, count: usize, peer: fi_addr_t,
             at: u64, key: u64, context: Context) =>
        access_range(ep, Read, vector(iov, count)?, (peer, at, key), How::plain(context));
    fn readmsg(ep: Endpoint, msg: *const fi_msg_rma, flags: u64) =>
        access_message(ep, Read, msg, flags);

    fn write(ep: Endpoint, buf: In, len: usize, _desc: Desc, peer: fi_addr_t, at: u64, key: u64,
             context: Context) =>
        access_range(ep, Write, buffer(buf, len)?, (peer, at, key), How::plain(context));
    fn writedata(ep: Endpoint, buf: In, len: usize, _desc: Desc, data: u64, peer: fi_addr_t,
                 at: u64, key: u64, context: Context) =>
        access_range(ep, Write, buffer(buf, len)?, (peer, at, key), How::plain(context).with_data(data));
    fn writev(ep: Endpoint, iov: *const iovec, _desc: *mut Desc, count: usize, peer: fi_addr_t,
              at: u64, key: u64, context: Context) =>
        access_range(ep, Write, vector(iov, count)?, (peer, at, key), How::plain(context));
    fn writemsg(ep: Endpoint, msg: *const fi_msg_rma, flags: u64) =>
        access_message(ep, Write, msg, flags);
    fn inject(ep: Endpoint, buf: In, len: usize, peer: fi_addr_t, at: u64, key: u64) =>
        access_range(ep, Write, buffer(buf, len)?, (peer, at, key), How::inject());
    fn injectdata(ep: Endpoint, buf: In, len: usize, data: u64, peer: fi_addr_t, at: u64, key: u64) =>
        access_range(ep, Write, buffer(buf, len)?, (peer, at, key), How::inject().with_data(data));
}
