//! Hands a shareable region to the peers on this host that were granted it.
//!
//! From its first grant, an endpoint listens at a second local socket. A caller shakes hands there
//! as for a session, and then asks about one region at a time.

use std::{
    io,
    sync::{Arc, Weak, mpsc},
};

use parking_lot::Mutex;
use tokio::time::timeout;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{
    Key, Name, Observer, Service, Sessions,
    contact::Phase,
    handshake::{self, Acquaintance, Failure, Identity},
    line::Line,
    listen,
};
use crate::{
    base::{
        error::{Error, Result},
        settings::Settings,
        stats::Transport,
        sys,
    },
    memory::{
        region::Access,
        shareable::{Description, Export, Import, Label},
    },
    os::socket::{Attended, Place, Socket},
    protocol::{PeerId, PortId},
};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Question {
    label: Label,
    /// Asks for that region with its ticket. Otherwise, about the next by name.
    wants_ticket: u8,
}

/// All zeros if there is no such region.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Answer {
    description: Description,
    /// How many receive contexts the owner's endpoint has.
    contexts: u64,
}

/// Who a grant is for: a digest of an endpoint's public id and its secret.
fn grantee(id: u64, name: &Name) -> blake3::Hash {
    blake3::Hasher::new().update(id.as_bytes()).update(&name.secret()).finalize()
}

fn place_of(id: u64) -> Place {
    Place::Local(format!("{}/regions", Key::Id(id).local_name()))
}

/// What one endpoint has granted.
pub(super) struct Grants {
    list: Mutex<Vec<(blake3::Hash, Weak<Export>)>>,
    contexts: u64,
}

impl Grants {
    fn find(&self, caller: &Acquaintance, question: &Question) -> Option<Arc<Export>> {
        let (caller, list) = (grantee(caller.id, &caller.name), self.list.lock());
        let granted =
            list.iter().filter(|(to, _)| *to == caller).filter_map(|(_, export)| export.upgrade());
        let fits = |export: &Arc<Export>| match question.wants_ticket {
            0 => export.description.label > question.label,
            _ => export.description.label == question.label,
        };
        granted.filter(fits).min_by_key(|export| export.description.label)
    }

    /// Answers until the caller hangs up.
    async fn serve(self: Arc<Self>, line: Line, caller: Acquaintance) -> Result<(), Failure> {
        while let Ok(question) = line.receive::<Question>().await {
            match self.find(&caller, &question) {
                Some(export) => line.send(
                    &Answer { description: export.description, contexts: self.contexts },
                    (question.wants_ticket != 0).then_some(&export.ticket).as_slice(),
                )?,
                None => line.send(&Answer::new_zeroed(), &[])?,
            }
        }
        Ok(())
    }
}

/// A peer that shared memory reaches, or the endpoint itself.
#[derive(Clone)]
pub struct Neighbour {
    /// Its place in the protocol.
    pub peer: PeerId,
    /// Its public id.
    pub id: u64,
    port: PortId,
    name: Name,
    own: Arc<Identity>,
    service: Service,
    settings: Arc<Settings>,
}

impl Neighbour {
    /// The port that it is a peer of.
    pub fn port(&self) -> PortId {
        self.port
    }

    /// The regions that it has granted to this endpoint. Hold no lock.
    pub fn granted(&self) -> Result<Vec<Description>> {
        let listed = self.call(async |line| {
            let mut regions = Vec::<Description>::new();
            loop {
                let label = regions.last().map_or(Label::NONE, |last| last.label);
                line.send(&Question { label, wants_ticket: 0 }, &[])?;
                match line.receive::<Answer>().await?.description {
                    next if next.label > label => regions.push(next),
                    _ => return Ok(Some(regions)),
                }
            }
        });
        listed.map(Option::unwrap_or_default)
    }

    /// Maps one of them. Also gives the number of the owner's receive contexts. Hold no lock.
    pub fn import(&self, label: Label) -> Result<(Description, Import, usize)> {
        let imported = self.call(async move |line| {
            line.send(&Question { label, wants_ticket: 1 }, &[])?;
            let (Answer { description, contexts }, tickets) = line.receive_with_tickets().await?;
            match &tickets[..] {
                _ if description.label != label => Ok(None),
                [ticket] => {
                    Ok(Some((description, Import::open(&description, ticket)?, contexts as usize)))
                }
                _ => Err(io::Error::other("its handle was lost; too many files may be open")),
            }
        });
        imported?.ok_or(Error::NO_ENTRY)
    }

    /// Has the service thread connect and run `talk`. `None` if it has granted nothing to anyone.
    fn call<T: Send + 'static, F: Future<Output = io::Result<Option<T>>> + Send>(
        &self,
        talk: impl FnOnce(Line) -> F + Send + 'static,
    ) -> Result<Option<T>> {
        let Self { id, name, own, settings, .. } = self.clone();
        let call = async move {
            let attended = match Attended::connect(&place_of(id)).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
                attended => attended?,
            };
            let line = Line::new(attended, &own, &settings)?;
            handshake::call(&line, &own, &name).await?;
            Ok::<_, Failure>(talk(line).await?)
        };
        let ((result, outcome), patience) = (mpsc::channel(), self.settings.timeout);
        let _task =
            self.service.spawn(async move { _ = result.send(timeout(patience, call).await) });
        let (error, cause) = match outcome.recv().map_err(|_| Error::OTHER)? {
            Ok(Ok(found)) => return Ok(found),
            Ok(Err(failure)) => (failure.error(), failure.to_string()),
            Err(_) => (Error::TIMED_OUT, format!("no answer in FI_WEFT_TIMEOUT ({patience:?})")),
        };
        tracing::error!("cannot get regions from {name}: {cause}");
        Err(error)
    }
}

impl<H: Observer> Sessions<H> {
    /// The peer that was reached at `address`, or `None` while it is being called.
    pub fn neighbour(&self, port: PortId, address: sys::fi_addr_t) -> Result<Option<Neighbour>> {
        let peer = self.route(port, address).ok_or(Error::HOST_UNREACHABLE)?;
        let (contact, served) = (&self.contacts[peer], &self.ports[port]);
        match (&contact.phase, self.links.transport(peer)) {
            (Phase::Dialing { .. }, None) => Ok(None),
            (Phase::Up, Some(Transport::Shm | Transport::Loopback)) => Ok(Some(Neighbour {
                peer,
                id: contact.session.map_or(served.own.id, |session| session.id),
                port,
                name: contact.names[0],
                own: served.own.clone(),
                service: served.service.clone(),
                settings: self.settings.clone(),
            })),
            _ => Err(Error::NOT_SUPPORTED),
        }
    }

    /// Whether the port is an enabled RDM endpoint's.
    pub fn has_neighbours(&self, port: PortId) -> bool {
        self.ports.get(port).is_some_and(|port| !port.own.is_connected)
    }

    /// Lets a neighbour map a region, if the region is open through its port.
    pub fn grant(&mut self, to: &Neighbour, export: &Arc<Export>) -> Result<()> {
        let (port, Description { key, base, .. }) = (&mut self.ports[to.port], export.description);
        self.engine.regions.resolve(key, (base, 0), Access::READ, port.own.auth_key.as_ref())?;
        let grants = match &port.grants {
            Some(grants) => grants,
            None => {
                let listener = Socket::listen(&place_of(port.own.id))?;
                let contexts = self.engine.receivers(to.port).len() as u64;
                let grants =
                    port.grants.insert(Arc::new(Grants { list: Mutex::default(), contexts }));
                let served = grants.clone();
                port.listeners.extend(listen::serve(
                    &port.service,
                    vec![listener],
                    (&port.own, &self.settings),
                    move |line, caller| served.clone().serve(line, caller),
                ));
                grants
            }
        };
        let (to, export) = (grantee(to.id, &to.name), Arc::downgrade(export));
        let mut list = grants.list.lock();
        list.retain(|(other, old)| {
            old.strong_count() > 0 && !(*other == to && old.ptr_eq(&export))
        });
        Ok(list.push((to, export)))
    }

    /// Has peers send their accesses to all that the port has granted through the protocol.
    pub fn divert_grants(&self, port: PortId) {
        if let Some(grants) = self.ports.get(port).and_then(|port| port.grants.as_ref()) {
            let list = grants.list.lock();
            list.iter()
                .filter_map(|(_, export)| export.upgrade())
                .for_each(|export| export.divert());
        }
    }
}
