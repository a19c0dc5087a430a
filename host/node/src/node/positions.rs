//! Shows and sets how far a source has got.

use indexmap::IndexMap;
use serde_json::value::RawValue;
use towline_connector::{MAX_POSITION_BYTES, Rejection, RejectionKind};
use towline_pipeline::position_key;
use towline_store::Transaction;

use super::Node;

impl Node {
    /// The committed position of one listener, or of each that has one for operators. It is `None` before the first.
    pub async fn positions(
        &self,
        only: Option<&str>,
    ) -> Result<IndexMap<String, Option<Box<RawValue>>>, Rejection> {
        if let Some(name) = only {
            self.key_of_position(name)?;
        }
        _ = self.parts.store.settle().await;
        let mut positions = IndexMap::new();
        for name in self.config().listeners.keys().filter(|name| only.is_none_or(|only| only == *name)) {
            let Ok(key) = self.key_of_position(name) else { continue };
            let value = self.parts.store.value(&key).unwrap_or_default();
            let first_line = value.split(|byte| *byte == b'\n').next().unwrap_or_default();
            positions.insert(name.clone(), serde_json::from_slice(first_line).unwrap_or_default());
        }
        Ok(positions)
    }

    /// Makes a listener go on from this position, or with `None` as if it were new. It is stopped meanwhile.
    pub async fn reset_position(&self, name: &str, position: Option<&RawValue>) -> Result<(), Rejection> {
        let value = position.map(|position| position.get().replace(['\n', '\r'], " ").into_bytes());
        if value.as_ref().is_some_and(|value| value.len() > MAX_POSITION_BYTES) {
            return Err(Rejection::new(RejectionKind::TooLarge, "a position may have at most 64 KiB"));
        }
        let mut tasks = self.tasks.lock().await;
        let mut transaction = Transaction::default();
        transaction.set(self.key_of_position(name)?, value);
        let was_running = tasks.stop_one(&format!("listener {name}")).await;
        let committed = self.parts.store.commit(transaction).await;
        if was_running {
            self.start_listeners(&mut tasks, |_| true).await.map_err(Rejection::unavailable)?;
        }
        committed.map_err(Rejection::unavailable)
    }

    fn key_of_position(&self, name: &str) -> Result<String, Rejection> {
        let config = self.config();
        let listener = config
            .listeners
            .get(name)
            .ok_or_else(|| Rejection::unknown("listener", name, config.listeners.keys()))?;
        listener.info.position_key.as_deref().map(position_key).ok_or_else(|| {
            let problem = format!(
                "{name} is a listener of the kind `{}`, which has no position to show or set",
                listener.kind
            );
            Rejection::new(RejectionKind::Unknown, problem)
        })
    }
}
