//! Machines, growing files and pollers.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use crate::load::usage;
use crate::support::*;
use crate::{median, rate, seconds};

const PARTS: u64 = 500;
const TAGS: u64 = 10_000;
const MEASURED: Duration = Duration::from_secs(20);
const ROWS: u64 = 500_000;
const OPC_UA_HANDSHAKE: &str =
    "trigger: {tag: 'nsu=urn:plc;s=Count', ack: 'nsu=urn:plc;s=Ack'}, tags: {n: 'nsu=urn:plc;s=N'}";

fn accepted(site: &Site) -> u64 {
    site.status()["listeners"]["in"]["accepted"].as_u64().unwrap()
}

/// Each PLC offers its next part as soon as the last is acknowledged, which is just after a poll.
fn handshake(name: &'static str) {
    let server = Server::up_with(name, &Authority::new(), &[("PARTS", PARTS.to_string())]);
    let (host, port) = (server.address.ip(), server.address.port());
    let site = Site::taking(&match name {
        "pymodbus" => format!(
            "modbus: {{host: {host}, port: {port}, transport: t, trigger: {{tag: {{holding: 0}}, ack: {{holding: 1}}}}, \
             tags: {{n: {{holding: 10, type: string, length: 20}}}}}}"
        ),
        _ => format!(
            "opcua: {{url: 'opc.tcp://{host}:{port}', security: none, user: app, password: secret, transport: t, {OPC_UA_HANDSHAKE}}}"
        ),
    });
    server.make_parts(&events(0..PARTS));
    let _node = site.start();
    eventually("all are acknowledged", || server.acknowledged().len() as u64 == PARTS);
    let log = server.home.read("acknowledged");
    // The first part has waited for the node to start.
    let mut times: Vec<f64> = log.lines().skip(1).map(|line| line[2..].parse().unwrap()).collect();
    times.sort_by(f64::total_cmp);
    println!("| {name} | {:.1} | {:.1} |", times[times.len() / 2], times[times.len() * 99 / 100]);
}

/// Measures a process once it has had every tag's first value and two changes.
fn watch(name: &str, process: u32, count: impl Fn() -> u64) {
    eventually("it has settled", || count() >= 3 * TAGS);
    let (before, (cpu_before, _)) = (count(), usage(process).unwrap());
    std::thread::sleep(MEASURED);
    let (changes, (cpu, peak)) = (count() - before, usage(process).unwrap());
    let time = MEASURED.as_secs_f64();
    println!(
        "| {name} | {:.0} | {:.1} | {peak:.0} |",
        changes as f64 / time,
        100.0 * (cpu - cpu_before) / time
    );
}

fn many_tags() {
    let server = Server::up_with("node_opcua", &Authority::new(), &[("TAGS", TAGS.to_string())]);
    let url = format!("opc.tcp://{}", server.address);
    let tags = Vec::from_iter((0..TAGS).map(|tag| format!("t{tag}: 'nsu=urn:plc;s=T{tag}'"))).join(", ");
    let site = Site::taking(&format!(
        "opcua: {{url: '{url}', security: none, each_tag: true, transport: t, tags: {{{tags}}}}}"
    ));
    let node = site.start();
    watch("Towline, syncing and delivering each", node.child.id(), || accepted(&site));
    assert_eq!(site.gaps(), []);
    node.stop();

    let mut client = Command::new("python3");
    client.arg(repository().join("tests/plc/opcua_client.py")).args([url, TAGS.to_string()]);
    client.env("PYTHONPATH", repository().join("target/servers/plc/python"));
    let client = Node::adopt(client.stdout(File::create(site.path("counts")).unwrap()).spawn().unwrap());
    let count = || site.read("counts").lines().last().map_or(0, |line| line.parse().unwrap());
    watch("asyncua's client, only counting", client.child.id(), count);
}

fn drain(name: &str, site: &Site) {
    let mut node = None;
    let rate = rate(ROWS as usize, || {
        node = Some(site.start());
        eventually("all are accepted", || accepted(site) == ROWS);
    });
    println!("| {name} | {rate:.0} | {:.0} |", usage(node.unwrap().child.id()).unwrap().1);
}

fn files() {
    let rows = String::from_iter((0..ROWS).map(|n| format!("{n},SN-{n}\n")));
    for (name, content) in [("a.csv", format!("n,text\n{rows}")), ("a.jsonl", events(0..ROWS))] {
        let site = Site::taking("file: {folder: logs, follow: true, map: m}");
        site.write(&format!("logs/{name}"), content);
        drain(&format!("`follow`, {name}"), &site);
    }
}

fn tables() {
    let server = Server::up("postgres");
    server.sql(&format!(
        "CREATE TABLE parts AS SELECT n, 'SN-' || n AS text FROM generate_series(1, {ROWS}) n; CREATE INDEX ON parts (n); ANALYZE"
    ));
    let copy = rate(ROWS as usize, || {
        _ = server.sql("COPY (SELECT row_to_json(parts) FROM parts ORDER BY n) TO STDOUT")
    });
    println!("| `psql`, copying the same rows out as JSON | {copy:.0} | |");
    for (name, then) in [("by cursor", ""), ("outbox", "then: 'delete from parts where n = any($1)'")] {
        let settings = format!(
            "{}, database: postgres, query: select * from parts, cursor: n, map: m, {then}",
            server.login()
        );
        drain(&format!("`postgres`, {name}"), &Site::taking(&format!("postgres: {{{settings}}}")));
    }
}

fn pages() {
    let address = free_address();
    serve(address, None, |mut stream| {
        while let Ok(request) = Message::read(&mut stream) {
            let after: u64 = request.first_line.split(['=', ' ']).nth(2).unwrap().parse().unwrap();
            let body =
                format!("[{}]", events(after + 1..(after + 1001).min(ROWS + 1)).trim().replace('\n', ","));
            let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            _ = stream.get_mut().write_all(answer.as_bytes());
        }
    });
    let url = format!("http://{address}/?after={{{{ cursor }}}}");
    drain(
        "`http_poll`, 1,000 a page",
        &Site::taking(&format!("http_poll: {{url: '{url}', cursor: n, start: 0, map: m}}")),
    );
}

fn delay_of_a_row() -> f64 {
    let site = Site::taking("file: {folder: logs, follow: true, map: m}");
    site.write("logs/a.csv", "n,text\n");
    let _node = site.start();
    let delay = |n| {
        site.append("logs/a.csv", format!("{n},x\n"));
        seconds(|| spin_until("it has arrived", || site.read("out").ends_with(&format!("{n},x\n"))))
    };
    1000.0 * median((0..11).map(delay).collect())
}

pub fn run() {
    println!(
        "\n| From the trigger to its acknowledgement, in ms | Median | 99th percentile |\n|---|---|---|"
    );
    ["pymodbus", "asyncua", "node_opcua"].into_iter().for_each(handshake);
    println!(
        "\n| 10,000 tags that each change once a second | Changes a second | CPU, % of a core | Peak MB |\n|---|---|---|---|"
    );
    many_tags();
    println!("\n| A backlog | Rows a second | Peak MB |\n|---|---|---|");
    files();
    tables();
    pages();
    println!("\nA row that is appended just after a poll is delivered after {:.0} ms.", delay_of_a_row());
}
