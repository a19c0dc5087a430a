//! Rounds numbers, and turns fractions into decimals.

use super::{Number, POWERS_OF_TEN, product, shifted};

/// The significant digits of a quotient that does not end. A receiver's 64-bit float keeps as many.
const QUOTIENT_DIGITS: i32 = 15;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Rounding {
    /// To the nearest, with halves away from zero.
    Nearest,
    Floor,
    Ceiling,
    TowardZero,
}

impl Number {
    /// The number with so many decimals. Fewer than none round it to tens, hundreds and so on.
    #[inline]
    pub fn round(self, decimals: i32, rounding: Rounding) -> Self {
        let places = self.exponent + decimals;
        let dividend = shifted(self.digits, places.max(0));
        let divisor = shifted(self.divisor.into(), (-places).max(0));
        let (dividend, divisor) = match (dividend, divisor) {
            (Some(dividend), Some(divisor)) => (dividend, divisor),
            _ if self.divisor > 1 => return self.settled().round(decimals, rounding),
            // It has fewer decimals already, and no room for the zeros.
            (None, _) => return self,
            // It is far less than the last place, so only its sign counts.
            (_, None) => (self.digits.signum(), 10),
        };
        let (quotient, remainder) = divide(dividend, divisor);
        let step = match rounding {
            Rounding::Nearest if remainder.abs() >= divisor - remainder.abs() => remainder.signum(),
            Rounding::Floor => remainder.signum().min(0),
            Rounding::Ceiling => remainder.signum().max(0),
            _ => 0,
        };
        Self { digits: quotient + step, divisor: 1, exponent: -decimals, class: self.class }
    }

    /// The number as a decimal. A quotient gets no zeros at its end, and is rounded only if it does not end.
    #[inline(always)]
    pub fn settled(self) -> Self {
        if self.divisor == 1 {
            self
        } else {
            self.ended().unwrap_or_else(|| self.rounded_quotient()).trimmed(0)
        }
    }

    /// The same number with a divisor of 1, if there is one.
    #[inline(always)]
    pub(super) fn ended(self) -> Option<Self> {
        let twos = self.divisor.trailing_zeros();
        let mut rest = self.divisor >> twos;
        let mut fives = 0;
        while rest.is_multiple_of(5) {
            rest /= 5;
            fives += 1;
        }
        let (digits, 0) = divide(self.digits, rest.into()) else { return None };
        let factor = if twos > fives { 5_i128.checked_pow(twos - fives)? } else { 1 << (fives - twos) };
        let exponent = self.exponent - twos.max(fives) as i32;
        Some(Self { digits: product(digits, factor)?, divisor: 1, exponent, class: self.class })
    }

    /// Keeps [`QUOTIENT_DIGITS`], but never rounds to a coarser place than the dividend's last.
    fn rounded_quotient(self) -> Self {
        let magnitude = self.digits.unsigned_abs();
        let mut places = QUOTIENT_DIGITS + self.divisor.ilog10() as i32 - magnitude.max(1).ilog10() as i32;
        // With those places the quotient has 15 digits or 16, and the dividend 35 at most.
        let too_long = u128::from(self.divisor) * POWERS_OF_TEN[QUOTIENT_DIGITS as usize] as u128;
        if places > 0 && magnitude * POWERS_OF_TEN[places as usize] as u128 >= too_long {
            places -= 1;
        }
        self.round(places.max(0) - self.exponent, Rounding::Nearest)
    }

    /// Drops zeros from the end of the digits, until the exponent reaches `limit`.
    #[inline]
    pub fn trimmed(mut self, limit: i32) -> Self {
        while self.exponent < limit
            && let (digits, 0) = divide(self.digits, 10)
        {
            self.digits = digits;
            self.exponent += 1;
        }
        self
    }

    /// The same number in as few digits as it can have.
    pub(super) fn reduced(self) -> Self {
        if self.is_zero() {
            return Self::integer(0).with_class(self.class);
        }
        let mut common = self.divisor;
        let mut other = (self.digits.unsigned_abs() % u128::from(common)) as u64;
        while other > 0 {
            (common, other) = (other, common % other);
        }
        let lowest =
            Self { digits: self.digits / i128::from(common), divisor: self.divisor / common, ..self };
        lowest.ended().unwrap_or(lowest).trimmed(i32::MAX)
    }
}

/// The quotient and the remainder, for a divisor above 0. Dividing in 64 bits is several times as fast.
#[inline(always)]
fn divide(dividend: i128, divisor: i128) -> (i128, i128) {
    match (i64::try_from(dividend), i64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => ((dividend / divisor).into(), (dividend % divisor).into()),
        _ => (dividend / divisor, dividend % divisor),
    }
}
