//! The two ends of a benchmark: callers that post, and a destination that counts.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::support::{Message, PATIENCE, free_address, serve};

pub const INPUTS: &str = "{serial: string, station: string, part: string, count: int32, torque: float64, \
                          angle: float64, ok: bool, operator: string, time: timestamp}";

/// A line of about 200 bytes.
pub fn event(number: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    let event = serde_json::json!({
        "serial": format!("SN-2027-{number:010}"),
        "station": format!("line-3/press-{:02}", rng.u8(..40)),
        "part": format!("HOUSING-{:05}-B", rng.u32(..100_000)),
        "count": rng.u32(..100_000),
        "torque": f64::from(rng.u32(..9000)) / 100.0,
        "angle": f64::from(rng.u32(..3600)) / 10.0,
        "ok": rng.u8(..20) > 0,
        "operator": "night-shift",
        "time": format!("2027-01-01T{:02}:{:02}:00.{:03}Z", rng.u8(..24), rng.u8(..60), rng.u16(..1000)),
    });
    format!("{event}\n")
}

/// How callers write and send their events.
#[derive(Clone)]
pub struct Manner {
    pub content_type: &'static str,
    pub write: fn(usize) -> String,
    pub has_keys: bool,
    pub tls: Option<Arc<ClientConfig>>,
}

impl Default for Manner {
    fn default() -> Self {
        Self { content_type: "application/json", write: event, has_keys: false, tls: None }
    }
}

/// So many callers, each with a request at a time.
#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    pub per_request: usize,
    /// In all. They must divide evenly among the connections and their requests.
    pub events: usize,
}

impl Load {
    pub const ONE: Self = Self { connections: 1, per_request: 1, events: 5000 };
    pub const SINGLE: Self = Self { connections: 64, per_request: 1, events: 192_000 };
    pub const BATCH: Self = Self { connections: 16, per_request: 500, events: 2_000_000 };

    /// Posts to the map `torque`, and gives each request's wait in milliseconds, in rising order. All callers share
    /// one thread, which leaves the machine to what is measured.
    pub fn post(self, address: SocketAddr) -> Vec<f64> {
        self.post_as(address, &Manner::default())
    }

    pub fn post_as(self, address: SocketAddr, manner: &Manner) -> Vec<f64> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let mut waits = runtime.block_on(async {
            let callers = tokio::task::JoinSet::from_iter(
                (0..self.connections).map(|caller| self.call(address, caller, manner.clone())),
            );
            callers.join_all().await.concat()
        });
        waits.sort_by(f64::total_cmp);
        waits
    }

    async fn call(self, address: SocketAddr, caller: usize, manner: Manner) -> Vec<f64> {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let Some(tls) = manner.tls.clone() else { return self.repeat(stream, caller, &manner).await };
        let stream = TlsConnector::from(tls).connect(address.ip().into(), stream).await.unwrap();
        self.repeat(stream, caller, &manner).await
    }

    async fn repeat(
        self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        caller: usize,
        manner: &Manner,
    ) -> Vec<f64> {
        let body: String =
            (0..self.per_request).map(|n| (manner.write)(caller * self.per_request + n)).collect();
        let head =
            format!("POST /maps/torque HTTP/1.1\r\nHost: localhost\r\nContent-Type: {}", manner.content_type);
        let rest = format!("Content-Length: {}\r\n\r\n{body}", body.len());
        let mut request = format!("{head}\r\n{rest}");
        let (mut answer, mut waits) = (Vec::with_capacity(1024), Vec::new());
        for number in 0..self.events / self.per_request / self.connections {
            if manner.has_keys {
                request = format!("{head}\r\nIdempotency-Key: {caller}-{number}\r\n{rest}");
            }
            let began = Instant::now();
            stream.write_all(request.as_bytes()).await.unwrap();
            answer.clear();
            while !is_whole(&answer) {
                assert!(stream.read_buf(&mut answer).await.unwrap() > 0);
            }
            assert!(answer.starts_with(b"HTTP/1.1 2"), "{}", answer.escape_ascii());
            waits.push(began.elapsed().as_secs_f64() * 1e3);
        }
        waits
    }
}

fn is_whole(answer: &[u8]) -> bool {
    let Some((head, body)) = str::from_utf8(answer).unwrap().split_once("\r\n\r\n") else { return false };
    let length = head.split_once("ength: ").map(|(_, rest)| rest.lines().next().unwrap().parse().unwrap());
    body.len() >= length.unwrap_or(0)
}

/// A process's CPU seconds so far, and its peak memory in MB, unless it has ended.
pub fn usage(process: u32) -> Option<(f64, f64)> {
    let [stat, status] =
        ["stat", "status"].map(|name| fs::read_to_string(format!("/proc/{process}/{name}")).unwrap());
    let ticks = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap());
    let kibibytes: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next().unwrap().parse().unwrap();
    Some((ticks.sum::<f64>() / 100.0, kibibytes * 1024.0 / 1e6))
}

/// An HTTP server that counts the lines that it is sent.
pub struct Counter {
    pub address: SocketAddr,
    /// Their number, and that which is waited for.
    lines: Arc<(Mutex<(usize, usize)>, Condvar)>,
}

impl Counter {
    pub fn down() -> Self {
        Self { address: free_address(), lines: Arc::default() }
    }

    pub fn up() -> Self {
        let counter = Self::down();
        counter.start(None);
        counter
    }

    pub fn start(&self, tls: Option<Arc<ServerConfig>>) {
        let lines = self.lines.clone();
        serve(self.address, tls, move |mut stream| {
            while let Ok(request) = Message::read(&mut stream) {
                _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
                let (seen, wanted) = &mut *lines.0.lock().unwrap();
                *seen += memchr::memchr_iter(b'\n', request.body.trim_ascii_end()).count() + 1;
                if (1..=*seen).contains(wanted) {
                    lines.1.notify_one();
                }
            }
        });
    }

    pub fn wait_for(&self, events: usize) {
        let mut lines = self.lines.0.lock().unwrap();
        lines.1 = events;
        let (lines, _) =
            self.lines.1.wait_timeout_while(lines, 2 * PATIENCE, |lines| lines.0 < events).unwrap();
        assert_eq!(lines.0, events);
    }

    pub fn to(&self) -> String {
        format!(
            "to: {{http: {{url: 'http://{}/', body: lines}}}}, store_and_forward: {{max_storage: 8GB}}",
            self.address
        )
    }
}
