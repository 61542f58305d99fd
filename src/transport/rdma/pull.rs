//! Moves large data without a copy: one side exposes a buffer, the other reads it.

use std::{
    collections::VecDeque,
    io, mem, ptr,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use arrayvec::ArrayVec;
use zerocopy::{
    FromBytes, Immutable, IntoBytes, KnownLayout,
    little_endian::{U32, U64},
};

use super::{
    ChannelId, Rdma,
    channel::{Channel, State},
    device::{Completion, Device, Done, Local, MAX_CHAIN, Region, Work},
};
use crate::memory::{
    buffer::{Buffer, Span},
    registration::Role,
};

/// Reads in flight on one channel. Devices run about this many at once, and any more would hold
/// up the sends behind them.
const MAX_READS: usize = 16;
/// How long the reads of an abandoned pull may take before their queue pair is given up.
const ABANDON_PATIENCE: Duration = Duration::from_secs(5);

/// Leads a buffer's locations: its owner's count of revocations, and where to read it again.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
struct Guard {
    address: U64,
    key: U32,
    revocations: u32,
}

/// A piece of an exposed buffer, as it travels.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
struct Location {
    address: U64,
    len: U64,
    key: U32,
}

/// Keeps a buffer readable by peers, until it is dropped.
pub struct Exposure<R> {
    _regions: Vec<Arc<R>>,
    _buffer: Buffer,
}

enum Pull<R> {
    Bytes {
        /// `None` once it is abandoned.
        id: Option<u32>,
        revocations: u32,
        reads_left: usize,
        _into: Exposure<R>,
    },
    /// An empty read, behind the writes with this count.
    Fence(u64),
}

impl<R> Pull<R> {
    fn reads_left(&self) -> usize {
        if let Self::Bytes { reads_left, .. } = self { *reads_left } else { 1 }
    }
}

/// A channel's pulls, which finish in the order they were asked for.
pub struct Pulls<R> {
    pulls: VecDeque<Pull<R>>,
    unposted: VecDeque<Work>,
    in_flight: usize,
    /// How many of the channel's writes have a fence behind them, and a finished one.
    fenced: u64,
    delivered: u64,
}

impl<R> Default for Pulls<R> {
    fn default() -> Self {
        Self {
            pulls: VecDeque::new(),
            unposted: VecDeque::new(),
            in_flight: 0,
            fenced: 0,
            delivered: 0,
        }
    }
}

impl<R> Pulls<R> {
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Counts the oldest read as done. Returns the id of the pull that this finishes, and the
    /// count of revocations that it should have read.
    pub fn read_done(&mut self) -> Option<(u32, u32)> {
        let oldest = self.pulls.front_mut()?;
        self.in_flight -= 1;
        if let Pull::Bytes { reads_left: left @ 2.., .. } = oldest {
            *left -= 1;
            return None;
        }
        match self.pulls.pop_front()? {
            Pull::Bytes { id, revocations, .. } => return Some((id?, revocations)),
            Pull::Fence(writes) => self.delivered = writes,
        }
        None
    }

    /// Drops a pull's unposted reads. Returns how many reads must finish for the rest to be done.
    fn abandon(&mut self, pull: u32) -> Option<usize> {
        let is_it = |other: &Pull<R>| matches!(other, Pull::Bytes { id, .. } if *id == Some(pull));
        let place = self.pulls.iter().position(is_it)?;
        let ahead: usize = self.pulls.range(..place).map(Pull::reads_left).sum();
        let Pull::Bytes { id, reads_left, .. } = &mut self.pulls[place] else { return None };
        let posted = self.in_flight.saturating_sub(ahead).min(*reads_left);
        let first = ahead.saturating_sub(self.in_flight);
        self.unposted.drain(first..first + *reads_left - posted);
        (*id, *reads_left) = (None, posted);
        if posted == 0 {
            self.pulls.remove(place);
        }
        (posted > 0).then_some(ahead + posted)
    }
}

/// The reads of at most `most` bytes each that fill `into` from the start of `locations`.
/// `None` if the locations are malformed or too short.
fn plan(locations: &[u8], into: impl Iterator<Item = Local>, most: usize) -> Option<Vec<Work>> {
    let mut locations = <[Location]>::ref_from_bytes(locations).ok()?.iter();
    let (mut from, mut key) = (0..0, 0);
    let mut reads = Vec::new();
    for mut rest in into {
        while rest.span.len > 0 {
            if from.is_empty() {
                let location = locations.next().filter(|location| location.len != 0)?;
                let start = location.address.get();
                (from, key) = (start..start.checked_add(location.len.get())?, location.key.get());
            }
            let len = (from.end - from.start).min(rest.span.len.min(most) as u64) as usize;
            let into = Local { span: Span { len, ..rest.span }, ..rest };
            reads.push(Work::Read { into, address: from.start, key });
            from.start += len as u64;
            rest.span = Span { start: rest.span.start.wrapping_add(len), len: rest.span.len - len };
        }
    }
    Some(reads)
}

fn pieces(buffer: &Buffer) -> impl Iterator<Item = Span> {
    buffer.spans_within(0, buffer.len())
}

impl<D: Device> Rdma<D> {
    /// Lets peers read `buffer`, and appends its locations to `out`. `None` if it cannot be
    /// registered; its bytes must then travel through [`Self::write`].
    pub fn expose(&mut self, buffer: &Buffer, out: &mut Vec<u8>) -> Option<Exposure<D::Region>> {
        let own = self.revocations.own(&self.device);
        let (revocations, count, key) = self.or_staging(own)?;
        let regions = self.register(buffer, Role::Source)?;
        let guard = Guard { address: (count.start as u64).into(), key: key.into(), revocations };
        out.extend_from_slice(guard.as_bytes());
        for (span, region) in pieces(buffer).zip(&regions) {
            let location = Location {
                address: (span.start as u64).into(),
                len: (span.len as u64).into(),
                key: region.remote_key().into(),
            };
            out.extend_from_slice(location.as_bytes());
        }
        Some(Exposure { _regions: regions, _buffer: buffer.clone() })
    }

    /// Makes the pulls of all that is exposed now fail, unless they have ended already.
    pub fn revoke(&self) {
        self.revocations.revoke();
    }

    /// Starts to fill `into` from the start of what the peer exposed at `locations`.
    /// If this returns true, [`Event::Pulled`](super::Event::Pulled) or a failure follows.
    pub fn pull(&mut self, channel: ChannelId, id: u32, locations: &[u8], into: Buffer) -> bool {
        let Some(index) = self.find(channel) else { return false };
        let Ok((guard, locations)) = Guard::read_from_prefix(locations) else { return false };
        let place = self.revocations.place(&self.device, index);
        let Some(place) = self.or_staging(place) else { return false };
        let Some(regions) = self.register(&into, Role::Sink) else { return false };
        let pieces = pieces(&into).zip(&regions);
        let pieces = pieces.map(|(span, region)| Local { span, key: region.local_key() });
        let reads = plan(locations, pieces, self.limits.read);
        let Some(mut reads) = reads.filter(|reads| !reads.is_empty()) else { return false };
        reads.push(Work::Read { into: place, address: guard.address.get(), key: guard.key.get() });

        let pulls = &mut self.channels[index].pulls;
        let into = Exposure { _regions: regions, _buffer: into };
        let (id, revocations, reads_left) = (Some(id), guard.revocations, reads.len());
        pulls.pulls.push_back(Pull::Bytes { id, revocations, reads_left, _into: into });
        pulls.unposted.extend(reads);
        self.post_reads(index);
        true
    }

    /// Stops a pull, with no event. A read cannot be recalled, so this waits for those under way,
    /// which need only the peer's device.
    pub fn abandon(&mut self, channel: ChannelId, id: u32) {
        let Some(index) = self.find(channel) else { return };
        let Some(awaited) = self.channels[index].pulls.abandon(id) else { return };
        let is_read = |completion: &&Completion| matches!(completion, Completion { connection, done: Done::Read, error: None } if *connection == Some(index));
        let start = Instant::now();
        while self.completions.iter().filter(is_read).count() < awaited {
            let has_failed = self.channels[index].state != State::Open
                || self.completions.iter().any(|completion| {
                    completion.connection == Some(index) && completion.error.is_some()
                });
            if has_failed || start.elapsed() > ABANDON_PATIENCE {
                self.fail(index, State::Failed, "a read that was given up did not end".to_owned());
                return self.destroy_queue_pair(index);
            }
            thread::yield_now();
            self.drain();
        }
    }

    /// Whether all that was written is in the peer's memory. If that is not yet known, this asks
    /// the peer's device, and a later call has the answer.
    ///
    /// A send's completion would not do: most are not signalled, and on iWARP one means only
    /// that the bytes have left. A read is answered after everything before it has arrived.
    pub fn is_drained(&mut self, channel: ChannelId) -> bool {
        let Some(index) = self.find(channel) else { return false };
        let Channel { writes, pulls, .. } = &mut self.channels[index];
        let is_drained = pulls.delivered == *writes;
        if mem::replace(&mut pulls.fenced, *writes) != *writes {
            let into = Local { span: Span { start: ptr::null_mut(), len: 0 }, key: 0 };
            pulls.pulls.push_back(Pull::Fence(*writes));
            pulls.unposted.push_back(Work::Read { into, address: 0, key: 0 });
            self.post_reads(index);
        }
        is_drained
    }

    pub(super) fn post_reads(&mut self, index: usize) {
        if self.channels[index].pulls.unposted.is_empty() {
            return;
        }
        let room = self.room(index).min(MAX_CHAIN);
        let excess_before = self.channels[index].excess();
        let pulls = &mut self.channels[index].pulls;
        // The count of revocations must be read after the bytes that it vouches for.
        let most = if self.device.reads_late() { 1 } else { MAX_READS };
        let count = room.min(most - pulls.in_flight).min(pulls.unposted.len());
        if count > 0 {
            let chain: ArrayVec<Work, MAX_CHAIN> = pulls.unposted.drain(..count).collect();
            pulls.in_flight += count;
            // SAFETY: each pull holds its buffer and regions until its last read is done or the
            // connection is destroyed.
            unsafe { self.post(index, &chain, excess_before) };
        }
    }

    fn register(&mut self, buffer: &Buffer, role: Role) -> Option<Vec<Arc<D::Region>>> {
        let regions = pieces(buffer).map(|span| self.cache.get(&self.device, span, role));
        let regions = regions.collect();
        self.or_staging(regions)
    }

    fn or_staging<T>(&mut self, registered: io::Result<T>) -> Option<T> {
        registered
            .inspect_err(|error| {
                if !mem::replace(&mut self.warned_of_staging, true) {
                    tracing::warn!("staging large RDMA transfers through small buffers: {error}");
                }
            })
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn local(start: usize, len: usize) -> Local {
        Local { span: Span { start: start as *mut u8, len }, key: 0 }
    }

    fn location(address: u64, len: u64, key: u32) -> Location {
        Location { address: address.into(), len: len.into(), key: key.into() }
    }

    /// Local address, remote address, key and length of each read.
    fn planned(from: &[u8], into: &[Local], most: usize) -> Option<Vec<(usize, u64, u32, usize)>> {
        let reads = plan(from, into.iter().copied(), most)?.into_iter().map(|work| match work {
            Work::Read { into, address, key } => {
                (into.span.start as usize, address, key, into.span.len)
            }
            Work::Send { .. } => unreachable!(),
        });
        Some(reads.collect())
    }

    #[test]
    fn lengths_beyond_four_gib_are_split() {
        let reads = planned(location(1, 6 << 30, 7).as_bytes(), &[local(0, 5 << 30)], 1 << 30);
        let expected = (0..5).map(|gib| (gib << 30, 1 + ((gib as u64) << 30), 7, 1 << 30));
        assert_eq!(reads, Some(expected.collect()));
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn each_byte_is_read_from_its_place(
            from in prop::collection::vec(1..30u64, 0..5),
            into in prop::collection::vec(1..30usize, 0..5),
            most in 1..40usize,
        ) {
            let from: Vec<_> = (0..).zip(from).map(|(n, len)| location(n * 100, len, n as u32)).collect();
            let into: Vec<_> = (0..).zip(into).map(|(n, len)| local(n * 100, len)).collect();
            let sources = from.iter().flat_map(|l| (0..l.len.get()).map(|i| (l.address.get() + i, l.key.get())));
            let sinks = into.iter().flat_map(|l| (0..l.span.len).map(|i| l.span.start as usize + i));

            let enough = sources.clone().count() >= sinks.clone().count();
            let bytes = planned(from.as_bytes(), &into, most).map(|reads| {
                assert!(reads.iter().all(|read| read.3 <= most));
                let each = |(to, at, key, len)| (0..len).map(move |i| (to + i, (at + i as u64, key)));
                reads.into_iter().flat_map(each).collect::<Vec<_>>()
            });
            prop_assert_eq!(bytes, enough.then(|| sinks.zip(sources).collect()));
        }

        #[test]
        fn any_bytes_fill_the_buffer_exactly_or_are_refused(
            from in prop::collection::vec(prop_oneof![Just(0), Just(255), any::<u8>()], 38..42),
        ) {
            if let Some(reads) = planned(&from, &[local(0, 1000)], 300) {
                prop_assert_eq!(reads.iter().map(|read| read.3).sum::<usize>(), 1000);
            }
        }
    }
}
