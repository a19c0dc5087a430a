//! Logs in with OAuth2 tokens (SASL OAUTHBEARER). `rdkafka` would fetch them in a blocking callback, so we hand them over.

use std::ffi::{CStr, CString, c_char};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use jiff::Timestamp;
use rdkafka::bindings as sys;
use rdkafka::types::RDKafkaRespErr;
use towline_connector::{Failure, FailureKind, Trace};
use towline_net::http::client::{Token, Tokens};
use towline_settings::SettingsError;

use crate::client::{Client, Native, WeakClient};

/// How often a token is checked for renewal.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct OAuthLogin {
    tokens: Tokens,
    /// The names and values of the SASL extensions, in turn.
    extensions: Vec<CString>,
}

impl OAuthLogin {
    pub fn new(tokens: Tokens, extensions: &IndexMap<String, String>) -> Result<Self, SettingsError> {
        let texts = extensions.iter().flat_map(|(name, value)| [name, value]);
        let extensions = texts.map(|text| CString::new(text.as_str())).collect::<Result<_, _>>();
        let extensions = extensions.map_err(|error| SettingsError::new(error).under("sasl_extensions"))?;
        Ok(Self { tokens, extensions })
    }

    /// Gets a new token for a new client, since the cluster may have turned down the last one.
    pub async fn first_token(&self, trace: &mut Trace) -> Result<Token, Failure> {
        self.tokens.clear().await;
        self.tokens.get_traced(trace).await
    }

    /// Gives a client each new token, for as long as it lives.
    pub async fn renew<T: Native>(&self, client: WeakClient<T>, mut current: Token) {
        let mut has_warned = false;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let renewed = self.tokens.get().await.and_then(|token| {
                if let Some(client) = client.upgrade().filter(|_| token.ends_at != current.ends_at) {
                    self.hand_over(&client, &token)?;
                    current = token;
                }
                Ok(())
            });
            if let Err(failure) = &renewed {
                if !has_warned {
                    tracing::warn!("Kafka: no new token: {failure}");
                }
                if failure.is_bad_login {
                    // The client fails at its next login, and the node then spaces out the attempts.
                    return;
                }
            }
            has_warned = renewed.is_err();
        }
    }

    #[allow(unsafe_code, reason = "it calls librdkafka directly")]
    pub fn hand_over<T: Native>(&self, client: &Client<T>, token: &Token) -> Result<(), Failure> {
        let unfit = |reason: &str| {
            Failure::new(FailureKind::Misconfigured, format!("librdkafka does not take the token: {reason}"))
        };
        let text = CString::new(&*token.text).map_err(|error| unfit(&error.to_string()))?;
        let life = token.ends_at.saturating_duration_since(Instant::now());
        let end_ms = Timestamp::now().as_millisecond().saturating_add(life.as_millis() as i64);
        let mut extensions = Vec::from_iter(self.extensions.iter().map(|text| text.as_ptr()));
        let mut reason = [0_u8; 256];
        // SAFETY: the client and the texts outlive the call, which copies them. Each length is that of its array.
        let code = unsafe {
            sys::rd_kafka_oauthbearer_set_token(
                client.native(),
                text.as_ptr(),
                end_ms,
                c"towline".as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                reason.as_mut_ptr().cast::<c_char>(),
                reason.len(),
            )
        };
        if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Ok(());
        }
        Err(unfit(&CStr::from_bytes_until_nul(&reason).unwrap_or_default().to_string_lossy()))
    }
}
