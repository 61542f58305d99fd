//! The Windows side.

pub mod alert;
mod card;
pub mod exit;
pub mod fork;
pub mod handles;
pub mod heap;
mod mirror;
pub mod monitor;
mod neighbour;
pub mod numa;
pub mod pinning;
pub mod poll;
pub mod process;
pub mod shared;
pub mod shares;
mod signal;
pub mod socket;
pub mod thread;
pub mod udp;
pub mod unmaps;

use std::{ffi::CStr, io, ptr::null_mut, sync::LazyLock};

use windows_sys::Win32::{
    Foundation::FARPROC,
    Networking::WinSock::{AF_INET, AF_INET6, WSAEMFILE, WSAENOBUFS},
    System::LibraryLoader::{
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleA,
        GetModuleHandleExW, GetProcAddress,
    },
};

pub(super) const IP_FAMILIES: [u16; 2] = [AF_INET, AF_INET6];

/// Whether `error` says that this process or host has run out of something.
pub fn is_shortage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
        || matches!(error.raw_os_error(), Some(WSAEMFILE | WSAENOBUFS))
}

/// The text of `error`.
pub fn explain(error: &io::Error) -> String {
    error.to_string()
}

/// Keeps this library in memory, because its threads may outlive the caller's `FreeLibrary`.
pub fn stay_loaded() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: the address is in this library, and the output outlives the call.
    unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut null_mut()) };
}

/// The function that `module` has under `name`, if that module is loaded.
fn exported(module: &CStr, name: &CStr) -> FARPROC {
    // SAFETY: both names are terminated, and the handle is that of a loaded module.
    unsafe {
        let module = GetModuleHandleA(module.as_ptr().cast());
        if module.is_null() { None } else { GetProcAddress(module, name.as_ptr().cast()) }
    }
}

static IS_WINE: LazyLock<bool> =
    LazyLock::new(|| exported(c"ntdll", c"wine_get_version").is_some());
