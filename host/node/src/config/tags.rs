//! Asks a listener's machine which tags it has.

use towline_connector::{Rejection, Tag};

use super::Config;

impl Config {
    /// The tags of this listener's machine that are at or below `under`, or else all of them.
    pub async fn list_tags(&self, name: &str, under: Option<&str>) -> Result<Vec<Tag>, Rejection> {
        let unknown = || Rejection::unknown("listener", name, self.listeners.keys());
        let listed = self.listeners.get(name).ok_or_else(unknown)?.listener.list_tags(under).await;
        listed.map_err(|failure| Rejection::unavailable(format!("listener {name}: {failure}")))
    }
}
