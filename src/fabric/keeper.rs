//! The service thread's care for a domain whose application has stopped calling.
//!
//! At each tick the keeper sets a flag, which the next poll takes. While polls take it, the keeper
//! never touches the domain. When one tick's flag is still there at the next, it stands in: it makes
//! progress, and then sleeps until the links have news, until the application is back.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{census, domain::Domain};
use crate::{
    base::{error::Result, sys},
    protocol::PortId,
    session::{Service, Task},
};

const TICK: Duration = Duration::from_millis(20);
/// The tick while frames wait to be sent, and for automatic progress. The timer rounds it up to
/// the next millisecond.
const QUICK_TICK: Duration = Duration::from_micros(100);
const LINGER_PAUSE: Duration = Duration::from_micros(100);

/// The states of the alarm. It takes two quick ticks to get from raised to calm, so one whole
/// tick passes in which either the application polls or the keeper steps in.
const CALM: u8 = 0;
const WATCHED: u8 = 1;
const RAISED: u8 = 2;

/// The domains that have a keeper.
static KEPT: Mutex<Vec<Weak<Domain>>> = Mutex::new(Vec::new());

/// What a domain and its keeper share outside the lock.
#[derive(Default)]
pub(super) struct Watch {
    has_ticked: AtomicBool,
    alarm: AtomicU8,
    bell: Arc<Notify>,
    keeper: Mutex<Option<Task>>,
}

impl Watch {
    /// Whether the keeper has ticked since the last call.
    #[inline(always)]
    pub fn take_tick(&self) -> bool {
        self.has_ticked.load(Relaxed) && self.has_ticked.swap(false, Relaxed)
    }

    /// Has the keeper step in within a millisecond or two, unless the application polls.
    #[inline]
    pub fn raise_alarm(&self) {
        if self.alarm.load(Relaxed) != RAISED && self.alarm.swap(RAISED, Relaxed) == CALM {
            self.bell.notify_one();
        }
    }
}

impl Domain {
    /// The service, with this domain in its care.
    pub(super) fn service(self: &Arc<Self>) -> Result<Service> {
        let service = Service::get()?;
        census::serve(&service, || own_domains(&KEPT.lock()));
        self.watch.keeper.lock().get_or_insert_with(|| {
            let mut kept = KEPT.lock();
            kept.retain(|domain| domain.strong_count() > 0);
            kept.push(Arc::downgrade(self));
            service.spawn(keep(Arc::downgrade(self)))
        });
        Ok(service)
    }

    /// Makes progress for the application. If the links will now tell of any news, returns how long
    /// it may wait for that.
    fn stand_in(&self, is_automatic: bool) -> Option<Duration> {
        let mut state = self.state.visit();
        state.sessions.tend();
        let is_dozing = !state.sessions.progress() && state.doze(is_automatic);
        state.wake_sleepers();
        is_dozing.then(|| state.sessions.links.network.pause().unwrap_or(TICK))
    }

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
                thread::sleep(LINGER_PAUSE);
            }
        }
    }
}

async fn keep(domain: Weak<Domain>) {
    let Some((bell, poller, is_automatic)) = domain.upgrade().map(|domain| {
        (
            domain.watch.bell.clone(),
            domain.poller.clone(),
            domain.info.data_progress() == sys::FI_PROGRESS_AUTO,
        )
    }) else {
        return;
    };
    while let Some(domain) = domain.upgrade() {
        let watch = &domain.watch;
        let is_absent = watch.has_ticked.swap(true, Relaxed);
        let alarm = watch.alarm.update(Relaxed, Relaxed, |alarm| {
            if is_absent || alarm != RAISED { CALM } else { WATCHED }
        });
        let nap = if is_absent { domain.stand_in(is_automatic) } else { None };
        drop(domain);

        if let Some(nap) = nap {
            let news = async {
                if poller.until_ready().await.is_err() {
                    sleep(QUICK_TICK).await;
                }
            };
            tokio::select! {
                _ = timeout(nap, news) => {}
                () = bell.notified() => sleep(QUICK_TICK).await,
            }
        } else if is_absent {
            tokio::task::yield_now().await;
        } else if is_automatic || alarm == RAISED {
            sleep(QUICK_TICK).await;
        } else {
            // After an alarm, the flag is set anew and the application has a quick tick to take it.
            let _ = timeout(TICK, bell.notified()).await;
        }
    }
}

fn own_domains(kept: &[Weak<Domain>]) -> Vec<Arc<Domain>> {
    kept.iter().filter_map(Weak::upgrade).filter(|domain| !domain.is_inherited()).collect()
}

/// Lets the messages that open endpoints have accepted leave, before the process exits.
///
/// The calling thread only waits, for a bounded time: it may be in any state, even inside weft.
pub fn finish_all() {
    let Some(kept) = KEPT.try_lock() else { return };
    let domains = own_domains(&kept);
    drop(kept);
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
        thread::sleep(LINGER_PAUSE);
    }
}
