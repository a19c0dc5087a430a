//! Generated tables and documents: every record comes out as its own event, or the input is refused.

use std::fmt::Write;

use fastrand::Rng;

use crate::*;

/// Maps with more and less help from their types. Each is given as its inputs, and how many of `COLUMNS` those are.
const MAPS: [(&str, usize); 4] = [
    ("serial: string, torque: int32, lot: string", 3),
    ("serial: string, torque: {type: int32, optional: true}, lot: {type: string, optional: true}", 3),
    ("serial: string, torque: string", 2),
    ("serial: string", 1),
];
const COLUMNS: [&str; 4] = ["serial", "torque", "lot", "note"];

/// An input, with the payloads of its records.
#[derive(Default)]
struct Sample {
    text: String,
    records: Vec<String>,
    /// Whether it has something that a reader may refuse.
    is_doubtful: bool,
}

impl Sample {
    /// The values of one more record that has these `columns`, for a map that has so many `inputs`.
    fn record(&mut self, columns: &[usize], inputs: usize) -> Vec<String> {
        let number = self.records.len();
        let values = [format!("S{number}"), number.to_string(), format!("L{}", number % 7), "fine".into()];
        let wanted =
            (0..inputs).map(|column| if columns.contains(&column) { &values[column][..] } else { "" });
        self.records.push(wanted.collect::<Vec<_>>().join(","));
        columns.iter().map(|column| values[*column].clone()).collect()
    }

    fn add_line(&mut self, line: &str) {
        self.text.push_str(line);
        self.text.push('\n');
    }

    fn add_doubt(&mut self, line: &str) {
        self.add_line(line);
        self.is_doubtful = true;
    }
}

/// Mostly a few, and sometimes more than any look at the start of an input covers.
fn count(rng: &mut Rng) -> usize {
    match rng.usize(..40) {
        0 => rng.usize(15_000..25_000),
        1..=6 => rng.usize(30..2500),
        _ => rng.usize(1..5),
    }
}

fn table(rng: &mut Rng, inputs: usize) -> Sample {
    let mut sample = Sample::default();
    let delimiter = [",", ";", "\t"][rng.usize(..3)];
    let mut columns: Vec<usize> = (0..inputs + rng.usize(..2)).collect();
    for part in 0..rng.usize(1..4) {
        match rng.usize(..8) {
            0 => rng.shuffle(&mut columns),
            1 if !columns.contains(&3) => columns.push(3),
            2 => {
                columns.retain(|column| *column != 1);
                sample.is_doubtful = true;
            }
            3 if !columns.contains(&1) => columns.push(1),
            _ => {}
        }
        match rng.usize(..8) {
            0 | 1 if part == 0 && columns.len() > 1 => sample.add_line("Shift report\n"),
            2 if columns.len() > 1 => sample.add_doubt("Shift report"),
            3 if part == 0 => {
                for _ in 0..count(rng) {
                    let row = sample.record(&columns, inputs).join(delimiter);
                    sample.add_doubt(&row);
                }
            }
            _ => {}
        }
        let row = |cell: &dyn Fn(usize) -> &'static str| {
            columns.iter().map(|column| cell(*column)).collect::<Vec<_>>().join(delimiter)
        };
        sample.add_line(&row(&|column| COLUMNS[column]));
        if rng.usize(..12) == 0 && columns.contains(&1) {
            sample.add_doubt(&row(&|column| if column == 1 { "Nm" } else { "" }));
        }
        for _ in 0..count(rng) {
            let row = sample.record(&columns, inputs).join(delimiter);
            sample.add_line(&row);
        }
        match rng.usize(..16) {
            0 => sample.add_doubt("//END"),
            1 if columns[0] == 0 => sample.add_doubt(&row(&|column| ["Total", "99", "", ""][column])),
            2 => sample.add_line(&row(&|_| "")),
            _ => {}
        }
    }
    // A lone column shows no delimiter, so one that comes later may be refused.
    sample.is_doubtful |= inputs == 1 && delimiter != ",";
    sample
}

fn document(rng: &mut Rng, inputs: usize) -> Sample {
    let mut sample = Sample::default();
    let has_attributes = rng.bool();
    let open = |sample: &mut Sample, name: &str| {
        let values = sample.record(&[0, 1, 2, 3], inputs);
        let field = |(name, value)| match has_attributes {
            true => format!(" {name}='{value}'"),
            false => format!("<{name}>{value}</{name}>"),
        };
        let fields: String = COLUMNS.iter().zip(values).map(field).collect();
        let (attributes, elements) = if has_attributes { (&fields[..], "") } else { ("", &fields[..]) };
        write!(sample.text, "<{name}{attributes}>{elements}").unwrap();
    };
    sample.add_line("<Report><Title by='me'>Shift report</Title>");
    for _ in 0..rng.usize(1..4) {
        let depth = rng.usize(..3);
        sample.text += &"<Group>".repeat(depth);
        for _ in 0..count(rng) / 2 + 1 {
            open(&mut sample, "Part");
            sample.add_line("</Part>");
        }
        let nested: &[&str] = match rng.usize(..14) {
            0 => &["Retest"],
            1 => &["Part", "Part"],
            2 => &["Part", "Retest"],
            3 => &["Retest", "Part"],
            _ => &[],
        };
        for name in nested {
            open(&mut sample, name);
        }
        for name in nested.iter().rev() {
            sample.add_doubt(&format!("</{name}>"));
        }
        sample.text += &"</Group>".repeat(depth);
    }
    sample.add_line("<Footer checked='yes'/></Report>");
    sample
}

fn check_conservation(format: InputFormat, generate: fn(&mut Rng, usize) -> Sample) {
    let maps = MAPS.map(|(inputs, count)| (map(inputs, "ascii: {}"), count));
    let mut clean = 0;
    let mut refused = 0;
    for seed in 0..1200 {
        let mut rng = Rng::with_seed(seed);
        let (map, inputs) = &maps[rng.usize(..maps.len())];
        let sample = generate(&mut rng, *inputs);
        let text = sample.text.replace('\n', ["\n", "\r\n"][rng.usize(..2)]);
        let start = &text[..text.len().min(600)];
        match in_pieces(map, format, text.as_bytes(), 1 << 16) {
            Ok(events) => assert!(events == sample.records, "seed {seed} is misread:\n{start}"),
            Err(error) => {
                assert!(sample.is_doubtful && error.starts_with("line "), "seed {seed}: {error}\n{start}");
                refused += 1;
            }
        }
        clean += usize::from(!sample.is_doubtful);
    }
    assert!(clean > 150 && refused > 150, "{clean} clean, {refused} refused");
}

#[test]
fn every_record_of_a_table_becomes_an_event_or_the_table_is_refused() {
    check_conservation(InputFormat::Csv, table);
}

#[test]
fn every_record_of_a_document_becomes_an_event_or_the_document_is_refused() {
    check_conservation(InputFormat::Xml, document);
}
