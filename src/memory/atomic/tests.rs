use std::thread;

use proptest::prelude::*;
use zerocopy::IntoBytes;

use super::{Atomic, Family, LongDouble};
use crate::{
    base::sys::*,
    memory::buffer::{Buffer, Span},
};

/// Each integer datatype, its size, and whether it is signed.
#[rustfmt::skip]
const INTEGERS: [(u32, usize, bool); 10] = [
    (FI_INT8, 1, true), (FI_UINT8, 1, false), (FI_INT16, 2, true), (FI_UINT16, 2, false),
    (FI_INT32, 4, true), (FI_UINT32, 4, false), (FI_INT64, 8, true), (FI_UINT64, 8, false),
    (FI_INT128, 16, true), (FI_UINT128, 16, false),
];
const REALS: [u32; 3] = [FI_FLOAT, FI_DOUBLE, FI_LONG_DOUBLE];
const COMPLEXES: [u32; 3] = [FI_FLOAT_COMPLEX, FI_DOUBLE_COMPLEX, FI_LONG_DOUBLE_COMPLEX];

/// The atomic that returns old values, if there is one for `op`.
fn fetching(datatype: u32, op: u32) -> Option<Atomic> {
    Atomic::new(if op < FI_CSWAP { Family::Fetch } else { Family::Compare }, datatype, op)
}

/// A buffer over `memory` that starts `skew` bytes in and is in two pieces that meet at `cut`.
fn lend(memory: &mut [u128], skew: usize, cut: usize, len: usize) -> Buffer {
    let (front, back) = memory.as_mut_bytes()[skew..][..len].split_at_mut(cut.min(len));
    let spans = [front, back].map(|piece| Span { start: piece.as_mut_ptr(), len: piece.len() });
    // SAFETY: every test keeps `memory` for longer than the buffer.
    unsafe { Buffer::lent_vector(&spans) }.unwrap()
}

/// Applies `atomic` to a copy of `old`, checks the fetched values and the surrounding bytes, and
/// returns what was stored.
fn run(atomic: Atomic, [old, operand, compare]: [Vec<u8>; 3], skew: usize, cut: usize) -> Vec<u8> {
    let mut memory = [0; 16];
    let target = lend(&mut memory, skew, cut, old.len());
    target.write(0, &old);
    let mut previous = vec![7];
    atomic.apply(&target, &[operand, compare][..atomic.operand_count()].concat(), &mut previous);
    assert_eq!(previous, [&[7], &old[..]].concat());
    let stored = target.to_vec();
    target.write(0, &vec![0; old.len()]);
    assert_eq!(memory, [0; 16]);
    stored
}

/// The operations that choose between `old` and `operand`, as `fi_atomic(3)` writes them.
fn chosen<T: PartialOrd>(op: u32, [old, operand, compare]: [T; 3]) -> T {
    let stores = match op {
        FI_MIN => operand < old,
        FI_MAX => operand > old,
        FI_ATOMIC_READ => false,
        FI_ATOMIC_WRITE => true,
        FI_CSWAP => compare == old,
        FI_CSWAP_NE => compare != old,
        FI_CSWAP_LE => compare <= old,
        FI_CSWAP_LT => compare < old,
        FI_CSWAP_GE => compare >= old,
        FI_CSWAP_GT => compare > old,
        _ => unreachable!(),
    };
    if stores { operand } else { old }
}

fn logical(op: u32, a: bool, b: bool) -> bool {
    match op {
        FI_LOR => a || b,
        FI_LAND => a && b,
        _ => a != b,
    }
}

/// Works on values shifted to the top of 128 bits, where every width orders and wraps alike.
fn integer_reference(op: u32, size: usize, signed: bool, values: [u128; 3]) -> u128 {
    let shift = 128 - 8 * size;
    let [old, operand, compare] = values.map(|value| value << shift);
    let new = match op {
        FI_SUM => old.wrapping_add(operand),
        FI_PROD => old.wrapping_mul(operand >> shift),
        FI_LOR | FI_LAND | FI_LXOR => u128::from(logical(op, old != 0, operand != 0)) << shift,
        FI_BOR => old | operand,
        FI_BAND => old & operand,
        FI_BXOR => old ^ operand,
        FI_MSWAP => operand & compare | old & !compare,
        _ if signed => chosen(op, [old, operand, compare].map(|value| value as i128)) as u128,
        _ => chosen(op, [old, operand, compare]),
    };
    new >> shift
}

fn complex_reference(op: u32, values: [(f64, f64); 3]) -> (f64, f64) {
    let [(a, b), (c, d), _] = values;
    match op {
        FI_SUM => (a + c, b + d),
        FI_PROD => (a * c - b * d, a * d + b * c),
        FI_LOR | FI_LAND | FI_LXOR => {
            (logical(op, (a, b) != (0.0, 0.0), (c, d) != (0.0, 0.0)).into(), 0.0)
        }
        _ => chosen(op, values),
    }
}

fn encode_float(datatype: u32, (real, imaginary): (f64, f64)) -> Vec<u8> {
    let part = |value: f64| match datatype {
        FI_FLOAT | FI_FLOAT_COMPLEX => (value as f32).as_bytes().to_vec(),
        FI_DOUBLE | FI_DOUBLE_COMPLEX => value.as_bytes().to_vec(),
        _ => LongDouble::from(value).as_bytes().to_vec(),
    };
    let parts = if REALS.contains(&datatype) { 1 } else { 2 };
    [part(real), part(imaginary)][..parts].concat()
}

fn skews() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0), 0..32usize]
}

proptest! {
    #![proptest_config(crate::base::seeded(128))]

    #[test]
    fn integers_follow_the_manual(
        elements in prop::collection::vec(prop::array::uniform3(prop_oneof![0..3u128, any::<u128>()]), 0..5),
        skew in skews(),
        cut in skews(),
    ) {
        for (datatype, size, signed) in INTEGERS {
            let encode = |value: &dyn Fn([u128; 3]) -> u128| -> Vec<u8> {
                elements.iter().flat_map(|&e| value(e).to_le_bytes()[..size].to_vec()).collect()
            };
            for op in FI_MIN..=FI_MSWAP {
                let inputs = [0, 1, 2].map(|array| encode(&|element| element[array]));
                let expected = encode(&|element| integer_reference(op, size, signed, element));
                let atomic = fetching(datatype, op).unwrap();
                prop_assert_eq!(run(atomic, inputs, skew, cut), expected, "{:?}", atomic);
            }
        }
    }

    /// Small halves are exact in every width.
    #[test]
    fn floats_follow_the_manual(
        halves in prop::array::uniform3((-2..3i8, -1..2i8)),
        skew in skews(),
        cut in skews(),
    ) {
        for datatype in [REALS, COMPLEXES].concat() {
            let is_real = REALS.contains(&datatype);
            let values = halves.map(|(real, imaginary)| {
                (f64::from(real) / 2.0, if is_real { 0.0 } else { f64::from(imaginary) / 2.0 })
            });
            for op in FI_MIN..=FI_MSWAP {
                let Some(atomic) = fetching(datatype, op) else { continue };
                let inputs = values.map(|value| encode_float(datatype, value));
                let expected = encode_float(datatype, complex_reference(op, values));
                prop_assert_eq!(run(atomic, inputs, skew, cut), expected, "{:?}", atomic);
            }
        }
    }
}

#[test]
fn floats_compare_by_value() {
    for datatype in REALS {
        let encode = |value| encode_float(datatype, (value, 0.0));
        let stored =
            |op, values: [f64; 3]| run(fetching(datatype, op).unwrap(), values.map(encode), 0, 0);
        assert_eq!(stored(FI_CSWAP, [0.0, 5.0, -0.0]), encode(5.0));
        assert_eq!(stored(FI_CSWAP_NE, [f64::NAN, 5.0, f64::NAN]), encode(5.0));
        assert_eq!(stored(FI_CSWAP_GE, [1.0, 5.0, f64::NAN]), encode(1.0));
        assert_eq!(stored(FI_MIN, [1.0, f64::NAN, 0.0]), encode(1.0));
    }
}

#[test]
fn long_double_keeps_bits_that_double_loses() {
    let encode = |value| encode_float(FI_LONG_DOUBLE, (value, 0.0));
    let sum = fetching(FI_LONG_DOUBLE, FI_SUM).unwrap();
    let add = |old, addend| run(sum, [old, encode(addend), vec![]], 0, 0);
    let large = 2f64.powi(60);
    assert_eq!(add(add(encode(1.0), large), -large), encode(1.0));
}

#[test]
fn only_valid_combinations_decode() {
    let valid: Vec<_> =
        (0..=u16::MAX).filter_map(|bits| Some((bits, Atomic::from_bits(bits)?))).collect();
    assert!(valid.iter().all(|&(bits, atomic)| atomic.to_bits() == bits));
    let count = |family| valid.iter().filter(|(_, atomic)| atomic.family() == family).count();
    // Ten integer, three real and three complex datatypes.
    assert_eq!(count(Family::Write), 10 * 11 + 3 * 8 + 3 * 6);
    assert_eq!(count(Family::Fetch), count(Family::Write) + 16);
    assert_eq!(count(Family::Compare), 10 * 7 + 3 * 6 + 3 * 2);
}

#[test]
fn only_small_aligned_elements_are_lock_free() {
    let sum = |datatype| fetching(datatype, FI_SUM).unwrap();
    assert!(sum(FI_UINT64).is_lock_free(8));
    assert!(!sum(FI_UINT64).is_lock_free(4));
    assert!(!sum(FI_LONG_DOUBLE_COMPLEX).is_lock_free(64));
}

#[test]
fn concurrent_sums_lose_no_update() {
    const THREADS: u32 = 4;
    const ROUNDS: u32 = 20_000;
    let encode = |datatype, value: u32| match datatype {
        FI_UINT64 => u64::from(value).as_bytes().to_vec(),
        FI_UINT128 => u128::from(value).as_bytes().to_vec(),
        _ => encode_float(datatype, (value.into(), 0.0)),
    };
    for datatype in [FI_UINT64, FI_UINT128, FI_DOUBLE, FI_LONG_DOUBLE_COMPLEX] {
        for (skew, cut) in [(0, 0), (3, 0), (0, 5)] {
            let sum = Atomic::new(Family::Write, datatype, FI_SUM).unwrap();
            let mut memory = [0; 4];
            let target = lend(&mut memory, skew, cut, sum.element_size());
            let add_ones = || {
                let (one, mut previous) = (encode(datatype, 1), Vec::new());
                (0..ROUNDS).for_each(|_| sum.apply(&target, &one, &mut previous));
                assert!(previous.is_empty());
            };
            thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(add_ones))));
            assert_eq!(target.to_vec(), encode(datatype, THREADS * ROUNDS));
        }
    }
}
