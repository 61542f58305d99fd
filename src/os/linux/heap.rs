//! Memory that weft allocates and libfabric frees.

use std::ffi::c_void;

/// `len` zero bytes, or null.
pub fn allocate(len: usize) -> *mut c_void {
    // SAFETY: the call has no preconditions.
    unsafe { libc::calloc(1, len) }
}
