//! Searches in 1 GB of mapping logs, beside `grep -F`. The files are in the page cache.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use crate::load::{Counter, INPUTS, Load, event, usage};
use crate::support::{Site, output_of};
use crate::{median, seconds};

const EVENTS: usize = 2_320_000;
const RARE: usize = 987_654_321;

fn milliseconds(mut work: impl FnMut()) -> f64 {
    median((0..5).map(|_| seconds(&mut work) * 1e3).collect())
}

/// The last peak that could be seen before it ended.
fn peak_megabytes(site: &Site, arguments: &str) -> f64 {
    let (mut child, mut peak) =
        (site.command(arguments).stdout(File::create(site.path("shown")).unwrap()).spawn().unwrap(), 0.0);
    while let Some((_, megabytes)) = usage(child.id()) {
        peak = megabytes;
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(child.wait().unwrap().success());
    peak
}

pub fn run() {
    let (site, counter) = (Site::empty(), Counter::up());
    let map = format!("maps: {{torque: {{transport: t, inputs: {INPUTS}, payload: {{ascii: }}}}}}");
    site.configure(&format!("{}, mapping_log: {{files: 200}}", counter.to()), &map);
    let (node, half) = (site.start(), Load { events: EVENTS / 2, ..Load::BATCH });
    half.post(node.address);
    let id = node.post("/maps/torque", event(RARE)).json()["first_id"].as_str().unwrap().to_owned();
    half.post(node.address);
    // These stand for the last five minutes of a log that has filled over a week.
    let lately = jiff::Timestamp::now();
    Load { events: 1152, ..Load::SINGLE }.post(node.address);
    counter.wait_for(EVENTS + 1153);

    let (files, text) = (site.files("data/logs/mapping"), format!("SN-2027-{RARE:010}"));
    let bytes: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
    let grep = milliseconds(|| {
        assert_eq!(output_of(Command::new("grep").args(["-F", &text]).args(&files)).lines().count(), 1)
    });
    println!(
        "\n| In {} MB of logs | ms | Of `grep -F` | Peak MB |\n|---|---|---|---|\n| `grep -F TEXT` | {grep:.0} | 1.00 | |",
        bytes / 1_000_000
    );
    let searches = [
        ("--grep TEXT", format!("--grep {text}"), 1),
        ("--id ID", format!("--id {id} --json"), 1),
        ("--since 5m", format!("--since {lately}"), 1152),
        ("--status failed", "--status failed".into(), 0),
        ("--last 100", "--last 100".into(), 100),
    ];
    for (name, options, matches) in searches {
        let arguments = format!("log show {options}");
        let time = milliseconds(|| assert_eq!(site.ok(&arguments).lines().count(), matches));
        println!(
            "| `log show {name}` | {time:.0} | {:.2} | {:.0} |",
            time / grep,
            peak_megabytes(&site, &arguments)
        );
    }
    for arguments in ["log show", "log stats"] {
        let mut peak = 0.0;
        let time = seconds(|| peak = peak_megabytes(&site, arguments)) * 1e3;
        println!("| `{arguments}`, of all | {time:.0} | {:.2} | {peak:.0} |", time / grep);
    }
    let console = site.console();
    let time = milliseconds(|| assert_eq!(console.json("GET /api/log").as_array().unwrap().len(), 100));
    println!("| the console's first page | {time:.0} | {:.2} | |", time / grep);
}
