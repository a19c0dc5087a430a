//! Opens a session: finds the server's endpoint, checks its certificate, and logs in.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use opcua::client::{Client, ClientBuilder, IdentityToken, SessionPollResult};
use opcua::crypto::{SecurityPolicy, X509};
use opcua::types::{EndpointDescription, MessageSecurityMode, StatusCode, UserTokenType};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::Endpoint;
use towline_settings::Secret;

use crate::certificates::{Certificates, describe};
use crate::connection::{Connection, no_answer, quietly, to_failure};
use crate::settings::Security;
use crate::socket::Socket;

/// The policies that the node takes, the weakest first. Those with SHA-1 are withdrawn from the standard.
const POLICIES: [SecurityPolicy; 4] = [
    SecurityPolicy::None,
    SecurityPolicy::Aes128Sha256RsaOaep,
    SecurityPolicy::Basic256Sha256,
    SecurityPolicy::Aes256Sha256RsaPss,
];
const MAX_MESSAGE_BYTES: usize = 64_000_000;
/// A PLC has room for few sessions, and keeps that of a killed node for this long.
const SESSION_LIFETIME_MILLISECONDS: u32 = 10_000;
const KEEP_ALIVE: Duration = Duration::from_secs(3);

/// A server, and how to prove who is who.
pub(crate) struct Server {
    pub url: String,
    pub endpoint: Endpoint,
    pub security: Security,
    /// The one certificate that is trusted, in DER.
    pub pin: Option<Vec<u8>>,
    pub login: Option<(String, Secret)>,
    pub may_expose_password: bool,
    pub timeout: Duration,
    pub certificates: Arc<Certificates>,
}

impl Server {
    pub async fn connect(&self, trace: &mut Trace) -> Result<Connection, Failure> {
        let client = self.client(trace).await?;
        let socket = Socket::new(self.endpoint.reach(trace).await?, &self.url);
        trace.begin("endpoint");
        let offered = timeout(self.timeout, quietly(client.get_server_endpoints_from_url(socket))).await;
        let offered = offered.map_err(|_| no_answer(self.timeout))?;
        let endpoint =
            self.choose(offered.map_err(|error| to_failure(&error).hint("it may not speak OPC UA"))?)?;
        trace.pass(format!("{} offers {}", endpoint.server.application_name.text, name_of(&endpoint)));
        if self.security != Security::None {
            trace.begin("certificate");
            let certificate = self.check_certificate(&endpoint)?;
            trace.pass(format!("the node trusts the server: {certificate}"));
        }
        self.open_session(&client, endpoint, trace).await
    }

    async fn client(&self, trace: &mut Trace) -> Result<Client, Failure> {
        let certificates = self.certificates.clone();
        let folder = if self.security == Security::None {
            // The library makes its folders at any path that can hold them.
            "/dev/null".into()
        } else {
            trace.begin("identity");
            let ensured = spawn_blocking(move || certificates.ensure_own())
                .await
                .unwrap_or_else(|error| Err(error.into()));
            ensured
                .map_err(|error| misconfigured(format!("the node's certificate cannot be used: {error}")))?;
            trace.pass(format!("the node's certificate is {}", self.certificates.own_file().display()));
            self.certificates.folder.clone()
        };
        let builder = ClientBuilder::new()
            .application_name(self.certificates.application_name())
            .application_uri(self.certificates.application_uri())
            .product_uri("urn:towline")
            .session_name(self.certificates.application_name())
            .pki_dir(folder)
            .create_sample_keypair(false)
            // The pin has decided by then. It holds whatever names and dates the certificate has.
            .trust_server_certs(true)
            .verify_server_certs(false)
            .ignore_clock_skew(true)
            .session_retry_limit(0)
            .recreate_subscriptions(false)
            .session_timeout(SESSION_LIFETIME_MILLISECONDS)
            .keep_alive_interval(KEEP_ALIVE)
            .request_timeout(self.timeout)
            .max_message_size(MAX_MESSAGE_BYTES)
            .max_chunk_count(0)
            .max_array_length(1_000_000)
            .max_string_length(MAX_MESSAGE_BYTES)
            .max_byte_string_length(MAX_MESSAGE_BYTES);
        quietly(async { builder.client() }).await.map_err(|errors| misconfigured(errors.join("; ")))
    }

    fn choose(&self, offered: Vec<EndpointDescription>) -> Result<EndpointDescription, Failure> {
        let mode = match self.security {
            Security::SignAndEncrypt => MessageSecurityMode::SignAndEncrypt,
            Security::Sign => MessageSecurityMode::Sign,
            Security::None => MessageSecurityMode::None,
        };
        let strength = |endpoint: &EndpointDescription| {
            let strength = POLICIES.iter().position(|policy| *policy == policy_of(endpoint))?;
            let is_consistent = (strength == 0) == (mode == MessageSecurityMode::None);
            let is_binary = endpoint.endpoint_url.as_ref().starts_with("opc.tcp:");
            (endpoint.security_mode == mode && is_consistent && is_binary).then_some(strength)
        };
        let best =
            offered.iter().filter(|endpoint| strength(endpoint).is_some()).max_by_key(|each| strength(each));
        let best = best.ok_or_else(|| {
            let names = Vec::from_iter(offered.iter().map(name_of)).join(", ");
            misconfigured(format!("the server has no endpoint that suits `security`, only {names}"))
                .hint("turn on Basic256Sha256 or a newer policy there, or change `security`")
        })?;
        // Servers often advertise a name that only they can look up.
        Ok(EndpointDescription { endpoint_url: self.url.as_str().into(), ..best.clone() })
    }

    /// Refuses a server whose certificate is not the pinned one, and else describes that.
    fn check_certificate(&self, endpoint: &EndpointDescription) -> Result<String, Failure> {
        let offered = endpoint.server_certificate.as_ref();
        let described = describe(
            &X509::from_byte_string(&endpoint.server_certificate).map_err(|error| to_failure(&error))?,
        );
        let reason = match &self.pin {
            Some(pin) if pin == offered => return Ok(described),
            Some(_) => "is not the one in `pin_file`",
            None => "is not pinned",
        };
        let saved = match self.certificates.save_offered(&self.endpoint.address, offered) {
            Ok(file) => format!("it is saved as {}", file.display()),
            Err(error) => format!("it cannot be saved: {error}"),
        };
        Err(misconfigured(format!("the node does not trust the server: its certificate ({described}) {reason}; {saved}"))
            .hint("if the server itself shows that thumbprint, copy the file to your project, and name it in `pin_file`"))
    }

    fn identity(&self, endpoint: &EndpointDescription) -> Result<IdentityToken, Failure> {
        let Some((user, password)) = &self.login else {
            let is_allowed = endpoint.user_identity_tokens.is_none()
                || endpoint.find_policy(UserTokenType::Anonymous).is_some();
            return is_allowed
                .then_some(IdentityToken::Anonymous)
                .ok_or_else(|| misconfigured("the server wants a login").hint("give `user` and `password`"));
        };
        let policy = endpoint.find_policy(UserTokenType::UserName);
        let policy = policy.ok_or_else(|| {
            misconfigured("the server takes no user's login").hint("remove `user` and `password`")
        })?;
        let is_clear = policy.security_policy_uri.is_empty()
            || SecurityPolicy::from_uri(policy.security_policy_uri.as_ref()) == SecurityPolicy::None;
        if is_clear && self.security == Security::Sign && !self.may_expose_password {
            return Err(misconfigured("the server would have the password sent in the clear")
                .hint("remove `security: sign`, or add `password_in_clear: true`"));
        }
        Ok(IdentityToken::new_user_name(user, password.reveal()))
    }

    async fn open_session(
        &self,
        client: &Client,
        endpoint: EndpointDescription,
        trace: &mut Trace,
    ) -> Result<Connection, Failure> {
        trace.begin("login");
        let identity = self.identity(&endpoint)?;
        let socket = Socket::new(self.endpoint.reach(&mut Trace::default()).await?, &self.url);
        let builder = client
            .session_builder()
            .connect_to_endpoint_directly(endpoint)
            .map_err(|error| to_failure(&error))?;
        let built = builder
            .user_identity_token(identity)
            .with_connector(socket)
            .build(client.certificate_store().clone());
        let (session, events) = built.map_err(|error| to_failure(&error))?;
        session.disable_reconnects();

        let mut events = Box::pin(events.enter());
        let activated = quietly(async {
            loop {
                match events.try_next().await? {
                    Some(SessionPollResult::Reconnected(_)) => return Ok(()),
                    Some(_) => {}
                    None => return Err(StatusCode::BadConnectionClosed),
                }
            }
        });
        let activated = timeout(self.timeout, activated).await.map_err(|_| no_answer(self.timeout))?;
        activated.map_err(|status| self.explain(status, trace))?;
        let mut task = JoinSet::new();
        task.spawn(quietly(async move { while let Ok(Some(_)) = events.try_next().await {} }));
        let connection = Connection::new(session, task, self.timeout).await?;
        trace.pass(
            self.login
                .as_ref()
                .map_or("accepted with no user".into(), |(user, _)| format!("accepted as {user}")),
        );
        Ok(connection)
    }

    /// Says why a session was refused.
    fn explain(&self, status: StatusCode, trace: &mut Trace) -> Failure {
        let name = status.sub_code().name();
        let is_login = [
            StatusCode::BadUserAccessDenied,
            StatusCode::BadIdentityTokenRejected,
            StatusCode::BadIdentityTokenInvalid,
        ];
        if is_login.contains(&status) {
            return Failure::bad_login(format!("the server refuses the login: {name}"))
                .hint("`user` or `password` is wrong");
        } else if status == StatusCode::BadTooManySessions {
            return Failure::new(FailureKind::NotNow, "the server has no room for another session");
        }
        // A server need not say why it refuses a certificate, and some only hang up.
        let is_vague = [
            StatusCode::BadSecurityChecksFailed,
            StatusCode::BadConnectionClosed,
            StatusCode::BadCommunicationError,
            StatusCode::BadSecureChannelClosed,
        ];
        if self.security == Security::None
            || !(name.starts_with("BadCertificate") || is_vague.contains(&status))
        {
            return Failure::new(FailureKind::LinkDown, format!("the server opens no session: {name}"));
        }
        trace.begin("certificate");
        let file = self.certificates.own_file();
        misconfigured(format!(
            "the server does not trust the node ({name}), whose certificate is {}",
            file.display()
        ))
        .hint("add that file to the server's trusted certificates, and check the server's clock")
    }
}

fn misconfigured(problem: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Misconfigured, problem)
}

fn policy_of(endpoint: &EndpointDescription) -> SecurityPolicy {
    SecurityPolicy::from_uri(endpoint.security_policy_uri.as_ref())
}

fn name_of(endpoint: &EndpointDescription) -> String {
    let policy = endpoint.security_policy_uri.as_ref().rsplit('#').next().unwrap_or_default();
    format!("{:?} ({policy})", endpoint.security_mode)
}
