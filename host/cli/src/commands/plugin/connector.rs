//! A connector's test case, which holds a plugin to the conformance suite. Shell commands stand for its far end.

use std::io::{self, Seek, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_conformance::{
    Case, Credentials, FarEnd, Guarantee, Output, Profile, Relay, Report, Route, Settings, Site, Suite,
};
use towline_settings::{FilePath, SettingsError, Tree};

use crate::error::Result;

const MAP: &str = "maps: {m: {transport: t, inputs: {n: int64, text: string}, payload: {json: {}}}}";
const PATIENCE: Duration = Duration::from_secs(30);

/// What a case's file says.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum CaseSettings {
    Destination(FarEndSettings),
    Source(FarEndSettings),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FarEndSettings {
    config: serde_json::Map<String, Value>,
    python: Option<FilePath>,
    env: IndexMap<String, String>,
    /// The far end's address. The config reaches it through a relay, as `{{host}}` and `{{port}}`.
    server: Option<String>,
    /// The command that empties the far end before each case.
    setup: Option<String>,
    /// For a destination: the command that prints the payloads that have arrived, one on each line.
    received: Option<String>,
    /// For a source: the command that gives the far end the events on its input.
    publish: Option<String>,
    /// For a source whose far end forgets what is acknowledged: the command that prints how many events it still has.
    unacknowledged: Option<String>,
    exactly_once: Option<bool>,
    /// True if the far end can take part in [`Case::Poison`].
    poison: bool,
}

struct CommandedFarEnd {
    name: String,
    plugin: PathBuf,
    is_source: bool,
    settings: FarEndSettings,
    relay: Option<Relay>,
    /// The folder of the case's file, and the scratch folder in which the node and the commands run.
    cases: PathBuf,
    folder: PathBuf,
}

/// Whether a case's file is a connector's.
pub fn is_case(tree: &Tree) -> bool {
    tree.get("destination").or(tree.get("source")).is_some()
}

/// Runs the conformance suite on the plugin, as the case in this file describes it.
pub fn check(path: &Path, tree: &Tree, plugin: &Path, kills: u32) -> Result<Report> {
    let (is_source, settings) = match tree.read()? {
        CaseSettings::Destination(settings) => (false, settings),
        CaseSettings::Source(settings) => (true, settings),
    };
    let role = if is_source { "source" } else { "destination" };
    let here = |error: SettingsError| tree.locate(error.under(role));
    let (needed, command) =
        if is_source { ("publish", &settings.publish) } else { ("received", &settings.received) };
    if command.is_none() {
        return Err(here(SettingsError::new(format!("`{needed}` is missing"))).into());
    }
    let server = settings.server.as_deref().map(address).transpose();
    let server = server.map_err(|error| here(SettingsError::new(error).under("server")))?;
    let mut far_end = CommandedFarEnd {
        name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
        plugin: std::path::absolute(plugin)?,
        is_source,
        settings,
        relay: server.map(Relay::to).transpose()?,
        cases: std::path::absolute(path)?.with_file_name(""),
        folder: PathBuf::new(),
    };
    let suite = Suite { patience: PATIENCE, kills, ..Suite::new(std::env::current_exe()?) };
    let run = |suite: &Suite, far_end: &mut CommandedFarEnd| {
        if is_source { suite.check_source(far_end) } else { suite.check_destination(far_end) }
    };
    // A connector that cannot even connect would fail each other case only after a long wait.
    let first = run(&Suite { only: Some(Case::Validate), ..suite.clone() }, &mut far_end);
    Ok(if first.is_ok() { run(&suite, &mut far_end) } else { first })
}

fn address(server: &str) -> io::Result<SocketAddr> {
    server.to_socket_addrs()?.min().ok_or_else(|| io::Error::other("it has no address"))
}

impl CommandedFarEnd {
    /// Runs a shell command in the node's folder, and gives its output.
    fn run(&self, command: Option<&String>, input: &str) -> io::Result<String> {
        let Some(command) = command else { return Ok(String::new()) };
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).current_dir(&self.folder).env("CASES", &self.cases).stdin(stdin);
        match Output::of(&mut shell)? {
            Output { code: 0, stdout, .. } => Ok(stdout),
            Output { code, stderr, .. } => {
                Err(io::Error::other(format!("`{command}` ended with {code}: {stderr}")))
            }
        }
    }

    /// The config, with the relay's address in place of its placeholders.
    fn config(&self) -> String {
        let config = json!(self.settings.config).to_string();
        let Some(Relay { address, .. }) = &self.relay else { return config };
        let port = address.port().to_string();
        config
            .replace("\"{{port}}\"", &port)
            .replace("{{port}}", &port)
            .replace("{{host}}", &address.ip().to_string())
    }
}

impl FarEnd for CommandedFarEnd {
    fn profile(&self) -> Profile {
        let keeps_records = self.settings.unacknowledged.is_none();
        let is_exactly_once = self.settings.exactly_once.unwrap_or(self.is_source && keeps_records);
        let guarantee = if is_exactly_once { Guarantee::ExactlyOnce } else { Guarantee::AtLeastOnce };
        let route = self.relay.clone().map_or(Route::Local, Route::NodeDials);
        let mut profile =
            Profile { outage_stage: "connect", keeps_records, ..Profile::new(&self.name, guarantee, route) };
        let unknown = [Case::BadLogin, Case::BadCertificate, Case::Oversized, Case::FullFarEnd];
        profile = profile.except(&unknown, "a case cannot make its far end do this");
        if self.relay.is_none() {
            let need_relay = [Case::Outage, Case::Hang, Case::Crash, Case::KillBeforeAcknowledgement];
            profile = profile.except(&need_relay, "the case has no `server`");
        }
        if self.is_source && keeps_records {
            profile = profile.except(&[Case::KillBeforeAcknowledgement], "the case has no `unacknowledged`");
        }
        if self.settings.poison {
            profile
        } else {
            profile.except(&[Case::Poison], "the case has no `poison: true`")
        }
    }

    fn settings(&self, _: Credentials) -> Settings {
        let mut settings = format!(
            "plugin: {}, config: {}, env: {}",
            json!(self.plugin),
            self.config(),
            json!(self.settings.env)
        );
        if let Some(python) = &self.settings.python {
            settings += &format!(", python: {}", json!(std::path::absolute(&python.0).unwrap_or_default()));
        }
        if self.is_source {
            settings += ", map: m, every: 5ms, timeout: 3s";
        }
        Settings { connector: format!("{{custom: {{{settings}}}}}"), sections: MAP.into() }
    }

    fn prepare(&mut self, site: &Site, _: Case) -> io::Result<()> {
        self.folder = site.path("");
        self.run(self.settings.setup.as_ref(), "").map(drop)
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        let first_number = |line: &str| {
            line.split(|each: char| !each.is_ascii_digit()).find_map(|digits| digits.parse().ok())
        };
        Ok(self.run(self.settings.received.as_ref(), "")?.lines().filter_map(first_number).collect())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        self.run(self.settings.publish.as_ref(), &(records.join("\n") + "\n")).map(drop)
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        let said = self.run(self.settings.unacknowledged.as_ref(), "")?;
        said.trim()
            .parse()
            .map(Some)
            .map_err(|_| io::Error::other(format!("`unacknowledged` printed {said:?}, and no number")))
    }
}
