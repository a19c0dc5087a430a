//! A transport on a real store, against a destination in memory.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use towline_connector::{Batch, Confirmation, Destination, Failure, FailureKind, Link, Trace, async_trait};
use towline_store::{
    Content, Draft, IdSource, Layout, Messages, OsDisk, Policy, QueueId, Store, SystemClock, Transaction,
};

use crate::{Control, Rules, Transport, TransportSpec};

/// Takes each payload by itself, and refuses `bad`.
#[derive(Clone, Default)]
struct Broker(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Destination for Broker {
    fn addresses(&self) -> Vec<String> {
        vec!["memory".into()]
    }

    async fn connect(&self, _: usize, _: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Link for Broker {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let mut refusal = None;
        for (index, message) in batch.messages().iter().enumerate() {
            if message.payload() == b"bad" {
                refusal.get_or_insert(Failure::new(FailureKind::Refused, "no").at_message(index));
            } else {
                self.0.lock().push(String::from_utf8_lossy(message.payload()).into());
                batch.confirm(index);
            }
        }
        refusal.map_or(Ok(Confirmation::default()), Err)
    }
}

#[tokio::test]
async fn messages_confirmed_beside_a_refused_one_are_not_sent_again() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(OsDisk::open(folder.path()).unwrap());
    let store =
        Arc::new(Store::open(disk, Arc::new(SystemClock), Layout::default(), Box::new(|_| {})).unwrap());
    let queue = store.declare("out", Policy::default());
    store.declare("DEAD.LETTER", Policy::default());
    let ids = IdSource::repeatable();
    let mut messages = Messages::default();
    for payload in ["a", "b", "bad", "c", "bad", "d"] {
        messages.push(&Draft::new(ids.series().take(), 0, Content::Text), payload.as_bytes());
    }
    let mut change = Transaction::default();
    change.append(queue, Arc::new(messages));
    store.commit(change).await.unwrap();

    let broker = Broker::default();
    let spec = TransportSpec {
        name: "out".into(),
        queue,
        destination: Arc::new(broker.clone()),
        rules: Rules::default(),
        initial_state: Control::Started,
        logs: None,
        attempt_log: None,
    };
    let mut departures = store.departures(queue);
    let transport = Transport::start(spec, store.clone(), Box::new(|_| {})).unwrap();
    transport.activate();
    let emptied = async {
        while store.status(queue).ledger.queued > 0 {
            departures.changed().await.unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(30), emptied).await.unwrap();
    transport.finish().await;

    assert_eq!(*broker.0.lock(), ["a", "b", "c", "d"]);
    assert_eq!(store.status(QueueId::of("DEAD.LETTER")).ledger.queued, 2);
}
