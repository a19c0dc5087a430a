//! A backlog drained into each real server, beside that server's own bulk client. It needs `tests/servers install`.

use std::fs::{self, File};

use serde_json::Value;

use crate::load::{Counter, INPUTS, event};
use crate::support::{Server, Site, output_of};
use crate::{median, rate};

const ROUNDS: usize = 3;
const COLUMNS: &str = "serial text, station text, part text, count int, torque float8, angle float8, ok bool, operator text, time timestamptz";

/// `own` is given the same messages, one on each line. Both times include starting and logging in.
fn compare(name: &str, (to, payload): (&str, &str), count: usize, own: impl Fn(File)) {
    let site = Site::empty();
    let maps = format!(
        "maps: {{torque: {{transport: t, inputs: {INPUTS}, payload: {{{payload}: }}}}, row: {{transport: f, inputs: {INPUTS}, payload: {{ascii: }}}}}}\n\
         transports: {{f: {{to: {{file: {{path: unused}}}}}}}}"
    );
    site.configure(&format!("to: {{{to}}}"), &maps);
    site.edit("{ascii: {}}", "{json: {}}");
    site.write("events", (0..count).map(event).collect::<String>());
    site.write("nothing", "[]");
    site.write("lines", site.ok("map render row events"));
    let round = |_| {
        _ = fs::remove_dir_all(site.path("data"));
        for command in ["transport stop t", "send torque events", "transport start t"] {
            site.ok(command);
        }
        let ours = rate(count, || {
            let outcome: Value = serde_json::from_str(&site.ok("send torque nothing --json")).unwrap();
            assert_eq!(outcome["transports"]["t"]["delivered"], count);
        });
        [ours, rate(count, || own(File::open(site.path("lines")).unwrap()))]
    };
    let rounds: Vec<[f64; 2]> = (0..ROUNDS).map(round).collect();
    let [ours, theirs] = [0, 1].map(|side| median(rounds.iter().map(|round| round[side]).collect()));
    println!("| {name} | {ours:.0} | {theirs:.0} | {:.2} |", ours / theirs);
}

/// Events a second that a listener takes and passes on, from its start, once `publish` has left them at the broker.
fn listen(name: &str, source: &str, count: usize, publish: impl FnOnce(File)) -> String {
    let (site, counter) = (Site::empty(), Counter::up());
    let map = format!("maps: {{torque: {{transport: t, inputs: {INPUTS}, payload: {{ascii: }}}}}}");
    site.configure(&counter.to(), &format!("{map}\nlisteners: {{in: {{from: {{{source}}}}}}}"));
    site.write("events", (0..count).map(event).collect::<String>());
    site.start_subscribed().stop();
    publish(File::open(site.path("events")).unwrap());
    let taken = rate(count, || {
        let _node = site.start();
        counter.wait_for(count);
    });
    format!("| {name} | {taken:.0} |\n")
}

pub fn run() {
    let mut listeners = String::new();
    println!("\n| Server, and its own client | Towline | That client | Ratio |\n|---|---|---|---|");
    let server = Server::up("mosquitto");
    compare(
        "Mosquitto, `mosquitto_pub -l -q 1`",
        (&format!("mqtt: {{{}, topic: out/a}}", server.login()), "ascii"),
        60_000,
        |lines| {
            output_of(server.mosquitto("pub", "-V 5 -t out/a -l").stdin(lines));
        },
    );
    let source = format!("mqtt: {{{}, topic: in, map: torque}}", server.login());
    listeners += &listen("`mqtt`", &source, 60_000, |events| {
        _ = output_of(server.mosquitto("pub", "-t in -l").stdin(events))
    });

    let server = Server::up("postgres");
    server.sql(&format!("CREATE TABLE results ({COLUMNS})"));
    let to = format!("postgres: {{{}, database: postgres, table: results}}", server.login());
    compare("PostgreSQL, `psql \\copy` in one transaction", (&to, "pairs"), 500_000, |lines| {
        output_of(server.psql().args(["-c", "\\copy results FROM pstdin CSV"]).stdin(lines));
    });
    let server = Server::up("rabbitmq");
    let to = format!("amqp: {{{}, address: /queues/out}}", server.login());
    compare(
        "RabbitMQ quorum queue, `amqp-publish -l -p`, which waits for no confirmation",
        (&to, "ascii"),
        100_000,
        |lines| {
            output_of(server.amqp("publish", "-r out -p -l").stdin(lines));
        },
    );

    let source = format!("amqp: {{{}, address: /queues/in, map: torque}}", server.login());
    listeners += &listen("`amqp`", &source, 100_000, |events| {
        _ = output_of(server.amqp("publish", "-r in -p -l").stdin(events))
    });

    #[cfg(feature = "kafka")]
    {
        let server = Server::up("kafka");
        server.make_topic("out", 1);
        let to = format!("kafka: {{{}, topic: out}}", server.login());
        let arguments = "--topic out --num-records 2000000 --record-size 105 --throughput -1 --command-property acks=all batch.size=65536";
        compare("Kafka, `ProducerPerformance` with `acks=all`", (&to, "ascii"), 2_000_000, |_| {
            output_of(&mut server.kafka("ProducerPerformance", arguments));
        });
        server.make_topic("in", 1);
        let source = format!("kafka: {{{}, topic: in, group: g, map: torque}}", server.login());
        listeners += &listen("`kafka`", &source, 500_000, |events| {
            _ = output_of(server.kafka("ConsoleProducer", "--topic in").stdin(events))
        });
    }
    print!("\n| Listener, with a backlog at the broker | Events a second |\n|---|---|\n{listeners}");
}
