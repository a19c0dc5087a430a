//! The node, for a listener.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use jiff::Timestamp;
use towline_mapping::InputFormat;
use towline_store::{Content, MessageId, Transaction};
use towline_transports::{
    Accepted, DEAD_LETTER_HEADER, DEAD_LETTER_QUEUE, Intake, Parcel, Position, QueueManager, Rejection,
    SECRET_MARK, Sent, Submission, Target, check_name,
};

use super::keys::Lookup;
use super::{Admission, Body, Prepared, unavailable};
use crate::Node;
use crate::listeners::ListenerState;
use crate::mapping_log::LoggedRefusal;
use crate::plan::Route;
use crate::status::{Incident, IncidentKind};

/// A queue with less room than this, or than an eighth of its size, is taken for full before a message is in hand.
const LIKELY_MESSAGE_BYTES: u64 = 1 << 20;

pub(crate) struct Receiver {
    pub node: Arc<Node>,
    /// The format that the listener insists on.
    pub format: Option<InputFormat>,
    pub state: Arc<ListenerState>,
}

impl Receiver {
    /// For an operator, who is no listener.
    pub fn plain(node: &Arc<Node>, format: Option<InputFormat>) -> Self {
        Self { node: node.clone(), format, state: Arc::default() }
    }

    pub async fn prepare(&self, target: &Target, mut sent: Vec<Sent>) -> Result<Prepared, Rejection> {
        match target {
            Target::Map(map) => self.node.prepare_events(map, Body::Sent(sent, self.format)).await,
            Target::Transport(transport, content) => self.node.prepare_payloads(transport, &sent, *content),
            Target::Queue(queue, put) => {
                self.node.prepare_put(queue, (**put).clone(), sent.pop().unwrap_or_default().body).await
            }
        }
    }

    /// What is sent to a misspelt map may have any map's secrets.
    pub fn may_be_secret(&self, map: Option<&str>) -> bool {
        let maps = &self.node.plan().maps;
        map.is_some_and(|map| {
            maps.get(map).map_or_else(|| maps.values().any(|each| each.has_secrets), |own| own.has_secrets)
        })
    }

    pub fn log_refusal(
        &self,
        id: MessageId,
        caller: &str,
        map: Option<&str>,
        (body, is_secret): (&[u8], bool),
        reason: &str,
    ) {
        self.state.refused.fetch_add(1, Ordering::Relaxed);
        self.state.refusals.add(reason);
        let log = &self.node.shelf.refusals;
        let mut lines = log.lines(Timestamp::now(), 0);
        map.iter().filter(|map| check_name(map).is_ok()).for_each(|map| lines.set_map(map, None));
        let refusal =
            LoggedRefusal { listener: self.state.name.clone(), caller: caller.into(), reason: reason.into() };
        lines.add_refusal(id, &refusal, (body, is_secret || self.may_be_secret(map)));
        log.write(&lines);
    }

    /// Where the listener got a dead letter, and what a retry needs to do again what the listener did.
    fn letter_headers(&self, target: &Target, sent: &Sent, source: &str) -> Vec<(String, String)> {
        let story = [
            ("source", Some(source.into())),
            ("map", target.map().map(Into::into)),
            ("transport", if let Target::Transport(name, _) = target { Some(name.clone()) } else { None }),
            ("format", self.format.map(|format| format!("{format:?}").to_lowercase())),
            ("members", sent.members.clone()),
        ];
        let own = sent.headers.iter().filter(|(name, _)| !name.starts_with(DEAD_LETTER_HEADER)).cloned();
        let story = story
            .into_iter()
            .filter_map(|(name, value)| Some((format!("{DEAD_LETTER_HEADER}{name}"), value?)));
        own.chain(story)
            .chain(self.may_be_secret(target.map()).then(|| (SECRET_MARK.into(), String::new())))
            .collect()
    }
}

/// The store's key for a source's position.
fn position_key(key: &str) -> String {
    format!("position/{key}")
}

fn storing(position: Option<Position>) -> Transaction {
    let mut change = Transaction::default();
    if let Some((key, value)) = position {
        change.set(position_key(&key), Some(value));
    }
    change
}

#[async_trait]
impl Intake for Receiver {
    async fn accept_at(
        &self,
        submission: Submission,
        position: Option<Position>,
    ) -> Result<Accepted, Rejection> {
        let key = match self.node.keys.look_up(&submission).await? {
            Lookup::Seen(accepted) => return Ok(accepted),
            Lookup::New(key) => key,
        };
        let Submission { target, sent, will_retry, is_first_delivery, .. } = submission;
        let prepared = self.prepare(&target, vec![sent]).await;
        // A bad message that its source offers again has been counted already.
        let is_repeat = will_retry && !is_first_delivery;
        if let (Target::Map(map), Err(rejection), false) = (&target, &prepared, is_repeat) {
            self.node.count_failed(map, rejection);
        }
        let mut prepared = prepared?;
        prepared.values.extend(position.map(|(key, value)| (position_key(&key), value)));
        let accepted = self.node.admit(Admission { key, will_retry, ..Admission::new(prepared) }).await;
        accepted.inspect(|accepted| self.state.count(accepted.accepted))
    }

    fn is_direct(&self, target: &Target) -> bool {
        let plan = self.node.plan();
        match target {
            Target::Map(name) => {
                plan.maps.get(name).is_some_and(|mapping| mapping.routes.iter().any(|route| !route.stores))
            }
            Target::Transport(name, _) => plan.routes.get(name).is_some_and(|route| !route.stores),
            Target::Queue(..) => false,
        }
    }

    fn lack_of_room(&self, target: &Target) -> Option<String> {
        let store = &self.node.store;
        let is_full = |route: &&Arc<Route>| {
            let needed = LIKELY_MESSAGE_BYTES.min(store.capacity(route.queue).bytes / 8);
            route.stores && !route.evicts() && store.room(route.queue).bytes < needed
        };
        let plan = self.node.plan();
        let full = match target {
            Target::Map(name) => plan.maps.get(name).and_then(|mapping| {
                // A router's next message may be for another transport than the full one.
                let is_certain = mapping.converter.mappers.len() == 1
                    || mapping.routes.iter().all(|route| is_full(&route));
                mapping.routes.iter().find(is_full).filter(|_| is_certain)
            }),
            Target::Transport(name, _) => plan.routes.get(name).filter(is_full),
            Target::Queue(..) => None,
        };
        full.map(|route| format!("queue {} is full", route.name))
    }

    async fn accept_together_at(&self, target: &Target, bodies: &[Sent], position: Option<Position>) -> bool {
        if let Target::Queue(..) = target {
            return false;
        }
        match self.prepare(target, bodies.into()).await {
            Ok(prepared) if !prepared.is_direct() => {
                let events = prepared.accepted.accepted;
                self.node
                    .commit_at_once(prepared, storing(position))
                    .await
                    .map(|()| self.state.count(events))
                    .is_ok()
            }
            _ => false,
        }
    }

    async fn dead_letter_at(
        &self,
        target: &Target,
        sent: &Sent,
        source: &str,
        reason: &str,
        position: Option<Position>,
    ) -> Result<(), Rejection> {
        let content = if str::from_utf8(&sent.body).is_ok() { Content::Text } else { Content::Bytes };
        let (id, mut consignment) = (self.node.ids.series().take(), self.consignment(sent.body.len()));
        let mut parcel = Parcel::new(id, Timestamp::now().as_microsecond(), content, &sent.body);
        parcel.attributes.headers = self.letter_headers(target, sent, source);
        consignment.add_dead_letter(parcel, &self.state.name, reason).map_err(unavailable)?;
        consignment.commit(storing(position)).await.map_err(unavailable)?;
        self.log_refusal(
            id,
            source,
            target.map(),
            (&sent.body, false),
            &format!("{reason}; it is kept on {DEAD_LETTER_QUEUE}"),
        );
        Ok(())
    }

    async fn position(&self, key: &str) -> Option<Vec<u8>> {
        _ = self.node.store.settle().await;
        self.node.store.value(&position_key(key))
    }

    async fn save_position(&self, position: Position) -> Result<(), Rejection> {
        self.node.store.commit(storing(Some(position))).await.map_err(unavailable)
    }

    fn refused(&self, caller: &str, map: Option<&str>, body: &[u8], reason: &str) {
        self.log_refusal(self.node.ids.series().take(), caller, map, (body, false), reason);
    }

    fn report(&self, trouble: Option<String>) {
        *self.state.trouble.lock() = trouble;
    }

    async fn record_gap(
        &self,
        messages: Option<u64>,
        detail: &str,
        position: Option<Position>,
    ) -> Result<(), Rejection> {
        let incident = Incident { kind: IncidentKind::Gap, source: &self.state.name, messages, detail };
        self.node.record_incident(incident, storing(position)).await.map_err(unavailable)
    }
}
