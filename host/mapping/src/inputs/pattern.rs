//! Regular expressions in settings.

use regex::Regex;
use towline_settings::SettingsError;

/// Compiles a regular expression, which takes time in proportion to the text that it is tried on.
pub(crate) fn compile(pattern: &str) -> Result<Regex, SettingsError> {
    Regex::new(pattern).map_err(|error| {
        // The library's message draws the pattern on several lines, and ends with the cause.
        let message = error.to_string();
        let cause = message.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
        SettingsError::new(format!("this is no regular expression: {cause}"))
    })
}
