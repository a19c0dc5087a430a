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
use towline_net::http::client::{Auth, Client, ClientSettings, Session, is_reserved_header};
use towline_settings::{Secret, SettingsError};

use self::body::BodyFormat;

/// POSTs payloads to a URL. Any 2xx but 207 confirms them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpSettings {
    /// An `http://` or `https://` address. Its path and query can have placeholders. Its query is never printed, nor what a variable or a file puts in its path.
    url: Secret,
    /// In place of the URL's host and port, several to try in order: `a(443),b(443)`.
    connections: Option<String>,
    /// How many payloads a request carries, and how.
    #[serde(default)]
    body: BodyFormat,
    /// The login.
    auth: Option<Auth>,
    /// Lets that login, or a key in the URL or a header, cross the network over `http://`.
    #[serde(default)]
    password_in_clear: bool,
    /// Headers for every request. Their values can have placeholders, and are never printed.
    headers: Option<IndexMap<String, Secret>>,
    /// Authorities and a client certificate, for `https://`.
    tls: Option<TlsSettings>,
}

impl DestinationSettings for HttpSettings {
    fn build(self, _: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let settings = ClientSettings {
            url: &self.url,
            connections: self.connections.as_deref(),
            auth: self.auth.as_ref(),
            password_in_clear: self.password_in_clear,
            headers: &self.headers.unwrap_or_default(),
            tls: self.tls.as_ref(),
            refusal_words: &[],
        };
        let client = settings.build()?;
        let placeholders = client.placeholders();
        let is_single = self.body == BodyFormat::Single;
        if !is_single && !placeholders.is_empty() {
            let problem = "placeholders need `body: single`, since each message has its own values";
            return Err(SettingsError::new(problem).under("body"));
        }
        let capabilities = Capabilities {
            one_at_a_time: is_single,
            needs_json: self.body == BodyFormat::Array,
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
        self.session.post(self.body.post(batch.messages())?).await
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
        self.session.post_for_reply(self.body.post(std::slice::from_ref(message))?).await
    }
}
