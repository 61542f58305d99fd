//! Memory that a device holds on to.

use std::io;

use memmap2::MmapMut;

/// How many bytes the process may pin. Windows sets no limit on a driver's locks.
pub fn limit() -> Option<usize> {
    None
}

/// An error from pinning, to which there is no limit to add.
pub fn explain(error: io::Error, _needed: usize) -> io::Error {
    error
}

/// Pages for a device to use.
pub fn allocate(len: usize) -> io::Result<MmapMut> {
    MmapMut::map_anon(len)
}
