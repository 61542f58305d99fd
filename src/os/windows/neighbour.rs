//! The process at the other end of a local socket.
//!
//! A socket can outlive its process: another may have a handle to it, and Wine leaks one whose
//! process is killed in `WSAPoll`. So a death is learnt from the process itself.

use std::{
    io,
    os::windows::io::{AsRawHandle, OwnedHandle, RawHandle},
    sync::{Arc, OnceLock},
};

use tokio::sync::SetOnce;
use windows_sys::Win32::System::Threading::{
    OpenProcess, PROCESS_DUP_HANDLE, PROCESS_QUERY_INFORMATION, PROCESS_SYNCHRONIZE,
    PROCESS_VM_OPERATION, PROCESS_VM_READ, PROCESS_VM_WRITE,
};

use super::{
    alert::Alert,
    handles::{duplicate, own},
    poll::{Poller, Signal, Source, Watched},
    process::Process,
    shared::Ticket,
};

/// Holding it keeps the process's id from being used again.
#[derive(Debug)]
pub struct Neighbour {
    handle: Arc<OwnedHandle>,
    fate: Arc<Fate>,
    _alert: Alert,
}

#[derive(Debug)]
struct Fate {
    death: SetOnce<()>,
    /// Holds the socket, and after the death also a signal that is always raised.
    news: Poller,
}

fn raised_signal() -> io::Result<&'static Signal> {
    static RAISED: OnceLock<Signal> = OnceLock::new();
    match RAISED.get() {
        Some(signal) => Ok(signal),
        None => Signal::new().inspect(Signal::raise).map(|signal| RAISED.get_or_init(|| signal)),
    }
}

impl Neighbour {
    /// The process with this id, to which `socket` leads.
    pub fn open(id: u32, socket: &impl Source) -> io::Result<Self> {
        let memory = PROCESS_VM_OPERATION | PROCESS_VM_READ | PROCESS_VM_WRITE;
        let access = PROCESS_DUP_HANDLE | PROCESS_QUERY_INFORMATION | PROCESS_SYNCHRONIZE | memory;
        // SAFETY: the call returns a new handle or null.
        let handle = Arc::new(unsafe { own(OpenProcess(access, 0, id)) }?);
        let fate = Arc::new(Fate { death: SetOnce::new(), news: Poller::new()? });
        fate.news.add(socket, 0)?;
        let (told, raised) = (fate.clone(), raised_signal()?);
        let alert = Alert::new(handle.clone(), move || {
            // Each fails only if it is done twice, and the alert is armed once.
            _ = told.death.set(());
            _ = told.news.add(raised, 0);
        })?;
        alert.arm();
        Ok(Self { handle, fate, _alert: alert })
    }

    /// For copies to and from its memory.
    pub fn process(&self) -> Process {
        Process(self.handle.as_raw_handle() as usize)
    }

    /// Gives it a handle to the memory, and returns that handle's value there.
    pub fn give(&self, ticket: &Ticket) -> io::Result<RawHandle> {
        duplicate(&ticket.0, Some(&self.handle), None)
    }

    pub fn is_dead(&self) -> bool {
        self.fate.death.initialized()
    }

    pub async fn until_dead(&self) {
        self.fate.death.wait().await;
    }
}

/// Ready when the socket is, and for ever after the death.
impl Source for Neighbour {
    fn watched(&self) -> Watched {
        self.fate.news.watched()
    }
}
