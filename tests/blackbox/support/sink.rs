//! Servers that stand for destinations.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Message, eventually, free_address, numbers};

pub trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}
pub type Stream = BufReader<Box<dyn Duplex>>;

/// Hands each connection to `handle`, on a thread of its own, until the tests end.
pub fn serve(
    address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
    handle: impl Fn(Stream) + Send + Sync + 'static,
) {
    let (listener, handle) = (TcpListener::bind(address).unwrap(), Arc::new(handle));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            stream.set_nodelay(true).unwrap();
            let stream: Box<dyn Duplex> = match tls.clone() {
                Some(config) => Box::new(StreamOwned::new(ServerConnection::new(config).unwrap(), stream)),
                None => Box::new(stream),
            };
            let handle = handle.clone();
            std::thread::spawn(move || handle(BufReader::new(stream)));
        }
    });
}

/// Gives a status such as `200 OK`, with any headers and then a blank line and a body, or `close` to hang up.
type Script = Arc<dyn Fn(&Message) -> &'static str + Send + Sync>;

#[derive(Default)]
struct Seen {
    script: Option<Script>,
    requests: Vec<Message>,
    confirmed: Vec<u8>,
    opened: usize,
    closed: usize,
}

/// An HTTP server. It refuses connections until it is started.
#[derive(Clone)]
pub struct Sink {
    pub address: SocketAddr,
    seen: Arc<Mutex<Seen>>,
}

impl Sink {
    pub fn down() -> Self {
        Self { address: free_address(), seen: Arc::default() }
    }

    pub fn up() -> Self {
        let sink = Self::down();
        sink.start(None);
        sink
    }

    pub fn answering(script: impl Fn(&Message) -> &'static str + Send + Sync + 'static) -> Self {
        let sink = Self::up();
        sink.answer(script);
        sink
    }

    /// Confirms about three requests a second.
    pub fn slow() -> Self {
        Self::answering(|_| {
            std::thread::sleep(std::time::Duration::from_millis(300));
            "200 OK"
        })
    }

    /// Takes requests and never answers.
    pub fn hung() -> Self {
        Self::answering(|_| {
            loop {
                std::thread::park();
            }
        })
    }

    pub fn answer(&self, script: impl Fn(&Message) -> &'static str + Send + Sync + 'static) {
        self.seen.lock().unwrap().script = Some(Arc::new(script));
    }

    pub fn start(&self, tls: Option<Arc<ServerConfig>>) {
        let seen = self.seen.clone();
        serve(self.address, tls, move |mut stream| {
            seen.lock().unwrap().opened += 1;
            while let Ok(request) = Message::read(&mut stream) {
                seen.lock().unwrap().requests.push(request.clone());
                let script = seen.lock().unwrap().script.clone();
                let status = script.map_or("200 OK", |script| script(&request));
                if status.starts_with('2') && !request.body.is_empty() {
                    let line = request.body.strip_suffix(b"\n").unwrap_or(&request.body);
                    seen.lock().unwrap().confirmed.extend([line, b"\n"].concat());
                }
                let (status, body) = status.split_once("\n\n").unwrap_or((status, ""));
                let reply = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                if status == "close"
                    || stream.get_mut().write_all(reply.as_bytes()).is_err()
                    || status.contains("close")
                {
                    break;
                }
            }
            seen.lock().unwrap().closed += 1;
        });
    }

    /// A transport's `to`, with `body` set to this.
    pub fn to(&self, body: &str) -> String {
        format!("to: {{http: {{url: 'http://{}/in', body: {body}}}}}", self.address)
    }

    pub fn requests(&self) -> Vec<Message> {
        self.seen.lock().unwrap().requests.clone()
    }

    /// How many connections have been opened, and how many closed.
    pub fn connections(&self) -> (usize, usize) {
        let seen = self.seen.lock().unwrap();
        (seen.opened, seen.closed)
    }

    /// The numbers of the events that it has confirmed, in order.
    pub fn numbers(&self) -> Vec<u64> {
        numbers(str::from_utf8(&self.seen.lock().unwrap().confirmed).unwrap())
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<u64> {
        eventually(&format!("{count} events have arrived"), || self.numbers().len() >= count);
        self.numbers()
    }
}
