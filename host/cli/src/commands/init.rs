//! `towline init`

use std::io::Write;
use std::path::Path;

use towline_connector::Registry;

use crate::error::Result;
use crate::scaffold::write_files;

const CONFIG: &str = include_str!("../../templates/project/towline.yaml");
const MAP: &str = include_str!("../../templates/project/maps/torque.yaml");
const SAMPLE: &str = include_str!("../../../../maps/torque.sample.jsonl");

pub fn init(config: &Path, registry: &Registry) -> Result {
    let files = [
        (config.to_owned(), CONFIG.into()),
        (config.with_file_name("towline.schema.json"), format!("{:#}\n", towline_node::schema(registry))),
        (config.with_file_name("maps/torque.yaml"), MAP.into()),
        (config.with_file_name("maps/torque.sample.jsonl"), SAMPLE.into()),
    ];
    write_files(&files)?;
    let mut out = std::io::stdout().lock();
    for (path, _) in &files {
        writeln!(out, "wrote {}", path.display())?;
    }
    Ok(writeln!(
        out,
        "\nIn that folder, try:\n  towline send torque maps/torque.sample.jsonl\n  towline log show"
    )?)
}
