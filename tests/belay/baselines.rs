//! Only what committed teaches a session what is usual.

use crate::fixture::*;

const WIPE: &str = r#"
- belay_contract: "0.2"
  tool: wipe
  reversibility: irreversible
  effects: [{ type: delete, resource: entry, count: $args.rows }]
"#;

const POLICY: &str =
    "defaults: { irreversible: allow }\ntools: [{ match: wipe, when: $args.rows == 901, verdict: deny }]";

fn wipe(rows: u64) -> Call {
    Call::new("wipe", json!({ "rows": rows }))
}

#[tokio::test(start_paused = true)]
async fn refused_paused_failed_lost_and_planned_attempts_do_not_train_a_baseline() {
    let rig = Rig::with(|builder| builder.contracts(amended(&[], WIPE)).policy(policy(POLICY))).await;
    // While there are too few samples, large calls get as far as the tool.
    for n in 0..12 {
        rig.world.quirk_once("wipe", Quirk::Reject);
        failed(rig.govern(wipe(900)).await);
        rig.world.quirk_once("wipe", Quirk::LoseRequest);
        unknown(rig.govern(wipe(800 + n)).await);
    }
    for _ in 0..10 {
        rig.run(wipe(5)).await;
    }
    let sent = rig.world.count("wipe");
    for n in 0..12 {
        refused(rig.govern(wipe(901)).await);
        rig.park(wipe(700 + n)).await;
        rig.session.plan(wipe(900)).await.unwrap();
    }

    // A resumed session has the same baseline, from the ledger.
    let resumed =
        rig.process().policy(policy(POLICY)).build().unwrap().resume(rig.session.id(), agent()).await.unwrap();
    let Outcome::Pending(pending) = resumed.govern(wipe(9)).await.unwrap() else { panic!("9 is an outlier") };
    insta::assert_snapshot!(pending.explanation, @"would delete 9; the 10 earlier calls of `wipe` averaged 5.0; narrow `rows` to at most 8");
    assert_eq!(rig.world.count("wipe"), sent);
    done(resumed.govern(wipe(8)).await.unwrap());
}
