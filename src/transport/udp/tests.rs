//! The socket path, against plain sockets on loopback.

use std::{
    net::{Ipv4Addr, UdpSocket},
    time::{Duration, Instant},
};

use proptest::prelude::*;

use super::*;

/// An endpoint and a record of what has ended. A receive is known by its buffer.
pub struct Host {
    pub udp: Udp<Buffer>,
    pub ring: Ring<Buffer>,
    pub log: Log,
}

#[derive(Default)]
pub struct Log {
    pub sent: Vec<Result<()>>,
    pub received: Vec<Received>,
    pub payloads: Vec<Vec<u8>>,
    pub released: Vec<Result<()>>,
}

impl Sink<Buffer> for Log {
    fn sent(&mut self, _: Buffer, _: usize, outcome: Result<()>) {
        self.sent.push(outcome);
    }

    fn received(&mut self, buffer: &Buffer, received: Received) {
        self.payloads
            .push(buffer.slice(received.address - buffer.address(), received.len).to_vec());
        self.received.push(received);
    }

    fn released(&mut self, _: Buffer, outcome: Result<()>) {
        self.released.push(outcome);
    }
}

impl Host {
    pub fn new(udp_gro: bool) -> Self {
        let settings = Settings { udp_gro, ..Settings::default() };
        let udp = Udp::bind((Ipv4Addr::LOCALHOST, 0).into(), 256, &settings).unwrap();
        Self { udp, ring: Ring::default(), log: Log::default() }
    }

    pub fn post(&mut self, len: usize, least_room: Option<usize>) {
        let buffer = Buffer::owned(vec![0; len]);
        self.ring.post(buffer.clone(), least_room, buffer);
    }

    fn send(&mut self, to: SocketAddr, bytes: &[u8], copy: bool) {
        let (buffer, manner) = (Buffer::owned(bytes), Manner { copy, more: true });
        self.udp.send(to, buffer.clone(), manner, buffer, &mut self.log).unwrap();
    }

    pub fn poll(&mut self) -> bool {
        self.udp.poll(&mut self.ring, &mut self.log)
    }

    pub fn receive(&mut self, count: usize) {
        let deadline = Instant::now() + Duration::from_secs(20);
        while self.log.received.len() < count {
            assert!(self.poll() || Instant::now() < deadline, "a datagram is missing");
        }
    }
}

pub fn plain_socket() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    iter::repeat_with(|| random.u8(..)).take(len).collect()
}

proptest! {
    #![proptest_config(crate::base::seeded(64))]

    #[test]
    fn trains_keep_every_boundary_and_the_order(
        runs in prop::collection::vec((prop_oneof![0..3usize, 600..603usize], 1..70usize), 1..4),
        (copy, gro, multi) in any::<(bool, bool, bool)>(),
    ) {
        let (mut sender, mut receiver) = (Host::new(false), Host::new(gro));
        let lens = runs.into_iter().flat_map(|(len, count)| iter::repeat_n(len, count));
        let payloads: Vec<_> = lens.enumerate().map(|(seed, len)| pattern(len, seed)).collect();
        payloads.iter().for_each(|bytes| sender.send(receiver.udp.address(), bytes, copy));
        sender.poll();
        // One receive at a time, so that most of a train has to wait for its own.
        while receiver.log.received.len() < payloads.len() {
            if receiver.ring.is_empty() {
                receiver.post(2000, multi.then_some(1));
            }
            receiver.poll();
        }
        prop_assert_eq!(sender.log.sent, vec![Ok(()); payloads.len()]);
        prop_assert_eq!(receiver.log.payloads, payloads);
    }
}

#[test]
fn a_lone_send_leaves_at_once_and_gathered_ones_at_the_next_poll() {
    let (mut host, peer) = (Host::new(false), plain_socket());
    let (to, first) = (peer.local_addr().unwrap(), Buffer::owned(pattern(9, 0)));
    host.udp.send(to, first.clone(), Manner::default(), first, &mut host.log).unwrap();
    (1..3).for_each(|seed| host.send(to, &pattern(9, seed), false));
    assert_eq!(host.log.sent.len(), 1);
    assert!(host.udp.has_unsent() && !host.udp.may_sleep(&host.ring));
    host.poll();
    for seed in 0..3 {
        let mut bytes = [0; 64];
        let (len, from) = peer.recv_from(&mut bytes).unwrap();
        assert_eq!((&bytes[..len], from), (&pattern(9, seed)[..], host.udp.address()));
    }
}

#[test]
fn a_refused_send_fails_alone() {
    let (mut host, peer) = (Host::new(false), plain_socket());
    let (good, bad) = (peer.local_addr().unwrap(), (Ipv4Addr::LOCALHOST, 0).into());
    [good, good, bad, bad, good].into_iter().for_each(|to| host.send(to, b"x", false));
    host.poll();
    assert_eq!(host.log.sent, [Ok(()), Ok(()), Err(Error::INVALID), Err(Error::INVALID), Ok(())]);
}

#[test]
fn a_long_datagram_is_cut_and_spoils_no_other() {
    for gro in [false, true] {
        let (mut host, peer) = (Host::new(gro), plain_socket());
        for len in [100, MAX_DATAGRAM, 0, 101, 7] {
            host.post(100, None);
            peer.send_to(&pattern(len, 0), host.udp.address()).unwrap();
        }
        host.receive(5);
        let overflows: Vec<_> = host.log.received.iter().map(|r| r.overflow).collect();
        assert_eq!(overflows, [0, MAX_DATAGRAM - 100, 0, 1, 0]);
        assert_eq!(host.log.payloads, [100, 100, 0, 100, 7].map(|len| pattern(len, 0)));
    }
}

#[test]
fn a_multi_receive_ends_when_too_little_is_left() {
    let (mut host, peer) = (Host::new(false), plain_socket());
    (0..3).for_each(|_| host.post(100, Some(20)));
    for len in [50, 40, 50, 60] {
        peer.send_to(&pattern(len, len), host.udp.address()).unwrap();
    }
    host.receive(4);
    let last: Vec<_> = host.log.received.iter().map(|received| received.releases).collect();
    assert_eq!((last, host.log.released), (vec![false, true, false, false], vec![Ok(())]));
    assert_eq!(host.log.payloads, [50, 40, 50, 60].map(|len| pattern(len, len)));
}

#[test]
fn every_datagram_of_an_overload_is_received_or_counted() {
    const SENT: u64 = 3000;
    let (mut host, peer) = (Host::new(false), plain_socket());
    (0..SENT).for_each(|_| _ = peer.send_to(&[0; 8192], host.udp.address()).unwrap());
    (0..10).for_each(|_| host.post(8192, None));
    host.receive(10);
    let drops = host.udp.close();
    assert!(drops.kernel > 0 && drops.unread > 0, "{drops}");
    assert_eq!(10 + drops.total(), SENT);
}
