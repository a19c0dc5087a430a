//! The one rule for secrets on the network: beyond loopback they need TLS.

use towline_settings::SettingsError;

/// How far others could read a connection.
#[derive(Debug, Clone, Copy)]
pub struct Exposure {
    /// True if TLS protects it.
    pub is_encrypted: bool,
    /// True if it never leaves this machine.
    pub is_loopback: bool,
}

impl Exposure {
    /// True if others on the network could read it.
    pub fn is_clear_text(self) -> bool {
        !self.is_encrypted && !self.is_loopback
    }

    /// Refuses to carry a node's token in the clear. No setting waives this, since both ends can have TLS.
    pub fn check_token(self, help: &str) -> Result<(), SettingsError> {
        self.check("the token would", help)
    }

    /// Refuses to carry another system's secret in the clear, unless the user has allowed that.
    /// `what` names it, as in `the password`.
    pub fn check_secret(self, what: &str, allowed_in_clear: bool, help: &str) -> Result<(), SettingsError> {
        if allowed_in_clear { Ok(()) } else { self.check(&format!("{what} could"), help) }
    }

    fn check(self, subject: &str, help: &str) -> Result<(), SettingsError> {
        if self.is_clear_text() {
            return Err(SettingsError::new(format!("{subject} cross the network in the clear")).help(help));
        }
        Ok(())
    }
}
