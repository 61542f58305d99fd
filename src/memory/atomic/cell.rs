//! Makes the update of one element indivisible: by the CPU where it can, otherwise under a lock.

use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use portable_atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicU128};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::element::Element;
use crate::memory::buffer::Buffer;

/// Chosen by the offset within a page, so that two mappings of one page agree.
static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

#[inline]
pub(super) fn is_lock_free(size: usize, address: usize) -> bool {
    address.is_multiple_of(size) && (size <= 8 || size == 16 && AtomicU128::is_lock_free())
}

/// Replaces the element at `offset` with what `next` makes of it, and returns the old value.
///
/// `addend` says that `next` is a wrapping integer addition, which needs no retry loop.
#[inline]
pub(super) fn update<T: Element>(
    target: &Buffer,
    offset: usize,
    addend: Option<T>,
    next: impl Fn(T) -> Option<T>,
) -> T {
    let size = size_of::<T>();
    let first = target.spans_within(offset, size).next().expect("the element is in the target");
    if first.len < size || !is_lock_free(size, first.start as usize) {
        return update_locked(&target.slice(offset, size), next);
    }

    macro_rules! update_as {
        ($atomic:ty) => {{
            // SAFETY: the element is contiguous and aligned to its size, and the buffer's contract
            // makes it valid, and writable if it is written to.
            let cell = unsafe { <$atomic>::from_ptr(first.start.cast()) };
            cast(match addend {
                Some(addend) => cell.fetch_add(cast(addend), SeqCst),
                None => cell
                    .fetch_update(SeqCst, SeqCst, |old| next(cast(old)).map(cast))
                    .unwrap_or_else(|unchanged| unchanged),
            })
        }};
    }
    match size {
        1 => update_as!(AtomicU8),
        2 => update_as!(AtomicU16),
        4 => update_as!(AtomicU32),
        8 => update_as!(AtomicU64),
        _ => update_as!(AtomicU128),
    }
}

#[cold]
fn update_locked<T: Element>(element: &Buffer, next: impl Fn(T) -> Option<T>) -> T {
    let _held = LOCKS[element.address() / 64 % LOCKS.len()].lock();
    let mut old = T::new_zeroed();
    let mut filled = 0;
    while filled < element.len() {
        let piece = element.piece(filled);
        old.as_mut_bytes()[filled..][..piece.len()].copy_from_slice(piece);
        filled += piece.len();
    }
    if let Some(new) = next(old) {
        element.write(0, new.as_bytes());
    }
    old
}

#[inline]
fn cast<From: IntoBytes + Immutable, To: FromBytes>(value: From) -> To {
    To::read_from_bytes(value.as_bytes()).expect("the types are of one size")
}
