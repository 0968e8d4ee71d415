//! Opening a long session from the snapshot of its state.

use belay::Check;
use belay::store::Page;

use crate::fixture::forging::{in_format_1, rehash};
use crate::fixture::*;

const CAP: &str = "caps: [{ max_amount: { value: 20, currency: EUR }, per: session, over: deny }]";

/// Leaves a used cap and a pending approval, and then enough reads for two snapshots.
async fn long_session() -> (Rig, ApprovalId) {
    let rig = Rig::with(|builder| builder.policy(policy(CAP))).await;
    rig.run(charge(10, "r1")).await;
    rig.run(charge(10, "r2")).await;
    let approval = rig.park(mail(&["ana"])).await;
    for _ in 0..300 {
        rig.run(get("colour")).await;
    }
    (rig, approval)
}

fn on(rig: &Rig, store: &Flaky) -> Governor {
    rig.process().policy(policy(CAP)).store(store.clone()).build().unwrap()
}

fn showing(rig: &Rig, page: Page) -> Governor {
    let store = rig.store.reconnect();
    store.switches().forged = Some(page);
    on(rig, &store)
}

async fn texts(rig: &Rig) -> Vec<String> {
    rig.lines().await.into_iter().map(|line| String::from_utf8(line).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_resumed_session_knows_what_came_before_its_snapshot() {
    let (rig, approval) = long_session().await;
    assert_eq!(rig.stored("state_recorded").await.len(), 2);
    let session = on(&rig, &rig.store.reconnect()).resume(rig.session.id(), agent()).await.unwrap();
    assert_eq!(refused(session.govern(charge(10, "r3")).await.unwrap()), Code::PolicyDenied);
    let again = session.govern(mail(&["ana"])).await.unwrap();
    assert!(matches!(&again, Outcome::Pending(pending) if pending.approval == approval), "{again}");
    assert_eq!(done(session.govern(get("colour")).await.unwrap()).step, 306);

    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!((rig.world.count("charge"), rig.world.count("refund"), rig.world.count("mail")), (2, 2, 0));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn resuming_reads_no_more_of_a_longer_session() {
    let mut lines_read = Vec::new();
    // One link in 128 is a snapshot.
    for steps in [300, 300 + 8 * 127] {
        let rig = Rig::new().await;
        for _ in 0..steps {
            rig.run(get("colour")).await;
        }
        let store = rig.store.reconnect();
        on(&rig, &store).resume(rig.session.id(), agent()).await.unwrap();
        lines_read.push(store.switches().events_given);
    }
    assert_eq!(lines_read[0], lines_read[1]);
}

#[tokio::test(start_paused = true)]
async fn an_edited_snapshot_is_never_used() {
    let (rig, _) = long_session().await;
    let mut page = rig.store.events(rig.session.id(), 0, 1_000).await.unwrap();
    let edited = String::from_utf8_lossy(&page.events[256]).replace("spend", "create");
    assert_ne!(edited.as_bytes(), page.events[256]);
    page.events[256] = edited.into_bytes();
    let error = showing(&rig, page).resume(rig.session.id(), agent()).await.unwrap_err();
    assert_eq!(error.code(), Code::LedgerIntegrityError);
}

#[tokio::test(start_paused = true)]
async fn a_false_snapshot_in_a_mended_chain_does_not_verify() {
    let (rig, _) = long_session().await;
    let mut lines = texts(&rig).await;
    assert_eq!(showing(&rig, rehash(lines.clone())).verify().await.unwrap().faults, []);
    lines[256] = lines[256].replace("spend", "create");
    let faults = showing(&rig, rehash(lines)).verify().await.unwrap().faults;
    assert_eq!(faults[0].check, Check::Coherence);
    assert!(faults[0].detail.contains("recorded state"), "{faults:?}");
}

#[tokio::test(start_paused = true)]
async fn a_rewind_checks_the_links_before_the_snapshot_before_it_writes() {
    let (rig, _) = long_session().await;
    let mut page = rig.store.events(rig.session.id(), 0, 1_000).await.unwrap();
    page.events[200].insert(1, b' ');
    let lines = rig.lines().await;
    let error = showing(&rig, page).operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap_err();
    assert_eq!((error.code(), rig.world.count("refund")), (Code::LedgerIntegrityError, 0));
    assert!(rig.lines().await == lines, "the rewind wrote to a broken chain");
}

#[tokio::test(start_paused = true)]
async fn a_long_session_of_format_1_is_read_from_its_start() {
    let (rig, _) = long_session().await;
    let mut events = rig.events().await;
    events.retain(|event| event["type"] != "state_recorded");
    let operator = showing(&rig, in_format_1(events, Value::to_string)).operator(person());
    assert_eq!(operator.summary(rig.session.id()).await.unwrap().committed, 2);
}
