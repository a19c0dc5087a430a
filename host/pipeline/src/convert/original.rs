//! Describes some input for the mapping log, and reads it again from that description.

use std::io::Read;

use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{IdSource, MessageId, Metadata, Record, Rejection};
use towline_mapping::{Events, InputFormat};
use towline_mapping_log::Original;

use super::body::reader_of;
use super::pieces::for_each_piece;
use super::{Arrival, Converter};

/// The description of a record in which `converter` has found so many events. `format` is what the listener insists on.
pub(crate) fn original_of(
    converter: &Converter,
    id: MessageId,
    record: &Record,
    format: Option<InputFormat>,
    events: u64,
) -> Original {
    Original {
        id,
        map: converter.name.clone(),
        size: record.body.len() as u64,
        events,
        format: format.map(|format| format.name().into()),
        content_type: record
            .headers
            .iter()
            .find(|(name, _)| name == CONTENT_TYPE)
            .map(|(_, value)| value.clone()),
        members: record.metadata.members().cloned(),
        file: None,
    }
}

impl Converter {
    /// Gives `take` each event of an original, in JSON as the mapping log would show it today.
    pub fn read_original(
        &self,
        original: &Original,
        mut body: impl Read + Send,
        mut take: impl FnMut(&[u8]) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let format = original.format.as_deref().and_then(|name| name.parse().ok());
        let members = original.members.clone().unwrap_or_default();
        let facts = original.file.clone().unwrap_or_else(|| members.clone());
        let metadata = self.metadata_paths.select(&Metadata::from(facts).with_members(members));
        if let Some(format) = format.filter(|_| original.file.is_some()) {
            let ids = IdSource::repeatable();
            let parser = self.open(format, body, &Arrival { metadata: &metadata, ..Arrival::now(&ids) })?;
            return for_each_piece(self, parser, &metadata, |events| self.take_each(events, &mut take));
        }
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes).map_err(Rejection::unavailable)?;
        let headers = Vec::from_iter(original.content_type.clone().map(|kind| (CONTENT_TYPE.into(), kind)));
        self.read_record(&Record { headers, metadata, ..Record::new(bytes) }, format, take)
    }

    /// Gives `take` each event of a record, in JSON as the mapping log would show it.
    pub fn read_record(
        &self,
        record: &Record,
        format: Option<InputFormat>,
        mut take: impl FnMut(&[u8]) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let ids = IdSource::repeatable();
        match reader_of(self, record, format, &Arrival::now(&ids))? {
            Some(mut events) => self.take_each(events.reader.events(), &mut take),
            None => Ok(()),
        }
    }

    fn take_each(
        &self,
        mut events: Events,
        take: &mut impl FnMut(&[u8]) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let mut buffer = Vec::new();
        while let Some(event) = events.next_raw().map_err(|error| self.reject_event(&error))? {
            take(event.json(&mut buffer))?;
        }
        Ok(())
    }
}
