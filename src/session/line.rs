//! A connection while the service thread sets it up.

use std::{io, net::SocketAddr, time::Duration};

use tokio::time::sleep;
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

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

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
    /// How long packets may go unanswered.
    pub patience: Duration,
    tos: Option<u8>,
}

impl Line {
    /// Takes a new connection. Another user's local socket counts only with an `auth_key`.
    pub fn new(attended: Attended, own: &Identity, settings: &Settings) -> Result<Self, Failure> {
        // The other half of the timeout is for trying to connect again.
        let (socket, patience) = (attended.socket(), settings.timeout / 2);
        let reach = if socket.address().is_some() {
            socket.tune(settings.tos, patience)?;
            #[cfg(windows)]
            if crate::share::Share::is_wanted(settings) {
                socket.keep_queue_short()?;
            }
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
        Ok(Self { attended, reach, patience, tos: settings.tos })
    }

    /// Sends keep-alive probes often enough for a peer that has this much patience. While this
    /// side's window is full, they are how the peer knows that the path is up.
    pub fn reassure(&self, patience: Duration) -> io::Result<()> {
        match self.reach {
            Reach::Network(_) if patience < self.patience => {
                self.attended.socket().tune(self.tos, patience)
            }
            _ => Ok(()),
        }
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
        let tickets = tokio::select! {
            biased;
            tickets = self.attended.read_exact(message.as_mut_bytes()) => tickets?,
            () = self.until_cut() => return Err(io::ErrorKind::TimedOut.into()),
        };
        Ok((message, tickets))
    }

    /// With bytes in flight there is no keep-alive, and the kernel would try for a quarter of an hour.
    async fn until_cut(&self) {
        let Reach::Network(_) = self.reach else { return std::future::pending().await };
        loop {
            sleep(CHECK_INTERVAL).await;
            if self.attended.socket().is_unanswered(self.patience) {
                return;
            }
        }
    }

    pub fn into_socket(self) -> Socket {
        self.attended.into_socket()
    }
}
