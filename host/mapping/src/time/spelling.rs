//! The usual ways to write a date and a time of day.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use super::DateOrder;
use crate::error::{Ambiguity, ValueError};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// What follows a time of day.
pub(super) enum ZoneMark {
    None,
    Offset(Offset),
    /// An abbreviation such as `CEST`, in capitals.
    Abbreviation(String),
}

impl ZoneMark {
    /// Reads the likes of `Z`, `UTC+01`, `+01:00` and `CEST`, in capitals.
    pub fn read(written: &str) -> Option<Self> {
        Some(match written {
            "" => Self::None,
            "Z" | "UTC" | "GMT" => Self::Offset(Offset::UTC),
            _ if (3..=5).contains(&written.len())
                && written.bytes().all(|byte| byte.is_ascii_uppercase()) =>
            {
                Self::Abbreviation(written.into())
            }
            _ => {
                let offset = written.strip_prefix("UTC").or(written.strip_prefix("GMT")).unwrap_or(written);
                let parts =
                    BrokenDownTime::parse("%:::z", offset).or_else(|_| BrokenDownTime::parse("%z", offset));
                Self::Offset(parts.ok()?.offset()?)
            }
        })
    }
}

pub(super) fn read_date(written: &str, order: Option<DateOrder>) -> Result<Date, ValueError> {
    let is_weekday = |word: &&str| {
        ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
            .iter()
            .any(|day| word.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(day)))
    };
    let mut words =
        written.split([' ', ',', '-', '/', '.']).filter(|word| !word.is_empty()).skip_while(is_weekday);
    let (Some(a), Some(b), Some(c), None) = (words.next(), words.next(), words.next(), words.next()) else {
        return Err(ValueError::Unreadable);
    };
    let read = |order| match order {
        DateOrder::Dmy => date(c, b, a),
        DateOrder::Mdy => date(c, a, b),
        DateOrder::Ymd => date(a, b, c),
    };
    let is_name = |word: &str| word.starts_with(char::is_alphabetic);
    let order = match order {
        _ if is_name(a) => DateOrder::Mdy,
        _ if a.len() == 4 => DateOrder::Ymd,
        _ if is_name(b) && (c.len() == 4 || order != Some(DateOrder::Ymd)) => DateOrder::Dmy,
        Some(order) => order,
        // Nobody writes the month first between points.
        None if written.contains('.') && !written.contains(['/', '-']) => DateOrder::Dmy,
        None => {
            let mut dates = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd].into_iter().filter_map(read);
            let first = dates.next().ok_or(ValueError::Unreadable)?;
            return if dates.all(|other| other == first) {
                Ok(first)
            } else {
                Err(ValueError::Ambiguous(Ambiguity::DateOrder))
            };
        }
    };
    read(order).ok_or(ValueError::Unreadable)
}

fn date(year: &str, month: &str, day: &str) -> Option<Date> {
    let year = match (year.len(), year.parse::<u16>().ok()? as i16) {
        (4, year) => year,
        // POSIX reads two digits as a year from 1969 to 2068.
        (2, year) => year + if year < 69 { 2000 } else { 1900 },
        _ => return None,
    };
    let is_named = |name: &&str| {
        month.len() >= 3 && name.get(..month.len()).is_some_and(|start| start.eq_ignore_ascii_case(month))
    };
    let month = month.parse().ok().or_else(|| Some(MONTHS.iter().position(is_named)? as i8 + 1))?;
    Date::new(year, month, day.parse().ok()?).ok()
}

/// Reads the likes of `8:15`, `08:15:00.25 PM` and `08:15:00 +01:00`. Nothing at all is midnight.
pub(super) fn read_time(written: &str) -> Option<(Time, ZoneMark)> {
    if written.is_empty() {
        return Some((Time::midnight(), ZoneMark::None));
    }
    let (clock, rest) = written.split_at(
        written.find(|each: char| !each.is_ascii_digit() && !":.,".contains(each)).unwrap_or(written.len()),
    );
    let (whole, decimals) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let mut numbers = whole.split(':').map(str::parse::<i8>);
    let hour = numbers.next()?.ok()?;
    let minute = numbers.next()?.ok()?;
    let second = numbers.next();
    if numbers.next().is_some() || (second.is_none() && !decimals.is_empty()) {
        return None;
    }
    let scale = 10_i32.pow(9_u32.checked_sub(decimals.len() as u32)?);
    let nanoseconds = if decimals.is_empty() { 0 } else { decimals.parse::<i32>().ok()? * scale };
    let rest = rest.trim().to_ascii_uppercase().replace(".M.", "M");
    let (hour, zone) = match rest.split_at_checked(2) {
        Some((half @ ("AM" | "PM"), zone)) if (1..=12).contains(&hour) => {
            (hour % 12 + if half == "PM" { 12 } else { 0 }, zone)
        }
        _ => (hour, &rest[..]),
    };
    Some((
        Time::new(hour, minute, second.unwrap_or(Ok(0)).ok()?, nanoseconds).ok()?,
        ZoneMark::read(zone.trim())?,
    ))
}
