//! On Windows `long double` has 8 bytes under MSVC and 16 under MinGW, so neither callers nor
//! peers agree on it. Atomics on it are refused.

pub(super) const IS_PORTABLE: bool = false;

/// Stands in for the type, and is never computed with.
pub(super) type LongDouble = f64;
