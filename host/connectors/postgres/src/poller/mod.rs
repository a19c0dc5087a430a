//! The `postgres` listener: takes a query's rows, either beyond a cursor or from an outbox that it then marks.

mod cursor_column;
mod outbox;
mod session;
mod tail;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use towline_connector::{
    Failure, ListenerContext, Source, SourceContext, SourceSettings, Start, Subscription, Target, Trace,
    async_trait,
};
use towline_net::{Server, server_settings};
use towline_settings::{Period, SettingsError};

use self::cursor_column::CursorColumn;
use self::outbox::Outbox;
use self::session::Session;
use self::tail::Tail;
use crate::database::{PORTS, connect};
use crate::sql::quoted;

server_settings! {
    /// Takes each row of a PostgreSQL query as an event, once.
    pub(crate) struct PollerSettings {
        /// The database.
        database: String,
        /// A SELECT, with no condition on the cursor, no order and no limit.
        query: String,
        /// The column whose number or time grows with each new row. With `then`, any unique column. Its name is exact, as if in quotes.
        cursor: String,
        /// For an outbox, the statement that marks or deletes rows once they are synced. `$1` is an array of their `cursor` values.
        then: Option<String>,
        /// Whether a new listener takes the rows that are there already, or only later ones.
        #[serde(default)]
        start: Start,
        /// The pause after a poll that has found nothing more.
        #[serde(default = "every")]
        every: Period,
        /// How long a statement may take.
        #[serde(default = "timeout")]
        timeout: Period,
        /// The map or router that the rows are for.
        map: Option<String>,
        /// In place of `map`, the transport that takes each row as JSON.
        transport: Option<String>,
    }
}

fn every() -> Period {
    Period::seconds(5)
}

fn timeout() -> Period {
    Period::seconds(60)
}

impl SourceSettings for PollerSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        let server = self.server(PORTS)?;
        if server.user.is_none() {
            return Err(SettingsError::new("`user` is missing"));
        }
        self.every.check_above_zero("every")?;
        self.timeout.check_above_zero("timeout")?;
        if self.then.as_ref().is_some_and(|then| !then.contains("$1")) {
            let error =
                SettingsError::new("without `$1`, this would also touch rows that have not been taken");
            return Err(error.help("end it with the likes of `where id = any($1)`").under("then"));
        } else if self.then.is_some() && self.start == Start::Latest {
            return Err(SettingsError::new("an outbox gives all the rows that are not marked").under("start"));
        }
        let kind = if self.then.is_some() { "outbox" } else { "cursor" };
        Ok(Box::new(PostgresSource(Arc::new(Poll {
            server,
            database: self.database,
            target: Target::one_of(self.map.as_deref(), self.transport.as_deref())?,
            key: format!("postgres/{kind}/{}", context.name),
            // The line break ends any comment.
            rows: format!("({}\n) as towline_row", self.query.trim().trim_end_matches(';')),
            cursor: format!("towline_row.{}", quoted(&self.cursor)),
            then: self.then,
            start: self.start,
            every: self.every.0,
            timeout: self.timeout.0,
        }))))
    }
}

/// The checked settings.
struct Poll {
    server: Server,
    database: String,
    target: Target,
    /// The key of the position.
    key: String,
    /// The query, as SQL that can follow FROM.
    rows: String,
    /// Its cursor's column, as SQL.
    cursor: String,
    then: Option<String>,
    start: Start,
    every: Duration,
    timeout: Duration,
}

struct PostgresSource(Arc<Poll>);

impl PostgresSource {
    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Session, Failure> {
        let connection = connect(&self.0.server, &self.0.database, address, trace).await?;
        Ok(Session { connection, poll: self.0.clone() })
    }
}

#[async_trait]
impl Source for PostgresSource {
    fn addresses(&self) -> Vec<String> {
        self.0.server.addresses(&self.0.database)
    }

    fn target(&self) -> Target {
        self.0.target.clone()
    }

    fn makes_json(&self) -> bool {
        true
    }

    fn position_key(&self) -> Option<&str> {
        self.0.then.is_none().then_some(&self.0.key)
    }

    async fn open(&self, address: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let session = self.connect(address, &mut Trace::default()).await?;
        Ok(match &self.0.then {
            Some(then) => Box::new(Outbox::resume(session, then.clone(), context.clone()).await),
            None => Box::new(Tail::resume(session, context.clone()).await?),
        })
    }

    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure> {
        let session = self.connect(address, trace).await?;
        let Poll { rows, then, .. } = &*self.0;
        trace.begin("query");
        let statement = session.prepare(&format!("select * from {rows}")).await?;
        session.query(&format!("select * from {rows} limit 0"), &[]).await?;
        let names: Vec<_> = statement.columns().iter().map(tokio_postgres::Column::name).collect();
        trace.pass(format!("its columns are {}", names.join(", ")));
        trace.begin("cursor");
        let Some(then) = then else {
            trace.pass(format!("it is of the type {}", CursorColumn::check(&session).await?.type_name));
            return Ok(());
        };
        session.cursor_statement().await?;
        trace.pass("the query has that column");
        trace.begin("then");
        // The transaction ends with the connection, uncommitted.
        session.query("begin", &[]).await?;
        session.query(then, &["{}"]).await?;
        trace.pass("it runs for no rows, and is rolled back");
        Ok(())
    }
}
