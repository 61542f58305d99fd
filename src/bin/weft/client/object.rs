//! Ownership of libfabric's objects, and its return codes.

use std::ptr::{self, NonNull};

use anyhow::{Context, Result, anyhow};
use weft_fi::base::{error::Error, sys};

pub const LONGEST_NAME: usize = 511;

pub fn core_version() -> u32 {
    // SAFETY: it only returns a constant.
    unsafe { sys::fi_version() }
}

/// The error for a positive `FI_E*` number that `function` gave.
#[cold]
pub fn failure(function: &str, code: i32) -> anyhow::Error {
    anyhow!("{function}: {}", Error::from_code(code).unwrap_or(Error::OTHER))
}

/// Turns a negative return code into an error.
pub fn check(function: &str, code: i32) -> Result<()> {
    if code < 0 { Err(failure(function, -code)) } else { Ok(()) }
}

/// An open object, closed on drop. Each `fid_*` structure starts with its `fid`.
pub struct Object<T>(NonNull<T>);

impl<T> Object<T> {
    /// Takes the object that `open` stores.
    ///
    /// # Safety
    /// When `open` succeeds it must have stored an open object, which nothing else closes and
    /// whose parents outlive the result.
    pub unsafe fn open(function: &str, open: impl FnOnce(*mut *mut T) -> i32) -> Result<Self> {
        let mut object = ptr::null_mut();
        check(function, open(&raw mut object))?;
        NonNull::new(object).map(Self).with_context(|| format!("{function} gave no object"))
    }

    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> *mut sys::fid {
        self.raw().cast()
    }

    pub fn bind<U>(&self, other: &Object<U>, flags: u64) -> Result<()> {
        // SAFETY: both objects are open.
        check("fi_bind", unsafe { call!(self.fid(), ops.bind(other.fid(), flags)) })
    }

    pub fn enable(&self) -> Result<()> {
        let command = sys::FI_ENABLE as i32;
        // SAFETY: the object is open, and this command takes no argument.
        check("fi_enable", unsafe { call!(self.fid(), ops.control(command, ptr::null_mut())) })
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open and ours.
        unsafe { call!(self.fid(), ops.close()) };
    }
}

/// The name of the endpoint `fid`, active or passive.
///
/// # Safety
/// `fid` must be open and `table` must be its own.
pub unsafe fn name(fid: *mut sys::fid, table: *const sys::fi_ops_cm) -> Result<Vec<u8>> {
    let mut name = vec![0_u8; LONGEST_NAME];
    let mut len = name.len();
    // SAFETY: the caller's promise; `len` is the size of `name`.
    let code = unsafe {
        (*table).getname.context("no fi_getname")?(fid, name.as_mut_ptr().cast(), &raw mut len)
    };
    check("fi_getname", code)?;
    name.truncate(len);
    Ok(name)
}

/// A list of `fi_info`, freed on drop.
pub struct Info(NonNull<sys::fi_info>);

impl Info {
    /// # Safety
    /// `list` must be null or come from libfabric, and nothing else may free it.
    pub unsafe fn own(list: *mut sys::fi_info) -> Result<Self> {
        NonNull::new(list).map(Self).context("libfabric gave no fi_info")
    }

    pub fn raw(&self) -> *mut sys::fi_info {
        self.0.as_ptr()
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list is ours.
        unsafe { sys::fi_freeinfo(self.raw()) };
    }
}
