//! Messages from a channel or a trigger, gathered for one commit and checked against their queues' room.

use std::collections::HashMap;

use async_trait::async_trait;
use jiff::Timestamp;
use towline_store::{CommitError, Messages, QueueId, Room, Transaction};
use towline_transports::{Consignment, DEAD_LETTER_QUEUE, Obstacle, Parcel};

use super::EventKind;
use super::hops::count_hop;
use super::put::Inlet;
use crate::Node;
use crate::intake::Part;

pub(super) struct Parts<'a> {
    node: &'a Node,
    /// What to reserve for the first part, which is usually the only one.
    size: usize,
    parts: Vec<(Part<Messages>, Room)>,
    /// The queue that was named last, and the index of its part. Most batches name only one.
    last: Option<(String, Inlet, usize)>,
    /// How many dead letters there are from each origin, and the last one's reason.
    dead_letters: HashMap<String, (u64, String)>,
}

impl<'a> Parts<'a> {
    pub fn new(node: &'a Node, size: usize) -> Self {
        Self { node, size, parts: Vec::new(), last: None, dead_letters: HashMap::new() }
    }

    fn look_up(&mut self, name: &str) -> Result<(String, Inlet, usize), Obstacle> {
        let inlet = self.node.inlet_for_peer(name)?;
        let index = self.parts.iter().position(|(part, _)| part.queue == inlet.queue).unwrap_or_else(|| {
            let part = inlet.part(Timestamp::now(), std::mem::take(&mut self.size));
            let evicts = inlet.route.as_ref().is_some_and(|route| route.evicts());
            let store = &self.node.store;
            self.parts
                .push((part, if evicts { store.capacity(inlet.queue) } else { store.room(inlet.queue) }));
            self.parts.len() - 1
        });
        Ok((name.into(), inlet, index))
    }

    fn no_room(&self, name: &str, queue: QueueId, parcel: &Parcel) -> Obstacle {
        let mut alone = Messages::default();
        parcel.add_to(&mut alone);
        if alone.stored_size() > self.node.store.capacity(queue).bytes {
            return Obstacle::Unfit(format!(
                "a message of {} bytes is more than queue {name} can ever hold",
                parcel.payload.len()
            ));
        }
        self.node.events.overflowed(queue);
        Obstacle::Full(name.into())
    }
}

#[async_trait]
impl Consignment for Parts<'_> {
    fn add(&mut self, queue: &str, parcel: &mut Parcel) -> Result<(), Obstacle> {
        let known = self.last.take().filter(|(name, ..)| name == queue);
        let found = known.map_or_else(|| self.look_up(queue), Ok)?;
        let (_, inlet, index) = self.last.insert(found);
        count_hop(parcel, inlet.route.as_ref().is_some_and(|route| route.destination.channel().is_some()))?;
        inlet.fit(parcel).map_err(|rejection| Obstacle::Unfit(rejection.error))?;
        let (part, room) = &mut self.parts[*index];
        let id = part.queue;
        if part.add_within(parcel, *room) { Ok(()) } else { Err(self.no_room(queue, id, parcel)) }
    }

    fn add_dead_letter(&mut self, parcel: Parcel, origin: &str, reason: &str) -> Result<(), Obstacle> {
        let (.., index) = self.look_up(DEAD_LETTER_QUEUE)?;
        let (part, room) = &mut self.parts[index];
        if !part.add_within(&parcel.into_dead_letter(origin, reason), *room) {
            self.node.events.overflowed(part.queue);
            return Err(Obstacle::Unfit(format!("{reason}, and {DEAD_LETTER_QUEUE} is full")));
        }
        let (count, last_reason) = self.dead_letters.entry(origin.into()).or_default();
        (*count, *last_reason) = (*count + 1, reason.into());
        Ok(())
    }

    async fn commit(self: Box<Self>, mut change: Transaction) -> Result<(), CommitError> {
        let parts: Vec<_> = self.parts.into_iter().map(|(part, _)| part.finish()).collect();
        parts.iter().for_each(|part| _ = change.append(part.queue, part.messages.clone()));
        self.node.store.commit(change).await?;
        parts.iter().for_each(Part::log);
        for (origin, (count, reason)) in self.dead_letters {
            tracing::warn!("{origin}: {count} message(s) moved to {DEAD_LETTER_QUEUE}: {reason}");
            self.node.events.record(EventKind::DeadLettered, &origin, Some(count), Some(reason));
        }
        Ok(())
    }
}
