//! What a subscriber and a recorder are told, and what they never are.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use belay::CallError;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Recorder, SharedString, Unit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

use crate::fixture::*;

const MARKER: &str = "xyzzy";

/// Keeps every span, field and event as text, and every metric by its name and labels.
#[derive(Clone, Default)]
struct Spy {
    lines: Arc<Mutex<Vec<String>>>,
    metrics: Arc<Mutex<BTreeMap<String, Arc<AtomicU64>>>>,
    panics: bool,
}

impl Spy {
    fn note(&self, name: &str, fields: impl FnOnce(&mut dyn tracing::field::Visit)) -> u64 {
        let mut line = name.to_owned();
        fields(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            line += &format!(" {field}={value:?}")
        });
        let mut lines = self.lines.lock().unwrap();
        lines.push(line);
        lines.len() as u64
    }

    fn metric(&self, key: &Key) -> Arc<AtomicU64> {
        assert!(!self.panics, "the recorder broke");
        let name = key.labels().fold(key.name().to_owned(), |name, label| format!("{name} {}", label.value()));
        self.metrics.lock().unwrap().entry(name).or_default().clone()
    }

    fn value(&self, name: &str) -> u64 {
        self.metrics.lock().unwrap().get(name).map_or(0, |value| value.load(Ordering::Relaxed))
    }
}

impl Subscriber for Spy {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        Id::from_u64(self.note(span.metadata().name(), |visit| span.record(visit)))
    }
    fn record(&self, _: &Id, values: &Record<'_>) {
        self.note("recorded", |visit| values.record(visit));
    }
    fn event(&self, event: &Event<'_>) {
        self.note(event.metadata().name(), |visit| event.record(visit));
    }
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

impl Recorder for Spy {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_counter(&self, key: &Key, _: &metrics::Metadata<'_>) -> Counter {
        Counter::from_arc(self.metric(key))
    }
    fn register_gauge(&self, key: &Key, _: &metrics::Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.metric(key))
    }
    fn register_histogram(&self, key: &Key, _: &metrics::Metadata<'_>) -> Histogram {
        self.metric(key).fetch_add(1, Ordering::Relaxed);
        Histogram::noop()
    }
}

/// Goes through all that is reported, with the marker in arguments, keys, results, errors and a tool's name.
async fn exercise() -> Rig {
    let contracts = amended(&[("stock", "retry: { max_attempts: 2 }")], "");
    let circuits = policy("circuits: [{ match: stock, failures: 2 }]");
    let rig = Rig::with(|builder| builder.contracts(contracts).policy(circuits)).await;
    rig.run(set(MARKER, MARKER)).await;
    assert_eq!(rig.run(get(MARKER)).await.result["value"], MARKER);
    for amount in [5, 5, 6] {
        drop(rig.govern(charge(amount, MARKER)).await);
    }
    refused(rig.govern(bare(MARKER)).await);
    rig.session.plan(set(MARKER, 1)).await.unwrap();
    rig.session.plan(Call::new("set", json!(MARKER))).await.unwrap_err();
    rig.operator.approve(&rig.park(mail(&[MARKER])).await).await.unwrap();

    rig.world.quirk_once("stock", Quirk::Fail(CallError::lost(MARKER).with_code(Code::UpstreamTimeout)));
    rig.run(bare("stock")).await;
    rig.world.quirk("stock", Quirk::Fail(CallError::not_sent(MARKER)));
    failed(rig.govern(bare("stock")).await);
    refused(rig.govern(bare("stock")).await);
    rig.world.quirk_once("get", Quirk::Slow(MINUTE));
    rig.launch(get(MARKER)).await.abort();
    rig.store.glitch("step_committed", Glitch::Fail, 1);
    rig.run(set("colour", MARKER)).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    rig
}

#[tokio::test(start_paused = true)]
async fn all_is_counted_by_its_own_outcome_and_no_payload_is_reported() {
    let spy = Spy::default();
    // With only one dispatcher, tracing asks whichever thread reaches a call site first, and that may be another test's.
    let _second = Dispatch::new(Spy::default());
    let _installed = (tracing::subscriber::set_default(spy.clone()), metrics::set_default_local_recorder(&spy));
    let rig = exercise().await;

    for (metric, count) in [
        ("belay_calls_total mutation success", 4),
        ("belay_calls_total read success", 2),
        ("belay_calls_total read circuit_open", 1),
        ("belay_calls_total read cancelled", 1),
        ("belay_calls_total unknown contract_missing", 1),
        ("belay_call_duration_seconds mutation approval_required", 1),
        ("belay_attempts_total read upstream_timeout", 1),
        ("belay_attempts_total read upstream_unavailable", 2),
        ("belay_attempts_total mutation success", 6),
        ("belay_retries_total granted", 2),
        ("belay_idempotency_claims_total new", 1),
        ("belay_idempotency_claims_total reused", 1),
        ("belay_idempotency_claims_total conflict", 1),
        ("belay_plans_total mutation success", 1),
        ("belay_plans_total mutation input_validation_failed", 1),
        ("belay_approvals_total paused", 1),
        ("belay_approvals_total approved", 1),
        ("belay_circuit_transitions_total closed open", 1),
        ("belay_circuits open", 1f64.to_bits()),
        ("belay_circuits closed", 0),
        ("belay_rewinds_total fully_rewound", 1),
        ("belay_store_commits_total failed", 1),
        ("belay_store_commits_total success", rig.store.switches().commits as u64 - 1),
        ("belay_store_failures_total", 1),
    ] {
        assert_eq!(spy.value(metric), count, "{metric}");
    }
    let (lines, manual) = (spy.lines.lock().unwrap().join("\n"), include_str!("../../docs/telemetry.md"));
    for name in ["call", "attempt", "plan", "rewind", "commit", "claim", "approval", "retry", "circuit"] {
        let name = format!("belay.{name}");
        assert!(lines.lines().any(|line| line.split(' ').next() == Some(&name)), "no {name}");
    }
    assert!(lines.contains("tool=\"stock\"") && !lines.contains(MARKER), "{lines}");
    for metric in spy.metrics.lock().unwrap().keys() {
        let (name, labels) = metric.split_once(' ').unwrap_or((metric, ""));
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
        let private = [MARKER, "stock", "charge", "mail", "bot", "dana", rig.session.id().as_str()];
        assert!(private.iter().all(|word| !labels.contains(word)), "{metric}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_recorder_that_panics_changes_no_result() {
    let spy = Spy { panics: true, ..Spy::default() };
    let _installed = metrics::set_default_local_recorder(&spy);
    let rig = exercise().await;
    assert_eq!(rig.world.entries(), start());
    rig.assert_sound().await;
}
