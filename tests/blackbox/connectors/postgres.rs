//! The `postgres` transport, against PostgreSQL.

use crate::support::*;

fn site_for(server: &Server, settings: &str, inputs: &str) -> Site {
    let site =
        Site::new(&format!("to: {{postgres: {{{}, database: postgres, {settings}}}}}", server.login()));
    site.edit(
        "n: int64, text: string}, payload: {ascii: {}}",
        &format!("{inputs}}}, payload: {{pairs: {{}}}}"),
    );
    site
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn every_value_is_stored_as_it_is_by_each_way_of_writing() {
    let server = Server::up("postgres");
    let columns = r#""o""dd" text, big numeric, ok bool, at timestamptz, raw bytea, absent int"#;
    server.sql(&format!(
        r#"CREATE SCHEMA plant; CREATE TABLE plant."Rows" ({columns}); CREATE UNIQUE INDEX ON plant."Rows" (ok);
           CREATE PROCEDURE add({columns}) LANGUAGE sql AS $$ INSERT INTO plant."Rows" VALUES ($1, $2, $3, $4, $5, $6) $$"#
    ));
    let inputs = "'o\"dd': string, big: decimal, ok: bool, at: timestamp, raw: bytes, absent: {type: int8, optional: true}";
    let event = r#"{"o\"dd":"\\N\t'); DROP --\r\n\\.\nü","big":12345678901234567890.10,"ok":true,"at":"2027-01-01T09:00:00.123456+01:00","raw":"AP9c"}"#;
    for settings in [
        "table: plant.Rows",
        "table: plant.Rows, bulk: false",
        "table: plant.Rows, operation: upsert, key: ok",
        "procedure: add",
    ] {
        let site = site_for(&server, settings, inputs);
        site.ok("validate");
        site.write("in", event);
        assert_has(&site.ok("send m in"), &["1 delivered"]);
        assert_eq!(
            server.sql(r#"DELETE FROM plant."Rows" RETURNING *, absent IS NULL"#),
            "\\N\t'); DROP --\r\n\\.\nü|12345678901234567890.10|t|2027-01-01 08:00:00.123456+00|\\x00ff5c||t\n"
        );
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn changes_to_one_row_keep_their_order_and_none_is_lost_or_rounded_in_silence() {
    let server = Server::up("postgres");
    server.sql("CREATE TABLE levels (text text PRIMARY KEY, n numeric(9, 1))");
    site_for(&server, "table: levels, operation: upsert, key: text", "n: decimal, text: string")
        .send(0..2000);
    assert_eq!(server.sql("TABLE levels"), "event|1999.0\n");

    let site = site_for(&server, "table: levels, operation: update, key: text", "n: decimal, text: string");
    site.write("in.csv", "n,text\n1,event\n2,unknown\n3.50,event\n4.25,event\n5.5,event\n");
    let _node = site.start();
    site.ok("send m in.csv");
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["dead_lettered"], 2);
    assert_eq!(server.sql("TABLE levels"), "event|5.5\n");
    assert_has(&format!("{:?}", site.browse("DEAD.LETTER")), &["no row has its key", "column's 1 decimals"]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn maps_of_different_columns_share_a_table_in_order() {
    let server = Server::up("postgres");
    server.sql("CREATE TABLE mixed (place serial, n int, text text DEFAULT 'none', more jsonb)");
    let site = site_for(&server, "table: mixed", "n: int64, text: string");
    site.extend(
        "maps: {nested: {transport: t, inputs: {n: int64}, payload: {json: {document: {n: '{{ n }}', more: {a: ['{{ n }}']}}}}}}
routers: {both: {maps: [m, nested]}}",
    );
    site.write("in", events(1..3));
    site.ok("send both in");
    assert_eq!(
        server.sql("TABLE mixed"),
        "1|1|event|\n2|1|none|{\"a\": [1]}\n3|2|event|\n4|2|none|{\"a\": [2]}\n"
    );

    server.sql("TRUNCATE mixed; ALTER TABLE mixed ADD hundreds numeric(5, -2), ADD words tsvector");
    let node = site.start();
    for row in
        [r#"{"stray":1}"#, r#"{"hundreds":149}"#, r#"{"words":"'"}"#, r#"{"more":"1","hundreds":1200}"#]
    {
        node.post("/transports/t", row);
    }
    assert_eq!(site.wait_until("/depth", 0)["ledger"]["dead_lettered"], 3);
    assert_eq!(server.sql("SELECT more, hundreds FROM mixed"), "\"1\"|1200\n");
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn validate_compares_the_map_with_the_table_and_changes_nothing() {
    let server = Server::up("postgres");
    server.sql("CREATE TABLE parts (id serial, serial text NOT NULL, count int, made timestamptz); CREATE USER guest PASSWORD 'secret'");
    for (settings, inputs, expected) in [
        ("table: Parts", "serial: string", &["there is no \"Parts\""][..]),
        ("procedure: parts", "serial: string", &["there is no"]),
        ("table: parts", "serail: string", &["did you mean `serial`", "nothing fills `serial`"]),
        (
            "table: parts",
            "serial: string, count: float64, made: bool",
            &["`count` is a number with decimals", "`made` is a boolean"],
        ),
        ("table: parts", "serial: {type: string, optional: true}", &["its column is NOT NULL"]),
        (
            "table: parts, operation: upsert, key: serial",
            "serial: string",
            &["no unique or exclusion constraint"],
        ),
    ] {
        assert_has(&site_for(&server, settings, inputs).fails(1, "validate"), expected);
    }
    let site = site_for(&server, "table: parts", "serial: string, count: int32, made: timestamp");
    assert_has(&site.ok("validate"), &["the 3 values of m fit", "can be made"]);
    site.edit("user: app", "user: guest");
    assert_has(&site.fails(1, "validate"), &["permission denied"]);
    server.sql("GRANT INSERT ON parts TO guest");
    assert_has(&site.fails(1, "validate"), &["cannot create", "exactly_once: false"]);
    site.edit("table: parts", "table: parts, exactly_once: false");
    assert_has(&site.fails(1, "validate"), &["`id` is filled from parts_id_seq", "lacks USAGE"]);
    server.sql("GRANT USAGE ON parts_id_seq TO guest");
    site.ok("validate");
    site.edit("pairs: {}", "json: {}");
    assert_has(&site.ok("validate"), &["no payload is compared"]);
    server.sql("REVOKE INSERT ON parts FROM guest");
    assert_has(&site.fails(1, "validate"), &["permission denied"]);
    assert_eq!(server.sql("SELECT to_regclass('towline_batches'), count(*) FROM parts"), "|0\n");
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn cuts_kills_and_commits_that_arrive_late_double_nothing() {
    let (server, mut rng) = (Server::up("postgres"), fastrand::Rng::with_seed(7));
    server.sql("CREATE TABLE results (place serial, n bigint, text text)");
    let (relay, site) =
        (Relay::to(server.address).unwrap(), site_for(&server, "table: results", "n: int64, text: string"));
    site.edit(&format!("port: {}", server.address.port()), &format!("port: {}", relay.address.port()));
    site.edit("defaults: {", "defaults: {batch: {max_messages: 5}, timeouts: {execution: 2s}, ");
    let mut node = site.start();
    for round in 0..60 {
        let (written, more) = (relay.bytes(Direction::Out), rng.u64(1..3000));
        node.accept(round * 100..(round + 1) * 100);
        spin_until("a batch is on its way", || relay.bytes(Direction::Out) >= written + more);
        relay.stall(if rng.bool() { Direction::Out } else { Direction::Back });
        if round % 3 == 0 {
            drop(node);
            node = site.start();
        } else {
            relay.cut();
        }
        relay.flow();
    }
    site.wait_until("/ledger/delivered", 6000);
    assert_eq!(numbers(&server.sql("SELECT n || ',' FROM results ORDER BY place")), all(0..6000));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn nodes_that_share_a_transaction_pooler_write_their_own_rows_once_and_leave_nothing_behind() {
    let pooler = Server::up("pgbouncer");
    pooler.sql("CREATE TYPE word AS ENUM ('event'); CREATE DOMAIN amount AS numeric(9, 0)");
    let ways = [
        ("text", "table: t0"),
        ("word", "table: t1, exactly_once: false"),
        ("text", "table: t2, bulk: false"),
        ("word", "table: t3, operation: upsert, key: n"),
        ("word", "procedure: add"),
    ];
    for (index, (kind, _)) in ways.iter().enumerate() {
        let number = if *kind == "word" { "amount" } else { "numeric(9, 0)" };
        pooler.sql(&format!("CREATE TABLE t{index} (place serial, n {number} UNIQUE, text {kind})"));
    }
    pooler.sql("CREATE PROCEDURE add(n amount, text word) LANGUAGE sql AS $$ INSERT INTO t4 (n, text) VALUES ($1, $2) $$");
    std::thread::scope(|scope| {
        for ((_, settings), index) in ways.iter().zip(0..) {
            let pooler = &pooler;
            scope.spawn(move || {
                let site = site_for(pooler, settings, "n: decimal, text: string");
                site.edit("defaults: {", "defaults: {batch: {max_messages: 3}, ");
                site.ok("validate");
                let node = site.start();
                let own = index * 1000..index * 1000 + 200;
                node.accept(own.clone());
                assert!(site.wait_until("/ledger/delivered", 200)["last_error"].is_null());
                node.post("/maps/m", r#"{"n":0.5,"text":"event"}"#);
                site.wait_until("/ledger/dead_lettered", 1);
                assert_eq!(
                    numbers(&pooler.sql(&format!("SELECT n || ',' FROM t{index} ORDER BY place"))),
                    all(own)
                );
            });
        }
    });
    // The pooler passes its three connections round, so this sees each of them.
    for _ in 0..6 {
        let left = "SELECT count(*), current_setting('statement_timeout') FROM pg_prepared_statements";
        assert_eq!(pooler.sql(left), "0|0\n");
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn validate_checks_a_procedures_arguments_without_calling_it() {
    let server = Server::up("postgres");
    server.sql(
        "CREATE SEQUENCE calls; CREATE PROCEDURE add(n int) LANGUAGE sql AS $$ SELECT nextval('calls') $$",
    );
    site_for(&server, "procedure: add", "n: int32").ok("validate");
    assert_has(&site_for(&server, "procedure: add", "m: int32").fails(1, "validate"), &["does not exist"]);
    assert_eq!(server.sql("SELECT is_called FROM calls"), "f\n");
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn the_servers_timeout_halves_a_slow_batch_and_gives_a_slow_row_longer() {
    let server = Server::up("postgres");
    server.sql(
        "CREATE TABLE slow (place serial, n int, text text);
         CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN PERFORM pg_sleep(CASE new.n WHEN 0 THEN 0 WHEN 300 THEN 1.2 ELSE 0.005 END); RETURN new; END $$;
         CREATE TRIGGER wait BEFORE INSERT ON slow FOR EACH ROW EXECUTE FUNCTION wait()",
    );
    let site = site_for(&server, "table: slow", "n: int64, text: string");
    site.edit("defaults: {", "defaults: {timeouts: {execution: 500ms}, ");
    let node = site.start();
    for round in [0..300, 300..301] {
        node.accept(round.clone());
        site.wait_until("/ledger/delivered", round.end);
    }
    assert_has(&site.read("data/logs/exceptions.log"), &["57014"]);
    assert_eq!(numbers(&server.sql("SELECT n || ',' FROM slow ORDER BY place")), all(0..301));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_copy_that_fails_before_it_begins_is_not_now_and_confuses_no_later_answer() {
    let server = Server::up("postgres");
    server.sql("CREATE TABLE results (n int, text text)");
    let site = site_for(&server, "table: results, exactly_once: false", "n: int64, text: string");
    site.edit("retry: {", "retry: {short_count: 0, long_count: 0, ");
    let set_read_only = |value| {
        let alter = format!("ALTER SYSTEM SET default_transaction_read_only = {value}");
        output_of(server.psql().args(["-c", &alter, "-c", "SELECT pg_reload_conf()"]));
        eventually("it has taken effect", || {
            server.sql("SHOW default_transaction_read_only").trim() == value
        });
    };
    set_read_only("on");
    let node = site.start();
    node.accept(0..3);
    site.wait_until("/state", "paused");
    set_read_only("off");
    assert_eq!(site.wait_until("/ledger/delivered", 3)["last_error"]["kind"], "not_now");
    assert_eq!(server.sql("SELECT count(*) FROM results"), "3\n");
}
