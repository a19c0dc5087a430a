//! `towline map test`

use std::path::{Path, PathBuf};

use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::files::file_metadata;
use towline_connector::{IdSource, Metadata, check_defined};
use towline_node::Project;
use towline_pipeline::{Arrival, Converter, Product};

use super::shown;
use crate::error::{Error, Result};
use crate::expected::{TIME, Verdicts};
use crate::input::{Input, Opened};
use crate::metadata::{Fact, with_facts};

pub fn test(project: &Project, only: Option<&str>, update: bool) -> Result {
    let names = [project.names("maps"), project.names("routers")].concat();
    let converters = project.clone().at_fixed_time(TIME).converters(&project.compile()?)?;
    if let Some(name) = only {
        check_defined("map", name, names.iter().copied())?;
    }
    let mut verdicts = Verdicts::new(update);
    for name in names.iter().filter(|name| only.is_none_or(|only| only == **name)) {
        let Some(converter) = converters.get(name) else { continue };
        for case in cases(project.folder_of(name).unwrap_or(Path::new("")), name, &names) {
            verdicts.judge(
                &case.display().to_string(),
                &case.with_extension("expected"),
                &transcript(converter, &case)?,
            )?;
        }
    }
    if verdicts.is_empty() {
        return Err(Error::Usage("there is no case; put events in MAP.CASE.jsonl or MAP.CASE.csv beside the map's file, and use --update".into()));
    }
    verdicts.finish()
}

/// The files named `MAP.CASE.EXTENSION`. A map's name can have dots in it, so a file belongs to the longest name that fits.
fn cases(folder: &Path, map: &str, names: &[&str]) -> Vec<PathBuf> {
    let is_case = |file: &str| {
        let owner = names.iter().filter(|name| {
            file.strip_prefix(**name).is_some_and(|rest| rest.starts_with('.') && rest[1..].contains('.'))
        });
        owner.max_by_key(|name| name.len()) == Some(&map)
            && ![".expected", ".metadata", ".yaml", ".yml", "~"].iter().any(|ending| file.ends_with(ending))
    };
    let files =
        Path::new(".").join(folder).read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut cases: Vec<PathBuf> =
        files.filter(|file| file.to_str().is_some_and(is_case)).map(|file| folder.join(file)).collect();
    cases.sort();
    cases
}

/// A case's own file, with the same path and time on every machine, and whatever `MAP.CASE.metadata` gives.
fn metadata_of(case: &Path, length: u64) -> Result<Metadata> {
    let name = Path::new(case.file_name().unwrap_or_default());
    let path = case.with_extension("metadata");
    let given = if path.exists() { Fact::load(&path)? } else { Vec::new() };
    Ok(with_facts(&file_metadata(name, length, TIME.try_into().ok()), &given))
}

/// Each payload and its headers, by transport, and then any error.
fn transcript(converter: &Converter, case: &Path) -> Result<String> {
    let Opened { format, file, length, .. } = Input::of_file(&converter.name, case).open(converter)?;
    let ids = IdSource::repeatable();
    let metadata = metadata_of(case, length)?;
    let arrival = Arrival { time: TIME, metadata: &metadata, ..Arrival::now(&ids) };
    let has_several_transports =
        converter.mappers.iter().map(|mapper| mapper.transports.len()).sum::<usize>() > 1;
    let mut lines = Vec::new();
    let note = |product: Product| {
        let Product::Payload { of, bytes, headers, .. } = product else { return };
        let transport = &converter.mappers[of.mapper].transports[of.transport].name;
        let mut line = if has_several_transports { format!("{transport}: ") } else { String::new() }
            + &shown(bytes, &headers)
            + "\n";
        let own = headers.iter().filter(|(name, _)| name != CONTENT_TYPE);
        line.extend(
            own.map(|(name, value)| format!("  {}\n", shown(format!("{name}: {value}").as_bytes(), &[]))),
        );
        lines.push((transport, line));
    };
    let result = converter.rehearse(format, file, &arrival, note);
    // A file is accepted whole or not at all.
    if let Err(rejection) = result {
        return Ok(format!("error: {rejection}\n"));
    }
    lines.sort_by_key(|(transport, _)| *transport);
    Ok(lines.into_iter().map(|(_, line)| line).collect())
}
