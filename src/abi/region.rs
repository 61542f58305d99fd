//! `fid_mr`, and raw keys.

use std::{ffi::c_void, ptr, sync::atomic::Ordering::Relaxed};

use super::{
    call::{self, status},
    counter::Counter,
    domain::Domain,
    endpoint::Ep,
    handle::{Handle, object},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::{self, *},
    },
    fabric::{event_queue::Event, negotiate::MAX_IOV, registration},
    memory::buffer::{Buffer, Span},
};

pub struct Region(pub registration::Region);

object!(Region: fid_mr, bind: bind, control: control);

pub static OPS: fi_ops_mr = fi_ops_mr {
    size: size_of::<fi_ops_mr>(),
    reg: Some(register),
    regv: Some(register_vector),
    regattr: Some(register_attr),
};

/// Flags that change nothing here. The others are about device or persistent memory.
const HARMLESS_FLAGS: u64 =
    FI_RMA_EVENT | FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

/// # Safety
/// As for `fi_mr_regattr`. Only the fields that API 1.0 has are read.
unsafe fn open(
    domain: *mut fid,
    attr: *const fi_mr_attr,
    auth_key: &[u8],
    flags: u64,
    out: *mut *mut fid_mr,
) -> Result<()> {
    // SAFETY: by the contract above.
    let (domain, pieces, access, offset, requested_key, context, out) = unsafe {
        let pieces = call::array(attr.cast::<*const Span>().read(), (*attr).iov_count)?;
        (
            Handle::<Domain>::of(domain),
            pieces,
            (*attr).access,
            (*attr).offset,
            (*attr).requested_key,
            (*attr).context,
            call::output(out)?,
        )
    };
    if flags & !HARMLESS_FLAGS != 0 {
        return Err(Error::BAD_FLAGS);
    }
    // SAFETY: the memory stays valid until the region is closed. It may start at null, as it does
    // when MPI registers the whole address space.
    let memory = unsafe { Buffer::lent_vector(pieces) }
        .filter(|_| pieces.len() <= MAX_IOV && offset == 0)
        .ok_or(Error::INVALID)?;
    let region =
        registration::Region::open(&domain.domain, memory, access, requested_key, auth_key)?;
    Ok(*out = publish(domain, region, context))
}

/// Makes a region's handle, and announces it if the domain asks for that.
pub fn publish(
    domain: &Handle<Domain>,
    region: registration::Region,
    context: *mut c_void,
) -> *mut fid_mr {
    let key = region.key;
    let handle =
        Handle::create(Region(region), (FI_CLASS_MR, context), vec![domain.hold()], |fid| fid_mr {
            fid,
            mem_desc: ptr::null_mut(),
            key,
        });
    if let Some(events) =
        domain.domain.events.get().filter(|_| domain.announces_regions.load(Relaxed))
    {
        events.push(Event::Plain {
            kind: FI_MR_COMPLETE,
            // SAFETY: it was just made.
            subject: unsafe { Handle::<Region>::of(handle) }.subject(),
            data: 0,
        });
    }
    handle
}

unsafe extern "C" fn register(
    domain: *mut fid,
    start: *const c_void,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> i32 {
    // SAFETY: the arguments are as `fi_mr_reg` requires.
    unsafe {
        register_vector(
            domain,
            &iovec { iov_base: start.cast_mut(), iov_len: len },
            1,
            access,
            offset,
            key,
            flags,
            out,
            context,
        )
    }
}

unsafe extern "C" fn register_vector(
    domain: *mut fid,
    mr_iov: *const iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> i32 {
    let mut attr =
        fi_mr_attr { iov_count, access, offset, requested_key, context, ..Default::default() };
    // SAFETY: the field is the first, and a pointer; the 2.x headers wrap it in a union.
    unsafe { (&raw mut attr).cast::<*const iovec>().write(mr_iov) };
    // SAFETY: the arguments are as `fi_mr_regv` requires.
    status(|| unsafe { open(domain, &attr, &[], flags, out) })
}

unsafe extern "C" fn register_attr(
    domain: *mut fid,
    attr: *const fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> i32 {
    // SAFETY: the attributes are reached field by field, as they are only as long as their API version says.
    status(|| unsafe {
        let attr = ptr::NonNull::new(attr.cast_mut()).ok_or(Error::INVALID)?.as_ptr();
        let has_key = Handle::<Domain>::of(domain).api_version >= sys::version(1, 5);
        open(
            domain,
            attr,
            if has_key { call::array((*attr).auth_key, (*attr).auth_key_size)? } else { &[] },
            flags,
            out,
        )
    })
}

unsafe extern "C" fn bind(fid: *mut fid, other: *mut fid, flags: u64) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_mr_bind` requires.
        let (region, counter, endpoint) = unsafe {
            (
                Handle::<Region>::of(fid),
                Handle::<Counter>::checked(other),
                Handle::<Ep>::checked(other),
            )
        };
        // A region is open through every endpoint of its domain already.
        let Ok(counter) = counter else { return endpoint.map(drop) };
        region.0.bind_counter(&counter.counter, flags)?;
        region.depend_on(counter);
        Ok(())
    })
}

unsafe extern "C" fn control(fid: *mut fid, command: i32, argument: *mut c_void) -> i32 {
    status(|| match command as u32 {
        FI_ENABLE | FI_REFRESH => Ok(()),
        // SAFETY: the arguments are as `fi_control` requires.
        FI_GET_RAW_MR => unsafe {
            let (region, attr) =
                (&Handle::<Region>::of(fid).0, call::input(argument.cast::<fi_mr_raw_attr>())?);
            call::give(&region.key.to_le_bytes(), attr.raw_key.cast(), attr.key_size)?;
            Ok(*call::output(attr.base_addr)? = region.base)
        },
        _ => Err(Error::NOT_IMPLEMENTED),
    })
}

/// A raw key is the key's bytes, so mapping one takes nothing that would have to be freed.
///
/// # Safety
/// `map` is null or as `fi_mr_map_raw` fills it in.
pub unsafe fn map_raw(map: *const fi_mr_map_raw) -> Result<()> {
    // SAFETY: by the contract above.
    unsafe {
        let map = call::input(map)?;
        let bytes =
            call::array(map.raw_key, map.key_size)?.try_into().map_err(|_| Error::INVALID)?;
        Ok(*call::output(map.key)? = u64::from_le_bytes(bytes))
    }
}
