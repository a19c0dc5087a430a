//! `towline validate`

use std::io::{self, Write};

use bytes::Bytes;
use serde_json::json;
use towline_node::Project;
use towline_node::admin::{Request, Validations};

use crate::arguments::Report;
use crate::error::{Error, Result};
use crate::session::{Session, connect};

pub async fn validate(
    project: &Project,
    transport: Option<String>,
    round_trip: Option<String>,
    report: Report,
) -> Result {
    // A running node has the environment, and so the secrets, that deliveries will use.
    let validations: Validations = match connect(project)? {
        Some(connection) => {
            Session::Running(connection)
                .ask(Request::Validate { transport, round_trip }, Bytes::new())
                .await?
        }
        None => project.compile()?.validate(transport.as_deref(), round_trip).await?,
    };
    // One good address is enough to deliver; a standby is expected to be down.
    let failed = validations.iter().filter(|(_, addresses)| !addresses.iter().any(|address| address.ok));
    let failed: Vec<&str> = failed.map(|(name, _)| name.as_str()).collect();
    let printed = report.print(&json!({"ok": failed.is_empty(), "transports": validations}), |out, _| {
        print(out, &validations)
    });
    if failed.is_empty() {
        Ok(printed?)
    } else {
        Err(Error::Failed(format!("validation failed for {}", failed.join(", "))))
    }
}

fn print(out: &mut dyn Write, validations: &Validations) -> io::Result<()> {
    for (name, address) in
        validations.iter().flat_map(|(name, addresses)| addresses.iter().map(move |each| (name, each)))
    {
        writeln!(out, "{name}: {}", address.address)?;
        for stage in &address.stages {
            let verdict = if stage.ok { "ok" } else { "FAILED" };
            writeln!(
                out,
                "  {verdict:<6} {:<11} {:>8.1} ms  {}",
                stage.stage, stage.milliseconds, stage.detail
            )?;
            stage.likely_cause.iter().try_for_each(|cause| writeln!(out, "  likely cause: {cause}"))?;
        }
    }
    Ok(())
}
