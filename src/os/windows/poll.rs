//! Waiting for sockets.
//!
//! Windows has no object that stands for a set of sockets, so a [`Poller`] is a list for `WSAPoll`.
//! Whoever sleeps on one is woken when the list changes.

use std::{
    io,
    os::windows::io::{AsRawSocket, AsSocket},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use arrayvec::ArrayVec;
use parking_lot::Mutex;
use windows_sys::Win32::Networking::WinSock::{POLLRDNORM, POLLWRNORM, SOCKET, WSAPOLLFD, WSAPoll};

pub use super::signal::Signal;
use super::{mirror::Mirror, signal::Lent};

/// The most events that one look at a [`Poller`] gives.
const BATCH: usize = 64;

/// Something that can be waited for.
pub trait Source {
    /// What to poll.
    fn watched(&self) -> Watched;
}

/// A socket, or a [`Poller`]'s whole set.
#[derive(Clone, Debug)]
pub struct Watched(Target);

#[derive(Clone, Debug)]
enum Target {
    Socket(SOCKET),
    Set(Arc<Mutex<Set>>),
}

impl<T: AsSocket> Source for T {
    fn watched(&self) -> Watched {
        Watched(Target::Socket(self.as_socket().as_raw_socket() as SOCKET))
    }
}

impl Source for Watched {
    fn watched(&self) -> Watched {
        self.clone()
    }
}

impl Target {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Socket(one), Self::Socket(other)) => one == other,
            (Self::Set(one), Self::Set(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    /// Appends its sockets. Until `alarm` is dropped, a change of them raises it.
    fn list(&self, events: i16, out: &mut Vec<WSAPOLLFD>, mut alarm: Option<&mut Alarm>) {
        match self {
            Self::Socket(socket) => out.push(WSAPOLLFD { fd: *socket, events, revents: 0 }),
            Self::Set(shared) => {
                let mut set = shared.lock();
                if let Some(alarm) = &mut alarm {
                    set.sleepers.push(alarm.signal.0.clone());
                    alarm.sets.push(shared.clone());
                }
                for entry in &set.entries {
                    entry.target.list(entry.events, out, alarm.as_deref_mut());
                }
            }
        }
    }
}

#[derive(Debug)]
struct Entry {
    target: Target,
    key: u64,
    events: i16,
}

#[derive(Debug, Default)]
struct Set {
    entries: Vec<Entry>,
    sleepers: Vec<Arc<Signal>>,
    /// Where the next look starts, so that a full batch starves nobody.
    turn: usize,
}

/// A set of sources, which is itself ready for as long as one of them is.
#[derive(Debug)]
pub struct Poller {
    set: Arc<Mutex<Set>>,
    mirror: OnceLock<io::Result<Mirror>>,
}

impl Poller {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self { set: Arc::default(), mirror: OnceLock::new() })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Vec<Entry>) -> T) -> T {
        let mut set = self.set.lock();
        set.sleepers.drain(..).for_each(|sleeper| sleeper.raise());
        change(&mut set.entries)
    }

    /// Reports `key` while `source` is readable or has ended. Remove it before it closes.
    pub fn add(&self, source: &impl Source, key: u64) -> io::Result<()> {
        let entry = Entry { target: source.watched().0, key, events: POLLRDNORM };
        self.change(|entries| {
            if entries.iter().any(|other| other.target.is(&entry.target)) {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            entries.push(entry);
            Ok(())
        })
    }

    /// Sets whether `key` is also reported while `source` is writable.
    pub fn watch_writes(&self, source: &impl Source, key: u64, watch: bool) {
        let (target, events) =
            (source.watched().0, POLLRDNORM | if watch { POLLWRNORM } else { 0 });
        self.change(|entries| {
            if let Some(entry) = entries.iter_mut().find(|entry| entry.target.is(&target)) {
                (entry.key, entry.events) = (key, events);
            }
        });
    }

    /// Takes `source` out, if it is in the set.
    pub fn remove(&self, source: &impl Source) {
        let target = source.watched().0;
        self.change(|entries| entries.retain(|entry| !entry.target.is(&target)));
    }

    /// The keys of some sources that are ready now.
    pub fn ready(&self) -> ArrayVec<u64, BATCH> {
        let (mut set, mut sockets, mut keys) = (self.set.lock(), Vec::new(), Vec::new());
        let (later, first) = set.entries.split_at(set.turn.min(set.entries.len()));
        for entry in first.iter().chain(later) {
            entry.target.list(entry.events, &mut sockets, None);
            keys.resize(sockets.len(), entry.key);
        }
        set.turn = (set.turn + BATCH) % set.entries.len().max(1);
        poll(&mut sockets, Some(Duration::ZERO));
        let mut sockets = sockets.iter();
        keys.retain(|_| sockets.next().is_some_and(|socket| socket.revents != 0));
        keys.dedup();
        keys.into_iter().take(BATCH).collect()
    }

    /// A socket for the application to wait on, or -1 if none can be made. It is readable from
    /// when a source is ready until [`Self::rearm`].
    pub fn raw(&self) -> i32 {
        let mirror = self.mirror.get_or_init(|| {
            Mirror::start(self.watched())
                .inspect_err(|error| tracing::error!("cannot make a wait object: {error}"))
        });
        mirror.as_ref().map_or(-1, |mirror| mirror.socket() as i32)
    }

    /// Makes the socket of [`Self::raw`] quiet, unless a source is ready.
    pub fn rearm(&self) {
        if let Some(Ok(mirror)) = self.mirror.get() {
            mirror.rearm();
        }
    }

    /// Waits, on the service thread, until a source is ready.
    pub async fn until_ready(&self) -> io::Result<()> {
        // The sleep ends when this function does, wanted or not.
        struct Interrupt(Arc<Lent>);

        impl Drop for Interrupt {
            fn drop(&mut self) {
                self.0.0.raise();
            }
        }

        let interrupt = Interrupt(Arc::new(Lent::new()?));
        let (set, signal) = (self.watched(), interrupt.0.clone());
        Ok(tokio::task::spawn_blocking(move || sleep_on([&set, &signal.0], None)).await?)
    }
}

impl Source for Poller {
    fn watched(&self) -> Watched {
        Watched(Target::Set(self.set.clone()))
    }
}

/// Is raised when one of `sets` changes.
struct Alarm {
    signal: Lent,
    sets: Vec<Arc<Mutex<Set>>>,
}

impl Drop for Alarm {
    fn drop(&mut self) {
        for set in &self.sets {
            set.lock().sleepers.retain(|sleeper| !Arc::ptr_eq(sleeper, &self.signal.0));
        }
    }
}

/// Fills in what is ready, and returns whether the time ran out first.
pub(super) fn poll(sockets: &mut [WSAPOLLFD], limit: Option<Duration>) -> bool {
    let limit = limit.map(|limit| limit.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32);
    // SAFETY: the pointer and the length are the slice's, which the call fills in.
    sockets.is_empty()
        || unsafe { WSAPoll(sockets.as_mut_ptr(), sockets.len() as u32, limit.unwrap_or(-1)) } == 0
}

/// Sleeps until a source is readable or `limit` has passed. It may return early.
pub fn sleep_on<const N: usize>(sources: [&dyn Source; N], limit: Option<Duration>) {
    let start = Instant::now();
    while let Ok(signal) = Lent::new() {
        let (mut alarm, mut sockets) = (Alarm { signal, sets: Vec::new() }, Vec::new());
        alarm.signal.0.watched().0.list(POLLRDNORM, &mut sockets, None);
        for source in sources {
            source.watched().0.list(POLLRDNORM, &mut sockets, Some(&mut alarm));
        }
        poll(&mut sockets, limit.map(|limit| limit.saturating_sub(start.elapsed())));
        if sockets[0].revents == 0 {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_sleeper_is_woken_by_a_source_that_joins_an_inner_set_later() {
        let (outer, inner) = (Poller::new().unwrap(), Poller::new().unwrap());
        let signal = Signal::new().unwrap();
        outer.add(&inner, 1).unwrap();
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| sleep_on([&outer], None));
            while inner.set.lock().sleepers.is_empty() {
                thread::yield_now();
            }
            inner.add(&signal, 2).unwrap();
            assert!(outer.ready().is_empty() && !sleeper.is_finished());
            signal.raise();
        });
        assert_eq!((&outer.ready()[..], &inner.ready()[..]), (&[1][..], &[2][..]));
        signal.clear();
        assert!(outer.ready().is_empty());
    }
}
