//! The datatypes, and what each operation makes of one element.

use std::{
    cmp::Ordering,
    ops::{Add, Mul, Sub},
};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Op;

/// Decides which operations a datatype has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Integer,
    Real,
    Complex,
}

/// A datatype, with C's arithmetic and comparisons. Integers wrap.
pub(super) trait Element: Copy + PartialOrd + FromBytes + IntoBytes + Immutable {
    const KIND: Kind;

    fn one() -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

/// What `op` stores in an element that holds `old`, or `None` if it stores nothing.
#[inline]
pub(super) fn updated<T: Element>(op: Op, old: T, operand: T, compare: T) -> Option<T> {
    let is_true = |value: T| value != T::new_zeroed();
    let truth = |holds| Some(if holds { T::one() } else { T::new_zeroed() });
    let bitwise = |combine: fn(u8, u8, u8) -> u8| {
        let mut new = old;
        for (index, byte) in new.as_mut_bytes().iter_mut().enumerate() {
            *byte = combine(*byte, operand.as_bytes()[index], compare.as_bytes()[index]);
        }
        Some(new)
    };
    match op {
        Op::Min => (operand < old).then_some(operand),
        Op::Max => (operand > old).then_some(operand),
        Op::Sum => Some(old.plus(operand)),
        Op::Product => Some(old.times(operand)),
        Op::LogicalOr => truth(is_true(old) || is_true(operand)),
        Op::LogicalAnd => truth(is_true(old) && is_true(operand)),
        Op::LogicalXor => truth(is_true(old) != is_true(operand)),
        Op::BitOr => bitwise(|old, operand, _| old | operand),
        Op::BitAnd => bitwise(|old, operand, _| old & operand),
        Op::BitXor => bitwise(|old, operand, _| old ^ operand),
        Op::Read => None,
        Op::Write => Some(operand),
        Op::SwapEq => (compare == old).then_some(operand),
        Op::SwapNe => (compare != old).then_some(operand),
        Op::SwapLe => (compare <= old).then_some(operand),
        Op::SwapLt => (compare < old).then_some(operand),
        Op::SwapGe => (compare >= old).then_some(operand),
        Op::SwapGt => (compare > old).then_some(operand),
        Op::SwapMasked => bitwise(|old, operand, mask| operand & mask | old & !mask),
    }
}

macro_rules! primitives {
    ($kind:ident, $plus:ident, $minus:ident, $times:ident: $($number:ty),+) => {$(
        impl Element for $number {
            const KIND: Kind = Kind::$kind;

            fn one() -> Self {
                Self::from(true)
            }

            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            fn minus(self, other: Self) -> Self {
                self.$minus(other)
            }

            fn times(self, other: Self) -> Self {
                self.$times(other)
            }
        }
    )+};
}

primitives!(Integer, wrapping_add, wrapping_sub, wrapping_mul: i8, i16, i32, i64, i128);
primitives!(Integer, wrapping_add, wrapping_sub, wrapping_mul: u8, u16, u32, u64, u128);
primitives!(Real, add, sub, mul: f32, f64);

/// The real part, then the imaginary part.
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub(super) struct Complex<T>([T; 2]);

/// Complex numbers are equal or unordered.
impl<T: PartialEq> PartialOrd for Complex<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl<T: Element> Element for Complex<T> {
    const KIND: Kind = Kind::Complex;

    fn one() -> Self {
        Self([T::one(), T::new_zeroed()])
    }

    fn plus(self, other: Self) -> Self {
        Self([0, 1].map(|part| self.0[part].plus(other.0[part])))
    }

    fn minus(self, other: Self) -> Self {
        Self([0, 1].map(|part| self.0[part].minus(other.0[part])))
    }

    fn times(self, other: Self) -> Self {
        let ([a, b], [c, d]) = (self.0, other.0);
        Self([a.times(c).minus(b.times(d)), a.times(d).plus(b.times(c))])
    }
}
