//! Each input and payload format on the same events, and the listeners that have no HTTP.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::process::Stdio;
use std::time::Instant;

use serde_json::{Map, Value};

use crate::load::{Counter, INPUTS, event, usage};
use crate::median;
use crate::support::{Client, Site, free_address};

const EVENTS: usize = 500_000;
const ROUNDS: usize = 3;
const NAMES: [&str; 9] = ["serial", "station", "part", "count", "torque", "angle", "ok", "operator", "time"];
const ASCII: &str = "payload: {ascii: }";

/// The file's first line, a line for each event, and its last.
fn file(format: &str, events: usize) -> [String; 3] {
    let line = |number| {
        let event: Map<String, Value> = serde_json::from_str(&event(number)).unwrap();
        let values = NAMES.map(|name| event[name].to_string().replace('"', ""));
        let elements = || NAMES.iter().zip(&values).map(|(name, value)| format!("<{name}>{value}</{name}>"));
        match format {
            "xml" => format!("<r>{}</r>\n", elements().collect::<String>()),
            _ => values.join(",") + "\n",
        }
    };
    let lines =
        (0..events).map(|number| if format == "jsonl" { event(number) } else { line(number) }).collect();
    match format {
        "csv" => [NAMES.join(",") + "\n", lines, String::new()],
        "xml" => ["<all>".into(), lines, "</all>".into()],
        _ => [String::new(), lines, String::new()],
    }
}

fn configure(site: &Site, counter: &Counter, map: &str, more: &str) {
    _ = fs::remove_dir_all(site.path("data"));
    let to = format!("to: {{http: {{url: 'http://{}/', body: lines}}}}", counter.address);
    site.configure(&to, &format!("maps: {{torque: {{transport: t, inputs: {INPUTS}, {map}}}}}\n{more}"));
}

fn render(site: &Site, format: &str, map: &str) -> f64 {
    configure(site, &Counter::down(), map, "");
    let rate = |_| {
        let (mut command, began) =
            (site.command(&format!("map render torque {format} --format {format}")), Instant::now());
        assert!(command.stdout(Stdio::null()).status().unwrap().success());
        EVENTS as f64 / began.elapsed().as_secs_f64()
    };
    median((0..ROUNDS).map(rate).collect())
}

fn formats(site: &Site) {
    let placeholders = NAMES.map(|name| format!("{name}={{{{ {name} }}}}")).join(";");
    let widths = NAMES.map(|name| format!("{{input: {name}, width: 24}}")).join(", ");
    let nested = NAMES.map(|name| format!("{name}: '{{{{ {name} }}}}'")).join(", ");
    let rows = [
        ("JSON lines", "jsonl", "`ascii`", ASCII.into()),
        ("CSV", "csv", "`ascii`", ASCII.into()),
        ("delimited", "delimited", "`ascii`", ASCII.into()),
        ("XML", "xml", "`ascii`", ASCII.into()),
        (
            "JSON lines",
            "jsonl",
            "`ascii`, fixed widths in EBCDIC",
            format!("write: {{encoding: ibm037}}, payload: {{ascii: {{fields: [{widths}]}}}}"),
        ),
        (
            "JSON lines",
            "jsonl",
            "`ascii`, local times and commas in UTF-16",
            format!(
                "write: {{encoding: utf-16le, decimals: 2, decimal_mark: comma, time_format: '%d.%m.%Y %T', time_zone: '+01:00'}}, {ASCII}"
            ),
        ),
        ("JSON lines", "jsonl", "`template`", format!("payload: {{template: '{placeholders}'}}")),
        (
            "JSON lines",
            "jsonl",
            "nested `json`",
            format!("payload: {{json: {{document: {{a: [{{{nested}}}]}}}}}}"),
        ),
        ("JSON lines", "jsonl", "`xml`", "payload: {xml: }".into()),
        (
            "JSON lines",
            "jsonl",
            "`ascii`, with `when`",
            format!("when: torque >= 0 and count < 1000000, {ASCII}"),
        ),
        ("JSON lines", "jsonl", "`ascii`, with `on_change`", format!("on_change: {{key: station}}, {ASCII}")),
    ];
    println!("\n| Input | Payload | Events a second | Of the first |\n|---|---|---|---|");
    let mut first = None;
    for (input, format, payload, map) in rows {
        let rate = render(site, format, &map);
        println!("| {input} | {payload} | {rate:.0} | {:.2} |", rate / *first.get_or_insert(rate));
    }
}

/// Events a second until all are delivered, and the node's peak memory.
fn through(site: &Site, listener: &str, events: usize, feed: impl FnOnce()) -> String {
    let counter = Counter::up();
    configure(site, &counter, ASCII, &format!("queues: {{Q: {{local: }}}}\nlisteners: {{in: {listener}}}"));
    let (node, began) = (site.start(), Instant::now());
    feed();
    counter.wait_for(events);
    format!(
        "{:.0} | {:.0} MB",
        events as f64 / began.elapsed().as_secs_f64(),
        usage(node.child.id()).unwrap().1
    )
}

fn dropped(site: &Site, format: &str, megabytes: usize) {
    let [first, lines, last] = file(format, 50_000);
    let (copies, mut large) = (
        (megabytes * 1_000_000).div_ceil(lines.len()),
        BufWriter::new(File::create(site.path("large")).unwrap()),
    );
    [&first]
        .into_iter()
        .chain(std::iter::repeat_n(&lines, copies))
        .chain([&last])
        .for_each(|part| large.write_all(part.as_bytes()).unwrap());
    large.into_inner().unwrap().sync_all().unwrap();
    let drop = || fs::rename(site.path("large"), site.path(&format!("drop/large.{format}"))).unwrap();
    let figures =
        through(site, "{from: {file: {folder: drop, map: torque, settle: 10ms}}}", copies * 50_000, drop);
    println!("| `file`, {megabytes} MB of {} | {figures} |", format.to_uppercase());
    fs::remove_dir_all(site.path("drop")).unwrap();
}

fn over_tcp(site: &Site, name: &str, callers: usize, ahead: usize, events: usize) {
    let ([_, frames, _], address) = (file("delimited", ahead), free_address());
    let call = || {
        let (Client(mut stream), mut answers) = (Client::connect(address), vec![0; 3 * ahead]);
        for _ in 0..events / ahead / callers {
            stream.get_mut().write_all(frames.as_bytes()).unwrap();
            stream.read_exact(&mut answers).unwrap();
        }
    };
    let feed = || std::thread::scope(|scope| (0..callers).for_each(|_| _ = scope.spawn(call)));
    let listener = format!("{{from: {{tcp: {{bind: '{address}', map: torque}}}}, format: delimited}}");
    println!("| `tcp`, {name} | {} |", through(site, &listener, events, feed));
}

pub fn run() {
    let site = Site::empty();
    ["jsonl", "csv", "delimited", "xml"]
        .iter()
        .for_each(|format| site.write(format, file(format, EVENTS).concat()));
    formats(&site);
    println!("\n| Listener | Events a second | Peak memory |\n|---|---|---|");
    over_tcp(&site, "1 caller, 1 frame at a time", 1, 1, 5000);
    over_tcp(&site, "64 callers, 1 frame at a time", 64, 1, 128_000);
    over_tcp(&site, "4 callers, 500 frames ahead", 4, 500, 2_000_000);
    site.write("lines", file("jsonl", 400_000).concat());
    let put = || _ = site.ok("queue put Q lines");
    println!(
        "| `queue`, with `queue put` | {} |",
        through(&site, "{from: {queue: {name: Q, map: torque}}}", 400_000, put)
    );
    let send = || _ = site.ok("send torque lines");
    println!(
        "| `send`, to a running node | {} |",
        through(&site, "{from: {queue: {name: Q, map: torque}}}", 400_000, send)
    );
    [("csv", 100), ("csv", 1000), ("xml", 1000)]
        .into_iter()
        .for_each(|(format, size)| dropped(&site, format, size));
}
