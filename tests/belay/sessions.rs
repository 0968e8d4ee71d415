//! Resuming and closing.

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn after_a_resume_the_old_handle_can_only_record_its_outcome() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", Quirk::Slow(MINUTE));
    let call = rig.launch(charge(10, "r1")).await;
    let new = rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    assert_eq!(refused(new.govern(charge(10, "invented")).await.unwrap()), Code::StepIndeterminate);
    done(call.await.unwrap());
    assert_eq!(rig.session.govern(set("k", 1)).await.unwrap_err().code(), Code::SessionTakenOver);
    assert_eq!(rig.session.govern(get("k")).await.unwrap_err().code(), Code::SessionTakenOver);
    assert_eq!(rig.session.close().await.unwrap_err().code(), Code::SessionTakenOver);
    assert!(done(new.govern(charge(10, "r1")).await.unwrap()).replayed);
    assert_eq!((rig.world.count("charge"), rig.world.count("set")), (1, 0));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_resumed_session_keeps_its_contracts_and_approvals() {
    let rig = Rig::new().await;
    rig.operator.approve(&rig.park(mail(&["a"])).await).await.unwrap();
    let bare_governor = rig.process().contracts(ContractSet::default()).build().unwrap();
    let resumed = bare_governor.resume(rig.session.id(), agent()).await.unwrap();
    done(resumed.govern(mail(&["a"])).await.unwrap());
    assert_eq!(done(resumed.govern(set("k", 1)).await.unwrap()).not_undoable, None);
}

#[tokio::test(start_paused = true)]
async fn only_its_own_principal_resumes_a_session() {
    let rig = Rig::new().await;
    assert_eq!(rig.elsewhere().resume(rig.session.id(), person()).await.unwrap_err().code(), Code::AuthorizationFailed);
    rig.run(set("k", 1)).await;
}

#[tokio::test(start_paused = true)]
async fn an_unknown_session_is_an_error_and_is_not_created() {
    let rig = Rig::new().await;
    let id = Rig::new().await.session.id().clone();
    assert_eq!(rig.governor.resume(&id, agent()).await.unwrap_err().code(), Code::SessionNotFound);
    assert_eq!(rig.operator.reopen(&id).await.unwrap_err().code(), Code::SessionNotFound);
    for rewind in [Rewind::all(), Rewind::all().dry_run()] {
        assert_eq!(rig.operator.rewind(&id, rewind).await.unwrap_err().code(), Code::SessionNotFound);
    }
    assert_eq!(rig.store.sessions(None, 10).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn closing_waits_for_the_call_in_flight_and_leaves_the_session_rewindable() {
    let rig = Rig::new().await;
    rig.world.quirk("set", Quirk::Slow(MINUTE));
    let call = rig.launch(set("colour", "blue")).await;
    rig.session.close().await.unwrap();
    rig.session.close().await.unwrap();
    done(call.await.unwrap());
    assert_eq!(rig.events().await.last().unwrap()["type"], "session_closed");
    assert_eq!(refused(rig.govern(get("colour")).await), Code::SessionClosed);
    assert_eq!(rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap_err().code(), Code::SessionClosed);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_never_rests_cannot_shut_out_a_slower_operator() {
    let rig = Rig::new().await;
    let id = rig.park(mail(&["a"])).await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk("stock", Quirk::Slow(SECOND / 1_000));
    let store = rig.store.reconnect();
    let operator = rig.process().store(store.clone()).build().unwrap().operator(person());
    let agent = async {
        loop {
            rig.run(bare("stock")).await;
        }
    };
    // The head always moves while the operator's commit is on its way, unless the agent pauses.
    let person = async {
        store.glitch("approval_resolved", Glitch::Slow(SECOND / 400), ALWAYS);
        operator.approve(&id).await.unwrap();
        pass(2 * SECOND).await;
        store.glitch("compensation_started", Glitch::Slow(SECOND / 400), ALWAYS);
        operator.rewind(rig.session.id(), Rewind::all()).await.unwrap()
    };
    tokio::select! {
        biased;
        report = person => assert!(report.is_fully_rewound()),
        _ = agent => {}
    }
    assert_eq!((rig.stored("approval_resolved").await.len(), rig.world.entries()), (1, start()));
}
