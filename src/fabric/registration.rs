//! Memory regions. Registering pins nothing: a region is only a promise that peers are held to.

use std::sync::Arc;

use super::{counter::Counter, domain::Domain};
use crate::{
    base::{
        error::{Error, Result},
        sys,
    },
    memory::{
        buffer::Buffer,
        region::{self, Access, AuthKey, RegionId},
        shareable::Export,
    },
    session::Sessions,
};

/// The remote access that libfabric's flags allow.
pub(super) fn remote_access(flags: u64) -> Access {
    let mut access = Access::empty();
    access.set(Access::READ, flags & sys::FI_REMOTE_READ != 0);
    access.set(Access::WRITE, flags & sys::FI_REMOTE_WRITE != 0);
    access
}

/// `fid_mr`.
pub struct Region {
    pub(super) domain: Arc<Domain>,
    id: RegionId,
    /// The memory of a shareable region.
    pub export: Option<Arc<Export>>,
    /// What peers name it by.
    pub key: u64,
    /// The address by which peers name its first byte.
    pub base: u64,
}

impl Region {
    /// Registers `memory` for the `access` in libfabric's flags.
    pub fn open(
        domain: &Arc<Domain>,
        memory: Buffer,
        access: u64,
        requested_key: u64,
        auth_key: &[u8],
    ) -> Result<Self> {
        let base =
            if domain.info.has_mr_mode(sys::FI_MR_VIRT_ADDR) { memory.address() as u64 } else { 0 };
        let auth_key =
            AuthKey::new(auth_key).or_else(|| AuthKey::new(&domain.info.domain_auth_key));
        domain.with(|state| {
            let regions = &mut state.sessions.engine.regions;
            let key = if domain.info.has_mr_mode(sys::FI_MR_PROV_KEY) {
                regions.fresh_key()
            } else {
                requested_key
            };
            let id = regions.insert(region::Region {
                memory,
                base,
                key,
                access: remote_access(access),
                auth_key,
            })?;
            Ok(Self { domain: domain.clone(), id, export: None, key, base })
        })
    }

    /// Has `counter` count the remote accesses that `flags` name.
    pub fn bind_counter(&self, counter: &Counter, flags: u64) -> Result<()> {
        if !Arc::ptr_eq(&self.domain, &counter.domain) {
            return Err(Error::DOMAIN);
        }
        if remote_access(flags).is_empty() {
            return Err(Error::BAD_FLAGS);
        }
        self.domain.with(|state| {
            let bound = &mut state.objects().region_counters;
            let mut counters = bound.remove(self.id).unwrap_or_default();
            counters.push((counter.id, remote_access(flags)));
            bound.insert(self.id, *counters);
            let Sessions { engine, links, .. } = &mut state.sessions;
            engine.revoke_permits(links, |region| region == self.id);
        });
        self.export.iter().for_each(|export| export.divert());
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.domain.with(|state| {
            self.export
                .iter()
                .for_each(|export| state.sessions.engine.regions.close_export(export));
            let Sessions { engine, links, .. } = &mut state.sessions;
            let uncopied = engine.close_region(links, self.id);
            engine.host.region_counters.remove(self.id);
            state.sessions.lose_for_memory(uncopied);
        });
    }
}
