//! The connectors that a program has, by the names under which a configuration asks for them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use towline_settings::{SettingsError, Tree};

use crate::{
    Destination, DestinationSettings, Listener, ListenerContext, ListenerSettings, SourceSettings,
    TransportInfo, as_listener,
};

type BuildDestination = fn(&Tree, &TransportInfo) -> Result<Box<dyn Destination>, SettingsError>;
type BuildListener = fn(&Tree, &ListenerContext) -> Result<Box<dyn Listener>, SettingsError>;

#[derive(Clone)]
enum Entry<Build> {
    Present {
        build: Build,
        schema: fn(&mut SchemaGenerator) -> Schema,
    },
    /// The program was built without it. Its name is also that of the Cargo feature that adds it.
    LeftOut,
}

/// The connectors that a program has. The program fills it before it reads a configuration.
#[derive(Clone, Default)]
pub struct Registry {
    destinations: BTreeMap<&'static str, Entry<BuildDestination>>,
    listeners: BTreeMap<&'static str, Entry<BuildListener>>,
    workers: BTreeMap<&'static str, fn() -> io::Result<()>>,
}

impl Registry {
    /// Lets a transport say `to: {NAME: …}`.
    pub fn add_destination<S: DestinationSettings>(&mut self, name: &'static str) {
        let build: BuildDestination = |tree, transport| S::deserialize(tree)?.build(transport);
        self.destinations.insert(name, Entry::Present { build, schema: schema_of::<S> });
    }

    /// Lets a listener say `from: {NAME: …}`, and runs it on the source driver.
    pub fn add_source<S: SourceSettings>(&mut self, name: &'static str) {
        let build: BuildListener = |tree, context| Ok(as_listener(S::deserialize(tree)?.build(context)?));
        self.listeners.insert(name, Entry::Present { build, schema: schema_of::<S> });
    }

    /// Lets a listener say `from: {NAME: …}`, for one that runs its own loop.
    pub fn add_listener<S: ListenerSettings>(&mut self, name: &'static str) {
        let build: BuildListener = |tree, context| S::deserialize(tree)?.build(context);
        self.listeners.insert(name, Entry::Present { build, schema: schema_of::<S> });
    }

    /// Names a destination that this build lacks, so that a configuration which wants it is told how to get it.
    pub fn leave_out_destination(&mut self, name: &'static str) {
        self.destinations.insert(name, Entry::LeftOut);
    }

    /// Names a listener that this build lacks.
    pub fn leave_out_listener(&mut self, name: &'static str) {
        self.listeners.insert(name, Entry::LeftOut);
    }

    /// Adds the main function of a worker process, in which a connector runs foreign code.
    pub fn add_worker(&mut self, role: &'static str, main: fn() -> io::Result<()>) {
        self.workers.insert(role, main);
    }

    /// The main function of the worker process with this role.
    pub fn worker(&self, role: &str) -> Option<fn() -> io::Result<()>> {
        self.workers.get(role).copied()
    }

    /// Builds the destination that a transport's `to` describes.
    pub fn build_destination(
        &self,
        to: &Tree,
        transport: &TransportInfo,
    ) -> Result<Arc<dyn Destination>, SettingsError> {
        choose(&self.destinations, to, |build, settings| build(settings, transport))
            .map(|(_, built)| built.into())
    }

    /// Builds the listener that a `from` describes, and gives its connector's name too.
    pub fn build_listener(
        &self,
        from: &Tree,
        context: &ListenerContext,
    ) -> Result<(&'static str, Arc<dyn Listener>), SettingsError> {
        choose(&self.listeners, from, |build, settings| build(settings, context).map(Arc::from))
    }

    /// The JSON Schema of a transport's `to`.
    pub fn destination_schema(&self, generator: &mut SchemaGenerator) -> Schema {
        choice_schema(&self.destinations, "Where a transport delivers.", generator)
    }

    /// The JSON Schema of a listener's `from`.
    pub fn listener_schema(&self, generator: &mut SchemaGenerator) -> Schema {
        choice_schema(&self.listeners, "Where a listener takes events from.", generator)
    }
}

fn schema_of<S: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<S>()
}

fn choose<Build, T>(
    entries: &BTreeMap<&'static str, Entry<Build>>,
    choice: &Tree,
    read: impl FnOnce(&Build, &Tree) -> Result<T, SettingsError>,
) -> Result<(&'static str, T), SettingsError> {
    let names = Vec::from_iter(entries.keys().copied());
    choice.read_choice(&names, |name, settings| match &entries[name] {
        Entry::Present { build, .. } => Ok((name, read(build, settings)?)),
        Entry::LeftOut => {
            Err(SettingsError::new(format!("this build has no `{name}`; build it with `--features {name}`")))
        }
    })
}

fn choice_schema<Build>(
    entries: &BTreeMap<&'static str, Entry<Build>>,
    description: &str,
    generator: &mut SchemaGenerator,
) -> Schema {
    let mut choices = Vec::new();
    for (name, entry) in entries {
        let settings = match entry {
            Entry::Present { schema, .. } => schema(generator),
            Entry::LeftOut => {
                json_schema!({"description": format!("Not in this build. It needs `--features {name}`."), "not": {}})
            }
        };
        choices.push(json_schema!({
            "type": "object",
            "properties": {*name: settings},
            "required": [name],
            "additionalProperties": false,
        }));
    }
    json_schema!({"description": description, "oneOf": choices})
}
