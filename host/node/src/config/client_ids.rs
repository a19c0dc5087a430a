//! Refuses two connections with one client id at one broker. Each would end the other, and a transport's clean start would
//! erase a listener's session along with its messages.

use indexmap::IndexMap;
use towline_pipeline::TransportConfig;
use towline_settings::{SettingsError, Tree};

use super::ListenerConfig;

pub(super) fn check(
    transports: &IndexMap<String, TransportConfig>,
    listeners: &IndexMap<String, ListenerConfig>,
    tree: &Tree,
) -> Result<(), SettingsError> {
    let mut users = Vec::new();
    for (name, listener) in listeners {
        users.extend(listener.info.client_id.as_ref().map(|id| (id, "listener", name, "from")));
    }
    for (name, transport) in transports {
        users.extend(
            transport.destination.capabilities().client_id.as_ref().map(|id| (id, "transport", name, "to")),
        );
    }
    for (index, (id, kind, name, key)) in users.iter().enumerate() {
        let Some((_, other_kind, other_name, _)) =
            users[..index].iter().find(|(other, ..)| id.clashes_with(other))
        else {
            continue;
        };
        let problem = format!(
            "{other_kind} `{other_name}` has this client id at the same broker, so each would disconnect the other"
        );
        let error = SettingsError::new(problem).help("give each its own `client_id`; a transport needs none");
        let section = format!("{kind}s");
        let connector = tree.at(&[&section, name, key]).map(Tree::keys).unwrap_or_default().concat();
        return Err(error.under("client_id").under(connector).under(*key).under(*name).under(section));
    }
    Ok(())
}
