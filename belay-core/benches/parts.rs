//! The parts of a governed call, each alone: `cargo bench -p belay-core --features bench`.
//!
//! Each is first checked to give the right answer, so that no figure is that of an early error.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

use std::fmt::Debug;
use std::hint::black_box;

use belay_core::store::Page;
use belay_core::{Action, ContractSet, Input, Journal, Limits, Machine, Policy, Verdict, bench, canonical_json};
use belay_fixtures::host::Host;
use criterion::{BatchSize, Criterion};
use serde_json::{Value, json};

const CONTRACT: &str = r#"
belay_contract: "0.2"
tool: delete
reversibility: reversible
effects: [{ type: delete, resource: crm.record, count: $args.ids }]
undo: { tool: restore }
"#;
const CAP: &str = "caps: [{ match: { effect: delete }, max_count: 1000, per: session, over: deny }]";
const MUTATIONS_READ: u64 = 64;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    expression(&mut criterion);
    policy(&mut criterion);
    canonical(&mut criterion);
    chain(&mut criterion);
    criterion.final_summary();
}

fn time<T: Debug + PartialEq>(criterion: &mut Criterion, name: &str, wanted: T, mut work: impl FnMut() -> T) {
    assert_eq!(work(), wanted, "{name}");
    criterion.bench_function(name, |bencher| bencher.iter(&mut work));
}

fn args() -> Value {
    json!({ "ids": [1, 2, 3], "path": "crm/2027/leads.csv", "price": 19.99, "quantity": 4 })
}

fn expression(criterion: &mut Criterion) {
    let compound = "len($args.ids) <= 25 and $args.price * $args.quantity < 100 and 2 in $args.ids";
    time(criterion, "expression/compile", true, || bench::condition(black_box(compound)).is_some());
    for (name, text) in
        [("comparison", "$args.quantity > 3"), ("compound", compound), ("glob", "glob($args.path, '**/*.csv')")]
    {
        let (test, args) = (bench::condition(text).unwrap(), args().into());
        time(criterion, &format!("expression/{name}"), Some(true), || test(black_box(&args)));
    }
}

fn policy(criterion: &mut Criterion) {
    let others: String = (1..200).map(|n| format!("  - {{ match: \"crm{n}.*\", verdict: deny }}\n")).collect();
    let rules = format!("{CAP}\ntools:\n{others}  - {{ match: delete, when: $args.quantity > 3, verdict: pause }}");
    let (contracts, args) = (ContractSet::from_yaml(CONTRACT).unwrap(), args().into());
    for (name, yaml, wanted) in [("one cap", CAP, Verdict::Allow), ("the last of 200 rules", &rules, Verdict::Pause)] {
        let judge = bench::judge(Policy::from_yaml(yaml).unwrap(), &contracts, "delete").unwrap();
        time(criterion, &format!("policy/{name}"), wanted, || judge(black_box(&args)));
    }
}

fn canonical(criterion: &mut Criterion) {
    let rows = (0..1_000).map(|id| json!({ "id": id, "name": format!("row \"{id}\""), "share": f64::from(id) / 8.0 }));
    for (name, value) in
        [("small", args()), ("1,000 rows", rows.collect()), ("1 MiB of text", "x".repeat(1 << 20).into())]
    {
        // For these values, serde_json writes the same.
        time(criterion, &format!("canonical JSON/{name}"), value.to_string(), || {
            canonical_json(black_box(&value)).unwrap()
        });
    }
}

fn chain(criterion: &mut Criterion) {
    let mut host = Host::new(CAP);
    let opening = host.ledger.events.len();
    host.done("delete", args());
    let events = &host.ledger.events[opening..];
    let write = bench::chain(events).unwrap();
    time(criterion, "chain/write one mutation", events.concat().len(), write);

    (1..MUTATIONS_READ).for_each(|_| host.done("delete", args()));
    let first: Value = serde_json::from_slice(&host.ledger.events[0]).unwrap();
    let (session, limits) = (first["session_id"].as_str().unwrap(), Limits::default());
    let read = |page: Page| {
        let (mut journal, mut machine) = (Journal::of(session.parse().unwrap(), [0; 32]), Machine::summary(&limits));
        machine.advance(&mut journal, host.now, Input::Ready);
        match machine.advance(&mut journal, host.now, Input::Page(page)) {
            Action::Answer(summary) => assert_eq!(summary.unwrap().committed, MUTATIONS_READ),
            other => panic!("the chain was not read to its end: {other:?}"),
        }
    };
    criterion.bench_function(&format!("chain/check and fold {MUTATIONS_READ} mutations"), |bencher| {
        bencher.iter_batched(|| host.ledger.clone(), read, BatchSize::LargeInput)
    });
}
