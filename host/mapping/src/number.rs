//! Numbers as decimal digits, so that nothing is rounded unless that is asked for.

use schemars::JsonSchema;
use serde::Deserialize;

/// No float has a larger exponent, and writing one out in digits would waste memory.
const MAX_EXPONENT: i32 = 400;
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// What parts a number's whole part from its decimals.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// Rewrites a number with this mark, such as `-1.234,5`, in JSON's notation. Adds nothing and returns false if
    /// `written` is no such number.
    pub fn normalize(self, written: &str, out: &mut String) -> bool {
        let (mark, group) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        // SAP puts the sign last, and gauges put spaces after it.
        let (is_negative, unsigned) =
            match written.strip_prefix(['-', '−']).map(str::trim_start).or(written.strip_suffix('-')) {
                Some(rest) => (true, rest),
                None => (false, written.strip_prefix('+').map_or(written, str::trim_start)),
            };
        let (mantissa, exponent) =
            unsigned.split_at(unsigned.bytes().position(|byte| byte | 32 == b'e').unwrap_or(unsigned.len()));
        let (whole, decimals) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
        let is_grouped = || {
            let mut groups = whole.split(|each| each == group || GROUP_MARKS.contains(&each));
            let first = groups.next().unwrap_or_default();
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && are_digits(first)
                && groups.all(|each| each.len() == 3 && are_digits(each))
        };
        let has_exponent = exponent.is_empty() || exponent[1..].parse::<i32>().is_ok();
        if !(are_digits(whole) || is_grouped())
            || !are_digits(decimals)
            || whole.len() + decimals.len() == 0
            || !has_exponent
        {
            return false;
        }
        if is_negative {
            out.push('-');
        }
        match whole.trim_start_matches('0') {
            "" => out.push('0'),
            whole => out.extend(whole.chars().filter(char::is_ascii_digit)),
        }
        if !decimals.is_empty() {
            out.push('.');
            out.push_str(decimals);
        }
        out.push_str(exponent);
        true
    }

    /// Whether `written` is a number with a decimal point, and whether it is one with a decimal comma.
    pub fn readings(written: &str) -> (bool, bool) {
        let mut scratch = String::new();
        (Self::Point.normalize(written, &mut scratch), Self::Comma.normalize(written, &mut scratch))
    }
}

fn are_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Rewrites the JSON number at `start` without its exponent. Returns false if the exponent is too large for that.
pub(crate) fn drop_exponent(out: &mut Vec<u8>, start: usize) -> bool {
    let Some(at) = out[start..].iter().position(|byte| byte | 32 == b'e').map(|at| start + at) else {
        return true;
    };
    let exponent = str::from_utf8(&out[at + 1..]).ok().and_then(|text| text.parse::<i32>().ok());
    let Some(exponent) = exponent.filter(|exponent| (-MAX_EXPONENT..=MAX_EXPONENT).contains(exponent)) else {
        return false;
    };
    out.truncate(at);
    let mut digits = out.split_off(start + usize::from(out[start] == b'-'));
    let point =
        digits.iter().position(|byte| *byte == b'.').unwrap_or(digits.len()) as i64 + i64::from(exponent);
    digits.retain(|byte| *byte != b'.');
    digits.splice(..0, std::iter::repeat_n(b'0', (1 - point).max(0) as usize));
    let point = point.max(1) as usize;
    digits.resize(digits.len().max(point), b'0');
    let zeros = digits[..point - 1].iter().take_while(|digit| **digit == b'0').count();
    out.extend_from_slice(&digits[zeros..point]);
    out.extend((digits.len() > point).then_some(b'.'));
    out.extend_from_slice(&digits[point..]);
    true
}

/// Gives the plain number at `start` exactly so many decimals. If that would drop digits, it rounds half away from zero
/// if `rounds` is set, and otherwise returns false.
pub(crate) fn set_decimals(out: &mut Vec<u8>, start: usize, decimals: usize, rounds: bool) -> bool {
    let point = out[start..].iter().position(|byte| *byte == b'.').map_or(out.len(), |at| start + at);
    let end = point + 1 + decimals;
    if !rounds && out.iter().skip(end).any(|digit| *digit != b'0') {
        return false;
    }
    let goes_up = out.get(end).is_some_and(|digit| *digit >= b'5');
    out.extend((point == out.len()).then_some(b'.'));
    out.resize(if decimals == 0 { point } else { end }, b'0');
    let first = start + usize::from(out[start] == b'-');
    if goes_up {
        let mut digits = out[first..].iter_mut().rev().filter(|byte| **byte != b'.');
        let carries = digits.all(|digit| {
            *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
            *digit == b'0'
        });
        if carries {
            out.insert(first, b'1');
        }
    }
    if first > start && out[first..].iter().all(|byte| b"0.".contains(byte)) {
        out.remove(start);
    }
    true
}
