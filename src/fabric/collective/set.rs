//! Address vector sets.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::{
    base::{
        error::{Error, Result},
        sys::fi_addr_t,
    },
    fabric::{
        address_vector::{AddressVector, AvId},
        domain::Domain,
    },
};

#[derive(Clone, Default)]
struct Members {
    ordered: Vec<fi_addr_t>,
    present: HashSet<fi_addr_t>,
}

impl Members {
    /// Returns false if it was there already.
    fn insert(&mut self, address: fi_addr_t) -> bool {
        let is_new = self.present.insert(address);
        self.ordered.extend(is_new.then_some(address));
        is_new
    }

    fn retain(&mut self, test: impl Fn(&fi_addr_t) -> bool) {
        self.ordered.retain(&test);
        self.present.retain(&test);
    }
}

/// `fid_av_set`: some of an address vector's addresses, in an order.
pub struct AddressSet {
    pub(super) domain: Arc<Domain>,
    pub(super) av: AvId,
    members: Mutex<Members>,
}

impl AddressSet {
    /// A set of those of the vector's addresses that pass `test`.
    pub fn open(av: &AddressVector, test: impl Fn(fi_addr_t) -> bool) -> Self {
        let mut members = Members::default();
        av.domain.with(|state| {
            let addresses = state.addresses(av.id).occupied();
            addresses
                .filter(|&address| test(address))
                .for_each(|address| _ = members.insert(address));
        });
        Self { domain: av.domain.clone(), av: av.id, members: Mutex::new(members) }
    }

    pub(super) fn addresses(&self) -> Vec<fi_addr_t> {
        self.members.lock().ordered.clone()
    }

    /// Appends an address of the vector that is not yet a member.
    pub fn insert(&self, address: fi_addr_t) -> Result<()> {
        let is_valid = self.domain.with(|state| state.addresses(self.av).get(address).is_some());
        if is_valid && self.members.lock().insert(address) { Ok(()) } else { Err(Error::INVALID) }
    }

    /// Removes a member.
    pub fn remove(&self, address: fi_addr_t) -> Result<()> {
        let mut members = self.members.lock();
        if !members.present.remove(&address) {
            return Err(Error::INVALID);
        }
        Ok(members.ordered.retain(|&member| member != address))
    }

    fn combine(&self, other: &Self, change: impl FnOnce(&mut Members, Members)) -> Result<()> {
        if !Arc::ptr_eq(&self.domain, &other.domain) || self.av != other.av {
            return Err(Error::INVALID);
        }
        // A copy, since the two may be one set.
        let theirs = other.members.lock().clone();
        Ok(change(&mut self.members.lock(), theirs))
    }

    /// Appends the members of `other` that it lacks.
    pub fn unite(&self, other: &Self) -> Result<()> {
        self.combine(other, |own, theirs| {
            theirs.ordered.iter().for_each(|&new| _ = own.insert(new))
        })
    }

    /// Keeps only the members that `other` has too.
    pub fn intersect(&self, other: &Self) -> Result<()> {
        self.combine(other, |own, theirs| own.retain(|member| theirs.present.contains(member)))
    }

    /// Removes the members of `other`.
    pub fn subtract(&self, other: &Self) -> Result<()> {
        self.combine(other, |own, theirs| own.retain(|member| !theirs.present.contains(member)))
    }
}
