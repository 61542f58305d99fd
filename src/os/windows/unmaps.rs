//! weft learns of no unmapping on Windows, so no registration is kept there.

use std::{io, ops::Range};

/// Cannot be made.
#[derive(Debug)]
pub enum Watcher {}

impl Watcher {
    /// Fails.
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Starts to watch `range`.
    pub fn watch(&mut self, _range: &Range<usize>) -> bool {
        match *self {}
    }

    /// Whether there are changes to catch up on.
    pub fn is_behind(&self) -> bool {
        match *self {}
    }

    /// Reports the changes.
    pub fn catch_up(&mut self, _changed: impl FnMut(&Range<usize>)) -> bool {
        match *self {}
    }
}
