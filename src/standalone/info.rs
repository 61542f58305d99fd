//! Allocates, copies and frees `struct fi_info`.

use std::{
    ffi::{CStr, c_char, c_void},
    mem,
    ptr::{self, null_mut},
};

use crate::{
    base::sys::{FI_DUP, fi_info, fid_nic},
    os::heap,
};

/// Callers built with newer headers reach past the end of the structures that these declare.
const ROOM_TO_GROW: usize = 64;

/// Copies what a structure points to, and notes whether everything could be.
struct Copier {
    failed: bool,
}

impl Copier {
    /// `len` bytes of `from` and then `spare` zero bytes. Null stays null.
    ///
    /// # Safety
    /// `from` is null or has `len` bytes.
    unsafe fn bytes<T>(&mut self, from: *const T, len: usize, spare: usize) -> *mut T {
        if from.is_null() {
            return null_mut();
        }
        let copy = heap::allocate(len.saturating_add(spare));
        self.failed |= copy.is_null();
        if !copy.is_null() {
            // SAFETY: the source has `len` bytes, and the new block at least as many.
            unsafe { ptr::copy_nonoverlapping(from.cast::<u8>(), copy.cast(), len) };
        }
        copy.cast()
    }

    /// # Safety
    /// `from` is null or terminated.
    unsafe fn text(&mut self, from: *const c_char) -> *mut c_char {
        // SAFETY: a terminated string has the bytes that were counted.
        unsafe {
            let len = if from.is_null() { 0 } else { CStr::from_ptr(from).count_bytes() };
            self.bytes(from, len, 1)
        }
    }

    /// # Safety
    /// `from` is null or valid.
    unsafe fn structure<T>(&mut self, from: *const T) -> *mut T {
        // SAFETY: a valid `T` has that many bytes.
        unsafe { self.bytes(from, size_of::<T>(), ROOM_TO_GROW) }
    }

    /// # Safety
    /// `from` is null or valid.
    unsafe fn nic(&mut self, from: *mut fid_nic) -> *mut fid_nic {
        let mut copy: *mut fid_nic = null_mut();
        // SAFETY: a valid one has a table of operations, and `FI_DUP` stores a pointer.
        unsafe {
            if let Some(control) = from.as_ref().and_then(|nic| (*nic.fid.ops).control) {
                self.failed |= control(from.cast(), FI_DUP as i32, (&raw mut copy).cast()) != 0;
            }
        }
        copy
    }
}

/// A copy of `text` that `fi_freeinfo` can free, or null.
pub fn copy_text(text: &CStr) -> *mut c_char {
    // SAFETY: the text is terminated.
    unsafe { Copier { failed: false }.text(text.as_ptr()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fi_dupinfo(from: *const fi_info) -> *mut fi_info {
    let mut attributes = <(_, _, _, _, _)>::default();
    let empty = fi_info {
        tx_attr: &raw mut attributes.0,
        rx_attr: &raw mut attributes.1,
        ep_attr: &raw mut attributes.2,
        domain_attr: &raw mut attributes.3,
        fabric_attr: &raw mut attributes.4,
        ..Default::default()
    };
    let mut copy = Copier { failed: false };
    // SAFETY: the caller vouches for the structure and all that it points to. Each pointer that
    // `fi_freeinfo` follows is replaced, by a copy or by null.
    unsafe {
        let Some(info) = copy.structure(from.as_ref().unwrap_or(&empty)).as_mut() else {
            return null_mut();
        };
        info.next = null_mut();
        info.src_addr = copy.bytes(info.src_addr, info.src_addrlen, 0);
        info.dest_addr = copy.bytes(info.dest_addr, info.dest_addrlen, 0);
        info.tx_attr = copy.structure(info.tx_attr);
        info.rx_attr = copy.structure(info.rx_attr);
        info.ep_attr = copy.structure(info.ep_attr);
        info.domain_attr = copy.structure(info.domain_attr);
        info.fabric_attr = copy.structure(info.fabric_attr);
        info.nic = copy.nic(info.nic);
        if let Some(endpoint) = info.ep_attr.as_mut() {
            endpoint.auth_key = copy.bytes(endpoint.auth_key, endpoint.auth_key_size, 0);
        }
        if let Some(domain) = info.domain_attr.as_mut() {
            domain.name = copy.text(domain.name);
            domain.auth_key = copy.bytes(domain.auth_key, domain.auth_key_size, 0);
        }
        if let Some(fabric) = info.fabric_attr.as_mut() {
            fabric.name = copy.text(fabric.name);
            fabric.prov_name = copy.text(fabric.prov_name);
        }
        if copy.failed {
            fi_freeinfo(info);
            return null_mut();
        }
        info
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fi_freeinfo(mut list: *mut fi_info) {
    // SAFETY: the caller gives up the list, all of which is on the process heap.
    unsafe {
        while let Some(info) = list.as_ref().copied() {
            if let Some(close) = info.nic.as_ref().and_then(|nic| (*nic.fid.ops).close) {
                close(info.nic.cast());
            }
            let endpoint = info.ep_attr.as_ref().copied().unwrap_or_default();
            let domain = info.domain_attr.as_ref().copied().unwrap_or_default();
            let fabric = info.fabric_attr.as_ref().copied().unwrap_or_default();
            let parts: [*mut c_void; _] = [
                endpoint.auth_key.cast(),
                domain.name.cast(),
                domain.auth_key.cast(),
                fabric.name.cast(),
                fabric.prov_name.cast(),
                info.src_addr,
                info.dest_addr,
                info.tx_attr.cast(),
                info.rx_attr.cast(),
                info.ep_attr.cast(),
                info.domain_attr.cast(),
                info.fabric_attr.cast(),
                mem::replace(&mut list, info.next).cast(),
            ];
            parts.into_iter().for_each(|part| heap::free(part));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_outlives_its_original() {
        // SAFETY: each structure is used before it is freed.
        unsafe {
            let original = fi_dupinfo(ptr::null());
            (*original).next = fi_dupinfo(ptr::null());
            (*original).src_addr = copy_text(c"address").cast();
            (*original).src_addrlen = 8;
            (*(*original).fabric_attr).name = copy_text(c"fabric");
            heap::free(mem::take(&mut (*original).rx_attr).cast());

            let copy = fi_dupinfo(original);
            (*original).src_addr.write_bytes(0, 8);
            (*(*original).fabric_attr).name.write(0);
            fi_freeinfo(original);
            assert!((*copy).next.is_null() && (*copy).rx_attr.is_null());
            assert_eq!(CStr::from_ptr((*copy).src_addr.cast()), c"address");
            assert_eq!(CStr::from_ptr((*(*copy).fabric_attr).name), c"fabric");
            fi_freeinfo(copy);
        }
    }
}
