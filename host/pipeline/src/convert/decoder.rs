//! Runs a plugin that turns bytes into JSON.

use towline_connector::Rejection;
use towline_mapping::Event;
use towline_plugins::{EventContext, Failed, Reply, Transform};

use super::Arrival;
use super::rejections::plugin_fault;

/// The JSON objects that a map's decoder makes of some bytes, one on each line. This blocks.
pub(super) fn decode_one(
    decoder: &Transform,
    map: &str,
    bytes: &[u8],
    arrival: &Arrival,
) -> Result<Vec<u8>, Rejection> {
    let mut decoded = Vec::new();
    decode_each(decoder, map, [(bytes, *arrival)], |objects| {
        decoded = objects;
        Ok(())
    })?;
    Ok(decoded)
}

/// Like [`decode_one`], for several inputs, which go to the decoder in batches. `take` gets each one's objects in order.
pub(super) fn decode_each<'a>(
    decoder: &Transform,
    map: &str,
    inputs: impl IntoIterator<Item = (&'a [u8], Arrival<'a>)>,
    mut take: impl FnMut(Vec<u8>) -> Result<(), Rejection>,
) -> Result<(), Rejection> {
    let mut inputs = inputs.into_iter().peekable();
    let mut last: Option<EventContext> = None;
    while inputs.peek().is_some() {
        let mut requests = decoder.batch();
        while let Some((bytes, arrival)) = inputs.next_if(|_| !requests.is_full()) {
            let circumstances = arrival.circumstances(map, decoder);
            let context = last
                .map_or_else(|| decoder.context(None, &circumstances), |last| last.for_next(&circumstances));
            requests.push(&context, &arrival.ids.series().take().hex(), bytes, &Event::default());
            last = Some(context);
        }
        decoder.run(requests, |_, reply| take(lines_of(reply))).map_err(|failed| match failed {
            Failed::Plugin(_, fault) => plugin_fault(decoder, &fault),
            Failed::Caller(_, rejection) => rejection,
        })?;
    }
    Ok(())
}

fn lines_of(reply: Reply) -> Vec<u8> {
    let mut objects = Vec::new();
    for payload in reply {
        objects.extend_from_slice(payload.bytes);
        objects.push(b'\n');
    }
    objects
}
