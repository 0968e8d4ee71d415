//! Ways in for `benches/parts.rs`, to the parts that the public API cannot run alone. It is no part of the API.

use serde_json::Value;

use crate::base::id::{Entropy, SessionId};
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::contract::ContractSet;
use crate::lang::expr::{Context, Edition, Expr, Grammar, Root, Scope};
use crate::ledger::{Envelope, Writer};
use crate::model::store::{Append, Head};
use crate::model::verdict::Verdict;
use crate::policy::{Budget, Case, Kind, Policy, Usage};

/// Compiles a condition on `$args`, and returns what tests it.
pub fn condition(text: &str) -> Option<impl Fn(&Value) -> Option<bool> + use<>> {
    let limits = Limits::default();
    let grammar =
        Grammar { edition: Edition::V2, limits: &limits, roots: &[Root::Args], captures: None, in_each: false };
    let expr = Expr::compile(text, grammar).ok()?;
    Some(move |args: &Value| expr.test(&Scope::new(args, &Value::Null, Context::default(), &limits)).ok())
}

/// Returns what measures the effects of a session's first mutation, and judges it.
pub fn judge(policy: Policy, contracts: &ContractSet, tool: &str) -> Option<impl Fn(&Value) -> Verdict + use<>> {
    let (contract, limits, usage) = (contracts.get(tool)?.clone(), Limits::default(), Usage::default());
    Some(move |args: &Value| {
        let scope = Scope::new(args, &Value::Null, Context::default(), &limits);
        let (effects, unknown) = contract.estimate_effects(&scope, true);
        let case = Case {
            contract: &contract,
            kind: Kind::Mutation,
            effects: &effects,
            unknown: &unknown,
            not_undoable: None,
            scope: &scope,
            usage: &usage,
            tallies: &[],
            budget: Budget::EMPTY,
        };
        policy.judge(&case).verdict()
    })
}

/// Reads stored events, and returns what serialises and chains them anew.
pub fn chain(events: &[Vec<u8>]) -> Option<impl FnMut() -> Append + use<>> {
    let entries: Vec<_> =
        events.iter().map(|event| Envelope::parse(event).ok()?.entry().ok()?).collect::<Option<_>>()?;
    let first = Envelope::parse(events.first()?).ok()?;
    let (set_hash, at) = (first.set_hash?.to_owned(), Timestamp::parse(first.at)?);
    let (session, mut entropy): (SessionId, _) = (first.session_id.parse().ok()?, Entropy::new([0; 32]));
    Some(move || {
        let writer = Writer { session: &session, set_hash: &set_hash, head: Head::default(), at, passthrough: None };
        writer.write(&entries, &mut entropy)
    })
}
