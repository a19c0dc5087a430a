//! One running copy of a plugin, of either kind.

use std::ops::ControlFlow;

use towline_plugin::wire::CONTRACT;

use crate::log::Log;
use crate::{Fault, Reply};

/// The names that a plugin must export.
pub(crate) const CONTRACT_EXPORT: &str = "towline_contract";
pub(crate) const INPUT_EXPORT: &str = "towline_input";
pub(crate) const CALL_EXPORT: &str = "towline_call";

pub(crate) type OnReply<'a> = &'a mut dyn FnMut(&[u8]) -> ControlFlow<()>;

pub(crate) trait Instance: Send {
    /// Makes each call in `requests`, and hands over each reply in turn, until `on_reply` breaks.
    fn call_all(&mut self, requests: &[u8], on_reply: OnReply) -> Result<(), Fault>;

    /// Whether it can take another call. If not, it is replaced.
    fn is_usable(&self) -> bool;

    /// Whether it runs in this process. A fault then belongs to the first request that has had no reply.
    fn is_local(&self) -> bool {
        true
    }
}

/// Makes one call, and gives its payloads as text.
pub(crate) fn call_once(
    instance: &mut dyn Instance,
    request: &[u8],
    log: &Log,
) -> Result<Vec<String>, Fault> {
    let mut answer = Ok(Vec::new());
    instance.call_all(request, &mut |reply| {
        let texts =
            |reply: Reply| reply.map(|payload| String::from_utf8_lossy(payload.bytes).into_owned()).collect();
        answer = Reply::check(reply, log).map(texts);
        ControlFlow::Continue(())
    })?;
    answer
}

pub(crate) fn check_contract(version: u32) -> Result<(), Fault> {
    if version == CONTRACT {
        return Ok(());
    }
    Err(Fault::contract(format!(
        "it is built for contract version {version}, and this program speaks version {CONTRACT}"
    )))
}

pub(crate) fn missing_export(name: &str) -> Fault {
    Fault::contract(format!(
        "it does not export `{name}` as the contract defines it, so it is not a Towline plugin"
    ))
}

/// How much to ask for when the plugin's input buffer is too small, so that asking stays rare.
pub(crate) fn input_size_for(request: &[u8]) -> usize {
    (request.len() + request.len() / 4).max(4096)
}
