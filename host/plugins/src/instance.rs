//! One running copy of a plugin, of any kind.

use std::ops::ControlFlow;
use std::path::PathBuf;

use jiff::Timestamp;
use towline_plugin::wire::CONTRACT;

use crate::settings::Limits;
use crate::{Fault, Isolation, Log, Reply};

/// The names that a plugin must export.
pub(crate) const CONTRACT_EXPORT: &str = "towline_contract";
pub(crate) const INPUT_EXPORT: &str = "towline_input";
pub(crate) const CALL_EXPORT: &str = "towline_call";

/// How a transform's instances run.
#[derive(Clone)]
pub(crate) struct Options {
    pub limits: Limits,
    pub isolation: Isolation,
    pub python: Option<PathBuf>,
    /// For a test case: the time that the clock shows. Random numbers are then always the same too.
    pub fixed_time: Option<Timestamp>,
    pub log: Log,
}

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

/// Makes one call, whose reply matters only if it is an error.
pub(crate) fn call_once(instance: &mut dyn Instance, request: &[u8], log: &Log) -> Result<(), Fault> {
    let mut answer = Ok(());
    instance.call_all(request, &mut |reply| {
        answer = Reply::check(reply, log).map(drop);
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
