//! Delivery while the caller waits, for a transport with store and forward off.

use std::sync::Arc;

use serde_json::value::RawValue;
use towline_queue::{Message, Transaction};
use towline_transports::{Accepted, Attempt, FailureKind, Fate, Rejection, RejectionKind, Undelivered};

use super::{Admission, Part};
use crate::Node;
use crate::plan::Route;

impl Node {
    pub(super) async fn deliver(self: Arc<Self>, admission: Arc<Admission>) -> Result<Accepted, Rejection> {
        let prepared = &admission.prepared;
        let mut full = prepared.parts.iter().filter(|part| !part.messages.is_empty());
        let (Some(Part { route: Some(route), messages, .. }), None) = (full.next(), full.next()) else {
            let problem =
                "these events are for several transports, and one has store and forward off; send them apart";
            return Err(Rejection::new(RejectionKind::Invalid, problem));
        };
        prepared.parts.iter().for_each(Part::log);
        let messages = messages.unqueued();
        let earlier = admission.key.as_ref().map_or(0, |key| key.delivered).min(messages.len());
        withdraw(route, &messages[..earlier], "an earlier request with the same key delivered it");
        let mut askers = Vec::new();
        if let Some(mapped) = &prepared.mapped {
            askers.extend(
                mapped.askers[earlier..].iter().map(|index| &mapped.mapping.converter.mappers[*index]),
            );
        }
        let wants_replies = askers.iter().any(|mapper| mapper.reply.is_some());
        let replies = match route.transport.deliver(messages[earlier..].to_vec(), wants_replies).await {
            Ok(replies) => replies,
            Err(undelivered) => {
                return Err(self.give_up(&admission, route, &messages, earlier, undelivered).await);
            }
        };
        let outputs: Result<Vec<Box<RawValue>>, _> = askers
            .iter()
            .zip(&replies)
            .filter_map(|(mapper, reply)| mapper.outputs(reply).transpose())
            .collect();
        if admission.key.is_some()
            || admission.file.is_some()
            || prepared.mapped.as_ref().is_some_and(|mapped| mapped.has_notes())
        {
            // The messages have arrived whether or not this note of it can be kept.
            _ = self.commit(admission.clone(), true, Transaction::default()).await;
        }
        Ok(Accepted { delivered: true, outputs: outputs?, ..prepared.accepted.clone() })
    }

    async fn give_up(
        &self,
        admission: &Admission,
        route: &Route,
        messages: &[Message],
        earlier: usize,
        Undelivered { delivered, failure }: Undelivered,
    ) -> Rejection {
        let delivered = earlier + delivered;
        self.count_refused(route.queue, messages.len() - delivered);
        withdraw(route, &messages[delivered..], &failure.message);
        if let Some(key) = admission.key.as_ref().filter(|_| delivered > earlier) {
            let mut change = Transaction::default();
            key.add_to(&mut change, &admission.prepared.accepted, Some(delivered));
            _ = self.store.commit(change).await;
            key.remember(&admission.prepared.accepted, Some(delivered));
        }
        let kind = if failure.kind == FailureKind::Refused {
            RejectionKind::Invalid
        } else {
            RejectionKind::Unavailable
        };
        let doubt = if failure.kind == FailureKind::InDoubt { ", and more may have arrived" } else { "" };
        Rejection::new(
            kind,
            format!("transport {} delivered {delivered} of {}{doubt}: {failure}", route.name, messages.len()),
        )
    }
}

fn withdraw(route: &Route, messages: &[Message], detail: &str) {
    if let Some(log) = route.log.as_ref().filter(|_| !messages.is_empty()) {
        log.record(
            &Attempt { ids: &messages.iter().map(Message::id).collect(), fate: Fate::Withdrawn, detail },
            jiff::Timestamp::now(),
        );
    }
}
