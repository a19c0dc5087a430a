//! Starting, looking and idling, with few and many transports and with small and large backlogs.

use std::time::Duration;

use crate::load::{Counter, INPUTS, Load, usage};
use crate::support::Site;
use crate::{median, seconds};

const CASES: [(usize, usize); 4] = [(1, 0), (1, 10_000_000), (200, 1_000_000), (1000, 5_000_000)];
const IDLE: Duration = Duration::from_secs(5);

fn milliseconds(work: impl Fn()) -> f64 {
    median((0..5).map(|_| seconds(&work) * 1e3).collect())
}

fn measure((transports, backlog): (usize, usize)) -> Vec<(&'static str, f64)> {
    let (site, to) = (Site::empty(), Counter::down().to() + ", initial_state: stopped");
    let names = Vec::from_iter((1..transports).map(|number| format!("t{number}")));
    let others = Vec::from_iter(names.iter().map(|name| format!("{name}: {{{to}}}"))).join(", ");
    let map = format!(
        "maps: {{torque: {{transport: [t, {}], inputs: {INPUTS}, payload: {{ascii: }}}}}}",
        names.join(", ")
    );
    site.configure(&to, &format!("{map}\ntransports: {{{others}}}"));
    Load { connections: 10, per_request: 100, events: backlog / transports }.post(site.start().address);

    let command = |arguments| milliseconds(|| _ = site.ok(arguments));
    let mut figures =
        vec![("`check`, ms", command("check")), ("`status` with no node running, ms", command("status"))];
    let (node, console) = (site.start(), site.console());
    let (before, _) = usage(node.child.id()).unwrap();
    std::thread::sleep(IDLE);
    figures.push((
        "idle, % of a core",
        (usage(node.child.id()).unwrap().0 - before) / IDLE.as_secs_f64() * 100.0,
    ));
    figures.push(("memory, MB", node.resident_bytes() as f64 / 1e6));
    for (name, folder) in [("threads", "task"), ("open files", "fd")] {
        figures.push((
            name,
            std::fs::read_dir(format!("/proc/{}/{folder}", node.child.id())).unwrap().count() as f64,
        ));
    }
    figures.extend(
        [
            ("`status`, ms", "status"),
            ("`reload`, ms", "reload"),
            ("`queue browse --max 100`, ms", "queue browse t --max 100"),
        ]
        .map(|(name, arguments)| (name, command(arguments))),
    );
    let calls = [
        ("`/api/status`, ms", "GET /api/status"),
        ("`/api/charts`, ms", "GET /api/charts"),
        ("`/metrics`, ms", "GET /metrics"),
    ];
    figures.extend(
        calls.map(|(name, call)| (name, milliseconds(|| assert_eq!(console.call(call).status(), 200)))),
    );
    figures
}

pub fn run() {
    let heads = CASES.map(|(transports, backlog)| format!("{transports}, {} million", backlog / 1_000_000));
    println!("\n| Transports, and backlog | {} |\n|---|---|---|---|---|", heads.join(" | "));
    let columns = CASES.map(measure);
    for (row, (name, _)) in columns[0].iter().enumerate() {
        println!(
            "| {name} | {} |",
            columns.each_ref().map(|column| format!("{:.1}", column[row].1)).join(" | ")
        );
    }
}
