//! A session as one task: its name, and the approvals that it takes over from the agent's last.

use belay::{SessionName, Sessions};

use crate::fixture::*;

async fn next_task(rig: &Rig) -> Session {
    rig.elsewhere().start(agent()).await.unwrap()
}

async fn runs(session: &Session, call: Call) -> bool {
    matches!(session.govern(call).await.unwrap(), Outcome::Done(_))
}

#[tokio::test(start_paused = true)]
async fn an_approval_that_has_moved_runs_its_call_once_in_the_new_session_whenever_it_is_given() {
    for is_given_first in [true, false] {
        let rig = Rig::with_policy("tools: [{ match: charge, verdict: pause }]").await;
        rig.run(set("good", 1)).await;
        let approval = rig.park(charge(5, "r1")).await;
        let narrow = || rig.operator.decide(&approval, Decision::narrow(json!({ "amount": 3 })));
        if is_given_first {
            narrow().await.unwrap();
        }

        let pausing = rig.process().policy(policy("tools: [{ match: charge, verdict: pause }]")).build().unwrap();
        let (second, third) = (pausing.start(agent()).await.unwrap(), pausing.start(agent()).await.unwrap());
        assert_eq!(second.inherit_approvals(rig.session.id()).await.unwrap(), 1);
        assert_eq!(third.inherit_approvals(rig.session.id()).await.unwrap(), 0);
        if !is_given_first {
            let repeat = second.govern(charge(5, "r1")).await.unwrap();
            assert!(matches!(repeat, Outcome::Pending(pending) if pending.approval == approval));
            narrow().await.unwrap();
        }

        assert!(!runs(&rig.session, charge(5, "r1")).await && !runs(&third, charge(5, "r1")).await);
        assert!(runs(&second, charge(5, "r1")).await);
        assert_eq!(rig.world.shop().charges, [3]);
        assert!(rig.operator.rewind(second.id(), Rewind::all()).await.unwrap().is_fully_rewound());
        assert_eq!(rig.world.shop().refunds, [1]);
        assert_eq!(rig.world.entries()["good"], 1);
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_approval_moves_twice_and_of_two_heirs_only_one_gets_it() {
    let rig = Rig::new().await;
    rig.operator.approve(&rig.park(mail(&["a"])).await).await.unwrap();
    let second = next_task(&rig).await;
    second.inherit_approvals(rig.session.id()).await.unwrap();

    let heirs = [next_task(&rig).await, next_task(&rig).await];
    let moved = tokio::join!(heirs[0].inherit_approvals(second.id()), heirs[1].inherit_approvals(second.id()));
    assert_eq!(moved.0.unwrap() + moved.1.unwrap(), 1);
    for session in [&rig.session, &second, &heirs[0], &heirs[1]] {
        runs(session, mail(&["a"])).await;
    }
    assert_eq!(rig.world.shop().mails.len(), 1);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_approval_does_not_move_to_another_agent_person_or_contract_or_out_of_a_rewound_session() {
    let rig = Rig::new().await;
    rig.operator.approve(&rig.park(mail(&["a"])).await).await.unwrap();
    for other in [person(), agent().on_behalf_of("erik").unwrap(), agent().in_scope("acme").unwrap()] {
        let stranger = rig.governor.start(other).await.unwrap();
        assert_eq!(stranger.inherit_approvals(rig.session.id()).await.unwrap_err().code(), Code::AuthorizationFailed);
    }
    let changed = rig.process().contracts(amended(&[("mail", "timeout_ms: 500")], "")).build().unwrap();
    assert_eq!(changed.start(agent()).await.unwrap().inherit_approvals(rig.session.id()).await.unwrap(), 0);

    assert!(rig.rewind(Rewind::all()).await.fenced);
    let later = next_task(&rig).await;
    assert_eq!(later.inherit_approvals(rig.session.id()).await.unwrap(), 0);
    assert!(!runs(&later, mail(&["a"])).await);
}

#[tokio::test(start_paused = true)]
async fn sessions_are_found_by_their_name_newest_first_and_within_a_scope() {
    let rig = Rig::new().await;
    let sessions = Sessions::new(rig.elsewhere());
    let mut ids = Vec::new();
    for (agent, name) in [(agent(), "PR-12"), (agent().in_scope("acme").unwrap(), "PR-12"), (agent(), "PR-13")] {
        let name: SessionName = name.parse().unwrap();
        ids.push(sessions.with(&agent, &name, |session| async move { Ok(session.id().clone()) }).await.unwrap());
        pass(SECOND).await;
    }
    assert_eq!(rig.operator.sessions_named("PR-12").await.unwrap(), [ids[1].clone(), ids[0].clone()]);
    let confined = rig.governor.operator(person().in_scope("acme").unwrap());
    assert_eq!(confined.sessions_named("PR-12").await.unwrap(), [ids[1].clone()]);
    assert!(rig.operator.sessions_named("PR-1").await.unwrap().is_empty());
    assert_eq!(rig.operator.summary(&ids[2]).await.unwrap().name.as_deref(), Some("PR-13"));
}
