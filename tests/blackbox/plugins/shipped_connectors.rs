//! The connectors in `plugins/`: any DB-API database, and Siemens S7.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::*;

fn shipped(name: &str) -> String {
    repository().join(format!("plugins/{name}/{name}.py")).display().to_string()
}

#[test]
fn dbapi_delivers_exactly_once_to_sqlite() {
    let site = Site::empty();
    let output =
        site.run_with(site.command("plugin test --kills 6").current_dir(repository().join("plugins/dbapi")));
    assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
    assert_has(&output.stdout, &["ok     Poison", "ok     Kills"]);
}

#[test]
fn dbapi_explains_bad_settings_at_validate() {
    let faults = [
        ("driver: sqlite3, connect: a.db, table: missing", "no such table"),
        ("driver: sqlite3, connect: a.db, tabel: t", "no setting `tabel`"),
        ("driver: sqlite3, connect: a.db, table: 't; DROP TABLE t'", "not a plain name"),
        ("driver: sqlite3, connect: {database: a.db, isolation_level: null}, table: t", "commits each row"),
        ("driver: no_such_driver, connect: a, table: t", "install the driver"),
    ];
    for (config, message) in faults {
        let site =
            Site::new(&format!("to: {{custom: {{plugin: {}, config: {{{config}}}}}}}", shipped("dbapi")));
        assert_has(&site.fails(1, "validate t"), &[message]);
    }
}

#[test]
#[ignore = "needs PostgreSQL and psycopg"]
fn dbapi_delivers_exactly_once_to_postgresql_through_outages_and_keeps_values_exact() {
    let server = Server::up("postgres");
    server.sql(
        "CREATE TABLE events (place serial, n bigint, text text CHECK (text <> 'poison'), id uuid UNIQUE)",
    );
    let site = Site::empty();
    let psql = format!("psql -XAtq postgresql://app:secret@{}/postgres -c", server.address);
    let login = "user: app, password: secret, dbname: postgres, sslmode: disable";
    site.write(
        "cases/postgres.yaml",
        format!(
            "destination:\n  config: {{driver: psycopg, connect: {{host: '{{{{host}}}}', port: '{{{{port}}}}', {login}}}, table: events, id_column: id}}\n  \
             server: {}\n  received: {psql} 'SELECT n FROM events ORDER BY place'\n  exactly_once: true\n  poison: true",
            server.address
        ),
    );
    let said = site.ok(&format!("plugin test {} --kills 4", shipped("dbapi")));
    assert_has(&said, &["ok     Outage", "ok     Hang", "ok     KillBeforeAcknowledgement", "ok     Crash"]);

    server.sql("CREATE TABLE exact (price numeric, at timestamptz, note text, more jsonb)");
    let statement = "INSERT INTO exact VALUES (:price, :at, :note || '% :price', :more::jsonb)";
    let (host, port) = (server.address.ip(), server.address.port());
    let config = format!(
        "driver: psycopg, connect: {{host: {host}, port: {port}, {login}}}, statement: \"{statement}\", times: [at]"
    );
    site.configure(&format!("to: {{custom: {{plugin: {}, config: {{{config}}}}}}}", shipped("dbapi")), "");
    let node = site.start();
    node.post("/transports/t", r#"{"price": 12345678901234567890.10, "at": "2027-01-01T08:15:00.250Z", "note": "'); --", "more": {"a": [0.10]}}"#);
    site.wait_until("/ledger/delivered", 1);
    let row = server.sql("SELECT price, extract(epoch FROM at), note, more FROM exact");
    assert_eq!(row.trim(), r#"12345678901234567890.10|1798791300.250000|'); --% :price|{"a": [0.10]}"#);
}

#[test]
#[ignore = "needs python-snap7"]
fn s7_counts_each_part_once_through_kills_with_a_counter_that_wraps_or_a_bit() {
    for (style, trigger, parts) in [("counter", "DB1.DBB0:BYTE", 300), ("bit", "DB1.DBX0.0:BOOL", 150)] {
        let address = free_address();
        let mut plc = Command::new("python3");
        plc.arg(repository().join("tests/plugins/plc.py"));
        plc.args([address.ip().to_string(), address.port().to_string(), parts.to_string(), style.into()]);
        let mut plc = plc.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(plc.stdout.take().unwrap()).lines();
        let _plc = Node::adopt(plc);
        assert_eq!(said.next().unwrap().unwrap(), "ready");

        let site = Site::empty();
        let tags = "{n: 'DB1.DBD2:DINT', force: 'DB1.DBD6:REAL', name: 'DB1:10:STRING[10]', \
                    bits: 'DB1.DBX22.7:BOOL[3]', at: 'DB1:24:LDT', took: 'DB1:32:TIME'}";
        let config = format!(
            "host: {}, port: {}, tags: {tags}, trigger: {{tag: '{trigger}', ack: 'DB1.DBB1:BYTE'}}",
            address.ip(),
            address.port()
        );
        let more = format!(
            "listeners: {{press: {{from: {{custom: {{plugin: {}, config: {{{config}}}, map: part, every: 1ms}}}}}}}}\n\
             maps: {{part: {{transport: t, inputs: {{n: int32, force: float64, name: string, bits: {{type: bool, array: true}}, \
             at: timestamp, took: int32}}, payload: {{ascii: {{}}}}}}}}",
            shipped("s7")
        );
        site.configure(
            "to: {file: {path: out}}, initial_state: stopped",
            &more.replace("DB1.DBD6", "DB9.DBD6"),
        );
        assert_has(&site.fails(1, "validate press"), &["cannot read DB9"]);
        site.configure("to: {file: {path: out}}, initial_state: stopped", &more);
        for round in 1..=10 {
            let _killed = site.start();
            spin_until("more parts are in", || {
                site.transport()["depth"].as_u64() >= Some(round * parts / 15)
            });
        }
        let _node = site.start();
        site.ok("transport start t");
        site.wait_until("/ledger/delivered", parts);
        assert_eq!(said.next().unwrap().unwrap(), "done");
        assert_eq!(
            site.read("out"),
            String::from_iter(
                (0..parts).map(|n| format!(
                    "{n},42.3,Préss,true|false|true,2027-01-01T08:15:00.123456789Z,-1500\n"
                ))
            )
        );
    }
}
