//! Fair shares of a network device between a host's jobs, with no daemon.
//!
//! Processes post reports in a table, and each works out the same turns from them and the
//! clock. `docs/shares.md` describes the policies.

mod pacer;
mod schedule;
#[cfg(test)]
mod simulation;
mod table;

use std::{
    hash::{BuildHasher, RandomState},
    process,
    sync::LazyLock,
    time::Duration,
};

pub use pacer::Load;
use pacer::Pacer;
use schedule::Report;
use table::Table;

use crate::{
    base::settings::{Percent, Settings, SharePolicy},
    os::shares,
};

/// The tenant of a process that names none. A child of `fork` is another.
fn anonymous_tenant() -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(process::id())
}

fn named_tenant(name: &str) -> u64 {
    u64::from_le_bytes(*blake3::hash(name.as_bytes()).as_bytes().first_chunk().expect("32 bytes"))
}

/// One domain's share of one device.
///
/// Call [`Self::advance`] before starting bulk work, and again within [`Self::pause`].
pub struct Share {
    pacer: Pacer,
    table: Table,
    others: Vec<Report>,
    has_complained: bool,
}

impl Share {
    /// Whether `settings` ask for any limit.
    pub fn is_wanted(settings: &Settings) -> bool {
        settings.share.is_some() && settings.share_policy != SharePolicy::BestEffort
    }

    /// The share of `device` that `settings` ask for, if they ask for any limit.
    pub fn new(settings: &Settings, device: &str) -> Option<Self> {
        let Percent(percent) = settings.share.filter(|_| Self::is_wanted(settings))?;
        let tenant = settings.tenant.as_deref().map_or_else(anonymous_tenant, named_tenant);
        let is_plain = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
        let name = format!("weft-shares-{}", device.replace(|letter| !is_plain(letter), "_"));
        let folder = settings.share_tables.as_ref();
        let path = folder.map_or_else(|| shares::private_table(&name), |folder| folder.join(&name));
        Some(Self {
            pacer: Pacer::new(tenant, percent, settings.share_policy == SharePolicy::Fixed),
            table: Table::new(path, folder.is_some(), RandomState::new().hash_one(process::id())),
            others: Vec::new(),
            has_complained: false,
        })
    }

    /// Accounts for the time since the last call, given the work that there is now.
    pub fn advance(&mut self, load: Load) {
        let now = shares::now();
        if !self.pacer.advance(now, load) {
            return;
        }
        self.others.clear();
        let read = self.table.read(now, &mut self.others);
        let written = self.table.write(self.pacer.exchange(&self.others));
        if let Err(error) = read.and(written)
            && !std::mem::replace(&mut self.has_complained, true)
        {
            let path = self.table.path.display();
            tracing::warn!("other tenants cannot see this one in the share table {path}: {error}");
        }
    }

    /// The bytes of bulk work that may be started now.
    pub fn allowance(&self) -> usize {
        self.pacer.allowance()
    }

    /// Whether there are times when it must wait.
    pub fn is_limited(&self) -> bool {
        self.pacer.is_limited()
    }

    /// Notes that `bytes` of bulk work have been started.
    pub fn started(&mut self, bytes: usize) {
        self.pacer.started(bytes);
    }

    /// Whether a message of `bytes` may go without a turn. If so it is counted.
    pub fn admits_small(&mut self, bytes: usize) -> bool {
        self.pacer.admits_small(bytes)
    }

    /// How soon [`Self::advance`] is due again; `None` while there is no work.
    pub fn pause(&self) -> Option<Duration> {
        self.pacer.pause().map(Duration::from_nanos)
    }
}
