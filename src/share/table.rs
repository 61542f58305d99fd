//! The file in which the processes that use a device post their reports.
//!
//! It is a row of records that each check themselves, so it needs no set-up and no lock, and
//! whatever is damaged counts as free. It is read and written by system calls, because a mapping
//! would crash its users if someone cut the file short.

use std::{fs::File, io, path::PathBuf};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::schedule::{Nanos, PERIOD, Report};
use crate::os::shares;

/// The most processes that can have work on a device at once.
const RECORDS: usize = 1024;
/// A newcomer picks among this many free records, so that two seldom pick the same.
const CHOICES: usize = 8;
/// How often the file is opened again, in case it has been removed or replaced.
const REOPEN_INTERVAL: Nanos = 250_000_000;
/// Changes with the layout or the meaning of a record.
const VERSION: u64 = 1;

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
struct Record {
    process: u64,
    tenant: u64,
    heartbeat: u64,
    share: u32,
    debt: u32,
    used: u32,
    is_fixed: u16,
    is_busy: u16,
    check: u64,
}

impl Record {
    fn new(process: u64, report: Report) -> Self {
        let Report { tenant, heartbeat, share, debt, used, .. } = report;
        let (is_fixed, is_busy) = (report.is_fixed.into(), report.is_busy.into());
        let record =
            Self { process, tenant, heartbeat, share, debt, used, is_fixed, is_busy, check: 0 };
        Self { check: record.checksum(), ..record }
    }

    fn checksum(&self) -> u64 {
        let (words, _) = self.as_bytes()[..size_of::<Self>() - size_of::<u64>()].as_chunks();
        words.iter().fold(VERSION, |sum, &word| {
            (sum ^ u64::from_ne_bytes(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
        })
    }

    fn report(&self, now: Nanos) -> Option<Report> {
        let Self { tenant, heartbeat, share, debt, used, .. } = *self;
        let (is_fixed, is_busy) = (self.is_fixed != 0, self.is_busy != 0);
        let report = Report { tenant, heartbeat, share, debt, used, is_fixed, is_busy };
        let is_sound = || (1..=PERIOD).contains(&share.into()) && self.check == self.checksum();
        (report.is_live(now) && is_sound()).then_some(report)
    }
}

/// One process's access to a table.
pub struct Table {
    pub path: PathBuf,
    is_public: bool,
    file: Option<File>,
    reopen_at: Nanos,
    process: u64,
    /// The record that this process writes.
    index: Option<usize>,
    records: Box<[Record]>,
    /// How many of them the file held.
    len: usize,
}

impl Table {
    /// For the process with the random number `process`. Other users may write a public table.
    pub fn new(path: PathBuf, is_public: bool, process: u64) -> Self {
        let records = vec![Record::new_zeroed(); RECORDS].into();
        Self { path, is_public, file: None, reopen_at: 0, process, index: None, records, len: 0 }
    }

    /// Adds the other processes' live reports to `others`.
    pub fn read(&mut self, now: Nanos, others: &mut Vec<Report>) -> io::Result<()> {
        self.len = 0;
        if now >= self.reopen_at {
            (self.file, self.reopen_at) = (None, now + REOPEN_INTERVAL);
            self.file = Some(shares::open_table(&self.path, self.is_public)?);
        }
        let Some(file) = &self.file else { return Ok(()) };
        self.len = shares::read_at(file, self.records.as_mut_bytes(), 0)? / size_of::<Record>();
        let records = self.records[..self.len].iter();
        others.extend(records.filter(|r| r.process != self.process).filter_map(|r| r.report(now)));
        Ok(())
    }

    /// Posts this process's report, moving if the last read showed another in its record.
    pub fn write(&mut self, report: Report) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let is_free = |&index: &usize| {
            self.records[..self.len].get(index).is_none_or(|record| {
                record.process == self.process || record.report(report.heartbeat).is_none()
            })
        };
        let choice = (self.process ^ report.heartbeat) as usize % CHOICES;
        self.index = (self.index.filter(is_free))
            .or_else(|| (0..RECORDS).filter(is_free).take(choice + 1).last());
        let full = || io::Error::other(format!("all its {RECORDS} records are in use"));
        let offset = self.index.ok_or_else(full)? * size_of::<Record>();
        shares::write_at(file, Record::new(self.process, report).as_bytes(), offset as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process};

    use proptest::prelude::*;

    use super::*;
    use crate::share::schedule::LIFE;

    const START: Nanos = 100 * PERIOD;

    struct Scratch(PathBuf);

    impl Scratch {
        fn new(name: &str) -> Self {
            Self(env::temp_dir().join(format!("weft-test-{}-{name}", process::id())))
        }

        fn tables<const N: usize>(&self) -> [Table; N] {
            std::array::from_fn(|process| Table::new(self.0.clone(), false, process as u64 * 8))
        }
    }

    impl Drop for Scratch {
        fn drop(&mut self) {
            _ = fs::remove_file(&self.0);
        }
    }

    /// All read, and then all write, so that newcomers race. Gives how many others each saw.
    fn round<const N: usize>(tables: &mut [Table; N], now: Nanos) -> [usize; N] {
        let seen = tables.each_mut().map(|table| {
            let mut others = Vec::new();
            table.read(now, &mut others).unwrap();
            others.len()
        });
        let report = Report { heartbeat: now, share: 1, ..Report::default() };
        tables.iter_mut().for_each(|table| table.write(report).unwrap());
        seen
    }

    fn settle<const N: usize>(tables: &mut [Table; N], from: Nanos) -> [usize; N] {
        (1..=N as u64).for_each(|step| _ = round(tables, from + step));
        round(tables, from + PERIOD)
    }

    #[test]
    fn racing_newcomers_find_each_other_and_a_silent_one_is_forgotten() {
        let scratch = Scratch::new("race");
        let mut tables = scratch.tables::<20>();
        assert_eq!(settle(&mut tables, START), [19; 20]);
        let [a, b, ..] = tables;
        assert_eq!(settle(&mut [a, b], START + PERIOD + LIFE), [1; 2]);
    }

    #[test]
    fn a_removed_table_is_made_again() {
        let scratch = Scratch::new("removed");
        let [mut old, new] = scratch.tables().map(|table| [table]);
        round(&mut old, START);
        fs::remove_file(&scratch.0).unwrap();
        let ([old], [new]) = (old, new);
        assert_eq!(settle(&mut [old, new], START + REOPEN_INTERVAL), [1; 2]);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(64))]

        #[test]
        fn a_damaged_table_heals(
            junk in prop::collection::vec(any::<u8>(), 0..600),
            offset in 0..600u64,
            len in prop_oneof![0..600u64, Just(1 << 30)],
        ) {
            let scratch = Scratch::new("damaged");
            let mut tables = scratch.tables::<3>();
            settle(&mut tables, START);
            let file = File::options().write(true).open(&scratch.0).unwrap();
            shares::write_at(&file, &junk, offset).and(file.set_len(len)).unwrap();
            prop_assert!(round(&mut tables, START + PERIOD).iter().all(|&seen| seen <= 2));
            prop_assert_eq!(settle(&mut tables, START + PERIOD), [2; 3]);
        }
    }
}
