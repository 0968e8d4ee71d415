//! Ways in for `benches/parts.rs`, to the parts that the public API cannot run alone. It is no part of the API.

use crate::base::exact::Json;
use crate::base::id::{Entropy, SessionId};
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::contract::ContractSet;
use crate::lang::expr::{Context, Edition, Expr, Grammar, Root, Scope};
use crate::ledger::{Link, LinkWriter};
use crate::model::store::Head;
use crate::model::verdict::Verdict;
use crate::policy::{Budget, CallKind, Case, Policy, Usage};

/// Compiles a condition on `$args`, and returns what tests it.
pub fn condition(text: &str) -> Option<impl Fn(&Json) -> Option<bool> + use<>> {
    let limits = Limits::default();
    let grammar =
        Grammar { edition: Edition::V2, limits: &limits, roots: &[Root::Args], captures: None, in_each: false };
    let expr = Expr::compile(text, grammar).ok()?;
    Some(move |args: &Json| expr.test(&Scope::new(args, &Json::Null, Context::default(), &limits)).ok())
}

/// Returns what measures the effects of a session's first mutation, and judges it.
pub fn judge(policy: Policy, contracts: &ContractSet, tool: &str) -> Option<impl Fn(&Json) -> Verdict + use<>> {
    let (contract, limits, usage) = (contracts.get(tool)?.clone(), Limits::default(), Usage::default());
    Some(move |args: &Json| {
        let scope = Scope::new(args, &Json::Null, Context::default(), &limits);
        let (effects, unknown) = contract.estimate_effects(&scope, true);
        let case = Case {
            contract: &contract,
            kind: CallKind::Mutation,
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

/// Reads stored lines, and returns what serialises and chains their events anew. That gives how many bytes it wrote.
pub fn chain(lines: &[Vec<u8>]) -> Option<impl FnMut() -> usize + use<>> {
    let mut commits: Vec<Vec<_>> = Vec::new();
    for line in lines {
        let link = Link::parse(line).ok()?;
        commits.push(link.events.iter().map(|event| event.entry().ok()?).collect::<Option<_>>()?);
    }
    let mut entropy = Entropy::new([0; 32]);
    let session = SessionId::generate(&mut entropy);
    Some(move || {
        let writer = LinkWriter {
            session: &session,
            head: Head::default(),
            at: Timestamp::default(),
            passthrough: None,
            is_first: false,
        };
        commits.iter().map(|entries| writer.write(entries, &mut entropy).lines.len()).sum()
    })
}
