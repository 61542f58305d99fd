//! The domain: one lock, and the progress that every call under it shares.

use std::{
    sync::{Arc, OnceLock, Weak},
    thread,
};

use super::{
    agenda::Agenda, event_queue::EventQueue, info::Info, keeper::Watch, objects::Objects,
    wait::Sleeper,
};
use crate::{
    base::{
        error::{Error, Result},
        settings::Settings,
    },
    os::{self, biased::BiasedLock, fork, poll::Poller},
    session::{Home, Sessions},
    transport::LinkSet,
};

/// Empty polls before the first yield, some microseconds' worth, and between later ones. Without
/// it, two ranks on one core would trade messages only once a time slice.
const SPINS: u32 = 192;
const SPINS_BETWEEN_YIELDS: u32 = 64;
/// A poll that makes a system call takes about as long as this many that do not.
const SYSTEM_CALL_SPINS: u32 = 6;
/// Progress is made at least once in this many reads, even if each finds entries waiting.
const SERVED_READS: u32 = 32;

/// All that a domain's lock guards.
pub(super) struct State {
    pub(super) sessions: Sessions<Objects>,
    pub(super) sleepers: Vec<Sleeper>,
    pub(super) agenda: Agenda,
    /// There may be sleepers, or something on the agenda.
    pub(super) is_watched: bool,
    empty_polls: u32,
    served_reads: u32,
}

impl State {
    #[inline(always)]
    pub(super) fn objects(&mut self) -> &mut Objects {
        &mut self.sessions.engine.host
    }
}

/// `fid_domain`.
pub struct Domain {
    pub(super) state: BiasedLock<State>,
    pub(super) watch: Watch,
    pub(super) poller: Arc<Poller>,
    /// What it was opened with.
    pub info: Info,
    /// The settings in force.
    pub settings: Arc<Settings>,
    /// Takes the events of address vectors and regions that have no queue of their own.
    pub events: OnceLock<Arc<EventQueue>>,
    process: u32,
}

impl Domain {
    /// Opens a domain. It has no socket or thread until an endpoint needs one.
    pub fn open(info: Info, settings: Arc<Settings>) -> Result<Arc<Self>> {
        let links = LinkSet::new(&settings)
            .inspect_err(|error| tracing::error!("cannot open a domain: {}", os::explain(error)))?;
        Ok(Arc::new_cyclic(|home: &Weak<Self>| {
            let poller = links.poller().clone();
            let sessions = Sessions::new(Objects::default(), links, settings.clone(), home.clone());
            let state = BiasedLock::new(State {
                sessions,
                sleepers: Vec::new(),
                agenda: Agenda::default(),
                is_watched: false,
                empty_polls: 0,
                served_reads: 0,
            });
            Self {
                state,
                watch: Watch::default(),
                poller,
                info,
                settings,
                events: OnceLock::new(),
                process: fork::generation(),
            }
        }))
    }

    /// Whether this is a forked child's copy. Acting on it would harm the parent's connections.
    pub fn is_inherited(&self) -> bool {
        self.process != fork::generation()
    }

    /// Sets the queue for [`Self::events`].
    pub fn bind_events(&self, events: Arc<EventQueue>) -> Result<()> {
        self.events.set(events).map_err(|_| Error::INVALID)
    }

    /// Runs `work` under the lock, and sees to what it leaves to be sent or told.
    #[inline(always)]
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = work(&mut state);
        if state.sessions.has_leftovers() || state.is_watched {
            self.follow_up(&mut state);
        }
        result
    }

    #[inline(never)]
    fn follow_up(&self, state: &mut State) {
        let Sessions { engine, links, .. } = &mut state.sessions;
        if engine.has_work() {
            engine.flush(links);
        }
        links.network.write_unless_batching();
        self.hand_over(state);
    }

    /// Leaves what could not be sent to the service thread, and wakes those who wait for news.
    #[inline(never)]
    pub(super) fn hand_over(&self, state: &mut State) {
        state.wake_sleepers();
        if state.sessions.has_leftovers() {
            self.watch.raise_alarm();
        }
    }

    /// Makes progress, unless the caller `is_served` without, and then runs `look`.
    #[inline(always)]
    pub(super) fn poll<T>(
        &self,
        is_served: impl FnOnce(&mut State) -> bool,
        look: impl FnOnce(&mut State) -> T,
    ) -> T {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if is_served(state) && state.served_reads < SERVED_READS && !state.sessions.has_leftovers()
        {
            state.sessions.skip_progress();
            state.served_reads += 1;
            state.empty_polls = 0;
            return look(state);
        }
        state.served_reads = 0;
        if self.watch.take_tick() {
            state.sessions.tend();
        }
        let cost = if state.sessions.polls_sockets() { SYSTEM_CALL_SPINS } else { 1 };
        state.empty_polls = if state.sessions.progress() { 0 } else { state.empty_polls + cost };
        if state.sessions.has_leftovers() || state.is_watched {
            self.hand_over(state);
        }
        let result = look(state);
        if state.empty_polls >= SPINS {
            state.empty_polls = SPINS - SPINS_BETWEEN_YIELDS;
            drop(guard);
            thread::yield_now();
        } else if state.empty_polls > 2 {
            // Polling less eagerly lets a writer keep its cache line until the frame is in it.
            std::hint::spin_loop();
        }
        result
    }
}

impl State {
    /// Notes that the application is doing more than waiting.
    #[inline(always)]
    pub(super) fn stir(&mut self) {
        self.empty_polls = 0;
    }
}

impl Home<Objects> for Domain {
    fn visit(&self, visit: &mut dyn FnMut(&mut Sessions<Objects>)) {
        let mut state = self.state.visit();
        state.follow_shared_vectors();
        visit(&mut state.sessions);
        state.sessions.flush();
        state.wake_sleepers();
        // A new link is not dozing, so whoever stands in for the application must look again.
        self.watch.raise_alarm();
    }
}
