//! One listener's handle on the pipeline.

use std::sync::Arc;

use jiff::Timestamp;
use towline_connector::{
    Accepted, Content, DEAD_LETTER_QUEUE, DeadLetter, Describer, Envelope, Gap, Intake, MessageId, Position,
    Record, Rejection, Submission, Target, async_trait, check_name,
};
use towline_mapping::InputFormat;
use towline_mapping_log::LoggedRefusal;
use towline_store::{QueueId, Transaction};

use super::groups::{Groups, Keyed, Outcome};
use super::input::MapInput;
use super::{Pipeline, dead_letter};
use crate::commit::{Commit, Lookup, QueueWrite, Reservation, position_key};
use crate::convert::Turn;
use crate::health::{EventKind, Incident, IncidentKind, ListenerState};

/// Takes one listener's records and files, and keeps that listener's counts.
pub struct ListenerIntake {
    /// The node's pipeline.
    pub pipeline: Arc<Pipeline>,
    /// The format that the listener insists on.
    pub format: Option<InputFormat>,
    /// What `status` shows of the listener.
    pub state: Arc<ListenerState>,
    groups: Groups,
}

/// Something that a listener has turned away.
pub struct Rejected<'a> {
    /// The id under which the log shows it.
    pub id: MessageId,
    /// Who sent it, or where the listener got it.
    pub caller: &'a str,
    /// The map that it was for, which need not exist.
    pub map: Option<&'a str>,
    /// What was sent.
    pub body: &'a [u8],
    /// True if it has a secret whatever its map is, so that the log must not show its body.
    pub is_secret: bool,
    /// Why it was turned away.
    pub reason: &'a str,
}

impl ListenerIntake {
    /// The handle of one listener.
    pub fn new(pipeline: Arc<Pipeline>, format: Option<InputFormat>, state: Arc<ListenerState>) -> Self {
        Self { pipeline, format, state, groups: Groups::default() }
    }

    /// Counts a rejection against the listener, and writes it to the log of rejections.
    pub fn log_rejected(&self, rejected: Rejected) {
        let Rejected { id, caller, map, body, is_secret, reason } = rejected;
        self.state.count_rejected(reason);
        let log = self.pipeline.logs().rejections();
        let mut lines = log.lines(Timestamp::now(), 0);
        // A caller can give any text as a map's name, and the log does not escape that.
        if let Some(map) = map.filter(|map| check_name(map).is_ok()) {
            lines.set_map(map, None);
        }
        let details =
            LoggedRefusal { listener: self.state.name.clone(), caller: caller.into(), reason: reason.into() };
        lines.add_rejection(id, &details, body, is_secret || self.pipeline.routing().may_be_secret(map));
        log.write(&lines);
    }

    async fn accept(
        &self,
        submission: Submission,
        describer: Option<Describer<'_>>,
    ) -> Result<Accepted, Rejection> {
        let Submission { target, mut record, position, will_retry } = submission;
        let pipeline = &self.pipeline;
        let lookup = match &target {
            Target::Map(name) => pipeline.keys.look_up("maps", name, &record),
            Target::Transport(name) => pipeline.keys.look_up("transports", name, &record),
        };
        let mut key = match lookup.await? {
            Lookup::Seen(accepted) => return Ok(accepted),
            Lookup::New(key) => key,
        };
        let caller = self.groups.enter();
        if !caller.is_alone
            && position.is_none()
            && let Some(map) = pipeline.map_of(&target).filter(|map| Groups::suit(map, &record))
        {
            map.converter.describe(std::slice::from_mut(&mut record), describer);
            let joined = self.groups.join(pipeline, map, self.format, Keyed { record, key });
            match joined.await? {
                Outcome::Accepted(accepted) => return Ok(self.counted(accepted)),
                Outcome::Returned(keyed) => Keyed { record, key } = *keyed,
            }
        }
        // The box keeps this large future from being copied for each member of a group.
        Box::pin(self.accept_alone(Submission { target, record, position, will_retry }, key, describer)).await
    }

    async fn accept_alone(
        &self,
        submission: Submission,
        mut key: Option<Reservation>,
        describer: Option<Describer<'_>>,
    ) -> Result<Accepted, Rejection> {
        let Submission { target, record, position, will_retry } = submission;
        let pipeline = &self.pipeline;
        let counted_map = target.map().filter(|_| !record.was_rejected);
        let count_failed = |rejection: &Rejection| {
            if let Some(map) = counted_map {
                pipeline.count_failed(map, rejection);
            }
        };
        if let Some(map) = pipeline.with_short_turns(&target) {
            let input = MapInput::Records(vec![record.clone()], self.format);
            let prepared = pipeline.prepare_events(map, input, describer, Turn::Short).await;
            let mut commit = prepared.inspect_err(count_failed)?.at(position.clone());
            commit.key = key;
            match pipeline.committer.try_once(commit).await {
                (commit, true) => return Ok(self.counted(commit.accepted)),
                (commit, false) => key = commit.key,
            }
        }
        let prepared = pipeline.prepare(&target, vec![record], self.format, describer).await;
        let mut commit = prepared.inspect_err(count_failed)?.at(position);
        commit.key = key;
        commit.will_retry = will_retry;
        Ok(self.counted(pipeline.admit(commit).await?))
    }

    fn counted(&self, accepted: Accepted) -> Accepted {
        self.state.count_accepted(accepted.accepted);
        accepted
    }

    /// Stores a commit along with `transaction`, if that works at once, and says whether it did.
    pub(super) async fn try_commit(
        &self,
        prepared: Result<Commit, Rejection>,
        transaction: Transaction,
    ) -> bool {
        let Some(commit) = prepared.ok().filter(|commit| !commit.is_direct()) else { return false };
        let events = commit.accepted.accepted;
        self.commit_now(commit, transaction).await.inspect(|()| self.state.count_accepted(events)).is_ok()
    }

    /// Stores a gap or a failed file along with `commit`, and then raises its event.
    pub(super) async fn record_incident(
        &self,
        kind: IncidentKind,
        messages: Option<u64>,
        detail: &str,
        commit: Commit,
    ) -> Result<(), Rejection> {
        let source = &self.state.name;
        self.commit_now(commit, Incident { kind, source, messages, detail }.transaction()).await?;
        tracing::warn!("listener {source}: {detail}");
        let event = if kind == IncidentKind::FileFailed { EventKind::FileFailed } else { EventKind::Gap };
        self.pipeline.events().record(event, source, messages, Some(detail.into()));
        Ok(())
    }

    pub(super) async fn commit_now(&self, commit: Commit, transaction: Transaction) -> Result<(), Rejection> {
        self.pipeline.commit_now(commit, transaction).await.map_err(Rejection::unavailable)
    }
}

#[async_trait]
impl Intake for ListenerIntake {
    async fn submit(&self, submission: Submission) -> Result<Accepted, Rejection> {
        self.accept(submission, None).await
    }

    async fn submit_described(
        &self,
        submission: Submission,
        describer: Describer<'_>,
    ) -> Result<Accepted, Rejection> {
        self.accept(submission, Some(describer)).await
    }

    async fn try_submit_all(&self, target: &Target, records: &[Record], position: Option<Position>) -> bool {
        let pipeline = &self.pipeline;
        let prepared = match pipeline.with_short_turns(target) {
            Some(map) => {
                pipeline
                    .prepare_events(map, MapInput::Records(records.into(), self.format), None, Turn::Short)
                    .await
            }
            None => pipeline.prepare(target, records.into(), self.format, None).await,
        };
        self.try_commit(prepared.map(|commit| commit.at(position)), Transaction::default()).await
    }

    async fn dead_letter(&self, letter: DeadLetter<'_>) -> Result<(), Rejection> {
        let pipeline = &self.pipeline;
        let source = if pipeline.routing().may_have_secret_source(letter.target.map()) {
            "***"
        } else {
            letter.source
        };
        let letter = DeadLetter { source, ..letter };
        let DeadLetter { target, record, reason, .. } = letter;
        let id = pipeline.ids().series().take();
        let content = if str::from_utf8(&record.body).is_ok() { Content::Text } else { Content::Bytes };
        let is_secret = pipeline.routing().may_be_secret(target.map());
        let mut message = Envelope::new(id, Timestamp::now().as_microsecond(), content, &record.body);
        message.attributes.headers = dead_letter::headers_of(&letter, self.format, is_secret);
        let queue = QueueId::of(DEAD_LETTER_QUEUE);
        let mut write =
            QueueWrite::local(queue, pipeline.logs().of(queue), Timestamp::now(), record.body.len());
        let message = message.into_dead_letter(&self.state.name, reason);
        if !write.add_within(&message, pipeline.store().room(queue)) {
            pipeline.events().overflowed(queue);
            return Err(Rejection::unavailable(format!("{reason}, and {DEAD_LETTER_QUEUE} is full")));
        }
        self.commit_now(Commit::of([write]).at(letter.position), Transaction::default()).await?;
        pipeline.events().dead_lettered(&self.state.name, 1, reason);
        let reason = &format!("{reason}; it is kept on {DEAD_LETTER_QUEUE}");
        let map = target.map();
        self.log_rejected(Rejected { id, caller: source, map, body: &record.body, is_secret, reason });
        Ok(())
    }

    async fn record_gap(&self, gap: Gap<'_>) -> Result<(), Rejection> {
        self.record_incident(IncidentKind::Gap, gap.messages, gap.detail, Commit::default().at(gap.position))
            .await
    }

    async fn position(&self, key: &str) -> Option<Vec<u8>> {
        let store = self.pipeline.store();
        _ = store.settle().await;
        store.value(&position_key(key))
    }

    async fn save_position(&self, position: Position) -> Result<(), Rejection> {
        self.commit_now(Commit::default().at(Some(position)), Transaction::default()).await
    }

    fn is_direct(&self, target: &Target) -> bool {
        self.pipeline.routing().routes_of(target).iter().any(|route| !route.stores)
    }

    fn lack_of_room(&self, target: &Target) -> Option<String> {
        let routing = self.pipeline.routing();
        routing.full_route(target, self.pipeline.store()).map(|route| format!("queue {} is full", route.name))
    }

    fn log_rejection(&self, caller: &str, map: Option<&str>, body: &[u8], reason: &str) {
        let id = self.pipeline.ids().series().take();
        self.log_rejected(Rejected { id, caller, map, body, is_secret: false, reason });
    }

    fn set_problem(&self, problem: Option<String>) {
        *self.state.problem.lock() = problem;
    }
}
