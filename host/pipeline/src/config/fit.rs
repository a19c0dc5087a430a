//! Checks that a map's transports exist, and can carry what the map makes.

use indexmap::IndexMap;
use towline_connector::{Charset, Replies, check_defined};
use towline_mapping::PayloadKind;
use towline_plugins::PluginChoice;
use towline_settings::SettingsError;

use super::{MapConfig, TransportConfig};

impl MapConfig {
    /// Checks the map against its transports, which must be among `transports`.
    pub fn check(&self, transports: &IndexMap<String, TransportConfig>) -> Result<(), SettingsError> {
        for (index, name) in self.transports.iter().enumerate() {
            let checked = match transports.get(name) {
                Some(_) if self.transports[..index].contains(name) => {
                    Err(SettingsError::new(format!("`{name}` is listed twice")))
                }
                Some(transport) => {
                    self.check_delivery(name, transport).and_then(|()| self.check_payload(name, transport))
                }
                None => check_defined("transport", name, transports.keys().map(String::as_str)),
            };
            checked.map_err(|error| error.under(index.to_string()).under("transport"))?;
        }
        let takes_attributes = self
            .transports
            .iter()
            .any(|name| transports[name].destination.capabilities().attributes.is_some());
        if !self.attributes.is_empty() && !takes_attributes {
            return Err(
                SettingsError::new("none of the map's transports takes attributes").under("attributes")
            );
        }
        for name in &self.transports {
            self.headers_for(&transports[name])?;
        }
        self.map.check_settings_used()
    }

    /// Checks what depends on whether the transport stores its messages or delivers them while the caller waits.
    fn check_delivery(&self, name: &str, transport: &TransportConfig) -> Result<(), SettingsError> {
        if !transport.stores && self.transports.len() > 1 {
            let error =
                SettingsError::new(format!("`{name}` has store and forward off, so it cannot share a map"));
            return Err(error
                .help("only the queue can promise that all of a map's transports accept an event, or none"));
        }
        if self.reply.is_none() {
            return Ok(());
        }
        if transport.stores {
            return Err(SettingsError::new(format!(
                "the map has `outputs`, so `{name}` needs `store_and_forward: {{enabled: false}}`"
            )));
        }
        let reason = match transport.destination.capabilities().replies {
            Replies::Given => return Ok(()),
            Replies::NotAsSet(reason) => reason,
            Replies::Never => "its protocol has no replies",
        };
        Err(SettingsError::new(format!("the map has `outputs`, but `{name}` can give no reply: {reason}")))
    }

    /// Checks that something makes the payloads, and that the destination takes their format.
    fn check_payload(&self, name: &str, transport: &TransportConfig) -> Result<(), SettingsError> {
        let capabilities = transport.destination.capabilities();
        let is_utf8 = self.map.charset() == Charset::Utf8;
        let is_json = is_utf8 && matches!(self.map.kind, PayloadKind::Json | PayloadKind::Pairs);
        let problem = if let Some(custom) = &self.custom {
            return check_steps(custom, name, transport).and_then(|()| self.check_encoding(name, transport));
        } else if transport.custom_payload.is_some() {
            return self.check_encoding(name, transport);
        } else if !self.map.has_format() {
            format!("`payload` is missing, and `{name}` has no `custom_payload`")
        } else if capabilities.needs_json && !is_json {
            format!("`{name}` takes only JSON, so the map's payload must be `json` or `pairs`, in UTF-8")
        } else if self.map.kind == PayloadKind::Pairs && !capabilities.takes_pairs {
            format!("`{name}` has no form for `pairs`; `json` has the same names and values")
        } else {
            return self.check_encoding(name, transport);
        };
        Err(SettingsError::new(problem))
    }

    fn check_encoding(&self, name: &str, transport: &TransportConfig) -> Result<(), SettingsError> {
        transport.destination.check_encoding(self.map.charset()).map_err(|reason| {
            SettingsError::new(format!("`{name}` cannot take the map's `write.encoding`: {reason}"))
        })
    }
}

/// Checks that each step has a plugin, and that the transport's own plugin is not left out by oversight.
fn check_steps(custom: &PluginChoice, name: &str, transport: &TransportConfig) -> Result<(), SettingsError> {
    let inherited = transport.custom_payload.as_ref();
    for step in custom.steps() {
        let Some(own) = step.settings(inherited).plugin else {
            return Err(SettingsError::new(format!(
                "the map's `custom` payload names no `plugin`, and `{name}` has no `custom_payload`"
            )));
        };
        let replaced =
            inherited.and_then(|inherited| inherited.plugin.as_ref()).filter(|other| **other != own);
        if let (PluginChoice::One(_), Some(replaced)) = (custom, replaced) {
            let error = SettingsError::new(format!(
                "the map has the plugin {own} and `{name}` has {replaced}, so the map must list the steps that run"
            ));
            return Err(error.help(format!(
                "`custom: [{own}, {replaced}]` runs both in turn, and `custom: [{own}]` only the map's"
            )));
        }
    }
    Ok(())
}
