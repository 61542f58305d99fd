//! The bytes that an operation reads or fills.

use std::{ptr, slice, sync::Arc};

use super::reserve;
use crate::base::error::Result;
pub use crate::os::process::Span;

/// Memory that the application lent for an operation, or a private copy of some bytes.
///
/// Clones and slices refer to the same bytes. Lent memory is valid only until its operation
/// ends, so whoever ends an operation first drops every clone, those held by links included.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The whole buffer when it is contiguous. Otherwise only the length counts.
    whole: Span,
    backing: Option<Arc<Backing>>,
}

#[derive(Debug)]
enum Backing {
    Scattered(Box<[Span]>),
    Owned(#[expect(dead_code, reason = "held to be dropped")] Allocation),
}

/// A `Box<[u8]>` kept as a raw span, because clones of its buffer write to it.
#[derive(Debug)]
struct Allocation(Span);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the span came from `Box::into_raw`, and the last buffer that used it is gone.
        drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(self.0.start, self.0.len)) });
    }
}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self { whole: Span { start: ptr::null_mut(), len: 0 }, backing: None };

    /// Borrows `len` bytes at `start`.
    ///
    /// # Safety
    /// The bytes stay valid for as long as the buffer or a clone is used, and are writable if
    /// it is written to.
    #[inline]
    pub unsafe fn lent(start: *const u8, len: usize) -> Self {
        Self { whole: Span { start: start.cast_mut(), len }, backing: None }
    }

    /// Borrows several pieces as one buffer. `None` if their lengths overflow.
    ///
    /// # Safety
    /// As for [`Self::lent`], for every piece.
    #[inline]
    pub unsafe fn lent_vector(spans: &[Span]) -> Option<Self> {
        match spans {
            [] => Some(Self::EMPTY),
            &[whole] => Some(Self { whole, backing: None }),
            _ => Self::scattered(spans.iter().copied()),
        }
    }

    fn scattered(spans: impl Iterator<Item = Span>) -> Option<Self> {
        let spans: Box<[Span]> = spans.filter(|span| span.len > 0).collect();
        let len = spans.iter().try_fold(0usize, |sum, span| sum.checked_add(span.len))?;
        Some(match *spans {
            [whole] => Self { whole, backing: None },
            _ => Self {
                whole: Span { start: ptr::null_mut(), len },
                backing: Some(Arc::new(Backing::Scattered(spans))),
            },
        })
    }

    /// Lent `parts` as one buffer. `None` if their lengths overflow.
    pub fn joined(parts: &[Self]) -> Option<Self> {
        let is_owned = |part: &Self| matches!(part.backing.as_deref(), Some(Backing::Owned(_)));
        assert!(!parts.iter().any(is_owned), "the result would not keep its parts alive");
        Self::scattered(parts.iter().flat_map(Self::spans).copied())
    }

    /// Takes over `bytes`, which live until the last clone is dropped.
    pub fn owned(bytes: impl Into<Box<[u8]>>) -> Self {
        let bytes = Box::into_raw(bytes.into());
        let whole = Span { start: bytes.cast(), len: bytes.len() };
        Self { whole, backing: Some(Arc::new(Backing::Owned(Allocation(whole)))) }
    }

    /// `len` zeros, if there is memory for them.
    pub fn try_zeroed(len: usize) -> Result<Self> {
        Self::try_filled(len, |bytes| bytes.resize(len, 0))
    }

    /// A private copy, if there is memory for one.
    pub fn try_copy(&self) -> Result<Self> {
        Self::try_filled(self.len(), |bytes| self.append_to(bytes))
    }

    fn try_filled(len: usize, fill: impl FnOnce(&mut Vec<u8>)) -> Result<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| reserve::refusal(len))?;
        fill(&mut bytes);
        Ok(Self::owned(bytes))
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.whole.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The contiguous pieces, in order.
    #[inline]
    pub fn spans(&self) -> &[Span] {
        match self.backing.as_deref() {
            Some(Backing::Scattered(spans)) => spans,
            _ => slice::from_ref(&self.whole),
        }
    }

    /// The address of the first byte.
    #[inline]
    pub fn address(&self) -> usize {
        self.spans().first().map_or(0, |span| span.start as usize)
    }

    /// The pieces that hold `len` bytes from `offset` on, cut short at the buffer's end.
    pub fn spans_within(&self, offset: usize, len: usize) -> impl Iterator<Item = Span> {
        within(self.spans().iter().copied(), offset, len)
    }

    /// Up to `len` bytes from `offset` on.
    #[inline]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        if let Some(Backing::Scattered(_)) = self.backing.as_deref() {
            return Self::scattered(self.spans_within(offset, len)).expect("a part is no longer");
        }
        let offset = offset.min(self.len());
        let start = self.whole.start.wrapping_add(offset);
        let whole = Span { start, len: len.min(self.len() - offset) };
        Self { whole, backing: self.backing.clone() }
    }

    /// The bytes, if they are in one piece.
    #[inline]
    pub fn contiguous(&self) -> Option<&[u8]> {
        match *self.spans() {
            [] | [Span { len: 0, .. }] => Some(&[]),
            // SAFETY: the span is valid by the constructors' contract.
            [span] => Some(unsafe { slice::from_raw_parts(span.start, span.len) }),
            _ => None,
        }
    }

    /// The bytes from `offset` to the end of the piece that holds it.
    pub fn piece(&self, offset: usize) -> &[u8] {
        self.spans_within(offset, usize::MAX).next().map_or(&[], |span| {
            // SAFETY: the span is valid by the constructors' contract.
            unsafe { slice::from_raw_parts(span.start, span.len) }
        })
    }

    /// As [`Self::piece`], to be filled.
    pub fn piece_mut(&mut self, offset: usize) -> &mut [u8] {
        self.spans_within(offset, usize::MAX).next().map_or(&mut [], |span| {
            // SAFETY: the span is valid and writable by the constructors' contract.
            unsafe { slice::from_raw_parts_mut(span.start, span.len) }
        })
    }

    /// Appends the bytes to `out`.
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.len();
        out.reserve(self.len());
        while out.len() < end {
            out.extend_from_slice(self.piece(self.len() - (end - out.len())));
        }
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }

    /// Fills `out`, which is as long as the buffer.
    #[inline(always)]
    pub fn read(&self, out: &mut [u8]) {
        assert_eq!(out.len(), self.len());
        match self.backing {
            // SAFETY: the span is valid by the constructors' contract, and as long as `out`.
            None => unsafe { copy(self.whole.start, out.as_mut_ptr(), out.len()) },
            Some(_) => self.read_pieces(out),
        }
    }

    fn read_pieces(&self, out: &mut [u8]) {
        let mut to = out.as_mut_ptr();
        for span in self.spans() {
            // SAFETY: the span is valid, and the spans together are as long as `out`.
            unsafe { copy(span.start, to, span.len) };
            to = to.wrapping_add(span.len);
        }
    }

    /// Stores as much of `bytes` as fits from `offset` on.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        if self.backing.is_none() && offset == 0 {
            // SAFETY: the span is valid and writable by the constructors' contract.
            unsafe { copy(bytes.as_ptr(), self.whole.start, bytes.len().min(self.len())) };
        } else {
            self.write_pieces(offset, bytes);
        }
    }

    /// Stores as much of `other` as fits. The two may be the same memory.
    pub fn fill_from(&self, other: &Self) {
        let mut offset = 0;
        for mut from in other.spans().iter().copied() {
            for to in self.spans_within(offset, from.len) {
                // SAFETY: both spans are valid, and `to` is no longer than what is left of `from`.
                unsafe { ptr::copy(from.start, to.start, to.len) };
                from.start = from.start.wrapping_add(to.len);
            }
            offset += from.len;
        }
    }

    fn write_pieces(&self, offset: usize, bytes: &[u8]) {
        let mut done = 0;
        for span in self.spans_within(offset, bytes.len()) {
            // SAFETY: the span is valid and writable, and no longer than what is left of `bytes`.
            unsafe { copy(bytes[done..].as_ptr(), span.start, span.len) };
            done += span.len;
        }
    }
}

/// The parts of `spans` that hold `len` bytes from `offset` on, cut short at their end.
#[inline]
pub fn within(
    spans: impl Iterator<Item = Span>,
    mut offset: usize,
    mut len: usize,
) -> impl Iterator<Item = Span> {
    spans.filter_map(move |span| {
        let skipped = offset.min(span.len);
        let taken = len.min(span.len - skipped);
        offset -= skipped;
        len -= taken;
        (taken > 0).then(|| Span { start: span.start.wrapping_add(skipped), len: taken })
    })
}

/// `memcpy`, with the sizes of inline frames copied in place rather than through a call.
///
/// # Safety
/// Both ranges are valid and do not overlap. Either pointer may be null if `len` is 0.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Two moves of `T` that overlap in the middle cover any length from one to two `T`.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both moves lie within the caller's ranges.
        unsafe {
            to.cast::<T>().write_unaligned(from.cast::<T>().read_unaligned());
            to.add(last).cast::<T>().write_unaligned(from.add(last).cast::<T>().read_unaligned());
        }
    }

    // SAFETY: the caller vouches for the ranges, and each arm stays within `len`.
    unsafe {
        match len {
            33.. => ptr::copy_nonoverlapping(from, to, len),
            16.. => ends::<u128>(from, to, len),
            8.. => ends::<u64>(from, to, len),
            4.. => ends::<u32>(from, to, len),
            2.. => ends::<u16>(from, to, len),
            1 => to.write(from.read()),
            0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(512))]

        #[test]
        fn a_vector_behaves_as_its_pieces_joined(
            mut pieces in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..5),
            bytes in prop::collection::vec(any::<u8>(), 0..80),
            offset in prop_oneof![Just(0), 0..100usize],
            len in 0..100usize,
        ) {
            let mut joined = pieces.concat();
            let spans: Vec<_> =
                pieces.iter_mut().map(|p| Span { start: p.as_mut_ptr(), len: p.len() }).collect();
            // SAFETY: `pieces` outlives the buffer.
            let buffer = unsafe { Buffer::lent_vector(&spans) }.unwrap();

            buffer.write(offset, &bytes);
            joined.iter_mut().skip(offset).zip(&bytes).for_each(|(to, from)| *to = *from);
            prop_assert_eq!(&buffer.to_vec(), &joined);

            let part: Vec<_> = joined.into_iter().skip(offset).take(len).collect();
            prop_assert_eq!(buffer.slice(offset, len).to_vec(), part);
        }
    }
}
