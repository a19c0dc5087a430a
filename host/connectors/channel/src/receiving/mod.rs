//! The receiving end of a channel: the `channel` and `requester` listeners.

mod listener;
mod listener_settings;
mod receiver;
mod requester;
mod session;

pub use self::listener_settings::ChannelListenerSettings;
pub use self::requester::RequesterSettings;
