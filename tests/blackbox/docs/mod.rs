//! Keeps the documentation true: the settings page comes from the schema, every example loads, and every link leads somewhere.

mod settings;
mod walkthroughs;

use std::fs;
use std::path::PathBuf;

use regex::Regex;

use crate::support::*;

/// The connectors that only some builds have, and whether this one has.
const FEATURES: [(&str, bool); 2] = [("kafka", cfg!(feature = "kafka")), ("opcua", cfg!(feature = "opcua"))];

fn left_out() -> impl Iterator<Item = &'static str> {
    FEATURES.into_iter().filter(|(_, is_there)| !is_there).map(|(name, _)| name)
}

fn pages_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() == Some("md".as_ref()))
}

/// The name by which a link leads to a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |each: &char| each.is_alphanumeric() || " -_".contains(*each);
    String::from_iter(heading.trim().to_lowercase().chars().filter(is_kept)).replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    for page in pages_in("docs").chain(pages_in("")) {
        let text = fs::read_to_string(&page).unwrap();
        let prose = String::from_iter(text.split('`').step_by(2));
        for found in link.captures_iter(&prose) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |wanted: &str| {
                let text = fs::read_to_string(&target).unwrap();
                text.lines()
                    .any(|line| line.starts_with('#') && anchor(line.trim_start_matches('#')) == wanted)
            };
            let is_good = target.exists() && found.get(2).is_none_or(|wanted| has_heading(wanted.as_str()));
            assert!(is_good, "{}: {}", page.display(), &found[0]);
        }
    }
}

#[test]
fn every_yaml_example_passes_check() {
    let mut site = Site::empty();
    ["MES_TOKEN", "MES_PASSWORD", "MQ_PASSWORD"].iter().for_each(|name| site.set_env(name, "x"));
    site.stage_shipped();
    site.write("staging/fixed_width.wasm", fs::read(repository().join("staging/fixed_width.wasm")).unwrap());
    Authority::new().install_server(&site, free_address());
    let text: String =
        pages_in("docs").chain(pages_in("")).map(|path| fs::read_to_string(path).unwrap()).collect();
    let examples: Vec<&str> =
        text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        site.write("towline.yaml", example);
        if let Some(name) = left_out().find(|name| example.contains(&format!("{name}:"))) {
            assert_has(&site.fails(2, "check"), &[&format!("--features {name}")]);
        } else {
            site.ok("check");
        }
    }
}

#[test]
fn the_page_for_users_of_other_products_names_only_real_settings_and_commands() {
    let [page, settings] = ["coming-from", "settings"]
        .map(|name| fs::read_to_string(repository().join(format!("docs/{name}.md"))).unwrap());
    let has = |name: &str| {
        settings.contains(&format!("| `{name}` |")) || settings.contains(&format!("## {name}\n"))
    };
    let cells =
        page.lines().filter(|line| line.starts_with('|')).flat_map(|line| line.split('`').skip(1).step_by(2));
    for name in cells.filter(|name| !name.starts_with('$') && !name.contains('/')) {
        match name.strip_prefix("towline ") {
            Some(command) => _ = Site::empty().ok(&format!("{command} --help")),
            None => {
                // Keys that several settings share are listed once, by themselves.
                let mut splits = name.match_indices('.').map(|(at, _)| (&name[..at], &name[at + 1..]));
                assert!(has(name) || splits.any(|(place, key)| has(place) && has(key)), "{name}");
            }
        }
    }
}
