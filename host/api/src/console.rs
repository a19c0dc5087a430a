//! The console's server: its page, and the routes that the table opens to it.
//!
//! The token travels in a header and never in a cookie, so no other site can make a browser use it.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Method, Request, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_connector::{Listening, async_trait};
use towline_net::http::server::{self, HttpRejection, has_bearer_token, respond};
use towline_net::{Bind, Peer};
use towline_node::{ConsoleSettings, Node, Service};
use towline_settings::Secret;

use crate::call::{Access, Call};
use crate::{Api, router};

pub(crate) const DEFAULT_PORT: u16 = 8090;
const MAX_CONNECTIONS: usize = 256;
const TOKEN_BYTES: usize = 24;

macro_rules! assets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../web/", $name)))),*] };
}

const ASSETS: [(&str, &str); 20] = assets![
    "index.html",
    "console.css",
    "icon.svg",
    "api.js",
    "cards.js",
    "chart.js",
    "dom.js",
    "entry.js",
    "flow.js",
    "format.js",
    "freshness.js",
    "letters.js",
    "log.js",
    "main.js",
    "notices.js",
    "overview.js",
    "payload.js",
    "staging.js",
    "try.js",
    "validation.js"
];

const SECURITY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Where a console is.
pub(crate) struct ConsoleAddress {
    url: String,
    /// The console's token and its read-only one, each if the node made it.
    own_token: Option<Secret>,
    own_read_only_token: Option<Secret>,
}

impl ConsoleAddress {
    /// A link that signs in. A browser sends no fragment to the server, and the page takes this one out of its history.
    pub fn link(&self, is_read_only: bool) -> String {
        match if is_read_only { &self.own_read_only_token } else { &self.own_token } {
            Some(token) => format!("{}/#token={}", self.url, token.reveal()),
            None => format!("{}/", self.url),
        }
    }
}

/// The service that runs the console, from the `console` section of the configuration.
pub(crate) struct Console(pub Api);

#[async_trait]
impl Service for Console {
    fn name(&self) -> &'static str {
        "console"
    }

    async fn start(&self, node: &Arc<Node>, stop: watch::Receiver<()>) -> io::Result<Option<JoinHandle<()>>> {
        *self.0.console.lock() = None;
        let settings = &node.config().console;
        if !settings.enabled {
            return Ok(None);
        }
        match self.open(node, settings, stop).await {
            // A console that nobody has asked for never keeps a node from starting.
            Err(error) if settings.bind.is_none() => {
                tracing::warn!("there is no console: {error}");
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }

    fn address(&self) -> Option<String> {
        self.0.console.lock().as_ref().map(|console| console.url.clone())
    }
}

impl Console {
    async fn open(
        &self,
        node: &Arc<Node>,
        settings: &ConsoleSettings,
        stop: watch::Receiver<()>,
    ) -> io::Result<JoinHandle<()>> {
        let socket = listen(settings.bind.as_ref()).await?;
        let tls = settings.tls().map_err(io::Error::other)?;
        let token_or_own = |token: &Option<Secret>, file: &str| {
            token.clone().map_or_else(|| own_token(&node.project().data_dir.join(file)), Ok)
        };
        let token = token_or_own(&settings.token, "console.token")?;
        let read_only_token = token_or_own(&settings.read_only_token, "console-read-only.token")?;
        let own_token = settings.token.is_none().then(|| token.clone());
        let own_read_only_token = settings.read_only_token.is_none().then(|| read_only_token.clone());
        let host_names = tls.is_none().then(|| settings.host_names.clone());
        let console =
            ConsoleServer { node: node.clone(), api: self.0.clone(), token, read_only_token, host_names };
        let Listening { address, task } = server::serve(console, socket, tls, MAX_CONNECTIONS, stop)?;
        tracing::info!("the console is at {address}, and `towline console` gives a link that signs in");
        *self.0.console.lock() = Some(ConsoleAddress { url: address, own_token, own_read_only_token });
        Ok(task)
    }
}

async fn listen(bind: Option<&Bind>) -> io::Result<TcpListener> {
    if let Some(bind) = bind {
        return bind.listen().await;
    }
    match Bind::loopback(DEFAULT_PORT).listen().await {
        Ok(socket) => Ok(socket),
        Err(_) => Bind::loopback(0).listen().await,
    }
}

/// Reads the token that the node has made, or makes one.
fn own_token(path: &Path) -> io::Result<Secret> {
    if let Ok(kept) = std::fs::read_to_string(path)
        && kept.trim().len() == 2 * TOKEN_BYTES
    {
        return Ok(kept.trim().to_owned().into());
    }
    let mut random = [0; TOKEN_BYTES];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    let token = hex::encode(random);
    std::fs::write(path, format!("{token}\n"))?;
    Ok(token.into())
}

struct ConsoleServer {
    node: Arc<Node>,
    api: Api,
    token: Secret,
    read_only_token: Secret,
    /// The names that may stand in `Host`. With TLS this is `None`, since the certificate settles which names lead here.
    host_names: Option<Vec<String>>,
}

impl server::Service for ConsoleServer {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>, peer: &Peer) -> Response {
        let _working = peer.work();
        let mut response = if let Err(error) = check_site(request.headers(), self.host_names.as_deref()) {
            HttpRejection::new(StatusCode::FORBIDDEN, error).render().into_response()
        } else if let Some(asset) = asset(&request) {
            asset.into_response()
        } else {
            let tokens = [(&self.token, Access::Console), (&self.read_only_token, Access::Viewer)];
            let given = tokens.into_iter().find(|(token, _)| has_bearer_token(request.headers(), token));
            let access = given.map_or(Access::Public, |(_, access)| access);
            let name = format!("console, from {}", peer.address.ip());
            router::answer(
                Call::new(self.node.clone(), self.api.clone(), name, access),
                request.map(Body::new),
            )
            .await
        };
        for (name, value) in SECURITY_HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

/// Why a request seems to come from another site's page.
#[derive(Debug, thiserror::Error)]
enum ForeignSite {
    /// The site has pointed its own name at this address.
    #[error("the console is not known by this name; see `console.host_names`")]
    Host,
    /// The browser says that the page is another site's.
    #[error("requests from other sites are not allowed")]
    Origin,
}

fn check_site(headers: &HeaderMap, host_names: Option<&[String]>) -> Result<(), ForeignSite> {
    let text_of = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or("?"));
    let authority = text_of(header::HOST).unwrap_or("localhost");
    let name = authority.parse::<Authority>().map(|found| found.host().to_lowercase()).unwrap_or_default();
    let is_known = name == "localhost"
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host_names.is_none_or(|names| names.iter().any(|each| each.eq_ignore_ascii_case(&name)));
    if !is_known {
        return Err(ForeignSite::Host);
    }
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site == authority);
    if text_of(header::ORIGIN).is_none_or(is_own) { Ok(()) } else { Err(ForeignSite::Origin) }
}

/// The file of the console's page that a request asks for, if it asks for one.
fn asset(request: &Request<Incoming>) -> Option<server::Response> {
    let wanted = match request.uri().path() {
        "/" => "index.html",
        path => path.trim_start_matches('/'),
    };
    let (file, text) = ASSETS.iter().find(|(file, _)| *file == wanted && request.method() == Method::GET)?;
    let content_type = match file.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(respond(StatusCode::OK, content_type, *text))
}
