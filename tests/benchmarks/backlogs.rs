//! Jobs whose cost must not grow with what is waiting.

use std::time::Duration;

use crate::support::{Client, Site, TOKEN};
use crate::{median, rate, seconds};

fn dropped_files(count: usize) {
    let site = Site::taking("file: {folder: drop, map: m, settle: 40ms}");
    for n in 0..count {
        site.write(&format!("drop/{n:06}.csv"), format!("n,text\n{n},event\n"));
    }
    let (_node, last) = (site.start(), site.path(&format!("drop/done/{:06}.csv", count - 1)));
    let files = rate(count, || {
        while !last.exists() {
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    site.wait_until("/ledger/delivered", count);
    println!("| a drop folder with {count} small files | {files:.0} files a second |");
}

fn correlated_gets(count: usize) {
    let site = Site::manager("queues: {Q: {local: {max_storage: 8GB}}}");
    let (node, payload) = (site.start(), "x".repeat(200));
    let mut client = node.client();
    for first in (0..count).step_by(5000) {
        let line = |n| format!("{{\"payload\":\"{payload}\",\"correlation_id\":\"order-{n}\"}}\n");
        node.put("Q?format=messages", String::from_iter((first..first + 5000).map(line)));
    }
    let get = |client: &mut Client, n: usize| {
        let path = format!("/queues/Q/get?format=single&lease=0&correlation_id=order-{n}");
        seconds(|| assert_eq!(client.post(&path, TOKEN, "").unwrap().text(), payload)) * 1e3
    };
    let first = get(&mut client, count - 1);
    let later = median((2..23).map(|back| get(&mut client, count - back)).collect());
    drop(node);
    let node = site.start();
    let restarted = get(&mut node.client(), count - 23);
    println!(
        "| a get by correlation id, of the last of {count} | {first:.1} ms at first, and then {later:.1} ms |"
    );
    println!("| the first after a restart | {restarted:.0} ms |");
}

pub fn run() {
    println!("\n| Job | Result |\n|---|---|");
    [2000, 20_000].into_iter().for_each(dropped_files);
    [300_000, 3_000_000].into_iter().for_each(correlated_gets);
}
