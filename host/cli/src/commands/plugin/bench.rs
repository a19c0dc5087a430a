//! `towline plugin bench`

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::Serialize;
use towline_connector::IdSource;
use towline_pipeline::{Converter, MapTransport, Mapper, Product};

use super::Subject;
use super::case::Case;
use crate::error::Result;
use crate::output::Report;

const EVENTS_PER_BATCH: usize = 500;
const TIME_PER_CASE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct Timing {
    /// The time in the plugin and in the calls to it.
    nanoseconds_per_event: f64,
    /// The time to read the event, which the same map without a plugin does too.
    reading_nanoseconds_per_event: f64,
    events_per_second: f64,
}

pub fn bench(subject: &Subject, report: Report) -> Result {
    let mut timings = IndexMap::new();
    let files = subject.case_files()?;
    for case in Case::load_all(&subject.plugin()?, &files)? {
        timings.extend(time(&case)?.map(|timing| (case.name, timing)));
    }
    Ok(report.print(&timings, |out, timings| {
        for (name, timing) in timings {
            writeln!(
                out,
                "{name}: {:.0} ns an event in the plugin, {:.0} ns to read it; {:.0} events/s",
                timing.nanoseconds_per_event, timing.reading_nanoseconds_per_event, timing.events_per_second
            )?;
        }
        Ok(())
    })?)
}

/// Times the case's good events in batches, with and without the plugin in turn, and takes the medians.
fn time(case: &Case) -> Result<Option<Timing>> {
    let ids = IdSource::repeatable();
    let good: Vec<&Vec<u8>> =
        case.submissions.iter().filter(|each| case.submit(each, &ids, |_| {}).is_ok()).collect();
    let copies = if case.converter.decoder.is_some() { 1 } else { EVENTS_PER_BATCH };
    let batch: Vec<u8> = good.iter().cycle().take(copies).flat_map(|each| each.iter().copied()).collect();
    let arrival = case.arrival(&ids);
    let events = case.converter.decode(&batch, &arrival).ok().flatten().unwrap_or_else(|| batch.clone());
    let reader = Converter::of(Arc::new(Mapper::new(
        &case.name,
        case.converter.mappers[0].map.clone(),
        vec![MapTransport::default()],
    )))?;
    let mut count = 0;
    case.convert(&reader, &events, &arrival, |product| {
        count += u32::from(matches!(product, Product::Event { .. }))
    })?;
    if count == 0 {
        return Ok(None);
    }

    let began = Instant::now();
    let mut whole = Vec::new();
    let mut reading = Vec::new();
    while began.elapsed() < TIME_PER_CASE {
        let start = Instant::now();
        case.submit(&batch, &ids, |product| _ = black_box(product))?;
        let middle = Instant::now();
        case.convert(&reader, &events, &arrival, |product| _ = black_box(product))?;
        reading.push(middle.elapsed());
        whole.push(middle - start);
    }
    let [whole, reading] = [whole, reading].map(|mut times| {
        times.sort();
        times[times.len() / 2].as_nanos() as f64 / f64::from(count)
    });
    Ok(Some(Timing {
        nanoseconds_per_event: whole - reading,
        reading_nanoseconds_per_event: reading,
        events_per_second: 1e9 / whole,
    }))
}
