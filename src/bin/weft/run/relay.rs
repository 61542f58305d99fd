//! Copies a job's stderr through, and takes the ranks' traffic counts out of it.
//!
//! stderr is the one channel that every launcher brings back from every host.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, PipeReader, PipeWriter, Read, Write},
    thread::{self, JoinHandle},
};

use indicatif::{HumanBytes, HumanCount};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::record::Record;

/// How long an unfinished line, such as a prompt, waits for its end.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// An unfinished line that is longer is not a record.
const LONGEST_RECORD: usize = 1024;
/// One read empties the largest pipe that an ordinary user can make.
const READ_SIZE: usize = 1 << 20;
const MARK: &[u8] = b"weft: transport=";

/// The operations and bytes that were sent on each transport.
#[derive(Debug, Default, PartialEq)]
pub struct Carried(BTreeMap<String, (u64, u64)>);

impl Carried {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `line`, if it is a record of traffic.
    fn add(&mut self, line: &[u8]) -> Option<()> {
        line.windows(MARK.len()).find(|window| *window == MARK)?;
        let record = Record::parse(&String::from_utf8_lossy(line))?;
        let (ops, bytes) = self.0.entry(record.about("transport")?.to_owned()).or_default();
        *ops = ops.saturating_add(record.count("tx_ops"));
        *bytes = bytes.saturating_add(record.count("tx_bytes"));
        Some(())
    }
}

impl fmt::Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(transport, &(ops, bytes))| {
            format!("{} in {} operations over {transport}", HumanBytes(bytes), HumanCount(ops))
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(" and "))
    }
}

pub struct Relay {
    thread: JoinHandle<Carried>,
    /// Closed when the job has ended. What the job leaves behind may keep its stderr open.
    running: PipeWriter,
}

impl Relay {
    /// Also gives the job's stderr.
    pub fn start(shows_records: bool) -> io::Result<(Self, PipeWriter)> {
        let ((source, stderr), (ended, running)) = (io::pipe()?, io::pipe()?);
        let thread = thread::Builder::new().spawn(move || {
            let mut sieve = Sieve { shows_records, ..Sieve::default() };
            // Closing the pipe tells the job what a failed write would have.
            let _ = copy(source, &ended, &mut sieve);
            sieve.carried
        })?;
        Ok((Self { thread, running }, stderr))
    }

    pub fn finish(self) -> Carried {
        drop(self.running);
        self.thread.join().unwrap_or_default()
    }
}

fn copy(mut source: PipeReader, ended: &PipeReader, sieve: &mut Sieve) -> io::Result<()> {
    let mut buffer = vec![0; READ_SIZE];
    loop {
        let mut both = [&source, ended].map(|pipe| PollFd::new(pipe, PollFlags::IN));
        let patience = (!sieve.unfinished.is_empty()).then_some(&PATIENCE);
        rustix::io::retry_on_intr(|| poll(&mut both, patience))?;
        let [readable, last] = both.map(|pipe| !pipe.revents().is_empty());
        let len = if readable { source.read(&mut buffer)? } else { 0 };
        write_out(&sieve.sift(&buffer[..len], last || len == 0))?;
        if last || readable && len == 0 {
            return Ok(());
        }
    }
}

/// Waits where `write_all` would fail: a launcher may make the terminal non-blocking.
fn write_out(mut bytes: &[u8]) -> io::Result<()> {
    let mut stderr = io::stderr();
    while !bytes.is_empty() {
        match stderr.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                rustix::io::retry_on_intr(|| {
                    poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], None)
                })?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[derive(Default)]
struct Sieve {
    shows_records: bool,
    unfinished: Vec<u8>,
    carried: Carried,
}

impl Sieve {
    /// Gives the bytes to pass on. Without `flush` it keeps the start of a line back.
    fn sift(&mut self, bytes: &[u8], flush: bool) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.unfinished);
        text.extend(bytes);
        let mut passed = Vec::with_capacity(text.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            let whole = line.ends_with(b"\n");
            if !whole && !flush && line.len() <= LONGEST_RECORD {
                self.unfinished = line.to_vec();
                break;
            }
            let is_record = whole && self.carried.add(line).is_some();
            // What stands before a record may be the job's own text.
            if self.shows_records || !is_record || !line.starts_with(MARK) {
                passed.extend(line);
            }
        }
        passed
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    const RECORD: &[u8] = b"weft: transport=shm tx_ops=2 tx_bytes=100 rx_ops=9\n";

    #[test]
    fn a_record_behind_other_text_is_counted_and_the_line_kept() {
        let (mut sieve, line) = (Sieve::default(), [b"[1,0]<stderr>:", RECORD].concat());
        assert_eq!(sieve.sift(&line, false), line);
        assert_eq!(sieve.carried.to_string(), "100 B in 2 operations over shm");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn all_but_the_records_passes_however_it_is_cut(
            lines in vec(vec(any::<u8>(), 0..40), 1..8),
            piece in 1..100_usize,
        ) {
            let input = lines.join(&[b"\n", RECORD].concat()[..]);
            let mut sieve = Sieve::default();
            let mut output: Vec<_> =
                input.chunks(piece).flat_map(|bytes| sieve.sift(bytes, false)).collect();
            output.extend(sieve.sift(&[], true));
            prop_assert_eq!(output, lines.join(&b'\n'));
            let records = lines.len() as u64 - 1;
            let counted = sieve.carried.0.get("shm").copied().unwrap_or_default();
            prop_assert_eq!(counted, (2 * records, 100 * records));
        }
    }
}
