//! Registered regions, and the check that guards every remote access to them.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use foldhash::HashMap;

use super::{
    buffer::Buffer,
    shareable::{Export, Label},
};
use crate::{
    base::{
        error::{Error, Result},
        table::Table,
    },
    os, table_id,
};

table_id! {
    /// Names a [`Region`] within its domain.
    RegionId
}

bitflags::bitflags! {
    /// What peers may do, or want to do, to a region.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u8 {
        /// Read it.
        const READ = 1;
        /// Change it.
        const WRITE = 2;
    }
}

/// The digest of an `auth_key`. Comparing two takes constant time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AuthKey(pub blake3::Hash);

impl AuthKey {
    /// `None` for an empty key.
    pub fn new(key: &[u8]) -> Option<Self> {
        (!key.is_empty()).then(|| Self(blake3::hash(key)))
    }
}

/// Memory that the application opened to its peers.
#[derive(Debug)]
pub struct Region {
    /// The bytes.
    pub memory: Buffer,
    /// The address by which peers name the first byte.
    pub base: u64,
    /// What peers name it by.
    pub key: u64,
    /// What peers may do.
    pub access: Access,
    /// If set, peers reach it only through endpoints that have this key.
    pub auth_key: Option<AuthKey>,
}

impl Region {
    /// The bytes at an address, if all of them are in the region and open to `access`.
    #[inline(always)]
    pub fn slice(&self, (address, len): (u64, u64), access: Access) -> Result<Buffer> {
        let (offset, size) = (address.wrapping_sub(self.base), self.memory.len() as u64);
        if !self.access.contains(access) || offset > size || len > size - offset {
            return Err(Error::ACCESS);
        }
        Ok(self.memory.slice(offset as usize, len as usize))
    }
}

/// A domain's regions.
#[derive(Debug, Default)]
pub struct Regions {
    table: Table<RegionId, Region>,
    by_key: HashMap<u64, RegionId>,
    keys: Keys,
    exports: BTreeMap<Label, Arc<Export>>,
}

/// Keys that cannot be guessed and do not repeat: a count, enciphered by a Feistel network.
#[derive(Debug)]
struct Keys {
    secret: [u8; 32],
    issued: u64,
}

impl Default for Keys {
    fn default() -> Self {
        Self { secret: os::random(), issued: 0 }
    }
}

impl Keys {
    fn next(&mut self) -> u64 {
        self.issued += 1;
        (0..4).fold(self.issued, |block, round| {
            let digest = blake3::keyed_hash(&self.secret, &(block << 32 | round).to_le_bytes());
            let mask =
                u32::from_le_bytes(*digest.as_bytes().first_chunk().expect("it has 32 bytes"));
            block.rotate_left(32) ^ u64::from(mask)
        })
    }
}

impl Regions {
    /// A key of the provider's choosing.
    pub fn fresh_key(&mut self) -> u64 {
        self.keys.next()
    }

    /// Adds a region. One that peers cannot access does not take up its key.
    pub fn insert(&mut self, region: Region) -> Result<RegionId> {
        if !region.access.is_empty() {
            if self.by_key.contains_key(&region.key) {
                return Err(Error::NO_KEY);
            }
            self.by_key.insert(region.key, self.table.next_id());
        }
        Ok(self.table.insert(region))
    }

    /// A region that is open.
    pub fn get(&self, id: RegionId) -> &Region {
        &self.table[id]
    }

    /// Takes a region out.
    pub fn remove(&mut self, id: RegionId) {
        let region = self.table.remove(id);
        if !region.access.is_empty() {
            self.by_key.remove(&region.key);
        }
    }

    /// Adds a region to the shareable ones, unless its name is taken.
    pub fn open_export(&mut self, export: &Arc<Export>) -> Result<()> {
        match self.exports.entry(export.description.label) {
            Entry::Occupied(_) => Err(Error::ADDRESS_IN_USE),
            Entry::Vacant(place) => Ok(_ = place.insert(export.clone())),
        }
    }

    /// Ends the sharing of a region.
    pub fn close_export(&mut self, export: &Arc<Export>) {
        export.close();
        if let Entry::Occupied(named) = self.exports.entry(export.description.label)
            && Arc::ptr_eq(named.get(), export)
        {
            named.remove();
        }
    }

    /// The shareable regions, by name.
    pub fn exports(&self) -> Vec<Arc<Export>> {
        self.exports.values().cloned().collect()
    }

    /// The bytes that a peer names, if it may access them through an endpoint with `auth_key`.
    #[inline]
    pub fn resolve(
        &self,
        key: u64,
        range: (u64, u64),
        access: Access,
        auth_key: Option<&AuthKey>,
    ) -> Result<(RegionId, Buffer)> {
        let id = *self.by_key.get(&key).ok_or(Error::KEY_REJECTED)?;
        let region = &self.table[id];
        if region.auth_key.as_ref().is_some_and(|needed| Some(needed) != auth_key) {
            return Err(Error::KEY_REJECTED);
        }
        Ok((id, region.slice(range, access)?))
    }
}
