//! Endpoints, plain and scalable: opening, binding, enabling and closing them.

use std::{net::SocketAddr, sync::Arc};

use memmap2::MmapRaw;
use slab::Slab;

use super::{
    address_vector::{AddressVector, AvId},
    context::{Context, ContextRef, SharedReceiver},
    domain::{Domain, State},
    event_queue::{EventQueue, Subject},
    info::Info,
    negotiate::{self, MAX_CONTEXTS},
};
use crate::{
    base::{
        error::{Error, Result},
        log,
        sys::*,
    },
    protocol::{PortId, QUEUE_LIMIT, QueueId, Receiver, ReporterId, Token},
    session::{Binding, Name, Sessions, Task},
    transport::udp::Udp,
};

/// The part of an endpoint that is under its domain's lock.
pub(super) struct EndpointState {
    pub av: Option<AvId>,
    pub events: Option<Arc<EventQueue>>,
    pub subject: Subject,
    pub name: Name,
    pub is_connected: bool,
    /// Until it is enabled.
    binding: Option<Binding>,
    udp: Option<Udp<Token>>,
    /// The contexts of a scalable endpoint that the application has open.
    pub opened: Vec<ReporterId>,
    /// The multicast groups that it has joined.
    pub groups: Slab<SocketAddr>,
    /// Memory that it has given to the application.
    pub allocations: Vec<MmapRaw>,
}

/// `fid_ep`, for a plain or a scalable endpoint.
pub struct Endpoint {
    /// Its domain.
    pub domain: Arc<Domain>,
    /// What it was opened with.
    pub info: Info,
    pub(super) port: PortId,
    /// A plain endpoint has one context, which is in both lists.
    pub(super) transmitters: Vec<ReporterId>,
    pub(super) receivers: Vec<ReporterId>,
    /// Those that it opened, as opposed to a shared one.
    queues: Vec<QueueId>,
}

fn bind(
    info: &Info,
    source: Option<&Name>,
    domain: &Domain,
) -> Result<(Binding, Option<Udp<Token>>)> {
    if info.is_connected() {
        Ok((Binding::silent(source), None))
    } else if info.is_datagram() {
        let depth = info.tx.size.max(QUEUE_LIMIT);
        Binding::for_datagrams(source, depth, &domain.settings)
            .map(|(binding, udp)| (binding, Some(udp)))
    } else {
        Ok((Binding::listen(source, &domain.settings)?, None))
    }
}

impl Endpoint {
    /// Opens an endpoint. From now on it has a name, and callers wait for it to be enabled.
    pub fn open(domain: &Arc<Domain>, mut info: Info, is_scalable: bool) -> Result<Self> {
        negotiate::check(&info).map_err(|reason| {
            tracing::warn!("cannot open an endpoint: {reason}");
            Error::INVALID
        })?;
        let counts = [info.ep.tx_ctx_cnt, info.ep.rx_ctx_cnt]
            .map(|count| if is_scalable { count.max(1) } else { 1 });
        if counts.iter().any(|&count| count > MAX_CONTEXTS)
            || (is_scalable && info.ep.type_ != FI_EP_RDM)
        {
            return Err(Error::INVALID);
        }
        if info.domain_auth_key.is_empty() {
            info.domain_auth_key.clone_from(&domain.info.domain_auth_key);
        }
        let (binding, udp) = bind(&info, info.source.as_ref(), domain)?;
        Ok(domain.with(|state| {
            let open_queue = |_| state.sessions.open_queue(info.is_datagram());
            let queues: Vec<_> = (0..counts[1]).map(open_queue).collect();
            let engine = &mut state.sessions.engine;
            let port = engine.open_port(info.auth_key());
            let mut add_context =
                |queue| engine.host.contexts.insert(Context::new(&info, Some(port), queue));
            let receivers: Vec<_> = queues.iter().map(|&queue| add_context(Some(queue))).collect();
            let transmitters: Vec<_> = if is_scalable {
                (0..counts[0]).map(|_| add_context(None)).collect()
            } else {
                receivers.clone()
            };
            transmitters.iter().for_each(|&id| engine.host.contexts[id].transmits = true);
            *engine.receivers(port) = queues
                .iter()
                .zip(&receivers)
                .map(|(&queue, &reporter)| Receiver { queue, reporter })
                .collect();

            let (name, binding, subject) = (binding.name, Some(binding), Subject::default());
            engine.host.endpoints.insert(
                port,
                EndpointState {
                    av: None,
                    events: None,
                    subject,
                    name,
                    is_connected: info.is_connected(),
                    binding,
                    udp,
                    opened: Vec::new(),
                    groups: Slab::new(),
                    allocations: Vec::new(),
                },
            );
            if info.caps & FI_COLLECTIVE != 0 && !is_scalable {
                state.open_channel(port, &info);
            }
            Self { domain: domain.clone(), info, port, transmitters, receivers, queues }
        }))
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut EndpointState) -> T) -> T {
        self.domain.with(|state| work(&mut state.objects().endpoints[self.port]))
    }

    /// Runs `work` unless the endpoint has been enabled.
    fn configure<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.domain.with(|state| {
            if state.objects().endpoints[self.port].binding.is_some() {
                work(state)
            } else {
                Err(Error::BAD_STATE)
            }
        })
    }

    fn contexts(&self) -> impl Iterator<Item = ReporterId> {
        self.receivers
            .iter()
            .chain(self.transmitters.iter().filter(|id| !self.receivers.contains(id)))
            .copied()
    }

    /// A plain endpoint's context.
    pub fn context(&self) -> ContextRef {
        ContextRef { domain: self.domain.clone(), id: self.receivers[0] }
    }

    /// The name by which peers reach it.
    pub fn name(&self) -> Name {
        self.with(|endpoint| endpoint.name)
    }

    /// Moves it to another sockaddr.
    pub fn set_name(&self, name: &Name) -> Result<()> {
        self.configure(|state| {
            let endpoint = &mut state.objects().endpoints[self.port];
            if name.key() != endpoint.name.key() {
                let Name::Socket(_) = name else { return Err(Error::INVALID) };
                let (binding, udp) = bind(&self.info, Some(name), &self.domain)?;
                (endpoint.name, endpoint.binding, endpoint.udp) =
                    (binding.name, Some(binding), udp);
            }
            Ok(())
        })
    }

    /// Gives it its address vector.
    pub fn bind_av(&self, av: &AddressVector) -> Result<()> {
        self.context().check_domain(&av.domain)?;
        self.configure(|state| {
            let objects = state.objects();
            if objects.endpoints[self.port].av.is_some() {
                return Err(Error::INVALID);
            }
            objects.endpoints[self.port].av = Some(av.id);
            for id in self.contexts().filter(|_| !self.info.is_connected()) {
                (objects.contexts[id].index_mask, objects.contexts[id].context_bits) =
                    (av.index_mask(), av.context_bits);
            }
            Ok(())
        })
    }

    /// Has its events, which name `subject`, go to `events`.
    pub fn bind_events(&self, events: Arc<EventQueue>, subject: Subject) -> Result<()> {
        self.with(|endpoint| match endpoint.events {
            Some(_) => Err(Error::INVALID),
            None => Ok((endpoint.events, endpoint.subject) = (Some(events.clone()), subject)),
        })?;
        if !self.info.is_connected() {
            self.domain.report_device_events(events, subject, false);
        }
        Ok(())
    }

    /// Has its messages matched in a shared receive context.
    pub fn bind_shared_receiver(&self, shared: &SharedReceiver) -> Result<()> {
        self.context().check_domain(&shared.0.domain)?;
        self.configure(|state| {
            let Context { queue, is_datagram, .. } = state.objects().contexts[shared.0.id];
            if is_datagram != self.info.is_datagram() {
                return Err(Error::INVALID);
            }
            state.objects().contexts[self.receivers[0]].queue = queue;
            state.sessions.engine.receivers(self.port)[0].queue = queue.expect("it receives");
            Ok(())
        })
    }

    /// Starts to take connections. Doing so again changes nothing.
    pub fn enable(&self) -> Result<()> {
        let service = self.domain.service()?;
        self.domain.with(|state| {
            let objects = state.objects();
            let endpoint = &mut objects.endpoints[self.port];
            match (self.info.is_connected(), &endpoint.events, endpoint.av) {
                (true, None, _) => return Err(Error::NO_EQ),
                (false, _, None) => return Err(Error::NO_AV),
                _ => {}
            }
            if self.transmitters == self.receivers {
                let context = &mut objects.contexts[self.receivers[0]];
                context.check_bound(self.info.caps)?;
                context.is_enabled = true;
                // What a shared context cancels must be reported somewhere.
                let (queue, rx) = (context.queue, context.rx);
                let shared = objects.contexts.iter_mut().find(|(_, other)| {
                    other.port.is_none() && other.queue == queue && other.rx.cq.is_none()
                });
                shared.into_iter().for_each(|(_, shared)| shared.rx = rx);
            }
            if let Some(udp) = endpoint.udp.take() {
                endpoint.binding = None;
                let Sessions { datagrams, engine, .. } = &mut state.sessions;
                let (receiver, depth) =
                    (engine.receivers(self.port)[0], self.info.rx.size.max(QUEUE_LIMIT));
                let wants_sources = self.info.caps & (FI_SOURCE | FI_SOURCE_ERR) != 0;
                datagrams.serve(
                    (self.port, receiver),
                    udp,
                    wants_sources,
                    (depth, &self.domain.settings),
                );
            } else if let Some(binding) = endpoint.binding.take() {
                let auth_key = self.info.auth_key();
                state.sessions.serve(
                    self.port,
                    service,
                    binding,
                    auth_key,
                    self.info.is_connected(),
                );
            }
            Ok(())
        })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.domain.linger(&[self.port]);
        let (stats, listeners, endpoint) = self.domain.with(|state| {
            // Close drops what is pending without a word.
            self.contexts().for_each(|id| state.silence(id));
            let stats = state.sessions.datagrams.close(self.port);
            let stats = stats.unwrap_or_else(|| state.sessions.stats(self.port).to_string());
            state.sessions.engine.fail_own_receives(self.port, Error::CANCELED);
            let listeners = state.sessions.close_port(self.port);
            state.close_channel(self.port);
            self.queues.iter().for_each(|&queue| state.sessions.close_queue(queue));
            self.contexts().for_each(|id| _ = state.objects().contexts.remove(id));
            let endpoint = state.objects().endpoints.remove(self.port).expect("it was open");
            state.sessions.links.network.stop_listening(endpoint.subject.fid);
            (stats, listeners, endpoint)
        });
        listeners.into_iter().for_each(Task::stop);
        endpoint.events.inspect(|events| events.forget(endpoint.subject.fid));
        if self.domain.settings.stats {
            log::print(&stats);
        }
    }
}
