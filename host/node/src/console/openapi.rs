//! An OpenAPI description of the `http` listener and the console, from the types that they read and write.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use towline_transports::web::{Consumer, Lease};
use towline_transports::{Accepted, Browse, Get, Put, Rejection};

use super::api::OPERATIONS;
use crate::Page;

type Object = Map<String, Value>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoQuery {}

pub(super) struct Description {
    pub method: &'static str,
    pub path: &'static str,
    pub content_type: &'static str,
    summary: &'static str,
    query: fn(&mut SchemaGenerator) -> Schema,
    answer: fn(&mut SchemaGenerator) -> Schema,
}

impl Description {
    /// `call` is a method and a path, `Q` its query and `A` its answer.
    pub fn new<Q: JsonSchema, A: JsonSchema>(call: &'static str, summary: &'static str) -> Self {
        let (method, path) = call.split_once(' ').unwrap_or_default();
        Self {
            method,
            path,
            summary,
            content_type: "application/json",
            query: Q::json_schema,
            answer: SchemaGenerator::subschema_for::<A>,
        }
    }

    fn render(&self, (tag, port): (&str, u16), types: &mut SchemaGenerator) -> Value {
        let query = (self.query)(types).to_value();
        let is_required =
            |name: &str| query["required"].as_array().is_some_and(|names| names.contains(&name.into()));
        let in_query = query["properties"].as_object().into_iter().flatten();
        let in_query = in_query.map(|(name, schema)| json!({"name": name, "in": "query", "required": is_required(name), "schema": schema}));
        let in_path = self
            .path
            .contains("{name}")
            .then(|| json!({"name": "name", "in": "path", "required": true, "schema": {"type": "string"}}));
        json!({
            "summary": self.summary,
            "tags": [tag],
            "servers": [{"url": format!("http://127.0.0.1:{port}")}],
            "parameters": Vec::from_iter(in_path.into_iter().chain(in_query)),
            "security": [{"token": []}],
            "responses": {
                "2XX": {"description": "Done", "content": {self.content_type: {"schema": (self.answer)(types)}}},
                "default": {"description": "Not done", "content": {"application/json": {"schema": types.subschema_for::<Rejection>()}}},
            },
        })
    }
}

fn posts() -> [Description; 3] {
    [
        Description::new::<NoQuery, Accepted>(
            "POST /maps/{name}",
            "Send events to a map or a router, all of them or none",
        ),
        Description::new::<NoQuery, Accepted>("POST /transports/{name}", "Send one ready payload"),
        Description::new::<Put, Accepted>("POST /queues/{name}", "Put messages on a queue"),
    ]
}

fn queue_calls() -> [Description; 8] {
    [
        Description::new::<Browse, Page>("GET /queues/{name}", "Show messages, and leave them there"),
        Description::new::<Get, Page>(
            "POST /queues/{name}/get",
            "Take messages under a lease; `format` can ask for bare payloads",
        ),
        Description::new::<Lease, Object>(
            "POST /queues/{name}/commit",
            "End a lease, so that its messages leave",
        ),
        Description::new::<Lease, Object>(
            "POST /queues/{name}/backout",
            "Give its messages back, and count a backout",
        ),
        Description::new::<Lease, Object>("POST /queues/{name}/release", "Give them back, and count nothing"),
        Description::new::<Consumer, Object>("POST /queues/{name}/close", "Give up exclusive use"),
        Description::new::<NoQuery, Object>(
            "POST /queues/{name}/open",
            "Make a temporary queue from a model",
        ),
        Description::new::<NoQuery, Object>("DELETE /queues/{name}", "Delete a temporary queue"),
    ]
}

/// The OpenAPI 3.1 document.
pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut types, mut paths, listener) = (settings.into_generator(), json!({}), ("http listener", 8080));
    let mut add = |call: &Description, server, more: Value| {
        let mut operation = call.render(server, &mut types);
        more.as_object().into_iter().flatten().for_each(|(key, value)| operation[key] = value.clone());
        paths[call.path][call.method.to_lowercase()] = operation;
    };
    let key =
        json!({"name": "Idempotency-Key", "in": "header", "schema": {"type": "string", "maxLength": 255}});
    let post =
        json!({"security": [{}, {"token": []}], "requestBody": {"required": true, "content": {"*/*": {}}}});
    posts().iter().for_each(|call| add(call, listener, post.clone()));
    queue_calls().iter().for_each(|call| add(call, listener, json!({})));
    for operation in &*OPERATIONS {
        add(
            &operation.description,
            ("console", super::USUAL_PORT),
            if operation.is_public() { json!({"security": []}) } else { json!({}) },
        );
    }
    for call in posts() {
        paths[call.path]["post"]["parameters"]
            .as_array_mut()
            .into_iter()
            .for_each(|parameters| parameters.push(key.clone()));
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Towline", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": types.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}
