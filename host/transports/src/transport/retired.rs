//! The batches in doubt of a transport that the configuration no longer names.

use std::sync::Arc;

use towline_settings::mask;
use towline_store::{CommitError, IdRuns, QueueId, Store};

use super::doubt::Doubt;
use super::{ControlError, SavedBatch, Transport};
use crate::engine::{Books, Seat};
use crate::{Arrived, OnDoubt};

impl Transport {
    /// The batches that a transport has sent with no answer, as the store has them. The transport need not exist.
    pub fn unanswered_batches(store: &Arc<Store>, transport: &str) -> Result<Vec<SavedBatch>, ControlError> {
        Ok(doubt_of(store, transport)?.read(|books| SavedBatch::all_at(books, &Seat::everywhere())))
    }

    /// Does what [`Self::resolve`] does, for a transport that is not running.
    /// Gives how many messages were in doubt, and the ids of those that had arrived.
    pub async fn resolve_retired(
        store: &Arc<Store>,
        transport: &str,
        arrived: Arrived,
        address: Option<&str>,
    ) -> Result<(u64, IdRuns), ControlError> {
        let doubt = doubt_of(store, transport)?;
        let seat = match address {
            Some(address) => {
                doubt.read(|books| seat_at(books, address)).ok_or(ControlError::NoSuchReceiver)?
            }
            None => Seat::everywhere(),
        };
        Ok(doubt.resolve(&mut store.reader(), (&seat, None), arrived).await?)
    }
}

fn doubt_of(store: &Arc<Store>, transport: &str) -> Result<Doubt, CommitError> {
    Ok(Doubt::new(OnDoubt::Hold, store.clone(), QueueId::of(transport), transport)?)
}

fn seat_at(books: &Books, address: &str) -> Option<Seat> {
    let everywhere = Seat::everywhere();
    let ending = format!(" {address}");
    let account = books.accounts(&everywhere).find(|account| mask(&account.address).ends_with(&ending))?;
    Some(Seat { own: vec![account.address.clone()], others: Vec::new(), is_first: false })
}
