//! A listener's link: receiving its messages, storing them and accepting them.

use std::time::Duration;

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::RecvError;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging::{Body, Source};
use fe2o3_amqp::types::primitives::Value;
use futures_util::FutureExt;
use serde_amqp::described::Described;
use tokio::task::coop;
use tokio::time::{sleep, timeout};

use super::connection::{Conversation, QUEUE_CAPABILITY, link_failure};
use super::decode::decode;
use super::encoding::DecodeError;
use super::stream::{self, Cursor, Place};
use super::wire::RawMessage;
use crate::intake::Position;
use crate::subscription::{Keeper, Start};
use crate::{Failure, FailureKind, Sent};

/// How long a stream gets to send a message that it should have.
const STREAM_WAIT: Duration = Duration::from_secs(3);

pub(super) struct Session {
    receiver: Receiver,
    conversation: Conversation,
    address: String,
    /// The listener's place, if the source may be a stream.
    cursor: Option<Cursor>,
}

/// A message that is not yet accepted.
pub(super) struct Delivery {
    info: DeliveryInfo,
    message: RawMessage,
    place: Option<Place>,
}

/// Gives a link that has no credit yet.
async fn attach(
    conversation: &mut Conversation,
    name: &str,
    address: &str,
    offset_filter: Option<Described<Value>>,
) -> Result<Receiver, Failure> {
    let mut source = Source::builder().address(address).capabilities(vec![QUEUE_CAPABILITY.into()]);
    if let Some(filter) = offset_filter {
        source = source.add_to_filter(stream::OFFSET_FILTER, filter);
    }
    let builder = Receiver::builder()
        .name(name)
        .source(source.build())
        // A queue that is no stream need not take up the filter.
        .verify_incoming_source(false)
        .sender_settle_mode(SenderSettleMode::Unsettled)
        .auto_accept(false)
        .credit_mode(CreditMode::Manual);
    builder.attach(&mut conversation.session).await.map_err(link_failure)
}

/// Waits for a link's next message. Dropping the future loses nothing.
async fn next_delivery(
    receiver: &mut Receiver,
    conversation: &Conversation,
    may_be_stream: bool,
) -> Result<Delivery, Failure> {
    let info = match receiver.recv::<Body<Value>>().await {
        Ok(delivery) => delivery.into_parts().0,
        Err(RecvError::MessageDecode(error)) => error.info,
        Err(error) => return Err(link_failure(error)),
    };
    let message = conversation.captured.lock().messages.remove(&info.delivery_id());
    let message =
        message.ok_or_else(|| Failure::new(FailureKind::InDoubt, "the broker sent a malformed transfer"))?;
    let place = may_be_stream.then(|| Place::of(&message)).flatten();
    Ok(Delivery { info, message, place })
}

impl Delivery {
    pub fn size(&self) -> usize {
        self.message.bytes.len()
    }

    fn decode(&self) -> Result<Sent, DecodeError> {
        match self.message.format {
            0 => decode(&self.message.bytes),
            other => Err(DecodeError::Format(other)),
        }
    }
}

impl Session {
    pub async fn attach(
        mut conversation: Conversation,
        address: &str,
        cursor: Cursor,
        start: Start,
        keeper: &Keeper,
    ) -> Result<Self, Failure> {
        let is_rabbitmq = conversation.captured.lock().rabbitmq_version.is_some();
        let filter = is_rabbitmq.then(|| cursor.filter(start));
        let receiver = attach(&mut conversation, "towline", address, filter).await?;
        let may_be_stream = stream::may_be_stream(&conversation.captured.lock());
        if may_be_stream {
            cursor.begin(keeper).await?;
        }
        let cursor = may_be_stream.then_some(cursor);
        Ok(Self { receiver, conversation, address: address.into(), cursor })
    }

    /// A broker counts each delivery that is not accepted, and RabbitMQ drops a message after 20. So a node that restarts
    /// with a full queue must not take messages only to give them back. A stream has no such limit.
    pub async fn wait_for_room(&self, keeper: &Keeper) {
        if self.cursor.as_ref().and_then(Cursor::next_offset).is_none() {
            keeper.wait_for_room().await;
        }
    }

    /// Tops the credit up to `window`. It is never lowered, since the library ends the link over a transfer that was
    /// already on its way.
    pub async fn grant(&mut self, window: u32) -> Result<(), Failure> {
        if self.receiver.credit() <= window / 2 {
            self.receiver.set_credit(window).await.map_err(link_failure)?;
        }
        Ok(())
    }

    pub async fn close(mut self) {
        _ = self.receiver.close().await;
        self.conversation.close().await;
    }

    /// Waits for a message, and gives it with all that have come behind it.
    pub async fn receive(&mut self, keeper: &Keeper) -> Result<Vec<Delivery>, Failure> {
        let may_be_stream = self.cursor.is_some();
        let mut deliveries = Vec::new();
        let mut first_kept = None;
        loop {
            let awaited = self.cursor.as_ref().and_then(|cursor| cursor.awaited);
            tokio::select! {
                biased;
                delivery = next_delivery(&mut self.receiver, &self.conversation, may_be_stream) => {
                    deliveries.push(delivery?);
                    break;
                }
                () = sleep(STREAM_WAIT), if awaited.is_some() => {}
            }
            // The stream has older offsets but not ours, so it is a new and shorter one.
            if let (Some(cursor), Some(awaited), Some(first_kept)) = (&self.cursor, awaited, first_kept)
                && first_kept <= awaited.offset
            {
                return Err(cursor.start_again(keeper).await);
            }
            first_kept = self.first_kept().await?;
        }
        while let Some(delivery) =
            coop::unconstrained(next_delivery(&mut self.receiver, &self.conversation, may_be_stream))
                .now_or_never()
        {
            deliveries.push(delivery?);
        }
        Ok(deliveries)
    }

    /// Asks a stream, on a link of its own, for the offset of its oldest message.
    async fn first_kept(&mut self) -> Result<Option<u64>, Failure> {
        let mut probe =
            attach(&mut self.conversation, "towline-probe", &self.address, Some(stream::from_first()))
                .await?;
        probe.set_credit(1).await.map_err(link_failure)?;
        let first = timeout(STREAM_WAIT, next_delivery(&mut probe, &self.conversation, true)).await;
        _ = probe.close().await;
        Ok(first.ok().transpose()?.and_then(|delivery| delivery.place).map(|place| place.offset))
    }

    /// Stores these messages in order, and accepts each after its sync.
    pub async fn keep_all(&mut self, deliveries: &[Delivery], keeper: &Keeper) -> Result<(), Failure> {
        let is_consecutive = |one: &Delivery, next: &Delivery| {
            one.place.map(|place| place.offset + 1) == next.place.map(|place| place.offset)
        };
        for run in deliveries.chunk_by(is_consecutive) {
            let repeats = self.check_place(run[0].place, keeper).await?;
            self.accept(&run[..repeats]).await?;
            self.keep_run(&run[repeats..], keeper).await?;
        }
        Ok(())
    }

    /// Records any gap before a stream's next message. Gives 1 if that message is already stored, and otherwise 0.
    async fn check_place(&mut self, place: Option<Place>, keeper: &Keeper) -> Result<usize, Failure> {
        let Some(cursor) = &mut self.cursor else { return Ok(0) };
        let awaited = cursor.awaited.take();
        let Some(place) = place else { return Ok(0) };
        let first_kept = match awaited {
            Some(awaited) if awaited == place => return Ok(1),
            Some(awaited) if place.offset <= awaited.offset => return Err(cursor.start_again(keeper).await),
            Some(_) => place.offset,
            // RabbitMQ's own records have offsets too, such as the one that opens each segment. Retention that overtakes a
            // link leaves a larger hole, and so may the offsets that other consumers store in the stream.
            None if cursor.next_offset().is_none_or(|next| place.offset <= next + 1) => return Ok(0),
            None => self.first_kept().await?.map_or(place.offset, |first| first.min(place.offset)),
        };
        if let Some(cursor) = &self.cursor {
            cursor.note_retention(first_kept, keeper).await?;
        }
        Ok(0)
    }

    async fn keep_run(&mut self, mut run: &[Delivery], keeper: &Keeper) -> Result<(), Failure> {
        while !run.is_empty() {
            let mut messages = Vec::new();
            let decoded =
                run.iter().try_for_each(|delivery| delivery.decode().map(|sent| messages.push(sent)));
            let mut rest = &messages[..];
            while !rest.is_empty() {
                let count = keeper.keep(rest, |count| self.position_after(&run[count - 1])).await;
                self.accept(&run[..count]).await?;
                rest = &rest[count..];
                run = &run[count..];
            }
            if let Err(error) = decoded {
                let reason = format!("the AMQP message cannot be decoded: {error}");
                keeper
                    .keep_undecoded(run[0].message.bytes.clone(), &reason, self.position_after(&run[0]))
                    .await;
                self.accept(&run[..1]).await?;
                run = &run[1..];
            }
        }
        Ok(())
    }

    fn position_after(&self, delivery: &Delivery) -> Option<Position> {
        Some(self.cursor.as_ref()?.position_after(delivery.place?))
    }

    /// Tells the broker that these are stored.
    async fn accept(&mut self, stored: &[Delivery]) -> Result<(), Failure> {
        if let (Some(cursor), Some(place)) = (&mut self.cursor, stored.last().and_then(|last| last.place)) {
            cursor.advance(place);
        }
        let infos = Vec::from_iter(stored.iter().map(|delivery| delivery.info.clone()));
        self.receiver.accept_all(infos).await.map_err(link_failure)
    }
}
