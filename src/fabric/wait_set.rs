//! Waiting for several things at once: wait descriptors, and wait and poll sets.

use std::sync::Arc;

use parking_lot::Mutex;

use super::wait::{Deadline, Source, Watched};
use crate::{
    base::error::{Error, Result},
    os::poll::{Poller, Signal, sleep_on},
};

/// A [`Source`] in a set, and what the set last saw of it.
struct Member {
    source: Source,
    seen: (u64, u64),
}

impl Member {
    fn new(source: Source) -> Self {
        Self { source, seen: (0, 0) }
    }

    /// Makes progress, and says whether there is news. If there is none, any later news makes
    /// the source's descriptor or `signal` ready.
    fn has_news(&mut self, signal: Option<&Arc<Signal>>) -> bool {
        let (domain, watched) = match &self.source {
            Source::Events(events) => return !events.is_empty(),
            Source::Domain(domain, watched) => (domain, *watched),
        };
        domain.poll(
            |_| false,
            |state| {
                let is_busy = signal.is_some() && !state.doze(true);
                state.wake_sleepers();
                let reading = state.reading(watched);
                let has_news = is_busy || reading != self.seen;
                match watched {
                    Watched::Cq(cq) if signal.is_some() => {
                        _ = state.objects().cqs[cq].take_signal()
                    }
                    Watched::Cq(_) => {}
                    Watched::Counter(_) => self.seen = reading,
                }
                signal.filter(|_| !has_news).inspect(|signal| state.add_sleeper(watched, signal));
                has_news
            },
        )
    }
}

/// A descriptor to wait on: that of a wait set, or of a single object.
pub struct Waiter {
    poller: Poller,
    signal: Arc<Signal>,
    members: Mutex<Vec<Member>>,
}

impl Waiter {
    /// A waiter with no members.
    pub fn new() -> Result<Self> {
        let (poller, signal) = (Poller::new()?, Arc::new(Signal::new()?));
        poller.add(&*signal, 0)?;
        Ok(Self { poller, signal, members: Mutex::default() })
    }

    /// Adds a member.
    pub fn join(&self, source: Source) -> Result<()> {
        let added = match &source {
            Source::Domain(domain, _) => self.poller.add(&*domain.poller, 0),
            Source::Events(events) => self.poller.add(events.signal(), 0),
        };
        match added {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(self.members.lock().push(Member::new(source))),
        }
    }

    /// Removes a member.
    pub fn leave(&self, source: &Source) {
        let mut members = self.members.lock();
        members.retain(|member| member.source != *source);
        match source {
            Source::Events(events) => self.poller.remove(events.signal()),
            Source::Domain(domain, _) => {
                let is_of_domain = |member: &Member| matches!(&member.source, Source::Domain(other, _) if Arc::ptr_eq(domain, other));
                if !members.iter().any(is_of_domain) {
                    self.poller.remove(&*domain.poller);
                }
            }
        }
    }

    /// The descriptor.
    pub fn descriptor(&self) -> i32 {
        self.poller.raw()
    }

    /// `fi_trywait`: succeeds if it is safe to sleep on the descriptor.
    pub fn try_wait(&self) -> Result<()> {
        self.signal.clear();
        let has_news =
            self.members.lock().iter_mut().any(|member| member.has_news(Some(&self.signal)));
        self.poller.rearm();
        if has_news { Err(Error::AGAIN) } else { Ok(()) }
    }

    /// `fi_wait`.
    pub fn wait(&self, deadline: Deadline) -> Result<()> {
        while !self.members.lock().iter_mut().any(|member| member.has_news(None)) {
            if deadline.has_passed() {
                return Err(Error::TIMED_OUT);
            }
            if self.try_wait().is_err() {
                // It may have taken a counter's news, so it must not be passed over.
                return Ok(());
            }
            sleep_on([&self.poller], deadline.remaining());
        }
        Ok(())
    }
}

/// `fid_poll`: sources, each with the application's context.
#[derive(Default)]
pub struct PollSet(Mutex<Vec<(Member, usize)>>);

impl PollSet {
    /// Adds a source.
    pub fn add(&self, source: Source, context: usize) {
        self.0.lock().push((Member::new(source), context));
    }

    /// Removes a source.
    pub fn remove(&self, source: &Source) {
        self.0.lock().retain(|(member, _)| member.source != *source);
    }

    /// The contexts of up to `most` sources that have news.
    pub fn poll(&self, most: usize) -> Vec<usize> {
        self.0
            .lock()
            .iter_mut()
            .filter_map(|(member, context)| member.has_news(None).then_some(*context))
            .take(most)
            .collect()
    }
}
