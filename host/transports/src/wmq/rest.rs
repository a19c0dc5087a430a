//! The `wmq_rest` destination: IBM's messaging REST API, on the `http` destination's code.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use libmqm_sys as mq;
use schemars::JsonSchema;
use serde::Deserialize;
use towline_charset::Charset;
use towline_settings::{Secret, SettingsError};
use towline_store::{Content, Message};

use super::call::NO_ID;
use super::connection::name_at;
use super::message::Fields;
use crate::http::{Auth, HttpDestination, HttpSettings};
use crate::net::TlsSettings;
use crate::stages::Stages;
use crate::{Attribute, AttributeSettings, Destination, Failure, Home, Link};

const SUPPORTED: [&str; 6] =
    ["persistence", "priority", "expiry", "correlation_id", "reply_to_queue", "reply_to_manager"];

/// The API reports a failed put as a 500 that names MQ's reason.
const REFUSALS: [&str; 2] = ["MQRC_MSG_TOO_BIG_FOR_", "MQRC_DATA_LENGTH_ERROR"];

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

pub(crate) struct WmqRest {
    http: HttpDestination,
    attributes: AttributeSettings,
    fields: Arc<Fields>,
}

impl WmqRestSettings {
    pub(crate) fn build(&self, _: &Home) -> Result<WmqRest, SettingsError> {
        let in_path =
            |key, name| name_at(key, name, 48).map(|name| name.replace('%', "%25").replace('/', "%2F"));
        let (manager, queue) =
            (in_path("manager", &self.manager)?.replace('.', "%2E"), in_path("queue", &self.queue)?);
        if self.url.reveal().contains(['?', '{']) {
            return Err(SettingsError::new("this takes no query and no placeholders").under("url"));
        } else if self.password.is_some() && self.user.is_none() {
            return Err(SettingsError::new("a password needs a `user`").under("password"));
        }
        let url = self.url.joined(&format!("ibmmq/rest/v3/messaging/qmgr/{manager}/queue/{queue}/message"));
        let auth = self
            .user
            .clone()
            .map(|user| Auth::Basic { user, password: self.password.clone().unwrap_or_default() });
        let fixed = [("ibm-mq-rest-csrf-token", "-"), ("Content-Type", "text/plain;charset=utf-8")];

        let attributes = self.attributes.clone().unwrap_or_default();
        for name in attributes.keys() {
            check_supported(name)
                .map_err(|problem| SettingsError::new(problem).under(name).under("attributes"))?;
        }
        let fields = Arc::new(Fields::from_settings(&attributes)?);
        let for_http = fields.clone();
        let per_message =
            move |message: &Message| headers(&for_http, &message.attributes().headers, message.age());
        let http = HttpSettings::for_api(url, auth, self.password_in_clear, &fixed, self.tls.clone())
            .build_with(Box::new(per_message), &REFUSALS)?;
        Ok(WmqRest { http, attributes, fields })
    }
}

fn check_supported(name: &str) -> Result<(), String> {
    if SUPPORTED.contains(&name) {
        Ok(())
    } else {
        Err(format!("the REST API takes only `{}`", SUPPORTED.join("`, `")))
    }
}

fn headers(
    fields: &Fields,
    own: &[(String, String)],
    age: Duration,
) -> Result<Vec<(String, String)>, String> {
    let fields = fields.with(own)?;
    let descriptor = &fields.descriptor;
    let hex: String = descriptor.correlation_id.iter().map(|byte| format!("{byte:02x}")).collect();
    let reply_to = format!("{}@{}", descriptor.reply_to_queue, descriptor.reply_to_manager);
    let headers = [
        // The API's own default is non-persistent, so this is always stated.
        (
            "persistence",
            Some(
                if descriptor.persistence == mq::MQPER_NOT_PERSISTENT {
                    "nonPersistent"
                } else {
                    "persistent"
                }
                .into(),
            ),
        ),
        ("priority", (descriptor.priority >= 0).then(|| descriptor.priority.to_string())),
        ("expiry", fields.time_left(age).map(|left| left.as_millis().to_string())),
        ("correlationId", (descriptor.correlation_id != NO_ID).then(|| format!("ID:{hex}"))),
        ("replyTo", (!descriptor.reply_to_queue.is_empty()).then(|| reply_to.trim_end_matches('@').into())),
    ];
    Ok(headers.into_iter().filter_map(|(name, value)| Some((format!("ibm-mq-md-{name}"), value?))).collect())
}

#[async_trait]
impl Destination for WmqRest {
    fn addresses(&self) -> Vec<String> {
        self.http.addresses()
    }

    fn takes_one_at_a_time(&self) -> bool {
        true
    }

    fn attributes(&self) -> Option<&AttributeSettings> {
        Some(&self.attributes)
    }

    fn check_attribute(&self, name: &str, attribute: &Attribute) -> Result<(), String> {
        check_supported(name).and_then(|()| Fields::default().set_from(name, attribute))
    }

    fn check_payload(&self, payload: &[u8], charset: Charset) -> Result<(), &'static str> {
        (charset == Charset::Utf8 && str::from_utf8(payload).is_ok())
            .then_some(())
            .ok_or("IBM MQ's REST API takes only UTF-8 text")
    }

    fn check_message(&self, _: &[u8], _: Content, own: &[(String, String)]) -> Result<(), String> {
        headers(&self.fields, own, Duration::ZERO).map(drop)
    }

    async fn connect(&self, address: usize, stages: &mut Stages) -> Result<Box<dyn Link>, Failure> {
        self.http.connect(address, stages).await
    }
}
