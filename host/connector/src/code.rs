//! Code that a connector loads from a file.

use towline_settings::SettingsError;

/// The file of code that a destination or a source runs. A command that only looks at queues must work even if this is
/// broken, so building the connector does not check it.
pub trait Code: Send + Sync {
    /// Changes whenever the file does, so that a reload replaces the connector.
    fn fingerprint(&self) -> u64;

    /// Loads it, for `check`, a start or a reload. This connects to nothing, and may block.
    fn check(&self) -> Result<(), SettingsError>;
}
