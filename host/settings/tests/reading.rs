//! YAML as people write it.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use towline_settings::*;

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Sample {
    port: u16,
    password: String,
    enabled: bool,
    timeout: Period,
    storage: Option<Megabytes>,
    path: Option<FilePath>,
    names: Vec<String>,
    nested: BTreeMap<String, Sample>,
}

fn read(yaml: impl AsRef<[u8]>) -> Result<Sample, String> {
    let tree = Tree::parse(Path::new("conf/a.yaml"), yaml.as_ref());
    tree.and_then(|tree| tree.read()).map_err(|error| error.to_string())
}

#[test]
fn text_keeps_its_spelling_whatever_it_looks_like() {
    let spellings =
        ["010", "1.50", "1e3", "0x1F", "True", "no", ".inf", "+5", "1e999", "123456789012345678901234567890"];
    for spelling in spellings {
        let yaml =
            format!("names: [größe, &a {spelling}]\npassword: *a\nnested: {{x: {{password: {spelling}}}}}");
        let sample = read(yaml).unwrap();
        assert_eq!([&sample.names[1], &sample.password, &sample.nested["x"].password], [spelling; 3]);
    }
}

#[test]
fn values_are_read_by_their_type() {
    let sample =
        read("port: '1414'\nenabled: TRUE\ntimeout: 1.5\nstorage: 20\npath: data\nnames: one").unwrap();
    assert_eq!((sample.port, sample.enabled, sample.timeout.0), (1414, true, Duration::from_millis(1500)));
    assert_eq!((sample.storage, sample.names), (Some(Size(20_000_000)), vec!["one".into()]));
    assert_eq!(sample.path.unwrap().0, Path::new("conf/data"));
    for (text, seconds) in [("10 s", 10), ("5 Min", 300), ("1h 30m", 5400), ("7d", 604_800), ("0", 0)] {
        assert_eq!(read(format!("timeout: {text}")).unwrap().timeout, Period::seconds(seconds));
    }
    for (text, bytes) in [("20mb", 20_000_000), ("1 GiB", 1 << 30), ("0.5", 500_000), ("1.5KB", 1500)] {
        assert_eq!(read(format!("storage: {text}")).unwrap().storage, Some(Size(bytes)));
    }
    for bad in [
        "timeout: -1",
        "timeout: 1e30",
        "timeout: soon",
        "storage: 0",
        "storage: -5",
        "port: 70000",
        "enabled: 1",
    ] {
        assert!(read(bad).unwrap_err().contains("expected"), "{bad}");
    }
}

#[test]
fn a_capital_m_is_not_guessed_at() {
    assert!(read("timeout: 1M").unwrap_err().contains("minutes or months"));
}

#[test]
fn a_marker_means_the_same_however_it_is_quoted() {
    let marker = |yaml: &str| {
        Tree::parse(Path::new("a"), yaml.as_bytes()).unwrap().read::<Marker>().map(|marker| marker.0).ok()
    };
    for yaml in [r#""\r\n""#, r"'\r\n'", r"\x0d\x0A", "0x0d0x0a"] {
        assert_eq!(marker(yaml).unwrap(), b"\r\n");
    }
    assert_eq!(["0x06", "$END$", r"\"].map(|yaml| marker(yaml).unwrap()), [&b"\x06"[..], b"$END$", b"\\"]);
    assert_eq!(["''", r"END\n", "0x0d0a"].map(marker), [None, None, None]);
}

#[test]
fn files_as_windows_saves_them_read_the_same() {
    let yaml = "# größe\nport: 1414\nnested:\n  a: &base {timeout: 5}\n  b: {<<: *base, port: 2}\n";
    let clean = read(yaml).unwrap();
    assert_eq!((clean.nested["b"].timeout, clean.nested["b"].port), (Period::seconds(5), 2));
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    assert_eq!(read(&windows).unwrap(), clean);
    assert_eq!(read(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(), clean);
    assert!(read(b"port: 1\n# gr\xf6\xdfe").unwrap_err().starts_with("conf/a.yaml:2: this is not UTF-8"));
    assert_eq!(read("# nothing\n").unwrap(), Sample::default());
}

#[test]
fn an_error_shows_the_file_the_line_the_text_and_the_nearest_key() {
    let expected = "conf/a.yaml:3:5: nested.x: unknown key `timout`\n    3 |     timout: 5\n      |     ^^^^^^\n  \
                    help: did you mean `timeout`?";
    assert_eq!(read("nested:\n  x:\n    timout: 5\n").unwrap_err(), expected);
    assert!(read("port: 1\nport: 2").unwrap_err().starts_with("conf/a.yaml:2:1: duplicate"));
    assert!(read("port: 1\nnames: [a\n").unwrap_err().starts_with("conf/a.yaml:"));
}

#[test]
fn an_error_never_shows_a_secret() {
    let faulty = [
        "pasword: hunter2",
        "nested: {x: {prot: 1, password: hunter2}}",
        "password: [hunter2]",
        "password: \"hunter2",
        "password: hunter2: x",
        "password:\n  hunter2\n  x: [",
    ];
    for yaml in faulty {
        assert!(!read(yaml).unwrap_err().contains("hunter2"), "{yaml}");
    }
}

#[test]
fn a_substituted_value_is_taken_verbatim() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("secret"), "a: {b} ${HOME} #c\r\n").unwrap();
    let yaml = "password: ${file:secret}\nnames: ['$${kept}', '<${CARGO_PKG_NAME}>', '$5']";
    let sample: Sample = Tree::parse(&folder.path().join("a.yaml"), yaml.as_bytes()).unwrap().read().unwrap();
    assert_eq!(sample.password, "a: {b} ${HOME} #c");
    assert_eq!(sample.names, ["${kept}", "<towline-settings>", "$5"]);
    assert!(read("password: ${TOWLINE_UNSET}").unwrap_err().contains("TOWLINE_UNSET is not set"));
}
