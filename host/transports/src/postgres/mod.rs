//! The `postgres` transport: each message's pairs are a row, or a procedure's arguments.

mod errors;
mod link;
mod rows;
mod shape;
mod sql;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Config, NoTls};
use towline_charset::Charset;
use towline_settings::SettingsError;

use self::errors::sort;
use self::link::PostgresLink;
use self::sql::{Action, Operation, qualified};
use crate::net::{Endpoint, Stream, broken};
use crate::server::{Server, server_settings};
use crate::stages::Stages;
use crate::{Destination, Failure, FailureKind, Home, Link, OnDoubt};

const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

server_settings! {
    /// Writes each message's `pairs` to a PostgreSQL table, or calls a procedure with them.
    pub struct PostgresSettings {
        /// The database.
        database: String,
        /// The table, such as `results` or `plant.results`. Names are exact, as if in quotes.
        table: Option<String>,
        /// In place of `table`, the procedure. The pairs are its named arguments.
        procedure: Option<String>,
        #[serde(default)]
        operation: Operation,
        /// For `upsert` and `update`, the column that finds the row, or a list.
        #[serde(default)]
        #[schemars(extend("type" = ["string", "array"]))]
        key: Vec<String>,
        /// Inserts with COPY. Turn it off for a view, or for a table with rules or row security.
        #[serde(default = "yes")]
        bulk: bool,
        /// Commits each batch's number along with it, in `state_table`.
        #[serde(default = "yes")]
        exactly_once: bool,
        /// The table for those numbers. It is made if it is missing.
        #[serde(default = "state_table")]
        state_table: String,
    }
}

fn yes() -> bool {
    true
}

fn state_table() -> String {
    "towline_batches".into()
}

pub(crate) struct PostgresDestination(Arc<Plan>);

struct Plan {
    server: Server,
    addresses: Vec<String>,
    login: Config,
    action: Action,
    /// In quotes.
    state_table: Option<String>,
}

impl PostgresSettings {
    pub(crate) fn build(&self, _: &Home) -> Result<PostgresDestination, SettingsError> {
        let (server, key) = (self.server((5432, 5432))?, self.key.clone());
        let (name, action) = match (&self.table, &self.procedure, self.operation) {
            _ if key.is_empty() != (self.operation == Operation::Insert) => {
                return Err(SettingsError::new(
                    "`upsert` and `update` need a `key`, and nothing else takes one",
                ));
            }
            (Some(name), None, operation) => {
                (name, Action::Table { name: qualified(name), operation, key, bulk: self.bulk })
            }
            (None, Some(name), Operation::Insert) => (name, Action::Call(qualified(name))),
            _ => {
                return Err(SettingsError::new(
                    "give either a `table` and its `operation`, or a `procedure`",
                ));
            }
        };
        self.check_names(name)?;
        let mut login = Config::new();
        login.user(server.user.as_ref().ok_or_else(|| SettingsError::new("`user` is missing"))?);
        // The stream that the library gets has been through any TLS handshake.
        login
            .password(server.password())
            .dbname(&self.database)
            .application_name("towline")
            .ssl_mode(SslMode::Disable);
        Ok(PostgresDestination(Arc::new(Plan {
            addresses: server.addresses(&format!("{name} in {}", self.database)),
            server,
            login,
            action,
            state_table: self.exactly_once.then(|| qualified(&self.state_table)),
        })))
    }

    fn check_names(&self, target: &str) -> Result<(), SettingsError> {
        let target_key = if self.table.is_some() { "table" } else { "procedure" };
        for (key, name) in [(target_key, target), ("state_table", &self.state_table)] {
            if name.splitn(2, '.').any(|part| part.is_empty() || part.contains('\0')) {
                return Err(
                    SettingsError::new("expected a name such as `results` or `plant.results`").under(key)
                );
            }
        }
        let problem = if !self.exactly_once && self.state_table != state_table() {
            "this is not used with `exactly_once: false`"
        } else if self.exactly_once && self.table.as_ref() == Some(&self.state_table) {
            "this must be another table than `table`"
        } else {
            return Ok(());
        };
        Err(SettingsError::new(problem).under("state_table"))
    }
}

async fn dial(endpoint: &Endpoint, stages: &mut Stages) -> Result<Box<dyn Stream>, Failure> {
    let mut stream = endpoint.reach(stages).await?;
    let Some(tls) = &endpoint.tls else { return Ok(Box::new(stream)) };
    stages.begin("tls");
    let asked = async { stream.write_all(&TLS_REQUEST).await.and(stream.read_u8().await) };
    if asked.await.map_err(|error| broken(FailureKind::LinkDown, &error))? != b'S' {
        return Err(Failure::new(FailureKind::Misconfigured, "the server does not offer TLS")
            .hint("it needs `ssl = on`"));
    }
    tls.handshake(&endpoint.address.host, stream, stages).await
}

#[async_trait]
impl Destination for PostgresDestination {
    fn addresses(&self) -> Vec<String> {
        self.0.addresses.clone()
    }

    fn needs_json(&self) -> bool {
        true
    }

    fn takes_pairs(&self) -> bool {
        true
    }

    fn check_payload(&self, payload: &[u8], _: Charset) -> Result<(), &'static str> {
        if payload.trim_ascii_start().starts_with(b"{") {
            Ok(())
        } else {
            Err("a row is name-value pairs, or a JSON object")
        }
    }

    fn on_doubt(&self) -> OnDoubt {
        if self.0.state_table.is_some() { OnDoubt::Ask } else { OnDoubt::Resend }
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        let plan = self.0.clone();
        let stream = dial(&plan.server.endpoints[address], stages).await?;
        stages.begin("login");
        let (client, connection) =
            plan.login.connect_raw(stream, NoTls).await.map_err(|error| sort(error).before_sending())?;
        stages.pass(plan.server.logged_in());
        Ok(Box::new(PostgresLink::new(plan, client, tokio::spawn(connection).abort_handle())))
    }
}
