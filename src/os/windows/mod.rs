//! The Windows side.

mod card;
pub mod fork;
pub mod handles;
pub mod heap;
mod mirror;
pub mod monitor;
pub mod numa;
pub mod pinning;
pub mod poll;
pub mod process;
pub mod shared;
pub mod shares;
pub mod socket;
pub mod thread;
pub mod udp;
pub mod unmaps;

use std::{io, ptr::null_mut, sync::LazyLock};

use windows_sys::Win32::{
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

static IS_WINE: LazyLock<bool> = LazyLock::new(|| {
    let [module, name] = [c"ntdll", c"wine_get_version"].map(|text| text.as_ptr().cast());
    // SAFETY: the names are terminated, and that module is always loaded.
    unsafe { GetProcAddress(GetModuleHandleA(module), name) }.is_some()
});
