//! One tag's value at one moment.

use jiff::Timestamp;
use serde_json::Value;

const GOOD: &str = "Good";

/// One tag's value at one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    /// The value. A bad one is null, so that it can never pass for zero.
    pub value: Value,
    /// `Good`, or a word that starts with `Uncertain` or `Bad`.
    pub quality: &'static str,
    /// When the machine took it, if the machine says.
    pub source_time: Option<Timestamp>,
}

impl Reading {
    /// A good reading with no time.
    pub fn good(value: Value) -> Self {
        Self { value, quality: GOOD, source_time: None }
    }

    /// A reading with no value. `quality` starts with `Bad`.
    pub fn bad(quality: &'static str) -> Self {
        Self { value: Value::Null, quality, source_time: None }
    }

    /// True if the tag could not be read.
    pub fn is_bad(&self) -> bool {
        self.quality.starts_with("Bad")
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.value == other.value && self.quality == other.quality
    }
}

/// A 32-bit float with the digits that a PLC shows. Plain widening would make 0.1 into 0.10000000149.
pub fn float32(value: f32) -> Value {
    float64(value.to_string().parse().unwrap_or(f64::NAN))
}

/// A float as JSON. NaN is no reading, and an infinity is text, which a map refuses as a number.
pub fn float64(value: f64) -> Value {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ => value.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_keeps_its_own_digits() {
        assert_eq!([0.1, -42.5, f32::NAN].map(|each| float32(each).to_string()), ["0.1", "-42.5", "null"]);
        assert_eq!(float32(f32::NEG_INFINITY), "-Infinity");
    }
}
