//! The command line.

use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use towline_settings::Period;

use crate::commands::log::LogCommand;
use crate::commands::map::MapCommand;
use crate::commands::plugin::PluginCommand;
use crate::commands::queue::QueueCommand;
use crate::commands::status::StatusArguments;
use crate::input::Input;

/// Turns events into the payloads that enterprise systems expect, and delivers them through any outage.
#[derive(Parser)]
#[command(name = "towline", version)]
pub struct Arguments {
    /// The configuration file
    #[arg(short, long, global = true, default_value = "towline.yaml", value_name = "FILE")]
    pub config: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a project: a configuration, a map and sample events
    Init {
        /// The folder for it [default: that of --config]
        directory: Option<PathBuf>,
    },
    /// Check the configuration, without connecting or touching any data
    Check(Report),
    /// Print the configuration's JSON Schema, for editors
    Schema {
        /// Print the OpenAPI description of the HTTP interfaces instead
        #[arg(long)]
        openapi: bool,
    },
    /// Run the node until SIGTERM or Ctrl-C; SIGHUP reloads it
    Run,
    /// Switch the running node over to the files as they are now; a bad file changes nothing
    Reload(Report),
    /// Print a link that opens the running node's web console
    Console,
    /// Connect for real, stage by stage, and send no message
    Validate {
        /// A transport or a listener [default: all]
        name: Option<String>,
        /// For IBM MQ: also put, back out, commit, get and compare a message on this scratch queue
        #[arg(long, value_name = "QUEUE")]
        round_trip: Option<String>,
        #[command(flatten)]
        report: Report,
    },
    /// Accept events from a file; with no node running, also deliver them
    Send(SendArguments),
    /// Show each transport's state and each queue's ledger
    Status(StatusArguments),
    /// Control a transport; a start, stop or suspend outlasts a restart
    #[command(subcommand)]
    Transport(TransportCommand),
    /// Put, browse, get, retry and purge messages
    #[command(subcommand)]
    Queue(QueueCommand),
    /// Try maps out, and send nothing
    #[command(subcommand)]
    Map(MapCommand),
    /// Find messages in the mapping log, and send them again
    #[command(subcommand)]
    Log(LogCommand),
    /// Make, build and test payload plugins
    #[command(subcommand)]
    Plugin(PluginCommand),
    /// Print the script that completes commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages to a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Run foreign code for a node
    #[command(hide = true)]
    Worker { role: String },
}

#[derive(Args, Clone, Copy)]
pub struct Report {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct SendArguments {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Subcommand)]
pub enum TransportCommand {
    /// Deliver, with the retry counts reset
    Start(Named),
    /// Finish the batch in flight and disconnect; messages are still accepted
    Stop(Named),
    /// The same, as a hold that `resume` lifts
    Suspend(Named),
    /// Deliver again
    Resume(Named),
    /// Go on with a destination whose record of batches is not this node's, and restart the sequence numbers
    Reset {
        #[command(flatten)]
        transport: Named,
        /// With `spread`, the one receiver that is meant [default: those that have stopped, else all]
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
        /// The next message's sequence number
        #[arg(long, default_value = "1", value_name = "NUMBER")]
        sequence: NonZeroU64,
    },
    /// Say what became of a batch in doubt, and go on
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    Resolve {
        #[command(flatten)]
        transport: Named,
        /// It arrived, so count it as delivered
        #[arg(long, group = "outcome")]
        commit: bool,
        /// It did not, so send it again
        #[arg(long, group = "outcome")]
        backout: bool,
        /// With --commit: only the saved batches up to this unit of work arrived, and the rest are sent again
        #[arg(long, conflicts_with = "backout", value_name = "UNIT", value_parser = batch_number)]
        through: Option<u64>,
        /// With `spread`, the one receiver that is meant [default: those that have stopped, else all]
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
    },
}

#[derive(Args)]
pub struct Named {
    /// The transport
    pub name: String,
    #[command(flatten)]
    pub report: Report,
}

/// Reads a unit of work, such as `12-0badcafe`, or its number alone.
fn batch_number(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.split_once('-').map_or(text, |(number, _)| number).parse()
}

/// Reads a time as the configuration would.
pub fn period(text: &str) -> Result<Period, <Period as TryFrom<String>>::Error> {
    text.to_owned().try_into()
}
