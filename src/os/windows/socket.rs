//! Non-blocking stream sockets: TCP, and local ones that can pass shared memory.
//!
//! A local socket is TCP over loopback, with a [`Card`] at each end to say whose it is.

use std::{
    future,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    net::{Ipv4Addr, SocketAddr},
    os::windows::io::{AsRawSocket, RawHandle},
    time::Duration,
};

use socket2::{Domain, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use windows_sys::Win32::Networking::WinSock::{
    IPPROTO_TCP, POLLERR, POLLHUP, POLLRDNORM, SO_EXCLUSIVEADDRUSE, SOCKET, SOL_SOCKET, TCP_MAXRT,
    WSAPOLLFD, setsockopt,
};
use zerocopy::IntoBytes;

use super::{
    card::Card,
    handles::{check, own},
    neighbour::Neighbour,
    poll::{Source, Watched, poll},
    process::Process,
    shared::Ticket,
};
pub use crate::os::place::Place;

/// What comes before each short message on a local socket: the receiver's handles, or zeros.
type Handles = [usize; 2];

#[derive(Debug)]
struct Local {
    _card: Option<Card>,
    /// `None` for a listener, and for a caller that is not this user's.
    peer: Option<Neighbour>,
}

fn caller_name(port: u16) -> String {
    format!("weft/caller/{port}")
}

/// A socket that never blocks, and is not inherited.
#[derive(Debug)]
pub struct Socket {
    /// Declared first, so that a card never names a port that another has taken.
    local: Option<Local>,
    raw: socket2::Socket,
}

impl Socket {
    fn open(family: SocketAddr) -> io::Result<Self> {
        let raw = socket2::Socket::new(Domain::for_address(family), Type::STREAM, None)?;
        raw.set_nonblocking(true)?;
        Ok(Self { local: None, raw })
    }

    fn twin(&self) -> io::Result<socket2::Socket> {
        self.raw.try_clone().and_then(|twin| twin.set_nonblocking(true).map(|()| twin))
    }

    fn bound(address: SocketAddr) -> io::Result<Self> {
        let socket = Self::open(address)?;
        if address.is_ipv6() {
            socket.raw.set_only_v6(false)?;
        }
        socket.set_option(SOL_SOCKET, SO_EXCLUSIVEADDRUSE, 1)?;
        socket.raw.bind(&address.into()).map_err(|error| match error.kind() {
            // That is what a port gives which another holds exclusively.
            io::ErrorKind::PermissionDenied => io::ErrorKind::AddrInUse.into(),
            _ => error,
        })?;
        Ok(socket)
    }

    /// A loopback port, published under the name that `name` gives for its number. It is
    /// for calling the process `peer`, or else listens.
    fn published(name: impl FnOnce(u16) -> String, peer: Option<u32>) -> io::Result<Self> {
        let mut socket = Self::bound((Ipv4Addr::LOCALHOST, 0).into())?;
        let port = socket.address().ok_or(io::ErrorKind::AddrNotAvailable)?.port();
        socket.raw.set_tcp_nodelay(true)?;
        let peer = match peer {
            Some(id) => Some(Neighbour::open(id, &socket.raw).map_err(|error| {
                if super::is_shortage(&error) {
                    error
                } else {
                    io::ErrorKind::ConnectionRefused.into()
                }
            })?),
            None => socket.raw.listen(i32::MAX).map(|()| None)?,
        };
        socket.local = Some(Local { _card: Some(Card::publish(&name(port), port)?), peer });
        Ok(socket)
    }

    /// Listens at `place`.
    pub fn listen(place: &Place) -> io::Result<Self> {
        match place {
            Place::Local(name) => Self::published(|_| name.clone(), None),
            Place::Network(address) => Self::bound(*address)
                .and_then(|socket| socket.raw.listen(i32::MAX).map(|()| socket)),
        }
    }

    /// This end's TCP address.
    pub fn address(&self) -> Option<SocketAddr> {
        self.raw.local_addr().ok()?.as_socket().filter(|_| self.local.is_none())
    }

    /// The other end's TCP address.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        self.raw.peer_addr().ok()?.as_socket().filter(|_| self.local.is_none())
    }

    /// Sets a TCP connection up for messages. The kernel ends it when the path to the peer has
    /// been down for about `patience`. Windows takes the traffic class from its QoS policy alone.
    pub fn tune(&self, _tos: Option<u8>, patience: Duration) -> io::Result<()> {
        const PROBES: u32 = 10;
        let interval = (patience / (PROBES + 1)).max(Duration::from_secs(1));
        self.raw
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
        // Wine lacks this option.
        _ = self.set_option(IPPROTO_TCP, TCP_MAXRT, patience.as_secs().clamp(1, 0x7fff) as u32);
        self.raw.set_tcp_nodelay(true)
    }

    /// Bounds what a tenant's socket sends after its turn, since Windows does not tell how much.
    pub fn keep_queue_short(&self) -> io::Result<()> {
        self.raw.set_send_buffer_size(128 << 10)
    }

    fn set_option(&self, level: i32, name: i32, value: u32) -> io::Result<()> {
        let socket = self.raw.as_raw_socket() as SOCKET;
        // SAFETY: the socket is open, and the call reads the value's four bytes.
        check(
            (unsafe { setsockopt(socket, level, name, (&raw const value).cast(), 4) } == 0).into(),
        )
    }

    /// Reads what has arrived. 0 means that the peer has closed, or has died on this host.
    #[inline]
    pub fn read(&self, into: &mut [u8]) -> io::Result<usize> {
        // Asked first, so that what it wrote before it died is still read.
        let is_dead = self.is_peer_dead();
        match (&self.raw).read(into) {
            Err(error) if is_dead && error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            outcome => outcome,
        }
    }

    /// As [`Self::read`], from TCP into several pieces.
    pub fn read_vectored(&self, into: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        (&self.raw).read_vectored(into)
    }

    /// Writes as much as fits.
    #[inline]
    pub fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        (&self.raw).write_vectored(slices)
    }

    /// Writes a message that is short enough to fit an empty socket, and `tickets` with it.
    /// The peer reads it with one [`Attended::read_exact`].
    pub fn write_short(&self, bytes: &[u8], tickets: &[&Ticket]) -> io::Result<()> {
        let mut handles = Handles::default();
        for (index, ticket) in tickets.iter().enumerate() {
            let peer = self.peer().ok_or(io::ErrorKind::PermissionDenied)?;
            handles[index] = peer.give(ticket)? as usize;
        }
        let prefix = if self.local.is_some() { handles.as_bytes() } else { &[] };
        let written = self.write(&[prefix, bytes].map(IoSlice::new))?;
        if written == prefix.len() + bytes.len() {
            Ok(())
        } else {
            Err(io::ErrorKind::WriteZero.into())
        }
    }

    #[inline]
    fn peer(&self) -> Option<&Neighbour> {
        self.local.as_ref()?.peer.as_ref()
    }

    #[inline]
    fn is_peer_dead(&self) -> bool {
        self.peer().is_some_and(Neighbour::is_dead)
    }

    /// Whether the other end is still open. For a local socket, its process then still lives.
    pub fn is_open(&self) -> bool {
        let fd = self.raw.as_raw_socket() as SOCKET;
        let mut sockets = [WSAPOLLFD { fd, events: POLLRDNORM, revents: 0 }];
        poll(&mut sockets, Some(Duration::ZERO));
        sockets[0].revents & (POLLHUP | POLLERR) == 0 && !self.is_peer_dead()
    }

    /// Of a local socket's peer: that it is this user's, and its process. Fails for anyone else.
    pub fn neighbour(&self) -> io::Result<(bool, Option<Process>)> {
        Ok((true, Some(self.peer().ok_or(io::ErrorKind::PermissionDenied)?.process())))
    }

    /// `None`: only the peer can say whether closing would lose what was written. Windows resets
    /// the connection if more arrives or the process ends, and a reset drops what is unread too.
    pub fn is_drained(&self) -> Option<bool> {
        None
    }

    /// Whether the peer has been silent for too long. Windows ends such a connection by itself.
    pub fn is_unanswered(&self, _patience: Duration) -> bool {
        false
    }
}

impl Source for Socket {
    fn watched(&self) -> Watched {
        self.peer().map_or_else(|| self.raw.watched(), Source::watched)
    }
}

/// The service thread's own handle to a socket.
#[derive(Debug)]
enum Twin {
    Listener(TcpListener),
    Stream(TcpStream),
}

/// A socket while the service thread waits on it.
#[derive(Debug)]
pub struct Attended {
    twin: Twin,
    socket: Socket,
}

impl Attended {
    /// Hands a listening `socket` to the service thread, on which this is called.
    pub fn new(socket: Socket) -> io::Result<Self> {
        Ok(Self { twin: Twin::Listener(TcpListener::from_std(socket.twin()?.into())?), socket })
    }

    /// Connects to `place`.
    pub async fn connect(place: &Place) -> io::Result<Self> {
        let (socket, address) = match place {
            Place::Network(address) => (Socket::open(*address)?, *address),
            Place::Local(name) => {
                let (id, port) = Card::read(name).ok_or(io::ErrorKind::ConnectionRefused)?;
                (Socket::published(caller_name, Some(id))?, (Ipv4Addr::LOCALHOST, port).into())
            }
        };
        let stream = TcpSocket::from_std_stream(socket.twin()?.into()).connect(address).await?;
        Ok(Self { twin: Twin::Stream(stream), socket })
    }

    /// The next connection to a listening socket.
    pub async fn accept(&self) -> io::Result<Self> {
        let Twin::Listener(listener) = &self.twin else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let (stream, from) = listener.accept().await?;
        let raw = socket2::SockRef::from(&stream).try_clone()?;
        raw.set_nonblocking(true)?;
        let local = self.socket.local.is_some().then(|| {
            _ = stream.set_nodelay(true);
            let card =
                Card::read(&caller_name(from.port())).filter(|_| from.ip() == Ipv4Addr::LOCALHOST);
            Local { _card: None, peer: card.and_then(|(id, _)| Neighbour::open(id, &raw).ok()) }
        });
        Ok(Self { twin: Twin::Stream(stream), socket: Socket { local, raw } })
    }

    /// Fills `into`, and returns the tickets that came with those bytes.
    pub async fn read_exact(&self, into: &mut [u8]) -> io::Result<Vec<Ticket>> {
        let mut handles = Handles::default();
        if self.socket.peer().is_some() {
            self.fill(handles.as_mut_bytes()).await?;
        }
        // SAFETY: the peer made them for this process. It could as well write to its memory.
        let ticket = |&handle| unsafe { own(handle as RawHandle) }.ok().map(Ticket);
        let tickets = handles.iter().filter_map(ticket).collect();
        self.fill(into).await.map(|()| tickets)
    }

    async fn fill(&self, mut into: &mut [u8]) -> io::Result<()> {
        let Twin::Stream(stream) = &self.twin else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        while !into.is_empty() {
            let read = tokio::select! {
                ready = stream.readable() => ready.and_then(|()| stream.try_read(into)),
                () = self.until_peer_dies() => self.socket.read(into),
            };
            match read {
                Ok(0) => return Err(io::ErrorKind::ConnectionReset.into()),
                Ok(len) => into = &mut into[len..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn until_peer_dies(&self) {
        match self.socket.peer() {
            Some(peer) => peer.until_dead().await,
            None => future::pending().await,
        }
    }

    /// The socket.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Takes the socket back.
    pub fn into_socket(self) -> Socket {
        self.socket
    }
}
