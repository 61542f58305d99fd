//! `fi_ops_cm`, for endpoints.

use std::ffi::c_void;

use super::{
    call::{self, missing1, missing4, status},
    collective, datagram,
    endpoint::{Ep, Role},
    handle::Handle,
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    session::Name,
};

pub static OPS: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: Some(set_name),
    getname: Some(get_name),
    getpeer: Some(get_peer),
    connect: Some(connect),
    listen: Some(missing1),
    accept: Some(accept),
    reject: Some(missing4),
    shutdown: Some(shut_down),
    join: Some(join),
};

/// # Safety
/// `name` is null or has `len` bytes.
pub unsafe fn sized_name(name: *const c_void, len: usize) -> Result<Name> {
    // SAFETY: by the contract above.
    Name::decode(unsafe { call::array(name.cast(), len) }?).ok_or(Error::INVALID)
}

unsafe extern "C" fn set_name(fid: *mut fid, name: *mut c_void, len: usize) -> i32 {
    // SAFETY: the arguments are as `fi_setname` requires.
    status(|| unsafe { Handle::<Ep>::of(fid).endpoint()?.set_name(&sized_name(name, len)?) })
}

unsafe extern "C" fn get_name(fid: *mut fid, to: *mut c_void, len: *mut usize) -> i32 {
    // SAFETY: the arguments are as `fi_getname` requires.
    status(|| unsafe { call::give(&Handle::<Ep>::of(fid).endpoint()?.name().encode(), to, len) })
}

unsafe extern "C" fn get_peer(ep: *mut fid_ep, to: *mut c_void, len: *mut usize) -> i32 {
    // SAFETY: the arguments are as `fi_getpeer` requires.
    status(|| unsafe {
        call::give(&Handle::<Ep>::of(ep).endpoint()?.peer_name()?.encode(), to, len)
    })
}

unsafe extern "C" fn connect(
    ep: *mut fid_ep,
    name: *const c_void,
    data: *const c_void,
    len: usize,
) -> i32 {
    // SAFETY: the arguments are as `fi_connect` requires.
    status(|| unsafe {
        let name = (!name.is_null()).then(|| call::name(name)).transpose()?;
        Handle::<Ep>::of(ep).endpoint()?.connect(name, call::array(data.cast(), len)?)
    })
}

unsafe extern "C" fn accept(ep: *mut fid_ep, data: *const c_void, len: usize) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_accept` requires.
        let (ep, data) = unsafe { (Handle::<Ep>::of(ep), call::array(data.cast(), len)?) };
        let Role::Plain(endpoint, Some(adopted)) = &*ep.role else { return Err(Error::BAD_STATE) };
        endpoint.accept(adopted.request(), data)
    })
}

unsafe extern "C" fn join(
    ep: *mut fid_ep,
    address: *const c_void,
    flags: u64,
    out: *mut *mut fid_mc,
    context: *mut c_void,
) -> i32 {
    let join = if flags & FI_COLLECTIVE != 0 { collective::join } else { datagram::join };
    // SAFETY: the arguments are as `fi_join` requires.
    unsafe { join(ep, address, flags, out, context) }
}

unsafe extern "C" fn shut_down(ep: *mut fid_ep, _: u64) -> i32 {
    // SAFETY: the arguments are as `fi_shutdown` requires.
    status(|| unsafe { Handle::<Ep>::of(ep) }.endpoint()?.shut_down())
}
