//! The process's one service thread, which does all that must not wait for the application.

use std::{io, mem, sync::mpsc};

use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Handle},
    task::AbortHandle,
};

use crate::os::{fork, thread};

/// The running service, and the process that it runs in.
static RUNNING: Mutex<Option<(Service, u32)>> = Mutex::new(None);

/// A handle to the service thread.
#[derive(Clone, Debug)]
pub struct Service(Handle);

/// Work on the service thread, which is cancelled when this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Task {
    abort: AbortHandle,
    /// Disconnects once the work and all that it owns are gone.
    gone: Mutex<mpsc::Receiver<()>>,
}

impl Service {
    /// The service, which is started if this process has none yet.
    pub fn get() -> io::Result<Self> {
        let mut running = RUNNING.lock();
        if let Some((service, _)) =
            running.as_ref().filter(|(_, process)| *process == fork::generation())
        {
            return Ok(service.clone());
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let service = Self(runtime.handle().clone());
        thread::spawn_quiet("weft-service", move || runtime.block_on(std::future::pending()))?;
        // A forked child leaves its copy of the parent's alone.
        mem::forget(running.replace((service.clone(), fork::generation())));
        Ok(service)
    }

    /// Runs `work` on the service thread.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        let (alive, gone) = mpsc::channel();
        // Fields are dropped in order, whether or not the work ever starts.
        let mut held = (Box::pin(work), alive);
        let work = std::future::poll_fn(move |context| {
            let held = &mut held;
            held.0.as_mut().poll(context)
        });
        Task { abort: self.0.spawn(work).abort_handle(), gone: Mutex::new(gone) }
    }
}

impl Task {
    /// Cancels the work and waits until its sockets are closed. Hold no lock that it may want.
    pub fn stop(self) {
        self.abort.abort();
        let _ = self.gone.lock().recv();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.abort.abort();
    }
}
