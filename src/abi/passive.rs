//! `fid_pep`, and the handles of connection requests.

use std::{
    ffi::c_void,
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    call::{self, missing2, missing3, missing4, missing5, status},
    connection::sized_name,
    endpoint,
    event_queue::Eq,
    fabric::Fabric,
    handle::{Handle, close, object, table},
    info, provider,
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::{
        info::Info,
        negotiate::NAME,
        passive::{PassiveEndpoint, Request},
    },
};

pub struct Pep(pub PassiveEndpoint);

object!(Pep: fid_pep, bind: bind, control: control);

static CM_OPS: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: Some(set_name),
    getname: Some(get_name),
    getpeer: Some(missing3),
    connect: Some(missing4),
    listen: Some(listen),
    accept: Some(missing3),
    reject: Some(reject),
    shutdown: Some(missing2),
    join: Some(missing5),
};

/// What `fi_info.handle` points to. It is freed by the endpoint that adopts it, or else by a rejection.
pub struct RequestHandle {
    request: Arc<Request>,
    is_adopted: AtomicBool,
}

object!(RequestHandle: fid);

/// An endpoint's ownership of a [`RequestHandle`].
pub struct Adopted(usize);

impl Adopted {
    /// # Safety
    /// `handle` is null or some open handle.
    pub unsafe fn take(handle: *mut fid) -> Option<Self> {
        // SAFETY: by the contract above.
        let request = unsafe { Handle::<RequestHandle>::checked(handle) }.ok()?;
        (!request.is_adopted.swap(true, Relaxed)).then(|| Self(handle as usize))
    }

    pub fn request(&self) -> &Request {
        // SAFETY: it stays open until this is dropped.
        &unsafe { Handle::<RequestHandle>::of(self.0 as *const fid) }.request
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        // SAFETY: this is its one owner.
        unsafe { close::<RequestHandle>(self.0 as *mut fid) };
    }
}

/// The `fi_info` of an `FI_CONNREQ` event.
pub fn describe(request: &Arc<Request>, api_version: u32) -> Result<*mut fi_info> {
    let handle = RequestHandle { request: request.clone(), is_adopted: false.into() };
    let handle = Handle::create(handle, (FI_CLASS_CONNREQ, ptr::null_mut()), Vec::new(), |fid| fid);
    let fabric =
        fi_fabric_attr { api_version, prov_version: provider::VERSION, ..request.info.fabric };
    let described =
        info::write(&Info { handle: handle as usize, fabric, ..request.info.clone() }, Some(NAME));
    described.inspect_err(|_| drop(Adopted(handle as usize)))
}

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    described: *mut fi_info,
    out: *mut *mut fid_pep,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_passive_ep` requires.
        let (fabric, info, out) = unsafe {
            (Handle::<Fabric>::of(fabric), info::read(call::input(described)?)?, call::output(out)?)
        };
        let wrap = |fid| fid_pep { fid, ops: table(&endpoint::PLAIN_OPS), cm: table(&CM_OPS) };
        *out = Handle::create(
            Pep(PassiveEndpoint::open(info, fabric.settings.clone())),
            (FI_CLASS_PEP, context),
            vec![fabric.hold()],
            wrap,
        );
        Ok(())
    })
}

unsafe extern "C" fn bind(fid: *mut fid, other: *mut fid, _: u64) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_pep_bind` requires.
        let (pep, eq) = unsafe { (Handle::<Pep>::of(fid), Handle::<Eq>::checked(other)?) };
        pep.0.bind_events(eq.events.clone(), pep.subject()).map(|()| pep.depend_on(eq))
    })
}

extern "C" fn control(_: *mut fid, command: i32, _: *mut c_void) -> i32 {
    // The backlog is always the largest that the system allows.
    status(|| if command as u32 == FI_BACKLOG { Ok(()) } else { Err(Error::NOT_IMPLEMENTED) })
}

unsafe extern "C" fn set_name(fid: *mut fid, name: *mut c_void, len: usize) -> i32 {
    // SAFETY: the arguments are as `fi_setname` requires.
    status(|| unsafe { Handle::<Pep>::of(fid).0.set_name(sized_name(name, len)?) })
}

unsafe extern "C" fn get_name(fid: *mut fid, to: *mut c_void, len: *mut usize) -> i32 {
    // SAFETY: the arguments are as `fi_getname` requires.
    status(|| unsafe { call::give(&Handle::<Pep>::of(fid).0.name()?.encode(), to, len) })
}

unsafe extern "C" fn listen(pep: *mut fid_pep) -> i32 {
    // SAFETY: the arguments are as `fi_listen` requires.
    status(|| unsafe { Handle::<Pep>::of(pep) }.0.listen())
}

unsafe extern "C" fn reject(
    _: *mut fid_pep,
    handle: *mut fid,
    data: *const c_void,
    len: usize,
) -> i32 {
    // SAFETY: the arguments are as `fi_reject` requires.
    status(|| unsafe {
        Handle::<RequestHandle>::checked(handle)?.request.reject(call::array(data.cast(), len)?)?;
        Ok(drop(Adopted::take(handle)))
    })
}
