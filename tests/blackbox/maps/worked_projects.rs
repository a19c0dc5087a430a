//! The projects in `maps/`, run as they are but for their addresses. `docs/walkthroughs.rs` runs those of the recipes too.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use crate::support::*;

/// A copy of a project whose cases pass, with another address in place of each of these ports.
fn project<const N: usize>(name: &str, ports: [u16; N]) -> (Site, [SocketAddr; N]) {
    let mut site = Site::empty();
    for name in ["PROXY_PASSWORD", "MES_SECRET", "MQTT_PASSWORD", "PGPASSWORD", "SUPPLIER_TOKEN"] {
        site.set_env(name, "secret");
    }
    site.ok(&format!("init --example {name}"));
    site.ok("map test");
    let move_port = |port| {
        let address = free_address();
        let text = site.read("towline.yaml").replace(&format!("127.0.0.1:{port}"), &address.to_string());
        let (before, after) = text.split_once(&format!("port: {port}")).unwrap_or((&text, ""));
        if let Some((start, gap)) = before.rsplit_once("127.0.0.1").filter(|_| !after.is_empty()) {
            site.write(
                "towline.yaml",
                format!("{start}{}{gap}port: {}{after}", address.ip(), address.port()),
            );
        } else {
            site.write("towline.yaml", &text);
        }
        address
    };
    let addresses = ports.map(move_port);
    (site, addresses)
}

#[test]
fn torque_records_go_from_tcp_to_a_queue() {
    let (site, [tools, _]) = project("torque-line", [4545, 14141]);
    let (_node, mut client) = (site.start(), Client::connect(tools));
    for record in site.read("tools.shift.txt").lines() {
        write!(client.0.get_mut(), "{record}$END$").unwrap();
        let mut answer = [0; 7];
        client.0.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"OK$END$");
    }
    site.wait_for_depth("TORQUE", 4);
    assert_eq!(site.browse("TORQUE")[2]["correlation_id"], "SN-1002, rework");
    assert_eq!(site.ok("queue get TORQUE --all"), payloads_for("mes", &site.read("tools.shift.expected")));
}

#[test]
fn quality_results_go_from_http_to_two_destinations() {
    let (site, [gauges, mes]) = project("quality", [8081, 9080]);
    let (_node, mut sink) = (site.start(), Sink::down());
    sink.address = mes;
    sink.start(None);
    assert_eq!(
        Client::connect(gauges).post("/maps/results", "", site.read("results.day.jsonl")).unwrap().status(),
        202
    );
    let expected = site.read("results.day.expected");
    eventually("the reject is filed", || site.read("out/cmm-2.csv") == payloads_for("rejects", &expected));
    eventually("the MES has both", || sink.requests().len() == 2);
    let requests = sink.requests();
    assert_eq!(format!("{}\n{}\n", requests[0].text(), requests[1].text()), payloads_for("mes", &expected));
    assert_eq!(requests[0].first_line, "POST /parts/H%2F2041/inspections HTTP/1.1");
    assert_has(requests[0].header("content-type").unwrap(), &["application/xml"]);
    assert_eq!(site.files("out").len(), 1);
}

#[test]
fn a_dropped_spreadsheet_goes_to_a_fixed_width_host() {
    let (site, [host]) = project("host-feed", [9023]);
    let records = Arc::new(Mutex::new(Vec::new()));
    let kept = records.clone();
    serve(host, None, move |mut stream| {
        let mut record = [0; 52];
        while stream.read_exact(&mut record).is_ok() {
            kept.lock().unwrap().push(record);
            _ = stream.get_mut().write_all(&[0x06]);
        }
    });
    for name in ["shipment.week.csv", "shipment.ambiguous.csv"] {
        site.write(&format!("drop/{name}"), site.read(name));
    }
    let _node = site.start();
    eventually("both rows have arrived", || records.lock().unwrap().len() == 2);
    // The length, `SH00004711` and `Mü`.
    assert_eq!(&records.lock().unwrap()[0][..14], b"\0\x32\xe2\xc8\xf0\xf0\xf0\xf0\xf4\xf7\xf1\xf1\xd4\xdc");
    eventually("the other has failed", || site.path("drop/failed/shipment.ambiguous.csv").exists());
    assert_has(&site.read("drop/failed/shipment.ambiguous.csv.reason"), &["line 2", "`read.date_order`"]);
}

#[test]
fn the_cases_of_the_recipes_projects_pass() {
    for name in ["alerts", "erp-orders", "gateway", "test-report"] {
        project(name, []);
    }
}

#[test]
fn init_has_every_file_of_every_project() {
    let names_in = |folder: &std::path::Path| {
        let entries = std::fs::read_dir(folder).unwrap().flatten().filter(|entry| entry.path().is_file());
        BTreeSet::from_iter(entries.map(|entry| entry.file_name()))
    };
    let folders = std::fs::read_dir(repository().join("maps")).unwrap().flatten();
    for folder in folders.filter(|entry| entry.path().is_dir()) {
        let site = Site::empty();
        site.ok(&format!("init --example {}", folder.file_name().display()));
        std::fs::remove_file(site.path("towline.schema.json")).unwrap();
        assert_eq!(names_in(&site.path("")), names_in(&folder.path()));
    }
    assert_has(&Site::empty().fails(2, "init --example nothing"), &["plc-to-mq"]);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn parts_are_put_through_a_proxy_with_oauth2_and_the_bad_ones_are_set_aside() {
    let (site, [stations]) = project("mes-api", [8083]);
    let enterprise = Enterprise::up();
    enterprise.trust(&site);
    site.edit("# tls:", "tls:");
    for (port, address) in [
        (9443, enterprise.api.tls_address),
        (9444, enterprise.tokens.tls_address),
        (3128, enterprise.proxy.address),
    ] {
        site.edit(&format!("127.0.0.1:{port}"), &address.to_string());
    }
    site.ok("validate");
    let _node = site.start();
    let post = |events: &str| {
        assert_eq!(Client::connect(stations).post("/maps/part", "", events).unwrap().status(), 202)
    };
    let shift = site.read("part.shift.jsonl");
    post(&shift);
    eventually("the line has gone on until both are set aside", || {
        post(&shift.lines().next().unwrap().replace("SN-1001", "SN-2000"));
        site.browse("DEAD.LETTER").len() == 2
    });
    assert_eq!(
        enterprise.part("SN-1001"),
        r#"{"station":"leak test","passed":true,"time":"2027-01-04T06:04:00Z"}"#
    );
    let dead = site.browse("DEAD.LETTER");
    assert_has(&dead[0].to_string(), &["no such order"]);
    assert_has(&dead[1].to_string(), &["HTTP 500"]);
}

/// Runs a project beside its simulator, until that has had two parts accepted, and gives what was delivered.
fn run_with_simulator(site: &Site, address: SocketAddr) -> String {
    let mut command = std::process::Command::new("python3");
    command.arg(site.path("simulator.py")).args([address.ip().to_string(), address.port().to_string()]);
    command.env("PYTHONPATH", repository().join("target/servers/plc/python"));
    let _simulator =
        Node::adopt(command.stdout(std::fs::File::create(site.path("said")).unwrap()).spawn().unwrap());
    let _node = site.start();
    eventually("two parts are accepted", || site.read("said").matches("is accepted").count() >= 2);
    eventually("both are delivered", || site.read("out/parts.jsonl").lines().count() >= 2);
    site.read("out/parts.jsonl")
}

#[test]
fn a_press_hands_its_parts_over_by_modbus() {
    let (site, [press]) = project("press", [5020]);
    let parts = run_with_simulator(&site, press);
    assert_has(&parts, &["{\"serial\":1001,\"force\":", "\n{\"serial\":1002,\"force\":", "\"passed\":"]);
}

#[cfg(feature = "opcua")]
#[test]
#[ignore = "needs `tests/servers install`"]
fn a_cell_hands_its_parts_over_by_opc_ua() {
    let (site, [cell]) = project("screwing-cell", [4840]);
    let parts = run_with_simulator(&site, cell);
    assert_has(
        &parts,
        &["{\"serial\":\"SN-1\",\"torques\":[1", "\n{\"serial\":\"SN-2\"", "\"measured\":\"20"],
    );
}

#[test]
fn a_test_stand_is_followed_and_its_scanner_is_dialled() {
    let (site, [scanner]) = project("test-stand", [2112]);
    let scanner = std::net::TcpListener::bind(scanner).unwrap();
    site.write("results/ST4_0104.csv", site.read("leak.day.csv"));
    let _node = site.start();
    let rows = site.read("leak.day.expected");
    eventually("the rows have arrived", || site.read("out/mes.jsonl") == rows);
    scanner.accept().unwrap().0.write_all(b"\x02SN-1003\x03").unwrap();
    eventually("the scan has arrived", || {
        site.read("out/mes.jsonl") == rows.clone() + "{\"serial\":\"SN-1003\"}\n"
    });
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn orders_come_from_a_table_an_outbox_and_an_api() {
    let (site, [supplier]) = project("erp-orders", [9090]);
    let database = Server::up("postgres");
    database.sql(&site.read("schema.sql"));
    let address = format!("host: {}\n        port: {}", database.address.ip(), database.address.port());
    site.edit("host: 127.0.0.1\n        port: 5432", &address);
    Api::at(supplier).add(serde_json::json!({"article": "S-7", "quantity": 900}));
    site.ok("validate");
    let _node = site.start();
    eventually("all have arrived", || site.read("out/line.txt").lines().count() == 4);
    assert_has(
        &site.read("out/line.txt"),
        &["ORDER 1 H-2041 250\n", "ORDER 2 H-2042 40\n", "CANCEL 2\n", "ARRIVED S-7 900\n"],
    );
    eventually("the outbox is marked", || database.sql("SELECT count(sent_at) FROM cancellations") == "1\n");
}
