//! Listens, connects and accepts, without blocking.

use std::{io, mem, net::SocketAddr, ptr::null, sync::Arc};

use parking_lot::Mutex;

use super::{
    adapter::Adapter,
    overlapped::Call,
    port::{from_raw, with_raw},
    status::Status,
    sys,
};
use crate::{
    os::poll::Signal,
    transport::rdma::{Token, device::Control},
};

const READS_AT_ONCE: u32 = 16;

/// What a control call belongs to.
#[derive(Clone, Copy)]
pub enum Subject {
    Listener,
    Connection(usize),
    /// The completion queue has failed.
    Queue(Status),
}

/// The subjects that may have news, and a signal for when there are any.
pub struct News {
    subjects: Mutex<Vec<Subject>>,
    pub signal: Signal,
}

impl News {
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { subjects: Mutex::default(), signal: Signal::new()? }))
    }

    pub fn tell(&self, subject: Subject) {
        self.subjects.lock().push(subject);
        self.signal.raise();
    }

    pub fn next(&self) -> Option<Subject> {
        self.signal.clear();
        self.subjects.lock().pop()
    }

    fn call(self: &Arc<Self>, object: &sys::Object, subject: Subject) -> io::Result<Call> {
        let news = self.clone();
        Call::new(object, move || news.tell(subject))
    }
}

fn connector(adapter: &Adapter) -> Result<sys::Connector, Status> {
    // SAFETY: the call makes a connector.
    unsafe {
        sys::Connector::create(|id, out| adapter.raw.create_connector(id, adapter.file(), out))
    }
}

/// How many reads may come in at once, and how many go out.
fn reads(adapter: &Adapter) -> [u32; 2] {
    [adapter.info.max_incoming_reads, adapter.info.max_outgoing_reads].map(|n| n.min(READS_AT_ONCE))
}

/// Always has a connector waiting for the next request.
pub struct Listener {
    call: Call,
    waiting: sys::Connector,
    raw: sys::Listener,
    pub address: SocketAddr,
}

impl Listener {
    pub fn new(adapter: &Adapter, address: SocketAddr, news: &Arc<News>) -> io::Result<Self> {
        // SAFETY: the first call makes a listener, and the addresses outlive the others.
        let (address, raw) = unsafe {
            let raw = sys::Listener::create(|id, out| {
                adapter.raw.create_listener(id, adapter.file(), out)
            })?;
            with_raw(address, |address, len| raw.bind(address, len)).check()?;
            raw.listen(0).check()?;
            (from_raw(|address, len| raw.local_address(address, len).check())?, raw)
        };
        let call = news.call(&raw.0, Subject::Listener)?;
        let mut listener = Self { call, waiting: connector(adapter)?, raw, address };
        listener.wait();
        Ok(listener)
    }

    fn wait(&mut self) {
        // SAFETY: the connector is new, and is kept until the call is over.
        self.call.start(|call| unsafe { self.raw.next_request(self.waiting.raw(), call) });
    }

    /// The request that has come, if any. After an error no more will.
    pub fn poll(&mut self, adapter: &Arc<Adapter>) -> Result<Option<(Request, Token)>, Status> {
        let has_caller = match self.call.poll() {
            None => return Ok(None),
            Some(Ok(())) => true,
            Some(Err(Status::CONNECTION_ABORTED | Status::IO_TIMEOUT)) => false,
            Some(Err(status)) => return Err(status),
        };
        let connector = mem::replace(&mut self.waiting, connector(adapter)?);
        self.wait();
        let request =
            has_caller.then(|| Request { connector: Some(connector), adapter: adapter.clone() });
        Ok(request.and_then(|request| request.token().map(|token| (request, token))))
    }
}

/// A connection request. Dropping it refuses.
pub struct Request {
    connector: Option<sys::Connector>,
    adapter: Arc<Adapter>,
}

impl Request {
    fn token(&self) -> Option<Token> {
        // InfiniBand pads the data to the most that a request holds.
        let mut len = self.adapter.info.max_caller_data.max(self.adapter.info.max_callee_data);
        let mut data = vec![0; len as usize];
        // SAFETY: the buffer has `len` bytes.
        let status =
            unsafe { self.connector.as_ref()?.private_data(data.as_mut_ptr(), &raw mut len) };
        status.check().ok()?;
        data.get(..len as usize)?.first_chunk().copied()
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(connector) = &self.connector {
            // SAFETY: the connector holds a request. This fails only if the caller has left.
            _ = unsafe { connector.reject(null(), 0) };
        }
    }
}

/// The call that a connection is waiting on.
#[derive(Clone, Copy)]
enum Stage {
    Connect,
    CompleteConnect,
    Accept,
    NotifyDisconnect,
}

/// Connects one queue pair, and hears of the peer's leaving. Dropping both disconnects.
pub struct Connection {
    call: Call,
    raw: sys::Connector,
    stage: Stage,
    /// Set when the queue pair has refused a receive buffer.
    pub failure: Option<Status>,
}

impl Connection {
    pub fn connect(
        (index, queue_pair): (usize, &sys::QueuePair),
        [from, to]: [SocketAddr; 2],
        token: &Token,
        adapter: &Adapter,
        news: &Arc<News>,
    ) -> io::Result<Self> {
        let (raw, [incoming, outgoing]) = (connector(adapter)?, reads(adapter));
        let mut call = news.call(&raw.0, Subject::Connection(index))?;
        let (queue_pair, data, size) = (queue_pair.raw(), token.as_ptr(), token.len() as u32);
        // SAFETY: the provider copies the addresses and the data during the calls.
        unsafe {
            with_raw(from, |from, len| raw.bind(from, len)).check()?;
            with_raw(to, |to, len| {
                call.start(|call| {
                    raw.connect(queue_pair, to, len, incoming, outgoing, data, size, call)
                });
            });
        }
        Ok(Self { call, raw, stage: Stage::Connect, failure: None })
    }

    pub fn accept(
        (index, queue_pair): (usize, &sys::QueuePair),
        mut request: Request,
        news: &Arc<News>,
    ) -> io::Result<Self> {
        let connector = request.connector.as_ref().expect("a request has a connector");
        let mut call = news.call(&connector.0, Subject::Connection(index))?;
        let raw = request.connector.take().expect("a request has a connector");
        let [incoming, outgoing] = reads(&request.adapter);
        // SAFETY: the connector holds a request, and the queue pair is new.
        call.start(|call| unsafe {
            raw.accept(queue_pair.raw(), incoming, outgoing, null(), 0, call)
        });
        Ok(Self { call, raw, stage: Stage::Accept, failure: None })
    }

    /// Moves on to the next call if the current one is over.
    pub fn poll(&mut self, index: usize) -> Option<Control<Request>> {
        let result = self.failure.take().map(Err).or_else(|| self.call.poll())?;
        let finished = self.stage;
        let reason = match (result, finished) {
            (Ok(()), Stage::Connect) => {
                self.stage = Stage::CompleteConnect;
                // SAFETY: the peer has accepted.
                self.call.start(|call| unsafe { self.raw.complete_connect(call) });
                return None;
            }
            (Ok(()), Stage::CompleteConnect | Stage::Accept) => {
                self.stage = Stage::NotifyDisconnect;
                // SAFETY: the connection is up.
                self.call.start(|call| unsafe { self.raw.notify_disconnect(call) });
                return matches!(finished, Stage::CompleteConnect)
                    .then_some(Control::Connected(index));
            }
            (Ok(()), Stage::NotifyDisconnect) => "the peer disconnected".to_owned(),
            (Err(status), Stage::NotifyDisconnect) => format!("the connection broke: {status}"),
            (Err(status), _) => format!("cannot connect: {status}"),
        };
        Some(Control::Ended(index, reason))
    }
}
