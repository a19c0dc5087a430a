//! Checks that the settings fit together, and builds what a node runs on.

use std::sync::Arc;

use indexmap::IndexMap;
use towline_plugins::PluginSettings;
use towline_settings::{SettingsError, Tree};
use towline_store::{Overflow, Policy};
use towline_transports::{Control, Destination, Home, Known, OnDoubt, Rules, check_defined, check_name};

use super::settings::*;
use super::{Entrance, LocalQueue, Outline, ProcessSettings, Project, Queues};
use crate::console::ConsoleSettings;
use crate::listeners::Listener;

/// A configuration that has passed every check that needs no connection.
pub struct Config {
    /// The node's name.
    pub(crate) node: String,
    pub(crate) listeners: IndexMap<String, Listener>,
    pub(crate) transports: IndexMap<String, TransportConfig>,
    pub(crate) queues: Queues,
    pub(crate) processes: IndexMap<String, ProcessSettings>,
    /// The maps, and then the routers.
    pub(crate) entrances: IndexMap<String, Entrance>,
    pub(crate) console: ConsoleSettings,
    pub(crate) outline: Outline,
}

pub(crate) struct TransportConfig {
    pub destination: Arc<dyn Destination>,
    pub rules: Rules,
    pub initial_state: Control,
    pub policy: Policy,
    pub on_overflow: OnOverflow,
    pub stores: bool,
    pub mapping_log: Option<MappingLogSettings>,
    pub custom_payload: Option<PluginSettings>,
}

impl Project {
    /// Reads and checks everything.
    pub fn compile(&self) -> Result<Config, SettingsError> {
        let mut tree = self.tree.clone();
        let dead_letters =
            apply_defaults(&mut tree).map_err(|error| self.tree.locate(error.under("defaults")))?;
        compile(&self.name, Outline::of(&tree), tree.read()?, dead_letters)
            .map_err(|error| tree.locate(error))
    }
}

/// Hands `defaults` down, and gives the settings of a queue that is not declared.
fn apply_defaults(tree: &mut Tree) -> Result<LocalQueue, SettingsError> {
    let Some(mut defaults) = tree.take("defaults") else { return Ok(LocalQueue::default()) };
    let undeclared = defaults.read_at("local")?.unwrap_or_default();
    if let Some(local) = defaults.take("local") {
        tree.members_mut("queues")
            .filter_map(|queue| queue.get_mut("local"))
            .for_each(|queue| queue.inherit(&local));
    }
    if defaults.get("to").is_some() {
        return Err(SettingsError::new("each transport names its own destination").under("to"));
    }
    defaults.read::<TransportSettings>()?;
    tree.members_mut("transports").for_each(|transport| transport.inherit(&defaults));
    Ok(undeclared)
}

fn compile(
    node: &str,
    outline: Outline,
    settings: Settings,
    dead_letters: LocalQueue,
) -> Result<Config, SettingsError> {
    super::client_ids::check(node, &settings)?;
    let queues = Queues::new(settings.queues, dead_letters);
    let processes = section("processes", settings.processes, |_, each| each.check().map(|()| each))?;
    let transports =
        section("transports", settings.transports, |name, each| transport((node, name), each, &queues))?;
    section("queues", &queues.0, |name, each| queues.check((name, each), &transports, &processes))?;
    let mut entrances = section("maps", settings.maps, |name, each| {
        each.compile(name, node).and_then(|entrance| entrance.maps[0].check(&transports).map(|()| entrance))
    })?;
    let find = |name: &str| {
        check_defined("map", name, entrances.keys().map(String::as_str))
            .map(|()| entrances[name].maps[0].clone())
    };
    let routers = section("routers", settings.routers, |name, each| match entrances.contains_key(name) {
        true => Err(SettingsError::new("a map has this name")),
        false => each.compile(find),
    })?;
    entrances.extend(routers);
    let Settings { listeners, console, .. } = settings;
    console.check().map_err(|error| error.under("console"))?;
    let config =
        Config { node: node.into(), listeners, transports, queues, processes, entrances, console, outline };
    check_listeners(&config).map(|()| config)
}

fn check_listeners(config: &Config) -> Result<(), SettingsError> {
    let channels = config.transports.values().filter_map(|transport| transport.destination.channel());
    let known = Known {
        maps: config.entrances.keys().map(String::as_str).collect(),
        transports: config.transports.keys().map(String::as_str).collect(),
        queues: config.queues.0.keys().map(String::as_str).collect(),
        served_channels: channels
            .filter(|channel| channel.is_server())
            .map(|channel| channel.name.as_str())
            .collect(),
    };
    section("listeners", &config.listeners, |name, listener| listener.check(name, &known, config))?;
    section("transports", &config.transports, |_, each| {
        check_server(each, &config.transports, &config.listeners)
    })
    .map(drop)
}

/// A requester asks for a channel by its name alone, at a listener.
fn check_server(
    transport: &TransportConfig,
    transports: &IndexMap<String, TransportConfig>,
    listeners: &IndexMap<String, Listener>,
) -> Result<(), SettingsError> {
    let Some(channel) = transport.destination.channel().filter(|channel| channel.is_server()) else {
        return Ok(());
    };
    let namesakes = transports
        .values()
        .filter_map(|each| each.destination.channel())
        .filter(|each| each.name == channel.name);
    let problem = if namesakes.count() > 1 {
        "another transport has this channel, so a requester could not tell them apart"
    } else if !listeners.values().any(|listener| listener.has_channel(&channel.name)) {
        "no `channel` listener has this channel, so no requester can dial it"
    } else {
        return Ok(());
    };
    Err(SettingsError::new(problem).under("channel").under("node").under("to"))
}

/// Builds each member of a section.
fn section<N: AsRef<str>, S, T>(
    key: &str,
    members: impl IntoIterator<Item = (N, S)>,
    build: impl Fn(&str, S) -> Result<T, SettingsError>,
) -> Result<IndexMap<String, T>, SettingsError> {
    let member = |(name, settings): (N, S)| {
        let name = name.as_ref();
        let built = check_name(name).and_then(|()| build(name, settings));
        built.map(|built| (name.to_owned(), built)).map_err(|error| error.under(name).under(key))
    };
    members.into_iter().map(member).collect()
}

fn transport(
    (node, name): (&str, &str),
    settings: TransportSettings,
    queues: &Queues,
) -> Result<TransportConfig, SettingsError> {
    let TransportSettings {
        to, load_at_init, timeouts, retry, backout, on_refused, batch, concurrency, ..
    } = settings;
    if queues.0.contains_key(name) {
        return Err(SettingsError::new("a queue has this name, and the transport's own queue needs it"));
    }
    queues.check_backout_queue(&backout.queue)?;
    let to = to.ok_or_else(|| SettingsError::new("`to` is missing"))?;
    let StoreAndForward { enabled, ttl, max_storage, on_overflow, process_queue_first } =
        settings.store_and_forward;
    let rules =
        Rules { load_at_init, timeouts, retry, backout, on_refused, batch, concurrency, process_queue_first };
    rules.check()?;
    let overflow =
        if on_overflow == OnOverflow::DeleteOldest { Overflow::DeleteOldest } else { Overflow::Refuse };
    let destination = to.build(&Home { node, rules: &rules }).map_err(|error| error.under("to"))?;
    if destination.on_doubt() != OnDoubt::Resend && (concurrency.get() > 1 || !enabled) {
        let error =
            SettingsError::new("settling a batch in doubt needs `concurrency: 1`, and store and forward on");
        return Err(error.under("to"));
    }
    Ok(TransportConfig {
        destination,
        rules,
        initial_state: match settings.initial_state {
            InitialState::Started => Control::Started,
            InitialState::Stopped => Control::Stopped,
        },
        policy: Policy {
            max_bytes: max_storage.0,
            on_overflow: overflow,
            ttl: ttl.unless_zero(),
            ..Policy::default()
        },
        on_overflow,
        stores: enabled,
        custom_payload: settings.custom_payload,
        mapping_log: settings.mapping_log.filter(|log| log.enabled),
    })
}
