//! Non-blocking stream sockets: TCP, and local ones that can pass shared memory.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::{self, ManuallyDrop, MaybeUninit},
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    },
};
use socket2::{Domain, SockAddr, TcpKeepalive, Type};
use tokio::io::{Interest, unix::AsyncFd};

use super::{fork, process::Process, shared::Ticket};
pub use crate::os::place::Place;

/// The most tickets that travel with one message.
const MAX_TICKETS: usize = 2;
/// A connection ends when this many keep-alive probes in a row go unanswered.
const PROBES: u32 = 3;

impl Place {
    fn address(&self) -> io::Result<SockAddr> {
        match self {
            Self::Network(address) => Ok((*address).into()),
            Self::Local(name) => SockAddr::unix(format!("\0{name}")),
        }
    }
}

/// The time between keep-alive probes, and before the first.
fn probe_interval(patience: Duration) -> Duration {
    (patience / (PROBES + 1)).max(Duration::from_secs(1))
}

/// How long no packet at all has come from a peer's kernel.
#[derive(Debug)]
struct Silence {
    segments: u32,
    last_look: Instant,
    length: Duration,
}

impl Silence {
    /// A longer gap between looks means that this process was stopped, and its own window may have
    /// been full too. The peer then has data waiting, and sends no keep-alive.
    const LONGEST_GAP: Duration = Duration::from_millis(500);

    /// Takes the count of segments that have come.
    fn measure(silence: &mut Option<Self>, segments: u32) -> Duration {
        let length = (silence.as_ref().filter(|earlier| earlier.segments == segments))
            .map(|earlier| earlier.length + earlier.last_look.elapsed().min(Self::LONGEST_GAP))
            .unwrap_or_default();
        silence.insert(Self { segments, last_look: Instant::now(), length }).length
    }
}

/// A socket that never blocks, raises no SIGPIPE, and is not inherited.
#[derive(Debug)]
pub struct Socket(ManuallyDrop<socket2::Socket>, Mutex<Option<Silence>>);

impl Socket {
    fn make(make: impl FnOnce() -> io::Result<socket2::Socket>) -> io::Result<Self> {
        fork::withhold(|withheld| {
            let socket = make()?;
            withheld.insert(socket.as_raw_fd());
            Ok(Self(ManuallyDrop::new(socket), Mutex::default()))
        })
    }

    fn open(address: &SockAddr) -> io::Result<Self> {
        Self::make(|| socket2::Socket::new(address.domain(), Type::STREAM.nonblocking(), None))
    }

    /// Listens at `place`.
    pub fn listen(place: &Place) -> io::Result<Self> {
        let address = place.address()?;
        let socket = Self::open(&address)?;
        socket.0.set_reuse_address(true)?;
        socket.0.bind(&address)?;
        socket.0.listen(i32::MAX)?;
        Ok(socket)
    }

    /// What another process needs to have this socket too.
    pub(in crate::os) fn ticket(&self) -> io::Result<Ticket> {
        self.as_fd().try_clone_to_owned().map(Ticket)
    }

    /// The reverse of [`Self::ticket`].
    pub(in crate::os) fn redeem(ticket: Ticket) -> io::Result<Self> {
        Self::make(|| Ok(ticket.0.into()))
    }

    /// This end's TCP address.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.local_addr().ok()?.as_socket()
    }

    /// The other end's TCP address.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        self.0.peer_addr().ok()?.as_socket()
    }

    /// Sets a TCP connection up for messages. The kernel ends it when the path to an idle peer
    /// has been down for about `patience`.
    pub fn tune(&self, tos: Option<u8>, patience: Duration) -> io::Result<()> {
        let interval = probe_interval(patience);
        let keepalive = TcpKeepalive::new().with_time(interval).with_interval(interval);
        self.0.set_tcp_keepalive(&keepalive.with_retries(PROBES))?;
        match tos {
            Some(tos) if self.0.domain()? == Domain::IPV6 => self.0.set_tclass_v6(tos.into())?,
            Some(tos) => self.0.set_tos_v4(tos.into())?,
            None => {}
        }
        self.0.set_tcp_nodelay(true)
    }

    /// Reads what has arrived. 0 means that the peer has closed.
    #[inline]
    pub fn read(&self, into: &mut [u8]) -> io::Result<usize> {
        Ok(net::recv(self, into, RecvFlags::empty())?.0)
    }

    /// As [`Self::read`], into several pieces.
    pub fn read_vectored(&self, into: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        Ok(net::recvmsg(self, into, &mut RecvAncillaryBuffer::default(), RecvFlags::empty())?.bytes)
    }

    /// Writes as much as fits.
    #[inline]
    pub fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(match slices {
            [bytes] => net::send(self, bytes, SendFlags::NOSIGNAL),
            _ => {
                net::sendmsg(self, slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)
            }
        }?)
    }

    /// Writes a message that is short enough to fit an empty socket, and `tickets` with it.
    pub fn write_short(&self, bytes: &[u8], tickets: &[&Ticket]) -> io::Result<()> {
        let files: Vec<_> = tickets.iter().map(|ticket| ticket.0.as_fd()).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_TICKETS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(files.is_empty() || control.push(SendAncillaryMessage::ScmRights(&files)));
        let written =
            net::sendmsg(self, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
        if written == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    fn read_with(&self, into: &mut [u8], tickets: &mut Vec<Ticket>) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_TICKETS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let got = net::recvmsg(
            self,
            &mut [IoSliceMut::new(into)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                tickets.extend(files.take(MAX_TICKETS - tickets.len()).map(Ticket));
            }
        }
        // The kernel drops descriptors that this process has no room for.
        if got.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        Ok(got.bytes)
    }

    /// Whether the other end is still open. For a local socket, its process then still lives.
    pub fn is_open(&self) -> bool {
        let mut sources = [PollFd::new(self, PollFlags::RDHUP)];
        rustix::io::retry_on_intr(|| poll(&mut sources, Some(&Timespec::default()))) == Ok(0)
    }

    /// Of a local socket's peer: whether it is this user's, and its process if that can be seen
    /// from this PID namespace.
    pub fn neighbour(&self) -> io::Result<(bool, Option<Process>)> {
        // SAFETY: this option gives a `ucred`, for which any bytes are valid.
        let peer: libc::ucred = unsafe { self.option(libc::SOL_SOCKET, libc::SO_PEERCRED) }?;
        let is_same_user = peer.uid == rustix::process::geteuid().as_raw();
        Ok((is_same_user, (peer.pid != 0).then_some(Process(peer.pid))))
    }

    /// Whether the peer's kernel has acknowledged all that was written.
    pub fn is_drained(&self) -> Option<bool> {
        let mut unacknowledged = 0i32;
        // SAFETY: this request writes one int.
        unsafe { libc::ioctl(self.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged) };
        Some(unacknowledged == 0)
    }

    /// Whether the path has been down for `patience`. Ask a few times a second.
    ///
    /// `TCP_USER_TIMEOUT` would also end a connection to a stopped peer whose window is full. This
    /// kernel probes such a window only minutes apart, but the peer's, which has nothing to send,
    /// goes on with its keep-alive probes. It must have been tuned with no more patience.
    pub fn is_unanswered(&self, patience: Duration) -> bool {
        // SAFETY: this option gives a `tcp_info`, for which any bytes are valid.
        let info = unsafe { self.option::<libc::tcp_info>(libc::IPPROTO_TCP, libc::TCP_INFO) };
        let Ok(info) = info else { return false };
        let is_blocked = info.tcpi_unacked == 0 && info.tcpi_notsent_bytes > 0;
        let silence = Silence::measure(&mut self.1.lock(), info.tcpi_segs_in);
        (is_blocked && silence >= probe_interval(patience) * (PROBES + 1))
            || (info.tcpi_retransmits.max(info.tcpi_probes) >= 2
                && Duration::from_millis(info.tcpi_last_ack_recv.into()) >= patience)
    }

    /// # Safety
    /// Any bytes are a valid `T`.
    unsafe fn option<T>(&self, level: i32, name: i32) -> io::Result<T> {
        // SAFETY: zeros are a valid `T`, and the kernel writes at most `len` bytes.
        unsafe {
            let (mut value, mut len) = (mem::zeroed::<T>(), size_of::<T>() as u32);
            match libc::getsockopt(
                self.as_raw_fd(),
                level,
                name,
                (&raw mut value).cast(),
                &raw mut len,
            ) {
                0 => Ok(value),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        fork::withhold(|withheld| {
            withheld.remove(&self.as_raw_fd());
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        });
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// A socket while the service thread waits on it.
#[derive(Debug)]
pub struct Attended(AsyncFd<Socket>);

impl Attended {
    /// Hands `socket` to the service thread, on which this is called.
    pub fn new(socket: Socket) -> io::Result<Self> {
        // SAFETY: a socket owns its descriptor, and keeps it.
        Ok(Self(unsafe { AsyncFd::register(socket) }?))
    }

    /// Connects to `place`.
    pub async fn connect(place: &Place) -> io::Result<Self> {
        let address = place.address()?;
        let socket = Socket::open(&address)?;
        match socket.0.connect(&address) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let attended = Self::new(socket)?;
        attended.0.writable().await?.retain_ready();
        attended.socket().0.take_error()?.map_or(Ok(attended), Err)
    }

    /// The next connection to a listening socket.
    pub async fn accept(&self) -> io::Result<Self> {
        let accept = |socket: &Socket| {
            Socket::make(|| Ok(socket.0.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?.0))
        };
        Self::new(self.0.async_io(Interest::READABLE, accept).await?)
    }

    /// Fills `into`, and returns the tickets that came with those bytes.
    pub async fn read_exact(&self, mut into: &mut [u8]) -> io::Result<Vec<Ticket>> {
        let mut tickets = Vec::new();
        while !into.is_empty() {
            let interest = Interest::READABLE | Interest::ERROR;
            match self.0.async_io(interest, |socket| socket.read_with(into, &mut tickets)).await? {
                0 => return Err(io::ErrorKind::ConnectionReset.into()),
                len => into = &mut into[len..],
            }
        }
        Ok(tickets)
    }

    /// The socket.
    pub fn socket(&self) -> &Socket {
        self.0.get_ref()
    }

    /// Takes the socket back.
    pub fn into_socket(self) -> Socket {
        self.0.into_inner()
    }
}
