//! The queue or topic that a listener reads, and the links from it.

use std::sync::Arc;

use fe2o3_amqp::Receiver;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging::{DistributionMode, Source, TerminusDurability, TerminusExpiryPolicy};
use fe2o3_amqp::types::primitives::Value;
use serde_amqp::described::Described;
use towline_connector::Failure;

use crate::connection::{Connection, QUEUE_CAPABILITY, TOPIC_CAPABILITY};
use crate::errors::link_failure;
use crate::stream::OFFSET_FILTER;

#[derive(Clone)]
pub(crate) struct Origin {
    pub address: Arc<str>,
    /// The name of the durable subscription, if the address is a topic.
    pub subscription: Option<String>,
}

impl Origin {
    /// Attaches the listener's own link, which has no credit yet.
    pub async fn attach(
        &self,
        connection: &mut Connection,
        offset_filter: Option<Described<Value>>,
    ) -> Result<Receiver, Failure> {
        let mut source = self.source(offset_filter);
        if self.subscription.is_some() {
            source.durable = TerminusDurability::UnsettledState;
            source.expiry_policy = TerminusExpiryPolicy::Never;
            source.distribution_mode = Some(DistributionMode::Copy);
        }
        attach(connection, self.subscription.as_deref().unwrap_or("towline"), source).await
    }

    /// Attaches a link that leaves nothing behind, and has no credit yet.
    pub async fn attach_briefly(
        &self,
        connection: &mut Connection,
        offset_filter: Option<Described<Value>>,
    ) -> Result<Receiver, Failure> {
        attach(connection, "towline-probe", self.source(offset_filter)).await
    }

    fn source(&self, offset_filter: Option<Described<Value>>) -> Source {
        let capability = if self.subscription.is_some() { TOPIC_CAPABILITY } else { QUEUE_CAPABILITY };
        let mut source = Source::builder().address(&*self.address).capabilities(vec![capability.into()]);
        if let Some(filter) = offset_filter {
            source = source.add_to_filter(OFFSET_FILTER, filter);
        }
        source.build()
    }
}

async fn attach(connection: &mut Connection, name: &str, source: Source) -> Result<Receiver, Failure> {
    let builder = Receiver::builder()
        .name(name)
        .source(source)
        // A queue that is no stream need not take up the filter.
        .verify_incoming_source(false)
        .sender_settle_mode(SenderSettleMode::Unsettled)
        .auto_accept(false)
        .credit_mode(CreditMode::Manual);
    builder.attach(&mut connection.session).await.map_err(link_failure)
}
