//! The files and the clock through which a host's processes take turns.

use std::{
    fs::{File, Permissions},
    io,
    os::fd::AsRawFd,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::{
    process::geteuid,
    time::{ClockId, clock_gettime},
};

/// Nanoseconds on a clock that all of the host's processes share.
#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// What a TCP socket has taken and the device has yet to send. Bytes that only wait for an
/// acknowledgement are left out, because that may be delayed on an idle device.
pub fn bytes_queued(socket: &super::socket::Socket) -> usize {
    let mut unsent = 0i32;
    // SAFETY: this request writes one int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut unsent) };
    unsent as usize + super::udp::memory_count(socket, libc::SK_MEMINFO_WMEM_ALLOC) as usize
}

/// Where this user's table called `name` lies.
pub fn private_table(name: &str) -> PathBuf {
    format!("/dev/shm/{name}.{}", geteuid().as_raw()).into()
}

/// Opens a table, or makes it: for whoever can reach its folder if `is_public`, and otherwise for
/// this user. Others can make names there, so it must be a plain file that has no other name.
pub fn open_table(path: &Path, is_public: bool) -> io::Result<File> {
    let mode = if is_public { 0o666 } else { 0o600 };
    let mut options = File::options();
    options.read(true).write(true).mode(mode).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    // In a sticky folder, Linux refuses to open another user's file with O_CREAT.
    let file = options.open(path).or_else(|_| options.create(true).open(path))?;
    let facts = file.metadata()?;
    let is_ours = facts.uid() == geteuid().as_raw();
    if !facts.is_file() || facts.nlink() > 1 {
        return Err(io::Error::other("it is not a plain file with one name"));
    } else if !is_ours && !is_public {
        return Err(io::Error::other("it belongs to another user"));
    } else if is_ours && facts.len() == 0 {
        // The umask has had its way with a new file.
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(file)
}

/// Reads as much as there is from `offset` on.
pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(bytes, offset)
}

/// Writes all of `bytes` at `offset`.
pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}
