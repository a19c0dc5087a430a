//! Reads times as machines and people write them. One that could mean two moments is an error.

mod abbreviations;
mod clock;
mod spelling;

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{AmbiguousOffset, TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::{SettingsError, Zone};

pub(crate) use self::clock::{Clock, note_key};
use self::spelling::{ZoneMark, read_date, read_time};
use crate::error::{Ambiguity, ValueError};
use crate::number::{drop_exponent, set_decimals};

/// The end of a pattern for times that end with a zone's abbreviation.
const ABBREVIATION: &str = " %Z";

/// The order of a date's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// Which of two moments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClockChange {
    Earlier,
    Later,
    InOrder,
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
    let format = format.strip_suffix(ABBREVIATION).unwrap_or(format);
    // Each of this time's numbers has two digits, so that it reads back with or without padding.
    let sample = Timestamp::constant(1_827_499_530, 123_456_789).to_zoned_datetime(TimeZone::UTC);
    let tried = strtime::format(format, &sample)
        .and_then(|written| BrokenDownTime::parse(format, written))
        .and_then(|parts| parts.to_timestamp().map(drop).or_else(|_| parts.to_datetime().map(drop)));
    tried.map_err(|error| SettingsError::new(format!("no time can be read with this pattern: {error}")))
}

/// Whether a count since 1970 would be a time from 2020 to 2039 with another number of `digits` for decimals.
pub(crate) fn is_in_other_unit(number: &[u8], digits: usize) -> bool {
    let whole = &number[..number.iter().take_while(|byte| byte.is_ascii_digit()).count()];
    let Some((seconds, decimals)) = whole.split_at_checked(10) else { return false };
    decimals.len() != digits
        && matches!(decimals.len(), 0 | 3 | 6 | 9)
        && (&b"1577836800"[..]..&b"2208988800"[..]).contains(&seconds)
}

/// Reads a count since 1970 from a JSON number.
pub(crate) fn from_unix(number: &[u8], digits: usize) -> Option<Timestamp> {
    if let Some(count) = str::from_utf8(number).ok().and_then(|count| count.parse::<i64>().ok()) {
        let per_second = 10_i64.pow(digits as u32);
        return Timestamp::new(
            count / per_second,
            (count % per_second * (1_000_000_000 / per_second)) as i32,
        )
        .ok();
    }
    let mut text = number.to_vec();
    (!text.is_empty() && drop_exponent(&mut text, 0) && set_decimals(&mut text, 0, 9 - digits, false))
        .then_some(())?;
    text.retain(|byte| *byte != b'.');
    let nanoseconds: i128 = str::from_utf8(&text).ok()?.parse().ok()?;
    Timestamp::new((nanoseconds / 1_000_000_000).try_into().ok()?, (nanoseconds % 1_000_000_000) as i32).ok()
}

impl Calendar {
    pub fn is_in_order(&self) -> bool {
        self.clock_change == Some(ClockChange::InOrder)
    }

    /// Reads a time. `format` is a pattern for `strptime`, if the input has one, and `clock` follows an input that is
    /// read in order.
    #[inline]
    pub fn read(
        &self,
        written: &str,
        format: Option<&str>,
        clock: Option<&mut Clock>,
    ) -> Result<Timestamp, ValueError> {
        // Only a text that ends with a zone is worth the cost of a failed parse.
        let may_have_zone =
            || written.bytes().skip(11).rev().any(|byte| matches!(byte, b'Z' | b'z' | b'+' | b'-'));
        if let Some(format) = format {
            return self.read_by_pattern(written, format, clock);
        } else if may_have_zone()
            && let Ok(time) = DateTimeParser::new().parse_timestamp(written)
        {
            return Ok(time);
        }
        let (local, mark) = self.read_as_spelt(written)?;
        self.locate(local, &mark, clock)
    }

    fn read_by_pattern(
        &self,
        written: &str,
        format: &str,
        clock: Option<&mut Clock>,
    ) -> Result<Timestamp, ValueError> {
        // The library writes `%Z`, but does not read it.
        let (format, written, mark) = match format.strip_suffix(ABBREVIATION) {
            Some(format) => {
                let (written, zone) = written.rsplit_once(' ').ok_or(ValueError::Unreadable)?;
                (format, written, ZoneMark::read(&zone.to_ascii_uppercase()).ok_or(ValueError::Unreadable)?)
            }
            None => (format, written, ZoneMark::None),
        };
        let parts = BrokenDownTime::parse(format, written)?;
        // `%Y` would take 27 for the year 27.
        if parts.year().is_some_and(|year| year < 100) {
            return Err(ValueError::Unreadable);
        } else if let (Some(name), None) = (parts.iana_time_zone(), parts.offset()) {
            let calendar = Self { zone: Some(Zone(TimeZone::get(name)?)), ..self.clone() };
            return calendar.locate(parts.to_datetime()?, &mark, clock);
        }
        parts.to_timestamp().or_else(|_| self.locate(parts.to_datetime()?, &mark, clock))
    }

    fn read_as_spelt(&self, written: &str) -> Result<(DateTime, ZoneMark), ValueError> {
        let is_digit = |each: char| each.is_ascii_digit();
        let (date, time) = match written.find(':') {
            Some(colon) => written.split_at(written[..colon].trim_end_matches(is_digit).len()),
            // SAP and others keep the date and the time in two fields of digits.
            None if written.len() == 15
                && let Ok(local) = DateTime::strptime("%Y%m%d %H%M%S", written)
                && written.as_bytes()[8] == b' ' =>
            {
                return Ok((local, ZoneMark::None));
            }
            None if written.bytes().all(|byte| byte.is_ascii_digit() || byte == b'T') => {
                let compact =
                    DateTime::strptime("%Y%m%d%H%M%S", written).ok().filter(|_| written.len() == 14);
                return Ok((compact.map_or_else(|| written.parse(), Ok)?, ZoneMark::None));
            }
            None => (written, ""),
        };
        let date = date.strip_suffix('T').filter(|date| date.ends_with(is_digit)).unwrap_or(date);
        // C and Java put the year last, as in `Thu Mar 25 14:05:00 CET 2027`.
        let (date, time) = match time.rsplit_once(' ') {
            Some((time, year)) if year.len() == 4 && year.chars().all(is_digit) => {
                (read_date(&format!("{date} {year}"), self.order), time)
            }
            _ => (read_date(date, self.order), time),
        };
        // Loggers write the midnight that ends a day as 24:00.
        let (date, time) =
            match time.strip_prefix("24:00").filter(|rest| rest.bytes().all(|byte| b"0:.".contains(&byte))) {
                Some(_) => (date.and_then(|date| Ok(date.tomorrow()?)), ""),
                None => (date, time),
            };
        let (time, mark) = read_time(time).ok_or(ValueError::Unreadable)?;
        Ok((date?.to_datetime(time), mark))
    }

    /// The moment at which clocks show `local`.
    fn locate(
        &self,
        local: DateTime,
        mark: &ZoneMark,
        clock: Option<&mut Clock>,
    ) -> Result<Timestamp, ValueError> {
        let zone = self.zone.as_ref().map(|zone| &zone.0);
        match mark {
            ZoneMark::Offset(offset) => return Ok(offset.to_timestamp(local)?),
            ZoneMark::Abbreviation(name) => return abbreviations::locate(local, name, zone),
            ZoneMark::None => {}
        }
        let lack = if local.time() == Time::midnight() { Ambiguity::DateOrNoZone } else { Ambiguity::NoZone };
        let moments = zone.ok_or(ValueError::Ambiguous(lack))?.to_ambiguous_timestamp(local);
        match (self.clock_change, clock, moments.offset()) {
            (_, Some(clock), AmbiguousOffset::Unambiguous { .. }) => Ok(clock.pass(moments.earlier()?)),
            (_, Some(clock), AmbiguousOffset::Fold { .. }) => {
                clock.choose(moments.earlier()?, moments.later()?)
            }
            (Some(ClockChange::Later), ..) => Ok(moments.later()?),
            (Some(ClockChange::Earlier), ..) | (.., AmbiguousOffset::Unambiguous { .. }) => {
                Ok(moments.earlier()?)
            }
            (Some(ClockChange::InOrder), ..) => Err(ValueError::Ambiguous(Ambiguity::OutOfOrder)),
            (None, ..) => Err(ValueError::Ambiguous(Ambiguity::ClockChange)),
        }
    }
}
