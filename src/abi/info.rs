//! Converts between `fi_info` and its owned form.

use std::{ffi::c_void, ptr};

use super::{call, nic::Nic};
use crate::{
    base::{
        error::{Error, Result},
        settings::Settings,
        sys::*,
    },
    fabric::info::Info,
    session::Name,
};

/// # Safety
/// The pointers in `from` are null or valid.
pub unsafe fn read(from: &fi_info) -> Result<Info> {
    let mut info = Info {
        caps: from.caps,
        mode: from.mode,
        addr_format: from.addr_format,
        handle: from.handle as usize,
        ..Info::default()
    };
    // SAFETY: by the contract above.
    unsafe {
        info.tx = from.tx_attr.as_ref().copied().unwrap_or_default();
        info.rx = from.rx_attr.as_ref().copied().unwrap_or_default();
        info.ep = from.ep_attr.as_ref().copied().unwrap_or_default();
        info.domain = from.domain_attr.as_ref().copied().unwrap_or_default();
        info.fabric = from.fabric_attr.as_ref().copied().unwrap_or_default();
        info.source = read_name(from.src_addr, from.src_addrlen)?;
        info.destination = read_name(from.dest_addr, from.dest_addrlen)?;
        (info.domain_name, info.fabric_name) =
            (call::text(info.domain.name), call::text(info.fabric.name));
        info.ep_auth_key =
            call::array(info.ep.auth_key, info.ep.auth_key_size).unwrap_or_default().to_vec();
        info.domain_auth_key = call::array(info.domain.auth_key, info.domain.auth_key_size)
            .unwrap_or_default()
            .to_vec();
    }
    (
        info.ep.auth_key,
        info.domain.auth_key,
        info.domain.name,
        info.fabric.name,
        info.fabric.prov_name,
    ) = Default::default();
    Ok(info)
}

/// # Safety
/// `address` is null or has `len` bytes.
unsafe fn read_name(address: *const c_void, len: usize) -> Result<Option<Name>> {
    if address.is_null() {
        return Ok(None);
    }
    // SAFETY: by the contract above.
    Name::decode(unsafe { call::array(address.cast(), len) }?).map(Some).ok_or(Error::INVALID)
}

/// A list of offers, for `fi_freeinfo` to free.
pub fn write_all(offers: &[Info], settings: &Settings) -> Result<*mut fi_info> {
    let source = offers.first().and_then(|offer| offer.source.as_ref());
    let (interface, rdma) = (Nic::of_interface(source, settings), Nic::of_rdma(settings));
    let mut list = Owned(ptr::null_mut());
    for offer in offers.iter().rev() {
        let nic = rdma.as_ref().filter(|_| !offer.is_datagram()).unwrap_or(&interface);
        let first = write(offer, None)?;
        // SAFETY: it was just allocated, and takes over the rest of the list.
        unsafe { ((*first).next, (*first).nic) = (list.release(), nic.clone().into_handle()) };
        list = Owned(first);
    }
    Ok(list.release())
}

/// An `fi_info`, for `fi_freeinfo` to free. libfabric names the provider in what `fi_getinfo` gives.
pub fn write(info: &Info, provider: Option<&str>) -> Result<*mut fi_info> {
    // SAFETY: null asks for an empty one, with attributes as large as this libfabric has them.
    let owned = Owned(unsafe { fi_dupinfo(ptr::null()) });
    // SAFETY: it was just allocated, with all its attributes.
    let (to, tx, rx, ep, domain, fabric) = unsafe {
        let to = owned.0.as_mut().ok_or(Error::NO_MEMORY)?;
        let attributes = (
            &mut *to.tx_attr,
            &mut *to.rx_attr,
            &mut *to.ep_attr,
            &mut *to.domain_attr,
            &mut *to.fabric_attr,
        );
        (to, attributes.0, attributes.1, attributes.2, attributes.3, attributes.4)
    };
    (*tx, *rx, *ep, *domain, *fabric) = (info.tx, info.rx, info.ep, info.domain, info.fabric);
    (to.caps, to.mode, to.addr_format, to.handle) =
        (info.caps, info.mode, info.addr_format, info.handle as *mut fid);
    let encode =
        |name: Option<Name>| allocate(&name.as_ref().map(Name::encode).unwrap_or_default());
    (to.src_addr, to.src_addrlen) = encode(info.source)?;
    (to.dest_addr, to.dest_addrlen) = encode(info.destination)?;
    (ep.auth_key, ep.auth_key_size) = allocate(&info.ep_auth_key)?;
    (domain.auth_key, domain.auth_key_size) = allocate(&info.domain_auth_key)?;
    let text = |text: Option<&str>| {
        allocate(text.map(|text| format!("{text}\0")).unwrap_or_default().as_bytes())
    };
    (domain.name, _) = text(info.domain_name.as_deref())?;
    (fabric.name, _) = text(info.fabric_name.as_deref())?;
    (fabric.prov_name, _) = text(provider)?;
    Ok(owned.release())
}

/// A copy that C's `free` can release, and its length. Null for no bytes.
fn allocate<T>(bytes: &[u8]) -> Result<(*mut T, usize)> {
    if bytes.is_empty() {
        return Ok((ptr::null_mut(), 0));
    }
    let copy = crate::os::heap::allocate(bytes.len());
    // SAFETY: the copy goes into what was just allocated, if anything was.
    let len = unsafe { call::copy_out(bytes, copy, bytes.len()) };
    if copy.is_null() { Err(Error::NO_MEMORY) } else { Ok((copy.cast(), len)) }
}

/// Frees a list that is not finished.
struct Owned(*mut fi_info);

impl Owned {
    fn release(self) -> *mut fi_info {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it is null, or came from `fi_dupinfo` and holds only what `free` can release.
        unsafe { fi_freeinfo(self.0) };
    }
}
