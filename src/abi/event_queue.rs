//! `fid_eq`.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr,
    sync::Arc,
};

use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::{
    call::{self, count, describe_error, status},
    fabric::Fabric,
    handle::{Handle, object, table},
    passive,
    wait::Waiting,
};
use crate::{
    base::{
        error::{Error, Result},
        sys::{self, *},
    },
    fabric::{
        event_queue::{Event, EventQueue, Fault},
        wait::{Deadline, Source},
    },
};

pub struct Eq {
    pub waiting: Waiting,
    pub events: Arc<EventQueue>,
    api_version: u32,
}

object!(Eq: fid_eq, control: control);

static OPS: fi_ops_eq = fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read: Some(read),
    readerr: Some(read_error),
    write: Some(write),
    sread: Some(read_blocking),
    strerror: Some(describe),
};

/// The few texts that device events have had. An entry's `prov_errno` says which is its own, because
/// `err_data` may have been cut short or reused by the time that the text is asked for.
static TEXTS: Mutex<Vec<&'static CStr>> = Mutex::new(Vec::new());
/// The `prov_errno` of the first, which is above every error number.
const FIRST_TEXT: usize = 1 << 16;

fn provider_number(error: Error, detail: &[u8]) -> i32 {
    let (Error::IO, Ok(text)) = (error, CStr::from_bytes_with_nul(detail)) else {
        return error.code();
    };
    let mut texts = TEXTS.lock();
    let index = texts.iter().position(|&known| known == text).unwrap_or_else(|| {
        texts.push(Box::leak(text.into()));
        texts.len() - 1
    });
    (FIRST_TEXT + index) as i32
}

unsafe extern "C" fn describe(
    eq: *mut fid_eq,
    number: i32,
    detail: *const c_void,
    to: *mut c_char,
    room: usize,
) -> *const c_char {
    let index = (number as usize).wrapping_sub(FIRST_TEXT);
    // SAFETY: the arguments are as `fi_eq_strerror` requires.
    unsafe {
        let Some(&text) = TEXTS.lock().get(index) else {
            return describe_error(eq, number, detail, to, room);
        };
        call::copy_text(text.to_bytes(), to, room);
        if to.is_null() || room == 0 { text.as_ptr() } else { to }
    }
}

pub unsafe extern "C" fn open(
    fabric: *mut fid_fabric,
    attr: *mut fi_eq_attr,
    out: *mut *mut fid_eq,
    context: *mut c_void,
) -> i32 {
    status(|| {
        // SAFETY: the arguments are as `fi_eq_open` requires.
        let (fabric, attr, out) =
            unsafe { (Handle::<Fabric>::of(fabric), call::input(attr)?, call::output(out)?) };
        if attr.flags & !(FI_WRITE | FI_AFFINITY) != 0 {
            return Err(Error::BAD_FLAGS);
        }
        let events = Arc::new(EventQueue::new()?);
        // SAFETY: the arguments are as `fi_eq_open` requires.
        let waiting =
            unsafe { Waiting::new(attr.wait_obj, attr.wait_set, Source::Events(events.clone())) }?;
        let eq = Eq { waiting, events, api_version: fabric.api_version };
        *out = Handle::create(eq, (FI_CLASS_EQ, context), vec![fabric.hold()], |fid| fid_eq {
            fid,
            ops: table(&OPS),
        });
        Ok(())
    })
}

unsafe extern "C" fn control(fid: *mut fid, command: i32, argument: *mut c_void) -> i32 {
    // SAFETY: the arguments are as `fi_control` requires.
    status(|| unsafe { Handle::<Eq>::of(fid).waiting.control(command, argument) })
}

/// An event's type and its bytes, of which at least the fixed part fits in `room`.
fn encode(event: &Event, room: usize, api_version: u32) -> Result<(u32, Vec<u8>)> {
    let needs = |len| if room < len { Err(Error::TOO_SMALL) } else { Ok(()) };
    Ok(match event {
        // Without a buffer, the caller wants only the type.
        Event::Plain { kind, .. } if room == 0 => (*kind, Vec::new()),
        Event::Plain { kind, subject, data } => {
            needs(size_of::<fi_eq_entry>())?;
            (*kind, [[subject.fid, subject.context].as_bytes(), data.as_bytes()].concat())
        }
        Event::Connection { kind, subject, request, data } => {
            needs(size_of::<fi_eq_cm_entry>())?;
            let info = request
                .as_ref()
                .map_or(Ok(ptr::null_mut()), |request| passive::describe(request, api_version))?;
            (*kind, [[subject.fid, info as usize].as_bytes(), data].concat())
        }
        Event::Written(kind, bytes) => needs(bytes.len()).map(|()| (*kind, bytes.clone()))?,
        Event::Failed(_) => unreachable!("it is read as an error"),
    })
}

unsafe extern "C" fn read(
    eq: *mut fid_eq,
    kind: *mut u32,
    to: *mut c_void,
    room: usize,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are as `fi_eq_read` requires.
    unsafe { read_blocking(eq, kind, to, room, 0, flags) }
}

unsafe extern "C" fn read_blocking(
    eq: *mut fid_eq,
    kind: *mut u32,
    to: *mut c_void,
    room: usize,
    timeout: i32,
    flags: u64,
) -> isize {
    count(|| {
        // SAFETY: the arguments are as `fi_eq_sread` requires.
        let (eq, kind) = unsafe { (Handle::<Eq>::of(eq), call::output(kind)?) };
        let (room, bytes) = (if to.is_null() { 0 } else { room }, |event: &Event, room| {
            encode(event, room, eq.api_version)
        });
        let (read_kind, bytes) =
            eq.events
                .read(flags & FI_PEEK != 0, Deadline::after(timeout), |event| bytes(event, room))?;
        *kind = read_kind;
        // SAFETY: the arguments are as `fi_eq_sread` requires.
        Ok(unsafe { call::copy_out(&bytes, to, room) })
    })
}

unsafe extern "C" fn read_error(eq: *mut fid_eq, to: *mut fi_eq_err_entry, flags: u64) -> isize {
    count(|| {
        // SAFETY: the arguments are as `fi_eq_readerr` requires.
        let (eq, to) = (
            unsafe { Handle::<Eq>::of(eq) },
            ptr::NonNull::new(to).ok_or(Error::INVALID)?.as_ptr(),
        );
        // SAFETY: the entry is reached field by field, as it is only as long as its API version says.
        let write = |Fault { subject, data, error, detail }: &Fault| unsafe {
            ((*to).fid, (*to).context, (*to).data) =
                (subject.fid as *mut fid, subject.context as *mut c_void, *data);
            ((*to).err, (*to).prov_errno) = (error.code(), provider_number(*error, detail));
            let size = if eq.api_version >= sys::version(1, 5) {
                &raw mut (*to).err_data_size
            } else {
                ptr::null_mut()
            };
            call::give_detail(detail, &raw mut (*to).err_data, size);
        };
        eq.events.read_error(flags & FI_PEEK != 0, write).map(|()| size_of::<fi_eq_err_entry>())
    })
}

unsafe extern "C" fn write(
    eq: *mut fid_eq,
    kind: u32,
    bytes: *const c_void,
    len: usize,
    _: u64,
) -> isize {
    count(|| {
        // SAFETY: the arguments are as `fi_eq_write` requires.
        let (eq, bytes) = unsafe { (Handle::<Eq>::of(eq), call::array(bytes.cast::<u8>(), len)?) };
        eq.events.push(Event::Written(kind, bytes.to_vec()));
        Ok(len)
    })
}
