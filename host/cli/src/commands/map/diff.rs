//! `towline map diff`

use std::io::{self, BufWriter, Write};

use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use towline_connector::check_defined;
use towline_mapping_log::Query;
use towline_node::Project;
use towline_replay::{Change, Compared, Outcome, Payload};

use super::shown;
use crate::commands::log::{compile, folders, local_time};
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
    #[arg(long, value_name = "TIME", value_parser = local_time)]
    since: Option<Timestamp>,
    #[command(flatten)]
    report: Report,
}

pub async fn diff(project: &Project, arguments: DiffArguments) -> Result {
    let DiffArguments { map, transport, since, report } = arguments;
    let converters = project.converters(&project.compile()?)?;
    if let Some(name) = &map {
        check_defined("map", name, project.names("maps").into_iter())?;
    }
    let filter = compile(project, &Query { map, transport, since, ..Query::default() })?;
    let folders = folders(project).await?;
    let mut out = BufWriter::new(io::stdout().lock());
    let compared =
        towline_replay::diff(&folders, &filter, &converters, |change| print(&mut out, &change, report))?;
    let Compared { unchanged, changed, shortened } = compared;
    if unchanged + changed + shortened == 0 {
        return Err(Error::Failed(
            "no logged event matches; a transport logs only if it sets `mapping_log`".into(),
        ));
    } else if report.json {
        writeln!(out, "{}", json!({"summary": compared}))?;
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

fn print(out: &mut impl Write, Change { entry, was, now }: &Change, report: Report) -> io::Result<()> {
    let has_other_headers = matches!((was, now), (Outcome::Payload(before), Outcome::Payload(after)) if before.headers != after.headers);
    let [was, now] = [was, now].map(|outcome| match outcome {
        Outcome::Payload(Payload { bytes, headers }) if has_other_headers => {
            format!("{}  {headers:?}", shown(bytes, headers))
        }
        Outcome::Payload(Payload { bytes, headers }) => shown(bytes, headers),
        Outcome::Nothing(why) => format!("({})", printable(why)),
    });
    let map = entry.map.as_deref().unwrap_or_default();
    if report.json {
        let change = json!({"time": entry.time, "transport": entry.transport, "map": map, "id": entry.id, "was": was, "now": now});
        writeln!(out, "{change}")
    } else {
        writeln!(out, "{:.3}  {}  {map}  {}\n- {was}\n+ {now}", entry.time, entry.transport, entry.id)
    }
}
