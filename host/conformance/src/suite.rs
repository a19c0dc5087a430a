//! Runs each case that applies to a connector, and gathers the report.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::trial::{Fixture, Role, Steps, Trial};
use crate::{Case, FarEnd, Outcome, Report, Site, destination, source};

/// Each case numbers its messages in a range of this size, so that a far end need not forget earlier cases.
const NUMBERS_PER_CASE: u64 = 10_000;

/// The conformance suite, for one program.
#[derive(Debug, Clone)]
pub struct Suite {
    /// The path of `towline`, or of a program that embeds a node and has the same commands.
    pub program: PathBuf,
    /// How long any one wait may take. It must be longer than the connector needs to notice a hang.
    pub patience: Duration,
    /// The one case to run, while you work on it. Without this, all run.
    pub only: Option<Case>,
    /// How many kills [`Case::Kills`] makes. With none, it is left out.
    pub kills: u32,
}

impl Suite {
    /// All cases but [`Case::Kills`], with a patience of 90 s.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), patience: Duration::from_secs(90), only: None, kills: 0 }
    }

    /// Checks a connector that a transport names under `to`.
    pub fn check_destination(&self, far_end: &mut dyn FarEnd) -> Report {
        self.check(far_end, Role::Destination, destination::CASES)
    }

    /// Checks a source or a listener, which is named under `from`.
    pub fn check_source(&self, far_end: &mut dyn FarEnd) -> Report {
        self.check(far_end, Role::Source, source::CASES)
    }

    fn check(&self, far_end: &mut dyn FarEnd, role: Role, cases: &[(Case, Steps)]) -> Report {
        let mut fixture = Fixture::new(far_end, role, self);
        let mut outcomes = Vec::new();
        for (&(case, steps), place) in cases.iter().zip(1..) {
            if self.only.is_some_and(|only| only != case) || (case == Case::Kills && self.kills == 0) {
                continue;
            }
            let outcome = match fixture.profile.exemptions.iter().find(|(exempt, _)| *exempt == case) {
                Some((_, reason)) => Outcome::NotApplicable(reason),
                None => self.run(&mut fixture, case, steps, place * NUMBERS_PER_CASE),
            };
            outcomes.push((case, outcome));
        }
        fixture.close_relay();
        Report { connector: fixture.profile.name, outcomes }
    }

    fn run(&self, fixture: &mut Fixture, case: Case, steps: Steps, first_number: u64) -> Outcome {
        let began = Instant::now();
        let site = match Site::new(&self.program) {
            Ok(site) => site,
            Err(error) => return Outcome::Failed { violation: error.into(), log: String::new() },
        };
        let result = Trial::begin(fixture, &site, case, first_number).and_then(|mut trial| steps(&mut trial));
        fixture.reset_relay();
        match result {
            Ok(()) => Outcome::Passed(began.elapsed()),
            Err(violation) => Outcome::Failed { violation, log: site.read("stderr") },
        }
    }
}
