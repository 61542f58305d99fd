//! libibverbs and librdmacm, opened on first use so that weft loads without them.

use std::{
    ffi::{CStr, c_char, c_int},
    io,
    ops::Deref,
    os::fd::{AsFd, BorrowedFd},
    ptr::NonNull,
    sync::OnceLock,
};

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, missing_docs)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}

pub use generated::*;

static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();

/// Opens the libraries, once.
pub fn load() -> Result<(), String> {
    // SAFETY: this is the library whose headers the bindings were made from.
    let open = || unsafe { Library::new("librdmacm.so.1") }.map_err(|error| error.to_string());
    LIBRARY.get_or_init(open).as_ref().map(drop).map_err(String::clone)
}

/// The libraries' functions, after [`load`] has succeeded.
pub fn library() -> &'static Library {
    LIBRARY.get().and_then(|loaded| loaded.as_ref().ok()).expect("the libraries are loaded")
}

/// Whether pinned pages stay with the parent after a `fork`: since Linux 5.12, or where
/// `RDMAV_FORK_SAFE` has the library see to it.
pub fn pins_survive_fork() -> bool {
    // SAFETY: the function has this signature in every library that has it (rdma-core 35 on).
    let status = unsafe {
        let library = libloading::Library::new("libibverbs.so.1").ok();
        let query = library.as_ref().and_then(|library| {
            library.get::<unsafe extern "C" fn() -> c_int>(b"ibv_is_fork_initialized").ok()
        });
        query.map(|query| query())
    };
    status.map_or_else(|| std::env::var_os("RDMAV_FORK_SAFE").is_some(), |status| status != 0)
}

/// Reads a status in either of the libraries' styles: an error number, or -1 and `errno`.
#[inline]
pub fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.abs())),
    }
}

/// # Safety
/// `text` is a terminated string that is never freed.
pub unsafe fn constant_text(text: *const c_char) -> &'static str {
    // SAFETY: as the caller vouches.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap_or("unknown")
}

/// A library object and the function that frees it.
pub trait Object {
    /// # Safety
    /// `object` is live, nothing that was made from it is, and it is not used again.
    unsafe fn free(object: *mut Self);
}

macro_rules! objects {
    ($($type:ident: $free:ident,)*) => {$(
        impl Object for $type {
            unsafe fn free(object: *mut Self) {
                // SAFETY: as the caller vouches. It fails only on a device that has been removed.
                unsafe { library().$free(object) };
            }
        }
    )*};
}

objects! {
    ibv_context: ibv_close_device,
    ibv_pd: ibv_dealloc_pd,
    ibv_mr: ibv_dereg_mr,
    ibv_comp_channel: ibv_destroy_comp_channel,
    ibv_cq: ibv_destroy_cq,
    ibv_srq: ibv_destroy_srq,
    ibv_qp: ibv_destroy_qp,
    rdma_event_channel: rdma_destroy_event_channel,
    rdma_cm_id: rdma_destroy_id,
}

/// Owns a library object.
pub struct Owned<T: Object>(NonNull<T>);

// SAFETY: the libraries' objects belong to no thread, and their functions are thread-safe.
unsafe impl<T: Object> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Object> Sync for Owned<T> {}

impl<T: Object> Owned<T> {
    /// Takes what a constructor just returned; null means `errno`.
    ///
    /// # Safety
    /// Nothing else frees it, and it is dropped before the objects that it was made from.
    pub unsafe fn new(object: *mut T) -> io::Result<Self> {
        NonNull::new(object).map(Self).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: Object> Deref for Owned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the object is live, and the library changes it only within calls that we make.
        unsafe { self.0.as_ref() }
    }
}

macro_rules! descriptors {
    ($($type:ident: $field:ident,)*) => {$(
        /// Becomes readable when the object has an event.
        impl AsFd for Owned<$type> {
            fn as_fd(&self) -> BorrowedFd<'_> {
                // SAFETY: the library keeps the descriptor open until the object is freed.
                unsafe { BorrowedFd::borrow_raw(self.$field) }
            }
        }
    )*};
}

descriptors! {
    ibv_context: async_fd,
    ibv_comp_channel: fd,
    rdma_event_channel: fd,
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`.
        unsafe { T::free(self.raw()) }
    }
}
