//! The pipeline: it prepares a commit for each submission, and hands that to the store.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use parking_lot::RwLock;
use tokio::sync::{Semaphore, watch};
use towline_connector::{
    Accepted, Bytes, Content, Describer, Envelope, MessageId, Metadata, Record, Rejection, RejectionKind,
    Target,
};
use towline_mapping::InputFormat;
use towline_mapping_log::{Lineage, MappingLogs};
use towline_plugins::Plugins;
use towline_store::{CommitError, IdSource, Store, Transaction};

use super::collector::Collector;
use super::input::{ChunkEvents, FileChunk, MapInput, Replayed};
use crate::commit::{
    Commit, Committer, FileOffsets, FileProgress, Keys, Lookup, MemoryLease, MemoryPool, QueueWrite,
    StateQueue, map_counter,
};
use crate::config::TransportConfig;
use crate::convert::{AbandonOnDrop, Arrival, Converters, MapStates, Turn, empty_body};
use crate::health::{Events, IncidentKind, Incidents};
use crate::routing::{Route, RoutedMap, RoutingTable};

/// A larger body is prepared on a thread of its own, so that it does not keep small ones waiting.
const MAX_INLINE_BYTES: usize = 256 * 1024;
/// How many threads large puts can keep busy.
const PUT_THREADS: usize = 4;

/// Takes one node's submissions. A small one is mapped and committed within its caller's task.
pub struct Pipeline {
    store: Arc<Store>,
    ids: IdSource,
    events: Arc<Events>,
    logs: Arc<MappingLogs>,
    incidents: Incidents,
    routing: RwLock<Arc<RoutingTable>>,
    pub(super) committer: Committer,
    pub(super) keys: Keys,
    files: Arc<FileOffsets>,
    memory: Arc<MemoryPool>,
    put_threads: Arc<Semaphore>,
}

/// A map's counts since the data directory was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MapCounts {
    /// How many submissions it has rejected for a bad event.
    pub failed: u64,
    /// How many times a condition or a plugin has filtered one of its events out.
    pub filtered: u64,
}

impl Pipeline {
    /// A pipeline with no transports or maps yet. A change of `stop` ends every wait for room.
    pub fn new(
        node: &str,
        store: Arc<Store>,
        events: Arc<Events>,
        logs: Arc<MappingLogs>,
        stop: watch::Receiver<()>,
    ) -> io::Result<Arc<Self>> {
        let no_converters = Converters::none(Plugins::new(Path::new(""), None));
        Ok(Arc::new(Self {
            ids: IdSource::new()?,
            incidents: Incidents::new(node, store.clone()),
            routing: RwLock::new(Arc::new(RoutingTable::new(IndexMap::new(), no_converters))),
            committer: Committer::new(store.clone(), events.clone(), stop),
            keys: Keys::new(store.clone()),
            files: Arc::new(FileOffsets::new(store.clone())),
            memory: Arc::default(),
            put_threads: Arc::new(Semaphore::new(PUT_THREADS)),
            store,
            events,
            logs,
        }))
    }

    /// The node's store.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// The source of the node's message ids.
    pub fn ids(&self) -> &IdSource {
        &self.ids
    }

    /// The node's own events.
    pub fn events(&self) -> &Arc<Events> {
        &self.events
    }

    /// The node's mapping logs.
    pub fn logs(&self) -> &Arc<MappingLogs> {
        &self.logs
    }

    /// The node's past losses and gaps.
    pub fn incidents(&self) -> &Incidents {
        &self.incidents
    }

    /// How far each unfinished file has got.
    pub fn files(&self) -> &Arc<FileOffsets> {
        &self.files
    }

    /// The present transports and maps.
    pub fn routing(&self) -> Arc<RoutingTable> {
        self.routing.read().clone()
    }

    /// Replaces the routing table. It keeps each route that [suits](Route::suits) its settings, and starts the others.
    /// The caller must have declared the queues, configured the logs and finished the routes that do not suit.
    pub fn reconfigure(
        &self,
        transports: &IndexMap<String, TransportConfig>,
        converters: Converters,
    ) -> io::Result<Arc<RoutingTable>> {
        let mut named = converters.mappers.values().flat_map(|mapper| &mapper.transports);
        if let Some(missing) = named.find(|transport| !transports.contains_key(&transport.name)) {
            return Err(io::Error::other(Rejection::unknown("transport", &missing.name, transports.keys())));
        }
        // Holding the previous table also has it dropped outside the lock, since ending its plugins can take time.
        let previous = self.routing();
        let mut routes = IndexMap::new();
        for (name, config) in transports {
            let route = match previous.routes.get(name).filter(|route| route.suits(Some(config))) {
                Some(route) => route.clone(),
                None => Arc::new(Route::start(name, config, &self.store, self.events.clone(), &self.logs)?),
            };
            routes.insert(name.clone(), route);
        }
        converters.plugins().fill_cache();
        for mapper in converters.mappers.values() {
            mapper.restore_numbers(&self.store);
        }
        let table = Arc::new(RoutingTable::new(routes, converters));
        *self.routing.write() = table.clone();
        Ok(table)
    }

    /// Removes what the store has for the `previous` and `on_change` of maps that are gone, or that no longer have those.
    pub fn remove_unused_state(&self) {
        if let Err(error) = StateQueue::remove_unused(&self.routing().converters, &self.store) {
            tracing::warn!("cannot remove the state that no map uses: {error}");
        }
    }

    /// Turns records into a commit: as events for a map, or as ready payloads for a transport.
    /// `format` overrides the map's own, and what the records' headers say. Any `describer` gives their metadata.
    pub async fn prepare(
        self: &Arc<Self>,
        target: &Target,
        records: Vec<Record>,
        format: Option<InputFormat>,
        describer: Option<Describer<'_>>,
    ) -> Result<Commit, Rejection> {
        match target {
            Target::Map(map) => {
                self.prepare_events(map, MapInput::Records(records, format), describer, Turn::Whole).await
            }
            Target::Transport(transport) => self.prepare_payloads(transport, &records),
        }
    }

    /// The target's name, if it is a map whose submissions should first try a short turn.
    pub(super) fn with_short_turns<'t>(&self, target: &'t Target) -> Option<&'t str> {
        target
            .map()
            .filter(|name| self.routing.read().maps.get(*name).is_some_and(|map| map.takes_short_turns()))
    }

    /// The map or router that a target names, if it names one that exists.
    pub(super) fn map_of(&self, target: &Target) -> Option<Arc<RoutedMap>> {
        self.routing.read().maps.get(target.map()?).cloned()
    }

    /// Has `build` make a commit from a body of this size, within the node's memory. `build` runs in the caller's task
    /// if it can. Otherwise it runs, perhaps for the second time, on a thread where it can wait for memory.
    pub async fn prepare_with(
        self: &Arc<Self>,
        body_size: usize,
        build: impl Fn(&IdSource, &mut MemoryLease) -> Result<Commit, Rejection> + Send + 'static,
    ) -> Result<Commit, Rejection> {
        let holding = |mut commit: Commit, memory| {
            commit.memory = Some(memory);
            commit
        };
        if body_size <= MAX_INLINE_BYTES {
            let mut memory = self.memory.lease_inline();
            let built = build(&self.ids, &mut memory);
            if !memory.is_outgrown() {
                return Ok(holding(built?, memory));
            }
        }
        let work = move |ids: &IdSource, mut memory| Ok(holding(build(ids, &mut memory)?, memory));
        self.prepare_on_thread(&self.put_threads, body_size, work).await
    }

    /// Stores a commit, or delivers it if its transport has store and forward off. It waits for room where the queue's
    /// settings say so, and counts a rejection in the queues' ledgers.
    pub async fn admit(&self, commit: Commit) -> Result<Accepted, Rejection> {
        self.committer.admit(commit).await
    }

    /// Admits what `prepare` makes of a record's body, unless the record's key shows that the queue has it already.
    /// `prepare` owns the body, so that a large one is freed before the store copies its messages.
    pub async fn admit_put<F: Future<Output = Result<Commit, Rejection>>>(
        &self,
        queue: &str,
        record: Record,
        prepare: impl FnOnce(Bytes) -> F,
    ) -> Result<Accepted, Rejection> {
        let key = match self.keys.look_up("queues", queue, &record).await? {
            Lookup::Seen(accepted) => return Ok(accepted),
            Lookup::New(key) => key,
        };
        let mut commit = prepare(record.body).await?;
        commit.key = key;
        self.admit(commit).await
    }

    /// Stores a commit that is not [direct](Commit::is_direct), along with `transaction`.
    /// It neither waits for room nor counts a rejection.
    pub async fn commit_now(&self, commit: Commit, transaction: Transaction) -> Result<(), CommitError> {
        self.committer.commit_now(commit, transaction).await
    }

    /// Like [`Self::commit_now`], for the next chunk of a file of ready messages.
    pub async fn commit_chunk_now(
        &self,
        mut commit: Commit,
        progress: FileProgress,
    ) -> Result<(), Rejection> {
        let _lock = self.files.lock_chunk(&progress)?;
        commit.file = Some(progress);
        self.commit_now(commit, Transaction::default()).await.map_err(Rejection::unavailable)
    }

    /// Maps and admits the next chunk of a file that a command sends. It waits for room while the queue is draining.
    /// `original` is the id under which the mapping logs keep the file.
    pub async fn accept_chunk(
        self: &Arc<Self>,
        map: &str,
        progress: FileProgress,
        events: Bytes,
        metadata: Metadata,
        original: Option<MessageId>,
    ) -> Result<Accepted, Rejection> {
        let lineage = Lineage { original: original.map(|id| (id, progress.from)), replay_of: None };
        let chunk = FileChunk { events: ChunkEvents::Json(events), metadata, lineage };
        let commit = self.prepare_events(map, MapInput::Chunks(vec![chunk]), None, Turn::Whole).await?;
        self.admit_chunk(commit, progress).await
    }

    pub(super) async fn admit_chunk(
        &self,
        mut commit: Commit,
        progress: FileProgress,
    ) -> Result<Accepted, Rejection> {
        let _lock = self.files.lock_chunk(&progress)?;
        commit.file = Some(progress);
        self.admit(commit).await
    }

    /// Turns logged events into a commit, through today's map. Only `transport` gets them, since the map's other
    /// transports may have had theirs.
    pub async fn prepare_replay(
        self: &Arc<Self>,
        map: &str,
        transport: &str,
        events: Vec<Replayed>,
    ) -> Result<Commit, Rejection> {
        self.prepare_events(map, MapInput::Replay { events, transport: transport.into() }, None, Turn::Whole)
            .await
    }

    /// Counts a rejection against its map, if it was for a bad event.
    pub fn count_failed(&self, map: &str, rejection: &Rejection) {
        if matches!(rejection.kind, RejectionKind::Unavailable | RejectionKind::Unknown) {
            return;
        }
        let mut transaction = Transaction::default();
        transaction.add(map_counter(map, "failed"), 1);
        self.store.commit_later(transaction);
        if let Some(map) = self.routing().maps.get(map) {
            map.streak.add(&rejection.error);
        }
    }

    /// The counts of the map or router of this name.
    pub fn map_counts(&self, map: &str) -> MapCounts {
        let count = |what| self.store.counter(&map_counter(map, what));
        MapCounts { failed: count("failed"), filtered: count("filtered") }
    }

    /// Records an incident for each transport that has found a sign of lost messages since the last call.
    pub fn note_possible_losses(&self) {
        for (name, route) in &self.routing().routes {
            if let Some(cause) = route.take_possible_loss() {
                let detail = format!("transport {name} may have lost messages: {cause}");
                self.incidents.note(IncidentKind::PossibleLoss, name, &detail);
            }
        }
    }

    fn prepare_payloads(&self, transport: &str, records: &[Record]) -> Result<Commit, Rejection> {
        let routing = self.routing();
        let route = routing.route(transport)?;
        let time = Arrival::now(&self.ids).time;
        let mut ids = self.ids.series();
        let mut write = QueueWrite::routed(route, time, records.iter().map(|record| record.body.len()).sum());
        let mut accepted = Accepted::default();
        for Record { body, content, metadata, .. } in records {
            if body.is_empty() {
                return Err(empty_body());
            }
            let content = if str::from_utf8(body).is_ok() { *content } else { Content::Bytes };
            let mut message = Envelope::new(ids.take(), time.as_microsecond(), content, body);
            message.attributes.headers = route.destination.carried_headers(metadata);
            route.check(&message)?;
            write.add(&message);
            accepted.accepted += 1;
            accepted.first_id.get_or_insert(message.id);
        }
        let mut commit = Commit::of([write]);
        commit.accepted = accepted;
        Ok(commit)
    }

    pub(super) async fn prepare_events(
        self: &Arc<Self>,
        map: &str,
        mut input: MapInput,
        describer: Option<Describer<'_>>,
        turn: Turn,
    ) -> Result<Commit, Rejection> {
        let map = self.routing.read().map(map)?.clone();
        match &mut input {
            MapInput::Records(records, _) => {
                map.converter.describe(records, describer);
                map.converter.select_metadata(records);
            }
            MapInput::Chunks(chunks) => {
                for FileChunk { metadata, .. } in chunks {
                    *metadata = map.converter.metadata_paths.select(metadata);
                }
            }
            MapInput::Replay { .. } => {}
        }
        self.map_input(&map, Arc::new(input), turn).await
    }

    /// Maps input whose metadata has been selected.
    pub(super) async fn map_input(
        self: &Arc<Self>,
        map: &Arc<RoutedMap>,
        input: Arc<MapInput>,
        turn: Turn,
    ) -> Result<Commit, Rejection> {
        let size = input.size();
        let mut states = MapStates::lock(&map.converter, &self.store, turn).await?;
        if size <= MAX_INLINE_BYTES && !map.converter.has_plugin() {
            let mut collector =
                Collector::new(map, &input, Arrival::now(&self.ids), self.memory.lease_inline());
            let collected = collector.collect(&mut states);
            if !collector.memory.is_outgrown() {
                return collected.map(|()| collector.finish(states));
            }
            states.roll_back();
        }
        let threads = &map.threads;
        let map = map.clone();
        let caller = AbandonOnDrop::default();
        let abandoned = caller.flag();
        let work = move |ids: &IdSource, memory| {
            let arrival = Arrival { abandoned: Some(&abandoned), ..Arrival::now(ids) };
            let mut collector = Collector::new(&map, &input, arrival, memory);
            let began = Instant::now();
            let collected = collector.collect(&mut states);
            if map.converter.has_plugin() {
                map.group_limit.note(size, began.elapsed());
            }
            collected?;
            Ok(collector.finish(states))
        };
        self.prepare_on_thread(threads, size, work).await
    }

    /// Runs `work` on one of `threads`, once there is memory for a body of this size.
    async fn prepare_on_thread(
        self: &Arc<Self>,
        threads: &Arc<Semaphore>,
        body_size: usize,
        work: impl FnOnce(&IdSource, MemoryLease) -> Result<Commit, Rejection> + Send + 'static,
    ) -> Result<Commit, Rejection> {
        let permit = threads.clone().acquire_owned().await;
        let pipeline = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&pipeline.ids, pipeline.memory.lease_blocking(body_size)?)
        });
        task.await.map_err(Rejection::unavailable)?
    }
}
