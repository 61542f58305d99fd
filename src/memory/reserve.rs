//! Heap that is held back, so that running out slows weft down instead of ending the process.
//!
//! An allocation that fails is tried again with part of the reserve given up. From then until the
//! reserve is whole again [`is_short`] holds, and whatever stores data for later takes no more than
//! it has already promised to. The reserve's pages are never touched.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    collections::VecDeque,
    io,
    ptr::null_mut,
    sync::{
        Once,
        atomic::{
            AtomicBool, AtomicPtr,
            Ordering::{AcqRel, Relaxed},
        },
    },
};

use crate::{base::error::Error, os};

const PIECE: Layout = Layout::new::<[u8; 2 << 20]>();
/// The largest request that the reserve is spent on. Larger ones must be able to fail.
const LARGEST: usize = 8 << 20;

/// Each is null, or was allocated by [`System`] as a [`PIECE`].
static PIECES: [AtomicPtr<u8>; 16] = [const { AtomicPtr::new(null_mut()) }; 16];
static IS_SHORT: AtomicBool = AtomicBool::new(false);

/// Whether the heap has run out, and has not yet recovered.
#[inline]
pub fn is_short() -> bool {
    IS_SHORT.load(Relaxed)
}

/// The bytes in reserve.
pub fn left() -> usize {
    PIECES.iter().filter(|piece| !piece.load(Relaxed).is_null()).count() * PIECE.size()
}

/// Takes what the reserve lacks, if the heap has it. Returns whether the reserve is whole.
pub fn refill() -> bool {
    static SAID: Once = Once::new();
    let is_whole = PIECES.iter().filter(|piece| piece.load(Relaxed).is_null()).all(|piece| {
        // SAFETY: the layout's size is not zero.
        let fresh = unsafe { System.alloc(PIECE) };
        !fresh.is_null() && {
            replace(piece, fresh);
            true
        }
    });
    if IS_SHORT.swap(!is_whole, Relaxed) || !is_whole {
        SAID.call_once(|| tracing::error!("holding messages back: {}", cause()));
    }
    is_whole
}

/// Logs that an allocation of `len` bytes has failed, and gives the error for that.
pub fn refusal(len: usize) -> Error {
    tracing::error!("cannot allocate {len} bytes: {}", cause());
    Error::NO_MEMORY
}

/// Makes room for one more entry: by doubling, or else by a step that the reserve can cover.
#[inline]
pub fn grow<T>(table: &mut VecDeque<T>) {
    if table.try_reserve(1).is_err() {
        table.reserve_exact(PIECE.size() / size_of::<T>());
    }
}

fn cause() -> String {
    os::explain(&io::ErrorKind::OutOfMemory.into())
}

/// Frees what `piece` held. Returns whether it held anything.
fn replace(piece: &AtomicPtr<u8>, with: *mut u8) -> bool {
    let old = piece.swap(with, AcqRel);
    if !old.is_null() {
        // SAFETY: it was allocated as a piece, and the swap gave it to this thread alone.
        unsafe { System.dealloc(old, PIECE) };
    }
    !old.is_null()
}

/// Calls `allocate`, which needs `more` bytes, until it succeeds or the reserve is spent.
#[inline]
fn insist(more: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    loop {
        let memory = allocate();
        if !memory.is_null() || more > LARGEST || !spend() {
            return memory;
        }
    }
}

#[cold]
fn spend() -> bool {
    IS_SHORT.store(true, Relaxed);
    PIECES.iter().any(|piece| replace(piece, null_mut()))
}

/// The system's allocator, with the reserve behind it.
struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: all memory comes from `System` and goes back to it, under the caller's own layouts.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is that of `System`.
        insist(layout.size(), || unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is that of `System`.
        insist(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is that of `System`, and a failure leaves `old` valid.
        insist(size.saturating_sub(layout.size()), || unsafe { System.realloc(old, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is that of `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}
