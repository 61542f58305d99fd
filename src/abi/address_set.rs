//! `fid_av_set`.

use std::ffi::c_void;

use super::{
    address_vector::Av,
    call::{self, status},
    handle::{Handle, object, table},
};
use crate::{
    base::{error::Error, sys::*},
    fabric::collective::{AddressSet, NO_GROUP},
};

pub struct Set(pub AddressSet);

object!(Set: fid_av_set);

/// Declares entry points that change one set by another.
macro_rules! combinations {
    ($($name:ident)*) => {$(
        unsafe extern "C" fn $name(set: *mut fid_av_set, other: *const fid_av_set) -> i32 {
            // SAFETY: the arguments are as `fi_av_set_union` requires.
            status(|| unsafe { Handle::<Set>::of(set).0.$name(&Handle::<Set>::checked(other)?.0) })
        }
    )*};
}

combinations!(unite intersect subtract);

static OPS: fi_ops_av_set = fi_ops_av_set {
    size: size_of::<fi_ops_av_set>(),
    set_union: Some(unite),
    intersect: Some(intersect),
    diff: Some(subtract),
    insert: Some(insert),
    remove: Some(remove),
    addr: Some(address),
};

pub unsafe extern "C" fn open(
    av: *mut fid_av,
    attr: *mut fi_av_set_attr,
    out: *mut *mut fid_av_set,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_av_set` requires.
        let (av, attr, out) =
            unsafe { (Handle::<Av>::of(av), call::input(attr)?, call::output(out)?) };
        let fi_av_set_attr { start_addr: start, end_addr: end, stride, flags, .. } = *attr;
        let set = match (start, end) {
            _ if attr.comm_key_size > 0 => return Err(Error::NOT_IMPLEMENTED),
            _ if flags & FI_UNIVERSE != 0 => AddressSet::open(&av.av, |_| true),
            (FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL) => AddressSet::open(&av.av, |_| false),
            _ if start > end || end == FI_ADDR_NOTAVAIL || stride == 0 => {
                return Err(Error::INVALID);
            }
            _ => AddressSet::open(&av.av, |address| {
                (start..=end).contains(&address) && (address - start).is_multiple_of(stride)
            }),
        };
        let wrap = |fid| fid_av_set { fid, ops: table(&OPS) };
        Ok(*out = Handle::create(Set(set), (FI_CLASS_AV_SET, context), vec![av.hold()], wrap))
    })
}

unsafe extern "C" fn insert(set: *mut fid_av_set, address: fi_addr_t) -> i32 {
    // SAFETY: the arguments are as `fi_av_set_insert` requires.
    status(|| unsafe { Handle::<Set>::of(set) }.0.insert(address))
}

unsafe extern "C" fn remove(set: *mut fid_av_set, address: fi_addr_t) -> i32 {
    // SAFETY: the arguments are as `fi_av_set_remove` requires.
    status(|| unsafe { Handle::<Set>::of(set) }.0.remove(address))
}

/// A set's address serves only as an argument of `fi_join_collective`, which has no need of it.
unsafe extern "C" fn address(_: *mut fid_av_set, out: *mut fi_addr_t) -> i32 {
    // SAFETY: the arguments are as `fi_av_set_addr` requires.
    status(|| Ok(*unsafe { call::output(out) }? = NO_GROUP))
}
