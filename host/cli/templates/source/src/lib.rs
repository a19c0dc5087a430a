//! A Towline source, which follows a file of lines. Its position is the number of bytes that it has read.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde::Deserialize;
use towline_plugin::connector::{Failure, Polled, Source};

const MAX_LINES_PER_POLL: usize = 1000;

/// The `config` beside the plugin's name in the YAML.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    path: String,
}

struct Follower {
    file: BufReader<File>,
    position: u64,
}

impl Source for Follower {
    type Config = Config;
    type Position = u64;
    type Event = Vec<u8>;

    fn connect(config: Config, position: Option<u64>) -> Result<Self, Failure> {
        Ok(Self { file: BufReader::new(File::open(config.path)?), position: position.unwrap_or(0) })
    }

    fn poll(&mut self) -> Result<Polled<Self>, Failure> {
        self.file.seek(SeekFrom::Start(self.position))?;
        let mut lines = Vec::new();
        while lines.len() < MAX_LINES_PER_POLL {
            let mut line = Vec::new();
            self.file.read_until(b'\n', &mut line)?;
            // A line with no end is still being written, so it waits for the next poll.
            if !line.ends_with(b"\n") {
                break;
            }
            self.position += line.len() as u64;
            lines.push(line);
        }
        Ok((lines, Some(self.position)))
    }
}

towline_plugin::export_connector!(source: Follower);
