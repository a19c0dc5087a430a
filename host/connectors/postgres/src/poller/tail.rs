//! Takes the rows beyond a cursor, up to a value behind which no more can commit.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::sleep;
use towline_connector::{
    Concern, Failure, Gap, Position, Received, SourceContext, Start, Subscription, async_trait,
};

use super::Poll;
use super::cursor_column::CursorColumn;
use super::session::{Fetched, HASH, Session};
use super::transactions::wait_for_open;

const PAGE_ROWS: usize = 2000;
/// The server sorts all rows of one cursor value for each page, so pages grow while that value stays the same.
const LARGEST_PAGE_ROWS: usize = 64_000;
/// Times can be rounded to whole seconds, or be taken just before their transaction begins.
const TIME_MARGIN: Duration = Duration::from_secs(1);
const BEHIND: &str = "new rows have a cursor behind its position, and are not taken; \
                      if the table or its sequence has begun again, use `towline position reset`";

/// The last row that has been taken.
#[derive(Clone)]
struct Place {
    cursor: String,
    /// Its hash, if more rows may have the same cursor.
    hash: Option<String>,
}

impl Place {
    fn read(stored: &[u8]) -> Self {
        let stored = String::from_utf8_lossy(stored);
        let (json, hash) = stored.split_once('\n').unwrap_or((&stored, ""));
        let cursor = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
        Self { cursor, hash: Some(hash.to_owned()).filter(|hash| !hash.is_empty()) }
    }

    fn position(&self, poll: &Poll) -> Position {
        let is_number = serde_json::from_str::<&RawValue>(&self.cursor).is_ok();
        let json =
            if is_number { self.cursor.clone() } else { serde_json::Value::from(&*self.cursor).to_string() };
        let value = format!("{json}\n{}", self.hash.as_deref().unwrap_or_default());
        Position { key: poll.key.clone(), value: value.into() }
    }
}

pub(super) struct Tail {
    session: Session,
    context: SourceContext,
    is_time: bool,
    place: Option<Place>,
    /// While rows are being read, the value up to which they are complete.
    complete_to: Option<String>,
    /// The highest cursor at the last poll that found nothing new.
    last_highest: Option<String>,
    is_idle: bool,
    page_rows: usize,
    /// The place after each pending row.
    pending: VecDeque<Option<Place>>,
}

impl Tail {
    pub async fn resume(session: Session, context: SourceContext) -> Result<Self, Failure> {
        let is_time = CursorColumn::check(&session).await?.is_time;
        let poll = session.poll.clone();
        let stored = context.position(&poll.key).await;
        let mut tail = Self {
            session,
            context,
            is_time,
            place: stored.as_deref().map(Place::read),
            complete_to: None,
            last_highest: None,
            is_idle: false,
            page_rows: PAGE_ROWS,
            pending: VecDeque::new(),
        };
        if stored.is_none() && poll.start == Start::Latest {
            let place = Place { cursor: tail.highest().await?, hash: None };
            tail.context.save_position(place.position(&poll)).await?;
            tail.place = Some(place);
        }
        Ok(tail)
    }

    /// The highest cursor, or with no rows a very low one. A time in the future waits for its turn, or it
    /// would hide every row until then.
    async fn highest(&self) -> Result<String, Failure> {
        let Poll { rows, cursor, .. } = &*self.session.poll;
        let condition = if self.is_time { format!("where {cursor} <= now()") } else { String::new() };
        let sql = format!("select to_json(max({cursor})) #>> '{{}}' from {rows} {condition}");
        let lowest = if self.is_time { "-infinity" } else { "-32768" };
        Ok(self.session.texts(&sql, &[]).await?.pop().unwrap_or_else(|| lowest.into()))
    }

    /// Gives the value up to which new rows are complete, if there are any.
    async fn look(&mut self) -> Result<Option<String>, Failure> {
        self.session.report_nulls(&self.context).await?;
        let highest = self.highest().await?;
        if let Some(place) = self.place.as_ref().filter(|place| place.hash.is_none())
            && !self.is_after(&highest, &place.cursor).await?
        {
            if let Some(before) = self.last_highest.replace(highest.clone())
                && self.is_after(&highest, &before).await?
                && self.context.set_problem(Concern::Terms, Some(BEHIND))
            {
                // The problem ends once the new rows pass the position, and the gap does not.
                self.context.record_gap(Gap { messages: None, detail: BEHIND, position: None }).await?;
            }
            return Ok(None);
        }
        self.last_highest = None;
        self.context.set_problem(Concern::Terms, None);
        if self.is_time {
            sleep(TIME_MARGIN).await;
        }
        wait_for_open(&self.session, self.is_time, &self.context).await?;
        Ok(Some(highest))
    }

    async fn is_after(&self, value: &str, other: &str) -> Result<bool, Failure> {
        let kind = if self.is_time { "timestamptz" } else { "numeric" };
        Ok(value != other
            && self.session.finds(&format!("select where $1::{kind} > $2::{kind}"), &[value, other]).await?)
    }

    async fn next_page(&self, complete_to: &str) -> Result<Vec<Fetched>, Failure> {
        let cursor = &self.session.poll.cursor;
        let (beyond, parameters) = match &self.place {
            None => (String::new(), vec![complete_to]),
            Some(Place { cursor: last, hash: None }) => {
                (format!("and {cursor} > $2"), vec![complete_to, last])
            }
            Some(Place { cursor: last, hash: Some(hash) }) => (
                format!("and {cursor} >= $2 and ({cursor} > $2 or {HASH} > $3)"),
                vec![complete_to, last, hash],
            ),
        };
        self.session.fetch(&format!("{cursor} <= $1 {beyond}"), &parameters, self.page_rows).await
    }
}

/// The place after each row. Rows that are all alike can be passed only together.
fn places(rows: &[Fetched], is_last_value_whole: bool) -> VecDeque<Option<Place>> {
    let place = |(index, row): (usize, &Fetched)| {
        let next = rows.get(index + 1);
        let is_whole = next.map_or(is_last_value_whole, |next| next.cursor != row.cursor);
        let place = Place { cursor: row.cursor.clone(), hash: (!is_whole).then(|| row.hash.clone()) };
        next.is_none_or(|next| next.hash != row.hash).then_some(place)
    };
    rows.iter().enumerate().map(place).collect()
}

#[async_trait]
impl Subscription for Tail {
    async fn receive(&mut self) -> Result<Received, Failure> {
        if self.complete_to.is_none() {
            if std::mem::replace(&mut self.is_idle, true) {
                sleep(self.session.poll.every).await;
            }
            self.complete_to = self.look().await?;
        }
        let Some(complete_to) = self.complete_to.take() else { return Ok(Received::Records(Vec::new())) };
        let mut rows = self.next_page(&complete_to).await?;
        let mut is_last_value_whole = true;
        if rows.len() >= self.page_rows {
            self.complete_to = Some(complete_to);
            let last = rows.last().map(|row| row.cursor.clone());
            let before_last = rows.iter().rposition(|row| Some(&row.cursor) != last.as_ref());
            rows.truncate(before_last.map_or(usize::MAX, |index| index + 1));
            is_last_value_whole = before_last.is_some();
        }
        self.page_rows =
            if is_last_value_whole { PAGE_ROWS } else { (2 * self.page_rows).min(LARGEST_PAGE_ROWS) };
        self.pending = places(&rows, is_last_value_whole);
        Ok(Received::Records(rows.into_iter().map(|row| row.record).collect()))
    }

    fn position_after(&self, count: usize) -> Option<Position> {
        let place = self.pending.iter().take(count).rev().flatten().next()?;
        Some(place.position(&self.session.poll))
    }

    async fn acknowledge(&mut self, count: usize) -> Result<(), Failure> {
        self.place = self.pending.drain(..count).flatten().next_back().or(self.place.take());
        Ok(())
    }
}
