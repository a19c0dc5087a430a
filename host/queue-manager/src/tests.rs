//! A queue manager on a real store, with no node and no transports.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::timeout;
use towline_connector::channel::Terms;
use towline_connector::queues::{self, Browse, ChannelHost, Ending, Get, Obstacle, Put, QueueCall, Sender};
use towline_connector::{
    BatchStamp, Content, DEAD_LETTER_QUEUE, Envelope, MessageId, Record, Rejection, RejectionKind, UnitOfWork,
};
use towline_mapping_log::logs::Inventory;
use towline_mapping_log::{Folders, MappingLogs};
use towline_pipeline::{Events, ListenerIntake, Pipeline};
use towline_settings::{Period, Tree};
use towline_store::{Layout, OsDisk, Store, SystemClock};

use crate::{LeaseGuard, LocalQueue, QueueDefinitions, QueueManager};

struct Fixture {
    manager: Arc<QueueManager>,
    listener: Arc<dyn queues::QueueManager>,
    stop: watch::Sender<()>,
    folder: TempDir,
}

impl Fixture {
    fn new(queues_yaml: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path();
        let disk = Arc::new(OsDisk::open(&path.join("queue")).unwrap());
        let store = Store::open(disk, Arc::new(SystemClock), Layout::default(), Box::new(|_| {})).unwrap();
        let folders = Folders::new(path, &path.join("staging"));
        let logs = Arc::new(MappingLogs::new(folders, Some(0), Arc::new(Inventory::load(path))));
        let (events, _) = Events::new("HUB");
        let stop = watch::Sender::default();
        let pipeline = Pipeline::new("HUB", Arc::new(store), events, logs, stop.subscribe()).unwrap();
        let manager =
            QueueManager::new(pipeline.clone(), "HUB", &path.join("towline.yaml"), stop.subscribe());
        let listener = manager.for_listener(Arc::new(ListenerIntake::new(pipeline, None, Arc::default())));
        let fixture = Self { manager, listener, stop, folder };
        fixture.configure(queues_yaml);
        fixture
    }

    fn configure(&self, queues_yaml: &str) {
        let file = self.folder.path().join("queues.yaml");
        std::fs::write(&file, queues_yaml).unwrap();
        let queues = Tree::load(&file).unwrap().read().unwrap();
        let definitions = QueueDefinitions::new(queues, Default::default(), LocalQueue::default());
        for (name, policy) in definitions.policies() {
            self.manager.pipeline.store().declare(name, policy);
        }
        self.manager.reconfigure(Arc::new(definitions));
    }

    async fn put(&self, queue: &str, payload: &'static str) {
        self.listener.put(queue, Put::default(), Record::new(payload)).await.unwrap();
    }

    async fn call(&self, queue: &str, call: QueueCall) -> Result<Value, Rejection> {
        let json = self.listener.call(queue, call).await?.into_json()?;
        Ok(serde_json::from_str(json.get()).unwrap())
    }

    async fn lease(&self, queue: &str) -> String {
        self.call(queue, QueueCall::Get(Get::default())).await.unwrap()["lease"].as_str().unwrap().into()
    }

    /// The payloads that are not under lease.
    async fn payloads(&self, queue: &str) -> Vec<Value> {
        let page = self.call(queue, QueueCall::Browse(Browse::default())).await.unwrap();
        page["messages"].as_array().unwrap().iter().map(|message| message["payload"].clone()).collect()
    }

    fn channels(&self) -> Arc<dyn ChannelHost> {
        self.listener.clone().channel_host().unwrap()
    }
}

fn sender() -> Sender {
    Sender {
        store: 1,
        transport: "up".into(),
        channel: "PLANT.TO.HUB".into(),
        node: "PLANT".into(),
        address: "here".into(),
        terms: Terms { batch_size: 10, heartbeat_ms: 1000, max_message_length: 100 },
    }
}

fn envelope(payload: &str) -> Envelope<'_> {
    Envelope::new(MessageId(1), 0, Content::Text, payload.as_bytes())
}

#[tokio::test]
async fn a_message_is_moved_aside_at_its_backout_threshold_and_a_retry_brings_it_back() {
    let fixture = Fixture::new("Q: {local: {backout: {threshold: 2}}}");
    fixture.put("Q", "poison").await;
    for expected in [json!({"messages": 1}), json!({"messages": 1, "moved_to": DEAD_LETTER_QUEUE})] {
        let backout = QueueCall::End(fixture.lease("Q").await, Ending::Backout);
        assert_eq!(fixture.call("Q", backout).await.unwrap(), expected);
    }
    assert!(fixture.payloads("Q").await.is_empty());

    assert_eq!(
        fixture
            .manager
            .retry(DEAD_LETTER_QUEUE, Browse::default(), &crate::Scope::default())
            .await
            .unwrap()
            .retried,
        1
    );
    assert_eq!(fixture.payloads("Q").await, ["poison"]);
    assert!(fixture.payloads(DEAD_LETTER_QUEUE).await.is_empty());
}

#[tokio::test]
async fn leases_and_temporary_queues_outlast_a_reload() {
    let fixture = Fixture::new("{Q: {local: {}}, M: {model: {}}}");
    let opened = fixture.call("M", QueueCall::Open).await.unwrap();
    let temporary = opened["queue"].as_str().unwrap();
    fixture.put(temporary, "reply").await;
    fixture.put("Q", "request").await;
    let lease = fixture.lease("Q").await;

    fixture.configure("{Q: {local: {lease: 1m}}, A: {alias: {queue: Q}}, M: {model: {}}}");
    assert_eq!(fixture.manager.open_gets("Q"), 1);
    assert_eq!(
        fixture.call("A", QueueCall::End(lease, Ending::Commit)).await.unwrap(),
        json!({"messages": 1})
    );
    assert_eq!(fixture.call(temporary, QueueCall::Delete).await.unwrap(), json!({"purged": 1}));
    assert_eq!(fixture.call(temporary, QueueCall::Delete).await.unwrap_err().kind, RejectionKind::Unknown);
}

#[tokio::test]
async fn dropping_a_guard_releases_its_lease() {
    let fixture = Fixture::new("Q: {local: {}}");
    fixture.put("Q", "one").await;
    let mut guard = LeaseGuard::default();
    fixture.manager.call("Q", QueueCall::Get(Get::default()), Some(&mut guard)).await.unwrap();
    assert!(fixture.payloads("Q").await.is_empty());
    drop(guard);
    assert_eq!(fixture.payloads("Q").await, ["one"]);
}

#[tokio::test]
async fn a_senders_next_connection_waits_for_its_last_and_learns_what_that_committed() {
    let fixture = Fixture::new("Q: {local: {max_depth: 1}}");
    let channels = fixture.channels();
    let mut first = channels.take_turn(sender()).await.unwrap();
    let second = tokio::spawn(async move { channels.take_turn(sender()).await.unwrap().last_stamp() });
    timeout(Duration::from_secs(10), first.superseded().changed()).await.unwrap().unwrap();

    let stamp = BatchStamp { unit: UnitOfWork { number: 1, id: 7 }, sequence: 2, ..BatchStamp::default() };
    let mut batch = first.begin(0);
    batch.add("Q", &mut envelope("one")).unwrap();
    assert!(matches!(batch.add("Q", &mut envelope("two")), Err(Obstacle::Full(_))));
    batch.add_dead_letter(envelope("two"), "the channel", "no room").unwrap();
    batch.commit(Some(stamp)).await.unwrap();
    assert!(!second.is_finished());
    drop(first);

    assert_eq!(second.await.unwrap(), stamp);
    assert_eq!(fixture.payloads("Q").await, ["one"]);
    let status = &fixture.manager.receivers()[0];
    assert_eq!((status.last_sequence, status.messages_received, status.dead_lettered), (2, 2, 1));
}

#[tokio::test]
async fn a_trigger_writes_to_its_initiation_queue_until_it_is_stopped() {
    let fixture =
        Fixture::new("{Q: {local: {trigger: {type: every, initiation_queue: INIT}}}, INIT: {local: {}}}");
    let tasks = fixture.manager.start(&fixture.stop.subscribe());
    fixture.put("Q", "one").await;
    let get = Get { wait: Period::seconds(10), ..Get::default() };
    let page = fixture.call("INIT", QueueCall::Get(get)).await.unwrap();
    let message: Value = serde_json::from_str(page["messages"][0]["payload"].as_str().unwrap()).unwrap();
    assert_eq!((&message["queue"], &message["node"]), (&json!("Q"), &json!("HUB")));

    fixture.stop.send_replace(());
    for task in tasks {
        timeout(Duration::from_secs(10), task).await.unwrap().unwrap();
    }
}
