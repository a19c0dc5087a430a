//! Reads times as machines and people write them. One that could mean two moments is an error.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Disambiguation, Offset, TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{SettingsError, Zone};

use crate::error::{Ambiguity, ValueError};
use crate::number::{drop_exponent, set_decimals};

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

/// The order of a date's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// Which of two moments.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClockChange {
    Earlier,
    Later,
}

/// A map's settings for the times that it reads.
#[derive(Debug, Clone, Default)]
pub(crate) struct Calendar {
    pub zone: Option<Zone>,
    pub order: Option<DateOrder>,
    pub clock_change: Option<ClockChange>,
}

/// If `format` is a count since 1970, how many of its digits are decimals of a second.
pub(crate) fn unix_digits(format: &str) -> Option<usize> {
    ["unix", "unix_ms", "unix_us", "unix_ns"].iter().position(|name| *name == format).map(|index| 3 * index)
}

/// Rejects an input's pattern if no time could be read with it, such as one with no date.
pub(crate) fn check_time_format(format: &str) -> Result<(), SettingsError> {
    if unix_digits(format).is_some() {
        return Ok(());
    }
    // Each of this time's numbers has two digits, so that it reads back with or without padding.
    let sample = Timestamp::constant(1_827_499_530, 123_456_789).to_zoned_datetime(TimeZone::UTC);
    let tried = strtime::format(format, &sample)
        .and_then(|written| BrokenDownTime::parse(format, written))
        .and_then(|parts| parts.to_timestamp().map(drop).or_else(|_| parts.to_datetime().map(drop)));
    tried.map_err(|error| SettingsError::new(format!("no time can be read with this pattern: {error}")))
}

/// Reads a count since 1970 from a JSON number.
pub(crate) fn from_unix(number: &[u8], digits: usize) -> Option<Timestamp> {
    let mut text = number.to_vec();
    (!text.is_empty() && drop_exponent(&mut text, 0) && set_decimals(&mut text, 0, 9 - digits, false))
        .then_some(())?;
    text.retain(|byte| *byte != b'.');
    let nanoseconds: i128 = str::from_utf8(&text).ok()?.parse().ok()?;
    Timestamp::new((nanoseconds / 1_000_000_000).try_into().ok()?, (nanoseconds % 1_000_000_000) as i32).ok()
}

impl Calendar {
    /// Reads a time. `format` is a pattern for `strptime`, if the input has one.
    pub fn read(&self, written: &str, format: Option<&str>) -> Result<Timestamp, ValueError> {
        if let Some(format) = format {
            let parts = BrokenDownTime::parse(format, written)?;
            // `%Y` would take 27 for the year 27.
            if parts.year().is_some_and(|year| year < 100) {
                return Err(ValueError::Unreadable);
            }
            if let (Some(name), None) = (parts.iana_time_zone(), parts.offset()) {
                let zone = TimeZone::get(name)?;
                return Self { zone: Some(Zone(zone)), ..self.clone() }.locate(parts.to_datetime()?);
            }
            return parts.to_timestamp().or_else(|_| self.locate(parts.to_datetime()?));
        }
        // Only a text that ends with a zone is worth the cost of a failed parse.
        let may_have_zone = written.bytes().skip(11).any(|byte| b"Zz+-".contains(&byte));
        if may_have_zone && let Ok(time) = DateTimeParser::new().parse_timestamp(written) {
            return Ok(time);
        }
        let (date, clock) = match written.find(':') {
            Some(colon) => {
                written.split_at(written[..colon].trim_end_matches(|each: char| each.is_ascii_digit()).len())
            }
            None if written.bytes().all(|byte| byte.is_ascii_digit() || byte == b'T') => {
                return self.locate(
                    DateTime::strptime("%Y%m%d%H%M%S", written)
                        .ok()
                        .filter(|_| written.len() == 14)
                        .map_or_else(|| written.parse(), Ok)?,
                );
            }
            None => (written, ""),
        };
        let date = self.date(
            date.strip_suffix('T')
                .filter(|date| date.ends_with(|last: char| last.is_ascii_digit()))
                .unwrap_or(date),
        );
        let (time, offset) = read_clock(clock).ok_or(ValueError::Unreadable)?;
        let local = date?.to_datetime(time);
        offset.map_or_else(|| self.locate(local), |offset| Ok(offset.to_timestamp(local)?))
    }

    fn locate(&self, local: DateTime) -> Result<Timestamp, ValueError> {
        let Zone(zone) = self.zone.as_ref().ok_or(ValueError::Ambiguous(Ambiguity::NoZone))?;
        let moments = zone.to_ambiguous_timestamp(local);
        let choice = self.clock_change;
        Ok(moments.disambiguate(match choice {
            None if moments.is_ambiguous() => return Err(ValueError::Ambiguous(Ambiguity::ClockChange)),
            Some(ClockChange::Later) => Disambiguation::Later,
            _ => Disambiguation::Earlier,
        })?)
    }

    fn date(&self, written: &str) -> Result<Date, ValueError> {
        let is_weekday = |word: &&str| {
            ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
                .iter()
                .any(|day| word.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(day)))
        };
        let mut words =
            written.split([' ', ',', '-', '/', '.']).filter(|word| !word.is_empty()).skip_while(is_weekday);
        let (Some(a), Some(b), Some(c), None) = (words.next(), words.next(), words.next(), words.next())
        else {
            return Err(ValueError::Unreadable);
        };
        let read = |order| match order {
            DateOrder::Dmy => date(c, b, a),
            DateOrder::Mdy => date(c, a, b),
            DateOrder::Ymd => date(a, b, c),
        };
        let is_name = |word: &str| word.starts_with(char::is_alphabetic);
        let order = match self.order {
            _ if is_name(a) => DateOrder::Mdy,
            _ if a.len() == 4 => DateOrder::Ymd,
            _ if is_name(b) && (c.len() == 4 || self.order != Some(DateOrder::Ymd)) => DateOrder::Dmy,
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
fn read_clock(written: &str) -> Option<(Time, Option<Offset>)> {
    if written.is_empty() {
        return Some((Time::midnight(), None));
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
    let offset = match zone.trim() {
        "" => None,
        "Z" | "UTC" | "GMT" => Some(Offset::UTC),
        zone => {
            let offset = zone.strip_prefix("UTC").or(zone.strip_prefix("GMT")).unwrap_or(zone);
            Some(
                BrokenDownTime::parse("%:::z", offset)
                    .or_else(|_| BrokenDownTime::parse("%z", offset))
                    .ok()?
                    .offset()?,
            )
        }
    };
    Some((Time::new(hour, minute, second.unwrap_or(Ok(0)).ok()?, nanoseconds).ok()?, offset))
}
