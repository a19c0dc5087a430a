//! Hosts and ports, and lists of them in IBM MQ's `host(port)` syntax.

use std::fmt;

use towline_settings::SettingsError;

/// A host and a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// A name, or an IP address without brackets.
    pub host: String,
    /// The port, which is never 0.
    pub port: u16,
}

impl Address {
    /// Checks a host and a port.
    pub fn new(host: &str, port: u16) -> Result<Self, SettingsError> {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_name =
            !host.is_empty() && host.chars().all(|each| each.is_ascii_alphanumeric() || "-._".contains(each));
        if !is_name && host.parse::<std::net::Ipv6Addr>().is_err() {
            return Err(SettingsError::new("this is not a host name or an IP address")
                .help("give the port apart from the host"));
        }
        if port == 0 {
            return Err(SettingsError::new("a port is a number from 1 to 65535"));
        }
        Ok(Self { host: host.to_owned(), port })
    }

    /// The addresses that the settings `host`, `port` and `connections` give together.
    pub fn chosen(
        host: Option<&str>,
        port: Option<u16>,
        connections: Option<&str>,
    ) -> Result<Vec<Self>, SettingsError> {
        match (host, port, connections) {
            (Some(host), Some(port), None) => {
                Ok(vec![Self::new(host, port).map_err(|error| error.under("host"))?])
            }
            (Some(_), None, None) => Err(SettingsError::new("`host` needs a `port`")),
            (None, _, Some(list)) => Self::parse_list(list, port),
            _ => Err(SettingsError::new("give either `host` or `connections`")),
        }
    }

    /// True if the host is this machine.
    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.host)
    }

    /// Reads `mq1(1414),(1422),mq3`. A missing host is `localhost`, and a missing port is `default_port`.
    pub fn parse_list(list: &str, default_port: Option<u16>) -> Result<Vec<Self>, SettingsError> {
        let entry = |entry: &str| {
            let (host, port) = match entry.strip_suffix(')').and_then(|entry| entry.split_once('(')) {
                Some((host, port)) => (host.trim(), port.trim().parse().ok()),
                None => (entry, default_port.filter(|_| !entry.is_empty())),
            };
            let address =
                port.and_then(|port| Self::new(if host.is_empty() { "localhost" } else { host }, port).ok());
            address.ok_or_else(|| {
                let error = SettingsError::new(format!("`{entry}` is not a host and port"));
                error.help("write the list as host1(port1),host2(port2)").under("connections")
            })
        };
        list.split(',').map(str::trim).map(entry).collect()
    }
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_list_that_is_taken_means_the_same_when_written_out() {
        towline_fuzzing::fuzz(
            "address-list",
            20_000,
            &["mq1(1415), (1422),mq3,::1(9)", "[::1](80),10.0.0.1"],
            |text, _| {
                let Ok(list) = Address::parse_list(&String::from_utf8_lossy(text), Some(1414)) else {
                    return false;
                };
                let written =
                    Vec::from_iter(list.iter().map(|Address { host, port }| format!("{host}({port})")))
                        .join(",");
                assert_eq!(Address::parse_list(&written, None).unwrap(), list);
                true
            },
        );
    }

    #[test]
    fn lists_follow_the_mq_syntax() {
        let list = Address::parse_list("mq1(1415), (1422),mq3,::1(9)", Some(1414)).unwrap();
        let shown: Vec<String> = list.iter().map(Address::to_string).collect();
        assert_eq!(shown, ["mq1:1415", "localhost:1422", "mq3:1414", "[::1]:9"]);
        for bad in ["", "a,,b", "a(", "a(x)", "a(0)", "a(70000)", "a:1414", "a b(1)"] {
            assert!(Address::parse_list(bad, Some(1414)).is_err(), "{bad}");
        }
        assert!(Address::parse_list("a", None).is_err());
    }
}
