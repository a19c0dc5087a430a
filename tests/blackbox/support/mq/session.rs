//! One connection to the stand-in queue manager.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::{Fault, MD_SIZE, Manager, MqMessage, State, Verb};

const VERBS: [Verb; 10] = {
    use Verb::*;
    [Connect, Open, Put, Get, Inquire, Stat, Commit, BackOut, Disconnect, Close]
};
const INPUT: i32 = 0x7;
const EXCLUSIVE: i32 = 0x4;
const OUTPUT: i32 = 0x10;
const INQUIRE: i32 = 0x20;
const SYNCPOINT: i32 = 0x2;
const ASYNC_RESPONSE: i32 = 0x10000;
const BACKED_OUT: i32 = 2003;
const TRUNCATED: i32 = 2080;

#[derive(Default)]
struct Reply {
    reason: i32,
    numbers: [i32; 3],
    data: Vec<u8>,
}

#[derive(Default)]
struct Session {
    /// Each handle's queue and options.
    handles: Vec<(String, i32)>,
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
    (0..session.handles.len()).for_each(|handle| session.close(&mut state, handle));
    manager.shared.1.notify_all();
}

fn words(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().map(|word| i32::from_ne_bytes(*word)).collect()
}

fn require(holds: bool, otherwise: i32) -> Result<(), i32> {
    if holds { Ok(()) } else { Err(otherwise) }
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
            let is_warning =
                reply.reason == TRUNCATED || (reply.reason == BACKED_OUT && verb == Verb::Commit);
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
            Verb::Connect => connect(&mut state, String::from_utf8(data).unwrap())?,
            Verb::Open => {
                reply.numbers[0] = self.open(&mut state, String::from_utf8(data).unwrap(), arguments[1])?
            }
            Verb::Put => self.put(&mut state, arguments, data)?,
            Verb::Get => {
                let name = self.handle(arguments[0], INPUT, 2037)?;
                let wait = Duration::from_millis(if arguments[1] & 1 == 1 { arguments[2] as u64 } else { 0 });
                let mut state = manager
                    .shared
                    .1
                    .wait_timeout_while(state, wait, |state| state.queues[&name].messages.is_empty())
                    .unwrap()
                    .0;
                return self.get(&mut state, name, arguments, &data);
            }
            Verb::Inquire => {
                return Ok(inquire(&state, &self.handle(arguments[0], INQUIRE, 2038)?, &words(&data)));
            }
            Verb::Stat => reply.numbers = std::mem::take(&mut self.statistics),
            Verb::Commit | Verb::Disconnect if self.doomed => return Err(BACKED_OUT),
            Verb::Commit | Verb::Disconnect | Verb::BackOut => {
                self.end_work(&mut state, verb != Verb::BackOut)
            }
            Verb::Close => self.close(&mut state, arguments[0] as usize - 1),
        }
        manager.shared.1.notify_all();
        Ok(reply)
    }

    fn handle(&self, handle: i32, needs: i32, otherwise: i32) -> Result<String, i32> {
        let (name, options) = self.handles.get((handle as usize).wrapping_sub(1)).ok_or(2019)?;
        require(options & needs != 0, otherwise).map(|()| name.clone())
    }

    fn open(&mut self, state: &mut State, name: String, options: i32) -> Result<i32, i32> {
        if !name.is_empty() {
            let queue = state.queues.get_mut(&name).ok_or(2085)?;
            if options & INPUT != 0 {
                require(queue.readers == 0 || (!queue.exclusive && options & EXCLUSIVE == 0), 2042)?;
                (queue.readers, queue.exclusive) = (queue.readers + 1, options & EXCLUSIVE != 0);
            }
        }
        self.handles.push((name, options));
        Ok(self.handles.len() as i32)
    }

    fn close(&mut self, state: &mut State, handle: usize) {
        let (name, options) = &mut self.handles[handle];
        if std::mem::take(options) & INPUT != 0 {
            state.queues.get_mut(name).unwrap().readers -= 1;
        }
    }

    fn put(&mut self, state: &mut State, arguments: &[i32], mut data: Vec<u8>) -> Result<(), i32> {
        let name = self.handle(arguments[0], OUTPUT, 2039)?;
        let mut message = MqMessage { body: data.split_off(MD_SIZE), md: data };
        if arguments[1] & 0x40 != 0 {
            message.md[48..72].fill(0);
        }
        message.set(96, 0);
        let place = state.stamp(&mut message);
        require(state.max_uncommitted.is_none_or(|limit| self.work.len() < limit), 2024)?;
        let queue = state.queues.get_mut(&name).unwrap();
        require(queue.max_length.is_none_or(|limit| message.body.len() <= limit), 2030)?;
        require(queue.max_depth.is_none_or(|limit| queue.messages.len() + queue.uncommitted < limit), 2053)?;
        if arguments[1] & SYNCPOINT == 0 {
            queue.messages.insert(place, message);
        } else {
            queue.uncommitted += 1;
            self.work.push((name, place, message, true));
        }
        Ok(())
    }

    fn get(
        &mut self,
        state: &mut State,
        name: String,
        arguments: &[i32],
        wanted: &[u8],
    ) -> Result<Reply, i32> {
        let matches = |message: &MqMessage, option: i32, at: usize| {
            arguments[3] & option == 0
                || wanted[at..at + 24] == [0; 24]
                || wanted[at..at + 24] == message.md[at..at + 24]
        };
        let queue = state.queues.get_mut(&name).unwrap();
        let found =
            queue.messages.iter().find(|(_, message)| matches(message, 1, 48) && matches(message, 2, 72));
        let (place, message) = found.map(|(place, message)| (*place, message.clone())).ok_or(2033)?;
        let reply = Reply {
            reason: 0,
            numbers: [message.body.len() as i32, 0, 0],
            data: [&message.md[..], &message.body].concat(),
        };
        if reply.numbers[0] > words(&wanted[MD_SIZE..])[0] {
            return Ok(Reply { reason: TRUNCATED, ..reply });
        }
        require(state.max_uncommitted.is_none_or(|limit| self.work.len() < limit), 2024)?;
        queue.messages.remove(&place);
        if arguments[1] & SYNCPOINT != 0 {
            queue.uncommitted += 1;
            self.work.push((name, place, message, false));
        }
        Ok(reply)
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

fn connect(state: &mut State, login: String) -> Result<(), i32> {
    state.login = login;
    let said = |line: &str| state.login.lines().any(|other| other == line);
    require(!said("channel=TO.QM1"), 2539)?;
    require(said("channel=APP.SVRCONN"), 2540)?;
    require(said("manager=QM1"), 2058)?;
    require(said("user=app") && said("password=secret"), 2035)
}

fn inquire(state: &State, name: &str, selectors: &[i32]) -> Reply {
    let (mut numbers, mut text) = (Vec::new(), String::new());
    for selector in selectors {
        let queue = || &state.queues[name];
        match selector {
            3 => numbers.push(queue().messages.len() as i32),
            10 => numbers.push(0),
            13 => numbers.push(queue().max_length.unwrap_or(4 << 20) as i32),
            15 => numbers.push(queue().max_depth.unwrap_or(5000) as i32),
            22 => numbers.push(queue().backout_threshold),
            2006 => text += &format!("{:48}", "DLQ"),
            2019 => text += &format!("{:48}", queue().backout_queue),
            other => panic!("selector {other}"),
        }
    }
    let data = numbers.iter().flat_map(|number| number.to_ne_bytes()).chain(text.bytes()).collect();
    Reply { reason: 0, numbers: [numbers.len() as i32, text.len() as i32, 0], data }
}
