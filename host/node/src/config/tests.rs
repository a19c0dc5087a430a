//! A configuration, compiled with a registry of its own and no node.

use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{
    Destination, DestinationSettings, Failure, FailureKind, Link, Registry, Trace, TransportInfo, async_trait,
};
use towline_settings::SettingsError;

use super::{Config, Project, schema};

/// Delivers to a printer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Printer {
    tray: u8,
}

impl DestinationSettings for Printer {
    fn build(self, _: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        if self.tray == 0 {
            Err(SettingsError::new("trays count from 1").under("tray"))
        } else {
            Ok(Box::new(self))
        }
    }
}

#[async_trait]
impl Destination for Printer {
    fn addresses(&self) -> Vec<String> {
        vec![format!("tray {}", self.tray)]
    }

    async fn connect(&self, _: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        trace.begin("paper");
        Err(Failure::new(FailureKind::NotNow, "the tray is empty"))
    }
}

fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.add_destination::<Printer>("printer");
    registry.leave_out_destination("fax");
    registry
}

fn compile(to: &str) -> Result<Config, SettingsError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("towline.yaml");
    std::fs::write(&path, format!("transports:\n  labels:\n    to:\n      {to}\n")).unwrap();
    Project::open(&path, &registry())?.compile()
}

#[tokio::test]
async fn a_registered_destination_is_built_validated_and_in_the_schema() {
    let validations = compile("printer: {tray: 2}").unwrap().validate(None, None).await.unwrap();
    let [validation] = &validations.transports["labels"][..] else { panic!("it has one address") };
    assert_eq!(
        (&*validation.address, validation.ok, &*validation.stages[0].stage),
        ("tray 2", false, "paper")
    );
    assert_eq!(schema(&registry())["definitions"]["Printer"]["description"], "Delivers to a printer.");
}

#[test]
fn an_error_in_a_connectors_settings_has_its_line_and_keys() {
    for (to, expected) in [
        ("printer: {tray: 0}", ":4:23: transports.labels.to.printer.tray: trays count from 1"),
        ("printer: {trey: 1}", ":4:17: transports.labels.to.printer: unknown key `trey`"),
        ("printer: {}", ":4:7: transports.labels.to.printer: `tray` is missing"),
        ("printr: {}", "did you mean `printer`?"),
        ("fax: {}", "this build has no `fax`; build it with `--features fax`"),
    ] {
        let error = compile(to).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
