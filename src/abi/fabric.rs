//! `fid_fabric`.

use std::{ffi::c_void, sync::Arc};

use super::{
    call::{self, missing5, status},
    domain, event_queue,
    handle::{Handle, object, table},
    passive, provider, wait,
};
use crate::{
    base::{error::Error, settings::Settings, sys::*},
    fabric::negotiate::NAME,
};

pub struct Fabric {
    pub settings: Arc<Settings>,
    /// Decides how large the application's structs are.
    pub api_version: u32,
}

object!(Fabric: fid_fabric);

static OPS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: Some(domain::open),
    passive_ep: Some(passive::open),
    eq_open: Some(event_queue::open),
    wait_open: Some(wait::open_wait_set),
    trywait: Some(wait::try_wait),
    domain2: Some(missing5),
};

pub unsafe extern "C" fn open(
    attr: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_fabric` requires.
        let (attr, name, out) =
            unsafe { (call::input(attr)?, call::text((*attr).name), call::output(out)?) };
        if name.is_some_and(|name| name != NAME) {
            return Err(Error::NO_DATA);
        }
        let (settings, api_version) = (provider::settings()?, attr.api_version);
        let wrap = |fid| fid_fabric { fid, ops: table(&OPS), api_version };
        *out = Handle::create(
            Fabric { settings, api_version },
            (FI_CLASS_FABRIC, context),
            Vec::new(),
            wrap,
        );
        Ok(())
    })
}
