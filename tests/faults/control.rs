//! The run without a fault, which shows that the audit passes the truth and catches each lie.

use crate::rig::{Evidence, Order, Site, add};
use crate::world::Effect;

/// The harness can start a process only in a test, so children start in this one.
pub(crate) const CHILD_TEST: &str = "control::the_audit_passes_a_clean_run_and_catches_each_lie";

#[test]
fn the_audit_passes_a_clean_run_and_catches_each_lie() {
    crate::child::take_over_if_child();

    let site = Site::sqlite();
    let mut process = site.spawn();
    process.expect(Order::Start, "ok");
    process.expect(add("add", "undone"), "done");
    process.expect(Order::Rewind, "rewound");
    process.expect(Order::Reopen, "ok");
    process.expect(add("add", "kept"), "done");
    process
        .expect(Order::Govern { tool: "add".into(), args: belay::json!({ "item": "no", "unwanted": true }) }, "failed");
    let truth = site.audit();

    let caught = |evidence: Evidence, lie: &str| {
        let lies = evidence.lies();
        assert!(lies.iter().any(|found| found.starts_with(lie)), "{lie}: {lies:?}");
    };
    let (added, removed) = (|| Effect::Added(None), || Effect::Removed);
    for (item, effects, lie) in [
        ("other", vec![added()], "an effect without an intent"),
        ("kept", vec![added(), added()], "an effect twice"),
        ("undone", vec![added(), removed(), removed()], "an undo twice"),
        ("no", vec![added()], "a failed step that took effect"),
        ("kept", vec![], "a committed step that took no effect"),
        ("kept", vec![added(), removed()], "an undo without an intent"),
        ("undone", vec![added()], "a compensated step that was not undone"),
    ] {
        let mut evidence = truth.clone();
        evidence.world.insert(item.into(), effects);
        caught(evidence, lie);
    }
    for (lost, lie) in [
        ("step_committed", "an intent that is neither settled nor indeterminate"),
        ("step_committed", "an answer that the ledger has lost"),
        ("step_failed", "an answer that the ledger has lost"),
        ("step_compensated", "an answer that the ledger has lost"),
    ] {
        let mut evidence = truth.clone();
        evidence.steps.values_mut().for_each(|step| step.0.retain(|event| event["type"] != lost));
        caught(evidence, lie);
    }
}
