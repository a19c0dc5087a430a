//! Refuses two MQTT connections with one client id at one broker. Each would end the other, and a transport's clean start
//! would erase a listener's session along with its messages.

use towline_settings::SettingsError;
use towline_transports::DestinationSettings;

use super::settings::Settings;

pub(super) fn check(node: &str, settings: &Settings) -> Result<(), SettingsError> {
    let mut users = Vec::new();
    for (name, listener) in &settings.listeners {
        if let Some(id) = listener.mqtt().and_then(|mqtt| mqtt.client_id(&format!("{node}-{name}"))) {
            users.push((id, "listener", name, "from"));
        }
    }
    for (name, transport) in &settings.transports {
        if let Some(DestinationSettings::Mqtt(mqtt)) = &transport.to
            && let Some(id) = mqtt.fixed_client_id()
        {
            users.push((id, "transport", name, "to"));
        }
    }
    for (index, (id, kind, name, key)) in users.iter().enumerate() {
        if let Some((_, other_kind, other_name, _)) =
            users[..index].iter().find(|(other, ..)| id.clashes_with(other))
        {
            let problem = format!(
                "{other_kind} `{other_name}` has this client id at the same broker, so each would disconnect the other"
            );
            let error =
                SettingsError::new(problem).help("give each its own `client_id`; a transport needs none");
            return Err(error
                .under("client_id")
                .under("mqtt")
                .under(*key)
                .under(*name)
                .under(format!("{kind}s")));
        }
    }
    Ok(())
}
