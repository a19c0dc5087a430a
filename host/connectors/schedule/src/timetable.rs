//! When a schedule's events are due, and the wait for them.

use std::fmt;
use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};
use towline_settings::{Period, SettingsError, Zone};

/// The wall clock can be set, so a long wait for it is made of short ones.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(crate) const NO_TIME_TO_COME: &str = "no time to come matches this";

#[derive(Clone)]
pub(crate) enum Timetable {
    Every(Period),
    Cron(Box<Calendar>),
}

impl Timetable {
    pub fn start(&self) -> Timer<'_> {
        match self {
            Self::Every(every) => {
                let mut ticks = interval(every.0);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
                Timer::Every(ticks)
            }
            Self::Cron(calendar) => Timer::Cron { calendar, last: Timestamp::MIN },
        }
    }
}

impl fmt::Display for Timetable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Every(every) => write!(f, "every {every}"),
            Self::Cron(calendar) => write!(f, "`{}`", calendar.cron.as_str()),
        }
    }
}

/// A cron pattern, with the zone of its times.
#[derive(Clone)]
pub(crate) struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    pub fn new(pattern: &str, zone: Option<Zone>) -> Result<Self, SettingsError> {
        let cron = pattern.parse().map_err(SettingsError::new)?;
        let calendar = Self { cron, zone: zone.map_or(TimeZone::UTC, |zone| zone.0) };
        calendar.next_after(Timestamp::now()).ok_or_else(|| SettingsError::new(NO_TIME_TO_COME))?;
        Ok(calendar)
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole_second =
            Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone());
        Some(self.cron.find_next_occurrence(&whole_second, false).ok()?.timestamp())
    }
}

/// A timetable that is running.
pub(crate) enum Timer<'a> {
    Every(Interval),
    Cron {
        calendar: &'a Calendar,
        /// The time of the last event, which must not come again if the clock is set back.
        last: Timestamp,
    },
}

impl Timer<'_> {
    /// Waits for the next event, and gives its time.
    pub async fn tick(&mut self) -> Timestamp {
        let (calendar, last) = match self {
            Self::Every(ticks) => {
                ticks.tick().await;
                return Timestamp::now();
            }
            Self::Cron { calendar, last } => (calendar, last),
        };
        // The next time is found anew after each sleep, since it is nearer once the clock has been set back.
        loop {
            let now = Timestamp::now();
            let mut due = calendar.next_after(now);
            if due == Some(*last) {
                due = calendar.next_after(*last);
            }
            let left = due.and_then(|due| Duration::try_from(due.duration_since(now)).ok());
            sleep(left.map_or(LONGEST_SLEEP, |left| left.min(LONGEST_SLEEP))).await;
            if let Some(due) = due.filter(|due| *due <= Timestamp::now()) {
                *last = due;
                return due;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_time_is_in_the_zone_and_strictly_later() {
        let zone = Zone(TimeZone::fixed(jiff::tz::offset(2)));
        let calendar = Calendar::new("0 6 * * *", Some(zone)).unwrap();
        let next = |time: &str| calendar.next_after(time.parse().unwrap()).unwrap().to_string();
        assert_eq!(next("2027-03-01T03:59:59.5Z"), "2027-03-01T04:00:00Z");
        assert_eq!(next("2027-03-01T04:00:00Z"), "2027-03-02T04:00:00Z");
    }

    #[test]
    fn a_pattern_that_never_matches_is_refused() {
        assert!(Calendar::new("0 0 30 2 *", None).is_err());
    }
}
