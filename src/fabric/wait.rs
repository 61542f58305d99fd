//! Waiting that sleeps: the sleepers of a domain, and blocking calls.
//!
//! A sleeper waits for two things: the domain's links, and a signal of its own. Whoever else uses the
//! domain meanwhile raises that signal if it produced the awaited news, or woke the links.

use std::{
    cell::OnceCell,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    completion::CqId,
    counter::CounterId,
    domain::{Domain, State},
    event_queue::EventQueue,
};
use crate::{
    base::error::Result,
    os::poll::{Signal, sleep_on},
};

/// How long a blocking call polls before it sleeps; about what a sleep and a wake-up cost.
const SPIN: Duration = Duration::from_micros(20);

/// A queue or counter of a domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    /// Has news while it has entries.
    Cq(CqId),
    /// Has news when its counts change.
    Counter(CounterId),
}

pub(super) struct Sleeper {
    watched: Watched,
    /// What [`State::reading`] gave when there was no news.
    reading: (u64, u64),
    signal: Arc<Signal>,
}

impl State {
    /// A value that changes with news. For a queue, it is zero when there is none.
    pub(super) fn reading(&mut self, watched: Watched) -> (u64, u64) {
        match watched {
            Watched::Cq(cq) => (self.objects().cqs[cq].has_news().into(), 0),
            Watched::Counter(counter) => self.objects().counters[counter].both(),
        }
    }

    /// Sees to the agenda, and wakes those who have news.
    pub(super) fn wake_sleepers(&mut self) {
        self.attend();
        let is_dozing = self.sessions.links.is_dozing();
        for sleeper in std::mem::take(&mut self.sleepers) {
            if is_dozing && self.reading(sleeper.watched) == sleeper.reading {
                self.sleepers.push(sleeper);
            } else {
                sleeper.signal.raise();
            }
        }
        self.is_watched = !self.sleepers.is_empty() || !self.agenda.is_empty();
    }

    pub(super) fn add_sleeper(&mut self, watched: Watched, signal: &Arc<Signal>) {
        self.sleepers
            .retain(|sleeper| sleeper.watched != watched || !Arc::ptr_eq(&sleeper.signal, signal));
        let reading = self.reading(watched);
        self.sleepers.push(Sleeper { watched, reading, signal: signal.clone() });
        self.is_watched = true;
    }

    /// Drops the sleepers of an object that is closing.
    pub(super) fn forget_sleepers(&mut self, watched: Watched) {
        self.sleepers.retain(|sleeper| sleeper.watched != watched);
    }
}

/// The end of a wait.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    /// From libfabric's timeout, which is in milliseconds and endless if negative.
    pub fn after(timeout: i32) -> Self {
        Self(
            u64::try_from(timeout)
                .ok()
                .map(|timeout| Instant::now() + Duration::from_millis(timeout)),
        )
    }

    /// `None` for ever.
    pub(super) fn remaining(self) -> Option<Duration> {
        self.0.map(|end| end.saturating_duration_since(Instant::now()))
    }

    pub(super) fn has_passed(self) -> bool {
        self.remaining().is_some_and(|remaining| remaining.is_zero())
    }
}

fn own_signal() -> Result<Arc<Signal>> {
    thread_local!(static SIGNAL: OnceCell<Arc<Signal>> = const { OnceCell::new() });
    SIGNAL.with(|signal| match signal.get() {
        Some(signal) => Ok(signal.clone()),
        None => Ok(Signal::new().map(|new| signal.get_or_init(|| new.into()).clone())?),
    })
}

impl Domain {
    /// Makes progress, sleeping when there is none to make, until `look` finds something.
    pub(super) fn block<T>(
        &self,
        watched: Watched,
        deadline: Deadline,
        mut look: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            if let Some(found) = self.poll(|_| false, &mut look) {
                return Ok(Some(found));
            }
            let start = Instant::now();
            while start.elapsed() < SPIN {
                if deadline.has_passed() {
                    return Ok(None);
                }
                if let Some(found) = self.poll(|_| false, &mut look) {
                    return Ok(Some(found));
                }
            }

            let signal = own_signal()?;
            let mut state = self.state.lock();
            let may_sleep = state.doze(true);
            state.wake_sleepers();
            match look(&mut state) {
                None if may_sleep => state.add_sleeper(watched, &signal),
                None => continue,
                found => return Ok(found),
            }
            let limit =
                deadline.remaining().into_iter().chain(state.sessions.links.network.pause()).min();
            drop(state);
            sleep_on([&*self.poller, &*signal], limit);

            let mut state = self.state.lock();
            let before = state.sleepers.len();
            state.sleepers.retain(|sleeper| !Arc::ptr_eq(&sleeper.signal, &signal));
            if state.sleepers.len() == before {
                signal.clear();
            }
        }
    }
}

/// Something that can be waited for.
#[derive(Clone)]
pub enum Source {
    /// A completion queue or a counter.
    Domain(Arc<Domain>, Watched),
    /// An event queue.
    Events(Arc<EventQueue>),
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Domain(domain, watched), Self::Domain(other, other_watched)) => {
                Arc::ptr_eq(domain, other) && watched == other_watched
            }
            (Self::Events(events), Self::Events(other)) => Arc::ptr_eq(events, other),
            _ => false,
        }
    }
}
