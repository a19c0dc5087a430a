//! `towline map diff`

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use towline_connector::{IdSource, MessageId, check_defined};
use towline_mapping_log::{Entry, Filter, MessageStatus, parse_time};
use towline_node::Project;
use towline_pipeline::{Arrival, Converter, Product, Replay};

use super::shown;
use crate::commands::log::for_each;
use crate::error::{Error, Result};
use crate::output::{Report, count, printable};

#[derive(Args)]
pub struct DiffArguments {
    /// The map [default: all]
    map: Option<String>,
    /// Only this transport's log
    #[arg(long)]
    transport: Option<String>,
    /// Only messages from this time on, such as 2h or 2027-01-01T08:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    #[command(flatten)]
    report: Report,
}

/// What a map has made of an event, or would make of it.
#[derive(PartialEq, Eq)]
enum Outcome {
    Payload(Vec<u8>, Vec<(String, String)>),
    /// There is no payload, for this reason.
    Nothing(String),
}

#[derive(Default, Serialize)]
struct Tally {
    unchanged: u64,
    changed: u64,
    /// How many messages have only part of their input or payload in the log.
    shortened: u64,
}

/// The payloads that one event would become, less those that have been compared with logged ones.
#[derive(Default)]
struct Pending {
    /// The event's time, map and input.
    event: (Timestamp, String, String),
    id: Option<MessageId>,
    rest: VecDeque<Outcome>,
}

struct Comparison<W> {
    converters: HashMap<String, Arc<Converter>>,
    ids: IdSource,
    pending: HashMap<String, Pending>,
    tally: Tally,
    json: bool,
    out: W,
}

pub fn diff(project: &Project, arguments: DiffArguments) -> Result {
    let DiffArguments { map, transport, since, report } = arguments;
    let names = project.names("maps");
    let loaded = project.converters(&project.compile()?)?;
    if let Some(name) = &map {
        check_defined("map", name, names.iter().copied())?;
    }
    let converters =
        names.iter().filter_map(|name| Some((name.to_string(), loaded.get(name)?.clone()))).collect();
    let mut comparison = Comparison {
        converters,
        ids: IdSource::new()?,
        pending: HashMap::new(),
        tally: Tally::default(),
        json: report.json,
        out: BufWriter::new(io::stdout().lock()),
    };
    for_each(project, &Filter { map, transport, since, ..Filter::default() }, |entry| {
        comparison.compare(entry)
    })?;
    for (transport, pending) in std::mem::take(&mut comparison.pending) {
        comparison.add_rest(&transport, pending)?;
    }
    let Comparison { tally: tally @ Tally { unchanged, changed, shortened }, mut out, .. } = comparison;
    if unchanged + changed + shortened == 0 {
        return Err(Error::Failed(
            "no logged event matches; a transport logs only if it sets `mapping_log`".into(),
        ));
    } else if report.json {
        writeln!(out, "{}", json!({"summary": tally}))?;
    } else {
        let skipped = if shortened > 0 {
            format!("; {shortened} could not be compared, as the log does not have them whole")
        } else {
            String::new()
        };
        writeln!(out, "{changed} of {} would change{skipped}", count(changed + unchanged, "payload"))?;
    }
    Ok(out.flush()?)
}

impl<W: Write> Comparison<W> {
    fn compare(&mut self, entry: Entry) -> io::Result<()> {
        let (Some(map), Some(input)) = (&entry.map, &entry.input) else { return Ok(()) };
        if entry.refusal.is_some() {
            return Ok(());
        } else if !entry.has_whole_input() || entry.payload_size.is_some() {
            self.tally.shortened += 1;
            return Ok(());
        } else if !input.get().starts_with('{') {
            // An input from which a decoder made no event is logged as a string, and does not count.
            return Ok(());
        }
        let event = (entry.time, map.clone(), input.get().to_owned());
        let mut pending = self.pending.remove(&entry.transport).unwrap_or_default();
        if pending.event != event || pending.rest.is_empty() {
            self.add_rest(&entry.transport, pending)?;
            pending = Pending { rest: self.replay(&entry, map, input.get()), id: Some(entry.id), event };
        }
        let payload = entry
            .payload
            .map(String::into_bytes)
            .or_else(|| BASE64_STANDARD.decode(entry.payload_base64?).ok());
        let was = payload.map_or_else(filtered, |payload| Outcome::Payload(payload, entry.headers));
        let now = pending.rest.pop_front().unwrap_or_else(filtered);
        self.report(&entry.transport, &pending, &was, &now)?;
        self.pending.insert(entry.transport, pending);
        Ok(())
    }

    fn replay(&self, entry: &Entry, map: &str, input: &str) -> VecDeque<Outcome> {
        let converter = self.converters.get(map).filter(|converter| {
            converter.mappers[0].transports.iter().any(|transport| transport.name == entry.transport)
        });
        let Some(converter) = converter else {
            return [Outcome::Nothing("the map is gone, or no longer has this transport".into())].into();
        };
        let mapper = &converter.mappers[0];
        let mut outcomes = VecDeque::new();
        // Whether `on_change` would let it through depends on events that may have left the log.
        if entry.status == MessageStatus::Filtered && mapper.map.trigger.has_on_change() {
            return outcomes;
        }
        let previous = entry.previous.as_ref().map(|previous| previous.get().as_bytes());
        let replay = Replay { id: entry.id, sequence: entry.sequence.unwrap_or(0), previous };
        let arrival = Arrival { time: entry.time, replay: Some(&replay), ..Arrival::now(&self.ids) };
        let note = |product: Product| match product {
            Product::Payload { of, bytes, headers, .. }
                if mapper.transports[of.transport].name == entry.transport =>
            {
                outcomes.push_back(Outcome::Payload(bytes.into(), headers));
            }
            _ => {}
        };
        match converter.convert(input.as_bytes(), &arrival, note) {
            Ok(()) => outcomes,
            Err(rejection) => [Outcome::Nothing(format!("error: {rejection}"))].into(),
        }
    }

    /// Reports the payloads that a plugin would make beyond those that were logged.
    fn add_rest(&mut self, transport: &str, pending: Pending) -> io::Result<()> {
        for now in &pending.rest {
            self.report(transport, &pending, &Outcome::Nothing("none".into()), now)?;
        }
        Ok(())
    }

    fn report(&mut self, transport: &str, pending: &Pending, was: &Outcome, now: &Outcome) -> io::Result<()> {
        if was == now {
            self.tally.unchanged += 1;
            return Ok(());
        }
        self.tally.changed += 1;
        let (time, map, _) = &pending.event;
        let id = pending.id.map(|id| id.to_string()).unwrap_or_default();
        let has_other_headers = matches!((was, now), (Outcome::Payload(_, before), Outcome::Payload(_, after)) if before != after);
        let show = |outcome: &Outcome| match outcome {
            Outcome::Payload(bytes, headers) if has_other_headers => {
                format!("{}  {headers:?}", shown(bytes, headers))
            }
            Outcome::Payload(bytes, headers) => shown(bytes, headers),
            Outcome::Nothing(why) => format!("({})", printable(why)),
        };
        if self.json {
            let change = json!({"time": time, "transport": transport, "map": map, "id": id, "was": show(was), "now": show(now)});
            writeln!(self.out, "{change}")
        } else {
            writeln!(self.out, "{time:.3}  {transport}  {map}  {id}\n- {}\n+ {}", show(was), show(now))
        }
    }
}

fn filtered() -> Outcome {
    Outcome::Nothing("filtered out".into())
}
