//! A listener's link. A message is accepted after its sync, and only that frees its credit. None is ever rejected.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::RecvError;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::types::messaging::Body;
use fe2o3_amqp::types::primitives::Value;
use futures_util::FutureExt;
use tokio::task::coop;
use tokio::time::{sleep, timeout};
use towline_connector::{
    Failure, FailureKind, Metadata, Position, Received, Record, Subscription, async_trait,
};

use crate::connection::Connection;
use crate::decode::decode;
use crate::encoding::DecodeError;
use crate::errors::link_failure;
use crate::metadata::describe;
use crate::origin::Origin;
use crate::relay::RawMessage;
use crate::stream::{self, Cursor, Place};

const FIRST_CREDIT: usize = 8;
/// Credit counts messages, so it is set to what would fit in this at the size of the latest ones.
const CREDIT_BYTES: usize = 32 << 20;
/// How long a stream gets to send a message that it should have.
const STREAM_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct AmqpSubscription {
    receiver: Receiver,
    connection: Connection,
    origin: Origin,
    /// The listener's place. Only the messages of a stream move it.
    cursor: Cursor,
    may_be_stream: bool,
    /// The credit that the link should have. It is None until the first is granted.
    window: Option<usize>,
    max_credit: usize,
    /// The messages that are not yet accepted. The pending records are the first of them.
    unsettled: VecDeque<Delivery>,
}

/// A message that is not yet accepted.
struct Delivery {
    info: DeliveryInfo,
    message: RawMessage,
    place: Option<Place>,
}

/// Waits for a link's next message. Dropping the future loses nothing.
async fn next_delivery(
    receiver: &mut Receiver,
    connection: &Connection,
    may_be_stream: bool,
) -> Result<Delivery, Failure> {
    let info = match receiver.recv::<Body<Value>>().await {
        Ok(delivery) => delivery.into_parts().0,
        Err(RecvError::MessageDecode(error)) => error.info,
        Err(error) => return Err(link_failure(error)),
    };
    let message = connection.captured.lock().messages.remove(&info.delivery_id());
    let message =
        message.ok_or_else(|| Failure::new(FailureKind::InDoubt, "the broker sent a malformed transfer"))?;
    let place = may_be_stream.then(|| Place::of(&message)).flatten();
    Ok(Delivery { info, message, place })
}

impl Delivery {
    fn decode(&self, address: &Arc<str>) -> Result<Record, DecodeError> {
        if self.message.format != 0 {
            return Err(DecodeError::Format(self.message.format));
        }
        let record = decode(&self.message.bytes)?;
        let address = address.clone();
        let message = self.message.bytes.clone();
        Ok(Record { metadata: Metadata::on_demand("amqp", move || describe(&address, &message)), ..record })
    }
}

#[async_trait]
impl Subscription for AmqpSubscription {
    async fn receive(&mut self) -> Result<Received, Failure> {
        loop {
            let Some(first) = self.unsettled.front() else {
                self.fetch().await?;
                continue;
            };
            if !self.check_place(first.place).await? {
                return Ok(self.decode_run());
            }
            self.acknowledge(1).await?;
        }
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        Some(self.cursor.position_after(self.unsettled[count - 1].place?))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        if let Some(place) = self.unsettled[count - 1].place {
            self.cursor.advance(place);
        }
        let stored = Vec::from_iter(self.unsettled.drain(..count).map(|delivery| delivery.info));
        self.receiver.accept_all(stored).await.map_err(link_failure)
    }

    async fn close(self: Box<Self>, has_failed: bool) {
        let Self { receiver, mut connection, origin, .. } = *self;
        if has_failed {
            return;
        }
        // Ending the session detaches a durable subscription's link, whereas closing the link would unsubscribe.
        if origin.subscription.is_none() {
            _ = receiver.close().await;
        }
        connection.close().await;
    }
}

impl AmqpSubscription {
    pub async fn open(
        mut connection: Connection,
        origin: Origin,
        cursor: Cursor,
        max_credit: NonZeroU16,
    ) -> Result<Self, Failure> {
        let is_rabbitmq = connection.captured.lock().rabbitmq_version.is_some();
        if is_rabbitmq && origin.subscription.is_some() {
            let failure = Failure::new(FailureKind::Misconfigured, "RabbitMQ has no durable subscriptions");
            return Err(failure.hint("bind a queue to the exchange, and give that as `address`"));
        }
        let receiver = origin.attach(&mut connection, is_rabbitmq.then(|| cursor.filter())).await?;
        let may_be_stream = stream::may_be_stream(&connection.captured.lock());
        if may_be_stream {
            cursor.begin().await?;
        }
        Ok(Self {
            receiver,
            connection,
            origin,
            cursor,
            may_be_stream,
            window: None,
            max_credit: max_credit.get().into(),
            unsettled: VecDeque::new(),
        })
    }

    /// Grants credit, waits for a message, and takes all that have come behind it.
    async fn fetch(&mut self) -> Result<(), Failure> {
        // A broker counts each delivery that is not accepted, and RabbitMQ drops a message after 20. So a node that restarts
        // with a full queue must not take messages only to give them back. A stream has no such limit.
        let is_stream = self.may_be_stream && self.cursor.next_offset().is_some();
        if self.window.is_none() && !is_stream {
            self.cursor.context.wait_for_room().await;
        }
        let window = self.window.unwrap_or(FIRST_CREDIT.min(self.max_credit));
        // Credit is never lowered, since the library ends the link over a transfer that was already on its way.
        if self.receiver.credit() as usize <= window / 2 {
            self.receiver.set_credit(window as u32).await.map_err(link_failure)?;
        }
        let mut next = Some(self.wait_for_delivery().await);
        while let Some(delivery) = next {
            self.unsettled.push_back(delivery?);
            let more = next_delivery(&mut self.receiver, &self.connection, self.may_be_stream);
            next = coop::unconstrained(more).now_or_never();
        }
        let largest = self.unsettled.iter().map(|delivery| delivery.message.bytes.len()).max().unwrap_or(0);
        self.window = Some((CREDIT_BYTES / largest.max(1)).clamp(1, (window * 4).min(self.max_credit)));
        Ok(())
    }

    /// Waits for a message, and notices a stream that can never send the one at which the link resumed.
    async fn wait_for_delivery(&mut self) -> Result<Delivery, Failure> {
        let awaited = self.cursor.awaited.filter(|_| self.may_be_stream);
        let mut first_kept = None;
        loop {
            tokio::select! {
                biased;
                delivery = next_delivery(&mut self.receiver, &self.connection, self.may_be_stream) => return delivery,
                () = sleep(STREAM_WAIT), if awaited.is_some() => {}
            }
            // The stream has older offsets but not ours, so it is a new and shorter one.
            if awaited.zip(first_kept).is_some_and(|(awaited, first_kept)| first_kept <= awaited.offset) {
                return Err(self.cursor.start_again().await);
            }
            first_kept = self.first_kept().await?;
        }
    }

    /// Asks a stream, on a link of its own, for the offset of its oldest message.
    async fn first_kept(&mut self) -> Result<Option<u64>, Failure> {
        let filter = Some(stream::from_first());
        let mut probe = self.origin.attach_briefly(&mut self.connection, filter).await?;
        probe.set_credit(1).await.map_err(link_failure)?;
        let first = timeout(STREAM_WAIT, next_delivery(&mut probe, &self.connection, true)).await;
        _ = probe.close().await;
        Ok(first.ok().transpose()?.and_then(|delivery| delivery.place).map(|place| place.offset))
    }

    /// Records any gap before a stream's next message. Gives true if that message is already stored.
    async fn check_place(&mut self, place: Option<Place>) -> Result<bool, Failure> {
        let awaited = self.cursor.awaited.take();
        let Some(place) = place else { return Ok(false) };
        let first_kept = match awaited {
            Some(awaited) if awaited == place => return Ok(true),
            Some(awaited) if place.offset <= awaited.offset => {
                return Err(self.cursor.start_again().await);
            }
            Some(_) => place.offset,
            // RabbitMQ's own records have offsets too, such as the one that opens each segment. Retention that overtakes a
            // link leaves a larger hole, and so may the offsets that other consumers store in the stream.
            None if self.cursor.next_offset().is_none_or(|next| place.offset <= next + 1) => {
                return Ok(false);
            }
            None => self.first_kept().await?.map_or(place.offset, |first| first.min(place.offset)),
        };
        self.cursor.note_retention(first_kept).await?;
        Ok(false)
    }

    /// Decodes the first unsettled messages, up to one that cannot be decoded or to a hole in a stream's offsets.
    fn decode_run(&self) -> Received {
        let mut records = Vec::new();
        let mut expected_offset = None;
        for delivery in &self.unsettled {
            let offset = delivery.place.map(|place| place.offset);
            if !records.is_empty() && offset != expected_offset {
                break;
            }
            expected_offset = offset.map(|offset| offset + 1);
            match delivery.decode(&self.origin.address) {
                Ok(record) => records.push(record),
                Err(error) if records.is_empty() => {
                    let record = Record::new(delivery.message.bytes.clone());
                    let reason = format!("the AMQP message cannot be decoded: {error}");
                    return Received::Undecodable { record, reason };
                }
                Err(_) => break,
            }
        }
        Received::Records(records)
    }
}
