//! Threads: identity, background threads, and a barrier that one thread imposes on the others.

use std::{io, thread};

use windows_sys::Win32::System::Threading::{FlushProcessWriteBuffers, GetCurrentThreadId};

/// A number that no other living thread has, and that is never 0.
#[inline]
pub fn current() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { GetCurrentThreadId() as usize }
}

/// Starts a background thread.
pub fn spawn_quiet(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(body).map(drop)
}

/// Whether [`fence_all`] works. Wine has the call, but in some versions it does nothing.
pub fn enable_fence_all() -> bool {
    !*super::IS_WINE
}

/// Has every running thread of this process execute a full fence.
pub fn fence_all() {
    // SAFETY: the call has no preconditions.
    unsafe { FlushProcessWriteBuffers() }
}
