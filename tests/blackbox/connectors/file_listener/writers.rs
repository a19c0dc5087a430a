//! Writers that pause, and that are not the node's user.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;

use super::{drop_file, site_watching, table};
use crate::support::*;

const NOBODY: u32 = 65534;

/// Runs the node as a user who owns none of the dropped files, with the packaged service's capability or with none.
fn start_as_service(site: &Site, may_lease: bool) -> Node {
    site.write("drop/.keep", "");
    for folder in ["", "drop"] {
        chown(site.path(folder), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    // The binary goes into the site, since `nobody` may be unable to reach the checkout.
    let binary = env!("CARGO_BIN_EXE_towline");
    if fs::hard_link(binary, site.path("towline")).is_err() {
        fs::copy(binary, site.path("towline")).unwrap();
    }
    let mut command = Command::new("setpriv");
    command.args([&format!("--reuid={NOBODY}"), &format!("--regid={NOBODY}"), "--clear-groups"]);
    if may_lease {
        assert_has(
            include_str!("../../../../host/cli/debian/towline.service"),
            &["\nAmbientCapabilities=CAP_LEASE\n"],
        );
        command.args(["--inh-caps=+lease", "--ambient-caps=+lease"]);
    }
    command
        .args(["./towline", "run"])
        .current_dir(site.path(""))
        .stderr(File::create(site.path("stderr")).unwrap());
    let node = Node::adopt(command.spawn().unwrap());
    eventually("the node is running", || site.read("stderr").contains(" is running\n"));
    node
}

fn begin(site: &Site, name: &str, text: &str) -> File {
    site.write("drop/.keep", "");
    let mut file = File::create(site.path("drop").join(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn end(mut file: File, text: &str) {
    file.write_all(text.as_bytes()).unwrap();
}

/// Drops a file that must rest as long as any closed file does, so that older ones have had their turn.
fn pass_with(site: &Site, number: u64) {
    drop_file(site, "newer.csv", table(number..number + 1).trim_end());
}

fn wait_for_trouble(site: &Site, part: &str) {
    eventually("it reports the file", || {
        site.status()["listeners"]["dropped"]["trouble"]
            .as_str()
            .is_some_and(|trouble| trouble.contains(part))
    });
}

#[test]
#[ignore = "needs root, to be two users"]
fn another_users_files_are_read_only_once_they_are_closed() {
    for may_lease in [false, true] {
        let site = site_watching("");
        let _node = start_as_service(&site, may_lease);
        let within_a_row = begin(&site, "a.csv", "n,text\n1,ev");
        let not_begun = begin(&site, "b.csv", "");
        let renamed = begin(&site, "c.tmp", "n,text\n3,ev");
        fs::rename(site.path("drop/c.tmp"), site.path("drop/c.csv")).unwrap();
        pass_with(&site, 0);
        end(within_a_row, "ent\n");
        end(not_begun, &table(2..3));
        end(renamed, "ent");
        site.wait_until("/ledger/delivered", 4);
        assert_eq!(site.read("out"), payloads(0..4));
    }
}

#[test]
#[ignore = "needs root, to be two users"]
fn a_writer_that_began_before_the_node_loses_no_row_and_has_none_cut() {
    for may_lease in [false, true] {
        let site = site_watching("");
        let after_a_row = begin(&site, "a.csv", &table(0..1));
        let within_a_row = begin(&site, "b.csv", "n,text\n2,ev");
        let _node = start_as_service(&site, may_lease);
        pass_with(&site, 4);
        end(after_a_row, &payloads(1..2));
        end(within_a_row, "ent\n3,event");
        site.wait_until("/ledger/delivered", 5);
        let mut rows = Vec::from_iter(site.read("out").lines().map(|row| format!("{row}\n")));
        rows.sort();
        assert_eq!(rows.concat(), payloads(0..5));
    }
}

#[test]
#[ignore = "needs root, to be two users"]
fn a_file_that_may_be_cut_short_is_reported_until_it_is_touched() {
    let site = site_watching("");
    site.write("drop/a.csv", table(0..1).trim_end());
    let _node = start_as_service(&site, false);
    wait_for_trouble(&site, "a.csv may end within a record");
    assert_eq!(site.transport()["ledger"]["accepted"], 0);
    output_of(Command::new("touch").arg(site.path("drop/a.csv")));
    site.wait_until("/ledger/delivered", 1);
}

#[test]
#[ignore = "needs root, to be two users"]
fn a_file_that_the_node_may_not_read_or_move_blocks_no_other() {
    let site = site_watching("");
    site.write("drop/private.csv", table(7..8));
    fs::set_permissions(site.path("drop/private.csv"), Permissions::from_mode(0o600)).unwrap();
    let _node = start_as_service(&site, true);
    eventually("it has failed", || site.path("drop/failed/private.csv").exists());
    assert_has(&site.read("drop/failed/private.csv.reason"), &["cannot be read"]);

    // In a sticky folder, only a file's owner may move it.
    chown(site.path("drop"), Some(0), Some(0)).unwrap();
    fs::set_permissions(site.path("drop"), Permissions::from_mode(0o1777)).unwrap();
    site.write("drop/stuck.csv", table(8..9));
    wait_for_trouble(&site, "stuck.csv cannot be moved");
    site.write("own", table(0..1));
    chown(site.path("own"), Some(NOBODY), None).unwrap();
    fs::rename(site.path("own"), site.path("drop/own.csv")).unwrap();
    site.wait_until("/ledger/delivered", 1);
    assert_eq!(site.read("out"), payloads(0..1));
}

#[test]
#[ignore = "needs root, to be two users"]
fn a_failed_file_that_cannot_be_put_away_is_reported_and_counted_once() {
    let site = site_watching("");
    site.write("drop/failed/.keep", "");
    site.write("drop/bad.csv", "n,text\nmany,event\n");
    let _node = start_as_service(&site, true);
    wait_for_trouble(&site, "bad.csv cannot be moved to failed/");
    chown(site.path("drop/failed"), Some(NOBODY), None).unwrap();
    eventually("it has been moved", || site.path("drop/failed/bad.csv").exists());
    assert_eq!(site.status()["listeners"]["dropped"]["refused"], 1);
}
