//! The RDMA layer by itself. `ci/verbs` runs these on a verbs device in a guest, and `ci/windows`
//! on the test provider of NetworkDirect.

#[cfg_attr(unix, path = "verbs/device.rs")]
#[cfg_attr(windows, path = "networkdirect/device.rs")]
mod device;

use std::{
    collections::HashMap,
    io::IoSlice,
    time::{Duration, Instant},
};

use weft_fi::{
    memory::buffer::{Buffer, Span},
    os::poll::{Poller, sleep_on},
    transport::rdma::{ChannelId, Event, Native, Rdma, Token, device::SystemDevice},
};

const TOKEN: Token = [7; 32];

/// An [`Rdma`] and a record of its events.
struct Host {
    rdma: Rdma<Native>,
    established: Vec<ChannelId>,
    received: HashMap<ChannelId, Vec<u8>>,
    unsent: HashMap<ChannelId, Vec<u8>>,
    pulled: Vec<u32>,
    revoked: Vec<u32>,
    failed: Vec<ChannelId>,
    _guard: device::Guard,
}

impl Host {
    fn new() -> Self {
        let (device, guard) = device::open();
        Self {
            rdma: Rdma::new(device),
            _guard: guard,
            established: Vec::new(),
            received: HashMap::new(),
            unsent: HashMap::new(),
            pulled: Vec::new(),
            revoked: Vec::new(),
            failed: Vec::new(),
        }
    }

    /// Writes now, and again only when told that it may.
    fn send(&mut self, channel: ChannelId, bytes: &[u8]) {
        let unsent = self.unsent.entry(channel).or_default();
        unsent.extend(bytes);
        let (front, back) = unsent.split_at(unsent.len() / 3);
        let written = self.rdma.write(channel, &[front, &[], back].map(IoSlice::new));
        unsent.drain(..written);
    }

    fn progress(&mut self) {
        self.rdma.device().clear_wake_up();
        self.rdma.handle_control();
        self.rdma.poll();
        while let Some(event) = self.rdma.next_event() {
            match event {
                Event::Received(channel, message) => {
                    self.received.entry(channel).or_default().extend(&*message);
                    self.rdma.release(message);
                }
                Event::Writable(channel) => self.send(channel, &[]),
                Event::Pulled(_, id, true) => self.pulled.push(id),
                Event::Pulled(_, id, false) => self.revoked.push(id),
                Event::Request(request, TOKEN) => _ = self.rdma.accept(request).unwrap(),
                Event::Request(..) => {}
                Event::Established(channel) => self.established.push(channel),
                Event::Failed(channel, _) => self.failed.push(channel),
                Event::Device(text) | Event::Lost(text) => panic!("{text}"),
            }
        }
    }

    fn received(&self, channel: ChannelId) -> &[u8] {
        self.received.get(&channel).map_or(&[], Vec::as_slice)
    }
}

/// Sleeps on the descriptors whenever both hosts say that they may, so a lost wake-up times out.
fn run(hosts: &mut [Host; 2], done: impl Fn(&[Host; 2]) -> bool) {
    let (start, poller) = (Instant::now(), Poller::new().unwrap());
    hosts.iter().for_each(|host| host.rdma.device().watch(&poller, 0, 0).unwrap());
    loop {
        hosts.iter_mut().for_each(Host::progress);
        if done(hosts) {
            return;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "no end in sight");
        if hosts.iter_mut().all(|host| host.rdma.arm()) {
            sleep_on([&poller], Some(Duration::from_secs(30)));
            assert!(!poller.ready().is_empty(), "stuck");
        }
    }
}

fn connect(hosts: &mut [Host; 2]) -> [ChannelId; 2] {
    hosts.iter_mut().for_each(|host| host.established.clear());
    let address = hosts[1].rdma.device().address();
    hosts[0].rdma.connect(address, &TOKEN).unwrap();
    run(hosts, |hosts| hosts.iter().all(|host| host.established.len() == 1));
    [0, 1].map(|side| hosts[side].established[0])
}

fn connected() -> ([Host; 2], [ChannelId; 2]) {
    let mut hosts = [Host::new(), Host::new()];
    let channels = connect(&mut hosts);
    (hosts, channels)
}

fn random(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn vector(pieces: &mut [Vec<u8>]) -> Buffer {
    let spans: Vec<_> =
        pieces.iter_mut().map(|p| Span { start: p.as_mut_ptr(), len: p.len() }).collect();
    // SAFETY: the tests keep the pieces until the buffer's pulls are over.
    unsafe { Buffer::lent_vector(&spans) }.unwrap()
}

#[test]
#[ignore = "needs an RDMA device"]
fn bytes_of_every_size_arrive_in_order_both_ways() {
    let (mut hosts, channels) = connected();
    let mut total = 0;
    let bytes = [random(0, 4 << 20), random(1, 4 << 20)];
    for len in (1..260).chain([8187, 8188, 8189, 16376, 16377, 3 << 20]) {
        (0..2).for_each(|side| hosts[side].send(channels[side], &bytes[side][total..][..len]));
        total += len;
        run(&mut hosts, |hosts| {
            (0..2).all(|side| hosts[side].received(channels[side]).len() == total)
        });
    }
    assert!((0..2).all(|side| hosts[side].received(channels[side]) == &bytes[1 - side][..total]));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_small_message_costs_one_request_and_seldom_a_send_completion() {
    let (mut hosts, channels) = connected();
    for round in 1..=400 {
        for side in 0..2 {
            hosts[side].send(channels[side], &[1; 8]);
            run(&mut hosts, |hosts| {
                hosts[1 - side].received(channels[1 - side]).len() == 8 * round
            });
        }
    }
    let counters = hosts[0].rdma.counters();
    assert!(counters.work_requests <= 405 && counters.completions <= 432, "{counters}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn many_busy_channels_share_the_buffers() {
    let mut hosts = [Host::new(), Host::new()];
    let channels: Vec<_> = (0..24).map(|_| connect(&mut hosts)).collect();
    let bytes = random(2, 1 << 20);
    // The second half finds the pool lent to the first, which has gone idle.
    for half in channels.chunks(12) {
        half.iter().for_each(|ends| hosts[0].send(ends[0], &bytes));
        run(&mut hosts, |hosts| {
            half.iter().all(|ends| hosts[1].received(ends[1]).len() == bytes.len())
        });
    }
    assert!(channels.iter().all(|ends| hosts[1].received(ends[1]) == bytes));
}

#[test]
#[ignore = "needs an RDMA device"]
fn pulls_fill_vectors_and_queue_behind_each_other() {
    let (mut hosts, channels) = connected();
    let mut source = [random(3, 70_001), random(4, 1), random(5, 30_000)];
    let mut locations = Vec::new();
    let _exposure = hosts[0].rdma.expose(&vector(&mut source), &mut locations).unwrap();

    let mut sinks = vec![[vec![0; 5], vec![0; 90_000]]; 50];
    for (id, sink) in (0..).zip(&mut sinks) {
        assert!(hosts[1].rdma.pull(channels[1], id, &locations, vector(sink)));
    }
    assert!(!hosts[1].rdma.pull(channels[1], 50, &locations, Buffer::owned(vec![0; 100_003])));
    run(&mut hosts, |hosts| hosts[1].pulled.len() == 50);
    assert!(hosts[1].pulled.iter().copied().eq(0..50));
    assert!(sinks.iter().all(|sink| sink.concat() == source.concat()[..90_005]));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_revocation_fails_the_pulls_of_earlier_exposures_only() {
    let (mut hosts, channels) = connected();
    let (source, mut locations) = (Buffer::owned(vec![1; 100]), [Vec::new(), Vec::new()]);
    let _earlier = hosts[0].rdma.expose(&source, &mut locations[0]).unwrap();
    hosts[0].rdma.revoke();
    let _later = hosts[0].rdma.expose(&source, &mut locations[1]).unwrap();
    for (id, locations) in (0..).zip(&locations) {
        assert!(hosts[1].rdma.pull(channels[1], id, locations, Buffer::owned(vec![0; 100])));
    }
    run(&mut hosts, |hosts| hosts[1].revoked == [0] && hosts[1].pulled == [1]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_abandoned_pull_leaves_its_buffer_alone_and_the_others_whole() {
    let (mut hosts, channels) = connected();
    let mut source = [random(7, 90_000), random(8, 10_000)];
    let mut locations = Vec::new();
    let _exposure = hosts[0].rdma.expose(&vector(&mut source), &mut locations).unwrap();
    let mut sinks = vec![[vec![0; 100_000]]; 12];
    for (id, sink) in (0..).zip(&mut sinks) {
        assert!(hosts[1].rdma.pull(channels[1], id, &locations, vector(sink)));
    }
    // With three reads each, these are not posted, partly posted, and wholly posted.
    let abandoned = [9, 5, 1];
    for id in abandoned {
        hosts[1].rdma.abandon(channels[1], id);
        sinks[id as usize][0].fill(0);
    }
    let others = (0..12).filter(|id| !abandoned.contains(id));
    run(&mut hosts, |hosts| hosts[1].pulled.iter().copied().eq(others.clone()));
    for (id, [sink]) in (0..).zip(sinks) {
        assert!(sink == if abandoned.contains(&id) { vec![0; 100_000] } else { source.concat() });
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_drained_channel_can_close_before_its_peer_has_looked() {
    let (mut hosts, channels) = connected();
    hosts[0].send(channels[0], b"last words");
    let start = Instant::now();
    assert!(!hosts[0].rdma.is_drained(channels[0]));
    while !hosts[0].rdma.is_drained(channels[0]) {
        assert!(start.elapsed() < Duration::from_secs(30) && hosts[0].failed.is_empty());
        hosts[0].progress();
    }
    hosts[0].rdma.close(channels[0]);
    run(&mut hosts, |hosts| hosts[1].failed == [channels[1]]);
    assert_eq!(hosts[1].received(channels[1]), b"last words");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_wrong_token_is_refused() {
    let mut hosts = [Host::new(), Host::new()];
    let address = hosts[1].rdma.device().address();
    let channel = hosts[0].rdma.connect(address, &[0; 32]).unwrap();
    run(&mut hosts, |hosts| hosts[0].failed == [channel]);
    connect(&mut hosts);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_failed_read_ends_only_its_own_channel() {
    let (mut hosts, doomed) = connected();
    let other = connect(&mut hosts);
    let mut locations = Vec::new();
    let _exposure = hosts[0].rdma.expose(&Buffer::owned(vec![1; 100]), &mut locations).unwrap();
    *locations.last_mut().unwrap() ^= 0x40;
    assert!(hosts[1].rdma.pull(doomed[1], 0, &locations, Buffer::owned(vec![0; 100])));
    run(&mut hosts, |hosts| (0..2).all(|side| hosts[side].failed == [doomed[side]]));
    assert!(hosts[1].pulled.is_empty());

    hosts[0].send(other[0], b"still here");
    run(&mut hosts, |hosts| hosts[1].received(other[1]) == b"still here");
}

#[test]
#[ignore = "needs an RDMA device"]
fn channels_closed_in_mid_traffic_give_their_buffers_back() {
    let mut hosts = [Host::new(), Host::new()];
    let bytes = random(6, 200_000);
    for round in 0..60 {
        let ends = connect(&mut hosts);
        (0..2).for_each(|side| hosts[side].send(ends[side], &bytes));
        run(&mut hosts, |hosts| hosts[1].received(ends[1]).len() > 100_000);
        let (closer, other) = (round % 2, 1 - round % 2);
        hosts[closer].rdma.close(ends[closer]);
        run(&mut hosts, |hosts| hosts[other].failed.contains(&ends[other]));
        assert!(bytes.starts_with(hosts[other].received(ends[other])));
    }
}
