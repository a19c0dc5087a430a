//! Gets access tokens with OAuth2's client credentials grant (RFC 6749, 4.4).

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::Uri;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_connector::pattern::check_no_placeholder;
use towline_connector::{Failure, FailureKind, Trace};
use towline_settings::{Secret, SettingsError};

use super::answer::Answer;
use super::shared::Shared;
use super::{Auth, Client, ClientSettings};
use crate::TlsSettings;

/// A token is renewed this long before it ends, or halfway through a short life.
const MARGIN: Duration = Duration::from_secs(60);

/// After a renewal has failed, the next waits this long while the old token lasts.
const RENEWAL_PAUSE: Duration = Duration::from_secs(15);

/// A server that names no lifetime, or an absurd one, is asked again after this long.
const LONGEST_LIFE: Duration = Duration::from_secs(86_400);

/// OAuth2 client credentials.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2Settings {
    /// The token server's address.
    pub(super) token_url: Secret,
    /// The client's id.
    client_id: String,
    /// The client's secret.
    client_secret: Secret,
    /// The scopes to ask for, with spaces between them.
    scope: Option<String>,
    /// Further parameters of the request, such as `audience` or `resource`.
    #[serde(default)]
    parameters: IndexMap<String, String>,
    /// How the client's id and secret are sent.
    #[serde(default)]
    credentials: Credentials,
    /// The token server's own TLS settings. Without them it has the destination's `ca_file` and client certificate.
    tls: Option<TlsSettings>,
}

/// Where a client's id and secret go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Credentials {
    /// In a basic login, which every server should take.
    #[default]
    Basic,
    /// Among the request's parameters.
    Form,
}

/// What a token server's client takes over from the connector that needs the tokens.
pub struct TokenRoute<'a> {
    /// The TLS settings for a token server that has none of its own.
    pub tls: Option<TlsSettings>,
    /// The proxy.
    pub proxy: Option<&'a Secret>,
    /// Lets the client's secret cross the network over `http://`.
    pub password_in_clear: bool,
    /// How long the token server has to answer.
    pub time_limit: Duration,
}

impl OAuth2Settings {
    /// Checks the settings, and reads the files that they name.
    pub fn build(&self, route: TokenRoute) -> Result<Tokens, SettingsError> {
        check_no_placeholder("token_url", self.token_url.reveal())?;
        let secret = self.client_secret.reveal();
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        form.extend(self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let login =
            Auth::Basic { user: form_encoded(&self.client_id), password: form_encoded(secret).into() };
        if self.credentials == Credentials::Form {
            form.extend([("client_id", self.client_id.as_str()), ("client_secret", secret)]);
        }
        let is_https =
            self.token_url.reveal().parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
        let settings = ClientSettings {
            auth: (self.credentials == Credentials::Basic).then_some(&login),
            password_in_clear: route.password_in_clear,
            tls: self.tls.as_ref().or(route.tls.as_ref().filter(|_| is_https)),
            proxy: route.proxy,
            url_key: "token_url",
            ..ClientSettings::new(&self.token_url)
        };
        let client = settings.build()?;
        let help = "use https://, or set `password_in_clear: true` if the server has no TLS";
        let checked = client.exposure.check_secret("the client's secret", route.password_in_clear, help);
        checked.map_err(|error| error.under("token_url"))?;
        Ok(Tokens {
            client,
            form: serde_urlencoded::to_string(form).map_err(SettingsError::new)?,
            secrets: vec![secret.into()],
            time_limit: route.time_limit,
            token: Shared::default(),
        })
    }
}

fn form_encoded(text: &str) -> String {
    let pair = serde_urlencoded::to_string([("", text)]).unwrap_or_default();
    pair.trim_start_matches('=').into()
}

/// An access token.
#[derive(Clone)]
pub struct Token {
    /// Its text, which is a secret.
    pub text: Arc<str>,
    /// When it ends.
    pub ends_at: Instant,
    renew_at: Instant,
}

/// Keeps one token for all of a destination's links.
pub struct Tokens {
    client: Client,
    form: String,
    secrets: Vec<String>,
    time_limit: Duration,
    token: Shared<Token>,
}

impl Tokens {
    /// Gives a token that is not about to end.
    pub async fn get(&self) -> Result<Token, Failure> {
        let mut slot = self.token.lock().await;
        if let Some(token) = slot.value.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.clone());
        }
        let failure = match slot.fill(self.fetch_in_time()).await {
            Ok(token) => return Ok(token.clone()),
            Err(failure) => failure,
        };
        let now = Instant::now();
        let old = slot.value.as_mut().filter(|token| now < token.ends_at).ok_or(failure)?;
        old.renew_at = (now + RENEWAL_PAUSE).min(old.ends_at);
        Ok(old.clone())
    }

    /// Gets a token as a stage of making a connection.
    pub async fn get_traced(&self, trace: &mut Trace) -> Result<Token, Failure> {
        trace.begin("token");
        let token = self.get().await?;
        let seconds = token.ends_at.saturating_duration_since(Instant::now()).as_secs_f64();
        trace.pass(format!("{} gave a token, to be used for {seconds:.0} s", self.client.addresses()[0]));
        Ok(token)
    }

    /// Forgets a token that a server has turned down, unless it has been replaced already.
    pub async fn discard(&self, token: &Token) {
        self.token.lock().await.value.take_if(|held| Arc::ptr_eq(&held.text, &token.text));
    }

    /// Forgets any token.
    pub async fn clear(&self) {
        self.token.lock().await.value = None;
    }

    async fn fetch_in_time(&self) -> Result<Token, Failure> {
        let late = || Failure::connection_timeout(self.time_limit).hint("the token server is down or hung");
        let fetched =
            tokio::time::timeout(self.time_limit, self.fetch()).await.unwrap_or_else(|_| Err(late()));
        fetched.map_err(|failure| Failure {
            message: format!("the token server {}: {}", self.client.addresses()[0], failure.message),
            ..failure.before_sending()
        })
    }

    async fn fetch(&self) -> Result<Token, Failure> {
        let asked_at = Instant::now();
        let answer = self.client.open(0, &mut Trace::default()).await?.post_form(&self.form).await?;
        let reply: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        if !answer.status.is_success() {
            return Err(self.refusal(&answer, reply["error"].as_str()));
        }
        let is_text = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        // The body is left out, since it may have a token under another name.
        let text = reply["access_token"].as_str().filter(is_text).ok_or_else(|| {
            Failure::new(FailureKind::Misconfigured, "its answer has no `access_token`")
                .hint("see `token_url`")
        })?;
        // Some servers give the lifetime as a text.
        let seconds = reply["expires_in"].as_f64().or_else(|| reply["expires_in"].as_str()?.parse().ok());
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let life = life.filter(|life| !life.is_zero()).map_or(LONGEST_LIFE, |life| life.min(LONGEST_LIFE));
        Ok(Token {
            text: text.into(),
            ends_at: asked_at + life,
            renew_at: asked_at + life - MARGIN.min(life / 2),
        })
    }

    /// Sorts a token server's error, which is never a message's fault.
    fn refusal(&self, answer: &Answer, error: Option<&str>) -> Failure {
        let said =
            answer.summary(self.client.template.secrets.iter().chain(&self.secrets).map(String::as_str));
        match (answer.status.as_u16(), error) {
            (401, _) | (_, Some("invalid_client")) => Failure::bad_login(said)
                .hint("`client_id` or `client_secret` is wrong, or the server wants other `credentials`"),
            (407, _) => Failure::bad_login(said).hint(super::proxy::BAD_PROXY_LOGIN),
            (408 | 429 | 500.., _) => {
                Failure { retry_after: answer.retry_after(), ..Failure::new(FailureKind::NotNow, said) }
            }
            _ => Failure::new(FailureKind::Misconfigured, said)
                .hint("see `token_url`, `scope` and the client's rights"),
        }
    }
}
