//! Memory that is shared by passing a descriptor, and so leaves no file behind.

use std::{io, os::fd::OwnedFd, ptr::NonNull};

use memmap2::{MmapOptions, MmapRaw};
use rustix::{
    fs::{self, MemfdFlags, SealFlags},
    process::{Resource, getrlimit},
};

/// What another process needs to map a [`SharedMemory`].
#[derive(Debug)]
pub struct Ticket(pub(super) OwnedFd);

/// A mapping that starts as zeros, and that no peer can shrink to cause a SIGBUS here.
#[derive(Debug)]
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// Makes `len` bytes, which take up memory only once they are touched.
    pub fn create(name: &str, len: usize) -> io::Result<(Self, Ticket)> {
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let ticket = Ticket(file);
        Ok((Self::open(&ticket, len)?, ticket))
    }

    /// Maps what a peer made, if that has exactly `len` bytes.
    pub fn open(ticket: &Ticket, len: usize) -> io::Result<Self> {
        let is_sealed = fs::fcntl_get_seals(&ticket.0)?.contains(SealFlags::SHRINK);
        if !is_sealed || fs::fstat(&ticket.0)?.st_size as u64 != len as u64 {
            return Err(io::Error::other("the shared memory is unsealed or of the wrong size"));
        }
        Ok(Self(MmapOptions::new().len(len).map_raw(&ticket.0).map_err(name_limit)?))
    }

    /// The first byte, which is page-aligned.
    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.0.as_mut_ptr()).expect("a mapping is not at address 0")
    }
}

fn name_limit(error: io::Error) -> io::Error {
    let (Some(libc::ENOMEM), Some(limit)) = (error.raw_os_error(), getrlimit(Resource::As).current)
    else {
        return error;
    };
    let text = format!("{error}; RLIMIT_AS is {} KiB (raise it with ulimit -v)", limit / 1024);
    io::Error::new(io::ErrorKind::OutOfMemory, text)
}
