//! `towline init`

use std::fs;
use std::io::Write;
use std::path::Path;

use crate::error::{Error, Result};

const CONFIG: &str = include_str!("init.yaml");
const MAP: &str = include_str!("../../../../maps/torque.yaml");
const SAMPLE: &str = include_str!("../../../../maps/torque.sample.jsonl");

pub fn init(config: &Path) -> Result {
    let schema = format!("{:#}\n", towline_node::schema());
    let beside = [
        ("towline.schema.json", schema.as_str()),
        ("maps/torque.yaml", MAP),
        ("maps/torque.sample.jsonl", SAMPLE),
    ];
    let mut files = vec![(config.to_owned(), CONFIG)];
    files.extend(beside.map(|(name, content)| (config.with_file_name(name), content)));
    if let Some((path, _)) = files.iter().find(|(path, _)| path.exists()) {
        return Err(Error::Failed(format!("{} already exists, so nothing was written", path.display())));
    }
    for (path, content) in &files {
        let written =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
        written.map_err(|error| Error::Failed(format!("cannot write {}: {error}", path.display())))?;
    }
    let mut out = std::io::stdout().lock();
    files.iter().try_for_each(|(path, _)| writeln!(out, "wrote {}", path.display()))?;
    Ok(writeln!(
        out,
        "\nIn that folder, try:\n  towline send torque maps/torque.sample.jsonl\n  towline log show"
    )?)
}
