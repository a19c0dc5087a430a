//! The `wmq_rest` destination: IBM's messaging REST API.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use libmqm_sys as mq;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{
    Attribute, AttributeSettings, Batch, Capabilities, Charset, Confirmation, Content, Destination,
    DestinationSettings, Failure, FailureKind, Link, Metadata, Probe, Trace, TransportInfo, Unfit,
    async_trait,
};
use towline_net::TlsSettings;
use towline_net::http::client::{Auth, Client, ClientSettings, Outgoing, Session};
use towline_settings::{Secret, SettingsError};

use crate::attributes::MqAttributes;
use crate::call::NO_ID;
use crate::names::name_setting;
use crate::{metadata, reasons};

const SUPPORTED: [&str; 6] =
    ["persistence", "priority", "expiry", "correlation_id", "reply_to_queue", "reply_to_manager"];

/// Puts text payloads on an IBM MQ queue through its REST API, one at a time and at least once. It needs
/// no library of IBM's.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WmqRestSettings {
    /// The mqweb server, such as `https://mq.example.com:9443`.
    url: Secret,
    /// The queue manager's name.
    manager: String,
    /// The queue.
    queue: String,
    /// A user with the MQWebUser role.
    user: Option<String>,
    /// Its password.
    password: Option<Secret>,
    /// Lets the password cross the network over `http://`.
    #[serde(default)]
    password_in_clear: bool,
    /// Authorities and a client certificate.
    tls: Option<TlsSettings>,
    /// `persistence`, `priority`, `expiry`, `correlation_id`, `reply_to_queue` and `reply_to_manager`, as for `wmq`.
    attributes: Option<AttributeSettings>,
}

struct RestDestination {
    client: Client,
    /// The constants among the attributes.
    attributes: Arc<MqAttributes>,
    capabilities: Capabilities,
}

struct RestLink {
    session: Session,
    attributes: Arc<MqAttributes>,
}

impl DestinationSettings for WmqRestSettings {
    fn build(self, _: &TransportInfo) -> Result<Box<dyn Destination>, SettingsError> {
        let in_path =
            |key, name| name_setting(key, name).map(|name| name.replace('%', "%25").replace('/', "%2F"));
        let manager = in_path("manager", &self.manager)?.replace('.', "%2E");
        let queue = in_path("queue", &self.queue)?;
        if self.url.reveal().contains(['?', '{']) {
            return Err(SettingsError::new("this takes no query and no placeholders").under("url"));
        }
        if self.password.is_some() && self.user.is_none() {
            return Err(SettingsError::new("a password needs a `user`").under("password"));
        }
        let settings = self.attributes.unwrap_or_default();
        for name in settings.keys() {
            check_supported(name)
                .map_err(|unfit| SettingsError::new(unfit).under(name).under("attributes"))?;
        }
        let attributes = Arc::new(MqAttributes::from_settings(&settings)?);
        let auth = self.user.map(|user| Auth::Basic { user, password: self.password.unwrap_or_default() });
        let url = self.url.joined(&format!("ibmmq/rest/v3/messaging/qmgr/{manager}/queue/{queue}/message"));
        let client = ClientSettings {
            auth: auth.as_ref(),
            password_in_clear: self.password_in_clear,
            headers: Some(&IndexMap::from([("ibm-mq-rest-csrf-token".to_owned(), "-".to_owned().into())])),
            tls: self.tls.as_ref(),
            explain,
            ..ClientSettings::new(&url)
        }
        .build()?;
        let capabilities =
            Capabilities { one_at_a_time: true, attributes: Some(settings), ..Capabilities::PLAIN };
        Ok(Box::new(RestDestination { client, attributes, capabilities }))
    }
}

/// Sorts a failure by MQ's reason code where the answer has one, and fits its hint to this transport's settings.
fn explain(failure: Failure, body: &[u8]) -> Failure {
    let answer: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let reason = answer["error"][0]["reasonCode"].as_i64().and_then(|reason| reason.try_into().ok());
    let status = failure.status;
    match (status.map(|status| status.code), reason) {
        (Some(401), _) => failure.hint("the login is missing or wrong; see `user` and `password`"),
        (_, Some(reason @ 1..)) if reasons::is_known(reason) => {
            Failure { status, ..reasons::failure(&failure.message, reason) }
        }
        (Some(403), _) => {
            failure.hint("the user needs the MQWebUser role, and the right to put on the queue")
        }
        (Some(404), _) => {
            failure.hint("there is no such queue manager or queue; see `url`, `manager` and `queue`")
        }
        (Some(405), _) => {
            Failure { kind: FailureKind::NotNow, ..failure }.hint("puts to the queue are inhibited")
        }
        _ => failure,
    }
}

fn check_supported(name: &str) -> Result<(), Unfit> {
    if SUPPORTED.contains(&name) {
        return Ok(());
    }
    Err(Unfit::new(format!("the REST API takes only `{}`", SUPPORTED.join("`, `"))))
}

/// The HTTP headers that carry a message's attributes. `own` are the message's own headers.
fn http_headers(
    attributes: &MqAttributes,
    own: &[(String, String)],
    age: Duration,
) -> Result<Vec<(String, String)>, Unfit> {
    let attributes = attributes.with(own)?;
    let descriptor = &attributes.descriptor;
    let is_persistent = descriptor.persistence != mq::MQPER_NOT_PERSISTENT;
    let hex = metadata::hex(&descriptor.correlation_id);
    let reply_to = format!("{}@{}", descriptor.reply_to_queue, descriptor.reply_to_manager);
    let headers = [
        // The API's own default is non-persistent, so this is always stated.
        ("persistence", Some(if is_persistent { "persistent" } else { "nonPersistent" }.into())),
        ("priority", (descriptor.priority >= 0).then(|| descriptor.priority.to_string())),
        ("expiry", attributes.time_left(age).map(|left| left.as_millis().to_string())),
        ("correlationId", (descriptor.correlation_id != NO_ID).then(|| format!("ID:{hex}"))),
        ("replyTo", (!descriptor.reply_to_queue.is_empty()).then(|| reply_to.trim_end_matches('@').into())),
    ];
    Ok(headers.into_iter().filter_map(|(name, value)| Some((format!("ibm-mq-md-{name}"), value?))).collect())
}

#[async_trait]
impl Destination for RestDestination {
    fn addresses(&self) -> Vec<String> {
        self.client.addresses()
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_attribute(&self, name: &str, attribute: &Attribute) -> Result<(), Unfit> {
        check_supported(name)?;
        MqAttributes::default().set_attribute(name, attribute)
    }

    fn check_encoding(&self, charset: Charset) -> Result<(), Unfit> {
        self.check_payload(b"", charset)
    }

    fn check_payload(&self, payload: &[u8], charset: Charset) -> Result<(), Unfit> {
        if charset == Charset::Utf8 && str::from_utf8(payload).is_ok() {
            return Ok(());
        }
        Err(Unfit::new("IBM MQ's REST API takes only UTF-8 text"))
    }

    fn takes_header(&self, name: &str) -> bool {
        MqAttributes::has(name) && check_supported(name).is_ok()
    }

    fn carried_headers(&self, metadata: &Metadata) -> Vec<(String, String)> {
        let mut headers = metadata::attributes(metadata, &self.capabilities);
        headers.retain(|(name, _)| self.takes_header(name));
        headers
    }

    fn check_message(&self, _: &[u8], _: Content, own: &[(String, String)]) -> Result<(), Unfit> {
        http_headers(&self.attributes, own, Duration::ZERO).map(drop)
    }

    async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Box<dyn Link>, Failure> {
        let session = self.client.connect(address, trace).await?;
        Ok(Box::new(RestLink { session, attributes: self.attributes.clone() }))
    }
}

#[async_trait]
impl Link for RestLink {
    async fn send(&mut self, batch: &mut Batch<'_>) -> Result<Confirmation, Failure> {
        let message = &batch.messages()[0];
        let outgoing = Outgoing {
            count: 1,
            body: message.payload().into(),
            content_type: "text/plain;charset=utf-8",
            headers: http_headers(&self.attributes, &message.attributes().headers, message.age())?,
            key: message.id(),
        };
        self.session.send(outgoing, drop).await
    }

    async fn probe(&mut self, _: &Probe<'_>, trace: &mut Trace) -> Result<(), Failure> {
        match self.session.probe(trace).await {
            // The API takes HEAD for a browse.
            Err(failure) if failure.status.is_some_and(|status| status.code == 403) => {
                trace.pass("accepted; the user may not browse the queue, which delivery does not need");
                Ok(())
            }
            probed => probed.map_err(|failure| explain(failure, b"")),
        }
    }
}
