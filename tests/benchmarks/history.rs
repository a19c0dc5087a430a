//! A year's history of 100 million messages, a replay, and a backup.

use std::time::Duration;

use crate::load::{Counter, INPUTS, event};
use crate::support::{Node, Site};
use crate::{median, rate, seconds};

const EVENTS: usize = 100_000_000;
const PER_REQUEST: usize = 500;

/// Posts events that each have a serial number of their own, and gives the id of the one in the middle.
fn fill(node: &Node, events: usize) -> String {
    let samples = Vec::from_iter((0..10_007).map(event));
    let halves = Vec::from_iter(
        samples.iter().enumerate().map(|(n, text)| text.split_once(&format!("{n:010}")).unwrap()),
    );
    let (mut client, mut id) = (node.client(), String::new());
    for first in (0..events).step_by(PER_REQUEST) {
        let line = |n: usize| format!("{}{n:010}{}", halves[n % halves.len()].0, halves[n % halves.len()].1);
        let answer = client
            .post("/maps/torque", "", String::from_iter((first..first + PER_REQUEST).map(line)))
            .unwrap();
        assert_eq!(answer.status(), 202, "{}", answer.text());
        if first == events / 2 {
            id = answer.json()["first_id"].as_str().unwrap().into();
        }
    }
    id
}

fn site_with(counter: &Counter, settings: &str) -> Site {
    let site = Site::empty();
    let map = format!("maps: {{torque: {{transport: t, inputs: {INPUTS}, payload: {{ascii: }}}}}}");
    site.configure(&format!("{}, {settings}", counter.to()), &map);
    site
}

/// Has the kernel forget the contents of a folder's files.
fn evict(site: &Site, folder: &str) {
    for path in site.files(folder) {
        rustix::fs::fadvise(std::fs::File::open(path).unwrap(), 0, None, rustix::fs::Advice::DontNeed)
            .unwrap();
    }
}

pub fn searches() {
    let counter = Counter::up();
    let site = site_with(&counter, "mapping_log: {keep: 400d}");
    let (node, mut id) = (site.start(), String::new());
    let logged = rate(EVENTS, || {
        id = fill(&node, EVENTS);
        while site.files("data/logs/mapping").len() > 1 {
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    let files = site.files("data/logs/history");
    let bytes: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
    println!(
        "\n{} files of {} MB in all, logged and compressed at {logged:.0} a second.",
        files.len(),
        bytes / 1_000_000
    );
    println!("\n| Search | ms, in the page cache | ms, from the disk |\n|---|---|---|");
    let searches = [
        (format!("--id {id}"), 1),
        (format!("--field serial=SN-2027-{:010}", EVENTS / 3), 1),
        ("--field serial=absent".into(), 0),
        ("--last 100".into(), 100),
    ];
    for (options, matches) in searches {
        let time = || seconds(|| assert_eq!(site.log(&options).len(), matches)) * 1e3;
        let warm = median((0..5).map(|_| time()).collect());
        evict(&site, "data/logs/history");
        println!("| `log show {options}` | {warm:.0} | {:.0} |", time());
    }
}

pub fn mending() {
    const QUEUED: usize = 1_000_000;
    let site = site_with(&Counter::down(), "mapping_log: {files: 200}");
    let node = site.start();
    fill(&node, QUEUED);
    println!("\n| With a million queued and logged | Seconds |\n|---|---|");
    let time =
        |site: &Site, command: &str| println!("| `{command}` | {:.1} |", seconds(|| _ = site.ok(command)));
    time(&site, "backup all.tar.zst");
    time(&site, "log replay --changed --yes");
    site.write("more.yaml", site.read("more.yaml").replace("{ascii: }", "{json: }"));
    site.ok("reload");
    time(&site, "log replay --changed --replace-queued --yes");
    assert_eq!(site.transport()["ledger"]["purged"], QUEUED);
    node.stop();
    std::fs::remove_dir_all(site.path("data")).unwrap();
    time(&site, "restore all.tar.zst");
}
