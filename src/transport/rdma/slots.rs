//! Registered buffers of one size, for messages in both directions.

use std::{io, slice, sync::Arc};

use memmap2::MmapRaw;

use super::device::{Device, Local, Region};
use crate::memory::{buffer::Span, registration::Role};

/// The size of a slot, and so of the largest message.
pub const SLOT: usize = 8 << 10;
/// How many slots are made at a time.
pub const BLOCK: usize = 16;

struct Block<R> {
    /// Declared first, so that the pages are unpinned before they are unmapped.
    region: R,
    pages: MmapRaw,
}

/// The sole owner of [`SLOT`] registered bytes.
pub struct Slot<R> {
    whole: Local,
    _block: Arc<Block<R>>,
}

impl<R: Region> Slot<R> {
    /// Makes [`BLOCK`] slots.
    pub fn block<D: Device<Region = R>>(device: &D) -> io::Result<Vec<Self>> {
        let pages = device.placement().allocate(BLOCK * SLOT)?;
        let start = pages.as_ptr() as usize;
        let region = device.register(start..start + pages.len(), Role::Private)?;
        let block = Arc::new(Block { region, pages });
        let slot = |index| {
            let span =
                Span { start: block.pages.as_mut_ptr().wrapping_add(index * SLOT), len: SLOT };
            Self { whole: Local { span, key: block.region.local_key() }, _block: block.clone() }
        };
        Ok((0..BLOCK).map(slot).collect())
    }
}

impl<R> Slot<R> {
    /// The first `len` bytes, for the device.
    #[inline]
    pub fn local(&self, len: usize) -> Local {
        Local { span: Span { len: len.min(SLOT), ..self.whole.span }, ..self.whole }
    }

    /// The contents. Whoever posts a slot leaves it alone until the device is done with it.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block keeps the bytes mapped, and no other slot overlaps them.
        unsafe { slice::from_raw_parts(self.whole.span.start, SLOT) }
    }

    /// The contents, to be filled.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { slice::from_raw_parts_mut(self.whole.span.start, SLOT) }
    }
}
