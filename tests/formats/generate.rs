//! Writes a fixture with the code as it is now.

use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use belay::{ApprovalId, Call, ContractSet, Governor, Outcome, Rewind, Session, Sessions, SigningKey, Store, json};
use belay_sqlite::SqliteStore;

use crate::fixture::{Facts, Fixture, principal};
use crate::world::{HUNG_ORDER, World, charge, first_entries, mail, set};

/// 2026-01-01.
const WRITTEN_AT: i64 = 1_767_225_600_000_000;

/// Makes `folder`, with all of a fixture but its PostgreSQL dump. It fails if the folder exists, and
/// that is what keeps a released fixture from being written again.
pub(crate) async fn create(folder: &Path) -> io::Result<Fixture> {
    fs::create_dir(folder)?;
    let (fixture, signing) = (Fixture(folder.into()), SigningKey::from_seed([7; 32]));
    fs::write(fixture.file("contracts.yaml"), include_str!("contracts.yaml"))?;
    fs::write(fixture.file("policy.yaml"), include_str!("policy.yaml"))?;
    fs::write(fixture.file("sealing.key"), "7e57".repeat(16) + "\n")?;
    fs::write(fixture.file("signing.pub"), format!("{}\n", signing.public_key()))?;

    let store = SqliteStore::open(fixture.file("ledger.db")).await.unwrap();
    let (governor, facts) = fill(&fixture, store.clone()).await;
    let operator = governor.operator(principal("dana"));
    operator.export(&facts.closed, &signing, fixture.file("bundle.json"), |_| ()).await.unwrap();
    operator.checkpoint(&signing, fixture.file("checkpoint.json")).await.unwrap();
    store.close().await.unwrap();
    fs::write(fixture.file("facts.json"), serde_json::to_string_pretty(&facts)? + "\n")?;
    Ok(fixture)
}

/// Runs the sessions. The clock and the random bytes are fixed, so every store gets the same events, and
/// one checkpoint covers them all.
pub(crate) async fn fill(fixture: &Fixture, store: impl Store) -> (Governor, Facts) {
    let world = World::new(json!({ "entries": first_entries(), "charges": {}, "mails": [] }));
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    let builder = fixture.governor(store, &world, WRITTEN_AT).random(move |bytes| random.lock().unwrap().fill(bytes));
    let governor = builder.build().unwrap();
    let (bot, operator) = (principal("bot"), governor.operator(principal("dana")));

    let closed = governor.start(bot.clone()).await.unwrap();
    run(&closed, set("theme", json!({ "zoom": 2.0, "name": "n\u{f8}rd" }))).await;
    run(&closed, set("banner", "short")).await;
    run(&closed, Call::new("set_secret", json!({ "key": "password", "value": "tr0ub4dor" }))).await;
    run(&closed, charge("o-small", 30).request_id("r-1".parse().unwrap())).await;
    operator.approve(&pause(&closed, charge("o-large", 150)).await).await.unwrap();
    run(&closed, charge("o-large", 150)).await;
    run(&closed, Call::new("get", json!({ "key": "motto" }))).await;
    assert!(matches!(closed.govern(charge("o-huge", 999)).await.unwrap(), Outcome::Refused(_)));
    closed.close().await.unwrap();

    let sessions = Sessions::new(governor.clone());
    let waiting = sessions.with(&bot, &"ticket-1".parse().unwrap(), async |session| Ok(session)).await.unwrap();
    let used_approval = pause(&waiting, mail("used@example.org")).await;
    operator.approve(&used_approval).await.unwrap();
    run(&waiting, mail("used@example.org")).await;
    operator.approve(&pause(&waiting, mail("approved@example.org")).await).await.unwrap();
    let pending_approval = pause(&waiting, mail("pending@example.org")).await;
    let plan = waiting.plan(set("motto", "planned")).await.unwrap().id;

    let rewound = governor.start(bot.clone()).await.unwrap();
    run(&rewound, set("title", "taken back")).await;
    assert!(operator.rewind(rewound.id(), Rewind::all()).await.unwrap().is_fully_rewound());

    let ping = "{ belay_contract: '0.2', tool: ping, version: 2.0.0, reversibility: irreversible, effects: [] }";
    operator.register(&ContractSet::from_yaml(ping).unwrap()).await.unwrap();
    operator.halt(Some(&principal("rogue")), Some("incident 7")).await.unwrap();

    let crashed = governor.start(bot).await.unwrap();
    run(&crashed, set("title", "final")).await;
    tokio::select! {
        outcome = crashed.govern(charge(HUNG_ORDER, 20)) => panic!("the last charge ended: {outcome:?}"),
        () = world.hung.notified() => {}
    }

    let [closed, waiting, rewound, crashed] = [closed, waiting, rewound, crashed].map(|it| it.id().clone());
    let (written_at, world) = (WRITTEN_AT, world.state());
    (governor, Facts { written_at, closed, waiting, rewound, crashed, pending_approval, used_approval, plan, world })
}

async fn run(session: &Session, call: Call) {
    let outcome = session.govern(call).await.unwrap();
    assert!(matches!(outcome, Outcome::Done(_)), "{outcome}");
}

async fn pause(session: &Session, call: Call) -> ApprovalId {
    match session.govern(call).await.unwrap() {
        Outcome::Pending(pending) => pending.approval,
        other => panic!("the call was not paused: {other}"),
    }
}
