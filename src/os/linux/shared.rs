//! Memory that is shared by passing a descriptor, and so leaves no file behind.

use std::{io, ops::Range, os::fd::OwnedFd, ptr::NonNull};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{self, MemfdFlags, SealFlags};

/// What another process needs to map a [`SharedMemory`].
#[derive(Debug)]
pub struct Ticket(pub(super) OwnedFd);

/// A mapping that starts as zeros, and that no peer can shrink to cause a SIGBUS here.
#[derive(Debug)]
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// Makes `len` bytes, which take up memory only once they are touched.
    pub fn create(name: &str, len: usize) -> io::Result<(Self, Ticket)> {
        Self::create_sealed(name, len, SealFlags::empty())
    }

    /// As [`Self::create`], but the ticket lets its holders only read.
    pub fn create_for_readers(name: &str, len: usize) -> io::Result<(Self, Ticket)> {
        Self::create_sealed(name, len, SealFlags::FUTURE_WRITE)
    }

    fn create_sealed(name: &str, len: usize, seals: SealFlags) -> io::Result<(Self, Ticket)> {
        let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, len as u64)?;
        let memory = Self(MmapOptions::new().len(len).map_raw(&file).map_err(name_limit)?);
        fs::fcntl_add_seals(&file, seals | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((memory, Ticket(file)))
    }

    /// Maps what a peer made, if that has exactly `len` bytes.
    pub fn open(ticket: &Ticket, len: usize) -> io::Result<Self> {
        Ok(Self(Self::checked(ticket, len)?.map_raw(&ticket.0).map_err(name_limit)?))
    }

    /// As [`Self::open`], for reading only.
    pub fn open_to_read(ticket: &Ticket, len: usize) -> io::Result<Self> {
        Ok(Self(Self::checked(ticket, len)?.map_raw_read_only(&ticket.0).map_err(name_limit)?))
    }

    fn checked(ticket: &Ticket, len: usize) -> io::Result<MmapOptions> {
        let is_sealed = fs::fcntl_get_seals(&ticket.0)?.contains(SealFlags::SHRINK);
        if !is_sealed || fs::fstat(&ticket.0)?.st_size as u64 != len as u64 {
            return Err(io::Error::other("the shared memory is unsealed or of the wrong size"));
        }
        Ok(MmapOptions::new().len(len).clone())
    }

    /// Frees the whole pages within `range`, in every process. They read as zeros afterwards.
    pub fn discard(&self, range: Range<usize>) {
        let page = rustix::param::page_size();
        let (start, end) = (range.start.next_multiple_of(page), range.end.min(self.0.len()));
        if let Some(len @ 1..) = (end - end % page).checked_sub(start) {
            // SAFETY: the range is mapped, and a peer may change its bytes at any time anyway.
            let _ = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::Remove, start, len) };
        }
    }

    /// The first byte, which is page-aligned.
    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.0.as_mut_ptr()).expect("a mapping is not at address 0")
    }
}

fn name_limit(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ io::ErrorKind::OutOfMemory => io::Error::new(kind, super::explain(&error)),
        _ => error,
    }
}
