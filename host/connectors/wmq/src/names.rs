//! IBM's rules for the names of queues, queue managers and channels.

use towline_connector::Unfit;
use towline_settings::SettingsError;

use crate::call::Object;

/// The longest name of a queue or a queue manager.
pub(crate) const MAX_NAME_LENGTH: usize = 48;
const MAX_TOPIC_LENGTH: usize = 10_240;

/// Gives the name back if IBM MQ allows it.
pub(crate) fn checked_name(name: &str, max_length: usize) -> Result<String, Unfit> {
    let is_allowed = |each: char| each.is_ascii_alphanumeric() || "./_%".contains(each);
    if (1..=max_length).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(name.to_owned());
    }
    Err(Unfit::new(format!(
        "IBM MQ allows 1 to {max_length} letters, digits, `.`, `/`, `_` and `%` in this name"
    )))
}

/// Checks the name of a queue or a queue manager that the setting `key` gives.
pub(crate) fn name_setting(key: &str, name: &str) -> Result<String, SettingsError> {
    checked_name(name, MAX_NAME_LENGTH).map_err(|unfit| SettingsError::new(unfit).under(key))
}

/// Reads the settings `queue` and `topic`, of which exactly one must be given.
pub(crate) fn queue_or_topic(queue: Option<&str>, topic: Option<&str>) -> Result<Object, SettingsError> {
    match (queue, topic) {
        (Some(queue), None) => Ok(Object::queue(&name_setting("queue", queue)?)),
        (None, Some(topic)) if (1..=MAX_TOPIC_LENGTH).contains(&topic.len()) => {
            towline_connector::pattern::check_no_placeholder("topic", topic)?;
            Ok(Object::Topic(topic.into()))
        }
        (None, Some(_)) => Err(SettingsError::new("a topic string has 1 to 10,240 bytes").under("topic")),
        _ => Err(SettingsError::new("give either `queue` or `topic`")),
    }
}
