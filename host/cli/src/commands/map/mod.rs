//! `towline map`

mod diff;
mod test;

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Subcommand;
use serde_json::json;
use towline_node::{Converter, Converters, Origin, Product, Project};
use towline_store::IdSource;
use towline_transports::{charset_in, check_defined};

use self::diff::DiffArguments;
use crate::arguments::Report;
use crate::error::{Error, Result};
use crate::input::{Input, Opened};
use crate::output::printable;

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

pub fn run(project: &Project, command: MapCommand) -> Result {
    match command {
        MapCommand::Render { input, transport, report } => {
            render(project, &input, transport.as_deref(), report)
        }
        MapCommand::Test { map, update } => test::test(project, map.as_deref(), update),
        MapCommand::Diff(arguments) => diff::diff(project, arguments),
    }
}

fn render(project: &Project, input: &Input, transport: Option<&str>, report: Report) -> Result {
    let (_plugins, converter) = Converters::one(project, Some(&project.compile()?), &input.map)?;
    let transports =
        converter.mappers.iter().flat_map(|mapper| &mapper.outlets).map(|outlet| outlet.transport.as_str());
    transport
        .iter()
        .try_for_each(|name| check_defined("transport of that map called", name, transports.clone()))?;
    let (Opened { name, format, file, .. }, ids) = (input.open(&converter)?, IdSource::new()?);
    let (is_terminal, mut out, mut printed) =
        (io::stdout().is_terminal(), BufWriter::with_capacity(1 << 16, io::stdout().lock()), Ok(()));
    let closed = std::sync::atomic::AtomicBool::new(false);
    let origin = Origin { abandoned: Some(&closed), ..Origin::now(&ids) };
    let print = |product: Product| {
        let Product::Payload { of, bytes, headers, .. } = product else { return };
        let mapper = &converter.mappers[of.mapper];
        let own = &mapper.outlets[of.outlet].transport;
        if printed.is_err() || transport.map_or(of.outlet > 0, |wanted| wanted != own) {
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
        closed.store(printed.is_err(), std::sync::atomic::Ordering::Relaxed);
    };
    let result =
        converter.open(format, file, &origin).and_then(|stream| converter.rehearse(stream, &origin, print));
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

/// Whether a converter has several places for its payloads, so that each must say where it goes.
fn has_several_outlets(converter: &Converter) -> bool {
    converter.mappers.iter().map(|mapper| mapper.outlets.len()).sum::<usize>() > 1
}
