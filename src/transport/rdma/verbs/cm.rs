//! rdma_cm: finds the route to an IP address and connects a queue pair along it.
//!
//! The queue pairs are not librdmacm's. It shares one device context across the process, and
//! with that every user's device events, so weft opens its own and steps through the states here.

use std::{
    ffi::c_void,
    io,
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    ptr::{self, null_mut},
    slice,
    sync::Arc,
};

use socket2::SockAddr;

use super::sys::{self, Owned, check, library};
use crate::transport::rdma::Token;

const RESOLVE_TIMEOUT_MS: i32 = 5000;
/// One less than the field holds, which Soft-RoCE takes to mean forever.
const RETRIES: u8 = 6;
/// For a receiver that is not ready.
const FOREVER: u8 = 7;

/// Where the events of a listener and its connections arrive.
#[derive(Clone)]
pub struct Events(Arc<Owned<sys::rdma_event_channel>>);

/// One event, already acknowledged.
pub struct Event {
    pub kind: sys::rdma_cm_event_type,
    pub status: i32,
    /// What [`Id::tag`] set.
    pub connection: Option<usize>,
    pub request: Option<(Request, Token)>,
    /// How many reads the peer can serve at once, and how many it will make.
    pub reads: Reads,
}

/// How many reads may be under way at once, as seen from this side.
#[derive(Clone, Copy)]
pub struct Reads {
    pub outgoing: u8,
    pub incoming: u8,
}

impl Reads {
    pub fn min(self, other: Self) -> Self {
        Self {
            outgoing: self.outgoing.min(other.outgoing),
            incoming: self.incoming.min(other.incoming),
        }
    }
}

impl Events {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the channel is new, and every id holds it, so it is dropped after them.
        let events = Self(Arc::new(unsafe { Owned::new(library().rdma_create_event_channel()) }?));
        rustix::io::ioctl_fionbio(events.fd(), true)?;
        Ok(events)
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn next(&self) -> Option<Event> {
        let mut raw = null_mut();
        // SAFETY: the event and its private data are valid until acknowledged, and the id of a
        // connection request is new and ours to free.
        unsafe {
            check(library().rdma_get_cm_event(self.0.raw(), &raw mut raw)).ok()?;
            let sys::rdma_cm_event { id, event: kind, status, param, .. } = *raw;
            let sys::rdma_conn_param { private_data, private_data_len: len, .. } = param.conn;
            let reads = Reads {
                outgoing: param.conn.initiator_depth,
                incoming: param.conn.responder_resources,
            };
            let connection = (*id).context.addr().checked_sub(1);
            let token = (!private_data.is_null())
                .then(|| slice::from_raw_parts(private_data.cast::<u8>(), len.into()))
                .and_then(|data| data.first_chunk().copied());
            library().rdma_ack_cm_event(raw);

            let request = (kind == sys::RDMA_CM_EVENT_CONNECT_REQUEST).then(|| {
                let id = Owned::new(id).ok().map(|raw| Id { raw, _events: self.clone() });
                Request { id, reads }
            });
            Some(Event { kind, status, connection, request: request.zip(token), reads })
        }
    }
}

impl Event {
    pub fn describe(&self) -> String {
        let cause = match self.kind {
            sys::RDMA_CM_EVENT_DISCONNECTED => return "the peer disconnected".to_owned(),
            sys::RDMA_CM_EVENT_REJECTED => "the connection was refused",
            sys::RDMA_CM_EVENT_ADDR_ERROR => "the peer's address does not resolve",
            sys::RDMA_CM_EVENT_ROUTE_ERROR => "there is no route to the peer",
            sys::RDMA_CM_EVENT_UNREACHABLE => "the peer does not answer",
            // SAFETY: the function returns a constant for any number.
            kind => unsafe { sys::constant_text(library().rdma_event_str(kind)) },
        };
        match self.status {
            ..0 => format!("{cause}: {}", io::Error::from_raw_os_error(-self.status)),
            status => format!("{cause} (status {status})"),
        }
    }
}

/// A connection request. Dropping it refuses.
pub struct Request {
    id: Option<Id>,
    reads: Reads,
}

impl Request {
    /// Accepts with `queue_pair`, offering no more reads than `limit`.
    pub fn accept(
        mut self,
        connection: usize,
        queue_pair: &Owned<sys::ibv_qp>,
        limit: Reads,
    ) -> io::Result<Id> {
        let (id, reads) = (self.id.as_ref().expect("a request has an id"), self.reads.min(limit));
        id.advance(queue_pair, &[sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS], reads)?;
        let mut parameters = parameters(queue_pair, reads, &[]);
        // SAFETY: the id is live, and the parameters outlive the call.
        check(unsafe { library().rdma_accept(id.raw.raw(), &raw mut parameters) })?;
        id.tag(connection);
        Ok(self.id.take().expect("a request has an id"))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            // SAFETY: the id is live.
            unsafe { library().rdma_reject(id.raw.raw(), ptr::null(), 0) };
        }
    }
}

fn parameters(queue_pair: &sys::ibv_qp, reads: Reads, data: &[u8]) -> sys::rdma_conn_param {
    sys::rdma_conn_param {
        private_data: data.as_ptr().cast(),
        private_data_len: data.len() as u8,
        responder_resources: reads.incoming,
        initiator_depth: reads.outgoing,
        flow_control: 0,
        retry_count: RETRIES,
        rnr_retry_count: FOREVER,
        srq: 1,
        qp_num: queue_pair.qp_num,
    }
}

/// The rdma_cm counterpart of a socket.
pub struct Id {
    raw: Owned<sys::rdma_cm_id>,
    _events: Events,
}

impl Id {
    pub fn bound(events: &Events, address: SocketAddr, tos: Option<u8>) -> io::Result<Self> {
        let (mut raw, address) = (null_mut(), SockAddr::from(address));
        // SAFETY: the id holds its channel, and the arguments outlive the calls.
        unsafe {
            let channel = events.0.raw();
            check(library().rdma_create_id(channel, &raw mut raw, null_mut(), sys::RDMA_PS_TCP))?;
            let id = Self { raw: Owned::new(raw)?, _events: events.clone() };
            if let Some(mut tos) = tos {
                let (level, name) = (sys::RDMA_OPTION_ID as i32, sys::RDMA_OPTION_ID_TOS as i32);
                check(library().rdma_set_option(raw, level, name, (&raw mut tos).cast(), 1))?;
            }
            check(library().rdma_bind_addr(raw, address.as_ptr().cast_mut().cast()))?;
            Ok(id)
        }
    }

    /// The device that the address belongs to, and the number of its port.
    pub fn device(&self) -> Option<(&sys::ibv_context, u8)> {
        // SAFETY: the library keeps the context for as long as an id is bound to it.
        unsafe { self.raw.verbs.as_ref() }.map(|context| (context, self.raw.port_num))
    }

    /// Listens, and returns the port number.
    pub fn listen(&self) -> io::Result<u16> {
        // SAFETY: the id is live.
        unsafe {
            check(library().rdma_listen(self.raw.raw(), libc::SOMAXCONN))?;
            Ok(u16::from_be(library().rdma_get_src_port(self.raw.raw())))
        }
    }

    /// Has this id's events name `connection`.
    pub fn tag(&self, connection: usize) {
        // SAFETY: the id is live, and the library leaves this field to its owner.
        unsafe { (*self.raw.raw()).context = ptr::without_provenance_mut::<c_void>(connection + 1) }
    }

    pub fn resolve_address(&self, to: SocketAddr) -> io::Result<()> {
        let to = SockAddr::from(to);
        let to = to.as_ptr().cast_mut().cast();
        // SAFETY: the id is live, and the address outlives the call.
        check(unsafe {
            library().rdma_resolve_addr(self.raw.raw(), null_mut(), to, RESOLVE_TIMEOUT_MS)
        })
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: the id is live, and the call takes no other pointer.
        check(unsafe { library().rdma_resolve_route(self.raw.raw(), RESOLVE_TIMEOUT_MS) })
    }

    pub fn connect(
        &self,
        queue_pair: &Owned<sys::ibv_qp>,
        reads: Reads,
        token: &Token,
    ) -> io::Result<()> {
        self.advance(queue_pair, &[sys::IBV_QPS_INIT], reads)?;
        let mut parameters = parameters(queue_pair, reads, token);
        // SAFETY: the id is live, and the parameters outlive the call.
        check(unsafe { library().rdma_connect(self.raw.raw(), &raw mut parameters) })
    }

    /// Finishes connecting, on InfiniBand and RoCE. On iWARP the kernel does.
    pub fn establish(&self, queue_pair: &Owned<sys::ibv_qp>, reads: Reads) -> io::Result<()> {
        self.advance(queue_pair, &[sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS], reads)?;
        // SAFETY: the id is live.
        check(unsafe { library().rdma_establish(self.raw.raw()) })
    }

    pub fn disconnect(&self, queue_pair: &Owned<sys::ibv_qp>) {
        let mut failed = sys::ibv_qp_attr { qp_state: sys::IBV_QPS_ERR, ..Default::default() };
        // SAFETY: both objects are live. Either call fails only if its work is already done.
        unsafe {
            library().ibv_modify_qp(queue_pair.raw(), &raw mut failed, sys::IBV_QP_STATE as i32);
            library().rdma_disconnect(self.raw.raw());
        }
    }

    fn advance(
        &self,
        queue_pair: &Owned<sys::ibv_qp>,
        states: &[sys::ibv_qp_state],
        reads: Reads,
    ) -> io::Result<()> {
        states.iter().try_for_each(|&qp_state| {
            let (mut attributes, mut mask) =
                (sys::ibv_qp_attr { qp_state, ..Default::default() }, 0);
            // SAFETY: both objects are live, and the outputs outlive the calls.
            unsafe {
                check(library().rdma_init_qp_attr(
                    self.raw.raw(),
                    &raw mut attributes,
                    &raw mut mask,
                ))?;
                attributes.max_rd_atomic = reads.outgoing;
                attributes.max_dest_rd_atomic = reads.incoming;
                check(library().ibv_modify_qp(queue_pair.raw(), &raw mut attributes, mask))
            }
        })
    }
}
