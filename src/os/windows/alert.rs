//! A callback for when a handle is signalled, because `WSAPoll` waits for sockets alone.

use std::{
    ffi::c_void,
    fmt, io,
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr::{null, null_mut},
    sync::Arc,
};

use windows_sys::Win32::System::Threading::{
    CloseThreadpoolWait, CreateThreadpoolWait, PTP_CALLBACK_INSTANCE, PTP_WAIT, SetThreadpoolWait,
    WaitForThreadpoolWaitCallbacks,
};

type Callback = Box<dyn Fn() + Send + Sync>;

/// A handle that the system's thread pool can watch. Dropping it waits for a running callback.
pub struct Alert {
    wait: PTP_WAIT,
    callback: Arc<Callback>,
    handle: Arc<OwnedHandle>,
}

impl Alert {
    /// An alert that is not armed.
    pub fn new(
        handle: Arc<OwnedHandle>,
        callback: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        unsafe extern "system" fn fired(
            _: PTP_CALLBACK_INSTANCE,
            callback: *mut c_void,
            _: PTP_WAIT,
            _: u32,
        ) {
            // SAFETY: `drop` waits for this function before the callback is freed.
            unsafe { (*callback.cast::<Callback>())() }
        }

        let callback = Arc::<Callback>::new(Box::new(callback));
        let context = Arc::as_ptr(&callback).cast_mut().cast();
        // SAFETY: the context is the `Callback` that `fired` takes it for.
        match unsafe { CreateThreadpoolWait(Some(fired), context, null()) } {
            0 => Err(io::Error::last_os_error()),
            wait => Ok(Self { wait, callback, handle }),
        }
    }

    /// Has the callback run once, on another thread, as soon as the handle is signalled.
    pub fn arm(&self) {
        // SAFETY: `drop` stops the wait before the handle can close.
        unsafe { SetThreadpoolWait(self.wait, self.handle.as_raw_handle(), null()) }
    }

    /// Runs the callback now.
    pub fn fire(&self) {
        (self.callback)();
    }
}

impl Drop for Alert {
    fn drop(&mut self) {
        // SAFETY: the wait is open, and is not used again.
        unsafe {
            SetThreadpoolWait(self.wait, null_mut(), null());
            WaitForThreadpoolWaitCallbacks(self.wait, 1);
            CloseThreadpoolWait(self.wait);
        }
    }
}

impl fmt::Debug for Alert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Alert").field(&self.handle).finish()
    }
}
