//! The settings of one listener, and the checks that involve other sections.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{Definitions, ListenerContext, ListenerInfo, Registry, Target};
use towline_mapping::InputFormat;
use towline_pipeline::{ConverterConfig, TransportConfig};
use towline_settings::{Period, SettingsError, Tree};

use super::schema::ListenerSettings;

/// A way in.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Listener {
    /// Where it takes events from.
    #[serde(rename = "from")]
    _from: ListenerSettings,
    /// The format of all that it takes, whatever a map's `read.format`, a content type or a file's name says.
    format: Option<InputFormat>,
    expect: Option<Expectations>,
}

/// What a listener does when all is well.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Expectations {
    /// It is a problem if no event is accepted for longer than this.
    event_every: Period,
}

/// A listener that is ready to start.
pub(crate) struct ListenerConfig {
    /// Its connector's name, as under `from`.
    pub kind: &'static str,
    pub listener: Arc<dyn towline_connector::Listener>,
    pub info: ListenerInfo,
    /// The format in which maps read all that it takes.
    pub format: Option<InputFormat>,
    /// The longest time without an event that is no problem.
    pub longest_silence: Option<Period>,
}

impl Listener {
    /// Builds the listener that `from` describes.
    pub fn compile(
        self,
        from: &Tree,
        registry: &Registry,
        context: &ListenerContext,
    ) -> Result<ListenerConfig, SettingsError> {
        let (kind, listener) = registry.build_listener(from, context).map_err(|error| error.under("from"))?;
        let info = listener.info();
        let reads_input = !info.ignores_format && !matches!(info.target, Some(Target::Transport(_)));
        if self.format.is_some() && !reads_input {
            let error =
                SettingsError::new("this listener reads no input for a map, so a format would be ignored");
            return Err(error.help("remove it").under("format"));
        }
        let format = if info.ignores_format { Some(InputFormat::Json) } else { self.format };
        let longest_silence = self.expect.map(|expect| expect.event_every);
        if let Some(period) = longest_silence {
            period.check_above_zero("event_every").map_err(|error| error.under("expect"))?;
        }
        Ok(ListenerConfig { kind, listener, info, format, longest_silence })
    }
}

impl ListenerConfig {
    /// Checks that its map or transport is defined, and suits it.
    pub(super) fn check_target(
        &self,
        defined: &Definitions,
        converters: &IndexMap<String, ConverterConfig>,
        transports: &IndexMap<String, TransportConfig>,
    ) -> Result<(), SettingsError> {
        let Some(target) = &self.info.target else { return Ok(()) };
        let here = |error: SettingsError| error.under(self.kind).under("from");
        defined.check_target(target).map_err(here)?;
        let (key, used) = match target {
            Target::Map(map) => {
                ("map", Vec::from_iter(converters[map].maps.iter().flat_map(|map| &map.transports)))
            }
            Target::Transport(name) => ("transport", vec![name]),
        };
        if self.info.needs_store_and_forward
            && let Some(name) = used.into_iter().find(|name| !transports[*name].stores)
        {
            let error =
                SettingsError::new(format!("this listener needs store and forward, and `{name}` has it off"));
            return Err(here(error.under(key)));
        }
        if let (Some(map), Some(event)) = (target.map(), &self.info.sample_event)
            && let Err(fault) = converters[map].check_event(event.as_bytes())
        {
            return Err(here(
                SettingsError::new(format!("map {map} would refuse every event: {fault}")).under("event"),
            ));
        }
        Ok(())
    }

    /// True if the other end of this channel can dial it.
    pub fn has_channel(&self, name: &str) -> bool {
        self.info.channels.iter().any(|channel| channel == name)
    }
}

/// Checks each transport that waits to be dialled. A requester asks for it at a listener, by its channel's name alone.
pub(super) fn check_served_channels(
    transports: &IndexMap<String, TransportConfig>,
    listeners: &IndexMap<String, ListenerConfig>,
) -> Result<(), SettingsError> {
    let channels = || {
        transports
            .iter()
            .filter_map(|(name, each)| Some((name, each.destination.capabilities().channel.as_ref()?)))
    };
    for (name, channel) in channels().filter(|(_, channel)| channel.is_server) {
        let problem = if channels().filter(|(_, other)| other.name == channel.name).count() > 1 {
            "another transport has this channel, so a requester could not tell them apart"
        } else if !listeners.values().any(|listener| listener.has_channel(&channel.name)) {
            "no `channel` listener has this channel, so no requester can dial it"
        } else {
            continue;
        };
        return Err(SettingsError::new(problem)
            .under("channel")
            .under("node")
            .under("to")
            .under(name)
            .under("transports"));
    }
    Ok(())
}
