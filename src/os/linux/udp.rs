//! UDP sockets that move many datagrams in one system call.

use std::{
    ffi::c_int,
    io, mem,
    net::{IpAddr, SocketAddr, SocketAddrV4, SocketAddrV6},
    os::fd::AsRawFd,
    ptr,
};

use libc::{SO_MEMINFO, UDP_GRO, UDP_SEGMENT};
use socket2::{SockAddr, Socket};

use crate::os::{Arrival, span::Span};

/// The setting that limits a receive buffer, for messages.
pub const BUFFER_LIMIT: &str = "net.core.rmem_max";

fn set_option(socket: &Socket, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let (value, len) = ((&raw const value).cast(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the call reads one integer.
    count(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, len) }).map(drop)
}

fn count(status: c_int) -> io::Result<usize> {
    usize::try_from(status).map_err(|_| io::Error::last_os_error())
}

/// Whether the kernel can cut one send into a train of equal datagrams (GSO).
pub fn sends_trains(socket: &Socket) -> bool {
    set_option(socket, libc::SOL_UDP, UDP_SEGMENT, 0).is_ok()
}

/// Whether `error` may mean only that a route cannot take a train of that segment size.
pub fn refuses_train(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EMSGSIZE | libc::EIO))
}

/// Has the kernel hand over trains whole (GRO).
pub fn receive_trains(socket: &Socket) -> io::Result<()> {
    set_option(socket, libc::SOL_UDP, UDP_GRO, 1)
}

/// Keeps out the traffic of groups that only other sockets have joined.
pub fn ignore_other_groups(socket: &Socket, address: IpAddr) -> io::Result<()> {
    match address {
        IpAddr::V4(_) => socket.set_multicast_all_v4(false),
        IpAddr::V6(_) => socket.set_multicast_all_v6(false),
    }
}

/// Sets the traffic class of a socket at `address`.
pub fn set_class(socket: &Socket, address: IpAddr, class: u8) -> io::Result<()> {
    if address.is_ipv4() {
        socket.set_tos_v4(class.into())
    } else {
        socket.set_tclass_v6(class.into())
    }
}

/// What to bind to for the traffic of `group` alone.
pub fn group_binding(group: SocketAddr) -> SocketAddr {
    group
}

/// Asks for a receive buffer of `bytes`, and tells how many were granted.
pub fn grow_receive_buffer(socket: &Socket, bytes: usize) -> io::Result<usize> {
    // With CAP_NET_ADMIN the system's limit does not apply.
    set_option(socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, bytes as c_int)
        .or_else(|_| socket.set_recv_buffer_size(bytes))?;
    // The kernel doubles the number, to cover its own records.
    Ok(socket.recv_buffer_size()? / 2)
}

/// How often the kernel has dropped something meant for `socket`. The count wraps.
pub fn drops(socket: &Socket) -> u32 {
    memory_count(socket, libc::SK_MEMINFO_DROPS)
}

/// One of the `SK_MEMINFO_*` counts of any socket.
pub(super) fn memory_count(socket: &impl AsRawFd, which: c_int) -> u32 {
    let mut counts = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut len = size_of_val(&counts) as libc::socklen_t;
    let (name, to) = (SO_MEMINFO, counts.as_mut_ptr().cast());
    // SAFETY: the call fills at most `len` bytes.
    unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, to, &raw mut len) };
    counts[which as usize]
}

/// A control message whose value is a segment size: an `int` from the kernel, a `u16` to it.
#[repr(C)]
struct SegmentSize {
    header: libc::cmsghdr,
    value: [u8; size_of::<c_int>()],
}

/// What a message header points to, besides its spans.
struct Envelope {
    name: libc::sockaddr_in6,
    control: SegmentSize,
}

/// The messages of one system call.
#[derive(Default)]
pub struct Batch {
    headers: Vec<libc::mmsghdr>,
    envelopes: Vec<Envelope>,
    spans: Vec<Span>,
    /// Where the spans of the message being built start.
    first_span: usize,
}

// SAFETY: the pointers in the headers are set afresh for each call, and used only within it.
unsafe impl Send for Batch {}

impl Batch {
    /// Forgets all messages.
    #[inline]
    pub fn clear(&mut self) {
        self.headers.clear();
        self.envelopes.clear();
        self.spans.clear();
        self.first_span = 0;
    }

    /// Adds bytes to the message being built.
    #[inline]
    pub fn add(&mut self, span: Span) {
        match self.spans[self.first_span..].last_mut() {
            Some(last) if last.start.wrapping_add(last.len) == span.start => last.len += span.len,
            _ => self.spans.push(span),
        }
    }

    /// Ends a message that is to be received.
    #[inline]
    pub fn end_incoming(&mut self) {
        self.end(size_of::<libc::sockaddr_in6>() as libc::socklen_t, size_of::<SegmentSize>());
    }

    /// Ends a message for `to`: one datagram, or a train cut at every `segment` bytes.
    #[inline]
    pub fn end_outgoing(&mut self, to: SocketAddr, segment: Option<u16>) {
        let to = SockAddr::from(to);
        let envelope = self.end(to.len(), segment.map_or(0, |_| size_of::<SegmentSize>()));
        // SAFETY: a `SockAddr` has initialised room for an address of any family.
        envelope.name = unsafe { to.as_ptr().cast::<libc::sockaddr_in6>().read() };
        let SegmentSize { header, value } = &mut envelope.control;
        header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
        (header.cmsg_level, header.cmsg_type) = (libc::SOL_UDP, UDP_SEGMENT);
        value[..2].copy_from_slice(&segment.unwrap_or(0).to_ne_bytes());
    }

    #[inline]
    fn end(&mut self, name_len: libc::socklen_t, control_len: usize) -> &mut Envelope {
        // SAFETY: both are plain C data, for which zeros are valid.
        let (mut header, envelope): (libc::mmsghdr, Envelope) = unsafe { mem::zeroed() };
        header.msg_hdr.msg_namelen = name_len;
        header.msg_hdr.msg_controllen = control_len as _;
        header.msg_hdr.msg_iovlen = (self.spans.len() - self.first_span) as _;
        self.first_span = self.spans.len();
        self.headers.push(header);
        self.envelopes.push_mut(envelope)
    }

    /// Points the headers at their parts, now that the vectors have stopped growing.
    fn link(&mut self) -> (*mut libc::mmsghdr, u32) {
        let mut spans = self.spans.as_mut_ptr();
        for (header, envelope) in self.headers.iter_mut().zip(&mut self.envelopes) {
            let header = &mut header.msg_hdr;
            header.msg_name = (&raw mut envelope.name).cast();
            header.msg_control = (&raw mut envelope.control).cast();
            header.msg_iov = spans.cast();
            spans = spans.wrapping_add(header.msg_iovlen as _);
        }
        (self.headers.as_mut_ptr(), self.headers.len() as u32)
    }

    /// Sends messages from the first on, and tells how many. An error is the first one's.
    ///
    /// # Safety
    /// The spans are readable.
    pub unsafe fn send(&mut self, socket: &Socket) -> io::Result<usize> {
        let (headers, len) = self.link();
        // SAFETY: the headers point into `self`, and the caller vouches for the spans.
        count(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers, len, 0) })
    }

    /// Fills messages from the first on, and tells how many. An error is the first one's.
    ///
    /// # Safety
    /// The spans are writable.
    pub unsafe fn receive(&mut self, socket: &Socket) -> io::Result<usize> {
        let ((headers, len), flags) = (self.link(), libc::MSG_TRUNC as _);
        // SAFETY: the headers point into `self`, and the caller vouches for the spans.
        count(unsafe { libc::recvmmsg(socket.as_raw_fd(), headers, len, flags, ptr::null_mut()) })
    }

    /// What [`Self::receive`] put in message `index`.
    #[inline]
    pub fn arrival(&self, index: usize) -> Arrival {
        let Envelope { name, control } = &self.envelopes[index];
        let len = self.headers[index].msg_len as usize;
        let is_train = control.header.cmsg_type == UDP_GRO;
        let segment = if is_train { c_int::from_ne_bytes(control.value) as usize } else { len };
        let port = u16::from_be(name.sin6_port);
        let from = if c_int::from(name.sin6_family) == libc::AF_INET {
            // An IPv4 address lies where IPv6 has its flow label.
            SocketAddrV4::new(name.sin6_flowinfo.to_ne_bytes().into(), port).into()
        } else {
            SocketAddrV6::new(name.sin6_addr.s6_addr.into(), port, 0, name.sin6_scope_id).into()
        };
        Arrival { from, len, segment }
    }
}
