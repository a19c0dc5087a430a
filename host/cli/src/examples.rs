//! The worked projects in `maps/`, which `init --example` copies.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

/// One project.
pub struct Example {
    name: &'static str,
    about: &'static str,
    /// Each file's name and content, with the configuration first.
    pub files: &'static [(&'static str, &'static [u8])],
}

/// The files are listed by name, since a folder in which a node has run holds its data too.
macro_rules! example {
    ($name:literal, $about:literal, [$($file:literal),*]) => {
        Example { name: $name, about: $about, files: &[example!($name / "towline.yaml"), $(example!($name / $file)),*] }
    };
    ($name:literal / $file:literal) => {
        ($file, include_bytes!(concat!("../../../maps/", $name, "/", $file)))
    };
}

static EXAMPLES: &[Example] = &[
    example!("tutorial", "a press's parts to an MES, as in the tutorial", ["api.py", "simulator.py"]),
    example!("plc-to-mq", "a PLC to IBM MQ", ["simulator.py"]),
    example!(
        "gateway",
        "a gateway's MQTT to PostgreSQL",
        [
            "reading.batch.expected",
            "reading.batch.json",
            "reading.new-tag.expected",
            "reading.new-tag.json",
            "schema.sql",
            "tags.csv"
        ]
    ),
    example!(
        "test-report",
        "a test stand's XML reports to a REST API",
        [
            "api.py",
            "measurement.ST4-no-summary.expected",
            "measurement.ST4-no-summary.xml",
            "measurement.ST4.expected",
            "measurement.ST4.xml"
        ]
    ),
    example!(
        "host-feed",
        "spreadsheets to a mainframe, as EBCDIC records",
        [
            "host.py",
            "shipment.ambiguous.csv",
            "shipment.ambiguous.expected",
            "shipment.week.csv",
            "shipment.week.expected"
        ]
    ),
    example!(
        "erp-orders",
        "an ERP's orders back to the line",
        ["api.py", "order.one.expected", "order.one.json", "schema.sql"]
    ),
    example!("plants-to-hub", "several plants to one hub", ["hub.yaml", "part.shift.jsonl"]),
    example!(
        "alerts",
        "alerts from readings and from the node's own problems",
        ["api.py", "temperature.shift.expected", "temperature.shift.jsonl"]
    ),
    example!("press", "a Modbus handshake", ["part.two.expected", "part.two.jsonl", "simulator.py"]),
    example!("screwing-cell", "an OPC UA handshake", ["part.one.expected", "part.one.json", "simulator.py"]),
    example!("test-stand", "a growing CSV file, and a scanner", ["leak.day.csv", "leak.day.expected"]),
    example!(
        "torque-line",
        "delimited records over TCP to a queue",
        ["tools.shift.expected", "tools.shift.txt"]
    ),
    example!(
        "quality",
        "one event to two destinations, through a router",
        ["results.day.expected", "results.day.jsonl"]
    ),
    example!(
        "mes-api",
        "a REST API behind a proxy, with OAuth2",
        ["part.shift.expected", "part.shift.jsonl"]
    ),
];

/// Reads an example's name, and lists them all in the help.
pub fn parser() -> impl TypedValueParser<Value = &'static Example> {
    PossibleValuesParser::new(
        EXAMPLES.iter().map(|example| PossibleValue::new(example.name).help(example.about)),
    )
    .try_map(|name| EXAMPLES.iter().find(|example| example.name == name).ok_or("there is no such example"))
}
