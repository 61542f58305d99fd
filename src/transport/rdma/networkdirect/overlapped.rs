//! Control calls, which a provider may finish after they return.

use std::{
    cell::UnsafeCell,
    io,
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr::null,
    sync::Arc,
};

use windows_sys::Win32::System::{IO::OVERLAPPED, Threading::CreateEventW};

use super::{status::Status, sys::Object};
use crate::os::{alert::Alert, handles};

/// An `OVERLAPPED` that does not move, and its event.
pub struct Overlapped {
    raw: Box<UnsafeCell<OVERLAPPED>>,
    event: Arc<OwnedHandle>,
}

// SAFETY: the structure belongs to no thread, and is reached only through `&mut`.
unsafe impl Send for Overlapped {}
// SAFETY: as above.
unsafe impl Sync for Overlapped {}

impl Overlapped {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call returns a new handle or null.
        let event = unsafe { handles::own(CreateEventW(null(), 1, 0, null())) }?;
        let raw = OVERLAPPED { hEvent: event.as_raw_handle(), ..Default::default() };
        Ok(Self { raw: Box::new(raw.into()), event: event.into() })
    }

    /// Makes a call on `object`, and blocks until it is over.
    pub fn run(
        &mut self,
        object: &Object,
        call: impl FnOnce(*mut OVERLAPPED) -> Status,
    ) -> Result<(), Status> {
        let mut status = call(self.raw.get());
        while status == Status::PENDING {
            // SAFETY: the object has this call under way.
            status = unsafe { object.overlapped_result(self.raw.get(), 1) };
        }
        status.check()
    }
}

/// An object's calls, one at a time, that nobody blocks on. Dropping it cancels the current one.
pub struct Call {
    object: Object,
    overlapped: Overlapped,
    /// The current call's status, until its end has been reported.
    status: Option<Status>,
    alert: Alert,
}

impl Call {
    /// `wake` runs, on any thread, whenever [`Self::poll`] may have something to say.
    pub fn new(object: &Object, wake: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        let overlapped = Overlapped::new()?;
        let alert = Alert::new(overlapped.event.clone(), wake)?;
        Ok(Self { object: object.clone(), overlapped, status: None, alert })
    }

    pub fn is_idle(&self) -> bool {
        self.status.is_none()
    }

    /// Makes a call on the object. However it ends, [`Self::poll`] tells.
    pub fn start(&mut self, call: impl FnOnce(*mut OVERLAPPED) -> Status) {
        assert!(self.is_idle());
        self.status = Some(call(self.overlapped.raw.get()));
        if self.status == Some(Status::PENDING) { self.alert.arm() } else { self.alert.fire() }
    }

    /// How the current call ended, once.
    pub fn poll(&mut self) -> Option<Result<(), Status>> {
        let mut status = self.status?;
        if status == Status::PENDING {
            // SAFETY: the object has this call under way.
            status = unsafe { self.object.overlapped_result(self.overlapped.raw.get(), 0) };
        }
        if status == Status::PENDING {
            // A call of several phases sets its event after each.
            self.alert.arm();
            return None;
        }
        self.status = None;
        Some(status.check())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.status == Some(Status::PENDING) {
            // SAFETY: an object that has a call under way extends `IND2Overlapped`.
            _ = unsafe { self.object.cancel_overlapped() };
            // The provider writes to the structure until the call is over.
            _ = self.overlapped.run(&self.object, |_| Status::PENDING);
        }
    }
}
