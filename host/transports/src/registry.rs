//! The list of destinations.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use towline_settings::SettingsError;

use crate::{Destination, Home, amqp, channel, file, http, kafka, mqtt, postgres, tcp, wmq};

macro_rules! destinations {
    ($($key:literal => $variant:ident($settings:ty)),* $(,)?) => {
        /// Where a transport delivers.
        #[derive(Debug, Deserialize, JsonSchema)]
        #[expect(missing_docs, reason = "the schema takes each choice's description from its settings")]
        pub enum DestinationSettings {
            $(#[serde(rename = $key)] $variant(Box<$settings>)),*
        }

        impl DestinationSettings {
            /// Checks the settings and reads the files that they name. It connects to nothing.
            pub fn build(&self, home: &Home) -> Result<Arc<dyn Destination>, SettingsError> {
                match self {
                    $(Self::$variant(settings) => Ok(Arc::new(settings.build(home).map_err(|error| error.under($key))?))),*
                }
            }
        }
    };
}

destinations! {
    "amqp" => Amqp(amqp::AmqpSettings),
    "file" => File(file::FileSettings),
    "http" => Http(http::HttpSettings),
    "kafka" => Kafka(kafka::KafkaSettings),
    "mqtt" => Mqtt(mqtt::MqttSettings),
    "node" => Node(channel::NodeSettings),
    "postgres" => Postgres(postgres::PostgresSettings),
    "tcp" => Tcp(tcp::TcpSettings),
    "wmq" => Wmq(wmq::WmqSettings),
    "wmq_rest" => WmqRest(wmq::WmqRestSettings),
}
