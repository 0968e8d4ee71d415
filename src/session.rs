//! The handle through which an agent makes its calls.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use belay_core::{
    ApprovalId, ApprovalState, Call, ContractSet, Error, ListedTool, Machine, Outcome, Owner, Plan, Principal, Problem,
    RecordedCall, Replay, Report, RequestId, SessionId,
};
use tokio::sync::Mutex;

use crate::driver::GaveUp;
use crate::host::SharedJournal;
use crate::{catalog, driver, telemetry};

/// One agent's run of calls, and one hash chain in the ledger. Cheap to clone.
///
/// It has no way to approve a call or to reach an [`Operator`](crate::Operator), so it is safe to
/// hand to the code that a model drives.
#[derive(Clone)]
pub struct Session {
    shared: Arc<SharedJournal>,
    owner: Arc<Owner>,
    /// Each mutation holds this lock while it runs. Clones share the lock, and a resumed session gets a new one.
    pub(crate) turn: Arc<Mutex<()>>,
    /// Counts the calls through this handle and its clones that may have reached a tool.
    pub(crate) calls: Option<Arc<AtomicU64>>,
}

impl Session {
    pub(crate) async fn open(shared: Arc<SharedJournal>, machine: Machine<Owner>) -> Result<Self, Error> {
        shared.host.start_index().await;
        let owner = driver::run(shared.clone(), None, machine).await?;
        Ok(Self { shared, owner: Arc::new(owner), turn: Arc::default(), calls: None })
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

    pub(crate) fn enforce_current_contracts(self) -> Self {
        Self { owner: Arc::new(self.owner.enforce_current_contracts(&self.shared.host.rules)), ..self }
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
        self.govern_for(call, None).await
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
        self.govern_for(call, Some(Box::new(gave_up))).await
    }

    async fn govern_for(&self, call: Call, gave_up: Option<GaveUp>) -> Result<Outcome, Error> {
        let catalog = catalog::current(&self.shared.host).await?;
        let machine = Machine::govern(self.owner.clone(), catalog, call);
        let run = |machine| driver::run_for(self.shared.clone(), Some(self.turn.clone()), machine, gave_up);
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
        let catalog = catalog::current(&self.shared.host).await?;
        self.observe(Machine::plan(self.owner.clone(), catalog, call)).await
    }

    /// Makes a [recorded](crate::Operator::inspect) read again, as a new step of this session with the request
    /// id `id`. It is refused if the recorded call was not a read, if the tool is no longer a read, if its contract
    /// has changed, or if its arguments are redacted. The future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`Session::govern`].
    pub async fn replay(&self, recorded: &RecordedCall, id: Option<RequestId>) -> Result<Replay, Error> {
        let catalog = catalog::current(&self.shared.host).await?;
        self.run(Machine::replay(self.owner.clone(), catalog, recorded, id)).await
    }

    /// Says what would stop [`Session::replay`]. It calls nothing and spends nothing, so for a read with
    /// captures it checks only the rules that need no snapshot. The future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`Session::govern`].
    pub async fn replay_dry_run(&self, recorded: &RecordedCall) -> Result<Option<Problem>, Error> {
        let catalog = catalog::current(&self.shared.host).await?;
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

    /// Lists each version of each tool that this handle's agent has access to, as its contract describes it.
    /// Internal tools and those that are not as they were pinned are left out. The future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`Session::refresh_tools`].
    pub async fn tools(&self) -> Result<Vec<ListedTool>, Error> {
        let catalog = catalog::current(&self.shared.host).await?;
        Ok(self.owner.tools(&catalog))
    }

    /// Waits until an approval is decided, in any process, or expires. Then make the call again.
    /// The future may be dropped at any time.
    ///
    /// # Errors
    /// If the approval is not one of this session's, or the store fails.
    pub async fn wait(&self, approval: &ApprovalId) -> Result<ApprovalState, Error> {
        self.run(Machine::wait(approval.clone(), self.shared.host.rules.limits())).await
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
        driver::run(self.shared.clone(), Some(self.turn.clone()), machine)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.id()).finish()
    }
}
