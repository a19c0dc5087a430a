//! A Towline payload plugin. `towline plugin test` runs it on the files in `cases/`.

use serde::Deserialize;
use towline_plugin::Context;

/// The map's inputs that this transform needs.
#[derive(Deserialize)]
struct Torque {
    serial: String,
    torque: f64,
    ok: bool,
}

/// The `config` beside the plugin's name in the YAML.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    plant: Option<String>,
}

fn record(event: Torque, context: &Context<Config>) -> Result<String, &'static str> {
    if event.serial.contains('|') {
        return Err("the serial has a `|` in it");
    }
    let plant = context.config.plant.as_deref().unwrap_or("PLANT");
    let result = if event.ok { "PASS" } else { "FAIL" };
    Ok(format!("{plant}|{}|{:.2}|{result}", event.serial, event.torque))
}

towline_plugin::export!(record);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_tightening_is_marked() {
        let event = Torque { serial: "SN-1".into(), torque: 36.1, ok: false };
        let config = Config { plant: None };
        assert_eq!(record(event, &Context::new(&config)), Ok("PLANT|SN-1|36.10|FAIL".into()));
    }
}
