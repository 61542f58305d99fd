//! How much bulk work one process may start. Pure logic: the time is passed in.

use super::schedule::{Nanos, PERIOD, Report, Schedule, Turn, is_measured};

/// How often a process with work reports, and reads the others' reports.
pub const REPORT_INTERVAL: Nanos = 200_000;
/// The longest that a process with work should go without a call to [`Pacer::advance`].
const LONGEST_PAUSE: Nanos = 1_000_000;
/// How far past the end of a turn work may be expected to last, so that no gap follows it.
const OVERHANG: Nanos = 250_000;
/// What may be in flight however slow the device has been.
const LEAST_FLIGHT: usize = 16 << 10;
/// A debt is forgiven beyond what this many turns pay, so that a stalled peer silences nobody.
const MOST_TURNS_OWED: u64 = 50;
/// The largest message that counts as small, and the bytes of them that need no turn each period.
const SMALL: usize = 4 << 10;
const SMALL_ALLOWANCE: usize = 64 << 10;

/// A process's bulk work on one device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// Whether any waits to be started.
    pub is_waiting: bool,
    /// The bytes that have been started, and that the device has yet to move.
    pub in_flight: usize,
}

impl Load {
    fn is_busy(self) -> bool {
        self.is_waiting || self.in_flight > 0
    }
}

/// What has been measured in the current period.
#[derive(Default)]
struct Tally {
    period: u64,
    used: Nanos,
    flight_time: Nanos,
    moved: usize,
    small_bytes: usize,
}

/// One process's view of one device.
pub struct Pacer {
    /// As last reported.
    own: Report,
    schedule: Schedule,
    turn: Turn,
    now: Nanos,
    load: Load,
    /// Whether there has been work since the last report.
    was_busy: bool,
    debt: Nanos,
    /// How many tenants may borrow an idle turn, and whether this one is doing so.
    window: usize,
    is_borrowing: bool,
    /// Bytes a nanosecond, while any are in flight.
    rate: f64,
    tally: Tally,
}

impl Pacer {
    /// For a process of `tenant`, whose share is `percent`.
    pub fn new(tenant: u64, percent: f64, is_fixed: bool) -> Self {
        let share = (percent / 100.0 * PERIOD as f64) as u32;
        Self {
            own: Report { tenant, share, is_fixed, used: PERIOD as u32, ..Report::default() },
            schedule: Schedule::default(),
            turn: Turn::default(),
            now: 0,
            load: Load::default(),
            was_busy: false,
            debt: 0,
            window: 0,
            is_borrowing: false,
            rate: 0.0,
            tally: Tally { period: u64::MAX, ..Tally::default() },
        }
    }

    /// Accounts for the time since the last call. True if [`Self::exchange`] is due.
    pub fn advance(&mut self, now: Nanos, load: Load) -> bool {
        let (before, now) = (self.now, now.max(self.now));
        let elapsed = now - before;
        let flight_time = match (self.load.in_flight, load.in_flight) {
            (0, _) => 0,
            // It ended at some unseen moment.
            (_, 0) => elapsed.min(REPORT_INTERVAL + elapsed / 2).min(PERIOD),
            _ => elapsed,
        };
        let landed = before + flight_time;
        if !self.is_borrowing {
            self.debt += flight_time - self.turn.time_within(before, landed);
        }
        self.debt = self.debt.saturating_sub(self.turn.time_within(landed, now));
        self.debt = self.debt.min(MOST_TURNS_OWED * self.turn.len);

        if self.load.is_busy() {
            self.tally.used += self.turn.time_within(before, now);
        }
        self.tally.flight_time += flight_time;
        self.tally.moved += self.load.in_flight.saturating_sub(load.in_flight);
        if now / PERIOD != self.tally.period {
            self.end_period(now / PERIOD);
        }

        (self.now, self.load) = (now, load);
        self.was_busy |= load.is_busy();
        self.look_for_a_loan();
        (self.was_busy || self.own.is_busy) && now - self.own.heartbeat >= REPORT_INTERVAL
    }

    fn end_period(&mut self, period: u64) {
        let ended = std::mem::replace(&mut self.tally, Tally { period, ..Tally::default() });
        if is_measured(ended.period) {
            self.own.used = ended.used.min(PERIOD) as u32;
        }
        if ended.flight_time > 0 {
            self.rate = self.rate.midpoint(ended.moved as f64 / ended.flight_time as f64);
        }
        self.window = if self.schedule.is_under_used() {
            (self.window + 1).min(self.schedule.len())
        } else {
            self.window.saturating_sub(1)
        };
    }

    fn look_for_a_loan(&mut self) {
        self.is_borrowing = self.schedule.lends(self.now, self.own.tenant, self.window);
    }

    /// Takes the other processes' live reports, and gives this one's.
    pub fn exchange(&mut self, others: &[Report]) -> Report {
        // A tenant has one debt, which all its processes pay.
        for sibling in others.iter().filter(|other| other.tenant == self.own.tenant) {
            self.debt = self.debt.max(self.turn.debt(sibling, self.now));
        }
        self.own = Report { heartbeat: self.now, is_busy: self.load.is_busy(), ..self.own };
        self.was_busy = self.load.is_busy();
        self.schedule.plan(others.iter().copied().chain([self.own]));
        self.turn = self.schedule.turn_of(self.own.tenant);
        self.debt = self.debt.min(MOST_TURNS_OWED * self.turn.len);
        self.own.debt = self.debt as u32;
        self.look_for_a_loan();
        self.own
    }

    /// The bytes that may be started now: what the device is likely to move in the time left.
    pub fn allowance(&self) -> usize {
        let left = match self.turn.left(self.now) {
            _ if !self.is_limited() => return usize::MAX,
            Some(left) if self.debt == 0 => left,
            _ if self.is_borrowing => 0,
            _ => return 0,
        };
        let flight = (self.rate * (left + OVERHANG) as f64) as usize;
        flight.max(LEAST_FLIGHT).saturating_sub(self.load.in_flight)
    }

    /// Whether there are times when it must wait.
    pub fn is_limited(&self) -> bool {
        self.turn.len < PERIOD
    }

    /// Notes that `bytes` of bulk work have been started.
    pub fn started(&mut self, bytes: usize) {
        self.load.in_flight = self.load.in_flight.saturating_add(bytes);
        self.was_busy = true;
    }

    /// Whether a message of `bytes` is small and within the allowance that needs no turn. If so
    /// it is counted.
    pub fn admits_small(&mut self, bytes: usize) -> bool {
        let fits = bytes <= SMALL && self.tally.small_bytes + bytes <= SMALL_ALLOWANCE;
        self.tally.small_bytes += if fits { bytes } else { 0 };
        fits
    }

    /// How soon [`Self::advance`] should be called again; `None` while there is nothing to do.
    pub fn pause(&self) -> Option<Nanos> {
        let until_open = match self.turn.left(self.now) {
            _ if self.load.in_flight > 0 => OVERHANG,
            Some(_) => self.debt,
            None => self.turn.wait(self.now) + self.debt,
        };
        (self.was_busy || self.own.is_busy)
            .then(|| until_open.clamp(REPORT_INTERVAL, LONGEST_PAUSE))
    }
}
