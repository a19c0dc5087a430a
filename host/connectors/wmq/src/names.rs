//! IBM's rules for the names of queues, queue managers and channels.

use towline_connector::Unfit;
use towline_settings::SettingsError;

/// The longest name of a queue or a queue manager.
pub(crate) const MAX_NAME_LENGTH: usize = 48;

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
