//! The files and the clock through which a host's processes take turns.

use std::{
    env,
    fs::File,
    io,
    os::windows::fs::FileExt,
    path::{Path, PathBuf},
};

use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};

/// Nanoseconds on a clock that all of the host's processes share.
pub fn now() -> u64 {
    let (mut ticks, mut per_second) = (0, 1);
    // SAFETY: each call fills one integer.
    unsafe {
        QueryPerformanceCounter(&raw mut ticks);
        QueryPerformanceFrequency(&raw mut per_second);
    }
    (i128::from(ticks) * 1_000_000_000 / i128::from(per_second)) as u64
}

/// Windows does not tell, so work counts only until the socket has taken it.
pub fn bytes_queued(_: &super::socket::Socket) -> usize {
    0
}

/// Where this user's table called `name` lies.
pub fn private_table(name: &str) -> PathBuf {
    env::temp_dir().join(name)
}

/// Opens a table, or makes it. Who may use it follows from its folder.
pub fn open_table(path: &Path, _is_public: bool) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Reads as much as there is from `offset` on.
pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(bytes, offset)
}

/// Writes `bytes` at `offset`.
pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.seek_write(bytes, offset).map(drop)
}
