//! The manual's examples do what it says.

use super::*;

/// A site whose configuration is the example of a page that has this text.
fn example(page: &str, text: &str) -> Site {
    let page = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let mut examples = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let site = Site::empty();
    site.write("towline.yaml", examples.find(|example| example.contains(text)).unwrap());
    site
}

/// Sends each row with a command of its own, so that the map has only what it has stored.
fn send_each(site: &Site, map: &str, header: &str, rows: &str) {
    for row in rows.split(' ') {
        site.write("sample.csv", format!("{header}\n{row}\n"));
        site.ok(&format!("send {map} sample.csv"));
    }
}

#[test]
fn the_recipes_for_triggers_fire_as_the_triggers_do() {
    let recipes = [
        ("hot", "oven,celsius", "o,80 o,81 o,81", "o,81 o,81"),
        (
            "part_done",
            "station,done,serial",
            "s,false,1 s,true,1 s,true,1 r,true,9 s,false,2 s,true,2",
            "s,1 r,9 s,2",
        ),
        ("tank_high", "tank,level", "t,9 t,11 t,8 t,12 t,7 t,9 t,13", "t,11 t,13"),
        ("pressure", "press,bar", "p,5.0 p,5.3 p,5.6 p,5.2", "p,5.0 p,5.6"),
        (
            "machine_state",
            "machine,mode,alarm",
            "m,run,false m,run,false m,run,true",
            "m,run,false m,run,true",
        ),
    ];
    for (map, header, rows, expected) in recipes {
        let site = example("coming-from.md", "part_done");
        send_each(&site, map, header, rows);
        assert_eq!(Vec::from_iter(site.read("out/mes.csv").lines()).join(" "), expected);
    }
}

#[test]
fn the_example_of_conditions_sends_each_part_once() {
    let site = example("maps.md", "new_strokes");
    send_each(
        &site,
        "part",
        "station,done,status,fahrenheit,strokes",
        "s,false,0,70,5 s,true,1,212,8 s,true,1,212,8",
    );
    assert_eq!(
        site.read("out/mes.jsonl"),
        "{\"station\":\"s\",\"result\":\"PASS\",\"celsius\":100.0,\"new_strokes\":3}\n"
    );
}
