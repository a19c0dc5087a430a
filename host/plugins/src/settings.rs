//! How the YAML names a plugin.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use towline_settings::{FilePath, Megabytes, Period, SettingsError, Size, star_out};

use crate::{Kind, PluginFile};

const MAX_OUTPUT: u64 = 100_000_000;

/// A plugin, one of its transforms, and the limits that it runs under.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PluginSettings {
    /// A script (`.js` or `.py`), a WASM module or a native library in the staging folder.
    pub plugin: Option<String>,
    /// Which of its transforms. A plugin with only one needs no name.
    pub transform: Option<String>,
    /// Settings for the transform, in whatever form it expects.
    pub config: Option<serde_json::Map<String, serde_json::Value>>,
    /// The file's SHA-256, to refuse any other.
    pub sha256: Option<String>,
    /// For a Python script: an interpreter's path, or a virtual environment's folder. Without this, `python3` on the path.
    pub python: Option<FilePath>,
    /// Where a native library runs. Without this, `process`.
    pub isolation: Option<Isolation>,
    /// How long one event may take. Without this, 5s.
    pub timeout: Option<Period>,
    /// How much memory one instance may have. Without this, 256MB.
    pub max_memory: Option<Megabytes>,
    /// How much output one event may give, up to 100MB. Without this, 16MB.
    pub max_output: Option<Size>,
    /// Gives the transform the payload before it in the map's `write.encoding`, and not in UTF-8.
    pub takes_encoded: Option<bool>,
    /// Leaves out the headers that the destination cannot carry. Without this, such a header rejects its event.
    pub drop_headers: Option<bool>,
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
    /// These settings, completed by a transport's.
    fn completed_by(self, other: Self) -> Self {
        Self {
            plugin: other.plugin,
            transform: self.transform.or(other.transform),
            config: self.config.or(other.config),
            sha256: self.sha256.or(other.sha256),
            python: self.python.or(other.python),
            isolation: self.isolation.or(other.isolation),
            timeout: self.timeout.or(other.timeout),
            max_memory: self.max_memory.or(other.max_memory),
            max_output: self.max_output.or(other.max_output),
            takes_encoded: self.takes_encoded.or(other.takes_encoded),
            drop_headers: self.drop_headers.or(other.drop_headers),
        }
    }

    /// Refuses, for a decoder, the settings that are only for a step that makes payloads.
    pub fn check_as_decoder(&self) -> Result<(), SettingsError> {
        let keys = [("takes_encoded", self.takes_encoded), ("drop_headers", self.drop_headers)];
        match keys.into_iter().find(|(_, value)| value.is_some()) {
            Some((key, _)) => Err(SettingsError::new("this has no effect on a decoder").under(key)),
            None => Ok(()),
        }
    }

    /// Refuses a file that is not the pinned one, or of a kind that these settings do not suit.
    pub(crate) fn check_against(&self, file: &PluginFile) -> Result<(), SettingsError> {
        file.check_pin(self.sha256.as_deref())?;
        file.check_python(self.python.as_ref().map(|path| &*path.0))?;
        let reason = match file.kind {
            Kind::Wasm => "a WASM module is always sandboxed",
            Kind::JavaScript | Kind::Python => "a script always runs in a worker process",
            Kind::Native => return Ok(()),
        };
        match self.isolation {
            Some(_) => {
                Err(SettingsError::new(format!("this is for native libraries; {reason}")).under("isolation"))
            }
            None => Ok(()),
        }
    }

    /// Masks the config's values in a plugin's error, since any of them may be a secret.
    pub(crate) fn without_config_values(&self, message: String) -> String {
        let mut texts = Vec::new();
        let mut values: Vec<&Value> = self.config.iter().flat_map(|config| config.values()).collect();
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) => texts.push(text.as_str()),
                Value::Array(members) => values.extend(members),
                Value::Object(members) => values.extend(members.values()),
                _ => {}
            }
        }
        star_out(&message, texts)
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

/// One step, or a list of steps that run in turn. Each step gets the payloads of the one before it.
#[derive(Debug, Clone, JsonSchema)]
#[serde(untagged)]
pub enum PluginChoice {
    /// The only step.
    One(Box<StepChoice>),
    /// Exactly the steps that run.
    List(Vec<StepChoice>),
}

/// A plugin's file, or a transform of the transport's plugin, by name; or settings as for `custom_payload`, which the
/// transport's complete unless they name a plugin of their own.
#[derive(Debug, Clone, JsonSchema)]
#[serde(untagged)]
pub enum StepChoice {
    /// A file or a transform.
    Name(String),
    /// Settings in full.
    Settings(Box<PluginSettings>),
}

impl PluginChoice {
    /// Its steps, in order.
    pub fn steps(&self) -> &[StepChoice] {
        match self {
            Self::One(step) => std::slice::from_ref(step),
            Self::List(steps) => steps,
        }
    }
}

impl StepChoice {
    /// The step's settings on a transport with this `custom_payload`.
    pub fn settings(&self, transport: Option<&PluginSettings>) -> PluginSettings {
        let own = match self {
            Self::Settings(settings) => (**settings).clone(),
            Self::Name(name) if transport.is_some_and(|other| other.plugin.as_ref() == Some(name)) => {
                PluginSettings::default()
            }
            Self::Name(name) if Kind::of_name(name).is_some() => {
                PluginSettings { plugin: Some(name.clone()), ..PluginSettings::default() }
            }
            Self::Name(name) => PluginSettings { transform: Some(name.clone()), ..PluginSettings::default() },
        };
        match transport.filter(|_| own.plugin.is_none()) {
            Some(transport) => own.completed_by(transport.clone()),
            None => own,
        }
    }
}

// `#[serde(untagged)]` would lose the line of any error inside.
impl<'de> Deserialize<'de> for PluginChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ChoiceVisitor)
    }
}

impl<'de> Deserialize<'de> for StepChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match PluginChoice::deserialize(deserializer)? {
            PluginChoice::One(step) => Ok(*step),
            PluginChoice::List(_) => Err(D::Error::custom("a step cannot be a list")),
        }
    }
}

struct ChoiceVisitor;

impl<'de> Visitor<'de> for ChoiceVisitor {
    type Value = PluginChoice;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the name of a plugin or a transform, a plugin's settings, or a list of those")
    }

    fn visit_unit<E>(self) -> Result<PluginChoice, E> {
        Ok(PluginChoice::One(StepChoice::Settings(Box::default()).into()))
    }

    fn visit_str<E>(self, name: &str) -> Result<PluginChoice, E> {
        Ok(PluginChoice::One(StepChoice::Name(name.into()).into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<PluginChoice, A::Error> {
        let settings = Deserialize::deserialize(MapAccessDeserializer::new(map))?;
        Ok(PluginChoice::One(StepChoice::Settings(settings).into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<PluginChoice, A::Error> {
        match Vec::deserialize(SeqAccessDeserializer::new(list))? {
            steps if steps.is_empty() => Err(A::Error::custom("a list of steps needs at least one")),
            steps => Ok(PluginChoice::List(steps)),
        }
    }
}
