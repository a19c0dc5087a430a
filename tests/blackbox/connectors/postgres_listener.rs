//! The `postgres` listener, against a real server.

use std::io::Write;
use std::process::Stdio;

use crate::support::*;

const TABLE: &str = "CREATE TABLE parts (id serial, at timestamptz DEFAULT now(), n int, text text DEFAULT 'x', sent bool DEFAULT false)";

fn polling(server: &Server, settings: &str) -> Site {
    Site::taking(&format!("postgres: {{{}, database: postgres, every: 20ms, {settings}}}", server.login()))
}

fn server() -> Server {
    let server = Server::up("postgres");
    server.sql(TABLE);
    server
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_row_that_commits_late_is_not_missed() {
    let server = server();
    let sites = ["id", "at"]
        .map(|cursor| polling(&server, &format!("query: select * from parts, cursor: {cursor}, map: m")));
    let _nodes = sites.each_ref().map(Site::start_subscribed);
    let mut slow = server.psql().stdin(Stdio::piped()).spawn().unwrap();
    let mut input = slow.stdin.take().unwrap();
    writeln!(input, "BEGIN; INSERT INTO parts (n) VALUES (1);").unwrap();
    eventually("it has its number", || server.sql("SELECT is_called FROM parts_id_seq") == "t\n");
    server.sql("INSERT INTO parts (n) VALUES (2)");
    for site in &sites {
        site.wait_for_problem("new rows wait for the open transaction");
    }
    writeln!(input, "COMMIT;").unwrap();
    drop(input);
    slow.wait().unwrap();
    for site in &sites {
        site.wait_for_out("1,x\n2,x\n");
        site.wait_until_well();
    }
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn rows_that_share_a_time_are_each_taken_once_through_a_full_queue_and_a_kill() {
    let server = server();
    server.sql("INSERT INTO parts (n) SELECT generate_series(1, 9000); INSERT INTO parts (n, at) VALUES (0, '2099-01-01')");
    let site = polling(&server, "query: select * from parts, cursor: at, map: m");
    site.edit("path: out}}", "path: out}}, initial_state: stopped, store_and_forward: {max_storage: 100KB}");
    let node = site.start();
    site.wait_for_problem("messages wait");
    drop(node);
    let _node = site.start();
    site.ok("transport start t");
    server.sql("INSERT INTO parts (n) VALUES (9001)");
    eventually("the last has arrived", || site.read("out").ends_with("9001,x\n"));
    let mut taken = numbers(&site.read("out"));
    taken.sort_unstable();
    assert_eq!(taken, all(1..9002));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn values_keep_their_form_and_a_table_that_begins_again_is_noticed() {
    let server = server();
    server.sql("INSERT INTO parts (n) SELECT generate_series(1, 9999)");
    let query = "query: 'select id, n, 12345678901234567890.10 as mass, array[1, 2] as list from parts; '";
    let site = polling(&server, &format!("{query}, cursor: id, start: latest, transport: t"));
    let _node = site.start_subscribed();
    server.sql("INSERT INTO parts (n) VALUES (null)");
    site.wait_for_out("{\"id\":10000,\"n\":null,\"mass\":12345678901234567890.10,\"list\":[1,2]}\n");
    server.sql("TRUNCATE parts RESTART IDENTITY");
    eventually("it is noticed", || {
        server.sql("INSERT INTO parts (n) VALUES (5)");
        site.run("status --check").stdout.contains("behind its position")
    });
    site.ok("position reset in --to 0");
    eventually("it is taken", || site.read("out").contains("\"n\":5"));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_mark_that_leaves_rows_in_the_query_is_undone_and_repeats_nothing() {
    let server = server();
    server.sql("INSERT INTO parts (n, text) VALUES (1, 'a\"\\'), (2, 'b''}')");
    let outbox = "cursor: text, map: m, then: 'update parts set sent = true where text = any($1)'";
    let site = polling(&server, &format!("query: select * from parts, {outbox}"));
    let node = site.start();
    site.wait_for_problem("still gives the rows");
    node.stop();
    site.write("more.yaml", site.read("more.yaml").replace("from parts", "from parts where not sent"));
    let _node = site.start();
    server.sql("INSERT INTO parts (n) VALUES (3)");
    site.wait_for_out("1,\"a\"\"\\\"\n2,b'}\n3,x\n");
    eventually("all are marked", || server.sql("SELECT bool_and(sent) FROM parts") == "t\n");
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn validate_refuses_a_cursor_behind_which_rows_could_appear() {
    let server = server();
    server
        .sql("ALTER SEQUENCE parts_id_seq CACHE 20; ALTER DATABASE postgres SET timezone = 'Europe/Berlin'");
    let cases = [
        ("id", "has a cache"),
        ("text", "of the type text"),
        ("local", "no time zone"),
        ("ID", "names are exact"),
    ];
    for (cursor, cause) in cases {
        let site = polling(
            &server,
            &format!("query: 'select *, at::timestamp as local from parts', cursor: {cursor}, map: m"),
        );
        assert_has(&site.fails(1, "validate in"), &[cause]);
    }
}
