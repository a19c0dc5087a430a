//! Sorts a destination's answers by conditions that the user writes, such as `status == 200 and not reply.ok`.
//!
//! A connector sorts each answer by its protocol's rules first. [`Outcomes::sort`] then has the last word.

mod condition;
mod reply;
#[cfg(test)]
mod tests;

use minijinja::{Value, context};
use schemars::JsonSchema;
use serde::Deserialize;
use towline_connector::{Confirmation, Failure, FailureKind, Status, excerpt};
use towline_settings::SettingsError;

use self::condition::Condition;

/// Conditions that say what an answer means. They can use `status`, `text`, and `reply`, which is the text read as JSON
/// or XML. The first that holds decides, in this order.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutcomeSettings {
    /// The destination is busy, and the message is tried again.
    not_now: Option<String>,
    /// The message is bad.
    refused: Option<String>,
    /// The message was taken. With this, no other answer confirms.
    confirmed: Option<String>,
    /// For a batch: the reply's list with one result for each message, in order. The conditions see each as `result`.
    results: Option<String>,
}

/// Checked [`OutcomeSettings`].
pub struct Outcomes {
    /// Each condition, with the kind of failure that it stands for.
    conditions: Vec<(Condition, Option<FailureKind>)>,
    results: Option<Condition>,
}

/// What a destination answered.
pub struct Answer<'a> {
    /// Its status code, if the protocol has those.
    pub status: Option<Status>,
    /// Its body.
    pub text: &'a str,
    /// The answer in a few words, with no secret, for the logs.
    pub summary: &'a str,
    /// What it means by the protocol's own rules.
    pub usual: Result<Confirmation, Failure>,
}

impl OutcomeSettings {
    /// Checks the conditions. `has_status` says whether the protocol has status codes.
    pub fn build(&self, has_status: bool) -> Result<Outcomes, SettingsError> {
        let mut names = vec!["text", "reply"];
        names.extend(has_status.then_some("status"));
        let compile = |key: &str, source: &Option<String>, names: &[&str]| {
            source
                .as_deref()
                .map(|source| Condition::new(source, names))
                .transpose()
                .map_err(|error| error.under(key))
        };
        let results = compile("results", &self.results, &names)?;
        names.extend(results.as_ref().map(|_| "result"));
        let mut conditions = Vec::new();
        for (key, source, kind) in [
            ("not_now", &self.not_now, Some(FailureKind::NotNow)),
            ("refused", &self.refused, Some(FailureKind::Refused)),
            ("confirmed", &self.confirmed, None),
        ] {
            conditions.extend(compile(key, source, &names)?.map(|condition| (condition, kind)));
        }
        if results.is_some() && !conditions.iter().any(|(condition, _)| condition.uses("result")) {
            return Err(SettingsError::new("no condition looks at `result`").under("results"));
        }
        Ok(Outcomes { conditions, results })
    }
}

impl Outcomes {
    /// Whether a reply has a result for each message of a batch.
    pub fn has_results(&self) -> bool {
        self.results.is_some()
    }

    /// Gives the outcome of an answer to `count` messages. If it is a failure, `confirm` is given the index of each
    /// message that was taken all the same.
    pub fn sort(
        &self,
        answer: &Answer,
        count: usize,
        confirm: impl FnMut(usize),
    ) -> Result<Confirmation, Failure> {
        let uses_reply = self
            .results
            .iter()
            .chain(self.conditions.iter().map(|(each, _)| each))
            .any(|each| each.uses("reply"));
        let reply = if uses_reply { reply::parse(answer.text) } else { Value::UNDEFINED };
        let scope =
            context! { status => answer.status.map(|status| status.code), text => answer.text, reply };
        let Some(results) = &self.results else { return self.sort_one(answer, &scope, true) };
        let list = results.value(&scope).ok().and_then(|list| reply::items(&list));
        match list {
            Some(list) if list.len() == count && answer.may_be_about_a_message() => {
                self.sort_each(answer, &scope, list, confirm)
            }
            _ => self.sort_one(answer, &scope, false).and_then(|_| {
                let found = list.map_or("no list".into(), |list| list.len().to_string());
                let problem = format!("`outcomes.results` finds {found} for {count} message(s)");
                Err(answer.failure(FailureKind::Misconfigured, &problem))
            }),
        }
    }

    fn sort_each(
        &self,
        answer: &Answer,
        scope: &Value,
        results: Vec<Value>,
        mut confirm: impl FnMut(usize),
    ) -> Result<Confirmation, Failure> {
        let mut first_failure = None;
        for (index, result) in results.into_iter().enumerate() {
            match self.sort_one(answer, &context! { result, ..scope.clone() }, true) {
                Ok(_) => confirm(index),
                Err(failure) => _ = first_failure.get_or_insert((index, failure)),
            }
        }
        first_failure.map_or(Ok(answer.confirmation()), |(index, failure)| Err(failure.at_message(index)))
    }

    /// `has_result` is false if the conditions on `result` cannot be asked.
    fn sort_one(&self, answer: &Answer, scope: &Value, has_result: bool) -> Result<Confirmation, Failure> {
        let asked = self.conditions.iter().filter(|(each, _)| has_result || !each.uses("result"));
        let mut usual = answer.usual.clone();
        for (condition, kind) in asked.filter(|(condition, _)| answer.concerns(condition)) {
            match (condition.holds(scope), kind) {
                (Ok(true), Some(kind)) => return Err(answer.failure(*kind, &said_of(scope, condition))),
                (Ok(true), None) => return Ok(answer.confirmation()),
                (Ok(false), Some(_)) => {}
                (Ok(false), None) => {
                    let failure =
                        answer.failure(FailureKind::Misconfigured, "no condition in `outcomes` holds");
                    usual = usual.and(Err(
                        failure.hint("`outcomes.confirmed` must hold for every answer that confirms")
                    ));
                }
                (Err(error), _) => {
                    let problem = format!("`{}` cannot be worked out: {error}", condition.source());
                    return usual.and(Err(answer.failure(FailureKind::Misconfigured, &problem)));
                }
            }
        }
        usual
    }
}

/// Why a message failed. Its own result says more than the start of a long reply.
fn said_of(scope: &Value, condition: &Condition) -> String {
    let result = scope.get_attr("result").ok().filter(|result| !result.is_undefined());
    match result.and_then(|result| serde_json::to_string(&result).ok()) {
        Some(result) => format!("its result is {}", excerpt(result.as_bytes())),
        None => format!("`{}` holds", condition.source()),
    }
}

impl Answer<'_> {
    /// False for an answer that tells of an outage or of wrong settings, such as 503 or 401.
    fn may_be_about_a_message(&self) -> bool {
        self.usual
            .as_ref()
            .err()
            .is_none_or(|usual| usual.kind == FailureKind::Refused || usual.is_unexplained)
    }

    /// Whether a condition is asked. One that ignores `status` must not blame an outage on a message, as `not reply.ok`
    /// would for any error page.
    fn concerns(&self, condition: &Condition) -> bool {
        let is_server_error = self.usual.as_ref().is_err_and(|usual| usual.is_unexplained);
        self.status.is_none()
            || condition.uses("status")
            || if is_server_error { !condition.holds_for_silence() } else { self.may_be_about_a_message() }
    }

    fn confirmation(&self) -> Confirmation {
        Confirmation { detail: self.summary.into(), status: self.status }
    }

    fn failure(&self, kind: FailureKind, reason: &str) -> Failure {
        let retry_after = self.usual.as_ref().err().and_then(|usual| usual.retry_after);
        Failure {
            status: self.status,
            retry_after,
            ..Failure::new(kind, format!("{reason}, in {}", self.summary))
        }
    }
}
