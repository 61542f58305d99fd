//! The arithmetic of `fi_atomic(3)`, applied to memory that others may be updating too.

mod cell;
mod element;
#[cfg_attr(windows, path = "no_long_double.rs")]
mod long_double;
#[cfg(all(test, unix))]
mod tests;

use self::{
    element::{Complex, Element, Kind},
    long_double::LongDouble,
};
use super::buffer::Buffer;

/// Which of libfabric's calls asked for an atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `fi_atomic`: nothing comes back.
    Write,
    /// `fi_fetch_atomic`: the old values come back.
    Fetch,
    /// `fi_compare_atomic`: takes a second operand, and the old values come back.
    Compare,
}

/// Declares an enum that is numbered as its C counterpart, with a checked conversion.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        enum $name { $($variant),+ }

        impl $name {
            #[inline]
            fn from_number(number: u32) -> Option<Self> {
                [$(Self::$variant),+].get(number as usize).copied()
            }
        }
    };
}

numbered! {
    /// `enum fi_op`. `FI_DIFF` is left out: libfabric 1.x gives its number to no operation.
    Op {
        Min, Max, Sum, Product, LogicalOr, LogicalAnd, BitOr, BitAnd, LogicalXor, BitXor, Read,
        Write, SwapEq, SwapNe, SwapLe, SwapLt, SwapGe, SwapGt, SwapMasked,
    }
}

numbered! {
    /// `enum fi_datatype`, up to the types that only accelerators compute in.
    Datatype {
        I8, U8, I16, U16, I32, U32, I64, U64, Float, Double, FloatComplex, DoubleComplex,
        LongDouble, LongDoubleComplex, I128, U128,
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of `$datatype`.
macro_rules! with_element {
    ($datatype:expr, $T:ident => $body:expr) => {
        with_element!($datatype, $T => $body;
            I8: i8, U8: u8, I16: i16, U16: u16, I32: i32, U32: u32, I64: i64, U64: u64,
            I128: i128, U128: u128, Float: f32, Double: f64, LongDouble: LongDouble,
            FloatComplex: Complex<f32>, DoubleComplex: Complex<f64>,
            LongDoubleComplex: Complex<LongDouble>)
    };
    ($datatype:expr, $T:ident => $body:expr; $($variant:ident: $element:ty),+) => {
        match $datatype {
            $(Datatype::$variant => {
                type $T = $element;
                $body
            })+
        }
    };
}

/// An operation on a datatype, known to be valid for its family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    family: Family,
    datatype: Datatype,
    op: Op,
}

impl Atomic {
    /// Takes an `fi_datatype` and an `fi_op`. `None` if the combination is not supported.
    #[inline]
    pub fn new(family: Family, datatype: u32, op: u32) -> Option<Self> {
        use Op::*;
        let (datatype, op) = (Datatype::from_number(datatype)?, Op::from_number(op)?);
        let fits_family = match op {
            Read => family == Family::Fetch,
            SwapEq | SwapNe | SwapLe | SwapLt | SwapGe | SwapGt | SwapMasked => {
                family == Family::Compare
            }
            _ => family != Family::Compare,
        };
        let kind = with_element!(datatype, T => T::KIND);
        let fits_datatype = match op {
            BitOr | BitAnd | BitXor | SwapMasked => kind == Kind::Integer,
            Min | Max | SwapLe | SwapLt | SwapGe | SwapGt => kind != Kind::Complex,
            _ => true,
        };
        let is_portable = long_double::IS_PORTABLE
            || !matches!(datatype, Datatype::LongDouble | Datatype::LongDoubleComplex);
        (fits_family && fits_datatype && is_portable).then_some(Self { family, datatype, op })
    }

    /// The form that travels in a frame.
    #[inline]
    pub fn to_bits(self) -> u16 {
        (self.family as u16) << 14 | (self.datatype as u16) << 7 | self.op as u16
    }

    /// The reverse of [`Self::to_bits`]. `None` for any value that it does not give.
    #[inline]
    pub fn from_bits(bits: u16) -> Option<Self> {
        let bits = u32::from(bits);
        let family = *[Family::Write, Family::Fetch, Family::Compare].get(bits as usize >> 14)?;
        Self::new(family, bits >> 7 & 0x7f, bits & 0x7f)
    }

    /// The call that asked for it.
    #[inline]
    pub fn family(self) -> Family {
        self.family
    }

    /// The bytes in one element.
    #[inline]
    pub fn element_size(self) -> usize {
        with_element!(self.datatype, T => size_of::<T>())
    }

    /// How many arrays the initiator supplies, each as long as the target.
    #[inline]
    pub fn operand_count(self) -> usize {
        usize::from(self.modifies()) + usize::from(self.family == Family::Compare)
    }

    /// Whether it may change the target.
    #[inline]
    pub fn modifies(self) -> bool {
        self.op != Op::Read
    }

    /// Whether the CPU updates a contiguous element at `address` in one step.
    ///
    /// Only such updates are atomic against other processes. The rest take a lock that belongs to
    /// this process, so one process must apply all of them for a given location.
    #[inline]
    pub fn is_lock_free(self, address: usize) -> bool {
        cell::is_lock_free(self.element_size(), address)
    }

    /// Updates each element of `target` atomically, and appends its old value to `previous` unless
    /// the family is [`Family::Write`].
    ///
    /// `operands` holds the operand array and then, for [`Family::Compare`], the compare array.
    ///
    /// # Panics
    /// If `target` is not a whole number of elements, or `operands` is not
    /// [`Self::operand_count`] times as long. Nothing has been changed by then.
    #[inline]
    pub fn apply(self, target: &Buffer, operands: &[u8], previous: &mut Vec<u8>) {
        with_element!(self.datatype, T => self.apply_as::<T>(target, operands, previous));
    }

    fn apply_as<T: Element>(self, target: &Buffer, operands: &[u8], previous: &mut Vec<u8>) {
        let len = target.len();
        assert!(len.is_multiple_of(size_of::<T>()), "the target ends within an element");
        assert_eq!(operands.len(), len * self.operand_count(), "operands do not fit the target");

        // Operands that the operation does not take lie past the end, and are not looked at.
        let operand_at = |offset| {
            let bytes = operands.get(offset..).unwrap_or_default();
            T::read_from_prefix(bytes).map_or(T::new_zeroed(), |(value, _)| value)
        };
        for offset in (0..len).step_by(size_of::<T>()) {
            let (operand, compare) = (operand_at(offset), operand_at(len + offset));
            let addend = (self.op == Op::Sum && T::KIND == Kind::Integer).then_some(operand);
            let next = |old| element::updated(self.op, old, operand, compare);
            let old = cell::update(target, offset, addend, next);
            if self.family != Family::Write {
                previous.extend_from_slice(old.as_bytes());
            }
        }
    }
}
