//! MSG endpoints: a connection is a session that the listening application has agreed to.

use std::{io, sync::Arc};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{
    Binding, Name, Observer, Service, Sessions, Task,
    contact::Phase,
    handshake::{Acquaintance, Failure, Identity},
    line::{Line, Reach},
    listen,
};
use crate::{
    base::{
        error::{Error, Result},
        settings::Settings,
    },
    memory::region::AuthKey,
    protocol::{PeerId, PortId},
};

/// The most data that a connect, an accept or a reject carries.
pub const MAX_CM_DATA: usize = 256;

/// What became of a connection.
#[derive(Debug)]
pub enum News {
    /// It is up. The accepting side sent this data.
    Connected(Vec<u8>),
    /// It was not made. A rejection has data.
    Failed(Error, Vec<u8>),
    /// The peer ended it, or died.
    Shutdown,
}

/// A request, or the answer to one.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Note {
    is_rejection: u16,
    len: u16,
    data: [u8; MAX_CM_DATA],
}

impl Note {
    fn new(data: &[u8]) -> Result<Self> {
        let mut note = Self { len: data.len() as u16, ..Self::new_zeroed() };
        note.data.get_mut(..data.len()).ok_or(Error::INVALID)?.copy_from_slice(data);
        Ok(note)
    }

    fn data(&self) -> Vec<u8> {
        self.data[..MAX_CM_DATA.min(self.len.into())].to_vec()
    }
}

/// A proved peer that waits to be accepted. Dropping it refuses.
#[derive(Debug)]
pub struct Caller {
    line: Line,
    other: Acquaintance,
}

impl Caller {
    /// The peer's name.
    pub fn name(&self) -> Name {
        match (self.other.name, self.line.reach) {
            (Name::Socket(_), Reach::Network(address)) if !self.other.name.is_complete() => {
                Name::Socket(address)
            }
            (name, _) => name,
        }
    }

    /// Refuses, with data for the peer.
    pub fn reject(self, data: &[u8]) -> Result<()> {
        // A peer that has left needs no answer.
        let _ = self.line.send(&Note { is_rejection: 1, ..Note::new(data)? }, &[]);
        Ok(())
    }
}

/// A passive endpoint's sockets while they are served.
#[derive(Debug)]
pub struct Listener(Vec<Task>);

impl Listener {
    /// Hands each caller, with its data, to `ask`.
    pub fn start(
        binding: Binding,
        auth_key: Option<AuthKey>,
        settings: &Arc<Settings>,
        ask: impl Fn(Caller, Vec<u8>) + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        let own =
            Arc::new(Identity { name: binding.name, id: binding.id, auth_key, is_connected: true });
        Ok(Self(listen::serve(
            &Service::get()?,
            binding.listeners,
            (&own, settings),
            move |line, other| {
                let ask = ask.clone();
                async move {
                    let request = line.receive::<Note>().await?;
                    Ok(ask(Caller { line, other }, request.data()))
                }
            },
        )))
    }

    /// Closes the sockets. `ask` is not called afterwards.
    pub fn stop(self) {
        self.0.into_iter().for_each(Task::stop);
    }
}

impl<H: Observer> Sessions<H> {
    /// The one peer that a MSG endpoint ever has.
    fn first_contact(&mut self, port: PortId, name: &Name) -> Result<PeerId> {
        match self.ports[port].by_key.values().next() {
            Some(&peer) if matches!(self.contacts[peer].phase, Phase::Failed(_)) => {
                Err(Error::BAD_STATE)
            }
            Some(_) => Err(Error::IS_CONNECTED),
            None => Ok(self.contact(port, name)),
        }
    }

    /// The name of a MSG endpoint's peer.
    pub fn peer_name(&self, port: PortId) -> Option<Name> {
        self.ports.get(port)?.by_key.values().next().map(|&peer| self.contacts[peer].names[0])
    }

    /// Starts to connect a MSG endpoint. [`News`] follows.
    pub fn connect(&mut self, port: PortId, name: &Name, data: &[u8]) -> Result<()> {
        let request = Note::new(data)?;
        let peer = self.first_contact(port, name)?;
        self.start_task(peer, async move |seat, mut dialer| {
            let mut rejection = Vec::new();
            let connected = async {
                let (line, other) = dialer.dial().await?;
                line.send(&request, &[])?;
                let refused = |_| io::Error::from(io::ErrorKind::ConnectionRefused);
                let answer = line.receive::<Note>().await.map_err(|error| refused(Some(error)))?;
                if answer.is_rejection != 0 {
                    rejection = answer.data();
                    return Err(refused(None).into());
                }
                seat.agree(line, other, false, Some(answer.data())).await
            };
            if let Err(failure) = connected.await {
                seat.give_up(&failure, rejection);
            }
        });
        Ok(())
    }

    /// Starts to accept the caller, who is taken only if this succeeds. [`News`] follows.
    pub fn accept(&mut self, port: PortId, caller: &mut Option<Caller>, data: &[u8]) -> Result<()> {
        let answer = Note::new(data)?;
        let peer = self.first_contact(port, &caller.as_ref().ok_or(Error::BAD_STATE)?.name())?;
        let Caller { line, other } = caller.take().expect("it was just looked at");
        self.start_task(peer, async move |seat, _| {
            let accepted = async {
                line.send(&answer, &[]).map_err(Failure::from)?;
                seat.agree(line, other, true, Some(Vec::new())).await
            };
            if let Err(failure) = accepted.await {
                seat.give_up(&failure, Vec::new());
            }
        });
        Ok(())
    }
}
