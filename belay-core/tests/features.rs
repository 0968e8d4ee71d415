//! A build that lacks a feature refuses what needs it, and names the feature. `scripts/check-features` runs these tests
//! with no features, and the usual run has all of them.

#![allow(clippy::panic, clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::store::{Append, Page, Record, Write};
use belay_core::{
    Action, Call, Catalog, ContractSet, Digest, Error, Input, Journal, Limits, Machine, Outcome, Policy, Principal,
    Rewind, Rules, SealingKey, Timestamp, ToolInfo,
};
use serde_json::{Value, json};

const PASSWORD: &str = "correct-horse-battery";

/// Requires success if the feature is on, and otherwise an error that names it.
macro_rules! assert_needs {
    ($feature:literal, $result:expr) => {
        match $result {
            Ok(_) => assert_eq!(Some($feature), cfg!(feature = $feature).then_some($feature), "it was accepted"),
            Err(error) => {
                let error = error.to_string();
                let is_named = error.contains(concat!("its feature `", $feature, "`"));
                assert_eq!((is_named, cfg!(feature = $feature)), (true, false), "{error}");
            }
        }
    };
}

/// Returns a contract for `set` with these members besides. Its undo needs all its arguments.
fn contract(members: Value) -> Result<ContractSet, Error> {
    let mut contract = json!({
        "belay_contract": "0.2",
        "tool": "set",
        "reversibility": "reversible",
        "effects": [{ "type": "update", "resource": "account", "count": 1 }],
        "undo": { "tool": "unset", "args": { "of": "$args" } },
    });
    contract.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    ContractSet::from_yaml(&contract.to_string())
}

fn rules(contracts: ContractSet) -> Rules {
    Rules::new(contracts, Policy::default(), Limits::default(), 1).unwrap()
}

fn key() -> SealingKey {
    SealingKey::from_bytes([7; 32])
}

/// One session, with all that it has stored and sent.
struct Host {
    journal: Journal,
    chain: Page,
    records: BTreeMap<String, Record>,
    blobs: BTreeMap<Digest, Vec<u8>>,
    stored: Vec<u8>,
    sent: Vec<String>,
}

impl Host {
    fn new() -> Self {
        Self {
            journal: Journal::new([1; 32]),
            chain: Page::default(),
            records: BTreeMap::new(),
            blobs: BTreeMap::new(),
            stored: Vec::new(),
            sent: Vec::new(),
        }
    }

    /// Starts the session, and calls `set`.
    fn call(&mut self, rules: &Rules, args: Value) -> Result<(), String> {
        let owner = self.run(Machine::start(rules.clone(), Principal::new("bot").unwrap())).unwrap();
        let catalog = Catalog::new(["set", "unset"].map(ToolInfo::new)).unwrap();
        match self.run(Machine::govern(Arc::new(owner), Arc::new(catalog), Call::new("set", args))) {
            Ok(Outcome::Done(_)) => Ok(()),
            Ok(other) => Err(other.to_string()),
            Err(error) => Err(error.to_string()),
        }
    }

    fn run<T>(&mut self, mut machine: Machine<T>) -> Result<T, Error> {
        let mut input = Input::Ready;
        loop {
            input = match machine.advance(&mut self.journal, Timestamp::default(), input) {
                Action::Answer(answer) => return answer,
                Action::Turn => Input::Ready,
                Action::Dispatch(request, _) => {
                    self.sent.push(request.tool().into());
                    Input::Reply(Ok(json!({}).into()))
                }
                Action::Record(key) => Input::Record(self.records.get(&key).cloned()),
                Action::Blob(digest) => Input::Blob(self.blobs.get(&digest).cloned()),
                Action::Scan { .. } => Input::Records(Vec::new()),
                Action::Events { after, limit, .. } => {
                    let events = self.chain.events.iter().skip(after as usize).take(limit).cloned().collect();
                    Input::Page(Page { head: self.chain.head, events })
                }
                Action::Commit(commit) => {
                    self.store(&commit);
                    Input::Ready
                }
                _ => panic!("a lone session has no need to read a tool, to wait or to list sessions"),
            }
        }
    }

    fn store(&mut self, commit: &belay_core::store::Commit) {
        if let Some(append) = &commit.append {
            self.stored.extend(&append.lines);
            self.chain.events.extend(Append::split(&append.lines).map(<[u8]>::to_vec));
            self.chain.head = append.head;
        }
        for change in &commit.records {
            match &change.write {
                Write::Put(record) => {
                    self.stored.extend(&record.value);
                    self.records.insert(change.key.clone(), record.clone());
                }
                Write::Delete => drop(self.records.remove(&change.key)),
                Write::Keep => {}
            }
        }
        for blob in &commit.blobs {
            self.stored.extend(blob.bytes());
            self.blobs.insert(blob.digest(), blob.bytes().to_vec());
        }
    }

    fn has_stored(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.stored).contains(text)
    }
}

#[test]
fn every_build_makes_a_call_and_rewinds_it() {
    let rules = rules(contract(json!({})).unwrap());
    let mut host = Host::new();
    host.call(&rules, json!({ "colour": "crimson" })).unwrap();
    drop(host.run(Machine::rewind(rules, &Principal::new("ana").unwrap(), Rewind::all())).unwrap());
    assert_eq!(host.sent, ["set", "unset"]);
    assert!(host.has_stored("crimson"));
}

#[test]
fn every_build_gives_a_file_the_same_hash() {
    let policy = r#"{"caps": [{"match": {"effect": "spend"}, "max_amount": {"value": 19.90, "currency": "EUR"}, "over": "deny"}]}"#;
    assert_eq!(
        Policy::from_yaml(&format!("\u{feff}{policy}")).unwrap().hash(),
        "sha256:ce0f213df613abbfad11bb6a27052bf54776ae52dd1759039285cf909aa3dbf4"
    );
    assert_eq!(
        contract(json!({ "summary": "Größe \"1\"\n" })).unwrap().hash(),
        "sha256:eae71faa85cdca965cd742b8c3487378ff9c93a8ad0fa05ca279be196a7ecb8c"
    );
}

#[test]
fn every_build_refuses_json_that_could_be_misread() {
    assert!(Policy::from_yaml(r#"{"tools": [{"match": "*", "verdict": "deny"}], "tools": []}"#).is_err());
    assert!(Policy::from_yaml(r#"{} {"tools": [{"match": "*", "verdict": "deny"}]}"#).is_err());
}

#[test]
fn yaml_needs_its_feature() {
    assert_needs!("yaml", Policy::from_yaml("tools: [{ match: mail, verdict: deny }]"));
    assert_needs!(
        "yaml",
        ContractSet::from_yaml("belay_contract: '0.2'\ntool: a\nreversibility: irreversible\neffects: []")
    );
}

#[test]
fn a_named_zone_needs_its_feature() {
    assert_needs!("time-zones", Policy::from_yaml(r#"{"timezone": "Europe/Madrid"}"#));
}

#[test]
fn a_contracts_schema_needs_its_feature() {
    assert_needs!("schemas", contract(json!({ "input_schema": { "type": "object" } })));
    assert_needs!("schemas", contract(json!({ "output_schema": { "type": "object" } })));
}

#[test]
fn a_tools_schema_needs_its_feature() {
    let tool = ToolInfo::new("set").input_schema(json!({ "properties": { "word": { "writeOnly": true } } }));
    assert_needs!("schemas", Catalog::new([&tool]));
    assert_needs!("schemas", Host::new().run(Machine::catalog(vec![tool], &Limits::default())));
}

#[test]
fn a_sealing_key_needs_its_feature() {
    let rules = rules(ContractSet::default());
    assert_needs!("sealing", rules.clone().sealing_key(Some(key())));
    assert_needs!("sealing", Host::new().run(Machine::replace_lost_sealing_key(key(), &rules)));
}

#[test]
fn a_call_whose_undo_needs_a_secret_is_sent_only_if_that_can_be_sealed() {
    let keyless = rules(contract(json!({})).unwrap());
    let rules = keyless.clone().sealing_key(Some(key())).unwrap_or(keyless);
    let mut host = Host::new();
    assert_needs!("sealing", host.call(&rules, json!({ "password": PASSWORD })));
    assert_eq!(host.sent.len(), usize::from(cfg!(feature = "sealing")));
    assert!(!host.has_stored(PASSWORD));
}

#[test]
fn every_build_redacts_a_secret_that_nothing_needs() {
    let contracts = contract(json!({ "reversibility": "irreversible", "undo": null })).unwrap();
    let policy = Policy::from_yaml(r#"{"defaults": {"irreversible": "allow"}}"#).unwrap();
    let rules = Rules::new(contracts, policy, Limits::default(), 1).unwrap();
    let mut host = Host::new();
    host.call(&rules, json!({ "user": "marguerite", "password": PASSWORD })).unwrap();
    assert!(host.has_stored("marguerite"));
    assert!(!host.has_stored(PASSWORD));
}
