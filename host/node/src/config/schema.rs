//! The JSON Schema of `towline.yaml`, which has the connectors of one registry.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use towline_connector::Registry;

use super::settings::Settings;

/// Declares a type that keeps the place of a connector's settings. The registry reads those, and gives their schema.
macro_rules! read_by_registry {
    ($name:ident) => {
        #[derive(JsonSchema)]
        pub(super) struct $name {}

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
                Ok(Self {})
            }
        }
    };
}

read_by_registry!(DestinationSettings);
read_by_registry!(ListenerSettings);

/// The JSON Schema of `towline.yaml`, with these connectors.
pub fn schema(registry: &Registry) -> serde_json::Value {
    let registry = super::with_built_in_listeners(registry);
    let mut generator = schemars::generate::SchemaSettings::draft07().into_generator();
    generator.subschema_for::<Settings>();
    let choices = [
        (ListenerSettings::schema_name(), registry.listener_schema(&mut generator)),
        (DestinationSettings::schema_name(), registry.destination_schema(&mut generator)),
    ];
    let definitions = generator.definitions_mut();
    definitions.shift_remove(&*Settings::schema_name());
    for (name, choice) in choices {
        definitions.insert(name.into(), choice.to_value());
    }
    let mut schema = generator.into_root_schema_for::<Settings>();
    allow_substitution(&mut schema);
    schema.to_value()
}

/// Lets a number or a boolean be written as `${NAME}`.
fn allow_substitution(schema: &mut schemars::Schema) {
    if let Some(kind) = schema.get("type").filter(|kind| *kind == "integer" || *kind == "boolean").cloned() {
        schema.insert("type".into(), serde_json::json!([kind, "string"]));
        schema.insert("pattern".into(), r"^\d+$|\$\{".into());
    }
    schemars::transform::transform_subschemas(&mut allow_substitution, schema);
}
