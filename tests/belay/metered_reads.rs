//! Reads that need an approval, or that a cap adds up, are charged before they are sent.

use futures_util::future::join_all;

use crate::fixture::*;

fn capped(per: &str) -> String {
    format!("{{ belay_policy: '0.2', caps: [{{ match: {{ effect: read }}, max_count: 3, per: {per}, over: deny }}] }}")
}

#[tokio::test(start_paused = true)]
async fn one_approval_sends_one_of_many_parallel_reads() {
    let rig = Rig::with_policy("tools: [{ match: stock, verdict: pause }]").await;
    rig.operator.approve(&rig.park(bare("stock")).await).await.unwrap();
    rig.world.quirk("stock", Quirk::Slow(SECOND));
    let outcomes = join_all((0..20).map(|_| rig.govern(bare("stock")))).await;
    assert_eq!(outcomes.iter().filter(|it| matches!(it, Outcome::Done(done) if done.result == 12)).count(), 1);
    assert_eq!(rig.world.count("stock"), 1);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_cap_holds_for_parallel_reads_in_one_session_and_in_many() {
    let rig = Rig::with_policy(&capped("session")).await;
    rig.world.quirk("stock", Quirk::Slow(SECOND));
    drop(join_all((0..40).map(|_| rig.govern(bare("stock")))).await);
    assert_eq!(rig.world.count("stock"), 3);

    let rig = Rig::with_policy(&capped("identity, window: 1d")).await;
    rig.world.quirk("stock", Quirk::Slow(SECOND));
    let read = async || rig.governor.start(agent()).await.unwrap().govern(bare("stock")).await.unwrap();
    drop(join_all((0..10).map(|_| read())).await);
    assert_eq!(rig.world.count("stock"), 3);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_read_counts_and_a_failed_one_is_given_back() {
    for per in ["session", "identity, window: 1d"] {
        let rig = Rig::with_policy(&capped(per)).await;
        rig.world.quirk_once("stock", Quirk::Reject);
        failed(rig.govern(bare("stock")).await);
        rig.world.quirk("stock", Quirk::Slow(MINUTE));
        for _ in 0..10 {
            rig.launch(bare("stock")).await.abort();
        }
        assert_eq!(rig.world.count("stock"), 1 + 3);
    }
}
