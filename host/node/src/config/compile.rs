//! Checks that the sections of a configuration fit together, and builds what a node runs on.

use std::sync::Arc;

use indexmap::IndexMap;
use towline_connector::{Definitions, ListenerContext, NodeFolders, Registry, check_defined};
use towline_mapping::Lookups;
use towline_pipeline::{ConverterConfig, MapSettings, RouterSettings, TransportConfig};
use towline_queue_manager::{LocalQueue, QueueDefinitions};
use towline_settings::{SettingsError, Tree};

use super::settings::Settings;
use super::transports::TransportSettings;
use super::{Config, Fingerprints, build_section, client_ids, listeners};

/// How much of a configuration is compiled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    /// No lookup is loaded, and a map that needs one is left as an outline.
    WithoutLookups,
}

/// Compiles the merged files of a node, and leaves their hash and input paths to the caller. An error has its keys, and is not yet placed at its line.
pub(super) fn compile(
    node: &str,
    folders: NodeFolders,
    tree: &mut Tree,
    registry: &Registry,
    lookups: &Lookups,
    extent: Extent,
) -> Result<Config, SettingsError> {
    let written = tree.clone();
    let undeclared_queue = apply_defaults(tree).map_err(|error| written.locate(error.under("defaults")))?;
    let mut fingerprints = Fingerprints::of(tree);
    let settings: Settings = tree.read()?;
    let processes = build_section("processes", settings.processes, |_, each| each.check().map(|()| each))?;
    let queues = QueueDefinitions::new(settings.queues, processes, undeclared_queue);
    let transports = build_section("transports", settings.transports, |name, each| {
        let to = tree.at(&["transports", name, "to"]).ok_or_else(|| SettingsError::new("`to` is missing"))?;
        each.check_queues(name, &queues)?;
        let mut transport = each.compile(node, folders, to, registry)?;
        transport.fingerprint =
            fingerprints.add_code(&format!("transport {name}"), transport.destination.code());
        Ok(transport)
    })?;
    build_section("queues", queues.names().map(|name| (name, ())), |name, ()| {
        queues.check(name, &transports)
    })?;
    let maps = compile_maps(node, settings.maps, &transports, lookups, extent)?;
    let converters = add_routers(maps, settings.routers)?;
    settings.console.check().map_err(|error| error.under("console"))?;

    let defined = definitions(&converters, &transports, &queues);
    let listeners = build_section("listeners", settings.listeners, |name, each| {
        let from =
            tree.at(&["listeners", name, "from"]).ok_or_else(|| SettingsError::new("`from` is missing"))?;
        let listener =
            each.compile(from, registry, &ListenerContext { node, name, folders, defined: &defined })?;
        fingerprints.add_code(&format!("listener {name}"), listener.listener.code());
        listener.check_target(&defined, &converters, &transports).map(|()| listener)
    })?;
    listeners::check_served_channels(&transports, &listeners)?;
    client_ids::check(&transports, &listeners, tree)?;
    Ok(Config {
        listeners,
        transports,
        queues: Arc::new(queues),
        converters,
        console: settings.console,
        hash: String::new(),
        input_paths: Vec::new(),
        fingerprints,
    })
}

fn definitions(
    converters: &IndexMap<String, ConverterConfig>,
    transports: &IndexMap<String, TransportConfig>,
    queues: &QueueDefinitions,
) -> Definitions {
    let channels =
        transports.values().filter_map(|transport| transport.destination.capabilities().channel.as_ref());
    let with_secrets = converters.iter().filter(|(_, converter)| converter.schema.has_secrets());
    Definitions {
        maps: converters.keys().cloned().collect(),
        maps_with_secrets: with_secrets.map(|(name, _)| name.clone()).collect(),
        transports: transports.keys().cloned().collect(),
        queues: queues.names().cloned().collect(),
        consumable_queues: queues.consumable(),
        served_channels: channels
            .filter(|channel| channel.is_server)
            .map(|channel| channel.name.clone())
            .collect(),
    }
}

/// Copies `defaults` into each transport and local queue, and gives the settings of a queue that is not declared.
fn apply_defaults(tree: &mut Tree) -> Result<LocalQueue, SettingsError> {
    let Some(mut defaults) = tree.take("defaults") else { return Ok(LocalQueue::default()) };
    let undeclared = defaults.read_at("local")?.unwrap_or_default();
    if let Some(local) = defaults.take("local") {
        for queue in tree.members_mut("queues").filter_map(|queue| queue.get_mut("local")) {
            queue.inherit(&local);
        }
    }
    if defaults.get("to").is_some() {
        return Err(SettingsError::new("each transport names its own destination").under("to"));
    }
    defaults.read::<TransportSettings>()?;
    for transport in tree.members_mut("transports") {
        transport.inherit(&defaults);
    }
    Ok(undeclared)
}

fn compile_maps(
    node: &str,
    maps: IndexMap<String, MapSettings>,
    transports: &IndexMap<String, TransportConfig>,
    lookups: &Lookups,
    extent: Extent,
) -> Result<IndexMap<String, ConverterConfig>, SettingsError> {
    let _loaded = (extent == Extent::Whole).then(|| lookups.load_all()).transpose()?;
    build_section("maps", maps, |name, each| {
        if extent == Extent::WithoutLookups && each.may_use(lookups) {
            return each.outline().compile(name, node, lookups);
        }
        let converter = each.compile(name, node, lookups)?;
        converter.maps[0].check(transports).map(|()| converter)
    })
}

fn add_routers(
    mut converters: IndexMap<String, ConverterConfig>,
    routers: IndexMap<String, RouterSettings>,
) -> Result<IndexMap<String, ConverterConfig>, SettingsError> {
    let find = |name: &str| {
        check_defined("map", name, converters.keys().map(String::as_str))
            .map(|()| converters[name].maps[0].clone())
    };
    let routers = build_section("routers", routers, |name, each| {
        if converters.contains_key(name) {
            Err(SettingsError::new("a map has this name"))
        } else {
            each.compile(find)
        }
    })?;
    converters.extend(routers);
    Ok(converters)
}
