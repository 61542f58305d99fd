//! Completion queues. They grow as needed, so none overflows.

use std::{collections::VecDeque, mem, sync::Arc};

use super::{
    domain::{Domain, State},
    wait::{Deadline, Source, Watched},
};
use crate::{
    base::{
        error::{Error, Result},
        sys,
    },
    table_id,
};

table_id! {
    /// Names a completion queue within its domain.
    CqId
}

/// As an entry's flags: the next of the queue's failures stands here.
const FAILURE: u64 = u64::MAX;

/// `fi_cq_tagged_entry`, of which each other format is a prefix, and then the source.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[expect(missing_docs, reason = "fi_cq(3) describes the fields")]
pub struct Entry {
    pub context: usize,
    pub flags: u64,
    pub len: usize,
    pub address: usize,
    pub data: u64,
    pub tag: u64,
    pub source: sys::fi_addr_t,
}

impl Entry {
    /// An entry with nothing but a context and flags.
    #[inline(always)]
    pub fn bare(context: usize, flags: u64) -> Self {
        Self { context, flags, len: 0, address: 0, data: 0, tag: 0, source: sys::FI_ADDR_NOTAVAIL }
    }
}

/// An error entry.
#[derive(Debug)]
pub struct Failure {
    /// The operation.
    pub entry: Entry,
    /// What went wrong.
    pub error: Error,
    /// The bytes that did not fit.
    pub overflow: usize,
    /// `err_data`.
    pub detail: Box<[u8]>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Those before `head` have been read.
    entries: Vec<Entry>,
    head: usize,
    failures: VecDeque<Failure>,
    /// The failure last read, whose detail the application may still be looking at.
    lent: Option<Failure>,
    is_signalled: bool,
}

impl Queue {
    #[inline(always)]
    pub fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    pub fn push_error(&mut self, entry: Entry, error: Error, overflow: usize, detail: &[u8]) {
        self.entries.push(Entry::bare(0, FAILURE));
        self.failures.push_back(Failure { entry, error, overflow, detail: detail.into() });
    }

    pub fn has_news(&self) -> bool {
        !self.unread().is_empty() || self.is_signalled
    }

    pub fn take_signal(&mut self) -> bool {
        mem::take(&mut self.is_signalled)
    }

    #[inline(always)]
    fn read(&mut self, most: usize, mut write: impl FnMut(usize, &Entry)) -> Result<usize> {
        let unread = self.unread();
        let successes = unread.iter().take(most).take_while(|entry| entry.flags != FAILURE);
        let count = successes.enumerate().map(|(index, entry)| write(index, entry)).count();
        match unread.first() {
            None => return Err(Error::AGAIN),
            Some(entry) if entry.flags == FAILURE => return Err(Error::AVAILABLE),
            Some(_) => self.consume(count),
        }
        Ok(count)
    }

    fn read_error(&mut self) -> Option<&Failure> {
        let failure = self.failures.pop_front()?;
        let place = self.unread().iter().position(|entry| entry.flags == FAILURE)?;
        self.entries[self.head..][..=place].rotate_right(1);
        self.consume(1);
        Some(self.lent.insert(failure))
    }

    #[inline(always)]
    fn consume(&mut self, count: usize) {
        self.head += count;
        if self.head == self.entries.len() {
            self.entries.clear();
            self.head = 0;
        } else if self.head > 256.max(self.entries.len() / 2) {
            self.entries.drain(..mem::take(&mut self.head));
        }
    }

    #[inline(always)]
    fn unread(&self) -> &[Entry] {
        &self.entries[self.head..]
    }
}

/// `fid_cq`.
pub struct Cq {
    pub(super) domain: Arc<Domain>,
    pub(super) id: CqId,
}

impl Cq {
    /// Opens a queue.
    pub fn open(domain: &Arc<Domain>) -> Self {
        Self {
            id: domain.with(|state| state.objects().cqs.insert(Queue::default())),
            domain: domain.clone(),
        }
    }

    #[inline(always)]
    fn queue<'a>(&self, state: &'a mut State) -> &'a mut Queue {
        &mut state.objects().cqs[self.id]
    }

    /// Makes progress, and passes up to `most` entries to `write`, each with its index.
    #[inline(always)]
    pub fn read(&self, most: usize, write: impl FnMut(usize, &Entry)) -> Result<usize> {
        self.domain.poll(
            #[inline(always)]
            |state| self.queue(state).unread().len() >= most.max(1),
            #[inline(always)]
            |state| self.queue(state).read(most, write),
        )
    }

    /// As [`Self::read`], but waits for an entry or [`Self::signal`].
    pub fn read_blocking(
        &self,
        most: usize,
        deadline: Deadline,
        mut write: impl FnMut(usize, &Entry),
    ) -> Result<usize> {
        let look = |state: &mut State| match self.queue(state).read(most, &mut write) {
            Err(Error::AGAIN) if !self.queue(state).take_signal() => None,
            result => Some(result),
        };
        self.domain.block(Watched::Cq(self.id), deadline, look)?.unwrap_or(Err(Error::AGAIN))
    }

    /// Passes the oldest error entry to `write`. Its detail stays in place until the next.
    pub fn read_error(&self, write: impl FnOnce(&Failure)) -> Result<()> {
        self.domain.with(|state| self.queue(state).read_error().map(write).ok_or(Error::AGAIN))
    }

    /// Ends a wait.
    pub fn signal(&self) {
        self.domain.with(|state| self.queue(state).is_signalled = true);
    }

    /// What to wait on.
    pub fn source(&self) -> Source {
        Source::Domain(self.domain.clone(), Watched::Cq(self.id))
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.domain.with(|state| {
            state.forget_sleepers(Watched::Cq(self.id));
            let objects = state.objects();
            objects.cqs.remove(self.id);
            // A shared receive context reports to an endpoint's queue without holding it.
            objects
                .contexts
                .iter_mut()
                .for_each(|(_, context)| _ = context.rx.cq.take_if(|cq| *cq == self.id));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_were_read_take_no_memory_even_if_all_are_errors() {
        let mut queue = Queue::default();
        for context in 0..10_000 {
            queue.push_error(Entry::bare(context, 0), Error::NO_MESSAGE, 0, &[]);
            assert_eq!(queue.read(1, |_, _| ()), Err(Error::AVAILABLE));
            assert_eq!(queue.read_error().unwrap().entry.context, context);
        }
        assert!(queue.entries.is_empty());
    }
}
