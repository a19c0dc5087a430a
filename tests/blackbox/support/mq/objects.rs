//! The stand-in's queues, topics and authorities, and how a name leads to one.

use std::collections::BTreeMap;

use super::{MqMessage, State};

/// The options of an open, which also stand for the authorities that they need.
pub const INPUT: i32 = 0x7;
pub const OUTPUT: i32 = 0x10;
pub const INQUIRE: i32 = 0x20;
pub const SET: i32 = 0x40;
pub(super) const EXCLUSIVE: i32 = 0x4;

const ALTER: i32 = 0x1;
const CREATE: i32 = 0x2;
const RESUME: i32 = 0x4;
const DURABLE: i32 = 0x8;
const MANAGED: i32 = 0x20;
/// What an inquiry gives for a number that the queue's type lacks.
const NOT_APPLICABLE: i32 = -1;
const SELECTOR_NOT_FOR_TYPE: i32 = 2068;

#[derive(Default)]
pub struct Queue {
    /// Committed messages, by their order of arrival.
    pub(super) messages: BTreeMap<u64, MqMessage>,
    pub(super) uncommitted: usize,
    pub(super) readers: usize,
    pub(super) exclusive: bool,
    pub max_depth: Option<usize>,
    pub max_length: Option<usize>,
    pub backout_threshold: i32,
    pub backout_queue: &'static str,
    pub is_put_inhibited: bool,
    pub alias_of: Option<&'static str>,
    pub is_remote: bool,
    pub is_temporary: bool,
}

/// A subscription, whose messages wait on the queue of its name.
pub struct Subscription {
    pub topic: String,
    pub(super) is_durable: bool,
}

/// What a handle stands for.
#[derive(Clone, Default)]
pub(super) struct Handle {
    /// The name that was opened, which is empty for the queue manager.
    pub name: String,
    /// The queue that it leads to.
    pub queue: String,
    pub is_topic: bool,
    pub options: i32,
}

pub(super) fn require(holds: bool, otherwise: i32) -> Result<(), i32> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn matches(filter: &str, topic: &str) -> bool {
    let mut levels = topic.split('/');
    let fits = |part| part == "#" || levels.next().is_some_and(|level| part == "+" || part == level);
    filter.split('/').all(fits) && (filter.ends_with('#') || levels.next().is_none())
}

impl State {
    fn authorise(&self, name: &str, options: i32) -> Result<(), i32> {
        require(self.denied.get(name).is_none_or(|denied| denied & options == 0), 2035)
    }

    pub(super) fn open_topic(&self, topic: &str, options: i32) -> Result<Handle, i32> {
        require(options & (INPUT | INQUIRE) == 0, 2045)?;
        self.authorise(topic, options)?;
        Ok(Handle { name: topic.into(), is_topic: true, options, ..Handle::default() })
    }

    /// Authority goes by the name that is opened, and is checked before the queue's use.
    pub(super) fn open(&mut self, name: &str, manager: &str, options: i32) -> Result<Handle, i32> {
        require(manager.is_empty() || manager == self.name, 2087)?;
        if name.is_empty() {
            return self.authorise(name, options).map(|()| Handle { options, ..Handle::default() });
        }
        let resolved = self.queues.get(name).ok_or(2085)?.alias_of.unwrap_or(name);
        self.authorise(name, options)?;
        let handle = Handle { name: name.into(), queue: resolved.into(), is_topic: false, options };
        let queue = self.queues.get_mut(resolved).ok_or(2082)?;
        if options & INPUT != 0 {
            require(!queue.is_remote, 2045)?;
            require(queue.readers == 0 || (!queue.exclusive && options & EXCLUSIVE == 0), 2042)?;
            (queue.readers, queue.exclusive) = (queue.readers + 1, options & EXCLUSIVE != 0);
        }
        Ok(handle)
    }

    pub(super) fn close(&mut self, handle: &Handle) {
        if let Some(queue) = self.queues.get_mut(&handle.queue).filter(|_| handle.options & INPUT != 0) {
            queue.readers -= 1;
            if self.subscriptions.get(&handle.queue).is_some_and(|subscription| !subscription.is_durable) {
                self.subscriptions.remove(&handle.queue);
            }
        }
    }

    pub(super) fn subscribe(&mut self, name: &str, topic: &str, options: i32) -> Result<Handle, i32> {
        let is_durable = options & DURABLE != 0;
        require(options & MANAGED != 0 && options & (ALTER | CREATE | RESUME) != 0, 2046)?;
        require(!is_durable || !name.is_empty(), 2440)?;
        self.authorise(topic, INPUT)?;
        self.arrivals += 1;
        let name = if name.is_empty() { format!("MANAGED.{}", self.arrivals) } else { name.into() };
        if let Some(existing) = self.subscriptions.get(&name) {
            require(options & (ALTER | RESUME) != 0, 2432)?;
            require(self.queues[&name].readers == 0, 2429)?;
            require(options & ALTER == 0 || existing.topic == topic, 2510)?;
        } else {
            require(options & CREATE != 0, 2428)?;
            self.subscriptions.insert(name.clone(), Subscription { topic: topic.into(), is_durable });
            self.queues.insert(name.clone(), Queue::default());
        }
        self.open(&name, "", EXCLUSIVE | INQUIRE)
    }

    /// The queues that a put on this handle reaches.
    pub(super) fn targets(&self, handle: &Handle) -> Vec<String> {
        if !handle.is_topic {
            return vec![handle.queue.clone()];
        }
        let matching =
            self.subscriptions.iter().filter(|(_, subscription)| matches(&subscription.topic, &handle.name));
        matching.map(|(name, _)| name.clone()).collect()
    }

    /// Gives the numbers, the names and any warning. An alias and a remote queue have few attributes of their own.
    pub(super) fn inquire(&self, handle: &Handle, selectors: &[i32]) -> (Vec<i32>, String, i32) {
        let (mut numbers, mut names, mut warning) = (Vec::new(), String::new(), 0);
        let mut name = |text: &str| names += &format!("{text:48}");
        for selector in selectors {
            match (selector, self.queues.get(&handle.name)) {
                (2006, None) => name(self.dead_letter_queue),
                (2015, None) => name(self.name),
                (2032, None) => name(&format!("{}_2027-01-01_08.00.00", self.name)),
                (2016, Some(_)) => name(&handle.name),
                (10, Some(queue)) => numbers.push(queue.is_put_inhibited.into()),
                (_, Some(queue)) if queue.alias_of.is_some() || queue.is_remote => {
                    warning = SELECTOR_NOT_FOR_TYPE;
                    if *selector > 2000 { name(&"*".repeat(48)) } else { numbers.push(NOT_APPLICABLE) }
                }
                (3, Some(queue)) => numbers.push(queue.messages.len() as i32),
                (13, Some(queue)) => numbers.push(queue.max_length.unwrap_or(4 << 20) as i32),
                (15, Some(queue)) => numbers.push(queue.max_depth.unwrap_or(5000) as i32),
                (17, Some(queue)) => numbers.push(queue.readers as i32),
                (22, Some(queue)) => numbers.push(queue.backout_threshold),
                (2019, Some(queue)) => name(queue.backout_queue),
                (other, _) => panic!("selector {other}"),
            }
        }
        (numbers, names, warning)
    }
}
