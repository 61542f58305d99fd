//! The wait, at a close or an exit, for accepted messages to leave.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{domain::Domain, keeper};
use crate::protocol::PortId;

const PAUSE: Duration = Duration::from_micros(100);

impl Domain {
    /// Makes progress until closing the ports would lose no message, or the linger time is up.
    pub(super) fn linger(&self, ports: &[PortId]) {
        let start = Instant::now();
        let is_lingering = || {
            let state = &mut *self.state.visit();
            state.sessions.links.poll_sockets(&mut state.sessions.engine);
            let moved = state.sessions.progress();
            state.wake_sleepers();
            let is_lingering = ports.iter().any(|&port| state.sessions.is_lingering(port));
            (is_lingering || state.sessions.datagrams.has_unsent()).then_some(moved)
        };
        while let Some(moved) = is_lingering() {
            if start.elapsed() > self.settings.linger {
                return tracing::error!(
                    "closing with messages unsent: a peer took none for FI_WEFT_LINGER ({:?})",
                    self.settings.linger
                );
            }
            if !moved {
                thread::sleep(PAUSE);
            }
        }
    }
}

/// Lets the messages that open endpoints have accepted leave, before the process exits.
///
/// The calling thread only waits, for a bounded time: it may be in any state, even inside weft.
pub fn finish_all() {
    let domains = keeper::try_kept().unwrap_or_default();
    let Some(limit) = domains.iter().map(|domain| domain.settings.linger).max() else { return };
    let finishing = thread::Builder::new().spawn(move || {
        for domain in domains {
            let ports: Vec<_> =
                domain.state.visit().objects().endpoints.iter_mut().map(|(port, _)| port).collect();
            domain.linger(&ports);
        }
    });
    let start = Instant::now();
    while finishing.as_ref().is_ok_and(|thread| !thread.is_finished()) && start.elapsed() < limit {
        thread::sleep(PAUSE);
    }
}
