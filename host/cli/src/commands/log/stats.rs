//! `towline log stats`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::ControlFlow;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use towline_mapping_log::{Entry, Fate, Folders, MessageStatus, Order, Query, search};
use towline_node::Project;

use super::{compile, explain_absence};
use crate::error::Result;
use crate::output::{Report, count, printable, word};

/// Errors can quote a message, so the number of different ones needs a bound.
const MAX_COUNTED_ERRORS: usize = 1000;
const SHOWN_ERRORS: usize = 5;

/// One transport's messages from one map, or one listener's refusals for it.
#[derive(Default, Serialize)]
struct Group {
    transport: Option<String>,
    listener: Option<String>,
    map: Option<String>,
    messages: u64,
    payload_bytes: u64,
    first: Option<Timestamp>,
    last: Option<Timestamp>,
    #[serde(serialize_with = "by_name")]
    statuses: Vec<(MessageStatus, u64)>,
    /// The mean time from acceptance to delivery.
    mean_wait_seconds: Option<f64>,
    longest_wait_seconds: Option<f64>,
    /// How many messages met with each error.
    errors: BTreeMap<String, u64>,
}

fn named(statuses: &[(MessageStatus, u64)]) -> BTreeMap<String, u64> {
    statuses.iter().map(|(status, number)| (word(status), *number)).collect()
}

fn by_name<S: Serializer>(
    statuses: &[(MessageStatus, u64)],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    named(statuses).serialize(serializer)
}

pub fn stats(project: &Project, folders: &Folders, query: &Query, report: Report) -> Result {
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    search(folders, &compile(project, query)?, Order::OldestFirst, |mut entry| {
        let listener = entry.refusal.as_ref().map(|refusal| refusal.listener.clone());
        let transport = listener.is_none().then(|| std::mem::take(&mut entry.transport));
        let key = (listener, transport, entry.map.take());
        let new = |(listener, transport, map): &(Option<String>, Option<String>, Option<String>)| Group {
            transport: transport.clone(),
            listener: listener.clone(),
            map: map.clone(),
            ..Group::default()
        };
        groups.entry(key).or_insert_with_key(new).add(&entry);
        Ok(ControlFlow::Continue(()))
    })?;
    if groups.is_empty() {
        explain_absence(project, query)?;
    }
    Ok(report.print(&Vec::from_iter(groups.into_values()), |out, groups| {
        for group in groups {
            group.print(out)?;
        }
        Ok(())
    })?)
}

impl Group {
    fn add(&mut self, entry: &Entry) {
        self.messages += 1;
        self.payload_bytes += entry.payload_size.unwrap_or_else(|| entry.bytes().len() as u64);
        self.first.get_or_insert(entry.time);
        self.last = Some(entry.time);
        let index =
            self.statuses.iter().position(|(status, _)| *status == entry.status).unwrap_or_else(|| {
                self.statuses.push((entry.status, 0));
                self.statuses.len() - 1
            });
        let (_, alike) = &mut self.statuses[index];
        *alike += 1;
        if entry.status == MessageStatus::Ended(Fate::Delivered)
            && let Some(attempt) = entry.attempts.last()
        {
            let wait = attempt.time.duration_since(entry.time).as_secs_f64().max(0.0);
            let mean = self.mean_wait_seconds.unwrap_or(0.0);
            self.mean_wait_seconds = Some(mean + (wait - mean) / *alike as f64);
            self.longest_wait_seconds = Some(wait.max(self.longest_wait_seconds.unwrap_or(0.0)));
        }
        let failure = entry.attempts.iter().rfind(|attempt| matches!(attempt.outcome, Fate::Failed(_)));
        if let Some(error) =
            failure.map(|attempt| &attempt.detail).or(entry.refusal.as_ref().map(|refusal| &refusal.reason))
        {
            let is_counted = self.errors.len() < MAX_COUNTED_ERRORS || self.errors.contains_key(error);
            *self.errors.entry(if is_counted { error } else { "others" }.into()).or_default() += 1;
        }
    }

    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let place = self
            .transport
            .as_ref()
            .map(|name| format!("transport {name}"))
            .or(self.listener.as_ref().map(|name| format!("listener {name}")));
        let map = self.map.as_ref().map(|name| format!(", map {name}")).unwrap_or_default();
        writeln!(
            out,
            "{}: {}, {} bytes",
            printable(&(place.unwrap_or_default() + &map)),
            count(self.messages, "message"),
            self.payload_bytes
        )?;
        writeln!(
            out,
            "  between  {:.0} and {:.0}",
            self.first.unwrap_or_default(),
            self.last.unwrap_or_default()
        )?;
        writeln!(
            out,
            "  status   {}",
            Vec::from_iter(named(&self.statuses).iter().map(|(status, number)| format!("{number} {status}")))
                .join(", ")
        )?;
        if let Some((mean, longest)) = self.mean_wait_seconds.zip(self.longest_wait_seconds) {
            writeln!(out, "  wait     {mean:.3} s on average, and {longest:.3} s at most")?;
        }
        let mut errors = Vec::from_iter(&self.errors);
        errors.sort_by_key(|(_, number)| std::cmp::Reverse(**number));
        for (error, number) in errors.iter().take(SHOWN_ERRORS) {
            writeln!(out, "  error    {number} × {}", printable(error))?;
        }
        Ok(())
    }
}
