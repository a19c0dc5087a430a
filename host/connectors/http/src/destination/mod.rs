//! The `http` destination.

mod body;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{
    Batch, Capabilities, Charset, Confirmation, Content, Destination, DestinationSettings, Failure, Link,
    Message, Probe, Replies, RequestReply, Trace, TransportInfo, Unfit, async_trait,
};
use towline_net::TlsSettings;
use towline_net::http::client::{
    Auth, Client, ClientSettings, Compression, CsrfSettings, Session, is_reserved_header,
};
use towline_outcomes::OutcomeSettings;
use towline_settings::{Secret, SettingsError};

use self::body::BodyFormat;

/// Sends payloads to a URL. Any 2xx but 207 confirms them, unless `outcomes` says otherwise.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpSettings {
    /// An `http://` or `https://` address. Its path and query can have placeholders. Its query is never printed, nor what a variable or a file puts in its path.
    url: Secret,
    /// The requests' method, such as PUT or PATCH. Without this, POST.
    method: Option<String>,
    /// In place of the URL's host and port, several to try in order: `a(443),b(443)`.
    connections: Option<String>,
    /// How many payloads a request carries, and how.
    #[serde(default)]
    body: BodyFormat,
    /// The login.
    auth: Option<Auth>,
    /// Lets that login, the proxy's, or a key in the URL or a header, cross the network over `http://`.
    #[serde(default)]
    password_in_clear: bool,
    /// Headers for every request. Their values can have placeholders, and are never printed.
    headers: Option<IndexMap<String, Secret>>,
    /// Authorities and a client certificate, for `https://`.
    tls: Option<TlsSettings>,
    /// An HTTP proxy, as `http://HOST:PORT` or `http://USER:PASSWORD@HOST:PORT`. The token server is reached through it too.
    proxy: Option<Secret>,
    csrf: Option<CsrfSettings>,
    #[serde(default)]
    compression: Compression,
    outcomes: Option<OutcomeSettings>,
}

impl DestinationSettings for HttpSettings {
    fn build(self, transport: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let settings = ClientSettings {
            method: self.method.as_deref().unwrap_or("POST"),
            connections: self.connections.as_deref(),
            auth: self.auth.as_ref(),
            password_in_clear: self.password_in_clear,
            headers: self.headers.as_ref(),
            tls: self.tls.as_ref(),
            proxy: self.proxy.as_ref(),
            csrf: self.csrf.as_ref(),
            compression: self.compression,
            outcomes: self.outcomes.as_ref(),
            time_limit: transport.execution_timeout,
            ..ClientSettings::new(&self.url)
        };
        let client = settings.build()?;
        let placeholders = client.placeholders();
        let is_single = self.body == BodyFormat::Single;
        if !is_single && !placeholders.is_empty() {
            let problem = "placeholders need `body: single`, since each message has its own values";
            return Err(SettingsError::new(problem).under("body"));
        }
        let capabilities = Capabilities {
            // The messages behind a refused one in its batch would pass it.
            one_at_a_time: is_single || (client.has_results() && transport.is_strictly_ordered),
            needs_json: self.body == BodyFormat::Array,
            leaves_holes: client.has_results(),
            takes_pairs: true,
            placeholders,
            replies: if is_single { Replies::Given } else { Replies::NotAsSet("it needs `body: single`") },
            ..Capabilities::PLAIN
        };
        Ok(Box::new(HttpDestination { client, body: self.body, capabilities }))
    }
}

struct HttpDestination {
    client: Client,
    body: BodyFormat,
    capabilities: Capabilities,
}

#[async_trait]
impl Destination for HttpDestination {
    fn addresses(&self) -> Vec<String> {
        self.client.addresses()
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_payload(&self, payload: &[u8], charset: Charset) -> Result<(), Unfit> {
        self.body.check_payload(payload, charset)
    }

    fn takes_header(&self, name: &str) -> bool {
        self.body == BodyFormat::Single && !is_reserved_header(name)
    }

    fn check_message(&self, _: &[u8], _: Content, headers: &[(String, String)]) -> Result<(), Unfit> {
        self.client.check_placeholders(headers)
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        Ok(Box::new(HttpLink { session: self.client.connect(address, trace).await?, body: self.body }))
    }
}

struct HttpLink {
    session: Session,
    body: BodyFormat,
}

#[async_trait]
impl Link for HttpLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        self.session.send(self.body.request(batch.messages())?, |index| batch.confirm(index)).await
    }

    async fn probe(&mut self, _: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        self.session.probe(trace).await
    }

    fn request_reply(&mut self) -> Option<&mut dyn RequestReply> {
        Some(self)
    }
}

#[async_trait]
impl RequestReply for HttpLink {
    async fn request(&mut self, message: &Message) -> Result<(Confirmation, Vec<u8>), Failure> {
        self.session.send_for_reply(self.body.request(std::slice::from_ref(message))?).await
    }
}
