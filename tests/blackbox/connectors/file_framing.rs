//! The `file` transport with payloads that are not lines.

use std::fs;

use crate::support::*;

const BINARY: &[u8] = b"\x1f\x8b\x08\0\0\0\xff";
const LINES: &[u8] = b"<a>\n  <b/>\n</a>";

fn site_with(settings: &str) -> Site {
    Site::new(&format!("to: {{file: {{{settings}}}}}"))
}

fn deliver(site: &Site, payloads: &[&[u8]]) {
    let node = site.start();
    for payload in payloads {
        assert_eq!(node.post("/transports/t", payload).status(), 202);
    }
    site.wait_until("/depth", 0);
}

#[test]
fn each_framing_writes_the_stated_bytes_and_leaves_nothing_else() {
    let cases: [(&str, Vec<u8>); 3] = [
        ("none", [BINARY, LINES].concat()),
        ("{length_prefix: {}}", [b"\0\0\0\x07", BINARY, b"\0\0\0\x0f", LINES].concat()),
        ("{length_prefix: {bytes: 2, little_endian: true}}", [b"\x07\0", BINARY, b"\x0f\0", LINES].concat()),
    ];
    for (framing, expected) in cases {
        let site = site_with(&format!("path: out/all.bin, framing: {framing}"));
        deliver(&site, &[BINARY, LINES]);
        assert_eq!(fs::read(site.path("out/all.bin")).unwrap(), expected);
        assert_eq!(site.files("out").len(), 1);
    }
}

#[test]
fn a_payload_that_is_no_line_is_turned_down_with_the_way_out() {
    let site = site_with("path: out/all.txt");
    let node = site.start();
    for payload in [BINARY, LINES] {
        assert_has(node.post("/transports/t", payload).text(), &["`file_per_message`"]);
    }
}

#[test]
fn a_fixed_name_gains_each_messages_time_and_id_and_sorts_in_order() {
    let site = site_with("path: out/report.xml.gz, file_per_message: true");
    deliver(&site, &[BINARY, LINES, BINARY]);
    let files = site.files("out");
    assert_eq!(Vec::from_iter(files.iter().map(|file| fs::read(file).unwrap())), [BINARY, LINES, BINARY]);
    for name in files.iter().map(|file| file.file_name().unwrap().to_str().unwrap()) {
        assert_eq!(name.strip_prefix("report-").unwrap().strip_suffix(".xml.gz").unwrap().len(), 55);
    }
}

#[test]
fn a_name_that_is_taken_is_never_replaced() {
    let site = Site::new("to: {file: {path: 'out/{{ text }}.txt', file_per_message: true}}");
    site.send(0..200);
    assert_eq!(site.read("out/event.txt"), "0,event");
    let contents = site.files("out").into_iter().map(|file| fs::read_to_string(file).unwrap() + "\n");
    let mut found = numbers(&contents.collect::<String>());
    found.sort_unstable();
    assert_eq!(found, all(0..200));
    assert_has(site.start().post("/maps/m", order(1, ".hidden")).text(), &["would start with `.`"]);
}

#[test]
fn no_file_appears_before_its_sync() {
    let mut site = Site::new(
        "to: {file: {path: 'out/{{ n }}.txt', file_per_message: true}}, store_and_forward: {enabled: false}",
    );
    let faults = Faults::install(&mut site);
    let node = site.start();
    assert_eq!(node.post("/maps/m", events(0..1)).status(), 200);
    faults.on("fail-sync");
    assert_eq!(node.post("/maps/m", events(1..2)).status(), 503);
    assert_eq!(site.files("out"), [site.path("out/0.txt")]);
}

#[test]
fn kills_leave_only_whole_files_and_lose_none() {
    const COUNT: u64 = 2000;
    let site = Site::new("to: {file: {path: out/event.txt, file_per_message: true}}");
    for round in 0..4 {
        let (node, before) = (site.start(), site.files("out").len());
        node.accept(round * COUNT / 4..(round + 1) * COUNT / 4);
        spin_until("it is writing", || site.files("out").len() > before);
    }
    let _node = site.start();
    site.wait_until("/depth", 0);
    let contents = site.files("out").into_iter().map(|file| fs::read_to_string(file).unwrap() + "\n");
    assert_eq!(numbers(&contents.collect::<String>()), all(0..COUNT));
}
