//! Keeps a connection to a device that only listens.

use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt::{set_socket_keepalive, set_tcp_keepcnt, set_tcp_keepidle, set_tcp_keepintvl};
use tokio::net::TcpStream;
use tokio::time::timeout;
use towline_connector::{Failure, Trace, Validation};
use towline_net::{Address, Endpoint, Peer};
use towline_settings::SettingsError;

use super::connection::serve;
use super::server::TcpServer;

const CONNECTION_LIMIT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A device that has been switched off says nothing, so it is probed this often, and given up after `PROBES`.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const PROBES: u32 = 4;

/// A device's address.
#[derive(Clone)]
pub(super) struct Device(Endpoint);

impl Device {
    pub fn parse(text: &str) -> Result<Self, SettingsError> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) =
            parts.ok_or_else(|| SettingsError::new("expected a host and a port, such as `10.1.0.7:2112`"))?;
        Ok(Self(Endpoint { address: Address::new(host, port)?, tls: None }))
    }

    pub fn address(&self) -> String {
        format!("device {}", self.0.address)
    }

    async fn reach(&self, trace: &mut Trace) -> Result<TcpStream, Failure> {
        let reached = timeout(CONNECTION_LIMIT, self.0.reach(trace)).await;
        reached.unwrap_or_else(|_| Err(trace.timed_out(CONNECTION_LIMIT)))
    }

    /// Many devices take only one connection, so this leaves a running listener's alone.
    pub async fn validate(&self, is_running: bool) -> Validation {
        let mut trace = Trace::for_validation();
        let result = if is_running {
            trace.begin("tcp");
            trace.pass("not tried, since the running node dials it; `towline status` shows any failure");
            Ok(())
        } else {
            self.reach(&mut trace).await.map(drop)
        };
        trace.finish(&self.address(), result)
    }

    /// Connects again and again, until the listener stops.
    pub async fn run(self, server: Arc<TcpServer>) {
        let intake = &server.submitter.intake;
        let mut stop = server.submitter.stop.clone();
        let origin = format!("TCP {}", self.address());
        let mut pause = FIRST_PAUSE;
        loop {
            let mut trace = Trace::default();
            let reached = tokio::select! {
                biased;
                _ = stop.changed() => return,
                reached = self.reach(&mut trace) => reached,
            };
            match reached {
                Ok(stream) => {
                    intake.set_problem(None);
                    pause = FIRST_PAUSE;
                    _ = set_socket_keepalive(&stream, true)
                        .and(set_tcp_keepidle(&stream, PROBE_INTERVAL))
                        .and(set_tcp_keepintvl(&stream, PROBE_INTERVAL))
                        .and(set_tcp_keepcnt(&stream, PROBES));
                    if let Ok(address) = stream.peer_addr() {
                        serve(&server, Box::new(stream), &Peer::new(address), &origin).await;
                    }
                }
                Err(failure) => {
                    if pause == FIRST_PAUSE {
                        tracing::warn!("cannot reach {origin}: {failure}");
                    }
                    intake.set_problem(Some(format!("{}: {failure}", self.address())));
                    pause = (2 * pause).min(LONGEST_PAUSE);
                }
            }
            if timeout(pause, stop.changed()).await.is_ok() {
                return;
            }
        }
    }
}
