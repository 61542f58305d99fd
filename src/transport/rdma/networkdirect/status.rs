//! NetworkDirect's status values, and the libfabric error that each stands for.

use std::{fmt, io};

use crate::base::{error::Error, sys};

/// What a call returned, or how a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub struct Status(u32);

macro_rules! statuses {
    ($($name:ident = $value:literal, $error:ident;)*) => {
        impl Status {
            $(pub const $name: Self = Self($value);)*

            fn meaning(self) -> (&'static str, u64) {
                match self {
                    $(Self::$name => (concat!("ND_", stringify!($name)), sys::$error as u64),)*
                    Self(0xC000_00EF..=0xC000_00F8) => Self::INVALID_PARAMETER.meaning(),
                    _ => ("an unknown NetworkDirect status", sys::FI_EIO),
                }
            }
        }
    };
}

statuses! {
    TIMEOUT = 0x102, FI_ETIMEDOUT;
    PENDING = 0x103, FI_EINPROGRESS;
    BUFFER_OVERFLOW = 0x8000_0005, FI_EOVERFLOW;
    DEVICE_BUSY = 0x8000_0011, FI_EBUSY;
    NO_MORE_ENTRIES = 0x8000_001A, FI_EAGAIN;
    UNSUCCESSFUL = 0xC000_0001, FI_EIO;
    ACCESS_VIOLATION = 0xC000_0005, FI_EACCES;
    INVALID_HANDLE = 0xC000_0008, FI_EBADF;
    INVALID_PARAMETER = 0xC000_000D, FI_EINVAL;
    INVALID_DEVICE_REQUEST = 0xC000_0010, FI_EINVAL;
    NO_MEMORY = 0xC000_0017, FI_ENOMEM;
    INVALID_PARAMETER_MIX = 0xC000_0030, FI_EINVAL;
    DATA_OVERRUN = 0xC000_003C, FI_E2BIG;
    SHARING_VIOLATION = 0xC000_0043, FI_EADDRINUSE;
    INSUFFICIENT_RESOURCES = 0xC000_009A, FI_ENOMEM;
    DEVICE_NOT_READY = 0xC000_00A3, FI_ENETDOWN;
    IO_TIMEOUT = 0xC000_00B5, FI_ETIMEDOUT;
    NOT_SUPPORTED = 0xC000_00BB, FI_EOPNOTSUPP;
    INTERNAL_ERROR = 0xC000_00E5, FI_EIO;
    CANCELED = 0xC000_0120, FI_ECANCELED;
    REMOTE_ERROR = 0xC000_013D, FI_EREMOTEIO;
    INVALID_ADDRESS = 0xC000_0141, FI_EADDRNOTAVAIL;
    INVALID_DEVICE_STATE = 0xC000_0184, FI_EOPBADSTATE;
    INVALID_BUFFER_SIZE = 0xC000_0206, FI_EMSGSIZE;
    TOO_MANY_ADDRESSES = 0xC000_0209, FI_EADDRNOTAVAIL;
    ADDRESS_ALREADY_EXISTS = 0xC000_020A, FI_EADDRINUSE;
    CONNECTION_REFUSED = 0xC000_0236, FI_ECONNREFUSED;
    CONNECTION_INVALID = 0xC000_023A, FI_ENOTCONN;
    CONNECTION_ACTIVE = 0xC000_023B, FI_EISCONN;
    NETWORK_UNREACHABLE = 0xC000_023C, FI_ENETUNREACH;
    HOST_UNREACHABLE = 0xC000_023D, FI_EHOSTUNREACH;
    CONNECTION_ABORTED = 0xC000_0241, FI_ECONNABORTED;
    DEVICE_REMOVED = 0xC000_02B6, FI_ENODEV;
}

impl Status {
    /// `Ok` for success alone. `ND_TIMEOUT` is not negative, but its call has not worked.
    #[inline]
    pub fn check(self) -> Result<(), Self> {
        if self.0 == 0 { Ok(()) } else { Err(self) }
    }

    pub fn name(self) -> &'static str {
        self.meaning().0
    }

    pub fn error(self) -> Error {
        Error::from_code(self.meaning().1 as i32).unwrap_or(Error::IO)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {:#x})", self.error(), self.name(), self.0)
    }
}

impl std::error::Error for Status {}

impl From<Status> for io::Error {
    fn from(status: Status) -> Self {
        let kind = match status.error() {
            Error::NO_MEMORY => io::ErrorKind::OutOfMemory,
            Error::ADDRESS_IN_USE => io::ErrorKind::AddrInUse,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_status_has_a_libfabric_error() {
        assert_eq!(Status::CONNECTION_REFUSED.error(), Error::CONNECTION_REFUSED);
        assert_eq!(Status(0xC000_00F3).error(), Error::INVALID);
        assert_eq!(Status(0xDEAD_BEEF).error(), Error::IO);
        assert_eq!(
            Status::TIMEOUT.check().unwrap_err().to_string(),
            "Connection timed out (ND_TIMEOUT, 0x102)"
        );
    }
}
