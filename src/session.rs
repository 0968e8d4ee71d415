//! The handle through which an agent makes its calls.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use belay_core::{
    ApprovalId, ApprovalState, Call, ContractSet, Error, ListedTool, Machine, Outcome, Owner, Plan, Principal, Problem,
    RecordedCall, Replay, Report, RequestId, SessionId,
};
use belay_core::{Attachment, Catalog};
use tokio::sync::Mutex;

use crate::Governor;
use crate::driver::GaveUp;
use crate::driver::Waiter;
use crate::host::SharedJournal;
use crate::{catalog, driver, telemetry};

/// One agent's run of calls, and one hash chain in the ledger. Cheap to clone.
///
/// It has no way to approve a call or to reach an [`Operator`](crate::Operator), so it is safe to
/// hand to the code that a model drives.
#[derive(Clone)]
pub struct Session {
    pub(crate) shared: Arc<SharedJournal>,
    pub(crate) owner: Arc<Owner>,
    attachment: Option<Attachment>,
    /// Each mutation holds this lock while it runs. Clones share the lock, and a resumed session gets a new one.
    pub(crate) turn: Arc<Mutex<()>>,
    /// Counts the calls through this handle and its clones that may have reached a tool.
    pub(crate) calls: Option<Arc<AtomicU64>>,
}

impl Session {
    /// Runs a machine that starts a session or, given its `id`, takes one over.
    pub(crate) async fn open(
        governor: &Governor,
        id: Option<&SessionId>,
        machine: Machine<Owner>,
    ) -> Result<Self, Error> {
        let shared = governor.host.journal(id)?;
        let attachment = governor.attachment.clone();
        shared.host.start_index().await;
        let owner = driver::run(shared.clone(), None, machine.attach(attachment.clone())).await?;
        Ok(Self { shared, owner: Arc::new(owner), attachment, turn: Arc::default(), calls: None })
    }

    /// Says whether any handle but this one is alive, since each clone holds the `turn`.
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.turn) > 1
    }

    /// Returns the id by which the session is resumed and rewound.
    pub fn id(&self) -> &SessionId {
        &self.shared.session
    }

    /// Returns a handle on this session with the roles and scopes that its agent has now, such as those of
    /// one request's token. It does no I/O and takes nothing over: other handles go on with their own.
    ///
    /// # Errors
    /// If `agent` is another principal, or works for another person.
    pub fn acting_as(&self, agent: Principal) -> Result<Self, Error> {
        Ok(Self { owner: Arc::new(self.owner.acting_as(agent)?), ..self.clone() })
    }

    /// Returns a handle on this session that passes `attachment` to the transports with each request, unless a call brings
    /// [its own](Call::attach).
    #[must_use]
    pub fn attach(&self, attachment: Arc<impl Any + Send + Sync>) -> Self {
        Self { attachment: Some(attachment), ..self.clone() }
    }

    /// Says whether a tool's contract has `confirm: true`, so that a call to it runs only if it
    /// [names a plan](Call::plan). A proxy asks this to know whether to look for a plan's id. It does no I/O.
    ///
    /// It ignores `access` rules. Do not pass the answer to an agent, which could learn from it of a tool that it
    /// may not use.
    pub fn needs_confirmation(&self, tool: &str) -> bool {
        self.owner.needs_confirmation(tool)
    }

    /// Returns the [`Owner`], which knows what the policy's `access` rules let this handle's agent use.
    ///
    /// [`Session::govern`] checks access to tools itself. A proxy that also passes on an MCP server's resources and
    /// prompts must check those first, with methods such as [`Owner::may_read_resource`] and
    /// [`Owner::may_get_prompt`]. They do no I/O.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// Makes a call, if its contract, policy and people allow it, and records how to undo it.
    ///
    /// Mutations of one session run one at a time, in the order of their arrival. Reads run at once.
    ///
    /// If the future is dropped before a mutation's intent is on its way to the store, the tool is not called.
    /// After that the step runs on in a task, and its outcome is recorded. If the step takes effect, a repeat with
    /// the same idempotency key gets the recorded result, and any other repeat is refused once with
    /// `already_applied`. If the process dies, the step is indeterminate once the session is resumed or rewound.
    ///
    /// # Errors
    /// If the store fails, the tools cannot be listed, or the session was resumed elsewhere. An
    /// error always means that no mutation was dispatched.
    pub async fn govern(&self, call: Call) -> Result<Outcome, Error> {
        self.call(Machine::govern, call, None).await
    }

    /// Makes a call, and if that is paused, waits for the person and then makes it again. So the outcome is never
    /// `Pending`. The future may be dropped as that of [`Session::govern`] may, and the approval then stays open.
    ///
    /// # Errors
    /// `approval_expired` if nobody decides in time, and as for [`Session::govern`].
    pub async fn govern_and_wait(&self, call: Call) -> Result<Outcome, Error> {
        loop {
            let outcome = self.govern(call.clone()).await?;
            let Outcome::Pending(pending) = outcome else { return Ok(outcome) };
            let machine = Machine::wait_to_repeat(pending.approval, self.shared.host.rules.limits());
            driver::run_until_decided(self.shared.clone(), machine).await?;
        }
    }

    /// Does what [`Session::govern`] does, on behalf of a client that may cancel or hang up. Once `gave_up`
    /// returns true, Belay assumes that the client never gets the outcome, just as if the future had been dropped.
    /// The outcome is still returned.
    ///
    /// # Errors
    /// As for [`Session::govern`].
    pub async fn govern_for_client(
        &self,
        call: Call,
        gave_up: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Outcome, Error> {
        self.call(Machine::govern, call, Some(Box::new(gave_up))).await
    }

    /// Runs the machine that `make` gives for a call.
    pub(crate) async fn call<T: telemetry::Observed + Send + 'static>(
        &self,
        make: fn(Arc<Owner>, Arc<Catalog>, Call) -> Machine<T>,
        call: Call,
        gave_up: Option<GaveUp>,
    ) -> Result<T, Error> {
        let catalog = catalog::for_tool(&self.shared.host, call.tool()).await?;
        let machine = make(self.owner.clone(), catalog, call).attach(self.attachment.clone());
        let waiter = Waiter { gave_up, ..Waiter::default() };
        let run = |machine| driver::run_for(self.shared.clone(), Some(self.turn.clone()), machine, waiter);
        // The call is counted before it runs, since the future may be dropped midway. An error proves that no
        // mutation was sent, so the count is then taken back.
        if let Some(calls) = &self.calls {
            calls.fetch_add(1, Ordering::SeqCst);
        }
        let outcome = telemetry::observe(self.id(), machine, run).await;
        if let Some(calls) = &self.calls
            && outcome.is_err()
        {
            calls.fetch_sub(1, Ordering::SeqCst);
        }
        outcome
    }

    /// Says what a call would do and what policy says of it. Only its captures are called, and the
    /// future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`Session::govern`], and with the refusal's code if the call gets no plan at all: it
    /// has no contract, say, or its arguments do not fit.
    pub async fn plan(&self, call: Call) -> Result<Plan, Error> {
        let catalog = catalog::for_tool(&self.shared.host, call.tool()).await?;
        self.observe(Machine::plan(self.owner.clone(), catalog, call)).await
    }

    /// Makes a [recorded](crate::Operator::inspect) read again, as a new step of this session with the request
    /// id `id`. It is refused if the recorded call was not a read, if the tool is no longer a read, if its contract
    /// has changed, or if its arguments are redacted. The future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`Session::govern`].
    pub async fn replay(&self, recorded: &RecordedCall, id: Option<RequestId>) -> Result<Replay, Error> {
        let catalog = catalog::for_tool(&self.shared.host, &recorded.call.tool).await?;
        self.run(Machine::replay(self.owner.clone(), catalog, recorded, id)).await
    }

    /// Says what would stop [`Session::replay`]. It calls nothing and spends nothing, so for a read with
    /// captures it checks only the rules that need no snapshot. The future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`Session::govern`].
    pub async fn replay_dry_run(&self, recorded: &RecordedCall) -> Result<Option<Problem>, Error> {
        let catalog = catalog::for_tool(&self.shared.host, &recorded.call.tool).await?;
        self.run(Machine::replay_dry_run(self.owner.clone(), catalog, recorded)).await
    }

    /// Lists the transports' tools again, for all sessions of the governor. Returns the names of
    /// those that are not as they were [pinned](crate::ToolInfo::pinned): calls to them are refused,
    /// and a model should not be shown them. The future may be dropped at any time.
    ///
    /// # Errors
    /// If a transport cannot list its tools, or the store fails.
    pub async fn refresh_tools(&self) -> Result<Vec<String>, Error> {
        Ok(catalog::refresh(&self.shared.host).await?.changed().map(String::from).collect())
    }

    /// Returns the contracts that the session pinned.
    pub fn contracts(&self) -> &ContractSet {
        self.owner.contracts()
    }

    /// Lists the tools to offer a model: each version of each tool that this handle's agent may call, with a description, a
    /// schema and a [name that providers accept](ListedTool::model_name). The future may be dropped at any time.
    ///
    /// It leaves out a tool that is internal, is not as it was pinned, is a mutation with no contract, or that policy
    /// forbids whatever the arguments are.
    ///
    /// # Errors
    /// As for [`Session::refresh_tools`].
    pub async fn tools(&self) -> Result<Vec<ListedTool>, Error> {
        let catalog = catalog::current(&self.shared.host).await?;
        Ok(self.owner.tools(&catalog))
    }

    /// Lists the tools that the agent has access to, even if a call would be refused. A proxy shows these, so that it hides
    /// nothing of its server, and the refusal can say why.
    ///
    /// # Errors
    /// As for [`Session::refresh_tools`].
    pub async fn visible_tools(&self) -> Result<Vec<ListedTool>, Error> {
        let catalog = catalog::current(&self.shared.host).await?;
        Ok(self.owner.visible_tools(&catalog))
    }

    /// Waits until an approval is decided, in any process, or expires. Then make the call again, or use
    /// [`Session::govern_and_wait`] for both. The future may be dropped at any time.
    ///
    /// # Errors
    /// If the approval is not one of this session's, or the store fails.
    pub async fn wait(&self, approval: &ApprovalId) -> Result<ApprovalState, Error> {
        driver::run_until_decided(self.shared.clone(), Machine::wait(approval.clone(), self.shared.host.rules.limits()))
            .await
    }

    /// Moves the open approvals of an earlier session of the same agent and person into this one, and returns how many. They
    /// keep their ids. So after a restart a new task can have a session of its own, and a call that a person approves still
    /// runs, once.
    ///
    /// An approval stays where it is if that session is closed or was rewound, or if its tool has another contract or server
    /// now. If the future is dropped, one may be lost, and its call then asks anew.
    ///
    /// # Errors
    /// If `from` is unknown or another's, or the store fails.
    pub async fn inherit_approvals(&self, from: &SessionId) -> Result<usize, Error> {
        let earlier = self.shared.host.journal(Some(from))?;
        let mut moved = 0;
        for handover in driver::run(earlier, None, Machine::hand_over_approvals(self.owner.clone())).await? {
            moved += usize::from(self.run(Machine::take_approval(self.owner.clone(), handover)).await?);
        }
        Ok(moved)
    }

    /// Rewinds a [saga](crate::Governor::start_saga). If the future is dropped, the rewind goes on.
    ///
    /// # Errors
    /// If the session is not a saga, and as for [`Operator::rewind`](crate::Operator::rewind).
    pub async fn abort(&self) -> Result<Report, Error> {
        self.shared.host.prefetch_routes().await;
        self.observe(Machine::abort(self.owner.clone())).await
    }

    /// Ends the session, after the mutations that are already under way. It can still be rewound.
    /// If the future is dropped, the session may or may not be closed.
    ///
    /// # Errors
    /// If the store fails, or the session was resumed elsewhere.
    pub async fn close(&self) -> Result<(), Error> {
        self.run(Machine::close(self.owner.clone())).await
    }

    fn observe<T: telemetry::Observed + Send + 'static>(
        &self,
        machine: Machine<T>,
    ) -> impl Future<Output = Result<T, Error>> {
        telemetry::observe(self.id(), machine, |machine| self.run(machine))
    }

    fn run<T: Send + 'static>(&self, machine: Machine<T>) -> impl Future<Output = Result<T, Error>> {
        driver::run(self.shared.clone(), Some(self.turn.clone()), machine.attach(self.attachment.clone()))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.id()).finish()
    }
}
