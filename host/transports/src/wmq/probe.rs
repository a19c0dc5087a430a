//! What `validate` does on a queue manager, once it is connected.

use libmqm_sys as mq;
use towline_store::IdSource;

use super::call::{Call, Descriptor, MqMessage};
use super::client::Client;
use super::connection::check_name;
use super::destination::PUT_OPTIONS;
use super::message::own_id;
use super::{headers, reasons};
use crate::stages::Stages;
use crate::{Failure, FailureKind};

pub(super) async fn inquire(
    client: &mut Client,
    queue: &str,
    state_queue: Option<&str>,
    stages: &mut Stages,
) -> Result<(), Failure> {
    stages.begin("inquire");
    if let Some(name) = state_queue {
        // A running transport has it for input, to itself.
        client.open(name, mq::MQOO_OUTPUT).await?;
    }
    let selectors =
        [mq::MQIA_INHIBIT_PUT, mq::MQIA_CURRENT_Q_DEPTH, mq::MQIA_MAX_Q_DEPTH, mq::MQIA_MAX_MSG_LENGTH];
    let inquired = client.inquire(queue, &selectors).await;
    match inquired.as_ref().map(|(numbers, _)| &numbers[..]) {
        Ok([mq::MQQA_PUT_INHIBITED, ..]) => return Err(reasons::failure(queue, mq::MQRC_PUT_INHIBITED)),
        Ok([_, depth @ (0..), max_depth, max_length]) => {
            stages.pass(format!("{depth} of {max_depth} messages, of up to {max_length} bytes"))
        }
        Ok(_) => stages.pass("it is an alias or a remote queue, which has no depth of its own"),
        // Delivery needs no authority to inquire.
        Err(failure) => stages.pass(format!("not possible, and not needed: {}", failure.message)),
    }
    Ok(())
}

/// Puts, backs out, commits and gets a message of its own, and touches no other.
pub(super) async fn round_trip(client: &mut Client, name: &str, stages: &mut Stages) -> Result<(), Failure> {
    let wrong = |what: &dyn std::fmt::Display| Failure::new(FailureKind::Misconfigured, what);
    stages.begin("put");
    check_name(name, 48).map_err(|problem| wrong(&problem))?;
    let queue = client.open(name, mq::MQOO_OUTPUT | mq::MQOO_INPUT_SHARED).await?;
    let id = own_id(IdSource::new().map_err(|error| wrong(&error))?.series().take().0);
    let descriptor = Descriptor {
        message_id: id,
        correlation_id: id,
        format: headers::STRING_FORMAT.into(),
        ccsid: headers::UTF_8,
        ..Descriptor::default()
    };
    // If we are cut off, it tidies itself away after ten minutes.
    let sent = MqMessage {
        descriptor: Descriptor { expiry: 6000, ..descriptor },
        body: "Towline round trip: Grüße €".into(),
    };
    let put = || Call::Put { queue, options: PUT_OPTIONS | mq::MQPMO_ASYNC_RESPONSE, message: sent.clone() };
    let get = || Call::Get { queue, options: 0, wait_ms: 0, correlation_id: Some(id), needed: false };
    client.call("MQPUT", put()).await?;
    client.call("MQPUT", Call::CheckPuts).await?;
    stages.pass(format!("a message is on {name}, under syncpoint"));

    stages.begin("back out");
    client.try_back_out().await?;
    if client.get(get()).await?.is_some() {
        return Err(wrong(&"the message is there although it was backed out"));
    }
    stages.pass("it is gone");

    stages.begin("commit");
    client.call("MQPUT", put()).await?;
    client.commit().await?;
    stages.pass("it was put again, and committed");

    stages.begin("get");
    let got = client
        .get(get())
        .await?
        .ok_or_else(|| wrong(&"the message is not there; does something else read this queue?"))?;
    client.commit().await?;
    stages.pass("it was read, and has left the queue");

    stages.begin("compare");
    let essence = |MqMessage { descriptor: md, body }: &MqMessage| {
        (md.message_id, md.format.clone(), md.ccsid, md.persistence, body.clone())
    };
    if essence(&got) != essence(&sent) {
        return Err(wrong(&"its id, format, CCSID, persistence or data came back changed"));
    }
    stages.pass("its id, format, CCSID, persistence and data are unchanged");
    Ok(())
}
