//! The contexts of a scalable endpoint, which are opened, enabled and closed one by one.

use std::sync::Arc;

use super::{
    context::{Context, ContextRef},
    endpoint::Endpoint,
    objects::Objects,
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    session::Sessions,
};

/// A transmit or a receive context of a scalable endpoint.
pub struct Part {
    /// The context.
    pub context: ContextRef,
    /// The endpoint.
    pub endpoint: Arc<Endpoint>,
    receives: bool,
}

impl Endpoint {
    /// Opens one of a scalable endpoint's transmit or receive contexts.
    pub fn open_context(self: &Arc<Self>, index: usize, receives: bool) -> Result<Part> {
        let &id = if receives { &self.receivers } else { &self.transmitters }
            .get(index)
            .ok_or(Error::INVALID)?;
        self.with(|endpoint| {
            if endpoint.opened.contains(&id) {
                Err(Error::BUSY)
            } else {
                Ok(endpoint.opened.push(id))
            }
        })?;
        Ok(Part {
            context: ContextRef { domain: self.domain.clone(), id },
            endpoint: self.clone(),
            receives,
        })
    }
}

impl Part {
    /// Lets operations be posted. The endpoint is enabled with its first context.
    pub fn enable(&self) -> Result<()> {
        let roles = self.endpoint.info.caps
            & if self.receives { FI_RECV } else { FI_SEND | FI_READ | FI_WRITE };
        self.context
            .domain
            .with(|state| state.objects().contexts[self.context.id].check_bound(roles))?;
        self.endpoint.enable()?;
        self.context
            .domain
            .with(|state| state.objects().contexts[self.context.id].is_enabled = true);
        Ok(())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.context.domain.with(|state| {
            let objects = state.objects();
            objects.endpoints[self.endpoint.port].opened.retain(|&id| id != self.context.id);
            let Objects { contexts, heir, .. } = objects;
            let unbound = || contexts.insert(Context::new(&self.endpoint.info, None, None));
            let heir = *heir.get_or_insert_with(unbound);
            state.silence(self.context.id);
            let Sessions { engine, links, .. } = &mut state.sessions;
            if let Some(queue) = engine.host.contexts[self.context.id].queue {
                engine.fail_receives(queue, Error::CANCELED, |_, _| true);
            }
            let uncopied = engine.disown(links, self.context.id, heir);
            state.sessions.lose_for_memory(uncopied);
        });
    }
}
