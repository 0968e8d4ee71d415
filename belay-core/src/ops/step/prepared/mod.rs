//! One tool with one set of arguments: its captures, and the plan that follows from them.

mod observe;
mod record;

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::paths::{self, PathQuestion, Paths};
use crate::base::digest::Digest;
use crate::base::effect::Effect;
use crate::base::error::{Code, Error};
use crate::base::exact::{Json, Object};
use crate::base::limits::Limits;
use crate::contract::ContractSet;
use crate::contract::{Capture, Contract, ToolCall};
use crate::exec;
use crate::exec::capture_set::CaptureSet;
use crate::lang::expr::Scope;
use crate::lang::schema::Schema;
use crate::ledger::event::StateCaptured;
use crate::ledger::{Payload, Stored};
use crate::machine::{Carrying, Cx, Draft, PollResult, ReadReply};
use crate::model::call_error::Reason;
use crate::model::outcome::Problem;
use crate::model::tool::Request;
use crate::policy::{Budget, CallKind, Case, Judgement};
use crate::records::account::Account;
use crate::records::call_digest::CanonicalArgs;
use crate::records::overlap::Versions;
use crate::session::open::OpenStep;
use crate::session::rules::{Catalog, Rules};
use crate::session::secret::{Redactor, ValueRole};

#[derive(Debug)]
pub(crate) struct PreparedCall {
    pub(crate) contract: Arc<Contract>,
    pub(super) kind: CallKind,
    pub(crate) args: Arc<Json>,
    /// The real arguments, which reach the ledger only through the redactor.
    payload: Payload,
    canonical: CanonicalArgs,
    pub(crate) redactor: Redactor,
    /// The redactor has its keys.
    is_unlocked: bool,
    /// Why the arguments do not fit the schema.
    pub(super) invalid: Option<String>,
    /// `$state`: the snapshots so far, by name.
    pub(super) state: Json,
    /// One for each capture that has been made so far, in the contract's order.
    taken: Vec<TakenSnapshot>,
    /// The read that is out.
    read: Option<Carrying<ReadReply, Question>>,
    /// Why a capture got no answer.
    unanswered: Option<Reason>,
    /// What the SQL dry run counted, or why it could not. `None` until it is made, and if the contract has none.
    rows: Option<Result<u64, String>>,
    paths: Paths,
    /// The digest of where the tool's calls go.
    address: Option<Digest>,
    /// What an upstream said of the tool when the call was judged.
    pinned: Option<Arc<serde_json::Value>>,
    pub(super) versions: Versions,
    /// The set with the functions that the contract calls, if it has code.
    code: Option<ContractSet>,
}

#[derive(Debug)]
struct TakenSnapshot {
    /// The capture's call, if its arguments could be built.
    call: Option<ToolCall>,
    /// What the ledger is to keep of the snapshot, or why there is none.
    payload: Result<Payload, String>,
}

/// What a read that is made before the call is for.
#[derive(Debug)]
enum Question {
    Paths(Box<PathQuestion>),
    Capture(ToolCall),
    Rows(Box<Request>),
}

/// A plan, before it has an id.
#[derive(Clone, Debug)]
pub(crate) struct Judged {
    effects: Vec<Effect>,
    /// What could not be worked out about the effects.
    unknown: Vec<String>,
    pub(super) not_undoable: Option<String>,
    pub(crate) judgement: Judgement,
    pub(super) account: Account,
}

impl PreparedCall {
    pub(super) fn new(
        contract: Arc<Contract>,
        kind: CallKind,
        args: Json,
        payload: Payload,
        rules: &Rules,
        catalog: &Catalog,
    ) -> Self {
        let offered = catalog.serving(&contract);
        let own_schema = || offered?.input_schema.as_ref().map(Result::as_ref);
        // A read that a server would refuse does no harm, and the server knows best what it takes.
        // But in arguments that do not fit, a secret may be where nothing hides it.
        let may_have_secret =
            !contract.redact.is_empty() || own_schema().is_some_and(|it| it.is_ok_and(Schema::marks_any_secret));
        let is_servers = offered.is_some_and(|offered| offered.pinned.is_some());
        let is_left_to_server = kind == CallKind::Read && is_servers && !may_have_secret;
        let checked = contract.input_schema.as_ref().map(Ok).or_else(|| own_schema().filter(|_| !is_left_to_server));
        let invalid = checked.and_then(|schema| match schema {
            Ok(schema) => schema
                .check(&args)
                .err()
                .map(|issues| format!("the arguments do not fit `{}`: {issues}; correct them", contract.tool)),
            Err(diagnostic) => Some(format!(
                "`{}` needs an `input_schema` in its contract, because of its own: {diagnostic}",
                contract.tool
            )),
        });
        let mut redactor = Redactor::new(contract.clone(), own_schema().and_then(Result::ok));
        redactor.learn(ValueRole::Args, &args);
        Self {
            address: offered.and_then(|offered| offered.address),
            pinned: offered.and_then(|offered| offered.pinned.clone()),
            // The functions of a tool whose contract has changed may take other inputs.
            code: (contract.has_code && rules.check_code(&contract).is_ok()).then(|| rules.host_contracts.clone()),
            contract,
            kind,
            canonical: CanonicalArgs::of(&args),
            args: args.into(),
            payload,
            redactor,
            is_unlocked: false,
            invalid,
            state: Object::new().into(),
            taken: Vec::new(),
            read: None,
            unanswered: None,
            rows: None,
            paths: Paths::Unresolved,
            versions: Versions::default(),
        }
    }

    /// Rebuilds a step that has its intent, and the captures that it repeats.
    pub(super) fn rebuild(
        cx: &Cx<'_>,
        open: &OpenStep,
        contract: Arc<Contract>,
        rules: &Rules,
    ) -> PollResult<(Self, CaptureSet)> {
        let before = |name: &str| open.before.iter().find(|captured| *captured.name == *name);
        let snapshots: Vec<_> = contract
            .captures
            .iter()
            .map(|capture| before(&capture.name).map_or(Err("it was not recorded".into()), StateCaptured::stored))
            .collect();
        ready!(cx.fetch(snapshots.iter().flatten().chain([&open.args, &open.captures])))?;
        let kind = if open.passthrough { CallKind::Passthrough } else { CallKind::Mutation };
        let mut prepared = ready!(Self::of_stored_args(cx, &open.args, contract.clone(), kind, rules))?;
        for (capture, stored) in contract.captures.iter().zip(snapshots) {
            let payload = match stored {
                Ok(stored) => {
                    let (snapshot, payload) = ready!(reveal_with_payload(cx, &stored, rules))?;
                    prepared.redactor.learn(ValueRole::Snapshot(&capture.name), &snapshot);
                    prepared.state[&*capture.name] = snapshot;
                    Ok(payload)
                }
                Err(why) => Err(why),
            };
            prepared.taken.push(TakenSnapshot { call: None, payload });
        }
        let mut capture_set = CaptureSet::read_back(contract, ready!(cx.reveal(&open.captures, rules))?);
        capture_set.compare_with(&[&prepared.state]);
        Poll::Ready(Ok((prepared, capture_set)))
    }

    /// Rebuilds a call that has passed the gate, without its snapshots.
    pub(super) fn of_stored_args(
        cx: &Cx<'_>,
        stored: &Stored,
        contract: Arc<Contract>,
        kind: CallKind,
        rules: &Rules,
    ) -> PollResult<Self> {
        let mut redactor = ready!(Redactor::rebuild(cx, &contract, rules))?;
        // Only the view still shows what the tool's own schema marked as secret.
        ready!(redactor.learn_hidden(cx, stored, rules))?;
        let (args, payload) = ready!(reveal_with_payload(cx, stored, rules))?;
        let mut prepared = Self {
            invalid: None,
            paths: Paths::AsSpelled,
            ..Self::new(contract, kind, args, payload, rules, &Catalog::default())
        };
        prepared.set_redactor(redactor);
        Poll::Ready(Ok(prepared))
    }

    /// Gets ready to redact. Nothing of the call may be recorded before this.
    pub(super) fn start_redacting(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<()> {
        if !self.is_unlocked {
            let mut redactor = self.redactor.clone();
            ready!(redactor.unlock(cx, &self.contract, rules))?;
            redactor.set_earlier_secrets(cx.local.secrets.detector());
            self.set_redactor(redactor);
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn set_redactor(&mut self, redactor: Redactor) {
        self.redactor = redactor;
        self.is_unlocked = true;
        self.redactor.learn(ValueRole::Args, &self.args);
        self.invalid = self.invalid.take().map(|why| self.redactor.text(why));
    }

    pub(super) fn store_args(&self, draft: &mut Draft) -> Stored {
        draft.store(&self.redactor.redact(ValueRole::Args, &self.payload))
    }

    /// Returns a digest of "`who` calls `tool` with these arguments".
    pub(super) fn digest(&self, who: &str, tool: &str) -> Digest {
        self.redactor.call_digest(self.canonical.call_digest(who, tool))
    }

    /// Returns a digest of `who` calling this very version of the tool.
    pub(super) fn call_digest(&self, who: &str) -> Digest {
        self.redactor.call_digest(self.plain_call_digest(who))
    }

    /// Returns that digest without a key. Belay 0.1 keyed it only under `redact` paths, and its records have it so.
    pub(super) fn plain_call_digest(&self, who: &str) -> Digest {
        match self.contract.version {
            Some(_) => self.canonical.call_digest(who, &self.contract.key()),
            None => self.canonical.call_digest(who, &self.contract.tool),
        }
    }

    pub(super) fn order_of_args(&self) -> &[usize] {
        self.args.as_object().map_or(&[], Object::order)
    }

    /// Puts the arguments in the order that an approver saw them in. A model that repeats a call often changes it.
    pub(super) fn reorder_args(&mut self, order: &[usize]) {
        if let Some(members) = self.args.as_object().filter(|members| members.order() != order) {
            self.args = Arc::new(members.in_order(order).into());
            self.payload = Payload::from_json(self.args.to_vec());
        }
    }

    /// Returns the text of the arguments, if that says more than their canonical form and the order of their names do.
    fn spelling_of_args(&self) -> Option<Vec<u8>> {
        let sorted = self.args.as_object().map_or_else(|| Json::clone(&self.args), |args| args.in_order(&[]).into());
        (!sorted.is_plain()).then(|| sorted.to_vec())
    }

    /// Says whether what is known of the tool is an upstream's word, and not the host's.
    pub(super) fn is_described_by_upstream(&self) -> bool {
        self.pinned.is_some()
    }

    /// Redacts a value that was built from the call, such as its undo. `build` makes the same value again from a scope
    /// in which every secret is redacted, and that is the form which the ledger shows.
    pub(super) fn redact_derived(
        &self,
        real: Payload,
        scope: &Scope<'_>,
        limits: &Limits,
        build: impl FnOnce(&Scope<'_>) -> Option<Payload>,
    ) -> Payload {
        self.redactor.redact_derived(real, || {
            let args = self.redactor.view(ValueRole::Args, (*self.args).clone());
            let state = self.redactor.view_state(&self.state);
            let result = scope.result.map(|result| self.redactor.view(ValueRole::Result, result.clone()));
            let mut views = Scope::new(&args, &state, scope.context, limits);
            views.result = result.as_ref();
            views.redacted = true;
            views.functions = scope.functions;
            build(&views)
        })
    }

    /// Returns the captures to repeat, and their form for the ledger.
    pub(super) fn capture_set(
        &self,
        scope: &Scope<'_>,
        limits: &Limits,
    ) -> Result<(CaptureSet, Option<Payload>), String> {
        let capture_set =
            CaptureSet::new(self.contract.clone(), |(at, _)| Some((at, self.taken.get(at)?.call.clone()?)));
        let build_redacted = |views: &Scope<'_>| {
            let fill = |(at, capture): (usize, &Capture)| {
                Some((at, ToolCall::fill(&capture.tool, &capture.args, views).ok()?))
            };
            CaptureSet::new(self.contract.clone(), fill).payload(limits).ok()?
        };
        let stored = capture_set.payload(limits)?.map(|real| self.redact_derived(real, scope, limits, build_redacted));
        Ok((capture_set, stored))
    }

    pub(super) fn scope<'a>(&'a self, cx: &Cx<'a>, step: u64, limits: &Limits) -> Scope<'a> {
        let mut scope = Scope::new(&self.args, &self.state, exec::context(cx, step), limits);
        scope.rows = self.rows.as_ref();
        scope.functions = self.code.as_ref().map(ContractSet::functions);
        scope
    }

    pub(super) fn request(&self) -> Request {
        Request {
            version: self.contract.version.clone(),
            pinned: self.pinned.clone(),
            ..Request::exact(self.contract.tool.clone(), self.args.clone())
        }
    }

    pub(super) fn timeout(&self, limits: &Limits) -> Duration {
        self.contract.timeout.unwrap_or(limits.deadline)
    }

    /// Refuses what can be refused without touching any tool.
    pub(super) fn check_args_and_early_denial(&self, cx: &Cx<'_>, rules: &Rules) -> Result<(), Problem> {
        if let Some(message) = &self.invalid {
            // An issue's path may hold a key that is a secret.
            let schema = self.contract.input_schema.as_ref().filter(|_| !self.redactor.has_secrets());
            let issues = schema.map(|schema| schema.issues(&self.args)).unwrap_or_default();
            return Err(Problem { issues, ..Problem::new(Code::InputValidationFailed, message) });
        }
        // A rule on a path has to wait until it is known where the path leads.
        let is_settled = matches!(self.paths, Paths::Resolved(_) | Paths::AsSpelled);
        if !is_settled && paths::are_judged(&self.contract, &rules.policy) {
            return Ok(());
        }
        let (as_sent, as_resolved) = self.policy_scopes(cx, &rules.limits);
        let deny = |scope| rules.policy.deny_early(&self.contract, scope);
        match deny(&as_sent).or_else(|| deny(as_resolved.as_ref()?)) {
            Some(judgement) => Err(denial(&judgement)),
            None => Ok(()),
        }
    }

    /// Returns what policy sees: the call as it was sent, and the call with real paths if a rule reads one. `glob` and
    /// `within` judge the real path in both. A rule that compares a path as text has to pass in both.
    fn policy_scopes<'a>(&'a self, cx: &Cx<'a>, limits: &Limits) -> (Scope<'a>, Option<Scope<'a>>) {
        let mut as_sent = self.scope(cx, cx.state.next_step(), limits);
        let Some(resolved) = self.paths.resolved() else { return (as_sent, None) };
        as_sent.real_paths = &resolved.real_paths;
        let as_resolved = resolved.args.as_ref().map(|args| {
            let mut scope = as_sent.clone();
            scope.args = args;
            scope
        });
        (as_sent, as_resolved)
    }

    /// Says why the earlier state is unknown, if it is. No undo can be trusted then.
    pub(super) fn require_snapshots(&self) -> Result<(), String> {
        for (capture, taken) in self.contract.captures.iter().zip(&self.taken) {
            if capture.is_watched()
                && let Err(why) = &taken.payload
            {
                return Err(format!("there is no `{}` snapshot: {why}", capture.name));
            }
        }
        Ok(())
    }

    /// Says why the call could not be undone, as far as that is known before it is made.
    fn check_undoable(&self, scope: &Scope<'_>, catalog: &Catalog) -> Result<(), String> {
        self.contract.reversible()?;
        self.require_snapshots()?;
        self.contract.check_undo(scope)?;
        match self.contract.undo_tools().find(|tool| catalog.reached_by(tool).is_none()) {
            Some(tool) => Err(format!("no transport here offers its undo, `{tool}`")),
            None => Ok(()),
        }
    }

    /// Works out the call's effects and whether it can be undone, and asks policy.
    pub(super) fn judge(&self, cx: &Cx<'_>, rules: &Rules, catalog: &Catalog) -> PollResult<Judged> {
        let scope = self.scope(cx, cx.state.next_step(), &rules.limits);
        let (effects, unknown) = self.contract.estimate_effects(&scope, self.kind == CallKind::Mutation);
        let not_undoable = if self.kind == CallKind::Read { None } else { self.check_undoable(&scope, catalog).err() };
        let (as_sent, as_resolved) = self.policy_scopes(cx, &rules.limits);
        let case = Case {
            contract: &self.contract,
            kind: self.kind,
            effects: &effects,
            unknown: &unknown,
            not_undoable: not_undoable.as_deref(),
            scope: &as_sent,
            usage: &cx.state.usage,
            tallies: &[],
            budget: Budget::EMPTY,
        };
        let (mut account, mut judgement) = ready!(Account::judge(cx, &rules.policy, case))?;
        if let Some(scope) = &as_resolved {
            let (other_account, other) = ready!(Account::judge(cx, &rules.policy, Case { scope, ..case }))?;
            if other.verdict() > judgement.verdict() {
                account = other_account;
                judgement = other;
            }
        }
        Poll::Ready(Ok(Judged { judgement, account, effects, unknown, not_undoable }))
    }
}

pub(super) fn serialise_args(args: &mut Json, rules: &Rules) -> Result<Payload, Problem> {
    Payload::of(args, rules.limits.args())
        .map_err(|excess| Problem::new(Code::LimitExceeded, format!("the arguments are {excess}; send less at a time")))
}

pub(super) fn denial(judgement: &Judgement) -> Problem {
    let explanation = judgement.explain();
    let problem = Problem::new(Code::PolicyDenied, format!("the call was denied: {explanation}"));
    Problem { explanation: Some(Box::new(explanation)), ..problem }
}

fn reveal_with_payload(cx: &Cx<'_>, stored: &Stored, rules: &Rules) -> PollResult<(Json, Payload)> {
    let mut value = ready!(cx.reveal(stored, rules))?;
    let payload = Payload::of(&mut value, rules.limits.derived())
        .map_err(|excess| Error::new(Code::LimitExceeded, format!("a stored value is {excess}")))?;
    Poll::Ready(Ok((value, payload)))
}
