//! Exact arithmetic on every kind of number.
//!
//! A number is a fraction times a power of ten, so a division loses nothing until its result is written. A float takes
//! part as its shortest digits. A decimal library would round a long product silently, and could not hold every float.

mod digits;
mod rounding;

use std::cmp::Ordering;

pub(crate) use self::rounding::Rounding;
use super::Stop;

/// Every float's exponent is well within this, and no number's digits take much memory to write.
const MAX_EXPONENT: u32 = 700;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = 10 * powers[index - 1];
        index += 1;
    }
    powers
};

/// How exact a number is. A result is of the later class of its operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub(crate) enum Class {
    Integer,
    Decimal,
    /// A decimal that has been rounded to fit. What is calculated from it may be rounded too.
    Rounded,
    Float,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

/// The value `digits / divisor * 10^exponent`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Number {
    digits: i128,
    divisor: u64,
    exponent: i32,
    pub class: Class,
}

impl Number {
    #[inline(always)]
    pub fn integer(digits: i128) -> Self {
        Self { digits, divisor: 1, exponent: 0, class: Class::Integer }
    }

    pub fn with_class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    pub fn is_negative(self) -> bool {
        self.digits < 0
    }

    /// Gives the exact result. If that has too many digits, it is rounded only where an operand is not exact either.
    pub fn apply(self, operator: Operator, other: Self) -> Result<Self, Stop> {
        match self.exactly(operator, other) {
            Some(result) => Ok(result),
            None => self.apply_to_long(operator, other),
        }
    }

    /// The usual part of [`Self::apply`]. It calls no function, so that its numbers can stay in registers.
    #[inline(always)]
    pub fn apply_quickly(self, operator: Operator, other: Self) -> Option<Self> {
        match operator {
            Operator::Add | Operator::Subtract => {
                let (left, right) = self.aligned(other)?;
                let digits = if operator == Operator::Add {
                    left.digits.checked_add(right)
                } else {
                    left.digits.checked_sub(right)
                };
                Some(Self { digits: digits?, ..left })
            }
            Operator::Multiply => self.times(other),
            Operator::Divide => self.times(other.reciprocal()?),
            Operator::Remainder
                if self.class.max(other.class) == Class::Integer && self.exponent | other.exponent == 0 =>
            {
                let remainder =
                    u64::try_from(self.digits).ok()?.checked_rem(other.digits.try_into().ok()?)?;
                Some(Self::integer(remainder.into()))
            }
            Operator::FloorDivide | Operator::Remainder | Operator::Power => None,
        }
    }

    #[inline(always)]
    fn exactly(self, operator: Operator, other: Self) -> Option<Self> {
        match operator {
            Operator::FloorDivide => self.floor_divide(other).map(|(quotient, _)| quotient),
            Operator::Remainder => self.floor_divide(other).map(|(_, remainder)| remainder),
            Operator::Power => self.power(other),
            _ => self.apply_quickly(operator, other),
        }
    }

    #[cold]
    fn apply_to_long(self, operator: Operator, other: Self) -> Result<Self, Stop> {
        let divides_by_zero = match operator {
            Operator::Divide | Operator::FloorDivide | Operator::Remainder => other.is_zero(),
            _ => operator == Operator::Power && self.is_zero() && other.is_negative(),
        };
        if divides_by_zero {
            return Err(Stop::DivisionByZero);
        }
        let left = self.reduced();
        let right = other.reduced();
        if let Some(result) = left.exactly(operator, right) {
            return Ok(result);
        }
        let class = left.class.max(right.class);
        let may_round = class >= Class::Rounded
            || left.divisor > 1
            || right.divisor > 1
            || operator == Operator::Divide
            || (operator == Operator::Power && (class != Class::Integer || right.is_negative()));
        if !may_round {
            return Err(Stop::Overflow);
        }
        let result = match left.settled().exactly(operator, right.settled()) {
            Some(result) => result,
            None => Self::from_float(in_floats(left.to_float(), operator, right.to_float()))?,
        };
        Ok(result.with_class(class.max(Class::Rounded)))
    }

    /// This number, and the other's digits, with one divisor and one exponent.
    #[inline(always)]
    fn aligned(self, other: Self) -> Option<(Self, i128)> {
        let exponent = self.exponent.min(other.exponent);
        let mut left = shifted(self.digits, self.exponent - exponent)?;
        let mut right = shifted(other.digits, other.exponent - exponent)?;
        let mut divisor = self.divisor;
        if divisor != other.divisor {
            left = product(left, other.divisor.into())?;
            right = product(right, divisor.into())?;
            divisor = divisor.checked_mul(other.divisor)?;
        }
        Some((Self { digits: left, divisor, exponent, class: self.class.max(other.class) }, right))
    }

    #[inline(always)]
    fn times(self, other: Self) -> Option<Self> {
        let exponent = self.exponent + other.exponent;
        (exponent.unsigned_abs() <= MAX_EXPONENT).then_some(Self {
            digits: product(self.digits, other.digits)?,
            divisor: self.divisor.checked_mul(other.divisor)?,
            exponent,
            class: self.class.max(other.class),
        })
    }

    #[inline(always)]
    fn reciprocal(self) -> Option<Self> {
        Some(Self {
            digits: i128::from(self.divisor) * self.digits.signum(),
            divisor: u64::try_from(self.digits.unsigned_abs()).ok().filter(|divisor| *divisor > 0)?,
            exponent: -self.exponent,
            class: self.class.max(Class::Decimal),
        })
    }

    /// The quotient rounded down, and a remainder with the sign of `other`.
    fn floor_divide(self, other: Self) -> Option<(Self, Self)> {
        let (left, right) = self.aligned(other)?;
        let mut quotient = left.digits.checked_div(right)?;
        let mut remainder = left.digits - quotient * right;
        if remainder != 0 && (remainder < 0) != (right < 0) {
            quotient -= 1;
            remainder += right;
        }
        Some((Self::integer(quotient), Self { digits: remainder, ..left }))
    }

    fn power(self, other: Self) -> Option<Self> {
        let count = other.to_integer()?;
        let base = if count < 0 { self.reciprocal()? } else { self };
        let count = u32::try_from(count.unsigned_abs()).ok()?;
        let exponent = base.exponent.checked_mul(count.try_into().ok()?)?;
        (exponent.unsigned_abs() <= MAX_EXPONENT).then_some(Self {
            digits: base.digits.checked_pow(count)?,
            divisor: base.divisor.checked_pow(count)?,
            exponent,
            class: base.class.max(other.class),
        })
    }

    pub fn compare(self, other: Self) -> Ordering {
        // A result with more digits than a float holds stands for the float that is nearest to it.
        let is_long = |number: Self| number.divisor > 1 || number.digits.unsigned_abs() >= 10_u128.pow(17);
        let is_long_float = |number: Self| number.class == Class::Float && is_long(number);
        if is_long_float(self) || is_long_float(other) {
            return self.to_float().partial_cmp(&other.to_float()).unwrap_or(Ordering::Equal);
        }
        match self.aligned(other) {
            Some((left, right)) => left.digits.cmp(&right),
            None if self.divisor > 1 || other.divisor > 1 => self.settled().compare(other.settled()),
            // The number that is too long to be aligned is the further from zero.
            None if self.exponent > other.exponent => self.digits.cmp(&0),
            None => 0.cmp(&other.digits),
        }
    }
}

#[inline(always)]
fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// `digits * 10^places`, for `places` of 0 or more.
#[inline(always)]
fn shifted(digits: i128, places: i32) -> Option<i128> {
    if places == 0 || digits == 0 {
        Some(digits)
    } else {
        product(digits, *POWERS_OF_TEN.get(places as usize)?)
    }
}

fn in_floats(left: f64, operator: Operator, right: f64) -> f64 {
    match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide => left / right,
        Operator::FloorDivide => (left / right).floor(),
        Operator::Remainder => (left * right.signum()).rem_euclid(right) * right.signum(),
        Operator::Power => left.powf(right),
    }
}
