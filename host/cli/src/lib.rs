//! The `towline` command line, for any program that has a [`Registry`] of connectors.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let registry = towline::registry();
//!     // Add your own connectors to it here.
//!     towline::main(registry)
//! }
//! ```

mod commands;
mod connectors;
mod error;
mod examples;
mod expected;
mod input;
mod metadata;
mod new_file;
mod output;
mod scaffold;
mod service;
mod session;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use towline_connector::Registry;

use crate::commands::{Arguments, Command};
pub use crate::connectors::registry;
use crate::error::Result;

/// Runs the command that this process's arguments name, and gives its exit code.
pub fn main(registry: Registry) -> ExitCode {
    match run(Arguments::parse(), &registry) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is_closed_output() => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(std::io::stderr(), "error: {error}");
            error.exit_code()
        }
    }
}

fn run(arguments: Arguments, registry: &Registry) -> Result {
    // A worker starts no runtime, whose threads would count against its memory limit.
    if let Command::Worker { role } = &arguments.command {
        if role == towline_plugins::WORKER_ROLE {
            return Ok(towline_plugins::serve_worker()?);
        } else if let Some(worker) = registry.worker(role) {
            return Ok(worker()?);
        }
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(commands::run(arguments, registry));
    // Whatever is still blocked, such as a name lookup, must not hold up the exit.
    runtime.shutdown_background();
    result
}
