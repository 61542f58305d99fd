//! Keeps a forked child from holding its parent's sockets open.
//!
//! Peers learn of a process's death when its sockets close. Close-on-exec is not enough for that,
//! because a child need not exec.

use std::{
    collections::BTreeSet,
    os::fd::RawFd,
    sync::{
        Once,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
};

use parking_lot::Mutex;

/// Reached only under `BUSY`, so no thread ever parks on it: a child could not wake them.
static SOCKETS: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
static BUSY: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A number that differs in a forked child from what its parent saw.
pub fn generation() -> u32 {
    static INSTALL: Once = Once::new();
    // SAFETY: the library is never unloaded, and the handlers are safe to run after a fork.
    INSTALL.call_once(|| unsafe {
        libc::pthread_atfork(Some(enter), Some(leave), Some(in_child));
    });
    GENERATION.load(Ordering::Relaxed)
}

/// Runs `change` on the sockets that children lose. No fork comes in between, so a socket that is
/// opened or closed in it is never open and unlisted.
pub(super) fn withhold<T>(change: impl FnOnce(&mut BTreeSet<RawFd>) -> T) -> T {
    generation();
    enter();
    let result = change(&mut SOCKETS.lock());
    leave();
    result
}

extern "C" fn enter() {
    while BUSY.swap(true, Ordering::Acquire) {
        std::thread::yield_now();
    }
}

extern "C" fn leave() {
    BUSY.store(false, Ordering::Release);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    let sockets = std::mem::take(&mut *SOCKETS.lock());
    // SAFETY: the numbers are open and weft's own. They stay open, on an inert object, because
    // their owners live on in the child's memory.
    unsafe {
        let inert = libc::eventfd(0, libc::EFD_CLOEXEC);
        sockets.iter().for_each(|&socket| _ = libc::dup3(inert, socket, libc::O_CLOEXEC));
        libc::close(inert);
    }
    leave();
}
