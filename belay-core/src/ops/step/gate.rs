//! Decides whether a call may run: every check between the call's arrival and its intent.
//!
//! The gate has two halves. [`Gate::admit`] checks all that needs no tool, and [`Gate::decide`] takes the snapshots and
//! asks policy. Both are re-run from the top after any I/O. The gate records nothing of the call and keeps only the
//! snapshots, so each answer is true of the session as it is at that moment.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::access::{RequestInfo, check_operation, check_runner, resolve_tool};
use super::dedup::GivenKey;
use super::dedup::{MutationChecks, Repeat};
use super::narrow::narrow;
use super::prepared::{Judged, PreparedCall, denial, serialise_args};
use super::redo_of::RedoOf;
use super::standing::{check_read_during_halt, check_session, check_steps_in_flight, record_policy};

use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::id::{ApprovalId, PlanId};
use crate::base::permit_id::PermitId;
use crate::base::reference::NAME_BYTES_MAX;
use crate::exec::retry_state::RetryState;
use crate::ledger::event::{ApprovalRequested, Cause, PolicyEvaluated, StepFailed};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Draft, PollResult};
use crate::model::call::Call;
use crate::model::call::Runner;
use crate::model::outcome::Problem;
use crate::model::stop::Stop;
use crate::model::store::Change;
use crate::model::tool::Attachment;
use crate::model::verdict::{ApprovalState, Explanation, Verdict};
use crate::policy::CallKind;
use crate::records::plan_token::{PlanToken, changed_parts};
use crate::records::session_secrets::{self, Recall};
use crate::records::{attempts, pin};
use crate::session::approvals::OpenApproval;
use crate::session::owner::Owner;
use crate::session::rules::Catalog;
use crate::session::secret::{self};

const POLL: Duration = Duration::from_millis(5);
/// How long a call waits for the same call in another process, which may have died.
const OTHER_PROCESS_WAIT_MAX: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Gate {
    pub(crate) owner: Arc<Owner>,
    catalog: Arc<Catalog>,
    mode: GateMode,
    runner: Runner,
    /// The permit whose hash is in the call's first commit, if the host runs the tool.
    pub(super) permit: Option<PermitId>,
    /// The call is a read that has used an approval.
    pub(super) is_approved: bool,
    /// Set if an operator makes the call, to redo a step.
    pub(crate) redo: Option<Box<RedoOf>>,
    /// The call as it was asked for.
    asked: Result<Box<PreparedCall>, Unprepared>,
    /// The call as an approver narrowed it.
    narrowed: Option<(ApprovalId, Box<PreparedCall>)>,
    /// The idempotency key and the plan that the caller named.
    key: Option<String>,
    plan: Option<PlanId>,
    /// The named plan, as it was when the call was last admitted.
    pub(super) plan_token: Option<Box<PlanToken>>,
    /// The records that a refusal of the named plan rests on. A repeat of the call may have spent the plan meanwhile,
    /// and is then owed its result.
    refusal_checks: Vec<Change>,
    pub(crate) request_info: RequestInfo,
    /// The call's attachment, until the machine has it.
    attachment: Option<Attachment>,
    pub(crate) retry_state: RetryState,
    recall: Recall,
    /// How many rewinds the session had had when the snapshots were taken.
    rewinds: u64,
    /// How long the call has waited for another process.
    waited: Duration,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum GateMode {
    /// The call is to be made.
    Run,
    /// The call is only planned, so it waits for nothing and looks at no approval.
    Preview,
}

/// A call that is refused on sight, such as one of an unknown tool.
#[derive(Debug)]
struct Unprepared {
    tool: Arc<str>,
    /// The arguments, if they may be recorded.
    args: Option<Payload>,
    problem: Problem,
}

/// A call that has passed all the checks that touch no tool.
#[derive(Debug)]
pub(crate) struct Admitted {
    call: Digest,
    /// Every mutation has these, and no read.
    pub(super) checks: Option<MutationChecks>,
    pub(super) repeat: Repeat,
}

#[derive(Debug)]
pub(crate) struct GateDecision {
    pub(crate) judged: Judged,
    pub(crate) disposition: Disposition,
    /// Stands for the principal, the tool and the arguments as they were asked for.
    pub(crate) call: Digest,
    /// For a mutation, what its intent must check and claim.
    pub(crate) checks: Option<MutationChecks>,
    /// The plan that the call or its approval is bound to.
    pub(super) plan: Option<PlanId>,
}

#[derive(Debug)]
pub(crate) enum Disposition {
    /// It may run, and in doing so uses up this approval.
    Run(Option<ApprovalId>),
    /// It needs a new approval, bound to the world as it is `previewed`. `changed` lists the parts of the world that
    /// differ from what an earlier approval was bound to.
    Ask {
        previewed: BTreeMap<String, Digest>,
        changed: Vec<String>,
    },
    /// It has an approval that nobody has decided yet.
    Wait(ApprovalRequested),
    Refuse(Problem),
}

impl Gate {
    /// Does the work that grows with the arguments, so that a driver can do it outside any lock. A problem that this
    /// finds is kept for [`Gate::admit`] to report in its turn.
    pub(crate) fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call, mode: GateMode) -> Self {
        let name = &call.tool[..call.tool.floor_char_boundary(NAME_BYTES_MAX)];
        let resolved = resolve_tool(&call.tool, name, &owner.rules, &catalog);
        let request_info = RequestInfo::new(&owner, &call, name, &resolved);
        let Call { mut args, idempotency_key: key, plan, attachment, operation, origin, runner, .. } = call;
        let resolved = resolved.and_then(|(contract, kind)| {
            check_runner(runner, &contract, &owner.rules, &catalog)?;
            check_operation(operation, &contract, kind)?;
            if let Some(origin) = &origin {
                origin.check(&contract, kind, &args)?;
            }
            Ok((contract, kind))
        });
        let asked = match (resolved, serialise_args(&mut args, &owner.rules)) {
            // A caller without access gets none of its data into the ledger.
            _ if let Some((tool, problem)) = request_info.refusal() => Err(Unprepared { tool, args: None, problem }),
            (Ok((contract, kind)), Ok(payload)) => {
                Ok(Box::new(PreparedCall::new(contract, kind, args, payload, &owner.rules, &catalog)))
            }
            (_, Err(problem)) => Err(Unprepared { tool: name.into(), args: None, problem }),
            (Err(problem), Ok(payload)) => {
                // A call with a misspelt name may hold the secrets of the tool that was meant.
                let schema = catalog.get(name).and_then(|offered| offered.input_schema.as_ref()?.as_ref().ok());
                let may_hold_secrets = owner.rules.contracts.has_secrets()
                    || schema.is_some_and(|schema| schema.marks_any_secret())
                    || secret::may_hide_part_of(&args);
                Err(Unprepared { tool: name.into(), args: (!may_hold_secrets).then_some(payload), problem })
            }
        };
        Self {
            owner,
            catalog,
            mode,
            runner,
            permit: None,
            is_approved: false,
            redo: None,
            asked,
            narrowed: None,
            key,
            plan,
            plan_token: None,
            refusal_checks: Vec::new(),
            request_info,
            attachment,
            retry_state: RetryState::default(),
            recall: Recall::default(),
            rewinds: 0,
            waited: Duration::ZERO,
        }
    }

    /// Checks all that needs no tool, in this order:
    ///
    /// 1. The session has not been taken over, and the caller has access to the tool.
    /// 2. The tool is as it was pinned, and has a contract. The arguments are within the limits.
    /// 3. The session is neither closed nor fenced.
    /// 4. The arguments fit the schema, and no rule denies them whatever the snapshots are.
    /// 5. Earlier tries of the call, and halts.
    /// 6. The plan that the call names.
    pub(crate) fn admit(&mut self, cx: &mut Cx<'_>) -> PollResult<Admitted, Stop> {
        self.take_up_new_policy();
        let rules = &self.owner.rules;
        self.plan_token = None;
        self.refusal_checks.clear();
        cx.work_on(cx.state.next_step(), None);
        if let Some(attachment) = self.attachment.take() {
            cx.attach(Some(attachment));
        }
        // If `decide` sent a capture in the last run, its answer is taken first, whatever the checks say now.
        if let Ok(asked) = &mut self.asked {
            ready!(asked.receive(cx, rules, &mut self.retry_state));
        }
        if let Some((_, narrowed)) = &mut self.narrowed {
            ready!(narrowed.receive(cx, rules, &mut self.retry_state));
        }

        ready!(self.recall.run(cx, rules))?;
        match &self.redo {
            Some(redo) => redo.check_session(cx)?,
            None => self.owner.check(cx.session, cx.state)?,
        }
        ready!(record_policy(cx, &rules.policy));
        if let Some((_, problem)) = self.request_info.refusal() {
            return Poll::Ready(Err(problem.into()));
        }
        let offered = match &mut self.asked {
            Ok(asked) => {
                ready!(asked.start_redacting(cx, rules))?;
                if let Some(redo) = &mut self.redo {
                    ready!(redo.teach_secrets(cx, &mut asked.redactor, rules))?;
                }
                self.catalog.serving(&asked.contract)
            }
            Err(unprepared) => {
                // They may hold a copy of one that the session has met.
                unprepared.args.take_if(|_| cx.local.secrets.detector().is_some());
                self.catalog.get(&unprepared.tool)
            }
        };
        if let Some(changed) = offered.and_then(|offered| offered.changed.as_ref()) {
            ready!(pin::check_accepted(cx, changed))?;
        }
        let asked = self.asked.as_ref().map_err(Unprepared::problem)?;
        if self.redo.is_none() {
            ready!(check_session(cx, asked.kind))?;
        }
        if asked.kind != CallKind::Read && self.mode == GateMode::Run {
            ready!(check_steps_in_flight(cx, self.runner, &rules.limits))?;
        }
        asked.check_args_and_early_denial(cx, rules)?;

        let call = asked.call_digest(&cx.state.identity.scoped_name());
        let admitted = if asked.kind == CallKind::Read {
            ready!(check_read_during_halt(cx, asked))?;
            Admitted { call, checks: None, repeat: Repeat::No }
        } else {
            let key =
                self.redo.as_ref().map_or(GivenKey::Text(self.key.as_deref()), |redo| GivenKey::Recorded(redo.key));
            let (repeat, checks) = ready!(MutationChecks::check(cx, asked, call, key, rules))?;
            Admitted { call, checks: Some(checks), repeat }
        };
        if self.mode == GateMode::Preview {
            return Poll::Ready(Ok(admitted));
        }

        match admitted.repeat {
            Repeat::InFlightHere => return self.wait_for_earlier_try(cx, POLL),
            Repeat::InFlightElsewhere(_) if self.waited < OTHER_PROCESS_WAIT_MAX => {
                let pause = POLL.max(self.waited / 4);
                self.waited += pause;
                return self.wait_for_earlier_try(cx, pause);
            }
            // A confirmation is the agent's second look, and the step that a redo makes again has had that.
            Repeat::No | Repeat::Errored(..) if self.redo.is_none() => {
                match ready!(PlanToken::find(cx, self.plan.as_ref(), &asked.contract, call)) {
                    Ok(found) => self.plan_token = found,
                    Err(stop) => {
                        self.refusal_checks = admitted.checks.map(MutationChecks::into_checks).unwrap_or_default();
                        return Poll::Ready(Err(stop));
                    }
                }
            }
            _ => {}
        }
        Poll::Ready(Ok(admitted))
    }

    /// The policy may have been replaced while the call waited for its turn or its captures.
    fn take_up_new_policy(&mut self) {
        if let Cow::Borrowed(_) = self.owner.rules.current() {
            return;
        }
        self.owner = self.owner.clone().current();
        let Ok(asked) = &self.asked else { return };
        self.request_info.ask_access_again(&self.owner, &asked.contract, asked.kind);
        if let Some((tool, problem)) = self.request_info.refusal() {
            self.asked = Err(Unprepared { tool, args: None, problem });
            self.narrowed = None;
        }
    }

    /// The earlier try may change what the captures show, so the snapshots are taken anew afterwards.
    fn wait_for_earlier_try<T>(&mut self, cx: &Cx<'_>, pause: Duration) -> Poll<T> {
        if let Ok(asked) = &mut self.asked {
            asked.forget();
        }
        cx.sleep(pause)
    }

    /// Takes the snapshots, works out the effects, asks policy, and looks for the call's approval.
    pub(crate) fn decide(&mut self, cx: &mut Cx<'_>, admitted: Admitted) -> PollResult<GateDecision, Stop> {
        let Admitted { call, checks, repeat } = admitted;
        cx.work_on(cx.state.next_step(), checks.as_ref().map(MutationChecks::call_key));
        if self.rewinds != cx.state.rewinds {
            self.rewinds = cx.state.rewinds;
            self.forget();
        }
        ready!(self.retry_state.pause(cx));
        let rules = &self.owner.rules;
        let asked = self.asked.as_mut().map_err(|unprepared| unprepared.problem())?;
        if let Some(problem) = repeat.refusal(&asked.contract.tool) {
            return Poll::Ready(Err(problem.into()));
        }
        let approval = cx.state.approvals.of_call(&call, cx.now).filter(|_| self.mode == GateMode::Run);
        if let Some(approval) = approval {
            asked.reorder_args(&approval.request.order);
        }
        ready!(asked.observe(cx, rules, &self.catalog, &mut self.retry_state))?;
        if asked.kind != CallKind::Read {
            ready!(asked.redactor.confirm_key(cx, rules))?;
        }
        if let Some(redo) = &mut self.redo {
            redo.check_conflicts(asked, &rules.limits)?;
        }
        let mut judged = ready!(asked.judge(cx, rules, &self.catalog))?;
        if let Some(plan_token) = &self.plan_token
            && let Some(problem) = plan_token.refusal(&asked.previewed(&judged, &rules.limits))
        {
            self.refusal_checks = checks.map(MutationChecks::into_checks).unwrap_or_default();
            return Poll::Ready(Err(problem.into()));
        }

        // An approval holds only while the world is as its approver saw it.
        let changed = match approval {
            Some(approval) if approval.is_void => vec!["its contract".into()],
            Some(approval) => changed_parts(&approval.request.previewed, &self.previewed(&judged, &repeat)?),
            None => Vec::new(),
        };
        let granted = approval.filter(|approval| approval.state == ApprovalState::Approved && changed.is_empty());
        if let Some(of_narrowed) = ready!(self.judge_narrowed(cx, granted))? {
            judged = of_narrowed;
        }

        if let Repeat::Errored(by, error) = &repeat {
            let tool = &self.prepared()?.contract.tool;
            let detail = format!("this repeats {by}, in which `{tool}` may have taken effect: {}", error.as_str());
            judged.judgement.hold_repeat(detail);
        }
        let verdict = judged.judgement.enforced();
        let rejection = match &checks {
            Some(checks) => checks.rejection.clone(),
            // No other read can have been paused under this policy, so no other pays for reading the record.
            None if judged.judgement.metered || verdict == Verdict::Pause => {
                let attempts = ready!(cx.record(attempts::key(call)))?;
                attempts::rejection(&attempts::concerning(cx, &attempts))
            }
            None => None,
        };

        let is_run = self.mode == GateMode::Run;
        let pending_max = self.owner.rules.limits.pending_approvals_max;
        let disposition = match (verdict, approval) {
            (Verdict::Deny, _) => Disposition::Refuse(denial(&judged.judgement)),
            _ if let Some(rejection) = rejection.filter(|_| is_run) => Disposition::Refuse(rejection),
            _ if let Some(granted) = granted => Disposition::Run(Some(granted.request.approval_id.clone())),
            (_, Some(approval)) if approval.state == ApprovalState::Rejected => {
                Disposition::Refuse(attempts::rejected(approval.reason.as_ref()))
            }
            // What a person has narrowed does not run whole just because the rule that paused it has lapsed.
            (Verdict::Allow, _) if approval.is_none_or(|approval| approval.narrow.is_none()) => Disposition::Run(None),
            (_, Some(approval)) if approval.state == ApprovalState::Pending && !approval.is_void => {
                Disposition::Wait(approval.request.clone())
            }
            _ if is_run && cx.state.approvals.pending(cx.now) >= pending_max => {
                Disposition::Refuse(too_many_pending(pending_max))
            }
            _ => Disposition::Ask { previewed: self.previewed(&judged, &repeat)?, changed },
        };
        let plan = match (&disposition, approval) {
            (Disposition::Run(Some(_)) | Disposition::Wait(_), Some(approval)) => {
                Some(approval.request.plan_id.clone())
            }
            _ => self.plan.as_ref().map(PlanId::hashed),
        };
        Poll::Ready(Ok(GateDecision { judged, disposition, call, checks, plan }))
    }

    /// Returns the digest of each part of the world that an approval of the call is bound to.
    fn previewed(&self, judged: &Judged, repeat: &Repeat) -> Result<BTreeMap<String, Digest>, Problem> {
        let asked = self.asked.as_ref().map_err(Unprepared::problem)?;
        let mut previewed = asked.previewed(judged, &self.owner.rules.limits);
        // An approval covers a repeat only if the person has seen the error that it follows.
        if let Repeat::Errored(by, _) = repeat {
            previewed.insert("its earlier try".into(), Digest::blake3(by.to_string().as_bytes()));
        }
        Ok(previewed)
    }

    /// If the approver narrowed the call, plans and judges the narrowed call afresh. That is then the one that runs.
    fn judge_narrowed(&mut self, cx: &mut Cx<'_>, granted: Option<&OpenApproval>) -> PollResult<Option<Judged>, Stop> {
        let rules = &self.owner.rules;
        self.narrowed.take_if(|(id, _)| granted.is_none_or(|granted| granted.request.approval_id != *id));
        let Some(OpenApproval { request, narrow: Some(patch), .. }) = granted else { return Poll::Ready(Ok(None)) };
        let (_, narrowed) = match &mut self.narrowed {
            Some(narrowed) => narrowed,
            None => {
                let asked = self.asked.as_ref().map_err(Unprepared::problem)?;
                let narrowed = narrow(asked, ready!(cx.reveal(patch, rules))?, rules, &self.catalog)?;
                self.narrowed.insert((request.approval_id.clone(), narrowed.into()))
            }
        };
        narrowed.check_args_and_early_denial(cx, rules)?;
        ready!(narrowed.observe(cx, rules, &self.catalog, &mut self.retry_state))?;
        Poll::Ready(Ok(Some(ready!(narrowed.judge(cx, rules, &self.catalog))?)))
    }

    /// Checks the deadline and the circuit, as the last thing before a call is sent or gets its intent.
    pub(super) fn check_deadline_and_circuit(&mut self, cx: &Cx<'_>) -> Result<(), Problem> {
        let contract = &self.asked.as_ref().map_err(Unprepared::problem)?.contract;
        self.retry_state.admit(cx, &self.owner.rules, contract, &contract.tool)?;
        Ok(())
    }

    /// Forgets the snapshots, for when the world may have moved on.
    pub(super) fn forget(&mut self) {
        if let Ok(asked) = &mut self.asked {
            asked.forget();
        }
        self.narrowed = None;
    }

    /// Returns the call that would run.
    pub(crate) fn prepared(&self) -> Result<&PreparedCall, Problem> {
        let asked = self.asked.as_ref().map_err(Unprepared::problem)?;
        Ok(self.narrowed.as_ref().map_or(asked, |(_, narrowed)| narrowed))
    }

    pub(super) fn prepared_mut(&mut self) -> Result<&mut PreparedCall, Problem> {
        let asked = self.asked.as_mut().map_err(|unprepared| unprepared.problem())?;
        Ok(self.narrowed.as_mut().map_or(asked, |(_, narrowed)| narrowed))
    }

    /// Gives up the call that will run, with its snapshots. The gate refuses it from then on.
    pub(super) fn take_prepared(&mut self) -> Result<Box<PreparedCall>, Problem> {
        let problem = Problem::new(Code::InvalidRequest, "the call has been made already");
        let spent = Unprepared { tool: Arc::default(), args: None, problem };
        let asked = mem::replace(&mut self.asked, Err(spent)).map_err(|unprepared| unprepared.problem)?;
        Ok(self.narrowed.take().map_or(asked, |(_, narrowed)| narrowed))
    }

    pub(super) fn is_delegated(&self) -> bool {
        self.runner != Runner::Transport
    }

    pub(super) fn is_narrowed(&self) -> bool {
        self.narrowed.is_some()
    }

    pub(super) fn is_mutation(&self) -> bool {
        self.asked.as_ref().is_ok_and(|asked| asked.kind != CallKind::Read)
    }

    pub(crate) fn tool(&self) -> Option<(&str, bool)> {
        self.asked.as_ref().ok().map(|asked| (&*asked.contract.tool, self.is_mutation()))
    }

    /// Has the session's later steps hide the secrets that this call has met.
    pub(super) fn remember_secrets(&self, cx: &mut Cx<'_>, draft: &mut Draft) {
        if let Ok(prepared) = self.prepared() {
            session_secrets::remember(cx, &prepared.redactor, &self.owner.rules, draft);
        }
    }

    /// Drafts the record of a call that was refused before it had a plan.
    pub(crate) fn draft_refusal(&self, step: Option<u64>, problem: &Problem) -> Draft {
        let mut draft = Draft::of_records(self.refusal_checks.clone());
        let (tool, args) = match &self.asked {
            // In arguments that do not fit, a secret may be where no `redact` path leads.
            Ok(asked) if asked.invalid.is_some() && asked.redactor.has_secrets() => (&asked.contract.tool, None),
            Ok(asked) => (&asked.contract.tool, Some(asked.store_args(&mut draft))),
            Err(Unprepared { tool, args, .. }) => (tool, args.as_ref().map(|args| draft.store(args))),
        };
        let is_passthrough = self.asked.as_ref().is_ok_and(|asked| asked.kind == CallKind::Passthrough);
        draft.passthrough = is_passthrough.then_some(step.unwrap_or(0));
        if let Some(Explanation { verdict, headline, dimensions, .. }) = problem.explanation.as_deref() {
            let evaluated = PolicyEvaluated {
                budgets: Vec::new(),
                observed: false,
                headline: Some(Note::new(headline)),
                reasons: dimensions.iter().map(|dimension| dimension.rule.clone()).collect(),
                undo: false,
                verdict: *verdict,
            };
            draft.push(step, evaluated);
        }
        let Stored { blob, inline: args } = args.unwrap_or_default();
        draft.push(step, StepFailed { args, blob, error: Cause::of(problem), tool: tool.clone(), was_sent: false });
        draft
    }
}

impl Unprepared {
    fn problem(&self) -> Problem {
        self.problem.clone()
    }
}

fn too_many_pending(max: usize) -> Problem {
    let message = format!("{max} approvals are pending already (`pending_approvals_max`); wait until some are decided");
    Problem::new(Code::LimitExceeded, message)
}
