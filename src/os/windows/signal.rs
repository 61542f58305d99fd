//! A flag that `WSAPoll` can wait for.

use std::{
    io,
    net::{Ipv4Addr, UdpSocket},
    os::windows::io::{AsSocket, BorrowedSocket},
    sync::Arc,
};

use parking_lot::Mutex;

/// A socket that is readable from [`Self::raise`] until [`Self::clear`].
#[derive(Debug)]
pub struct Signal(UdpSocket);

impl Signal {
    /// A signal that is not raised.
    pub fn new() -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect(socket.local_addr()?)?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    /// Makes it readable.
    pub fn raise(&self) {
        // It fails only when the socket is full, and so readable already.
        _ = self.0.send(&[0]);
    }

    /// Makes it quiet.
    pub fn clear(&self) {
        while self.0.recv(&mut [0]).is_ok() {}
    }
}

impl AsSocket for Signal {
    fn as_socket(&self) -> BorrowedSocket<'_> {
        self.0.as_socket()
    }
}

/// A signal from a pool, because a new one takes several system calls.
pub struct Lent(pub Arc<Signal>);

static SPARE: Mutex<Vec<Arc<Signal>>> = Mutex::new(Vec::new());

impl Lent {
    pub fn new() -> io::Result<Self> {
        let spare = SPARE.lock().pop().inspect(|signal| signal.clear());
        spare.map_or_else(|| Signal::new().map(Arc::new), Ok).map(Self)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        SPARE.lock().push(self.0.clone());
    }
}
