//! Transmit and receive contexts: what operations are posted to, and where they are reported.
//!
//! A plain endpoint has one context for both directions. A scalable one has several of each.

use std::sync::Arc;

use super::{
    completion::{Cq, CqId},
    counter::{Counter, CounterId},
    domain::Domain,
    info::Info,
    negotiate::FREE_ORDERS,
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    protocol::{PortId, QueueId, ReporterId},
};

/// The default of `FI_OPT_MIN_MULTI_RECV`.
const MIN_MULTI_RECEIVE: usize = 64;

/// Where one direction is reported.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Side {
    pub cq: Option<CqId>,
    /// Successes are reported only on request.
    pub is_selective: bool,
}

/// What a counter can count, in the order of [`COUNTED`].
#[derive(Clone, Copy, Debug)]
pub(super) enum Counted {
    Send,
    Receive,
    Write,
    Read,
    RemoteWrite,
    RemoteRead,
}

const COUNTED: [u64; 6] = [FI_SEND, FI_RECV, FI_WRITE, FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ];

#[derive(Clone, Debug)]
pub(super) struct Context {
    pub tx: Side,
    pub rx: Side,
    pub counters: [Option<CounterId>; COUNTED.len()],
    /// `None` for a shared receive context.
    pub port: Option<PortId>,
    /// `None` if it only transmits.
    pub queue: Option<QueueId>,
    /// The bits of an address that are its index. A MSG endpoint ignores them all.
    pub index_mask: u64,
    /// How many of an address's top bits name a receive context.
    pub context_bits: u32,
    pub min_multi_receive: usize,
    pub is_enabled: bool,
    pub transmits: bool,
    pub is_ordered: bool,
    pub is_directed: bool,
    pub is_datagram: bool,
    /// A message from a sender that is not in the address vector is reported as an error.
    pub refuses_strangers: bool,
    /// What its counters may count.
    pub countable: u64,
    /// Operations that failed, other than by a cancellation or a peek that found nothing.
    pub errors: u64,
}

impl Context {
    pub fn new(info: &Info, port: Option<PortId>, queue: Option<QueueId>) -> Self {
        Self {
            tx: Side::default(),
            rx: Side::default(),
            counters: Default::default(),
            port,
            queue,
            index_mask: 0,
            context_bits: 0,
            min_multi_receive: MIN_MULTI_RECEIVE,
            is_enabled: false,
            transmits: false,
            is_ordered: info.tx.msg_order & !FREE_ORDERS != 0,
            is_directed: info.caps & FI_DIRECTED_RECV != 0 && !info.is_connected(),
            is_datagram: info.is_datagram(),
            refuses_strangers: info.caps & FI_SOURCE_ERR != 0,
            countable: match info.caps & FI_RMA_EVENT {
                0 => !(FI_REMOTE_WRITE | FI_REMOTE_READ),
                _ => u64::MAX,
            },
            errors: 0,
        }
    }

    /// Has nothing reported any more.
    pub fn unbind(&mut self) {
        (self.tx, self.rx, self.counters, self.is_enabled) = Default::default();
    }

    /// Checks that some direction in `roles` has somewhere to be reported. Programs leave the
    /// other unbound when they do not use it.
    pub fn check_bound(&self, roles: u64) -> Result<()> {
        let is_counted = |mask| {
            COUNTED
                .iter()
                .zip(self.counters)
                .any(|(role, counter)| role & mask != 0 && counter.is_some())
        };
        let sides = [(self.tx, FI_SEND | FI_WRITE | FI_READ), (self.rx, FI_RECV)];
        let mut used = sides.into_iter().filter(|(_, mask)| roles & mask != 0).peekable();
        if used.peek().is_none() || used.any(|(side, mask)| side.cq.is_some() || is_counted(mask)) {
            Ok(())
        } else {
            Err(Error::NO_CQ)
        }
    }
}

/// A context, as the application's handles refer to it.
#[derive(Clone)]
pub struct ContextRef {
    /// Its domain.
    pub domain: Arc<Domain>,
    pub(super) id: ReporterId,
}

impl ContextRef {
    fn with<T>(&self, work: impl FnOnce(&mut Context) -> T) -> T {
        self.domain.with(|state| work(&mut state.objects().contexts[self.id]))
    }

    pub(super) fn check_domain(&self, other: &Arc<Domain>) -> Result<()> {
        if Arc::ptr_eq(&self.domain, other) { Ok(()) } else { Err(Error::DOMAIN) }
    }

    /// Reports the directions that `flags` name to `cq`.
    pub fn bind_cq(&self, cq: &Cq, flags: u64) -> Result<()> {
        self.check_domain(&cq.domain)?;
        if flags & !(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION) != 0
            || flags & (FI_TRANSMIT | FI_RECV) == 0
        {
            return Err(Error::BAD_FLAGS);
        }
        self.with(|context| {
            let sides = [(FI_TRANSMIT, &mut context.tx), (FI_RECV, &mut context.rx)];
            let sides: Vec<_> = sides
                .into_iter()
                .filter(|(flag, _)| flags & flag != 0)
                .map(|(_, side)| side)
                .collect();
            if sides.iter().any(|side| side.cq.is_some()) {
                return Err(Error::INVALID);
            }
            sides.into_iter().for_each(|side| {
                *side = Side { cq: Some(cq.id), is_selective: flags & FI_SELECTIVE_COMPLETION != 0 }
            });
            Ok(())
        })
    }

    /// Has `counter` count the kinds of operation that `flags` name.
    pub fn bind_counter(&self, counter: &Counter, flags: u64) -> Result<()> {
        self.check_domain(&counter.domain)?;
        if flags & !COUNTED.iter().sum::<u64>() != 0 {
            return Err(Error::BAD_FLAGS);
        }
        self.with(|context| {
            // Programs name remote accesses without the capability, and expect no count of them.
            let flags = flags & context.countable;
            let places =
                COUNTED.iter().zip(&mut context.counters).filter(|(flag, _)| flags & **flag != 0);
            let places: Vec<_> = places.map(|(_, place)| place).collect();
            if places.iter().any(|place| place.is_some()) {
                return Err(Error::INVALID);
            }
            places.into_iter().for_each(|place| *place = Some(counter.id));
            Ok(context.port)
        })?
        .inspect(|&port| self.domain.with(|state| state.divert_if_counted(port)));
        Ok(())
    }

    /// `FI_OPT_MIN_MULTI_RECV`, after setting it if a value is given.
    pub fn min_multi_receive(&self, new: Option<usize>) -> usize {
        self.with(|context| {
            context.min_multi_receive = new.unwrap_or(context.min_multi_receive);
            context.min_multi_receive
        })
    }

    /// Cancels a posted receive or a waiting trigger. What has started can only run its course.
    pub fn cancel(&self, application_context: usize) {
        self.domain.with(|state| {
            if state.cancel_deferred(self.id, application_context) {
                return;
            }
            let queue = state.objects().contexts[self.id].queue;
            queue.inspect(|&queue| state.sessions.cancel(queue, application_context));
        });
    }
}

/// A receive context that several endpoints take their messages into.
pub struct SharedReceiver(pub ContextRef);

impl SharedReceiver {
    /// Opens one.
    pub fn open(domain: &Arc<Domain>) -> Self {
        let id = domain.with(|state| {
            let queue = state.sessions.open_queue(domain.info.is_datagram());
            state.objects().contexts.insert(Context {
                is_enabled: true,
                ..Context::new(&domain.info, None, Some(queue))
            })
        });
        Self(ContextRef { domain: domain.clone(), id })
    }
}

impl Drop for SharedReceiver {
    fn drop(&mut self) {
        self.0.domain.with(|state| {
            state.silence(self.0.id);
            let context = state.objects().contexts.remove(self.0.id);
            state.sessions.close_queue(context.queue.expect("it receives"));
        });
    }
}
