//! The `schedule` listener: an event at set times, such as a heartbeat.

use std::sync::Arc;
use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};
use towline_mapping::{Event, InputFormat, Zone};
use towline_settings::{Period, SettingsError};
use towline_transports::{Intake, Known, Submission, Target};

use crate::Config;
use crate::intake::Receiver;

/// The wall clock can be set, so a long wait for it is made of short ones.
const LONGEST_NAP: Duration = Duration::from_secs(1);

/// Makes an event at set times. Times that pass while the node is down are not made up for.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ScheduleSettings {
    /// The map or router that the events are for.
    map: String,
    /// The time between them. The first comes when the node starts.
    every: Option<Period>,
    /// In place of `every`, the minute, hour, day, month and weekday, such as `*/15 6-22 * * MON-FRI`. Seconds may come first.
    cron: Option<String>,
    /// The zone of `cron`'s times. Without this, UTC.
    time_zone: Option<Zone>,
    /// The event's fields. It also has `time` and `node`, unless these say otherwise.
    event: Option<Map<String, Value>>,
}

enum Timetable {
    Every(Interval),
    /// With the last time that it fired, which is not to come again if the clock is set back.
    Cron(Box<Cron>, TimeZone, Timestamp),
}

impl ScheduleSettings {
    pub fn check(&self, known: &Known, config: &Config) -> Result<(), SettingsError> {
        known.check_target(&Target::Map(self.map.clone()))?;
        match (self.every, self.cron()?) {
            (Some(every), None) if every.0 < Duration::from_millis(10) => {
                Err(SettingsError::new("this must be 10ms or more").under("every"))
            }
            (Some(_), None) if self.time_zone.is_some() => {
                Err(SettingsError::new("this is only for `cron`").under("time_zone"))
            }
            (Some(_), None) | (None, Some(_)) => {
                self.check_event(config).map_err(|error| error.under("event"))
            }
            _ => Err(SettingsError::new("give either `every` or `cron`")),
        }
    }

    /// Every event is alike, so one that its map cannot read would be refused each time.
    fn check_event(&self, config: &Config) -> Result<(), SettingsError> {
        let entrance = &config.entrances[&self.map];
        let event = event_at(Timestamp::now(), &config.node, self.event.as_ref());
        match entrance.source.first_inputs().read(event.as_bytes(), &mut Event::default()) {
            Err((_, fault)) if entrance.decoder.is_none() => {
                Err(SettingsError::new(format!("map {} would refuse every event: {fault}", self.map)))
            }
            _ => Ok(()),
        }
    }

    fn cron(&self) -> Result<Option<Cron>, SettingsError> {
        let parse = |pattern: &String| {
            let cron: Cron = pattern.parse().map_err(SettingsError::new)?;
            next(&cron, &TimeZone::UTC, Timestamp::now())
                .map(|_| cron)
                .ok_or_else(|| SettingsError::new("no time to come matches this"))
        };
        self.cron.as_ref().map(parse).transpose().map_err(|error| error.under("cron"))
    }

    pub fn listen(
        &self,
        name: &str,
        receiver: Arc<Receiver>,
        mut stop: watch::Receiver<()>,
    ) -> Result<(String, JoinHandle<()>), SettingsError> {
        let zone = self.time_zone.as_ref().map_or(TimeZone::UTC, |zone| zone.0.clone());
        let (shown, mut timetable) = match (self.cron()?, self.every.unwrap_or_default()) {
            (Some(cron), _) => {
                (format!("`{}`", cron.as_str()), Timetable::Cron(Box::new(cron), zone, Timestamp::MIN))
            }
            (None, every) => {
                let mut ticks = interval(every.0);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
                (format!("every {every}"), Timetable::Every(ticks))
            }
        };
        let (name, target, fields) = (name.to_owned(), Target::Map(self.map.clone()), self.event.clone());
        let receiver = Receiver {
            node: receiver.node.clone(),
            format: Some(InputFormat::Json),
            state: receiver.state.clone(),
        };
        let run = async move {
            let mut logged = None;
            while let Some(time) =
                tokio::select! { time = timetable.tick() => Some(time), _ = stop.changed() => None }
            {
                let body = bytes::Bytes::from(event_at(time, &receiver.node.project.name, fields.as_ref()));
                let result = receiver.accept(Submission::new(target.clone(), body.clone())).await;
                let problem = result.err().map(|rejection| rejection.error);
                if let Some(problem) = &problem {
                    receiver.refused("its schedule", target.map(), &body, problem);
                }
                if let (Some(problem), true) = (&problem, logged != problem) {
                    tracing::warn!("listener {name}: its event is not accepted: {problem}");
                }
                receiver.report(problem.clone());
                logged = problem;
            }
        };
        Ok((shown, tokio::spawn(run)))
    }
}

fn event_at(time: Timestamp, node: &str, fields: Option<&Map<String, Value>>) -> String {
    let mut event =
        Map::from_iter([("time".into(), format!("{time:.3}").into()), ("node".into(), node.into())]);
    event.extend(fields.cloned().unwrap_or_default());
    Value::Object(event).to_string()
}

fn next(cron: &Cron, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
    let whole_second = Timestamp::from_second(after.as_second()).ok()?;
    Some(cron.find_next_occurrence(&whole_second.to_zoned_datetime(zone.clone()), false).ok()?.timestamp())
}

impl Timetable {
    /// Waits for the next time.
    async fn tick(&mut self) -> Timestamp {
        let (cron, zone, last) = match self {
            Self::Every(ticks) => {
                ticks.tick().await;
                return Timestamp::now();
            }
            Self::Cron(cron, zone, last) => (cron, zone, last),
        };
        // The next time is found anew after each nap, as it is nearer once the clock has been set back.
        loop {
            let now = Timestamp::now();
            let due = next(cron, zone, now)
                .and_then(|due| if due == *last { next(cron, zone, due) } else { Some(due) });
            let left = due.and_then(|due| Duration::try_from(due.duration_since(now)).ok());
            sleep(left.map_or(LONGEST_NAP, |left| left.min(LONGEST_NAP))).await;
            if let Some(due) = due.filter(|due| *due <= Timestamp::now()) {
                *last = due;
                return due;
            }
        }
    }
}
