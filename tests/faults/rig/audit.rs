//! Compares the world, the stored events and the answers that were given. It shares no logic with Belay.
//!
//! No test asks for an item again once it may have been rewound, so each is added at most once.

use std::collections::BTreeMap;

use belay::Value;
use belay_fixtures::commits::expanded;

use super::{Ledger, Site};
use crate::world::Effect;

#[derive(Clone)]
pub(crate) struct Evidence {
    pub(crate) world: BTreeMap<String, Vec<Effect>>,
    /// By session and number.
    pub(crate) steps: BTreeMap<(String, u64), Step>,
    pub(crate) told: Vec<Value>,
}

/// One step's events.
#[derive(Clone, Debug, Default)]
pub(crate) struct Step(pub(crate) Vec<Value>);

impl Step {
    pub(crate) fn payloads<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(move |event| event["type"] == kind).map(|event| &event["payload"])
    }

    pub(crate) fn has(&self, kind: &str) -> bool {
        self.payloads(kind).next().is_some()
    }

    pub(crate) fn tool(&self) -> Option<&str> {
        self.payloads("plan_created").next()?["tool"].as_str()
    }

    pub(crate) fn item(&self) -> Option<&str> {
        self.payloads("plan_created").next()?["args"]["item"].as_str()
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.has("step_committed") || self.has("step_failed")
    }
}

impl Evidence {
    pub(crate) fn gather(site: &Site) -> Self {
        let mut steps = BTreeMap::<_, Step>::new();
        site.runtime.block_on(async {
            let ledger = Ledger::open(&site.ledger).await.unwrap();
            let store = ledger.store();
            for session in store.sessions(None, 1_000_000).await.unwrap() {
                let events = expanded(&*store, &session.id).await;
                for event in events.iter().map(|line| serde_json::from_slice::<Value>(line).unwrap()) {
                    if let Some(step) = event["step_seq"].as_u64() {
                        steps.entry((session.id.to_string(), step)).or_default().0.push(event);
                    }
                }
            }
            ledger.close().await.unwrap();
        });
        Self { world: site.world.all(), steps, told: site.told.lock().unwrap().clone() }
    }

    pub(crate) fn intents(&self) -> impl Iterator<Item = &Step> {
        self.steps.values().filter(|step| step.has("step_journaled"))
    }

    pub(crate) fn effects(&self, item: &str) -> &[Effect] {
        self.world.get(item).map_or(&[], Vec::as_slice)
    }

    /// Lists every broken promise.
    pub(crate) fn lies(&self) -> Vec<String> {
        let mut intents: BTreeMap<&str, Vec<&Step>> = self.world.keys().map(|item| (&**item, Vec::new())).collect();
        self.intents().for_each(|step| intents.entry(step.item().unwrap()).or_default().push(step));
        let of_items = intents.iter().filter_map(|(item, steps)| {
            let effects = self.effects(item);
            Some(format!("{}: {item} has {effects:?} and {steps:?}", lie_about_item(effects, steps)?))
        });
        let of_answers = self.told.iter().filter(|answer| !self.bears_out(answer));
        of_items.chain(of_answers.map(|answer| format!("an answer that the ledger has lost: {answer}"))).collect()
    }

    fn bears_out(&self, answer: &Value) -> bool {
        let step = |number: &Value| self.steps.get(&(answer["session"].as_str()?.to_owned(), number.as_u64()?));
        let has = |number, kind| step(number).is_some_and(|step| step.has(kind));
        let (number, item) = (&answer["step"], answer["item"].as_str());
        match answer["status"].as_str().unwrap() {
            "done" if answer["replayed"] == true => {
                has(number, "step_replayed") && !self.effects(item.unwrap()).is_empty()
            }
            "done" => has(number, "step_committed") && step(number).and_then(Step::item) == item,
            "refused" | "failed" => has(number, "step_failed"),
            "pending_approval" => has(number, "approval_requested"),
            "unknown" => has(number, "step_journaled"),
            "rewound" => answer["steps"].as_array().unwrap().iter().all(|number| has(number, "step_compensated")),
            _ => true,
        }
    }
}

fn lie_about_item(effects: &[Effect], intents: &[&Step]) -> Option<&'static str> {
    let removed = effects.iter().filter(|effect| **effect == Effect::Removed).count();
    let added = effects.len() - removed;
    let count = |kind| intents.iter().filter(|step| step.has(kind)).count();
    let in_flight = intents.iter().any(|step| !step.is_settled() && !step.has("step_indeterminate"));
    let lies = [
        (added > 0 && intents.is_empty(), "an effect without an intent"),
        (added > 1, "an effect twice"),
        (removed > 1, "an undo twice"),
        (in_flight, "an intent that is neither settled nor indeterminate"),
        (added > 0 && count("step_failed") == intents.len(), "a failed step that took effect"),
        (count("step_committed") > added, "a committed step that took no effect"),
        (removed > count("compensation_started"), "an undo without an intent"),
        (count("step_compensated") > removed, "a compensated step that was not undone"),
    ];
    lies.into_iter().find_map(|(found, lie)| found.then_some(lie))
}
