//! The `modbus` listener, against pymodbus.

use serde_json::{Value, json};

use crate::support::*;

const PART: &str =
    "tags: {n: {holding: 10, type: string, length: 20}, text: {holding: 20, type: string, length: 20}}";

fn reading(server: &Server, settings: &str) -> Site {
    Site::taking(&format!(
        "modbus: {{host: {}, port: {}, {settings}}}",
        server.address.ip(),
        server.address.port()
    ))
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn each_table_type_and_order_is_read_and_a_missing_register_is_named() {
    let server = Server::up("pymodbus");
    let site = reading(
        &server,
        "transport: t, tags: {a: {holding: 100, type: int16}, b: {holding: 101, type: uint32}, \
         c: {holding: 103, type: float32}, d: {holding: 105, type: float64}, e: {holding: 109, type: int64}, \
         f: {holding: 113, type: string, length: 4}, g: {holding: 115, type: uint32, order: CDAB}, \
         h: {holding: 117, type: uint32, order: BADC}, i: {holding: 119, type: uint32, order: DCBA}, \
         k: {holding: 100, bit: 0}, l: {input: 0, count: 2}, m: {coil: 1}, n: {discrete: 2}, o: {holding: 200, count: 300}}",
    );
    assert_has(&site.ok("validate in"), &["c = 12.3"]);
    let wrong = reading(&server, "transport: t, tags: {a: {holding: 100}, z: {holding: 150}}");
    assert_has(&wrong.fails(1, "validate in"), &["holding 150", "(z)", "count from 0"]);
    let _node = site.start();
    eventually("it has an event", || site.read("out").ends_with('\n'));
    let expected = json!({
        "a": -2, "b": 4_000_000_000_u32, "c": 12.3, "d": -0.125, "e": -9_007_199_254_740_993_i64, "f": "SN-7", "g": 0x0102_0304,
        "h": 0x0102_0304, "i": 0x0102_0304, "k": false, "l": [7, 8], "m": true, "n": true, "o": all(0..300),
    });
    assert_eq!(serde_json::from_str::<Value>(&site.read("out")).unwrap(), expected);
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn a_refused_part_is_kept_and_signalled() {
    let server = Server::up("pymodbus");
    let site = reading(
        &server,
        &format!(
            "map: m, {PART}, trigger: {{tag: {{holding: 0}}, ack: {{holding: 1}}, error: {{holding: 2}}}}"
        ),
    );
    server.make_parts(&format!("{}poison\n{}", events(0..1), events(1..2)));
    let _node = site.start();
    eventually("all are acknowledged", || server.acknowledged().len() == 3);
    assert_eq!(server.acknowledged(), [0, 1, 0]);
    assert_has(&site.browse("DEAD.LETTER")[0].to_string(), &["poison"]);
}

/// Kills the node at random moments while a PLC makes parts as fast as they are acknowledged. `SOAK_KILLS` sets how often.
pub(super) fn check_kills(server: &Server, site: &Site) {
    let kills = std::env::var("SOAK_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    site.edit("path: out}}", "path: out}}, initial_state: stopped");
    let mut made = 0;
    for _ in 0..kills {
        let before = server.acknowledged().len() as u64;
        server.make_parts(&events(made..before + 30));
        made = made.max(before + 30);
        let _node = site.start();
        spin_until("a part is acknowledged", || server.acknowledged().len() as u64 > before);
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..15_000)));
    }
    let _node = site.start();
    eventually("all are acknowledged", || server.acknowledged().len() as u64 == made);
    site.ok("transport start t");
    site.wait_until("/ledger/queued", 0);
    assert_eq!(numbers(&site.read("out")), all(0..made));
    println!("{made} parts, {kills} kills");
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn each_part_counts_once_through_kills() {
    let server = Server::up("pymodbus");
    check_kills(
        &server,
        &reading(
            &server,
            &format!("map: m, poll: 1ms, {PART}, trigger: {{tag: {{holding: 0}}, ack: {{holding: 1}}}}"),
        ),
    );
}
