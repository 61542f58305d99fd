//! Pages of weft's own that are registered with a device.

use std::io;

use memmap2::MmapRaw;

use super::device::{Device, Local, Region};
use crate::memory::{buffer::Span, registration::Role};

/// Zeroed pages, on the device's NUMA node.
pub struct Pinned<R> {
    /// Declared first, so that the pages are unpinned before they are unmapped.
    pub region: R,
    pages: MmapRaw,
}

impl<R: Region> Pinned<R> {
    pub fn new<D: Device<Region = R>>(device: &D, len: usize, role: Role) -> io::Result<Self> {
        let pages = device.placement().allocate(len)?;
        let start = pages.as_ptr() as usize;
        Ok(Self { region: device.register(start..start + len, role)?, pages })
    }

    /// The `len` bytes at `offset`.
    pub fn local(&self, offset: usize, len: usize) -> Local {
        assert!(offset + len <= self.pages.len());
        let start = self.pages.as_mut_ptr().wrapping_add(offset);
        Local { span: Span { start, len }, key: self.region.local_key() }
    }
}
