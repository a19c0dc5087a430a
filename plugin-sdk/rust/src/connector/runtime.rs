//! What [`export_connector!`](crate::export_connector) expands to: it answers the node's requests.

use std::sync::Mutex;

use serde::de::DeserializeOwned;

use super::{Destination, Failure, Message, Source};
use crate::Output;
use crate::fields::text;
use crate::runtime::{lock, reply_to, report_panics};
use crate::wire::{Item, Items, kind, outcome, put};

/// An open connector, which answers requests.
type Connection = Box<dyn FnMut(Item, &mut Vec<u8>) -> Result<(), Failure> + Send>;

/// A destination or a source that the library exports.
pub struct Role {
    /// The item that announces it.
    announcement: (u8, &'static [u8]),
    /// The kind of request that opens it.
    opened_by: u8,
    open: fn(Items) -> Result<Connection, Failure>,
}

static CONNECTION: Mutex<Option<Connection>> = Mutex::new(None);

pub const fn destination<D: Destination>() -> Role {
    let open = |mut items: Items| -> Result<Connection, Failure> {
        let mut destination = D::connect(setting("config", items.next())?)?;
        Ok(Box::new(move |request, reply| send(&mut destination, Items(request.data), reply)))
    };
    Role { announcement: (kind::DESTINATION, &[]), opened_by: kind::OPEN_DESTINATION, open }
}

pub const fn source<S: Source>() -> Role {
    let open = |mut items: Items| -> Result<Connection, Failure> {
        let mut source = S::connect(setting("config", items.next())?, setting("position", items.next())?)?;
        Ok(Box::new(move |request, reply| match request.kind {
            kind::ACKNOWLEDGE => source.acknowledge(serde_json::from_slice(request.data)?),
            _ => poll(&mut source, reply),
        }))
    };
    let acknowledges = if S::ACKNOWLEDGES { &[1] } else { &[0] };
    Role { announcement: (kind::SOURCE, acknowledges), opened_by: kind::OPEN_SOURCE, open }
}

pub fn call(roles: &[Role], size: u32) -> *const u8 {
    reply_to(size, |request, reply| {
        if let Err(failure) = answer(roles, request, &mut lock(&CONNECTION), reply) {
            let (name, message) = match failure {
                Failure::Refused(message) => (outcome::REFUSED, message),
                Failure::NotNow(message) => (outcome::NOT_NOW, message),
                Failure::Misconfigured(message) => (outcome::MISCONFIGURED, message),
                Failure::LinkDown(message) => (outcome::LINK_DOWN, message),
                Failure::Other(message) => ("", message),
            };
            put(reply, kind::ERROR, name.as_bytes(), message.as_bytes());
        }
        Ok(())
    })
}

fn answer(
    roles: &[Role],
    request: Item,
    connection: &mut Option<Connection>,
    reply: &mut Vec<u8>,
) -> Result<(), Failure> {
    let role = roles.iter().find(|role| role.opened_by == request.kind);
    match (request.kind, role, connection.as_mut()) {
        (kind::DESCRIBE, ..) => {
            for Role { announcement: (kind, data), .. } in roles {
                put(reply, *kind, b"", data);
            }
        }
        (_, Some(role), _) => {
            report_panics();
            *connection = Some((role.open)(Items(request.data))?);
        }
        (kind::SEND | kind::POLL | kind::ACKNOWLEDGE, _, Some(open)) => open(request, reply)?,
        (kind::CLOSE, ..) => *connection = None,
        _ => return Err(Failure::Other("the node sent an unexpected request".into())),
    }
    Ok(())
}

fn setting<T: DeserializeOwned>(name: &str, item: Option<Item>) -> Result<T, Failure> {
    serde_json::from_slice(item.unwrap_or_default().data)
        .map_err(|error| Failure::Misconfigured(format!("its {name} does not fit: {error}")))
}

fn send(destination: &mut impl Destination, items: Items, reply: &mut Vec<u8>) -> Result<(), Failure> {
    let mut messages = Vec::new();
    let mut headers = Vec::new();
    for item in items {
        if item.kind == kind::HEADER {
            headers.push((text(item.name), text(item.data)));
        } else {
            let headers = std::mem::take(&mut headers);
            messages.push(Message { headers, ..Message::new(text(item.name), item.data) });
        }
    }
    destination.send(&messages).inspect_err(|_| {
        let flags = Vec::from_iter(messages.iter().map(|message| u8::from(message.is_confirmed.get())));
        put(reply, kind::CONFIRMED, b"", &flags);
    })
}

fn poll(source: &mut impl Source, reply: &mut Vec<u8>) -> Result<(), Failure> {
    let (events, position) = source.poll()?;
    for event in events {
        event.write(reply).map_err(Failure::Other)?;
    }
    put(reply, kind::POSITION, b"", &serde_json::to_vec(&position)?);
    Ok(())
}
