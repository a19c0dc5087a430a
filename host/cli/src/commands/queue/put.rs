//! `towline queue put`

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use towline_api::Client;
use towline_connector::Accepted;
use towline_connector::queues::{Format, Put};
use towline_node::Project;
use towline_settings::Period;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::period;
use crate::error::{Error, Result};
use crate::output::{Report, count};
use crate::session::{Session, finish_file};

const MAX_INPUT_BYTES: u64 = 100_000_000;

#[derive(Args)]
pub struct PutArguments {
    /// The queue
    name: String,
    /// The messages [default: standard input]
    file: Option<PathBuf>,
    /// In place of a file, one message's payload
    #[arg(long, conflicts_with_all = ["file", "format"])]
    text: Option<String>,
    /// How the input holds its messages
    #[arg(long, default_value = "lines")]
    format: Layout,
    /// Higher ones leave first
    #[arg(long, value_name = "0-9", value_parser = clap::value_parser!(u8).range(..=9))]
    priority: Option<u8>,
    /// Ties a reply to its request
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Drop them if they have not been taken after this long
    #[arg(long, value_name = "TIME", value_parser = period)]
    expiry: Option<Period>,
    /// The queue for replies
    #[arg(long, value_name = "QUEUE")]
    reply_to: Option<String>,
    /// Let a `fast` channel send them without waiting for confirmation
    #[arg(long)]
    non_persistent: bool,
    /// The queue at the far end, through a remote queue that names none
    #[arg(long, value_name = "QUEUE")]
    target: Option<String>,
    #[command(flatten)]
    report: Report,
}

#[derive(Clone, Copy, ValueEnum)]
enum Layout {
    /// A payload on each line
    Lines,
    /// All of it is one payload, byte for byte
    Single,
    /// A JSON object on each line, as `get --json` prints
    Messages,
}

pub async fn put(project: &Project, arguments: PutArguments) -> Result {
    let PutArguments { name, priority, correlation_id, expiry, reply_to, target, report, .. } = arguments;
    let (body, format) = match (arguments.text, arguments.format) {
        (Some(text), _) => (text.into_bytes(), Format::Single),
        (None, Layout::Lines) => (read(arguments.file.as_deref())?, Format::Lines),
        (None, Layout::Single) => (read(arguments.file.as_deref())?, Format::Single),
        (None, Layout::Messages) => (read(arguments.file.as_deref())?, Format::Messages),
    };
    let persistent = arguments.non_persistent.then_some(false);
    let put = Put { format, content: None, priority, correlation_id, expiry, reply_to, persistent, target };
    let options = serde_json::to_vec(&put).map_err(io::Error::from)?;
    let file = format!("put/{name}/{:032x}", xxh3_128_with_seed(&body, xxh3_64(&options)));
    let work = async |client: &mut Client| {
        let earlier = client.begin_file(file, None).await?.accepted;
        let accepted = match earlier {
            0 => client.put(&name, put, body).await?,
            _ => Accepted { accepted: earlier, duplicate: true, ..Accepted::default() },
        };
        // The messages are accepted by now, and a failure would make a script put them twice.
        _ = report.print(&accepted, |out, accepted| {
            let who = if accepted.duplicate { "an interrupted command had already " } else { "" };
            writeln!(out, "{who}put {} on {name}", count(accepted.accepted, "message"))
        });
        finish_file(client).await;
        Ok(())
    };
    Session::for_queues(project).await?.run(work).await
}

fn read(file: Option<&Path>) -> Result<Vec<u8>> {
    let file = file.filter(|file| *file != Path::new("-"));
    let mut body = Vec::new();
    let name = file.map_or("standard input".into(), |file| file.display().to_string());
    let mut fill = |input: &mut dyn Read| input.take(MAX_INPUT_BYTES + 1).read_to_end(&mut body);
    let size = match file {
        Some(file) => File::open(file).and_then(|mut file| fill(&mut file)),
        None => fill(&mut io::stdin()),
    };
    match size.map_err(|error| Error::read(&name, error))? as u64 {
        ..=MAX_INPUT_BYTES => Ok(body),
        _ => Err(Error::Failed(format!(
            "{name} is larger than the limit of 100MB for one put; nothing was put"
        ))),
    }
}
