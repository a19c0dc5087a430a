//! Wide events, long arrays, split documents, computed values and lookups, through `map render` and a node.

use std::fmt::Write;
use std::fs;
use std::process::Stdio;

use crate::load::{Counter, INPUTS, Load, event};
use crate::support::Site;
use crate::{median, rate, seconds};

const ROUNDS: usize = 3;
/// About how many values each file has.
const VALUES: usize = 4_500_000;
const FORMATS: [&str; 3] = ["jsonl", "csv", "xml"];

/// A field's name, and its values as JSON. One with several is an array.
type Field = (String, Vec<String>);

fn text_of(format: &str, events: usize, fields: impl Fn(usize) -> Vec<Field>) -> String {
    let names: Vec<String> = fields(0).into_iter().map(|(name, _)| name).collect();
    let mut text = match format {
        "csv" => names.join(",") + "\n",
        "xml" => "<all>".into(),
        _ => String::new(),
    };
    for number in 0..events {
        let written = fields(number).into_iter().map(|(name, values)| match (format, &values[..]) {
            ("csv", _) => values.join("|").replace('"', ""),
            ("xml", _) => {
                values.iter().map(|value| format!("<{name}>{}</{name}>", value.trim_matches('"'))).collect()
            }
            (_, [value]) => format!("\"{name}\":{value}"),
            _ => format!("\"{name}\":[{}]", values.join(",")),
        });
        let written: Vec<String> = written.collect();
        match format {
            "csv" => writeln!(text, "{}", written.join(",")),
            "xml" => writeln!(text, "<r>{}</r>", written.concat()),
            _ => writeln!(text, "{{{}}}", written.join(",")),
        }
        .unwrap();
    }
    text + if format == "xml" { "</all>" } else { "" }
}

fn usual_fields(number: usize) -> Vec<Field> {
    let event: serde_json::Map<String, serde_json::Value> = serde_json::from_str(&event(number)).unwrap();
    event.into_iter().map(|(name, value)| (name, vec![value.to_string()])).collect()
}

fn reading(rng: &mut fastrand::Rng) -> String {
    (f64::from(rng.u32(..100_000)) / 100.0).to_string()
}

/// Floats, whole numbers and strings in turn.
fn wide_fields(width: usize, number: usize) -> Vec<Field> {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    let mut value = |index| match index % 3 {
        0 => reading(&mut rng),
        1 => rng.u32(..100_000).to_string(),
        _ => format!("\"LOT-{number}\""),
    };
    (0..width).map(|index| (format!("field_{index}"), vec![value(index)])).collect()
}

fn wide_inputs(width: usize) -> String {
    let inputs: Vec<String> = (0..width)
        .map(|index| format!("field_{index}: {}", ["float64", "int32", "string"][index % 3]))
        .collect();
    format!("{{{}}}", inputs.join(", "))
}

/// How long `map render` takes over a file. `more` is further sections of the configuration.
fn render(site: &Site, map: &str, more: &str, file: &str) -> f64 {
    site.configure("to: {file: {path: out}}", &format!("maps: {{timed: {{transport: t, {map}}}}}\n{more}"));
    let run = || {
        assert!(
            site.command(&format!("map render timed {file}"))
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .success()
        )
    };
    median((0..ROUNDS).map(|_| seconds(run)).collect())
}

/// Events a second through a node, from batches over HTTP to the last delivery.
fn forward(site: &Site, map: &str, more: &str) -> f64 {
    let round = |_| {
        _ = fs::remove_dir_all(site.path("data"));
        let counter = Counter::up();
        site.configure(&counter.to(), &format!("maps: {{torque: {{transport: t, {map}}}}}\n{more}"));
        let node = site.start();
        rate(Load::BATCH.events, || {
            Load::BATCH.post(node.address);
            counter.wait_for(Load::BATCH.events);
        })
    };
    median((0..ROUNDS).map(round).collect())
}

fn shape(site: &Site, name: &str, inputs: &str, events: usize, fields: impl Fn(usize) -> Vec<Field>) {
    let figures = FORMATS.map(|format| {
        let file = format!("in.{format}");
        site.write(&file, text_of(format, events, &fields));
        let time = render(site, &format!("inputs: {inputs}, payload: {{ascii: }}"), "", &file);
        let megabytes = fs::metadata(site.path(&file)).unwrap().len() as f64 / 1e6;
        format!("{:.0} ({:.0})", events as f64 / time, megabytes / time)
    });
    println!("| {name} | {} |", figures.join(" | "));
}

fn shapes(site: &Site) {
    println!("\n| Events a second (MB a second) | JSON lines | CSV | XML |\n|---|---|---|---|");
    for width in [2000, 200] {
        shape(site, &format!("{width} fields"), &wide_inputs(width), VALUES / width, |number| {
            wide_fields(width, number)
        });
    }
    let curve = |number: usize| {
        let mut rng = fastrand::Rng::with_seed(number as u64);
        vec![
            ("n".into(), vec![number.to_string()]),
            ("curve".into(), (0..50_000).map(|_| reading(&mut rng)).collect()),
        ]
    };
    shape(
        site,
        "an array of 50,000",
        "{n: int32, curve: {type: float64, array: true}}",
        VALUES / 50_000,
        curve,
    );
    shape(site, "9 fields", INPUTS, VALUES / 9, usual_fields);
}

/// Runs on the files of 9 fields that [`shapes`] has left.
fn features(site: &Site) {
    let events = VALUES / 9;
    let objects = site.read("in.jsonl").trim_end().replace('\n', ",\n");
    site.write("first.json", format!("{{\"lot\":\"L7\",\"r\":[{objects}]}}"));
    site.write("last.json", format!("{{\"r\":[{objects}],\"lot\":\"L7\"}}"));
    site.write("last.xml", site.read("in.xml").replace("</all>", "<lot>L7</lot></all>"));
    let parts: String =
        (0..1_000_000).map(|number| format!("HOUSING-{number:05}-B,{}\n", number % 977)).collect();
    site.write("parts.csv", format!("part,grams\n{parts}"));
    site.write("one.jsonl", event(0));
    let lookup = "lookups: {parts: {file: parts.csv, key: part}}";
    let plain = format!("inputs: {INPUTS}, payload: {{ascii: }}");
    let split =
        format!("read: {{record: r}}, {}", plain.replacen('{', "{lot: {type: string, path: $root.lot}, ", 1));
    let computed = "lbf_ft: (torque * 0.7376) | round(2), turns: angle / 360, verdict: \"'PASS' if ok and torque > 40 else 'FAIL'\"";
    let weighed = format!("{plain}, compute: {{grams: 'lookups.parts[part].grams'}}");
    let rows = [
        ("plain", plain.clone(), "", "in.jsonl"),
        ("three computed fields", format!("{plain}, compute: {{{computed}}}"), "", "in.jsonl"),
        (
            "a difference from `previous`",
            format!("{plain}, previous: {{key: station}}, compute: {{d: count - previous.count}}"),
            "",
            "in.jsonl",
        ),
        ("a lookup in a million rows", weighed.clone(), lookup, "in.jsonl"),
        ("one JSON document, header first", split.clone(), "", "first.json"),
        ("one JSON document, header last", split.clone(), "", "last.json"),
        ("one XML document, header last", split, "", "last.xml"),
    ];
    println!("\n| Map | `map render` (of the first) | Through a node (of the first) |\n|---|---|---|");
    let mut firsts = [None; 2];
    for (name, map, more, file) in rows {
        let rendered = Some(events as f64 / render(site, &map, more, file));
        let forwarded = (file == "in.jsonl").then(|| forward(site, &map, more));
        let cell = |(rate, first): (Option<f64>, &mut Option<f64>)| {
            rate.map(|rate| format!("{rate:.0} ({:.2})", rate / *first.get_or_insert(rate)))
                .unwrap_or_default()
        };
        let cells: Vec<String> = [rendered, forwarded].into_iter().zip(&mut firsts).map(cell).collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
    println!("\nA lookup of a million rows loads in {:.2} s.", render(site, &weighed, lookup, "one.jsonl"));
}

pub fn run() {
    let site = Site::empty();
    shapes(&site);
    features(&site);
}
