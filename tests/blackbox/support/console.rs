//! Calls to a running node's console.

use std::io::Write;
use std::net::SocketAddr;

use serde_json::Value;

use super::{Client, Message, Site};

pub struct Console {
    pub link: String,
    pub address: SocketAddr,
    pub token: String,
}

impl Site {
    pub fn console(&self) -> Console {
        let link = self.ok("console").trim().to_owned();
        let (address, token) = link.trim_start_matches("http://").split_once("/#token=").unwrap();
        Console { address: address.parse().unwrap(), token: token.into(), link }
    }
}

impl Client {
    /// Makes a call with just these headers, each ended by CRLF.
    pub fn call(address: SocketAddr, call: &str, headers: &str, body: &str) -> Message {
        let mut client = Self::connect(address);
        write!(
            client.0.get_mut(),
            "{call} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        client.answer().unwrap()
    }
}

impl Console {
    pub fn login(&self) -> String {
        format!("Authorization: Bearer {}\r\n", self.token)
    }

    pub fn call(&self, call: &str) -> Message {
        Client::call(self.address, call, &format!("Host: {}\r\n{}", self.address, self.login()), "")
    }

    /// One that must succeed.
    #[track_caller]
    pub fn json(&self, call: &str) -> Value {
        let answer = self.call(call);
        assert_eq!(answer.status(), 200, "{}", answer.text());
        answer.json()
    }
}
