//! A machine that is driven wrongly does no harm.

use std::mem::discriminant;

use belay_core::store::{Page, StoreError};
use belay_core::{Code, Error, Input, Outcome};
use belay_fixtures::host::Host;
use serde_json::json;

/// Offers every kind of input that cannot stand for the right one.
fn offer_wrong_inputs(try_advance: &mut dyn FnMut(Input) -> Result<(), Error>, right: &Input) {
    let mut wrong = vec![
        Input::Ready,
        Input::Reply(Ok(json!({}).into())),
        Input::Page(Page::default()),
        Input::Record(None),
        Input::Records(Vec::new()),
        Input::Blob(None),
        Input::Sessions(Vec::new()),
    ];
    wrong.retain(|input| discriminant(input) != discriminant(right));
    wrong.push(if matches!(right, Input::Reply(_)) { Input::StoreError(StoreError::Conflict) } else { Input::Silence });
    for input in wrong {
        let offered = format!("{input:?} in place of {right:?}");
        assert_eq!(try_advance(input).map_err(|error| error.code()), Err(Code::InvalidRequest), "{offered}");
    }
}

#[test]
fn an_input_that_does_not_fit_leaves_the_machine_unchanged() {
    let ledger = |before_input| {
        let mut host = Host::new("");
        host.before_input = before_input;
        host.done("purge", json!({}));
        host.done("list", json!({}));
        host.done("delete", json!({ "ids": [1] }));
        assert_eq!(host.rewind().steps.len(), 2);
        host.ledger
    };
    assert_eq!(ledger(Some(offer_wrong_inputs)), ledger(None));
}

#[test]
fn a_driver_that_misreports_a_dispatch_gets_an_unknown_outcome() {
    let mut host = Host::new("");
    let outcome = host.govern("delete", json!({ "ids": [1], "misreport": true }));
    assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome}");
    let last = String::from_utf8(host.ledger.events.pop().unwrap()).unwrap();
    assert!(last.contains("tool_called"), "the step was given an outcome: {last}");
}

#[test]
fn an_owner_is_no_good_for_another_session() {
    let ours = Host::seeded("", 1);
    let mut theirs = Host::seeded("", 2);
    let before = theirs.ledger.clone();

    let error = theirs.run(ours.machine("delete", json!({ "ids": [1] }))).unwrap_err();

    assert_eq!(error.code(), Code::InvalidRequest, "{error}");
    assert_eq!(theirs.ledger, before);
}
