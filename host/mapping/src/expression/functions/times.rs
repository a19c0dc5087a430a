//! Times, and their parts in a zone.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use towline_settings::Zone;

use super::Gives::A;
use super::text::text;
use super::{Function, Run, Takes};
use crate::expression::{Budget, Kind, Outcome, Stop, Value};

const TIME: (&str, Takes) = ("time", Takes::Time);
const ZONE: (&str, Takes) = ("zone", Takes::Zone);

/// No directive of a pattern writes more than this for each of its own bytes.
const MAX_GROWTH: usize = 64;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("at", &[("text", Takes::NumberOrText)], A(Kind::Time), at),
    Function::new("format_time", &[TIME, ("pattern", Takes::Text), ZONE], A(Kind::Text), format_time)
        .requiring(2),
    part("year", |all, _| Ok(Value::integer(local(all)?.year()))),
    part("month", |all, _| Ok(Value::integer(local(all)?.month()))),
    part("day", |all, _| Ok(Value::integer(local(all)?.day()))),
    part("hour", |all, _| Ok(Value::integer(local(all)?.hour()))),
    part("minute", |all, _| Ok(Value::integer(local(all)?.minute()))),
    part("second", |all, _| Ok(Value::integer(local(all)?.second()))),
    part("weekday", |all, _| Ok(Value::integer(local(all)?.weekday().to_monday_one_offset()))),
    part("week", |all, _| Ok(Value::integer(local(all)?.iso_week_date().week()))),
    part("week_year", |all, _| Ok(Value::integer(local(all)?.iso_week_date().year()))),
    part("day_of_year", |all, _| Ok(Value::integer(local(all)?.day_of_year()))),
];

const fn part(name: &'static str, run: Run) -> Function {
    Function::new(name, &[TIME, ZONE], A(Kind::Integer), run).requiring(1)
}

/// The time that a text spells, or that is so many seconds after 1970.
pub(super) fn at<'a>(arguments: &mut [Value<'a>], _: &Budget) -> Outcome<'a> {
    let time = match &arguments[0] {
        Value::Text(text) => text
            .parse()
            .or(Err(Stop::Invalid("`at` takes a time with its zone, such as '2027-01-01T08:00:00Z'")))?,
        seconds => {
            let split = |nanoseconds: i128| {
                Timestamp::new(
                    (nanoseconds / 1_000_000_000).try_into().ok()?,
                    (nanoseconds % 1_000_000_000) as i32,
                )
                .ok()
            };
            let time = seconds.number()?.to_nanoseconds().and_then(split);
            time.ok_or(Stop::Invalid("overflow: a time is beyond the year 9999"))?
        }
    };
    Ok(Value::Time(time, 0))
}

fn time(value: &Value) -> Result<Timestamp, Stop> {
    if let Value::Time(time, _) = value { Ok(*time) } else { Err(value.unsuitable("it needs a time")) }
}

/// The zone that a value names.
pub(in crate::expression) fn zone(value: &Value) -> Result<TimeZone, Stop> {
    match value {
        Value::Zone(zone) => Ok(zone.clone()),
        Value::Text(name) => Zone::try_from(name.to_string()).map(|zone| zone.0).map_err(Stop::Argument),
        _ => Err(Stop::Argument("a zone is a text such as 'Europe/Berlin'")),
    }
}

fn local(arguments: &[Value]) -> Result<DateTime, Stop> {
    Ok(zone(&arguments[1])?.to_datetime(time(&arguments[0])?))
}

fn format_time<'a>(arguments: &mut [Value<'a>], budget: &Budget) -> Outcome<'a> {
    let pattern = text(&mut arguments[1])?;
    budget.spend(pattern.len().saturating_mul(MAX_GROWTH))?;
    let zoned = time(&arguments[0])?.to_zoned_datetime(zone(&arguments[2])?);
    let written = strtime::format(&*pattern, &zoned).ok().filter(|_| pattern.contains('%'));
    written
        .map(|text| Value::Text(text.into()))
        .ok_or(Stop::Argument("expected a pattern such as '%Y-%m-%d %H:%M:%S'"))
}
