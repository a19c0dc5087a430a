//! A map or a router, ready for events.

use std::io::{Cursor, Read};
use std::sync::Arc;

use jiff::Timestamp;
use towline_connector::{Record, Rejection, RejectionKind};
use towline_mapping::{
    Change, Events, InputFormat, InputSchema, Logged, MAX_EVENT_BYTES, Parser, Reader, Retrace,
};
use towline_plugins::Transform;
use towline_settings::SettingsError;

use super::body::reader_of;
use super::decoder::decode_one;
use super::metadata::MetadataPaths;
use super::pieces::for_each_piece;
use super::run::Run;
use super::{Arrival, MapStates, Mapper, Product};

/// A map or a router, ready for events.
pub struct Converter {
    /// Its name.
    pub name: String,
    /// The fields that it wants, and which maps each event is for.
    pub schema: Arc<InputSchema>,
    /// The plugin that turns callers' bytes into JSON events, in place of an input format.
    pub decoder: Option<Arc<Transform>>,
    /// Its maps, as the schema numbers them.
    pub mappers: Vec<Arc<Mapper>>,
    pub(crate) metadata_paths: MetadataPaths,
}

impl Converter {
    pub(super) fn new(
        name: &str,
        schema: Arc<InputSchema>,
        decoder: Option<Arc<Transform>>,
        mappers: Vec<Arc<Mapper>>,
    ) -> Self {
        Self { name: name.into(), metadata_paths: MetadataPaths::of(&schema), schema, decoder, mappers }
    }

    /// The converter of one map, with no decoder.
    pub fn of(mapper: Arc<Mapper>) -> Result<Self, SettingsError> {
        let schema = Arc::new(InputSchema::of(mapper.map.clone())?);
        Ok(Self::new(&mapper.name.clone(), schema, None, vec![mapper]))
    }

    /// True if it calls a plugin, and so may block.
    pub(crate) fn has_plugin(&self) -> bool {
        self.transforms().next().is_some()
    }

    /// The transforms of the decoder and of each map's steps.
    pub(super) fn transforms(&self) -> impl Iterator<Item = &Arc<Transform>> {
        let transports = self.mappers.iter().flat_map(|mapper| &mapper.transports);
        self.decoder
            .iter()
            .chain(transports.flat_map(|transport| &transport.steps).map(|step| &step.transform))
    }

    /// Turns what a caller sent into JSON events, one on each line, if there is a decoder.
    pub fn decode(&self, body: &[u8], arrival: &Arrival) -> Result<Option<Vec<u8>>, Rejection> {
        self.decoder.as_ref().map(|decoder| decode_one(decoder, &self.name, body, arrival)).transpose()
    }

    /// Opens input of any length, whose metadata has been selected. A decoder takes all of it at once.
    pub(super) fn open<'a>(
        &'a self,
        format: InputFormat,
        input: impl Read + Send + 'a,
        arrival: &Arrival<'a>,
    ) -> Result<Parser<'a>, Rejection> {
        if self.decoder.is_none() {
            let opened = Parser::open(&self.schema, format, input, arrival.metadata.members());
            return opened.map_err(|error| self.reject_read(error));
        }
        let mut bytes = Vec::new();
        let read = input.take(MAX_EVENT_BYTES as u64 + 1).read_to_end(&mut bytes);
        if read.map_err(|error| self.reject_read(error.into()))? > MAX_EVENT_BYTES {
            return Err(Rejection::new(RejectionKind::TooLarge, "a decoder takes at most 100MB"));
        }
        Ok(Parser::json(Cursor::new(self.decode(&bytes, arrival)?.unwrap_or_default())))
    }

    /// Converts some JSON events as if the maps had seen none before, and changes nothing. They are not split again, so
    /// they must be such as a decoder gives or the mapping log has.
    /// Each transport's products reach `take` in order.
    pub fn convert(
        &self,
        json: &[u8],
        arrival: &Arrival,
        mut take: impl FnMut(Product),
    ) -> Result<(), Rejection> {
        // With no state, a replayed event that had no sequence number is given none.
        let mut states = if arrival.replay.is_some() { MapStates::default() } else { MapStates::blank(self) };
        let metadata = self.metadata_paths.select(arrival.metadata);
        self.convert_with(
            [(*arrival, Reader::of_json(&self.schema, json, metadata.members()).events())],
            &mut states,
            |product| {
                take(product);
                Ok(())
            },
        )
    }

    /// Has its first map take one logged event, in JSON, as the next of a run. See [`Retrace::next`].
    pub fn retrace(
        &self,
        json: &[u8],
        time: Timestamp,
        logged: Logged,
        run: &mut Retrace,
    ) -> Result<(Option<Vec<u8>>, Change), Rejection> {
        let mut reader = Reader::of_json(&self.schema, json, None);
        let mut events = reader.events();
        events.next_routed().map_err(|error| self.reject_fault(&error.fault))?;
        let (map, event) = (&self.mappers[0].map, events.values(0));
        map.inputs().set_arrival(time, event);
        let (previous, change) = run.next(map, event, logged).map_err(|fault| self.reject_fault(&fault))?;
        Ok((previous.map(Vec::from), change))
    }

    /// Converts the events of some records with the maps' `states`, and ends as soon as `take` fails.
    pub(crate) fn convert_with<'a>(
        &'a self,
        records: impl IntoIterator<Item = (Arrival<'a>, Events<'a>)>,
        states: &'a mut MapStates,
        take: impl FnMut(Product) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        Run::convert(self, records, states, take)
    }

    /// Like [`Self::convert`], for a record as a listener would submit it.
    pub fn rehearse_record(
        &self,
        record: &Record,
        format: Option<InputFormat>,
        arrival: &Arrival,
        mut take: impl FnMut(Product),
    ) -> Result<(), Rejection> {
        let Some(mut events) = reader_of(self, record, format, arrival)? else { return Ok(()) };
        self.convert_with([(*arrival, events.reader.events())], &mut MapStates::blank(self), |product| {
            take(product);
            Ok(())
        })
    }

    /// Like [`Self::convert`], for input of any format and length. It needs constant memory.
    pub fn rehearse(
        &self,
        format: InputFormat,
        input: impl Read + Send,
        arrival: &Arrival,
        mut take: impl FnMut(Product),
    ) -> Result<(), Rejection> {
        let metadata = self.metadata_paths.select(arrival.metadata);
        let parser = self.open(format, input, &Arrival { metadata: &metadata, ..*arrival })?;
        let mut states = MapStates::blank(self);
        for_each_piece(self, parser, &metadata, |events| {
            arrival.check_not_abandoned()?;
            let take = |product: Product| {
                take(product);
                Ok(())
            };
            self.convert_with([(*arrival, events)], &mut states, take)?;
            states.keep();
            Ok(())
        })
    }
}
