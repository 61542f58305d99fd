//! Handles, and the two ways in which Windows calls report a failure.

use std::{
    io,
    os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle, RawHandle},
    ptr::null_mut,
};

use windows_sys::Win32::{
    Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle},
    System::Threading::GetCurrentProcess,
};

/// For a call that returns zero on failure.
pub fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For a call that returns null on failure.
///
/// # Safety
/// The handle is null, or the caller's to give away.
pub unsafe fn own(handle: RawHandle) -> io::Result<OwnedHandle> {
    // SAFETY: it is not null, so the caller gives it away.
    check((!handle.is_null()).into()).map(|()| unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// Makes another handle to the same object, in `process` or else in this one, with `access` or
/// else the same rights.
pub(super) fn duplicate(
    handle: &OwnedHandle,
    process: Option<&OwnedHandle>,
    access: Option<u32>,
) -> io::Result<RawHandle> {
    let (access, options) = access.map_or((0, DUPLICATE_SAME_ACCESS), |access| (access, 0));
    let mut copy = null_mut();
    // SAFETY: the handles are borrowed, so they are open, and the output outlives the call.
    check(unsafe {
        let here = GetCurrentProcess();
        let there = process.map_or(here, AsRawHandle::as_raw_handle);
        DuplicateHandle(here, handle.as_raw_handle(), there, &raw mut copy, access, 0, options)
    })?;
    Ok(copy)
}
