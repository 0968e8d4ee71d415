//! Principals, access rules and the roles of approvers.

use belay::{Divergence, WhatIf};

use crate::fixture::*;

const BY_ROLE: &str = "
access:
  - { match: '*', operation: read, verdict: allow }
  - { match: '*', roles: [staff], verdict: allow }
";

fn issued(issuer: &str) -> Principal {
    Principal::issued(issuer, "ana").unwrap()
}

fn staff() -> Principal {
    agent().with_roles(["staff"]).unwrap()
}

async fn visible(session: &Session) -> Vec<String> {
    session.tools().await.unwrap().into_iter().map(|tool| tool.name).collect()
}

#[tokio::test(start_paused = true)]
async fn equal_subjects_of_two_issuers_have_nothing_in_common() {
    let quota = "defaults: { irreversible: allow, quota: { enabled: true, max_irreversible_actions: 1 } }";
    let rig = Rig::with_policy(quota).await;
    let (a, b) = (rig.governor.start(issued("a")).await.unwrap(), rig.governor.start(issued("b")).await.unwrap());
    for session in [&a, &b] {
        done(session.govern(charge(5, "same")).await.unwrap());
        done(session.govern(mail(&["x"])).await.unwrap());
    }
    assert_eq!((rig.world.count("charge"), rig.world.count("mail")), (2, 2));

    for other in [issued("b"), Principal::new("ana").unwrap(), issued("a").on_behalf_of("dana").unwrap()] {
        assert_eq!(a.acting_as(other.clone()).unwrap_err().code(), Code::AuthorizationFailed);
        assert_eq!(rig.governor.resume(a.id(), other).await.unwrap_err().code(), Code::AuthorizationFailed);
    }

    let Outcome::Pending(pending) = a.govern(mail(&["y"])).await.unwrap() else { panic!("the quota is used") };
    let own = rig.governor.operator(issued("a")).approve(&pending.approval).await;
    assert_eq!(own.unwrap_err().code(), Code::AuthorizationFailed);
    rig.governor.operator(issued("b")).approve(&pending.approval).await.unwrap();

    rig.operator.halt(Some(&issued("a")), None).await.unwrap();
    assert_eq!(refused(a.govern(set("k", 1)).await.unwrap()), Code::Halted);
    done(b.govern(set("k", 2)).await.unwrap());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn handles_on_one_session_keep_their_own_roles_at_once() {
    let rig = Rig::with_policy(BY_ROLE).await;
    let promoted = rig.session.acting_as(staff()).unwrap();
    let (with, without) = tokio::join!(promoted.govern(set("a", 1)), rig.session.govern(set("b", 1)));
    done(with.unwrap());
    assert_eq!(refused(without.unwrap()), Code::AuthorizationFailed);
    rig.run(get("a")).await;
    assert_eq!(rig.world.entries(), json!({ "colour": "red", "a": 1 }));
    assert_eq!(rig.stored("session_resumed").await.len(), 0);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_without_access_gets_one_answer_and_touches_nothing() {
    for mode in ["enforce", "observe"] {
        let yaml = format!("mode: {mode}{BY_ROLE}  - {{ match: mail, verdict: deny }}");
        let rig = Rig::with(|it| it.policy(policy(&yaml)).limits(limits(|it| it.args_bytes_max = 64))).await;
        let mut answers = Vec::new();
        for call in
            [set("a", 1), bare("set"), set("a", "x".repeat(99)), bare("none"), bare("wipe"), bare("peek"), mail(&[])]
        {
            answers.push(format!("{:?}", rig.session.plan(call.clone()).await.unwrap_err()));
            let Outcome::Refused(problem) = rig.govern(call).await else { panic!("it was not refused") };
            answers.push(format!("{:?}", belay::Error::from(problem)));
        }
        answers.dedup();
        assert!(answers.len() == 1 && answers[0].starts_with("authorization_failed"), "{answers:?}");
        assert_eq!(rig.world.shop().requests.len(), 0);
        let receipts = rig.stored("request_received").await;
        assert_eq!(receipts[0]["access"], json!({ "allowed": false, "rule": "access" }));
        assert_eq!(receipts[13]["access"], json!({ "allowed": false, "rule": "access[2]" }));
        assert!(rig.stored("step_failed").await.iter().all(|failed| failed.get("args").is_none()));
        let known = rig.session.acting_as(staff()).unwrap();
        assert_eq!(refused(known.govern(bare("none")).await.unwrap()), Code::ContractMissing);
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_needs_all_that_it_names_and_a_deny_wins_in_any_order() {
    let ana = issued("a").with_roles(["x", "y"]).unwrap().with_scopes(["s"]).unwrap();
    let allow = |rest: &str| format!("{{ match: 'g?t', verdict: allow, {rest} }}");
    let deny = |rest: &str| format!("{{ match: get, verdict: deny, {rest} }}");
    for (mut rules, runs) in [
        (vec![], false),
        (vec![allow("roles: [x, y], scopes: [s], operation: read")], true),
        (vec![allow("roles: [x, z]")], false),
        (vec![allow("scopes: [x]")], false),
        (vec![allow("operation: mutation")], false),
        (vec![allow("version: 1.0.0")], false),
        (vec![allow("subject: ana, issuer: a")], true),
        (vec![allow("subject: ana, issuer: b")], false),
        (vec![allow("subject: ana")], false),
        (vec![allow("issuer: a"), deny("subject: ana")], false),
        (vec![allow(""), deny("roles: [y]")], false),
        (vec![allow(""), deny("roles: [y, z]")], true),
    ] {
        for _ in 0..2 {
            rules.reverse();
            let rig = Rig::with_policy(&format!("access: [{}]", rules.join(", "))).await;
            let session = rig.governor.start(ana.clone()).await.unwrap();
            drop(session.govern(get("colour")).await.unwrap());
            let listed = visible(&session).await == ["get"];
            assert_eq!((rig.world.count("get") == 1, listed), (runs, runs), "{rules:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_version_does_not_inherit_the_access_of_an_old_one() {
    let version = |version| {
        format!(
            "- {{ belay_contract: '0.2', tool: wipe, version: {version}, reversibility: irreversible, effects: [] }}\n"
        )
    };
    let rules = policy("mode: observe\naccess: [{ match: wipe, version: 1.0.0, verdict: allow }]");
    let rig = Rig::with(|it| it.contracts(amended(&[], &(version("1.0.0") + &version("2.0.0")))).policy(rules)).await;
    for name in ["wipe@2.0.0", "wipe@3.0.0", "wipe"] {
        assert_eq!(refused(rig.govern(bare(name)).await), Code::AuthorizationFailed);
    }
    rig.run(bare("wipe@1.0.0")).await;
    assert_eq!((rig.world.count("wipe"), visible(&rig.session).await), (1, vec!["wipe@1.0.0".into()]));
}

#[tokio::test(start_paused = true)]
async fn lost_access_ends_recorded_results_and_resends() {
    let contracts = amended(&[("charge", "idempotent: true")], "");
    let rig = Rig::with(|it| it.contracts(contracts).policy(policy(BY_ROLE))).await;
    let promoted = rig.session.acting_as(staff()).unwrap();
    done(promoted.govern(charge(1, "a")).await.unwrap());
    rig.world.quirk("charge", Quirk::LoseRequest);
    unknown(promoted.govern(charge(2, "b")).await.unwrap());
    rig.world.mend();
    let sent = rig.world.count("charge");

    for call in [charge(1, "a"), charge(2, "b")] {
        assert_eq!(refused(rig.govern(call).await), Code::AuthorizationFailed);
    }
    let resumed = rig.governor.resume(rig.session.id(), agent()).await.unwrap();
    assert_eq!(rig.world.count("charge"), sent);

    let id = belay::new_request_id().unwrap();
    done(resumed.acting_as(staff()).unwrap().govern(charge(2, "b").request_id(id.clone())).await.unwrap());
    assert_eq!(rig.world.shop().charges, [1, 2]);
    let found = rig.operator.inspect(&id).await.unwrap();
    assert_eq!((found.len(), found[0].call.step, found[0].access_rule.as_deref()), (1, 2, Some("access[1]")));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_approval_keeps_the_roles_that_it_was_asked_with() {
    let rig = Rig::with_policy("approvals: { roles: [ops, legal] }").await;
    let id = rig.park(mail(&["a"])).await;
    let elsewhere = rig.elsewhere();
    let with = |who: Principal, role| elsewhere.operator(who.with_roles([role]).unwrap());
    for (operator, decision) in [
        (elsewhere.operator(person()), Decision::approve()),
        (with(person(), "sales"), Decision::reject()),
        (with(agent(), "ops"), Decision::approve()),
    ] {
        assert_eq!(operator.decide(&id, decision).await.unwrap_err().code(), Code::AuthorizationFailed);
    }
    assert_eq!((rig.park(mail(&["a"])).await, rig.world.count("mail")), (id.clone(), 0));
    with(person(), "ops").approve(&id).await.unwrap();
    rig.run(mail(&["a"])).await;
    assert_eq!(rig.stored("approval_resolved").await[0]["role"], "ops");
}

#[tokio::test(start_paused = true)]
async fn a_counterfactual_judges_access_by_the_roles_of_each_step() {
    let under = async |rig: &Rig, yaml: &str| {
        let report = rig.operator.counterfactual(rig.session.id(), WhatIf::policy(policy(yaml))).await.unwrap();
        report.steps.iter().map(|step| (step.step, step.outcome, step.runs)).collect::<Vec<_>>()
    };
    for recorded_under in ["", BY_ROLE] {
        let rig = Rig::with_policy(recorded_under).await;
        done(rig.session.acting_as(staff()).unwrap().govern(charge(1, "a")).await.unwrap());
        for call in [get("colour"), charge(1, "a"), charge(2, "b")] {
            drop(rig.govern(call).await);
        }
        let (same, other) = (under(&rig, recorded_under).await, [BY_ROLE, ""][usize::from(recorded_under == BY_ROLE)]);
        let last =
            if other == BY_ROLE { (4, Divergence::Diverged, Some(false)) } else { (4, Divergence::Unknown, None) };
        assert_eq!((same, under(&rig, other).await), (vec![], vec![(3, Divergence::Unknown, None), last]));
    }
}

#[test]
fn a_rule_that_could_never_match_does_not_load() {
    for (yaml, place) in [
        ("access: [{ match: a@1.0.0, verdict: deny }]", "match"),
        ("access: [{ match: a, version: ^1, verdict: deny }]", "version"),
        ("access: [{ match: a, roles: ['a b'], verdict: deny }]", "roles"),
        ("access: [{ match: a, subject: 'a @ b', verdict: deny }]", "subject"),
        ("access: [{ match: a, verdict: pause }]", "verdict"),
        ("approvals: { roles: [] }", "roles"),
        ("belay_policy: '0.1'\naccess: []", "access"),
    ] {
        let error = Policy::from_yaml(yaml).unwrap_err().to_string();
        assert!(error.contains(&format!("{place}: ")), "{error}");
    }
}
