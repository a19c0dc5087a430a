//! Describes HTTP calls in OpenAPI, from the types that they read and write.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};
use towline_connector::Rejection;

type MakeSchema = fn(&mut SchemaGenerator) -> Schema;

/// The description of one HTTP call.
pub struct Operation {
    method: &'static str,
    pub(crate) path: &'static str,
    summary: &'static str,
    tag: &'static str,
    port: u16,
    query: MakeSchema,
    answer: MakeSchema,
    content_type: &'static str,
    security: Value,
    headers: Vec<Value>,
    takes_body: bool,
}

impl Operation {
    /// A call on the console that needs a bearer token, takes no query and answers in JSON. The path may have a `{name}`.
    pub fn new(method: &'static str, path: &'static str, summary: &'static str) -> Self {
        Self {
            method,
            path,
            summary,
            tag: "console",
            port: crate::console::DEFAULT_PORT,
            query: |_| Schema::default(),
            answer: |_| Schema::default(),
            content_type: "application/json",
            security: json!([{"token": []}]),
            headers: Vec::new(),
            takes_body: false,
        }
    }

    /// Names the server that answers the call in place of the console, and its usual port.
    pub fn server(self, tag: &'static str, port: u16) -> Self {
        Self { tag, port, ..self }
    }

    /// Gives the call a query with the fields of `Q`.
    pub fn query<Q: JsonSchema>(self) -> Self {
        Self { query: Q::json_schema, ..self }
    }

    /// Says that the answer is an `A`.
    pub fn answer<A: JsonSchema>(self) -> Self {
        Self { answer: SchemaGenerator::subschema_for::<A>, ..self }
    }

    /// Gives the call an optional header, with this JSON Schema.
    pub fn header(mut self, name: &str, schema: Value) -> Self {
        self.headers.push(json!({"name": name, "in": "header", "schema": schema}));
        self
    }

    /// Says that the call needs a body, of any content type.
    pub fn body(self) -> Self {
        Self { takes_body: true, ..self }
    }

    /// Says that the call needs a token only if its server has one.
    pub fn optional_token(self) -> Self {
        Self { security: json!([{}, {"token": []}]), ..self }
    }

    pub(crate) fn public(self) -> Self {
        Self { security: json!([]), ..self }
    }

    pub(crate) fn content_type(self, content_type: &'static str) -> Self {
        Self { content_type, ..self }
    }

    fn parameters(&self, types: &mut SchemaGenerator) -> Vec<Value> {
        let mut parameters = Vec::new();
        if self.path.contains("{name}") {
            parameters
                .push(json!({"name": "name", "in": "path", "required": true, "schema": {"type": "string"}}));
        }
        let query = (self.query)(types).to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let is_required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            parameters.push(json!({"name": name, "in": "query", "required": is_required, "schema": schema}));
        }
        parameters.extend_from_slice(&self.headers);
        parameters
    }

    fn render(&self, types: &mut SchemaGenerator) -> Value {
        let mut operation = json!({
            "summary": self.summary,
            "tags": [self.tag],
            "servers": [{"url": format!("http://127.0.0.1:{}", self.port)}],
            "parameters": self.parameters(types),
            "security": self.security,
            "responses": {
                "2XX": {"description": "Done", "content": {self.content_type: {"schema": (self.answer)(types)}}},
                "default": {"description": "Not done", "content": {"application/json": {"schema": types.subschema_for::<Rejection>()}}},
            },
        });
        if self.takes_body {
            operation["requestBody"] = json!({"required": true, "content": {"*/*": {}}});
        }
        operation
    }
}

/// The OpenAPI 3.1 document of some operations.
pub(crate) fn document<'a>(operations: impl Iterator<Item = &'a Operation>) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut types = settings.into_generator();
    let mut paths = json!({});
    for operation in operations {
        paths[operation.path][operation.method.to_lowercase()] = operation.render(&mut types);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Towline", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": types.take_definitions(true), "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
}
