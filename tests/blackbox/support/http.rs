//! Just enough HTTP, written apart from the product's, for both ends of a test.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use super::PATIENCE;

/// A request or a response.
#[derive(Debug, Clone)]
pub struct Message {
    pub first_line: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = Vec::new();
        loop {
            let mut line = String::new();
            match stream.read_line(&mut line)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                _ if line == "\r\n" => break,
                _ => lines.push(line.trim_end().to_owned()),
            }
        }
        let header = |line: &String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim_start().into()))
        };
        let headers = lines[1..].iter().filter_map(header).collect();
        let mut message = Self { first_line: lines.remove(0), headers, body: Vec::new() };
        message.body.resize(message.header("content-length").map_or(0, |length| length.parse().unwrap()), 0);
        stream.read_exact(&mut message.body)?;
        Ok(message)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub fn status(&self) -> u16 {
        self.first_line[9..12].parse().unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends a request without waiting for its answer. Each of `headers` ends with CRLF.
    pub fn begin(&mut self, path: &str, headers: &str, body: &[u8]) -> io::Result<()> {
        self.begin_call(&format!("POST {path}"), headers, body)
    }

    /// The same for any method, such as `GET /queues/Q`.
    pub fn begin_call(&mut self, call: &str, headers: &str, body: &[u8]) -> io::Result<()> {
        let head =
            format!("{call} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat())
    }

    pub fn answer(&mut self) -> io::Result<Message> {
        Message::read(&mut self.0)
    }

    pub fn post(&mut self, path: &str, headers: &str, body: impl AsRef<[u8]>) -> io::Result<Message> {
        self.begin(path, headers, body.as_ref())?;
        self.answer()
    }

    /// For a listener that answers in lines.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line
    }

    pub fn has_answer(&mut self) -> bool {
        self.0.get_ref().set_nonblocking(true).unwrap();
        let ready = self.0.fill_buf().is_ok();
        self.0.get_ref().set_nonblocking(false).unwrap();
        ready
    }
}
