//! Destinations that are plugins.

use crate::support::*;

/// It does what the file `order` says, once, and otherwise appends each payload to `out`.
const OBEDIENT: &str = r#"
import os, time, towline

def write(message):
    with open("out", "ab") as out:
        out.write(message.payload + b"".join(f",{name}={value}".encode() for name, value in message.headers.items()) + b"\n")

class Destination:
    def __init__(self, config):
        self.config = config
        if os.path.exists("down"):
            raise ConnectionRefusedError(f"no route with {config}")

    def send(self, messages):
        order = open("order").read() if os.path.exists("order") else ""
        if order:
            print("obeying", order, self.config)
            eval(order)
        for message in messages:
            if b"poison" in message.payload:
                raise towline.Refused("it is poison")
            write(message)
            message.confirm()

def throw(error):
    raise error
"#;

fn site_with(settings: &str, transport: &str) -> Site {
    let site = Site::new(&format!("to: {{custom: {{plugin: erp.py, {settings}}}}}, {transport}"));
    site.stage_script("erp.py", OBEDIENT);
    site
}

#[test]
fn no_exception_crash_or_hang_loses_a_message_or_blames_one() {
    let site = site_with("max_memory: 64", "timeouts: {execution: 500ms}");
    let node = site.start();
    let faults = [
        ("throw(towline.NotNow('busy'))", "not_now", "busy; at throw (erp.py:26)"),
        ("throw(towline.Misconfigured('no table'))", "misconfigured", "no table"),
        ("throw(towline.LinkDown('no route'))", "link_down", "no route"),
        (
            "throw(ValueError('a bug'))",
            "in_doubt",
            "ValueError: a bug; at throw (erp.py:26), at <module> (<string>:1), at send (erp.py:18)",
        ),
        ("os._exit(3)", "in_doubt", "the plugin crashed: exit status: 3"),
        ("bytearray(1 << 30)", "in_doubt", "`max_memory` of 64MB"),
        ("time.sleep(3600)", "in_doubt", "no answer within"),
    ];
    for (n, (order, kind, message)) in (0..).zip(faults) {
        site.write("order", order);
        node.accept(n..n + 1);
        eventually(order, || {
            let error = &site.transport()["last_error"];
            error["kind"] == kind && error["message"].as_str().unwrap().contains(message)
        });
        assert_has(&site.ok("status"), &[message]);
        site.write("order", "");
        site.wait_until("/ledger/delivered", n + 1);
    }
    assert_eq!(numbers(&site.read("out")), all(0..7));
    eventually("only one worker is left", || node.processes().len() == 2);
}

#[test]
fn a_refused_message_is_set_aside_and_those_confirmed_before_it_are_not_sent_again() {
    let site = site_with("", "");
    site.edit("payload: {ascii: {}}", "payload: {ascii: {}}, attributes: {plant: P1}");
    let node = site.start();
    node.post("/maps/m", events(0..50) + &order(999, "poison") + &events(50..100));
    site.wait_until("/ledger/dead_lettered", 1);
    site.wait_until("/depth", 0);
    assert_eq!(numbers(&site.read("out")), all(0..100));
    assert!(site.read("out").starts_with("0,event,plant=P1\n"));
    assert_has(&site.ok("queue browse DEAD.LETTER --json"), &["it is poison"]);
}

#[test]
fn validate_connects_for_real_and_no_secret_is_shown_or_passed_in_the_open() {
    let mut site =
        site_with(r"config: {user: erp, password: 'hun\ter2', dsn: 'db://a:s3cret@b', word: '${WORD}'}", "");
    site.set_env("WORD", "sesame");
    assert_has(&site.ok("validate t"), &["load", "connect"]);
    site.write("down", "");
    let mut said = site.fails(1, "validate t");
    assert_has(
        &said,
        &["ConnectionRefusedError: no route with {'", "'user': 'erp'", "at __init__ (erp.py:12)"],
    );

    std::fs::remove_file(site.path("down")).unwrap();
    site.write("order", "0");
    let node = site.start();
    node.accept(0..1);
    eventually("it has printed", || site.read("stderr").contains("plugin erp.py: obeying"));
    said += &site.read("stderr");
    for file in ["cmdline", "environ"] {
        said += &std::fs::read_to_string(format!("/proc/{}/{file}", node.processes()[1])).unwrap();
    }
    assert!(["ter2", "s3cret", "sesame"].iter().all(|secret| !said.contains(secret)), "{said}");
}

#[test]
fn a_send_that_returns_before_its_work_confirms_nothing() {
    for send in [
        "async def send(self, messages): pass",
        "def send(self, messages): yield",
        "def send(self, messages): return False",
    ] {
        let site = site_with("", "");
        site.stage_script(
            "erp.py",
            &format!("class Destination:\n  def __init__(self, config): pass\n  {send}"),
        );
        let node = site.start();
        node.accept(0..1);
        site.wait_for_problem("`send`");
        assert_eq!(site.transport()["depth"], 1);
    }
}

#[test]
fn check_and_reload_load_the_plugin_and_a_broken_one_stands_in_no_other_commands_way() {
    let site = site_with("", "");
    let node = site.start();
    site.stage_script("erp.py", "class Destination:\n  def send(self, messages) pass");
    assert_has(&site.fails(2, "reload"), &["transports.t.to.custom.plugin", "at erp.py:2"]);
    node.accept(0..1);
    site.wait_until("/ledger/delivered", 1);
    site.stage_script("erp.py", &OBEDIENT.replace("\"out\"", "\"new\""));
    assert_has(&site.ok("reload"), &["transport t"]);
    node.accept(1..2);
    site.wait_until("/ledger/delivered", 2);
    assert_eq!([site.read("out"), site.read("new")], ["0,event\n", "1,event\n"]);
    node.stop();

    let faults = [
        ("erp.py", "def send(messages): pass", "no class `Destination` with a method `send`"),
        ("erp.js", "", "runs in a sandbox"),
        ("gone.py", "", "cannot load"),
    ];
    for (plugin, source, message) in faults {
        site.configure(&format!("to: {{custom: {{plugin: {plugin}}}}}"), "");
        site.stage_script(&plugin.replace("gone", "other"), source);
        assert_has(&site.fails(2, "check"), &[message]);
        site.ok("status");
    }
}

#[test]
fn the_node_stops_while_a_send_hangs_and_leaves_no_worker() {
    let site = site_with("", "timeouts: {execution: 1h}");
    site.write("order", "time.sleep(3600)");
    let node = site.start();
    node.accept(0..1);
    eventually("it hangs", || site.read("stderr").contains("obeying"));
    let worker = format!("/proc/{}/stat", node.processes()[1]);
    node.stop();
    eventually("it is gone", || {
        std::fs::read_to_string(&worker).map_or(true, |state| state.contains(") Z "))
    });
    assert_eq!(site.transport()["depth"], 1);
}
