//! `towline map`

mod diff;
mod test;

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Subcommand;
use serde_json::json;
use towline_connector::content_type::charset_in;
use towline_connector::{IdSource, check_defined};
use towline_node::Project;
use towline_pipeline::{Arrival, Product};

use self::diff::DiffArguments;
use crate::error::{Error, Result};
use crate::input::{Input, Opened};
use crate::output::{Report, printable};

#[derive(Subcommand)]
pub enum MapCommand {
    /// Print the payloads that events would become, one a line
    Render {
        #[command(flatten)]
        input: Input,
        /// Whose payloads to print [default: each map's first]
        #[arg(long)]
        transport: Option<String>,
        #[command(flatten)]
        report: Report,
    },
    /// Run the cases beside each map: MAP.CASE.csv, or another format, against MAP.CASE.expected
    Test {
        /// The map or router [default: all]
        map: Option<String>,
        /// Write what the maps make now as what is expected
        #[arg(long)]
        update: bool,
    },
    /// Run the inputs in the mapping log through today's maps and plugins, and show the payloads that would change
    Diff(DiffArguments),
}

pub async fn run(project: &Project, command: MapCommand) -> Result {
    match command {
        MapCommand::Render { input, transport, report } => {
            render(project, &input, transport.as_deref(), report)
        }
        MapCommand::Test { map, update } => test::test(project, map.as_deref(), update),
        MapCommand::Diff(arguments) => diff::diff(project, arguments).await,
    }
}

fn render(project: &Project, input: &Input, transport: Option<&str>, report: Report) -> Result {
    let (_plugins, converter) = project.converter(Some(&project.compile()?), &input.map)?;
    let transports = converter
        .mappers
        .iter()
        .flat_map(|mapper| &mapper.transports)
        .map(|transport| transport.name.as_str());
    if let Some(name) = transport {
        check_defined("transport of that map called", name, transports)?;
    }
    let Opened { name, format, file, metadata, .. } = input.open(&converter)?;
    let ids = IdSource::new()?;
    let is_terminal = io::stdout().is_terminal();
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut printed = Ok(());
    let closed = AtomicBool::new(false);
    let arrival = Arrival { metadata: &metadata, abandoned: Some(&closed), ..Arrival::now(&ids) };
    let print = |product: Product| {
        let Product::Payload { of, bytes, headers, .. } = product else { return };
        let mapper = &converter.mappers[of.mapper];
        let own = &mapper.transports[of.transport].name;
        if printed.is_err() || transport.map_or(of.transport > 0, |wanted| wanted != own) {
            return;
        }
        printed = if report.json {
            let (key, payload) = str::from_utf8(bytes).map_or_else(
                |_| ("payload_base64", BASE64_STANDARD.encode(bytes)),
                |text| ("payload", text.into()),
            );
            writeln!(
                out,
                "{}",
                json!({"map": mapper.name, "transport": own, "headers": headers, key: payload})
            )
        } else if is_terminal {
            writeln!(out, "{}", shown(bytes, &headers))
        } else {
            out.write_all(bytes).and_then(|()| out.write_all(b"\n"))
        };
        closed.store(printed.is_err(), Ordering::Relaxed);
    };
    let result = converter.rehearse(format, file, &arrival, print);
    printed.and_then(|()| out.flush())?;
    result.map_err(|rejection| Error::Failed(format!("{name}: {rejection}")))
}

/// A payload on one line that shows every byte: as text in its own encoding, or else in base64.
fn shown(payload: &[u8], headers: &[(String, String)]) -> String {
    let text: Option<Cow<str>> = charset_in(headers).decode(payload);
    // Doubling backslashes keeps a line break apart from the two characters `\n`.
    let escaped = |text: Cow<str>| {
        if text.contains(char::is_control) { printable(&text.replace('\\', "\\\\")) } else { text.into() }
    };
    text.map_or_else(|| format!("base64:{}", BASE64_STANDARD.encode(payload)), escaped)
}
