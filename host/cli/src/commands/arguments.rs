//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::backup::{BackupArguments, RestoreArguments};
use super::channel::ChannelCommand;
use super::log::LogCommand;
use super::map::MapCommand;
use super::plugin::PluginCommand;
use super::position::PositionCommand;
use super::queue::QueueCommand;
use super::send::SendArguments;
use super::status::StatusArguments;
use super::transport::TransportCommand;
use crate::examples::{self, Example};
use crate::output::Report;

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
        /// Start from one of the manual's worked projects
        #[arg(long, value_name = "NAME", value_parser = examples::parser())]
        example: Option<&'static Example>,
    },
    /// Check the configuration, without connecting or touching any data
    Check(Report),
    /// Print the configuration with its includes and overrides merged, and its secrets masked
    Config {
        /// Print only its hash, to compare with that in `status`
        #[arg(long, conflicts_with = "json")]
        hash: bool,
        #[command(flatten)]
        report: Report,
    },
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
    Console {
        /// Sign in with the token that can look, and change nothing
        #[arg(long)]
        read_only: bool,
    },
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
    /// List the tags of a listener's OPC UA server, with their ids and values
    Tags {
        /// The listener
        name: String,
        /// List only what is at or below this id [default: all of the server's objects]
        #[arg(long, value_name = "ID")]
        under: Option<String>,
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
    /// Control the receiving end of a channel; a stop outlasts a restart
    #[command(subcommand)]
    Channel(ChannelCommand),
    /// Show or reset how far a plugin's source or a poller has got
    #[command(subcommand)]
    Position(PositionCommand),
    /// Put, browse, get, retry and purge messages
    #[command(subcommand)]
    Queue(QueueCommand),
    /// Try maps out, and send nothing
    #[command(subcommand)]
    Map(MapCommand),
    /// Find messages in the mapping log, and send them again
    #[command(subcommand)]
    Log(LogCommand),
    /// Copy the data directory to one file, as it is at one moment; the node can go on running
    Backup(BackupArguments),
    /// Unpack such a file into an empty data directory
    Restore(RestoreArguments),
    /// Make, build and test plugins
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
