//! A Towline destination, which appends each payload to a file.

use std::fs::File;
use std::io::Write;

use serde::Deserialize;
use towline_plugin::connector::{Destination, Failure, Message};

/// The `config` beside the plugin's name in the YAML.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    path: String,
}

struct Appender(File);

impl Destination for Appender {
    type Config = Config;

    fn connect(config: Config) -> Result<Self, Failure> {
        Ok(Self(File::options().create(true).append(true).open(config.path)?))
    }

    fn send(&mut self, messages: &[Message]) -> Result<(), Failure> {
        let mut lines = Vec::new();
        for message in messages {
            if String::from_utf8_lossy(message.payload).contains("poison") {
                return Err(Failure::Refused("the file takes no poison".into()));
            }
            lines.extend_from_slice(message.payload);
            lines.push(b'\n');
        }
        self.0.write_all(&lines)?;
        // `Ok` confirms the messages, so they must be safe by then.
        Ok(self.0.sync_data()?)
    }
}

towline_plugin::export_connector!(destination: Appender);
