//! Address vectors. Tables and maps are the same: an address is an index, the lowest free one.

use std::{cmp::Reverse, collections::BinaryHeap, hash::BuildHasher, sync::Arc};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{
    domain::{Domain, State},
    shared_vector::SharedTable,
};
use crate::{
    base::{
        error::{Error, Result},
        sys::fi_addr_t,
    },
    session::{Name, Task},
    table_id,
};

table_id! {
    /// Names an address vector within its domain.
    AvId
}

#[derive(Default)]
pub(super) struct Addresses {
    names: Vec<Option<Name>>,
    free: BinaryHeap<Reverse<u32>>,
    /// Indices, by the keys of their names.
    by_key: HashTable<u32>,
    hasher: RandomState,
}

impl Addresses {
    pub fn get(&self, address: fi_addr_t) -> Option<&Name> {
        self.names.get(address as usize)?.as_ref()
    }

    /// The lowest address that has this name.
    pub fn find(&self, name: &Name) -> Option<fi_addr_t> {
        let candidates =
            self.by_key.iter_hash(self.hasher.hash_one(name.key())).map(|&index| index.into());
        candidates
            .filter(|&address| self.get(address).is_some_and(|other| other.key() == name.key()))
            .min()
    }

    /// The addresses that have names, in order.
    pub fn occupied(&self) -> impl Iterator<Item = fi_addr_t> {
        (0..).zip(&self.names).filter(|(_, name)| name.is_some()).map(|(address, _)| address)
    }

    fn claim_lowest_free(&mut self) -> fi_addr_t {
        self.free.pop().map_or(self.names.len() as u64, |Reverse(index)| index.into())
    }

    fn insert(&mut self, index: u32, name: Name) {
        let Self { names, by_key, hasher, .. } = self;
        names.resize(names.len().max(index as usize + 1), None);
        names[index as usize] = Some(name);
        let hash =
            |&index: &u32| hasher.hash_one(names[index as usize].expect("it is indexed").key());
        by_key.insert_unique(hash(&index), index, hash);
    }

    fn remove(&mut self, address: fi_addr_t) -> Option<Name> {
        let name = self.names.get_mut(address as usize)?.take()?;
        self.by_key
            .find_entry(self.hasher.hash_one(name.key()), |&index| u64::from(index) == address)
            .ok()?
            .remove();
        self.free.push(Reverse(address as u32));
        Some(name)
    }
}

impl State {
    /// A vector's addresses, with all that other processes have done to a shared one.
    pub(super) fn addresses(&mut self, av: AvId) -> &Addresses {
        self.follow_shared_vectors();
        &self.objects().avs[av]
    }

    pub(super) fn put_name(&mut self, av: AvId, address: fi_addr_t, name: Name) {
        self.objects().avs[av].insert(address as u32, name);
        self.tell_endpoints(av, address, &name);
    }

    pub(super) fn take_name(&mut self, av: AvId, address: fi_addr_t) {
        if let Some(name) = self.objects().avs[av].remove(address) {
            self.tell_endpoints(av, address, &name);
        }
    }

    fn tell_endpoints(&mut self, av: AvId, address: fi_addr_t, name: &Name) {
        let endpoints =
            self.objects().endpoints.iter_mut().filter(|(_, endpoint)| endpoint.av == Some(av));
        for port in endpoints.map(|(port, _)| port).collect::<Vec<_>>() {
            self.sessions.address_changed(port, address, name);
            self.sessions.datagrams.forget_sender(port);
        }
    }
}

/// `fid_av`.
pub struct AddressVector {
    /// Its domain.
    pub domain: Arc<Domain>,
    pub(super) id: AvId,
    /// How many of an address's top bits name a receive context.
    pub(super) context_bits: u32,
    is_read_only: bool,
    /// Lets other processes find a shared vector.
    sharing: Option<Task>,
}

impl AddressVector {
    /// Opens an address vector.
    pub fn open(domain: &Arc<Domain>, context_bits: u32) -> Result<Self> {
        if context_bits > 32 {
            return Err(Error::INVALID);
        }
        Ok(Self {
            id: domain.with(|state| state.objects().avs.insert(Addresses::default())),
            domain: domain.clone(),
            context_bits,
            is_read_only: false,
            sharing: None,
        })
    }

    /// Makes a new vector the one that has this name. Returns where its addresses stand in memory.
    pub fn share(&mut self, name: &[u8], is_read_only: bool) -> Result<usize> {
        let (table, task) = SharedTable::open(name, !is_read_only, self.domain.settings.timeout)?;
        (self.is_read_only, self.sharing) = (is_read_only, Some(task));
        let map = table.map_address();
        self.domain.with(|state| state.plan().shared_vectors.push((self.id, table)));
        Ok(map)
    }

    /// Refuses a vector that was opened with `FI_READ`.
    pub fn check_writable(&self) -> Result<()> {
        if self.is_read_only { Err(Error::ACCESS) } else { Ok(()) }
    }

    /// The bits of an address that are its index.
    pub(super) fn index_mask(&self) -> u64 {
        u64::MAX >> self.context_bits
    }

    /// Adds a name. Nothing is connected until it is used.
    pub fn insert(&self, name: Name) -> Result<fi_addr_t> {
        if matches!(name, Name::Opaque(_)) && !name.is_complete() {
            return Err(Error::INVALID);
        }
        self.domain.with(|state| {
            if let Some(table) = state.shared_table(self.id) {
                return table.insert(&name);
            }
            let address = state.objects().avs[self.id].claim_lowest_free();
            state.put_name(self.id, address, name);
            Ok(address)
        })
    }

    /// Removes addresses, or none of them if one is not there.
    pub fn remove(&self, addresses: &[fi_addr_t]) -> Result<()> {
        self.check_writable()?;
        let addresses = addresses.iter().map(|address| address & self.index_mask());
        self.domain.with(|state| {
            if !addresses.clone().all(|address| state.addresses(self.id).get(address).is_some()) {
                return Err(Error::INVALID);
            }
            for address in addresses {
                state.take_name(self.id, address);
                state.shared_table(self.id).into_iter().for_each(|table| table.remove(address));
            }
            Ok(())
        })
    }

    /// The name at an address.
    pub fn lookup(&self, address: fi_addr_t) -> Result<Name> {
        self.domain
            .with(|state| state.addresses(self.id).get(address & self.index_mask()).copied())
            .ok_or(Error::INVALID)
    }
}

impl Drop for AddressVector {
    fn drop(&mut self) {
        self.domain.with(|state| {
            state.agenda.shared_vectors.retain(|(av, _)| *av != self.id);
            state.objects().avs.remove(self.id);
        });
        self.sharing.take().into_iter().for_each(Task::stop);
    }
}
