//! A transport that is renamed while it has a batch in doubt.

use std::sync::Arc;

use towline_store::{Layout, OsDisk, Store, SystemClock, Transaction};

use crate::support::mq::{Fault, Manager, Verb};
use crate::support::*;

const NO_RETRY: &str = "retry: {short_count: 0, long_count: 0}, mapping_log: {}";

/// Renames `t` to `u`, when message 1 is in doubt and message 2 waits. `outcome` says truly what became of 1.
fn rename_and_move(site: &Site, outcome: &str) {
    site.edit("  t: {", "  u: {");
    site.edit("transport: t,", "transport: u,");
    site.ok("reload");
    let said = site.fails(1, "queue retry t --to u");
    assert_has(&said, &["0 were retried", "1 message(s) were in doubt", "batch 2-", "transport resolve t"]);
    assert_eq!(site.ledger("t")["queued"], 2);
    assert_has(&site.ok(&format!("transport resolve t {outcome}")), &["1 message in doubt"]);
    site.ok("queue retry t --to u");
    eventually("the backlog has gone", || site.status()["transports"]["u"]["depth"] == 0);
    assert!(site.status()["queues"]["t"].is_null());
    assert_has(&site.fails(2, "transport resolve t --commit"), &["no transport"]);
}

/// Cuts the link while message 1 has no answer, and keeps the transport from asking what became of it.
fn cut_and_suspend(site: &Site, node: &Node, relay: &Relay) {
    site.ok("transport suspend t");
    relay.cut();
    relay.flow();
    site.wait_until("/in_doubt", 1);
    node.accept(2..3);
}

#[test]
fn a_channels_backlog_moves_in_order_once_its_doubt_is_resolved() {
    for (way, arrived, outcome) in [(Direction::Out, 1, "--backout"), (Direction::Back, 2, "--commit")] {
        let address = free_address();
        let hub = Site::hub(address, "", "Q: {local: {}}");
        let _hub = hub.start();
        let relay = Relay::to(address).unwrap();
        let site = Site::new(&format!("{}, {NO_RETRY}", to_hub(relay.address, "")));
        let node = site.start();
        node.accept(0..1);
        site.wait_until("/ledger/delivered", 1);
        let written = relay.bytes(Direction::Out);
        relay.stall(way);
        node.accept(1..2);
        eventually("it is on its way", || {
            relay.bytes(Direction::Out) > written && hub.ledger("Q")["queued"] == arrived
        });
        cut_and_suspend(&site, &node, &relay);
        rename_and_move(&site, outcome);
        assert_eq!(hub.take_numbers("Q"), all(0..3));
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_databases_backlog_moves_in_order_once_its_doubt_is_resolved() {
    let server = Server::up("postgres");
    // The commit of message 1 waits until `go` has a row.
    server.sql(
        "CREATE TABLE results (place serial, n bigint, text text); CREATE TABLE go ();
         CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN WHILE new.n = 1 AND NOT EXISTS (TABLE go) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN new; END $$;
         CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON results INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()",
    );
    let relay = Relay::to(server.address).unwrap();
    let login = server.login().replace(&server.address.port().to_string(), &relay.address.port().to_string());
    let site =
        Site::new(&format!("to: {{postgres: {{{login}, database: postgres, table: results}}}}, {NO_RETRY}"));
    site.edit("ascii: {}", "pairs: {}");
    let node = site.start();
    node.accept(0..1);
    site.wait_until("/ledger/delivered", 1);
    node.accept(1..2);
    let committing = "SELECT count(*) FROM pg_stat_activity WHERE query = 'COMMIT' AND state = 'active'";
    eventually("it is committing", || server.sql(committing) == "1\n");
    cut_and_suspend(&site, &node, &relay);
    server.sql("INSERT INTO go DEFAULT VALUES");
    eventually("the record has batch 2", || server.sql("SELECT batch FROM towline_batches") == "2\n");
    rename_and_move(&site, "--commit");
    assert_eq!(server.sql("SELECT n FROM results ORDER BY place"), "0\n1\n2\n");
}

/// A site whose message 1 is in doubt at a queue manager, with message 2 behind it.
fn in_doubt_at(manager: &Manager, fault: Fault) -> (Site, Node) {
    let site = Site::with_mq(&format!("{}, {NO_RETRY}", manager.to("state_queue: STATE")));
    site.send(0..1);
    manager.inject_once(Verb::Commit, fault);
    let node = site.start();
    node.accept(1..2);
    assert_eq!(site.wait_until("/state", "stopped")["in_doubt"], 1);
    node.accept(2..3);
    (site, node)
}

#[test]
fn a_state_queues_backlog_moves_in_order_once_its_doubt_is_resolved() {
    for (fault, outcome) in [(Fault::CutAfter, "--commit"), (Fault::CutBefore, "--backout")] {
        let manager = Manager::up();
        let (site, _node) = in_doubt_at(&manager, fault);
        rename_and_move(&site, outcome);
        assert_eq!(manager.numbers(), all(0..3));
    }
}

#[test]
fn a_damaged_record_of_batches_stops_the_transport_until_it_is_resolved() {
    let manager = Manager::up();
    let (site, node) = in_doubt_at(&manager, Fault::CutAfter);
    node.stop();
    let disk = Arc::new(OsDisk::open(&site.path("data/queue")).unwrap());
    let store = Store::open(disk, Arc::new(SystemClock), Layout::default(), Box::new(|_| {})).unwrap();
    let mut change = Transaction::default();
    change.set("transport/t/books", Some(vec![0xff]));
    store.commit_later(change);
    store.close();
    drop(store);

    let _node = site.start();
    let status = site.wait_until("/state", "stopped");
    assert_has(status["last_error"]["message"].as_str().unwrap(), &["is damaged", "transport resolve"]);
    assert_eq!((&status["in_doubt"], manager.numbers()), (&1.into(), all(0..2)));
    site.ok("transport resolve t --commit");
    site.wait_until("/ledger/delivered", 3);
    assert_eq!(manager.numbers(), all(0..3));
}
