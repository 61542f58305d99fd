//! Threads: identity, background threads, and a barrier that one thread imposes on the others.

use std::{io, mem::MaybeUninit, ptr, thread};

use rustix::thread::{MembarrierCommand, membarrier};

/// A number that no other living thread has, and that is never 0.
#[inline]
pub fn current() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: by the ABI, the thread's control block starts with its own address. Reading that
    // spares the fast path a call, and the registers that it would have to save.
    unsafe {
        let block: usize;
        std::arch::asm!("mov {}, fs:0", out(reg) block, options(nostack, preserves_flags, readonly, pure));
        block
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// Starts a thread that takes none of the application's signals.
pub fn spawn_quiet(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(body);
    // SAFETY: the call above filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map(drop)
}

/// Asks for the use of [`fence_all`]. Returns whether the kernel grants it.
pub fn enable_fence_all() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// Has every running thread of this process execute a full fence.
pub fn fence_all() {
    membarrier(MembarrierCommand::PrivateExpedited).expect("the kernel granted it");
}
