//! `fid_av`.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr,
    sync::{Arc, OnceLock},
};

use super::{
    address_set,
    call::{self, count, guard, status},
    domain::Domain,
    event_queue::Eq,
    handle::{Handle, object, table},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::{
        address_vector::AddressVector,
        event_queue::{Event, EventQueue, Fault, Subject},
        resolve,
    },
    session::{MAX_NAME, Name},
};

pub struct Av {
    pub av: AddressVector,
    /// Insertions are reported as events.
    is_asynchronous: bool,
    events: OnceLock<Arc<EventQueue>>,
}

object!(Av: fid_av, bind: bind);

#[allow(clippy::needless_update, reason = "the 2.x headers have more slots, which may be null")]
static OPS: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert: Some(insert),
    insertsvc: Some(insert_service),
    insertsym: Some(insert_symmetric),
    remove: Some(remove),
    lookup: Some(lookup),
    straddr: Some(print),
    av_set: Some(address_set::open),
    // SAFETY: the table holds only a size and optional functions.
    ..unsafe { std::mem::zeroed() }
};

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_av_attr,
    out: *mut *mut fid_av,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_av_open` requires.
        let (domain, attr, out) =
            unsafe { (Handle::<Domain>::of(domain), call::output(attr)?, call::output(out)?) };
        if attr.type_ > FI_AV_TABLE || attr.flags & !(FI_EVENT | FI_SYMMETRIC | FI_READ) != 0 {
            return Err(Error::INVALID);
        }
        let mut av = AddressVector::open(&domain.domain, attr.rx_ctx_bits as u32)?;
        if !attr.name.is_null() {
            // SAFETY: the arguments are as `fi_av_open` requires.
            let name = unsafe { CStr::from_ptr(attr.name) };
            let map = av.share(name.to_bytes(), attr.flags & FI_READ != 0)?;
            // Addresses mean the same in every process, whatever base the caller gives.
            if attr.map_addr.is_null() {
                attr.map_addr = map as *mut c_void;
            }
        } else if attr.flags & FI_READ != 0 {
            return Err(Error::INVALID);
        }
        if attr.type_ == FI_AV_UNSPEC {
            attr.type_ = FI_AV_TABLE;
        }
        let av = Av { av, is_asynchronous: attr.flags & FI_EVENT != 0, events: OnceLock::new() };
        *out = Handle::create(av, (FI_CLASS_AV, context), vec![domain.hold()], |fid| fid_av {
            fid,
            ops: table(&OPS),
        });
        Ok(())
    })
}

unsafe extern "C" fn bind(fid: *mut fid, other: *mut fid, _: u64) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_av_bind` requires.
        let (av, eq) = unsafe { (Handle::<Av>::of(fid), Handle::<Eq>::checked(other)?) };
        av.events.set(eq.events.clone()).map_err(|_| Error::INVALID)?;
        av.depend_on(eq);
        Ok(())
    })
}

/// Inserts `names`, and reports on each as the flags and the vector's mode say.
///
/// # Safety
/// `out` is null or has room for them all. So has `context`, as ints, under `FI_SYNC_ERR`.
unsafe fn insert_all(
    av: &Handle<Av>,
    names: impl Iterator<Item = Result<Name>>,
    out: *mut fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> Result<usize> {
    if flags & !(FI_MORE | FI_SYNC_ERR) != 0
        || (flags & FI_SYNC_ERR != 0 && (av.is_asynchronous || context.is_null()))
    {
        return Err(Error::BAD_FLAGS);
    }
    av.av.check_writable()?;
    let events = av.is_asynchronous.then(|| av.events.get().ok_or(Error::NO_EQ)).transpose()?;
    let (subject, mut inserted) = (Subject { context: context as usize, ..av.subject() }, 0);
    for (index, name) in names.enumerate() {
        let address = name.and_then(|name| av.av.insert(name));
        // SAFETY: by the contract above.
        unsafe {
            if !out.is_null() {
                out.add(index).write(address.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if flags & FI_SYNC_ERR != 0 {
                context.cast::<i32>().add(index).write(address.err().map_or(0, Error::code));
            }
        }
        match (address, events) {
            (Ok(_), _) => inserted += 1,
            (Err(error), Some(events)) => events.push(Event::Failed(Fault {
                subject,
                data: index as u64,
                error,
                detail: Vec::new(),
            })),
            (Err(_), None) => {}
        }
    }
    let Some(events) = events else { return Ok(inserted) };
    events.push(Event::Plain { kind: FI_AV_COMPLETE, subject, data: inserted as u64 });
    Ok(0)
}

unsafe extern "C" fn insert(
    av: *mut fid_av,
    mut names: *const c_void,
    total: usize,
    out: *mut fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> i32 {
    count(|| {
        // SAFETY: the arguments are as `fi_av_insert` requires.
        let av = unsafe { Handle::<Av>::of(av) };
        if names.is_null() && total > 0 {
            return Err(Error::INVALID);
        }
        // What is not a name is taken to be as long as the domain's own.
        let usual_len = av.av.domain.info.source.map_or(MAX_NAME, |name| name.encoded_len());
        let names = (0..total).map(|_| {
            // SAFETY: the arguments are as `fi_av_insert` requires.
            let name = unsafe { call::name(names) };
            names = names.wrapping_byte_add(name.map_or(usual_len, |name| name.encoded_len()));
            name
        });
        // SAFETY: the arguments are as `fi_av_insert` requires.
        unsafe { insert_all(av, names, out, flags, context) }
    })
}

unsafe extern "C" fn insert_service(
    av: *mut fid_av,
    node: *const c_char,
    service: *const c_char,
    out: *mut fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> i32 {
    // SAFETY: the arguments are as `fi_av_insertsvc` requires.
    unsafe { insert_symmetric(av, node, 1, service, 1, out, flags, context) }
}

unsafe extern "C" fn insert_symmetric(
    av: *mut fid_av,
    node: *const c_char,
    nodes: usize,
    service: *const c_char,
    services: usize,
    out: *mut fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> i32 {
    count(|| {
        // SAFETY: the arguments are as `fi_av_insertsym` requires.
        let (av, node, service) = unsafe {
            (Handle::<Av>::of(av), call::text(node).ok_or(Error::INVALID)?, call::text(service))
        };
        let names = resolve::symmetric(
            (&node, nodes),
            (service.as_deref(), services),
            av.av.domain.info.addr_format,
        );
        // SAFETY: the arguments are as `fi_av_insertsym` requires.
        unsafe { insert_all(av, names, out, flags, context) }
    })
}

unsafe extern "C" fn remove(
    av: *mut fid_av,
    addresses: *mut fi_addr_t,
    count: usize,
    _: u64,
) -> i32 {
    // SAFETY: the arguments are as `fi_av_remove` requires.
    status(|| unsafe { Handle::<Av>::of(av).av.remove(call::array(addresses, count)?) })
}

unsafe extern "C" fn lookup(
    av: *mut fid_av,
    address: fi_addr_t,
    to: *mut c_void,
    len: *mut usize,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_av_lookup` requires.
        match unsafe { call::give(&Handle::<Av>::of(av).av.lookup(address)?.encode(), to, len) } {
            // Here a name that is cut short is no error.
            Err(Error::TOO_SMALL) => Ok(()),
            other => other,
        }
    })
}

unsafe extern "C" fn print(
    _: *mut fid_av,
    name: *const c_void,
    to: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: the arguments are as `fi_av_straddr` requires.
    let printed = guard(|| unsafe {
        let text = call::name(name)
            .map_or_else(|_| "(not a weft name)".to_owned(), |name| name.to_string());
        call::copy_text(text.as_bytes(), to, std::mem::replace(call::output(len)?, text.len() + 1));
        Ok(to.cast_const())
    });
    printed.unwrap_or(ptr::null())
}
