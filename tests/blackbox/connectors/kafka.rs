//! The `kafka` transport and listener, against Apache Kafka and its own tools.

mod cluster;

use std::collections::BTreeSet;
use std::fs::File;

use crate::support::*;

fn produce(server: &Server, lines: &str, arguments: &str) -> std::process::Child {
    server.home.write("lines", lines);
    let mut producer = server.kafka("ConsoleProducer", &format!("--topic in {arguments}"));
    producer
        .stderr(std::process::Stdio::null())
        .stdin(File::open(server.home.path("lines")).unwrap())
        .spawn()
        .unwrap()
}

fn consuming(server: &Server) -> Site {
    let (site, source) =
        (Site::empty(), format!("{{{}, topic: in, group: g, map: m, session_timeout: 3s}}", server.login()));
    site.configure("to: {file: {path: out}}", &format!("listeners: {{in: {{from: {{kafka: {source}}}}}}}"));
    site
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn keys_and_headers_come_from_inputs_and_a_missing_topic_holds_the_queue() {
    let server = Server::up("kafka");
    let settings =
        "topic: out, key: '{{ text }}', headers: {plant: A, number: '#{{ n }}'}, compression: zstd";
    let site = Site::new(&format!("to: {{kafka: {{{}, {settings}}}}}", server.login()));
    assert_has(&site.fails(1, "validate"), &["FAILED destination", "no such topic"]);
    let node = site.start();
    let id = node.post("/maps/m", order(7, "a b/ü")).json()["first_id"].take();
    site.wait_until("/last_error/kind", "misconfigured");

    server.make_topic("out", 3);
    site.wait_until("/ledger/delivered", 1);
    let read = server
        .read_topic("out", "--formatter-property print.key=true --formatter-property print.headers=true");
    assert_eq!(read, format!("towline-id:{},plant:A,number:#7\ta b/ü\t7,a b/ü\n", id.as_str().unwrap()));
    assert_has(&site.ok("validate"), &["partitions: 3"]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_listener_resumes_at_its_offset_and_keeps_a_bad_record() {
    let server = Server::up("kafka");
    server.make_topic("in", 1);
    let site = consuming(&server);
    site.edit("text: string}", "text: {type: string, path: kafka.key}}");
    site.write("more.yaml", site.read("more.yaml").replace("secret", "guess"));
    let node = site.start();
    eventually("it names the cause", || site.read("stderr").contains("the login is wrong"));
    node.stop();

    site.write("more.yaml", site.read("more.yaml").replace("guess", "secret"));
    let keyed = "--reader-property parse.key=true --reader-property null.marker=NULL";
    assert!(
        produce(&server, "a\t{\"n\":1}\nb\tnonsense\nc\tNULL\nd\t{\"n\":2}\n", keyed)
            .wait()
            .unwrap()
            .success()
    );
    let node = site.start();
    eventually("both have come", || site.read("out") == "1,a\n2,d\n");
    node.stop();

    assert!(produce(&server, "e\t{\"n\":3}\n", keyed).wait().unwrap().success());
    let _node = site.start();
    eventually("the third has come", || site.read("out").contains("3,e"));
    assert_eq!(site.read("out"), "1,a\n2,d\n3,e\n");
    assert_has(&site.browse("DEAD.LETTER --origin in")[0].to_string(), &["partition 0, offset 1"]);
    assert_eq!(site.ok("queue get DEAD.LETTER --all"), "nonsense\n");
}

#[test]
fn a_mechanism_needs_a_user() {
    let site = Site::new("to: {kafka: {host: h, topic: a, mechanism: scram-sha-256}}");
    assert_has(&site.fails(2, "check"), &["mechanism", "needs a `user`"]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn three_nodes_split_a_topic_while_one_is_killed_and_nothing_is_lost() {
    const ROUND: u64 = 20_000;
    let server = Server::up("kafka");
    server.make_topic("in", 6);
    let sites = [(); 3].map(|()| consuming(&server));
    let mut nodes: Vec<Node> = sites.iter().map(Site::start_subscribed).collect();
    for round in 0..3 {
        eventually("each has two partitions", || {
            let members = output_of(
                &mut server.kafka("consumer.group.ConsumerGroupCommand", "--describe --group g --members"),
            );
            members.lines().filter(|line| line.trim_end().ends_with(" 2")).count() == 3
        });
        let lines: String =
            (round * ROUND..(round + 1) * ROUND).map(|n| format!("{n}\t{}", events(n..n + 1))).collect();
        let before = sites[2].read("out").len();
        let mut producer = produce(&server, &lines, "--reader-property parse.key=true");
        if round < 2 {
            spin_until("the third is at work", || sites[2].read("out").len() > before);
            nodes.pop();
            nodes.push(sites[2].start_subscribed());
        }
        assert!(producer.wait().unwrap().success());
    }
    let whole_lines = |site: &Site| numbers(site.read("out").rsplit_once('\n').unwrap_or_default().0);
    eventually("every event has arrived", || {
        sites.iter().flat_map(whole_lines).collect::<BTreeSet<_>>() == (0..3 * ROUND).collect()
    });
    assert!(sites.iter().all(|site| whole_lines(site).len() > 1000));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_producer_and_a_consumer_log_in_with_tokens_and_outlast_them() {
    let tokens = Server::up("oauth2");
    let server = Server::up_with("kafka", &Authority::new(), &[("TOKEN_SERVER", tokens.address.to_string())]);
    server.make_topic("in", 1);
    let login = format!(
        "host: {}, port: {}, topic: in, sasl_extensions: {{logicalCluster: one}}, properties: {{client.id: line-3}}, oauth2: \
         {{token_url: 'http://{}/token', client_id: brief, client_secret: secret, parameters: {{resource: 'urn:kafka'}}}}",
        server.address.ip(),
        server.address.port(),
        tokens.address
    );
    let (producer, consumer) = (Site::new(&format!("to: {{kafka: {{{login}}}}}")), Site::empty());
    let source = format!("listeners: {{in: {{from: {{kafka: {{{login}, group: g, transport: t}}}}}}}}");
    consumer.configure("to: {file: {path: out}}", &source);
    let (node, _consuming, mut sent) = (producer.start(), consumer.start_subscribed(), 0);
    eventually("their first tokens have ended", || {
        node.accept(sent..sent + 1);
        sent += 1;
        tokens.home.read("log").matches("granted").count() >= 8
    });
    assert!(producer.wait_until("/ledger/delivered", sent)["last_error"].is_null());
    eventually("all have arrived", || consumer.read("out") == payloads(0..sent));
    assert_eq!(consumer.read("stderr").matches("subscribed to").count(), 1, "{}", consumer.read("stderr"));

    assert_has(&producer.ok("validate t"), &["gave a token", "the token is accepted"]);
    producer.edit("urn:kafka", "urn:other");
    assert_has(&producer.fails(1, "validate t"), &["FAILED login"]);
}

#[test]
fn a_property_that_could_break_a_promise_or_has_a_bad_value_is_named() {
    let site_with =
        |property| Site::new(&format!("to: {{kafka: {{host: h, topic: a, properties: {{{property}}}}}}}"));
    site_with("linger.ms: 20, socket.keepalive.enable: true").ok("check");
    for (property, expected) in [
        ("acks: 0", "promises"),
        ("linger.sm: 5", "`linger.ms`"),
        ("linger.ms: soon", "linger.ms"),
        ("partitioner: random", "in order"),
    ] {
        assert_has(&site_with(property).fails(2, "check"), &[expected]);
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_producer_notices_new_partitions() {
    let server = Server::up("kafka");
    server.make_topic("out", 1);
    let site = Site::new(&format!("to: {{kafka: {{{}, topic: out, key: '{{{{ n }}}}'}}}}", server.login()));
    let node = site.start();
    node.accept(0..1);
    site.wait_until("/ledger/delivered", 1);
    output_of(&mut server.kafka("TopicCommand", "--alter --topic out --partitions 2"));
    eventually("the new one has records", || {
        node.accept(0..20);
        !output_of(&mut server.kafka("GetOffsetShell", "--topic out")).contains("out:1:0\n")
    });
}
