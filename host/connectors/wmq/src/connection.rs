//! Connects to a queue manager: starts a worker, loads IBM's library, and logs in.

use towline_connector::{Failure, FailureKind, Trace};
use towline_net::{Address, Endpoint, look_up};

use crate::call::{Call, Login, Value};
use crate::client::Client;
use crate::reasons;

const GET_THE_LIBRARY: &str = "download IBM's free redistributable client from https://ibm.biz/mq94redistclients, \
                               unpack it in /opt/mqm or set `library`; or use `wmq_rest`, which needs none";

/// IBM's library looks a name up by itself, and waits long on its first IP address. After a failure, it is given
/// each of them in turn.
async fn host_to_dial(address: &Address, first_ip: usize) -> String {
    if first_ip > 0
        && let Ok([first, _, ..]) = look_up(address, first_ip).await.as_deref()
    {
        return first.ip().to_string();
    }
    address.host.clone()
}

/// A queue manager, and the checked settings for reaching it.
#[derive(Clone)]
pub(crate) struct QueueManager {
    pub login: Login,
    /// Its addresses. With a CCDT there are none, since the library reads them from that table.
    pub addresses: Vec<Address>,
    /// The paths at which to look for IBM's library, in order.
    pub libraries: Vec<String>,
}

impl QueueManager {
    pub fn addresses(&self) -> Vec<String> {
        match &self.login.channel {
            Some((channel, _)) => self
                .addresses
                .iter()
                .map(|address| format!("{}/{channel} at {address}", self.login.manager))
                .collect(),
            None => vec![format!("{} by {}", self.login.manager, self.login.ccdt)],
        }
    }

    pub async fn connect(&self, address: usize, trace: &mut Trace) -> Result<Client, Failure> {
        trace.begin("library");
        let mut client = Client::spawn()?;
        let mut loaded = client.run(vec![Call::Load(self.libraries.clone())]).await?;
        let detail = if let Some(Value::Text(text)) = loaded.values.pop() { text } else { String::new() };
        if loaded.failure.is_some() {
            let message = format!("IBM's MQ client library cannot be loaded: {detail}");
            return Err(Failure::new(FailureKind::Misconfigured, message).hint(GET_THE_LIBRARY));
        }
        trace.pass(detail);

        let mut login = self.login.clone();
        if let (Some((_, name)), Some(address)) = (&mut login.channel, self.addresses.get(address)) {
            *name = format!("{}({})", host_to_dial(address, trace.first_ip()).await, address.port);
            // A connection that says nothing is an error in the queue manager's log, so only `validate` makes one.
            if trace.is_validation() {
                Endpoint { address: address.clone(), tls: None }.dial(trace).await?;
            }
        }
        trace.begin("connect");
        let reason = client.run(vec![Call::Connect(Box::new(login))]).await?.failure;
        if matches!(reason, None | Some(libmqm_sys::MQRC_NOT_AUTHORIZED)) {
            trace.pass(format!("{} answers on that channel", self.login.manager));
            trace.begin("login");
        }
        if let Some(reason) = reason {
            let is_bad_login =
                matches!(reason, libmqm_sys::MQRC_NOT_AUTHORIZED | libmqm_sys::MQRC_SECURITY_ERROR);
            return Err(Failure { is_bad_login, ..reasons::failure("MQCONNX", reason) });
        }
        trace.pass(if self.login.user.is_empty() { "accepted, with no user given" } else { "accepted" });
        Ok(client)
    }
}
