//! MQTT 5 and 3.1.1.

mod connection;
mod destination;
mod listener;
mod numbering;
mod packets;
mod session;

pub use self::destination::MqttSettings;
pub use self::listener::MqttListenerSettings;

const PORTS: (u16, u16) = (1883, 8883);
