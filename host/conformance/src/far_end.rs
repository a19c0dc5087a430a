//! What a connector's author supplies: the other end of the protocol, and what is known about it.

use std::io;

use crate::{Case, Relay, Site};

/// A destination's far end must refuse a message with this text. For a source, it is a whole record that no map can read.
pub const POISON: &str = "poison";

/// A destination's far end must refuse a message that is larger than this. The suite sends one of twice the size.
pub const MAX_MESSAGE_BYTES: usize = 100_000;

/// The map `m`, which makes the payload `N,TEXT` of the event `{"n": N, "text": TEXT}` for the transport `t`.
pub const MAP: &str = "maps: {m: {transport: t, inputs: {n: int64, text: string}, payload: {ascii: {}}}}";

/// The other end of a connector: a server, a broker, a caller or a folder.
///
/// One far end serves all cases, each of which has a fresh node. It is stopped at first, and wants the password `secret`.
/// A destination's far end needs [`Self::received`], and a source's needs [`Self::publish`] and [`Self::unacknowledged`].
/// A case that calls a method which is not implemented fails, unless the [`Profile`] exempts it.
pub trait FarEnd {
    /// What is known about the connector.
    fn profile(&self) -> Profile;

    /// The settings that lead a node to it, by way of the profile's relay.
    fn settings(&self, credentials: Credentials) -> Settings;

    /// Comes before each case, with the far end stopped or started. It can put files in the node's folder.
    fn prepare(&mut self, _site: &Site, _case: Case) -> io::Result<()> {
        Ok(())
    }

    /// Starts it, and waits until it answers. The suite then opens the relay, which is enough for a server that runs all along.
    fn start(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Stops it as abruptly as it can bear without losing what it has acknowledged. The suite has closed the relay.
    fn stop(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// For a destination: makes it hang, or go on. The suite also stalls the relay, if there is one.
    fn set_frozen(&mut self, _is_frozen: bool) -> io::Result<()> {
        Ok(())
    }

    /// For a destination: makes it answer "not now" as if it were full, or take messages again.
    fn set_full(&mut self, _is_full: bool) -> io::Result<()> {
        Err(missing("set_full"))
    }

    /// For a destination: the `n` of each message that it has taken, in order and with any repeats. None that it has
    /// acknowledged may be missing. Numbers below 1,000 and those of earlier cases are ignored.
    fn received(&mut self) -> io::Result<Vec<u64>> {
        Err(missing("received"))
    }

    /// For a source: takes records, each without a line break, and from then on offers them in order until they are
    /// acknowledged. It must not wait for the node.
    fn publish(&mut self, _records: &[String]) -> io::Result<()> {
        Err(missing("publish"))
    }

    /// For a source: how many records the node has not acknowledged. It may give `None` while the node is connected.
    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Err(missing("unacknowledged"))
    }

    /// For a source: how many records of this case the node has given back as bad, in place of keeping them as dead letters.
    fn rejected(&mut self) -> io::Result<u64> {
        Ok(0)
    }
}

fn missing(method: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("`FarEnd::{method}` is not implemented"))
}

/// What is known about a connector.
#[derive(Clone)]
pub struct Profile {
    /// Its name, for the report.
    pub name: String,
    /// Whether it may repeat a message.
    pub guarantee: Guarantee,
    /// How the node and the far end reach each other.
    pub route: Route,
    /// The stage at which `validate` must fail in an outage. By default it is `tcp`, or `bind` if the node listens.
    /// A wrong password must fail at `login`, and a bad certificate at `tls`.
    pub outage_stage: &'static str,
    /// True if a full node says "not now" to the far end, which then does the waiting. The listener then need not report a
    /// wait of its own. It is true by default if the node listens.
    pub says_not_now: bool,
    /// True if a source's far end keeps all of its records, and replays them from the node's position. It then needs no
    /// [`FarEnd::unacknowledged`].
    pub keeps_records: bool,
    /// The cases that do not apply to it, each with the reason. The report shows them.
    pub exemptions: Vec<(Case, &'static str)>,
}

impl Profile {
    /// A connector to which every case applies.
    pub fn new(name: impl Into<String>, guarantee: Guarantee, route: Route) -> Self {
        let node_listens = matches!(route, Route::NodeListens(_));
        let outage_stage = if node_listens { "bind" } else { "tcp" };
        Self {
            name: name.into(),
            guarantee,
            route,
            outage_stage,
            says_not_now: node_listens,
            keeps_records: false,
            exemptions: Vec::new(),
        }
    }

    /// Declares that these cases do not apply, and why.
    #[must_use]
    pub fn except(mut self, cases: &[Case], reason: &'static str) -> Self {
        self.exemptions.extend(cases.iter().map(|case| (*case, reason)));
        self
    }
}

/// Whether a connector may repeat a message whose acknowledgement was lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guarantee {
    /// It may.
    AtLeastOnce,
    /// It may not.
    ExactlyOnce,
}

/// How the node and the far end reach each other. The suite breaks and stalls their connections in the relay.
#[derive(Clone)]
pub enum Route {
    /// The node dials the relay, which leads to the far end.
    NodeDials(Relay),
    /// The far end dials the relay, which leads to the node. The node then cannot be expected to report the far end's trouble.
    NodeListens(Relay),
    /// There is no connection, as for a folder.
    Local,
}

/// How the node is to log in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Credentials {
    /// With the right password, and no TLS.
    Valid,
    /// With a wrong password, and no TLS.
    WrongPassword,
    /// With TLS, and the far end's authority as `tls.ca_file`. It need not go by way of the relay.
    TrustedCertificate,
    /// The same with another authority.
    UntrustedCertificate,
}

impl Credentials {
    /// The password for the settings.
    pub fn password(self) -> &'static str {
        if self == Self::WrongPassword { "guess" } else { "secret" }
    }
}

/// A connector's part of a node's configuration, as YAML.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The value of the transport's `to` or the listener's `from`, on one line. A listener feeds the map `m`.
    pub connector: String,
    /// Further sections. They must define `m`, as [`MAP`] does.
    pub sections: String,
}

impl Settings {
    /// A connector such as `{tcp: {host: 127.0.0.1, port: 9000}}`, with [`MAP`].
    pub fn new(connector: impl Into<String>) -> Self {
        Self { connector: connector.into(), sections: MAP.into() }
    }
}
