//! `backout.suspect_after`, which tells a message that breaks a server from a server that is broken.

use crate::support::*;

const QUICK: &str = "backout: {suspect_after: 100ms}, timeouts: {execution: 100ms}";

/// Answers as a server does that fails in one of three ways.
fn fail(how: &'static str) -> &'static str {
    if how != "hang" {
        return how;
    }
    loop {
        std::thread::park();
    }
}

#[test]
fn a_message_that_always_draws_a_500_a_reset_or_a_hang_is_moved_aside() {
    for (how, body) in
        [("500 Error", "single"), ("500 Error", "lines"), ("close", "lines"), ("hang", "single")]
    {
        let sink = Sink::answering(
            move |request| if numbers(request.text()).contains(&7) { fail(how) } else { "200 OK" },
        );
        let site = Site::new(&format!("{}, {QUICK}", sink.to(body)));
        let node = site.start();
        node.accept(0..20);
        site.wait_until("/depth", 0);
        assert_eq!(site.take_numbers("DEAD.LETTER"), [7], "{how}");
        let mut arrived = sink.numbers();
        // A slow machine can time a good request out, which repeats it.
        arrived.dedup();
        assert_eq!(arrived, Vec::from_iter((0..20).filter(|n| *n != 7)), "{how}");
    }
}

#[test]
fn an_outage_of_any_length_is_blamed_on_no_message() {
    for how in ["500 Error", "close"] {
        let sink = Sink::answering(move |_| how);
        let site = Site::new(&format!("{}, {QUICK}", sink.to("single")));
        let node = site.start();
        node.accept(0..30);
        eventually("the last has been probed", || {
            sink.requests().iter().any(|request| request.text() == "29,event")
        });
        sink.answer(|_| "200 OK");
        let ledger = site.wait_until("/depth", 0)["ledger"].take();
        assert_eq!([&ledger["delivered"], &ledger["dead_lettered"]], [30, 0], "{how}");
    }
}

#[test]
fn nothing_passes_a_failing_message_under_hold() {
    let sink = Sink::answering(|request| if request.text() == "0,event" { "500 Error" } else { "200 OK" });
    let site = Site::new(&format!("{}, {QUICK}, on_refused: hold", sink.to("single")));
    let node = site.start();
    node.accept(0..5);
    eventually("it has failed for long", || sink.requests().len() > 30);
    assert_eq!(sink.numbers(), [0; 0]);
}
