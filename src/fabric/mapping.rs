//! Shareable regions: allocating, granting and mapping them.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{
    context::{ContextRef, Counted},
    domain::{Domain, State},
    registration::{Region, remote_access},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::fi_addr_t,
    },
    memory::{
        region::Access,
        shareable::{Description, Export, Import, Label, Pages},
    },
    os,
    protocol::{PeerId, PortId},
    session::Neighbour,
};

/// Between looks at a peer that is being called.
const PAUSE: Duration = Duration::from_micros(200);

impl Region {
    /// Allocates a shareable region, and registers it for the `access` in libfabric's flags.
    pub fn allocate(
        domain: &Arc<Domain>,
        label: Label,
        len: usize,
        access: u64,
        requested_key: u64,
    ) -> Result<Self> {
        let remote = remote_access(access);
        if len == 0 || !remote.contains(Access::READ) {
            return Err(Error::INVALID);
        }
        let (pages, ticket) = Pages::create(len, remote).map_err(|error| {
            tracing::warn!("cannot allocate {len} bytes for {label:?}: {}", os::explain(&error));
            Error::NO_MEMORY
        })?;
        let mut region = Self::open(domain, pages.bytes(), access, requested_key, &[])?;
        let (base, key, access) = (region.base, region.key, remote.bits().into());
        let description = Description { label, len: len as u64, base, key, access };
        let export = region.export.insert(Arc::new(Export { pages, ticket, description }));
        domain.with(|state| state.sessions.engine.regions.open_export(export))?;
        Ok(region)
    }
}

impl Domain {
    /// The shareable regions, by name.
    pub fn exports(&self) -> Vec<Arc<Export>> {
        self.with(|state| state.sessions.engine.regions.exports())
    }
}

impl State {
    /// If the port counts its peers' accesses, keeps them from going round it.
    pub(super) fn divert_if_counted(&mut self, port: PortId) {
        let is_counted = self.objects().contexts.iter().any(|(_, context)| {
            let counts = |kind| context.counters[kind as usize].is_some();
            context.port == Some(port)
                && (counts(Counted::RemoteWrite) || counts(Counted::RemoteRead))
        });
        if is_counted {
            self.sessions.divert_grants(port);
            self.sessions.engine.revoke_permits(&mut self.sessions.links, |_| true);
        }
    }
}

impl ContextRef {
    /// Connects to the peer at `address`. Also gives its place in the address vector.
    fn neighbour(&self, address: fi_addr_t) -> Result<(Neighbour, fi_addr_t)> {
        let (port, index) = self.domain.with(|state| {
            let context = &state.objects().contexts[self.id];
            let (port, index) = (context.port, address & context.index_mask);
            let port = port.filter(|&port| state.sessions.has_neighbours(port));
            let port = port.ok_or(Error::BAD_STATE)?;
            let name = state.name_at(port, index)?;
            state.sessions.reach(port, index, &name).map(|_| (port, index))
        })?;
        let (start, patience) = (Instant::now(), self.domain.settings.timeout);
        while start.elapsed() < patience {
            match self.domain.with(|state| state.sessions.neighbour(port, index))? {
                Some(neighbour) => return Ok((neighbour, index)),
                None => thread::sleep(PAUSE),
            }
        }
        tracing::error!("address {index} gave no answer in FI_WEFT_TIMEOUT ({patience:?})");
        Err(Error::TIMED_OUT)
    }

    /// Lets the peer at `address` map a shareable region.
    pub fn grant(&self, address: fi_addr_t, region: &Region) -> Result<()> {
        self.check_domain(&region.domain)?;
        let export = region.export.as_ref().ok_or(Error::INVALID)?;
        let (neighbour, _) = self.neighbour(address)?;
        self.domain.with(|state| {
            state.sessions.grant(&neighbour, export)?;
            Ok(state.divert_if_counted(neighbour.port()))
        })
    }

    /// The regions that the peer at `address` has granted to this endpoint.
    pub fn granted(&self, address: fi_addr_t) -> Result<Vec<Description>> {
        self.neighbour(address)?.0.granted()
    }

    /// Maps one of them.
    pub fn map(&self, address: fi_addr_t, label: Label) -> Result<Mapping> {
        let (owner, index) = self.neighbour(address)?;
        let (description, import, contexts) = owner.import(label)?;
        self.domain.with(|state| {
            // The owner may have gone meanwhile.
            let now = state.sessions.neighbour(owner.port(), index)?;
            let peer = now.filter(|now| now.id == owner.id).ok_or(Error::CONNECTION_RESET)?.peer;
            let import = state.sessions.engine.map(peer, import, contexts);
            let start = import.region.memory.address();
            Ok(Mapping {
                domain: self.domain.clone(),
                peer,
                import: Some(import),
                description,
                start,
            })
        })
    }
}

/// A peer's region, mapped until this is dropped.
pub struct Mapping {
    domain: Arc<Domain>,
    peer: PeerId,
    import: Option<Arc<Import>>,
    /// What the owner says of it.
    pub description: Description,
    /// Where its first byte is.
    pub start: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(import) = self.import.take() {
            self.domain.with(|state| state.sessions.engine.unmap(self.peer, import));
        }
    }
}
