//! `fid_mc`, and the extension of `fi_ext_weft_dgram.h`.

use std::{
    cell::OnceCell,
    ffi::{c_char, c_void},
    sync::Arc,
};

use super::{
    call::{self, status},
    endpoint::{Ep, Role},
    handle::{Handle, object, table},
};
use crate::{
    base::{error::Error, sys::*},
    fabric::{datagram::Membership, event_queue::Subject},
    transport::udp::Drops,
};

const EXTENSION_NAME: &str = "weft_dgram_1";

struct Group {
    role: Arc<Role>,
    membership: Membership,
    subject: OnceCell<Subject>,
}

object!(Group: fid_mc);

impl Drop for Group {
    fn drop(&mut self) {
        if let (Role::Plain(endpoint, _), Some(&subject)) = (&*self.role, self.subject.get()) {
            endpoint.leave(&self.membership, subject);
        }
    }
}

pub unsafe extern "C" fn join(
    ep: *mut fid_ep,
    name: *const c_void,
    flags: u64,
    out: *mut *mut fid_mc,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_join` requires.
        let (ep, name, out) =
            unsafe { (Handle::<Ep>::of(ep), call::name(name)?, call::output(out)?) };
        let membership = ep.endpoint()?.join(name, flags)?;
        let fi_addr = membership.address;
        let group = Group { role: ep.role.clone(), membership, subject: OnceCell::new() };
        *out = Handle::create(group, (FI_CLASS_MC, context), vec![ep.hold()], |fid| fid_mc {
            fid,
            fi_addr,
        });
        // SAFETY: it has just been made.
        let group = unsafe { Handle::<Group>::of(*out) };
        ep.endpoint()?.announce_join(*group.subject.get_or_init(|| group.subject()));
        Ok(())
    })
}

/// `struct fi_weft_dgram_ops`.
#[repr(C)]
struct Extension {
    size: usize,
    allocate: unsafe extern "C" fn(*mut fid_ep, usize, *mut *mut c_void) -> i32,
    drops: unsafe extern "C" fn(*mut fid_ep, *mut Drops) -> i32,
}

static EXTENSION: Extension = Extension { size: size_of::<Extension>(), allocate, drops };

pub unsafe extern "C" fn open_ops(
    fid: *mut fid,
    name: *const c_char,
    _: u64,
    out: *mut *mut c_void,
    _: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_open_ops` requires.
        let (ep, name, out) =
            unsafe { (Handle::<Ep>::of(fid), call::text(name), call::output(out)?) };
        if name.as_deref() != Some(EXTENSION_NAME) || !ep.endpoint()?.info.is_datagram() {
            return Err(Error::NOT_IMPLEMENTED);
        }
        *out = table(&EXTENSION).cast();
        Ok(())
    })
}

unsafe extern "C" fn allocate(ep: *mut fid_ep, len: usize, out: *mut *mut c_void) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_weft_dgram_ops.allocate` requires.
        let (ep, out) = unsafe { (Handle::<Ep>::checked(ep)?, call::output(out)?) };
        ep.endpoint()?.allocate(len).map(|start| *out = start.cast())
    })
}

unsafe extern "C" fn drops(ep: *mut fid_ep, out: *mut Drops) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_weft_dgram_ops.drops` requires.
        let (ep, out) = unsafe { (Handle::<Ep>::checked(ep)?, call::output(out)?) };
        ep.endpoint()?.drops().map(|drops| *out = drops)
    })
}
