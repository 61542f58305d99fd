//! `fi_ops_collective`, and the handles of collective groups.

use std::ffi::c_void;

use super::{
    address_set::Set,
    call::{self, buffer, forward, missing6, status},
    endpoint::Ep,
    handle::{Handle, object},
    transfer::{Context, Desc, Endpoint, In, Out},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::{
        collective::{Call, Group, Kind},
        negotiate::TX_OP_FLAGS,
    },
    memory::atomic::{Atomic, Family},
    protocol::wire::MAX_MESSAGE,
};

/// The flags that a collective may have. A broadcast may name its direction, which its root implies.
const FLAGS: u64 = TX_OP_FLAGS & !FI_TRIGGER | FI_MORE | FI_SEND | FI_RECV | FI_COLLECTIVE;
/// Only memory limits the members of a group.
const MAX_MEMBERS: usize = 1 << 24;

pub static OPS: fi_ops_collective = fi_ops_collective {
    size: size_of::<fi_ops_collective>(),
    barrier: Some(barrier),
    broadcast: Some(broadcast),
    alltoall: Some(all_to_all),
    allreduce: Some(all_reduce),
    allgather: Some(all_gather),
    reduce_scatter: Some(reduce_scatter),
    reduce: Some(reduce),
    scatter: Some(scatter),
    gather: Some(gather),
    // No function of libfabric calls this slot.
    msg: Some(missing6),
    barrier2: Some(flagged_barrier),
};

object!(Group: fid_mc);

/// `fi_join_collective`. The set alone says who the members are.
pub unsafe extern "C" fn join(
    ep: Endpoint,
    address: *const c_void,
    _: u64,
    out: *mut *mut fid_mc,
    context: Context,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_join_collective` requires.
        let (ep, set, out) = unsafe {
            let set = call::input(address.cast::<fi_collective_addr>())?.set;
            (Handle::<Ep>::of(ep), Handle::<Set>::checked(set)?, call::output(out)?)
        };
        let group = Group::open(ep.endpoint()?, &set.0)?;
        let fi_addr = group.address;
        let wrap = |fid| fid_mc { fid, fi_addr };
        *out = Handle::create(group, (FI_CLASS_MC, context), vec![ep.hold()], wrap);
        // SAFETY: it was just made.
        let handle = unsafe { Handle::<Group>::of(*out) };
        Ok(handle.join(handle.subject()))
    })
}

fn reduction(datatype: u32, op: u32) -> Result<Atomic> {
    let atomic = Atomic::new(Family::Write, datatype, op);
    atomic.filter(|_| op != FI_ATOMIC_WRITE).ok_or(Error::NOT_SUPPORTED)
}

fn element_size(datatype: u32) -> Result<usize> {
    reduction(datatype, FI_SUM).map(Atomic::element_size)
}

/// # Safety
/// `ep` is an open endpoint. The buffers hold what this member gives and gets, until the end.
unsafe fn post(
    (ep, group): (Endpoint, fi_addr_t),
    kind: Kind<fi_addr_t>,
    (input, result): (In, Out),
    (count, datatype): (usize, u32),
    (flags, context): (u64, Context),
) -> Result<()> {
    // SAFETY: by the contract above.
    let ep = unsafe { Handle::<Ep>::of(ep) };
    let flags = flags | ep.tx_flags();
    if flags & !FLAGS != 0 {
        return Err(Error::BAD_FLAGS);
    }
    let len = count.saturating_mul(element_size(datatype)?);
    let call = Call { kind, group, len, context: context as usize, flags };
    ep.endpoint()?.post_collective(call, |[input_len, result_len]| {
        // SAFETY: by the contract above.
        unsafe { Ok([buffer(input, input_len)?, buffer(result, result_len)?]) }
    })
}

const NO_BUFFERS: (In, Out) = (std::ptr::null(), std::ptr::null_mut());

forward! {
    fn barrier(ep: Endpoint, group: fi_addr_t, context: Context) =>
        post((ep, group), Kind::Barrier, NO_BUFFERS, (0, FI_UINT8), (0, context));
    fn flagged_barrier(ep: Endpoint, group: fi_addr_t, flags: u64, context: Context) =>
        post((ep, group), Kind::Barrier, NO_BUFFERS, (0, FI_UINT8), (flags, context));
    fn broadcast(ep: Endpoint, buf: Out, count: usize, _desc: Desc, group: fi_addr_t,
                 root: fi_addr_t, datatype: u32, flags: u64, context: Context) =>
        post((ep, group), Kind::Broadcast(root), (buf, buf), (count, datatype), (flags, context));

    fn scatter(ep: Endpoint, buf: In, count: usize, _desc: Desc, result: Out, _result_desc: Desc,
               group: fi_addr_t, root: fi_addr_t, datatype: u32, flags: u64, context: Context) =>
        post((ep, group), Kind::Scatter(root), (buf, result), (count, datatype), (flags, context));
    fn gather(ep: Endpoint, buf: In, count: usize, _desc: Desc, result: Out, _result_desc: Desc,
              group: fi_addr_t, root: fi_addr_t, datatype: u32, flags: u64, context: Context) =>
        post((ep, group), Kind::Gather(root), (buf, result), (count, datatype), (flags, context));
    fn all_gather(ep: Endpoint, buf: In, count: usize, _desc: Desc, result: Out, _result_desc: Desc,
                  group: fi_addr_t, datatype: u32, flags: u64, context: Context) =>
        post((ep, group), Kind::AllGather, (buf, result), (count, datatype), (flags, context));
    fn all_to_all(ep: Endpoint, buf: In, count: usize, _desc: Desc, result: Out, _result_desc: Desc,
                  group: fi_addr_t, datatype: u32, flags: u64, context: Context) =>
        post((ep, group), Kind::AllToAll, (buf, result), (count, datatype), (flags, context));

    fn reduce(ep: Endpoint, buf: In, count: usize, _desc: Desc, result: Out, _result_desc: Desc,
              group: fi_addr_t, root: fi_addr_t, datatype: u32, op: u32, flags: u64,
              context: Context) =>
        post((ep, group), Kind::Reduce(root, reduction(datatype, op)?), (buf, result),
             (count, datatype), (flags, context));
    fn all_reduce(ep: Endpoint, buf: In, count: usize, _desc: Desc, result: Out, _result_desc: Desc,
                  group: fi_addr_t, datatype: u32, op: u32, flags: u64, context: Context) =>
        post((ep, group), Kind::AllReduce(reduction(datatype, op)?), (buf, result),
             (count, datatype), (flags, context));
    fn reduce_scatter(ep: Endpoint, buf: In, count: usize, _desc: Desc, result: Out,
                      _result_desc: Desc, group: fi_addr_t, datatype: u32, op: u32, flags: u64,
                      context: Context) =>
        post((ep, group), Kind::ReduceScatter(reduction(datatype, op)?), (buf, result),
             (count, datatype), (flags, context));
}

pub unsafe extern "C" fn query(
    _: *mut fid_domain,
    kind: fi_collective_op,
    attr: *mut fi_collective_attr,
    flags: u64,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_query_collective` requires.
        let attr = unsafe { call::output(attr) }?;
        if attr.mode != 0 || flags != 0 {
            return Err(Error::INVALID);
        }
        let size = match kind {
            FI_BARRIER => 0,
            FI_BROADCAST | FI_SCATTER | FI_GATHER | FI_ALLGATHER | FI_ALLTOALL => {
                element_size(attr.datatype)?
            }
            FI_REDUCE | FI_ALLREDUCE | FI_REDUCE_SCATTER => {
                reduction(attr.datatype, attr.op)?.element_size()
            }
            _ => return Err(Error::NOT_IMPLEMENTED),
        };
        let count = MAX_MESSAGE.checked_div(size).unwrap_or(0);
        Ok((attr.datatype_attr, attr.max_members) = (fi_atomic_attr { count, size }, MAX_MEMBERS))
    })
}
