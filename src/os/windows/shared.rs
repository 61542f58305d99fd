//! Memory that is shared by passing a handle, and so leaves no file behind.

use std::{
    io,
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr::{NonNull, null, null_mut},
};

use windows_sys::Win32::{
    Foundation::{DuplicateHandle, INVALID_HANDLE_VALUE},
    System::Memory::{
        CreateFileMappingW, FILE_MAP_READ, FILE_MAP_WRITE, MEMORY_MAPPED_VIEW_ADDRESS,
        MapViewOfFile, PAGE_READWRITE, UnmapViewOfFile,
    },
    System::Threading::GetCurrentProcess,
};

use super::handles::{check, own};

/// What another process needs to map a [`SharedMemory`].
#[derive(Debug)]
pub struct Ticket(pub(super) OwnedHandle);

/// A mapping that starts as zeros. Its section cannot shrink.
#[derive(Debug)]
pub struct SharedMemory(NonNull<u8>);

// SAFETY: a view belongs to no thread, and this type gives no access to it by itself.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Makes `len` bytes, which take up memory only once they are touched.
    pub fn create(_name: &str, len: usize) -> io::Result<(Self, Ticket)> {
        let (high, low) = ((len >> 32) as u32, len as u32);
        // SAFETY: the call returns a new handle or null.
        let ticket = Ticket(unsafe {
            own(CreateFileMappingW(INVALID_HANDLE_VALUE, null(), PAGE_READWRITE, high, low, null()))
        }?);
        Ok((Self::open(&ticket, len)?, ticket))
    }

    /// As [`Self::create`], but the ticket lets its holders only read.
    pub fn create_for_readers(name: &str, len: usize) -> io::Result<(Self, Ticket)> {
        let ((memory, ticket), mut narrow) = (Self::create(name, len)?, null_mut());
        // SAFETY: the handle is open, and the new one is ours.
        unsafe {
            let (process, full) = (GetCurrentProcess(), ticket.0.as_raw_handle());
            check(DuplicateHandle(process, full, process, &mut narrow, FILE_MAP_READ, 0, 0))?;
            Ok((memory, Ticket(own(narrow)?)))
        }
    }

    /// Maps what a peer made, if that has `len` bytes.
    pub fn open(ticket: &Ticket, len: usize) -> io::Result<Self> {
        Self::view(ticket, len, FILE_MAP_WRITE)
    }

    /// As [`Self::open`], for reading only.
    pub fn open_to_read(ticket: &Ticket, len: usize) -> io::Result<Self> {
        Self::view(ticket, len, FILE_MAP_READ)
    }

    fn view(ticket: &Ticket, len: usize, access: u32) -> io::Result<Self> {
        // SAFETY: the kernel checks the handle and the length.
        let view = unsafe { MapViewOfFile(ticket.0.as_raw_handle(), access, 0, 0, len) };
        NonNull::new(view.Value.cast()).map(Self).ok_or_else(io::Error::last_os_error)
    }

    /// Windows cannot free part of a section and have it read as zeros, so the pages stay.
    pub fn discard(&self, _: std::ops::Range<usize>) {}

    /// The first byte, which is page-aligned.
    pub fn start(&self) -> NonNull<u8> {
        self.0
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the view is ours.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.0.as_ptr().cast() }) };
    }
}
