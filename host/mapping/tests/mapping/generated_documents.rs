//! Generated documents, whose headers stand anywhere. Each is written in both formats, beside what it should give.

use fastrand::Rng;

use crate::*;

const INPUTS: &str = "n: int32, lot: {type: string, path: $parent.lot, optional: true}, \
                      line: {type: int8, path: $root.head.line, optional: true}";

/// A member of an object, and the element that says the same.
struct Member {
    json: String,
    xml: String,
}

fn member(name: &str, json: &str, xml: &str) -> Member {
    Member { json: format!("\"{name}\": {json}"), xml: format!("<{name}>{xml}</{name}>") }
}

/// The members in any order, as an object and as elements.
fn shuffled(rng: &mut Rng, mut members: Vec<Member>) -> (String, String) {
    members.push(member("note", r#"{"lot": "no", "list": ["]}", {"line": 9}]}"#, "<lot>no</lot>"));
    rng.shuffle(&mut members);
    let json: Vec<&str> = members.iter().map(|member| member.json.as_str()).collect();
    (format!("{{{}}}", json.join(",\n")), members.iter().map(|member| member.xml.as_str()).collect())
}

fn document(rng: &mut Rng, expected: &mut Vec<String>) -> (String, String) {
    let line = rng.bool().then(|| rng.u8(..100).to_string());
    let mut lots_json = Vec::new();
    let mut lots_xml = String::new();
    for _ in 0..rng.usize(..4) {
        let lot = (rng.usize(..4) > 0).then(|| format!("L{}", rng.u16(..)));
        // Some lots are too large for their records to wait in memory.
        let count = if rng.usize(..60) == 0 { 60_000 } else { rng.usize(..4) };
        let numbers = expected.len()..expected.len() + count;
        let outer = [&lot, &line].map(|value| value.as_deref().unwrap_or_default()).join(",");
        expected.extend(numbers.clone().map(|n| format!("{n},{outer}")));
        let parts: Vec<String> = numbers.clone().map(|n| format!("{{\"n\": {n}}}")).collect();
        let json = format!("\"part\": [{}]", parts.join(","));
        let mut members = vec![Member { json, xml: numbers.map(|n| format!("<part n='{n}'/>")).collect() }];
        members.extend(lot.map(|lot| member("lot", &format!("\"{lot}\""), &lot)));
        let (json, xml) = shuffled(rng, members);
        lots_json.push(json);
        lots_xml += &format!("<group>{xml}</group>");
    }
    let mut members =
        vec![Member { json: format!("\"group\": [{}]", lots_json.join(",")), xml: lots_xml + "<group/>" }];
    members.extend(
        line.map(|line| member("head", &format!("{{\"line\": {line}}}"), &format!("<line>{line}</line>"))),
    );
    let (json, xml) = shuffled(rng, members);
    (json, format!("<r>{xml}</r>"))
}

#[test]
fn every_record_comes_out_in_order_with_its_own_surroundings() {
    let mut has_large = false;
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut expected = Vec::new();
        let (json, xml): (String, String) =
            (0..rng.usize(1..3)).map(|_| document(&mut rng, &mut expected)).unzip();
        for (format, input) in [(InputFormat::Json, json), (InputFormat::Xml, xml)] {
            let events = read(format, INPUTS, "record: group.part", &input).unwrap();
            assert!(events == expected.join(" "), "seed {seed}, {format:?}");
        }
        has_large |= expected.len() >= 60_000;
    }
    assert!(has_large);
}

#[test]
fn no_damage_causes_a_panic_and_what_is_not_json_is_refused() {
    let map = try_map(INPUTS, "json: {}", "read: {record: group.part}").unwrap();
    let json = r#"{"group": [{"part": [{"n": 1}, {"n": "2"}], "lot": "A\u00fc"}, {"part": {"n": 3}}], "head": {"line": 4}}"#;
    towline_fuzzing::fuzz("reader-json-records", 5000, &[json], |input, _| {
        let is_read = in_pieces(&map, InputFormat::Json, input, usize::MAX).is_ok();
        let documents = input.split(|byte| *byte == 0).map(serde_json::Deserializer::from_slice);
        let is_json =
            documents.flat_map(|text| text.into_iter::<serde::de::IgnoredAny>()).all(|value| value.is_ok());
        // Byte order marks, NaN and infinities are taken on purpose.
        let text = input.to_ascii_lowercase();
        let has = |word: &[u8]| text.windows(word.len()).any(|part| part == word);
        let is_excused =
            [&b"\xef\xbb\xbf"[..], b"\xfe\xff", b"\xff\xfe", b"nan", b"inf"].into_iter().any(has);
        assert!(is_json || is_excused || !is_read, "{}", String::from_utf8_lossy(input));
        is_read
    });
    let xml = "<r><group><part n='1'><part><n>2</n></part></part><lot>A</lot></group><head line='4'/></r>";
    towline_fuzzing::fuzz("reader-xml-records", 5000, &[xml], |input, _| {
        in_pieces(&map, InputFormat::Xml, input, usize::MAX).is_ok()
    });
}
