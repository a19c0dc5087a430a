//! The listeners whose far end is the node itself: `queue` and `schedule`.

use std::io;

use towline_conformance::{Case, Credentials, FarEnd, Guarantee, MAP, Profile, Route, Settings};

use super::check_source;
use crate::support::*;

const NEED_A_FAR_END: [Case; 4] = [Case::Outage, Case::BadLogin, Case::Hang, Case::Crash];

/// The queue IN, of the node that is being checked.
struct LocalQueue(Site);

impl FarEnd for LocalQueue {
    fn profile(&self) -> Profile {
        Profile::new("queue", Guarantee::ExactlyOnce, Route::Local)
            .except(&NEED_A_FAR_END, "the queue is in the node itself")
            .except(
                &[Case::KillBeforeSync, Case::KillBeforeAcknowledgement],
                "a message leaves the queue in the commit that accepts it, so there is no moment between the two",
            )
    }

    fn settings(&self, _: Credentials) -> Settings {
        Settings {
            connector: "{queue: {name: IN, map: m}}".into(),
            sections: format!("{MAP}\nqueues: {{IN: {{local: {{}}}}}}"),
        }
    }

    fn prepare(&mut self, site: &towline_conformance::Site, _: Case) -> io::Result<()> {
        self.0 = site.into();
        Ok(())
    }

    fn publish(&mut self, records: &[String]) -> io::Result<()> {
        self.0.write("records", records.join("\n"));
        self.0.ok("queue put IN records");
        Ok(())
    }

    fn unacknowledged(&mut self) -> io::Result<Option<u64>> {
        Ok(self.0.ledger("IN")["queued"].as_u64())
    }
}

#[test]
fn queue() {
    check_source(LocalQueue(Site::empty()));
}

struct Clock;

impl FarEnd for Clock {
    fn profile(&self) -> Profile {
        let need_records = [
            Case::Steady,
            Case::Poison,
            Case::FullQueue,
            Case::KillBeforeSync,
            Case::KillBeforeAcknowledgement,
            Case::KillAfterAcknowledgement,
        ];
        Profile::new("schedule", Guarantee::ExactlyOnce, Route::Local)
            .except(&NEED_A_FAR_END, "it has no far end")
            .except(&need_records, "it makes its own events, and does not make up for those that it misses")
    }

    fn settings(&self, _: Credentials) -> Settings {
        Settings::new("{schedule: {every: 20ms, map: m, event: {n: 1, text: beat}}}")
    }
}

#[test]
fn schedule() {
    check_source(Clock);
}
