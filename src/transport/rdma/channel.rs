//! The state of one queue pair.

use std::collections::VecDeque;

use super::{credit::Credits, pull::Pulls, slots::Slot};

/// At most this many sends pass between two that ask for a completion. It is also how many
/// requests a channel may always have in flight, so one that is refused more is sure to be woken.
pub const SIGNAL_INTERVAL: usize = 16;

/// Names a channel. The names of closed channels are harmless, and not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChannelId {
    pub(super) index: u32,
    pub(super) generation: u32,
}

impl ChannelId {
    /// A small number that no other open channel has.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Connecting,
    Open,
    /// Nothing more can be sent, but what arrived before the failure is still delivered.
    Failed,
    /// The peer broke the rules, so nothing more from it is delivered.
    Distrusted,
}

pub struct Channel<R> {
    pub id: ChannelId,
    pub state: State,
    pub credits: Credits,
    pub sends: Sends<R>,
    pub pulls: Pulls<R>,
    /// How many writes have taken bytes.
    pub writes: u64,
    /// A write was cut short, and its caller has not been told to go on.
    pub blocked: bool,
    /// In the list of channels to look at when the completions run out.
    pub flagged: bool,
    /// In the list of channels that wait for a send slot.
    pub starved: bool,
    /// Its queue pair is gone.
    pub is_destroyed: bool,
}

impl<R> Channel<R> {
    pub fn new(id: ChannelId, credits: Credits) -> Self {
        Self {
            id,
            state: State::Connecting,
            credits,
            sends: Sends { posted: 0, signalled: 0, retired: 0, slots: VecDeque::new() },
            pulls: Pulls::default(),
            writes: 0,
            blocked: false,
            flagged: false,
            starved: false,
            is_destroyed: false,
        }
    }

    /// Requests that hold a place on the send queue.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.sends.in_flight() + self.pulls.in_flight()
    }

    /// Requests beyond its own allowance, which count against the common one.
    #[inline]
    pub fn excess(&self) -> usize {
        self.in_flight().saturating_sub(SIGNAL_INTERVAL)
    }
}

/// Numbers a channel's sends, and holds their slots until they are done.
pub struct Sends<R> {
    posted: u32,
    signalled: u32,
    retired: u32,
    slots: VecDeque<(u32, Slot<R>)>,
}

impl<R> Sends<R> {
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.posted.wrapping_sub(self.retired) as usize
    }

    /// Counts a send. Returns its number if it is to be signalled.
    #[inline]
    pub fn push(&mut self, slot: Option<Slot<R>>) -> Option<u32> {
        self.posted = self.posted.wrapping_add(1);
        if let Some(slot) = slot {
            self.slots.push_back((self.posted, slot));
        }
        let unsignalled = self.posted.wrapping_sub(self.signalled) as usize;
        (unsignalled >= SIGNAL_INTERVAL).then(|| self.signal_last())
    }

    /// Notes that the latest send is signalled, and returns its number.
    #[inline]
    pub fn signal_last(&mut self) -> u32 {
        self.signalled = self.posted;
        self.posted
    }

    /// Frees the slots of the sends up to `number`.
    #[inline]
    pub fn retire(&mut self, number: u32, free: &mut Vec<Slot<R>>) {
        self.retired = number;
        while let Some((_, slot)) =
            self.slots.pop_front_if(|(sent, _)| number.wrapping_sub(*sent).cast_signed() >= 0)
        {
            free.push(slot);
        }
    }

    /// Frees every slot, once the queue pair is gone.
    pub fn abandon(&mut self, free: &mut Vec<Slot<R>>) {
        self.retire(self.posted, free);
    }
}
