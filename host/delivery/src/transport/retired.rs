//! The batches in doubt of a transport that the configuration no longer names.

use std::sync::Arc;

use towline_connector::OnDoubt;
use towline_settings::mask;
use towline_store::{CommitError, IdRuns, QueueId, Store};

use super::journal::StoredJournal;
use super::{ControlError, SavedBatch, Transport};
use crate::Arrived;
use crate::engine::{Journal, Scope};

impl Transport {
    /// The batches that a transport has sent with no answer, as the store has them. The transport need not exist.
    pub fn unanswered_batches(store: &Arc<Store>, transport: &str) -> Result<Vec<SavedBatch>, ControlError> {
        Ok(journal_of(store, transport)?.read(|journal| SavedBatch::all_at(journal, &Scope::everywhere())))
    }

    /// Does what [`Self::resolve`] does, for a transport that is not running.
    /// Gives how many messages were in doubt, and the ids of those that had arrived.
    pub async fn resolve_retired(
        store: &Arc<Store>,
        transport: &str,
        arrived: Arrived,
        address: Option<&str>,
    ) -> Result<(u64, IdRuns), ControlError> {
        let journal = journal_of(store, transport)?;
        let scope = match address {
            Some(address) => {
                journal.read(|journal| scope_at(journal, address)).ok_or(ControlError::NoSuchReceiver)?
            }
            None => Scope::everywhere(),
        };
        Ok(journal.resolve(&mut store.reader(), &scope, None, arrived).await?)
    }
}

fn journal_of(store: &Arc<Store>, transport: &str) -> Result<StoredJournal, CommitError> {
    Ok(StoredJournal::new(OnDoubt::Hold, store.clone(), QueueId::of(transport), transport)?)
}

fn scope_at(journal: &Journal, address: &str) -> Option<Scope> {
    let everywhere = Scope::everywhere();
    let ending = format!(" {address}");
    let receiver =
        journal.receivers(&everywhere).find(|receiver| mask(&receiver.address).ends_with(&ending))?;
    Some(Scope { own: vec![receiver.address.clone()], others: Vec::new(), is_first: false })
}
