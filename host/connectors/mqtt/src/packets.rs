//! Both versions' packets in one form. Only the codecs of `rumqttc` are used: its client reconnects and sends again
//! by itself, and does not say which message an acknowledgement is for.

use bytes::{Buf, Bytes, BytesMut};
use rumqttc::mqttbytes as v3;
use rumqttc::v5::mqttbytes::{self as codec, QoS, v5};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towline_connector::content_type::CONTENT_TYPE;
use towline_connector::{Failure, Unfit};

use crate::reasons::{disconnect_failure, v3_connect_failure, v5_connect_failure, violation};

/// The largest packet that the protocol can frame.
pub(crate) const MAX_PACKET_BYTES: usize = (1 << 28) - 1;
pub(crate) const PING: [u8; 2] = [0xc0, 0];
pub(crate) const DISCONNECT: [u8; 2] = [0xe0, 0];

/// The protocol's version. Only with 5 does a broker say that it has not taken a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Version {
    #[default]
    #[serde(rename = "v5")]
    V5,
    #[serde(rename = "v3.1.1")]
    V3,
}

/// What a client says on connecting.
pub(crate) struct Connect<'a> {
    pub client_id: &'a str,
    /// The user and the password.
    pub login: Option<(&'a str, &'a str)>,
    /// The keep-alive interval, in seconds.
    pub keep_alive: u16,
    /// A clean session has none.
    pub persistence: Option<Persistence>,
}

/// The terms of a session that outlives its connection.
#[derive(Clone, Copy)]
pub(crate) struct Persistence {
    /// The most messages that it takes unacknowledged.
    pub window: u16,
    /// How many seconds the broker is to keep it. The largest number means for ever.
    pub expiry: u32,
}

/// What a broker says on taking a connection.
#[derive(Default)]
pub(crate) struct ConnAck {
    pub has_session: bool,
    /// How many seconds the session is kept, if that is not what was asked for.
    pub session_expiry: Option<u32>,
    pub receive_maximum: Option<u16>,
    pub max_packet: Option<u32>,
    pub keep_alive: Option<u16>,
    pub lacks_qos_1: bool,
    pub lacks_retain: bool,
}

pub(crate) struct Publication {
    pub topic: String,
    pub payload: Bytes,
    /// Its packet id, which is 0 at QoS 0.
    pub id: u16,
    pub retain: bool,
    pub is_repeat: bool,
    pub properties: Vec<(String, String)>,
}

/// A packet from the broker.
pub(crate) enum Incoming {
    ConnAck(ConnAck),
    Publish(Publication),
    PubAck {
        id: u16,
        code: u8,
    },
    /// Has, for each filter, the reason if it was not granted at QoS 1.
    SubAck(Vec<Option<String>>),
    /// Has the reason if some filter was not removed.
    UnsubAck(Option<String>),
    PingResp,
}

pub(crate) fn puback(id: u16) -> [u8; 4] {
    let [high, low] = id.to_be_bytes();
    [0x40, 2, high, low]
}

impl Version {
    pub fn connect(self, request: &Connect, out: &mut BytesMut) -> Result<(), Failure> {
        let Connect { client_id, login, keep_alive, persistence } = *request;
        if self == Self::V3 {
            let mut connect = v3::v4::Connect::new(client_id);
            connect.keep_alive = keep_alive;
            connect.clean_session = persistence.is_none();
            connect.login = login.map(|(user, password)| v3::v4::Login::new(user, password));
            return connect.write(out).map(drop).map_err(violation);
        }
        let properties = persistence.map(|Persistence { window, expiry }| v5::ConnectProperties {
            session_expiry_interval: Some(expiry),
            receive_maximum: Some(window),
            ..v5::ConnectProperties::new()
        });
        let connect = v5::Connect {
            keep_alive,
            client_id: client_id.into(),
            clean_start: persistence.is_none(),
            properties,
        };
        let login = login.map(|(user, password)| v5::Login::new(user, password));
        connect.write(&None, &login, out).map(drop).map_err(violation)
    }

    pub fn subscribe(self, filters: &[String], out: &mut BytesMut) -> Result<(), Failure> {
        if self == Self::V3 {
            let filters =
                filters.iter().map(|path| v3::v4::SubscribeFilter::new(path.clone(), v3::QoS::AtLeastOnce));
            return v3::v4::Subscribe { pkid: 1, filters: filters.collect() }
                .write(out)
                .map(drop)
                .map_err(violation);
        }
        let filter = |path: &String| v5::Filter {
            // The flag tells an empty message that clears a retained one from any other.
            preserve_retain: true,
            retain_forward_rule: v5::RetainForwardRule::OnNewSubscribe,
            ..v5::Filter::new(path, QoS::AtLeastOnce)
        };
        let subscribe =
            v5::Subscribe { pkid: 1, filters: filters.iter().map(filter).collect(), properties: None };
        subscribe.write(out).map(drop).map_err(violation)
    }

    pub fn unsubscribe(self, filters: Vec<String>, out: &mut BytesMut) -> Result<(), Failure> {
        match self {
            Self::V3 => {
                v3::v4::Unsubscribe { pkid: 2, topics: filters }.write(out).map(drop).map_err(violation)
            }
            Self::V5 => {
                v5::Unsubscribe { pkid: 2, filters, properties: None }.write(out).map(drop).map_err(violation)
            }
        }
    }

    pub fn publish(self, publication: Publication, out: &mut BytesMut) -> Result<(), Unfit> {
        let Publication { topic, payload, id: pkid, retain, mut properties, .. } = publication;
        if self == Self::V3 {
            let qos = if pkid == 0 { v3::QoS::AtMostOnce } else { v3::QoS::AtLeastOnce };
            let publish = v3::v4::Publish { dup: false, qos, retain, topic, pkid, payload };
            return publish.write(out).map(drop).map_err(Unfit::new);
        }
        let content_type =
            properties.extract_if(.., |(name, _)| name == CONTENT_TYPE).last().map(|(_, value)| value);
        let properties =
            Some(v5::PublishProperties { content_type, user_properties: properties, ..Default::default() });
        let qos = if pkid == 0 { QoS::AtMostOnce } else { QoS::AtLeastOnce };
        let publish = v5::Publish { dup: false, qos, retain, topic: topic.into(), pkid, payload, properties };
        publish.write(out).map(drop).map_err(Unfit::new)
    }

    /// Takes the first packet off `input`, if all of it has come.
    pub fn read(self, input: &mut BytesMut) -> Result<Option<Incoming>, Failure> {
        let length = match v5::check(input.iter(), None) {
            Err(codec::Error::InsufficientBytes(_)) => return Ok(None),
            header => header.map_err(violation)?.frame_length(),
        };
        match input[..length] {
            // Brokers give a PUBACK reasons that the standard does not list for it, and that the codec fails on.
            [0x40, ..0x80, high, low, ref rest @ ..] | [0x40, _, ..0x80, high, low, ref rest @ ..] => {
                let answer = Incoming::PubAck {
                    id: u16::from_be_bytes([high, low]),
                    code: rest.first().map_or(0, |code| *code),
                };
                input.advance(length);
                Ok(Some(answer))
            }
            // The codec also fails on the shorter forms of DISCONNECT.
            [0xe0, ..0x80, ref rest @ ..] | [0xe0, _, ..0x80, ref rest @ ..] => {
                Err(disconnect_failure(rest.first().map_or(0, |code| *code)))
            }
            // A broker that lacks version 5 says so in the older form.
            [0x20, 2, _, 1] => Err(v3_connect_failure(v3::v4::ConnectReturnCode::RefusedProtocolVersion)),
            _ if self == Self::V3 => {
                from_v3(v3::v4::Packet::read(input, MAX_PACKET_BYTES).map_err(violation)?).map(Some)
            }
            _ => from_v5(v5::Packet::read(input, None).map_err(violation)?).map(Some),
        }
    }
}

fn from_v3(packet: v3::v4::Packet) -> Result<Incoming, Failure> {
    use v3::v4::{ConnectReturnCode, Packet, Publish, SubscribeReasonCode};
    Ok(match packet {
        Packet::ConnAck(answer) if answer.code != ConnectReturnCode::Success => {
            return Err(v3_connect_failure(answer.code));
        }
        Packet::ConnAck(answer) => {
            Incoming::ConnAck(ConnAck { has_session: answer.session_present, ..ConnAck::default() })
        }
        Packet::Publish(Publish { dup, qos, retain, topic, pkid, payload })
            if qos != v3::QoS::ExactlyOnce =>
        {
            Incoming::Publish(Publication {
                topic,
                payload,
                id: pkid,
                retain,
                is_repeat: dup,
                properties: Vec::new(),
            })
        }
        Packet::SubAck(answer) => {
            let denial = |code| {
                (code != SubscribeReasonCode::Success(v3::QoS::AtLeastOnce)).then(|| format!("{code:?}"))
            };
            Incoming::SubAck(answer.return_codes.into_iter().map(denial).collect())
        }
        Packet::UnsubAck(_) => Incoming::UnsubAck(None),
        Packet::PingResp => Incoming::PingResp,
        _ => return Err(violation("the broker sent a packet that was not asked for")),
    })
}

fn from_v5(packet: v5::Packet) -> Result<Incoming, Failure> {
    use v5::{ConnectReturnCode, Packet, Publish, SubscribeReasonCode};
    Ok(match packet {
        Packet::ConnAck(answer) if answer.code != ConnectReturnCode::Success => {
            return Err(v5_connect_failure(answer.code));
        }
        Packet::ConnAck(answer) => {
            let terms = answer.properties.as_ref();
            Incoming::ConnAck(ConnAck {
                has_session: answer.session_present,
                session_expiry: terms.and_then(|terms| terms.session_expiry_interval),
                receive_maximum: terms.and_then(|terms| terms.receive_max),
                max_packet: terms.and_then(|terms| terms.max_packet_size),
                keep_alive: terms.and_then(|terms| terms.server_keep_alive),
                lacks_qos_1: terms.is_some_and(|terms| terms.max_qos == Some(0)),
                lacks_retain: terms.is_some_and(|terms| terms.retain_available == Some(0)),
            })
        }
        Packet::Publish(Publish { dup, qos, retain, topic, pkid, payload, properties })
            if qos != QoS::ExactlyOnce =>
        {
            let v5::PublishProperties { content_type, user_properties: mut properties, .. } =
                properties.unwrap_or_default();
            properties.extend(content_type.map(|value| (CONTENT_TYPE.into(), value)));
            let topic = String::from_utf8_lossy(&topic).into();
            Incoming::Publish(Publication { topic, payload, id: pkid, retain, is_repeat: dup, properties })
        }
        Packet::SubAck(answer) => {
            let denial =
                |code| (code != SubscribeReasonCode::Success(QoS::AtLeastOnce)).then(|| format!("{code:?}"));
            Incoming::SubAck(answer.return_codes.into_iter().map(denial).collect())
        }
        Packet::UnsubAck(answer) => {
            use v5::UnsubAckReason::{NoSubscriptionExisted, Success};
            let denial =
                answer.reasons.iter().find(|reason| !matches!(reason, Success | NoSubscriptionExisted));
            Incoming::UnsubAck(denial.map(|reason| format!("{reason:?}")))
        }
        Packet::PingResp(_) => Incoming::PingResp,
        _ => return Err(violation("the broker sent a packet that was not asked for")),
    })
}
