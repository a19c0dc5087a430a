//! Notices a file that leaves `.working/` with events that were never accepted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towline_store::Transaction;
use towline_transports::Rejection;

use super::folder::{Claimed, identity, shown};
use crate::intake::unavailable;
use crate::status::Incident;
use crate::{IncidentKind, Node};

/// A note in the store of the file that a listener has begun and not finished. A file that goes in with one commit
/// and no wait needs none, which saves it a sync.
pub(super) struct Unfinished {
    listener: String,
    key: String,
    node: Arc<Node>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    id: String,
    name: String,
}

impl Unfinished {
    pub fn new(listener: &str, node: Arc<Node>) -> Self {
        Self { listener: listener.into(), key: format!("unfinished/{listener}"), node }
    }

    fn stored(&self) -> Option<Note> {
        serde_json::from_slice(&self.node.store.value(&self.key)?).ok()
    }

    /// The note is committed with the file's next chunk, or sooner.
    pub fn note(&self, claimed: &Claimed) {
        if self.stored().is_none() {
            let note = Note { id: claimed.id.clone(), name: shown(&claimed.path) };
            let mut change = Transaction::default();
            change.set(&self.key, serde_json::to_vec(&note).ok());
            self.node.store.commit_later(change);
        }
    }

    /// Comes before the file is put away, so that a crash in between does not pass for its loss.
    pub async fn clear(&self) -> Result<(), Rejection> {
        if self.stored().is_none() {
            return Ok(());
        }
        let mut change = Transaction::default();
        change.set(&self.key, None);
        self.node.store.commit(change).await.map_err(unavailable)
    }

    /// Records a gap if the note is of another file than the one that is claimed now.
    pub async fn check_still_there(&self, claimed_id: Option<&str>) -> Result<(), Rejection> {
        let Some(Note { id, name }) = self.stored().filter(|note| Some(note.id.as_str()) != claimed_id)
        else {
            return Ok(());
        };
        let identity = identity(&id);
        let accepted = self.node.settled_file_offset(&identity).await;
        let detail = format!(
            "{name} has been removed from .working/, and only its first {accepted} event(s) were accepted"
        );
        let incident =
            Incident { kind: IncidentKind::Gap, source: &self.listener, messages: None, detail: &detail };
        let mut change = Transaction::default();
        change.set(&self.key, None);
        self.node.record_incident(incident, change).await.map_err(unavailable)?;
        self.node.forget_file(&identity);
        Ok(())
    }
}
