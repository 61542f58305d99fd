//! How `weft top` asks a process for its counts: over an abstract socket, which leaves no file.
//!
//! A connection is the question, and the answer is text up to the close. Each side checks that the
//! other is the same user.

use std::{
    convert::Infallible,
    fs,
    io::{self, IoSlice, Read},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::{net::sockopt::set_socket_send_buffer_size, process::geteuid};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::time::sleep;

use super::socket::{self, Attended, Place};

const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_secs(1);
const LONGEST_ANSWER: usize = 4 << 20;

/// The socket on which this process answers.
pub struct Listener(socket::Socket);

impl Listener {
    /// Starts to listen. The name is random, since containers can share both it and a PID.
    pub fn open() -> io::Result<Self> {
        let name = format!("{}{:016x}", prefix(), u64::from_ne_bytes(crate::os::random()));
        socket::Socket::listen(&Place::Local(name)).map(Self)
    }

    /// Answers on the service thread. It waits for no asker: what a socket cannot take is cut off.
    pub async fn serve(self, snapshot: impl Fn() -> String) -> io::Result<Infallible> {
        let listener = Attended::new(self.0)?;
        loop {
            let Ok(asker) = listener.accept().await else {
                sleep(PAUSE_AFTER_SHORTAGE).await;
                continue;
            };
            // A process that was stopped finds many who have given up.
            if asker.socket().is_open() && own_users_pid(asker.socket()).is_some() {
                let text = snapshot();
                let _ = set_socket_send_buffer_size(asker.socket(), LONGEST_ANSWER);
                let _ = asker.socket().write(&[IoSlice::new(text.as_bytes())]);
            }
        }
    }
}

/// What one process said.
pub struct Answer {
    /// Tells processes apart for as long as they live.
    pub socket: String,
    /// Its PID; zero if it is outside this PID namespace, or cannot be told.
    pub pid: i32,
    /// Its snapshot; `None` if it did not answer in time, as when it is stopped.
    pub text: Option<String>,
}

/// Asks all of this user's processes in this network namespace, and waits at most `patience`.
pub fn ask_all(patience: Duration) -> io::Result<Vec<Answer>> {
    let (table, prefix) = (fs::read("/proc/net/unix")?, format!("@{}", prefix()));
    let table = String::from_utf8_lossy(&table);
    let paths = table.lines().filter_map(|line| line.split_whitespace().nth(7));
    let mut names: Vec<_> = paths.filter(|path| path.starts_with(&prefix)).collect();
    names.sort_unstable();
    names.dedup();

    let mut answers = Vec::new();
    // Asking many at once makes the silent ones share one wait.
    for batch in names.chunks(256) {
        let asked: Vec<_> = batch.iter().map(|name| (name, connect(&name[1..]))).collect();
        let deadline = Instant::now() + patience;
        answers.extend(asked.into_iter().filter_map(|(&name, connection)| {
            let (pid, text) = match connection {
                Ok(socket) => (own_users_pid(&socket)?, read_by(&socket, deadline).ok()),
                // Earlier questions fill its backlog.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => (0, None),
                Err(_) => return None,
            };
            Some(Answer { socket: name.to_owned(), pid, text })
        }));
    }
    Ok(answers)
}

fn prefix() -> String {
    format!("weft-top-{}-", geteuid().as_raw())
}

fn connect(name: &str) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(format!("\0{name}"))?)?;
    Ok(socket)
}

fn own_users_pid(socket: &impl AsFd) -> Option<i32> {
    // rustix's call cannot hold the zero that stands for another PID namespace.
    let peer = getsockopt(socket, PeerCredentials).ok()?;
    (peer.uid() == geteuid().as_raw()).then_some(peer.pid())
}

fn read_by(socket: &Socket, deadline: Instant) -> io::Result<String> {
    let left = deadline.saturating_duration_since(Instant::now());
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
    let mut bytes = Vec::new();
    socket.take(LONGEST_ANSWER as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
