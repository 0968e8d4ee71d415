//! The limits on a call, just below and just above.

use belay_core::{Code, Limits, Outcome};
use belay_fixtures::host::Host;
use serde_json::{Value, json};

fn code(outcome: Outcome) -> Option<Code> {
    match outcome {
        Outcome::Done(_) | Outcome::Pending(_) => None,
        Outcome::Refused(problem) | Outcome::Failed(problem) => Some(problem.code),
        other => panic!("{other}"),
    }
}

/// Has exactly this size as JSON.
fn sized(bytes: usize) -> Value {
    json!({ "echo": true, "ids": 1, "x": "x".repeat(bytes - 28) })
}

fn nested(depth: usize) -> Value {
    let inner = (1..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    Value::from_iter([("echo", true.into()), ("ids", 1.into()), ("x", inner)])
}

#[test]
fn arguments_at_a_limit_are_run_and_rewound_and_those_past_it_are_not_run() {
    let mut deepest = Limits::default();
    deepest.depth_max = 256;
    for (limits, at, past) in [
        (Limits::default(), sized(16 << 20), sized((16 << 20) + 1)),
        (Limits::default(), nested(128), nested(129)),
        (deepest, nested(256), nested(257)),
    ] {
        let mut host = Host::with("", 1, limits);
        assert_eq!(code(host.govern("delete", past)), Some(Code::LimitExceeded));
        host.done("delete", at);
        let report = host.rewind();
        assert!(report.is_fully_rewound() && report.steps.len() == 1, "{report}");
    }
}

#[test]
fn a_result_is_passed_on_up_to_its_limit() {
    let mut limits = Limits::default();
    limits.result_bytes_max = 100_000;
    let mut host = Host::with("", 1, limits);
    assert_eq!(code(host.govern("list", sized(100_000))), None);
    assert_eq!(code(host.govern("list", sized(100_001))), Some(Code::LimitExceeded));
}

#[test]
fn a_session_has_a_thousand_pending_approvals_and_still_works() {
    let mut host = Host::new("");
    for number in 0..1_000 {
        assert!(matches!(host.govern("burn", json!({ "n": number })), Outcome::Pending(_)));
    }
    assert_eq!(code(host.govern("burn", json!({}))), Some(Code::LimitExceeded));
    host.done("delete", json!({ "ids": 1 }));
}
