//! The `schedule` listener, which makes an event at set times, such as a heartbeat.

mod timetable;

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use towline_connector::{
    Bytes, Failure, FailureKind, Listener, ListenerContext, ListenerInfo, ListenerSettings, Listening,
    Metadata, NodeHandle, Record, Registry, Submission, Target, Trace, Validation, async_trait,
};
use towline_settings::{Period, SettingsError, Zone};

use self::timetable::{Calendar, Timetable};

const SOURCE: &str = "schedule";
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Adds the `schedule` listener.
pub fn register(registry: &mut Registry) {
    registry.add_listener::<ScheduleSettings>("schedule");
}

/// Makes an event at set times. Times that pass while the node is down are not made up for.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ScheduleSettings {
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

impl ListenerSettings for ScheduleSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Listener>, SettingsError> {
        let timetable = match (self.every, &self.cron) {
            (Some(every), None) if every.0 < SHORTEST_INTERVAL => {
                return Err(SettingsError::new("this must be 10ms or more").under("every"));
            }
            (Some(_), None) if self.time_zone.is_some() => {
                return Err(SettingsError::new("this is only for `cron`").under("time_zone"));
            }
            (Some(every), None) => Timetable::Every(every),
            (None, Some(cron)) => {
                let calendar = Calendar::new(cron, self.time_zone).map_err(|error| error.under("cron"))?;
                Timetable::Cron(Box::new(calendar))
            }
            _ => return Err(SettingsError::new("give either `every` or `cron`")),
        };
        Ok(Box::new(Schedule {
            name: context.name.into(),
            node: context.node.into(),
            target: Target::Map(self.map),
            fields: self.event.unwrap_or_default(),
            timetable,
        }))
    }
}

#[derive(Clone)]
struct Schedule {
    name: String,
    node: String,
    target: Target,
    fields: Map<String, Value>,
    timetable: Timetable,
}

impl Schedule {
    fn event_at(&self, time: Timestamp) -> Map<String, Value> {
        let mut event = Map::new();
        event.insert("time".into(), format!("{time:.3}").into());
        event.insert("node".into(), self.node.as_str().into());
        event.extend(self.fields.clone());
        event
    }

    fn metadata_at(&self, time: Timestamp) -> Map<String, Value> {
        let fields = [("listener", self.name.clone()), ("time", format!("{time:.3}"))];
        fields.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// An event with its metadata, which stands under whole paths so that it cannot clash with the event's own fields.
    fn sample_event(&self) -> String {
        let now = Timestamp::now();
        let mut event = self.event_at(now);
        event.extend(
            self.metadata_at(now).into_iter().map(|(name, value)| (format!("{SOURCE}.{name}"), value)),
        );
        Value::Object(event).to_string()
    }

    async fn run(self, node: NodeHandle) {
        let NodeHandle { intake, mut stop, .. } = node;
        let mut timer = self.timetable.start();
        let mut last_problem = None;
        loop {
            let time = tokio::select! {
                time = timer.tick() => time,
                _ = stop.changed() => return,
            };
            let body = Bytes::from(Value::Object(self.event_at(time)).to_string());
            let metadata = Metadata::new(SOURCE, self.metadata_at(time).into());
            let record = Record { metadata, ..Record::new(body.clone()) };
            let submitted = intake.submit(Submission::new(self.target.clone(), record)).await;
            let problem = submitted.err().map(|rejection| rejection.error);
            if let Some(reason) = &problem {
                intake.log_rejection("its schedule", self.target.map(), &body, reason);
                if problem != last_problem {
                    tracing::warn!("listener {}: its event is not accepted: {reason}", self.name);
                }
            }
            intake.set_problem(problem.clone());
            last_problem = problem;
        }
    }
}

#[async_trait]
impl Listener for Schedule {
    fn info(&self) -> ListenerInfo {
        ListenerInfo {
            target: Some(self.target.clone()),
            ignores_format: true,
            sample_event: Some(self.sample_event()),
            ..ListenerInfo::default()
        }
    }

    async fn start(&self, node: NodeHandle) -> io::Result<Listening> {
        Ok(Listening { address: self.timetable.to_string(), task: tokio::spawn(self.clone().run(node)) })
    }

    async fn validate(&self, is_running: bool) -> Vec<Validation> {
        let mut trace = Trace::for_validation();
        trace.begin("schedule");
        let next = match &self.timetable {
            Timetable::Every(every) if is_running => Some(format!("the next event comes within {every}")),
            Timetable::Every(_) => Some("the first event comes when the node starts".into()),
            Timetable::Cron(calendar) => {
                calendar.next_after(Timestamp::now()).map(|time| format!("the next event comes at {time}"))
            }
        };
        let result = next.ok_or_else(|| Failure::new(FailureKind::Misconfigured, timetable::NO_TIME_TO_COME));
        let result = result.map(|next| trace.pass(next));
        vec![trace.finish(&self.timetable.to_string(), result)]
    }
}
