//! The destination's settings, and what it can do.

use std::sync::Arc;

use towline_connector::{
    Capabilities, Charset, Destination, DestinationSettings, Failure, Link, OnDoubt, Trace, TransportInfo,
    Unfit, async_trait,
};
use towline_net::server_settings;
use towline_settings::SettingsError;

use crate::database::{Database, PORTS};
use crate::link::PostgresLink;
use crate::sql::{Action, Operation, qualified};

server_settings! {
    /// Writes each message's `pairs` to a PostgreSQL table, or calls a procedure with them.
    pub(crate) struct PostgresSettings {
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

impl DestinationSettings for PostgresSettings {
    fn build(self, _: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let server = self.server(PORTS)?;
        let (name, action) = self.action()?;
        self.check_names(name)?;
        if server.user.is_none() {
            return Err(SettingsError::new("`user` is missing"));
        }
        let capabilities = Capabilities {
            needs_json: true,
            takes_pairs: true,
            on_doubt: if self.exactly_once { OnDoubt::Ask } else { OnDoubt::Resend },
            ..Capabilities::PLAIN
        };
        let addresses = server.addresses(&format!("{name} in {}", self.database));
        let state_table = self.exactly_once.then(|| qualified(&self.state_table));
        let database = Arc::new(Database { server, name: self.database, action, state_table });
        Ok(Box::new(PostgresDestination { addresses, capabilities, database }))
    }
}

impl PostgresSettings {
    /// Gives the table's or the procedure's name as it was written, and what is done with it.
    fn action(&self) -> Result<(&str, Action), SettingsError> {
        if self.key.is_empty() != (self.operation == Operation::Insert) {
            return Err(SettingsError::new("`upsert` and `update` need a `key`, and nothing else takes one"));
        }
        match (&self.table, &self.procedure, self.operation) {
            (Some(name), None, operation) => {
                let key = self.key.clone();
                Ok((name, Action::Table { name: qualified(name), operation, key, bulk: self.bulk }))
            }
            (None, Some(name), Operation::Insert) => Ok((name, Action::Call(qualified(name)))),
            _ => Err(SettingsError::new("give either a `table` and its `operation`, or a `procedure`")),
        }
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

struct PostgresDestination {
    addresses: Vec<String>,
    capabilities: Capabilities,
    database: Arc<Database>,
}

#[async_trait]
impl Destination for PostgresDestination {
    fn addresses(&self) -> Vec<String> {
        self.addresses.clone()
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_payload(&self, payload: &[u8], _: Charset) -> Result<(), Unfit> {
        if !payload.trim_ascii_start().starts_with(b"{") {
            return Err(Unfit::new("a row is name-value pairs, or a JSON object"));
        }
        Ok(())
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        let connection = self.database.connect(address, trace).await?;
        Ok(Box::new(PostgresLink::new(self.database.clone(), connection)))
    }
}
