//! What a person may do, and an agent may not.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use belay_core::exact::Json;
use belay_core::store::Listed;
use belay_core::{
    Approval, ApprovalId, Counterfactual, Decision, Error, HaltOrder, LoggedStep, Machine, PinnedTool, Policy,
    Principal, RecordedCall, Report, RequestId, Resolution, Rewind, SealingKey, SessionId, StepData, Summary, WhatIf,
};
use belay_core::{Attachment, Catalog};

use crate::driver;
use crate::host::Host;
use crate::telemetry;

/// A named person's powers over every session in the store, in whichever process it runs. Each act
/// is recorded with the name. Cheap to clone.
///
/// A person [in a scope](Principal::in_scope) finds only the sessions and approvals of that scope, and halts only those.
/// What concerns the ledger as a whole, such as its key, its tools and its checkpoints, is refused to them.
#[derive(Clone)]
pub struct Operator {
    pub(crate) host: Arc<Host>,
    pub(crate) person: Principal,
    reveals_secrets: bool,
    attachment: Option<Attachment>,
}

impl Operator {
    pub(crate) fn new(host: Arc<Host>, person: Principal, attachment: Option<Attachment>) -> Self {
        Self { host, person, reveals_secrets: false, attachment }
    }

    /// Returns a handle that passes `attachment` to the transports with each request of a rewind, a redo or a recovery.
    #[must_use]
    pub fn attach(&self, attachment: Arc<impl Any + Send + Sync>) -> Self {
        Self { attachment: Some(attachment), ..self.clone() }
    }

    /// Returns a handle that shows secrets in clear in steps and approvals, where this one shows `redacted:`. Reading
    /// one then fails if the governor's sealing key does not open it.
    #[must_use]
    pub fn revealing(&self) -> Self {
        Self { reveals_secrets: true, ..self.clone() }
    }

    /// Makes `new` the ledger's sealing key. It opens all that earlier keys sealed. Keep it safe before this is called,
    /// and afterwards give it to every governor of the ledger in place of the old one. Doing it twice does no harm.
    ///
    /// # Errors
    /// If this governor does not have the ledger's key, or the store fails.
    pub async fn rotate_sealing_key(&self, new: SealingKey) -> Result<(), Error> {
        self.run_on_ledger("replace the key", Machine::rotate_sealing_key(new, &self.host.rules)).await
    }

    /// Makes `new` the ledger's sealing key, in place of one that is lost for good. The steps that the lost key sealed
    /// cannot be undone, and a repeat of an earlier call that had a secret is no longer recognised as one.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn replace_lost_sealing_key(&self, new: SealingKey) -> Result<(), Error> {
        self.run_on_ledger("replace the key", Machine::replace_lost_sealing_key(new, &self.host.rules)).await
    }

    /// Lists the pending approvals, oldest first and without their snapshots. It only reads.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn approvals(&self) -> Result<Vec<Approval>, Error> {
        self.show(Machine::approvals(self.host.rules.limits())).await
    }

    /// Reads one approval, with the plan and the snapshots that it is bound to.
    ///
    /// # Errors
    /// If there is no such approval, or the store fails.
    pub async fn approval(&self, id: &ApprovalId) -> Result<Approval, Error> {
        self.show(Machine::approval(id.clone(), self.host.rules.limits())).await
    }

    /// Lets a paused call run once, as it is.
    ///
    /// # Errors
    /// As for [`Operator::decide`].
    pub async fn approve(&self, id: &ApprovalId) -> Result<(), Error> {
        self.decide(id, Decision::approve()).await
    }

    /// Approves, narrows or rejects a paused call. If the future is dropped, the decision may or
    /// may not be recorded; [`Operator::approval`] tells.
    ///
    /// # Errors
    /// If the approval is unknown, decided or expired, if this person is the agent that asked for
    /// it or has none of its [roles](Approval::roles), or if the store fails. An approval is also refused if the
    /// call can no longer run, because its session is closed or fenced or its contract has changed.
    pub async fn decide(&self, id: &ApprovalId, decision: Decision) -> Result<(), Error> {
        let limits = self.host.rules.limits();
        let session = self.run(None, Machine::approval_without_snapshots(id.clone(), limits)).await?.session;
        self.run(Some(&session), Machine::decide(id.clone(), self.person.clone(), decision, &self.host.rules)).await
    }

    /// Takes a session's steps back, newest first, and reports on each. The session is fenced
    /// first, and stays so until it is [reopened](Operator::reopen). After a rewind of [chosen steps](Rewind::only), it goes on.
    ///
    /// It needs this governor's transports and policy, and not its contracts. If the future is
    /// dropped once the tools are listed, the rewind goes on in a task. If the process dies, the next
    /// rewind continues with what is left. It repeats an undo call only if that call is known to have had no effect, or
    /// if twice does no more than once: the call only writes a snapshot back, or its tool is `idempotent`.
    ///
    /// # Errors
    /// If the session or a step that is named is unknown, if its chain is broken, if it used other [servers](crate::Server) than this
    /// governor has, if another rewind holds it for more than ten seconds, or if the store fails. A step that
    /// could not be undone is no error: see [`Report::is_fully_rewound`].
    pub async fn rewind(&self, session: &SessionId, rewind: Rewind) -> Result<Report, Error> {
        self.host.prefetch_routes().await;
        let routes = if rewind.is_dry_run() { self.host.router.routes().await.ok() } else { None };
        let machine =
            Machine::rewind_with_tools(&self.host.rules, &self.person, rewind, || Catalog::new(&routes?.tools).ok());
        telemetry::observe(session, machine, |machine| self.run(Some(session), machine)).await
    }

    /// Settles those of a session's indeterminate steps that their contracts can: it makes their
    /// `reconcile` reads, and sends an `idempotent` call again. Returns where the session then stands.
    ///
    /// The agent keeps the session. If the future is dropped, a step that is being settled goes on in a task.
    ///
    /// # Errors
    /// If the session is unknown or its chain is broken, or the store fails.
    pub async fn recover(&self, session: &SessionId) -> Result<Summary, Error> {
        self.run(Some(session), Machine::recover(self.host.rules.clone())).await
    }

    /// Settles an indeterminate step, or its lost undo call, on this person's word. It changes nothing
    /// in the world. If the future is dropped, the resolution may or may not be recorded.
    ///
    /// # Errors
    /// If the step is not in doubt or may still be running, if its undo needs a result and none is
    /// given, if this person is the session's agent, or if the store fails.
    pub async fn resolve(&self, session: &SessionId, step: u64, resolution: Resolution) -> Result<(), Error> {
        self.run(Some(session), Machine::resolve(self.host.rules.clone(), self.person.clone(), step, resolution)).await
    }

    /// Builds a step's undo anew from this governor's contract for its tool, which has been mended since the step ran. It
    /// calls no tool: the next rewind sends the new undo, and its report says who rebuilt it. If the future is dropped,
    /// the undo may be rebuilt.
    ///
    /// # Errors
    /// If the step does not stand or has a call in doubt, if the contract is missing or gives no undo for it, if this
    /// person is the session's agent, or if the store fails.
    pub async fn rebuild_undo(&self, session: &SessionId, step: u64) -> Result<(), Error> {
        self.run(Some(session), Machine::rebuild_undo(&self.host.rules, self.person.clone(), step)).await
    }

    /// Records that this person has undone a step by hand, which frees its idempotency key. No rewind sends its undo after
    /// that, and reports count it as undone and unchecked. If the future is dropped, that may be recorded.
    ///
    /// # Errors
    /// If the step does not stand or has a call in doubt, if this person is the session's agent, or if the store fails.
    pub async fn mark_undone(&self, session: &SessionId, step: u64, reason: Option<&str>) -> Result<(), Error> {
        self.run(Some(session), Machine::mark_undone(&self.host.rules, self.person.clone(), step, reason)).await
    }

    /// Lets a rewound session make changes again. If the future is dropped, that may have happened.
    ///
    /// # Errors
    /// If the session is unknown or is being rewound, or the store fails.
    pub async fn reopen(&self, session: &SessionId) -> Result<(), Error> {
        self.run(Some(session), Machine::reopen(self.person.clone(), self.host.rules.limits())).await
    }

    /// Stops the mutations of one agent, or of all, in every process on the store. Returns the halts
    /// that are then on. A name with no issuer [covers](HaltOrder::covers) that name from any issuer.
    ///
    /// Once it has returned, no new intent commits and no lost call is sent again. A call that has
    /// its intent runs on, and so do reads and rewinds. If the future is dropped, the halt may be on.
    ///
    /// # Errors
    /// If 1,000 agents are halted by name already, or the store fails.
    pub async fn halt(&self, agent: Option<&Principal>, reason: Option<&str>) -> Result<Vec<HaltOrder>, Error> {
        self.run(None, Machine::halt(&self.person, agent, reason, self.host.rules.limits())).await
    }

    /// Lifts the halt of one agent, or the halt of all; neither lifts the other. Returns the halts
    /// that are still on. If the future is dropped, it may be lifted.
    ///
    /// # Errors
    /// If this person is that agent, or the store fails.
    pub async fn lift_halt(&self, agent: Option<&Principal>, reason: Option<&str>) -> Result<Vec<HaltOrder>, Error> {
        self.run(None, Machine::lift_halt(&self.person, agent, reason, self.host.rules.limits())).await
    }

    /// Checks that a halt of `agent` would cover the agent of some session. [`Operator::halt`] accepts any
    /// name, so use this to catch a name that a person mistyped. It only reads.
    ///
    /// # Errors
    /// With `session_not_found` and the nearest name if there is no such agent, or if the store fails.
    pub async fn check_agent(&self, agent: &Principal) -> Result<(), Error> {
        self.run(None, Machine::check_agent(agent.clone(), self.host.rules.limits())).await
    }

    /// Lists the halts that are on. It only reads.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn halts(&self) -> Result<Vec<HaltOrder>, Error> {
        self.run(None, Machine::halts(self.host.rules.limits())).await
    }

    /// Lists every halt and every lifting, oldest first. It only reads.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn halt_log(&self) -> Result<Vec<HaltOrder>, Error> {
        self.run(None, Machine::halt_log(self.host.rules.limits())).await
    }

    /// Lists the sessions, the one written to last first. It only reads.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn sessions(&self) -> Result<Vec<Listed>, Error> {
        self.run(None, Machine::sessions(self.host.rules.limits())).await
    }

    /// Finds the sessions that were started under a [chosen name](crate::SessionName::Chosen), by any agent, newest first. It
    /// only reads.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn sessions_named(&self, name: &str) -> Result<Vec<SessionId>, Error> {
        self.run(None, Machine::sessions_named(name, self.host.rules.limits())).await
    }

    /// Says where a session stands. It only reads.
    ///
    /// # Errors
    /// If the session is unknown or its chain is broken, or the store fails.
    pub async fn summary(&self, session: &SessionId) -> Result<Summary, Error> {
        self.run(Some(session), Machine::summary(self.host.rules.limits())).await
    }

    /// Reads the policy that a session last ran under, such as to rewind it when
    /// the file is gone. It gives `None` if an older Belay recorded only the hash. It only reads.
    ///
    /// # Errors
    /// If this person is confined to a scope, if the policy's blob was changed or lost, and as for [`Operator::summary`].
    pub async fn session_policy(&self, session: &SessionId) -> Result<Option<Policy>, Error> {
        self.person.check_unconfined("read the policy")?;
        self.run(Some(session), Machine::session_policy(self.host.rules.limits())).await
    }

    /// Lists a session's calls, oldest first. It only reads.
    ///
    /// # Errors
    /// As for [`Operator::summary`].
    pub async fn log(&self, session: &SessionId) -> Result<Vec<LoggedStep>, Error> {
        self.run(Some(session), Machine::log(self.host.rules.limits())).await
    }

    /// Finds the calls and plans of any session that had this request id: the first 512, oldest first. It only
    /// reads, and its cost does not grow with the ledger.
    ///
    /// # Errors
    /// If the events of such a call were changed or lost, or the store fails.
    pub async fn inspect(&self, id: &RequestId) -> Result<Vec<RecordedCall>, Error> {
        self.run(None, Machine::inspect(id.clone(), self.host.rules.limits())).await
    }

    /// Reads a logged step's arguments, and what its captures saw before and after it.
    ///
    /// # Errors
    /// If a blob was changed or lost, or the store fails.
    pub async fn step_data(&self, step: &LoggedStep) -> Result<StepData, Error> {
        self.show(Machine::step_data(step.clone(), self.host.rules.limits())).await
    }

    /// Reads only the arguments of a logged step. They are null if they were past a limit, or have been erased.
    ///
    /// # Errors
    /// As for [`Operator::step_data`].
    pub async fn step_args(&self, step: &LoggedStep) -> Result<Json, Error> {
        self.show(Machine::step_args(step, self.host.rules.limits())).await
    }

    /// Decides a session's calls again, with one step overridden or under another policy. It reads only
    /// the ledger, calls no tool and writes nothing.
    ///
    /// # Errors
    /// If the override names no step that policy judged, if a blob was changed or lost, and as for
    /// [`Operator::summary`].
    pub async fn counterfactual(&self, session: &SessionId, what_if: WhatIf) -> Result<Counterfactual, Error> {
        self.run(Some(session), Machine::counterfactual(self.host.rules.clone(), what_if)).await
    }

    /// Lists the tools whose metadata is pinned, with any change that waits to be accepted.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn pinned_tools(&self) -> Result<Vec<PinnedTool>, Error> {
        self.run_on_ledger("review tools", Machine::pinned_tools(self.host.rules.limits())).await
    }

    /// Trusts the change that `seen` shows, so that the tool can be called again. If the future is
    /// dropped, that may have happened.
    ///
    /// # Errors
    /// If the tool has changed again since it was listed, or the store fails.
    pub async fn accept_tool(&self, seen: &PinnedTool) -> Result<(), Error> {
        self.run_on_ledger(
            "review tools",
            Machine::accept_tool(seen.clone(), self.person.clone(), self.host.rules.limits()),
        )
        .await
    }

    /// Runs a machine whose answer a person reads, so that it opens what they may see.
    pub(crate) async fn show<T: Send + 'static>(&self, machine: Machine<T>) -> Result<T, Error> {
        let rules = &self.host.rules;
        let machine =
            if self.reveals_secrets { machine.revealing_secrets(rules) } else { machine.showing_contents(rules) };
        self.run(None, machine).await
    }

    /// Runs a machine that is about the ledger as a whole. `act` completes "cannot ...".
    pub(crate) async fn run_on_ledger<T: Send + 'static>(&self, act: &str, machine: Machine<T>) -> Result<T, Error> {
        self.person.check_unconfined(act)?;
        self.run(None, machine).await
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        session: Option<&SessionId>,
        machine: Machine<T>,
    ) -> Result<T, Error> {
        let machine = machine.confined_as(&self.person).attach(self.attachment.clone());
        driver::run(self.host.journal(session)?, None, machine).await
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operator").field(&self.person.name()).finish()
    }
}
