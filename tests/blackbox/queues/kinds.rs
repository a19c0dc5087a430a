//! Local, alias, remote and model queues, through HTTP and the `queue` command.

use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

const PLAIN: &str = "queues: {Q: {local: {}}}";

fn lease(page: &Value) -> &str {
    page["lease"].as_str().unwrap()
}

#[test]
fn messages_leave_by_priority_then_in_order_and_can_be_picked_out() {
    let site = Site::manager("queues: {Q: {local: {}}, A: {alias: {queue: B}}, B: {alias: {queue: Q}}}");
    let node = site.start();
    node.put("Q?format=lines", "a\nb\nc");
    node.put("A?priority=5&correlation_id=order%2F7&reply_to=R", "urgent");
    node.put("Q?priority=2&format=lines", "d\ne");
    let first = node.ask("GET /queues/A?max=4").json();
    assert_eq!(texts(&first), ["urgent", "d", "e", "a"]);
    assert_eq!(
        [&first["messages"][0]["correlation_id"], &first["messages"][0]["reply_to"]],
        ["order/7", "R"]
    );
    assert_eq!(
        texts(&node.ask(&format!("GET /queues/Q?after={}", first["next"].as_str().unwrap())).json()),
        ["b", "c"]
    );

    assert_eq!(texts(&node.call("Q/get?priority=2&lease=0")), ["d"]);
    assert_eq!(texts(&node.call("Q/get?correlation_id=other")), [""; 0]);
    assert_eq!(site.ok("queue get A --correlation-id order/7"), "urgent\n");
    assert_eq!(site.ok("queue get Q --max 2"), "e\na\n");
    assert_eq!(site.ok("queue get Q --all"), "b\nc\n");
    assert_eq!(site.ok("queue get Q --all"), "");
    assert_has(&site.fails(1, "queue get Q"), &["no message"]);
    assert_eq!(site.ledger("Q")["delivered"], 6);
}

#[test]
fn reading_needs_the_token_and_a_listener_without_one_lets_nobody_read() {
    let site = Site::manager(PLAIN);
    let node = site.start();
    node.put("Q", "secret");
    for call in ["GET /queues/Q", "POST /queues/Q/get", "POST /queues/Q/open", "DELETE /queues/Q"] {
        for (headers, status) in [
            ("", 401),
            ("Authorization: Bearer sesam\r\n", 401),
            ("Authorization: Bearer sesame\r\nOrigin: http://a.example\r\n", 403),
        ] {
            let mut client = node.client();
            client.begin_call(call, headers, b"").unwrap();
            assert_eq!(client.answer().unwrap().status(), status, "{call} {headers}");
        }
    }
    drop(node);
    site.edit(", token: sesame", "");
    assert_has(site.start().ask("GET /queues/Q").text(), &["no `token`"]);
    site.edit("'127.0.0.1:0'", "'0.0.0.0:0', token: sesame");
    assert_has(&site.fails(2, "check"), &["in the clear"]);
}

#[test]
fn a_get_holds_its_messages_until_it_commits_backs_out_or_is_abandoned() {
    let site = Site::manager(PLAIN);
    let node = site.start();
    node.put("Q?format=lines", "a\nb\nc\nd");
    let (first, second) = (node.call("Q/get?max=2"), node.call("Q/get"));
    assert_eq!((texts(&first), texts(&second)), (vec!["a", "b"], vec!["c"]));
    assert_eq!(site.status()["queues"]["Q"]["open_gets"], 2);
    node.call(&format!("Q/backout?lease={}", lease(&first)));
    node.call(&format!("Q/release?lease={}", lease(&second)));
    let backouts =
        || site.browse("Q").iter().map(|message| message["backouts"].as_u64().unwrap()).collect::<Vec<_>>();
    assert_eq!(backouts(), [1, 1, 0, 0]);

    let abandoned = node.call("Q/get?lease=50ms");
    eventually("the lease has run out", || backouts() == [2, 1, 0, 0]);
    assert_eq!(node.ask(&format!("POST /queues/Q/commit?lease={}", lease(&abandoned))).status(), 409);

    let committed = node.call("Q/get");
    assert_eq!(texts(&node.call(&format!("Q/get?max=9&commit={}", lease(&committed)))), ["b", "c", "d"]);
    drop(node);
    assert_eq!(backouts(), [1, 0, 0]);
    assert_eq!(site.ok("queue get Q --all"), "b\nc\nd\n");
}

#[test]
fn a_waiting_get_is_answered_by_a_put_and_one_whose_caller_has_gone_takes_nothing() {
    let site = Site::manager(PLAIN);
    let node = site.start();
    let open_gets =
        |count: u64| eventually("gets are open", || site.status()["queues"]["Q"]["open_gets"] == count);
    let (mut gone, mut waiting) = (node.client(), node.client());
    gone.begin("/queues/Q/get?wait=1m", TOKEN, b"").unwrap();
    waiting.begin("/queues/Q/get?wait=1m&correlation_id=mine", TOKEN, b"").unwrap();
    open_gets(2);
    drop(gone);
    open_gets(1);
    node.put("Q", "other");
    node.put("Q?correlation_id=mine", "reply");
    assert_eq!(texts(&waiting.answer().unwrap().json()), ["reply"]);
    assert_eq!(texts(&node.call("Q/get")), ["other"]);
    assert_eq!(node.call("Q/get?wait=20ms"), json!({"messages": []}));

    waiting.begin("/queues/Q/get?wait=5m", TOKEN, b"").unwrap();
    open_gets(3);
    node.stop();
    assert_eq!(waiting.answer().unwrap().status(), 200);
}

#[test]
fn a_get_can_give_bare_payloads_and_never_passes_one_message_off_as_two_lines() {
    let site = Site::manager(PLAIN);
    let node = site.start();
    node.put("Q?format=lines", "a\nb");
    node.put("Q", b"two\nlines\xff");
    let lines = node.ask("POST /queues/Q/get?format=lines&max=9");
    assert_eq!(lines.text(), "a\nb\n");
    let next = node
        .ask(&format!("POST /queues/Q/get?format=lines&commit={}", lines.header("towline-lease").unwrap()));
    assert_has(next.text(), &["not one line"]);
    let single = node.ask("POST /queues/Q/get?format=single&lease=0");
    assert_eq!(
        (&single.body[..], single.header("content-type")),
        (&b"two\nlines\xff"[..], Some("application/octet-stream"))
    );
    assert_eq!(node.ask("POST /queues/Q/get?format=lines").status(), 204);
    assert_eq!(site.ledger("Q")["delivered"], 3);

    // As JSON, this is larger than any request may be.
    site.write("zeros", vec![0; 22_000_000]);
    site.ok("queue put Q zeros --format single");
    assert_eq!(site.ok("queue get Q --raw").len(), 22_000_000);
}

#[test]
fn a_waiting_get_finds_a_message_that_is_given_back_behind_its_search() {
    let site = Site::manager(PLAIN);
    let node = site.start();
    node.put("Q?correlation_id=mine", "held");
    node.put("Q", "other");
    let (held, mut waiting) = (node.call("Q/get"), node.client());
    waiting.begin("/queues/Q/get?wait=1m&correlation_id=mine", TOKEN, b"").unwrap();
    eventually("it is waiting", || site.status()["queues"]["Q"]["open_gets"] == 2);
    node.call(&format!("Q/release?lease={}", lease(&held)));
    assert_eq!(texts(&waiting.answer().unwrap().json()), ["held"]);
}

#[test]
fn competing_consumers_get_each_message_once() {
    let site = Site::manager(PLAIN);
    let node = site.start();
    node.put("Q?format=lines", payloads(0..3000));
    let consume = |max: u32| {
        let (mut taken, mut commit) = (Vec::new(), String::new());
        for _ in 0..=3000 {
            let page = node.call(&format!("Q/get?max={max}{commit}"));
            let Some(lease) = page["lease"].as_str() else { break };
            commit = format!("&commit={lease}");
            taken.extend(numbers(&texts(&page).join("\n")));
        }
        assert!(taken.is_sorted());
        taken
    };
    let mut taken: Vec<u64> = std::thread::scope(|scope| {
        [1, 7, 20, 50]
            .map(|max| scope.spawn(move || consume(max)))
            .into_iter()
            .flat_map(|each| each.join().unwrap())
            .collect()
    });
    taken.sort();
    assert_eq!((taken, site.ledger("Q")["delivered"].as_u64()), (all(0..3000), Some(3000)));
}

#[test]
fn exclusive_use_keeps_others_off_until_it_is_closed_or_lapses() {
    let site =
        Site::manager("queues: {Q: {local: {lease: 1h}}, ONE: {local: {exclusive: true, lease: 100ms}}}");
    let node = site.start();
    let status = |path: &str| node.ask(&format!("POST /queues/{path}")).status();
    node.put("Q?format=lines", "a\nb\nc");
    let shared = node.call("Q/get");
    assert_eq!(status("Q/get?exclusive=true&consumer=me"), 409);
    node.call(&format!("Q/get?exclusive=true&consumer=me&lease=0&commit={}", lease(&shared)));
    assert_eq!([status("Q/get"), status("Q/get?consumer=you")], [409, 409]);
    assert_has(&site.fails(1, "queue get Q"), &["exclusive use"]);
    node.call("Q/close?consumer=me");
    assert_eq!(site.ok("queue get Q --exclusive"), "c\n");
    assert_eq!(status("Q/get"), 200);

    node.put("ONE?format=lines", "a\nb");
    let held = node.call("ONE/get?consumer=me&lease=1h");
    assert_eq!(status("ONE/get"), 409);
    node.call(&format!("ONE/commit?lease={}", lease(&held)));
    eventually("its exclusive use has lapsed", || status("ONE/get") == 200);
}

#[test]
fn a_poison_message_moves_aside_alone_and_stays_when_there_is_nowhere_to_go() {
    let site = Site::manager(
        "queues: {Q: {local: {backout: {queue: BAD}}}, BAD: {local: {max_depth: 1}}, DEAD.LETTER: {local: {max_depth: 1}}}",
    );
    let node = site.start();
    node.put("Q?format=lines&correlation_id=c&expiry=1h", "a\npoison 1\nb\npoison 2\nc\npoison 3");
    let mut done = Vec::new();
    for _ in 0..12 {
        let page = node.call("Q/get?max=10");
        let is_bad = texts(&page).concat().contains("poison");
        done.extend(texts(&page).into_iter().filter(|_| !is_bad).map(String::from));
        node.call(&format!("Q/{}?lease={}", if is_bad { "backout" } else { "commit" }, lease(&page)));
    }
    assert_eq!(done, ["a", "b", "c"]);
    let [bad, dead, left] = ["BAD", "DEAD.LETTER", "Q"].map(|queue| site.browse(queue).remove(0));
    assert_eq!([&bad["payload"], &dead["payload"], &left["payload"]], ["poison 1", "poison 2", "poison 3"]);
    assert_eq!(
        [&dead["dead_letter"]["origin"], &dead["dead_letter"]["reason"]],
        ["Q", "it was backed out 3 time(s)"]
    );
    assert!(
        dead["dead_letter"]["time"].is_string() && dead["expiry"].is_null() && dead["correlation_id"] == "c"
    );
    assert_eq!(site.ledger("Q")["dead_lettered"], 2);
    site.wait_for_event("dead_lettered", "Q");
}

#[test]
fn a_temporary_queue_takes_only_its_own_replies_and_ends_with_its_messages() {
    let site = Site::manager("queues: {REPLY: {model: {max_queues: 2}}, BRIEF: {model: {idle: 300ms}}}");
    let node = site.start();
    let (mine, yours) =
        (node.call("REPLY/open")["queue"].as_str().unwrap().to_owned(), site.ok("queue open REPLY"));
    assert_eq!(node.ask("POST /queues/REPLY/open").status(), 503);
    assert_eq!(node.post("/queues/REPLY", "x").status(), 422);
    node.put(yours.trim(), "yours");
    node.put(&format!("{}?format=lines", mine.replace('~', "%7E")), "mine\nlate");
    assert_eq!(texts(&node.call(&format!("{mine}/get?lease=0"))), ["mine"]);
    assert_eq!(node.ask(&format!("DELETE /queues/{mine}")).json()["purged"], 1);
    assert_eq!(node.post(&format!("/queues/{mine}"), "too late").status(), 404);
    assert_eq!(site.browse(yours.trim()).len(), 1);

    let brief = site.ok("queue open BRIEF");
    eventually("it has ended", || node.post(&format!("/queues/{}", brief.trim()), "x").status() == 404);
    site.wait_for_depth("BRIEF", 0);
    drop(node);
    let _node = site.start();
    site.wait_for_depth("REPLY", 0);
    assert_eq!(site.ledger("REPLY")["purged"], 2);
}

#[test]
fn the_command_works_with_no_node_and_keeps_every_byte_and_attribute() {
    let site = Site::manager("queues: {Q: {local: {}}, COPY: {local: {}}}");
    let saved: Vec<u8> = "\u{feff}grüße\r\n\r\n two \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    site.write("saved.txt", saved);
    site.write("binary", b"\xff\n\0");
    assert_has(
        &site.ok("queue put Q saved.txt --correlation-id c --non-persistent"),
        &["put 2 messages on Q"],
    );
    assert_has(&site.fails(1, "queue put Q binary"), &["line 1", "UTF-8"]);
    site.ok("queue put Q binary --format single --priority 1");
    site.ok("queue put Q --text \u{1b}[2J --reply-to R");
    assert_has(&site.ok("queue browse Q"), &["base64:/woA\n  priority 1", "\\u{1b}[2J\n  reply to R"]);
    assert_has(&site.ok("queue list"), &["Q            local                4"]);

    let without_ids = |queue| {
        let strip = |mut message: Value| (message["id"].take(), message["time"].take(), message).2;
        site.browse(queue).into_iter().map(strip).collect::<Vec<_>>()
    };
    let before = without_ids("Q");
    site.write("exported", site.ok("queue get Q --all --json"));
    site.ok("queue put COPY exported --format messages");
    assert_eq!(without_ids("COPY"), before);
    assert_eq!(
        site.command("queue get COPY --max 3").output().unwrap().stdout,
        b"\xff\n\0\ngr\xc3\xbc\xc3\x9fe\n two \n"
    );

    let waiting = site.command("queue get Q --wait 1m").stdout(Stdio::piped()).spawn().unwrap();
    site.ok("queue put Q --text late");
    assert_eq!(waiting.wait_with_output().unwrap().stdout, b"late\n");
}

#[test]
fn the_command_commits_only_what_it_has_written_and_can_leave_that_to_a_script() {
    let site = Site::manager(PLAIN);
    let node = site.start();
    node.put("Q?format=lines", format!("{}\n", "x".repeat(1000)).repeat(500));
    let mut stuck = site.command("queue get Q --all").stdout(Stdio::piped()).spawn().unwrap();
    stuck.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    stuck.kill().unwrap();
    stuck.wait().unwrap();
    eventually("they are back", || site.browse("Q").len() == 500);
    assert!(
        !site
            .command("queue get Q")
            .stdout(std::fs::File::create("/dev/full").unwrap())
            .output()
            .unwrap()
            .status
            .success()
    );

    for (verb, depth) in [("backout", 500), ("commit", 498)] {
        let page: Value = serde_json::from_str(&site.ok("queue get Q --max 2 --lease 1m --json")).unwrap();
        assert_has(&site.ok(&format!("queue {verb} Q {}", lease(&page))), &["2 messages"]);
        assert_eq!(site.ledger("Q")["queued"], depth);
    }
}

#[test]
fn a_bad_put_is_refused_whole_with_its_cause() {
    let site = Site::manager("queues: {Q: {local: {max_depth: 2}}}");
    let node = site.start();
    for (path, body, status, cause) in [
        ("QQ", "x", 404, "did you mean `Q`"),
        ("Q", "", 400, "empty"),
        ("Q?priority=10", "x", 422, "0 to 9"),
        ("Q?priorty=1", "x", 400, "priorty"),
        ("Q?expiry=soon", "x", 400, "a time such as"),
        ("Q?target=R", "x", 422, "remote queue"),
        ("Q?format=messages", "{\"payload\":\"a\"}\n{\"paylod\":\"b\"}", 400, "line 2"),
        ("Q?format=lines", "a\nb\nc", 413, "can ever hold"),
        ("NODE.EVENTS", "x", 422, "only the node"),
    ] {
        let answer = node.post(&format!("/queues/{path}"), body);
        assert_eq!(answer.status(), status, "{path}");
        assert_has(answer.text(), &[cause]);
    }
    for _ in 0..2 {
        node.client().post("/queues/Q?format=lines", "Idempotency-Key: k\r\n", "a\nb").unwrap();
    }
    assert_eq!(node.post("/queues/Q", "c").status(), 503);
    assert_eq!([&site.ledger("Q")["accepted"], &site.ledger("Q")["refused"]], [2, 4]);
}

#[test]
fn a_remote_queue_leads_to_any_transport_and_keeps_what_ibm_mq_can_carry() {
    let manager = mq::Manager::up();
    let site = Site::with_mq(&format!("{}, mapping_log: {{}}", manager.to("")));
    site.extend("queues: {OUT: {remote: {transport: t}}}");
    let node = site.start();
    node.put("OUT?priority=7&correlation_id=order-7", "1,event");
    assert_has(
        node.post(&format!("/queues/OUT?correlation_id={}", "x".repeat(25)), "2,event").text(),
        &["correlation_id"],
    );
    site.wait_until("/ledger/delivered", 1);
    let descriptor = &manager.messages("Q")[0].md;
    assert_eq!((descriptor[40], &descriptor[72..79]), (7, &b"order-7"[..]));
    assert_eq!(site.log("--status delivered").len(), 1);
    assert_has(&site.fails(1, "queue get OUT"), &["far end"]);
}

#[test]
fn a_link_that_closes_while_idle_raises_no_event_and_a_later_outage_has_its_own_cause() {
    let sink = Sink::up();
    let relay = Relay::to(sink.address).unwrap();
    let site = Site::new(&format!("to: {{http: {{url: 'http://{}/'}}}}", relay.address));
    let node = site.start();
    for n in 0..3 {
        node.accept(n..n + 1);
        site.wait_until("/ledger/delivered", n + 1);
        relay.cut();
    }
    relay.close();
    node.accept(3..4);
    site.wait_for_problem("cannot deliver");
    node.stop();
    for event in site.events().iter().filter(|event| event["event"] == "store_and_forward_entered") {
        assert_has(event["detail"].as_str().unwrap(), &["http://"]);
    }
    site.wait_for_event("store_and_forward_entered", "t");
}

#[test]
fn the_event_queue_tells_of_an_outage_a_filling_queue_expiry_and_a_stop() {
    let sink = Sink::down();
    let site = Site::new(&format!(
        "to: {{http: {{url: 'http://{}/', body: lines}}}}, store_and_forward: {{max_storage: 7KB}}",
        sink.address
    ));
    site.extend("queues: {Q: {local: {}}, NODE.EVENTS: {local: {max_depth: 100}}}");
    let node = site.start();
    node.accept(0..60);
    assert_has(
        site.wait_for_event("store_and_forward_entered", "t")["detail"].as_str().unwrap(),
        &["refused"],
    );
    site.wait_for_event("half_full", "t");
    assert_eq!(node.post("/maps/m", events(0..60)).status(), 503);
    site.wait_for_event("full", "t");
    sink.start(None);
    site.wait_for_event("store_and_forward_left", "t");
    node.put("Q?expiry=1ms&format=lines", "a\nb");
    assert_eq!(site.wait_for_event("expired", "Q")["count"], 2);
    site.ok("transport stop t");
    node.stop();
    let events = site.events().into_iter().filter(|event| event["problem"].is_null());
    let kinds: Vec<Value> = events.map(|event| event["event"].clone()).collect();
    assert_eq!(
        kinds[3..],
        ["store_and_forward_left", "expired", "store_and_forward_entered", "transport_stopped"]
    );

    let all = site.events();
    site.write("more.yaml", "queues: {Q: {local: {}}, NODE.EVENTS: {local: {max_depth: 6}}}");
    let node = site.start();
    node.put("Q?expiry=1ms", "c");
    eventually("it keeps only the newest", || site.events().len() == 6);
    assert!(!site.events().contains(&all[0]) && site.ledger("NODE.EVENTS")["evicted"].as_u64() > Some(0));
}

#[test]
fn the_backout_queue_that_all_inherit_moves_its_own_poison_to_the_dead_letters() {
    let site =
        Site::manager("defaults: {local: {backout: {threshold: 1, queue: BAD}}}\nqueues: {BAD: {local: {}}}");
    let node = site.start();
    node.put("BAD", "poison");
    node.ask("POST /queues/BAD/get?lease=1ms");
    eventually("it is moved aside", || site.ledger("DEAD.LETTER")["queued"] == 1);
}

#[test]
fn queues_that_do_not_fit_together_are_refused_with_the_cause() {
    for (more, cause) in [
        ("queues: {A: {local: {backout: {queue: A}}}}", "would come back to A"),
        (
            "queues: {A: {local: {backout: {queue: B}}}, B: {local: {backout: {queue: A}}}}",
            "would come back to A",
        ),
        ("queues: {A: {alias: {queue: B}}, B: {alias: {queue: A}}}", "lead to no queue"),
        ("queues: {A: {alias: {queue: NONE}}}", "there is no queue `NONE`"),
        ("queues: {R: {remote: {transport: u}}}", "there is no transport `u`"),
        ("queues: {R: {remote: {transport: t, queue: FAR}}}", "only a `node` transport"),
        ("queues: {DEAD.LETTER: {model: {}}}", "local"),
        ("queues: {Q: {local: {backout: {queue: M}}}, M: {model: {}}}", "ordinary local queue"),
        ("queues: {Q: {local: {backout: {threshold: 0}}}}", "`unlimited`"),
        ("queues: {Q: {local: {trigger: {type: depth, initiation_queue: DEAD.LETTER}}}}", "go together"),
        ("queues: {Q: {local: {trigger: {initiation_queue: Q}}}}", "of its own"),
        ("queues: {Q: {local: {trigger: {process: p}}}}", "there is no process `p`"),
        ("processes: {p: {command: sh -c ls}}", "as a list"),
    ] {
        let site = Site::empty();
        site.configure("to: {file: {path: out}}", more);
        assert_has(&site.fails(2, "check"), &[cause]);
    }
}
