//! What `validate` does on a queue manager, once it is connected.

use libmqm_sys as mq;
use towline_connector::{Failure, FailureKind, IdSource, Trace};

use crate::attributes::own_id;
use crate::call::{Call, Descriptor, MqMessage, PUT_OPTIONS};
use crate::client::Client;
use crate::names::{MAX_NAME_LENGTH, checked_name};
use crate::{headers, reasons};

/// Checks that a listener could read its queue. It never opens one for input that a running listener has to itself.
pub(crate) async fn check_input(
    client: &mut Client,
    queue: &str,
    is_exclusive: bool,
    trace: &mut Trace,
) -> Result<(), Failure> {
    trace.begin("source");
    if !is_exclusive {
        client.open(queue, mq::MQOO_INPUT_SHARED).await?;
        trace.pass(format!("{queue} is open for input"));
        return Ok(());
    }
    let open = Call::Open { name: queue.into(), options: mq::MQOO_INQUIRE | mq::MQOO_FAIL_IF_QUIESCING };
    match client.run(vec![open]).await?.failure {
        // The listener needs no authority to inquire.
        None | Some(mq::MQRC_NOT_AUTHORIZED) => {
            trace.pass(format!(
                "{queue} exists; with `exclusive`, only the listener itself opens it for input"
            ));
            Ok(())
        }
        Some(reason) => Err(reasons::failure(&format!("MQOPEN {queue}"), reason)),
    }
}

/// Checks that a transport's queue takes puts, and reports its depth.
pub(crate) async fn inquire(
    client: &mut Client,
    queue: &str,
    state_queue: Option<&str>,
    trace: &mut Trace,
) -> Result<(), Failure> {
    trace.begin("inquire");
    if let Some(name) = state_queue {
        // It is opened only for output, since a running transport has it for exclusive input.
        client.open(name, mq::MQOO_OUTPUT).await?;
    }
    let selectors =
        [mq::MQIA_INHIBIT_PUT, mq::MQIA_CURRENT_Q_DEPTH, mq::MQIA_MAX_Q_DEPTH, mq::MQIA_MAX_MSG_LENGTH];
    let inquired = client.inquire(queue, &selectors).await;
    match inquired.as_ref().map(|(numbers, _)| &numbers[..]) {
        Ok([mq::MQQA_PUT_INHIBITED, ..]) => return Err(reasons::failure(queue, mq::MQRC_PUT_INHIBITED)),
        Ok([_, depth @ (0..), max_depth, max_length]) => {
            trace.pass(format!("{depth} of {max_depth} messages, of up to {max_length} bytes"))
        }
        Ok(_) => trace.pass("it is an alias or a remote queue, which has no depth of its own"),
        // Delivery needs no authority to inquire.
        Err(failure) => trace.pass(format!("not possible, and not needed: {}", failure.message)),
    }
    Ok(())
}

/// Puts, backs out, commits and gets a message of its own, and touches no other.
pub(crate) async fn round_trip(client: &mut Client, name: &str, trace: &mut Trace) -> Result<(), Failure> {
    let wrong = |what: &dyn std::fmt::Display| Failure::new(FailureKind::Misconfigured, what);
    trace.begin("put");
    checked_name(name, MAX_NAME_LENGTH).map_err(|problem| wrong(&problem))?;
    let queue = client.open(name, mq::MQOO_OUTPUT | mq::MQOO_INPUT_SHARED).await?;
    let id = own_id(IdSource::new().map_err(|error| wrong(&error))?.series().take().0);
    let descriptor = Descriptor {
        message_id: id,
        correlation_id: id,
        format: headers::STRING_FORMAT.into(),
        ccsid: headers::UTF_8,
        ..Descriptor::default()
    };
    // If we are cut off, the message expires after ten minutes.
    let sent = MqMessage {
        descriptor: Descriptor { expiry: 6000, ..descriptor },
        body: "Towline round trip: Grüße €".into(),
    };
    let put = || Call::Put { queue, options: PUT_OPTIONS | mq::MQPMO_ASYNC_RESPONSE, message: sent.clone() };
    let get = || Call::Get { queue, options: 0, wait_ms: 0, correlation_id: Some(id), needed: false };
    client.call("MQPUT", put()).await?;
    client.call("MQPUT", Call::CheckPuts).await?;
    trace.pass(format!("a message is on {name}, under syncpoint"));

    trace.begin("back out");
    client.try_back_out().await?;
    if client.get(get()).await?.is_some() {
        return Err(wrong(&"the message is there although it was backed out"));
    }
    trace.pass("it is gone");

    trace.begin("commit");
    client.call("MQPUT", put()).await?;
    client.commit().await?;
    trace.pass("it was put again, and committed");

    trace.begin("get");
    let got = client
        .get(get())
        .await?
        .ok_or_else(|| wrong(&"the message is not there; does something else read this queue?"))?;
    client.commit().await?;
    trace.pass("it was read, and has left the queue");

    trace.begin("compare");
    let essence = |MqMessage { descriptor: md, body }: &MqMessage| {
        (md.message_id, md.format.clone(), md.ccsid, md.persistence, body.clone())
    };
    if essence(&got) != essence(&sent) {
        return Err(wrong(&"its id, format, CCSID, persistence or data came back changed"));
    }
    trace.pass("its id, format, CCSID, persistence and data are unchanged");
    Ok(())
}
