//! The `file` listener with `follow`.

use std::fs;

use crate::support::*;

const LOG: &str = "logs/a.csv";

fn following(settings: &str) -> Site {
    let site =
        Site::taking(&format!("file: {{folder: logs, pattern: '*.csv', follow: true, map: m, {settings}}}"));
    site.write("logs/notes.txt", "not followed\n");
    site
}

fn rename(site: &Site, from: &str, to: &str) {
    fs::rename(site.path(from), site.path(to)).unwrap();
}

#[test]
fn rows_are_taken_whole_under_the_remembered_header_in_each_encoding() {
    let encodings: [fn(&str) -> Vec<u8>; 2] =
        [|text| text.into(), |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
    for encode in encodings {
        let site = following("");
        site.write(LOG, encode("\u{feff}Stand 4\r\n\r\ntext;n\r\nÄ;1\r\nb;2"));
        let node = site.start();
        site.wait_for_out("1,Ä\n");
        node.stop();
        let rest = encode("2\r\n\r\nn;text\r\n3;\"c;\"\"d\"\r\n");
        site.append(LOG, &rest[..1]);
        let _node = site.start();
        site.append(LOG, &rest[1..]);
        site.wait_for_out("1,Ä\n22,b\n3,\"c;\"\"d\"\n");
        site.wait_until_well();
    }
}

#[test]
fn a_bad_row_is_a_dead_letter_that_can_be_retried_and_the_rest_flow() {
    let site = following("");
    site.write(LOG, "n,text\n1,a\n2.5,b\n3,\"torn\n4,\"d\"\n");
    let _node = site.start();
    site.wait_for_out("1,a\n4,d\n");
    let letters = site.browse("DEAD.LETTER");
    assert_eq!(letters.len(), 2);
    assert_has(&letters[0].to_string(), &["name a.csv", "offset 11", "n,text\\n2.5,b"]);
    site.edit("n: int64", "n: string");
    site.ok("reload");
    site.ok("queue retry --grep 2.5");
    site.wait_for_out("1,a\n4,d\n2.5,b\n");
}

#[test]
fn rotated_files_are_drained_in_order_even_after_downtime() {
    let site = following("");
    site.write(LOG, "n,text\n1,a\n");
    let node = site.start();
    site.wait_for_out("1,a\n");
    site.append(LOG, "2,a\n");
    rename(&site, LOG, "logs/a.csv.1");
    site.write(LOG, "n,text\n3,a\n");
    site.wait_for_out("1,a\n2,a\n3,a\n");
    node.stop();

    site.append(LOG, "4,a\n");
    rename(&site, "logs/a.csv.1", "logs/a.csv.3");
    rename(&site, LOG, "logs/a.csv.2");
    site.write("logs/a.csv.1", "n,text\n5,a\n");
    site.write(LOG, "n,text\n6,a\n");
    site.write("logs/b.csv", "text,n\nb,7\n");
    for (name, seconds) in [("a.csv.3", 1), ("a.csv.2", 2), ("a.csv.1", 3), ("a.csv", 4), ("b.csv", 5)] {
        let time = std::time::SystemTime::now() + std::time::Duration::from_secs(seconds);
        fs::File::open(site.path(&format!("logs/{name}"))).unwrap().set_modified(time).unwrap();
    }
    let _node = site.start();
    site.wait_for_out("1,a\n2,a\n3,a\n4,a\n5,a\n6,a\n7,b\n");
    assert_eq!(site.gaps(), []);
}

#[test]
fn a_file_that_is_written_anew_or_renamed_repeats_no_row() {
    let site = following("settle: 1s");
    site.write(LOG, "n,text\n1,a\n2,a\n");
    let _node = site.start();
    site.wait_for_out("1,a\n2,a\n");
    site.write(LOG, "n,text\n1,a\n");
    site.write("logs/other.csv", "n,text\n9,z\n");
    site.wait_for_out("1,a\n2,a\n9,z\n");
    site.append(LOG, "2,a\n3,a\n");
    site.wait_for_out("1,a\n2,a\n9,z\n3,a\n");
    rename(&site, LOG, "logs/old.csv");
    site.append("logs/old.csv", "4,a\n");
    site.wait_for_out("1,a\n2,a\n9,z\n3,a\n4,a\n");
    assert_eq!(site.gaps(), []);
    assert_eq!(site.read("logs/old.csv"), "n,text\n1,a\n2,a\n3,a\n4,a\n");
}

#[test]
fn after_a_copy_and_truncation_the_copy_is_drained_and_the_header_goes_on() {
    let site = following("settle: 300ms");
    site.write(LOG, "n,text\n1,a\n");
    let node = site.start();
    site.wait_for_out("1,a\n");
    node.stop();
    site.append(LOG, "2,a\n3,");
    fs::copy(site.path(LOG), site.path("logs/a.csv.1")).unwrap();
    site.write(LOG, [&[0; 300_000][..], b"4,a\n", &[0; 4096]].concat());
    let _node = site.start();
    site.wait_for_out("1,a\n2,a\n4,a\n");
    site.wait_for_depth("DEAD.LETTER", 1);
    site.wait_for_problem("a.csv was copied and emptied");
}

#[test]
fn a_last_row_with_no_line_end_is_a_problem_unless_it_may_be_taken() {
    let site = following("settle: 50ms");
    site.write(LOG, "n,text\n1,a");
    let node = site.start();
    site.wait_for_problem("a.csv: its last row has no line end");
    node.stop();
    site.take(
        "file: {folder: logs, pattern: '*.csv', follow: true, map: m, settle: 50ms, take_unended: true}",
    );
    let _node = site.start();
    site.wait_for_out("1,a\n");
    site.append(LOG, "\n2,b");
    site.wait_for_out("1,a\n2,b\n");
}

#[test]
fn a_file_with_the_wrong_header_waits_and_holds_up_no_other() {
    let site = following("settle: 50ms");
    site.write(LOG, "number,text\n1,a\n");
    site.write("logs/b.csv", "n,text\n2,b\n");
    let _node = site.start();
    site.wait_for_problem("a.csv: ");
    site.wait_for_out("2,b\n");
    site.write(LOG, "n,text\n1,a\n");
    site.wait_for_out("2,b\n1,a\n");
    site.wait_until_well();
}

#[test]
fn silence_is_a_problem_until_the_next_event() {
    let site = following("");
    site.write("more.yaml", site.read("more.yaml").replace("{from:", "{expect: {event_every: 2s}, from:"));
    let _node = site.start();
    site.wait_for_problem("listener in has had no event for more than 2s");
    site.write(LOG, "n,text\n1,a\n");
    site.wait_until_well();
}

#[test]
fn a_file_that_is_rotated_before_its_first_row_is_seen_loses_none() {
    let site = following("settle: 100ms");
    site.write("logs/a.csv.9", "n,text\n9,older than the listener\n");
    fs::File::open(site.path("logs/a.csv.9")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    site.write(LOG, "n,text\n");
    site.write("logs/b.csv", "n,text\n0,b\n");
    let node = site.start();
    site.wait_for_out("0,b\n");
    site.append("logs/b.csv", "1,b\n");
    site.wait_for_out("0,b\n1,b\n");
    node.stop();
    site.append(LOG, "2,a\n");
    rename(&site, LOG, "logs/a.csv.1");
    site.write(LOG, "n,text\n3,a\n");
    let _node = site.start();
    site.wait_for_out("0,b\n1,b\n2,a\n3,a\n");
}

#[test]
fn a_long_chain_of_renames_repeats_no_row_and_is_no_gap() {
    let site = following("");
    site.take("file: {folder: logs, pattern: 'a.log*', follow: true, map: m}");
    let _node = site.start();
    let name = |age| if age == 0 { "logs/a.log".into() } else { format!("logs/a.log.{age}") };
    for round in 0..30 {
        for age in (0..round.min(20)).rev() {
            rename(&site, &name(age), &name(age + 1));
            // The pause draws the renames out, so that polls fall among them.
            std::thread::sleep(std::time::Duration::from_millis(round % 4));
        }
        site.write(&name(0), events(2 * round..2 * round + 2));
        eventually("its rows have arrived", || numbers(&site.read("out")).contains(&(2 * round + 1)));
    }
    assert_eq!(numbers(&site.read("out")), all(0..60));
    assert_eq!(site.gaps(), []);
}

#[test]
fn a_file_that_is_saved_with_other_trimmings_gives_only_its_new_rows_and_an_edit_is_reported() {
    let site = following("settle: 100ms");
    site.edit("inputs:", "read: {skip: '^//'}, inputs:");
    let save = |text: &str| {
        site.write("new", text);
        rename(&site, "new", LOG);
    };
    save("Saved at ten\n\nn,text\n1,a\n2,a\n//END\n");
    let _node = site.start();
    site.wait_for_out("1,a\n2,a\n");
    save("Saved at eleven\r\n\r\nn,text\r\n1,a\r\n2,a\r\n3,a\r\n//END\r\n");
    site.wait_for_out("1,a\n2,a\n3,a\n");
    assert_eq!(site.gaps(), []);
    save("n,text\n1,a\n2,mended\n3,a\n4,a\n");
    site.wait_for_out("1,a\n2,a\n3,a\n4,a\n");
    site.wait_for_problem("have changed since they were taken");
    save("n,text\n4,a\n5,a\n");
    site.wait_for_problem("some come twice");
}

#[test]
fn a_file_that_leaves_while_the_node_is_down_is_a_gap() {
    let site = following("settle: 50ms");
    site.write(LOG, "n,text\n1,a\n");
    let node = site.start();
    site.wait_for_out("1,a\n");
    node.stop();
    rename(&site, LOG, "archived.csv");
    let _node = site.start();
    site.wait_for_problem("a.csv has left the folder");
}
