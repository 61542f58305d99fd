//! The fuzzers' checks, on inputs that are the same in every run.

#[path = "../.fuzz/src/lib.rs"]
mod checks;

use fastrand::Rng;

fn try_inputs(check: fn(&[u8]), cases: u64, longest: usize, byte: fn(&mut Rng) -> u8) {
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let input: Vec<_> = (0..rng.usize(..longest)).map(|_| byte(&mut rng)).collect();
        assert!(std::panic::catch_unwind(|| check(&input)).is_ok(), "seed {seed} failed");
    }
}

fn any(rng: &mut Rng) -> u8 {
    rng.u8(..)
}

fn among(rng: &mut Rng, likely: &[u8]) -> u8 {
    if rng.u8(..8) == 0 { any(rng) } else { likely[rng.usize(..likely.len())] }
}

#[test]
fn hostile_frames_end_only_their_own_session() {
    try_inputs(checks::frames, 2_000, 3_000, any);
}

#[test]
fn a_stream_survives_any_cuts_and_reconnections() {
    try_inputs(checks::stream, 500, 2_000, any);
}

#[test]
fn any_bytes_are_frames_or_a_violation() {
    try_inputs(checks::stream_bytes, 20_000, 400, |rng| among(rng, &[0]) % 8);
}

#[test]
fn no_bytes_pass_for_a_handshake() {
    try_inputs(checks::handshake, 500, 500, any);
}

#[test]
fn any_bytes_are_a_name_or_none() {
    try_inputs(checks::names, 20_000, 80, |rng| among(rng, &[0, 2, 10, 0xe7]));
}

#[test]
fn any_text_is_a_setting_or_is_refused() {
    try_inputs(checks::settings, 20_000, 24, |rng| among(rng, b"0123456789999 .-/,%kKiBGsmhe"));
}
