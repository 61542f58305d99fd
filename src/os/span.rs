//! An address and a length.

/// A contiguous piece of memory, laid out as `struct iovec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Span {
    /// The first byte.
    pub start: *mut u8,
    /// The number of bytes.
    pub len: usize,
}

// SAFETY: a span is only an address and a length; it gives no access by itself.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}
