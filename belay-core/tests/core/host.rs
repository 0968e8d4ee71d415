//! A session whose tools do nothing, with a clock that the test sets.

use std::collections::BTreeMap;
use std::sync::Arc;

use belay_core::store::{Append, Page, Record, Write};
use belay_core::*;
use serde_json::{Value, json};

const CONTRACTS: &str = r#"
- &undoable
  belay_contract: "0.2"
  tool: delete
  reversibility: reversible
  effects: [{ type: delete, resource: crm.record, count: $args.ids }]
  undo: { tool: restore }
- { <<: *undoable, tool: batch, constraints: { max_batch: 3 } }
- { <<: *undoable, tool: soft, reversibility: conditional, conditions: [$args.soft] }
- { <<: *undoable, tool: vague, effects: [] }
- { <<: *undoable, tool: uncounted, effects: [{ type: update, resource: crm.record }] }
- <<: *undoable
  tool: pay
  effects: [{ type: spend, resource: card, amount: { value: $args.sum, currency: $args.in } }]
- <<: *undoable
  tool: cascade
  effects: [{ type: delete, resource: crm.record, count: 2 }, { type: delete, resource: crm.note, count: ~30 }]
- <<: *undoable
  tool: purge
  capture: { as: old, tool: list }
  effects: [{ type: delete, resource: crm.record, count: $state.old.rows }]
- { <<: *undoable, tool: post, effects: [{ type: send, resource: chat, recipients: $args.to }] }
- { belay_contract: "0.2", tool: burn, reversibility: irreversible, effects: [{ type: execute, resource: job, count: 1 }] }
- { belay_contract: "0.2", tool: list, reversibility: irreversible, effects: [{ type: read, resource: crm.record }] }
"#;

pub(crate) struct Host {
    pub(crate) now: Timestamp,
    pub(crate) ledger: Page,
    records: BTreeMap<String, Record>,
    blobs: BTreeMap<Digest, Vec<u8>>,
    journal: Journal,
    catalog: Arc<Catalog>,
    owner: Option<Arc<Owner>>,
    rules: Rules,
}

impl Host {
    pub(crate) fn new(policy: &str) -> Self {
        Self::seeded(policy, 1)
    }

    pub(crate) fn seeded(policy: &str, seed: u8) -> Self {
        Self::with(policy, seed, Limits::default())
    }

    pub(crate) fn with(policy: &str, seed: u8, limits: Limits) -> Self {
        let contracts = ContractSet::from_yaml(CONTRACTS).unwrap();
        let catalog = Catalog::new(contracts.tools().chain(["restore", "raw"]).map(ToolInfo::new)).unwrap().into();
        let rules = Rules::new(contracts, Policy::from_yaml(policy).unwrap(), limits, 1).unwrap();
        let rules = rules.unsafe_passthrough(["raw".into()]);
        let (now, ledger, records, blobs) = Default::default();
        let mut host =
            Self { now, ledger, records, blobs, journal: Journal::new([seed; 32]), catalog, owner: None, rules };
        host.owner = Some(host.run(Machine::start(host.rules.clone(), Principal::new("bot").unwrap())).unwrap().into());
        host
    }

    /// Returns policy's answer, whether it comes with a plan or as an early refusal.
    pub(crate) fn judge(&mut self, tool: &str, args: Value) -> Explanation {
        match self.run(Machine::plan(self.owner.clone().unwrap(), self.catalog.clone(), Call::new(tool, args.clone())))
        {
            Ok(plan) => plan.explanation,
            Err(error) => match self.govern(tool, args) {
                Outcome::Refused(Problem { explanation: Some(explanation), .. }) => *explanation,
                other => panic!("{error}, then {other}"),
            },
        }
    }

    /// Returns the verdict and the rules that fired, such as `pause caps[0]`.
    pub(crate) fn verdict(&mut self, tool: &str, args: Value) -> String {
        let Explanation { verdict, dimensions, .. } = self.judge(tool, args);
        dimensions.iter().fold(verdict.to_string(), |text, dimension| format!("{text} {}", dimension.rule))
    }

    pub(crate) fn govern(&mut self, tool: &str, args: Value) -> Outcome {
        self.run(Machine::govern(self.owner.clone().unwrap(), self.catalog.clone(), Call::new(tool, args))).unwrap()
    }

    #[track_caller]
    pub(crate) fn done(&mut self, tool: &str, args: Value) {
        let outcome = self.govern(tool, args);
        assert!(matches!(outcome, Outcome::Done(_)), "{outcome}");
    }

    pub(crate) fn rewind(&mut self) -> Report {
        self.run(Machine::rewind(self.rules.clone(), &Principal::new("ana").unwrap(), Rewind::all())).unwrap()
    }

    fn run<T>(&mut self, mut machine: Machine<T>) -> Result<T, Error> {
        let mut input = Input::Ready;
        loop {
            input = match machine.advance(&mut self.journal, self.now, input) {
                Action::Answer(answer) => return answer,
                Action::Turn => Input::Ready,
                Action::Read(request, ..) if request.args()["echo"] == true => {
                    Input::Reply(Ok(request.args().clone().into()))
                }
                Action::Read(..) => Input::Reply(Ok(json!({ "rows": [1, 2, 3, 4] }).into())),
                Action::Dispatch(request, _) if request.args()["fail"] == true => {
                    Input::Reply(Err(CallError::rejected("no")))
                }
                Action::Dispatch(request, _) if request.args()["lose"] == true => {
                    Input::Reply(Err(CallError::lost("cut off")))
                }
                Action::Dispatch(..) => Input::Reply(Ok(json!({}).into())),
                Action::Record(key) => Input::Record(self.records.get(&key).cloned()),
                Action::Blob(digest) => Input::Blob(self.blobs.get(&digest).cloned()),
                Action::Events { after, limit, .. } => {
                    let events = self.ledger.events.iter().skip(after as usize).take(limit).cloned().collect();
                    Input::Page(Page { head: self.ledger.head, events })
                }
                Action::Commit(commit) => {
                    self.store(&commit);
                    Input::Ready
                }
                _ => panic!("a lone session has no need to wait or to scan"),
            }
        }
    }

    fn store(&mut self, commit: &store::Commit) {
        if let Some(append) = &commit.append {
            assert_eq!(append.expected, self.ledger.head);
            self.ledger.events.extend(Append::split(&append.lines).map(<[u8]>::to_vec));
            self.ledger.head = append.head;
        }
        for change in &commit.records {
            match &change.write {
                Write::Put(record) => drop(self.records.insert(change.key.clone(), record.clone())),
                Write::Delete => drop(self.records.remove(&change.key)),
                Write::Keep => {}
            }
        }
        self.blobs.extend(commit.blobs.iter().map(|blob| (blob.digest(), blob.bytes().to_vec())));
    }
}
