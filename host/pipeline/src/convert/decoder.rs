//! Runs a plugin that turns bytes into JSON.

use std::convert::Infallible;

use towline_connector::Rejection;
use towline_mapping::Event;
use towline_plugins::{Failed, Transform};

use super::Arrival;
use super::rejections::plugin_fault;

/// The JSON objects that a map's decoder makes of some bytes, one on each line. This blocks.
pub(super) fn decode(
    decoder: &Transform,
    map: &str,
    bytes: &[u8],
    arrival: &Arrival,
) -> Result<Vec<u8>, Rejection> {
    let context = decoder.context(None, &arrival.circumstances(map));
    let mut requests = decoder.batch();
    requests.push(&context, &arrival.ids.series().take().hex(), bytes, &Event::default());
    let mut objects = Vec::new();
    let decoded = decoder.run(requests, |_, reply| {
        for payload in reply {
            objects.extend_from_slice(payload.bytes);
            objects.push(b'\n');
        }
        Ok::<_, Infallible>(())
    });
    match decoded {
        Ok(()) => Ok(objects),
        Err(Failed::Plugin(_, fault)) => Err(plugin_fault(decoder, &fault)),
    }
}
