//! Posts messages to a URL, and sorts the answers into the contract's outcomes.
//!
//! [`ClientSettings`] are checked into a [`Client`], which opens a [`Session`] for each link. The connector supplies
//! only the bodies and each message's own headers.

mod answer;
mod connection;
mod secrets;
mod session;
mod settings;
mod socket;
mod template;

use std::sync::Arc;

use hyper::header::{self, HeaderMap, HeaderValue};
use towline_connector::pattern::Pattern;
use towline_connector::{Failure, Trace, Unfit};

use self::connection::Connection;
pub use self::session::{Post, Session, is_reserved_header};
pub use self::settings::{Auth, ClientSettings};
use self::template::Template;
use crate::{Endpoint, Server};

/// A URL to post to, with its login and headers.
pub struct Client {
    server: Server,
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

    /// Refuses a message whose headers cannot fill in the placeholders.
    pub fn check_placeholders(&self, headers: &[(String, String)]) -> Result<(), Unfit> {
        if !self.template.is_fixed() {
            self.template.fill(headers, &mut HeaderMap::new())?;
        }
        Ok(())
    }

    /// Connects to the address at this index.
    pub async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Session, Failure> {
        let endpoint = self.server.endpoints[address].clone();
        let authority = endpoint.address.to_string();
        let usual_port = if endpoint.tls.is_some() { ":443" } else { ":80" };
        let mut headers = self.template.headers.clone();
        if let Ok(host) = HeaderValue::from_str(authority.strip_suffix(usual_port).unwrap_or(&authority)) {
            headers.entry(header::HOST).or_insert(host);
        }
        let connection = Connection::connect(endpoint, trace).await?;
        Ok(Session { connection, headers, template: self.template.clone() })
    }
}
