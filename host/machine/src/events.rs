//! Makes records of readings.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use towline_connector::{Concern, Content, Metadata, Record, SourceContext, named_values};

use crate::Reading;

/// The names that a source's events have.
#[derive(Clone)]
pub(crate) struct Events {
    /// The protocol's name, under which the metadata stands.
    pub source: &'static str,
    pub tags: Arc<[String]>,
}

/// Why the tags were read.
#[derive(Clone, Copy)]
pub(crate) enum Occasion {
    /// The trigger has this value.
    Trigger(i64),
    /// These are the first values of a connection, which need not have changed.
    Initial,
    Sample,
}

/// The event of one tag.
#[derive(Serialize)]
struct TagEvent<'a> {
    tag: &'a str,
    value: &'a Value,
    quality: &'a str,
    time: Timestamp,
}

impl Events {
    /// One event with a field for each tag.
    pub fn of_all(&self, readings: Vec<Reading>, occasion: Occasion) -> Record {
        let mut body = Vec::new();
        let values = self.tags.iter().zip(readings.iter().map(|reading| &reading.value));
        // Text keys and JSON values cannot fail to be written to memory.
        _ = serde_json::Serializer::new(&mut body).collect_map(values);
        json_record(body, self.metadata(readings, occasion))
    }

    /// An event for each reading.
    pub fn of_each(&self, readings: &[(usize, Reading)], occasion: Occasion) -> Vec<Record> {
        let (metadata, now) = (self.metadata(Vec::new(), occasion), Timestamp::now());
        let record = |(tag, Reading { value, quality, source_time }): &(usize, Reading)| {
            let event = TagEvent { tag: &self.tags[*tag], value, quality, time: source_time.unwrap_or(now) };
            json_record(serde_json::to_vec(&event).unwrap_or_default(), metadata.clone())
        };
        readings.iter().map(record).collect()
    }

    fn metadata(&self, readings: Vec<Reading>, occasion: Occasion) -> Metadata {
        let (tags, time) = (self.tags.clone(), Timestamp::now());
        Metadata::on_demand(self.source, move || {
            let named = || tags.iter().zip(&readings);
            json!({
                "time": time,
                "trigger": if let Occasion::Trigger(level) = occasion { Some(level) } else { None },
                "initial": matches!(occasion, Occasion::Initial),
                "quality": named_values(named().map(|(tag, reading)| (tag, reading.quality))),
                "source_time": named_values(named().map(|(tag, reading)| (tag, json!(reading.source_time)))),
            })
        })
    }

    /// Names the first bad tag among these readings, and counts the others.
    pub fn describe_bad<'a>(&self, readings: impl Iterator<Item = (usize, &'a Reading)>) -> Option<String> {
        let mut bad = readings.filter(|(_, reading)| reading.is_bad());
        let (tag, reading) = bad.next()?;
        let first = format!("tag {} is {}", self.tags[tag], reading.quality);
        Some(match bad.count() {
            0 => first,
            others => format!("{first}, and {others} more cannot be read"),
        })
    }

    /// Makes any bad tag the listener's problem, until a later call finds none.
    pub fn report_bad<'a>(
        &self,
        readings: impl Iterator<Item = (usize, &'a Reading)>,
        context: &SourceContext,
    ) {
        let problem = self.describe_bad(readings);
        if context.set_problem(Concern::Part, problem.as_deref())
            && let Some(problem) = problem
        {
            tracing::warn!("{}: {problem}", context.address());
        }
    }
}

fn json_record(body: Vec<u8>, metadata: Metadata) -> Record {
    Record { content: Content::Json, metadata, ..Record::new(body) }
}
