//! The [`Device`] for Windows, through NetworkDirect version 2.

mod adapter;
mod catalog;
mod connection;
mod overlapped;
mod port;
mod queues;
mod status;
mod sys;

use std::{collections::VecDeque, io, net::SocketAddr, ops::Range, sync::Arc};

use adapter::Adapter;
pub use adapter::Region;
pub use connection::Request;
use connection::{Connection, Listener, News, Subject};
use foldhash::HashMap;
use port::Port;
use queues::{Queues, Refusal};
use status::Status;

use super::device::{Completion, Control, Device, Limits, Local, SystemDevice, Token, Work};
use crate::{
    base::{settings::Settings, stats::Transport},
    memory::registration::{Registrar, Role},
    os::poll::{Poller, Signal},
};

/// One address of an adapter. Fields are declared in the order that they must be freed in.
pub struct NetworkDirect {
    connections: HashMap<usize, Connection>,
    queues: Option<Queues>,
    listener: Listener,
    adapter: Arc<Adapter>,

    news: Arc<News>,
    wakeups: Arc<Signal>,
    port: Port,
}

impl NetworkDirect {
    fn listen(port: Port, adapter: Adapter, settings: &Settings) -> io::Result<Self> {
        let news = News::new()?;
        let listener = (settings.port_range.clone().unwrap_or(0..=0))
            .map(|number| Listener::new(&adapter, SocketAddr::new(port.address, number), &news))
            .find(|result| !matches!(result, Err(e) if e.kind() == io::ErrorKind::AddrInUse))
            .ok_or_else(|| io::Error::other("no port that FI_WEFT_PORT_RANGE allows is free"))??;
        Ok(Self {
            connections: HashMap::default(),
            queues: None,
            listener,
            adapter: Arc::new(adapter),
            news,
            wakeups: Arc::new(Signal::new()?),
            port,
        })
    }

    #[inline]
    fn queues(&mut self) -> &mut Queues {
        self.queues.as_mut().expect("room was reserved")
    }

    fn add_connection(
        &mut self,
        index: usize,
        start: impl FnOnce(&sys::QueuePair, &Adapter, &Arc<News>) -> io::Result<Connection>,
    ) -> io::Result<()> {
        let queues = self.queues.as_mut().expect("room was reserved");
        let connection = queues
            .add_pair(&self.adapter, index)
            .and_then(|queue_pair| start(queue_pair, &self.adapter, &self.news))
            .inspect_err(|_| queues.remove_pair(index))?;
        self.connections.insert(index, connection);
        Ok(())
    }

    fn lost(&self, status: Status) -> Control<Request> {
        Control::Lost(format!("{} failed: {status}", self.port))
    }
}

impl SystemDevice for NetworkDirect {
    const TRANSPORT: Transport = Transport::Nd;

    fn open(settings: &Settings) -> Result<Self, String> {
        let (port, adapter) = Port::open(settings)?;
        let name = port.to_string();
        Self::listen(port, adapter, settings).map_err(|error| format!("cannot use {name}: {error}"))
    }

    fn address(&self) -> SocketAddr {
        self.listener.address
    }

    fn watch(&self, poller: &Poller, control: u64, wake_up: u64) -> io::Result<()> {
        poller.add(&self.news.signal, control)?;
        poller.add(&*self.wakeups, wake_up)
    }

    fn unwatch(&self, poller: &Poller) {
        poller.remove(&self.news.signal);
        poller.remove(&*self.wakeups);
    }

    fn clear_wake_up(&self) {
        self.wakeups.clear();
    }
}

impl Registrar for NetworkDirect {
    type Region = Region;

    fn register(&self, range: Range<usize>, role: Role) -> io::Result<Region> {
        self.adapter.register(range, role)
    }
}

impl Device for NetworkDirect {
    type Request = Request;

    fn reserve(&mut self, completions: usize) -> io::Result<()> {
        let queues = match &mut self.queues {
            Some(queues) => queues,
            none => none.insert(Queues::new(&self.adapter, self.wakeups.clone())?),
        };
        queues.reserve(&self.adapter, completions)
    }

    fn limits(&self) -> Limits {
        self.queues.as_ref().map(|queues| queues.limits).unwrap_or_default()
    }

    fn connect(&mut self, index: usize, to: SocketAddr, token: &Token) -> io::Result<()> {
        let from = SocketAddr::new(self.port.address, 0);
        self.add_connection(index, |queue_pair, adapter, news| {
            Connection::connect((index, queue_pair), [from, to], token, adapter, news)
        })
    }

    fn accept(&mut self, index: usize, request: Request) -> io::Result<()> {
        self.add_connection(index, |queue_pair, _, news| {
            Connection::accept((index, queue_pair), request, news)
        })
    }

    /// The peer hears of it at `destroy`. `Disconnect` would wait for a peer that may be dead.
    fn disconnect(&mut self, index: usize) {
        self.queues().flush(index);
    }

    fn destroy(&mut self, index: usize) {
        self.connections.remove(&index);
        self.queues().remove_pair(index);
    }

    fn next_control(&mut self) -> Option<Control<Request>> {
        loop {
            let control = match self.news.next()? {
                Subject::Listener => match self.listener.poll(&self.adapter) {
                    Ok(request) => request.map(|(request, token)| Control::Request(request, token)),
                    Err(status) => Some(self.lost(status)),
                },
                Subject::Connection(index) => {
                    self.connections.get_mut(&index).and_then(|connection| connection.poll(index))
                }
                Subject::Queue(status) => Some(self.lost(status)),
            };
            if control.is_some() {
                return control;
            }
        }
    }

    #[inline]
    unsafe fn post(&mut self, index: usize, chain: &[Work]) -> io::Result<()> {
        // SAFETY: the caller keeps the chain's memory registered until its completions.
        Ok(unsafe { self.queues().post(index, chain) }?)
    }

    #[inline]
    unsafe fn post_receive(&mut self, buffer: u32, into: Local) -> io::Result<()> {
        // SAFETY: the caller keeps the buffer registered, and leaves it alone, until its completion.
        match unsafe { self.queues().post_receive(buffer, into) } {
            Err(Refusal::ByDevice(status)) => return Err(status.into()),
            Err(Refusal::ByConnection(index, status)) => {
                self.connections.entry(index).and_modify(|broken| broken.failure = Some(status));
                self.news.tell(Subject::Connection(index));
            }
            Ok(()) => {}
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self, completions: &mut VecDeque<Completion>) -> bool {
        self.queues.as_mut().is_some_and(|queues| queues.poll(completions))
    }

    fn arm(&mut self) {
        if let Some(Err(status)) = self.queues.as_mut().map(Queues::arm) {
            self.news.tell(Subject::Queue(status));
        }
    }
}
