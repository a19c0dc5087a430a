//! How the YAML names a plugin.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use towline_settings::{Megabytes, Period, SettingsError, Size};

const MAX_OUTPUT: u64 = 100_000_000;

/// A plugin, one of its transforms, and the limits that it runs under.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PluginSettings {
    /// A WASM module or a native library in the staging folder.
    pub plugin: Option<String>,
    /// Which of its transforms. A plugin with only one needs no name.
    pub transform: Option<String>,
    /// Settings for the transform, in whatever form it expects.
    pub config: Option<serde_json::Map<String, serde_json::Value>>,
    /// The file's SHA-256, to refuse any other.
    pub sha256: Option<String>,
    /// Where a native library runs. Without this, `process`.
    pub isolation: Option<Isolation>,
    /// How long one event may take. Without this, 5s.
    pub timeout: Option<Period>,
    /// How much memory one instance may have. Without this, 256MB.
    pub max_memory: Option<Megabytes>,
    /// How much output one event may give, up to 100MB. Without this, 16MB.
    pub max_output: Option<Size>,
}

/// Where a native library runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// In a worker process, under the time and memory limits.
    Process,
    /// Inside the node, with neither limit. A crash ends the node.
    None,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub timeout: Duration,
    pub max_memory: Size,
    pub max_output: Size,
}

impl PluginSettings {
    /// These settings, completed by a transport's unless they name a plugin of their own.
    #[must_use]
    pub fn or(self, transport: Option<&Self>) -> Self {
        let Some(other) = transport.filter(|_| self.plugin.is_none()).cloned() else { return self };
        Self {
            plugin: other.plugin,
            transform: self.transform.or(other.transform),
            config: self.config.or(other.config),
            sha256: self.sha256.or(other.sha256),
            isolation: self.isolation.or(other.isolation),
            timeout: self.timeout.or(other.timeout),
            max_memory: self.max_memory.or(other.max_memory),
            max_output: self.max_output.or(other.max_output),
        }
    }

    /// Masks the config's values in a plugin's error, since any of them may be a secret.
    pub(crate) fn without_config_values(&self, mut message: String) -> String {
        let mut values: Vec<&Value> = self.config.iter().flat_map(|config| config.values()).collect();
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) if text.len() >= 4 => {
                    message = message.replace(text, "***").replace(&text.escape_debug().to_string(), "***");
                }
                Value::Array(members) => values.extend(members),
                Value::Object(members) => values.extend(members.values()),
                _ => {}
            }
        }
        message
    }

    pub(crate) fn limits(&self) -> Result<Limits, SettingsError> {
        let limits = Limits {
            timeout: self.timeout.unwrap_or(Period::seconds(5)).0,
            max_memory: Size(self.max_memory.map_or(256_000_000, |size| size.0)),
            max_output: self.max_output.unwrap_or(Size(16_000_000)),
        };
        if self.isolation == Some(Isolation::None) && (self.timeout.is_some() || self.max_memory.is_some()) {
            return Err(SettingsError::new("`timeout` and `max_memory` cannot be enforced inside the node")
                .under("isolation"));
        }
        Period(limits.timeout).check_above_zero("timeout")?;
        if limits.max_output.0 > MAX_OUTPUT {
            return Err(SettingsError::new("the limit is 100MB").under("max_output"));
        }
        Ok(limits)
    }
}

/// A transform of the transport's plugin, by name; or settings as for `custom_payload`, which the
/// transport's complete unless they name a plugin of their own.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(with = "Spelling")]
pub struct PluginChoice(pub PluginSettings);

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the two spellings to the schema")]
enum Spelling {
    Name(String),
    Settings(PluginSettings),
}

// `#[serde(untagged)]` would lose the line of any error inside.
impl<'de> Deserialize<'de> for PluginChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = PluginSettings;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a transform's name, or a plugin's settings")
            }

            fn visit_unit<E>(self) -> Result<PluginSettings, E> {
                Ok(PluginSettings::default())
            }

            fn visit_str<E>(self, name: &str) -> Result<PluginSettings, E> {
                Ok(PluginSettings { transform: Some(name.into()), ..PluginSettings::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<PluginSettings, A::Error> {
                PluginSettings::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_any(Either).map(Self)
    }
}
