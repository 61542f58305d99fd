//! The two ways in which Windows calls report a failure.

use std::{
    io,
    os::windows::io::{FromRawHandle, OwnedHandle, RawHandle},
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
    // SAFETY: the caller vouches for it.
    check((!handle.is_null()).into()).map(|()| unsafe { OwnedHandle::from_raw_handle(handle) })
}
