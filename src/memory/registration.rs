//! Registers user buffers with a device, and keeps the registrations that cannot go stale.

use std::{collections::BTreeMap, io, ops::Range, sync::Arc};

use super::buffer::Span;
use crate::os::{pinning, unmaps::Watcher};

/// How many registrations are kept for each role.
const CAPACITY: usize = 1024;

/// What a device may do with registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Peers read it.
    Source,
    /// Reads from peers fill it.
    Sink,
    /// It is weft's own, for sends and receives, and never goes through the [`Cache`].
    Private,
}

/// A device that must be told about memory before it uses it.
pub trait Registrar {
    /// Pinned memory; dropping it unpins.
    type Region;

    /// Pins exactly these addresses.
    fn register(&self, range: Range<usize>, role: Role) -> io::Result<Self::Region>;
}

/// Registrations of memory that only this process can replace, each kept until it does.
///
/// Other memory, and all memory where the kernel will not report changes, is registered for
/// as long as its user holds the region.
#[derive(Debug)]
pub struct Cache<R> {
    /// Started on first use, since it costs a thread. `Some(None)` if the kernel refused.
    watcher: Option<Option<Watcher>>,
    tables: [Table<R>; 2],
    /// Leaves room under the locked-memory limit for queues, and for the application.
    byte_limit: usize,
    clock: u64,
    /// Lookups that found a registration.
    pub hits: u64,
    /// Lookups that had to make one.
    pub misses: u64,
}

impl<R> Default for Cache<R> {
    fn default() -> Self {
        Self {
            watcher: None,
            tables: [Table::EMPTY, Table::EMPTY],
            byte_limit: pinning::limit().map_or(usize::MAX, |limit| limit / 4),
            clock: 0,
            hits: 0,
            misses: 0,
        }
    }
}

impl<R> Cache<R> {
    /// A registration that covers `span`.
    pub fn get(
        &mut self,
        device: &impl Registrar<Region = R>,
        span: Span,
        role: Role,
    ) -> io::Result<Arc<R>> {
        let start = span.start as usize;
        let wanted = start..start.checked_add(span.len).ok_or(io::ErrorKind::InvalidInput)?;
        self.watcher.get_or_insert_with(start_watching);
        self.clock += 1;

        let current = self.catch_up();
        let table = &mut self.tables[role as usize];
        if current && let Some(entry) = table.covering(&wanted) {
            entry.used = self.clock;
            self.hits += 1;
            return Ok(entry.region.clone());
        }
        self.misses += 1;

        let widened = table.widen(&wanted);
        let watcher = self.watcher.iter_mut().flatten().next();
        if current
            && widened.len() <= self.byte_limit
            && watcher.is_some_and(|watcher| watcher.watch(&widened))
        {
            table.make_room(&widened, self.byte_limit);
            if let Ok(region) = device.register(widened.clone(), role).map(Arc::new) {
                table.insert(widened, region.clone(), self.clock);
                return Ok(region);
            }
        }
        self.making_room(span.len, || device.register(wanted.clone(), role)).map(Arc::new)
    }

    /// Runs `pin`, which locks about `len` bytes, and again with the cache empty if memory ran out.
    pub fn making_room<T>(
        &mut self,
        len: usize,
        mut pin: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        match pin() {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory && !self.is_empty() => {
                self.tables = [Table::EMPTY, Table::EMPTY];
                pin()
            }
            result => result,
        }
        .map_err(|error| pinning::explain(error, len))
    }

    fn is_empty(&self) -> bool {
        self.tables.iter().all(|table| table.entries.is_empty())
    }

    /// Lets go of pages that the application has freed. Nearly free when there are none.
    #[inline]
    pub fn trim(&mut self) {
        if matches!(&self.watcher, Some(Some(watcher)) if watcher.is_behind()) {
            self.catch_up();
        }
    }

    /// Drops what went stale. Returns whether the rest can be trusted.
    fn catch_up(&mut self) -> bool {
        let Some(Some(watcher)) = &mut self.watcher else { return false };
        watcher.catch_up(|range| self.tables.iter_mut().for_each(|table| table.forget(range)))
    }
}

fn start_watching() -> Option<Watcher> {
    Watcher::new()
        .inspect_err(|error| {
            tracing::info!("registering memory for each transfer: cannot watch unmaps: {error}");
        })
        .ok()
}

/// Registrations that do not overlap, by first address.
#[derive(Debug)]
struct Table<R> {
    entries: BTreeMap<usize, Entry<R>>,
    bytes: usize,
}

#[derive(Debug)]
struct Entry<R> {
    end: usize,
    region: Arc<R>,
    used: u64,
}

impl<R> Table<R> {
    const EMPTY: Self = Self { entries: BTreeMap::new(), bytes: 0 };

    fn covering(&mut self, range: &Range<usize>) -> Option<&mut Entry<R>> {
        let (_, entry) = self.entries.range_mut(..=range.start).next_back()?;
        (range.end <= entry.end).then_some(entry)
    }

    /// From the highest down.
    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let below = self.entries.range(..range.end).rev();
        below.map(|(&start, entry)| start..entry.end).take_while(|held| held.end > range.start)
    }

    /// Joins `range` with what it overlaps, so that two views of one buffer do not evict each
    /// other, unless that would more than double the cost: a sliding window would grow forever.
    fn widen(&self, range: &Range<usize>) -> Range<usize> {
        let joined = self
            .overlapping(range)
            .fold(range.clone(), |all, held| all.start.min(held.start)..all.end.max(held.end));
        if joined.len() / 2 <= range.len() { joined } else { range.clone() }
    }

    fn forget(&mut self, range: &Range<usize>) {
        loop {
            let Some(held) = self.overlapping(range).next() else { return };
            self.entries.remove(&held.start);
            self.bytes -= held.len();
        }
    }

    fn make_room(&mut self, range: &Range<usize>, byte_limit: usize) {
        self.forget(range);
        while (self.entries.len() >= CAPACITY || self.bytes + range.len() > byte_limit)
            && let Some((&start, oldest)) = self.entries.iter().min_by_key(|(_, entry)| entry.used)
        {
            self.forget(&(start..oldest.end));
        }
    }

    fn insert(&mut self, range: Range<usize>, region: Arc<R>, used: u64) {
        self.bytes += range.len();
        self.entries.insert(range.start, Entry { end: range.end, region, used });
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::{
        ptr::null_mut,
        sync::atomic::{AtomicBool, Ordering},
        thread,
        time::Duration,
    };

    use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

    use super::*;

    const LEN: usize = 256 << 10;

    /// A region is the range that was asked for, and the first byte that it held then.
    struct Snapshots;

    impl Registrar for Snapshots {
        type Region = (Range<usize>, u8);

        fn register(&self, range: Range<usize>, _: Role) -> io::Result<Self::Region> {
            // SAFETY: the tests register only what they have mapped.
            Ok((range.clone(), unsafe { *(range.start as *const u8) }))
        }
    }

    /// Pages that are never unmapped, so that no other test can come to own their address.
    fn map(at: *mut u8, flags: MapFlags, fill: u8) -> Span {
        let flags = if at.is_null() { flags } else { flags | MapFlags::FIXED };
        // SAFETY: `at` is null or the start of an earlier call's pages.
        unsafe {
            let start =
                mm::mmap_anonymous(at.cast(), LEN, ProtFlags::READ | ProtFlags::WRITE, flags);
            let start = start.unwrap().cast::<u8>();
            start.write(fill);
            Span { start, len: LEN }
        }
    }

    /// Asks until it is a hit; another test's unmapping can make any one lookup miss.
    fn cached(cache: &mut Cache<(Range<usize>, u8)>, span: Span) -> Option<(Range<usize>, u8)> {
        (0..40u64).find_map(|attempt| {
            thread::sleep(Duration::from_millis(attempt.saturating_sub(1)));
            let hits = cache.hits;
            let region = cache.get(&Snapshots, span, Role::Source).unwrap();
            (cache.hits > hits).then(|| (*region).clone())
        })
    }

    #[test]
    fn a_registration_is_kept_until_its_pages_are_replaced() {
        let (mut cache, span) = (Cache::default(), map(null_mut(), MapFlags::PRIVATE, 1));
        assert_eq!(cached(&mut cache, span).unwrap().1, 1);

        map(span.start, MapFlags::PRIVATE, 2);
        assert_eq!(cached(&mut cache, span).unwrap().1, 2);

        // SAFETY: the pages are this test's.
        unsafe { mm::madvise(span.start.cast(), LEN, Advice::LinuxDontNeed) }.unwrap();
        assert_eq!(cached(&mut cache, span).unwrap().1, 0);

        let other = map(null_mut(), MapFlags::PRIVATE, 3);
        let flags = MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP;
        assert_eq!(cached(&mut cache, other).unwrap().1, 3);
        // SAFETY: both ranges are this test's.
        unsafe { mm::mremap_fixed(other.start.cast(), LEN, LEN, flags, span.start.cast()) }
            .unwrap();
        assert_eq!(cached(&mut cache, span).unwrap().1, 3);
        assert_eq!(cached(&mut cache, other).unwrap().1, 0);
    }

    #[test]
    fn memory_that_others_can_replace_is_not_kept() {
        assert_eq!(cached(&mut Cache::default(), map(null_mut(), MapFlags::SHARED, 1)), None);
    }

    #[test]
    fn overlapping_views_join_and_a_sliding_window_stays_small() {
        let (mut cache, whole) = (Cache::default(), map(null_mut(), MapFlags::PRIVATE, 1));
        let view = |offset| Span { start: whole.start.wrapping_add(offset), len: 1000 };
        cached(&mut cache, view(0)).unwrap();
        assert_eq!(cached(&mut cache, view(500)).unwrap().0.len(), 1500);
        assert!((1..100).all(|step| cached(&mut cache, view(step * 500)).unwrap().0.len() <= 2000));
    }

    #[test]
    fn events_that_nobody_looked_at_are_not_lost() {
        let mut cache = Cache::default();
        let [span, busy] = [1, 1].map(|fill| map(null_mut(), MapFlags::PRIVATE, fill));
        cached(&mut cache, span).unwrap();
        map(span.start, MapFlags::PRIVATE, 2);
        let mut other = Cache::default();
        for _ in 0..300 {
            cached(&mut other, busy).unwrap();
            map(busy.start, MapFlags::PRIVATE, 1);
        }
        assert_eq!(cached(&mut cache, span).unwrap().1, 2);
    }

    /// The new pages show before the thread that mapped them has had its event read.
    #[test]
    fn a_change_counts_before_its_event_is_read() {
        let (mut cache, span) = (Cache::default(), map(null_mut(), MapFlags::PRIVATE, 1));
        for _ in 0..200 {
            map(span.start, MapFlags::PRIVATE, 1);
            assert_eq!(cached(&mut cache, span).unwrap().1, 1);
            let done = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    map({ span }.start, MapFlags::PRIVATE, 0);
                    done.store(true, Ordering::Release);
                });
                // SAFETY: the address is mapped throughout.
                while unsafe { span.start.read_volatile() } == 1 && !done.load(Ordering::Acquire) {
                    std::hint::spin_loop();
                }
                assert_eq!(cache.get(&Snapshots, span, Role::Source).unwrap().1, 0);
            });
        }
    }
}
