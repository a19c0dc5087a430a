use towline_connector::FailureKind::*;
use towline_connector::Shortfall;

use super::*;

fn outcomes(settings: serde_json::Value) -> Result<Outcomes, SettingsError> {
    serde_json::from_value::<OutcomeSettings>(settings).unwrap().build(true)
}

fn answer(code: u16, text: &str) -> Answer<'_> {
    let usual = match code {
        200..300 => Ok(Confirmation::default()),
        400 | 409 => Err(Failure::new(Refused, "usual")),
        500 => Err(Failure { is_unexplained: true, ..Failure::new(NotNow, "usual") }),
        503 => Err(Failure::new(NotNow, "usual")),
        _ => Err(Failure::new(Misconfigured, "usual")),
    };
    Answer { status: Some(Status { protocol: "HTTP", code }), text, summary: text, usual }
}

fn kind(key: &str, condition: &str, code: u16, text: &str) -> Option<FailureKind> {
    let outcomes = outcomes(serde_json::json!({key: condition})).unwrap();
    outcomes.sort(&answer(code, text), 1, |_| {}).err().map(|failure| failure.kind)
}

#[test]
fn an_error_under_200_is_a_refusal_in_json_and_in_xml() {
    assert_eq!(kind("refused", "not reply.ok", 200, r#"{"ok":true}"#), None);
    assert_eq!(kind("refused", "not reply.ok", 200, "\u{feff} {\"ok\":false}"), Some(Refused));
    assert_eq!(kind("refused", "not reply.r.ok", 200, "<r><ok>false</ok></r>"), Some(Refused));
    assert_eq!(kind("refused", "not reply.r.ok", 200, "<r ok='true'/>"), None);
    assert_eq!(kind("refused", "reply.r.code != 0", 200, "<r><code> 0 </code></r>"), None);
    assert_eq!(kind("not_now", "reply.a.b.c == 'busy'", 200, "{}"), None);
}

#[test]
fn a_soap_fault_is_a_refusal_and_any_other_500_is_not() {
    let fault = "<?xml version='1.0'?><s:Envelope xmlns:s='urn:s'><s:Body><s:Fault>\
                 <faultcode>s:Client</faultcode></s:Fault></s:Body></s:Envelope>";
    for condition in ["reply.Envelope.Body.Fault.faultcode is endingwith 'Client'", "':Client' in text"] {
        assert_eq!(kind("refused", condition, 500, fault), Some(Refused));
        assert_eq!(kind("refused", condition, 500, "<html>down"), Some(NotNow));
    }
    assert_eq!(
        kind("refused", "reply.Envelope.Body.Fault.faultcode is endingwith 'Client'", 200, "<ok/>"),
        None
    );
}

#[test]
fn a_condition_that_ignores_the_status_blames_no_outage_on_a_message() {
    for (code, usual) in [(500, NotNow), (503, NotNow), (401, Misconfigured)] {
        assert_eq!(kind("refused", "not reply.ok", code, "<html>down"), Some(usual));
        assert_eq!(kind("confirmed", "not reply.error", code, "<html>down"), Some(usual));
    }
    assert_eq!(kind("refused", "status == 503", 503, ""), Some(Refused));
}

#[test]
fn with_confirmed_no_other_answer_confirms() {
    assert_eq!(kind("confirmed", "reply.ok", 200, "{}"), Some(Misconfigured));
    assert_eq!(kind("confirmed", "status < 300 or status == 409", 409, ""), None);
    assert_eq!(kind("confirmed", "status < 300 or status == 409", 400, ""), Some(Refused));
}

#[test]
fn a_condition_that_cannot_be_worked_out_confirms_nothing() {
    assert_eq!(kind("refused", "reply.count + 1 > 1", 200, r#"{"count":"x"}"#), Some(Misconfigured));
}

#[test]
fn results_sort_each_message_of_a_batch() {
    let outcomes =
        outcomes(serde_json::json!({"results": "reply.items", "refused": "not result.ok"})).unwrap();
    let text = r#"{"items":[{"ok":true},{"ok":false,"why":"worn"},{"ok":true}]}"#;
    let mut confirmed = Vec::new();
    let failure = outcomes.sort(&answer(200, text), 3, |index| confirmed.push(index)).unwrap_err();
    assert_eq!((failure.kind, failure.shortfall, confirmed), (Refused, Some(Shortfall::Now(1)), vec![0, 2]));
    assert!(failure.message.starts_with(r#"its result is {"ok":false,"why":"worn"}"#), "{failure}");
    for (code, text, kind) in [(200, text, Misconfigured), (200, "{}", Misconfigured), (503, "", NotNow)] {
        assert_eq!(outcomes.sort(&answer(code, text), 2, |_| panic!()).unwrap_err().kind, kind);
    }
}

#[test]
fn mistakes_are_found_before_any_answer() {
    for (condition, said) in [
        ("not body.ok", "`body` is not known"),
        ("not result.ok", "`result` is not known"),
        ("text | lowercase == 'x'", "no filter `lowercase`"),
        ("text is starting 'x'", "no test `starting`"),
        ("text.startswith('x')", "no method `startswith`"),
        ("status ==", "unexpected end"),
    ] {
        let error = outcomes(serde_json::json!({"refused": condition})).err().unwrap();
        assert!(error.message().contains(said), "{}", error.message());
    }
}

#[test]
fn deep_xml_does_not_overflow_the_stack() {
    let deep = format!("{}{}", "<a>".repeat(200_000), "</a>".repeat(200_000));
    assert_eq!(kind("refused", "reply.b", 200, &deep), None);
}
