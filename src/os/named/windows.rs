//! Memory that processes find by a name, which weft does not offer on Windows.

use std::{io, sync::atomic::AtomicU64};

/// Whether [`NamedMemory::open`] can succeed.
pub const IS_AVAILABLE: bool = false;

/// Has no values.
#[derive(Debug)]
pub enum NamedMemory {}

/// Has no values.
#[derive(Debug)]
pub enum Holder {}

impl NamedMemory {
    /// Always fails.
    pub async fn open(_: &[u8], _: usize, _: bool) -> io::Result<(Self, Holder)> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "named address vectors need Linux"))
    }

    /// Is never reached.
    pub fn words(&self) -> &[AtomicU64] {
        match *self {}
    }
}

impl Holder {
    /// Is never reached.
    pub async fn serve(self) {
        match self {}
    }
}
