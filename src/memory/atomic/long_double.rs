//! C's `long double`, computed by `long_double.c`.

use std::{cmp::Ordering, ffi::c_int};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::element::{Element, Kind};

pub(super) const IS_PORTABLE: bool = true;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(16))]
pub(super) struct LongDouble([u8; 16]);

unsafe extern "C" {
    safe fn weft_long_double_set(to: &mut LongDouble, from: f64);
    safe fn weft_long_double_add(to: &mut LongDouble, other: &LongDouble);
    safe fn weft_long_double_subtract(to: &mut LongDouble, other: &LongDouble);
    safe fn weft_long_double_multiply(to: &mut LongDouble, other: &LongDouble);
    safe fn weft_long_double_compare(a: &LongDouble, b: &LongDouble) -> c_int;
}

impl From<f64> for LongDouble {
    fn from(value: f64) -> Self {
        let mut wide = Self::new_zeroed();
        weft_long_double_set(&mut wide, value);
        wide
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let order = weft_long_double_compare(self, other);
        (order != 2).then(|| order.cmp(&0))
    }
}

impl Element for LongDouble {
    const KIND: Kind = Kind::Real;

    fn one() -> Self {
        1.0.into()
    }

    fn plus(mut self, other: Self) -> Self {
        weft_long_double_add(&mut self, &other);
        self
    }

    fn minus(mut self, other: Self) -> Self {
        weft_long_double_subtract(&mut self, &other);
        self
    }

    fn times(mut self, other: Self) -> Self {
        weft_long_double_multiply(&mut self, &other);
        self
    }
}
