//! Passive endpoints, and the connection requests that they take.

use std::{mem, sync::Arc};

use parking_lot::Mutex;

use super::{
    event_queue::{Event, EventQueue, Subject},
    info::Info,
};
use crate::{
    base::{
        error::{Error, Result},
        settings::Settings,
        sys,
    },
    session::{Binding, Caller, Listener, MAX_CM_DATA, Name},
};

/// Someone who asks to connect. Dropping it refuses.
#[derive(Debug)]
pub struct Request {
    /// Describes the endpoint that would accept.
    pub info: Info,
    pub(super) caller: Mutex<Option<Caller>>,
}

impl Request {
    /// Refuses, with data for the peer.
    pub fn reject(&self, data: &[u8]) -> Result<()> {
        if data.len() > MAX_CM_DATA {
            Err(Error::INVALID)
        } else {
            self.caller.lock().take().ok_or(Error::INVALID)?.reject(data)
        }
    }
}

enum Stage {
    /// Its sockets are made when its name is first needed, as it may yet be given another.
    Unbound(Option<Name>),
    Bound(Binding),
    Listening(Name, Listener),
}

/// `fid_pep`.
pub struct PassiveEndpoint {
    info: Info,
    settings: Arc<Settings>,
    stage: Mutex<Stage>,
    events: Mutex<Option<(Arc<EventQueue>, Subject)>>,
}

impl PassiveEndpoint {
    /// Opens one. `info` is what requests are described with.
    pub fn open(info: Info, settings: Arc<Settings>) -> Self {
        Self {
            stage: Mutex::new(Stage::Unbound(info.source)),
            info,
            settings,
            events: Mutex::default(),
        }
    }

    /// Has requests, which name `subject`, go to `events`.
    pub fn bind_events(&self, events: Arc<EventQueue>, subject: Subject) -> Result<()> {
        let mut bound = self.events.lock();
        if bound.is_some() { Err(Error::INVALID) } else { Ok(*bound = Some((events, subject))) }
    }

    /// The name to connect to.
    pub fn name(&self) -> Result<Name> {
        let mut stage = self.stage.lock();
        match &*stage {
            Stage::Bound(Binding { name, .. }) | Stage::Listening(name, _) => Ok(*name),
            Stage::Unbound(source) => {
                let binding = Binding::listen(source.as_ref(), &self.settings)?;
                let name = binding.name;
                *stage = Stage::Bound(binding);
                Ok(name)
            }
        }
    }

    /// Moves it to another sockaddr.
    pub fn set_name(&self, name: Name) -> Result<()> {
        match (&mut *self.stage.lock(), name) {
            (Stage::Listening(..), _) => return Err(Error::BAD_STATE),
            (_, Name::Opaque(_)) => return Err(Error::INVALID),
            (stage, _) => *stage = Stage::Unbound(Some(name)),
        }
        self.name().map(drop)
    }

    /// Frees its address for an endpoint that takes it over, and returns it.
    pub fn surrender(&self) -> Result<Name> {
        let name = self.name()?;
        self.stop(Stage::Unbound(Some(name)));
        Ok(name)
    }

    fn stop(&self, next: Stage) {
        if let Stage::Listening(_, listener) = mem::replace(&mut *self.stage.lock(), next) {
            listener.stop();
        }
    }

    /// Starts to take requests.
    pub fn listen(&self) -> Result<()> {
        let (events, subject) = self.events.lock().clone().ok_or(Error::NO_EQ)?;
        let name = self.name()?;
        let mut stage = self.stage.lock();
        let binding = match mem::replace(&mut *stage, Stage::Unbound(Some(name))) {
            Stage::Bound(binding) => binding,
            other => return Ok(*stage = other),
        };
        let info = Info { source: Some(name), handle: 0, ..self.info.clone() };
        let listener =
            Listener::start(binding, info.auth_key(), &self.settings, move |caller, data| {
                let request = Request {
                    info: Info { destination: Some(caller.name()), ..info.clone() },
                    caller: Mutex::new(Some(caller)),
                };
                events.push(Event::Connection {
                    kind: sys::FI_CONNREQ,
                    subject,
                    request: Some(request.into()),
                    data,
                });
            })?;
        *stage = Stage::Listening(name, listener);
        Ok(())
    }
}

impl Drop for PassiveEndpoint {
    fn drop(&mut self) {
        self.stop(Stage::Unbound(None));
        if let Some((events, subject)) = self.events.get_mut() {
            events.forget(subject.fid);
        }
    }
}
