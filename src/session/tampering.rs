//! The handshake, over a connection on which one byte is changed or is the last.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    thread,
};

use proptest::prelude::*;

use super::{
    Name, Opaque,
    handshake::{Identity, answer, call},
    line::Line,
};
use crate::{
    base::settings::Settings,
    os::socket::{Attended, Place},
};

/// The lengths of the two hellos, the caller's introduction and the listener's proof.
const MESSAGES: [usize; 4] = [32, 32, 88, 32];
const TOTAL: usize = 184;

/// Passes the messages on. The byte at `place` is changed by `flips`, or if that is 0 never sent.
fn relay(mut ends: [TcpStream; 2], mut place: usize, flips: u8) -> std::io::Result<()> {
    for len in MESSAGES {
        let mut message = vec![0; len];
        ends[0].read_exact(&mut message)?;
        if place < len && flips == 0 {
            ends[1].write_all(&message[..place])?;
            return ends[1].shutdown(Shutdown::Write);
        }
        message.get_mut(place).into_iter().for_each(|byte| *byte ^= flips);
        ends[1].write_all(&message)?;
        place = place.wrapping_sub(len);
        ends.reverse();
    }
    Ok(())
}

/// Whether the caller, and the listener, take the other to be who it is.
fn shake_hands(place: usize, flips: u8) -> (bool, bool) {
    let [caller, listener] = [1, 2].map(|id| {
        let name = Name::Opaque(Opaque::new(id, 0, &[]));
        Identity { name, id, auth_key: None, is_connected: false }
    });
    let middle = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let line = async |own| {
        let attended = Attended::connect(&Place::Network(middle.local_addr().unwrap())).await;
        (
            Line::new(attended.unwrap(), own, &Settings::default()).unwrap(),
            middle.accept().unwrap().0,
        )
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let ((calling, near), (answering, far)) = (line(&caller).await, line(&listener).await);
        thread::spawn(move || relay([near, far], place, flips));
        // Each side hangs up when it is done.
        let (called, answered) =
            tokio::join!(async { call(&{ calling }, &caller, &listener.name).await }, async {
                answer(&{ answering }, &listener).await
            },);
        let is_caller = |name: Name| name.encode() == caller.name.encode();
        assert!(answered.iter().all(|other| other.id == caller.id && is_caller(other.name)));
        (called.is_ok(), answered.is_ok())
    })
}

#[test]
fn an_untouched_handshake_admits_both() {
    assert_eq!(shake_hands(TOTAL, 0), (true, true));
}

proptest! {
    #![proptest_config(crate::base::seeded(400))]

    #[test]
    fn any_change_fails_the_side_that_had_yet_to_be_convinced(
        place in 0..TOTAL,
        flips in prop_oneof![Just(0), any::<u8>()],
    ) {
        prop_assert_eq!(shake_hands(place, flips), (false, place >= TOTAL - MESSAGES[3]));
    }
}
