//! Copies to and from another process's memory.

use std::{io, os::windows::io::RawHandle, ptr::null_mut};

use windows_sys::Win32::System::Diagnostics::Debug::{ReadProcessMemory, WriteProcessMemory};

use super::handles::check;
pub use crate::os::span::Span;

/// Another process on this host, by a handle that lasts as long as the socket to it.
#[derive(Clone, Copy, Debug)]
pub struct Process(pub(super) usize);

impl Process {
    /// Fills `local` from `remote`, which is as long.
    ///
    /// # Safety
    /// `local` may be written to.
    pub unsafe fn read(self, local: &[Span], remote: &[Span]) -> io::Result<()> {
        // SAFETY: `here` lies in `local`, which may be written to, and the kernel checks the addresses.
        in_step(local, remote, |here, there, len| unsafe {
            ReadProcessMemory(self.0 as RawHandle, there.cast(), here.cast(), len, null_mut())
        })
    }

    /// Fills `remote` from `local`, which is as long.
    pub fn write(self, local: &[Span], remote: &[Span]) -> io::Result<()> {
        // SAFETY: this process's memory is only read, and the kernel checks the addresses.
        in_step(local, remote, |here, there, len| unsafe {
            WriteProcessMemory(self.0 as RawHandle, there.cast(), here.cast(), len, null_mut())
        })
    }
}

/// Calls `copy` for each run of bytes that is contiguous on both sides.
fn in_step(
    local: &[Span],
    remote: &[Span],
    mut copy: impl FnMut(*mut u8, *mut u8, usize) -> i32,
) -> io::Result<()> {
    // Wine passes the bytes through a pipe, and kills a thread that is interrupted while it is full.
    let longest = if *super::IS_WINE { 32 << 10 } else { usize::MAX };
    let (mut remote, mut there) = (remote.iter(), Span { start: null_mut(), len: 0 });
    for mut here in local.iter().copied() {
        while here.len > 0 {
            while there.len == 0 {
                there = *remote.next().ok_or(io::ErrorKind::InvalidInput)?;
            }
            let len = here.len.min(there.len).min(longest);
            check(copy(here.start, there.start, len))?;
            [here, there] = [here, there]
                .map(|span| Span { start: span.start.wrapping_add(len), len: span.len - len });
        }
    }
    Ok(())
}
