//! Runs a script on a Python interpreter. The SDK and its runtime travel inside this program, so nothing is installed.

mod pickle;

use std::io;
use std::path::Path;
use std::process::Command;

use jiff::Timestamp;
use towline_plugin::wire::{Item, Items, kind, put, put_with};
use towline_worker::foreign_command;

use self::pickle::Pickler;
use super::EventItems;
use crate::{Fault, PluginFile};

const USUAL_INTERPRETER: &str = "python3";
const BOOTSTRAP: &str = include_str!("bootstrap.py");
/// The modules that the bootstrap can import, by name.
const MODULES: [(&str, &str); 7] = [
    ("towline", include_str!("../../../../../plugin-sdk/python/towline.py")),
    ("_towline_connector", include_str!("_towline_connector.py")),
    ("_towline_fixed", include_str!("_towline_fixed.py")),
    ("_towline_json", include_str!("_towline_json.py")),
    ("_towline_transform", include_str!("_towline_transform.py")),
    ("_towline_wire", include_str!("_towline_wire.py")),
    ("_towline_worker", include_str!("_towline_worker.py")),
];

/// The command for the interpreter at `python`, or in the virtual environment there, or else on the path.
pub(crate) fn command(python: Option<&Path>) -> Result<Command, Fault> {
    let interpreter = match python {
        // A worker may run in another folder. Links stay, since a virtual environment is found through one.
        Some(path) if path.is_dir() => std::path::absolute(path.join("bin/python")),
        Some(path) => std::path::absolute(path),
        None => Ok(USUAL_INTERPRETER.into()),
    };
    let finds_packages = |name: &str| {
        ["PATH", "HOME", "PYTHONHOME", "PYTHONPATH", "PYENV_ROOT", "PYENV_VERSION"].contains(&name)
    };
    let mut command = foreign_command(interpreter.map_err(Fault::unavailable)?.as_os_str(), finds_packages);
    command.args(["-u", "-X", "utf8", "-c", BOOTSTRAP]);
    Ok(command)
}

pub(crate) fn cannot_start(python: Option<&Path>, error: &io::Error) -> Fault {
    Fault::unavailable(match python {
        Some(path) => format!("`python` is {}: {error}", path.display()),
        None => format!("{USUAL_INTERPRETER}: {error}; install Python, or name an interpreter in `python`"),
    })
}

/// What the bootstrap reads: the modules, and the script's name and source with any fixed time in seconds.
pub(crate) fn load_request(file: &PluginFile, fixed_time: Option<Timestamp>) -> Result<Vec<u8>, Fault> {
    let mut request = Vec::new();
    let mut pickler = Pickler::new(&mut request);
    // Python itself reads UTF-8, and any encoding that a script declares, but not UTF-16.
    let has_mark = encoding_rs::Encoding::for_bom(&file.bytes).is_some();
    let text = has_mark.then(|| super::text(file)).transpose()?;
    pickler.tuple(|pickler| {
        pickler.tuple(|pickler| {
            for (name, source) in MODULES {
                pickler.text(name.as_bytes());
                pickler.text(source.as_bytes());
            }
        });
        pickler.text(file.name.as_bytes());
        pickler.bytes(text.as_deref().map_or(&file.bytes[..], str::as_bytes));
        match fixed_time {
            Some(time) => pickler.integer(time.as_second().into()),
            None => pickler.none(),
        }
    });
    pickler.finish()?;
    Ok(request)
}

/// Rewrites a transform's requests as one item with a pickle in it. Python reads that in C, ten times as fast as items.
pub(crate) fn translate<'a>(requests: &[u8], out: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
    out.clear();
    let first = Items(requests).next().unwrap_or_default();
    let mut result = Ok(());
    if first.kind == kind::DESCRIBE {
        put(out, first.kind, b"", b"");
    } else {
        put_with(out, first.kind, first.name, |out| {
            let mut pickler = Pickler::new(out);
            if first.kind == kind::OPEN {
                pickler.value(Item { kind: kind::MAP, ..first });
            } else {
                pickler.tuple(|pickler| put_events(pickler, requests));
            }
            result = pickler.finish();
        });
    }
    result.map(|()| &out[..])
}

/// Each event is its fields or `None`, its bytes, its id, and what it shares with others: map, time, headers and metadata.
fn put_events<'a>(pickler: &mut Pickler<'_, 'a>, requests: &'a [u8]) {
    let mut last = None;
    for request in Items(requests) {
        let EventItems { id, time, headers, bytes, fields, metadata } = EventItems::of(request);
        pickler.tuple(|pickler| {
            pickler.value(fields);
            pickler.value(bytes);
            pickler.value(id);
            let shared = [request.name, time.data, headers.data, metadata.data];
            match last {
                Some((known, memo)) if known == shared => pickler.recall(memo),
                _ => {
                    pickler.tuple(|pickler| {
                        pickler.text(request.name);
                        for item in [time, headers, metadata] {
                            pickler.value(item);
                        }
                    });
                    last = Some((shared, pickler.remember()));
                }
            }
        });
    }
}
