//! One set of files for many plants.

use serde_json::{Value, json};

use crate::support::*;

const SHARED: &str = "
node: {name: '${PLANT}'}
override: ['plants/${PLANT}.yaml']
transports:
  t:
    to: {http: {url: 'https://${MES_HOST:-mes.example.com}/in?key=written', auth: {basic: {user: line, password: hunter22}}}}
    retry: {short_count: 3, long_interval: 5m}
    mapping_log: {}
  spare: {to: {file: {path: spare}}}
maps: {m: {transport: t, inputs: {n: int64, text: string}, payload: {ascii: {}}}}
";

fn plant(name: &str, overrides: &str) -> Site {
    let mut site = Site::empty();
    site.write("towline.yaml", SHARED);
    site.write(&format!("plants/{name}.yaml"), overrides);
    site.set_env("PLANT", name);
    site
}

fn merged(site: &Site) -> Value {
    serde_json::from_str(&site.ok("config --json")).unwrap()
}

#[test]
fn an_override_sets_keys_removes_them_and_changes_a_choice() {
    let site = plant(
        "P1",
        "transports: {t: {to: {file: {path: out}}, retry: {short_count: 9}, mapping_log: null}, spare: ~}",
    );
    let expected =
        json!({"t": {"to": {"file": {"path": "out"}}, "retry": {"short_count": 9, "long_interval": "5m"}}});
    assert_eq!(merged(&site)["transports"], expected);
    site.send(0..1);
    assert_eq!(site.read("plants/out"), "0,event\n");

    site.write("plants/P1.yaml", "transports:\n  t:\n    retry: {short_cuont: 9}");
    assert_has(&site.fails(2, "check"), &["plants/P1.yaml:3", "short_count"]);
}

#[test]
fn the_merged_configuration_has_defaults_filled_in_and_no_secret() {
    let mut site = plant("P1", "transports: {t: {to: {http: {auth: {bearer: '${TOKEN}'}}}}}");
    site.set_env("TOKEN", "from-the-vault");
    for (host, shown) in [("", "mes.example.com"), ("p1.example.com", "p1.example.com")] {
        site.set_env("MES_HOST", host);
        let expected = json!({"url": format!("https://{shown}/in?***"), "auth": {"bearer": "${TOKEN}"}});
        assert_eq!(merged(&site)["transports"]["t"]["to"]["http"], expected);
    }
    site.write("plants/P1.yaml", "");
    let printed = site.ok("config");
    assert_has(&printed, &["name: P1", "password: \"***\""]);
    assert!(!printed.contains("hunter22") && !printed.contains("written"), "{printed}");
}

#[test]
fn commands_need_no_variable_of_a_running_node_which_tells_its_version_and_its_hash() {
    let site = plant("P1", "transports: {t: {to: {file: {path: out}}}}");
    let _node = site.start();
    let without_variable = |arguments| {
        let output = site.run_with(site.command(arguments).env_remove("PLANT"));
        assert_eq!(output.code, 0, "{arguments}: {}", output.stderr);
        output.stdout
    };
    let before = site.ok("config --hash").trim().to_owned();
    assert_has(&without_variable("status"), &["P1", env!("CARGO_PKG_VERSION"), &before]);
    site.append("towline.yaml", "# A comment changes nothing.\n");
    assert_eq!(site.ok("config --hash").trim(), before);

    site.edit("short_count: 3", "short_count: 4");
    let after = site.ok("config --hash").trim().to_owned();
    assert!(after != before && site.status()["config_hash"] == before);
    for command in ["reload", "log show", "queue list", "console"] {
        without_variable(command);
    }
    let labels = format!("node=\"P1\",version=\"{}\",config_hash=\"{after}\"", env!("CARGO_PKG_VERSION"));
    assert_has(site.console().call("GET /metrics").text(), &[&format!("towline_build_info{{{labels}}} 1")]);
}
