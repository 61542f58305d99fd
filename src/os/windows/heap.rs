//! Memory that the application may allocate and weft free, or the reverse.
//!
//! Each module links a C runtime of its own, but the Universal CRT's `malloc` uses the process
//! heap in all of them. MinGW's default runtime does not, so its `malloc` would not do here.

use std::ffi::c_void;

use windows_sys::Win32::System::Memory::{GetProcessHeap, HEAP_ZERO_MEMORY, HeapAlloc, HeapFree};

/// `len` zero bytes, or null.
pub fn allocate(len: usize) -> *mut c_void {
    // SAFETY: the process heap lasts as long as the process.
    unsafe { HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, len) }
}

/// # Safety
/// `memory` is null, or came from the process heap and is not used again.
pub unsafe fn free(memory: *mut c_void) {
    // SAFETY: the block is this heap's, and `HeapFree` takes null.
    unsafe { HeapFree(GetProcessHeap(), 0, memory) };
}
