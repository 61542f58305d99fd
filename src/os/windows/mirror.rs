//! One socket that stands for a set, because `FI_WAIT_FD` gives the application only one.

use std::{
    io,
    os::windows::io::{AsRawSocket, AsSocket, RawSocket},
    sync::{
        Arc,
        mpsc::{self, SyncSender},
    },
};

use super::{
    poll::{Signal, Watched, sleep_on},
    thread::spawn_quiet,
};

/// A thread that sleeps on the set, and raises a signal when it is ready.
#[derive(Debug)]
pub struct Mirror {
    ready: Arc<Signal>,
    stop: Arc<Signal>,
    again: SyncSender<()>,
}

impl Mirror {
    pub fn start(set: Watched) -> io::Result<Self> {
        let (again, turns) = mpsc::sync_channel(1);
        let mirror = Self { ready: Signal::new()?.into(), stop: Signal::new()?.into(), again };
        let (ready, stop) = (mirror.ready.clone(), mirror.stop.clone());
        spawn_quiet("weft-wait", move || {
            for () in turns {
                sleep_on([&set, &*stop], None);
                ready.raise();
            }
        })?;
        mirror.rearm();
        Ok(mirror)
    }

    pub fn socket(&self) -> RawSocket {
        self.ready.as_socket().as_raw_socket()
    }

    pub fn rearm(&self) {
        self.ready.clear();
        // If it is full, the thread has a turn coming already.
        _ = self.again.try_send(());
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.stop.raise();
    }
}
