//! `FI_TRIGGER`, and the domain's deferred work.
//!
//! Deferred work goes through the endpoint's own `*msg` calls, as a triggered operation whose
//! context is a [`WorkContext`]. So each kind of message is read in one place.

use std::ptr;

use super::{call::input, counter::Counter, domain::Domain, endpoint::Ep, handle::Handle};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::{
        counter,
        deferred::{Trigger, Work},
        post::{Receive, Transmit},
    },
};

/// The event type of a [`WorkContext`], which is none of libfabric's.
const WORK: fi_trigger_event = u32::from_be_bytes(*b"work") as fi_trigger_event;

/// Starts as an `fi_triggered_context` does.
#[repr(C)]
struct WorkContext<'a> {
    event_type: fi_trigger_event,
    trigger: Trigger<'a>,
    /// The application's context.
    context: usize,
}

/// # Safety
/// `counter` is null or an open handle.
unsafe fn counter<'a>(counter: *mut fid_cntr) -> Result<&'a counter::Counter> {
    // SAFETY: by the contract above.
    Ok(&unsafe { Handle::<Counter>::checked(counter) }?.counter)
}

/// Reads an operation's context as its trigger, and gives the context to report.
///
/// # Safety
/// `context` is null, an `fi_triggered_context` or a [`WorkContext`].
unsafe fn read<'a>(ep: &Ep, context: usize) -> Result<(Trigger<'a>, usize)> {
    let info = ep.endpoint().map_or(&ep.context.domain.info, |endpoint| &endpoint.info);
    if info.caps & FI_TRIGGER == 0 {
        tracing::warn!("a triggered operation needs an endpoint whose caps have FI_TRIGGER");
        return Err(Error::BAD_FLAGS);
    }
    // SAFETY: by the contract above; the event type says which it is.
    unsafe {
        match *input(context as *const fi_trigger_event)? {
            FI_TRIGGER_THRESHOLD => {
                let fi_trigger_threshold { cntr, threshold } =
                    (*(context as *const fi_triggered_context)).trigger.threshold;
                let threshold = threshold as u64;
                Ok((Trigger { counter: counter(cntr)?, threshold, work: None }, context))
            }
            WORK => input(context as *const WorkContext<'a>).map(|c| (c.trigger, c.context)),
            _ => Err(Error::NOT_IMPLEMENTED),
        }
    }
}

/// # Safety
/// The operation's context is as `fi_trigger(3)` says.
pub unsafe fn transmit(ep: &Ep, transmit: Transmit<'_>) -> Result<()> {
    // SAFETY: by the contract above.
    let (trigger, context) = unsafe { read(ep, transmit.context) }?;
    trigger.transmit(&ep.context, Transmit { context, ..transmit })
}

/// # Safety
/// The operation's context is as `fi_trigger(3)` says.
pub unsafe fn receive(ep: &Ep, receive: Receive<'_>) -> Result<()> {
    // SAFETY: by the contract above.
    let (trigger, context) = unsafe { read(ep, receive.context) }?;
    trigger.receive(&ep.context, Receive { context, ..receive })
}

/// # Safety
/// As for `FI_QUEUE_WORK`.
unsafe fn queue(work: &fi_deferred_work) -> Result<()> {
    // SAFETY: by the contract above.
    let trigger = unsafe {
        let completion = work.completion_cntr;
        let completion = (!completion.is_null()).then(|| counter(completion)).transpose()?;
        Trigger {
            counter: counter(work.triggering_cntr)?,
            threshold: work.threshold,
            work: Some(Work { handle: ptr::from_ref(work) as usize, completion }),
        }
    };

    /// Makes the call in `table.slot` with the operation in `work.op.kind`, whose `parts` are arrays.
    macro_rules! call {
        ($kind:ident, $table:ident.$slot:ident $(, $part:ident)*) => {{
            let op = input(work.op.$kind)?;
            let call = (*Handle::<Ep>::checked(op.ep)?.fid.$table).$slot.expect("it is filled");
            let context = WorkContext { event_type: WORK, trigger, context: op.msg.context as usize };
            let mut message = op.msg;
            message.context = ptr::from_ref(&context).cast_mut().cast();
            let flags = op.flags | FI_TRIGGER;
            let code = call(
                op.ep,
                &message,
                $(op.$part.msg_iov as _, op.$part.desc, op.$part.iov_count,)*
                flags,
            );
            Error::from_code(-code as i32).map_or(Ok(()), Err)
        }};
    }

    // SAFETY: by the contract above; the type says which member of the union is set.
    unsafe {
        match work.op_type {
            FI_OP_RECV => call!(msg, msg.recvmsg),
            FI_OP_SEND => call!(msg, msg.sendmsg),
            FI_OP_TRECV => call!(tagged, tagged.recvmsg),
            FI_OP_TSEND => call!(tagged, tagged.sendmsg),
            FI_OP_READ => call!(rma, rma.readmsg),
            FI_OP_WRITE => call!(rma, rma.writemsg),
            FI_OP_ATOMIC => call!(atomic, atomic.writemsg),
            FI_OP_FETCH_ATOMIC => call!(fetch_atomic, atomic.readwritemsg, fetch),
            FI_OP_COMPARE_ATOMIC => call!(compare_atomic, atomic.compwritemsg, compare, fetch),
            FI_OP_CNTR_SET | FI_OP_CNTR_ADD if work.completion_cntr.is_null() => {
                let op = input(work.op.cntr)?;
                trigger.count(counter(op.cntr)?, op.value, work.op_type == FI_OP_CNTR_ADD)
            }
            FI_OP_CNTR_SET | FI_OP_CNTR_ADD => Err(Error::INVALID),
            _ => Err(Error::NOT_IMPLEMENTED),
        }
    }
}

/// The commands of `fi_control` that are about deferred work.
///
/// # Safety
/// `work` is null or as `fi_trigger(3)` says for the command.
pub unsafe fn control(domain: &Domain, command: u32, work: *const fi_deferred_work) -> Result<()> {
    // SAFETY: by the contract above.
    unsafe {
        match command {
            FI_QUEUE_WORK => queue(input(work)?),
            FI_CANCEL_WORK => domain.domain.cancel_work(work as usize),
            FI_FLUSH_WORK => {
                let awaited = work.as_ref().map(|work| counter(work.triggering_cntr));
                domain.domain.flush_work(awaited.transpose()?)
            }
            _ => Err(Error::NOT_IMPLEMENTED),
        }
    }
}
