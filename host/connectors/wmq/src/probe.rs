//! What `validate` does on a queue manager, once it is connected.

use libmqm_sys as mq;
use towline_connector::{Failure, FailureKind, IdSource, Trace};

use crate::attributes::own_id;
use crate::backout::Backout;
use crate::call::{Call, Descriptor, MqMessage, Object, Opened, PUT_OPTIONS};
use crate::client::Client;
use crate::names::{MAX_NAME_LENGTH, checked_name};
use crate::state::check_apart;
use crate::{headers, reasons};

/// Opens a queue as a reader would, but shared. A running reader that has it to itself shows that it can be opened.
async fn open_for_input(
    client: &mut Client,
    queue: &Object,
    options: i32,
) -> Result<Option<Opened>, Failure> {
    match client.try_open(queue, mq::MQOO_INPUT_SHARED | options).await? {
        Ok(opened) => Ok(Some(opened)),
        Err(mq::MQRC_OBJECT_IN_USE) => Ok(None),
        Err(reason) => Err(reasons::failure(&format!("MQOPEN {queue}"), reason)),
    }
}

/// Checks that a listener could read its queue or topic, and says what would become of a bad message.
pub(crate) async fn check_input(
    client: &mut Client,
    object: &Object,
    is_exclusive: bool,
    trace: &mut Trace,
) -> Result<(), Failure> {
    trace.begin("source");
    if let Object::Topic(topic) = object {
        // A subscription that is not durable ends with the connection.
        let subscribe =
            Call::Subscribe { topic: topic.clone(), name: String::new(), options: mq::MQSO_CREATE };
        client.call(&format!("MQSUB {topic}"), subscribe).await?;
        trace.pass(format!("the user may subscribe to {topic}"));
        return Ok(());
    }
    match open_for_input(client, object, 0).await? {
        Some(opened) => {
            let backout = Backout::inquire(client, &opened).await?;
            trace.pass(format!("{object} is open for input; {backout}"));
        }
        None if is_exclusive => {
            trace.pass(format!("the user may get from {object}, which a reader has to itself"))
        }
        None => return Err(reasons::failure(&format!("MQOPEN {object}"), mq::MQRC_OBJECT_IN_USE)),
    }
    Ok(())
}

/// Opens a transport's state queue and reply queue, with the rights that delivery needs.
pub(crate) async fn check_others(
    client: &mut Client,
    data: &Opened,
    state_queue: Option<&str>,
    reply_queue: Option<&str>,
    trace: &mut Trace,
) -> Result<(), Failure> {
    if let Some(name) = state_queue {
        trace.begin("state queue");
        if let Some(opened) = open_for_input(client, &Object::queue(name), mq::MQOO_OUTPUT).await? {
            check_apart(name, &opened, data)?;
        }
        let inquired = client.inquire(&Object::queue(name), &[mq::MQIA_INHIBIT_PUT]).await?;
        if inquired.is_some_and(|(numbers, _)| numbers == [mq::MQQA_PUT_INHIBITED]) {
            return Err(reasons::failure(name, mq::MQRC_PUT_INHIBITED));
        }
        trace.pass(format!("the user may put and get on {name}"));
    }
    if let Some(name) = reply_queue {
        trace.begin("reply queue");
        check_apart(name, &client.open(&Object::queue(name), mq::MQOO_INPUT_SHARED).await?, data)?;
        trace.pass(format!("{name} is open for input"));
    }
    Ok(())
}

/// Checks that a transport's queue takes puts, and reports its depth.
pub(crate) async fn inquire(client: &mut Client, queue: &Object, trace: &mut Trace) -> Result<(), Failure> {
    if let Object::Topic(_) = queue {
        return Ok(());
    }
    trace.begin("inquire");
    let selectors =
        [mq::MQIA_INHIBIT_PUT, mq::MQIA_CURRENT_Q_DEPTH, mq::MQIA_MAX_Q_DEPTH, mq::MQIA_MAX_MSG_LENGTH];
    let inquired = client.inquire(queue, &selectors).await?;
    match inquired.as_ref().map(|(numbers, _)| &numbers[..]) {
        Some([mq::MQQA_PUT_INHIBITED, ..]) => {
            return Err(reasons::failure(&queue.to_string(), mq::MQRC_PUT_INHIBITED));
        }
        Some([_, depth @ (0..), max_depth, max_length]) => {
            trace.pass(format!("{depth} of {max_depth} messages, of up to {max_length} bytes"))
        }
        Some(_) => trace.pass("it is an alias or a remote queue, which has no depth of its own"),
        None => trace.pass("not possible for this user or this queue, and not needed"),
    }
    Ok(())
}

/// Puts, backs out, commits and gets a message of its own, and touches no other.
pub(crate) async fn round_trip(client: &mut Client, name: &str, trace: &mut Trace) -> Result<(), Failure> {
    let wrong = |what: &dyn std::fmt::Display| Failure::new(FailureKind::Misconfigured, what);
    trace.begin("put");
    checked_name(name, MAX_NAME_LENGTH).map_err(|problem| wrong(&problem))?;
    let queue = client.open(&Object::queue(name), mq::MQOO_OUTPUT | mq::MQOO_INPUT_SHARED).await?.handle;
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
