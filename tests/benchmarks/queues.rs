//! Local queues, through HTTP and the `queue` command.

use crate::support::{Client, Node, Site, TOKEN};
use crate::{median, rate};

const ROUNDS: usize = 3;
const LARGE_QUEUE: &str = "Q: {local: {max_storage: 8GB}}";

pub fn lines(size: usize, count: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(size as u64);
    let byte = |index: usize| if index % (size + 1) == size { b'\n' } else { rng.alphanumeric() as u8 };
    (0..(size + 1) * count).map(byte).collect()
}

/// Runs `call` so many times in all, on several connections.
fn in_parallel(node: &Node, callers: usize, calls: usize, call: impl Fn(&mut Client) + Sync) {
    std::thread::scope(|scope| {
        for mut client in (0..callers).map(|_| node.client()) {
            let call = &call;
            scope.spawn(move || (0..calls / callers).for_each(|_| call(&mut client)));
        }
    });
}

pub fn put_all(node: &Node, queue: &str, callers: usize, body: &[u8], requests: usize) {
    let path = format!("/queues/{queue}?format=lines");
    in_parallel(node, callers, requests, |client| {
        assert_eq!(client.post(&path, "", body).unwrap().status(), 202)
    });
}

fn print_medians<const N: usize>(name: &str, round: impl Fn() -> [f64; N]) {
    let rounds: Vec<[f64; N]> = (0..ROUNDS).map(|_| round()).collect();
    let cells: String = (0..N)
        .map(|job| format!(" {:.0} |", median(rounds.iter().map(|round| round[job]).collect())))
        .collect();
    println!("| {name} |{cells}");
}

fn over_http(name: &str, format: &str, size: usize, callers: usize, batch: usize, messages: usize) {
    let body = lines(size, batch);
    print_medians(name, || {
        let site = Site::manager(&format!("queues: {{{LARGE_QUEUE}}}"));
        let (node, get) = (site.start(), format!("/queues/Q/get?format={format}&max={batch}"));
        let put = rate(messages, || put_all(&node, "Q", callers, &body, messages / batch));
        let take = |client: &mut Client| {
            let page = client.post(&get, TOKEN, "").unwrap();
            let in_json = || str::from_utf8(&page.body[r#"{"lease":""#.len()..][..32]).unwrap();
            let lease = page.header("towline-lease").unwrap_or_else(in_json);
            assert_eq!(
                client.post(&format!("/queues/Q/commit?lease={lease}"), TOKEN, "").unwrap().status(),
                200
            );
        };
        let got = rate(messages, || in_parallel(&node, callers, messages / batch, take));
        assert_eq!(site.ledger("Q")["delivered"], messages);
        [put, got]
    });
}

/// Each get commits the lease of the one before it, so a message takes one call.
fn committing_with_each_get(callers: usize, messages: usize) {
    print_medians("the same, with each get committing the one before", || {
        let site = Site::manager(&format!("queues: {{{LARGE_QUEUE}}}"));
        let node = site.start();
        let put = rate(messages, || put_all(&node, "Q", callers, &lines(200, 1), messages));
        let take_all = |client: &mut Client| {
            let mut answer = client.post("/queues/Q/get?format=single", TOKEN, "").unwrap();
            while let Some(lease) = answer.header("towline-lease") {
                answer =
                    client.post(&format!("/queues/Q/get?format=single&commit={lease}"), TOKEN, "").unwrap();
            }
        };
        let got = rate(messages, || in_parallel(&node, callers, callers, take_all));
        assert_eq!(site.ledger("Q")["delivered"], messages);
        [put, got]
    });
}

fn by_command(messages: usize) {
    print_medians("`queue put` and `queue get --all`, 200 B", || {
        let site = Site::manager(&format!("queues: {{{LARGE_QUEUE}}}"));
        site.write("lines", lines(200, messages));
        let _node = site.start();
        let put = rate(messages, || _ = site.ok("queue put Q lines"));
        [put, rate(messages, || assert_eq!(site.ok("queue get Q --all").len(), messages * 201))]
    });
}

fn mending(messages: usize) {
    println!(
        "\n| Command, messages a second | `browse` | `export` | `import` | `retry` | `purge` |\n|---|---|---|---|---|---|"
    );
    print_medians("200 B", || {
        let site = Site::manager(&format!("queues: {{{LARGE_QUEUE}, OTHER: {{local: }}}}"));
        put_all(&site.start(), "Q", 1, &lines(200, 5000), messages / 5000);
        let commands = [
            "browse Q",
            "export Q copy",
            "import OTHER copy",
            "retry Q --to OTHER",
            "purge OTHER --max 500000 --yes",
        ];
        commands.map(|command| rate(messages, || _ = site.ok(&format!("queue {command}"))))
    });
}

pub fn run() {
    println!("\n| Local queue, messages a second | Put | Get and commit |\n|---|---|---|");
    over_http("1 caller, 1 message of 200 B a call", "messages", 200, 1, 1, 3000);
    over_http("64 callers, 1 message of 200 B a call", "messages", 200, 64, 1, 64_000);
    committing_with_each_get(64, 64_000);
    over_http("1 caller, 2,000 messages of 200 B a call", "messages", 200, 1, 2000, 1_000_000);
    over_http("the same, got as lines", "lines", 200, 1, 2000, 1_000_000);
    over_http("1 caller, 100 messages of 10 KB a call", "messages", 10_000, 1, 100, 30_000);
    over_http("1 caller, 1 message of 4 MB a call", "messages", 4_000_000, 1, 1, 80);
    by_command(400_000);
    mending(500_000);
}
