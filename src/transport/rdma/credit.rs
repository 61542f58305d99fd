//! Decides who may send into the shared receive queue. No I/O.
//!
//! Every message fills one posted buffer, so it needs a credit that stands for one. A peer has
//! a *window* of data credits, which grows from a common [`Pool`] while it is busy, and one
//! control credit, for a message that does nothing but grant.
//!
//! That cannot deadlock. A control message always grants something, and the message that spends
//! the grant also hands the control credit back. So a peer that has run dry either has a grant
//! on its way or can be sent one.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const BASE_WINDOW: u8 = 2;
const MAX_WINDOW: u8 = 64;

/// The buffers that a peer has to itself: its smallest window and its control credit.
pub const RESERVED: usize = BASE_WINDOW as usize + 1;

/// What every message starts with.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Header {
    granted: u8,
    returned: u8,
    flags: u8,
    reserved: u8,
}

bitflags! {
    #[derive(Clone, Copy)]
    struct Flags: u8 {
        /// This message spends the control credit.
        const CONTROL = 1;
        /// The receiver has its control credit again.
        const CONTROL_GRANTED = 2;
        /// The receiver should return what it borrowed.
        const RECALL = 4;
    }
}

impl Header {
    fn has(self, flags: Flags) -> bool {
        self.flags & flags.bits() != 0
    }
}

/// A header that no correct peer sends.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation;

/// The posted buffers, and how many are promised to peers.
#[derive(Debug, Default)]
pub struct Pool {
    buffers: usize,
    promised: usize,
    borrowed: usize,
    borrow_limit: usize,
    max_window: u8,
    busy_peers: usize,
    /// Messages whose sender was refused a larger window because of other peers.
    contended: usize,
    short: bool,
}

impl Pool {
    /// A pool that lends at most `borrow_limit` buffers beyond those reserved.
    pub fn new(borrow_limit: usize) -> Self {
        Self { borrow_limit, max_window: MAX_WINDOW, ..Self::default() }
    }

    /// Has each peer use only `buffers` of its own, at least [`RESERVED`], so that none compete.
    pub fn dedicate(&mut self, buffers: usize) {
        self.max_window = (buffers - 1).min(MAX_WINDOW.into()) as u8;
        self.borrow_limit = u32::MAX as usize;
    }

    /// Counts buffers that were just posted for the first time.
    pub fn add(&mut self, buffers: usize) {
        self.buffers += buffers;
        self.short = false;
    }

    /// Lends no more than there is now, because no more can be posted.
    pub fn stop_growing(&mut self) {
        self.borrow_limit = self.borrowed + self.unpromised();
        self.short = false;
    }

    /// The buffers that nobody may fill.
    pub fn unpromised(&self) -> usize {
        self.buffers - self.promised
    }

    /// Whether a window would have grown had there been more buffers.
    pub fn is_short(&self) -> bool {
        self.short
    }

    /// Whether to call [`Credits::recall_if_idle`] on all `peers` now. Says yes seldom enough
    /// that the cost for each message is constant.
    pub fn should_sweep(&mut self, peers: usize) -> bool {
        let due = self.contended > peers.max(self.borrow_limit);
        if due {
            self.contended = 0;
        }
        due
    }

    fn fair_window(&self) -> u8 {
        let share = usize::from(BASE_WINDOW) + self.borrow_limit / self.busy_peers;
        share.min(self.max_window.into()) as u8
    }

    fn lend_one(&mut self) -> bool {
        if self.borrowed >= self.borrow_limit {
            self.contended += 1;
            return false;
        }
        self.short |= self.unpromised() == 0;
        let lent = usize::from(self.unpromised() > 0);
        self.promised += lent;
        self.borrowed += lent;
        lent > 0
    }
}

/// One channel's credits, in both directions.
#[derive(Debug)]
pub struct Credits {
    /// Data credits that this side may spend.
    held: u8,
    holds_control: bool,
    asked_to_return: bool,

    /// Buffers promised to the peer's data.
    window: u8,
    /// The part of the window that the peer holds or has spent on messages not yet released.
    lent: u8,
    owes_control: bool,
    wants_recall: bool,
    busy: bool,
    heard_since_sweep: bool,
}

impl Credits {
    /// Takes [`RESERVED`] buffers from `pool`, which must have them.
    ///
    /// Only the side that `connects` starts with credit, so it sends first, as iWARP demands.
    pub fn new(pool: &mut Pool, connects: bool) -> Self {
        assert!(pool.unpromised() >= RESERVED);
        pool.promised += RESERVED;
        let (held, lent) = if connects { (BASE_WINDOW, 0) } else { (0, BASE_WINDOW) };
        Self {
            held,
            holds_control: true,
            asked_to_return: false,
            window: BASE_WINDOW,
            lent,
            owes_control: false,
            wants_recall: false,
            busy: false,
            heard_since_sweep: false,
        }
    }

    /// Gives everything back to `pool`, once the peer can send no more.
    pub fn close(mut self, pool: &mut Pool) {
        self.shrink_to(BASE_WINDOW, pool);
        pool.promised -= RESERVED;
        pool.busy_peers -= usize::from(self.busy);
    }

    /// Whether [`Self::spend`] may be called.
    #[inline]
    pub fn can_send(&self) -> bool {
        self.held > 0
    }

    /// Spends a data credit. The header carries all that the peer is owed.
    #[inline]
    pub fn spend(&mut self) -> Header {
        self.held -= 1;
        self.asked_to_return = false;
        let recall = if self.wants_recall { Flags::RECALL } else { Flags::empty() };
        self.wants_recall = false;
        self.header(recall)
    }

    /// Whether something cannot wait for data to ride on, and there is a credit to say it with.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.must_grant() || self.must_return() || self.wants_recall && self.can_send()
    }

    /// The header of the empty message that [`Self::has_news`] calls for.
    pub fn spend_on_news(&mut self) -> Header {
        if self.must_grant() {
            self.holds_control = false;
            return self.header(Flags::CONTROL);
        }
        let returned = if self.must_return() { self.held - 1 - BASE_WINDOW } else { 0 };
        self.held -= returned;
        Header { returned, ..self.spend() }
    }

    fn must_grant(&self) -> bool {
        self.holds_control && self.lent <= self.window / 2
    }

    fn must_return(&self) -> bool {
        self.asked_to_return && self.held > BASE_WINDOW
    }

    #[inline]
    fn header(&mut self, mut flags: Flags) -> Header {
        flags.set(Flags::CONTROL_GRANTED, self.owes_control);
        self.owes_control = false;
        let granted = self.window - self.lent;
        self.lent = self.window;
        Header { granted, returned: 0, flags: flags.bits(), reserved: 0 }
    }

    /// Checks a header that arrived with `payload` bytes after it, and takes what it grants.
    /// Its buffer must be released before the next arrives; an empty one's before any send.
    #[inline]
    pub fn arrive(&mut self, header: Header, payload: usize) -> Result<(), Violation> {
        let paid_for = match header.has(Flags::CONTROL) {
            true => !self.owes_control && payload == 0 && header.returned == 0,
            false => header.returned < self.lent,
        };
        let regrants_control = header.has(Flags::CONTROL_GRANTED) && self.holds_control;
        if !paid_for || regrants_control || header.granted > MAX_WINDOW - self.held {
            return Err(Violation);
        }
        self.held += header.granted;
        self.holds_control |= header.has(Flags::CONTROL_GRANTED);
        self.asked_to_return |= header.has(Flags::RECALL);
        Ok(())
    }

    /// The buffer of the message that last arrived is posted again.
    #[inline]
    pub fn release(&mut self, header: Header, payload: usize, pool: &mut Pool) {
        if header.has(Flags::CONTROL) {
            self.owes_control = true;
            return;
        }
        self.lent -= 1 + header.returned;
        if payload > 0 {
            self.step_toward_fair_window(pool);
        } else if !self.busy {
            self.shrink_to(self.lent.max(BASE_WINDOW), pool);
        }
    }

    #[inline]
    fn step_toward_fair_window(&mut self, pool: &mut Pool) {
        pool.busy_peers += usize::from(!self.busy);
        (self.busy, self.heard_since_sweep, self.wants_recall) = (true, true, false);
        let fair = pool.fair_window();
        if self.window < fair {
            self.window += u8::from(pool.lend_one());
        } else if fair < pool.max_window {
            pool.contended += 1;
            self.shrink_to(fair.max(self.window - 1), pool);
        }
    }

    /// Takes back the window of a peer that has sent no data since the last sweep.
    pub fn recall_if_idle(&mut self, pool: &mut Pool) {
        if self.busy && !self.heard_since_sweep {
            self.busy = false;
            pool.busy_peers -= 1;
            self.shrink_to(self.lent.max(BASE_WINDOW), pool);
            self.wants_recall = self.window > BASE_WINDOW;
        }
        self.heard_since_sweep = false;
    }

    fn shrink_to(&mut self, window: u8, pool: &mut Pool) {
        let freed = usize::from(self.window - window);
        self.window = window;
        pool.promised -= freed;
        pool.borrowed -= freed;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    const PEERS: usize = 3;

    struct End {
        credits: Credits,
        unsent: usize,
        /// Messages to this end; each holds a buffer of its host.
        inbox: VecDeque<(Header, usize)>,
    }

    /// Two hosts, each with a pool, joined by several channels.
    struct Network {
        pools: [Pool; 2],
        channels: Vec<[End; 2]>,
    }

    impl Network {
        fn new(spare: usize, borrow_limit: usize) -> Self {
            let mut pools = [Pool::new(borrow_limit), Pool::new(borrow_limit)];
            pools.iter_mut().for_each(|pool| pool.add(PEERS * RESERVED + spare));
            let mut end = |side: usize| End {
                credits: Credits::new(&mut pools[side], side == 0),
                unsent: 0,
                inbox: VecDeque::new(),
            };
            let channels = (0..PEERS).map(|_| [end(0), end(1)]).collect();
            Self { pools, channels }
        }

        fn send(&mut self, channel: usize, side: usize) -> bool {
            let end = &mut self.channels[channel][side];
            let message = if end.unsent > 0 && end.credits.can_send() {
                end.unsent -= 1;
                (end.credits.spend(), 1)
            } else if end.credits.has_news() {
                (end.credits.spend_on_news(), 0)
            } else {
                return false;
            };
            self.channels[channel][1 - side].inbox.push_back(message);
            self.check(1 - side);
            true
        }

        /// With `reply`, sends between a message's arrival and the release of its buffer.
        fn receive(&mut self, channel: usize, side: usize, reply: bool) -> bool {
            let end = &mut self.channels[channel][side];
            let Some(&(header, payload)) = end.inbox.front() else { return false };
            end.credits.arrive(header, payload).unwrap();
            if reply && payload > 0 {
                self.send(channel, side);
            }
            let end = &mut self.channels[channel][side];
            end.inbox.pop_front();
            end.credits.release(header, payload, &mut self.pools[side]);
            self.check(side);
            true
        }

        fn sweep(&mut self, side: usize) {
            for ends in &mut self.channels {
                ends[side].credits.recall_if_idle(&mut self.pools[side]);
            }
        }

        /// Full buffers and credits that could fill more never exceed the buffers.
        fn check(&self, side: usize) {
            let claims = self.channels.iter().map(|ends| {
                let sender = &ends[1 - side].credits;
                ends[side].inbox.len() + usize::from(sender.held + u8::from(sender.holds_control))
            });
            let pool = &self.pools[side];
            assert!(claims.sum::<usize>() <= pool.promised && pool.promised <= pool.buffers);
            assert!(pool.borrowed <= pool.borrow_limit);
        }

        /// Runs until nobody has anything to say, which must happen, and with all data sent.
        fn settle(&mut self) {
            let quiet = (0..10_000).any(|_| {
                let ends = (0..PEERS).flat_map(|channel| [(channel, 0), (channel, 1)]);
                ends.filter(|&(at, side)| self.send(at, side) | self.receive(at, side, false))
                    .count()
                    == 0
            });
            assert!(quiet, "empty messages never stop");
            assert!(self.channels.iter().flatten().all(|end| end.unsent == 0), "deadlock");
        }

        fn windows(&self, side: usize) -> Vec<u8> {
            self.channels.iter().map(|ends| ends[side].credits.window).collect()
        }
    }

    #[test]
    fn the_accepting_side_is_silent_until_it_has_heard() {
        let mut network = Network::new(0, 0);
        network.channels[0][1].unsent = 1;
        assert!(!network.send(0, 1));
        network.settle();
    }

    #[test]
    fn busy_peers_share_the_pool_and_idle_ones_give_it_back() {
        let mut network = Network::new(40, 40);
        network.channels[0][0].unsent = 200;
        network.settle();
        assert_eq!(network.windows(1), [42, 2, 2]);

        network.channels[0][0].unsent = 200;
        network.channels[1][0].unsent = 200;
        network.settle();
        assert_eq!(network.windows(1), [22, 22, 2]);
        assert!(network.pools[1].should_sweep(PEERS));

        for _ in 0..2 {
            network.sweep(1);
            network.channels[2][0].unsent = 200;
            network.settle();
        }
        assert_eq!(network.windows(1), [2, 2, 42]);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn credit_never_exceeds_buffers_and_never_deadlocks(
            spare in 0..100usize,
            borrow_limit in 0..100usize,
            steps in prop::collection::vec((0..PEERS, 0..2usize, 0..12u8), 0..1500),
        ) {
            let mut network = Network::new(spare, borrow_limit);
            for (channel, side, action) in steps {
                match action {
                    0 => network.channels[channel][side].unsent += 4,
                    1 => network.sweep(side),
                    2..7 => _ = network.send(channel, side),
                    _ => _ = network.receive(channel, side, action == 7),
                }
            }
            network.settle();

            [0, 0, 1, 1].into_iter().for_each(|side| network.sweep(side));
            network.settle();
            for ends in network.channels {
                ends.into_iter().zip(&mut network.pools).for_each(|(end, pool)| end.credits.close(pool));
            }
            for pool in network.pools {
                prop_assert_eq!((pool.promised, pool.borrowed, pool.busy_peers), (0, 0, 0));
            }
        }

        #[test]
        fn no_header_breaks_the_accounts(
            messages in prop::collection::vec((0..70u8, 0..4u8, 0..8u8, 0..2usize), 0..100),
        ) {
            let mut pool = Pool::new(100);
            pool.add(100);
            let mut credits = Credits::new(&mut pool, false);
            for (granted, returned, flags, payload) in messages {
                let header = Header { granted, returned, flags, reserved: 0 };
                if credits.arrive(header, payload).is_ok() {
                    credits.release(header, payload, &mut pool);
                }
                if credits.has_news() {
                    credits.spend_on_news();
                }
                prop_assert!(credits.held <= MAX_WINDOW && credits.lent <= credits.window);
                prop_assert_eq!(pool.promised, usize::from(credits.window) + 1);
            }
        }
    }
}
