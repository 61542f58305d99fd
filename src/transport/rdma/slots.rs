//! Registered buffers of one size, for messages in both directions.

use std::{io, slice, sync::Arc};

use super::{
    device::{Device, Local, Region},
    pinned::Pinned,
};
use crate::memory::{buffer::Span, registration::Role};

/// The size of a slot, and so of the largest message.
pub const SLOT: usize = 8 << 10;
/// How many slots are made at a time.
pub const BLOCK: usize = 16;

/// The sole owner of [`SLOT`] registered bytes.
pub struct Slot<R> {
    whole: Local,
    _block: Arc<Pinned<R>>,
}

impl<R: Region> Slot<R> {
    /// Makes [`BLOCK`] slots.
    pub fn block<D: Device<Region = R>>(device: &D) -> io::Result<Vec<Self>> {
        let block = Arc::new(Pinned::new(device, BLOCK * SLOT, Role::Private)?);
        let slot = |index| Self { whole: block.local(index * SLOT, SLOT), _block: block.clone() };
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
        // SAFETY: as in `bytes`, and the slot is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.whole.span.start, SLOT) }
    }
}
