//! Drives `belay-core` from a plain loop: no async runtime, and a store and a tool of its own.
//!
//! An agent empties a stock count, and a rewind puts it back. Run it with
//! `cargo run --example sans_io`.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::SystemTime;

use belay_core::store::{Append, Commit, Page, Record, StoreError, Write};
use belay_core::{
    Action, Call, CallError, Catalog, ContractSet, Digest, Input, Journal, Limits, Machine, Policy, Principal, Reply,
    Request, Rewind, Rules, ToolInfo,
};
use serde_json::{Value, json};

const CONTRACT: &str = r#"
belay_contract: "0.2"
tool: set_stock
reversibility: reversible
effects: [{ type: update, resource: stock, count: 1 }]
capture: { as: before, tool: stock, args: { item: $args.item } }
undo: { tool: set_stock, args: { item: $args.item, units: $state.before.units } }
"#;

fn main() -> Result<(), Box<dyn Error>> {
    // The core has no randomness of its own. The seed makes its ids unique and unguessable.
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)?;
    let start = json!({ "bolts": 40 });
    let mut host = Host { journal: Journal::new(seed), store: Store::default(), stock: start.clone() };

    let rules = Rules::new(ContractSet::from_yaml(CONTRACT)?, Policy::default(), Limits::default(), getrandom::u64()?)?;
    let catalog = Catalog::new([ToolInfo::new("stock").read_only(true), ToolInfo::new("set_stock")])?;
    let owner = host.run(Machine::start(rules.clone(), Principal::new("stock-bot")?))?;
    println!("at the start:     {}", host.stock);

    let call = Call::new("set_stock", json!({ "item": "bolts", "units": 0 }));
    let outcome = host.run(Machine::govern(Arc::new(owner), Arc::new(catalog), call))?;
    println!("after the call:   {}", host.stock);
    if host.stock != json!({ "bolts": 0 }) {
        return Err(format!("the call did not take effect: {outcome}").into());
    }

    let report = host.run(Machine::rewind(rules, &Principal::new("ana")?, Rewind::all()))?;
    println!("after the rewind: {}", host.stock);
    println!("{}; the ledger has {} commits", report.summary(), host.store.chain.head.count);
    if host.stock == start { Ok(()) } else { Err("the stock is not as it was".into()) }
}

struct Host {
    journal: Journal,
    store: Store,
    stock: Value,
}

impl Host {
    /// The whole driver: do what the machine asks, and tell it what came of that.
    fn run<T>(&mut self, mut machine: Machine<T>) -> Result<T, Box<dyn Error>> {
        let mut input = Input::Ready;
        loop {
            input = match machine.advance(&mut self.journal, SystemTime::now().into(), input) {
                // A machine has work left after its answer only if a tool or the store keeps it
                // waiting, and these never do.
                Action::Answer(answer) => return Ok(answer?),
                // One machine runs at a time, so it always has the turn.
                Action::Turn => Input::Ready,
                Action::Read(request, _) | Action::Dispatch(request, _) => Input::Reply(self.call(&request)),
                Action::Commit(commit) => self.store.commit(&commit).map_or_else(Input::StoreError, |()| Input::Ready),
                Action::Events { after, limit, .. } => Input::Page(self.store.events(after, limit)),
                Action::Record(key) => Input::Record(self.store.records.get(&key).cloned()),
                Action::Blob(digest) => Input::Blob(self.store.blobs.get(&digest).cloned()),
                Action::Sleep(pause) => {
                    std::thread::sleep(pause);
                    Input::Ready
                }
                Action::Await(_) | Action::Scan { .. } | Action::Sessions { .. } | Action::Stop => {
                    return Err("this driver has no slow tools, and lists neither approvals nor sessions".into());
                }
            };
        }
    }

    fn call(&mut self, request: &Request) -> Result<Reply, CallError> {
        let args = request.args();
        let units = args["item"].as_str().and_then(|item| self.stock.get_mut(item));
        let units = units.ok_or_else(|| CallError::rejected("there is no such item"))?;
        if request.tool() == "set_stock" {
            *units = args["units"].clone();
        }
        Ok(json!({ "units": units }).into())
    }
}

/// Holds one session. A real store also makes each commit durable before it answers.
#[derive(Default)]
struct Store {
    chain: Page,
    records: BTreeMap<String, Record>,
    blobs: BTreeMap<Digest, Vec<u8>>,
}

impl Store {
    /// Checks all that the commit expects before it writes any of it.
    fn commit(&mut self, commit: &Commit) -> Result<(), StoreError> {
        let version = |key| self.records.get(key).map_or(0, |record| record.version);
        if commit.append.iter().any(|append| append.expected != self.chain.head)
            || commit.records.iter().any(|change| change.expected != version(&change.key))
        {
            return Err(StoreError::Conflict);
        }
        if let Some(append) = &commit.append {
            self.chain.events.extend(Append::split(&append.lines).map(<[u8]>::to_vec));
            self.chain.head = append.head;
        }
        for change in &commit.records {
            match &change.write {
                Write::Put(record) => drop(self.records.insert(change.key.clone(), record.clone())),
                Write::Delete => drop(self.records.remove(&change.key)),
                Write::Keep => {}
            }
        }
        self.blobs.extend(commit.blobs.iter().map(|blob| (blob.digest(), blob.bytes().to_vec())));
        Ok(())
    }

    fn events(&self, after: u64, limit: usize) -> Page {
        let events = self.chain.events.iter().skip(after as usize).take(limit).cloned().collect();
        Page { head: self.chain.head, events }
    }
}
