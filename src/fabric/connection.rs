//! The connections of MSG endpoints.

use super::{
    endpoint::{Endpoint, EndpointState},
    event_queue::{Event, Fault},
    passive::Request,
};
use crate::{
    base::{
        error::{Error, Result},
        sys,
    },
    session::{Name, News},
};

impl EndpointState {
    /// Tells the application what became of the connection.
    pub(super) fn announce(&self, news: News) {
        let (Some(events), subject) = (&self.events, self.subject) else { return };
        events.push(match news {
            News::Connected(data) => {
                Event::Connection { kind: sys::FI_CONNECTED, subject, request: None, data }
            }
            News::Shutdown => Event::Connection {
                kind: sys::FI_SHUTDOWN,
                subject,
                request: None,
                data: Vec::new(),
            },
            News::Failed(error, detail) => Event::Failed(Fault { subject, data: 0, error, detail }),
        });
    }
}

impl Endpoint {
    fn check_connected(&self) -> Result<()> {
        if self.info.is_connected() { Ok(()) } else { Err(Error::NOT_IMPLEMENTED) }
    }

    /// Starts to connect to `name`, or else to the destination that the endpoint was opened with.
    pub fn connect(&self, name: Option<Name>, data: &[u8]) -> Result<()> {
        self.check_connected()?;
        let name =
            name.or(self.info.destination).filter(Name::is_complete).ok_or(Error::INVALID)?;
        self.enable()?;
        self.domain.with(|state| state.sessions.connect(self.port, &name, data))
    }

    /// Starts to accept a request.
    pub fn accept(&self, request: &Request, data: &[u8]) -> Result<()> {
        self.check_connected()?;
        self.enable()?;
        self.domain.with(|state| state.sessions.accept(self.port, &mut request.caller.lock(), data))
    }

    /// The name of the peer.
    pub fn peer_name(&self) -> Result<Name> {
        self.check_connected()?;
        self.domain.with(|state| state.sessions.peer_name(self.port)).ok_or(Error::NOT_CONNECTED)
    }

    /// Lets accepted messages leave, ends the connection, and cancels all that is left.
    pub fn shut_down(&self) -> Result<()> {
        self.peer_name()?;
        self.domain.linger(&[self.port]);
        self.domain.with(|state| {
            // Programs wait for this event after their own shutdown too. A peer's has raised it.
            if state.sessions.route(self.port, 0).is_some() {
                state.objects().endpoints[self.port].announce(News::Shutdown);
            }
            state.sessions.hang_up(self.port);
            state.sessions.engine.fail_own_receives(self.port, Error::CANCELED);
        });
        Ok(())
    }
}
