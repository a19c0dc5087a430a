//! `towline init`

use std::io::Write;
use std::path::Path;

use towline_connector::Registry;

use crate::error::Result;
use crate::examples::Example;
use crate::scaffold::write_files;

const CONFIG: &str = "towline.yaml";
const STARTER: [(&str, &[u8]); 3] = [
    (CONFIG, include_bytes!("../../templates/project/towline.yaml")),
    ("maps/torque.yaml", include_bytes!("../../templates/project/maps/torque.yaml")),
    ("maps/torque.sample.jsonl", include_bytes!("../../../../maps/torque.sample.jsonl")),
];

pub fn init(config: &Path, example: Option<&Example>, registry: &Registry) -> Result {
    let schema = format!("{:#}\n", towline_node::schema(registry));
    let path_of = |name| if name == CONFIG { config.to_owned() } else { config.with_file_name(name) };
    let mut files = Vec::from(example.map_or(&STARTER[..], |example| example.files));
    files.insert(1, ("towline.schema.json", schema.as_bytes()));
    let files = Vec::from_iter(files.into_iter().map(|(name, content)| (path_of(name), content)));
    write_files(&files)?;
    let mut out = std::io::stdout().lock();
    for (path, _) in &files {
        writeln!(out, "wrote {}", path.display())?;
    }
    let next = match example {
        Some(_) => format!("The top of {} says how to run it.", config.display()),
        None => {
            "In that folder, try:\n  towline send torque maps/torque.sample.jsonl\n  towline log show".into()
        }
    };
    Ok(writeln!(out, "\n{next}")?)
}
