//! MQTT 5 and 3.1.1, as a destination and as a source.

mod connection;
mod destination;
mod metadata;
mod packet_ids;
mod packets;
mod reasons;
mod session;
mod source;
mod subscription;
mod websocket;

use towline_connector::Registry;
use towline_net::UsualPorts;

fn usual_ports(websocket: Option<&str>) -> UsualPorts {
    if websocket.is_some() { websocket::PORTS } else { UsualPorts { plain: 1883, tls: 8883 } }
}

/// Adds the `mqtt` transport and the `mqtt` listener.
pub fn register(registry: &mut Registry) {
    registry.add_destination::<destination::MqttSettings>("mqtt");
    registry.add_source::<source::MqttListenerSettings>("mqtt");
}
