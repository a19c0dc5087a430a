//! The lines of `status` for the two ends of a channel.

use std::io::{self, Write};
use std::time::Duration;

use towline_connector::channel::{Terms, Traffic};
use towline_delivery::TransportStatus;
use towline_queue_manager::ReceiverStatus;
use towline_settings::{Period, Size};

use crate::output::{count, word};

pub fn print_sender(out: &mut dyn Write, status: &TransportStatus) -> io::Result<()> {
    let Some(channel) = &status.channel else { return Ok(()) };
    let unit = |unit: &Option<String>| unit.clone().unwrap_or("none".into());
    let speed = word(channel.non_persistent_speed);
    writeln!(out, "  channel     {} to {}, non-persistent speed {speed}", channel.name, channel.manager)?;
    writeln!(
        out,
        "  sequence    current {}, last {}, wrap {}",
        channel.current_sequence, channel.last_sequence, channel.sequence_wrap
    )?;
    writeln!(
        out,
        "  batch       current {} with {}, last {}",
        unit(&channel.current_unit_of_work),
        count(channel.messages_in_current_batch, "message"),
        unit(&channel.last_unit_of_work)
    )?;
    for batch in &channel.saved_batches {
        let messages = count(batch.messages, "message");
        writeln!(
            out,
            "  saved batch {}: {messages} up to sequence {}, sent to {}",
            batch.unit_of_work, batch.last_sequence, batch.address
        )?;
    }
    let Some(link) = &channel.link else { return Ok(()) };
    print_link(out, link.terms, link.traffic)
}

pub fn print_receiver(out: &mut dyn Write, receiver: &ReceiverStatus) -> io::Result<()> {
    let state =
        receiver.address.as_ref().map_or("inactive".into(), |address| format!("running, with {address}"));
    writeln!(out, "\nchannel {} from {}: {state}", receiver.channel, receiver.sender)?;
    if let Some((unit, time)) = receiver.last_unit_of_work.as_ref().zip(receiver.last_received_at) {
        writeln!(out, "  last batch  {unit}, up to sequence {}, at {time:.0}", receiver.last_sequence)?;
    }
    let Some((terms, traffic)) = receiver.terms.zip(receiver.traffic) else { return Ok(()) };
    let ReceiverStatus { batches_received, messages_received, dead_lettered, .. } = receiver;
    writeln!(
        out,
        "  received    batches {batches_received}, messages {messages_received}, dead-lettered {dead_lettered}"
    )?;
    print_link(out, terms, traffic)
}

fn print_link(out: &mut dyn Write, terms: Terms, traffic: Traffic) -> io::Result<()> {
    let heartbeat = Period(Duration::from_millis(terms.heartbeat_ms));
    let length = Size::<1>(terms.max_message_length);
    writeln!(
        out,
        "  agreed      batch size {}, heartbeat {heartbeat}, message length {length}",
        terms.batch_size
    )?;
    let Traffic { buffers_sent, buffers_received, bytes_sent, bytes_received } = traffic;
    writeln!(
        out,
        "  buffers     {buffers_sent} sent ({bytes_sent} bytes), {buffers_received} received ({bytes_received} bytes)"
    )
}
