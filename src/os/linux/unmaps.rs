//! Learns from userfaultfd when the pages behind an address range are replaced.
//!
//! A thread that unmaps, moves or discards watched memory blocks until the event is read, and
//! it may hold any lock meanwhile, the allocator's included. So the events have a thread of
//! their own, which never allocates and takes one lock, under which nobody else allocates.

use std::{
    io, mem,
    ops::Range,
    os::fd::{AsRawFd, OwnedFd},
    process,
    sync::{
        Arc, Barrier, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use linux_raw_sys::{general as uffd, ioctl};
use rustix::{
    event::{PollFd, PollFlags, poll},
    mm::{UserfaultfdFlags, userfaultfd},
};

use super::{
    mappings::{self, Extent},
    thread::spawn_quiet,
};

/// How many events are kept for watchers that have not looked yet.
const HISTORY: usize = 256;
/// How many lookups an extent is remembered for without an event to say that it changed.
const EXTENT_LIFETIME: u32 = 4096;
const API_VERSION: u64 = 0xAA;
const EVERYTHING: Range<usize> = 0..usize::MAX;

/// One user's view of the process's events.
#[derive(Debug)]
pub struct Watcher {
    monitor: Arc<Monitor>,
    seen: u64,
    /// Saves reading the list of mappings again for every buffer in one of them.
    extents: Vec<Extent>,
    lookups: u32,
}

impl Watcher {
    /// Starts the process's monitor if need be. Fails where the kernel refuses userfaultfd.
    pub fn new() -> io::Result<Self> {
        static CURRENT: Mutex<Option<Arc<Monitor>>> = Mutex::new(None);
        let mut current = lock(&CURRENT);
        // A forked child inherits the descriptor, but not the thread or the watched ranges.
        let monitor = match current.as_ref().filter(|monitor| monitor.process == process::id()) {
            Some(monitor) => monitor.clone(),
            None => current.insert(Monitor::start()?).clone(),
        };
        let seen = monitor.count.load(Ordering::Relaxed);
        Ok(Self { monitor, seen, extents: Vec::new(), lookups: 0 })
    }

    /// Has changes to `range` reported from now on. Returns false if they might go unnoticed.
    pub fn watch(&mut self, range: &Range<usize>) -> bool {
        self.lookups = (self.lookups + 1) % EXTENT_LIFETIME;
        if self.lookups == 0 {
            self.extents.clear();
        }
        let holds =
            |known: &Extent| known.range.start <= range.start && range.end <= known.range.end;
        let index = self.extents.iter().position(holds).or_else(|| {
            self.extents.push(mappings::around(range).ok()??);
            Some(self.extents.len() - 1)
        });
        index.is_some_and(|index| {
            let extent = &mut self.extents[index];
            // Watching a part would split its mapping, and `mremap` refuses to span a split.
            extent.private = extent.private && self.monitor.watch(&extent.range).is_ok();
            extent.private
        })
    }

    /// Whether [`Self::catch_up`] is known to have something to report. Costs one load.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.monitor.count.load(Ordering::Relaxed) != self.seen
    }

    /// Reports the ranges that changed since the last call. Returns false if another thread is
    /// in the middle of a change, which then cannot be named yet.
    pub fn catch_up(&mut self, mut changed: impl FnMut(&Range<usize>)) -> bool {
        // An unmapped address can be mapped again before its event is read, so ask first.
        let settled = self.monitor.is_settled();
        while let Some(range) = self.monitor.next_after(&mut self.seen) {
            self.extents.retain(|known| !overlap(&known.range, &range));
            changed(&range);
        }
        settled
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// The standard mutex is a bare futex: unlike `parking_lot`'s, waiting for it never allocates.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
struct Monitor {
    fd: OwnedFd,
    process: u32,
    /// Held from reading an event until it is stored, because the read releases its sender.
    history: Mutex<[Range<usize>; HISTORY]>,
    /// Events so far. Changes only under the lock.
    count: AtomicU64,
}

impl Monitor {
    fn open() -> io::Result<Self> {
        let user_mode_only = UserfaultfdFlags::from_bits_retain(uffd::UFFD_USER_MODE_ONLY);
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK | user_mode_only;
        let monitor = Self {
            // SAFETY: no page is ever write-protected, so the descriptor handles no faults.
            fd: unsafe { userfaultfd(flags) }?,
            process: process::id(),
            history: Mutex::new([const { 0..0 }; HISTORY]),
            count: AtomicU64::new(0),
        };
        let features = uffd::UFFD_FEATURE_EVENT_UNMAP
            | uffd::UFFD_FEATURE_EVENT_REMAP
            | uffd::UFFD_FEATURE_EVENT_REMOVE
            | uffd::UFFD_FEATURE_PAGEFAULT_FLAG_WP;
        let api = uffd::uffdio_api { api: API_VERSION, features: features.into(), ioctls: 0 };
        // SAFETY: the request takes this structure.
        unsafe { monitor.request(ioctl::UFFDIO_API, api) }?;
        Ok(monitor)
    }

    fn start() -> io::Result<Arc<Self>> {
        let monitor = Arc::new(Self::open()?);
        let running = Arc::new(Barrier::new(2));
        let (reader, started) = (monitor.clone(), running.clone());
        spawn_quiet("weft-unmaps", move || {
            started.wait();
            loop {
                _ = poll(&mut [PollFd::new(&reader.fd, PollFlags::IN)], None);
                reader.read_event();
            }
        })?;
        // A thread allocates as it starts, so nothing may be watched before that is over.
        running.wait();
        Ok(monitor)
    }

    /// # Safety
    /// `T` is the structure that `request` takes.
    unsafe fn request<T>(&self, request: u32, mut argument: T) -> io::Result<()> {
        // SAFETY: the caller vouches for the argument's type.
        match unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, &raw mut argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Write-protect mode with nothing protected gives the events and leaves faults alone.
    fn watch(&self, pages: &Range<usize>) -> io::Result<()> {
        const MODE_WP: u64 = 1 << 1;
        let range = uffd::uffdio_range { start: pages.start as u64, len: pages.len() as u64 };
        let register = uffd::uffdio_register { range, mode: MODE_WP, ioctls: 0 };
        // SAFETY: the request takes this structure.
        unsafe { self.request(ioctl::UFFDIO_REGISTER, register) }
    }

    /// The kernel answers `EAGAIN` while an event is unread, before it looks at the range.
    fn is_settled(&self) -> bool {
        let nothing =
            uffd::uffdio_writeprotect { range: uffd::uffdio_range { start: 0, len: 0 }, mode: 0 };
        // SAFETY: the request takes this structure.
        let answer = unsafe { self.request(ioctl::UFFDIO_WRITEPROTECT, nothing) };
        answer.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
    }

    fn read_event(&self) {
        let mut history = lock(&self.history);
        let mut bytes = [0u8; size_of::<uffd::uffd_msg>()];
        if rustix::io::read(&self.fd, &mut bytes) != Ok(bytes.len()) {
            return;
        }
        // SAFETY: the message is plain integers, and `event` says which part of it is filled.
        let (start, end) = unsafe {
            let message: uffd::uffd_msg = mem::transmute(bytes);
            match u32::from(message.event) {
                uffd::UFFD_EVENT_REMAP => {
                    (message.arg.remap.from, message.arg.remap.from + message.arg.remap.len)
                }
                _ => (message.arg.remove.start, message.arg.remove.end),
            }
        };
        let number = self.count.fetch_add(1, Ordering::Relaxed);
        history[number as usize % HISTORY] = start as usize..end as usize;
    }

    fn next_after(&self, seen: &mut u64) -> Option<Range<usize>> {
        let history = lock(&self.history);
        let count = self.count.load(Ordering::Relaxed);
        if count - *seen > HISTORY as u64 {
            *seen = count;
            return Some(EVERYTHING);
        }
        let range = (*seen < count).then(|| history[*seen as usize % HISTORY].clone())?;
        *seen += 1;
        Some(range)
    }
}
