//! Just enough of Kafka's protocol to fill and read one broker's topics. Kafka's own tools take seconds to start, which is
//! too slow for a test that polls.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{PATIENCE, eventually};

/// Each request's key, and the version that is spoken.
type Api = [i16; 2];
const PRODUCE: Api = [0, 3];
const FETCH: Api = [1, 4];
const OFFSET_FETCH: Api = [9, 1];
const FIND_COORDINATOR: Api = [10, 1];
const SASL_HANDSHAKE: Api = [17, 1];
const CREATE_TOPICS: Api = [19, 2];
const SASL_AUTHENTICATE: Api = [36, 0];

/// The bytes of a record batch before its records.
const BATCH_HEADER_BYTES: usize = 61;

pub struct KafkaClient(TcpStream);

fn int(number: i32) -> Vec<u8> {
    number.to_be_bytes().into()
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&int(bytes.len() as i32), bytes].concat()
}

/// The start of a list of one topic with one partition. Answers repeat it.
fn place(topic: &str, partition: i32) -> Vec<u8> {
    [int(1), string(topic), int(1), int(partition)].concat()
}

fn varint(number: usize) -> Vec<u8> {
    let mut rest = number * 2;
    let mut bytes = Vec::new();
    while rest > 0x7f {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

/// Reads a length, and gives 0 for that of a null.
fn take_varint(bytes: &mut &[u8]) -> usize {
    let end = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap();
    let digits = bytes.split_off(..=end).unwrap();
    digits.iter().rev().fold(0, |number, digit| number << 7 | usize::from(digit & 0x7f)) / 2
}

fn crc32c(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), step))
}

fn batch_of(values: &[String]) -> Vec<u8> {
    let count = values.len() as i32;
    let now = jiff::Timestamp::now().as_millisecond().to_be_bytes().to_vec();
    let no_producer = vec![0xff; 14];
    let mut checked = [vec![0, 0], int(count - 1), now.clone(), now, no_producer, int(count)].concat();
    for (index, value) in values.iter().enumerate() {
        let no_key = vec![1];
        let record =
            [vec![0, 0], varint(index), no_key, varint(value.len()), value.clone().into(), vec![0]].concat();
        checked.extend([varint(record.len()), record].concat());
    }
    let counted = [int(-1), vec![2], int(crc32c(&checked) as i32), checked].concat();
    [vec![0; 8], sized(&counted)].concat()
}

fn values_in(mut batches: &[u8]) -> Vec<String> {
    let mut values = Vec::new();
    while !batches.is_empty() {
        let size = 12 + u32::from_be_bytes(batches[8..12].try_into().unwrap()) as usize;
        let mut records = &batches.split_off(..size).unwrap()[BATCH_HEADER_BYTES..];
        while !records.is_empty() {
            let size = take_varint(&mut records);
            let mut record = &records.split_off(..size).unwrap()[1..];
            let [_time, _offset, key_size] = [(); 3].map(|()| take_varint(&mut record));
            record = &record[key_size..];
            let size = take_varint(&mut record);
            values.push(String::from_utf8(record[..size].into()).unwrap());
        }
    }
    values
}

impl KafkaClient {
    pub fn connect(address: SocketAddr) -> Self {
        let mut client = Self(TcpStream::connect(address).unwrap());
        client.0.set_read_timeout(Some(PATIENCE)).unwrap();
        client.call_until_done(SASL_HANDSHAKE, &string("PLAIN"), 0);
        client.call_until_done(SASL_AUTHENTICATE, &sized(b"\0app\0secret"), 0);
        client
    }

    fn call(&mut self, api: Api, request: &[u8]) -> Vec<u8> {
        let header = [api.map(i16::to_be_bytes).concat(), int(0), string("test")].concat();
        self.0.write_all(&sized(&[&header, request].concat())).unwrap();
        let mut size = [0; 4];
        self.0.read_exact(&mut size).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut answer).unwrap();
        answer.split_off(4)
    }

    /// Repeats a call until the error code at `error_at` is 0, since a broker that has just started leads nothing yet.
    fn call_until_done(&mut self, api: Api, request: &[u8], error_at: usize) -> Vec<u8> {
        let mut answer = Vec::new();
        eventually(&format!("Kafka has done request {api:?}"), || {
            answer = self.call(api, request);
            answer[error_at..error_at + 2] == [0, 0]
        });
        answer
    }

    pub fn create_topic(&mut self, topic: &str, partitions: i32) {
        let request =
            [int(1), string(topic), int(partitions), vec![0, 1], int(0), int(0), int(60_000), vec![0]];
        self.call_until_done(CREATE_TOPICS, &request.concat(), 8 + string(topic).len());
    }

    /// Adds records to a topic's first partition.
    pub fn produce(&mut self, topic: &str, values: &[String]) {
        let no_transaction_and_all_acks = vec![0xff; 4];
        let request = [no_transaction_and_all_acks, int(60_000), place(topic, 0), sized(&batch_of(values))];
        self.call_until_done(PRODUCE, &request.concat(), place(topic, 0).len());
    }

    /// All of a partition's values, which must not be compressed.
    pub fn read(&mut self, topic: &str, partition: i32) -> Vec<String> {
        let place = place(topic, partition);
        let error_at = 4 + place.len();
        let request = [int(-1), int(0), int(0), int(i32::MAX), vec![0], place, vec![0; 8], int(i32::MAX)];
        let answer = self.call_until_done(FETCH, &request.concat(), error_at);
        // Two offsets, an empty list of aborted transactions and a size come between the error code and the batches.
        values_in(&answer[error_at + 26..])
    }

    /// A group's committed offset in a topic's first partition.
    pub fn committed(&mut self, group: &str, topic: &str) -> u64 {
        self.call_until_done(FIND_COORDINATOR, &[string(group), vec![0]].concat(), 4);
        let offset_at = place(topic, 0).len();
        let mut answer = Vec::new();
        eventually("Kafka has given the group's offset", || {
            answer = self.call(OFFSET_FETCH, &[string(group), place(topic, 0)].concat());
            answer.ends_with(&[0, 0])
        });
        i64::from_be_bytes(answer[offset_at..offset_at + 8].try_into().unwrap()).max(0) as u64
    }
}
