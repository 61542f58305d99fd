//! Heap that is held back, so that running out slows weft down instead of ending the process.
//!
//! An allocation that fails is tried again with part of the reserve given up. From then until the
//! reserve is whole again [`is_short`] holds, and whatever stores data for later takes no more than
//! it has already promised to. The reserve's pages are never touched.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    collections::VecDeque,
    io,
    ptr::NonNull,
    sync::{
        Mutex, Once,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use arrayvec::ArrayVec;
use memmap2::MmapMut;

use crate::{base::error::Error, os};

const PIECE: Layout = Layout::new::<[u8; 2 << 20]>();
const WHOLE: usize = 16;
/// The largest request that the reserve is spent on. Larger ones must be able to fail.
const LARGEST: usize = 8 << 20;

/// The standard lock, because it never allocates.
static PIECES: Mutex<ArrayVec<Piece, WHOLE>> = Mutex::new(ArrayVec::new_const());
/// How many there are, so that a whole reserve is never locked, and so never at a `fork`.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static IS_SHORT: AtomicBool = AtomicBool::new(false);

enum Piece {
    /// The better kind: the heap would write a header, which can bring in a whole huge page.
    Mapped(#[expect(dead_code, reason = "held to be dropped")] MmapMut),
    /// Freed memory often stays with the heap, and then nothing can be mapped.
    Allocated(NonNull<u8>),
}

// SAFETY: a piece owns its memory, which any thread may free.
unsafe impl Send for Piece {}

impl Piece {
    fn take() -> Option<Self> {
        // SAFETY: the layout's size is not zero.
        let allocate = || NonNull::new(unsafe { System.alloc(PIECE) }).map(Self::Allocated);
        MmapMut::map_anon(PIECE.size()).map(Self::Mapped).ok().or_else(allocate)
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if let Self::Allocated(memory) = self {
            // SAFETY: `take` got it from the same allocator, with the same layout.
            unsafe { System.dealloc(memory.as_ptr(), PIECE) };
        }
    }
}

/// Whether the heap has run out, and has not yet recovered.
#[inline]
pub fn is_short() -> bool {
    IS_SHORT.load(Relaxed)
}

/// The bytes in reserve.
pub fn left() -> usize {
    COUNT.load(Relaxed) * PIECE.size()
}

/// Takes what the reserve lacks, if there is room. Returns whether the heap has recovered.
pub fn refill() -> bool {
    static SAID: Once = Once::new();
    let was_short = is_short();
    if COUNT.load(Relaxed) < WHOLE
        && let Ok(mut pieces) = PIECES.try_lock()
    {
        let missing = pieces.remaining_capacity();
        pieces.extend(std::iter::from_fn(Piece::take).take(missing));
        COUNT.store(pieces.len(), Relaxed);
        IS_SHORT.store(!pieces.is_full(), Relaxed);
    }
    if was_short || is_short() {
        SAID.call_once(|| tracing::error!("holding messages back: {}", cause()));
    }
    !is_short()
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
    PIECES.lock().is_ok_and(|mut pieces| {
        let is_spent = pieces.pop().is_some();
        COUNT.store(pieces.len(), Relaxed);
        IS_SHORT.store(true, Relaxed);
        is_spent
    })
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
