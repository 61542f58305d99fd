//! `fid_cq`. Each format has its own table, so that reading does not ask which it is.

use std::{ffi::c_void, ptr};

use super::{
    call::{self, count, describe_error, status},
    domain::Domain,
    handle::{Handle, object, table},
    wait::Waiting,
};
use crate::{
    base::{
        error::Error,
        sys::{self, *},
    },
    fabric::{
        completion::{self, Entry, Failure},
        wait::Deadline,
    },
};

pub struct Cq {
    /// Dropped first, as it refers to the queue.
    pub waiting: Waiting,
    pub cq: completion::Cq,
    api_version: u32,
}

object!(Cq: fid_cq, control: control);

const fn ops<Format>() -> fi_ops_cq {
    fi_ops_cq {
        size: size_of::<fi_ops_cq>(),
        read: Some(read::<Format>),
        readfrom: Some(read_from::<Format>),
        readerr: Some(read_error),
        sread: Some(read_blocking::<Format>),
        sreadfrom: Some(read_from_blocking::<Format>),
        signal: Some(signal),
        strerror: Some(describe_error),
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_cq_attr,
    out: *mut *mut fid_cq,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_cq_open` requires.
        let (domain, attr, out) =
            unsafe { (Handle::<Domain>::of(domain), call::output(attr)?, call::output(out)?) };
        if attr.flags & !FI_AFFINITY != 0 {
            return Err(Error::BAD_FLAGS);
        }
        let ops = match attr.format {
            FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => &const { ops::<fi_cq_entry>() },
            FI_CQ_FORMAT_MSG => &const { ops::<fi_cq_msg_entry>() },
            FI_CQ_FORMAT_DATA => &const { ops::<fi_cq_data_entry>() },
            FI_CQ_FORMAT_TAGGED => &const { ops::<fi_cq_tagged_entry>() },
            _ => return Err(Error::INVALID),
        };
        let cq = completion::Cq::open(&domain.domain);
        // SAFETY: the arguments are as `fi_cq_open` requires.
        let waiting = unsafe { Waiting::new(attr.wait_obj, attr.wait_set, cq.source()) }?;
        attr.format = attr.format.max(FI_CQ_FORMAT_CONTEXT);
        let cq = Cq { waiting, cq, api_version: domain.api_version };
        *out = Handle::create(cq, (FI_CLASS_CQ, context), vec![domain.hold()], |fid| fid_cq {
            fid,
            ops: table(ops),
        });
        Ok(())
    })
}

unsafe extern "C" fn control(fid: *mut fid, command: i32, argument: *mut c_void) -> i32 {
    // SAFETY: the arguments are as `fi_control` requires.
    status(|| unsafe { Handle::<Cq>::of(fid).waiting.control(command, argument) })
}

/// Stores entries, and their sources if `sources` is not null.
///
/// # Safety
/// Both arrays have room for every index that the result is given.
#[inline(always)]
unsafe fn writer<Format>(
    entries: *mut c_void,
    sources: *mut fi_addr_t,
) -> impl FnMut(usize, &Entry) {
    // SAFETY: by the contract above; each format is a prefix of `Entry`.
    move |index, entry| unsafe {
        entries
            .cast::<Format>()
            .add(index)
            .write_unaligned(ptr::from_ref(entry).cast::<Format>().read());
        if !sources.is_null() {
            sources.add(index).write(entry.source);
        }
    }
}

fn room(entries: *mut c_void, most: usize) -> usize {
    if entries.is_null() { 0 } else { most }
}

unsafe extern "C" fn read<Format>(cq: *mut fid_cq, entries: *mut c_void, most: usize) -> isize {
    // SAFETY: the arguments are as `fi_cq_read` requires.
    count(
        #[inline(always)]
        || unsafe {
            Handle::<Cq>::of(cq)
                .cq
                .read(room(entries, most), writer::<Format>(entries, ptr::null_mut()))
        },
    )
}

unsafe extern "C" fn read_from<Format>(
    cq: *mut fid_cq,
    entries: *mut c_void,
    most: usize,
    sources: *mut fi_addr_t,
) -> isize {
    // SAFETY: the arguments are as `fi_cq_readfrom` requires.
    count(
        #[inline(always)]
        || unsafe {
            Handle::<Cq>::of(cq).cq.read(room(entries, most), writer::<Format>(entries, sources))
        },
    )
}

unsafe extern "C" fn read_blocking<Format>(
    cq: *mut fid_cq,
    entries: *mut c_void,
    most: usize,
    condition: *const c_void,
    timeout: i32,
) -> isize {
    // SAFETY: the arguments are as `fi_cq_sread` requires.
    unsafe { read_from_blocking::<Format>(cq, entries, most, ptr::null_mut(), condition, timeout) }
}

/// A threshold is only a hint, and is not waited for.
unsafe extern "C" fn read_from_blocking<Format>(
    cq: *mut fid_cq,
    entries: *mut c_void,
    most: usize,
    sources: *mut fi_addr_t,
    _: *const c_void,
    timeout: i32,
) -> isize {
    // SAFETY: the arguments are as `fi_cq_sreadfrom` requires.
    count(|| unsafe {
        Handle::<Cq>::of(cq).cq.read_blocking(
            room(entries, most),
            Deadline::after(timeout),
            writer::<Format>(entries, sources),
        )
    })
}

/// Where API 1.20 added `src_addr`, after what the 1.17 headers know.
const SOURCE_OFFSET: usize =
    std::mem::offset_of!(fi_cq_err_entry, err_data_size) + size_of::<usize>();

unsafe extern "C" fn read_error(cq: *mut fid_cq, to: *mut fi_cq_err_entry, _: u64) -> isize {
    count(|| {
        // SAFETY: the arguments are as `fi_cq_readerr` requires.
        let (cq, to) = (
            unsafe { Handle::<Cq>::of(cq) },
            ptr::NonNull::new(to).ok_or(Error::INVALID)?.as_ptr(),
        );
        // SAFETY: the entry is reached field by field, as it is only as long as its API version says.
        let write = |Failure { entry, error, overflow, detail }: &Failure| unsafe {
            to.cast::<fi_cq_tagged_entry>()
                .write(ptr::from_ref(entry).cast::<fi_cq_tagged_entry>().read());
            ((*to).olen, (*to).err, (*to).prov_errno) = (*overflow, error.code(), error.code());
            let size = if cq.api_version >= sys::version(1, 5) {
                &raw mut (*to).err_data_size
            } else {
                ptr::null_mut()
            };
            call::give_detail(detail, &raw mut (*to).err_data, size);
            if cq.api_version >= sys::version(1, 20) {
                to.byte_add(SOURCE_OFFSET).cast::<fi_addr_t>().write(entry.source);
            }
        };
        cq.cq.read_error(write).map(|()| 1)
    })
}

unsafe extern "C" fn signal(cq: *mut fid_cq) -> i32 {
    // SAFETY: the arguments are as `fi_cq_signal` requires.
    status(|| Ok(unsafe { Handle::<Cq>::of(cq) }.cq.signal()))
}
