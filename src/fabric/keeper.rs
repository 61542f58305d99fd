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
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{census, domain::Domain};
use crate::{
    base::{error::Result, sys},
    session::{Service, Task},
};

const TICK: Duration = Duration::from_millis(20);
/// The tick while frames wait to be sent, and for automatic progress. The timer rounds it up to
/// the next millisecond.
const QUICK_TICK: Duration = Duration::from_micros(100);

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

/// This process's domains that have a keeper, unless another thread is adding one.
pub(super) fn try_kept() -> Option<Vec<Arc<Domain>>> {
    KEPT.try_lock().map(|kept| own_domains(&kept))
}

fn own_domains(kept: &[Weak<Domain>]) -> Vec<Arc<Domain>> {
    kept.iter().filter_map(Weak::upgrade).filter(|domain| !domain.is_inherited()).collect()
}
