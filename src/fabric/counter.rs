//! Counters.

use std::sync::Arc;

use super::{
    domain::{Domain, State},
    wait::{Deadline, Source, Watched},
};
use crate::{
    base::error::{Error, Result},
    table_id,
};

table_id! {
    /// Names a counter within its domain.
    CounterId
}

/// A counter's two values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Operations that succeeded.
    pub successes: u64,
    /// Operations that failed.
    pub errors: u64,
}

impl Counts {
    #[inline(always)]
    pub(super) fn add_one(&mut self, has_failed: bool) {
        let count = if has_failed { &mut self.errors } else { &mut self.successes };
        *count = count.wrapping_add(1);
    }

    pub(super) fn both(self) -> (u64, u64) {
        (self.successes, self.errors)
    }
}

/// `fid_cntr`.
pub struct Counter {
    pub(super) domain: Arc<Domain>,
    pub(super) id: CounterId,
}

impl Counter {
    /// Opens a counter.
    pub fn open(domain: &Arc<Domain>) -> Self {
        Self {
            id: domain.with(|state| state.objects().counters.insert(Counts::default())),
            domain: domain.clone(),
        }
    }

    /// Makes progress, and gives the values.
    #[inline]
    pub fn read(&self) -> Counts {
        self.domain.poll(|_| false, |state| state.objects().counters[self.id])
    }

    /// Changes the values.
    pub fn update(&self, change: impl FnOnce(&mut Counts)) {
        self.domain.with(|state| change(&mut state.objects().counters[self.id]));
    }

    /// Waits until the successes reach `threshold`, or the errors change.
    pub fn wait(&self, threshold: u64, deadline: Deadline) -> Result<()> {
        let before = self.domain.with(|state| state.objects().counters[self.id]);
        let look = |state: &mut State| match state.objects().counters[self.id] {
            counts if counts.successes >= threshold => Some(Ok(())),
            counts => (counts.errors != before.errors).then_some(Err(Error::AVAILABLE)),
        };
        self.domain
            .block(Watched::Counter(self.id), deadline, look)?
            .unwrap_or(Err(Error::TIMED_OUT))
    }

    /// What to wait on.
    pub fn source(&self) -> Source {
        Source::Domain(self.domain.clone(), Watched::Counter(self.id))
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.domain.with(|state| {
            state.forget_sleepers(Watched::Counter(self.id));
            state.forget_counter(self.id);
            state.objects().counters.remove(self.id);
        });
    }
}
