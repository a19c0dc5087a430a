//! The `amqp` transport and listener, against RabbitMQ, and against Artemis with a JMS application.

mod listener;

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_jms_application_reads_and_writes_text_bytes_and_maps() {
    let (server, site) = (Server::up("artemis"), Site::empty());
    let map = |name, rest| format!("{name}: {{transport: t, inputs: {{n: int8, text: string}}, {rest}}}");
    let maps = [
        map("bytes", "write: {encoding: ibm037}, payload: {ascii: {fields: [n]}}"),
        map("pairs", "payload: {pairs: {}}, attributes: {priority: 2}"),
        map("back", "payload: {ascii: {}}").replace("transport: t", "transport: file"),
    ];
    site.configure(
        &format!("to: {{amqp: {{{}, address: out, attributes: {{correlation_id: {{input: text}}, priority: 7, property.line: L3}}}}}}", server.login()),
        &format!(
            "maps: {{{}}}\nrouters: {{all: {{maps: [m, bytes, pairs]}}}}\ntransports: {{file: {{to: {{file: {{path: out}}}}}}}}\n\
             listeners: {{in: {{from: {{amqp: {{{}, address: in, map: back}}}}}}}}",
            maps.join(", "),
            server.login()
        ),
    );
    let node = site.start();
    node.post("/maps/all", events(1..2));
    site.wait_until("/ledger/delivered", 3);
    let mut application = Command::new("java");
    application
        .arg("-cp")
        .arg(repository().join("target/servers/artemis/lib/*"))
        .arg(repository().join("tests/jms/Peer.java"));
    let printed = output_of(application.args([&server.address.to_string(), "3"]));
    assert_has(
        &printed,
        &[
            "1,event persistent=true correlation=event priority=7 line=L3\n",
            "[-15] persistent=true correlation=event priority=7 line=L3\n",
            "[1, event] persistent=true correlation=event priority=2 line=L3\n",
        ],
    );
    site.wait_for_depth("DEAD.LETTER", 1);
    eventually("its three have come", || site.read("out") == "1,ü\n2,bytes\n3,map\n");
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_full_or_missing_queue_holds_its_messages_and_refuses_none() {
    let server = Server::up("rabbitmq");
    let site = Site::new(&format!("to: {{amqp: {{{}, address: /queues/smell}}}}", server.login()));
    assert_has(&site.fails(1, "validate"), &["FAILED destination", "smell"]);
    site.edit("smell", "small");
    site.edit("transport: t,", "transport: t, write: {encoding: latin-1},");
    let node = site.start();
    node.accept(0..15);
    site.wait_until("/last_error/kind", "not_now");
    let first = output_of(&mut server.amqp("consume", "-q small -c 15 -p 1 awk 1"));
    assert_eq!(numbers(&first).into_iter().collect::<BTreeSet<_>>(), (0..15).collect());
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["dead_lettered"], 0);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn three_nodes_share_a_queue_while_one_is_killed_and_nothing_is_lost() {
    const ROUND: u64 = 5000;
    let server = Server::up("rabbitmq");
    let sites = [(); 3].map(|()| {
        let (site, source) =
            (Site::empty(), format!("{{{}, address: /queues/in, map: m, credit: 50}}", server.login()));
        site.configure(
            "to: {file: {path: out}}",
            &format!("listeners: {{in: {{from: {{amqp: {source}}}}}}}"),
        );
        site
    });
    let mut nodes: Vec<Node> = sites.iter().map(Site::start_subscribed).collect();
    for round in 0..4 {
        server.home.write(
            "lines",
            events(round * ROUND..(round + 1) * ROUND) + if round == 3 { "nonsense\n" } else { "" },
        );
        let (lines, before) = (File::open(server.home.path("lines")).unwrap(), sites[2].read("out").len());
        let mut publisher = server.amqp("publish", "-r in -p -l").stdin(lines).spawn().unwrap();
        if round < 3 {
            spin_until("the third is at work", || sites[2].read("out").len() > before);
            nodes.pop();
            nodes.push(sites[2].start_subscribed());
        }
        assert!(publisher.wait().unwrap().success());
    }
    let whole_lines = |site: &Site| numbers(site.read("out").rsplit_once('\n').unwrap_or_default().0);
    eventually("every event has arrived", || {
        sites.iter().flat_map(whole_lines).collect::<BTreeSet<_>>() == (0..4 * ROUND).collect()
    });
    assert!(sites.iter().all(|site| whole_lines(site).len() > 100));
    eventually("the bad one is kept", || {
        sites.iter().map(|site| site.browse("DEAD.LETTER").len()).sum::<usize>() == 1
    });
}

#[test]
fn an_attribute_that_amqp_lacks_is_named() {
    for (attributes, expected) in
        [("corelation_id: a", "did you mean `correlation_id`"), ("priority: 10", "0 to 9")]
    {
        let site = Site::new(&format!("to: {{amqp: {{host: h, address: q, attributes: {{{attributes}}}}}}}"));
        assert_has(&site.fails(2, "check"), &[expected]);
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_client_certificate_logs_in_and_a_data_body_is_the_bare_payload() {
    let authority = Authority::new();
    let server = Server::up_with("rabbitmq", &authority, &[]);
    let (host, port) = (server.tls_address.ip(), server.tls_address.port());
    let tls = "{ca_file: ca.pem, cert_file: client.pem, key_file: client.key}";
    let site = Site::new(&format!(
        "to: {{amqp: {{host: {host}, port: {port}, tls: {tls}, mechanism: external, address: /queues/out, body: data}}}}"
    ));
    authority.install(&site);
    site.edit("{ascii: {}}", "{json: {}}");
    assert_has(&site.ok("validate t"), &["accepted by its client certificate"]);
    site.send(1..2);
    // RabbitMQ gives its own protocol's clients any other kind of body in AMQP 1.0's encoding.
    assert_eq!(output_of(&mut server.amqp("consume", "-q out -c 1 cat")), r#"{"n":1,"text":"event"}"#);

    authority.install_server(&site, server.address);
    site.edit("client.", "server.");
    assert_has(&site.fails(1, "validate t"), &["FAILED login", "the client certificate's name"]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_durable_subscription_outlasts_a_stop_a_kill_a_reload_and_a_validation() {
    let (server, site) = (Server::up("artemis"), Site::empty());
    let source = format!("{{{}, address: news, subscription: plant, transport: t}}", server.login());
    site.configure("to: {file: {path: out}}", &format!("listeners: {{in: {{from: {{amqp: {source}}}}}}}"));
    let publisher =
        Site::new(&format!("to: {{amqp: {{{}, address: news, is_topic: true}}}}", server.login()));
    let expect = |count| {
        let arrived =
            || BTreeSet::from_iter(numbers(site.read("out").rsplit_once('\n').unwrap_or_default().0));
        eventually("all have arrived", || arrived() == (0..count).collect());
    };
    site.start_subscribed().stop();
    publisher.send(0..10);
    site.ok("validate");
    let node = site.start();
    expect(10);
    site.ok("validate");
    drop(node);
    publisher.send(10..20);
    let _node = site.start();
    expect(20);

    let listeners = site.read("more.yaml");
    site.write("more.yaml", "");
    site.ok("reload");
    publisher.send(20..30);
    site.write("more.yaml", listeners);
    site.ok("reload");
    expect(30);
}
