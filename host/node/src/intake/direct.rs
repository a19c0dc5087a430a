//! Delivery while the caller waits, for a transport with store and forward off.

use std::sync::Arc;

use towline_store::{Message, Transaction};
use towline_transports::{Accepted, Attempt, FailureKind, Fate, Rejection, RejectionKind, Undelivered};

use super::prepare::{Mapped, Source};
use super::{Admission, FileProgress, Outcome, Part, unavailable};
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
        let mapped = prepared.mapped.as_ref();
        if let Some(mapped) = mapped {
            self.use_up_numbers(mapped).await.inspect_err(|_| self.count_all_refused(&admission))?;
        }
        for part in &prepared.parts {
            part.log();
        }
        let messages = messages.unqueued();
        let earlier = admission.key.as_ref().and_then(|key| key.earlier.as_ref());
        let skipped = earlier.map_or(0, |earlier| delivered_before(earlier, mapped).min(messages.len()));
        withdraw(route, &messages[..skipped], "an earlier request with the same key delivered it");
        let mut outcome = earlier.cloned().unwrap_or_else(|| prepared.accepted.clone().into());
        if let Err(undelivered) = send(route, mapped, &messages, skipped, &mut outcome).await {
            if undelivered.delivered > skipped {
                self.note_progress(&admission, outcome, undelivered.delivered).await;
            }
            return Err(self.give_up(&admission, route, &messages, undelivered));
        }
        outcome.accepted.delivered = true;
        outcome.delivered_part = None;
        outcome.stopped_at = None;
        // Other callers may have sent changes since the skipped messages went, so those say nothing of the present.
        if let Some(mapped) = mapped.filter(|_| skipped == 0) {
            mapped.memories.lock().keep();
        }
        if let Some(mapped) = mapped {
            mapped.mapping.refusals.end();
        }
        let has_notes = admission.key.is_some()
            || admission.file.is_some()
            || !prepared.values.is_empty()
            || mapped.is_some_and(Mapped::has_filtered);
        if has_notes {
            // The messages have arrived whether or not this note of it can be kept.
            _ = self.store.commit(admission.transaction(&outcome, Transaction::default())).await;
        }
        if let Some(key) = &admission.key {
            key.remember(outcome.clone());
        }
        outcome.answer()
    }

    /// A destination may see a message whose delivery fails, is abandoned or ends in a crash. So its `$sequence` is
    /// synced before it goes, and `on_change` no longer knows what the destination has.
    async fn use_up_numbers(&self, mapped: &Mapped) -> Result<(), Rejection> {
        let mut change = Transaction::default();
        let is_numbered = {
            let mut memories = mapped.memories.lock();
            memories.add_to(&mapped.mapping.converter, &mut change);
            memories.keep_in_doubt()
        };
        if is_numbered { self.store.commit(change).await.map_err(unavailable) } else { Ok(()) }
    }

    /// Lets a retry with the same key, or of the same file, go on after the first `delivered` messages.
    async fn note_progress(&self, admission: &Admission, mut outcome: Outcome, delivered: usize) {
        outcome.delivered_part = Some(delivered);
        outcome.stopped_at = admission.prepared.mapped.as_ref().and_then(|mapped| {
            let event = mapped.sources.get(delivered)?.event;
            Some((event, delivered - first_of(&mapped.sources, event)))
        });
        let mut change = Transaction::default();
        if let Some(file) = &admission.file
            && let Some((event, _)) = outcome.stopped_at
        {
            FileProgress { to: file.from + event as u64, ..file.clone() }.add_to(&mut change);
        }
        if let Some(key) = &admission.key {
            key.add_to(&mut change, &outcome);
            key.remember(outcome);
        }
        _ = self.store.commit(change).await;
    }

    fn give_up(
        &self,
        admission: &Admission,
        route: &Route,
        messages: &[Message],
        Undelivered { delivered, failure }: Undelivered,
    ) -> Rejection {
        let is_final = failure.kind == FailureKind::Refused;
        if is_final || !admission.comes_again() {
            self.count_refused(route.queue, messages.len() - delivered);
        }
        withdraw(route, &messages[delivered..], &failure.message);
        let kind = if is_final { RejectionKind::Invalid } else { RejectionKind::Unavailable };
        let doubt = if failure.kind == FailureKind::InDoubt { ", and more may have arrived" } else { "" };
        Rejection::new(
            kind,
            format!("transport {} delivered {delivered} of {}{doubt}: {failure}", route.name, messages.len()),
        )
    }
}

/// The index of the first message that came of this event, or of a later one.
fn first_of(sources: &[Source], event: usize) -> usize {
    sources.partition_point(|source| source.event < event)
}

/// How many of this attempt's messages an earlier attempt has delivered.
fn delivered_before(earlier: &Outcome, mapped: Option<&Mapped>) -> usize {
    match mapped.zip(earlier.stopped_at) {
        Some((Mapped { sources, .. }, (event, count))) => {
            (first_of(sources, event) + count).min(first_of(sources, event + 1))
        }
        None => earlier.delivered_part.unwrap_or(0),
    }
}

/// Delivers the messages after the first `skipped`, and adds their replies to `outcome`. A failure counts the skipped
/// ones as delivered.
async fn send(
    route: &Route,
    mapped: Option<&Mapped>,
    messages: &[Message],
    skipped: usize,
    outcome: &mut Outcome,
) -> Result<(), Undelivered> {
    let after = |before: usize| {
        move |undelivered: Undelivered| Undelivered {
            delivered: before + undelivered.delivered,
            ..undelivered
        }
    };
    let (sources, mappers) = match mapped {
        Some(mapped) => (&mapped.sources[..], &mapped.mapping.converter.mappers[..]),
        None => Default::default(),
    };
    if skipped == messages.len() {
        return Ok(());
    } else if sources.iter().all(|source| mappers[source.mapper].reply.is_none()) {
        let sent = route.transport.deliver(messages[skipped..].to_vec(), false).await;
        return sent.map(drop).map_err(after(skipped));
    }
    // Each request goes by itself, so that a failure loses none of the earlier replies.
    for (index, (message, source)) in messages.iter().zip(sources).enumerate().skip(skipped) {
        for reply in route.transport.deliver(vec![message.clone()], true).await.map_err(after(index))? {
            match mappers[source.mapper].outputs(&reply) {
                Ok(outputs) => outcome.accepted.outputs.extend(outputs),
                Err(rejection) => _ = outcome.bad_reply.get_or_insert(Box::new(rejection)),
            }
        }
    }
    Ok(())
}

fn withdraw(route: &Route, messages: &[Message], detail: &str) {
    if let Some(log) = route.log.as_ref().filter(|_| !messages.is_empty()) {
        log.record(
            &Attempt { ids: &messages.iter().map(Message::id).collect(), fate: Fate::Withdrawn, detail },
            jiff::Timestamp::now(),
        );
    }
}
