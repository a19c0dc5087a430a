//! A server's tags and handshake, as a machine.

use std::sync::Arc;
use std::time::Duration;

use opcua::types::{AttributeId, DataValue, NodeId, Variant, WriteValue};
use towline_connector::{Failure, FailureKind, Tag, Trace, async_trait};
use towline_machine::{Levels, Machine, Protocol, Reading, Signal, Watch};

use crate::browse::list_tags;
use crate::connect::Server;
use crate::connection::Connection;
use crate::node_id::TagId;
use crate::settings::Trigger;
use crate::watch::Subscription;

/// The keys of a handshake's tags, in the order in which a machine keeps them.
const HANDSHAKE: [&str; 3] = ["trigger.tag", "trigger.ack", "trigger.error"];
/// The bit of an access level that allows writing.
const MAY_WRITE: u8 = 2;

pub(crate) struct OpcUa {
    pub server: Server,
    pub tags: Vec<TagId>,
    pub trigger: Option<Trigger>,
}

#[async_trait]
impl Protocol for OpcUa {
    fn address(&self) -> String {
        self.server.url.clone()
    }

    async fn connect(&self, trace: &mut Trace) -> Result<Box<dyn Machine>, Failure> {
        let connection = Arc::new(self.server.connect(trace).await?);
        trace.begin("tag");
        let resolve = |id| connection.namespaces.resolve(id);
        let handshake = self
            .trigger
            .iter()
            .flat_map(|trigger| [&trigger.tag, &trigger.ack].into_iter().chain(&trigger.error));
        match (self.tags.iter().map(resolve).collect(), handshake.map(resolve).collect()) {
            (Ok(tags), Ok(handshake)) => {
                Ok(Box::new(OpcUaMachine { connection, tags, handshake, levels: Vec::new() }))
            }
            (Err(failure), _) | (_, Err(failure)) => {
                connection.close().await;
                Err(failure)
            }
        }
    }

    async fn list_tags(&self, under: Option<&str>) -> Result<Vec<Tag>, Failure> {
        let under = under.map(|id| TagId::try_from(id.to_owned())).transpose().map_err(misconfigured)?;
        let connection = self.server.connect(&mut Trace::default()).await?;
        let tags = list_tags(&connection, under.as_ref()).await;
        connection.close().await;
        tags
    }
}

struct OpcUaMachine {
    connection: Arc<Connection>,
    tags: Vec<NodeId>,
    handshake: Vec<NodeId>,
    /// The latest values of the handshake's tags, which show the types that a write must have.
    levels: Vec<Variant>,
}

#[async_trait]
impl Machine for OpcUaMachine {
    async fn read(&mut self) -> Result<Vec<Reading>, Failure> {
        self.connection.readings(&self.tags).await
    }

    async fn levels(&mut self) -> Result<Levels, Failure> {
        let values = self.connection.read(&self.handshake, AttributeId::Value).await?;
        self.levels.clear();
        let mut levels = Vec::new();
        for (key, DataValue { value, status, .. }) in HANDSHAKE.iter().zip(values) {
            if let Some(status) = status.filter(|status| !status.is_good()) {
                return Err(misconfigured(format!("{key} is {}", status.sub_code().name())));
            }
            let value = value.unwrap_or_default();
            levels.push(
                to_level(&value)
                    .ok_or_else(|| misconfigured(format!("{key} is not a whole number or a bit")))?,
            );
            self.levels.push(value);
        }
        if self.levels[0].type_id() != self.levels[1].type_id() {
            return Err(misconfigured(
                "trigger.ack has another type than trigger.tag, so it could not always equal it",
            ));
        }
        Ok(Levels {
            trigger: levels[0],
            ack: levels[1],
            is_bit: matches!(self.levels[0], Variant::Boolean(_)),
        })
    }

    async fn write(&mut self, signal: Signal, level: i64) -> Result<(), Failure> {
        let index = if signal == Signal::Ack { 1 } else { 2 };
        let Some(like) = self.levels.get(index) else { return Ok(()) };
        // Many PLCs refuse a write that has a status or a time.
        let value = DataValue { value: Some(from_level(level, like)), ..DataValue::null() };
        let node_id = self.handshake[index].clone();
        let write =
            [WriteValue { node_id, attribute_id: AttributeId::Value as u32, value, ..WriteValue::default() }];
        match self.connection.call(self.connection.session.write(&write)).await?[..] {
            [status] if status.is_good() => Ok(()),
            [status] => Err(misconfigured(format!(
                "the server refuses to write {}: {}",
                HANDSHAKE[index],
                status.sub_code().name()
            ))),
            _ => {
                Err(Failure::new(FailureKind::LinkDown, "the server does not say whether the write was done"))
            }
        }
    }

    async fn watch(&mut self, interval: Duration) -> Result<Option<Box<dyn Watch>>, Failure> {
        Ok(Some(Box::new(Subscription::create(self.connection.clone(), self.tags.clone(), interval).await?)))
    }

    async fn probe(&mut self, trace: &mut Trace) -> Result<(), Failure> {
        let Some(written) = self.handshake.get(1..) else { return Ok(()) };
        trace.begin("rights");
        let rights = self.connection.read(written, AttributeId::UserAccessLevel).await?;
        for (key, rights) in HANDSHAKE[1..].iter().zip(rights) {
            if matches!(rights.value, Some(Variant::Byte(level)) if level & MAY_WRITE == 0) {
                return Err(misconfigured(format!("the server does not let this user write {key}")));
            }
        }
        trace.pass("nothing forbids writing the handshake's tags");
        Ok(())
    }

    async fn close(&mut self) {
        self.connection.close().await;
    }
}

fn misconfigured(problem: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Misconfigured, problem)
}

fn to_level(value: &Variant) -> Option<i64> {
    Some(match *value {
        Variant::Boolean(bit) => bit.into(),
        Variant::SByte(level) => level.into(),
        Variant::Byte(level) => level.into(),
        Variant::Int16(level) => level.into(),
        Variant::UInt16(level) => level.into(),
        Variant::Int32(level) => level.into(),
        Variant::UInt32(level) => level.into(),
        Variant::Int64(level) => level,
        Variant::UInt64(level) => level.cast_signed(),
        _ => return None,
    })
}

/// A level in the type of another value. It fits, since it is 0, 1, or was read from a tag of that type.
fn from_level(level: i64, like: &Variant) -> Variant {
    match like {
        Variant::Boolean(_) => (level != 0).into(),
        Variant::UInt64(_) => level.cast_unsigned().into(),
        _ => Variant::Int64(level).cast(like.type_id()),
    }
}
