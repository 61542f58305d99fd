//! What the queue-pair logic needs from an RDMA interface.
//!
//! Only what verbs, iWARP and NetworkDirect all have: connections made by IP address, sends into
//! a shared receive queue, and reads.

use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, SocketAddr},
};

use crate::{
    base::{settings::Settings, stats::Transport},
    memory::{buffer::Span, placement::Placement, registration::Registrar},
    os::poll::Poller,
};

/// The private data of a connection request.
pub type Token = [u8; 32];

/// The most requests that one call to [`Device::post`] takes.
pub const MAX_CHAIN: usize = 16;
/// The most that any device is asked to carry inline.
pub const MAX_INLINE: usize = 188;

/// Registered memory.
pub trait Region: Send + Sync {
    /// Names it in requests to this device.
    fn local_key(&self) -> u32;
    /// Names it in a peer's reads.
    fn remote_key(&self) -> u32;
}

/// Bytes within a [`Region`].
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// The bytes; fewer than 4 GiB.
    pub span: Span,
    /// The region's local key.
    pub key: u32,
}

/// A request on a send queue.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Sends bytes into the peer's receive queue.
    Send {
        /// The bytes.
        from: Local,
        /// The device copies them during the post, and ignores the key.
        inline: bool,
        /// If set, success is reported as [`Done::Sent`] with this number.
        signal: Option<u32>,
    },
    /// Reads the peer's memory, and reports [`Done::Read`].
    Read {
        /// Where the bytes go.
        into: Local,
        /// Where they are.
        address: u64,
        /// The remote key of the peer's region.
        key: u32,
    },
}

/// What finished. Sends finish in order, and so do reads, but one kind may overtake the other.
#[derive(Clone, Copy, Debug)]
pub enum Done {
    /// A posted receive buffer came back.
    Received {
        /// The number that it was posted under.
        buffer: u32,
        /// How much of it was filled.
        len: u32,
    },
    /// The send with this signal, and all before it.
    Sent(u32),
    /// The oldest read.
    Read,
}

/// An entry from the completion queue.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// `None` if the connection has been closed.
    pub connection: Option<usize>,
    /// What it is about.
    pub done: Done,
    /// Why it failed, which also ends the connection.
    pub error: Option<&'static str>,
}

/// News about connections or the device.
#[derive(Debug)]
pub enum Control<R> {
    /// Someone asks to connect.
    Request(R, Token),
    /// A connection that this side asked for is up.
    Connected(usize),
    /// A connection could not be made, or is over.
    Ended(usize, String),
    /// Something that the user should hear of, such as a port going down.
    Notice(String),
    /// The device is gone, and all its connections with it.
    Lost(String),
}

/// Sizes that the device granted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Bytes in an inline send; at most [`MAX_INLINE`].
    pub inline: usize,
    /// Requests on one send queue.
    pub send_queue: usize,
    /// Buffers on the shared receive queue.
    pub receive_queue: usize,
    /// Set if the device only imitates that queue, by keeping this many of the buffers posted on
    /// each connection.
    pub receives_each: Option<usize>,
    /// Bytes in one read.
    pub read: usize,
}

/// One port of an RDMA device, listening for connections. The caller numbers the connections.
pub trait Device: Registrar<Region: Region> {
    /// A connection request. Dropping it refuses.
    type Request;

    /// Makes the shared queues if need be, with room for this many completions.
    fn reserve(&mut self, completions: usize) -> io::Result<()>;

    /// The limits of the queues made so far.
    fn limits(&self) -> Limits;

    /// Where the device's buffers should lie.
    fn placement(&self) -> Placement {
        Placement::Local
    }

    /// Whether a request may still be reading memory when a later one is done. Soft-iWARP hands
    /// TCP the very pages of an unsignalled send, and of the answer to a read.
    fn reads_late(&self) -> bool {
        false
    }

    /// Starts to connect. [`Control::Connected`] or [`Control::Ended`] follows.
    fn connect(&mut self, connection: usize, to: SocketAddr, token: &Token) -> io::Result<()>;

    /// Accepts. The connection is up when its first message arrives.
    fn accept(&mut self, connection: usize, request: Self::Request) -> io::Result<()>;

    /// Ends a connection and has its unfinished work reported as failed.
    fn disconnect(&mut self, connection: usize);

    /// Destroys a connection. After this it touches no memory.
    fn destroy(&mut self, connection: usize);

    /// The next piece of news, without blocking. Some news wakes nobody, so ask now and then.
    fn next_control(&mut self) -> Option<Control<Self::Request>>;

    /// Posts a chain of requests. After an error the connection is of no further use.
    ///
    /// # Safety
    /// Inline bytes are valid during the call. All others stay valid and registered until their
    /// request is known to be done or the connection is destroyed.
    unsafe fn post(&mut self, connection: usize, chain: &[Work]) -> io::Result<()>;

    /// Posts a receive buffer under a number.
    ///
    /// # Safety
    /// The bytes stay valid, registered and unused until the number comes back or every
    /// connection is destroyed.
    unsafe fn post_receive(&mut self, buffer: u32, into: Local) -> io::Result<()>;

    /// Appends a batch of completions. Returns whether there may be more.
    fn poll(&mut self, completions: &mut VecDeque<Completion>) -> bool;

    /// Has the next completion wake the device's wait object.
    fn arm(&mut self);
}

/// A port, as its users know it.
#[derive(Clone, Debug)]
pub struct Description {
    /// The name of its device.
    pub device: String,
    /// The IP address by which connections are made.
    pub address: IpAddr,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    /// The path MTU in bytes.
    pub mtu: usize,
    /// The link's speed in bits a second.
    pub speed: u64,
}

/// A [`Device`] that a domain can open and wait for.
pub trait SystemDevice: Device + Send + Sized {
    /// Its name in settings and statistics.
    const TRANSPORT: Transport;

    /// Opens the port that `settings` choose, and listens on it. The error says why it cannot.
    fn open(settings: &Settings) -> Result<Self, String>;

    /// The port that [`Self::open`] would choose, if that can be told without opening it.
    fn describe(_settings: &Settings) -> Option<Description> {
        None
    }

    /// Where peers connect to.
    fn address(&self) -> SocketAddr;

    /// Has `poller` report `control` while [`Device::next_control`] has news, and `wake_up` from
    /// the first completion after [`Device::arm`] until [`Self::clear_wake_up`].
    fn watch(&self, poller: &Poller, control: u64, wake_up: u64) -> io::Result<()>;

    /// Undoes [`Self::watch`].
    fn unwatch(&self, poller: &Poller);

    /// Takes the wake-up that [`Device::arm`] asked for.
    fn clear_wake_up(&self);
}
