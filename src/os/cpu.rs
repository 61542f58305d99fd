//! What the processor offers the fast path.

/// Declares a function that is one hint, given for x86-64 and for AArch64.
macro_rules! prefetches {
    ($($(#[$doc:meta])* $name:ident: $x86:literal, $arm:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<T>(address: *const T) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the instruction is a hint, and changes nothing that a program can see.
            unsafe {
                std::arch::asm!($x86, in(reg) address, options(nostack, preserves_flags, readonly));
            }
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            unsafe {
                std::arch::asm!($arm, in(reg) address, options(nostack, preserves_flags, readonly));
            }
            let _ = address;
        }
    )*};
}

prefetches! {
    /// Starts to fetch a cache line for reading. It never faults.
    prefetch: "prefetcht0 [{}]", "prfm pldl1keep, [{}]";
    /// Starts to fetch a cache line for writing. It never faults.
    prefetch_for_write: "prefetchw [{}]", "prfm pstl1keep, [{}]";
}

/// Runs a slow path out of line. What `work` captures is stored only if it runs, which matters:
/// stores queue up behind a frame's, whose cache line is still on its way from another core.
#[cold]
#[inline(never)]
pub fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}
