//! The console's server: its page, the admin API, metrics and health checks.
//!
//! The token travels in a header and never in a cookie, so no other site can make a browser use it.

mod api;
mod metrics;
mod openapi;
mod settings;
mod staging;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_settings::Secret;
use towline_transports::web::{self, Refusal, Response, Service, Visitor, bears, respond};
use towline_transports::{Bind, Rejection, RejectionKind};

use self::api::{Call, OPERATIONS};
pub use self::openapi::openapi;
pub(crate) use self::settings::ConsoleSettings;
use crate::Node;
use crate::intake::unavailable;

const USUAL_PORT: u16 = 8090;
const MAX_CONNECTIONS: usize = 256;

macro_rules! assets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

const ASSETS: [(&str, &str); 10] = assets![
    "index.html",
    "console.css",
    "icon.svg",
    "main.js",
    "shared.js",
    "overview.js",
    "chart.js",
    "log.js",
    "letters.js",
    "staging.js"
];

const SAFEGUARDS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Where a console is.
pub(crate) struct Door {
    pub address: String,
    /// Its token, if the node made that.
    own_token: Option<Secret>,
}

impl Door {
    /// A browser sends no fragment to the server, and the page takes this one out of its history.
    pub fn link(&self) -> String {
        self.own_token
            .iter()
            .fold(format!("{}/", self.address), |link, token| format!("{link}#token={}", token.reveal()))
    }
}

struct Console {
    node: Arc<Node>,
    token: Secret,
    /// With TLS, the certificate settles which names lead here.
    host_names: Option<Vec<String>>,
}

/// Gives a task that ends once `stop` has changed. A console that nobody has asked for never keeps a node from starting.
pub(crate) async fn serve(
    node: &Arc<Node>,
    settings: &ConsoleSettings,
    stop: watch::Receiver<()>,
) -> io::Result<Option<JoinHandle<()>>> {
    *node.console.lock() = None;
    if !settings.enabled {
        return Ok(None);
    }
    match open(node, settings, stop).await {
        Err(error) if settings.bind.is_none() => {
            tracing::warn!("there is no console: {error}");
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

async fn open(
    node: &Arc<Node>,
    settings: &ConsoleSettings,
    stop: watch::Receiver<()>,
) -> io::Result<JoinHandle<()>> {
    let listener =
        match (&settings.bind, settings.bind.clone().unwrap_or(Bind::loopback(USUAL_PORT)).listen().await) {
            (None, Err(_)) => Bind::loopback(0).listen().await?,
            (_, listener) => listener?,
        };
    let (tls, token) = (
        settings.tls().map_err(io::Error::other)?,
        settings.token.clone().map_or_else(|| own_token(node), Ok)?,
    );
    let console = Console {
        node: node.clone(),
        token: token.clone(),
        host_names: tls.is_none().then(|| settings.host_names.clone()),
    };
    let (address, task) = web::serve(console, (listener, tls, MAX_CONNECTIONS), stop)?;
    tracing::info!("the console is at {address}, and `towline console` gives a link that signs in");
    *node.console.lock() = Some(Door { address, own_token: settings.token.is_none().then_some(token) });
    Ok(task)
}

fn own_token(node: &Node) -> io::Result<Secret> {
    let (path, mut random) = (node.project.data_dir.join("console.token"), [0; 24]);
    if let Some(kept) =
        std::fs::read_to_string(&path).ok().filter(|kept| kept.trim().len() == 2 * random.len())
    {
        return Ok(kept.trim().to_owned().into());
    }
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    std::fs::write(&path, hex::encode(random) + "\n").map(|()| hex::encode(random).into())
}

impl Service for Console {
    async fn answer(&self, request: Request<Incoming>, caller: &Visitor) -> Response {
        let _working = caller.work();
        let mut response =
            self.route(request, caller.address).await.unwrap_or_else(|refusal| refusal.render());
        SAFEGUARDS.iter().for_each(|(name, value)| {
            _ = response.headers_mut().insert(*name, HeaderValue::from_static(value))
        });
        response
    }
}

impl Console {
    async fn route(&self, request: Request<Incoming>, caller: SocketAddr) -> Result<Response, Refusal> {
        let ((head, _), mut name) = (request.into_parts(), "");
        self.check_site(&head.headers).map_err(|problem| Refusal::new(StatusCode::FORBIDDEN, problem))?;
        let path = head.uri.path();
        let asset = ASSETS
            .iter()
            .find(|(file, _)| *file == if path == "/" { "index.html" } else { path.trim_start_matches('/') });
        if let Some((file, text)) = asset.filter(|_| head.method == Method::GET) {
            return Ok(respond(StatusCode::OK, content_type(file), *text));
        }
        let operation = OPERATIONS.iter().find(|each| {
            each.method == head.method && each.name_in(path).inspect(|found| name = found).is_some()
        });
        let operation = operation.ok_or_else(|| {
            Rejection::new(RejectionKind::Unknown, "there is no such call; /openapi.json lists them")
        })?;
        if !operation.is_public() && !bears(&head.headers, &self.token) {
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "this needs `Authorization: Bearer` and the console's token",
            ));
        }
        let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy().into();
        let call = Call { node: self.node.clone(), name, by: format!("console, from {}", caller.ip()) };
        // An action is seen through, and recorded, even if its caller goes.
        Ok(tokio::spawn((operation.run)(call, head.uri.query().unwrap_or_default())?)
            .await
            .map_err(unavailable)??)
    }

    /// A page of another site says so in `Origin`. One that has pointed its own name here has that name in `Host`.
    fn check_site(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let [host, origin] = [header::HOST, header::ORIGIN]
            .map(|name| headers.get(name).map(|value| value.to_str().unwrap_or("?")));
        let authority = host.unwrap_or("localhost");
        let name = authority
            .parse::<hyper::http::uri::Authority>()
            .map(|found| found.host().to_lowercase())
            .unwrap_or_default();
        let is_own = name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if !is_own
            && self
                .host_names
                .as_ref()
                .is_some_and(|names| !names.iter().any(|each| each.eq_ignore_ascii_case(&name)))
        {
            Err("the console is not known by this name; see `console.host_names`")
        } else if origin
            .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, site)| site != authority))
        {
            Err("requests from other sites are not allowed")
        } else {
            Ok(())
        }
    }
}

fn content_type(file: &str) -> &'static str {
    match file.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
