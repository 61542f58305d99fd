//! `fi_getopt` and `fi_setopt`.

use std::ffi::c_void;

use super::{
    call::{self, status},
    endpoint::Ep,
    handle::Handle,
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    protocol::wire::{MAX_INJECT, MAX_MESSAGE},
    session::MAX_CM_DATA,
};

/// The options that only state a limit. Those given by number came with API 1.22: the largest
/// message, tagged message and RMA, the largest atomic, and then the inject size for each.
fn limit(name: u32) -> Result<usize> {
    match name {
        FI_OPT_CM_DATA_SIZE => Ok(MAX_CM_DATA),
        12..=14 => Ok(MAX_MESSAGE),
        15..=19 => Ok(MAX_INJECT),
        _ => Err(Error::NO_OPTION),
    }
}

fn name_at(level: i32, name: i32) -> Result<u32> {
    if level as u32 == FI_OPT_ENDPOINT { Ok(name as u32) } else { Err(Error::NO_OPTION) }
}

pub unsafe extern "C" fn get(
    fid: *mut fid,
    level: i32,
    name: i32,
    to: *mut c_void,
    len: *mut usize,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_getopt` requires.
        let value = match (name_at(level, name)?, unsafe { Handle::<Ep>::checked(fid) }) {
            (FI_OPT_MIN_MULTI_RECV, Ok(ep)) => ep.context.min_multi_receive(None),
            (name, _) => limit(name)?,
        };
        // SAFETY: the arguments are as `fi_getopt` requires.
        unsafe { call::give(&value.to_ne_bytes(), to, len) }
    })
}

pub unsafe extern "C" fn set(
    fid: *mut fid,
    level: i32,
    name: i32,
    value: *const c_void,
    len: usize,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_setopt` requires.
        let (ep, bytes) = unsafe { (Handle::<Ep>::of(fid), call::array(value.cast::<u8>(), len)?) };
        let value = bytes.try_into().map(usize::from_ne_bytes).map_err(|_| Error::INVALID);
        match name_at(level, name)? {
            FI_OPT_MIN_MULTI_RECV => Ok(_ = ep.context.min_multi_receive(Some(value?))),
            FI_OPT_CM_DATA_SIZE => Err(Error::NO_OPTION),
            // A promise to stay below a limit needs nothing done.
            name => {
                if limit(name)? >= value? {
                    Ok(())
                } else {
                    Err(Error::INVALID)
                }
            }
        }
    })
}
