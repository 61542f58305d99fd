//! Windows has no `fork`.

/// A number that would differ in a forked child.
pub fn generation() -> u32 {
    0
}
