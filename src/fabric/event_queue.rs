//! Event queues. The service thread fills them, so reading one drives nothing.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use super::{domain::Domain, passive::Request, wait::Deadline};
use crate::{
    base::error::{Error, Result},
    os::poll::{Signal, sleep_on},
};

/// The object that an event is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    /// Its `fid`.
    pub fid: usize,
    /// The application's context for it, or for the operation on it.
    pub context: usize,
}

/// An entry.
#[derive(Debug)]
pub enum Event {
    /// An `fi_eq_entry`.
    Plain {
        /// Its type.
        kind: u32,
        /// What it is about.
        subject: Subject,
        /// Its data.
        data: u64,
    },
    /// An `fi_eq_cm_entry`.
    Connection {
        /// Its type.
        kind: u32,
        /// What it is about.
        subject: Subject,
        /// Who asks to connect.
        request: Option<Arc<Request>>,
        /// What the peer sent along.
        data: Vec<u8>,
    },
    /// What the application wrote: its type and bytes.
    Written(u32, Vec<u8>),
    /// An error entry.
    Failed(Fault),
}

/// An error entry.
#[derive(Debug)]
pub struct Fault {
    /// What it is about.
    pub subject: Subject,
    /// Its data.
    pub data: u64,
    /// What went wrong.
    pub error: Error,
    /// `err_data`.
    pub detail: Vec<u8>,
}

#[derive(Debug, Default)]
struct Entries {
    events: VecDeque<Event>,
    /// The fault last read, whose detail the application may still be looking at.
    lent: Option<Fault>,
}

/// `fid_eq`.
#[derive(Debug)]
pub struct EventQueue {
    entries: Mutex<Entries>,
    /// Raised while there are events.
    signal: Signal,
}

impl Domain {
    /// Has the RDMA device's events go to `events`, as errors that name `subject`. One queue gets
    /// them: that of the domain itself, or else the oldest of its endpoints'.
    pub fn report_device_events(&self, events: Arc<EventQueue>, subject: Subject, is_own: bool) {
        let report = Box::new(move |text: &str| {
            let detail = [text.as_bytes(), b"\0"].concat();
            events.push(Event::Failed(Fault { subject, data: 0, error: Error::IO, detail }));
        });
        self.with(|state| state.sessions.links.network.listen(subject.fid, is_own, report));
    }
}

impl EventQueue {
    /// An empty queue.
    pub fn new() -> Result<Self> {
        Ok(Self { entries: Mutex::default(), signal: Signal::new()? })
    }

    pub(super) fn signal(&self) -> &Signal {
        &self.signal
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.lock().events.is_empty()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Entries) -> T) -> T {
        let mut entries = self.entries.lock();
        let was_empty = entries.events.is_empty();
        let result = change(&mut entries);
        match (was_empty, entries.events.is_empty()) {
            (true, false) => self.signal.raise(),
            (false, true) => self.signal.clear(),
            _ => {}
        }
        result
    }

    /// Adds an event.
    pub fn push(&self, event: Event) {
        self.change(|entries| entries.events.push_back(event));
    }

    /// Waits for an event and passes it to `write`. It is taken if that succeeds, unless this `peeks`.
    pub fn read<T>(
        &self,
        peeks: bool,
        deadline: Deadline,
        mut write: impl FnMut(&Event) -> Result<T>,
    ) -> Result<T> {
        loop {
            let read = self.change(|entries| match entries.events.front() {
                None => Err(Error::AGAIN),
                Some(Event::Failed(_)) => Err(Error::AVAILABLE),
                Some(event) => {
                    write(event).inspect(|_| _ = entries.events.pop_front_if(|_| !peeks))
                }
            });
            if !matches!(read, Err(Error::AGAIN)) || deadline.has_passed() {
                return read;
            }
            sleep_on([&self.signal], deadline.remaining());
        }
    }

    /// Passes the error entry at the head to `write`. Its detail stays in place until the next.
    pub fn read_error(&self, peeks: bool, write: impl FnOnce(&Fault)) -> Result<()> {
        self.change(|entries| {
            let Some(Event::Failed(fault)) = entries.events.front() else {
                return Err(Error::AGAIN);
            };
            write(fault);
            if let Some(Event::Failed(fault)) = entries.events.pop_front_if(|_| !peeks) {
                entries.lent = Some(fault);
            }
            Ok(())
        })
    }

    /// Drops the events about an object that is closing.
    pub fn forget(&self, fid: usize) {
        self.change(|entries| {
            entries.events.retain(|event| match event {
                Event::Plain { subject, .. }
                | Event::Connection { subject, .. }
                | Event::Failed(Fault { subject, .. }) => subject.fid != fid,
                Event::Written(..) => true,
            });
        });
    }
}
