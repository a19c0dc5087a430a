//! `towline validate`

use std::io::{self, Write};

use serde_json::json;
use towline_api::ValidateOptions;
use towline_connector::Validation;
use towline_node::Project;

use crate::error::{Error, Result};
use crate::output::Report;
use crate::session::connect;

pub async fn validate(
    project: &Project,
    name: Option<String>,
    round_trip: Option<String>,
    report: Report,
) -> Result {
    // A running node has the environment, and so the secrets, that its connections use.
    let validations = match connect(project).await? {
        Some(mut client) => client.validate(ValidateOptions { name, round_trip }).await?,
        None => project.compile()?.validate(name.as_deref(), round_trip).await?,
    };
    // A listener can have the same name as a transport.
    let transports = validations.transports.iter().map(|(name, addresses)| (name.clone(), addresses));
    let listeners =
        validations.listeners.iter().map(|(name, addresses)| (format!("listener {name}"), addresses));
    let results = Vec::from_iter(transports.chain(listeners));
    // One good address is enough, since a standby is expected to be down.
    let failed = results.iter().filter(|(_, addresses)| !addresses.iter().any(|address| address.ok));
    let failed: Vec<&str> = failed.map(|(label, _)| label.as_str()).collect();
    let summary = json!({"ok": failed.is_empty(), "transports": validations.transports, "listeners": validations.listeners});
    let printed = report.print(&summary, |out, _| {
        for (label, addresses) in &results {
            print(out, label, addresses)?;
        }
        Ok(())
    });
    if failed.is_empty() {
        Ok(printed?)
    } else {
        Err(Error::Failed(format!("validation failed for {}", failed.join(", "))))
    }
}

fn print(out: &mut dyn Write, label: &str, addresses: &[Validation]) -> io::Result<()> {
    for address in addresses {
        writeln!(out, "{label}: {}", address.address)?;
        for stage in &address.stages {
            let verdict = if stage.ok { "ok" } else { "FAILED" };
            writeln!(
                out,
                "  {verdict:<6} {:<11} {:>8.1} ms  {}",
                stage.stage, stage.milliseconds, stage.detail
            )?;
            if let Some(cause) = &stage.likely_cause {
                writeln!(out, "  likely cause: {cause}")?;
            }
        }
    }
    Ok(())
}
