//! The two ends of a benchmark: callers that post, and a destination that counts.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex};

use crate::support::{Message, Node, PATIENCE, free_address, serve};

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

/// Posts `events`, which must divide evenly among the connections and their requests.
pub fn post_all(node: &Node, connections: usize, per_request: usize, events: usize) {
    std::thread::scope(|scope| {
        for caller in 0..connections {
            let (mut client, body) = (
                node.client(),
                (0..per_request).map(|n| event(caller * per_request + n)).collect::<String>(),
            );
            scope.spawn(move || {
                for _ in 0..events / per_request / connections {
                    assert_eq!(client.post("/maps/torque", "", &body).unwrap().status(), 202);
                }
            });
        }
    });
}

/// An HTTP server that counts the lines that it is sent.
pub struct Counter {
    pub address: SocketAddr,
    lines: Arc<(Mutex<usize>, Condvar)>,
}

impl Counter {
    pub fn down() -> Self {
        Self { address: free_address(), lines: Arc::default() }
    }

    pub fn start(&self) {
        let lines = self.lines.clone();
        serve(self.address, None, move |mut stream| {
            while let Ok(request) = Message::read(&mut stream) {
                *lines.0.lock().unwrap() += memchr::memchr_iter(b'\n', &request.body).count();
                lines.1.notify_one();
                _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
        });
    }

    pub fn wait_for(&self, events: usize) {
        let (lines, _) = self
            .lines
            .1
            .wait_timeout_while(self.lines.0.lock().unwrap(), PATIENCE, |lines| *lines < events)
            .unwrap();
        assert_eq!(*lines, events);
    }
}
