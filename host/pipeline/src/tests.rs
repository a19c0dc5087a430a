//! A pipeline on a real store, with no node. Its one transport is never activated, so messages stay queued.

use std::io::{Seek, Write};
use std::sync::Arc;
use std::task::{Context, Waker};

use indexmap::IndexMap;
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::watch;
use towline_connector::files::{Chunk, FileIntake, OpenFile};
use towline_connector::{
    Accepted, DEAD_LETTER_QUEUE, DeadLetter, Destination, Failure, FailureKind, IdempotencyKey, Intake, Link,
    Message, Metadata, Position, Record, Rejection, RejectionKind, Submission, Target, Trace, async_trait,
};
use towline_delivery::{Control, Rules};
use towline_mapping_log::logs::Inventory;
use towline_mapping_log::{Folders, MappingLogs};
use towline_plugins::Plugins;
use towline_settings::Tree;
use towline_store::{Layout, OsDisk, Policy, QueueId, Selection, Store, SystemClock};

use crate::{
    Converters, Events, ListenerIntake, ListenerState, MapSettings, OnOverflow, Pipeline, TransportConfig,
    record_of_dead_letter,
};

const NUMBERED: &str = "{transport: out, inputs: {n: int32}, payload: {template: '{{ $sequence }}:{{ n }}'}}";

struct Unreachable;

#[async_trait]
impl Destination for Unreachable {
    fn addresses(&self) -> Vec<String> {
        vec!["nowhere".into()]
    }

    async fn connect(&self, _: usize, _: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        Err(Failure::new(FailureKind::LinkDown, "it is unreachable"))
    }
}

struct Fixture {
    intake: ListenerIntake,
    _folder: TempDir,
}

impl Fixture {
    /// A pipeline with the map `m`, whose transport `out` has room for two messages.
    fn new(map_yaml: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path();
        let disk = Arc::new(OsDisk::open(&path.join("queue")).unwrap());
        let store = Store::open(disk, Arc::new(SystemClock), Layout::default(), Box::new(|_| {})).unwrap();
        let policy = Policy { max_depth: 2, ..Policy::default() };
        store.declare("out", policy);
        store.declare(DEAD_LETTER_QUEUE, Policy::default());
        let transport = TransportConfig {
            destination: Arc::new(Unreachable),
            rules: Rules::default(),
            initial_state: Control::Stopped,
            policy,
            on_overflow: OnOverflow::DiscardNew,
            stores: true,
            mapping_log: None,
            custom_payload: None,
            fingerprint: 0,
        };
        let transports = IndexMap::from([("out".to_owned(), transport)]);
        std::fs::write(path.join("map.yaml"), map_yaml).unwrap();
        let settings: MapSettings = Tree::load(&path.join("map.yaml")).unwrap().read().unwrap();
        let maps =
            IndexMap::from([("m".to_owned(), settings.compile("m", "NODE", &Default::default()).unwrap())]);
        let converters = Converters::all(Plugins::new(path, None), &maps, &transports).unwrap();
        let folders = Folders::new(path, &path.join("staging"));
        let logs = Arc::new(MappingLogs::new(folders, Some(0), Arc::new(Inventory::load(path))));
        let (events, _) = Events::new("NODE");
        let pipeline = Pipeline::new("NODE", Arc::new(store), events, logs, watch::channel(()).1).unwrap();
        pipeline.reconfigure(&transports, converters).unwrap();
        let intake = ListenerIntake::new(pipeline, None, Arc::new(ListenerState::new("in")));
        Self { intake, _folder: folder }
    }

    async fn submit(&self, record: Record, position: Option<Position>) -> Result<Accepted, Rejection> {
        Intake::submit(&self.intake, Submission { position, ..Submission::new(map(), record) }).await
    }

    fn messages(&self, queue: &str) -> Vec<Message> {
        let mut reader = self.intake.pipeline.store().reader();
        reader.claim(QueueId::of(queue), Selection::default(), 10, 1 << 20).unwrap().messages().to_vec()
    }

    fn payloads(&self) -> Vec<String> {
        self.messages("out").iter().map(|message| String::from_utf8_lossy(message.payload()).into()).collect()
    }
}

/// The chunk of a file with one event.
async fn only_chunk(fixture: &Fixture) -> Chunk {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"n\n7\n").unwrap();
    file.rewind().unwrap();
    let file = OpenFile { file, path: "in.csv".into(), length: 4, skipped: 0, metadata: Metadata::NONE };
    FileIntake::check(&fixture.intake, "m", file).await.unwrap().chunks.recv().await.unwrap().unwrap()
}

fn map() -> Target {
    Target::Map("m".into())
}

fn at(offset: u8) -> Option<Position> {
    Some(Position { key: "test/a".into(), value: vec![offset] })
}

fn keyed(body: &'static str) -> Record {
    Record { key: Some(IdempotencyKey { bytes: b"k".into(), is_first_delivery: false }), ..Record::new(body) }
}

#[tokio::test]
async fn a_rejected_submission_uses_no_sequence_number_and_moves_no_position() {
    let fixture = Fixture::new(NUMBERED);
    fixture.submit(Record::new(r#"{"n": 7}"#), at(1)).await.unwrap();
    let bad = fixture.submit(Record::new("{\"n\": 8}\n{\"n\": true}"), at(2)).await.unwrap_err();
    assert_eq!((bad.kind, bad.line), (RejectionKind::Invalid, Some(2)));
    let too_many = fixture.submit(Record::new("{\"n\": 8}\n{\"n\": 8}"), at(3)).await.unwrap_err();
    assert_eq!(too_many.kind, RejectionKind::Unavailable);
    assert_eq!(fixture.intake.position("test/a").await, Some(vec![1]));

    fixture.submit(Record::new(r#"{"n": 9}"#), None).await.unwrap();
    assert_eq!(fixture.payloads(), ["1:7", "2:9"]);
    assert_eq!(fixture.intake.pipeline.map_counts("m").failed, 1);
    assert_eq!(fixture.intake.pipeline.store().status(QueueId::of("out")).ledger.refused, 2);
}

#[tokio::test]
async fn a_key_is_remembered_even_if_its_caller_hangs_up_during_the_sync() {
    let fixture = Fixture::new(NUMBERED);
    // The first key has the table loaded, so that the next submission reaches the store in one poll.
    fixture.submit(keyed("bad"), None).await.unwrap_err();
    let mut abandoned = Box::pin(fixture.submit(keyed(r#"{"n": 7}"#), None));
    _ = abandoned.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    drop(abandoned);

    assert!(fixture.submit(keyed(r#"{"n": 7}"#), None).await.unwrap().duplicate);
    assert_eq!(fixture.submit(keyed(r#"{"n": 8}"#), None).await.unwrap_err().kind, RejectionKind::Invalid);
    assert_eq!(fixture.payloads(), ["1:7"]);
}

#[tokio::test]
async fn a_dead_letter_keeps_its_position_and_can_be_submitted_again_with_its_metadata() {
    let fixture = Fixture::new(
        "{transport: out, inputs: {a: {type: string, path: bus.topic}}, payload: {template: '{{ a }}'}}",
    );
    let record = Record { metadata: Metadata::new("bus", json!({"topic": "line/1"})), ..Record::new("{}") };
    let letter =
        DeadLetter { target: &map(), record: &record, source: "here", reason: "why", position: at(4) };
    fixture.intake.dead_letter(letter).await.unwrap();
    assert_eq!(fixture.intake.position("test/a").await, Some(vec![4]));

    let letter = &fixture.messages(DEAD_LETTER_QUEUE)[0];
    let stored_metadata = ("dead-letter-metadata".to_owned(), r#""bus":{"topic":"line/1"}"#.to_owned());
    assert!(letter.attributes().headers.contains(&stored_metadata));
    fixture.submit(record_of_dead_letter(letter), None).await.unwrap();
    assert_eq!(fixture.payloads(), ["line/1"]);
}

#[tokio::test]
async fn a_chunk_is_accepted_only_where_its_file_has_stopped() {
    let fixture = Fixture::new(NUMBERED);
    // The file is checked by another node's map, as it would be before a reload.
    let chunk = only_chunk(&Fixture::new(NUMBERED)).await;
    let submit =
        |from| FileIntake::submit(&fixture.intake, "m", "f", Chunk { from, to: from + 1, ..chunk.clone() });
    submit(0).await.unwrap();
    assert_eq!(submit(0).await.unwrap_err().kind, RejectionKind::Unavailable);
    submit(1).await.unwrap();
    assert_eq!(fixture.intake.accepted_events("f").await, 2);
    assert_eq!(fixture.payloads(), ["1:7", "2:7"]);
}

#[tokio::test]
async fn a_new_run_forgets_the_files_that_were_last_stored_together() {
    let fixture = Fixture::new(NUMBERED);
    let chunk = only_chunk(&fixture).await;
    let files = Vec::from(["a", "b"].map(|key| (key.to_owned(), chunk.clone())));
    assert!(FileIntake::try_submit_all(&fixture.intake, "m", files).await);
    let restarted =
        ListenerIntake::new(fixture.intake.pipeline.clone(), None, Arc::new(ListenerState::new("in")));
    assert_eq!(restarted.accepted_events("b").await, 1);
    restarted.forget_group();
    assert_eq!([restarted.accepted_events("a").await, restarted.accepted_events("b").await], [0, 0]);
}

#[tokio::test]
async fn a_map_with_a_secret_quotes_no_input_in_a_rejection() {
    let fixture = Fixture::new(
        "{transport: out, inputs: {n: int32, pin: {type: string, secret: true}}, payload: {template: '{{ n }}{{ pin }}'}}",
    );
    for body in [r#"{"n": "hunter2", "pin": "1"}"#, r#"{"n": 1, "pin": hunter2}"#] {
        let error = fixture.submit(Record::new(body), None).await.unwrap_err().error;
        assert!(error.starts_with("line 1: ") && error.ends_with("as the map has a secret"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_reconfiguration_that_lacks_a_maps_transport_changes_nothing() {
    let fixture = Fixture::new(NUMBERED);
    let pipeline = &fixture.intake.pipeline;
    assert!(pipeline.reconfigure(&IndexMap::new(), pipeline.routing().converters.clone()).is_err());
    assert_eq!(fixture.submit(Record::new(r#"{"n": 7}"#), None).await.unwrap().accepted, 1);
}

#[tokio::test]
async fn a_dead_letter_does_not_show_a_source_that_a_secret_is_read_from() {
    let fixture = Fixture::new(
        "{transport: out, inputs: {pin: {type: string, path: bus.topic, secret: true}}, payload: {template: '{{ pin }}'}}",
    );
    let record = Record::new("not JSON");
    let letter =
        DeadLetter { target: &map(), record: &record, source: "badge/1234", reason: "why", position: None };
    fixture.intake.dead_letter(letter).await.unwrap();
    let headers = fixture.messages(DEAD_LETTER_QUEUE)[0].attributes().headers;
    assert!(headers.contains(&("dead-letter-source".into(), "***".into())), "{headers:?}");
}

#[tokio::test]
async fn a_map_with_a_secret_still_names_the_cause_of_a_rejection() {
    let fixture = Fixture::new(
        "{transport: out, inputs: {name: string, pin: {type: string, secret: true}}, payload: {template: '{{ name | width: 3 }}'}}",
    );
    for (body, cause) in [
        (r#"{"pin": "1"}"#, "line 1: field `name` is missing"),
        (r#"{"name": "hunter2", "pin": "1"}"#, "line 1: field `name` is longer than its `width`; no more"),
    ] {
        let error = fixture.submit(Record::new(body), None).await.unwrap_err().error;
        assert!(error.starts_with(cause), "{error}");
    }
}
