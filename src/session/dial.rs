//! Finds the way to a name: on this host if it is there, or else by the first address that answers.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::SetOnce,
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
/// How long the other addresses have to connect once another host has refused.
const LAST_CHANCE: Duration = Duration::from_secs(3);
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
            if is_silence(&failure) {
                self.patience = self.patience.saturating_sub(start.elapsed());
            }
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
        let (mut failure, refusal) = (Failure::NoTransport, Arc::new(SetOnce::new()));
        for place in &self.local {
            match self.attempt(place.clone(), refusal.clone()).await {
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
            places
                .next()
                .map(|&place| attempts.spawn(self.attempt(Place::Network(place), refusal.clone())));
            let head_start = if places.len() > 0 { HEAD_START } else { Duration::MAX };
            match timeout(head_start, attempts.join_next()).await {
                Ok(None) if refusal.initialized() && is_silence(&failure) => {
                    return Err(io::Error::from(ErrorKind::ConnectionRefused).into());
                }
                Ok(None) => return Err(failure),
                Ok(Some(ended)) => match ended.map_err(io::Error::other)? {
                    Ok(connected) => return Ok(connected),
                    Err(other) => failure = std::cmp::max_by_key(failure, other, telling),
                },
                Err(_) => {}
            }
        }
    }

    /// Tries one place. The attempts of one round share `refusal`.
    fn attempt(
        &self,
        place: Place,
        refusal: Arc<SetOnce<()>>,
    ) -> impl Future<Output = Result<(Line, Acquaintance), Failure>> + use<> {
        let (own, settings, name) = (self.own.clone(), self.settings.clone(), self.name);
        let patience = self.patience.max(LONGEST_PAUSE);
        async move {
            let attended = connect(&place, patience, &refusal).await?;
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

/// A refusal by another host says that the peer is gone, so its addresses that lead nowhere need
/// not be waited out. One by this host says nothing: many hosts give a bridge the same address.
async fn connect(place: &Place, patience: Duration, refusal: &SetOnce<()>) -> io::Result<Attended> {
    let last_chance = async {
        refusal.wait().await;
        sleep(LAST_CHANCE).await;
    };
    let connected = tokio::select! {
        biased;
        connected = Attended::connect(place) => connected,
        _ = timeout(patience, last_chance) => Err(ErrorKind::TimedOut.into()),
    };
    if let (Err(error), Place::Network(address)) = (&connected, place)
        && error.kind() == ErrorKind::ConnectionRefused
        && !interfaces::is_local(address.ip())
    {
        let _ = refusal.set(());
    }
    connected
}

/// Whether packets got nowhere, or got no answer.
fn is_silence(failure: &Failure) -> bool {
    use ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
    matches!(failure, Failure::Io(error) if matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown))
}

/// Ranks the failures of a name's several addresses by how much each says about the peer.
fn telling(failure: &Failure) -> u8 {
    match failure {
        Failure::NoTransport | Failure::NoRdma(_) => 0,
        Failure::Stranger => 1,
        Failure::Io(_) if !failure.is_transient() => 2,
        Failure::Io(_) if is_silence(failure) => 3,
        Failure::Io(_) => 4,
        Failure::Version(_) | Failure::Denied | Failure::Over => 5,
    }
}
