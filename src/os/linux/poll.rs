//! Waiting for descriptors.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use arrayvec::ArrayVec;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};
use tokio::io::{Interest, unix::AsyncFd};

/// The most events that one look at a [`Poller`] gives.
const BATCH: usize = 64;

/// A set of descriptors, which is itself readable for as long as one of them is ready.
#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Reports `key` while `source` is readable or has ended.
    pub fn add(&self, source: &impl AsFd, key: u64) -> io::Result<()> {
        Ok(epoll::add(&self.0, source, epoll::EventData::new_u64(key), epoll::EventFlags::IN)?)
    }

    /// Sets whether `key` is also reported while `source` is writable.
    pub fn watch_writes(&self, source: &impl AsFd, key: u64, watch: bool) {
        let mut flags = epoll::EventFlags::IN;
        flags.set(epoll::EventFlags::OUT, watch);
        // It fails only for a source that is not in the set.
        let _ = epoll::modify(&self.0, source, epoll::EventData::new_u64(key), flags);
    }

    /// Takes `source` out, if it is in the set.
    pub fn remove(&self, source: &impl AsFd) {
        let _ = epoll::delete(&self.0, source);
    }

    /// The keys of some sources that are ready now.
    pub fn ready(&self) -> ArrayVec<u64, BATCH> {
        let mut events = [MaybeUninit::uninit(); BATCH];
        let ready = epoll::wait(&self.0, &mut events, Some(&Timespec::default()));
        ready
            .map(|(ready, _)| ready.iter().map(|event| event.data.u64()).collect())
            .unwrap_or_default()
    }

    /// The descriptor, for the application to wait on.
    pub fn raw(&self) -> i32 {
        self.0.as_raw_fd()
    }

    /// Makes the descriptor quiet unless a source is ready, as an epoll set always is.
    pub fn rearm(&self) {}

    /// Waits, on the service thread, until a source is ready.
    pub async fn until_ready(&self) -> io::Result<()> {
        // Registered only meanwhile, so that traffic does not wake that thread at other times.
        // SAFETY: the descriptor is borrowed for as long as it is registered.
        let watch = unsafe { AsyncFd::register_with_interest(self.as_fd(), Interest::READABLE) }?;
        watch.readable().await.map(drop)
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that is readable from [`Self::raise`] until [`Self::clear`].
#[derive(Debug)]
pub struct Signal(OwnedFd);

impl Signal {
    /// A signal that is not raised.
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Makes it readable.
    pub fn raise(&self) {
        // It fails only when the count is full, and so readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Makes it quiet.
    pub fn clear(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until a source is readable, `limit` has passed, or a signal handler has run.
pub fn sleep_on<const N: usize>(sources: [&dyn AsFd; N], limit: Option<Duration>) {
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source.as_fd(), PollFlags::IN));
    let _ = poll(&mut sources, limit.and_then(|limit| limit.try_into().ok()).as_ref());
}
