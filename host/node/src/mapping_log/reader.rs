//! Reads mapping logs, and joins each message with its attempts.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_queue::{IdRun, IdRuns, MessageId};
use towline_transports::Fate;

use super::{ATTEMPT_START, FORMAT_VERSION, HEADER_START, MESSAGE_START, files};

/// Runs of ids are filed under every bucket of this many ids that they touch.
const BUCKET: u128 = 256;

/// Where a message stands, as far as the log knows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageStatus {
    /// Accepted, and not yet sent.
    #[default]
    Queued,
    /// Still queued, after an attempt that failed.
    Failed,
    /// A condition or a plugin made no payload of its event.
    Filtered,
    /// See [`Fate`].
    #[serde(untagged)]
    Ended(Fate),
}

/// One attempt at the batch that a message was in.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LoggedAttempt {
    /// When it ended.
    pub time: Timestamp,
    /// How.
    pub outcome: Fate,
    /// The destination's reply, or the reason.
    pub detail: String,
    #[serde(skip_serializing)]
    ids: IdRuns,
}

/// The plugin that made a message.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedPlugin {
    /// Its file.
    pub file: String,
    /// The transform.
    pub transform: String,
    /// The file's hash.
    pub sha256: String,
}

/// One message's story.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// When it came in.
    pub time: Timestamp,
    /// Its transport.
    #[serde(default)]
    pub transport: String,
    /// Its map, unless it was posted as a ready payload.
    pub map: Option<String>,
    /// The plugin that made it, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<LoggedPlugin>,
    /// Its id.
    pub id: MessageId,
    /// Where it stands.
    #[serde(default)]
    pub status: MessageStatus,
    /// Its event, or the start of that as a string.
    pub input: Option<Box<RawValue>>,
    /// The event's full size, if only its start was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_size: Option<u64>,
    /// The event's number, if its map numbers them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// Its payload, if that is UTF-8 text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
    /// Its payload, if not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
    /// The payload's full size, if only its start was kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_size: Option<u64>,
    /// Its headers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
    /// What happened to it, in order.
    #[serde(default)]
    pub attempts: Vec<LoggedAttempt>,
}

/// Which messages to give. Each part that is set must match.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "each is the `log show` option of the same name")]
pub struct Filter {
    pub transport: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub map: Option<String>,
    pub id: Option<MessageId>,
    pub status: Option<MessageStatus>,
    pub grep: Option<String>,
}

impl Filter {
    fn matches(&self, entry: &Entry) -> bool {
        let details = entry.attempts.iter().map(|attempt| attempt.detail.as_str());
        let mut texts =
            entry.input.iter().map(|input| input.get()).chain(entry.payload.as_deref()).chain(details);
        self.since.is_none_or(|since| entry.time >= since)
            && self.until.is_none_or(|until| entry.time <= until)
            && self.map.as_ref().is_none_or(|map| entry.map.as_ref() == Some(map))
            && self.id.is_none_or(|id| entry.id == id)
            && self.status.is_none_or(|status| entry.status == status)
            && self.grep.as_ref().is_none_or(|wanted| texts.any(|text| text.contains(wanted)))
    }
}

/// Gives `visit` each matching message, oldest first.
pub fn read(
    data_dir: &Path,
    filter: &Filter,
    mut visit: impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<()> {
    let directory = files::directory(data_dir);
    let mut files = files::list(&directory)?;
    files.retain(|(transport, _)| filter.transport.as_ref().is_none_or(|wanted| wanted == transport));
    let mut heads = Vec::new();
    for files in files.chunk_by(|a, b| a.0 == b.0) {
        let mut log = Log::open(&directory, files)?;
        heads.extend(log.next(filter)?.map(|entry| (entry, log)));
    }
    while let Some(oldest) = (0..heads.len()).min_by_key(|index| heads[*index].0.time) {
        match heads[oldest].1.next(filter)? {
            Some(next) => visit(std::mem::replace(&mut heads[oldest].0, next))?,
            None => visit(heads.remove(oldest).0)?,
        }
    }
    Ok(())
}

/// One transport's files, with their attempts already read. Only those are held in memory.
struct Log {
    transport: String,
    /// Newest first. Holding them open keeps a rollover from taking one away.
    files: Vec<BufReader<io::Take<File>>>,
    attempts: Vec<LoggedAttempt>,
    buckets: HashMap<u128, Vec<(IdRun, usize)>>,
    line: Vec<u8>,
}

impl Log {
    fn open(directory: &Path, names: &[(String, u64)]) -> io::Result<Self> {
        let transport = names[0].0.clone();
        let mut log = Self {
            transport,
            files: Vec::new(),
            attempts: Vec::new(),
            buckets: HashMap::new(),
            line: Vec::new(),
        };
        for (transport, serial) in names {
            let name = files::name(transport, *serial);
            let mut file = match File::open(directory.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
            let size = file.metadata()?.len();
            log.read_attempts(&name, BufReader::new((&file).take(size)))?;
            file.rewind()?;
            log.files.insert(0, BufReader::new(file.take(size)));
        }
        Ok(log)
    }

    fn read_attempts(&mut self, name: &str, mut file: impl BufRead) -> io::Result<()> {
        while next_line(&mut file, &mut self.line)? {
            if self.line.starts_with(HEADER_START.as_bytes())
                && let Ok(header) = serde_json::from_slice::<serde_json::Value>(&self.line)
                && header["format"].as_u64() > Some(FORMAT_VERSION.into())
            {
                return Err(io::Error::other(format!(
                    "{name} has a newer format than this program; upgrade Towline"
                )));
            }
            if self.line.starts_with(ATTEMPT_START.as_bytes())
                && let Ok(mut attempt) = serde_json::from_slice::<LoggedAttempt>(&self.line)
            {
                for run @ IdRun(first, count) in std::mem::take(&mut attempt.ids).0 {
                    // No real run is longer, and a damaged one must not fill the memory.
                    let last = first.0.saturating_add(count.clamp(1, 1 << 24) as u128 - 1);
                    for bucket in first.0 / BUCKET..=last / BUCKET {
                        self.buckets.entry(bucket).or_default().push((run, self.attempts.len()));
                    }
                }
                self.attempts.push(attempt);
            }
        }
        Ok(())
    }

    /// The next matching message. A line that a crash cut short is passed over.
    fn next(&mut self, filter: &Filter) -> io::Result<Option<Entry>> {
        while let Some(file) = self.files.last_mut() {
            if !next_line(file, &mut self.line)? {
                self.files.pop();
            } else if self.line.starts_with(MESSAGE_START.as_bytes())
                && let Ok(entry) = serde_json::from_slice(&self.line)
                && let Some(entry) = Some(self.complete(entry)).filter(|entry| filter.matches(entry))
            {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    fn complete(&self, entry: Entry) -> Entry {
        let runs = self.buckets.get(&(entry.id.0 / BUCKET)).into_iter().flatten();
        let mine = runs.filter(|(IdRun(first, count), _)| entry.id.0.wrapping_sub(first.0) < (*count).into());
        let attempts: Vec<LoggedAttempt> = mine.map(|(_, index)| self.attempts[*index].clone()).collect();
        let status = match attempts.last().map(|attempt| attempt.outcome) {
            None => entry.status,
            Some(Fate::Failed(_)) => MessageStatus::Failed,
            Some(fate) => MessageStatus::Ended(fate),
        };
        Entry { transport: self.transport.clone(), status, attempts, ..entry }
    }
}

fn next_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(file.read_until(b'\n', line)? > 0)
}
