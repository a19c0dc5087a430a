//! The listener's settings.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{ListenerContext, Source, SourceSettings};
use towline_machine::MachineSettings;
use towline_net::{Address, Endpoint};
use towline_settings::{Period, SettingsError};

use crate::connection::{Device, Modbus};
use crate::plan::Plan;
use crate::tag::{Kind, Order, Table, Tag, TagSettings};

/// Reads a machine's registers and bits over Modbus TCP: on a trigger, on change or at an interval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModbusSettings {
    /// The machine's host name or address.
    host: String,
    /// Its port.
    #[serde(default = "port")]
    port: u16,
    /// Its unit id, which picks a device behind a gateway.
    #[serde(default = "unit")]
    unit: u8,
    /// The tags to read, by the names that they have in events.
    #[serde(default)]
    tags: IndexMap<String, TagSettings>,
    trigger: Option<TriggerSettings>,
    /// In place of `trigger`, the time between events. With neither, each change makes one.
    every: Option<Period>,
    /// How often to look for a change. Without this, 10ms for a trigger, and 100ms for tags.
    poll: Option<Period>,
    /// Makes an event for each tag, with `tag`, `value`, `quality` and `time`.
    #[serde(default)]
    each_tag: bool,
    /// The map or router that the events are for.
    map: Option<String>,
    /// In place of `map`, the transport that takes them as JSON.
    transport: Option<String>,
    #[serde(default)]
    order: Order,
    /// How many addresses that no tag has a request may cross. Some devices refuse to read those.
    #[serde(default)]
    max_gap: u16,
    /// How long an answer may take. After that, the node connects anew.
    #[serde(default = "timeout")]
    timeout: Period,
}

/// The handshake, which counts each part once.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TriggerSettings {
    /// The counter or the bit with which the machine says that its tags are ready.
    tag: TagSettings,
    /// The register or coil to which the node copies it after the sync. It has the trigger's type and order.
    ack: TagSettings,
    /// A register or coil that the node first sets to 1 if the map has refused the part, and else to 0.
    error: Option<TagSettings>,
}

fn port() -> u16 {
    502
}

fn unit() -> u8 {
    1
}

fn timeout() -> Period {
    Period::seconds(5)
}

impl SourceSettings for ModbusSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        self.timeout.check_above_zero("timeout")?;
        let mut tags = Vec::new();
        for (name, tag) in &self.tags {
            tags.push(
                tag.build(name, Kind::Uint16, self.order).map_err(|error| error.under(name).under("tags"))?,
            );
        }
        let handshake = self.trigger.as_ref().map(|trigger| trigger.build(self.order, &tags));
        let (levels, error) =
            handshake.transpose().map_err(|error| error.under("trigger"))?.unwrap_or_default();
        let address = Address::new(&self.host, self.port).map_err(|error| error.under("host"))?;
        let device = Device {
            endpoint: Endpoint { address, tls: None },
            unit: self.unit,
            timeout: self.timeout.0,
            data: Plan::new(tags, self.max_gap),
            levels: Plan::new(levels, self.max_gap),
            error,
        };
        let settings = MachineSettings {
            protocol: "modbus",
            tags: self.tags.into_keys().collect(),
            map: self.map.as_deref(),
            transport: self.transport.as_deref(),
            has_trigger: self.trigger.is_some(),
            every: self.every,
            poll: self.poll,
            each_tag: self.each_tag,
        };
        settings.build(Modbus(Arc::new(device)), context)
    }
}

impl TriggerSettings {
    /// Gives the trigger with its acknowledgement, and the error's tag.
    fn build(&self, order: Order, data: &[Tag]) -> Result<(Vec<Tag>, Option<Tag>), SettingsError> {
        let trigger = handshake_tag("tag", &self.tag, Kind::Uint16, order)?;
        let ack = handshake_tag("ack", &self.ack, trigger.kind, trigger.order)?;
        if ack.kind != trigger.kind {
            return Err(
                SettingsError::new("this must have the trigger's type, so that it can equal it").under("ack")
            );
        }
        check_writable("ack", &ack, data.iter().chain([&trigger]))?;
        let error = self
            .error
            .as_ref()
            .map(|error| handshake_tag("error", error, Kind::Uint16, order))
            .transpose()?;
        if let Some(error) = &error {
            check_writable("error", error, data.iter().chain([&trigger, &ack]))?;
        }
        Ok((vec![trigger, ack], error))
    }
}

fn handshake_tag(key: &str, settings: &TagSettings, kind: Kind, order: Order) -> Result<Tag, SettingsError> {
    let tag = settings.build(&format!("trigger.{key}"), kind, order).map_err(|error| error.under(key))?;
    if tag.count.is_some() || matches!(tag.kind, Kind::Float32 | Kind::Float64 | Kind::String) {
        return Err(SettingsError::new("this must be one whole number or one bit").under(key));
    }
    Ok(tag)
}

/// Refuses a tag that cannot be written without changing another.
fn check_writable<'a>(
    key: &str,
    tag: &Tag,
    mut others: impl Iterator<Item = &'a Tag>,
) -> Result<(), SettingsError> {
    let problem = if !matches!(tag.table, Table::Holding | Table::Coil) {
        "the node writes this, so it must be `holding` or `coil`".into()
    } else if tag.bit.is_some() {
        "writing one bit would overwrite the rest of its register; use a coil or a whole register".into()
    } else if let Some(other) = others.find(|other| other.overlaps(tag)) {
        format!("the node writes this, and would overwrite {}", other.name)
    } else {
        return Ok(());
    };
    Err(SettingsError::new(problem).under(key))
}
