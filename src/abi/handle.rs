//! The objects that the application holds: a `fid` struct with a Rust value behind it.

use std::{ffi::c_void, ops::Deref, ptr, sync::Arc};

use parking_lot::Mutex;

use super::call::{self, missing3, missing5, status};
use crate::{
    base::{
        error::{Error, Result},
        sys::{fi_ops, fid},
    },
    fabric::event_queue::Subject,
    os::fork,
};

/// A value that the application can have a handle to.
pub trait Object: Sized + 'static {
    /// The C struct, which starts with a `fid`.
    type Fid;

    /// Its generic operations. The address also tells its handles from others.
    fn ops() -> &'static fi_ops;
}

/// Keeps a handle from being closed.
#[derive(Clone, Default)]
pub struct Hold(Arc<()>);

#[repr(C)]
pub struct Handle<T: Object> {
    pub fid: T::Fid,
    object: T,
    /// Dropped after the object, which uses what they hold.
    holds: Mutex<Vec<Hold>>,
    users: Hold,
    process: u32,
}

impl<T: Object> Handle<T> {
    /// A handle whose C struct is `wrap` of its `fid`. It stays until it is closed.
    pub fn create(
        object: T,
        (class, context): (u32, *mut c_void),
        holds: Vec<Hold>,
        wrap: impl FnOnce(fid) -> T::Fid,
    ) -> *mut T::Fid {
        let fid = wrap(fid { fclass: class as usize, context, ops: table(T::ops()) });
        Box::into_raw(Box::new(Self {
            fid,
            object,
            holds: Mutex::new(holds),
            users: Hold::default(),
            process: fork::generation(),
        }))
        .cast()
    }

    /// The handle that a call was made on.
    ///
    /// # Safety
    /// `fid` is such a handle, and stays open for `'a`.
    #[inline(always)]
    pub unsafe fn of<'a, F>(fid: *const F) -> &'a Self {
        // SAFETY: by the contract above.
        unsafe { &*fid.cast() }
    }

    /// A handle that was passed as an argument, if it is one of these.
    ///
    /// # Safety
    /// `fid` is null or some provider's handle, and stays open for `'a`.
    pub unsafe fn checked<'a, F>(fid: *const F) -> Result<&'a Self> {
        // SAFETY: by the contract above; only these handles have this table.
        unsafe {
            if ptr::eq(call::input(fid.cast::<fid>())?.ops, T::ops()) {
                Ok(Self::of(fid))
            } else {
                Err(Error::INVALID)
            }
        }
    }

    /// What events about it say.
    pub fn subject(&self) -> Subject {
        let fid = ptr::from_ref(self).cast::<fid>();
        // SAFETY: the handle starts with a `fid`.
        Subject { fid: fid as usize, context: unsafe { (*fid).context } as usize }
    }

    /// Keeps this from being closed for as long as the result lives.
    pub fn hold(&self) -> Hold {
        self.users.clone()
    }

    /// Keeps `other` from being closed until this is.
    pub fn depend_on(&self, other: &Handle<impl Object>) {
        self.holds.lock().push(other.hold());
    }
}

impl<T: Object> Deref for Handle<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.object
    }
}

/// `fi_close`.
pub unsafe extern "C" fn close<T: Object>(fid: *mut fid) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_close` requires.
        let handle = unsafe { Handle::<T>::of(fid) };
        // A forked child's copy is left alone: closing it would end the parent's connections.
        if handle.process != fork::generation() {
            return Ok(());
        }
        if Arc::strong_count(&handle.users.0) > 1 {
            return Err(Error::BUSY);
        }
        // SAFETY: it came from `Box::into_raw`, and the application has given it up.
        drop(unsafe { Box::from_raw(fid.cast::<Handle<T>>()) });
        Ok(())
    })
}

/// The generic operations of an object that can only be closed.
pub const fn plain_ops<T: Object>() -> fi_ops {
    fi_ops {
        size: size_of::<fi_ops>(),
        close: Some(close::<T>),
        bind: Some(missing3),
        control: Some(missing3),
        ops_open: Some(missing5),
        tostr: None,
        ops_set: Some(missing5),
    }
}

/// Implements [`Object`], with the generic operations that the type has besides close.
macro_rules! object {
    ($type:ty: $fid:ty $(, $slot:ident: $function:expr)*) => {
        impl $crate::abi::handle::Object for $type {
            type Fid = $fid;

            fn ops() -> &'static $crate::base::sys::fi_ops {
                static OPS: $crate::base::sys::fi_ops =
                    $crate::base::sys::fi_ops { $($slot: Some($function),)* ..$crate::abi::handle::plain_ops::<$type>() };
                &OPS
            }
        }
    };
}
pub(super) use object;

/// A table as libfabric's structs point to it. Nothing writes through the pointer.
pub fn table<T>(table: &'static T) -> *mut T {
    ptr::from_ref(table).cast_mut()
}
