//! Memory that weft does not own, behind safe types: user buffers and registered regions.

pub mod atomic;
pub mod buffer;
pub mod placement;
pub mod region;
pub mod registration;
pub mod reserve;
pub mod shareable;
