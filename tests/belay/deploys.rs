//! A new policy or new contracts, while sessions are open.

use belay::sessions::SessionLimits;
use belay::{SessionName, Sessions, WhatIf};

use crate::fixture::*;

const NO_SET: &str = "tools: [{ match: set, verdict: deny }]";

/// A deploy in which `set` needs a plan, and so no longer runs as it is called here.
fn deployed(rig: &Rig) -> Governor {
    rig.process().contracts(amended(&[("set", "confirm: true")], "")).build().unwrap()
}

async fn govern(sessions: &Sessions, name: &SessionName, call: &Call) -> Outcome {
    sessions.with(&agent(), name, |session| async move { session.govern(call.clone()).await }).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_new_policy_judges_the_next_call_of_an_open_session_and_is_on_record() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.governor.set_policy(policy(NO_SET)).await.unwrap();
    assert_eq!(refused(rig.govern(set("colour", "green")).await), Code::PolicyDenied);
    assert_eq!(rig.world.entries()["colour"], "blue");
    assert!(rig.session.tools().await.unwrap().iter().all(|tool| tool.name != "set"));

    let recorded = rig.operator.session_policy(rig.session.id()).await.unwrap().unwrap();
    assert_eq!(recorded.hash(), policy(NO_SET).hash());
    let replayed = rig.operator.counterfactual(rig.session.id(), WhatIf::policy(policy(NO_SET))).await.unwrap();
    assert_eq!(replayed.diverged, 1);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_policy_with_a_dead_rule_is_refused_and_the_old_one_stays() {
    let rig = Rig::with_policy(NO_SET).await;
    let misspelt = rig.governor.set_policy(policy("tools: [{ match: sett, verdict: deny }]")).await;
    assert_eq!(misspelt.unwrap_err().code(), Code::PolicyInvalid);
    assert_eq!(refused(rig.govern(set("colour", "green")).await), Code::PolicyDenied);
}

#[tokio::test(start_paused = true)]
async fn an_approval_does_not_pass_a_deny_that_came_after_it() {
    let rig = Rig::new().await;
    rig.operator.approve(&rig.park(mail(&["a"])).await).await.unwrap();
    rig.governor.set_policy(policy("tools: [{ match: mail, verdict: deny }]")).await.unwrap();
    assert_eq!(refused(rig.govern(mail(&["a"])).await), Code::PolicyDenied);
    assert!(rig.world.shop().mails.is_empty());
}

#[tokio::test(start_paused = true)]
async fn resume_and_sessions_both_keep_the_pinned_contracts_until_the_host_upgrades() {
    let rig = Rig::new().await;
    let name = SessionName::Id(rig.session.id().clone());
    let resumed = deployed(&rig).resume(rig.session.id(), agent()).await.unwrap();
    done(resumed.govern(set("a", 1)).await.unwrap());
    done(govern(&Sessions::new(deployed(&rig)), &name, &set("b", 1)).await);

    let upgrading = Sessions::new(deployed(&rig)).upgrading();
    assert_eq!(refused(govern(&upgrading, &name, &set("c", 1)).await), Code::ConfirmationRequired);
    assert_eq!(rig.stored("contract_set_pinned").await.last().unwrap()["changed"], json!(["set"]));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn steps_from_before_an_upgrade_keep_their_undo_and_their_checks() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    let only_mail = "{ belay_contract: '0.2', tool: mail, reversibility: irreversible, effects: [] }";
    let deployed = rig.process().contracts(ContractSet::from_yaml(only_mail).unwrap()).build().unwrap();
    let upgraded = deployed.upgrade(rig.session.id(), agent()).await.unwrap();
    assert_eq!(refused(upgraded.govern(set("size", 1)).await.unwrap()), Code::ContractMissing);

    assert!(deployed.operator(person()).rewind(upgraded.id(), Rewind::all()).await.unwrap().is_fully_verified());
    assert_eq!(rig.world.entries(), start());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_changed_summary_voids_no_approval() {
    let rig = Rig::new().await;
    let (earlier, later) = (rig.park(mail(&["a"])).await, rig.park(mail(&["b"])).await);
    rig.operator.approve(&earlier).await.unwrap();
    let reworded = rig.process().contracts(amended(&[("mail", "summary: Sends a mail")], "")).build().unwrap();
    let upgraded = reworded.upgrade(rig.session.id(), agent()).await.unwrap();
    rig.operator.approve(&later).await.unwrap();

    done(upgraded.govern(mail(&["a"])).await.unwrap());
    done(upgraded.govern(mail(&["b"])).await.unwrap());
    assert_eq!(json!(rig.world.shop().mails), json!([["a"], ["b"]]));
}

#[tokio::test(start_paused = true)]
async fn sessions_past_the_limit_are_dropped_from_memory_and_resumed_when_asked_for() {
    let rig = Rig::new().await;
    let mut limits = SessionLimits::default();
    limits.sessions_per_principal_max = 2;
    limits.principals_max = 1;
    let sessions = Sessions::new(rig.elsewhere()).limits(limits);
    let names: Vec<SessionName> = (0..5).map(|at| format!("ticket-{at}").parse().unwrap()).collect();
    for step in 1..=2 {
        for name in &names {
            assert_eq!(done(govern(&sessions, name, &set("colour", step)).await).step, step);
        }
    }
    assert_eq!(sessions.start(&person()).await.unwrap_err().code(), Code::LimitExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_waiting_for_its_turn_meets_the_new_access_rules() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", Quirk::Slow(SECOND));
    let running = rig.launch(charge(5, "r1")).await;
    let queued = rig.launch(set("colour", "private")).await;
    rig.governor.set_policy(policy("access: [{ match: charge, verdict: allow }]")).await.unwrap();

    done(running.await.unwrap());
    assert_eq!(refused(queued.await.unwrap()), Code::AuthorizationFailed);
    assert_eq!(rig.world.entries(), start());
    assert!(!rig.holds("private").await);
}
