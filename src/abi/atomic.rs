//! `fi_ops_atomic`.

use std::ptr;

use arrayvec::ArrayVec;

use super::{
    call::{self, array, forward, input, status},
    transfer::{Context, Desc, Endpoint, How, In, Out, transmit},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::negotiate::MAX_IOV,
    memory::{
        atomic::{Atomic, Family},
        buffer::Buffer,
    },
    protocol::{
        Action,
        wire::{MAX_INJECT, MAX_SEGMENTS, Segment},
    },
};

pub static OPS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    readwrite: Some(fetch),
    readwritev: Some(fetchv),
    readwritemsg: Some(fetchmsg),
    compwrite: Some(compare),
    compwritev: Some(comparev),
    compwritemsg: Some(comparemsg),
    writevalid: Some(valid::<0>),
    readwritevalid: Some(valid::<FI_FETCH_ATOMIC>),
    compwritevalid: Some(valid::<FI_COMPARE_ATOMIC>),
};

/// An array of `fi_ioc`, and its length.
type Elements = (*const fi_ioc, usize);

/// The local memory of a call, which also gives its family.
#[derive(Clone, Copy)]
enum Local {
    Write { operands: Elements },
    Fetch { operands: Elements, results: Elements },
    Compare { operands: Elements, compared: Elements, results: Elements },
}

/// The peer's memory.
enum Remote<'a> {
    /// As many elements as the local memory has, at an address and under a key.
    At(u64, u64),
    Listed(&'a [fi_rma_ioc]),
}

fn ioc(start: In, count: usize) -> fi_ioc {
    fi_ioc { addr: start.cast_mut(), count }
}

fn one(ioc: &fi_ioc) -> Elements {
    (ptr::from_ref(ioc), 1)
}

/// # Safety
/// The array and the elements that it names are valid until the operation ends.
#[inline]
unsafe fn bytes((pieces, count): Elements, size: usize) -> Result<Buffer> {
    let mut spans = ArrayVec::<_, MAX_IOV>::new();
    // SAFETY: by the contract above.
    for piece in unsafe { array(pieces, count) }? {
        let span = iovec {
            iov_base: piece.addr,
            iov_len: piece.count.checked_mul(size).ok_or(Error::MESSAGE_SIZE)?,
        };
        spans.try_push(span).map_err(|_| Error::INVALID)?;
    }
    // SAFETY: by the contract above.
    unsafe { call::vector(spans.as_ptr(), spans.len()) }
}

/// # Safety
/// `ep` is an open endpoint, and the memory is valid until the operation ends.
unsafe fn post(
    ep: Endpoint,
    local: Local,
    peer: fi_addr_t,
    remote: Remote<'_>,
    (datatype, op): (u32, u32),
    how: How,
) -> Result<()> {
    let (family, operands, compared, results) = match local {
        Local::Write { operands } => (Family::Write, operands, None, None),
        Local::Fetch { operands, results } => (Family::Fetch, operands, None, Some(results)),
        Local::Compare { operands, compared, results } => {
            (Family::Compare, operands, Some(compared), Some(results))
        }
    };
    let atomic = Atomic::new(family, datatype, op).ok_or(Error::NOT_SUPPORTED)?;
    let size = atomic.element_size();
    let read = |elements: Option<Elements>| {
        // SAFETY: by the contract above.
        elements.map_or(Ok(Buffer::EMPTY), |elements| unsafe { bytes(elements, size) })
    };
    let (mut payload, result) = (read(atomic.modifies().then_some(operands))?, read(results)?);

    let mut segments = ArrayVec::<_, MAX_SEGMENTS>::new();
    match remote {
        Remote::At(address, key) => {
            segments.push(Segment { address, len: payload.len().max(result.len()) as u64, key })
        }
        Remote::Listed(pieces) => {
            pieces.iter().try_for_each(|&fi_rma_ioc { addr, count, key }| {
                segments
                    .try_push(Segment {
                        address: addr,
                        len: count.saturating_mul(size) as u64,
                        key,
                    })
                    .map_err(|_| Error::INVALID)
            })?
        }
    }
    if compared.is_some() {
        let compared = read(compared)?;
        payload = (compared.len() == payload.len())
            .then(|| Buffer::joined(&[payload.clone(), compared]))
            .flatten()
            .ok_or(Error::INVALID)?;
    }
    // SAFETY: by the contract above.
    unsafe { transmit(ep, Action::Atomic(atomic), (&payload, &result), peer, &segments, how) }
}

/// # Safety
/// As for `fi_atomicmsg`.
unsafe fn post_message(
    ep: Endpoint,
    msg: *const fi_msg_atomic,
    local: impl FnOnce(Elements) -> Local,
    flags: u64,
) -> Result<()> {
    // SAFETY: by the contract above.
    unsafe {
        let msg = input(msg)?;
        let (remote, how) = (
            Remote::Listed(array(msg.rma_iov, msg.rma_iov_count)?),
            How::flagged(msg.context, flags, msg.data),
        );
        post(ep, local((msg.msg_iov, msg.iov_count)), msg.addr, remote, (msg.datatype, msg.op), how)
    }
}

forward! {
    fn write(ep: Endpoint, buf: In, count: usize, _desc: Desc, peer: fi_addr_t, at: u64, key: u64,
             datatype: u32, op: u32, context: Context) =>
        post(ep, Local::Write { operands: one(&ioc(buf, count)) }, peer, Remote::At(at, key),
             (datatype, op), How::plain(context));
    fn writev(ep: Endpoint, iov: *const fi_ioc, _desc: *mut Desc, count: usize, peer: fi_addr_t,
              at: u64, key: u64, datatype: u32, op: u32, context: Context) =>
        post(ep, Local::Write { operands: (iov, count) }, peer, Remote::At(at, key),
             (datatype, op), How::plain(context));
    fn writemsg(ep: Endpoint, msg: *const fi_msg_atomic, flags: u64) =>
        post_message(ep, msg, |operands| Local::Write { operands }, flags);
    fn inject(ep: Endpoint, buf: In, count: usize, peer: fi_addr_t, at: u64, key: u64,
              datatype: u32, op: u32) =>
        post(ep, Local::Write { operands: one(&ioc(buf, count)) }, peer, Remote::At(at, key),
             (datatype, op), How::inject());

    fn fetch(ep: Endpoint, buf: In, count: usize, _desc: Desc, result: Out, _result_desc: Desc,
             peer: fi_addr_t, at: u64, key: u64, datatype: u32, op: u32, context: Context) => {
        let [operands, results] = [ioc(buf, count), ioc(result, count)];
        let local = Local::Fetch { operands: one(&operands), results: one(&results) };
        post(ep, local, peer, Remote::At(at, key), (datatype, op), How::plain(context))
    };
    fn fetchv(ep: Endpoint, iov: *const fi_ioc, _desc: *mut Desc, count: usize,
              results: *mut fi_ioc, _result_desc: *mut Desc, result_count: usize,
              peer: fi_addr_t, at: u64, key: u64, datatype: u32, op: u32, context: Context) => {
        let local = Local::Fetch { operands: (iov, count), results: (results, result_count) };
        post(ep, local, peer, Remote::At(at, key), (datatype, op), How::plain(context))
    };
    fn fetchmsg(ep: Endpoint, msg: *const fi_msg_atomic, results: *mut fi_ioc,
                _result_desc: *mut Desc, result_count: usize, flags: u64) => {
        let results = (results.cast_const(), result_count);
        post_message(ep, msg, |operands| Local::Fetch { operands, results }, flags)
    };

    fn compare(ep: Endpoint, buf: In, count: usize, _desc: Desc, compared: In, _compared_desc: Desc,
               result: Out, _result_desc: Desc, peer: fi_addr_t, at: u64, key: u64, datatype: u32,
               op: u32, context: Context) => {
        let pieces = [buf, compared, result].map(|start| ioc(start, count));
        let [operands, compared, results] = pieces.each_ref().map(one);
        let local = Local::Compare { operands, compared, results };
        post(ep, local, peer, Remote::At(at, key), (datatype, op), How::plain(context))
    };
    fn comparev(ep: Endpoint, iov: *const fi_ioc, _desc: *mut Desc, count: usize,
                compared: *const fi_ioc, _compared_desc: *mut Desc, compared_count: usize,
                results: *mut fi_ioc, _result_desc: *mut Desc, result_count: usize,
                peer: fi_addr_t, at: u64, key: u64, datatype: u32, op: u32, context: Context) => {
        let (compared, results) = ((compared, compared_count), (results.cast_const(), result_count));
        let local = Local::Compare { operands: (iov, count), compared, results };
        post(ep, local, peer, Remote::At(at, key), (datatype, op), How::plain(context))
    };
    fn comparemsg(ep: Endpoint, msg: *const fi_msg_atomic,
                  compared: *const fi_ioc, _compared_desc: *mut Desc, compared_count: usize,
                  results: *mut fi_ioc, _result_desc: *mut Desc, result_count: usize, flags: u64) => {
        let (compared, results) = ((compared, compared_count), (results.cast_const(), result_count));
        post_message(ep, msg, |operands| Local::Compare { operands, compared, results }, flags)
    };
}

/// The most elements in one operation, and their size. `flags` give the family.
fn limits(datatype: u32, op: u32, flags: u64) -> Result<fi_atomic_attr> {
    let family = match flags {
        0 => Family::Write,
        FI_FETCH_ATOMIC => Family::Fetch,
        FI_COMPARE_ATOMIC => Family::Compare,
        _ if flags & FI_TAGGED != 0 => return Err(Error::NOT_SUPPORTED),
        _ => return Err(Error::BAD_FLAGS),
    };
    let size = Atomic::new(family, datatype, op).ok_or(Error::NOT_SUPPORTED)?.element_size();
    Ok(fi_atomic_attr { count: MAX_INJECT / size, size })
}

unsafe extern "C" fn valid<const FLAGS: u64>(
    _: Endpoint,
    datatype: u32,
    op: u32,
    count: *mut usize,
) -> i32 {
    // SAFETY: the arguments are as `fi_atomicvalid` requires.
    status(|| Ok(*unsafe { call::output(count) }? = limits(datatype, op, FLAGS)?.count))
}

pub unsafe extern "C" fn query(
    _: *mut fid_domain,
    datatype: u32,
    op: u32,
    attr: *mut fi_atomic_attr,
    flags: u64,
) -> i32 {
    // SAFETY: the arguments are as `fi_query_atomic` requires.
    status(|| Ok(*unsafe { call::output(attr) }? = limits(datatype, op, flags)?))
}
