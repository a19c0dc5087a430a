//! A plugin's test case: `NAME.yaml`, with its events in `NAME.jsonl`, or for a decoder its bytes in `NAME.input`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use towline_connector::{IdSource, Metadata, Rejection};
use towline_mapping::{Format, InputFormat, InputsSettings, Map, MapSpec};
use towline_pipeline::{Arrival, Converter, MapTransport, Mapper, Product, Step};
use towline_plugins::{Isolation, PluginSettings};
use towline_settings::{FilePath, Megabytes, Period, Size, Tree};

use crate::error::Result;
use crate::expected::{TIME, read_text};
use crate::metadata::{Fact, with_facts};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CaseSettings {
    transform: Option<String>,
    config: Option<serde_json::Map<String, serde_json::Value>>,
    inputs: InputsSettings,
    payload: Option<Format>,
    headers: IndexMap<String, String>,
    metadata: serde_json::Map<String, serde_json::Value>,
    python: Option<FilePath>,
    isolation: Option<Isolation>,
    timeout: Option<Period>,
    max_memory: Option<Megabytes>,
    max_output: Option<Size>,
}

pub struct Case {
    pub name: String,
    pub path: PathBuf,
    /// Each is submitted on its own: a line of events, or all that a decoder gets.
    pub submissions: Vec<Vec<u8>>,
    pub converter: Converter,
    /// The words with which a converter blames an error on this case's plugin.
    pub error_prefix: String,
    headers: Vec<(String, String)>,
    metadata: Metadata,
}

impl Case {
    /// Loads the transforms' cases among these files.
    pub fn load_all(plugin: &Path, files: &[(PathBuf, Tree)]) -> Result<Vec<Self>> {
        let (plugins, plugin) = super::loader(plugin);
        let mut plugins = plugins.at_fixed_time(TIME);
        let load = |(path, tree): &(PathBuf, Tree)| {
            let CaseSettings {
                transform,
                config,
                inputs,
                payload,
                headers,
                metadata,
                python,
                isolation,
                timeout,
                max_memory,
                max_output,
            } = tree.read()?;
            let settings = PluginSettings {
                transform,
                config,
                python,
                isolation,
                timeout,
                max_memory,
                max_output,
                ..plugin.clone()
            };
            let transform = plugins.transform(&settings).map_err(|error| tree.locate(error))?;
            let error_prefix =
                format!("plugin {}, transform {}: ", transform.plugin.file.name, transform.name);
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let map = Map::compile(MapSpec { name: &name, inputs, payload, ..MapSpec::default() })
                .map_err(|error| tree.locate(error))?;
            let (submissions, decoder, transform) = match std::fs::read(path.with_extension("input")) {
                Ok(bytes) => (vec![bytes], Some(transform), None),
                Err(_) => (read_lines(&path.with_extension("jsonl"))?, None, Some(Arc::new(transform))),
            };
            let steps = Vec::from_iter(transform.map(|transform| Step::new(transform, &settings)));
            let transports = vec![MapTransport { steps, ..MapTransport::default() }];
            let mut converter = Converter::of(Arc::new(Mapper::new(&name, Arc::new(map), transports)))?;
            converter.decoder = decoder.map(Arc::new);
            let facts = Fact::all_in(metadata).map_err(|error| tree.locate(error.under("metadata")))?;
            Ok(Self {
                name,
                path: path.clone(),
                submissions,
                converter,
                error_prefix,
                headers: headers.into_iter().collect(),
                metadata: with_facts(&Metadata::NONE, &facts),
            })
        };
        files.iter().filter(|(_, tree)| !super::connector::is_case(tree)).map(load).collect()
    }

    /// The circumstances in which its submissions come in.
    pub fn arrival<'a>(&'a self, ids: &'a IdSource) -> Arrival<'a> {
        Arrival { time: TIME, headers: &self.headers, metadata: &self.metadata, ..Arrival::now(ids) }
    }

    /// Puts a submission through the plugin as a node would.
    pub fn submit(
        &self,
        bytes: &[u8],
        ids: &IdSource,
        take: impl FnMut(Product),
    ) -> std::result::Result<(), Rejection> {
        let arrival = self.arrival(ids);
        let decoded = self.converter.decode(bytes, &arrival)?;
        self.convert(&self.converter, decoded.as_deref().unwrap_or(bytes), &arrival, take)
    }

    /// Gives `converter` this case's JSON. A decoder's output is events already, while a line may be a document to split.
    pub fn convert(
        &self,
        converter: &Converter,
        json: &[u8],
        arrival: &Arrival,
        take: impl FnMut(Product),
    ) -> std::result::Result<(), Rejection> {
        if self.converter.decoder.is_none() && converter.schema.splits_json() {
            converter.rehearse(InputFormat::Json, json, arrival, take)
        } else {
            converter.convert(json, arrival, take)
        }
    }
}

fn read_lines(path: &Path) -> Result<Vec<Vec<u8>>> {
    Ok(read_text(path)?.lines().filter(|line| !line.trim().is_empty()).map(Vec::from).collect())
}
