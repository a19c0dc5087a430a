//! What was accepted arrives, whatever happens to the process, the disk or the clock.

use std::collections::HashSet;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::support::*;

/// Posts batches of ten until the node goes, and gives the first number of each that was accepted.
fn post_until_killed(mut client: Client, first: u64, progress: &AtomicU64) -> Vec<u64> {
    let batches = (first..).step_by(10).take(2000);
    let accepted = batches.take_while(|n| {
        client.post("/maps/m", "", events(*n..n + 10)).is_ok_and(|answer| answer.status() == 202)
    });
    accepted.inspect(|_| _ = progress.fetch_add(1, Ordering::Relaxed)).collect()
}

#[test]
fn killed_again_and_again_under_load_it_delivers_every_accepted_event_in_order() {
    const CALLERS: u64 = 4;
    const APART: u64 = 1_000_000;
    let (sink, mut rng) = (Sink::up(), fastrand::Rng::with_seed(7));
    let site = Site::new(&sink.to("lines"));
    let mut accepted = Vec::new();
    for round in 0..16 {
        sink.answer(move |_| if round % 4 == 1 { "503 Busy" } else { "200 OK" });
        let (node, progress) = (site.start(), &AtomicU64::new(0));
        std::thread::scope(|scope| {
            let call = |caller| {
                let client = node.client();
                scope.spawn(move || post_until_killed(client, caller * APART + round * 20_000, progress))
            };
            let callers: Vec<_> = (0..CALLERS).map(call).collect();
            let kill_at = rng.u64(1..500);
            eventually("the load is on", || progress.load(Ordering::Relaxed) >= kill_at);
            if round % 5 == 4 {
                node.stop()
            } else {
                drop(node)
            }
            accepted.extend(callers.into_iter().flat_map(|caller| caller.join().unwrap()));
        });
    }
    let _node = site.start();
    let ledger = &site.wait_until("/depth", 0)["ledger"];

    let (mut seen, mut firsts) = (HashSet::new(), sink.numbers());
    firsts.retain(|n| seen.insert(*n));
    assert!(accepted.iter().all(|first| (*first..first + 10).all(|n| seen.contains(&n))));
    assert!((0..CALLERS).all(|caller| firsts.iter().filter(|n| *n / APART == caller).is_sorted()));
    assert!(
        firsts.chunks(10).all(|request| request == all(request[0]..request[0] + 10)),
        "a request was split"
    );
    assert_eq!([&ledger["accepted"], &ledger["delivered"]], [firsts.len(); 2]);
}

#[test]
fn nothing_is_accepted_before_its_sync_and_waiting_callers_share_one() {
    let mut site = Site::new(&Sink::down().to("lines"));
    let faults = Faults::install(&mut site);
    let node = site.start();
    node.accept(0..1);
    let before = faults.syncs();
    faults.on("hold-sync");
    let mut clients: Vec<Client> = (0..64).map(|_| node.client()).collect();
    for (n, client) in (1..).zip(&mut clients) {
        client.begin("/maps/m", "", events(n..n + 1).as_bytes()).unwrap();
    }
    // The report comes although the disk hangs, and takes long enough for any early answer to show.
    assert_eq!(site.transport()["ledger"]["accepted"], 1);
    assert!(!clients.iter_mut().any(Client::has_answer));
    faults.off("hold-sync");
    assert!(clients.iter_mut().all(|client| client.answer().unwrap().status() == 202));
    assert!(faults.syncs() - before <= 8, "{} syncs", faults.syncs() - before);
}

#[test]
fn a_failed_sync_acknowledges_nothing_and_the_node_recovers() {
    let sink = Sink::down();
    let mut site = Site::new(&sink.to("lines"));
    let faults = Faults::install(&mut site);
    let node = site.start();
    node.accept(0..5);
    faults.on("fail-sync");
    for _ in 0..3 {
        let answer = node.post("/maps/m", events(100..105));
        assert_eq!((answer.status(), answer.header("retry-after")), (503, Some("1")));
    }
    faults.off("fail-sync");
    node.accept(5..10);
    drop(node);
    sink.start(None);
    site.send(10..11);
    assert_eq!(sink.numbers(), all(0..11));
}

#[test]
fn a_full_disk_refuses_new_events_drains_after_a_restart_and_resumes_unaided() {
    let sink = Sink::down();
    let mut site = Site::new(&sink.to("lines"));
    let faults = Faults::install(&mut site);
    let node = site.start();
    node.accept(0..1);
    faults.on("disk-full");
    let large = |n: u64| format!("{{\"n\":{n},\"text\":\"{}\"}}", "x".repeat(300_000));
    let full_at = (1..200).find(|n| node.post("/maps/m", large(*n)).status() != 202).unwrap();
    drop(node);

    let node = site.start();
    let answer = node.post("/maps/m", large(full_at));
    assert_eq!((answer.status(), answer.header("retry-after")), (503, Some("1")));
    assert_has(answer.text(), &["disk", "full"]);
    sink.start(None);
    assert_eq!(sink.wait_for(full_at as usize), all(0..full_at));
    eventually("intake resumes", || node.post("/maps/m", large(full_at)).status() == 202);
    assert_eq!(sink.wait_for(full_at as usize + 1), all(0..full_at + 1));
}

#[test]
fn a_flipped_bit_and_an_emptied_checkpoint_cost_one_message_and_say_so() {
    let sink = Sink::down();
    let site = Site::new(&sink.to("lines"));
    site.start().accept(0..1000);
    site.start().stop();
    let segment = site.segments().remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(9).position(|bytes| bytes == b"500,event").unwrap();
    bytes[at] ^= 1;
    fs::write(&segment, bytes).unwrap();
    site.write("data/queue/checkpoint", "");

    sink.start(None);
    let _node = site.start();
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["damaged"], 1);
    assert_eq!(sink.numbers(), [all(0..500), all(501..1000)].concat());
    assert_has(
        &site.read("data/logs/exceptions.log"),
        &["checkpoint is unusable", "is damaged", "a copy is kept in damaged-"],
    );
}

#[test]
fn sigterm_ends_a_node_whose_send_hangs_and_the_message_stays_queued() {
    let hung = Sink::hung();
    let site = Site::new(&format!("{}, timeouts: {{execution: 1h}}", hung.to("single")));
    let node = site.start();
    node.accept(0..1);
    eventually("it is being sent", || hung.requests().len() == 1);
    node.stop();

    let sink = Sink::up();
    site.configure(&sink.to("single"), "");
    site.send(1..2);
    assert_eq!(sink.numbers(), [0, 1]);
    assert_eq!(sink.requests()[0].header("idempotency-key"), hung.requests()[0].header("idempotency-key"));
}

#[test]
fn a_wall_clock_step_changes_neither_retries_nor_ages_even_across_a_restart() {
    let sink = Sink::answering(|_| "503 Busy");
    let mut site = Site::new(&format!("{}, store_and_forward: {{ttl: 12h}}", sink.to("lines")));
    let faults = Faults::install(&mut site);
    let node = site.start();
    node.accept(0..1);
    for step in ["day-ahead", "day-behind"] {
        faults.on(step);
        let attempts = sink.requests().len();
        eventually("the retries go on", || sink.requests().len() > attempts + 20);
        let status = site.transport();
        assert!(status["depth"] == 1 && status["oldest_age_seconds"].as_f64().unwrap() < 3600.0);
        faults.off(step);
    }
    node.stop();
    faults.on("day-ahead");
    let _node = site.start();
    assert_eq!(site.transport()["depth"], 1);
}

#[test]
fn a_start_with_a_dead_clock_expires_nothing_and_forgets_no_key() {
    let mut site = Site::new("to: {file: {path: out}}, initial_state: stopped, store_and_forward: {ttl: 7d}");
    let faults = Faults::install(&mut site);
    let post = |node: &Node, key: &str| {
        node.client().post("/maps/m", &format!("Idempotency-Key: {key}\r\n"), events(0..1)).unwrap().json()
    };
    post(&site.start(), "before");
    faults.on("year-1970");
    post(&site.start(), "during");
    faults.off("year-1970");
    let node = site.start();
    assert_eq!([&post(&node, "before")["duplicate"], &post(&node, "during")["duplicate"]], [true; 2]);
    assert_eq!(site.transport()["depth"], 2);
}

#[test]
fn time_that_really_passes_while_the_node_is_stopped_counts_against_the_ttl() {
    let site = Site::new("to: {file: {path: out}}, initial_state: stopped, store_and_forward: {ttl: 1s}");
    site.start().accept(0..1);
    site.wait_until("/ledger/expired", 1);
}

#[test]
fn a_cron_schedule_goes_on_when_the_clock_is_set_back() {
    let mut site = Site::new("to: {file: {path: out}}");
    site.extend(
        "listeners: {beat: {from: {schedule: {cron: '* * * * * *', map: m, event: {n: 1, text: a}}}}}",
    );
    let faults = Faults::install(&mut site);
    let _node = site.start();
    for step in ["day-ahead", "day-behind", "year-1970"] {
        faults.on(step);
        let beats = site.read("out").lines().count();
        eventually("it has fired twice more", || site.read("out").lines().count() >= beats + 2);
        faults.off(step);
    }
}
