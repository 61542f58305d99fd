//! Traffic counts, by transport.

use std::{fmt, ops::AddAssign};

/// A way to carry data to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Shared memory.
    Shm,
    /// RDMA through libibverbs.
    Verbs,
    /// RDMA through Windows NetworkDirect.
    Nd,
    /// TCP.
    Tcp,
    /// Plain UDP, for datagram endpoints.
    Udp,
    /// An endpoint's messages to itself.
    Loopback,
}

impl Transport {
    /// Every transport, in order of preference.
    pub const ALL: [Self; 6] =
        [Self::Shm, Self::Verbs, Self::Nd, Self::Tcp, Self::Udp, Self::Loopback];

    /// The name in settings and statistics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Nd => "nd",
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Loopback => "self",
        }
    }
}

/// Operations and their payload bytes, in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// Messages, RMA and atomic operations.
    pub ops: u64,
    /// The bytes that those operations name.
    pub bytes: u64,
    /// How many of `ops` were RMA or atomic.
    pub one_sided_ops: u64,
}

impl Flow {
    /// Counts a message.
    #[inline]
    pub fn message(&mut self, bytes: usize) {
        self.ops += 1;
        self.bytes = self.bytes.wrapping_add(bytes as u64);
    }

    /// Counts an RMA or atomic operation.
    #[inline]
    pub fn one_sided(&mut self, bytes: usize) {
        self.message(bytes);
        self.one_sided_ops += 1;
    }
}

impl AddAssign for Flow {
    fn add_assign(&mut self, other: Self) {
        self.ops += other.ops;
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.one_sided_ops += other.one_sided_ops;
    }
}

/// What was started here (`tx`) and what peers started (`rx`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Operations started here.
    pub tx: Flow,
    /// Operations that peers started.
    pub rx: Flow,
    /// Bytes that this side fetched straight from a peer's memory.
    pub pulled_bytes: u64,
    /// Times that sending had to wait for credit.
    pub credit_stalls: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.tx += other.tx;
        self.rx += other.rx;
        self.pulled_bytes += other.pulled_bytes;
        self.credit_stalls += other.credit_stalls;
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tx, rx, pulled_bytes, credit_stalls } = self;
        write!(f, "tx_ops={} tx_bytes={} ", tx.ops, tx.bytes)?;
        write!(f, "rx_ops={} rx_bytes={} ", rx.ops, rx.bytes)?;
        write!(f, "tx_rma_ops={} rx_rma_ops={} ", tx.one_sided_ops, rx.one_sided_ops)?;
        write!(f, "pulled_bytes={pulled_bytes} credit_stalls={credit_stalls}")
    }
}

/// One endpoint's traffic on each transport.
#[derive(Clone, Debug, Default)]
pub struct Stats([Traffic; Transport::ALL.len()], Option<(Transport, String)>);

impl Stats {
    /// Adds traffic that `transport` carried.
    pub fn add(&mut self, transport: Transport, traffic: Traffic) {
        self.0[transport as usize] += traffic;
    }

    /// Has the line of `transport` end in its device's own counts.
    pub fn annotate(&mut self, transport: Transport, counts: &impl fmt::Display) {
        self.1 = Some((transport, format!(" {counts}")));
    }

    /// The transports that carried anything.
    pub fn used(&self) -> impl Iterator<Item = (Transport, Traffic)> {
        Transport::ALL.into_iter().zip(self.0).filter(|(_, traffic)| *traffic != Traffic::default())
    }
}

/// The lines that `FI_WEFT_STATS` prints.
impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.used().try_for_each(|(transport, traffic)| {
            let more = self.1.as_ref().filter(|(other, _)| *other == transport);
            let more = more.map_or("", |(_, counts)| counts);
            writeln!(f, "weft: transport={} {traffic}{more}", transport.name())
        })
    }
}
