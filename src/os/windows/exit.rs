//! Work for when the program exits.
//!
//! A DLL's own exit handlers run when every other thread has been killed, which is too late to
//! send anything. Those of the program's C runtime run before that.

use std::{
    ffi::{CStr, c_int},
    mem,
    sync::OnceLock,
};

use super::exported;

/// The C runtimes that programs share, and each one's way to add a handler.
const RUNTIMES: [(&CStr, &CStr); 2] = [(c"ucrtbase", c"_crt_atexit"), (c"msvcrt", c"atexit")];

static WORK: OnceLock<fn()> = OnceLock::new();

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
}

/// Runs `work` when the program calls `exit` or returns from `main`. Only the first call counts.
pub fn before_exit(work: fn()) {
    type AddHandler = unsafe extern "C" fn(extern "C" fn()) -> c_int;

    extern "C" fn handler() {
        // A runtime that is not the program's runs its handlers as late as a DLL does.
        if let (0, Some(work)) = (RtlDllShutdownInProgress(), WORK.get()) {
            work();
        }
    }

    if WORK.set(work).is_ok() {
        super::stay_loaded();
        for add in RUNTIMES.into_iter().filter_map(|(module, name)| exported(module, name)) {
            // SAFETY: both functions have this type, and the handler's library stays loaded.
            unsafe {
                mem::transmute::<unsafe extern "system" fn() -> isize, AddHandler>(add)(handler)
            };
        }
    }
}
