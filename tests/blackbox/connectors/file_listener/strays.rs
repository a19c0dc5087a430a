//! Names in a drop folder that could get in the listener's way.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::{site_watching, table};
use crate::support::*;

const ID: &str = "0123456789abcdef0123456789abcdef";

/// Drops a bad file and a good one, and waits until both are put away.
fn assert_works(site: &Site) {
    site.write("drop/bad.csv", "n,text\nmany,event\n");
    site.write("drop/good.csv", table(0..1));
    let _node = site.start();
    site.wait_until("/ledger/delivered", 1);
    let has = |shelf: &str, ending: &str| {
        site.files(shelf)
            .iter()
            .any(|file| file.is_file() && file.as_os_str().as_bytes().ends_with(ending.as_bytes()))
    };
    eventually("both are put away", || has("drop/done", "good.csv") && has("drop/failed", "bad.csv"));
    assert_eq!(site.read("out"), payloads(0..1));
}

#[test]
fn anything_may_have_the_name_of_one_of_the_listeners_folders() {
    for kind in ["file", "pipe", "link"] {
        let site = site_watching("");
        site.write("drop/.keep", "");
        for name in ["done", "failed", ".working", ".taken"] {
            let path = site.path("drop").join(name);
            match kind {
                "file" => fs::write(path, "").unwrap(),
                "pipe" => mkfifoat(CWD, path, Mode::RWXU).unwrap(),
                _ => symlink("nowhere", path).unwrap(),
            }
        }
        assert_works(&site);
    }
}

#[test]
fn strays_in_its_subfolders_are_left_as_they_are() {
    let site = site_watching("");
    let strays = [
        ".working/.DS_Store",
        ".working/Thumbs.db",
        ".working/notes/a.csv",
        &format!(".working/{ID}"),
        &format!(".working/{ID}-5/inner/a.csv"),
        &format!(".working/{ID}-6/.DS_Store"),
        "failed/bad.csv.reason",
        "done/good.csv/a.csv",
        ".taken/inner/a.csv",
    ];
    for stray in strays {
        site.write(&format!("drop/{stray}"), "stray");
    }
    mkfifoat(CWD, site.path("drop/pipe.csv"), Mode::RWXU).unwrap();
    assert_works(&site);
    for stray in strays {
        assert_eq!(site.read(&format!("drop/{stray}")), "stray");
    }
}

#[test]
fn a_name_may_be_as_long_as_names_get_and_need_not_be_text() {
    let site = site_watching("");
    site.write("drop/.keep", "");
    let stems = [vec![b'a'; 250], vec![0xff; 250], b"gr\xf6\xdfe\n".to_vec(), "ü".repeat(125).into_bytes()];
    for stem in &stems {
        for (ending, content) in [(b"1.csv", table(0..1)), (b"2.csv", "n,text\nmany,event\n".into())] {
            fs::write(site.path("drop").join(OsStr::from_bytes(&[stem, &ending[..]].concat())), content)
                .unwrap();
        }
    }
    let _node = site.start();
    eventually("all are put away", || {
        (site.files("drop/done").len(), site.files("drop/failed").len()) == (4, 8)
    });
    assert!(site.path("drop/done").join(OsStr::from_bytes(b"gr\xf6\xdfe\n1.csv")).exists());
    site.wait_until("/ledger/delivered", 4);
}
