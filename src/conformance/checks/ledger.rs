//! What the ledger proves, hides and keeps. Damage is done to copies, which are sessions of their own.

use serde_json::{Value, json};

use crate::conformance::chain::Events;
use crate::conformance::checked::{Checked, ensure};
use crate::conformance::level::Level;
use crate::conformance::rig::{CONTRACTS, PAUSE_MAIL_DENY_PURGE, PERSON, Rig, entry, letter, list, payment, text};
use crate::conformance::target::Act;
use crate::conformance::world::Quirk;

type Damage = fn(&mut Vec<String>);

async fn is_sound(rig: &Rig<'_>, what: &str) -> Checked {
    let failed = rig.verify().await?;
    ensure!(failed.is_empty(), "{what} fails {failed:?}");
    Ok(())
}

async fn fails(rig: &Rig<'_>, check: &str, what: &str) -> Checked {
    let failed = rig.verify().await?;
    ensure!(failed.iter().any(|failed| failed == check), "{what} should fail `{check}`, and fails {failed:?}");
    Ok(())
}

fn replace(events: &mut [String], from: &str, to: &str) {
    for event in events {
        *event = event.replace(from, to);
    }
}

pub(super) async fn verify_finds_damage(mut rig: Rig<'_>) -> Checked {
    rig.start("").await?;
    rig.runs("put", entry("colour", "blue")).await?;
    is_sound(&rig, "a new session").await?;
    let events = rig.events().await?;
    ensure!(events.0.len() > 4, "a mutation left only {:?}", events.types());
    rig.import(events.clone(), |_| ()).await?;
    is_sound(&rig, "a faithful copy").await?;

    let damages: [(&str, Damage); 4] = [
        ("an event edited", |events| replace(events, "\"blue\"", "\"grey\"")),
        ("an event dropped", |events| drop(events.remove(3))),
        ("two events swapped", |events| events.swap(2, 3)),
        ("its end cut off", |events| drop(events.pop())),
    ];
    for (what, damage) in damages {
        rig.import(events.clone(), damage).await?;
        fails(&rig, "chain", &format!("a copy with {what}")).await?;
    }
    for name in ["step_journaled", "state_captured", "result_recorded", "compensation_registered"] {
        rig.import(events.clone().without(name), |_| ()).await?;
        fails(&rig, "coherence", &format!("a rehashed copy with no `{name}`")).await?;
    }
    Ok(())
}

pub(super) async fn secrets_are_redacted(mut rig: Rig<'_>) -> Checked {
    const MARKER: &str = "otter";
    let redact = "  tool: put\n  idempotency_key: $args.key\n  redact: [$args.value, $state.old.value]\n";
    rig.start_with(&CONTRACTS.replace("\r\n", "\n").replace("  tool: put\n", redact), "").await?;
    let mut stored = Vec::new();
    for (key, secret) in [("a", "otter-1"), ("b", "otter-1"), ("c", "otter-2")] {
        let step = rig.runs("put", entry(key, secret)).await?;
        let args = rig.events().await?.of(&step).payload("plan_created")?["args"].clone();
        ensure!(args["key"] == key, "a field that is no secret is not kept: {args}");
        stored.push(args["value"].clone());
    }
    let rest = text(&rig.act(Act::Dump { session: rig.session.clone() }).await?)?;
    ensure!(!rig.chain().await?.events.concat().contains(MARKER), "a secret is in the events");
    ensure!(!rest.contains(MARKER), "a secret is stored outside the events");
    let comparable = matches!(stored.as_slice(), [first, same, other] if first == same && first != other);
    ensure!(comparable, "two equal secrets and another are stored as {}", json!(stored));
    is_sound(&rig, "a session with secrets").await
}

pub(super) async fn the_events_are_enough(mut rig: Rig<'_>) -> Checked {
    let rules = format!(
        "{PAUSE_MAIL_DENY_PURGE}\ncaps: [{{ match: {{ effect: spend }}, max_count: 1, per: session, over: deny }}]"
    );
    rig.start(&rules).await?;
    rig.world.quirk("create", Quirk::Rejects);
    let steps = [
        (rig.runs("put", entry("colour", "blue")).await?, "allow"),
        (rig.runs("charge", payment("r1")).await?, "allow"),
        (rig.call("create", entry("size", "big")).await?, "allow"),
        (rig.stops("purge", json!({}), "policy_denied").await?, "deny"),
        (rig.stops("mail", letter("sam"), "approval_required").await?, "pause"),
        (rig.runs("put", entry("shape", "round")).await?, "allow"),
    ];
    rig.decide(&rig.pauses("mail", letter("sam")).await?, PERSON, true).await?;
    let events = rig.events().await?;
    let mut undo = Vec::new();
    for (answer, verdict) in steps.iter().rev() {
        let events = events.of(answer);
        let recorded = events.payload("policy_evaluated")?;
        ensure!(recorded["verdict"] == *verdict, "the verdict `{verdict}` is recorded as {recorded}");
        if events.has("step_committed") {
            undo.extend_from_slice(list(&events.payload("compensation_registered")?["undo"]["calls"]));
        }
    }
    let tools: Value = undo.iter().map(|call| call["tool"].clone()).collect();
    ensure!(tools == json!(["restore", "refund", "restore"]), "the events give the undo calls {}", json!(undo));

    // The copy has a new id, so no record of the old session applies, and the target has only the events to go by.
    let last = events.0.iter().filter_map(|event| event["step_seq"].as_u64()).max();
    rig.import(events, |_| ()).await?;
    rig.restart(CONTRACTS, &rules).await?;
    let next = rig.stops("charge", payment("r2"), "policy_denied").await?;
    ensure!(next["step"].as_u64() > last, "a copy does not go on from its last step: {next}");
    rig.runs("mail", letter("sam")).await?;
    let before = rig.world.mutations().len();
    rig.rewind(true).await?;
    let received = rig.world.mutations().split_off(before);
    ensure!(received == undo, "the events give the undo calls {}, and a copy sent {}", json!(undo), json!(received));
    ensure!(rig.world.entries() == json!({ "colour": "red" }), "the undo calls left {}", rig.world.entries());

    rig.import(rig.events().await?, |_| ()).await?;
    rig.restart(CONTRACTS, &rules).await?;
    rig.stops("put", entry("colour", "green"), "session_fenced").await?;
    rig.harmless("for steps that the events show as undone", rig.rewind(true)).await.map(drop)
}

pub(super) async fn unknown_fields_are_kept(mut rig: Rig<'_>) -> Checked {
    let outer = json!({ "from": ["a newer writer", 2] });
    let inner = json!("kept in the payload");
    rig.start("").await?;
    rig.runs("put", entry("colour", "blue")).await?;
    let Events(mut events) = rig.events().await?;
    for event in &mut events {
        event["x_outer"] = outer.clone();
        event["payload"]["x_inner"] = inner.clone();
    }
    let foreign = rig.import(Events(events.clone()), |_| ()).await?;
    rig.restart(CONTRACTS, "").await?;
    rig.runs("put", entry("colour", "green")).await?;
    ensure!(rig.chain().await?.events.starts_with(&foreign.events), "events with unknown fields came back changed");
    rig.events().await?;
    if rig.level < Level::L3 {
        return Ok(());
    }

    is_sound(&rig, "a session with unknown fields").await?;
    let bundle = text(&rig.act(Act::Export { session: rig.session.clone() }).await?)?;
    let exported: Value = serde_json::from_str(&bundle).unwrap_or_default();
    let has_both = |event: &&Value| event["x_outer"] == outer && event["payload"]["x_inner"] == inner;
    let kept = list(&exported["events"]).iter().filter(has_both).count();
    ensure!(kept == events.len(), "{kept} of {} events have their unknown fields in a bundle", events.len());
    let verifies = rig.act(Act::VerifyBundle { bundle: bundle.clone() }).await?;
    ensure!(verifies == true, "a bundle with unknown fields does not verify");
    for field in ["a newer writer", "kept in the payload"] {
        let verifies = rig.act(Act::VerifyBundle { bundle: bundle.replacen(field, "edited", 1) }).await?;
        ensure!(verifies == false, "a bundle verifies with an unknown field edited");
        rig.import(Events(events.clone()), |events| replace(events, field, "edited")).await?;
        fails(&rig, "chain", "a copy with an unknown field edited").await?;
    }
    Ok(())
}
