//! Decides whether a call may run: everything between the call's arrival and its intent.
//!
//! The gate writes nothing and may be asked any number of times. It keeps only the snapshots, so
//! each answer is true of the session as it is at that moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::access::{RequestInfo, check_operation, resolve};
use super::dedup::{DedupChecks, Repeat};
use super::narrow::narrow;
use super::plan_token::PlanToken;
use super::prepared::{Judged, PreparedCall};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::{ApprovalId, PlanId};
use crate::base::reference::NAME_BYTES_MAX;
use crate::exec::retry_state::RetryState;
use crate::ledger::event::{ApprovalRequested, Cause, PolicyEvaluated, StepFailed};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Draft, Suspend};
use crate::model::call::Call;
use crate::model::outcome::Problem;
use crate::model::store::Change;
use crate::model::tool::Attachment;
use crate::model::verdict::{ApprovalState, Explanation, Verdict};
use crate::ops::halting;
use crate::policy::{Judgement, Kind};
use crate::records::{attempts, claim};
use crate::session::rules::{Catalog, Owner, Rules};

const POLL: Duration = Duration::from_millis(5);
/// How long a call waits for the same call in another process, which may have died.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Gate {
    pub(super) owner: Arc<Owner>,
    catalog: Arc<Catalog>,
    /// The call as it was asked for; or its name, its arguments and why it got no further.
    asked: Result<Box<PreparedCall>, (Arc<str>, Option<Payload>, Problem)>,
    /// The call as an approver narrowed it.
    narrowed: Option<(ApprovalId, Box<PreparedCall>)>,
    key: Option<String>,
    plan: Option<PlanId>,
    /// The named plan, as it was when the call was last admitted.
    pub(super) plan_token: Option<Box<PlanToken>>,
    /// What a refusal of the plan rests on. A repeat of the call may have spent it, and is then owed its result.
    held: Vec<Change>,
    pub(super) request_info: RequestInfo,
    pub(super) attachment: Option<Attachment>,
    pub(super) retry_state: RetryState,
    /// How many rewinds the session had had when the snapshots were taken.
    rewinds: u64,
    /// How long the call has waited for another process.
    waited: Duration,
}

/// Why a call gets no plan.
#[derive(Debug)]
pub(super) enum Stop {
    Suspend(Suspend),
    Refused(Problem),
}

impl From<Suspend> for Stop {
    fn from(suspend: Suspend) -> Self {
        Self::Suspend(suspend)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Suspend(error.into())
    }
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

/// A call that has passed all the checks that touch no tool.
#[derive(Debug)]
pub(super) struct Admitted {
    call: Digest,
    pub(super) dedup: Option<DedupChecks>,
    pub(super) repeat: Repeat,
}

#[derive(Debug)]
pub(super) struct GateDecision {
    pub(super) judged: Judged,
    pub(super) disposition: Disposition,
    /// Stands for the principal, the tool and the arguments as they were asked for.
    pub(super) call: Digest,
    /// For a mutation, what its intent must check and claim.
    pub(super) dedup: Option<DedupChecks>,
    /// The plan that the call or its approval is bound to.
    pub(super) plan: Option<PlanId>,
}

#[derive(Debug)]
pub(super) enum Disposition {
    /// It may run, and in doing so uses up this approval.
    Run(Option<ApprovalId>),
    /// It needs a new approval, bound to this. The list says what changed since an earlier one.
    Ask {
        previewed: BTreeMap<String, Digest>,
        changed: Vec<String>,
    },
    /// It has an approval that nobody has decided yet.
    Wait(ApprovalRequested),
    Refuse(Problem),
}

impl Gate {
    /// Does the work that grows with the arguments, so that a driver can do it outside any lock.
    pub(super) fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        let name = &call.tool[..call.tool.floor_char_boundary(NAME_BYTES_MAX)];
        let resolved = resolve(&call.tool, name, owner.known(), &catalog);
        let request_info = RequestInfo::new(&owner, &call, name, &resolved);
        let resolved = resolved.and_then(|found| owner.check_pinned(&call.tool, &found.0).map(|()| found));
        let Call { mut args, idempotency_key: key, plan, attachment, operation, origin, .. } = call;
        let resolved = resolved.and_then(|(contract, kind)| {
            check_operation(operation, &contract, kind)?;
            origin.iter().try_for_each(|origin| origin.check(&contract, kind, &args)).map(|()| (contract, kind))
        });
        let asked = match (resolved, serialise(&mut args, &owner.rules)) {
            // A caller without access gets none of its data into the ledger.
            _ if let Some((tool, problem)) = request_info.refusal() => Err((tool, None, problem)),
            (Ok((contract, kind)), Ok(payload)) => {
                Ok(Box::new(PreparedCall::new(contract, kind, args, payload, &catalog)))
            }
            (_, Err(problem)) => Err((name.into(), None, problem)),
            // A call with a misspelt name may hold the secrets of the tool that was meant.
            (Err(problem), Ok(_)) if owner.known().contracts.has_secrets() => Err((name.into(), None, problem)),
            (Err(problem), Ok(payload)) => Err((name.into(), Some(payload), problem)),
        };
        Self {
            owner,
            catalog,
            asked,
            narrowed: None,
            key,
            plan,
            plan_token: None,
            held: Vec::new(),
            request_info,
            attachment,
            retry_state: RetryState::default(),
            rewinds: 0,
            waited: Duration::ZERO,
        }
    }

    /// Returns the call that would run.
    pub(super) fn prepared(&self) -> Result<&PreparedCall, Problem> {
        let asked = self.asked.as_ref().map_err(|(.., problem)| problem.clone())?;
        Ok(self.narrowed.as_ref().map_or(asked, |(_, narrowed)| narrowed))
    }

    pub(super) fn is_narrowed(&self) -> bool {
        self.narrowed.is_some()
    }

    pub(super) fn mutates(&self) -> bool {
        self.asked.as_ref().is_ok_and(|prepared| prepared.kind != Kind::Read)
    }

    pub(super) fn tool(&self) -> Option<(&str, bool)> {
        self.asked.as_ref().ok().map(|prepared| (&*prepared.contract.tool, self.mutates()))
    }

    /// Checks the deadline and the circuit, as the last thing before a call is sent or gets its intent.
    pub(super) fn check_deadline_and_circuit(&mut self, cx: &Cx<'_>) -> Result<(), Problem> {
        let contract = &self.asked.as_ref().map_err(|(.., problem)| problem.clone())?.contract;
        self.retry_state.admit(cx, &self.owner.rules, contract, &contract.tool).map(drop)
    }

    /// Returns the suspension that sends the call, which is a read.
    pub(super) fn send_read(&self, cx: &Cx<'_>) -> Result<Suspend, Error> {
        let prepared = self.prepared()?;
        let left = cx.now.until(self.retry_state.deadline()).min(prepared.timeout(&self.owner.rules.limits));
        Ok(Suspend::Read(prepared.request(self.attachment.clone()), left))
    }

    /// Checks all that needs no tool: the session, the arguments, earlier calls and the named plan.
    pub(super) fn admit(&mut self, cx: &mut Cx<'_>, preview: bool) -> Result<Admitted, Stop> {
        let Self {
            owner,
            catalog,
            asked,
            narrowed,
            key,
            plan,
            plan_token,
            held,
            request_info,
            retry_state,
            waited,
            ..
        } = self;
        let rules = &owner.rules;
        *plan_token = None;
        *held = Vec::new();
        asked
            .iter_mut()
            .chain(narrowed.iter_mut().map(|(_, prepared)| prepared))
            .for_each(|prepared| prepared.absorb(cx, rules, retry_state));
        owner.check(cx.session, cx.state)?;
        if let Some((_, problem)) = request_info.refusal() {
            return Err(problem.into());
        }
        if let Ok(prepared) = asked {
            prepared.start_redacting(cx, rules)?;
        }
        let offered = asked.as_ref().map_or_else(|(tool, ..)| catalog.get(tool), |it| catalog.serving(&it.contract));
        if let Some(changed) = offered.and_then(|offered| offered.changed.as_ref())
            && let Some(problem) = changed.refusal(cx)?
        {
            return Err(problem.into());
        }
        let prepared = asked.as_mut().map_err(|(.., problem)| problem.clone())?;
        check_session(cx, prepared.kind, preview)?;
        prepared.screen(cx, rules)?;
        // Only its server says that such a tool is a read, and a halt must not rest on a server's word.
        if prepared.contract.digest.is_none() && prepared.kind == Kind::Read && prepared.is_described_by_upstream() {
            halting::check_hinted_read(cx)??;
        }
        let principal = &cx.state.identity.initiated_by;
        let call = prepared.call_digest(principal);
        let checked =
            (prepared.kind != Kind::Read).then(|| DedupChecks::check(cx, prepared, call, key.as_deref(), rules));
        let (repeat, dedup) = checked.transpose()?.unzip();
        let repeat = repeat.unwrap_or(Repeat::No);
        match repeat {
            Repeat::InFlightHere if !preview => {
                prepared.forget();
                return Err(Suspend::Sleep(POLL).into());
            }
            Repeat::InFlightElsewhere(_) if !preview && *waited < PATIENCE => {
                let pause = POLL.max(*waited / 4);
                *waited += pause;
                prepared.forget();
                return Err(Suspend::Sleep(pause).into());
            }
            Repeat::No | Repeat::Errored(..) if !preview => {
                match PlanToken::find(cx, plan.as_ref(), &prepared.contract, call) {
                    Ok(found) => *plan_token = found,
                    Err(stop) => {
                        held.extend(dedup.into_iter().flat_map(DedupChecks::checks));
                        return Err(stop);
                    }
                }
            }
            _ => {}
        }
        Ok(Admitted { call, dedup, repeat })
    }

    /// Forgets the snapshots, for when the world may have moved on.
    pub(super) fn forget(&mut self) {
        if let Ok(prepared) = &mut self.asked {
            prepared.forget();
        }
        self.narrowed = None;
    }

    /// Makes the captures, plans the call and asks policy. A preview looks at no approval.
    pub(super) fn decide(
        &mut self,
        cx: &Cx<'_>,
        Admitted { call, dedup, repeat }: Admitted,
        preview: bool,
    ) -> Result<GateDecision, Stop> {
        if std::mem::replace(&mut self.rewinds, cx.state.rewinds) != cx.state.rewinds {
            self.forget();
        }
        let Self { owner, catalog, asked, narrowed, plan, plan_token, held, retry_state, .. } = self;
        retry_state.pause()?;
        let rules = &owner.rules;
        let prepared = asked.as_mut().map_err(|(.., problem)| problem.clone())?;
        repeat.refusal(&prepared.contract.tool).map_or(Ok(()), Err)?;
        prepared.capture(cx, rules, catalog, retry_state)?;
        let mut judged = prepared.judge(cx, rules, catalog)?;
        if let Some(problem) =
            plan_token.as_ref().and_then(|it| it.refusal(&prepared.previewed(&judged, &rules.limits)))
        {
            held.extend(dedup.into_iter().flat_map(DedupChecks::checks));
            return Err(problem.into());
        }

        let approval = cx.state.approvals.of_call(&call, cx.now).filter(|_| !preview);
        let previewed = |prepared: &PreparedCall, judged: &Judged| {
            let mut previewed = prepared.previewed(judged, &rules.limits);
            // An approval covers a repeat only if the person has seen the error that it follows.
            if let Repeat::Errored(by, _) = &repeat {
                previewed.insert("its earlier try".into(), Digest::blake3(by.to_string().as_bytes()));
            }
            previewed
        };
        let changed =
            approval.map(|asked| changes(&asked.request.previewed, &previewed(prepared, &judged))).unwrap_or_default();
        let granted = approval.filter(|asked| asked.state == ApprovalState::Approved && changed.is_empty());
        narrowed.take_if(|(id, _)| granted.is_none_or(|asked| asked.request.approval_id != *id));
        if let Some((asked, patch)) = granted.and_then(|asked| Some((asked, asked.narrow.as_ref()?))) {
            let (_, narrowed) = match narrowed {
                Some(narrowed) => narrowed,
                None => narrowed.insert((
                    asked.request.approval_id.clone(),
                    narrow(prepared, cx.reveal(patch, rules)?, rules, catalog)?.into(),
                )),
            };
            narrowed.screen(cx, rules)?;
            narrowed.capture(cx, rules, catalog, retry_state)?;
            judged = narrowed.judge(cx, rules, catalog)?;
        }

        if let Repeat::Errored(by, error) = &repeat {
            let tool = &prepared.contract.tool;
            let detail = format!("this repeats {by}, in which `{tool}` may have taken effect: {}", error.as_str());
            judged.judgement.hold_repeat(detail);
        }
        let rejection = match &dedup {
            Some(dedup) => dedup.rejection.clone(),
            // No other read can have been paused under this policy, so no other pays for the record.
            None if judged.judgement.metered || judged.judgement.enforced() == Verdict::Pause => {
                attempts::rejection(&attempts::concerning(cx, &cx.record(attempts::key(call))?))
            }
            None => None,
        };
        let disposition = match (judged.judgement.enforced(), approval) {
            (Verdict::Deny, _) => Disposition::Refuse(denial(&judged.judgement)),
            _ if let Some(rejection) = rejection.filter(|_| !preview) => Disposition::Refuse(rejection),
            (_, Some(asked)) if granted.is_some() => Disposition::Run(Some(asked.request.approval_id.clone())),
            (_, Some(asked)) if asked.state == ApprovalState::Rejected => {
                Disposition::Refuse(attempts::rejected(asked.reason.as_ref()))
            }
            // What a person has cut down does not run whole just because the rule that paused it has lapsed.
            (Verdict::Allow, _) if approval.is_none_or(|asked| asked.narrow.is_none()) => Disposition::Run(None),
            (_, Some(asked)) if asked.state == ApprovalState::Pending => Disposition::Wait(asked.request.clone()),
            _ if cx.state.approvals.pending(cx.now) >= rules.limits.pending_approvals_max && !preview => {
                Disposition::Refuse(crowded(rules))
            }
            _ => Disposition::Ask { previewed: previewed(prepared, &judged), changed },
        };
        let bound = approval.filter(|_| matches!(disposition, Disposition::Run(Some(_)) | Disposition::Wait(_)));
        Ok(GateDecision {
            judged,
            disposition,
            call,
            dedup,
            plan: bound.map(|asked| asked.request.plan_id.clone()).or_else(|| plan.as_ref().map(PlanId::hashed)),
        })
    }

    /// Drafts the record of a call that was stopped before it had a plan.
    pub(super) fn refusal(&self, step: Option<u64>, problem: &Problem) -> Draft {
        let mut draft = Draft::default();
        draft.records.clone_from(&self.held);
        let (tool, args) = match &self.asked {
            // In arguments that do not fit, a secret may be where no `redact` path leads.
            Ok(prepared) if prepared.invalid.is_some() && !prepared.redactor.is_empty() => {
                (&prepared.contract.tool, None)
            }
            Ok(prepared) => (&prepared.contract.tool, Some(prepared.store_args(&mut draft))),
            Err((tool, payload, _)) => (tool, payload.as_ref().map(|payload| draft.store(payload))),
        };
        let passthrough = self.asked.as_ref().is_ok_and(|prepared| prepared.kind == Kind::Passthrough);
        draft.passthrough = passthrough.then_some(step.unwrap_or(0));
        if let Some(Explanation { verdict, headline, dimensions, .. }) = problem.explanation.as_deref() {
            let reasons = dimensions.iter().map(|dimension| dimension.rule.clone()).collect();
            draft.push(
                step,
                PolicyEvaluated {
                    budgets: Vec::new(),
                    observed: false,
                    headline: Some(Note::new(headline)),
                    reasons,
                    undo: false,
                    verdict: *verdict,
                },
            );
        }
        let Stored { blob, inline: args } = args.unwrap_or_default();
        draft.push(step, StepFailed { args, blob, error: Cause::of(problem), tool: tool.clone() });
        draft
    }

    /// Gives up the call that will run, with its snapshots.
    pub(super) fn take_prepared(&mut self) -> Result<Box<PreparedCall>, Problem> {
        let spent = Err((Arc::default(), None, Problem::new(Code::InvalidRequest, "the call has been made already")));
        let asked = std::mem::replace(&mut self.asked, spent).map_err(|(.., problem)| problem)?;
        Ok(self.narrowed.take().map_or(asked, |(_, narrowed)| narrowed))
    }
}

pub(super) fn serialise(args: &mut Value, rules: &Rules) -> Result<Payload, Problem> {
    Payload::of(args, rules.limits.args())
        .map_err(|excess| Problem::new(Code::LimitExceeded, format!("the arguments are {excess}; send less at a time")))
}

/// Checks that the session takes calls of this kind now.
fn check_session(cx: &mut Cx<'_>, kind: Kind, preview: bool) -> Result<(), Stop> {
    let state = cx.state;
    if state.closed {
        return Err(Problem::new(Code::SessionClosed, "the session is closed; start a new one").into());
    }
    if kind == Kind::Read {
        return Ok(());
    }
    if state.fenced {
        let message = "the session was rewound, and makes no changes until an operator reopens it; it can still read";
        return Err(Problem::new(Code::SessionFenced, message).into());
    }
    // This call has the turn, so a step in flight is one whose outcome the store has not taken.
    let Some(open) = state.in_flight.as_ref().filter(|_| !preview) else { return Ok(()) };
    claim::mark_if_overdue(cx)?;
    let message = format!(
        "the outcome of step {} is not in the store yet, so nothing else is changed; try again shortly",
        open.step
    );
    Err(Error::new(Code::StoreUnavailable, message).into())
}

pub(super) fn changes(then: &BTreeMap<String, Digest>, now: &BTreeMap<String, Digest>) -> Vec<String> {
    let gone = then.keys().filter(|part| !now.contains_key(*part));
    now.iter()
        .filter(|(part, digest)| then.get(*part) != Some(digest))
        .map(|(part, _)| part)
        .chain(gone)
        .cloned()
        .collect()
}

pub(super) fn denial(judgement: &Judgement) -> Problem {
    let explanation = judgement.explain();
    Problem {
        explanation: Some(Box::new(explanation.clone())),
        ..Problem::new(Code::PolicyDenied, format!("the call was denied: {explanation}"))
    }
}

fn crowded(rules: &Rules) -> Problem {
    let max = rules.limits.pending_approvals_max;
    Problem::new(
        Code::LimitExceeded,
        format!("{max} approvals are pending already (`pending_approvals_max`); wait until some are decided"),
    )
}
