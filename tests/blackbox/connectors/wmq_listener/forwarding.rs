//! What the listener passes on: a message's fields to another queue manager, and a reply to its requester.

use super::{listener, site_reading};
use crate::support::mq::*;
use crate::support::*;

fn bridge(from: &Manager, to: &Manager, settings: &str) -> Site {
    let site = Site::with_mq("");
    site.configure(&to.to(settings), &listener(&from.connection(), "queue: Q, transport: t"));
    site
}

fn request(body: &str) -> MqMessage {
    let mut request = MqMessage::new("MQSTR", 1208, body);
    request.set(12, 1);
    request.set(40, 6);
    request.set_text(100, "REPLIES");
    request
}

#[test]
fn from_one_queue_manager_to_another_a_message_keeps_its_fields() {
    let (from, to) = (Manager::up(), Manager::up());
    let mut message = request("");
    message.body = b"\0\xff".into();
    [(8, 0x0100_0940), (16, 36_000), (24, 273), (28, 37), (44, 0), (348, 4), (356, 0x18)]
        .iter()
        .for_each(|(at, value)| message.set(*at, *value));
    [(32, "MY-FMT"), (48, "\x01id"), (72, "order 7"), (148, "QM9"), (324, "group")]
        .iter()
        .for_each(|(at, text)| message.set_text(*at, text));
    from.put("Q", message.clone());
    let site = bridge(&from, &to, "attributes: {priority: 2}");
    let _node = site.start();
    site.wait_until("/ledger/delivered", 1);
    let arrived = &to.messages("Q")[0];
    let kept = |message: &MqMessage| {
        let texts = [(32, 8), (48, 24), (72, 24), (100, 48), (148, 48), (324, 24)];
        (
            [12, 24, 28, 44, 348, 356].map(|at| message.number(at)),
            texts.map(|(at, length)| message.text(at, length)),
        )
    };
    assert_eq!((kept(arrived), &arrived.body), (kept(&message), &message.body));
    // The reports of arrival and delivery are not asked for twice, and the transport's own priority wins.
    assert_eq!([8, 40].map(|at| arrived.number(at)), [0x0100_0040, 2]);
    assert!((35_000..=36_000).contains(&arrived.number(16)));
}

#[test]
fn a_jms_message_keeps_its_class_and_its_typed_properties() {
    let (from, to) = (Manager::up(), Manager::up());
    let attributes = "{int_property.count: {input: n}, boolean_property.ok: true, property.JMSType: part, \
                      property.JMSCorrelationID: an id that is longer than 24 bytes}";
    let sender = Site::with_mq(&from.to(&format!("attributes: {attributes}")));
    sender.edit("ascii", "pairs");
    sender.send(7..8);
    let sent = from.messages("Q").remove(0);
    let site = bridge(&from, &to, "");
    let _node = site.start();
    site.wait_until("/ledger/delivered", 1);
    for message in [&sent, &to.messages("Q")[0]] {
        assert_eq!(message.text(72, 24), "an id that is longer tha");
        let parts = [
            "<Msd>jms_map</Msd><Type>part</Type>",
            "<Cid>an id that is longer than 24 bytes</Cid>",
            "<count dt=\"i4\">7</count>",
            "<ok dt=\"boolean\">1</ok>",
            "<map><elt name=\"n\" dt=\"i4\">7</elt>",
        ];
        assert_has(&String::from_utf8_lossy(&message.body), &parts);
    }
}

#[test]
fn another_kind_of_destination_gets_the_data_alone() {
    let (manager, sink) = (Manager::up(), Sink::up());
    manager.put("Q", request("data"));
    let site = Site::with_mq("");
    site.configure(&sink.to("single"), &listener(&manager.connection(), "queue: Q, transport: t"));
    let _node = site.start();
    site.wait_until("/ledger/delivered", 1);
    assert_eq!((sink.requests()[0].text(), sink.requests()[0].header("priority")), ("data", None));
}

#[test]
fn a_request_is_answered_with_the_maps_outputs_and_carried_out_once_through_a_lost_commit() {
    let manager = Manager::up();
    manager.change("REPLIES", |queue| queue.is_temporary = true);
    let sink = Sink::answering(|_| "200 OK\n\n{\"station\": \"paint\", \"other\": 1}");
    let site = Site::with_mq("");
    let settings = listener(&manager.connection(), "queue: Q, map: m, answer_requests: true");
    site.configure(&format!("{}, store_and_forward: {{enabled: false}}", sink.to("single")), &settings);
    site.edit("transport: t,", "transport: t, outputs: {station: string},");
    let mut passing = request(&events(2..3));
    passing.set(8, 0x40);
    passing.set_text(72, "mine");
    for message in
        [request(&events(1..2)), passing, request("bad"), MqMessage::new("MQSTR", 1208, events(3..4))]
    {
        manager.put("Q", message);
    }
    let ids = Vec::from_iter(manager.messages("Q").iter().map(|message| message.text(48, 24)));
    manager.inject_once(Verb::Commit, Fault::CutBefore);
    let _node = site.start();
    manager.wait_until_read("Q");

    let replies = manager.messages("REPLIES");
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.text(72, 24))), [&ids[0], "mine", &ids[2]]);
    assert_eq!(
        ([12, 40].map(|at| replies[0].number(at)), &replies[0].body[..]),
        ([2, 6], &br#"{"station":"paint"}"#[..])
    );
    assert!(replies[2].body.starts_with(br#"{"error":"#));
    assert_eq!(sink.numbers(), [1, 2, 3]);
}

#[test]
fn a_stored_request_is_acknowledged_and_a_reply_that_cannot_be_put_is_a_gap() {
    let manager = Manager::up();
    manager.put("Q", request(&events(0..1)));
    let site = site_reading(&manager, "map: m, answer_requests: true");
    let _node = site.start();
    manager.wait_until_read("Q");
    site.wait_for_problem("its reply is lost");
    manager.change("REPLIES", |_| {});
    manager.put("Q", request(&events(1..2)));
    manager.wait_until_read("Q");
    assert!(manager.messages("REPLIES")[0].body.starts_with(br#"{"accepted":1"#));
}

#[test]
fn converted_xml_declares_the_encoding_that_it_now_has() {
    let manager = Manager::up();
    manager.put("Q", MqMessage::new("MQSTR", 819, b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe4</a>"));
    let site = super::site_reading(&manager, "transport: t");
    let _node = site.start();
    site.wait_for_out("<?xml version='1.0' encoding='UTF-8'?><a>ä</a>\n");
}

#[test]
fn a_jms_map_message_is_an_event() {
    let manager = Manager::up();
    let sender = Site::with_mq(&manager.to(""));
    sender.edit("ascii", "pairs");
    sender.write("one.json", r#"{"n": 9007199254740993, "text": "<ä> & b"}"#);
    sender.ok("send m one.json");
    let site = super::site_reading(&manager, "map: m");
    let _node = site.start();
    site.wait_for_out("9007199254740993,<ä> & b\n");
}
