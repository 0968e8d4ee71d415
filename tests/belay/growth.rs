//! Costs that must not grow with the ledger, counted in what the store is asked and in what it holds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use belay::MemoryStore;
use belay_fixtures::schema::Schema;
use belay_postgres::PostgresStore;
use belay_sqlite::SqliteStore;

use crate::fixture::*;

const HOUR_MICROS: i64 = 3_600_000_000;

#[tokio::test(start_paused = true)]
async fn finding_unfinished_sessions_reads_nothing_of_old_ones_and_one_event_of_another_agent() {
    let rig = Rig::new().await;
    // More than the store lists at a time.
    for _ in 0..600 {
        rig.governor.start(agent()).await.unwrap();
    }
    pass(61 * MINUTE).await;
    let other = rig.governor.start(Principal::new("other").unwrap()).await.unwrap();
    for n in 0..20 {
        done(other.govern(set("n", n)).await.unwrap());
    }
    rig.park(mail(&["ana"])).await;

    let store = rig.store.reconnect();
    let found = rig.process().store(store.clone()).build().unwrap().unfinished(&agent()).await.unwrap();
    assert_eq!(found.iter().map(|summary| &summary.id).collect::<Vec<_>>(), [rig.session.id()]);
    let (own, firsts) = (rig.lines().await.len(), 2);
    assert_eq!(store.switches().events_given, own + firsts);
}

#[tokio::test(start_paused = true)]
async fn a_late_call_asks_no_more_of_the_store_than_an_early_one() {
    let rig = Rig::new().await;
    let mut counts = Vec::new();
    for round in 0..5 {
        *rig.store.switches() = Default::default();
        // 96 steps, since a session looks for a knock once in 32.
        for n in (0..24).map(|n| format!("{round}-{n}")) {
            rig.run(charge(1, &n)).await;
            rig.park(mail(&[&n, "stays pending"])).await;
            rig.operator.approve(&rig.park(mail(&[&n])).await).await.unwrap();
            rig.run(mail(&[&n])).await;
        }
        let asked = rig.store.switches();
        counts.push((asked.commits, asked.record_reads, asked.events_given));
    }
    assert_eq!(counts[1], counts[4], "{counts:?}");
    assert_eq!(counts[4].2, 0);
}

/// Leaves keys, approvals, plans, budgets and rate limits behind each week, and counts the rows.
async fn what_has_expired_does_not_pile_up(store: impl Store + Clone) {
    let (now, world) = (Arc::new(AtomicI64::new(0)), World::default());
    let (clock, began) = (now.clone(), tokio::time::Instant::now());
    let policy = policy(
        "defaults: { quota: { enabled: true, max_irreversible_actions: 100 } }
rate_limits: [{ calls: 100, every: 1h, shared: true }]",
    );
    let clock = move || Timestamp::from_micros(clock.load(Ordering::Relaxed));
    let governor = builder(&world, began).store(store.clone()).policy(policy).clock(clock).build().unwrap();
    let (operator, mut weeks) = (governor.operator(person()), Vec::new());
    for week in 1..=3 {
        now.fetch_add(7 * 24 * HOUR_MICROS, Ordering::Relaxed);
        let session = governor.start(Principal::new(format!("bot-{week}")).unwrap()).await.unwrap();
        let park = async |to: &str| match session.govern(mail(&[to])).await.unwrap() {
            Outcome::Pending(pending) => pending.approval,
            other => panic!("expected a pause, got {other}"),
        };
        done(session.govern(charge(1, &format!("r{week}"))).await.unwrap());
        done(session.govern(set(&format!("k{week}"), 1)).await.unwrap());
        session.plan(set("never", "made")).await.unwrap();
        park("undecided").await;
        operator.decide(&park("rejected").await, Decision::reject()).await.unwrap();
        operator.approve(&park("unused").await).await.unwrap();
        operator.approve(&park("used").await).await.unwrap();
        done(session.govern(mail(&["used"])).await.unwrap());

        let keys = store.scan("", None, 1_000).await.unwrap().into_iter().map(|(key, _)| key);
        weeks.push(keys.collect::<Vec<_>>());
    }
    let kinds: BTreeSet<_> = weeks[0].iter().filter_map(|key| key.split('/').next()).collect();
    assert_eq!(
        Vec::from_iter(kinds),
        ["active", "active-since", "approval", "budget", "busy", "doubt", "key", "plan", "rate"]
    );
    // Only the two later sessions have left more: a key and an entry of the index each, which last as long as they do.
    assert_eq!(weeks[2].len(), weeks[0].len() + 4, "{weeks:#?}");
}

#[tokio::test]
async fn what_has_expired_does_not_pile_up_in_memory() {
    what_has_expired_does_not_pile_up(MemoryStore::new()).await;
}

#[tokio::test]
async fn what_has_expired_does_not_pile_up_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    what_has_expired_does_not_pile_up(SqliteStore::open(folder.path().join("belay.db")).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_has_expired_does_not_pile_up_on_postgres() {
    let schema = Schema::new();
    what_has_expired_does_not_pile_up(PostgresStore::connect(&schema.url).await.unwrap()).await;
}
