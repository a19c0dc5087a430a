//! Writes and searches logs, with no node.

use std::fs;
use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::Timestamp;
use towline_message::{IdRun, IdRuns, MessageId};
use towline_settings::Size;
use towline_store::QueueId;

use crate::*;

const SAMPLE: &str = include_str!("../../../tests/stored/format-1/logs/mapping/t_000001.log");

fn find(folders: &Folders, filter: &Filter) -> std::io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    search(folders, filter, Order::NewestFirst, |entry| {
        entries.push(entry);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(entries)
}

#[test]
fn a_search_joins_messages_with_their_attempts_across_rolled_files() {
    let folder = tempfile::tempdir().unwrap();
    let folders = Folders::new(folder.path(), &folder.path().join("staging"));
    let logs = MappingLogs::new(folders, Some(0), Arc::new(logs::Inventory::load(folder.path())));
    logs.configure("mes", Some(&MappingLogSettings { size: Size(300), ..Default::default() }));
    let log = logs.of(QueueId::of("mes")).unwrap();
    let mut lines = log.lines(Timestamp::now(), 0);
    for id in 1..=3 {
        lines.add(MessageId(id), None, b"part", &[]);
    }
    log.write(&lines);
    let ids = IdRuns(vec![IdRun(MessageId(1), 2)]);
    log.record(&Attempt { ids: &ids, fate: Fate::Delivered, detail: "ok" }, Timestamp::now());
    logs.flush();

    let entries = find(logs.folders(), &Filter::default()).unwrap();
    let delivered = MessageStatus::Ended(Fate::Delivered);
    assert_eq!(
        Vec::from_iter(entries.iter().map(|entry| entry.status)),
        [MessageStatus::Queued, delivered, delivered]
    );
    assert!(folder.path().join("logs/mapping/mes_000002.log").exists());
}

#[test]
fn no_damage_causes_a_panic_and_the_index_hides_no_message() {
    let folder = tempfile::tempdir().unwrap();
    let [live, history, staging, indexes] =
        ["", "history", "staging", "index"].map(|name| folder.path().join(name));
    let folders = Folders { data: folder.path().into(), live, history, staging, indexes };
    let with_shorter_times = SAMPLE.replace("53901Z", "539Z");
    let last_time = SAMPLE.rfind(MESSAGE_START).unwrap() + MESSAGE_START.len();
    let with_a_late_time = [&SAMPLE[..last_time], r#""x":1,"#, &SAMPLE[last_time..]].concat();
    towline_fuzzing::fuzz("log-file", 2000, &[SAMPLE, &with_shorter_times, &with_a_late_time], |log, _| {
        fs::write(folder.path().join("t_000001.log"), log).unwrap();
        let find = |filter| find(&folders, &filter);
        let Ok(all) = find(Filter::default()) else { return false };
        for entry in all.iter().take(2) {
            let found =
                find(Filter { id: Some(entry.id), status: Some(entry.status), ..Filter::default() }).unwrap();
            // An id that has been spelt in another way is not in the index.
            assert!(
                !found.is_empty()
                    || memchr::memmem::find(log, format!("\"id\":\"{}\"", entry.id).as_bytes()).is_none()
            );
        }
        find(Query { grep: Some("vent".into()), ..Query::default() }.compile(&[]).unwrap()).unwrap();
        all.len() == SAMPLE.matches(MESSAGE_START).count()
    });
}
