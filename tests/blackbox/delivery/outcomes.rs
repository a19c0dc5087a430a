//! The engine's outcomes, through a real node.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex, mpsc};

use crate::support::*;

fn refusing(bad: &'static [u64]) -> Sink {
    Sink::answering(|request| {
        if numbers(request.text()).iter().any(|n| bad.contains(n)) { "422 Bad" } else { "200 OK" }
    })
}

#[test]
fn a_backlog_waits_out_an_outage_and_arrives_in_order() {
    let sink = Sink::down();
    let site = Site::new(&sink.to("lines"));
    let node = site.start();
    (0..10).for_each(|round| node.accept(round * 100..round * 100 + 100));
    let status = site.wait_until("/state", "retrying");
    assert_eq!((&status["storing_and_forwarding"], &status["depth"]), (&true.into(), &1000.into()));
    assert_has(status["last_error"]["message"].as_str().unwrap(), &["refused", "nothing listens"]);
    assert!(status["oldest_age_seconds"].is_f64() && status["short_retries_left"].as_u64() < Some(60));

    sink.start(None);
    assert_eq!(sink.wait_for(1000), all(0..1000));
    site.wait_until("/ledger/delivered", 1000);
    site.wait_until("/messages_sent", 1000);
    let status = site.wait_until("/storing_and_forwarding", false);
    assert_eq!(status["state"], "running");
    assert_eq!(
        [&status["messages_sent"], &status["short_retries_left"], &status["bytes_sent"]],
        [1000, 60, 8890]
    );
    assert!(status["last_sent_at"].is_string() && status["started_at"].is_string());
    assert_has(&site.read("data/logs/exceptions.log"), &["nothing listens", "is delivering again"]);
}

#[test]
fn thirty_spells_of_back_pressure_count_nothing_against_any_message() {
    let calls = AtomicUsize::new(0);
    let answers = ["503 Busy", "429 Slow down", "500 Oops", "408 Late", "200 OK"];
    let sink = Sink::answering(move |_| answers[calls.fetch_add(1, Ordering::Relaxed) % 5]);
    let site = Site::new(&format!(
        "{}, retry: {{message_interval: 1ms, short_count: 0, long_count: 0}}",
        sink.to("single")
    ));
    let node = site.start();
    node.accept(0..30);
    assert_eq!(sink.wait_for(30), all(0..30));
}

#[test]
fn a_refused_message_is_dead_lettered_alone_after_three_tries() {
    let sink = refusing(&[37, 99]);
    let site = Site::new(&format!("{}, mapping_log: {{}}", sink.to("lines")));
    assert_has(&site.send(0..100), &["98 delivered", "2 dead-lettered", "422"]);
    assert_eq!(sink.numbers(), [all(0..37), all(38..99)].concat());
    assert_eq!(sink.requests().iter().filter(|request| request.text() == "37,event\n").count(), 3);

    site.write("data/queue/notes.txt", "mine");
    site.start().stop();
    assert_eq!(site.status()["queues"]["DEAD.LETTER"]["depth"], 2);
    assert_eq!(site.read("data/queue/notes.txt"), "mine");
    let dead = site.log("--status dead_lettered");
    assert_eq!([&dead[0]["payload"], &dead[1]["payload"]], ["37,event", "99,event"]);
}

#[test]
fn the_backout_count_survives_a_restart() {
    let refusals = AtomicUsize::new(0);
    let sink =
        Sink::answering(
            move |_| if refusals.fetch_add(1, Ordering::Relaxed) < 2 { "400 Bad" } else { "503 Busy" },
        );
    let site = Site::new(&sink.to("single"));
    let node = site.start();
    node.accept(0..1);
    site.wait_until("/state", "paused");
    drop(node);

    let sink = refusing(&[0]);
    site.configure(&sink.to("single"), "");
    let _node = site.start();
    site.wait_until("/ledger/dead_lettered", 1);
    assert_eq!(sink.requests().len(), 1);
}

#[test]
fn a_refused_message_tries_the_backout_queue_then_the_dead_letter_queue_then_stops_the_transport() {
    let sink = refusing(&[1, 3, 5]);
    let site = Site::empty();
    let queues = "queues: {POISON: {local: {max_depth: 1}}, DEAD.LETTER: {local: {max_depth: 1}}}";
    site.configure(&format!("{}, backout: {{queue: POISON}}", sink.to("single")), queues);
    let node = site.start();
    node.accept(0..7);
    let transport = site.wait_until("/state", "stopped");
    assert_has(transport["last_error"]["message"].as_str().unwrap(), &["cannot be moved aside", "422"]);
    assert_eq!((sink.numbers(), &transport["depth"]), (vec![0, 2, 4], &2.into()));
    let queues = &site.status()["queues"];
    assert_eq!([&queues["POISON"]["depth"], &queues["DEAD.LETTER"]["depth"]], [1, 1]);

    sink.answer(|_| "200 OK");
    site.ok("transport start t");
    assert_eq!(sink.wait_for(5), [0, 2, 4, 5, 6]);
}

#[test]
fn an_outage_is_never_blamed_on_a_message() {
    for (answer, hint) in
        [("401 No", "login"), ("404 No", "path"), ("302 Found", "redirects"), ("400 Bad", "ten messages")]
    {
        let sink = Sink::answering(move |_| answer);
        let site = Site::new(&sink.to("lines"));
        let node = site.start();
        node.accept(0..12);
        eventually("it holds", || {
            let transport = site.transport();
            transport["state"] == "retrying" && transport["last_error"]["kind"] == "misconfigured"
        });
        site.ok("transport stop t");
        assert_has(site.wait_until("/state", "stopped")["last_error"]["message"].as_str().unwrap(), &[hint]);
        sink.answer(|_| "200 OK");
        site.ok("transport start t");
        assert_eq!(sink.wait_for(12), all(0..12));
    }
}

#[test]
fn on_refused_hold_sends_nothing_past_a_refused_message() {
    let sink = refusing(&[3]);
    let site = Site::new(&format!("{}, on_refused: hold", sink.to("lines")));
    assert_has(&site.send(0..9), &["3 delivered", "6 queued"]);
    sink.answer(|_| "200 OK");
    site.send(9..10);
    assert_eq!(sink.numbers(), all(0..10));
}

#[test]
fn a_hung_destination_times_out_and_the_next_in_the_list_takes_over() {
    let (down, hung, good) = (free_address(), free_address(), Sink::up());
    serve(hung, None, |mut stream| _ = std::io::copy(&mut stream, &mut std::io::sink()));
    let list =
        [down, hung, good.address].map(|address| format!("{}({})", address.ip(), address.port())).join(",");
    let site = Site::new(&format!(
        "to: {{http: {{url: 'http://mes/in', connections: '{list}'}}}}, timeouts: {{execution: 1s}}"
    ));
    let node = site.start();
    node.accept(0..3);
    let status = site.wait_until("/ledger/delivered", 3);
    assert_eq!(status["address"], format!("http://{}/in", good.address));
    assert_eq!(status["last_error"]["kind"], "in_doubt");
}

#[test]
fn a_handshake_that_never_ends_meets_the_connection_timeout() {
    let silent = free_address();
    serve(silent, None, |mut stream| _ = std::io::copy(&mut stream, &mut std::io::sink()));
    let site =
        Site::new(&format!("to: {{http: {{url: 'https://{silent}/'}}}}, timeouts: {{connection: 300ms}}"));
    assert_has(&site.send(0..1), &["1 queued", "no connection within 300ms"]);
    assert_has(&site.fails(1, "validate"), &["FAILED tls"]);
}

#[test]
fn when_the_retries_run_out_the_transport_stops_and_keeps_its_messages() {
    let sink = Sink::down();
    let site = Site::new(&format!("{}, retry: {{short_count: 2, long_count: 1}}", sink.to("lines")));
    let node = site.start();
    node.accept(0..2);
    assert_has(
        site.wait_until("/state", "stopped")["last_error"]["message"].as_str().unwrap(),
        &["no retries are left"],
    );
    node.accept(2..3);
    sink.start(None);
    site.ok("transport start t");
    assert_eq!(sink.wait_for(3), all(0..3));
}

#[test]
fn load_at_init_connects_at_once_and_inactivity_disconnects() {
    let sink = Sink::up();
    let site = Site::new(&sink.to("single"));
    let lazy = site.start();
    assert_eq!((&site.transport()["state"], sink.connections()), (&"inactive".into(), (0, 0)));
    lazy.stop();

    site.configure(
        &format!("{}, load_at_init: true, timeouts: {{inactivity: 100ms}}", sink.to("single")),
        "",
    );
    let node = site.start();
    eventually("it has connected and disconnected", || sink.connections() == (1, 1));
    site.wait_until("/state", "inactive");
    node.accept(0..1);
    assert_eq!(sink.wait_for(1), [0]);
}

#[test]
fn batches_are_bounded_by_count_and_by_bytes() {
    for (limit, largest) in [("max_messages: 7", 7), ("max_bytes: 40", 5)] {
        let sink = Sink::up();
        Site::new(&format!("{}, batch: {{{limit}}}", sink.to("lines"))).send(10..60);
        assert_eq!(sink.requests().iter().map(|request| request.text().lines().count()).max(), Some(largest));
        assert_eq!(sink.numbers(), all(10..60));
    }
}

#[test]
fn concurrency_puts_several_batches_in_flight() {
    let together = Barrier::new(4);
    let sink = Sink::answering(move |_| {
        together.wait();
        "200 OK"
    });
    Site::new(&format!("{}, concurrency: 4, timeouts: {{execution: 60s}}", sink.to("single"))).send(0..40);
    let mut arrived = sink.numbers();
    arrived.sort_unstable();
    assert_eq!((arrived, sink.connections().0), (all(0..40), 4));
}

#[test]
fn live_messages_pass_the_backlog_only_with_process_queue_first_off() {
    for queue_first in [true, false] {
        let (release, released) = mpsc::channel::<()>();
        let released = Arc::new(Mutex::new(released));
        let sink = Sink::down();
        sink.answer(move |request| {
            if request.text().starts_with("5,") {
                _ = released.lock().unwrap().recv();
            }
            "200 OK"
        });
        let settings = format!(
            "store_and_forward: {{process_queue_first: {queue_first}}}, timeouts: {{execution: 60s}}"
        );
        let site = Site::new(&format!("{}, {settings}", sink.to("single")));
        let node = site.start();
        node.accept(0..50);
        site.wait_until("/state", "retrying");
        sink.start(None);
        sink.wait_for(5);
        node.accept(50..51);
        drop(release);
        let mut arrived = sink.wait_for(51);
        let place = arrived.iter().position(|n| *n == 50).unwrap();
        assert!(if queue_first { place == 50 } else { place < 9 }, "{arrived:?}");
        arrived.remove(place);
        assert_eq!(arrived, all(0..50));
    }
}

#[test]
fn with_store_and_forward_off_the_caller_hears_the_outcome_and_nothing_is_sent_later() {
    let sink = Sink::down();
    let site = Site::new(&format!(
        "{}, store_and_forward: {{enabled: false}}, mapping_log: {{}}",
        sink.to("single")
    ));
    let node = site.start();
    let down = node.post("/maps/m", events(0..2));
    assert_eq!((down.status(), down.header("retry-after")), (503, Some("1")));

    sink.answer(|request| if request.text().starts_with("5,") { "400 Bad" } else { "200 OK" });
    sink.start(None);
    assert_eq!((node.post("/maps/m", events(2..4)).status(), sink.numbers()), (200, all(2..4)));
    let refused = node.post("/maps/m", events(4..7));
    assert_eq!(refused.status(), 422);
    assert_has(refused.text(), &["delivered 1 of 3"]);
    site.ok("transport suspend t");
    assert_eq!(node.post("/maps/m", events(7..8)).status(), 503);

    let ledger = &site.transport()["ledger"];
    assert_eq!([&ledger["accepted"], &ledger["delivered"], &ledger["refused"]], [3, 3, 5]);
    assert_eq!((sink.numbers(), site.log("--status withdrawn").len()), (all(2..5), 5));
}

#[test]
fn refusals_in_a_row_are_counted_across_restarts() {
    let site = Site::new(&Sink::answering(|_| "400 Bad").to("single"));
    (0..4).for_each(|round| _ = site.send(round * 5..round * 5 + 5));
    let ledger = &site.transport()["ledger"];
    assert_eq!([&ledger["dead_lettered"], &ledger["queued"]], [5, 15]);
}

#[test]
fn with_store_and_forward_off_a_keyed_retry_sends_only_what_did_not_arrive() {
    let sink =
        Sink::answering(|request| if request.text().starts_with("2,") { "503 Busy" } else { "200 OK" });
    let site = Site::new(&format!("{}, store_and_forward: {{enabled: false}}", sink.to("single")));
    let post =
        || site.start().client().post("/maps/m", "Idempotency-Key: a\r\n", events(0..4)).unwrap().status();
    assert_eq!(post(), 503);
    sink.answer(|_| "200 OK");
    assert_eq!((post(), post(), sink.numbers()), (200, 200, all(0..4)));
}

#[test]
fn good_messages_flow_past_a_long_burst_of_refused_ones_without_waiting_for_a_retry() {
    for body in ["single", "lines"] {
        let sink =
            Sink::answering(|request| if numbers(request.text())[0] < 300 { "422 Bad" } else { "200 OK" });
        let site = Site::new(&format!("{}, retry: {{long_interval: 1h}}", sink.to(body)));
        assert_has(&site.send(0..400), &["100 delivered", "300 dead-lettered"]);
        assert_eq!(sink.numbers(), all(300..400));
    }
}

#[test]
fn a_new_good_message_ends_a_hold_on_refused_ones_however_long_the_wait_has_grown() {
    let sink = Sink::answering(|request| if numbers(request.text())[0] < 20 { "422 Bad" } else { "200 OK" });
    let site =
        Site::new(&format!("{}, retry: {{short_interval: 1ms, long_interval: 1h}}", sink.to("single")));
    let node = site.start();
    node.accept(0..20);
    assert_eq!(site.wait_until("/state", "retrying")["is_failing"], true);
    // Each round doubles the wait, so that only an arrival can start the last ones.
    for _ in 0..25 {
        let tried = sink.requests().len();
        node.accept(0..1);
        eventually("it has been tried", || sink.requests().len() >= tried + 2);
    }
    assert_eq!(site.transport()["ledger"]["dead_lettered"], 0);
    node.accept(20..21);
    let status = site.wait_until("/depth", 0);
    assert_eq!((sink.numbers(), &status["is_failing"]), (vec![20], &false.into()));
}

#[test]
fn a_connection_that_stays_busy_is_made_anew() {
    let sink = Sink::up();
    let counter = sink.clone();
    sink.answer(move |_| if counter.connections().0 == 1 { "503 Busy" } else { "200 OK" });
    let site = Site::new(&format!("{}, retry: {{short_count: 0, long_count: 0}}", sink.to("single")));
    let node = site.start();
    node.accept(0..1);
    assert_eq!((sink.wait_for(1), sink.requests().len()), (vec![0], 4));
}

#[test]
fn a_gateways_timeout_halves_the_batch() {
    for status in ["504 Too slow", "408 Too slow"] {
        let sink = Sink::answering(
            move |request| if numbers(request.text()).len() > 10 { status } else { "200 OK" },
        );
        let site = Site::new(&sink.to("lines"));
        let node = site.start();
        node.accept(0..100);
        assert_eq!(sink.wait_for(100), all(0..100));
    }
}

#[test]
fn a_longer_timeout_outlasts_a_quick_answer() {
    let calls = AtomicUsize::new(0);
    let sink = Sink::answering(move |_| {
        while calls.fetch_add(1, Ordering::Relaxed).is_multiple_of(3) {
            std::thread::park();
        }
        "200 OK"
    });
    let site = Site::new(&format!("{}, timeouts: {{execution: 700ms}}", sink.to("single")));
    let node = site.start();
    node.accept(0..3);
    site.wait_until("/ledger/delivered", 3);
    assert_has(&site.read("data/logs/exceptions.log"), &["within 700ms", "within 1.4s"]);
}
