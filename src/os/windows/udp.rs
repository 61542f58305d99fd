//! UDP sockets. Windows has no call for a batch, so each datagram takes its own.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    net::{IpAddr, SocketAddr},
    ops::Range,
    ptr, slice,
};

use socket2::Socket;

use crate::os::{Arrival, span::Span};

/// What limits a receive buffer, for messages.
pub const BUFFER_LIMIT: &str = "the system's limit";

/// Never, here.
pub fn sends_trains(_: &Socket) -> bool {
    false
}

/// Never, as no train is sent.
pub fn refuses_train(_: &io::Error) -> bool {
    false
}

/// Fails.
pub fn receive_trains(_: &Socket) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A socket hears only its own groups already.
pub fn ignore_other_groups(_: &Socket, _: IpAddr) -> io::Result<()> {
    Ok(())
}

/// Windows leaves the traffic class to its QoS policies.
pub fn set_class(_: &Socket, _: IpAddr, _: u8) -> io::Result<()> {
    Ok(())
}

/// What to bind to for the traffic of `group`: Windows takes no multicast address.
pub fn group_binding(group: SocketAddr) -> SocketAddr {
    (crate::os::interfaces::any_like(group.ip()), group.port()).into()
}

/// Asks for a receive buffer of `bytes`, and tells how many were granted.
pub fn grow_receive_buffer(socket: &Socket, bytes: usize) -> io::Result<usize> {
    socket.set_recv_buffer_size(bytes).and_then(|()| socket.recv_buffer_size())
}

/// Windows keeps no count for a socket.
pub fn drops(_: &Socket) -> u32 {
    0
}

/// Messages to send or to fill.
#[derive(Default)]
pub struct Batch {
    spans: Vec<Span>,
    /// Each one's spans, and its destination.
    messages: Vec<(Range<usize>, Option<SocketAddr>)>,
    arrivals: Vec<Arrival>,
}

impl Batch {
    /// Forgets all messages.
    pub fn clear(&mut self) {
        self.spans.clear();
        self.messages.clear();
        self.arrivals.clear();
    }

    /// Adds bytes to the message being built.
    pub fn add(&mut self, span: Span) {
        self.spans.extend((span.len > 0).then_some(span));
    }

    /// Ends a message that is to be received.
    pub fn end_incoming(&mut self) {
        self.end(None);
    }

    /// Ends a datagram for `to`.
    pub fn end_outgoing(&mut self, to: SocketAddr, _segment: Option<u16>) {
        self.end(Some(to));
    }

    fn end(&mut self, to: Option<SocketAddr>) {
        let start = self.messages.last().map_or(0, |(spans, _)| spans.end);
        self.messages.push((start..self.spans.len(), to));
    }

    /// Sends messages from the first on, and tells how many. An error is the first one's.
    ///
    /// # Safety
    /// The spans are readable.
    pub unsafe fn send(&mut self, socket: &Socket) -> io::Result<usize> {
        until_error(&self.messages, |(spans, to)| {
            // SAFETY: the spans are readable during this call, and none is empty or null.
            let bytes = |span: &Span| unsafe { slice::from_raw_parts(span.start, span.len) };
            let mut slices: Vec<_> =
                self.spans[spans.clone()].iter().map(bytes).map(IoSlice::new).collect();
            // Even an empty datagram needs a buffer.
            slices.push(IoSlice::new(&[]));
            socket.send_to_vectored(&slices, &to.expect("it is outgoing").into()).map(drop)
        })
    }

    /// Fills messages from the first on, and tells how many. An error is the first one's.
    ///
    /// # Safety
    /// The spans are writable.
    pub unsafe fn receive(&mut self, socket: &Socket) -> io::Result<usize> {
        // A datagram that is cut does not tell its length, so each is read whole and copied.
        let mut whole = [MaybeUninit::uninit(); 1 << 16];
        until_error(&self.messages, |(spans, _)| {
            let (len, from) = loop {
                match socket.recv_from(&mut whole) {
                    // That only says that an earlier datagram found no receiver.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
                    outcome => break outcome?,
                }
            };
            let mut rest = &whole[..len];
            for span in &self.spans[spans.clone()] {
                let (part, later) = rest.split_at(span.len.min(rest.len()));
                // SAFETY: the span is writable, and is no shorter than the part.
                unsafe { ptr::copy_nonoverlapping(part.as_ptr().cast(), span.start, part.len()) };
                rest = later;
            }
            let from = from.as_socket().expect("it is an IP socket");
            self.arrivals.push(Arrival { from, len, segment: len });
            Ok(())
        })
    }

    /// What [`Self::receive`] put in message `index`.
    pub fn arrival(&self, index: usize) -> Arrival {
        self.arrivals[index]
    }
}

/// Calls `step` for each item until one fails, which is an error only for the first.
fn until_error<T>(items: &[T], mut step: impl FnMut(&T) -> io::Result<()>) -> io::Result<usize> {
    items.first().map_or(Ok(()), &mut step)?;
    Ok(1 + items.iter().skip(1).take_while(|item| step(item).is_ok()).count())
}
