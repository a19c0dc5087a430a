//! Sends messages to a URL, and sorts the answers into the contract's outcomes.
//!
//! [`ClientSettings`] are checked into a [`Client`], which opens a [`Session`] for each link. The connector supplies
//! only the bodies and each message's own headers.

mod answer;
mod compression;
mod connection;
mod csrf;
mod get;
mod login;
mod oauth2;
mod probe;
mod proxy;
mod secrets;
mod session;
mod settings;
mod shared;
mod socket;
mod template;

use std::sync::Arc;

use hyper::header::{self, HeaderMap, HeaderValue};
use towline_connector::pattern::Pattern;
use towline_connector::{Failure, Trace, Unfit};

pub use self::compression::Compression;
use self::connection::Connection;
pub use self::csrf::CsrfSettings;
pub use self::get::Fetched;
pub use self::oauth2::{OAuth2Settings, Token, TokenRoute, Tokens};
use self::proxy::Proxy;
pub use self::session::{Outgoing, Session, is_reserved_header};
pub use self::settings::{Auth, ClientSettings};
use self::template::Template;
use crate::{Endpoint, Exposure, Server};

/// A URL to send to, with its login and headers.
pub struct Client {
    server: Server,
    proxy: Option<Proxy>,
    exposure: Exposure,
    /// The URL's path, with its secrets starred out.
    shown_path: String,
    template: Arc<Template>,
}

impl Client {
    /// The URL at each of its addresses, as operators may see it.
    pub fn addresses(&self) -> Vec<String> {
        let show = |Endpoint { address, tls }: &Endpoint| {
            format!("http{}://{address}{}", if tls.is_some() { "s" } else { "" }, self.shown_path)
        };
        self.server.endpoints.iter().map(show).collect()
    }

    /// The expressions in the placeholders of the URL and the headers.
    pub fn placeholders(&self) -> Vec<String> {
        self.template.patterns().flat_map(Pattern::placeholders).map(Into::into).collect()
    }

    /// Whether the server's reply has a result for each message of a batch.
    pub fn has_results(&self) -> bool {
        self.template.outcomes.as_ref().is_some_and(towline_outcomes::Outcomes::has_results)
    }

    /// Refuses a message whose headers cannot fill in the placeholders.
    pub fn check_placeholders(&self, headers: &[(String, String)]) -> Result<(), Unfit> {
        if !self.template.is_fixed() {
            self.template.fill(headers, &mut HeaderMap::new())?;
        }
        Ok(())
    }

    /// Connects to the address at this index.
    pub async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Session, Failure> {
        let mut session = self.open(address, trace).await?;
        if trace.is_validation() {
            session.connection.probe_proxy(trace).await?;
        }
        if let Some(tokens) = &self.template.tokens {
            tokens.get_traced(trace).await?;
        }
        Ok(session)
    }

    async fn open(&self, address: usize, trace: &mut Trace) -> Result<Session, Failure> {
        let endpoint = self.server.endpoints[address].clone();
        let authority = endpoint.address.to_string();
        let usual_port = if endpoint.tls.is_some() { ":443" } else { ":80" };
        let mut headers = self.template.headers.clone();
        if let Ok(host) = HeaderValue::from_str(authority.strip_suffix(usual_port).unwrap_or(&authority)) {
            headers.entry(header::HOST).or_insert(host);
        }
        let connection = Connection::connect(endpoint, self.proxy.clone(), trace).await?;
        Ok(Session { connection, headers, template: self.template.clone() })
    }
}
