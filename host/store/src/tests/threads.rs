//! The store as its users hold it: with its thread, on a real directory.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::rig::{SMALL, messages, numbers, transaction};
use crate::*;

fn open(directory: &Path) -> Result<Store, OpenError> {
    Store::open(Arc::new(OsDisk::open(directory)?), Arc::new(SystemClock), SMALL, Box::new(|_| {}))
}

#[test]
fn only_one_holder_has_a_directory_and_the_store_keeps_its_id() {
    let directory = tempfile::tempdir().unwrap();
    let first = open(directory.path()).unwrap();
    first.declare("q", Policy::default());
    assert!(matches!(open(directory.path()), Err(OpenError::InUse)));
    let id = first.id();
    drop(first);
    let second = open(directory.path()).unwrap();
    assert_eq!((second.id(), second.statuses()[0].name.as_str()), (id, "q"));
}

#[tokio::test(flavor = "multi_thread")]
async fn competing_consumers_get_each_message_once_while_compaction_moves_it() {
    let directory = tempfile::tempdir().unwrap();
    let store = Arc::new(open(directory.path()).unwrap());
    let slow = store.declare("slow", Policy::default());
    let noise = store.declare("noise", Policy::default());
    let consume = |queue, count| {
        let store = store.clone();
        tokio::spawn(async move {
            let mut reader = store.reader();
            let mut seen = Vec::new();
            while store.status(queue).ledger.delivered < if queue == slow { 2000 } else { 40_000 } {
                // Looking without taking keeps a backlog, and so keeps reads racing with moves.
                let ripe = store.status(noise).ledger.accepted.saturating_sub(10_000) as u128 / 15;
                let mut left = count;
                let pick = |_, message: &Message| match queue == slow && message.id().0 >= ripe || left == 0 {
                    true => Pick::Skip,
                    false => {
                        left -= 1;
                        Pick::Take
                    }
                };
                let batch = reader.scan(queue, Selection::default(), pick).unwrap();
                seen.extend(numbers(&batch));
                store.commit(transaction(|change| change.remove(batch, Reason::Delivered))).await.unwrap();
            }
            seen
        })
    };
    let consumers = [consume(slow, 7), consume(slow, 3), consume(noise, 1000)];
    let work = async {
        for round in 0..1000 {
            let few = messages(round * 2..round * 2 + 2);
            let many = messages(round * 40..round * 40 + 40);
            store.commit(transaction(|change| change.append(slow, few).append(noise, many))).await.unwrap();
        }
        let [first, second, third] = consumers;
        ([first.await.unwrap(), second.await.unwrap()].concat(), third.await.unwrap())
    };
    let (mut shared, alone) = tokio::time::timeout(Duration::from_secs(120), work).await.unwrap();
    shared.sort_unstable();
    assert_eq!(shared, (0..2000).collect::<Vec<_>>());
    assert_eq!(alone, (0..40_000).collect::<Vec<_>>());
}
