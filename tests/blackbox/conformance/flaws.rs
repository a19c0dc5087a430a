//! Shows that the suite can fail: each connector or far end here has a flaw, which must be found and named.

use std::io;

use towline_conformance::{
    Case, Credentials, FarEnd, Guarantee, Outcome, Profile, Report, Settings, Suite, Violation,
};

use super::caller::Answer;
use super::suite;
use super::tcp::{LineServer, caller, send_line};

fn only(case: Case) -> Suite {
    Suite { only: Some(case), ..suite() }
}

#[track_caller]
fn violation(report: &Report) -> &Violation {
    println!("{report}");
    assert!(!report.is_ok());
    report.violations().next().unwrap().1
}

/// A server whose profile, or whose account of what it has received, is altered.
struct Altered {
    server: LineServer,
    alter_profile: fn(&mut Profile),
    alter_received: fn(&mut Vec<u64>),
}

impl Altered {
    fn profile(alter_profile: fn(&mut Profile)) -> Self {
        Self { server: LineServer::new(), alter_profile, alter_received: |_| {} }
    }

    fn received(alter_received: fn(&mut Vec<u64>)) -> Self {
        Self { server: LineServer::new(), alter_profile: |_| {}, alter_received }
    }
}

impl FarEnd for Altered {
    fn profile(&self) -> Profile {
        let mut profile = self.server.profile();
        (self.alter_profile)(&mut profile);
        profile
    }

    fn settings(&self, credentials: Credentials) -> Settings {
        self.server.settings(credentials)
    }

    fn received(&mut self) -> io::Result<Vec<u64>> {
        let mut received = self.server.received()?;
        (self.alter_received)(&mut received);
        Ok(received)
    }
}

#[test]
fn a_loss_a_swap_and_a_repeat_are_each_named() {
    let check = |alter| only(Case::Steady).check_destination(&mut Altered::received(alter));
    assert!(matches!(violation(&check(|all| _ = all.remove(7))), Violation::Lost(lost) if lost.len() == 1));
    assert!(matches!(violation(&check(|all| all.swap(7, 8))), Violation::OutOfOrder { .. }));
    assert!(matches!(violation(&check(|all| all.push(all[7]))), Violation::Repeated(_)));
}

#[test]
fn a_false_claim_of_exactly_once_is_found_by_the_kill_before_the_acknowledgement() {
    let suite = only(Case::KillBeforeAcknowledgement);
    let mut server = Altered::profile(|profile| profile.guarantee = Guarantee::ExactlyOnce);
    let mut caller = caller(Guarantee::ExactlyOnce, send_line);
    for report in [suite.check_destination(&mut server), suite.check_source(&mut caller)] {
        assert!(matches!(violation(&report), Violation::Repeated(repeated) if repeated.len() == 1));
    }
}

#[test]
fn a_destination_that_takes_any_answer_for_a_confirmation_is_found() {
    let mut server = LineServer::new();
    server.ack = "any_reply";
    let report = only(Case::Poison).check_destination(&mut server);
    assert!(matches!(violation(&report), Violation::SetAside { expected: 1, found: 0 }));
}

#[test]
fn a_record_that_is_let_go_before_its_sync_is_found() {
    let mut careless = caller(Guarantee::AtLeastOnce, |client, record| {
        _ = send_line(client, record);
        Ok(Answer::Accepted)
    });
    let report = only(Case::KillBeforeSync).check_source(&mut careless);
    assert!(matches!(violation(&report), Violation::AcknowledgedEarly(1) | Violation::Lost(_)));
}

#[test]
fn validate_must_fail_at_the_stage_that_the_profile_names() {
    let mut server = Altered::profile(|profile| profile.outage_stage = "login");
    let report = only(Case::Outage).check_destination(&mut server);
    assert!(matches!(violation(&report), Violation::Validation { .. }));
}

#[test]
fn a_case_is_left_out_only_with_a_reason_that_the_report_shows() {
    let report = only(Case::BadLogin).check_destination(&mut LineServer::new());
    assert!(matches!(report.outcomes[..], [(Case::BadLogin, Outcome::NotApplicable(_))]));
    assert!(report.is_ok() && report.to_string().contains("the protocol has no login"));

    let report = only(Case::FullFarEnd).check_destination(&mut Altered::profile(|_| {}));
    assert!(matches!(violation(&report), Violation::Io(error) if error.kind() == io::ErrorKind::Unsupported));
}
