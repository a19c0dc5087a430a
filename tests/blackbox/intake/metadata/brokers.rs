//! The metadata of each broker's messages.

use serde_json::json;

use super::{configure, delivered, site_with};
use crate::support::mq::{Manager, MqMessage};
use crate::support::rabbit::{Rabbit, integer, string};
use crate::support::*;

#[test]
#[ignore = "needs `tests/servers install`"]
fn mqtt_gives_its_flags_and_properties_and_the_log_keeps_the_topic() {
    let server = Server::up("mosquitto");
    let paths = ["mqtt.topic", "mqtt.retain", "mqtt.qos", "mqtt.properties.line", "mqtt.content_type"];
    let from = format!("mqtt: {{{}, topic: in/#, map: origin}}", server.login());
    let site = site_with(&from, &paths);
    let _node = site.start_subscribed();
    let publish =
        |arguments: &str| output_of(&mut server.mosquitto("pub", &format!("-V 5 -t in/a {arguments}")));
    publish(r#"-q 1 -r -D publish user-property Line 7 -D publish content-type application/json -m {"n":1}"#);
    delivered(&site, 1);
    publish(r#"-q 0 -m {"n":2}"#);
    assert_eq!(delivered(&site, 2), ["1;in/a;true;1;7;application/json", "2;in/a;false;0;;"]);

    configure(&site, &from, &[]);
    site.ok("reload");
    publish(r#"-q 1 -D publish user-property line 8 -m {"n":3}"#);
    publish(r#"-q 1 -D publish user-property line 9 -m {"n":4.5}"#);
    site.wait_for_depth("DEAD.LETTER", 1);
    configure(&site, &from, &["mqtt.properties.line"]);
    site.write("more.yaml", site.read("more.yaml").replace("int32", "decimal"));
    site.ok("reload");
    site.ok("queue retry");
    assert_eq!(delivered(&site, 4)[2..], ["3", "4.5;9"]);
    let topic = json!({"topic": "in/a", "levels": ["in", "a"]});
    let log = site.log("t");
    assert_eq!(log[2]["input"], json!({"mqtt": topic, "n": 3}));
    assert_eq!(log[3]["input"], json!({"mqtt": topic, "mqtt.properties.line": "9", "n": 4.5}));
}

#[test]
#[ignore = "needs `tests/servers install`"]
fn amqp_gives_its_properties_from_senders_of_both_versions() {
    let server = Server::up("rabbitmq");
    let paths = ["address", "subject", "correlation_id", "priority", "properties.line", "properties.shift"];
    let paths = paths.map(|field| format!("amqp.{field}"));
    let from = format!("amqp: {{{}, address: /queues/in, map: origin}}", server.login());
    let site = site_with(&from, &paths.each_ref().map(String::as_str));
    let _node = site.start_subscribed();
    let attributes = "{subject: torque, correlation_id: order-1, priority: 7, property.line: L3}";
    let sender = Site::new(&format!(
        "to: {{amqp: {{{}, address: /queues/in, attributes: {attributes}}}}}",
        server.login()
    ));
    sender.edit("ascii", "json");
    sender.send(1..2);
    let headers = [("line", string("L4")), ("shift", integer(2))];
    Rabbit::connect(&server).publish_with("in", &headers, "event", events(2..3).as_bytes());
    assert_eq!(delivered(&site, 2), ["1;/queues/in;torque;order-1;7;L3;", "2;/queues/in;;;4;L4;2"]);
}

#[test]
#[cfg(feature = "kafka")]
#[ignore = "needs `tests/servers install`"]
fn kafka_gives_its_headers_and_time_and_the_log_keeps_the_place() {
    let server = Server::up("kafka");
    server.make_topic("in", 1);
    let from = format!("kafka: {{{}, topic: in, group: g, map: origin}}", server.login());
    let site = site_with(&from, &["kafka.key", "kafka.headers.plant", "kafka.time"]);
    let sender = Site::new(&format!(
        "to: {{kafka: {{{}, topic: in, key: k, headers: {{Plant: A}}}}}}",
        server.login()
    ));
    sender.edit("ascii", "json");
    sender.send(1..2);
    let _node = site.start();
    let payload = delivered(&site, 1).remove(0);
    payload.strip_prefix("1;k;A;").unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(
        site.log("")[0]["input"]["kafka"],
        json!({"topic": "in", "partition": 0, "offset": 0, "key": "k"})
    );
}

#[test]
fn wmq_gives_its_descriptor_and_properties_as_attributes_would_name_them() {
    let manager = Manager::up();
    let attributes = "{correlation_id: order-1, priority: 7, message_type: request, reply_to_queue: BACK, property.line: L3}";
    let sender = Site::with_mq(&manager.to(&format!("attributes: {attributes}")));
    sender.edit("ascii", "json");
    sender.send(1..2);
    let mut message = MqMessage::new("MQSTR", 1208, events(2..3));
    // These are the places of CorrelId, UserIdentifier and PutApplName in an MQMD.
    for (at, bytes) in [(72, &b"\x01\xff"[..]), (196, b"erp"), (276, b"orders")] {
        message.md[at..at + bytes.len()].copy_from_slice(bytes);
    }
    manager.put("Q", message);

    let fields = [
        "queue",
        "correlation_id",
        "priority",
        "message_type",
        "reply_to_queue",
        "properties.line",
        "user",
        "application",
    ];
    let paths = fields.map(|field| format!("wmq.{field}"));
    let site = Site::with_mq("");
    let from = format!("wmq: {{{}, queue: Q, map: origin}}", manager.connection());
    configure(&site, &from, &paths.each_ref().map(String::as_str));
    let _node = site.start();
    let binary = format!("2;Q;ID:{:0<48};0;datagram;;;erp;orders", "01ff");
    assert_eq!(delivered(&site, 2), ["1;Q;order-1;7;request;BACK;L3;;", &binary]);
}
