//! `fid_cntr`.

use std::ffi::c_void;

use super::{
    call::{self, guard, status},
    domain::Domain,
    handle::{Handle, object, table},
    wait::Waiting,
};
use crate::{
    base::{error::Error, sys::*},
    fabric::{counter, wait::Deadline},
};

pub struct Counter {
    /// Dropped first, as it refers to the counter.
    pub waiting: Waiting,
    pub counter: counter::Counter,
}

object!(Counter: fid_cntr, control: control);

const SUCCESSES: bool = false;
const ERRORS: bool = true;
const ADD: bool = true;
const SET: bool = false;

static OPS: fi_ops_cntr = fi_ops_cntr {
    size: size_of::<fi_ops_cntr>(),
    read: Some(read::<SUCCESSES>),
    readerr: Some(read::<ERRORS>),
    add: Some(change::<SUCCESSES, ADD>),
    set: Some(change::<SUCCESSES, SET>),
    wait: Some(wait),
    adderr: Some(change::<ERRORS, ADD>),
    seterr: Some(change::<ERRORS, SET>),
};

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cntr_attr,
    out: *mut *mut fid_cntr,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_cntr_open` requires.
        let (domain, attr, out) = unsafe {
            (
                Handle::<Domain>::of(domain),
                attr.as_ref().copied().unwrap_or_default(),
                call::output(out)?,
            )
        };
        if attr.events != FI_CNTR_EVENTS_COMP || attr.flags != 0 {
            return Err(Error::INVALID);
        }
        let counter = counter::Counter::open(&domain.domain);
        // SAFETY: the arguments are as `fi_cntr_open` requires.
        let waiting = unsafe { Waiting::new(attr.wait_obj, attr.wait_set, counter.source()) }?;
        let wrap = |fid| fid_cntr { fid, ops: table(&OPS) };
        *out = Handle::create(
            Counter { waiting, counter },
            (FI_CLASS_CNTR, context),
            vec![domain.hold()],
            wrap,
        );
        Ok(())
    })
}

unsafe extern "C" fn control(fid: *mut fid, command: i32, argument: *mut c_void) -> i32 {
    // SAFETY: the arguments are as `fi_control` requires.
    status(|| unsafe { Handle::<Counter>::of(fid).waiting.control(command, argument) })
}

unsafe extern "C" fn read<const OF_ERRORS: bool>(counter: *mut fid_cntr) -> u64 {
    // SAFETY: the arguments are as `fi_cntr_read` requires.
    let counts =
        guard(|| Ok(unsafe { Handle::<Counter>::of(counter) }.counter.read())).unwrap_or_default();
    if OF_ERRORS { counts.errors } else { counts.successes }
}

unsafe extern "C" fn change<const OF_ERRORS: bool, const ADDS: bool>(
    counter: *mut fid_cntr,
    value: u64,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_cntr_add` requires.
        unsafe { Handle::<Counter>::of(counter) }.counter.update(|counts| {
            let count = if OF_ERRORS { &mut counts.errors } else { &mut counts.successes };
            *count = if ADDS { count.wrapping_add(value) } else { value };
        });
        Ok(())
    })
}

unsafe extern "C" fn wait(counter: *mut fid_cntr, threshold: u64, timeout: i32) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_cntr_wait` requires.
        unsafe { Handle::<Counter>::of(counter) }.counter.wait(threshold, Deadline::after(timeout))
    })
}
