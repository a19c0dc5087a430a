//! The soak again, with the sources that need a server: a table, an outbox, and a PLC on each of Modbus and OPC UA.

use std::ops::Range;

use super::soak;
use crate::support::*;

const TABLES: &str = "CREATE TABLE parts (id serial, n int, text text DEFAULT 'table');
                      CREATE TABLE outbox (id serial, n int, text text DEFAULT 'outbox')";

#[test]
#[ignore = "needs `tests/servers install`"]
fn tables_and_plcs_lose_nothing_and_repeat_nothing_either() {
    let [database, modbus, opcua] = ["postgres", "pymodbus", "asyncua"].map(Server::up);
    database.sql(TABLES);
    let polling = format!("{}, database: postgres, every: 100ms, cursor: id, map: edge", database.login());
    let listeners = [
        format!("postgres: {{{polling}, query: select * from parts}}"),
        format!(
            "postgres: {{{polling}, query: select * from outbox, then: 'delete from outbox where id = any($1)'}}"
        ),
        format!(
            "modbus: {{host: {}, port: {}, map: edge, trigger: {{tag: {{holding: 0}}, ack: {{holding: 1}}}}, \
             tags: {{n: {{holding: 10, type: string, length: 20}}, text: {{holding: 20, type: string, length: 20}}}}}}",
            modbus.address.ip(),
            modbus.address.port()
        ),
        format!(
            "opcua: {{url: 'opc.tcp://{}', security: none, user: app, password: secret, map: edge, \
             trigger: {{tag: 'nsu=urn:plc;s=Count', ack: 'nsu=urn:plc;s=Ack'}}, \
             tags: {{n: 'nsu=urn:plc;s=N', text: 'nsu=urn:plc;s=Text'}}}}",
            opcua.address
        ),
    ];
    soak(&listeners, |numbers: Range<u64>| {
        let rows = format!("(n) SELECT generate_series({}, {})", numbers.start, numbers.end - 1);
        database.sql(&format!("INSERT INTO parts {rows}; INSERT INTO outbox {rows}"));
        for (plc, stream) in [(&modbus, "modbus"), (&opcua, "opcua")] {
            plc.make_parts(&String::from_iter(numbers.clone().map(|n| order(n, stream))));
        }
    });
}
