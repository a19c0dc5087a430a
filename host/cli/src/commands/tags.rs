//! `towline tags`

use towline_node::Project;

use crate::error::Result;
use crate::output::{Report, printable};

/// A longer value is cut, so that each tag has one line.
const SHOWN_BYTES: usize = 60;

pub async fn tags(project: &Project, name: &str, under: Option<&str>, report: Report) -> Result {
    let tags = project.compile()?.list_tags(name, under).await?;
    Ok(report.print(&tags, |out, tags| {
        let path_width = tags.iter().map(|tag| tag.path.chars().count()).max().unwrap_or(0).min(50);
        let kind_width = tags.iter().map(|tag| tag.kind.len()).max().unwrap_or(0).min(20);
        for tag in tags {
            let mut value = tag.value.to_string();
            if value.len() > SHOWN_BYTES {
                value.replace_range(value.floor_char_boundary(SHOWN_BYTES).., "…");
            }
            if tag.quality != "Good" {
                value += &format!(" ({})", tag.quality);
            }
            let line = format!("{:path_width$}  {:kind_width$}  {} = {value}", tag.path, tag.kind, tag.id);
            writeln!(out, "{}", printable(&line))?;
        }
        Ok(())
    })?)
}
