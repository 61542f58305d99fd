//! `fid_domain`.

use std::{
    ffi::c_void,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{
    address_vector, atomic,
    call::{self, missing5, status},
    collective, completion, counter, endpoint,
    event_queue::Eq,
    fabric::Fabric,
    handle::{Handle, object, table},
    info, mapping, region, trigger, wait,
};
use crate::{
    base::{error::Error, sys::*},
    fabric::{domain, info::Info, negotiate::NAME},
};

pub struct Domain {
    pub domain: Arc<domain::Domain>,
    pub api_version: u32,
    /// Each registration is also announced on the domain's event queue.
    pub announces_regions: AtomicBool,
}

object!(Domain: fid_domain, bind: bind, control: control, ops_open: mapping::open_ops);

static OPS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: Some(address_vector::open),
    cq_open: Some(completion::open),
    endpoint: Some(endpoint::open::<false>),
    scalable_ep: Some(endpoint::open::<true>),
    cntr_open: Some(counter::open),
    poll_open: Some(wait::open_poll_set),
    stx_ctx: Some(endpoint::open_shared_transmitter),
    srx_ctx: Some(endpoint::open_shared_receiver),
    query_atomic: Some(atomic::query),
    query_collective: Some(collective::query),
    endpoint2: Some(missing5),
};

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    described: *mut fi_info,
    out: *mut *mut fid_domain,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_domain` requires.
        let (fabric, info, out) = unsafe {
            (Handle::<Fabric>::of(fabric), info::read(call::input(described)?)?, call::output(out)?)
        };
        if info.domain_name.as_ref().is_some_and(|name| name != NAME) {
            return Err(Error::INVALID);
        }
        let domain = domain::Domain::open(info, fabric.settings.clone())?;
        let domain =
            Domain { domain, api_version: fabric.api_version, announces_regions: false.into() };
        let wrap = |fid| fid_domain { fid, ops: table(&OPS), mr: table(&region::OPS) };
        *out = Handle::create(domain, (FI_CLASS_DOMAIN, context), vec![fabric.hold()], wrap);
        Ok(())
    })
}

/// Holds `hints` that name an open domain to what that domain was opened with. Open MPI 5 asks
/// about RMA on the domain of its messages, and addresses memory as the answer says.
///
/// # Safety
/// The domain in the hints is null or open.
pub unsafe fn narrow(mut hints: Info) -> Result<Info, String> {
    // SAFETY: by the contract above.
    let Ok(open) = (unsafe { Handle::<Domain>::checked(hints.domain.domain) }) else {
        return Ok(hints);
    };
    let open = &open.domain.info;
    let is_lacking = |bit| open.has_mr_mode(bit) && !hints.has_mr_mode(bit);
    if is_lacking(FI_MR_VIRT_ADDR) || is_lacking(FI_MR_PROV_KEY) {
        return Err(format!("domain_attr->domain needs mr_mode {:#x}", open.domain.mr_mode));
    }
    if hints.data_progress() == FI_PROGRESS_AUTO && open.data_progress() != FI_PROGRESS_AUTO {
        return Err("domain_attr->domain was opened for manual progress".to_owned());
    }
    hints.domain.mr_mode = open.domain.mr_mode;
    Ok(hints)
}

unsafe extern "C" fn bind(fid: *mut fid, other: *mut fid, flags: u64) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_domain_bind` requires.
        let (domain, eq) = unsafe { (Handle::<Domain>::of(fid), Handle::<Eq>::checked(other)?) };
        domain.domain.bind_events(eq.events.clone())?;
        domain.domain.report_device_events(eq.events.clone(), domain.subject(), true);
        domain.announces_regions.store(flags & FI_REG_MR != 0, Relaxed);
        domain.depend_on(eq);
        Ok(())
    })
}

unsafe extern "C" fn control(fid: *mut fid, command: i32, argument: *mut c_void) -> i32 {
    // SAFETY: the arguments are as `fi_control` requires.
    status(|| unsafe {
        match command as u32 {
            FI_MAP_RAW_MR => region::map_raw(argument.cast()),
            FI_UNMAP_KEY => Ok(()),
            command => trigger::control(Handle::<Domain>::of(fid), command, argument.cast()),
        }
    })
}
