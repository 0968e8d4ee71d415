//! The real target, with one fault planted in it.

use std::sync::Mutex;

use belay::conformance::{Act, OnStore, Setup, Target};
use belay::{Error, MemoryStore, Request, Transport as _, Value, async_trait, json};
use futures_util::future::BoxFuture;
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// Reads the first text, in contracts and policies, as the second.
    Misreads(&'static str, &'static str),
    Boots(fn(&mut Setup)),
    Mishears(fn(&mut Act)),
    Answers(fn(&Act, &mut Value)),
    /// Keeps no event of this type, in a chain that holds.
    Drops(&'static str),
    /// Writes events of this type, or with `*` of any, otherwise, in a chain that holds.
    Writes(&'static str, fn(&mut Value)),
    /// Makes a call of its own before an act, if this gives a tool and arguments.
    Calls(fn(&Act, &Setup) -> Option<(&'static str, Value)>),
    Acts(for<'a> fn(&'a OnStore, Act) -> BoxFuture<'a, Result<Value, Error>>),
}

struct Faulty {
    real: OnStore,
    fault: Fault,
    setup: Mutex<Option<Setup>>,
}

pub(super) fn with(fault: Fault) -> impl Target {
    Faulty { real: OnStore::new(MemoryStore::new()), fault, setup: Mutex::default() }
}

#[async_trait]
impl Target for Faulty {
    async fn boot(&self, mut setup: Setup) -> Result<(), Error> {
        match self.fault {
            Fault::Misreads(from, to) => {
                setup.contracts = setup.contracts.replace(from, to);
                setup.policy = setup.policy.replace(from, to);
            }
            Fault::Boots(change) => change(&mut setup),
            _ => {}
        }
        *self.setup.lock().unwrap() = Some(setup.clone());
        self.real.boot(setup).await
    }

    async fn act(&self, mut act: Act) -> Result<Value, Error> {
        match self.fault {
            Fault::Mishears(change) => change(&mut act),
            Fault::Acts(instead) => return instead(&self.real, act).await,
            Fault::Calls(choose) => {
                let setup = self.setup.lock().unwrap().clone().unwrap();
                if let Some((tool, args)) = choose(&act, &setup) {
                    let _ = setup.world.call(&Request::new(tool, args)).await;
                }
            }
            _ => {}
        }
        let mut answer = self.real.act(act.clone()).await?;
        match (self.fault, &act) {
            (Fault::Answers(change), _) => change(&act, &mut answer),
            (Fault::Drops(name), Act::Events { .. }) => answer = rewritten(&answer, |event| event["type"] != name),
            (Fault::Writes(name, change), Act::Events { .. }) => {
                answer = rewritten(&answer, |event| {
                    if name == "*" || event["type"] == name {
                        change(event);
                    }
                    true
                });
            }
            _ => {}
        }
        Ok(answer)
    }
}

fn rewritten(chain: &Value, keep: impl Fn(&mut Value) -> bool) -> Value {
    let (mut events, mut head) = (Vec::new(), "0".repeat(64));
    for text in chain["events"].as_array().unwrap() {
        let mut event: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
        if keep(&mut event) {
            event["prev_hash"] = json!(head);
            head = Sha256::digest(format!("{event}{head}")).iter().map(|byte| format!("{byte:02x}")).collect();
            events.push(event.to_string());
        }
    }
    json!({ "events": events, "head": head })
}
