//! Types the commands of the tutorial and the recipes into a shell, and compares what they print with the page.
//!
//! In the page, `…` stands for any text. Times and message ids may differ.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use regex::Regex;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::mq::Manager;
use crate::support::*;

/// These commands only look, so they are repeated until the node has got as far as the page shows.
const LOOKING: [&str; 9] = [
    "cat ",
    "grep ",
    "head ",
    "ls ",
    "psql -Atc",
    "tail ",
    "towline log show",
    "towline queue browse",
    "towline status",
];
const END: &str = "@end ";

/// A shell in a scratch folder, whose projects use a loopback address of their own.
struct Shell {
    site: Site,
    ip: IpAddr,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    fn new() -> Self {
        let (site, free) = (Site::empty(), free_address());
        let IpAddr::V4(ip) = free.ip() else { unreachable!() };
        let [_, high, low, _] = ip.octets();
        let ip = Ipv4Addr::new(127, high, low, 2 + (free.port() / 3 % 250) as u8).into();
        let programs = Path::new(env!("CARGO_BIN_EXE_towline")).parent().unwrap().display();
        let mut command = Command::new("bash");
        command.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        command.env("MQ_INSTALLATION_PATH", site.path("mqm")).current_dir(site.path("")).process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut shell = Self { site, ip, child, output };
        shell.run("exec 2>&1");
        shell
    }

    /// Gives what a command has printed, and whether it has succeeded.
    fn run(&mut self, command: &str) -> (String, bool) {
        let ip = self.ip.to_string();
        let input = self.child.stdin.as_mut().unwrap();
        writeln!(input, "{{ {}\n}} </dev/null; echo \"{END}$?\"", command.replace("127.0.0.1", &ip)).unwrap();
        let mut printed = String::new();
        while !printed.contains(END) {
            assert!(self.output.read_line(&mut printed).unwrap() > 0, "{printed}");
        }
        let (printed, code) = printed.rsplit_once(END).unwrap();
        (printed.replace(&ip, "127.0.0.1"), code.trim() == "0")
    }

    /// Runs the `console` blocks of a page, or of its section with this heading.
    fn follow(&mut self, page: &str, heading: Option<&str>) {
        let page = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
        let section = |heading| page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        let blocks = heading.map_or(&page[..], section).split("```console").skip(1);
        let steps =
            Vec::from_iter(blocks.flat_map(|rest| rest.split("\n```").next().unwrap().split("\n$ ").skip(1)));
        assert!(steps.len() >= 4);
        for step in steps {
            let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
            self.step(command, expected);
        }
    }

    fn step(&mut self, command: &str, expected: &str) {
        let mut printed = String::new();
        let is_looking = LOOKING.iter().any(|start| command.starts_with(start));
        let mut is_right = false;
        towline_conformance::holds_within(PATIENCE, std::time::Duration::from_millis(50), || {
            let has_succeeded;
            (printed, has_succeeded) = self.run(command);
            is_right = if expected.is_empty() { has_succeeded } else { matches(expected, &printed) };
            is_right || !is_looking
        });
        assert!(
            is_right,
            "$ {command}\n{printed}\nand the page has:\n{expected}\n{}",
            self.run("tail *.log").0
        );
        if command.starts_with("towline init") {
            let ip = self.ip;
            self.run(&format!(
                "sed -i 's/127[.]0[.]0[.]1/{ip}/g' {}/*/*.{{yaml,py}}",
                self.site.path("").display()
            ));
        } else if let Some((_, log)) = command.strip_suffix(" &").and_then(|start| start.rsplit_once('>')) {
            eventually(&format!("`{command}` is running"), || {
                self.run(&format!("grep 'is running' {log}")).1
            });
        }
    }

    /// Starts a real server at its usual port.
    fn serve(&self, name: &'static str, port: u16) -> Server {
        let mut server = Server::down(name, &Authority::new());
        server.address = (self.ip, port).into();
        server.tls_address = if name == "postgres" { server.address } else { (self.ip, port + 1).into() };
        server.start();
        server
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        _ = self.child.wait();
    }
}

fn matches(expected: &str, printed: &str) -> bool {
    let varying = Regex::new(r"\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{32}").unwrap();
    let [expected, printed] = [expected, printed].map(|text| varying.replace_all(text.trim_end(), "*"));
    let pattern = Vec::from_iter(expected.split('…').map(regex::escape)).join(".*");
    Regex::new(&format!("(?s)^{pattern}$")).unwrap().is_match(&printed)
}

fn recipe(heading: &str) {
    Shell::new().follow("recipes.md", Some(heading));
}

#[test]
fn the_tutorial() {
    Shell::new().follow("tutorial.md", None);
}

#[test]
fn a_plc_to_ibm_mq() {
    let (mut shell, mut manager) = (Shell::new(), Manager::down());
    shell.site.install_mq();
    shell.run("install -D libmqm_r.so -t mqm/lib64");
    manager.address = (shell.ip, 1414).into();
    for queue in ["DEV.QUEUE.1", "DEV.QUEUE.2"] {
        manager.change(queue, |_| {});
    }
    manager.start();
    shell.follow("recipes.md", Some("A PLC to IBM MQ"));
    assert!(manager.messages("DEV.QUEUE.1")[0].body.starts_with(b"PRESS1|1001|"));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_gateways_mqtt_to_postgresql() {
    let mut shell = Shell::new();
    let _servers = [shell.serve("mosquitto", 1883), shell.serve("postgres", 5432)];
    shell.follow("recipes.md", Some("A gateway's MQTT to PostgreSQL"));
}

#[test]
fn a_test_stands_files_to_a_rest_api() {
    recipe("A test stand's files to a REST API");
}

#[test]
fn a_mainframe_record() {
    recipe("A mainframe record");
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn orders_back_to_the_line() {
    let mut shell = Shell::new();
    let _server = shell.serve("postgres", 5432);
    shell.follow("recipes.md", Some("Orders back to the line"));
}

#[test]
fn plants_to_a_hub() {
    recipe("Plants to a hub");
}

#[test]
fn alerts() {
    recipe("Alerts");
}
