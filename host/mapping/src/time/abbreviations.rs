//! Zones' abbreviations. Many have several meanings, as `CST` and `IST` do, so the map's own zone decides.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::error::{Ambiguity, ValueError};

/// The abbreviations that have one meaning everywhere, with their hours from UTC.
#[rustfmt::skip]
const UNIQUE: [(&str, i8); 10] = [
    ("WET", 0), ("WEST", 1), ("CET", 1), ("CEST", 2), ("MEZ", 1), ("MESZ", 2), ("EET", 2), ("EEST", 3),
    ("JST", 9), ("KST", 9),
];
const HALF_A_YEAR: SignedDuration = SignedDuration::from_hours(182 * 24);

/// The moment at which clocks show `local`, in the zone that `name` stands for.
pub(super) fn locate(local: DateTime, name: &str, zone: Option<&TimeZone>) -> Result<Timestamp, ValueError> {
    let unknown = ValueError::Ambiguous(Ambiguity::Abbreviation);
    if let Some(zone) = zone {
        let has_name = |time: &Timestamp| zone.to_offset_info(*time).abbreviation() == name;
        let moments = zone.to_ambiguous_timestamp(local);
        let candidates = [moments.earlier()?, moments.later()?];
        if let Some(time) =
            candidates.into_iter().filter(has_name).find(|time| zone.to_datetime(*time) == local)
        {
            return Ok(time);
        }
        // `CET` in July could be a clock that keeps to winter time, or a label that is never changed.
        let seasons = [-HALF_A_YEAR, HALF_A_YEAR].map(|shift| candidates[0].checked_add(shift));
        if candidates.iter().chain(seasons.iter().flatten()).any(has_name) {
            return Err(unknown);
        }
    }
    let (_, hours) = UNIQUE.into_iter().find(|(known, _)| *known == name).ok_or(unknown)?;
    Ok(Offset::constant(hours).to_timestamp(local)?)
}
