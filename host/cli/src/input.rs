//! The events that a command is given: a file, or standard input.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::SpooledTempFile;
use towline_connector::Metadata;
use towline_connector::files::file_metadata;
use towline_mapping::InputFormat;
use towline_pipeline::Converter;

use crate::error::{Error, Result};
use crate::metadata::{Fact, with_facts};

/// More of a pipe than this goes to a temporary file, which has no name and so cannot be left behind.
const MAX_MEMORY_BYTES: usize = 8 << 20;
/// Files of these kinds would otherwise fail with a puzzling complaint about their text.
const WORKBOOKS: [&str; 4] = ["xls", "xlsx", "xlsm", "ods"];

#[derive(Args)]
pub struct Input {
    /// The map or router that the events are for
    pub map: String,
    /// The events [default: standard input]
    file: Option<PathBuf>,
    /// json, jsonl, csv, delimited, xml or raw [default: the map's `read.format`, else by the file's extension, else jsonl]
    #[arg(long)]
    format: Option<InputFormat>,
    /// A fact about where the events came from, such as mqtt.topic=plant/line1; it can be repeated
    #[arg(long, value_name = "PATH=VALUE", value_parser = Fact::parse)]
    metadata: Vec<Fact>,
}

pub trait Rereadable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Rereadable for T {}

pub struct Opened<R> {
    pub name: String,
    pub format: InputFormat,
    pub file: R,
    /// The length in bytes, or 0 if that is not known.
    pub length: u64,
    /// That of the file, unless it is a pipe, with whatever the user has given.
    pub metadata: Metadata,
}

impl Input {
    pub fn of_file(map: &str, file: &Path) -> Self {
        Self { map: map.into(), file: Some(file.into()), format: None, metadata: Vec::new() }
    }

    pub fn open(&self, converter: &Converter) -> Result<Opened<File>> {
        let path = self.file.as_deref().filter(|file| *file != Path::new("-"));
        let name = path.map_or("standard input".into(), |path| path.display().to_string());
        let format = self
            .format
            .unwrap_or_else(|| converter.schema.read.format_of(path.and_then(InputFormat::of_file)));
        let extension = path.and_then(Path::extension).unwrap_or_default().to_string_lossy().to_lowercase();
        if WORKBOOKS.contains(&extension.as_str())
            && converter.decoder.is_none()
            && format != InputFormat::Raw
        {
            return Err(Error::Usage(format!("{name}: a workbook cannot be read; save its sheet as CSV")));
        }
        let opened = match path {
            Some(path) => File::open(path),
            None => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        };
        let file = opened.map_err(|error| Error::read(&name, error))?;
        let found = path.zip(file.metadata().ok().filter(|found| found.is_file()));
        let length = found.as_ref().map_or(0, |(_, found)| found.len());
        let own = found.map(|(path, found)| {
            let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
            file_metadata(&absolute, length, found.modified().ok())
        });
        let metadata = with_facts(&own.unwrap_or_default(), &self.metadata);
        Ok(Opened { name, format, file, length, metadata })
    }

    /// Like [`Self::open`], but a pipe is copied, so that it too can be read again.
    pub fn open_rereadable(&self, converter: &Converter) -> Result<Opened<Box<dyn Rereadable>>> {
        let Opened { name, format, mut file, length, metadata } = self.open(converter)?;
        if length > 0 {
            return Ok(Opened { name, format, file: Box::new(file), length, metadata });
        }
        let mut kept = SpooledTempFile::new(MAX_MEMORY_BYTES);
        let length = io::copy(&mut file, &mut kept).map_err(|error| Error::read(&name, error))?;
        kept.rewind()?;
        Ok(Opened { name, format, file: Box::new(kept), length, metadata })
    }
}

/// Shows a progress bar on standard error, if that is a terminal.
pub fn progress_bar(doing: &str, length: u64, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{doing} {{wide_bar}} {counts}, {{eta}} left"));
    ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}
