//! Memory that is shared by passing a handle, and so leaves no file behind.

use std::{
    io,
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr::{NonNull, null},
};

use windows_sys::Win32::{
    Foundation::INVALID_HANDLE_VALUE,
    System::Memory::{
        CreateFileMappingW, FILE_MAP_READ, FILE_MAP_WRITE, MEMORY_MAPPED_VIEW_ADDRESS,
        MapViewOfFile, PAGE_READWRITE, UnmapViewOfFile,
    },
};

use super::handles::{duplicate, own};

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
        let (memory, ticket) = Self::create(name, len)?;
        let narrow = duplicate(&ticket.0, None, Some(FILE_MAP_READ))?;
        // SAFETY: the handle is new, and in this process.
        Ok((memory, Ticket(unsafe { own(narrow) }?)))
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
        // SAFETY: `MapViewOfFile` gave this address, and this is its one unmapping.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.0.as_ptr().cast() }) };
    }
}
