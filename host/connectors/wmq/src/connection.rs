//! Connects to a queue manager: starts a worker, loads IBM's library, and logs in.

use towline_connector::{Failure, FailureKind, Trace};
use towline_net::{Address, Endpoint, look_up};

use crate::call::{Call, Login, Value};
use crate::client::Client;
use crate::reasons;

const GET_THE_LIBRARY: &str = "download IBM's free redistributable client from https://ibm.biz/mq94redistclients, \
                               unpack it in /opt/mqm or set `library`; or use `wmq_rest`, which needs none";

const NEEDS_HOME: &str = "IBM's client keeps its files under HOME, which Towline's user cannot write; \
                          set HOME or MQ_OVERRIDE_DATA_PATH to a folder that it can";

/// Whether IBM's redistributable client can write its own files.
fn has_data_folder() -> bool {
    let folder = std::env::var_os("MQ_OVERRIDE_DATA_PATH").or_else(|| std::env::var_os("HOME"));
    folder.is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok())
}

/// A table's URL as operators see it, since it can have a user and a password.
fn without_login(url: &str) -> String {
    match url.split_once("://") {
        Some((scheme, rest)) if scheme != "file" => {
            format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or(rest))
        }
        _ => url.into(),
    }
}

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
        let Login { manager, channel, ccdt, .. } = &self.login;
        let manager = if manager.is_empty() { "*" } else { manager };
        match channel {
            Some((channel, _)) => {
                self.addresses.iter().map(|address| format!("{manager}/{channel} at {address}")).collect()
            }
            None => vec![format!("{manager} by {}", without_login(ccdt))],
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
            trace.pass("the queue manager answers on that channel");
            trace.begin("login");
        }
        if let Some(reason) = reason {
            let is_bad_login =
                matches!(reason, libmqm_sys::MQRC_NOT_AUTHORIZED | libmqm_sys::MQRC_SECURITY_ERROR);
            let failure = Failure { is_bad_login, ..reasons::failure("MQCONNX", reason) };
            let may_be_home =
                matches!(reason, libmqm_sys::MQRC_CONNECTION_BROKEN | libmqm_sys::MQRC_UNEXPECTED_ERROR);
            return Err(if may_be_home && !has_data_folder() { failure.hint(NEEDS_HOME) } else { failure });
        }
        trace.pass(if self.login.user.is_empty() { "accepted, with no user given" } else { "accepted" });
        Ok(client)
    }
}
