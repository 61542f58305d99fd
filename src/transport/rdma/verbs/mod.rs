//! The [`Device`] for InfiniBand, RoCE and iWARP, through libibverbs and librdmacm.

mod adapter;
mod cm;
pub mod packets;
mod port;
mod queues;
mod sys;

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    ops::Range,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

pub use adapter::Region;
use adapter::{Adapter, AsyncEvent, Subject};
pub use cm::Request;
use cm::{Events, Id};
use foldhash::HashMap;
pub use port::Port;
use queues::Queues;
use sys::Owned;

use super::device::{
    Completion, Control, Description, Device, Limits, Local, SystemDevice, Token, Work,
};
use crate::{
    base::{settings::Settings, stats::Transport},
    memory::{
        placement::Placement,
        registration::{Registrar, Role},
    },
    os::poll::Poller,
};

/// iWARP shares its ports with TCP, so one that rdma_cm thinks free may be taken.
const ANY_PORT_ATTEMPTS: usize = 16;

struct Connection {
    queue_pair: Owned<sys::ibv_qp>,
    id: Id,
    /// Set on the side that connects, until the connection is up.
    token: Option<Token>,
}

/// One port of a verbs device. Fields are declared in the order that they must be freed in.
pub struct Verbs {
    connections: Vec<Option<Connection>>,
    queues: Option<Queues>,
    wakeups: Owned<sys::ibv_comp_channel>,
    adapter: Arc<Adapter>,
    _listener: Id,
    events: Events,

    by_queue_pair: HashMap<u32, usize>,
    port: Port,
    address: SocketAddr,
    tos: Option<u8>,
    placement: Placement,
    is_removed: bool,
}

impl Verbs {
    fn open_port(port: Port, settings: &Settings) -> io::Result<Self> {
        let events = Events::new()?;
        let (listener, address) = listen(&events, &port, settings)?;
        let (shared, _) = listener.device().ok_or(io::ErrorKind::AddrNotAvailable)?;
        let adapter = Arc::new(Adapter::open(shared)?);
        // SAFETY: the channel is declared before its adapter.
        let wakeups = unsafe { adapter.wakeups() }?;
        Ok(Self {
            connections: Vec::new(),
            queues: None,
            wakeups,
            adapter,
            _listener: listener,
            events,
            by_queue_pair: HashMap::default(),
            placement: Placement::new(settings, port.numa_node()),
            port,
            address,
            tos: settings.tos,
            is_removed: false,
        })
    }

    /// The port in use.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// Those for news of connections, for news of the device, and for completions.
    fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.events.fd(), self.adapter.context.as_fd(), self.wakeups.as_fd()]
    }

    #[inline]
    fn connection(&self, index: usize) -> &Connection {
        self.connections[index].as_ref().expect("the connection is live")
    }

    fn queue_pair(&mut self) -> io::Result<Owned<sys::ibv_qp>> {
        let queues = self.queues.as_mut().expect("room was reserved");
        // SAFETY: connections are declared before the queues.
        unsafe { queues.queue_pair(&self.adapter) }
    }

    fn insert(&mut self, index: usize, connection: Connection) {
        self.by_queue_pair.insert(connection.queue_pair.qp_num, index);
        self.connections.resize_with(self.connections.len().max(index + 1), || None);
        self.connections[index] = Some(connection);
    }

    fn note_removal(&mut self) -> Option<Control<Request>> {
        (!std::mem::replace(&mut self.is_removed, true))
            .then(|| Control::Lost(format!("RDMA device {} was removed", self.port.device)))
    }

    fn handle_cm_event(&mut self, mut event: cm::Event) -> Option<Control<Request>> {
        if let Some((request, token)) = event.request.take() {
            return Some(Control::Request(request, token));
        }
        if event.kind == sys::RDMA_CM_EVENT_DEVICE_REMOVAL {
            return self.note_removal();
        }
        let index = event.connection?;
        let Connection { queue_pair, id, token } = self.connections[index].as_mut()?;
        let reads = self.adapter.reads();
        let is_up = match (event.kind, &token) {
            (sys::RDMA_CM_EVENT_ADDR_RESOLVED, _) => id.resolve_route().map(|()| false),
            (sys::RDMA_CM_EVENT_ROUTE_RESOLVED, Some(token)) => {
                id.connect(queue_pair, reads, token).map(|()| false)
            }
            (sys::RDMA_CM_EVENT_CONNECT_RESPONSE, _) => {
                id.establish(queue_pair, reads.min(event.reads)).map(|()| true)
            }
            (sys::RDMA_CM_EVENT_ESTABLISHED, _) => Ok(true),
            (sys::RDMA_CM_EVENT_ADDR_CHANGE | sys::RDMA_CM_EVENT_TIMEWAIT_EXIT, _) => Ok(false),
            _ => return Some(Control::Ended(index, event.describe())),
        };
        match is_up {
            Ok(is_up) => token.take_if(|_| is_up).map(|_| Control::Connected(index)),
            Err(error) => Some(Control::Ended(index, format!("cannot connect: {error}"))),
        }
    }

    fn handle_async_event(&self, event: AsyncEvent) -> Option<Control<Request>> {
        let text = format!("RDMA device {}: {}", self.port, event.text);
        match event.subject {
            Subject::QueuePair(number) => {
                Some(Control::Ended(*self.by_queue_pair.get(&number)?, text))
            }
            Subject::Port(number) => (number == self.port.number).then_some(Control::Notice(text)),
            Subject::Everything => Some(Control::Lost(text)),
            Subject::Routine => None,
        }
    }
}

fn listen(events: &Events, port: &Port, settings: &Settings) -> io::Result<(Id, SocketAddr)> {
    let numbers = settings.port_range.clone().map_or(vec![0; ANY_PORT_ATTEMPTS], Vec::from_iter);
    for number in numbers {
        let attempt = Id::bound(events, SocketAddr::new(port.address, number), settings.tos)
            .and_then(|id| Ok((id.listen()?, id)));
        match attempt {
            Ok((number, id)) => return Ok((id, SocketAddr::new(port.address, number))),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("no port that FI_WEFT_PORT_RANGE allows is free"))
}

impl SystemDevice for Verbs {
    const TRANSPORT: Transport = Transport::Verbs;

    fn open(settings: &Settings) -> Result<Self, String> {
        let port = Port::choose(settings)?;
        let name = port.to_string();
        Self::open_port(port, settings).map_err(|error| format!("cannot use {name}: {error}"))
    }

    fn describe(settings: &Settings) -> Option<Description> {
        let Port { device, address, link_layer, mtu, speed, .. } = Port::choose(settings).ok()?;
        Some(Description { device, address, link_layer, mtu, speed })
    }

    fn address(&self) -> SocketAddr {
        self.address
    }

    fn watch(&self, poller: &Poller, control: u64, wake_up: u64) -> io::Result<()> {
        let mut sources = self.descriptors().into_iter().zip([control, control, wake_up]);
        sources.try_for_each(|(source, key)| poller.add(&source, key))
    }

    fn unwatch(&self, poller: &Poller) {
        self.descriptors().iter().for_each(|source| poller.remove(source));
    }

    fn clear_wake_up(&self) {
        self.queues.as_ref().inspect(|queues| queues.clear_wake_up());
    }
}

impl Registrar for Verbs {
    type Region = Region;

    fn register(&self, range: Range<usize>, role: Role) -> io::Result<Region> {
        self.adapter.register(range, role)
    }
}

impl Device for Verbs {
    type Request = Request;

    fn reserve(&mut self, completions: usize) -> io::Result<()> {
        let queues = match &mut self.queues {
            Some(queues) => queues,
            // SAFETY: the queues are declared after the connections, and before the other two.
            none => none.insert(unsafe {
                Queues::new(&self.adapter, &self.wakeups, self.port.max_message)
            }?),
        };
        queues.reserve(&self.adapter, completions)
    }

    fn placement(&self) -> Placement {
        self.placement
    }

    #[inline]
    fn reads_late(&self) -> bool {
        self.adapter.is_iwarp
    }

    fn limits(&self) -> Limits {
        self.queues.as_ref().map(|queues| queues.limits).unwrap_or_default()
    }

    fn connect(&mut self, index: usize, to: SocketAddr, token: &Token) -> io::Result<()> {
        let id = Id::bound(&self.events, SocketAddr::new(self.port.address, 0), self.tos)?;
        id.tag(index);
        id.resolve_address(to)?;
        let queue_pair = self.queue_pair()?;
        self.insert(index, Connection { queue_pair, id, token: Some(*token) });
        Ok(())
    }

    fn accept(&mut self, index: usize, request: Request) -> io::Result<()> {
        let queue_pair = self.queue_pair()?;
        let id = request.accept(index, &queue_pair, self.adapter.reads())?;
        self.insert(index, Connection { queue_pair, id, token: None });
        Ok(())
    }

    fn disconnect(&mut self, index: usize) {
        let Connection { queue_pair, id, .. } = self.connection(index);
        id.disconnect(queue_pair);
    }

    fn destroy(&mut self, index: usize) {
        if let Some(connection) = self.connections[index].take() {
            self.by_queue_pair.remove(&connection.queue_pair.qp_num);
        }
    }

    fn next_control(&mut self) -> Option<Control<Request>> {
        loop {
            let control = if let Some(event) = self.adapter.next_event() {
                self.handle_async_event(event)
            } else if let Some(event) = self.events.next() {
                self.handle_cm_event(event)
            } else {
                return self.adapter.is_unlisted().then(|| self.note_removal())?;
            };
            if control.is_some() {
                return control;
            }
        }
    }

    #[inline]
    unsafe fn post(&mut self, index: usize, chain: &[Work]) -> io::Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { queues::post(&self.connection(index).queue_pair, chain) }
    }

    #[inline]
    unsafe fn post_receive(&mut self, buffer: u32, into: Local) -> io::Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.queues.as_ref().expect("room was reserved").post_receive(buffer, into) }
    }

    #[inline]
    fn poll(&mut self, completions: &mut VecDeque<Completion>) -> bool {
        let connection = |number| self.by_queue_pair.get(&number).copied();
        self.queues.as_ref().is_some_and(|queues| queues.poll(connection, completions))
    }

    fn arm(&mut self) {
        if let Some(queues) = &self.queues {
            queues.arm();
        }
    }
}
