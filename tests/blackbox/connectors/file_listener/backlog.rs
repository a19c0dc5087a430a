//! Many small files that wait at once.

use super::*;

/// Drops files with one row each, oldest first, of which every 97th is bad. Gives the numbers in the good ones.
fn drop_many(site: &Site, files: u64) -> Vec<u64> {
    let is_good = |n: &u64| n % 97 != 96;
    for n in 0..files {
        let name = format!("drop/{n:05}.csv");
        site.write(&name, if is_good(&n) { table(n..n + 1) } else { "n,text\nbad,event\n".into() });
        File::open(site.path(&name))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(n))
            .unwrap();
    }
    (0..files).filter(is_good).collect()
}

#[test]
fn they_share_commits_and_keep_their_order_and_a_bad_one_fails_alone() {
    let mut site = site_watching("initial_state: stopped");
    let (faults, good) = (Faults::install(&mut site), drop_many(&site, 1000));
    let _node = site.start();
    eventually("all are done", || site.files("drop/done").len() == good.len());
    assert!(faults.syncs() < 250, "{}", faults.syncs());
    assert_eq!(site.files("drop/failed").len(), 2 * (1000 - good.len()));
    site.ok("transport start t");
    site.wait_until("/depth", 0);
    assert_eq!(numbers(&site.read("out")), good);
}

#[test]
fn kills_and_a_full_queue_double_none_and_reorder_none() {
    for transport in ["initial_state: stopped", "store_and_forward: {max_storage: 4KB}"] {
        let site = site_watching(transport);
        let has_kills = transport.contains("stopped");
        let good = drop_many(&site, if has_kills { 1500 } else { 200 });
        for round in (1..15).filter(|_| has_kills) {
            let _node = site.start();
            spin_until("more are done", || site.files("drop/done").len() >= 100 * round);
        }
        let _node = site.start();
        eventually("all are done", || site.files("drop/done").len() == good.len());
        site.ok("transport start t");
        site.wait_until("/depth", 0);
        assert_eq!(numbers(&site.read("out")), good);
    }
}
