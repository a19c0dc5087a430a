//! From OPC UA's values to JSON.

use std::sync::Arc;

use jiff::Timestamp;
use opcua::client::Session;
use opcua::sync::RwLock;
use opcua::types::custom::{DataTypeTree, DynamicStructure, DynamicTypeLoader};
use opcua::types::{
    ContextOwned, DataValue, DateTime, ExpandedMessageInfo, ExtensionObject, StructureType, TypeLoader,
    Variant,
};
use serde_json::Value;
use towline_machine::{Reading, float32, float64};

/// OPC UA counts tenths of a microsecond from 1601.
const TICKS_TO_1970: i64 = 116_444_736_000_000_000;

/// A server's definitions of its structures.
pub(crate) struct Structures {
    types: Arc<DataTypeTree>,
    loader: Arc<DynamicTypeLoader>,
    context: Arc<RwLock<ContextOwned>>,
}

/// What it takes to read a session's values.
#[derive(Clone, Copy)]
pub(crate) struct Decoding<'a> {
    structures: Option<&'a Structures>,
    /// The ticks by which the server's clock is ahead. The library needs that to renew its keys in time, but also takes
    /// it from each time in a value, so it is added again here.
    skew: i64,
}

impl<'a> Decoding<'a> {
    pub fn new(session: &Session, structures: Option<&'a Structures>) -> Self {
        let skew = session.context().read().options().client_offset;
        Self { structures, skew: skew.num_seconds() * 10_000_000 + i64::from(skew.subsec_nanos() / 100) }
    }
}

impl Structures {
    /// Has the session decode these types from now on.
    pub fn install(types: DataTypeTree, session: &Session) -> Self {
        let types = Arc::new(types);
        let loader = Arc::new(DynamicTypeLoader::new(types.clone()));
        session.add_type_loader(loader.clone());
        Self { types, loader, context: session.context() }
    }

    fn to_json(&self, object: &ExtensionObject, decoding: Decoding) -> Option<Value> {
        if let Some(structure) = object.inner_as() {
            return self.fields(structure, decoding);
        }
        let Some(body) = &object.body else { return Some(Value::Null) };
        // It came before the definitions did, or is one of the standard's own types, whose fields have no names at run time.
        let decoded = {
            let context = self.context.read();
            let mut bytes = Vec::new();
            body.encode_binary(&mut bytes, &context.context()).ok()?;
            let id = object.binary_type_id().node_id;
            self.loader.load_from_binary(&id, &mut &bytes[..], &context.context(), Some(bytes.len()))?.ok()?
        };
        self.fields(ExtensionObject { body: Some(decoded) }.inner_as()?, decoding)
    }

    fn fields(&self, structure: &DynamicStructure, decoding: Decoding) -> Option<Value> {
        let definition = self.types.get_struct_type(&structure.full_data_type_id().node_id)?;
        let mut values = structure.values().iter().map(|value| to_json(value, decoding));
        if definition.structure_type == StructureType::Union {
            return values.next().unwrap_or(Some(Value::Null));
        }
        definition
            .fields
            .iter()
            .zip(values)
            .map(|(field, value)| Some((field.name.as_str(), value?)))
            .collect()
    }
}

pub(crate) fn has_structure(value: &Variant) -> bool {
    match value {
        Variant::ExtensionObject(_) => true,
        Variant::Variant(inner) => has_structure(inner),
        Variant::Array(array) => array.values.iter().any(has_structure),
        _ => false,
    }
}

pub(crate) fn to_reading(read: &DataValue, decoding: Decoding) -> Reading {
    let status = read.status.unwrap_or_default();
    let source_time = read.source_timestamp.and_then(|time| to_time(time.ticks()));
    // A vendor's own code has no name here, so only its severity is shown.
    let quality = match status.sub_code().name() {
        name if status.is_bad() && !name.starts_with("Bad") => "Bad",
        name if status.is_uncertain() && !name.starts_with("Uncertain") => "Uncertain",
        name => name,
    };
    match read.value.as_ref().filter(|_| !status.is_bad()).map(|value| to_json(value, decoding)) {
        Some(None) => Reading { source_time, ..Reading::bad("BadDataTypeIdUnknown") },
        value => Reading { value: value.flatten().unwrap_or_default(), quality, source_time },
    }
}

/// The standard's first and last times stand for none.
fn to_time(ticks: i64) -> Option<Timestamp> {
    let ticks = Some(ticks).filter(|ticks| (1..DateTime::endtimes_ticks()).contains(ticks))?;
    Timestamp::from_nanosecond(i128::from(ticks - TICKS_TO_1970) * 100).ok()
}

/// Gives `None` for a structure that the server does not define.
fn to_json(value: &Variant, decoding: Decoding) -> Option<Value> {
    Some(match value {
        Variant::Empty | Variant::DiagnosticInfo(_) => Value::Null,
        Variant::Boolean(bit) => (*bit).into(),
        Variant::SByte(number) => (*number).into(),
        Variant::Byte(number) => (*number).into(),
        Variant::Int16(number) => (*number).into(),
        Variant::UInt16(number) => (*number).into(),
        Variant::Int32(number) => (*number).into(),
        Variant::UInt32(number) => (*number).into(),
        Variant::Int64(number) => (*number).into(),
        Variant::UInt64(number) => (*number).into(),
        Variant::Float(number) => float32(*number),
        Variant::Double(number) => float64(*number),
        Variant::String(text) => text.value().as_deref().into(),
        Variant::LocalizedText(text) => text.text.value().as_deref().into(),
        Variant::QualifiedName(name) => name.name.value().as_deref().into(),
        Variant::XmlElement(xml) => xml.to_string().into(),
        Variant::DateTime(time) => {
            to_time(time.ticks().saturating_add(decoding.skew)).map(|time| time.to_string()).into()
        }
        Variant::Guid(id) => id.to_string().into(),
        Variant::NodeId(id) => id.to_string().into(),
        Variant::ExpandedNodeId(id) => id.to_string().into(),
        Variant::StatusCode(status) => status.sub_code().name().into(),
        Variant::ByteString(bytes) => bytes.value.as_ref().map(|_| bytes.as_base64()).into(),
        Variant::Variant(inner) => to_json(inner, decoding)?,
        Variant::DataValue(inner) => to_reading(inner, decoding).value,
        Variant::ExtensionObject(object) => decoding.structures?.to_json(object, decoding)?,
        Variant::Array(array) => {
            array.values.iter().map(|item| to_json(item, decoding)).collect::<Option<_>>()?
        }
    })
}
