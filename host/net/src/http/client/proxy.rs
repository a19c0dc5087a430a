//! Reaches a server through an HTTP proxy.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Empty;
use hyper::client::conn::http1::Builder;
use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::task::JoinSet;
use towline_connector::{Failure, FailureKind, Trace};
use towline_settings::{Secret, SettingsError};

use crate::{Address, Endpoint, Exposure, Stream, broken};

pub(super) const BAD_PROXY_LOGIN: &str =
    "the proxy's login is missing or wrong; write http://USER:PASSWORD@HOST:PORT in `proxy`";

#[derive(Clone)]
pub(super) struct Proxy {
    pub endpoint: Endpoint,
    /// The value of `Proxy-Authorization`.
    pub login: Option<HeaderValue>,
    /// The texts that must not be repeated from an answer.
    pub secrets: Vec<String>,
}

impl Proxy {
    /// Reads `http://user:password@host:port`, as the usual variables hold it. An empty text is no proxy.
    pub fn parse(url: &Secret, password_in_clear: bool) -> Result<Option<Self>, SettingsError> {
        let text = url.reveal().trim().trim_end_matches('/');
        let rest = match text.split_once("://") {
            _ if text.is_empty() => return Ok(None),
            Some(("http", rest)) => rest,
            Some(_) => {
                return Err(SettingsError::new(
                    "a proxy's URL starts with http://, for https:// servers too",
                ));
            }
            None => text,
        };
        let (login, host) = rest.rsplit_once('@').map_or((None, rest), |(login, host)| (Some(login), host));
        let uri = host.parse::<Uri>().ok().filter(|uri| uri.path().is_empty());
        let address = uri.and_then(|uri| Address::new(uri.host()?, uri.port_u16()?).ok());
        let address = address.ok_or_else(|| SettingsError::new("write a proxy as http://HOST:PORT"))?;
        let mut proxy = Self { endpoint: Endpoint { address, tls: None }, login: None, secrets: Vec::new() };
        if let Some(login) = login {
            let exposure =
                Exposure { is_encrypted: false, is_loopback: proxy.endpoint.address.is_loopback() };
            let help = "a proxy is spoken to without TLS; `password_in_clear: true` allows its login";
            exposure.check_secret("the proxy's password", password_in_clear, help)?;
            let login = percent_decode_str(login).decode_utf8_lossy();
            let encoded = BASE64_STANDARD.encode(&*login);
            proxy.login = format!("Basic {encoded}").try_into().ok();
            proxy.secrets = vec![encoded, login.split_once(':').unwrap_or_default().1.into()];
        }
        Ok(Some(proxy))
    }

    /// Connects to the proxy itself.
    pub async fn reach(&self, trace: &mut Trace) -> Result<impl Stream + use<>, Failure> {
        self.endpoint.reach(trace).await.map_err(|failure| self.blame(failure))
    }

    /// Opens a tunnel to a server with CONNECT.
    pub async fn tunnel(&self, server: &Address, trace: &mut Trace) -> Result<impl Stream + use<>, Failure> {
        let stream = TokioIo::new(self.reach(trace).await?);
        trace.begin("proxy");
        let lost = |error: hyper::Error| self.blame(broken(FailureKind::LinkDown, &error));
        let (mut sender, connection) =
            Builder::new().title_case_headers(true).handshake(stream).await.map_err(lost)?;
        let mut task = JoinSet::new();
        task.spawn(connection.with_upgrades());
        let request = Request::connect(server.to_string()).header(header::HOST, server.to_string());
        let mut request = request
            .body(Empty::<Bytes>::new())
            .map_err(|error| Failure::new(FailureKind::Misconfigured, error))?;
        request.headers_mut().extend(self.login.clone().map(|login| (header::PROXY_AUTHORIZATION, login)));
        let response = sender.send_request(request).await.map_err(lost)?;
        if !response.status().is_success() {
            return Err(self.refusal(response.status()));
        }
        let tunnel = hyper::upgrade::on(response).await.map_err(lost)?;
        trace.pass(format!("{} opened a tunnel to {server}", self.endpoint.address));
        Ok(TokioIo::new(tunnel))
    }

    /// The failure of a proxy that has answered with this status, in place of passing a request on.
    pub fn refusal(&self, status: StatusCode) -> Failure {
        let said = format!("HTTP {status}");
        self.blame(match status.as_u16() {
            // Some proxies answer a wrong login with 401.
            401 | 407 => Failure::bad_login(said).hint(BAD_PROXY_LOGIN),
            500.. => Failure::new(FailureKind::LinkDown, said).hint("the proxy cannot reach the server"),
            _ => Failure::new(FailureKind::Misconfigured, said)
                .hint("the proxy does not allow that server or port"),
        })
    }

    fn blame(&self, failure: Failure) -> Failure {
        Failure { message: format!("the proxy {}: {}", self.endpoint.address, failure.message), ..failure }
    }
}
