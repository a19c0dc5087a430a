//! Control, status, and the data directory.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn a_stopped_or_suspended_transport_accepts_and_stays_so_across_restarts() {
    for (hold, state, release) in [("stop", "stopped", "start"), ("suspend", "suspended", "resume")] {
        let sink = Sink::up();
        let site = Site::new(&sink.to("lines"));
        let node = site.start();
        node.accept(0..1);
        site.wait_until("/ledger/delivered", 1);
        assert_has(&site.ok(&format!("transport {hold} t")), &[state]);
        eventually("it has disconnected", || sink.connections() == (1, 1));
        node.accept(1..2);
        drop(node);

        assert_has(&site.send(2..3), &["2 queued", state]);
        let _node = site.start();
        assert_has(
            &site.ok("status"),
            &[
                &format!("transport t: {state}, storing and forwarding"),
                "3 accepted = 1 delivered + 2 queued",
            ],
        );
        site.ok(&format!("transport {release} t"));
        assert_eq!(sink.wait_for(3), [0, 1, 2]);
    }
}

#[test]
fn an_operators_start_outlasts_initial_state_and_looking_delivers_nothing() {
    let sink = Sink::up();
    let site = Site::new(&format!("{}, initial_state: stopped", sink.to("lines")));
    assert_has(&site.send(0..1), &["1 queued", "it is stopped"]);
    site.ok("transport start t");
    assert_eq!(
        (&site.status()["running"], &site.transport()["depth"], sink.connections()),
        (&false.into(), &1.into(), (0, 0))
    );
    let _node = site.start();
    assert_eq!(sink.wait_for(1), [0]);
    assert_has(&site.fails(2, "transport stop u"), &["there is no transport `u`"]);
}

#[test]
fn one_node_has_a_data_directory_however_deep_it_lies() {
    let site = Site::empty();
    site.configure(&Sink::up().to("lines"), &format!("node: {{data_dir: {}}}", "deep/".repeat(40)));
    let node = site.start();
    assert_has(&site.fails(1, "run"), &["another node is already running"]);
    node.accept(0..1);
    assert_eq!(site.status()["running"], true);
}

#[test]
fn a_port_in_use_is_named() {
    let site = Site::new(&Sink::up().to("lines"));
    let taken = Sink::up().address.to_string();
    site.edit("127.0.0.1:0", &taken);
    assert_has(&site.fails(1, "run"), &["listener intake", &taken, "in use"]);
}

#[test]
fn the_backlog_of_a_renamed_transport_is_kept_and_reported() {
    let sink = Sink::down();
    let site = Site::new(&sink.to("lines"));
    site.send(0..4);
    site.edit("  t: ", "  renamed: ");
    site.edit("transport: t", "transport: renamed");
    site.start().stop();
    assert_has(&site.read("stderr"), &["4 messages are kept for t"]);
    assert_has(&site.ok("status"), &["queue t: kept, but no longer in the configuration"]);
    site.configure(&sink.to("lines"), "");
    sink.start(None);
    site.send(4..5);
    assert_eq!(sink.numbers(), all(0..5));
}

#[test]
fn data_and_logs_are_readable_by_their_owner_alone() {
    let site = Site::new(&format!(
        "{}, mapping_log: {{size: 1KB, copy_rolled_to_staging: true}}",
        Sink::up().to("lines")
    ));
    let node = site.start();
    node.accept(0..20);
    eventually("a log is copied", || site.path("staging/t_000001.log").exists());
    for folder in ["data", "data/queue", "data/logs", "data/logs/mapping", "staging"] {
        let modes: Vec<u32> = site
            .files(folder)
            .iter()
            .filter_map(|file| file.metadata().ok())
            .map(|file| file.permissions().mode())
            .collect();
        assert!(!modes.is_empty() && modes.iter().all(|mode| mode & 0o077 == 0), "{folder}");
    }
}
