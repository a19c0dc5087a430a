//! Polls, follows pages, and gives the new records in the order of their cursors.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use towline_connector::pattern::placeholder_header;
use towline_connector::{
    Concern, Failure, FailureKind, Position, Received, SourceContext, Subscription, async_trait,
};
use towline_net::http::client::{Fetched, Session};
use xxhash_rust::xxh3::xxh3_64;

use super::Poll;
use super::cursor::Cursor;
use super::page::{Item, Page};
use super::progress::{MAX_REMEMBERED, Progress};

/// Pages that are not oldest first must all be read before any is taken, and may have this many bytes of new records.
const MAX_GATHERED_BYTES: usize = 64_000_000;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// The request for one page.
#[derive(Clone)]
pub(super) struct Request {
    cursor: String,
    page: String,
    link: Option<String>,
}

impl Request {
    pub fn first(poll: &Poll, cursor: Option<&Cursor>) -> Self {
        let cursor = cursor.map(|cursor| cursor.text.clone());
        let is_link = poll.paths.next_cursor.is_some() && !poll.asks_cursor;
        let page = if poll.paths.next_page.is_none() { "1" } else { "" };
        Self {
            link: cursor.clone().filter(|_| is_link),
            cursor: cursor.unwrap_or_default(),
            page: page.into(),
        }
    }

    /// The request for the page after this one, if there may be one.
    fn after(self, poll: &Poll, page: &Page) -> Option<Self> {
        match (poll.asks_page, &poll.paths.next_page) {
            (false, _) => Some(Self { link: Some(page.next.clone()?), ..self }),
            (true, Some(_)) => Some(Self { page: page.next.clone()?, ..self }),
            (true, None) if page.items.is_empty() => None,
            (true, None) => Some(Self { page: (self.page.parse::<u64>().ok()? + 1).to_string(), ..self }),
        }
    }

    pub async fn send(&self, session: &mut Session, limit: Duration) -> Result<Fetched, Failure> {
        let values = [("cursor", &self.cursor), ("page", &self.page)];
        let values = values.map(|(name, value)| (placeholder_header(name), value.clone()));
        let fetched = timeout(limit, session.get(&values, self.link.as_deref())).await;
        fetched.unwrap_or_else(|_| {
            let failure = Failure::new(FailureKind::LinkDown, format!("no answer within {limit:?}"));
            Err(failure.hint("the server is hung, or needs a longer `timeout`"))
        })
    }
}

/// One poll, from its first page to its last.
#[derive(Default)]
struct Round {
    /// The progress at its start.
    known: Progress,
    /// `None` once the last page has been read.
    next: Option<Request>,
    /// The hash of each page, since some servers answer every number past the end with the last page.
    pages: HashSet<u64>,
    /// The latest cursor that a record has had.
    latest: Option<Cursor>,
    has_risen: bool,
    next_cursor: Option<String>,
    has_records: bool,
}

pub(super) struct Poller {
    poll: Arc<Poll>,
    session: Session,
    context: SourceContext,
    progress: Progress,
    round: Option<Round>,
    /// True once the server has given a record after a later one.
    is_unordered: bool,
    /// The cursor and hash of each pending record.
    pending: VecDeque<(Option<Cursor>, u64)>,
}

impl Poller {
    pub fn new(poll: Arc<Poll>, session: Session, progress: Progress, context: SourceContext) -> Self {
        Self { poll, session, context, progress, round: None, is_unordered: false, pending: VecDeque::new() }
    }

    /// Begins the next poll, at once if the last has moved the cursor, since a server may give only so much at a time.
    async fn begin(&mut self, last: Option<Round>) -> Result<Round, Failure> {
        if let Some(last) = last {
            let before = self.progress.cursor.clone();
            self.progress = self.finished(self.progress.clone(), &last);
            if self.progress.cursor != before {
                self.context.save_position(self.position(&self.progress)).await?;
            }
            if !last.has_records || self.progress.cursor == last.known.cursor {
                sleep(self.poll.every).await;
            }
        }
        if self.progress.is_full() && self.poll.has_position() {
            let problem = format!(
                "more than {MAX_REMEMBERED} records have the same cursor, so new ones cannot be told"
            );
            return Err(Failure::new(FailureKind::Misconfigured, problem)
                .hint("`cursor` must name a value that grows"));
        }
        let next = Some(Request::first(&self.poll, self.progress.cursor.as_ref()));
        Ok(Round { known: self.progress.clone(), next, ..Round::default() })
    }

    /// Reads pages until their new records can be taken without passing an earlier one.
    async fn gather(&mut self, round: &mut Round) -> Result<Vec<Item>, Failure> {
        let mut gathered = Vec::new();
        let mut bytes = 0;
        while let Some(request) = round.next.take() {
            let page = self.fetch(&request).await?;
            let hashes: Vec<_> = page.items.iter().map(|item| item.hash.to_le_bytes()).collect();
            let next = page.next.as_deref().unwrap_or_default().as_bytes();
            if !round.pages.insert(xxh3_64(&[hashes.as_flattened(), next].concat())) {
                break;
            }
            round.next = request.after(&self.poll, &page);
            round.next_cursor = page.next_cursor.or(round.next_cursor.take());
            let earlier: HashSet<u64> =
                gathered.iter().rev().take(page.items.len()).map(|item: &Item| item.hash).collect();
            for item in page.items {
                self.is_unordered |= item.cursor < round.latest;
                round.has_risen |= round.latest.is_some() && item.cursor > round.latest;
                round.latest.clone_from(&item.cursor);
                // A new record pushes others from one page onto the next.
                let is_repeat = item.cursor.is_some() && earlier.contains(&item.hash);
                if !is_repeat && !round.known.has(item.cursor.as_ref(), item.hash) {
                    bytes += item.record.body.len();
                    gathered.push(item);
                }
            }
            if self.poll.paths.cursor.is_none() || (round.has_risen && !self.is_unordered) {
                break;
            } else if bytes > MAX_GATHERED_BYTES {
                let problem = "the records are not oldest first, and the new ones come to more than 64MB";
                let hint = "ask for that order in `url`, or begin later with `start`";
                return Err(Failure::new(FailureKind::Misconfigured, problem).hint(hint));
            }
        }
        gathered.sort_by(|a, b| a.cursor.cmp(&b.cursor));
        Ok(gathered)
    }

    /// Gets a page, and waits for as long as a busy server asks.
    async fn fetch(&mut self, request: &Request) -> Result<Page, Failure> {
        loop {
            let failure = match request.send(&mut self.session, self.poll.timeout).await {
                Ok(fetched) => {
                    self.context.set_problem(Concern::Silence, None);
                    return self.poll.paths.read(fetched);
                }
                Err(failure) => failure,
            };
            // Some servers have no page past the last.
            let is_past_end = self.poll.paths.counts_pages && request.page != "1";
            if is_past_end && failure.status.is_some_and(|status| status.code == 404) {
                return Ok(Page::default());
            }
            let Some(wait) = failure.retry_after else { return Err(failure) };
            self.context
                .set_problem(Concern::Silence, Some(&format!("the server asks for a pause: {failure}")));
            sleep(wait.clamp(Duration::from_secs(1), LONGEST_WAIT)).await;
        }
    }

    /// The progress once the first `count` pending records are taken.
    fn progress_after(&self, count: usize) -> Progress {
        let mut progress = self.progress.clone();
        for (cursor, hash) in self.pending.iter().take(count) {
            progress.add(cursor.as_ref(), *hash);
        }
        match &self.round {
            Some(round) if round.next.is_none() && count == self.pending.len() => {
                self.finished(progress, round)
            }
            _ => progress,
        }
    }

    /// The progress once all of a poll is taken.
    fn finished(&self, mut progress: Progress, round: &Round) -> Progress {
        let asked = round.known.cursor.as_ref().map(|cursor| &cursor.text);
        if self.poll.paths.cursor.is_some() {
            progress.finish();
        } else if !self.poll.has_position()
            || round.next_cursor.as_ref().is_some_and(|next| Some(next) != asked)
        {
            progress = Progress::at(round.next_cursor.clone().map(Cursor::new));
        }
        progress
    }

    fn position(&self, progress: &Progress) -> Position {
        Position { key: self.poll.key.clone(), value: progress.to_bytes() }
    }
}

#[async_trait]
impl Subscription for Poller {
    async fn receive(&mut self) -> Result<Received, Failure> {
        let mut round = match self.round.take() {
            // A record that changes or goes shifts the later pages, so asking anew from the cursor is safer than they are.
            Some(round)
                if round.next.is_some()
                    && self.poll.asks_cursor
                    && self.progress.cursor != round.known.cursor =>
            {
                self.begin(None).await?
            }
            Some(round) if round.next.is_some() => round,
            last => self.begin(last).await?,
        };
        let items = self.gather(&mut round).await?;
        round.has_records |= !items.is_empty();
        self.round = Some(round);
        let (pending, records) =
            items.into_iter().map(|item| ((item.cursor, item.hash), item.record)).unzip();
        self.pending = pending;
        Ok(Received::Records(records))
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        self.poll.has_position().then(|| self.position(&self.progress_after(count)))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.progress = self.progress_after(count);
        self.pending.drain(..count);
        Ok(())
    }
}
