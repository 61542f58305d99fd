//! libfabric error numbers.

use std::{ffi::CStr, fmt, io};

use super::{errno, sys};

/// A positive `FI_E*` number. The cause is logged where it is found; only the number travels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(std::num::NonZeroI32);

/// The result of anything that can end in an `FI_E*` number.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! errors {
    ($($name:ident = $code:ident,)*) => {
        impl Error {
            $(
                #[doc = concat!("`", stringify!($code), "`.")]
                pub const $name: Self = Self::from_code(sys::$code as i32).unwrap();
            )*
        }
    };
}

errors! {
    ACCESS = FI_EACCES,
    ADDRESS_IN_USE = FI_EADDRINUSE,
    ADDRESS_NOT_AVAILABLE = FI_EADDRNOTAVAIL,
    AGAIN = FI_EAGAIN,
    AVAILABLE = FI_EAVAIL,
    BAD_FLAGS = FI_EBADFLAGS,
    BAD_STATE = FI_EOPBADSTATE,
    BUSY = FI_EBUSY,
    CANCELED = FI_ECANCELED,
    CONNECTION_REFUSED = FI_ECONNREFUSED,
    CONNECTION_RESET = FI_ECONNRESET,
    DOMAIN = FI_EDOMAIN,
    HOST_UNREACHABLE = FI_EHOSTUNREACH,
    INVALID = FI_EINVAL,
    IO = FI_EIO,
    IS_CONNECTED = FI_EISCONN,
    KEY_REJECTED = FI_EKEYREJECTED,
    MESSAGE_SIZE = FI_EMSGSIZE,
    NO_AV = FI_ENOAV,
    NO_CQ = FI_ENOCQ,
    NO_DATA = FI_ENODATA,
    NO_DEVICE = FI_ENODEV,
    NO_ENTRY = FI_ENOENT,
    NO_EQ = FI_ENOEQ,
    NO_KEY = FI_ENOKEY,
    NO_MEMORY = FI_ENOMEM,
    NO_MESSAGE = FI_ENOMSG,
    NO_OPTION = FI_ENOPROTOOPT,
    NOT_CONNECTED = FI_ENOTCONN,
    NOT_IMPLEMENTED = FI_ENOSYS,
    NOT_SUPPORTED = FI_EOPNOTSUPP,
    OTHER = FI_EOTHER,
    REMOTE_IO = FI_EREMOTEIO,
    TIMED_OUT = FI_ETIMEDOUT,
    TOO_SMALL = FI_ETOOSMALL,
    TRUNCATED = FI_ETRUNC,
}

impl Error {
    /// The error with this positive number; `None` for success and for negative numbers.
    pub const fn from_code(code: i32) -> Option<Self> {
        match std::num::NonZeroI32::new(code) {
            Some(code) if code.get() > 0 => Some(Self(code)),
            _ => None,
        }
    }

    /// The positive number.
    pub const fn code(self) -> i32 {
        self.0.get()
    }

    /// The number as frames carry it, which is Linux's.
    pub fn to_wire(self) -> u64 {
        errno::to_linux(self.code()) as u64
    }

    /// The reverse of [`Self::to_wire`]; `None` for what is no error's number.
    pub fn from_wire(number: u64) -> Option<Self> {
        Self::from_code(errno::from_linux(number.try_into().ok()?))
    }

    /// The error that the system's own number stands for, if it has one.
    pub fn from_system(error: &io::Error) -> Option<Self> {
        errno::of(error).and_then(Self::from_code)
    }

    /// libfabric's text for the number.
    pub fn text(self) -> &'static CStr {
        // SAFETY: fi_strerror returns a terminated string that is never freed, for any number.
        unsafe { CStr::from_ptr(sys::fi_strerror(self.code())) }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::from_system(&error).unwrap_or(match error.kind() {
            io::ErrorKind::AddrInUse => Self::ADDRESS_IN_USE,
            io::ErrorKind::AddrNotAvailable => Self::ADDRESS_NOT_AVAILABLE,
            _ => Self::IO,
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().to_string_lossy().fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({})", self.code())
    }
}

impl std::error::Error for Error {}
