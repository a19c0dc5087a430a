//! `towline position`

use clap::Subcommand;
use serde_json::value::RawValue;
use towline_node::Project;

use crate::error::Result;
use crate::output::{Report, printable};
use crate::session::call_once;

#[derive(Subcommand)]
pub enum PositionCommand {
    /// Show the position that was committed last
    Show {
        /// A listener [default: all that have a position]
        name: Option<String>,
        #[command(flatten)]
        report: Report,
    },
    /// Make a source start afresh, or go on from another position; events can then be repeated or skipped
    Reset {
        /// The listener
        name: String,
        /// The position, as JSON [default: none, as on the first start]
        #[arg(long, value_name = "JSON", value_parser = json, allow_hyphen_values = true)]
        to: Option<Box<RawValue>>,
        #[command(flatten)]
        report: Report,
    },
}

fn json(text: &str) -> std::result::Result<Box<RawValue>, String> {
    serde_json::from_str(text)
        .map_err(|error| format!("it is not JSON, in which text needs double quotes: {error}"))
}

pub async fn run(project: &Project, command: PositionCommand) -> Result {
    let (positions, report) = match command {
        PositionCommand::Show { name, report } => {
            (call_once(project, async |client| client.positions(name.clone()).await).await?, report)
        }
        PositionCommand::Reset { name, to, report } => {
            call_once(project, async |client| client.reset_position(&name, to.clone()).await).await?;
            ([(name, to)].into(), report)
        }
    };
    Ok(report.print(&positions, |out, positions| {
        if positions.is_empty() {
            writeln!(out, "no listener has a position to show")?;
        }
        for (name, position) in positions {
            match position {
                Some(position) => writeln!(out, "{name} is at {}", printable(position.get()))?,
                None => writeln!(out, "{name} has no position")?,
            }
        }
        Ok(())
    })?)
}
