//! What must hold of a fixture's ledger, in whichever store.

use belay::{Code, Governor, Outcome, Rewind, Sessions, Store, json};

use crate::fixture::{Fixture, principal};
use crate::world::{HUNG_ORDER, World, charge, first_entries, mail, set};

/// Past the deadline of the unfinished step, and before any plan, approval or key expires.
const SOON: i64 = 5 * 60 * 1_000_000;
const A_CENTURY: i64 = 36_525 * 86_400 * 1_000_000;

/// Runs every check, each on a store of its own from `open`. What comes with the store is kept until the check ends.
pub(crate) async fn all<S: Store, G>(fixture: &Fixture, open: impl AsyncFn() -> (S, G)) {
    for later in [SOON, A_CENTURY] {
        let (store, _guard) = open().await;
        rewinds(fixture, store, later).await;
    }
    let (store, _guard) = open().await;
    goes_on(fixture, store).await;
}

pub(crate) fn bundle_is_authentic(fixture: &Fixture) {
    let key = belay::load_public_key(fixture.file("signing.pub")).unwrap();
    let evidence = belay::verify_bundle_file(fixture.file("bundle.json"), Some(key), |_| ()).unwrap();
    assert!(evidence.is_authentic() && evidence.blobs_checked > 1 && evidence.blobs_missing == 0, "{evidence:?}");
    assert_eq!(evidence.statement.session_id, fixture.facts().closed.as_str());

    let governor = fixture.governor(belay::MemoryStore::new(), &World::new(json!({})), 0).build().unwrap();
    let policy = belay::load_policy(fixture.file("policy.yaml")).unwrap();
    assert_eq!(evidence.statement.set_hash.unwrap(), governor.contracts().hash());
    assert_eq!(evidence.statement.policy_hash.unwrap(), policy.hash());
}

async fn verifies(fixture: &Fixture, governor: &Governor) {
    let key = belay::load_public_key(fixture.file("signing.pub")).unwrap();
    let checkpoint = belay::load_checkpoint(fixture.file("checkpoint.json"), key).unwrap();
    assert_eq!(checkpoint.heads().len(), 4);
    let verification = governor.verify_with(Some(&checkpoint), |_| ()).await.unwrap();
    assert!(verification.is_sound(), "{verification}");
    assert!(verification.events >= checkpoint.heads().map(|(_, head)| head.count).sum());
}

async fn rewinds(fixture: &Fixture, store: impl Store, later: i64) {
    let facts = fixture.facts();
    let world = World::new(facts.world);
    let governor = fixture.governor(store, &world, facts.written_at + later).build().unwrap();
    verifies(fixture, &governor).await;

    let operator = governor.operator(principal("dana"));
    assert_eq!(operator.summary(&facts.crashed).await.unwrap().unsettled, [2]);
    // Format 1 may have only the hash of a policy, and no other policy may then pass for it.
    let recorded = operator.session_policy(&facts.closed).await.unwrap();
    let written = belay::load_policy(fixture.file("policy.yaml")).unwrap();
    assert!(recorded.is_none_or(|policy| policy.hash() == written.hash()));
    for (session, is_full, undo_calls) in [
        (facts.crashed, true, &["refund o-hung", "set title"][..]),
        (facts.rewound, true, &[]),
        (facts.waiting, false, &[]),
        (facts.closed, true, &["refund o-large", "refund o-small", "set_secret password", "set banner", "set theme"]),
    ] {
        let report = operator.rewind(&session, Rewind::all()).await.unwrap();
        assert_eq!(report.is_fully_rewound(), is_full, "{report}");
        assert_eq!(world.take_mutations(), undo_calls, "{report}");
    }
    assert_eq!(world.state(), json!({ "entries": first_entries(), "charges": {}, "mails": ["used@example.org"] }));
    verifies(fixture, &governor).await;
}

/// A host that is upgraded in the middle of its work finds every kind of record as it left it.
async fn goes_on(fixture: &Fixture, store: impl Store) {
    let facts = fixture.facts();
    let world = World::new(facts.world);
    let governor = fixture.governor(store, &world, facts.written_at + SOON).build().unwrap();
    let (bot, operator) = (principal("bot"), governor.operator(principal("dana")));
    let is = |outcome: Outcome, code: Code| {
        assert!(matches!(&outcome, Outcome::Refused(problem) if problem.code == code), "{outcome}");
    };

    let fresh = governor.start(bot.clone()).await.unwrap();
    let replayed = fresh.govern(charge("o-small", 30)).await.unwrap();
    assert!(matches!(replayed, Outcome::Done(done) if done.replayed && done.result == json!({ "id": "o-small" })));
    is(fresh.govern(charge("o-small", 31)).await.unwrap(), Code::IdempotencyConflict);
    // 200 of the budget's 400 are used.
    is(fresh.govern(charge("o-new", 201)).await.unwrap(), Code::PolicyDenied);
    assert!(matches!(fresh.govern(charge("o-new", 200)).await.unwrap(), Outcome::Pending(_)));
    is(fresh.govern(charge("o-retry", 20)).await.unwrap(), Code::StepIndeterminate);
    // The key was used on nobody's behalf, so for a tenant it is new, and the call meets the budget.
    let tenant = governor.start(bot.clone().on_behalf_of("ana").unwrap()).await.unwrap();
    is(tenant.govern(charge("o-small", 201)).await.unwrap(), Code::PolicyDenied);
    let rogue = governor.start(principal("rogue")).await.unwrap();
    is(rogue.govern(set("motto", "mine")).await.unwrap(), Code::Halted);

    let crashed = governor.resume(&facts.crashed, bot.clone()).await.unwrap();
    let recovered = crashed.govern(charge(HUNG_ORDER, 20)).await.unwrap();
    assert!(matches!(&recovered, Outcome::Done(done) if done.recovered), "{recovered}");

    let named = Sessions::new(governor.clone()).id(&bot, &"ticket-1".parse().unwrap()).await.unwrap();
    assert_eq!(named, facts.waiting);
    let waiting = governor.resume(&named, bot).await.unwrap();
    let approval_of = async |to| match waiting.govern(mail(to)).await.unwrap() {
        Outcome::Pending(pending) => pending.approval,
        other => panic!("the mail to {to} was not paused: {other}"),
    };
    assert_eq!(approval_of("pending@example.org").await, facts.pending_approval);
    assert_ne!(approval_of("used@example.org").await, facts.used_approval);
    assert_eq!(world.take_mutations(), [""; 0]);

    assert_eq!(operator.approval(&facts.pending_approval).await.unwrap().plan.args["to"], "pending@example.org");
    operator.approve(&facts.pending_approval).await.unwrap();
    let secret = belay::Call::new("set_secret", json!({ "key": "password", "value": "another" }));
    for call in
        [mail("approved@example.org"), mail("pending@example.org"), set("motto", "planned").plan(facts.plan), secret]
    {
        let outcome = waiting.govern(call).await.unwrap();
        assert!(matches!(outcome, Outcome::Done(_)), "{outcome}");
    }
    let made = ["mail approved@example.org", "mail pending@example.org", "set motto", "set_secret password"];
    assert_eq!(world.take_mutations(), made);

    let request = operator.inspect(&"r-1".parse().unwrap()).await.unwrap();
    assert_eq!((&request[0].session, &request[0].args["order"]), (&facts.closed, &json!("o-small")));
    let registered = operator.registry().await.unwrap().contracts(&Default::default()).unwrap();
    assert_eq!(registered.tools().collect::<Vec<_>>(), ["ping@2.0.0"]);
    assert_eq!(operator.halt_log().await.unwrap()[0].reason.as_deref(), Some("incident 7"));
    let pinned = &operator.pinned_tools().await.unwrap()[0];
    assert_eq!((pinned.pinned_at.as_micros(), &pinned.changed_to), (facts.written_at, &None));
    verifies(fixture, &governor).await;
}
