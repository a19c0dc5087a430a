//! Just enough of AMQP 0-9-1 to set RabbitMQ up, and to publish as its own clients do.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{PATIENCE, Server, events};

pub struct Rabbit(TcpStream);

pub fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

pub fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn string(text: impl AsRef<[u8]>) -> Vec<u8> {
    [&b"S"[..], &long(text.as_ref())].concat()
}

pub fn integer(number: i32) -> Vec<u8> {
    [&b"I"[..], &number.to_be_bytes()].concat()
}

pub fn table(fields: &[(&str, Vec<u8>)]) -> Vec<u8> {
    long(&Vec::from_iter(fields.iter().flat_map(|(name, value)| [short(name), value.clone()].concat())))
}

impl Rabbit {
    /// Logs in, and opens channel 1 with publisher confirms.
    pub fn connect(server: &Server) -> Self {
        let mut rabbit = Self(TcpStream::connect(server.address).unwrap());
        rabbit.0.set_read_timeout(Some(PATIENCE)).unwrap();
        rabbit.0.set_nodelay(true).unwrap();
        rabbit.0.write_all(b"AMQP\0\0\x09\x01").unwrap();
        rabbit.expect([10, 10]);
        rabbit.send(
            0,
            [10, 11],
            &[table(&[]), short("PLAIN"), long(b"\0app\0secret"), short("en_US")].concat(),
        );
        rabbit.expect([10, 30]);
        rabbit.send(0, [10, 31], &[0, 1, 0, 2, 0, 0, 0, 0]);
        rabbit.send(0, [10, 40], b"\x01/\0\0");
        rabbit.expect([10, 41]);
        rabbit.call([20, 10], &[0]);
        rabbit.call([85, 10], &[0]);
        rabbit
    }

    fn frame(&mut self, kind: u8, channel: u8, content: &[u8]) {
        self.0.write_all(&[&[kind, 0, channel][..], &long(content), &[0xce]].concat()).unwrap();
    }

    fn send(&mut self, channel: u8, [class, method]: [u8; 2], arguments: &[u8]) {
        self.frame(1, channel, &[&[0, class, 0, method], arguments].concat());
    }

    fn read_frame(&mut self) -> Vec<u8> {
        let mut head = [0; 7];
        self.0.read_exact(&mut head).unwrap();
        let mut content = vec![0; u32::from_be_bytes(head[3..].try_into().unwrap()) as usize + 1];
        self.0.read_exact(&mut content).unwrap();
        content.pop();
        content
    }

    /// Reads a method that must be this one, and gives its arguments.
    fn expect(&mut self, [class, method]: [u8; 2]) -> Vec<u8> {
        let mut content = self.read_frame();
        assert_eq!(content[..4], [0, class, 0, method], "{}", String::from_utf8_lossy(&content));
        content.split_off(4)
    }

    fn call(&mut self, [class, method]: [u8; 2], arguments: &[u8]) -> Vec<u8> {
        self.send(1, [class, method], arguments);
        self.expect([class, method + 1])
    }

    /// Makes a durable queue of this type.
    pub fn declare(&mut self, queue: &str, kind: &str, arguments: &[(&str, Vec<u8>)]) {
        let arguments = [&[("x-queue-type", string(kind))], arguments].concat();
        self.call([50, 10], &[vec![0, 0], short(queue), vec![2], table(&arguments)].concat());
    }

    pub fn delete(&mut self, queue: &str) {
        self.call([50, 40], &[vec![0, 0], short(queue), vec![0]].concat());
    }

    pub fn purge(&mut self, queue: &str) {
        self.call([50, 30], &[vec![0, 0], short(queue), vec![0]].concat());
    }

    /// How many messages a queue has ready, and how many consumers.
    pub fn inspect(&mut self, queue: &str) -> (u32, u32) {
        const PASSIVE: u8 = 1;
        let answer = self.call([50, 10], &[vec![0, 0], short(queue), vec![PASSIVE], table(&[])].concat());
        let counts = answer[1 + queue.len()..].as_chunks().0;
        (u32::from_be_bytes(counts[0]), u32::from_be_bytes(counts[1]))
    }

    /// Takes a queue's first message, which must fit in one frame.
    pub fn take(&mut self, queue: &str) -> Option<Vec<u8>> {
        const GET_OK: [u8; 4] = [0, 60, 0, 71];
        self.send(1, [60, 70], &[vec![0, 0], short(queue), vec![1]].concat());
        if self.read_frame()[..4] != GET_OK {
            return None;
        }
        let _properties = self.read_frame();
        Some(self.read_frame())
    }

    /// Publishes one message, and waits for its confirmation. `kind` is its `type` property.
    pub fn publish_with(&mut self, queue: &str, headers: &[(&str, Vec<u8>)], kind: &str, body: &[u8]) {
        self.send(1, [60, 40], &[vec![0, 0], short(""), short(queue), vec![0]].concat());
        let size = (body.len() as u64).to_be_bytes();
        self.frame(
            2,
            1,
            &[&[0, 60, 0, 0][..], &size, &[0x30, 0x20], &table(headers), &[2], &short(kind)].concat(),
        );
        self.frame(3, 1, body);
        self.expect([60, 80]);
    }

    /// Publishes each of these events by itself.
    pub fn publish(&mut self, queue: &str, numbers: std::ops::Range<u64>) {
        for number in numbers {
            self.publish_with(queue, &[], "event", events(number..number + 1).as_bytes());
        }
    }
}
