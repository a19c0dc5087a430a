//! Checks that a map's transports exist, and can carry what the map makes.

use indexmap::IndexMap;
use towline_connector::{Charset, Replies, check_defined};
use towline_mapping::PayloadKind;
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
        let destinations = || self.transports.iter().map(|name| &*transports[name].destination);
        let takes_attributes =
            destinations().any(|destination| destination.capabilities().attributes.is_some());
        if !self.attributes.is_empty() && !takes_attributes {
            return Err(
                SettingsError::new("none of the map's transports takes attributes").under("attributes")
            );
        }
        for destination in destinations() {
            self.headers_for(destination)?;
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
        let has_plugin = transport.custom_payload.is_some()
            || self.custom.as_ref().is_some_and(|custom| custom.plugin.is_some());
        let problem = if has_plugin && is_utf8 {
            return Ok(());
        } else if has_plugin {
            format!("`{name}` has a plugin, which takes UTF-8 and must itself write any other encoding")
        } else if self.custom.is_some() {
            format!("the map's `custom` payload names no `plugin`, and `{name}` has no `custom_payload`")
        } else if !self.map.has_format() {
            format!("`payload` is missing, and `{name}` has no `custom_payload`")
        } else if capabilities.needs_json && !is_json {
            format!("`{name}` takes only JSON, so the map's payload must be `json` or `pairs`, in UTF-8")
        } else if self.map.kind == PayloadKind::Pairs && !capabilities.takes_pairs {
            format!("`{name}` has no form for `pairs`; `json` has the same names and values")
        } else if let Err(reason) = transport.destination.check_encoding(self.map.charset()) {
            format!("`{name}` cannot take the map's `write.encoding`: {reason}")
        } else {
            return Ok(());
        };
        Err(SettingsError::new(problem))
    }
}
