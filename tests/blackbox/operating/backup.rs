//! `backup` and `restore`.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::support::*;

/// A site with the same files, and no data.
fn twin_of(site: &Site) -> Site {
    let twin = Site::empty();
    ["towline.yaml", "more.yaml"].iter().for_each(|name| twin.write(name, site.read(name)));
    twin
}

#[test]
fn a_backup_under_load_shows_one_moment() {
    let site = Site::empty();
    // The transport `busy` delivers all the while, so that the node reuses its files.
    site.configure(
        "to: {file: {path: out}}",
        "transports: {busy: {to: {file: {path: /dev/null}}}}\n\
         maps: {filler: {transport: busy, inputs: {text: string}, payload: {ascii: {}}}}",
    );
    site.edit("{m: {transport: t,", "{m: {transport: [t, busy],");
    let node = site.start();
    site.ok("transport suspend t");
    let (acknowledged, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let moments = std::thread::scope(|scope| {
        scope.spawn(|| {
            let filler = order(0, &"x".repeat(500_000));
            for n in (0..100_000).step_by(10).take_while(|_| !is_done.load(Relaxed)) {
                node.accept(n..n + 10);
                acknowledged.store(n + 10, Relaxed);
                assert_eq!(node.post("/maps/filler", &filler).status(), 202);
            }
        });
        let moments = [1, 2, 3].map(|round| {
            let wanted = acknowledged.load(Relaxed) + 300;
            eventually("more has come", || acknowledged.load(Relaxed) >= wanted);
            site.ok(&format!("backup {round}.tar.zst"));
            (round, wanted..=acknowledged.load(Relaxed) + 10)
        });
        is_done.store(true, Relaxed);
        moments
    });

    for (round, possible) in moments {
        let twin = twin_of(&site);
        twin.ok(&format!("restore {}", site.path(&format!("{round}.tar.zst")).display()));
        let _node = twin.start();
        let status = twin.status();
        let count = status["transports"]["t"]["ledger"]["queued"].as_u64().unwrap();
        assert!(possible.contains(&count) && count.is_multiple_of(10), "{count} is not in {possible:?}");
        assert_eq!(status["incidents"], serde_json::json!([]));
        twin.ok("transport resume t");
        twin.wait_for_out(&payloads(0..count));
    }
}

#[test]
fn logs_and_tokens_come_back_and_nothing_is_overwritten_or_half_restored() {
    let site = Site::new("to: {file: {path: out}}, mapping_log: {}");
    let node = site.start();
    node.accept(0..1000);
    let token = site.console().token;
    node.stop();
    site.ok("backup all.tar.zst");
    site.ok("backup queues.tar.zst --without-logs");
    assert_has(&site.fails(1, "backup all.tar.zst"), &["all.tar.zst"]);
    assert_has(&site.fails(1, "restore all.tar.zst"), &["is not empty"]);

    let (twin, whole) = (twin_of(&site), fs::read(site.path("all.tar.zst")).unwrap());
    let mut flipped = whole.clone();
    flipped[whole.len() - 200] ^= 1;
    for bytes in [&whole[..whole.len() - 1], &flipped, b"", b"not a backup"] {
        twin.write("bad", bytes);
        assert_has(&twin.fails(1, "restore bad"), &["bad was not restored"]);
        assert_eq!(twin.files("data"), [] as [std::path::PathBuf; 0]);
    }
    twin.write("good", whole);
    twin.ok("restore good");
    let _node = twin.start();
    assert_eq!((twin.log("").len(), twin.console().token), (1000, token));
    assert_has(&twin.ok("log audit"), &["restore"]);
    twin.wait_until_well();

    let bare = twin_of(&site);
    bare.ok(&format!("restore {}", site.path("queues.tar.zst").display()));
    let _node = bare.start();
    assert_eq!((bare.log("").len(), &bare.transport()["ledger"]["accepted"]), (0, &1000.into()));
    bare.wait_until_well();
}
