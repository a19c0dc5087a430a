//! One connection to the stand-in queue manager.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::objects::{Handle, INPUT, INQUIRE, OUTPUT, SET, require};
use super::{Fault, MD_SIZE, Manager, MqMessage, SEGMENT, State, Verb, conversion};

const VERBS: [Verb; 12] = {
    use Verb::*;
    [Connect, Open, Put, Get, Inquire, Stat, Commit, BackOut, Disconnect, Close, Subscribe, Set]
};
const TOPIC: i32 = 8;
const SYNCPOINT: i32 = 0x2;
const ASYNC_RESPONSE: i32 = 0x10000;
const CONVERT: i32 = 0x4000;
const COMPLETE_MESSAGE: i32 = 0x10000;
const BACKED_OUT: i32 = 2003;
const TRUNCATED: i32 = 2080;
const TOO_BIG_ONCE_CONVERTED: i32 = 2120;

/// The answer to a call. A reason that comes with its numbers and data is a mere warning.
#[derive(Default)]
struct Reply {
    reason: i32,
    numbers: [i32; 3],
    data: Vec<u8>,
}

#[derive(Default)]
struct Session {
    is_connected: bool,
    handles: Vec<Handle>,
    /// The open unit of work: each message's queue and place, and whether it was put or got.
    work: Vec<(String, u64, MqMessage, bool)>,
    /// Of asynchronous puts: the first error, the successes and the failures.
    statistics: [i32; 3],
    doomed: bool,
}

pub fn serve(manager: &Manager, stream: TcpStream) {
    stream.set_nodelay(true).unwrap();
    let mut session = Session::default();
    _ = session.run(manager, &stream);
    _ = stream.shutdown(Shutdown::Both);
    // A connection that ends without MQDISC is rolled back.
    let mut state = manager.state();
    session.end_work(&mut state, false);
    session.handles.iter().for_each(|handle| state.close(handle));
    state.dropped += usize::from(session.is_connected);
    manager.shared.1.notify_all();
}

fn words(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().map(|word| i32::from_ne_bytes(*word)).collect()
}

impl Session {
    fn run(&mut self, manager: &Manager, mut stream: &TcpStream) -> io::Result<()> {
        let mut input = BufReader::new(stream);
        loop {
            let mut head = [0; 24];
            input.read_exact(&mut head)?;
            let head = words(&head);
            let (verb, mut data) = (VERBS[head[0] as usize], vec![0; head[5] as usize]);
            input.read_exact(&mut data)?;

            let fault = manager.state().script.as_mut().and_then(|script| script(verb));
            match fault {
                Some(Fault::CutBefore) => return Ok(()),
                Some(Fault::Hang) => return io::copy(&mut input, &mut io::sink()).map(drop),
                Some(Fault::CutDuring) => {
                    stream.shutdown(Shutdown::Both).map(|()| std::thread::sleep(Duration::from_millis(15)))?
                }
                _ => {}
            }
            let result = match fault {
                Some(Fault::Reason(reason)) => Err(reason),
                _ => self.call(manager, verb, &head[1..5], data.clone()),
            };
            if result.as_ref().err() == Some(&BACKED_OUT) {
                self.end_work(&mut manager.state(), false);
            }
            let is_warning =
                result.is_ok() || (verb == Verb::Commit && result.as_ref().err() == Some(&BACKED_OUT));
            let mut reply = result.unwrap_or_else(|reason| Reply { reason, ..Reply::default() });
            match fault {
                Some(Fault::CutDuring | Fault::CutAfter) => return Ok(()),
                Some(Fault::Crash) => reply.reason = -1,
                _ if verb == Verb::Put && head[2] & ASYNC_RESPONSE != 0 => {
                    self.note_asynchronous(reply.reason, &data);
                    continue;
                }
                _ => {}
            }
            let code = if reply.reason == 0 { 0 } else { 2 - i32::from(is_warning) };
            let head = [code, reply.reason].into_iter().chain(reply.numbers).chain([reply.data.len() as i32]);
            manager.state().round_trips += 1;
            let delay = manager.state().round_trip;
            std::thread::sleep(delay);
            stream.write_all(&head.flat_map(i32::to_ne_bytes).chain(reply.data).collect::<Vec<u8>>())?;
        }
    }

    /// Only the failure of a persistent message makes the commit fail.
    fn note_asynchronous(&mut self, reason: i32, md: &[u8]) {
        let [first_error, successes, failures] = &mut self.statistics;
        *if reason == 0 { successes } else { failures } += 1;
        *first_error = if *first_error == 0 { reason } else { *first_error };
        self.doomed |= reason != 0 && words(&md[44..48]) == [1];
    }

    fn call(
        &mut self,
        manager: &Manager,
        verb: Verb,
        arguments: &[i32],
        data: Vec<u8>,
    ) -> Result<Reply, i32> {
        let mut state = manager.state();
        let mut reply = Reply::default();
        match verb {
            Verb::Connect => {
                connect(&mut state, String::from_utf8(data).unwrap())?;
                self.is_connected = true;
            }
            Verb::Open | Verb::Subscribe => {
                let text = String::from_utf8(data).unwrap();
                let handle = match (verb, text.split_once('\n')) {
                    (Verb::Subscribe, _) => {
                        let (name, topic) = text.split_at(arguments[0] as usize);
                        state.subscribe(name, topic, arguments[1])?
                    }
                    (_, Some((name, manager))) if arguments[0] != TOPIC => {
                        state.open(name, manager, arguments[1])?
                    }
                    _ => state.open_topic(&text, arguments[1])?,
                };
                reply.data = format!("{:48}{:48}", handle.queue, state.name).into();
                self.handles.push(handle);
                reply.numbers[0] = self.handles.len() as i32;
            }
            Verb::Put => self.put(&mut state, arguments, data)?,
            Verb::Get => {
                let name = self.handle(arguments[0], INPUT, 2037)?.queue;
                require(!state.is_mainframe || arguments[1] & COMPLETE_MESSAGE == 0, 2046)?;
                require(
                    state.max_length.is_none_or(|limit| words(&data[MD_SIZE..])[0] as usize <= limit),
                    2010,
                )?;
                let wait = Duration::from_millis(if arguments[1] & 1 == 1 { arguments[2] as u64 } else { 0 });
                let is_waiting = |state: &mut State| find(state, &name, arguments, &data).is_none();
                let mut state = manager.shared.1.wait_timeout_while(state, wait, is_waiting).unwrap().0;
                return self.get(&mut state, &name, arguments, &data);
            }
            Verb::Inquire => {
                let (numbers, names, reason) =
                    state.inquire(&self.handle(arguments[0], INQUIRE, 2038)?, &words(&data));
                let data =
                    numbers.iter().flat_map(|number| number.to_ne_bytes()).chain(names.bytes()).collect();
                reply = Reply { reason, numbers: [numbers.len() as i32, names.len() as i32, 0], data };
            }
            Verb::Set => {
                require(arguments[1] == 10, 2067)?;
                let name = self.handle(arguments[0], SET, 2040)?.name;
                state.queues.get_mut(&name).unwrap().is_put_inhibited = arguments[2] == 1;
            }
            Verb::Stat => reply.numbers = std::mem::take(&mut self.statistics),
            Verb::Commit | Verb::Disconnect if self.doomed => return Err(BACKED_OUT),
            Verb::Commit | Verb::Disconnect | Verb::BackOut => {
                self.end_work(&mut state, verb != Verb::BackOut);
                self.is_connected &= verb != Verb::Disconnect;
            }
            Verb::Close => state.close(&std::mem::take(&mut self.handles[arguments[0] as usize - 1])),
        }
        manager.shared.1.notify_all();
        Ok(reply)
    }

    fn handle(&self, handle: i32, needs: i32, otherwise: i32) -> Result<Handle, i32> {
        let handle = self.handles.get((handle as usize).wrapping_sub(1)).ok_or(2019)?;
        require(handle.options & needs != 0, otherwise).map(|()| handle.clone())
    }

    fn put(&mut self, state: &mut State, arguments: &[i32], mut data: Vec<u8>) -> Result<(), i32> {
        let handle = self.handle(arguments[0], OUTPUT, 2039)?;
        let mut message = MqMessage { body: data.split_off(MD_SIZE), md: data };
        check_properties(&message)?;
        // Each copy of a publication gets an id of its own.
        if arguments[1] & 0x40 != 0 || handle.is_topic {
            message.md[48..72].fill(0);
        }
        message.set(96, 0);
        for name in state.targets(&handle) {
            let mut copy = if handle.is_topic { with_topic(&message, &handle.name) } else { message.clone() };
            let place = state.stamp(&mut copy);
            require(state.max_uncommitted.is_none_or(|limit| self.work.len() < limit), 2024)?;
            let queue = state.queues.get_mut(&name).unwrap();
            require(!queue.is_put_inhibited, 2051)?;
            require(!queue.is_temporary || copy.number(44) != 1, 2048)?;
            require(queue.max_length.is_none_or(|limit| copy.body.len() <= limit), 2030)?;
            let has_room =
                queue.max_depth.is_none_or(|limit| queue.messages.len() + queue.uncommitted < limit);
            require(has_room, if handle.is_topic { 2502 } else { 2053 })?;
            if arguments[1] & SYNCPOINT == 0 {
                queue.messages.insert(place, copy);
            } else {
                queue.uncommitted += 1;
                self.work.push((name, place, copy, true));
            }
        }
        Ok(())
    }

    /// A message must fit the buffer before it is converted, and is then taken whatever its length becomes.
    fn get(&mut self, state: &mut State, name: &str, arguments: &[i32], wanted: &[u8]) -> Result<Reply, i32> {
        let places = find(state, name, arguments, wanted).ok_or(2033)?;
        let queue = state.queues.get_mut(name).unwrap();
        let (mut message, count, mut reason) =
            conversion::join(&Vec::from_iter(places.iter().map(|place| &queue.messages[place])));
        let room = words(&wanted[MD_SIZE..])[0] as usize;
        if message.body.len() > room {
            reason = TRUNCATED;
        } else {
            require(state.max_uncommitted.is_none_or(|limit| self.work.len() < limit), 2024)?;
            for place in &places[..count] {
                let taken = queue.messages.remove(place).unwrap();
                if arguments[1] & SYNCPOINT != 0 {
                    queue.uncommitted += 1;
                    self.work.push((name.into(), *place, taken, false));
                }
            }
        }
        // The queue's defaults stand in for a priority or a persistence that the put left to them.
        message.set(40, message.number(40).max(0));
        message.set(44, message.number(44) % 2);
        if reason == 0 && arguments[1] & CONVERT != 0 {
            assert_eq!(words(&wanted[28..32]), [1208]);
            match conversion::to_utf8(&message) {
                Ok(converted) if converted.body.len() <= room => message = converted,
                Ok(_) => reason = TOO_BIG_ONCE_CONVERTED,
                Err(warning) => reason = warning,
            }
        }
        Ok(Reply {
            reason,
            numbers: [message.body.len() as i32, 0, 0],
            data: [message.md, message.body].concat(),
        })
    }

    fn end_work(&mut self, state: &mut State, commit: bool) {
        self.doomed = false;
        for (name, place, mut message, was_put) in self.work.drain(..) {
            let queue = state.queues.get_mut(&name).unwrap();
            queue.uncommitted -= 1;
            if was_put == commit {
                message.set(96, message.number(96) + i32::from(!was_put));
                queue.messages.insert(place, message);
            }
        }
    }
}

/// The places of the first message that a get would take, which are several if it joins segments.
fn find(state: &State, name: &str, arguments: &[i32], wanted: &[u8]) -> Option<Vec<u64>> {
    let matches = |message: &MqMessage, option: i32, at: usize| {
        arguments[3] & option == 0
            || wanted[at..at + 24] == [0; 24]
            || wanted[at..at + 24] == message.md[at..at + 24]
    };
    let messages = &state.queues[name].messages;
    let mut matching =
        messages.iter().filter(|(_, message)| matches(message, 1, 48) && matches(message, 2, 72));
    matching.find_map(|(place, message)| {
        if arguments[1] & COMPLETE_MESSAGE == 0 || message.number(356) & SEGMENT == 0 {
            return Some(vec![*place]);
        }
        conversion::segments(message, messages.iter()).filter(|_| message.number(352) == 0)
    })
}

/// JMS's own fields have folders of their own, and are forbidden in `usr`.
fn check_properties(message: &MqMessage) -> Result<(), i32> {
    let text = String::from_utf8_lossy(if message.text(32, 8) == "MQHRF2" { &message.body } else { &[] });
    let usr = text.split_once("<usr>").and_then(|(_, rest)| rest.split_once("</usr>"));
    require(usr.is_none_or(|(members, _)| !members.replace("<JMS_", "").contains("<JMS")), 2421)
}

/// A publication as a subscriber gets it, with its topic in an MQRFH2 of its own.
fn with_topic(message: &MqMessage, topic: &str) -> MqMessage {
    let folder = format!("<mqps><Top>{topic}</Top></mqps>");
    let length = folder.len().next_multiple_of(4);
    let numbers = |numbers: &[i32]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let header = [
        b"RFH ".into(),
        numbers(&[2, 40 + length as i32, message.number(24), message.number(28)]),
        message.md[32..40].into(),
        numbers(&[0, 1208, length as i32]),
        folder.bytes().chain([b' '; 3]).take(length).collect(),
    ];
    let mut published =
        MqMessage { md: message.md.clone(), body: [header.concat(), message.body.clone()].concat() };
    published.set(24, 546);
    published.set(28, 1208);
    published.set_text(32, "MQHRF2  ");
    published
}

/// A name that is blank or starts with a star is not compared with the queue manager's own.
fn connect(state: &mut State, login: String) -> Result<(), i32> {
    state.login = login;
    let said = |line: &str| state.login.lines().any(|other| other == line);
    require(!said("channel=TO.QM1"), 2539)?;
    require(said("channel=APP.SVRCONN") || said("channel=DEV.APP.SVRCONN"), 2540)?;
    require(
        said(&format!("manager={}", state.name)) || said("manager=") || state.login.starts_with("manager=*"),
        2058,
    )?;
    require(said("user=app") && said("password=secret"), 2035)
}
