//! What models and people are told.

use insta::assert_snapshot;

use crate::fixture::*;

/// Joins messages, with a fixed word for the session's random id.
fn shown(rig: &Rig, messages: &[String]) -> String {
    messages.join("\n").replace(rig.session.id().as_str(), "SESSION")
}

#[tokio::test(start_paused = true)]
async fn refusals_give_cause_and_remedy() {
    let rig =
        Rig::with_policy("caps: [{ match: { effect: spend }, max_amount: { value: 100, currency: EUR }, over: deny }]")
            .await;
    rig.world.quirk("get", Quirk::NotSent);
    rig.world.quirk("stock", Quirk::Reject);
    rig.world.quirk("charge", Quirk::LoseAnswer);
    let mut messages = Vec::new();
    for call in [
        bare("wipe"),
        bare("create"),
        set("k", 1),
        bare("stock"),
        charge(500, "r1"),
        charge(5, "r1"),
        charge(5, "r2"),
        charge(6, "r1"),
    ] {
        messages.push(rig.govern(call).await.to_string());
    }
    assert_snapshot!(shown(&rig, &messages), @r#"
    refused: `wipe` has no contract, so it was not called; use another tool, or have a contract added for it
    refused: the arguments do not fit `create`: "key" is a required property; correct them
    refused: `set` was not called, because its capture `get` got no answer: connection refused; try again later
    failed: `stock` answered with an error: out of order
    refused: the call was denied: would spend 500 EUR on card; the cap is 100 EUR a call; narrow `amount` to at most 100 EUR
    unknown: `charge` may or may not have taken effect (broken pipe); do not repeat it, and ask a person to check
    refused: this call of `charge` may have taken effect already, as step 6 of session SESSION; do not repeat it, and ask a person to check
    refused: this idempotency key was used for `charge` with other arguments; repeat those, or use a new key for a new request
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_pause_and_its_errors_name_the_approval() {
    let rig = Rig::new().await;
    let id = rig.park(mail(&["a"])).await;
    let mut messages =
        vec![rig.govern(mail(&["a"])).await.to_string(), rig.operator.approval(&id).await.unwrap().to_string()];
    messages.push(rig.governor.operator(agent()).approve(&id).await.unwrap_err().to_string());
    rig.operator.decide(&id, Decision::reject().reason("not now")).await.unwrap();
    messages.push(rig.operator.approve(&id).await.unwrap_err().to_string());
    messages.push(rig.govern(mail(&["a"])).await.to_string());
    assert_snapshot!(shown(&rig, &messages).replace(id.as_str(), "APPROVAL"), @r#"
    pending: This call has not run: tell your user that it needs approval APPROVAL (`mail` is irreversible), and make the same call again once they have decided.
    APPROVAL (pending): bot wants mail {"to":["a"]}: `mail` is irreversible
    `bot` made this call and cannot decide on it; if that is a person's name, give the agent its own (`initiated_by`) and name the person in `on_behalf_of`
    approval APPROVAL was rejected already, by dana; a decision cannot be changed
    refused: a person rejected this call (not now); do not repeat it
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_failing_store_says_what_is_known() {
    let rig = Rig::new().await;
    rig.store.glitch("step_journaled", Glitch::Fail, 1);
    let mut messages = vec![rig.session.govern(set("k", 1)).await.unwrap_err().to_string()];
    rig.store.glitch("step_committed", Glitch::Fail, ALWAYS);
    messages.push(rig.govern(set("k", 1)).await.to_string());
    messages.push(rig.session.govern(set("k", 2)).await.unwrap_err().to_string());
    assert_snapshot!(shown(&rig, &messages), @r#"
    nothing was changed: the store failed: disk full
    unknown: `set` may or may not have taken effect (its outcome could not be recorded: the store failed: disk full); do not repeat it, and ask a person to check
    nothing was changed: the outcome of step 1 is not in the store yet, so nothing else is changed; try again shortly
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_report_has_a_line_for_each_step() {
    let rig = Rig::with_policy("tools: [{ match: mail, verdict: allow }]").await;
    for call in [set("shape", "round"), set("colour", "blue"), mail(&["a"]), charge(5, "r1"), set("size", 9)] {
        rig.run(call).await;
    }
    rig.world.edit("colour", "mauve");
    let mut messages = vec![rig.rewind(Rewind::all()).await.to_string()];
    messages.push(rig.govern(set("k", 1)).await.to_string());
    assert_snapshot!(shown(&rig, &messages), @r#"
    not fully rewound: 2 undone (1 unchecked), 1 irreversible, 1 conflict, 1 not reached
      step 5, set: undone (verified)
      step 4, charge: undone (unchecked: its contract gives nothing to check with)
      step 3, mail: irreversible (`mail` is irreversible)
      step 2, set: conflict (it has been changed since the step; look at it, and rewind with `force` to write over it)
        $state.old.value: expected "blue", found "mauve"
      step 1, set: not reached (the rewind stops at step 2, unless it is told to skip and continue)
    refused: the session was rewound, and makes no changes until an operator reopens it; it can still read
    "#);
}
