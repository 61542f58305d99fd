//! Control calls, which a provider may finish after they return.

use std::{
    cell::UnsafeCell,
    ffi::c_void,
    io,
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr::{null, null_mut},
    sync::Arc,
};

use windows_sys::Win32::System::{
    IO::OVERLAPPED,
    Threading::{
        CloseThreadpoolWait, CreateEventW, CreateThreadpoolWait, PTP_CALLBACK_INSTANCE, PTP_WAIT,
        SetThreadpoolWait, WaitForThreadpoolWaitCallbacks,
    },
};

use super::{status::Status, sys::Object};
use crate::os::handles;

/// An `OVERLAPPED` that does not move, and its event.
pub struct Overlapped {
    raw: Box<UnsafeCell<OVERLAPPED>>,
    event: OwnedHandle,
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
        Ok(Self { raw: Box::new(raw.into()), event })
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

type Wake = Box<dyn Fn() + Send + Sync>;

/// An object's calls, one at a time, that nobody blocks on. Dropping it cancels the current one.
pub struct Call {
    object: Object,
    overlapped: Overlapped,
    /// The current call's status, until its end has been reported.
    status: Option<Status>,
    wait: PTP_WAIT,
    wake: Arc<Wake>,
}

impl Call {
    /// `wake` runs, on any thread, whenever [`Self::poll`] may have something to say.
    pub fn new(object: &Object, wake: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        unsafe extern "system" fn fired(
            _: PTP_CALLBACK_INSTANCE,
            wake: *mut c_void,
            _: PTP_WAIT,
            _: u32,
        ) {
            // SAFETY: dropping the call waits for its callbacks before it frees `wake`.
            unsafe { (*wake.cast::<Wake>())() }
        }

        let (overlapped, wake) = (Overlapped::new()?, Arc::<Wake>::new(Box::new(wake)));
        // SAFETY: as in `fired`.
        match unsafe { CreateThreadpoolWait(Some(fired), Arc::as_ptr(&wake) as *mut _, null()) } {
            0 => Err(io::Error::last_os_error()),
            wait => Ok(Self { object: object.clone(), overlapped, status: None, wait, wake }),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.status.is_none()
    }

    /// Makes a call on the object. However it ends, [`Self::poll`] tells.
    pub fn start(&mut self, call: impl FnOnce(*mut OVERLAPPED) -> Status) {
        assert!(self.is_idle());
        self.status = Some(call(self.overlapped.raw.get()));
        if self.status == Some(Status::PENDING) { self.watch() } else { (self.wake)() }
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
            self.watch();
            return None;
        }
        self.status = None;
        Some(status.check())
    }

    fn watch(&self) {
        // SAFETY: the wait is stopped before the event is closed.
        unsafe { SetThreadpoolWait(self.wait, self.overlapped.event.as_raw_handle(), null()) }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // SAFETY: the wait and the object are live, and neither touches our memory afterwards.
        unsafe {
            SetThreadpoolWait(self.wait, null_mut(), null());
            WaitForThreadpoolWaitCallbacks(self.wait, 1);
            CloseThreadpoolWait(self.wait);
            if self.status == Some(Status::PENDING) {
                _ = self.object.cancel_overlapped();
                _ = self.overlapped.run(&self.object, |_| Status::PENDING);
            }
        }
    }
}
