//! Answers a request on its ReplyToQ, in the unit of work that got it.

use libmqm_sys as mq;
use serde_json::json;
use towline_connector::{Accepted, Failure, Gap, SourceContext};

use crate::call::{Descriptor, MqMessage, NO_ID, Object};
use crate::client::Client;
use crate::headers::{STRING_FORMAT, UTF_8};
use crate::reasons;

/// A reply's text: an event's outputs, a list of them for several events, or else what the node did with the request.
pub(crate) fn body(answer: Result<&Accepted, &str>) -> Vec<u8> {
    let json = match answer {
        Ok(Accepted { outputs, .. }) if outputs.len() == 1 => serde_json::to_vec(&outputs[0]),
        Ok(Accepted { outputs, .. }) if outputs.len() > 1 => serde_json::to_vec(outputs),
        Ok(accepted) => serde_json::to_vec(accepted),
        Err(error) => serde_json::to_vec(&json!({"error": error})),
    };
    json.unwrap_or_default()
}

/// The reply's descriptor, by IBM's conventions for the request's report options.
fn descriptor(request: &Descriptor) -> Descriptor {
    let asks = |option| request.report & option != 0;
    let keeps_expiry = asks(mq::MQRO_PASS_DISCARD_AND_EXPIRY);
    Descriptor {
        message_type: mq::MQMT_REPLY,
        message_id: if asks(mq::MQRO_PASS_MSG_ID) { request.message_id } else { NO_ID },
        correlation_id: if asks(mq::MQRO_PASS_CORREL_ID) {
            request.correlation_id
        } else {
            request.message_id
        },
        report: if keeps_expiry { request.report & mq::MQRO_DISCARD_MSG } else { mq::MQRO_NONE },
        expiry: if keeps_expiry { request.expiry } else { mq::MQEI_UNLIMITED },
        priority: request.priority,
        persistence: request.persistence,
        format: STRING_FORMAT.into(),
        ccsid: UTF_8,
        ..Descriptor::default()
    }
}

/// Puts the reply. The request has been carried out, so a reply that cannot be put is reported and holds nothing up.
pub(crate) async fn put(
    client: &mut Client,
    request: &Descriptor,
    body: Vec<u8>,
    context: &SourceContext,
) -> Result<(), Failure> {
    let queue =
        Object::Queue { name: request.reply_to_queue.clone(), manager: request.reply_to_manager.clone() };
    let mut reply = MqMessage { descriptor: descriptor(request), body };
    let mut put = client.put_one(&queue, reply.clone()).await?;
    // A requester's temporary queue takes no persistent message.
    if put == Err(mq::MQRC_PERSISTENT_NOT_ALLOWED) {
        reply.descriptor.persistence = mq::MQPER_NOT_PERSISTENT;
        put = client.put_one(&queue, reply).await?;
    }
    let Err(reason) = put else { return Ok(()) };
    let detail = format!(
        "a request was carried out, but its reply is lost: {}",
        reasons::failure(&queue.to_string(), reason)
    );
    context.record_gap(Gap { messages: Some(1), detail: &detail, position: None }).await
}
