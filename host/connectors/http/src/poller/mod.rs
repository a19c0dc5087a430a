//! The `http_poll` listener: asks a URL for records, and commits how far it has got with them.

mod cursor;
mod page;
mod progress;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{
    Failure, ListenerContext, Source, SourceContext, SourceSettings, Subscription, Target, Trace, async_trait,
};
use towline_net::TlsSettings;
use towline_net::http::client::{Auth, Client, ClientSettings};
use towline_settings::{Period, Secret, SettingsError};

use self::cursor::Cursor;
use self::page::Paths;
use self::progress::Progress;
use self::subscription::{Poller, Request};

/// Asks a URL for records at an interval.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpPollSettings {
    /// An `http://` or `https://` address. It can have `{{ cursor }}` and `{{ page }}`.
    url: Secret,
    /// The map or router that the records are for.
    map: Option<String>,
    /// In place of `map`, the transport that takes them as ready payloads.
    transport: Option<String>,
    /// The pause after a poll that has found nothing more.
    #[serde(default = "every")]
    every: Period,
    /// The path of the list of records in a reply, such as `d.results`. Without this, the reply is a list or one record.
    records: Option<String>,
    /// The path of the number or time in each record that grows, such as `id`. Each record is then taken once.
    cursor: Option<String>,
    /// In place of `cursor`, the path in a reply of the token or link with which to ask for what follows.
    next_cursor: Option<String>,
    /// The cursor of the first poll. Without this, a parameter that has `{{ cursor }}` is left out of it.
    start: Option<String>,
    /// The path in a reply of the next page's link, or of its token for `{{ page }}`. Without this, `{{ page }}` counts from 1, or a `Link` header is followed.
    next_page: Option<String>,
    /// The login.
    auth: Option<Auth>,
    /// Lets that login, the proxy's, or a key in the URL or a header, cross the network over `http://`.
    #[serde(default)]
    password_in_clear: bool,
    /// Headers for every request. Their values are never printed.
    headers: Option<IndexMap<String, Secret>>,
    /// Authorities and a client certificate, for `https://`.
    tls: Option<TlsSettings>,
    /// An HTTP proxy, as `http://HOST:PORT` or `http://USER:PASSWORD@HOST:PORT`. The token server is reached through it too.
    proxy: Option<Secret>,
    /// How long a request may take.
    #[serde(default = "timeout")]
    timeout: Period,
}

fn every() -> Period {
    Period::seconds(10)
}

fn timeout() -> Period {
    Period::seconds(30)
}

impl SourceSettings for HttpPollSettings {
    fn build(self, context: &ListenerContext) -> Result<Box<dyn Source>, SettingsError> {
        self.every.check_above_zero("every")?;
        self.timeout.check_above_zero("timeout")?;
        let settings = ClientSettings {
            method: "GET",
            auth: self.auth.as_ref(),
            password_in_clear: self.password_in_clear,
            headers: self.headers.as_ref(),
            tls: self.tls.as_ref(),
            proxy: self.proxy.as_ref(),
            time_limit: self.timeout.0,
            ..ClientSettings::new(&self.url)
        };
        let client = settings.build()?;
        let placeholders = client.placeholders();
        if let Some(other) = placeholders.iter().find(|name| !matches!(name.as_str(), "cursor" | "page")) {
            let error = SettingsError::new(format!("a poll has no `{other}`"));
            return Err(error.help("its placeholders are {{ cursor }} and {{ page }}").under("url"));
        }
        let [asks_cursor, asks_page] =
            ["cursor", "page"].map(|name| placeholders.iter().any(|each| each == name));
        match (&self.cursor, &self.next_cursor) {
            (Some(_), Some(_)) => return Err(SettingsError::new("give either `cursor` or `next_cursor`")),
            (None, None) if asks_cursor || self.start.is_some() => {
                return Err(SettingsError::new("`{{ cursor }}` and `start` need `cursor` or `next_cursor`"));
            }
            _ => {}
        }
        let counts_pages = asks_page && self.next_page.is_none();
        let Self { records, cursor, next_cursor, next_page, .. } = self;
        Ok(Box::new(HttpSource(Arc::new(Poll {
            client,
            target: Target::one_of(self.map.as_deref(), self.transport.as_deref())?,
            key: format!("http_poll/{}", context.name),
            paths: Paths { records, cursor, next_cursor, next_page, counts_pages },
            start: self.start.map(Cursor::new),
            asks_cursor,
            asks_page,
            every: self.every.0,
            timeout: self.timeout.0,
        }))))
    }
}

/// The checked settings.
struct Poll {
    client: Client,
    target: Target,
    /// The key of the position.
    key: String,
    paths: Paths,
    start: Option<Cursor>,
    /// Whether a request has `{{ cursor }}`.
    asks_cursor: bool,
    /// Whether a request has `{{ page }}`.
    asks_page: bool,
    every: Duration,
    timeout: Duration,
}

impl Poll {
    /// False if each poll takes all that the server has.
    fn has_position(&self) -> bool {
        self.paths.cursor.is_some() || self.paths.next_cursor.is_some()
    }
}

struct HttpSource(Arc<Poll>);

#[async_trait]
impl Source for HttpSource {
    fn addresses(&self) -> Vec<String> {
        self.0.client.addresses()
    }

    fn target(&self) -> Target {
        self.0.target.clone()
    }

    fn position_key(&self) -> Option<&str> {
        self.0.has_position().then_some(&self.0.key)
    }

    async fn open(&self, address: usize, context: &SourceContext) -> Result<Box<dyn Subscription>, Failure> {
        let poll = self.0.clone();
        let stored = context.position(&poll.key).await.filter(|_| poll.has_position());
        let progress =
            stored.map_or_else(|| Ok(Progress::at(poll.start.clone())), |stored| Progress::read(&stored))?;
        let session = poll.client.connect(address, &mut Trace::default()).await?;
        Ok(Box::new(Poller::new(poll, session, progress, context.clone())))
    }

    async fn probe(&self, address: usize, trace: &mut Trace) -> Result<(), Failure> {
        let poll = &self.0;
        let mut session = poll.client.connect(address, trace).await?;
        trace.begin("request");
        let fetched = Request::first(poll, poll.start.as_ref()).send(&mut session, poll.timeout).await;
        if fetched.as_ref().is_err_and(|failure| failure.is_bad_login) {
            trace.begin("login");
        }
        let fetched = fetched?;
        trace.pass(format!("the reply has {} bytes", fetched.body.len()));
        trace.begin("records");
        let page = poll.paths.read(fetched)?;
        let more = if page.next.is_some() { ", and another page follows" } else { "" };
        trace.pass(format!("it has {} record(s){more}", page.items.len()));
        Ok(())
    }
}
