//! The suite on a queue manager that is reached only through IBM's interface, as `tests/mq/live` starts one.
//!
//! `TOWLINE_LIVE_MQ` is `USER:PASSWORD@IP:PORT`. Without it, the stand-in takes that place, which tests this far end.

use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use towline_conformance::{Case, Credentials, FarEnd, Profile, Settings};

use super::{QueueManager, check_destination, check_source, profile, settings};
use crate::support::*;

struct LiveManager {
    is_source: bool,
    relay: Relay,
    user: String,
    password: String,
    /// The folder that has IBM's library.
    libraries: PathBuf,
    /// `tests/mq/far_end.py`, and its answers.
    application: (Child, BufReader<ChildStdout>),
    received: Vec<u64>,
    _stand_in: Option<QueueManager>,
}

impl LiveManager {
    fn new(is_source: bool) -> Self {
        let live = std::env::var("TOWLINE_LIVE_MQ").ok();
        let stand_in = live.is_none().then(|| QueueManager::new(is_source));
        let installation = std::env::var("MQ_INSTALLATION_PATH").unwrap_or("/opt/mqm".into());
        let (url, libraries) = match &stand_in {
            Some(stand_in) => (format!("app:secret@{}", stand_in.manager.address), stand_in.library.path("")),
            None => (live.unwrap(), PathBuf::from(installation).join("lib64")),
        };
        let (login, address) = url.rsplit_once('@').expect("TOWLINE_LIVE_MQ is USER:PASSWORD@IP:PORT");
        let ((user, password), address) =
            (login.split_once(':').unwrap(), address.parse::<SocketAddr>().unwrap());

        let mut python = Command::new("python3");
        python
            .arg(repository().join("tests/mq/far_end.py"))
            .args([&format!("{}({})", address.ip(), address.port()), user]);
        let mut child = python
            .env("LD_LIBRARY_PATH", &libraries)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "{password}").unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self {
            is_source,
            relay: Relay::to(address).unwrap(),
            user: user.into(),
            password: password.into(),
            libraries,
            application: (child, answers),
            received: Vec::new(),
            _stand_in: stand_in,
        }
    }

    fn call(&mut self, request: Value) -> io::Result<Value> {
        let (child, answers) = &mut self.application;
        writeln!(child.stdin.as_mut().unwrap(), "{request}")?;
        let mut line = String::new();
        answers.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    /// A queue's depth, unless a reader has it open and may hold uncommitted gets.
    fn depth(&mut self, queue: &str) -> io::Result<Option<u64>> {
        let state = self.call(json!(["state", queue]))?;
        Ok(state[0].as_u64().filter(|_| state[1] == 0))
    }
}

impl FarEnd for LiveManager {
    fn profile(&self) -> Profile {
        profile(self.is_source, &self.relay)
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        let password =
            if credentials == Credentials::Valid { &self.password } else { credentials.password() };
        let login = format!("user: {}, password: '{password}'", self.user);
        settings(self.is_source, &self.relay, &login, &self.libraries.join("libmqm_r.so"))
    }

    fn prepare(&mut self, _: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.set_full(false)?;
        self.received.clear();
        for queue in ["Q", "STATE", "BACKOUT"] {
            eventually("the last node has let go", || self.depth(queue).unwrap().is_some());
            self.call(json!(["take", queue]))?;
        }
        Ok(())
    }

    fn set_full(&mut self, is_full: bool) -> io::Result<()> {
        self.call(json!(["inhibit", "Q", is_full])).map(drop)
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        let texts: Vec<String> = serde_json::from_value(self.call(json!(["take", "Q"]))?)?;
        self.received.extend(texts.iter().flat_map(|text| numbers(text)));
        Ok(self.received.clone())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        self.call(json!(["put", "Q", records])).map(drop)
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        self.depth("Q")
    }

    fn rejected(&mut self) -> io::Result<u64> {
        Ok(self.depth("BACKOUT")?.unwrap_or(0))
    }
}

impl Drop for LiveManager {
    fn drop(&mut self) {
        // Waiting closes its input, and it then disconnects.
        _ = self.application.0.wait();
    }
}

/// The two go in turn, since they share the queues.
#[test]
#[ignore = "needs IBM's Python binding, `ibmmq`"]
fn destination_and_source() {
    check_destination(LiveManager::new(false));
    check_source(LiveManager::new(true));
}
