//! A scratch folder with a configuration, and the binary run in it. These wrap the conformance suite's types, and panic
//! where those give an error.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::{Deref, DerefMut, Range};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use serde_json::Value;
use towline_conformance::{Output, Violation};

use super::{Client, Message, PAUSE, events, eventually, polled};

/// Quick retries, a listener on any port, and a map `m` to the transport `t`.
const COMMON: &str = "
defaults: {retry: {short_interval: 20ms, long_interval: 50ms, message_interval: 20ms}, backout: {interval: 1ms}}
listeners: {intake: {from: {http: {bind: '127.0.0.1:0'}}}}
maps: {m: {transport: t, inputs: {n: int64, text: string}, payload: {ascii: {}}}}
";

/// The address of a node that has no listener for HTTP.
const NOWHERE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

#[track_caller]
fn passed<T>(result: Result<T, Violation>) -> T {
    match result {
        Ok(value) => value,
        Err(violation) => panic!("{violation}"),
    }
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub struct Site(towline_conformance::Site);

impl Deref for Site {
    type Target = towline_conformance::Site;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl From<&towline_conformance::Site> for Site {
    fn from(site: &towline_conformance::Site) -> Self {
        Self(site.clone())
    }
}

impl Site {
    pub fn empty() -> Self {
        let mut site = towline_conformance::Site::new(env!("CARGO_BIN_EXE_towline")).unwrap();
        // `.ci/run` sets this when the usual compiler has no WASM target.
        site.set_env("RUSTC", &std::env::var("PLUGIN_RUSTC").unwrap_or_default());
        Self(site)
    }

    /// A site whose transport `t` has these settings, in YAML's flow style.
    pub fn new(transport: &str) -> Self {
        let site = Self::empty();
        site.configure(transport, "");
        site
    }

    /// Rewrites the configuration. `more` is an included file.
    pub fn configure(&self, transport: &str, more: &str) {
        self.write(
            "towline.yaml",
            format!("{COMMON}include: more.yaml\ntransports:\n  t: {{{transport}}}\n"),
        );
        self.write("more.yaml", more);
    }

    /// Replaces some text in the main file.
    pub fn edit(&self, old: &str, new: &str) {
        assert!(self.read("towline.yaml").contains(old));
        self.write("towline.yaml", self.read("towline.yaml").replace(old, new));
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        self.0.write(name, content).unwrap();
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        let mut file = fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        std::io::Write::write_all(&mut file, content.as_ref()).unwrap();
    }

    /// A site whose listener `in` has this `from`, and whose transport `t` writes to the file `out`.
    pub fn taking(from: &str) -> Self {
        let site = Self::empty();
        site.take(from);
        site
    }

    pub fn take(&self, from: &str) {
        self.configure("to: {file: {path: out}}", &format!("listeners: {{in: {{from: {{{from}}}}}}}"));
    }

    /// Waits until the file `out` has as many lines as `expected`, and compares them.
    #[track_caller]
    pub fn wait_for_out(&self, expected: &str) {
        polled(PAUSE, || self.read("out").lines().count() >= expected.lines().count());
        assert_eq!(self.read("out"), expected, "{}", self.read("stderr"));
    }

    /// Copies the files of one of the repository's folders into a folder of the site.
    pub fn copy(&self, from: &str, to: &str) {
        for entry in
            fs::read_dir(repository().join(from)).unwrap().flatten().filter(|entry| entry.path().is_file())
        {
            self.write(&format!("{to}/{}", entry.file_name().display()), fs::read(entry.path()).unwrap());
        }
    }

    /// The files in a folder, in order.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let mut files: Vec<_> = fs::read_dir(self.path(folder))
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .collect();
        files.sort();
        files
    }

    /// The queue's segment files, oldest first.
    pub fn segments(&self) -> Vec<PathBuf> {
        let mut files = self.files("data/queue");
        files.retain(|file| file.extension().is_some_and(|end| end == "seg"));
        files
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.run_with(&mut self.command(arguments))
    }

    pub fn run_with(&self, command: &mut Command) -> Output {
        Output::of(command).unwrap()
    }

    /// Runs a command that must succeed, and gives its output.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        passed(self.0.ok(arguments))
    }

    /// Runs a command that must fail with this code, and gives all that it printed.
    #[track_caller]
    pub fn fails(&self, code: i32, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!(output.code, code, "towline {arguments}: {}{}", output.stdout, output.stderr);
        output.stdout + &output.stderr
    }

    /// Sends events with the `send` command.
    #[track_caller]
    pub fn send(&self, numbers: Range<u64>) -> String {
        self.write("events.jsonl", events(numbers));
        self.ok("send m events.jsonl")
    }

    /// The node's status, with every ledger checked for balance.
    pub fn status(&self) -> Value {
        passed(self.0.status())
    }

    /// The status of the transport `t`.
    pub fn transport(&self) -> Value {
        self.status()["transports"]["t"].take()
    }

    /// Waits until a part of that status, such as `/ledger/queued`, has a value, and gives the status.
    #[track_caller]
    pub fn wait_until(&self, pointer: &str, value: impl Into<Value>) -> Value {
        let (value, mut transport) = (value.into(), Value::Null);
        let holds = polled(PAUSE, || {
            transport = self.transport();
            transport.pointer(pointer) == Some(&value)
        });
        assert!(holds, "gave up waiting until {pointer} is {value}: {transport:#}\n{}", self.read("stderr"));
        transport
    }

    /// Waits until `status --check` fails with a problem that has this text.
    #[track_caller]
    pub fn wait_for_problem(&self, text: &str) {
        let mut said = String::new();
        let is_listed = polled(PAUSE, || {
            let check = self.run("status --check");
            said = check.stdout;
            check.code == 1 && said.contains(text)
        });
        assert!(is_listed, "gave up waiting for the problem `{text}`: {said}\n{}", self.read("stderr"));
    }

    #[track_caller]
    pub fn wait_until_well(&self) {
        let is_well = polled(PAUSE, || self.run("status --check").code == 0);
        assert!(is_well, "gave up waiting until it is well: {}", self.run("status --check").stdout);
    }

    /// The mapping log, filtered by these options.
    pub fn log(&self, options: &str) -> Vec<Value> {
        self.ok(format!("log show --json {options}").trim())
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Runs the node, and waits until it has subscribed at its broker.
    pub fn start_subscribed(&self) -> Node {
        let node = self.start();
        eventually("it has subscribed", || self.read("stderr").contains("subscribed to"));
        node
    }

    /// Runs the node, and waits until it listens.
    pub fn start(&self) -> Node {
        let mut node = Node { process: passed(self.0.start()), address: NOWHERE };
        let said = self.read("stderr");
        if let Some((_, rest)) = said.split_once("intake is at http://") {
            node.address = rest.lines().next().unwrap().parse().unwrap();
        }
        node
    }
}

/// A running node. Dropping it is `kill -9`.
pub struct Node {
    process: towline_conformance::Node,
    pub address: SocketAddr,
}

impl Deref for Node {
    type Target = towline_conformance::Node;

    fn deref(&self) -> &Self::Target {
        &self.process
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.process
    }
}

impl Node {
    /// Takes over a node that the test has started in its own way.
    pub fn adopt(child: Child) -> Self {
        Self { process: towline_conformance::Node { child }, address: NOWHERE }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address)
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Message {
        self.client().post(path, "", body).unwrap()
    }

    /// Posts events that must be accepted, in one request.
    #[track_caller]
    pub fn accept(&self, numbers: Range<u64>) {
        let answer = self.post("/maps/m", events(numbers));
        assert_eq!(answer.status(), 202, "{}", answer.text());
    }

    /// Its process id, then those of its workers.
    pub fn processes(&self) -> Vec<u32> {
        [vec![self.child.id()], self.workers().unwrap()].concat()
    }

    pub fn resident_bytes(&self) -> u64 {
        let pages =
            |id| fs::read_to_string(format!("/proc/{id}/statm")).ok()?.split(' ').nth(1)?.parse::<u64>().ok();
        self.processes().into_iter().filter_map(pages).sum::<u64>() * 4096
    }

    /// Sends SIGTERM, and waits for a clean exit.
    #[track_caller]
    pub fn stop(self) {
        passed(self.process.stop());
    }
}
