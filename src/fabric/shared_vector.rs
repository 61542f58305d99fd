//! Named address vectors, which the processes of one user on one host share.
//!
//! The names stand in a table that only grows. It needs no lock, so a process that is killed holds
//! up no other, and an address never comes to mean another peer. Each process follows the table
//! into an ordinary address vector of its own.

use std::{
    io,
    sync::{
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
        mpsc,
    },
    time::Duration,
};

use zerocopy::IntoBytes;

use super::{address_vector::AvId, domain::State};
use crate::{
    base::{
        error::{Error, Result},
        sys::fi_addr_t,
    },
    os::{self, named::NamedMemory},
    session::{MAX_NAME, Name, Service, Task},
};

/// The most insertions in a named vector's life. Only the part that is used takes up memory.
pub const CAPACITY: usize = 1 << 22;
const NAME_WORDS: usize = MAX_NAME.div_ceil(size_of::<u64>());

/// The table is two counts, then each slot's address, and then each slot's state and name.
const CLAIMED: usize = 0;
const REMOVALS: usize = 1;
const ADDRESSES: usize = 2;
const SLOTS: usize = ADDRESSES + CAPACITY;
const SLOT_WORDS: usize = 1 + NAME_WORDS;
const TABLE_WORDS: usize = SLOTS + CAPACITY * SLOT_WORDS;

/// A slot's states.
const UNWRITTEN: u64 = 0;
const PRESENT: u64 = 1;
const REMOVED: u64 = 2;

/// The shared table, and how far this process has followed it.
pub(super) struct SharedTable {
    memory: NamedMemory,
    seen_slots: usize,
    seen_removals: u64,
    /// Slots that were claimed but not yet written when last seen.
    unwritten: Vec<usize>,
}

impl SharedTable {
    /// Opens the table. Other processes can find it for as long as the task runs.
    pub fn open(name: &[u8], may_create: bool, patience: Duration) -> Result<(Self, Task)> {
        let ((answer, answered), owned_name) = (mpsc::channel(), name.to_vec());
        let task = Service::get()?.spawn(async move {
            match NamedMemory::open(&owned_name, TABLE_WORDS, may_create).await {
                Ok((memory, holder)) => {
                    let _ = answer.send(Ok(memory));
                    holder.serve().await;
                }
                Err(error) => _ = answer.send(Err(error)),
            }
        });
        let silence = || io::Error::from_raw_os_error(Error::TIMED_OUT.code());
        let memory = answered.recv_timeout(patience).unwrap_or_else(|_| Err(silence()));
        let memory = memory.inspect_err(|error| {
            let name = String::from_utf8_lossy(name);
            tracing::warn!("cannot open the address vector {name:?}: {}", os::explain(error));
        })?;
        Ok((Self { memory, seen_slots: 0, seen_removals: 0, unwritten: Vec::new() }, task))
    }

    /// Where the addresses stand, in the order of their insertion.
    pub fn map_address(&self) -> usize {
        self.memory.words()[ADDRESSES..].as_ptr() as usize
    }

    fn slot(&self, index: usize) -> (&AtomicU64, &[AtomicU64]) {
        let slot = &self.memory.words()[SLOTS + index * SLOT_WORDS..][..SLOT_WORDS];
        (&slot[0], &slot[1..])
    }

    pub fn insert(&self, name: &Name) -> Result<fi_addr_t> {
        let address = self.memory.words()[CLAIMED].fetch_add(1, Relaxed);
        if address >= CAPACITY as u64 {
            tracing::error!("a named address vector takes at most {CAPACITY} insertions");
            return Err(Error::NO_MEMORY);
        }
        let (mut words, bytes) = ([0u64; NAME_WORDS], name.encode());
        words.as_mut_bytes()[..bytes.len()].copy_from_slice(&bytes);
        let (state, place) = self.slot(address as usize);
        place.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        self.memory.words()[ADDRESSES + address as usize].store(address, Relaxed);
        // Publishes the name.
        state.store(PRESENT, Release);
        Ok(address)
    }

    /// Removes an address that this process has already removed from its own vector.
    pub fn remove(&mut self, address: fi_addr_t) {
        self.slot(address as usize).0.store(REMOVED, Relaxed);
        // Publishes the removal.
        let before = self.memory.words()[REMOVALS].fetch_add(1, Release);
        self.seen_removals += u64::from(before == self.seen_removals);
    }

    /// The slots that may have changed since the last call, each with its name if it has one.
    fn changes(&mut self) -> Vec<(usize, Option<Name>)> {
        let words = self.memory.words();
        // Acquires the removals.
        let removals = words[REMOVALS].load(Acquire);
        let claimed = words[CLAIMED].load(Relaxed).min(CAPACITY as u64) as usize;
        let (mut changes, mut unwritten) = (Vec::new(), Vec::new());
        if removals != self.seen_removals {
            let is_removed = |&index: &usize| self.slot(index).0.load(Relaxed) == REMOVED;
            changes.extend((0..self.seen_slots).filter(is_removed).map(|index| (index, None)));
        }
        for index in self.unwritten.iter().copied().chain(self.seen_slots..claimed) {
            let (state, name) = self.slot(index);
            // Acquires the name.
            match state.load(Acquire) {
                UNWRITTEN => unwritten.push(index),
                PRESENT => {
                    let words: [u64; NAME_WORDS] = std::array::from_fn(|i| name[i].load(Relaxed));
                    changes.push((index, Name::decode(words.as_bytes())));
                }
                _ => {}
            }
        }
        (self.seen_slots, self.seen_removals) = (claimed.max(self.seen_slots), removals);
        self.unwritten = unwritten;
        changes
    }
}

impl State {
    pub(super) fn shared_table(&mut self, av: AvId) -> Option<&mut SharedTable> {
        self.agenda.shared_vectors.iter_mut().find(|(id, _)| *id == av).map(|(_, table)| table)
    }

    /// Takes over what has been inserted into and removed from the shared tables.
    pub(super) fn follow_shared_vectors(&mut self) {
        for place in 0..self.agenda.shared_vectors.len() {
            let (av, table) = &mut self.agenda.shared_vectors[place];
            let av = *av;
            for (index, name) in table.changes() {
                match name {
                    Some(name) => self.put_name(av, index as fi_addr_t, name),
                    None => self.take_name(av, index as fi_addr_t),
                }
            }
        }
    }
}
