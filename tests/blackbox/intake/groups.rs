//! Callers who send at the same time share commits and plugin calls, and none of them can tell.

use std::collections::HashMap;

use serde_json::Value;

use crate::support::*;

const CALLERS: u64 = 16;
const EACH: u64 = 30;
const SCRIPT: &str = r#"
export function label(event, context) {
  while (event.text === "hang");
  if (event.text === "bad") throw new Error(`${event.n} is bad`);
  return event.text === "skip" ? null : `${event.n},${context.header("X-Own")},${context.metadata("http.query.own")}`;
}
export const mark = (event, context) => `${context.text},${context.header("X-Own")}`;
export const decode = (bytes, context) => (bytes[0] === 45 ? null : { n: context.header("X-Own"), text: "decoded" });
"#;

/// A site whose map `g` has these settings, and whose disk is slow enough for callers to meet.
fn site_with(map: &str) -> (Site, Faults) {
    let mut site = Site::empty();
    site.stage_script("g.js", SCRIPT);
    let map = format!("maps: {{g: {{transport: t, inputs: {{n: int64, text: string}}, {map}}}}}");
    site.configure("to: {file: {path: out}}, mapping_log: {}", &map);
    let faults = Faults::install(&mut site);
    faults.on("slow-sync");
    (site, faults)
}

/// Has many callers post a request for each number, with that number as its key, header and query. Gives the answers in
/// the order of the numbers.
fn post_together(node: &Node, headers: &str, body: impl Fn(u64) -> String + Sync) -> Vec<Message> {
    let call = |caller: u64| {
        let mut client = node.client();
        let post = |n| {
            let headers = format!("{headers}X-Own: {n}\r\nIdempotency-Key: {n}\r\n");
            client.post(&format!("/maps/g?own={n}"), &headers, body(n)).unwrap()
        };
        Vec::from_iter((caller * EACH..(caller + 1) * EACH).map(post))
    };
    std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..CALLERS).map(|caller| scope.spawn(move || call(caller))));
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    })
}

/// The payload of each logged message, by its id.
fn logged_payloads(site: &Site) -> HashMap<String, Value> {
    site.log("t").into_iter().map(|entry| (entry["id"].to_string(), entry["payload"].clone())).collect()
}

/// Messages that are mapped together get consecutive ids, and a request's own always start a new series.
#[track_caller]
fn assert_some_were_grouped(answers: &[Message]) {
    let is_later =
        |answer: &Message| answer.json()["first_id"].as_str().is_some_and(|id| !id.ends_with("000000"));
    assert!(answers.iter().any(is_later));
}

#[test]
fn each_caller_hears_of_its_own_events_and_a_bad_one_costs_no_other() {
    let steps = "payload: {custom: [{plugin: g.js, transform: label}, {plugin: g.js, transform: mark}]}";
    let (site, _faults) = site_with(steps);
    let node = site.start();
    let body = |n: u64| match n % 50 {
        7 => order(n, "bad"),
        _ => order(n, "skip").repeat(n as usize % 3) + &order(n, "good"),
    };
    let answers = post_together(&node, "", body);
    assert_some_were_grouped(&answers);
    let payloads = logged_payloads(&site);
    for (n, answer) in (0..).zip(&answers) {
        if n % 50 == 7 {
            assert_eq!(answer.status(), 422);
            assert_has(answer.text(), &["line 1", &format!("{n} is bad")]);
            continue;
        }
        let answer = answer.json();
        assert_eq!(
            (answer["accepted"].as_u64(), answer["filtered"].as_u64().unwrap_or(0)),
            (Some(n % 3 + 1), n % 3)
        );
        assert_eq!(payloads[&answer["first_id"].to_string()], format!("{n},{n},{n},{n}"));
    }
    assert_eq!(site.status()["maps"]["g"]["failed"], 10);

    drop(node);
    let again = post_together(&site.start(), "", body);
    for (first, again) in answers.iter().zip(again).filter(|(first, _)| first.status() == 202) {
        assert_eq!(
            (&again.json()["duplicate"], &again.json()["first_id"]),
            (&true.into(), &first.json()["first_id"])
        );
    }
    assert_eq!(site.transport()["ledger"]["accepted"], CALLERS * EACH - 10);
}

#[test]
fn each_callers_bytes_are_decoded_apart_and_kept_as_their_own_original() {
    let (site, _faults) = site_with("decoder: {plugin: g.js, transform: decode}, payload: {ascii: }");
    let node = site.start();
    let answers = post_together(&node, "", |n| if n % 5 == 0 { "-".into() } else { format!("frame {n}") });
    assert_some_were_grouped(&answers);
    let payloads = logged_payloads(&site);
    for (n, answer) in (0..).zip(answers.iter().map(Message::json)) {
        match n % 5 {
            0 => assert_eq!((&answer["accepted"], &answer["filtered"]), (&0.into(), &1.into())),
            _ => assert_eq!(payloads[&answer["first_id"].to_string()], format!("{n},decoded")),
        }
    }
}

#[test]
fn a_replay_reads_each_callers_own_original() {
    let (site, faults) = site_with("payload: {ascii: }");
    let node = site.start();
    let answers = post_together(&node, "Content-Type: text/csv\r\n", |n| {
        format!("n,text,more\n{n},a,{n}\n{n},b,{n}\n")
    });
    assert_some_were_grouped(&answers);
    faults.off("slow-sync");
    site.write("more.yaml", site.read("more.yaml").replace("text: string", "text: string, more: int64"));
    site.ok("reload");
    site.ok("log replay t --yes");
    site.wait_until("/ledger/delivered", 4 * CALLERS * EACH);
    let mut replayed = Vec::from_iter(site.read("out").lines().skip(2 * answers.len()).map(String::from));
    let mut expected =
        Vec::from_iter((0..CALLERS * EACH).flat_map(|n| [format!("{n},a,{n}"), format!("{n},b,{n}")]));
    replayed.sort();
    expected.sort();
    assert_eq!(replayed, expected);
}

#[test]
fn an_event_that_hangs_its_plugin_lets_the_others_go_on_without_it() {
    let (site, _faults) = site_with("payload: {custom: {plugin: g.js, transform: label, timeout: 10m}}");
    let node = site.start();
    let mut stuck = node.client();
    let answers = std::thread::scope(|scope| {
        let others = scope.spawn(|| post_together(&node, "", |n| order(n, "good")));
        eventually("the others are under way", || site.read("out").lines().count() > 50);
        let hang = order(0, "hang");
        let request = format!("POST /maps/g HTTP/1.1\r\nContent-Length: {}\r\n\r\n{hang}", hang.len());
        std::io::Write::write_all(stuck.0.get_mut(), request.as_bytes()).unwrap();
        others.join().unwrap()
    });
    assert!(answers.iter().all(|answer| answer.status() == 202));
    site.wait_until("/ledger/delivered", CALLERS * EACH);
}

#[test]
fn a_script_that_hides_its_call_for_metadata_gets_an_error_and_not_a_null() {
    let (site, _faults) = site_with("payload: {custom: g.js}");
    site.stage_script(
        "g.js",
        r#"export const own = (_, context) => `${context["meta" + "data"]("http.path")}`;"#,
    );
    let answer = site.start().post("/maps/g", order(1, "a"));
    assert_eq!(answer.status(), 500);
    assert_has(answer.text(), &["write `context.metadata` in full"]);
}
