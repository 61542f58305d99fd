//! Memory that one user's processes find by a name, and that is gone once none of them holds it.
//!
//! The name is an abstract socket. Every holder has a copy of that listening socket, and answers a
//! caller with both it and the memory, so no holder is more needed than another.

use std::{io, slice, sync::atomic::AtomicU64, time::Duration};

use crate::os::{
    shared::{SharedMemory, Ticket},
    socket::{Attended, Place, Socket},
};

/// Whether [`NamedMemory::open`] can succeed.
pub const IS_AVAILABLE: bool = true;
const PAUSE: Duration = Duration::from_millis(1);

/// Shared words, which start as zeros.
#[derive(Debug)]
pub struct NamedMemory {
    memory: SharedMemory,
    len: usize,
}

/// Keeps a name in being.
#[derive(Debug)]
pub struct Holder {
    listener: Attended,
    ticket: Ticket,
}

impl NamedMemory {
    /// Finds the `len` words of this name, or else makes them if it `may_create`. It runs on the
    /// service thread, and waits for as long as every holder is stopped.
    pub async fn open(name: &[u8], len: usize, may_create: bool) -> io::Result<(Self, Holder)> {
        let user = rustix::process::geteuid().as_raw();
        let place = Place::Local(format!("weft/named/{user}/{:.32}", blake3::hash(name).to_hex()));
        let bytes = len * size_of::<AtomicU64>();
        loop {
            let opened = match Attended::connect(&place).await {
                Ok(holder) => fetch(&holder, bytes).await,
                Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => Err(error),
                Err(_) if may_create => Socket::listen(&place).and_then(|listener| {
                    SharedMemory::create("weft-named", bytes).map(|made| (listener, made))
                }),
                Err(_) => Err(io::Error::from_raw_os_error(libc::ENOENT)),
            };
            match opened {
                Ok((listener, (memory, ticket))) => {
                    let holder = Holder { listener: Attended::new(listener)?, ticket };
                    return Ok((Self { memory, len }, holder));
                }
                // Another process is making it, or a holder left while it was being asked.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::AddrInUse | io::ErrorKind::ConnectionReset
                    ) =>
                {
                    tokio::time::sleep(PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The words.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping has this many, is aligned, and is only ever used as atomics.
        unsafe { slice::from_raw_parts(self.memory.start().as_ptr().cast(), self.len) }
    }
}

async fn fetch(holder: &Attended, bytes: usize) -> io::Result<(Socket, (SharedMemory, Ticket))> {
    if !is_same_user(holder) {
        return Err(io::Error::from_raw_os_error(libc::EACCES));
    }
    let [listener, ticket] = <[Ticket; 2]>::try_from(holder.read_exact(&mut [0]).await?)
        .map_err(|_| io::Error::other("its holder sent no memory"))?;
    Ok((Socket::redeem(listener)?, (SharedMemory::open(&ticket, bytes)?, ticket)))
}

fn is_same_user(line: &Attended) -> bool {
    line.socket().neighbour().is_ok_and(|(is_same_user, _)| is_same_user)
}

impl Holder {
    /// Answers callers for ever. One that gets no answer calls again.
    pub async fn serve(self) {
        loop {
            let answered = self.listener.accept().await.and_then(|caller| {
                if !is_same_user(&caller) {
                    return Ok(());
                }
                caller
                    .socket()
                    .write_short(&[0], &[&self.listener.socket().ticket()?, &self.ticket])
            });
            if answered.is_err() {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}
