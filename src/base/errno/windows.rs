//! On Windows, libfabric's error numbers are neither the system's nor those on the wire.

use std::io::{self, ErrorKind};

use windows_sys::Win32::Networking::WinSock::{WSAEMFILE, WSAEMSGSIZE, WSAENOBUFS};

use super::sys::*;

/// The numbers that Linux has otherwise.
const ON_LINUX: &[(u64, i32)] = &[
    (FI_ENOSYS, 38),
    (FI_EADDRINUSE, 98),
    (FI_EADDRNOTAVAIL, 99),
    (FI_EALREADY, 114),
    (FI_ECANCELED, 125),
    (FI_ECONNABORTED, 103),
    (FI_ECONNREFUSED, 111),
    (FI_ECONNRESET, 104),
    (FI_EHOSTUNREACH, 113),
    (FI_EINPROGRESS, 115),
    (FI_EISCONN, 106),
    (FI_EMSGSIZE, 90),
    (FI_ENETDOWN, 100),
    (FI_ENETUNREACH, 101),
    (FI_ENOBUFS, 105),
    (FI_ENODATA, 61),
    (FI_ENOMSG, 42),
    (FI_ENOPROTOOPT, 92),
    (FI_ENOTCONN, 107),
    (FI_EOPNOTSUPP, 95),
    (FI_EOVERFLOW, 75),
    (FI_ETIMEDOUT, 110),
    (FI_ESHUTDOWN, 108),
    (FI_EHOSTDOWN, 112),
    (FI_EREMOTEIO, 121),
    (FI_EKEYREJECTED, 129),
];

pub fn of(error: &io::Error) -> Option<i32> {
    let number = match (error.raw_os_error()?, error.kind()) {
        (WSAEMFILE, _) => FI_EMFILE,
        (WSAEMSGSIZE, _) => FI_EMSGSIZE,
        (WSAENOBUFS, _) => FI_ENOBUFS,
        (_, ErrorKind::ConnectionAborted) => FI_ECONNABORTED,
        (_, ErrorKind::ConnectionRefused) => FI_ECONNREFUSED,
        (_, ErrorKind::ConnectionReset) => FI_ECONNRESET,
        (_, ErrorKind::HostUnreachable) => FI_EHOSTUNREACH,
        (_, ErrorKind::InvalidInput) => FI_EINVAL,
        (_, ErrorKind::NetworkDown) => FI_ENETDOWN,
        (_, ErrorKind::NetworkUnreachable) => FI_ENETUNREACH,
        (_, ErrorKind::OutOfMemory) => FI_ENOMEM,
        (_, ErrorKind::PermissionDenied) => FI_EACCES,
        (_, ErrorKind::TimedOut) => FI_ETIMEDOUT,
        _ => return None,
    };
    Some(number as i32)
}

pub fn to_linux(number: i32) -> i32 {
    ON_LINUX.iter().find(|(ours, _)| *ours == number as u64).map_or(number, |(_, linux)| *linux)
}

pub fn from_linux(number: i32) -> i32 {
    ON_LINUX.iter().find(|(_, linux)| *linux == number).map_or(number, |(ours, _)| *ours as i32)
}
