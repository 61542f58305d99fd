//! Wait objects, `fi_trywait`, and the wait and poll sets of API 1.x.

use std::{ffi::c_void, ptr, sync::Arc};

use parking_lot::Mutex;

use super::{
    call::{self, count, status},
    completion::Cq,
    counter::Counter,
    domain::Domain,
    event_queue::Eq,
    fabric::Fabric,
    handle::{Handle, Hold, object, table},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::{
        wait::{Deadline, Source},
        wait_set::{self, Waiter},
    },
};

/// How a queue or a counter is waited for.
pub struct Waiting {
    kind: fi_wait_obj,
    source: Source,
    /// That of its wait set, or else its own, which is made when it is first needed.
    waiter: Mutex<Option<Arc<Waiter>>>,
    _set: Option<Hold>,
}

fn check_kind(kind: fi_wait_obj) -> Result<()> {
    match kind {
        FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_FD | FI_WAIT_YIELD => Ok(()),
        FI_WAIT_MUTEX_COND | FI_WAIT_POLLFD => Err(Error::NOT_IMPLEMENTED),
        _ => Err(Error::INVALID),
    }
}

impl Waiting {
    /// # Safety
    /// If `kind` is `FI_WAIT_SET`, `set` is null or a handle.
    pub unsafe fn new(kind: fi_wait_obj, set: *mut fid_wait, source: Source) -> Result<Self> {
        let set = if kind == FI_WAIT_SET {
            // SAFETY: by the contract above.
            Some(unsafe { Handle::<WaitSet>::checked(set) }?)
        } else {
            None
        };
        set.map_or_else(|| check_kind(kind), |set| set.0.join(source.clone()))?;
        Ok(Self {
            kind,
            source,
            waiter: Mutex::new(set.map(|set| set.0.clone())),
            _set: set.map(Handle::hold),
        })
    }

    fn waiter(&self) -> Result<Arc<Waiter>> {
        let mut waiter = self.waiter.lock();
        if waiter.is_none() && self.kind != FI_WAIT_NONE {
            let own = Waiter::new()?;
            own.join(self.source.clone())?;
            *waiter = Some(own.into());
        }
        waiter.clone().ok_or(Error::INVALID)
    }

    /// `fi_control`.
    ///
    /// # Safety
    /// `argument` is null or what the command takes.
    pub unsafe fn control(&self, command: i32, argument: *mut c_void) -> Result<()> {
        let waiter = || if self.kind == FI_WAIT_NONE { Err(Error::NO_DATA) } else { self.waiter() };
        // SAFETY: by the contract above.
        unsafe { control_waiter(waiter, command, argument) }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.waiter.get_mut().take().inspect(|waiter| waiter.leave(&self.source));
    }
}

/// # Safety
/// `argument` is null or what the command takes.
unsafe fn control_waiter(
    waiter: impl FnOnce() -> Result<Arc<Waiter>>,
    command: i32,
    argument: *mut c_void,
) -> Result<()> {
    let value = match command as u32 {
        FI_GETWAIT => waiter()?.descriptor(),
        FI_GETWAITOBJ => waiter().map(|_| FI_WAIT_FD as i32)?,
        _ => return Err(Error::NOT_IMPLEMENTED),
    };
    // SAFETY: both commands take an int.
    unsafe { *call::output(argument.cast())? = value };
    Ok(())
}

/// The waiting of a queue or a counter, and a hold on it.
///
/// # Safety
/// `fid` is null or a handle, and stays open for `'a`.
unsafe fn waiting<'a>(fid: *mut fid) -> Result<(&'a Waiting, Hold)> {
    // SAFETY: by the contract above.
    let (cq, counter, eq) = unsafe {
        (Handle::<Cq>::checked(fid), Handle::<Counter>::checked(fid), Handle::<Eq>::checked(fid))
    };
    (cq.map(|cq| (&cq.waiting, cq.hold())))
        .or(counter.map(|counter| (&counter.waiting, counter.hold())))
        .or(eq.map(|eq| (&eq.waiting, eq.hold())))
}

pub unsafe extern "C" fn try_wait(_: *mut fid_fabric, fids: *mut *mut fid, count: i32) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_trywait` requires.
        unsafe { call::array(fids, count as usize) }?.iter().try_for_each(|&fid| {
            // SAFETY: the arguments are as `fi_trywait` requires.
            unsafe {
                Handle::<WaitSet>::checked(fid)
                    .map(|set| set.0.clone())
                    .or_else(|_| waiting(fid)?.0.waiter())
            }?
            .try_wait()
        })
    })
}

pub struct WaitSet(Arc<Waiter>);

object!(WaitSet: fid_wait, control: control_wait_set);

static WAIT_OPS: fi_ops_wait = fi_ops_wait { size: size_of::<fi_ops_wait>(), wait: Some(wait) };

pub unsafe extern "C" fn open_wait_set(
    fabric: *mut fid_fabric,
    attr: *mut fi_wait_attr,
    out: *mut *mut fid_wait,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_wait_open` requires.
        let (fabric, attr, out) =
            unsafe { (Handle::<Fabric>::of(fabric), call::input(attr)?, call::output(out)?) };
        check_kind(attr.wait_obj)?;
        let wrap = |fid| fid_wait { fid, ops: table(&WAIT_OPS) };
        *out = Handle::create(
            WaitSet(Waiter::new()?.into()),
            (FI_CLASS_WAIT, ptr::null_mut()),
            vec![fabric.hold()],
            wrap,
        );
        Ok(())
    })
}

unsafe extern "C" fn control_wait_set(fid: *mut fid, command: i32, argument: *mut c_void) -> i32 {
    // SAFETY: the arguments are as `fi_control` requires.
    status(|| unsafe {
        control_waiter(|| Ok(Handle::<WaitSet>::of(fid).0.clone()), command, argument)
    })
}

unsafe extern "C" fn wait(set: *mut fid_wait, timeout: i32) -> i32 {
    // SAFETY: the arguments are as `fi_wait` requires.
    status(|| unsafe { Handle::<WaitSet>::of(set) }.0.wait(Deadline::after(timeout)))
}

#[derive(Default)]
pub struct PollSet {
    set: wait_set::PollSet,
    /// By `fid`, the members, which must not close while they are.
    members: Mutex<Vec<(usize, Hold)>>,
}

object!(PollSet: fid_poll);

static POLL_OPS: fi_ops_poll = fi_ops_poll {
    size: size_of::<fi_ops_poll>(),
    poll: Some(poll),
    poll_add: Some(add),
    poll_del: Some(remove),
};

pub unsafe extern "C" fn open_poll_set(
    domain: *mut fid_domain,
    _: *mut fi_poll_attr,
    out: *mut *mut fid_poll,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_poll_open` requires.
        let (domain, out) = unsafe { (Handle::<Domain>::of(domain), call::output(out)?) };
        let wrap = |fid| fid_poll { fid, ops: table(&POLL_OPS) };
        *out = Handle::create(
            PollSet::default(),
            (FI_CLASS_POLL, ptr::null_mut()),
            vec![domain.hold()],
            wrap,
        );
        Ok(())
    })
}

unsafe extern "C" fn poll(set: *mut fid_poll, contexts: *mut *mut c_void, most: i32) -> i32 {
    count(|| {
        // SAFETY: the arguments are as `fi_poll` requires.
        let ready = unsafe { Handle::<PollSet>::of(set) }.set.poll(most.max(0) as usize);
        // SAFETY: there is room for `most` of them.
        unsafe {
            call::copy_out(zerocopy::IntoBytes::as_bytes(&ready[..]), contexts.cast(), usize::MAX)
        };
        Ok(ready.len())
    })
}

unsafe extern "C" fn add(set: *mut fid_poll, member: *mut fid, _: u64) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_poll_add` requires.
        let (set, (waiting, hold), context) =
            unsafe { (Handle::<PollSet>::of(set), waiting(member)?, (*member).context) };
        set.set.add(waiting.source.clone(), context as usize);
        set.members.lock().push((member as usize, hold));
        Ok(())
    })
}

unsafe extern "C" fn remove(set: *mut fid_poll, member: *mut fid, _: u64) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_poll_del` requires.
        let (set, (waiting, _)) = unsafe { (Handle::<PollSet>::of(set), waiting(member)?) };
        set.set.remove(&waiting.source);
        set.members.lock().retain(|(fid, _)| *fid != member as usize);
        Ok(())
    })
}
