//! Real servers, which `tests/servers` starts, and their own clients.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{Authority, Site, eventually, free_address, repository};

/// What each server says once it is.
const READY: [&str; 5] = [
    "Kafka Server started",
    " running\n",
    "ready to accept",
    "Server startup complete",
    "Server is now active",
];

pub struct Server {
    name: &'static str,
    pub home: Site,
    pub address: SocketAddr,
    pub tls_address: SocketAddr,
    /// The variables that `tests/servers` reads for it.
    pub variables: Vec<(&'static str, String)>,
    child: Option<Child>,
}

/// A process, and all that descend from it.
fn family(id: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    [id].into_iter()
        .chain(children.split_whitespace().flat_map(|child| family(child.parse().unwrap())))
        .collect()
}

/// Runs a client that must succeed, and gives its output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Server {
    pub fn down(name: &'static str, authority: &Authority) -> Self {
        let (home, address) = (Site::empty(), free_address());
        authority.install_server(&home, address);
        let has_one_port =
            ["postgres", "artemis", "squid", "pymodbus", "asyncua", "node_opcua"].contains(&name);
        let tls_address = if has_one_port { address } else { free_address() };
        Self { name, home, address, tls_address, variables: Vec::new(), child: None }
    }

    pub fn up(name: &'static str) -> Self {
        Self::up_with(name, &Authority::new(), &[])
    }

    pub fn up_with(name: &'static str, authority: &Authority, variables: &[(&'static str, String)]) -> Self {
        let mut server = Self::down(name, authority);
        server.variables = variables.into();
        server.start();
        server
    }

    pub fn start(&mut self) {
        let (log, mut command) =
            (File::create(self.home.path("log")).unwrap(), Command::new(repository().join("tests/servers")));
        command.args(["run", self.name]).arg(self.home.path("")).arg(self.address.ip().to_string());
        command.args([self.address, self.tls_address].map(|address| address.port().to_string()));
        command.envs(self.variables.clone());
        let mut child =
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        eventually(&format!("{} is ready", self.name), || {
            assert!(child.try_wait().unwrap().is_none(), "{}", self.home.read("log"));
            let is_ready = READY.iter().any(|words| self.home.read("log").contains(words));
            is_ready
                && [self.address, self.tls_address].iter().all(|address| TcpStream::connect(address).is_ok())
        });
        self.child = Some(child);
    }

    pub fn signal(&self, signal: Signal) {
        for id in self.child.iter().flat_map(|child| family(child.id())) {
            _ = kill_process(Pid::from_raw(id as i32).unwrap(), signal);
        }
    }

    /// Sends a signal that ends it, and waits for that.
    pub fn end(&mut self, signal: Signal) {
        self.signal(signal);
        self.child.take().map(|mut child| child.wait());
    }

    /// The settings that reach it and log in.
    pub fn login(&self) -> String {
        format!("host: {}, port: {}, user: app, password: secret", self.address.ip(), self.address.port())
    }

    /// `mosquitto_pub` or `mosquitto_sub`, at QoS 1.
    pub fn mosquitto(&self, client: &str, arguments: &str) -> Command {
        let mut command = Command::new(format!("mosquitto_{client}"));
        let (host, port) = (self.address.ip(), self.address.port());
        command.args(format!("-h {host} -p {port} -u app -P secret -q 1 {arguments}").split(' '));
        command
    }

    /// `amqp-publish` or `amqp-consume`, which speak RabbitMQ's own protocol.
    pub fn amqp(&self, client: &str, arguments: &str) -> Command {
        let mut command = Command::new(format!("amqp-{client}"));
        command.args(format!("-u amqp://app:secret@{} {arguments}", self.address).split(' '));
        command
    }

    /// One of Kafka's own tools, logged in.
    #[cfg(feature = "kafka")]
    pub fn kafka(&self, tool: &str, arguments: &str) -> Command {
        let mut command = Command::new("java");
        command
            .args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"])
            .arg(repository().join("target/servers/kafka/*"))
            .current_dir(self.home.path(""));
        let login = format!("--bootstrap-server {} --command-config client.properties", self.address);
        command.args(format!("org.apache.kafka.tools.{tool} {login} {arguments}").trim().split(' '));
        command
    }

    #[cfg(feature = "kafka")]
    pub fn make_topic(&self, topic: &str, partitions: u8) {
        output_of(
            &mut self.kafka("TopicCommand", &format!("--create --topic {topic} --partitions {partitions}")),
        );
    }

    /// All that a Kafka topic holds.
    #[cfg(feature = "kafka")]
    pub fn read_topic(&self, topic: &str, arguments: &str) -> String {
        let ends = output_of(&mut self.kafka("GetOffsetShell", &format!("--topic {topic}")));
        let count: u64 =
            ends.lines().map(|line| line.rsplit(':').next().unwrap().parse::<u64>().unwrap()).sum();
        let arguments =
            format!("--topic {topic} --from-beginning --max-messages {count} --timeout-ms 60000 {arguments}");
        output_of(&mut self.kafka("consumer.ConsoleConsumer", &arguments))
    }

    /// Gives a PLC more parts to make.
    pub fn make_parts(&self, parts: &str) {
        self.home.append("parts", parts);
    }

    /// The value of a PLC's error tag at each acknowledgement.
    pub fn acknowledged(&self) -> Vec<u64> {
        self.home
            .read("acknowledged")
            .lines()
            .filter_map(|line| line.split_once(' ')?.0.parse().ok())
            .collect()
    }

    pub fn psql(&self) -> Command {
        let mut command = Command::new("psql");
        command.args([
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            &format!("postgresql://app:secret@{}/postgres?sslmode=disable", self.address),
        ]);
        command
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        output_of(self.psql().args(["-c", statements]))
    }
}

impl Site {
    /// The sizes of the gaps that the node has recorded, where they are known.
    pub fn gaps(&self) -> Vec<Option<u64>> {
        self.events()
            .iter()
            .filter(|event| event["event"] == "gap")
            .map(|gap| gap["count"].as_u64())
            .collect()
    }

    /// Waits until no listener has trouble.
    #[track_caller]
    pub fn wait_for_no_trouble(&self) {
        eventually("no listener has trouble", || {
            self.status()["listeners"]
                .as_object()
                .unwrap()
                .values()
                .all(|listener| listener["trouble"].is_null())
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end(Signal::KILL);
    }
}
