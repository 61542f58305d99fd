//! `fi_weft_map_ops`, of `include/rdma/fi_ext_weft.h`.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr,
};

use super::{
    call::{self, status},
    domain::Domain,
    endpoint::Ep,
    handle::{Handle, object, table},
    region::{self, Region},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::{mapping, registration},
    memory::{
        region::Access,
        shareable::{Description, Export, Label},
    },
};

struct Mapping(#[expect(dead_code, reason = "held to be dropped")] mapping::Mapping);

object!(Mapping: fid);

static OPS: fi_weft_map_ops = fi_weft_map_ops {
    size: size_of::<fi_weft_map_ops>(),
    allocate: Some(allocate),
    list: Some(list),
    grant: Some(grant),
    list_granted: Some(list_granted),
    map: Some(map),
};

/// `fi_open_ops` on a domain.
pub unsafe extern "C" fn open_ops(
    _: *mut fid,
    name: *const c_char,
    flags: u64,
    out: *mut *mut c_void,
    _: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_open_ops` requires.
        let (name, out) =
            unsafe { (CStr::from_ptr(call::input(name).map(|_| name)?), call::output(out)?) };
        match flags {
            _ if name.to_bytes_with_nul() != FI_WEFT_MAP_OPS => Err(Error::NOT_IMPLEMENTED),
            0 => Ok(*out = table(&OPS).cast()),
            _ => Err(Error::BAD_FLAGS),
        }
    })
}

/// # Safety
/// `name` is null or terminated.
unsafe fn label(name: *const c_char) -> Result<Label> {
    // SAFETY: by the contract above.
    let text = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    text.and_then(|text| Label::new(text.to_bytes())).ok_or(Error::INVALID)
}

fn describe(description: &Description, start: usize) -> fi_weft_region {
    let mut name = [0; _];
    name.iter_mut().zip(description.label.text()).for_each(|(to, &byte)| *to = byte as c_char);
    let is_writable = description.access().contains(Access::WRITE);
    fi_weft_region {
        name,
        start: start as *mut c_void,
        len: description.len as usize,
        access: FI_REMOTE_READ | if is_writable { FI_REMOTE_WRITE } else { 0 },
        addr: description.base,
        key: description.key,
    }
}

fn describe_own(export: &Export) -> fi_weft_region {
    describe(&export.description, export.pages.bytes().address())
}

/// Copies as many of `regions` as fit in `*count`, and sets that to their number.
///
/// # Safety
/// `count` is null or valid, and `to` is null or has room for that many.
unsafe fn give(
    regions: &[fi_weft_region],
    to: *mut fi_weft_region,
    count: *mut usize,
) -> Result<()> {
    // SAFETY: by the contract above.
    let room = std::mem::replace(unsafe { call::output(count) }?, regions.len());
    let given = if to.is_null() { 0 } else { room.min(regions.len()) };
    for (index, region) in regions[..given].iter().enumerate() {
        // SAFETY: by the contract above.
        unsafe { to.add(index).write(*region) };
    }
    if given == regions.len() { Ok(()) } else { Err(Error::TOO_SMALL) }
}

unsafe extern "C" fn allocate(
    domain: *mut fid_domain,
    name: *const c_char,
    len: usize,
    access: u64,
    requested_key: u64,
    described: *mut fi_weft_region,
    out: *mut *mut fid_mr,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_weft_map_ops.allocate` requires.
        let (domain, label, described, out) = unsafe {
            (
                Handle::<Domain>::checked(domain)?,
                label(name)?,
                call::output(described)?,
                call::output(out)?,
            )
        };
        let region =
            registration::Region::allocate(&domain.domain, label, len, access, requested_key)?;
        *described = describe_own(region.export.as_ref().expect("it was allocated"));
        Ok(*out = region::publish(domain, region, ptr::null_mut()))
    })
}

unsafe extern "C" fn list(
    domain: *mut fid_domain,
    out: *mut fi_weft_region,
    count: *mut usize,
) -> i32 {
    // SAFETY: the arguments are as `fi_weft_map_ops.list` requires.
    status(|| unsafe {
        let exports = Handle::<Domain>::checked(domain)?.domain.exports();
        give(&exports.iter().map(|export| describe_own(export)).collect::<Vec<_>>(), out, count)
    })
}

unsafe extern "C" fn grant(ep: *mut fid_ep, peer: fi_addr_t, region: *mut fid_mr) -> i32 {
    // SAFETY: the arguments are as `fi_weft_map_ops.grant` requires.
    status(|| unsafe {
        Handle::<Ep>::checked(ep)?.context.grant(peer, &Handle::<Region>::checked(region)?.0)
    })
}

unsafe extern "C" fn list_granted(
    ep: *mut fid_ep,
    owner: fi_addr_t,
    out: *mut fi_weft_region,
    count: *mut usize,
) -> i32 {
    // SAFETY: the arguments are as `fi_weft_map_ops.list_granted` requires.
    status(|| unsafe {
        let granted = Handle::<Ep>::checked(ep)?.context.granted(owner)?;
        give(&granted.iter().map(|region| describe(region, 0)).collect::<Vec<_>>(), out, count)
    })
}

unsafe extern "C" fn map(
    ep: *mut fid_ep,
    owner: fi_addr_t,
    name: *const c_char,
    described: *mut fi_weft_region,
    out: *mut *mut fid,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_weft_map_ops.map` requires.
        let (ep, label, described, out) = unsafe {
            (Handle::<Ep>::checked(ep)?, label(name)?, call::output(described)?, call::output(out)?)
        };
        let mapping = ep.context.map(owner, label)?;
        *described = describe(&mapping.description, mapping.start);
        // It holds no other handle, so the endpoint and the domain may be closed first.
        let class = (FI_CLASS_UNSPEC, ptr::null_mut());
        Ok(*out = Handle::create(Mapping(mapping), class, Vec::new(), |fid| fid))
    })
}
