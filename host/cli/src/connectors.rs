//! The connectors that this build has.

use serde_json::json;
use towline_api::{Api, Operation};
use towline_connector::queues::{Browse, Consumer, Get, Lease, Put};
use towline_connector::{Accepted, Registry};
use towline_queue_manager::Page;

type Object = serde_json::Map<String, serde_json::Value>;

/// The connectors that this build has, and the names of those that its features leave out.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    // Registering a connector replaces these entries.
    for name in ["amqp", "kafka", "mqtt", "postgres"] {
        registry.leave_out_destination(name);
        registry.leave_out_listener(name);
    }
    registry.leave_out_listener("opcua");

    #[cfg(feature = "amqp")]
    towline_amqp::register(&mut registry);
    #[cfg(feature = "kafka")]
    towline_kafka::register(&mut registry);
    #[cfg(feature = "mqtt")]
    towline_mqtt::register(&mut registry);
    #[cfg(feature = "opcua")]
    towline_opcua::register(&mut registry);
    #[cfg(feature = "postgres")]
    towline_postgres::register(&mut registry);
    towline_channel::register(&mut registry);
    towline_custom::register(&mut registry);
    towline_file::register(&mut registry);
    towline_http::register(&mut registry);
    towline_modbus::register(&mut registry);
    towline_schedule::register(&mut registry);
    towline_tcp::register(&mut registry);
    towline_wmq::register(&mut registry);
    registry
}

/// The admin socket and the console, with an OpenAPI description that covers the `http` listener too.
pub fn api() -> Api {
    let call = |method, path, summary| Operation::new(method, path, summary).server("http listener", 8080);
    let post = |path, summary| {
        let key = json!({"type": "string", "maxLength": 255});
        call("POST", path, summary)
            .header("Idempotency-Key", key)
            .optional_token()
            .body()
            .answer::<Accepted>()
    };
    let act = |path, summary| call("POST", path, summary).answer::<Object>();
    Api::describing(vec![
        post("/maps/{name}", "Send events to a map or a router, all of them or none"),
        post("/transports/{name}", "Send one ready payload"),
        post("/queues/{name}", "Put messages on a queue").query::<Put>(),
        call("GET", "/queues/{name}", "Show messages, and leave them there")
            .query::<Browse>()
            .answer::<Page>(),
        act("/queues/{name}/get", "Take messages under a lease; `format` can ask for bare payloads")
            .query::<Get>()
            .answer::<Page>(),
        act("/queues/{name}/commit", "End a lease, so that its messages leave").query::<Lease>(),
        act("/queues/{name}/backout", "Give its messages back, and count a backout").query::<Lease>(),
        act("/queues/{name}/release", "Give them back, and count nothing").query::<Lease>(),
        act("/queues/{name}/close", "Give up exclusive use").query::<Consumer>(),
        act("/queues/{name}/open", "Make a temporary queue from a model"),
        call("DELETE", "/queues/{name}", "Delete a temporary queue").answer::<Object>(),
    ])
}
