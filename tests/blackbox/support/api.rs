//! A service with a list of records, which it gives ten at a time in each usual way.

use std::collections::HashMap;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Message, free_address, serve};

const PAGE: usize = 10;

#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    pub records: Arc<Mutex<Vec<Value>>>,
    /// How many of the next requests are told to come back later.
    pub busy: Arc<Mutex<u32>>,
}

impl Api {
    pub fn up() -> Self {
        Self::at(free_address())
    }

    pub fn at(address: SocketAddr) -> Self {
        let api = Self { address, records: Arc::default(), busy: Arc::default() };
        let served = api.clone();
        serve(address, None, move |mut stream| {
            while let Ok(request) = Message::read(&mut stream) {
                let (head, body) = served.answer(&request);
                let answer = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                _ = stream.get_mut().write_all(answer.as_bytes());
            }
        });
        api
    }

    /// Adds a record, with the next `id`.
    pub fn add(&self, mut record: Value) {
        let mut records = self.records.lock().unwrap();
        record["id"] = (records.len() + 1).into();
        records.push(record);
    }

    fn answer(&self, request: &Message) -> (String, String) {
        let mut busy = self.busy.lock().unwrap();
        if request.header("authorization") != Some("Bearer secret") {
            return ("401 No".into(), String::new());
        } else if *busy > 0 {
            *busy -= 1;
            return ("429 Later\r\nRetry-After: 1".into(), String::new());
        }
        let target = request.first_line.split(' ').nth(1).unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query: HashMap<_, _> = query.split('&').filter_map(|pair| pair.split_once('=')).collect();
        let number = |name| query.get(name).map_or(0, |value: &&str| value.parse::<usize>().unwrap());
        let mut records = self.records.lock().unwrap().clone();
        if path == "/newest" {
            records.reverse();
        }
        let start = if path == "/numbered" { (number("page") - 1) * PAGE } else { number("after") };
        let page: Vec<_> = records.iter().skip(start).take(PAGE).collect();
        if path == "/numbered" && page.is_empty() && start > 0 {
            return ("404 No such page".into(), String::new());
        }
        let end = start + page.len();
        let next = (end < records.len()).then(|| format!("{path}?after={end}"));
        let body = match path {
            "/delta" if next.is_some() => json!({"value": page, "@odata.nextLink": next}),
            "/delta" => {
                json!({"value": page, "@odata.deltaLink": format!("http://inner.invalid/delta?after={end}")})
            }
            "/numbered" => json!({"d": {"results": page}}),
            _ => json!(page),
        };
        let link = next.map(|next| format!("\r\nLink: <{next}>; rel=\"next\"")).unwrap_or_default();
        (format!("200 OK{link}"), body.to_string())
    }
}
