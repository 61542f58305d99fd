//! Copies to and from another process's memory.

use std::io;

pub use crate::os::span::Span;

/// Another process on this host, by an id that is its own only while it lives.
#[derive(Clone, Copy, Debug)]
pub struct Process(pub(super) libc::pid_t);

type CopyCall =
    unsafe extern "C" fn(i32, *const libc::iovec, u64, *const libc::iovec, u64, u64) -> isize;

impl Process {
    /// Fills `local` from `remote`, which is as long, and under 2 GiB.
    ///
    /// # Safety
    /// `local` may be written to.
    pub unsafe fn read(self, local: &[Span], remote: &[Span]) -> io::Result<()> {
        // SAFETY: the caller vouches for `local`.
        unsafe { self.copy(libc::process_vm_readv, local, remote) }
    }

    /// Fills `remote` from `local`, which is as long, and under 2 GiB.
    pub fn write(self, local: &[Span], remote: &[Span]) -> io::Result<()> {
        // SAFETY: this process's memory is only read, and the kernel checks the addresses.
        unsafe { self.copy(libc::process_vm_writev, local, remote) }
    }

    unsafe fn copy(self, call: CopyCall, local: &[Span], remote: &[Span]) -> io::Result<()> {
        let (here, there) = (local.as_ptr().cast(), remote.as_ptr().cast());
        // SAFETY: spans are laid out as iovecs; the caller vouches for what they name.
        let copied =
            unsafe { call(self.0, here, local.len() as u64, there, remote.len() as u64, 0) };
        match usize::try_from(copied) {
            Ok(copied) if copied == local.iter().map(|span| span.len).sum() => Ok(()),
            Ok(_) => Err(io::Error::from_raw_os_error(libc::EFAULT)),
            Err(_) => Err(io::Error::last_os_error()),
        }
    }
}
