//! The driver between a scripted source and a node that the test holds up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::*;

const PATIENCE: Duration = Duration::from_secs(20);

/// How the two fakes behave, and what has happened to them.
#[derive(Default)]
struct State {
    /// The batches that the source has yet to send.
    batches: VecDeque<Vec<Record>>,
    unrepeatable: Vec<Record>,
    is_held_by_bad_records: bool,
    is_full: bool,
    is_sync_slow: bool,
    /// The calls that changed something, in order.
    log: Vec<String>,
    /// Each problem that the node was shown.
    problems: Vec<Option<String>>,
}

/// Plays the source, its subscription and the node.
#[derive(Clone, Default)]
struct Fake {
    state: Arc<Mutex<State>>,
    revoke: Arc<Notify>,
}

fn records(bodies: &str) -> Vec<Record> {
    let record = |(offset, body): (usize, &str)| Record {
        metadata: Metadata::new("fake", json!({"topic": "t", "offset": offset})),
        ..Record::new(body.to_owned())
    };
    bodies.split(' ').enumerate().map(record).collect()
}

impl Fake {
    fn start(state: State) -> (Self, watch::Sender<()>, JoinHandle<()>) {
        let fake = Self { state: Arc::new(Mutex::new(state)), ..Self::default() };
        let (stop, stopped) = watch::channel(());
        let context = SourceContext::new(Arc::new(fake.clone()), &fake);
        let task = tokio::spawn(super::driver::run(Arc::new(fake.clone()), context, stopped));
        (fake, stop, task)
    }

    fn note(&self, entry: impl Into<String>) {
        self.state.lock().log.push(entry.into());
    }

    fn log(&self) -> Vec<String> {
        self.state.lock().log.clone()
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        let wait = async {
            while !condition(&self.state.lock()) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        assert!(timeout(PATIENCE, wait).await.is_ok(), "{:?}", self.log());
    }

    async fn until_logged(&self, entry: &str) {
        self.until(|state| state.log.iter().any(|each| each == entry)).await;
    }

    async fn sync(&self, records: &[Record], position: Option<Position>) -> Result<(), Rejection> {
        if self.state.lock().is_full {
            return Err(Rejection::unavailable("it is full"));
        } else if records.iter().any(|record| record.body == "bad") {
            return Err(Rejection::new(RejectionKind::Invalid, "it is bad"));
        }
        if self.state.lock().is_sync_slow {
            self.note("syncing");
            self.until(|state| !state.is_sync_slow).await;
        }
        let bodies = Vec::from_iter(records.iter().map(|record| String::from_utf8_lossy(&record.body)));
        self.note(format!(
            "stored {} +{}",
            bodies.join(" "),
            position.map_or(0, |position| position.value[0])
        ));
        Ok(())
    }
}

#[async_trait]
impl Source for Fake {
    fn addresses(&self) -> Vec<String> {
        vec!["here".into()]
    }

    fn target(&self) -> Target {
        Target::Map("m".into())
    }

    async fn open(&self, _: usize, _: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        Ok(Box::new(self.clone()))
    }

    async fn probe(&self, _: usize, _: &mut Trace) -> Result<(), Failure> {
        Ok(())
    }
}

#[async_trait]
impl Subscription for Fake {
    async fn receive(&mut self) -> Result<Received, Failure> {
        let Some(batch) = self.state.lock().batches.pop_front() else { return std::future::pending().await };
        Ok(Received::Records(batch))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.note(format!("acknowledged {count}"));
        Ok(())
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        Some(Position { key: "fake".into(), value: vec![count as u8] })
    }

    async fn keep_alive(&mut self) -> Result<Revoked, Failure> {
        self.revoke.notified().await;
        self.state.lock().is_full = false;
        Ok(Revoked)
    }

    async fn on_bad_record(&mut self, _: &str) -> Result<BadRecord, Failure> {
        if self.state.lock().is_held_by_bad_records {
            return Err(Failure::new(FailureKind::Misconfigured, "it is held"));
        }
        Ok(BadRecord::DeadLetter)
    }

    fn take_unrepeatable(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.state.lock().unrepeatable)
    }

    async fn close(self: Box<Self>, has_failed: bool) {
        self.note(if has_failed { "failed" } else { "closed" });
    }
}

#[async_trait]
impl Intake for Fake {
    async fn submit(&self, submission: Submission) -> Result<Accepted, Rejection> {
        self.sync(&[submission.record], submission.position).await.map(|()| Accepted::default())
    }

    async fn try_submit_all(&self, _: &Target, records: &[Record], position: Option<Position>) -> bool {
        self.sync(records, position).await.is_ok()
    }

    async fn dead_letter(&self, letter: DeadLetter<'_>) -> Result<(), Rejection> {
        self.note(format!("dead letter from {}: {}", letter.source, letter.reason));
        Ok(())
    }

    async fn record_gap(&self, gap: Gap<'_>) -> Result<(), Rejection> {
        self.note(format!("gap of {}", gap.messages.unwrap()));
        Ok(())
    }

    async fn position(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    async fn save_position(&self, _: Position) -> Result<(), Rejection> {
        Ok(())
    }

    fn is_direct(&self, _: &Target) -> bool {
        false
    }

    fn lack_of_room(&self, _: &Target) -> Option<String> {
        None
    }

    fn log_rejection(&self, _: &str, _: Option<&str>, _: &[u8], reason: &str) {
        self.note(format!("rejected: {reason}"));
    }

    fn set_problem(&self, problem: Option<String>) {
        self.state.lock().problems.push(problem);
    }
}

#[tokio::test]
async fn a_batch_shares_one_sync_and_is_acknowledged_only_after_it() {
    let (fake, _stop, _) =
        Fake::start(State { batches: [records("a b c")].into(), is_sync_slow: true, ..State::default() });
    fake.until_logged("syncing").await;
    fake.state.lock().is_sync_slow = false;
    fake.until_logged("acknowledged 3").await;
    assert_eq!(fake.log(), ["syncing", "stored a b c +3", "acknowledged 3"]);
}

#[tokio::test]
async fn a_bad_record_becomes_a_dead_letter_and_the_others_keep_their_order() {
    let (fake, _stop, _) = Fake::start(State { batches: [records("a b bad c")].into(), ..State::default() });
    fake.until(|state| state.log.len() == 6).await;
    let letter = "dead letter from here, topic t, offset 2: it is bad";
    assert_eq!(
        fake.log(),
        ["stored a b +2", "acknowledged 2", letter, "acknowledged 1", "stored c +1", "acknowledged 1"]
    );
}

#[tokio::test]
async fn a_full_node_is_waited_out_and_is_a_problem_meanwhile() {
    let (fake, _stop, _) =
        Fake::start(State { batches: [records("a")].into(), is_full: true, ..State::default() });
    fake.until(|state| !state.problems.is_empty()).await;
    assert!(fake.log().is_empty());
    fake.state.lock().is_full = false;
    fake.until_logged("acknowledged 1").await;
    assert_eq!(fake.state.lock().problems, [Some("messages wait at here, as it is full".into()), None]);
}

#[tokio::test]
async fn revoked_records_are_neither_stored_nor_acknowledged() {
    let batches = [records("a b"), records("c")].into();
    let (fake, _stop, _) = Fake::start(State { batches, is_full: true, ..State::default() });
    fake.revoke.notify_one();
    fake.until_logged("acknowledged 1").await;
    assert_eq!(fake.log(), ["stored c +1", "acknowledged 1"]);
}

#[tokio::test]
async fn a_stop_finishes_the_pending_and_unrepeatable_records_and_asks_for_no_more() {
    let batches = [records("a"), records("b")].into();
    let (fake, stop, task) =
        Fake::start(State { batches, unrepeatable: records("x"), is_sync_slow: true, ..State::default() });
    fake.until_logged("syncing").await;
    stop.send_replace(());
    fake.state.lock().is_sync_slow = false;
    timeout(PATIENCE, task).await.unwrap().unwrap();
    assert_eq!(fake.log(), ["syncing", "stored a +1", "acknowledged 1", "closed", "stored x +0"]);
}

#[tokio::test]
async fn a_stop_on_a_full_node_acknowledges_nothing_and_records_the_unrepeatable_as_a_gap() {
    let batches = [records("a")].into();
    let (fake, stop, task) =
        Fake::start(State { batches, unrepeatable: records("x y"), is_full: true, ..State::default() });
    fake.until(|state| state.batches.is_empty()).await;
    stop.send_replace(());
    timeout(PATIENCE, task).await.unwrap().unwrap();
    assert_eq!(fake.log(), ["closed", "gap of 2"]);
}

#[tokio::test]
async fn a_record_that_holds_its_source_counts_once_and_stays_a_problem_through_reconnections() {
    let bad = |was_rejected| vec![Record { was_rejected, ..Record::new("bad") }];
    let batches = [bad(false), bad(true), records("a")].into();
    let (fake, _stop, _) = Fake::start(State { batches, is_held_by_bad_records: true, ..State::default() });
    fake.until_logged("acknowledged 1").await;
    assert_eq!(fake.log(), ["rejected: it is bad", "failed", "failed", "stored a +1", "acknowledged 1"]);
    assert_eq!(fake.state.lock().problems, [Some("here: it is held".into()), None]);
}
