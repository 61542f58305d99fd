//! Finds the way to a name: on this host if it is there, or else by the first address that answers.

use std::{
    io::{
        self,
        ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset},
    },
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Key, Name,
    handshake::{self, Acquaintance, Failure, Identity},
    line::Line,
};
use crate::{
    base::{settings::Settings, stats::Transport},
    os::{
        interfaces,
        socket::{Attended, Place},
    },
};

/// How long an address has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(200);
/// After this, the wait for a peer that has taken the connection is logged.
const LONG_WAIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// One caller's way to one name.
#[derive(Debug)]
pub struct Dialer {
    own: Arc<Identity>,
    settings: Arc<Settings>,
    name: Name,
    local: Vec<Place>,
    network: Vec<SocketAddr>,
    /// What is left of the time that the path may be down.
    patience: Duration,
    pause: Duration,
}

impl Dialer {
    /// For a first contact, or for going on with a session that last ran to `known`.
    pub fn new(
        own: Arc<Identity>,
        settings: Arc<Settings>,
        name: Name,
        known: Option<SocketAddr>,
    ) -> Self {
        let mut network =
            if settings.transports.allows_network() { name.places() } else { Vec::new() };
        let is_known =
            |place: &SocketAddr| known.is_some_and(|known| known.ip().to_canonical() == place.ip());
        if network.iter().any(is_known) {
            network.retain(is_known);
        }
        let mut keys = vec![name.key()];
        if let Name::Socket(address) = name
            && interfaces::is_local(address.ip())
        {
            keys.push(Key::Socket((interfaces::any_like(address.ip()), address.port()).into()));
        }
        keys.retain(|_| settings.transports.allows(Transport::Shm) && known.is_none());
        let local = keys.iter().map(|key| Place::Local(key.local_name())).collect();
        let patience = if known.is_some() { settings.timeout / 2 } else { settings.timeout };
        Self { own, settings, name, local, network, patience, pause: Duration::ZERO }
    }

    /// Connects and shakes hands. A peer that takes the connection may be slow for any time.
    pub async fn dial(&mut self) -> Result<(Line, Acquaintance), Failure> {
        loop {
            let start = Instant::now();
            let failure = match self.try_once().await {
                Err(failure) => failure,
                connected => return connected,
            };
            // Only the network's silence counts in full. The rest may have been this process's own.
            let has_timed_out = matches!(&failure, Failure::Io(error) if !matches!(error.kind(), ConnectionReset | ConnectionAborted | BrokenPipe));
            self.patience = self.patience.saturating_sub(if has_timed_out {
                start.elapsed()
            } else {
                Duration::ZERO
            });
            self.back_off(failure).await?;
        }
    }

    /// Pauses before another try, or gives `failure` back if there is to be none.
    pub async fn back_off(&mut self, failure: Failure) -> Result<(), Failure> {
        if !failure.is_transient() || self.patience.is_zero() {
            return Err(failure);
        }
        self.pause = (self.pause * 2).clamp(Duration::from_millis(2), LONGEST_PAUSE);
        self.patience = self.patience.saturating_sub(self.pause);
        sleep(self.pause).await;
        Ok(())
    }

    async fn try_once(&self) -> Result<(Line, Acquaintance), Failure> {
        let mut failure = Failure::NoTransport;
        for place in &self.local {
            match self.attempt(place.clone()).await {
                Err(Failure::NoTransport) => {}
                // It may only be on another host.
                Err(refused @ Failure::Io(_)) if !refused.is_transient() => {
                    if self.name.places().iter().all(|place| interfaces::is_local(place.ip())) {
                        failure = refused;
                    }
                }
                other => return other,
            }
        }

        let (mut attempts, mut places) = (JoinSet::new(), self.network.iter());
        loop {
            places.next().map(|&place| attempts.spawn(self.attempt(Place::Network(place))));
            let head_start = if places.len() > 0 { HEAD_START } else { Duration::MAX };
            match timeout(head_start, attempts.join_next()).await {
                Ok(None) => return Err(failure),
                Ok(Some(ended)) => match ended.map_err(io::Error::other)? {
                    Ok(connected) => return Ok(connected),
                    Err(other) => failure = std::cmp::max_by_key(failure, other, telling),
                },
                Err(_) => {}
            }
        }
    }

    fn attempt(
        &self,
        place: Place,
    ) -> impl Future<Output = Result<(Line, Acquaintance), Failure>> + use<> {
        let (own, settings, name) = (self.own.clone(), self.settings.clone(), self.name);
        let patience = self.patience.max(LONGEST_PAUSE);
        async move {
            let attended =
                timeout(patience, Attended::connect(&place)).await.map_err(io::Error::from)??;
            let line = Line::new(attended, &own, &settings)?;
            let peer = {
                let mut shaken = pin!(handshake::call(&line, &own, &name));
                match timeout(LONG_WAIT, &mut shaken).await {
                    Ok(peer) => peer,
                    Err(_) => {
                        tracing::error!(
                            "still waiting for {name} to answer; it may be stopped, or not yet enabled"
                        );
                        shaken.await
                    }
                }
            }?;
            Ok((line, peer))
        }
    }
}

/// Ranks the failures of a name's several addresses by how much each says about the peer.
fn telling(failure: &Failure) -> u8 {
    match failure {
        Failure::NoTransport | Failure::NoRdma(_) => 0,
        Failure::Stranger => 1,
        Failure::Io(_) => 2 + u8::from(failure.is_transient()),
        Failure::Version(_) | Failure::Denied | Failure::Over => 4,
    }
}
