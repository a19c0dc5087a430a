//! Damaged files, in each format that we read ourselves.

use towline_mapping::InputFormat;

use crate::{in_pieces, map};

#[test]
fn no_damage_causes_a_panic_or_depends_on_how_the_file_arrives() {
    let map = map(
        "n: int32, text: string, price: {type: decimal, optional: true}, at: {type: timestamp, optional: true}",
        "json: {}",
    );
    let samples = [
        (
            InputFormat::Json,
            "[{\"n\": 1, \"text\": \"a\\u00fc\", \"x\": [{}], \"price\": 1.5e1},\n{\"n\": -2, \"text\": \"\", \"at\": \"2027-01-01T08:00:00+01:00\"}]",
        ),
        (
            InputFormat::Csv,
            "\u{feff}Title\r\nN;Text;price;at\r\n1;\"a;\"\"ü\n\";1,5;2027-01-01 08:00Z\r\n\r\n2;b;;\r\n",
        ),
        (InputFormat::Delimited, "1,\"a,b\",1.5,2027-01-01T08:00Z\n2,ü,,\n"),
        (
            InputFormat::Xml,
            "<?xml version=\"1.0\"?><!-- c --><all xmlns:a=\"u\"><r n=\"1\"><a:text>&lt;&#xfc;<![CDATA[]]]></a:text></r><r><n>2</n><text/><price>1.5</price></r></all>",
        ),
    ];
    for (format, sample) in samples {
        towline_fuzzing::fuzz(&format!("reader-{}", format.name()), 5000, &[sample], |input, _| {
            let whole = in_pieces(&map, format, input, usize::MAX).ok();
            assert_eq!(in_pieces(&map, format, input, 1).ok(), whole);
            whole.is_some()
        });
    }
}
