//! What depends on the operating system.

mod mappings;
pub mod pinning;
pub mod unmaps;
