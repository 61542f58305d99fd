//! `fi_strerror`. The C runtime has no text for several of the numbers.

use std::ffi::{c_char, c_int};

use crate::base::sys;

macro_rules! texts {
    ($($name:ident: $text:literal,)*) => { &[$((sys::$name as u32, $text),)*] };
}

const TEXTS: &[(u32, &std::ffi::CStr)] = texts! {
    FI_SUCCESS: c"Success",
    FI_EPERM: c"Operation not permitted",
    FI_ENOENT: c"No such file or directory",
    FI_EINTR: c"Interrupted system call",
    FI_EIO: c"Input/output error",
    FI_E2BIG: c"Argument list too long",
    FI_EBADF: c"Bad file descriptor",
    FI_EAGAIN: c"Resource temporarily unavailable",
    FI_ENOMEM: c"Cannot allocate memory",
    FI_EACCES: c"Permission denied",
    FI_EFAULT: c"Bad address",
    FI_EBUSY: c"Device or resource busy",
    FI_ENODEV: c"No such device",
    FI_EINVAL: c"Invalid argument",
    FI_EMFILE: c"Too many open files",
    FI_ENOSPC: c"No space left on device",
    FI_ENOSYS: c"Function not implemented",
    FI_EWOULDBLOCK: c"Operation would block",
    FI_ENOMSG: c"No message of desired type",
    FI_ENODATA: c"No data available",
    FI_EOVERFLOW: c"Value too large for defined data type",
    FI_EMSGSIZE: c"Message too long",
    FI_ENOPROTOOPT: c"Protocol not available",
    FI_EOPNOTSUPP: c"Operation not supported",
    FI_EADDRINUSE: c"Address already in use",
    FI_EADDRNOTAVAIL: c"Cannot assign requested address",
    FI_ENETDOWN: c"Network is down",
    FI_ENETUNREACH: c"Network is unreachable",
    FI_ECONNABORTED: c"Software caused connection abort",
    FI_ECONNRESET: c"Connection reset by peer",
    FI_ENOBUFS: c"No buffer space available",
    FI_EISCONN: c"Transport endpoint is already connected",
    FI_ENOTCONN: c"Transport endpoint is not connected",
    FI_ESHUTDOWN: c"Cannot send after transport endpoint shutdown",
    FI_ETIMEDOUT: c"Connection timed out",
    FI_ECONNREFUSED: c"Connection refused",
    FI_EHOSTDOWN: c"Host is down",
    FI_EHOSTUNREACH: c"No route to host",
    FI_EALREADY: c"Operation already in progress",
    FI_EINPROGRESS: c"Operation now in progress",
    FI_EREMOTEIO: c"Remote I/O error",
    FI_ECANCELED: c"Operation canceled",
    FI_EKEYREJECTED: c"Key was rejected by service",
    FI_ETOOSMALL: c"Provided buffer is too small",
    FI_EOPBADSTATE: c"Operation not permitted in current state",
    FI_EAVAIL: c"Error available",
    FI_EBADFLAGS: c"Flags not supported",
    FI_ENOEQ: c"Missing or unavailable event queue",
    FI_EDOMAIN: c"Invalid resource domain",
    FI_ENOCQ: c"Missing or unavailable completion queue",
    FI_ECRC: c"CRC error",
    FI_ETRUNC: c"Truncation error",
    FI_ENOKEY: c"Required key not available",
    FI_ENOAV: c"Missing or unavailable address vector",
    FI_EOVERRUN: c"Queue has been overrun",
    FI_ENORX: c"Receiver not ready, no receive buffers available",
};

#[unsafe(no_mangle)]
extern "C" fn fi_strerror(number: c_int) -> *const c_char {
    let known = TEXTS.iter().find(|(known, _)| *known == number.unsigned_abs());
    known.map_or(c"Unspecified error", |(_, text)| text).as_ptr()
}
