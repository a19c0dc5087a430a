//! Checks that the settings fit together, and builds what a node runs on.

use std::sync::Arc;

use indexmap::IndexMap;
use towline_plugins::PluginSettings;
use towline_queue::{Overflow, Policy};
use towline_settings::{SettingsError, Tree, suggest};
use towline_transports::{Control, DEAD_LETTER_QUEUE, Destination, ListenerSettings, OnDoubt, Rules, Target};

use super::settings::*;
use super::{MapConfig, Project};

const MAX_NAME_LENGTH: usize = 64;

/// A configuration that has passed every check that needs no connection.
pub struct Config {
    pub(crate) listeners: IndexMap<String, ListenerSettings>,
    pub(crate) transports: IndexMap<String, TransportConfig>,
    pub(crate) queues: IndexMap<String, Policy>,
    pub(crate) maps: IndexMap<String, MapConfig>,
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
        compile(tree.read()?, dead_letters).map_err(|error| tree.locate(error))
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

fn compile(mut settings: Settings, dead_letters: LocalQueue) -> Result<Config, SettingsError> {
    settings.queues.entry(DEAD_LETTER_QUEUE.into()).or_insert(QueueSettings::Local(dead_letters));
    let queues = section("queues", settings.queues, |_, QueueSettings::Local(local)| {
        let max_depth = local.max_depth.0.unwrap_or(u64::MAX);
        Ok(Policy { max_bytes: local.max_storage.0, max_depth, ..Policy::default() })
    })?;
    let transports = section("transports", settings.transports, |name, each| transport(name, each, &queues))?;
    let maps = section("maps", settings.maps, |_, each| {
        MapConfig::compile(each).and_then(|map| map.check(&transports).map(|()| map))
    })?;
    let listeners = section("listeners", settings.listeners, |_, Listener { from }| {
        let error = match from.check().map_err(|error| error.under("from"))? {
            Some(Target::Map(name)) if !maps.contains_key(&name) => missing("map", &name, &maps),
            Some(Target::Transport(name, _)) if !transports.contains_key(&name) => {
                missing("transport", &name, &transports)
            }
            _ => return Ok(from),
        };
        Err(error.under("from"))
    })?;
    Ok(Config { listeners, transports, queues, maps })
}

pub(super) fn missing<T>(what: &str, name: &str, known: &IndexMap<String, T>) -> SettingsError {
    SettingsError::new(format!("there is no {what} `{name}`"))
        .help(suggest(name, known.keys().map(String::as_str)))
}

/// Builds each member of a section. Names end up in URLs and file names, so they are kept plain.
fn section<S, T>(
    key: &str,
    members: IndexMap<String, S>,
    build: impl Fn(&str, S) -> Result<T, SettingsError>,
) -> Result<IndexMap<String, T>, SettingsError> {
    let member = |(name, settings): (String, S)| {
        let plain = name.chars().all(|each| each.is_ascii_alphanumeric() || "_-.".contains(each));
        let built =
            match plain && (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.starts_with(['.', '-']) {
                true => build(&name, settings),
                false => Err(SettingsError::new("this is not a usable name")
                    .help(format!("a name has up to {MAX_NAME_LENGTH} letters, digits, `_`, `-` and `.`"))),
            };
        built.map(|built| (name.clone(), built)).map_err(|error| error.under(name).under(key))
    };
    members.into_iter().map(member).collect()
}

fn transport(
    name: &str,
    settings: TransportSettings,
    queues: &IndexMap<String, Policy>,
) -> Result<TransportConfig, SettingsError> {
    let TransportSettings {
        to, load_at_init, timeouts, retry, backout, on_refused, batch, concurrency, ..
    } = settings;
    if queues.contains_key(name) {
        return Err(SettingsError::new("a queue has this name, and the transport's own queue needs it"));
    }
    if !queues.contains_key(&backout.queue) {
        let error = SettingsError::new(format!("there is no queue `{}`", backout.queue));
        let help = format!("declare it as `queues: {{{}: {{local: {{}}}}}}`", backout.queue);
        return Err(error.help(help).under("queue").under("backout"));
    }
    let to = to.ok_or_else(|| SettingsError::new("`to` is missing"))?;
    let StoreAndForward { enabled, ttl, max_storage, on_overflow, process_queue_first } =
        settings.store_and_forward;
    let rules =
        Rules { load_at_init, timeouts, retry, backout, on_refused, batch, concurrency, process_queue_first };
    rules.check()?;
    let overflow =
        if on_overflow == OnOverflow::DeleteOldest { Overflow::DeleteOldest } else { Overflow::Refuse };
    let destination = to.build().map_err(|error| error.under("to"))?;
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
