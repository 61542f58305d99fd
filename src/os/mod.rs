//! What depends on the operating system.

mod mappings;
pub mod numa;
pub mod pinning;
pub mod shares;
pub mod udp;
pub mod unmaps;
