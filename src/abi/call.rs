//! What every entry point does with its arguments and its result.

use std::{
    ffi::{CStr, c_char, c_void},
    panic::{AssertUnwindSafe, catch_unwind},
    slice,
};

use crate::{
    base::{
        error::{Error, Result},
        sys::iovec,
    },
    fabric::negotiate::MAX_IOV,
    memory::buffer::Buffer,
    session::Name,
};

/// A C return type that carries a count or a negative error.
pub trait Code {
    fn of(result: Result<usize>) -> Self;
}

impl Code for isize {
    #[inline(always)]
    fn of(result: Result<usize>) -> Self {
        result.map_or_else(|error| -error.code() as Self, |count| count as Self)
    }
}

impl Code for i32 {
    fn of(result: Result<usize>) -> Self {
        isize::of(result) as Self
    }
}

/// Runs an entry point's body. A panic must not unwind into C.
#[inline(always)]
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Error::OTHER))
}

/// Runs an entry point that returns a count.
#[inline(always)]
pub fn count<C: Code>(body: impl FnOnce() -> Result<usize>) -> C {
    C::of(guard(body))
}

/// Runs an entry point that returns 0 for success.
#[inline(always)]
pub fn status<C: Code>(body: impl FnOnce() -> Result<()>) -> C {
    C::of(guard(body).map(|()| 0))
}

/// Declares entry points that only pass their arguments on to an `unsafe fn`.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) => $call:expr;)*) => {$(
        unsafe extern "C" fn $name($($argument: $type),*) -> isize {
            // SAFETY: the caller's promises about the arguments are passed on with them.
            $crate::abi::call::status(#[inline(always)] || unsafe { $call })
        }
    )*};
}
pub(super) use forward;

/// Declares slots for what an object does not do, one for each number of arguments. libfabric
/// calls most slots without checking for null.
macro_rules! missing {
    ($($name:ident($($type:ident)*);)*) => {$(
        pub extern "C" fn $name<$($type,)* Return: Code>($(_: $type),*) -> Return {
            Return::of(Err(Error::NOT_IMPLEMENTED))
        }
    )*};
}

missing! {
    missing1(A);
    missing2(A B);
    missing3(A B C);
    missing4(A B C D);
    missing5(A B C D E);
    missing6(A B C D E F);
}

/// # Safety
/// `pointer` is null or valid for `'a`.
#[inline(always)]
pub unsafe fn input<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: by the contract above.
    unsafe { pointer.as_ref() }.ok_or(Error::INVALID)
}

/// # Safety
/// `pointer` is null, or valid and not otherwise used for `'a`.
pub unsafe fn output<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: by the contract above.
    unsafe { pointer.as_mut() }.ok_or(Error::INVALID)
}

/// # Safety
/// `start` is null or points to `len` values that are valid for `'a`.
#[inline(always)]
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() || len > isize::MAX as usize / size_of::<T>() => Err(Error::INVALID),
        // SAFETY: by the contract above.
        _ => Ok(unsafe { slice::from_raw_parts(start, len) }),
    }
}

/// # Safety
/// `text` is null or terminated.
pub unsafe fn text(text: *const c_char) -> Option<String> {
    // SAFETY: by the contract above.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// `start` is null or points to `len` bytes that stay valid until their operation ends.
#[inline(always)]
pub unsafe fn buffer(start: *const c_void, len: usize) -> Result<Buffer> {
    if start.is_null() && len > 0 {
        Err(Error::INVALID)
    } else {
        // SAFETY: by the contract above.
        Ok(unsafe { Buffer::lent(start.cast(), len) })
    }
}

/// As [`buffer`], for a receive. Some programs post one with no memory when they expect no bytes.
///
/// # Safety
/// As for [`buffer`].
#[inline(always)]
pub unsafe fn room(start: *const c_void, len: usize) -> Buffer {
    // SAFETY: by the contract above.
    unsafe { Buffer::lent(start.cast(), if start.is_null() { 0 } else { len }) }
}

/// # Safety
/// `pieces` is null or points to `count` pieces, each as for [`buffer`].
#[inline(always)]
pub unsafe fn vector(pieces: *const iovec, count: usize) -> Result<Buffer> {
    // SAFETY: by the contract above; a span is laid out as an iovec.
    unsafe {
        match array(pieces, if count <= MAX_IOV { count } else { usize::MAX })? {
            [only] => buffer(only.iov_base, only.iov_len),
            all if all.iter().any(|piece| piece.iov_base.is_null() && piece.iov_len > 0) => {
                Err(Error::INVALID)
            }
            _ => Buffer::lent_vector(array(pieces.cast(), count)?).ok_or(Error::INVALID),
        }
    }
}

/// Reads a name whose length is not given.
///
/// # Safety
/// `address` is null, or points to a whole name or at least two other bytes.
pub unsafe fn name(address: *const c_void) -> Result<Name> {
    // SAFETY: by the contract above; the first two bytes give the length.
    let bytes = unsafe {
        array(address.cast(), Name::len_of(*input(address.cast())?).ok_or(Error::INVALID)?)
    };
    Name::decode(bytes?).ok_or(Error::INVALID)
}

/// Copies as much of `bytes` as fits in `room`, and returns how much that was.
///
/// # Safety
/// `to` is null or has `room` bytes.
pub unsafe fn copy_out(bytes: &[u8], to: *mut c_void, room: usize) -> usize {
    let len = if to.is_null() { 0 } else { bytes.len().min(room) };
    // SAFETY: by the contract above.
    unsafe { crate::memory::buffer::copy(bytes.as_ptr(), to.cast(), len) };
    len
}

/// Copies as much of `bytes` as fits in `*len`, and sets that to their length.
///
/// # Safety
/// `len` is null or valid, and `to` is null or has that many bytes.
pub unsafe fn give(bytes: &[u8], to: *mut c_void, len: *mut usize) -> Result<()> {
    // SAFETY: by the contract above.
    let copied = unsafe { copy_out(bytes, to, std::mem::replace(output(len)?, bytes.len())) };
    if copied == bytes.len() { Ok(()) } else { Err(Error::TOO_SMALL) }
}

/// Copies as much of `text` as fits in `room` with a terminator.
///
/// # Safety
/// `to` is null or has `room` bytes.
pub unsafe fn copy_text(text: &[u8], to: *mut c_char, room: usize) {
    let cut = &text[..text.len().min(room.saturating_sub(1))];
    // SAFETY: by the contract above.
    unsafe { copy_out(&[cut, &[0]].concat(), to.cast(), room) };
}

/// Gives `err_data` to an error entry: copied if the caller has a buffer for it, or else lent.
///
/// # Safety
/// The pointers are an error entry's fields. `size` is null for callers older than API 1.5.
pub unsafe fn give_detail(detail: &[u8], data: *mut *mut c_void, size: *mut usize) {
    // SAFETY: by the contract above.
    unsafe {
        match size.as_mut() {
            Some(size) if *size > 0 && !(*data).is_null() => *size = copy_out(detail, *data, *size),
            size => {
                *data = if detail.is_empty() {
                    std::ptr::null_mut()
                } else {
                    detail.as_ptr().cast_mut().cast()
                };
                size.into_iter().for_each(|size| *size = detail.len());
            }
        }
    }
}

/// `fi_cq_strerror` and `fi_eq_strerror`: `prov_errno` is a libfabric error number.
pub unsafe extern "C" fn describe_error<Queue>(
    _: *mut Queue,
    number: i32,
    _: *const c_void,
    to: *mut c_char,
    room: usize,
) -> *const c_char {
    let text = Error::from_code(number.saturating_abs()).map_or(c"Success", Error::text);
    // SAFETY: the arguments are as `fi_cq_strerror` requires.
    unsafe { copy_text(text.to_bytes(), to, room) };
    if to.is_null() || room == 0 { text.as_ptr() } else { to }
}
