//! Whose turn it is: a function of the host's clock and of what the processes report.
//!
//! No turn is ever handed over, so no process can keep one.

/// A time on the host's monotonic clock, or a span of it, in nanoseconds.
pub type Nanos = u64;

/// One round of turns.
pub const PERIOD: Nanos = 10_000_000;
/// A process that has not reported for this long is idle, stopped or dead, and is passed over.
pub const LIFE: Nanos = 5 * PERIOD;

/// Whether use is measured in this period. Nothing idle is lent then, because a tenant that queues
/// behind a borrower would seem to be using the device.
pub fn is_measured(period: u64) -> bool {
    period.is_multiple_of(8)
}

/// What a process tells the others. It reports only while it has bulk work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Who it belongs to.
    pub tenant: u64,
    /// When it reported.
    pub heartbeat: Nanos,
    /// Its tenant's share of a period.
    pub share: u32,
    /// How much of its tenant's turns work in flight has already taken.
    pub debt: u32,
    /// For how much of its last measured turn it had work.
    pub used: u32,
    /// Whether the share is also a ceiling.
    pub is_fixed: bool,
    /// Whether it has work now.
    pub is_busy: bool,
}

impl Report {
    /// Whether it still counts. One from far ahead is as wrong as one from long ago.
    pub fn is_live(&self, now: Nanos) -> bool {
        now.abs_diff(self.heartbeat) < LIFE
    }
}

/// A tenant's place in each period.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turn {
    /// Its processes' reports, merged.
    pub tenant: Report,
    pub start: Nanos,
    pub len: Nanos,
}

impl Turn {
    /// How much of the time from `from` to `to` is this turn's.
    pub fn time_within(&self, from: Nanos, to: Nanos) -> Nanos {
        let so_far = |time: Nanos| {
            time / PERIOD * self.len + (time % PERIOD).saturating_sub(self.start).min(self.len)
        };
        so_far(to).saturating_sub(so_far(from))
    }

    /// What is left of the debt in `report`, which this turn pays.
    pub fn debt(&self, report: &Report, now: Nanos) -> Nanos {
        Nanos::from(report.debt).saturating_sub(self.time_within(report.heartbeat, now))
    }

    /// What is left of it, if it is on.
    pub fn left(&self, now: Nanos) -> Option<Nanos> {
        let gone = (now % PERIOD).checked_sub(self.start)?;
        (gone < self.len).then(|| self.len - gone)
    }

    /// The time until it next starts.
    pub fn wait(&self, now: Nanos) -> Nanos {
        (self.start + PERIOD - now % PERIOD) % PERIOD
    }
}

/// The turns of one period, in order.
#[derive(Debug, Default)]
pub struct Schedule {
    turns: Vec<Turn>,
}

impl Schedule {
    /// Gives each fixed tenant its share, and the rest to the elastic ones in proportion.
    pub fn plan(&mut self, reports: impl Iterator<Item = Report>) {
        self.turns.clear();
        self.turns.extend(reports.map(|tenant| Turn { tenant, ..Turn::default() }));
        self.turns.sort_unstable_by_key(|turn| turn.tenant.tenant);
        self.turns.dedup_by(|Turn { tenant: other, .. }, Turn { tenant, .. }| {
            let is_same = other.tenant == tenant.tenant;
            if is_same {
                // Where a tenant's processes disagree, the stricter setting holds.
                tenant.share = tenant.share.min(other.share);
                tenant.is_fixed |= other.is_fixed;
                tenant.is_busy |= other.is_busy;
                tenant.used = tenant.used.max(other.used);
                if other.heartbeat > tenant.heartbeat {
                    (tenant.heartbeat, tenant.debt) = (other.heartbeat, other.debt);
                }
            }
            is_same
        });
        // Fixed turns come first, where elastic tenants that come and go do not move them.
        self.turns.sort_unstable_by_key(|turn| (!turn.tenant.is_fixed, turn.tenant.tenant));

        let shares = |is_fixed| -> Nanos {
            let tenants = self.turns.iter().filter(|turn| turn.tenant.is_fixed == is_fixed);
            tenants.map(|turn| Nanos::from(turn.tenant.share)).sum()
        };
        let (fixed, elastic) = (shares(true), shares(false));
        let all = PERIOD.max(fixed + elastic);
        let rest = PERIOD - fixed * PERIOD / all;
        let mut start = 0;
        for turn in &mut self.turns {
            let share = Nanos::from(turn.tenant.share);
            let (time, among) = if turn.tenant.is_fixed { (PERIOD, all) } else { (rest, elastic) };
            (turn.start, turn.len) = (start, share * time / among.max(1));
            start += turn.len;
        }
    }

    /// The turn of `tenant`, which was planned for.
    pub fn turn_of(&self, tenant: u64) -> Turn {
        *self.turns.iter().find(|turn| turn.tenant.tenant == tenant).expect("it has reported")
    }

    /// The number of tenants.
    pub fn len(&self) -> usize {
        self.turns.len()
    }

    /// Whether the tenants left more than a twentieth of the period unused in their own turns.
    pub fn is_under_used(&self) -> bool {
        let unused = |turn: &Turn| turn.len.saturating_sub(turn.tenant.used.into());
        self.turns.iter().map(unused).sum::<Nanos>() > PERIOD / 20
    }

    /// Whether `borrower` may use the current turn. One that is idle, or mostly unused, goes to
    /// the next `window` elastic tenants in line that have work; the part that pays an elastic
    /// tenant's debt, to the next at least.
    pub fn lends(&self, now: Nanos, borrower: u64, window: usize) -> bool {
        let Some(index) = self.turns.iter().position(|turn| turn.left(now).is_some()) else {
            return false;
        };
        let turn = &self.turns[index];
        let window = match turn.tenant {
            Report { is_fixed: false, .. } if turn.debt(&turn.tenant, now) > 0 => window.max(1),
            _ if is_measured(now / PERIOD) => return false,
            Report { is_busy: true, used, .. } if Nanos::from(used) > turn.len / 2 => return false,
            _ => window,
        };
        let line = self.turns[index + 1..].iter().chain(&self.turns[..index]).map(|t| t.tenant);
        let askers =
            line.filter(|next| !next.is_fixed && (next.is_busy || next.tenant == borrower));
        askers.take(window).any(|next| next.tenant == borrower)
    }
}
