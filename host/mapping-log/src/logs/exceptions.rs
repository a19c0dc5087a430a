//! The node's own log: `logs/exceptions.log` in the data directory.

use std::io::{self, Write};
use std::sync::Arc;

use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

use super::{Inventory, RollingFile, Spool};

const FILE_SIZE: u64 = 1_000_000;
const ROLLED_FILES: usize = 4;

/// Which lines also go to standard error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Echo {
    /// All of them.
    All,
    /// All but the transports', for a command that reports on those itself.
    ExceptTransports,
}

struct Exceptions {
    file: Spool,
    /// Whoever reads standard error may stop, and must not then stop the node.
    terminal: Spool,
    echo: Echo,
}

/// Sends this process's diagnostics to the exceptions log. A log that cannot be written stops nothing.
pub fn log_exceptions(inventory: Arc<Inventory>, echo: Echo) {
    let log = RollingFile {
        path: super::folder(inventory.data_dir()).join("exceptions.log"),
        size: FILE_SIZE,
        rolled_files: ROLLED_FILES,
        inventory,
    };
    let mut is_failing = false;
    let file = Spool::new(move |lines| {
        let result = log.append(lines);
        if let Err(error) = &result
            && !is_failing
        {
            log.inventory.report(format!("the exceptions log cannot be written: {error}"));
        }
        is_failing = result.is_err();
    });
    let terminal = Spool::new(|lines| _ = io::stderr().write_all(lines));
    _ = tracing_subscriber::fmt()
        .with_target(false)
        .with_writer(Exceptions { file, terminal, echo })
        .try_init();
}

/// Sends this process's diagnostics to standard error alone, for a command that has no data directory.
pub fn log_to_terminal() {
    _ = tracing_subscriber::fmt()
        .with_target(false)
        .with_level(false)
        .without_time()
        .with_writer(io::stderr)
        .try_init();
}

impl<'a> MakeWriter<'a> for Exceptions {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line { log: self, echo: true }
    }

    fn make_writer_for(&'a self, metadata: &Metadata) -> Line<'a> {
        Line { log: self, echo: self.echo == Echo::All || !metadata.target().starts_with("towline_delivery") }
    }
}

struct Line<'a> {
    log: &'a Exceptions,
    echo: bool,
}

impl Write for Line<'_> {
    /// Each call brings one whole line, so a rollover never splits one.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        let masked = towline_settings::mask(&text);
        for spool in [&self.log.file].into_iter().chain(self.echo.then_some(&self.log.terminal)) {
            if spool.add(masked.as_bytes()) {
                spool.flush();
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
