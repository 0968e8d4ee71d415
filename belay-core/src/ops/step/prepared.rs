//! One tool with one set of arguments: its captures, and the plan that follows from them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::dry_run::DryRun;
use super::gate::{Stop, denial};
use super::paths::{self, Paths};
use crate::base::digest::Digest;
use crate::base::effect::Effect;
use crate::base::error::{Code, Error};
use crate::base::id::PlanId;
use crate::base::json::{self, Sorted};
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::contract::{Capture, Contract, ToolCall};
use crate::exec::capture_set::{self, CaptureSet};
use crate::exec::retry_state::{RetryState, Role};
use crate::lang::expr::{Context, Scope};
use crate::ledger::event::{ConfigOverride, Moment, PlanCreated, PolicyEvaluated, StateCaptured};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Draft, Suspend};
use crate::model::call::Plan;
use crate::model::call_error::{CallError, Reason};
use crate::model::outcome::Problem;
use crate::model::tool::{Attachment, Request};
use crate::model::verdict::Verdict;
use crate::policy::{Budget, Case, Judgement, Kind};
use crate::records::account::Account;
use crate::records::overlap::Versions;
use crate::session::rules::{Catalog, Rules};
use crate::session::secret::{Redactor, ValueRole};
use crate::session::state::OpenStep;

#[derive(Debug)]
pub(super) struct PreparedCall {
    pub(super) contract: Arc<Contract>,
    pub(super) kind: Kind,
    pub(super) args: Arc<Value>,
    /// The real arguments, which reach the ledger only through the redactor.
    payload: Payload,
    pub(super) redactor: Redactor,
    /// Why the arguments do not fit the schema.
    pub(super) invalid: Option<String>,
    /// `$state`: the snapshots so far, by name.
    pub(super) state: Value,
    /// For each capture so far: its call, if one could be made, and what the ledger keeps of it.
    taken: Vec<(Option<ToolCall>, Result<Payload, String>)>,
    asked: Option<ToolCall>,
    /// Why a capture got no answer.
    unanswered: Option<Reason>,
    dry_run: DryRun,
    paths: Paths,
    address: Option<Digest>,
    pinned: Option<Arc<Value>>,
    pub(super) versions: Versions,
}

/// A plan, before it has an id.
#[derive(Clone, Debug)]
pub(super) struct Judged {
    effects: Vec<Effect>,
    unknown: Vec<String>,
    pub(super) not_undoable: Option<String>,
    pub(super) judgement: Judgement,
    pub(super) account: Account,
}

impl PreparedCall {
    pub(super) fn new(contract: Arc<Contract>, kind: Kind, args: Value, payload: Payload, catalog: &Catalog) -> Self {
        let offered = catalog.serving(&contract);
        let own_schema = || offered?.input_schema.as_ref().map(Result::as_ref);
        let invalid = contract.input_schema.as_ref().map(Ok).or_else(own_schema).and_then(|schema| match schema {
            Ok(schema) => schema
                .check(&args)
                .err()
                .map(|issues| format!("the arguments do not fit `{}`: {issues}; correct them", contract.tool)),
            Err(diagnostic) => Some(format!(
                "`{}` needs an `input_schema` in its contract, because of its own: {diagnostic}",
                contract.tool
            )),
        });
        Self {
            address: offered.and_then(|offered| offered.address),
            pinned: offered.and_then(|offered| offered.pinned.clone()),
            contract,
            kind,
            args: args.into(),
            payload,
            redactor: Redactor::default(),
            invalid,
            state: Map::new().into(),
            taken: Vec::new(),
            asked: None,
            unanswered: None,
            dry_run: DryRun::NotMade,
            paths: Paths::Unresolved,
            versions: Versions::default(),
        }
    }

    /// Rebuilds a step that has its intent, and the captures that it repeats.
    pub(super) fn rebuild(
        cx: &mut Cx<'_>,
        open: &OpenStep,
        contract: Arc<Contract>,
        rules: &Rules,
    ) -> Result<(Self, CaptureSet), Suspend> {
        let before = |name: &str| open.before.iter().find(|captured| *captured.name == *name);
        let snapshots: Vec<_> = contract
            .captures
            .iter()
            .map(|capture| before(&capture.name).map_or(Err("it was not recorded".into()), StateCaptured::stored))
            .collect();
        cx.fetch(snapshots.iter().flatten().chain([&open.args, &open.captures]))?;
        let (redactor, limits) = (Redactor::rebuild(cx, &contract, rules)?, &rules.limits);
        let load = |stored| {
            let mut value = cx.reveal(stored, rules)?;
            let payload = Payload::of(&mut value, limits.derived())
                .map_err(|excess| Error::new(Code::LimitExceeded, format!("a stored value is {excess}")))?;
            Ok::<_, Suspend>((value, payload))
        };
        let (args, payload) = load(&open.args)?;
        let kind = if open.passthrough { Kind::Passthrough } else { Kind::Mutation };
        let mut prepared = Self {
            invalid: None,
            paths: Paths::AsSpelled,
            ..Self::new(contract.clone(), kind, args, payload, &Catalog::default())
        };
        prepared.set_redactor(redactor);
        for (capture, stored) in contract.captures.iter().zip(&snapshots) {
            let kept = match stored {
                Ok(stored) => {
                    let (snapshot, payload) = load(stored)?;
                    prepared.redactor.learn(ValueRole::Snapshot(&capture.name), &snapshot);
                    prepared.state[&*capture.name] = snapshot;
                    Ok(payload)
                }
                Err(why) => Err(why.clone()),
            };
            prepared.taken.push((None, kept));
        }
        let mut capture_set = CaptureSet::read_back(contract.clone(), cx.reveal(&open.captures, rules)?);
        capture_set.compare_with(&[&prepared.state]);
        Ok((prepared, capture_set))
    }

    /// Gets ready to redact. Nothing of the call may be recorded before this.
    pub(super) fn start_redacting(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> Result<(), Suspend> {
        if self.redactor.is_empty() {
            let redactor = Redactor::new(cx, &self.contract, rules)?;
            self.set_redactor(redactor);
        }
        Ok(())
    }

    pub(super) fn set_redactor(&mut self, redactor: Redactor) {
        self.redactor = redactor;
        self.redactor.learn(ValueRole::Args, &self.args);
        self.invalid = self.invalid.take().map(|why| self.redactor.text(why));
    }

    pub(super) fn store_args(&self, draft: &mut Draft) -> Stored {
        draft.store(&self.redactor.redact(ValueRole::Args, &self.payload))
    }

    /// Returns a digest of "`who` calls `tool` with these arguments".
    pub(super) fn digest(&self, who: &str, tool: &str) -> Digest {
        self.redactor.digest(self.payload.call_digest(who, tool))
    }

    /// Returns a digest of `who` calling this very version of the tool.
    pub(super) fn call_digest(&self, who: &str) -> Digest {
        match self.contract.version {
            Some(_) => self.digest(who, &self.contract.key()),
            None => self.digest(who, &self.contract.tool),
        }
    }

    /// Says whether what is known of the tool is an upstream's word, and not the host's.
    pub(super) fn is_described_by_upstream(&self) -> bool {
        self.pinned.is_some()
    }

    /// Conceals what `build` makes of the call. It is given a scope with nothing but views.
    pub(super) fn redact_derived(
        &self,
        real: Payload,
        scope: &Scope<'_>,
        limits: &Limits,
        build: impl FnOnce(&Scope<'_>) -> Option<Payload>,
    ) -> Payload {
        self.redactor.redact_derived(real, || {
            let (args, state) =
                (self.redactor.view(ValueRole::Args, (*self.args).clone()), self.redactor.view_state(&self.state));
            let result = scope.result.map(|result| self.redactor.view(ValueRole::Result, result.clone()));
            let mut views = Scope::new(&args, &state, scope.context, limits);
            views.result = result.as_ref();
            views.redacted = true;
            build(&views)
        })
    }

    /// Returns the captures to repeat, and their form for the ledger.
    pub(super) fn capture_set(
        &self,
        scope: &Scope<'_>,
        limits: &Limits,
    ) -> Result<(CaptureSet, Option<Payload>), String> {
        let capture_set = CaptureSet::new(self.contract.clone(), |(at, _)| Some((at, self.taken.get(at)?.0.clone()?)));
        let shadow = |views: &Scope<'_>| {
            let fill = |(at, capture): (usize, &Capture)| {
                Some((at, ToolCall::fill(&capture.tool, &capture.args, views).ok()?))
            };
            CaptureSet::new(self.contract.clone(), fill).payload(limits).ok()?
        };
        let stored = capture_set.payload(limits)?.map(|real| self.redact_derived(real, scope, limits, shadow));
        Ok((capture_set, stored))
    }

    pub(super) fn scope<'a>(&'a self, cx: &Cx<'a>, step: u64, limits: &Limits) -> Scope<'a> {
        let context =
            Context { session: cx.session.as_str(), step, now: cx.now, principal: &cx.state.identity.initiated_by };
        let mut scope = Scope::new(&self.args, &self.state, context, limits);
        scope.rows = self.dry_run.rows();
        scope
    }

    pub(super) fn request(&self, attachment: Option<Attachment>) -> Request {
        let (version, pinned) = (self.contract.version.clone(), self.pinned.clone());
        Request { attachment, version, pinned, ..Request::new(self.contract.tool.clone(), self.args.clone()) }
    }

    pub(super) fn timeout(&self, limits: &Limits) -> Duration {
        self.contract.timeout.unwrap_or(limits.deadline)
    }

    /// Refuses what can be refused without touching any tool.
    pub(super) fn screen(&self, cx: &Cx<'_>, rules: &Rules) -> Result<(), Stop> {
        if let Some(message) = &self.invalid {
            // An issue's path may hold a key that is a secret.
            let schema = self.contract.input_schema.as_ref().filter(|_| self.redactor.is_empty());
            let issues = schema.map(|schema| schema.issues(&self.args)).unwrap_or_default();
            return Err(Problem { issues, ..Problem::new(Code::InputValidationFailed, message) }.into());
        }
        // A rule on a path has to wait until it is known where the path leads.
        let is_settled = matches!(self.paths, Paths::Resolved(_) | Paths::AsSpelled);
        if !is_settled && paths::are_judged(&self.contract, &rules.policy) {
            return Ok(());
        }
        let (as_sent, as_resolved) = self.policy_scopes(cx, &rules.limits);
        let deny = |scope| rules.policy.deny_early(&self.contract, scope);
        match deny(&as_sent).or_else(|| deny(as_resolved.as_ref()?)) {
            Some(judgement) => Err(denial(&judgement).into()),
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

    /// Has the path arguments resolved, unless that is done or the contract has none.
    fn resolve_paths(
        &mut self,
        cx: &Cx<'_>,
        rules: &Rules,
        catalog: &Catalog,
        retry_state: &mut RetryState,
    ) -> Result<(), Stop> {
        if self.contract.paths.is_empty() {
            return Ok(());
        }
        if matches!(self.paths, Paths::Unresolved) {
            let scope = self.scope(cx, cx.state.next_step(), &rules.limits);
            self.paths = Paths::start(&self.contract, &scope, &rules.policy, catalog);
        }
        if let Paths::Refused(problem) = &self.paths {
            return Err(Problem::clone(problem).into());
        }
        match self.paths.request() {
            Some(request) => Err(Suspend::Read(request, retry_state.left(cx, rules, &self.contract)?).into()),
            None => Ok(()),
        }
    }

    /// Takes the answer to a capture, a dry run or a question about paths, if this call asked for one.
    pub(super) fn absorb(&mut self, cx: &mut Cx<'_>, rules: &Rules, retry_state: &mut RetryState) {
        self.paths.absorb(cx, &self.contract, &self.args, &self.redactor);
        self.dry_run.absorb(cx, &self.contract, &self.redactor);
        let Some((call, capture)) = self.asked.take().zip(self.contract.captures.get(self.taken.len())) else { return };
        let Some(reply) = cx.reply() else { return };
        retry_state.observe(cx, Role::Capture, reply.as_ref().err().map(CallError::code));
        match reply {
            Err(mut error @ (CallError::NotSent(_) | CallError::Lost(_))) => {
                if !retry_state.retry(cx, rules, &self.contract, &call.tool, &mut error) {
                    let error = self.redactor.error(error);
                    self.unanswered = Some(error.retold(format!("`{}` got no answer: {error}", call.tool)));
                }
            }
            reply => {
                let fits = reply.iter().try_for_each(|it| self.contract.check_unwrapped(Some(&capture.name), it));
                let snapshot = capture.snapshot(reply, &mut self.redactor, &rules.limits);
                let kept = fits.and(snapshot).map(|(snapshot, payload)| {
                    self.state[&*capture.name] = snapshot;
                    payload
                });
                self.taken.push((Some(call), kept));
            }
        }
    }

    /// Resolves the paths, makes the captures that are still to be made, and then the SQL dry run.
    pub(super) fn capture(
        &mut self,
        cx: &Cx<'_>,
        rules: &Rules,
        catalog: &Catalog,
        retry_state: &mut RetryState,
    ) -> Result<(), Stop> {
        self.resolve_paths(cx, rules, catalog, retry_state)?;
        let failed = |cause: &str| {
            Problem::new(
                Code::CaptureFailed,
                format!("`{}` was not called, because its capture {cause}", self.contract.tool),
            )
        };
        if let Some(cause) = &self.unanswered {
            return Err(failed(&format!("{cause}; try again later")).behind(cause).into());
        }
        while let Some(capture) = self.contract.captures.get(self.taken.len()) {
            let writes = catalog.reached_by(&capture.tool).is_some_and(|offered| offered.read_only == Some(false));
            if writes && !capture.dry_run && rules.contracts.get(&capture.tool).is_none() {
                return Err(failed(&format!(
                    "`{}` is not known to be a read; give that tool a contract that says so",
                    capture.tool
                ))
                .into());
            }
            match ToolCall::fill(&capture.tool, &capture.args, &self.scope(cx, cx.state.next_step(), &rules.limits)) {
                Ok(call) => {
                    if self.kind != Kind::Read && capture.is_watched() {
                        self.versions.note(cx, capture_set::thing(&self.contract, capture, &call, &self.redactor))?;
                    }
                    let left = retry_state.admit(cx, rules, &self.contract, &call.tool)?;
                    return Err(Suspend::Read(self.asked.insert(call).request(), left).into());
                }
                Err(gap) => self.taken.push((None, Err(format!("its arguments cannot be built: {gap}")))),
            }
        }
        let scope = || self.scope(cx, cx.state.next_step(), &rules.limits);
        if let Some(started) = self.dry_run.start(&self.contract, scope, catalog) {
            self.dry_run = started;
        }
        let Some(request) = self.dry_run.request() else { return Ok(()) };
        Err(Suspend::Read(request, retry_state.left(cx, rules, &self.contract)?).into())
    }

    /// Forgets the snapshots, for when the world may have moved on.
    pub(super) fn forget(&mut self) {
        self.state = Map::new().into();
        self.unanswered = None;
        self.dry_run = DryRun::NotMade;
        self.taken.clear();
        self.paths = Paths::Unresolved;
        self.versions = Versions::default();
    }

    /// Says why the earlier state is unknown, if it is. No undo can be trusted then.
    pub(super) fn require_snapshots(&self) -> Result<(), String> {
        let mut watched = self.contract.captures.iter().zip(&self.taken).filter(|(capture, _)| capture.is_watched());
        watched.try_for_each(|(capture, (_, kept))| {
            kept.as_ref().map(drop).map_err(|why| format!("there is no `{}` snapshot: {why}", capture.name))
        })
    }

    pub(super) fn judge(&self, cx: &Cx<'_>, rules: &Rules, catalog: &Catalog) -> Result<Judged, Suspend> {
        let contract = &*self.contract;
        let scope = self.scope(cx, cx.state.next_step(), &rules.limits);
        let (effects, unknown) = contract.estimate_effects(&scope, self.kind == Kind::Mutation);
        let offered = || match contract.undo_tools().find(|tool| catalog.reached_by(tool).is_none()) {
            Some(tool) => Err(format!("no transport here offers its undo, `{tool}`")),
            None => Ok(()),
        };
        let undoable = || {
            contract
                .reversible()
                .and_then(|()| self.require_snapshots())
                .and_then(|()| contract.check_undo(&scope))
                .and_then(|()| offered())
        };
        let not_undoable = if self.kind == Kind::Read { None } else { undoable().err() };
        let (kind, usage) = (self.kind, &cx.state.usage);
        let (as_sent, as_resolved) = self.policy_scopes(cx, &rules.limits);
        let case = Case {
            contract,
            kind,
            effects: &effects,
            unknown: &unknown,
            not_undoable: not_undoable.as_deref(),
            scope: &as_sent,
            usage,
            tallies: &[],
            budget: Budget::EMPTY,
        };
        let (mut account, mut judgement) = Account::judge(cx, &rules.policy, case)?;
        if let Some(scope) = &as_resolved {
            let (other_account, other) = Account::judge(cx, &rules.policy, Case { scope, ..case })?;
            if other.verdict() > judgement.verdict() {
                account = other_account;
                judgement = other;
            }
        }
        Ok(Judged { judgement, account, effects, unknown, not_undoable })
    }

    /// Returns the digest of each part of the world that an approval is bound to.
    pub(super) fn previewed(&self, judged: &Judged, limits: &Limits) -> BTreeMap<String, Digest> {
        let digest =
            |part: &Value| self.redactor.digest(Digest::blake3(&json::to_vec(&Sorted::new(part, json::DEPTH_MAX))));
        let snapshots =
            self.contract.captures.iter().filter_map(|capture| Some((capture, self.state.get(&*capture.name)?)));
        let parts = snapshots.flat_map(|(capture, snapshot)| capture.parts(snapshot, limits));
        let mut previewed: BTreeMap<_, _> = parts.filter_map(|(name, part)| Some((name, digest(&*part?)))).collect();
        previewed.insert("the effects".into(), Digest::blake3(&json::to_vec(&judged.effects)));
        if let Some(Ok(rows)) = self.dry_run.rows() {
            previewed.insert("the number of rows".into(), digest(&(*rows).into()));
        }
        if let Some(resolved) = self.paths.resolved() {
            let real_paths = resolved.real_paths.iter().map(|path| path.real.as_str()).collect();
            previewed.insert("where its paths lead".into(), digest(&real_paths));
        }
        previewed.extend(self.address.map(|address| ("the tool's address".into(), address)));
        previewed.insert("whether it can be undone".into(), digest(&judged.not_undoable.is_some().into()));
        previewed
    }

    /// Returns the plan without its arguments, which callers have in different forms.
    pub(super) fn plan(&self, judged: &Judged, id: PlanId, expires_at: Timestamp) -> Plan {
        let Judged { effects, unknown, not_undoable, judgement, .. } = judged.clone();
        let (tool, reversibility) = (self.contract.tool.clone(), self.contract.reversibility);
        let (verdict, explanation) = (judgement.verdict(), judgement.explain());
        Plan {
            id,
            tool,
            args: Value::Null,
            effects,
            unknown,
            reversibility,
            not_undoable,
            verdict,
            observed: judgement.is_observed(),
            explanation,
            expires_at,
        }
    }

    /// Starts a draft with the plan and the verdict.
    pub(super) fn draft(&self, step: Option<u64>, plan_id: PlanId, judged: Judged) -> Draft {
        let Judged { effects, unknown, not_undoable, judgement, account } = judged;
        let mut draft = Draft::default();
        draft.records.extend(step.and(account.into_change()));
        draft.passthrough = (self.kind == Kind::Passthrough).then_some(step.unwrap_or(0));
        let Stored { blob, inline: args } = self.store_args(&mut draft);
        let (not_undoable, unknown) =
            (not_undoable.as_deref().map(Note::new), unknown.iter().map(|text| Note::new(text)).collect());
        let (reversibility, tool, version) =
            (self.contract.reversibility, self.contract.tool.clone(), self.contract.version.clone());
        draft.push(
            step,
            PlanCreated { args, blob, effects, not_undoable, plan_id, reversibility, tool, unknown, version },
        );
        draft.push(step, evaluated(&judgement, false));
        if self.kind == Kind::Passthrough {
            draft.push(
                step,
                ConfigOverride { replaces: Code::ContractMissing.to_string(), rule: "unsafe_passthrough".into() },
            );
        }
        if let Some((rule, replaces)) = judgement.relaxed {
            draft.push(step, ConfigOverride { replaces: replaces.into(), rule });
        }
        draft
    }

    pub(super) fn record_snapshots(&self, step: u64, draft: &mut Draft) {
        for (capture, (_, kept)) in self.contract.captures.iter().zip(&self.taken) {
            capture_set::record(step, capture, Moment::Before, kept.as_ref(), &self.redactor, draft);
        }
    }

    /// Returns the snapshots by name, for an approver.
    pub(super) fn stored_snapshots(&self, draft: &mut Draft) -> BTreeMap<String, Stored> {
        let taken = self.contract.captures.iter().zip(&self.taken);
        taken
            .filter_map(|(capture, (_, kept))| {
                Some((
                    capture.name.to_string(),
                    draft.store(&self.redactor.redact(ValueRole::Snapshot(&capture.name), kept.as_ref().ok()?)),
                ))
            })
            .collect()
    }
}

pub(crate) fn evaluated(judgement: &Judgement, undo: bool) -> PolicyEvaluated {
    let verdict = judgement.verdict();
    let headline = (verdict != Verdict::Allow).then(|| Note::new(&judgement.explain().headline));
    PolicyEvaluated {
        budgets: judgement.tallies.clone(),
        observed: judgement.is_observed(),
        headline,
        reasons: judgement.reasons(),
        undo,
        verdict,
    }
}
