//! Real servers as destinations. They are stopped and killed by signals.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::Peer;
use crate::support::*;

fn pause(is_frozen: bool) -> Signal {
    if is_frozen { Signal::STOP } else { Signal::CONT }
}

fn server(name: &'static str, tls: Option<&Authority>) -> Server {
    Server::down(name, tls.unwrap_or(&Authority::new()))
}

fn login(server: &Server, tls: &str) -> String {
    let [plain, secure] =
        [server.address, server.tls_address].map(|address| format!("port: {}", address.port()));
    format!("{}, {tls}", server.login().replace(&plain, if tls.is_empty() { &plain } else { &secure }))
}

/// What a client prints before a last message, `end`.
fn lines_until_end(client: &mut Command) -> String {
    let mut reader = client.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(reader.stdout.take().unwrap()).lines().map(Result::unwrap);
    let payloads = lines.take_while(|line| line != "end").map(|line| line + "\n").collect();
    reader.kill().and(reader.wait()).unwrap();
    payloads
}

/// Another node.
pub struct Hub {
    address: SocketAddr,
    site: Site,
    node: Option<Node>,
}

impl Peer for Hub {
    const IS_EXACTLY_ONCE: bool = true;

    fn down(tls: Option<&Authority>) -> Self {
        let (address, settings) =
            (free_address(), tls.map_or("", |_| "tls: {cert_file: server.pem, key_file: server.key}"));
        let listener =
            format!("channels: {{C: {{token: secret}}}}, receive: {{max_message_length: 100KB}}, {settings}");
        let site = Site::hub(address, &listener, "Q: {local: {}}");
        tls.inspect(|authority| authority.install_server(&site, address));
        Self { address, site, node: None }
    }

    fn site(&self, tls: &str) -> Site {
        Site::new(&to_hub(self.address, &format!("token: secret, {tls}")))
    }

    fn start(&mut self) {
        self.node = Some(self.site.start());
    }

    fn crash(&mut self) {
        self.node = None;
        self.start();
    }

    fn freeze(&self, is_frozen: bool) {
        self.node
            .iter()
            .for_each(|node| kill_process(Pid::from_child(&node.child), pause(is_frozen)).unwrap());
    }

    fn arrived(&mut self) -> Vec<u64> {
        self.site.take_numbers("Q")
    }
}

pub struct Mosquitto(Server);

impl Peer for Mosquitto {
    fn down(tls: Option<&Authority>) -> Self {
        let mut server = server("mosquitto", tls);
        server.start();
        output_of(&mut server.mosquitto("sub", "-c -i reader -t out/# -E"));
        server.end(Signal::TERM);
        Self(server)
    }

    fn site(&self, tls: &str) -> Site {
        let site =
            Site::new(&format!("to: {{mqtt: {{topic: 'out/{{{{ kind }}}}', {}}}}}", login(&self.0, tls)));
        // A router picks the topic that the broker denies.
        site.edit("text: string}", "text: string, kind: {type: string, default: event}}");
        site.edit("maps: {m:", "routers: {m: {field: text, values: {poison: denied}, maps: allowed}}\nmaps: {denied: {transport: t, inputs: {n: int64, kind: {type: string, path: text}}, payload: {ascii: {}}}, allowed:");
        site
    }

    fn start(&mut self) {
        self.0.start();
    }

    /// Mosquitto acknowledges before it writes to disk, so only an orderly stop keeps what it has confirmed.
    fn crash(&mut self) {
        self.0.end(Signal::TERM);
        self.start();
    }

    fn freeze(&self, is_frozen: bool) {
        self.0.signal(pause(is_frozen));
    }

    fn arrived(&mut self) -> Vec<u64> {
        output_of(&mut self.0.mosquitto("pub", "-t out/end -m end"));
        numbers(&lines_until_end(&mut self.0.mosquitto("sub", "-c -i reader -t out/# -W 60")))
    }
}

pub struct Postgres(Server);

impl Peer for Postgres {
    const IS_EXACTLY_ONCE: bool = true;

    fn down(tls: Option<&Authority>) -> Self {
        let mut server = server("postgres", tls);
        server.start();
        server.sql("CREATE TABLE results (place serial, n bigint, text text CHECK (text <> 'poison')); CREATE INDEX ON results (text)");
        server.end(Signal::KILL);
        Self(server)
    }

    fn site(&self, tls: &str) -> Site {
        let site = Site::new(&format!(
            "to: {{postgres: {{database: postgres, table: results, {}}}}}",
            login(&self.0, tls)
        ));
        site.edit("{ascii: {}}", "{pairs: {}}");
        site
    }

    fn start(&mut self) {
        self.0.start();
    }

    fn crash(&mut self) {
        self.0.end(Signal::KILL);
        self.start();
    }

    fn freeze(&self, is_frozen: bool) {
        self.0.signal(pause(is_frozen));
    }

    fn arrived(&mut self) -> Vec<u64> {
        numbers(&self.0.sql("SELECT n || ',' FROM results ORDER BY place"))
    }
}

pub struct RabbitMq(Server);

impl Peer for RabbitMq {
    fn down(tls: Option<&Authority>) -> Self {
        Self(server("rabbitmq", tls))
    }

    fn site(&self, tls: &str) -> Site {
        let site = Site::new(&format!("to: {{amqp: {{address: /queues/out, {}}}}}", login(&self.0, tls)));
        // RabbitMQ's own protocol shows a body as it is only if it is bytes.
        site.edit("transport: t,", "transport: t, write: {encoding: latin-1},");
        site
    }

    fn start(&mut self) {
        self.0.start();
        // Killed before it has saved a new queue's name, it would come back with that queue broken.
        let names = self.0.home.path("data/rabbit@localhost/quorum/rabbit@localhost/names.dets");
        eventually("it has saved its queues' names", || {
            std::fs::read(&names).is_ok_and(|names| memchr::memmem::find(&names, b"%2F_out").is_some())
        });
    }

    fn crash(&mut self) {
        self.0.end(Signal::KILL);
        self.start();
    }

    fn freeze(&self, is_frozen: bool) {
        self.0.signal(pause(is_frozen));
    }

    fn arrived(&mut self) -> Vec<u64> {
        output_of(&mut self.0.amqp("publish", "-r out -b end"));
        numbers(&lines_until_end(&mut self.0.amqp("consume", "-q out -p 500 awk 1")))
    }
}

#[cfg(feature = "kafka")]
pub struct Kafka {
    server: Server,
    has_topic: bool,
}

#[cfg(feature = "kafka")]
impl Peer for Kafka {
    fn down(tls: Option<&Authority>) -> Self {
        Self { server: server("kafka", tls), has_topic: false }
    }

    fn site(&self, tls: &str) -> Site {
        Site::new(&format!("to: {{kafka: {{topic: out, {}}}}}", login(&self.server, tls)))
    }

    fn start(&mut self) {
        self.server.start();
        if !std::mem::replace(&mut self.has_topic, true) {
            self.server.make_topic("out", 3);
        }
    }

    fn crash(&mut self) {
        self.server.end(Signal::KILL);
        self.start();
    }

    fn freeze(&self, is_frozen: bool) {
        self.server.signal(pause(is_frozen));
    }

    fn arrived(&mut self) -> Vec<u64> {
        numbers(&self.server.read_topic("out", ""))
    }
}
