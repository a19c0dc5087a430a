//! Searches in logs that have been damaged at random.

use std::fs;
use std::ops::ControlFlow;

use super::*;

const SAMPLE: &str = include_str!("../../../../tests/stored/format-1/logs/mapping/t_000001.log");

#[test]
fn no_damage_causes_a_panic_and_the_index_hides_no_message() {
    let folder = tempfile::tempdir().unwrap();
    let [live, staging, indexes] = ["", "staging", "index"].map(|name| folder.path().join(name));
    let folders = Folders { live, staging, indexes };
    let with_shorter_times = SAMPLE.replace("53901Z", "539Z");
    let last_time = SAMPLE.rfind(MESSAGE_START).unwrap() + MESSAGE_START.len();
    let with_a_late_time = [&SAMPLE[..last_time], r#""x":1,"#, &SAMPLE[last_time..]].concat();
    towline_fuzzing::fuzz(2000, &[SAMPLE, &with_shorter_times, &with_a_late_time], |log, _| {
        fs::write(folder.path().join("t_000001.log"), log).unwrap();
        let find = |filter: Filter| {
            let mut entries = Vec::new();
            search(&folders, &filter, Order::NewestFirst, |entry| {
                entries.push(entry);
                Ok(ControlFlow::Continue(()))
            })
            .map(|_| entries)
        };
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
        find(Filter { grep: Some("vent".into()), ..Filter::default() }).unwrap();
        all.len() == SAMPLE.matches(MESSAGE_START).count()
    });
}
