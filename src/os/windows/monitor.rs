//! `weft top` needs Linux, so here nobody asks a process for its counts.

use std::{convert::Infallible, future, io};

/// Listens to nothing.
pub struct Listener;

impl Listener {
    /// Opens nothing.
    pub fn open() -> io::Result<Self> {
        Ok(Self)
    }

    /// Waits for ever.
    pub async fn serve(self, _snapshot: impl Fn() -> String) -> io::Result<Infallible> {
        future::pending().await
    }
}
