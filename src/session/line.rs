//! A connection while the service thread sets it up.

use std::{io, net::SocketAddr};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::handshake::{Failure, Identity};
use crate::{
    base::settings::Settings,
    os::{
        process::Process,
        shared::Ticket,
        socket::{Attended, Socket},
    },
};

/// What is at the other end.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    /// A process on this host, which this one may be able to name.
    Local(Option<Process>),
    /// A TCP address.
    Network(SocketAddr),
}

/// Carries messages of fixed sizes.
#[derive(Debug)]
pub struct Line {
    attended: Attended,
    pub reach: Reach,
}

impl Line {
    /// Takes a new connection. Another user's local socket counts only with an `auth_key`.
    pub fn new(attended: Attended, own: &Identity, settings: &Settings) -> Result<Self, Failure> {
        let socket = attended.socket();
        let reach = if socket.address().is_some() {
            // The other half of the timeout is for trying to connect again.
            socket.tune(settings.tos, settings.timeout / 2)?;
            Reach::Network(
                socket.peer_address().ok_or(io::Error::from(io::ErrorKind::ConnectionReset))?,
            )
        } else {
            let (is_same_user, process) = socket.neighbour()?;
            if !is_same_user && own.auth_key.is_none() {
                return Err(Failure::NoTransport);
            }
            Reach::Local(process.filter(|_| is_same_user))
        };
        Ok(Self { attended, reach })
    }

    pub fn send(
        &self,
        message: &(impl IntoBytes + Immutable),
        tickets: &[&Ticket],
    ) -> io::Result<()> {
        self.attended.socket().write_short(message.as_bytes(), tickets)
    }

    pub async fn receive<T: FromBytes + IntoBytes>(&self) -> io::Result<T> {
        Ok(self.receive_with_tickets().await?.0)
    }

    pub async fn receive_with_tickets<T: FromBytes + IntoBytes>(
        &self,
    ) -> io::Result<(T, Vec<Ticket>)> {
        let mut message = T::new_zeroed();
        let tickets = self.attended.read_exact(message.as_mut_bytes()).await?;
        Ok((message, tickets))
    }

    pub fn into_socket(self) -> Socket {
        self.attended.into_socket()
    }
}
