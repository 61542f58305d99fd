//! Address vectors. Tables and maps are the same: an address is an index, the lowest free one.

use std::{cmp::Reverse, collections::BinaryHeap, hash::BuildHasher, sync::Arc};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::domain::{Domain, State};
use crate::{
    base::{
        error::{Error, Result},
        sys::fi_addr_t,
    },
    session::Name,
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

    fn insert(&mut self, name: Name) -> fi_addr_t {
        let Self { names, free, by_key, hasher } = self;
        let index = free.pop().map_or(names.len() as u32, |Reverse(index)| index);
        names.resize(names.len().max(index as usize + 1), None);
        names[index as usize] = Some(name);
        let hash =
            |&index: &u32| hasher.hash_one(names[index as usize].expect("it is indexed").key());
        by_key.insert_unique(hash(&index), index, hash);
        index.into()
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

/// `fid_av`.
pub struct AddressVector {
    /// Its domain.
    pub domain: Arc<Domain>,
    pub(super) id: AvId,
    /// How many of an address's top bits name a receive context.
    pub(super) context_bits: u32,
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
        })
    }

    /// The bits of an address that are its index.
    pub(super) fn index_mask(&self) -> u64 {
        u64::MAX >> self.context_bits
    }

    fn tell_endpoints(&self, state: &mut State, address: fi_addr_t, name: &Name) {
        let endpoints = state
            .objects()
            .endpoints
            .iter_mut()
            .filter(|(_, endpoint)| endpoint.av == Some(self.id));
        for port in endpoints.map(|(port, _)| port).collect::<Vec<_>>() {
            state.sessions.address_changed(port, address, name);
            state.sessions.datagrams.forget_sender(port);
        }
    }

    /// Adds a name. Nothing is connected until it is used.
    pub fn insert(&self, name: Name) -> Result<fi_addr_t> {
        if matches!(name, Name::Opaque(_)) && !name.is_complete() {
            return Err(Error::INVALID);
        }
        self.domain.with(|state| {
            let address = state.objects().avs[self.id].insert(name);
            self.tell_endpoints(state, address, &name);
            Ok(address)
        })
    }

    /// Removes addresses, or none of them if one is not there.
    pub fn remove(&self, addresses: &[fi_addr_t]) -> Result<()> {
        let addresses = addresses.iter().map(|address| address & self.index_mask());
        self.domain.with(|state| {
            if !addresses.clone().all(|address| state.objects().avs[self.id].get(address).is_some())
            {
                return Err(Error::INVALID);
            }
            for address in addresses {
                if let Some(name) = state.objects().avs[self.id].remove(address) {
                    self.tell_endpoints(state, address, &name);
                }
            }
            Ok(())
        })
    }

    /// The name at an address.
    pub fn lookup(&self, address: fi_addr_t) -> Result<Name> {
        self.domain
            .with(|state| state.objects().avs[self.id].get(address & self.index_mask()).copied())
            .ok_or(Error::INVALID)
    }
}

impl Drop for AddressVector {
    fn drop(&mut self) {
        self.domain.with(|state| state.objects().avs.remove(self.id));
    }
}
