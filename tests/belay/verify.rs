//! What tampering shows up as.

use belay::store::{Digest, Page};
use belay::{Check, Fault};

use crate::fixture::forging::{in_format_1, in_format_2};
use crate::fixture::*;

/// Step 1 is a `set`, step 2 a pause, step 3 its approved call, and step 4 a `set` with a blob.
async fn worked() -> Rig {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.operator.approve(&rig.park(mail(&["a"])).await).await.unwrap();
    rig.run(mail(&["a"])).await;
    rig.run(set("text", "x".repeat(9_000))).await;
    rig
}

fn showing(rig: &Rig, forged: Page) -> Governor {
    let store = rig.store.reconnect();
    store.switches().forged = Some(forged);
    rig.process().store(store).build().unwrap()
}

/// Chains events afresh, and returns the faults that remain, which must not depend on the format.
async fn forge(rig: &Rig, events: Vec<Value>) -> Vec<Fault> {
    let old = showing(rig, in_format_1(events.clone(), Value::to_string)).verify().await.unwrap().faults;
    assert_eq!(showing(rig, in_format_2(events)).verify().await.unwrap().faults, old);
    old
}

#[tokio::test(start_paused = true)]
async fn any_change_to_any_event_breaks_the_chain_and_nothing_builds_on_it() {
    let rig = worked().await;
    let stored = rig.store.events(rig.session.id(), 0, 1_000).await.unwrap();
    any_change_breaks(&rig, stored).await;
    any_change_breaks(&rig, in_format_1(rig.events().await, Value::to_string)).await;
}

async fn any_change_breaks(rig: &Rig, sound: Page) {
    assert_eq!(showing(rig, sound.clone()).verify().await.unwrap().faults, []);
    let events_in = |line: &Vec<u8>| {
        let line: Value = serde_json::from_slice(line).unwrap();
        line["events"].as_array().map_or(1, Vec::len) as u64
    };
    type Tamper = fn(&mut Vec<Vec<u8>>, usize);
    let tampers: [(&str, Tamper); 6] = [
        ("edited", |events, at| events[at].insert(1, b' ')),
        ("garbled", |events, at| events[at] = vec![0xff]),
        ("removed", |events, at| drop(events.remove(at))),
        ("inserted", |events, at| events.insert(at, events[at].clone())),
        ("moved", |events, at| events.swap(at, at.checked_sub(1).unwrap_or(1))),
        ("cut off", |events, at| events.truncate(at)),
    ];
    let (lines, calls) = (rig.lines().await, rig.world.shop().requests.len());
    for (name, tamper) in tampers {
        for at in 0..sound.events.len() {
            let mut page = sound.clone();
            tamper(&mut page.events, at);
            let (governor, id) = (showing(rig, page), rig.session.id());
            let found = governor.verify().await.unwrap();
            // From the last event that no change moves, to the last in the line.
            let events_before = |line: usize| sound.events[..line].iter().map(events_in).sum::<u64>();
            let place = events_before(at.saturating_sub(1))..=events_before(at + 1);
            let near = |fault: &Fault| fault.check == Check::Chain && place.contains(&fault.event);
            assert!(found.faults.iter().any(near), "{name} at {at}: {found}");
            assert_eq!(
                governor.resume(id, agent()).await.unwrap_err().code(),
                Code::LedgerIntegrityError,
                "{name} at {at}"
            );
            assert_eq!(
                governor.operator(person()).rewind(id, Rewind::all()).await.unwrap_err().code(),
                Code::LedgerIntegrityError,
                "{name} at {at}"
            );
        }
    }
    assert_eq!((rig.lines().await, rig.world.shop().requests.len()), (lines, calls));
}

#[tokio::test(start_paused = true)]
async fn a_rewind_in_the_sessions_own_process_reads_the_chain_afresh() {
    let rig = worked().await;
    let mut page = rig.store.events(rig.session.id(), 0, 1_000).await.unwrap();
    page.events[4].insert(1, b' ');
    rig.store.switches().forged = Some(page);
    assert_eq!(
        rig.operator.rewind(rig.session.id(), Rewind::all().dry_run()).await.unwrap_err().code(),
        Code::LedgerIntegrityError
    );
}

#[tokio::test(start_paused = true)]
async fn a_changed_or_missing_blob_is_found_and_never_used() {
    let rig = worked().await;
    let after = rig.stored("state_captured").await.pop().unwrap();
    let digest = Digest::from_hex(after["blob"]["chunks"].as_str().unwrap()).unwrap();
    for bytes in [None, Some(b"{}".to_vec())] {
        rig.store.switches().forged_blob = Some((digest, bytes));
        let faults = rig.governor.verify().await.unwrap().faults;
        assert_eq!((faults[0].check, faults[0].step), (Check::Blobs, Some(4)));
        assert_eq!(rig.classes(Rewind::all().force()).await[0], Class::Failed);
    }
    assert_eq!(rig.world.count("restore"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_rechained_story_with_a_gap_is_incoherent() {
    let rig = worked().await;
    for (step, removed, blamed, says) in [
        (1, "plan_created", 1, "no `plan_created`"),
        (1, "step_journaled", 1, "no `step_journaled`"),
        (1, "result_recorded", 1, "no `result_recorded`"),
        (1, "compensation_registered", 1, "no `compensation_registered`"),
        (1, "state_captured", 1, "capture `old`"),
        (2, "approval_resolved", 3, "no approval"),
    ] {
        let mut events = rig.events().await;
        events.retain(|event| event["step_seq"] != step || event["type"] != removed);
        let faults = forge(&rig, events).await;
        let found = |fault: &Fault| {
            (fault.check, fault.step) == (Check::Coherence, Some(blamed)) && fault.detail.contains(says)
        };
        assert!(faults.iter().any(found), "without {removed}: {faults:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rechained_story_that_cannot_have_happened_is_incoherent() {
    let rig = worked().await;
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
    fn first(events: &[Value], name: &str) -> usize {
        events.iter().position(|event| event["type"] == name).unwrap()
    }
    type Forgery = fn(&mut Vec<Value>);
    let forgeries: [(&str, Forgery); 6] = [
        ("never committed", |events| drop(events.remove(first(events, "step_committed")))),
        ("two intents", |events| events.push(events[first(events, "step_journaled")].clone())),
        ("denied", |events| {
            let at = first(events, "policy_evaluated");
            events[at]["payload"]["verdict"] = json!("deny");
        }),
        ("no approval", |events| {
            let at = first(events, "approval_resolved");
            events[at]["payload"]["state"] = json!("rejected");
        }),
        ("capture `old`", |events| drop(events.remove(first(events, "state_captured")))),
        ("no approval", |events| {
            let mut again: Vec<_> = events.iter().filter(|event| event["step_seq"] == 3).cloned().collect();
            again.iter_mut().for_each(|event| event["step_seq"] = json!(5));
            events.extend(again);
        }),
    ];
    for (says, forgery) in forgeries {
        let mut events = rig.events().await;
        forgery(&mut events);
        let faults = forge(&rig, events).await;
        assert!(
            faults.iter().any(|fault| fault.check == Check::Coherence && fault.detail.contains(says)),
            "{says}: {faults:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn whoever_can_write_the_store_can_rewrite_a_story_unseen() {
    let rig = worked().await;
    let mut events = rig.events().await;
    events.retain(|event| event["step_seq"] != 4);
    assert_eq!(forge(&rig, events).await, []);
}
