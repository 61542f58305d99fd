//! What a domain does by itself as things happen: it starts deferred operations, takes collectives
//! a step further, and follows what other processes do to shared address vectors.
//!
//! The agenda is seen to wherever sleepers are woken, and only while it has something on it.

use std::mem;

use foldhash::HashMap;

use super::{
    address_vector::AvId,
    collective::{Collectives, StepEnd},
    counter::CounterId,
    deferred::Deferred,
    domain::State,
    objects::Objects,
    shared_vector::SharedTable,
};
use crate::{
    base::error::Error,
    protocol::{ReporterId, Token},
};

/// The part of a token's flags that is zero unless the agenda must hear of its end.
pub(super) const FOLLOWED: u64 = u64::MAX << 32;
/// That part, for a step of a collective. Other values stand for completion counters.
pub(super) const STEP: u64 = FOLLOWED;

#[derive(Default)]
pub(super) struct Agenda {
    pub deferred: Deferred,
    pub collectives: Collectives,
    pub shared_vectors: Vec<(AvId, SharedTable)>,
}

impl Agenda {
    pub fn is_empty(&self) -> bool {
        self.deferred.is_empty() && self.collectives.is_idle() && self.shared_vectors.is_empty()
    }
}

/// Takes the ends of the operations whose tokens are [`FOLLOWED`].
#[derive(Default)]
pub(super) struct Followers {
    pub steps: Vec<StepEnd>,
    /// By their marks. Unlike an id, a mark is not reused, so an operation may outlive its counter.
    counters: HashMap<u64, CounterId>,
    last_mark: u64,
}

impl Followers {
    /// The token flags that have `counter` count an operation.
    pub fn mark(&mut self, counter: CounterId) -> u64 {
        let known = self.counters.iter().find(|(_, other)| **other == counter);
        known.map(|(&mark, _)| mark).unwrap_or_else(|| {
            self.last_mark += 1 << FOLLOWED.trailing_zeros();
            self.counters.insert(self.last_mark, counter);
            self.last_mark
        })
    }

    pub fn forget(&mut self, counter: CounterId) {
        self.counters.retain(|_, other| *other != counter);
    }
}

impl Objects {
    /// Notes that a followed operation ended, having received `len` bytes and this CQ data.
    pub(super) fn follow(&mut self, token: Token, len: usize, data: u64, error: Option<Error>) {
        let mark = token.flags & FOLLOWED;
        if mark == STEP {
            let error = error.or(Error::from_code(data as i32));
            self.followers.steps.push(StepEnd { operation: token.context, len, error });
        } else if let Some(&counter) = self.followers.counters.get(&mark) {
            self.counters[counter].add_one(error.is_some());
        }
    }
}

impl State {
    /// The agenda, to put something on it.
    pub(super) fn plan(&mut self) -> &mut Agenda {
        self.is_watched = true;
        &mut self.agenda
    }

    /// Does all that has come due. Returns whether anything had.
    pub(super) fn attend(&mut self) -> bool {
        if self.agenda.is_empty() {
            return false;
        }
        self.follow_shared_vectors();
        // These operations were accepted earlier, and nobody is there to try them again.
        let limit = mem::replace(&mut self.sessions.engine.queue_limit, usize::MAX);
        let mut was_due = false;
        while self.start_deferred() | self.advance_collectives() {
            was_due = true;
            self.sessions.flush();
        }
        self.sessions.engine.queue_limit = limit;
        was_due
    }

    /// Has any news make the links' poller ready. Returns false if there is news already.
    pub(super) fn doze(&mut self, must_wake: bool) -> bool {
        self.sessions.doze(must_wake) && !self.attend()
    }

    /// Has a context that is closing report nothing more, and start nothing more.
    pub(super) fn silence(&mut self, context: ReporterId) {
        self.objects().contexts[context].unbind();
        self.agenda.deferred.forget_context(context);
    }
}
