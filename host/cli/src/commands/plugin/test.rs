//! `towline plugin test`

use std::io::Write;

use towline_connector::{Content, IdSource, Rejection};
use towline_pipeline::Product;
use towline_settings::mask;

use super::case::Case;
use super::{Subject, connector};
use crate::error::{Error, Result};
use crate::expected::Verdicts;
use crate::output::{count, printable};

pub fn test(subject: &Subject, update: bool, kills: u32) -> Result {
    let files = subject.case_files()?;
    let connector_cases = Vec::from_iter(files.iter().filter(|(_, tree)| connector::is_case(tree)));
    let plugin = subject.plugin()?;
    let mut verdicts = Verdicts::new(update);
    for case in Case::load_all(&plugin, &files)? {
        verdicts.judge(&case.name, &case.path.with_extension("expected"), &transcript(&case))?;
    }
    verdicts.finish()?;
    let mut failed = 0;
    for (path, tree) in connector_cases {
        let report = connector::check(path, tree, &plugin, kills)?;
        write!(std::io::stdout(), "{}", mask(&report.to_string()))?;
        failed += report.violations().count() as u64;
    }
    if failed > 0 {
        Err(Error::Failed(format!("the connector failed {}", count(failed, "case"))))
    } else {
        Ok(())
    }
}

/// What the plugin makes of each submission, in a form that shows every byte and diffs well.
fn transcript(case: &Case) -> String {
    let mut text = String::new();
    let ids = IdSource::repeatable();
    for (number, submission) in (1..).zip(&case.submissions) {
        text += &format!("# {number}\n");
        let result = case.submit(submission, &ids, |product| match product {
            Product::Event { .. } => {}
            Product::Filtered { .. } => text += "filtered\n",
            Product::Payload { bytes, content, headers, .. } => {
                text.extend(headers.iter().map(|(name, value)| format!("header: {name}: {value}\n")));
                text += &show(bytes, content);
            }
        });
        if let Err(rejection) = result {
            text += &format!("error: {}\n", without_place(case, &rejection));
        }
    }
    text
}

/// An error without its line and its plugin's file name, which differs between WASM and native builds.
fn without_place<'a>(case: &Case, rejection: &'a Rejection) -> &'a str {
    let line = rejection.line.map(|line| format!("line {line}: ")).unwrap_or_default();
    let error = rejection.error.strip_prefix(&line).unwrap_or(&rejection.error);
    error.strip_prefix(&case.error_prefix).unwrap_or(error)
}

fn show(bytes: &[u8], content: Content) -> String {
    match content {
        Content::Json => return format!("json: {}\n", printable(&String::from_utf8_lossy(bytes))),
        // Doubling backslashes keeps a line break apart from the two characters `\n`.
        Content::Text => {
            return format!("text: {}\n", printable(&String::from_utf8_lossy(bytes).replace('\\', "\\\\")));
        }
        Content::Bytes | Content::Fields => {}
    }
    let row = |(index, row): (usize, &[u8])| {
        let hex: Vec<String> = row.iter().map(|byte| format!("{byte:02x}")).collect();
        let text: String =
            row.iter().map(|byte| if byte.is_ascii_graphic() { char::from(*byte) } else { '.' }).collect();
        format!("  {:04x}  {:<47}  {text}\n", index * 16, hex.join(" "))
    };
    format!("bytes: {}\n{}", bytes.len(), bytes.chunks(16).enumerate().map(row).collect::<String>())
}
