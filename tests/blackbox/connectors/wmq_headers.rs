//! The headers that Towline writes and reads, against IBM's own Java classes for them.

use std::process::Command;

use crate::support::mq::*;
use crate::support::*;

fn java(site: &Site, arguments: &str) -> String {
    let mut java = Command::new("java");
    java.args(["-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-cp"])
        .arg(repository().join("target/ibm/java/*"));
    java.arg(repository().join("tests/mq/Headers.java")).current_dir(site.path(""));
    output_of(java.args(arguments.split(' ')))
}

fn read_by_ibm(site: &Site, message: &MqMessage) -> String {
    site.write("message", [&message.md[..], &message.body].concat());
    java(site, "read message")
}

fn listen(site: &Site, manager: &Manager) {
    let listeners =
        format!("listeners: {{mq: {{from: {{wmq: {{{}, queue: Q, map: m}}}}}}}}", manager.connection());
    site.configure("to: {file: {path: out}}", &listeners);
}

#[test]
#[ignore = "needs IBM's Java classes, which `.ci/run` installs"]
fn ibms_classes_read_our_jms_header_and_our_dead_letter_header() {
    let manager = Manager::up();
    let attributes = "{message_type: request, reply_to_queue: BACK, priority: 4, expiry: 1h, correlation_id: order-7, \
        property.JMSType: part, property.JMSXGroupID: lot-3, property.JMSXGroupSeq: 2, property.note: {input: text}, \
        int_property.count: {input: n}, long_property.big: 9000000000, double_property.mm: '1.25', boolean_property.ok: true}";
    let site = Site::with_mq(&manager.to(&format!("attributes: {attributes}")));
    site.write("events.jsonl", order(7, "a<b & ü"));
    site.ok("send m events.jsonl");
    let read = read_by_ibm(&site, &manager.messages("Q")[0]);
    let expected = [
        "MQMD type=1 priority=4 sequence=2 reply=BACK\n",
        "mcd.Msd String jms_text\nmcd.Type String part\n",
        "jms.Dst String queue:///Q\njms.Rto String queue:///BACK\n",
        "jms.Cid String order-7\njms.Dlv String 2\njms.Gid String lot-3\njms.Seq String 2\n",
        "usr.note String a<b & ü\n",
        "usr.count Integer 7\n",
        "usr.big Long 9000000000\n",
        "usr.mm Double 1.25\n",
        "usr.ok Boolean true\n",
        "text 7,a<b & ü\n",
    ];
    assert_has(&read, &expected);
    let time = |name: &str| read.split_once(name).unwrap().1.lines().next().unwrap().parse::<i64>().unwrap();
    assert!((3_599_000..3_660_000).contains(&(time("jms.Exp String ") - time("jms.Tms String "))), "{read}");

    // The message is no JSON, so the listener moves it.
    manager.change("Q", |queue| queue.backout_threshold = 1);
    listen(&site, &manager);
    let _node = site.start();
    manager.wait_until_read("Q");
    let read = read_by_ibm(&site, &manager.messages("DLQ")[0]);
    assert_has(
        &read,
        &["MQDLH reason=2362 queue=Q manager=QM1 by=towline\n", "usr.count Integer 7\n", "text 7,a<b & ü\n"],
    );
}

#[test]
#[ignore = "needs IBM's Java classes, which `.ci/run` installs"]
fn our_listener_reads_what_ibms_classes_write_in_each_byte_order_and_in_ebcdic() {
    let (manager, site) = (Manager::up(), Site::with_mq(""));
    for form in ["546 1208", "273 819", "785 500"] {
        java(&site, &format!("write message {form}"));
        let mut md = std::fs::read(site.path("message")).unwrap();
        manager.put("Q", MqMessage { body: md.split_off(MD_SIZE), md });
    }
    listen(&site, &manager);
    let paths = [
        "priority",
        "reply_to_queue",
        "properties.JMSType",
        "properties.JMSCorrelationID",
        "properties.line",
        "properties.count",
        "properties.ok",
    ];
    let inputs = paths
        .iter()
        .enumerate()
        .map(|(index, path)| format!(", f{index}: {{type: string, path: wmq.{path}}}"));
    site.edit("text: string", &format!("text: string{}", String::from_iter(inputs)));
    let _node = site.start();
    site.wait_until("/ledger/delivered", 3);
    assert_eq!(
        site.read("out"),
        "1,Grüße,3,BACK,part,an id that is longer than 24 bytes,a<b & ü,-7,true\n".repeat(3)
    );
}
