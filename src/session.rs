//! What agent-facing code holds.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use belay_core::{
    ApprovalId, ApprovalState, Call, ContractSet, Error, ListedTool, Machine, Outcome, Owner, Plan, Principal, Problem,
    RecordedCall, Replay, Report, RequestId, SessionId,
};
use tokio::sync::Mutex;

use crate::driver::GaveUp;
use crate::host::Shared;
use crate::{driver, telemetry};

/// One agent's run of calls, and one hash chain in the ledger. Cheap to clone.
///
/// It has no way to approve a call or to reach an [`Operator`](crate::Operator), so it is safe to
/// hand to the code that a model drives.
#[derive(Clone)]
pub struct Session {
    shared: Arc<Shared>,
    owner: Arc<Owner>,
    pub(crate) turn: Arc<Mutex<()>>,
    /// Counts the calls through this handle and its clones that may have reached a tool.
    pub(crate) calls: Option<Arc<AtomicU64>>,
}

impl Session {
    pub(crate) async fn open(shared: Arc<Shared>, machine: Machine<Owner>) -> Result<Self, Error> {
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
    /// If that is another principal, or works for another person.
    pub fn acting_as(&self, agent: Principal) -> Result<Self, Error> {
        Ok(Self { owner: Arc::new(self.owner.acting_as(agent)?), ..self.clone() })
    }

    pub(crate) fn enforce_current_contracts(self) -> Self {
        Self { owner: Arc::new(self.owner.enforce_current_contracts(&self.shared.host.rules)), ..self }
    }

    /// Says whether a tool's contract has `confirm: true`. It does not look at access rules, so the answer
    /// is for the host, and not for its caller.
    #[doc(hidden)]
    pub fn needs_confirmation(&self, tool: &str) -> bool {
        self.owner.needs_confirmation(tool)
    }

    /// Returns the core's handle, for the proxy's questions about access.
    #[doc(hidden)]
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// Makes a call, if its contract, policy and people allow it, and records how to undo it.
    ///
    /// Mutations of one session run one at a time, in the order of their arrival. Reads run at once.
    ///
    /// If the future is dropped before a mutation's intent is committed, the tool is not called.
    /// After that the step runs on in a task, and its outcome is recorded. If it takes effect, the same call
    /// gets its result under the same key, and is otherwise refused once with `already_applied`. If the process
    /// dies, the step is indeterminate once the session is resumed or rewound.
    ///
    /// # Errors
    /// If the store fails, the tools cannot be listed, or the session was resumed elsewhere. An
    /// error always means that no mutation was dispatched.
    pub async fn govern(&self, call: Call) -> Result<Outcome, Error> {
        self.govern_for(call, None).await
    }

    /// Does what [`Session::govern`] does, on behalf of a client that may cancel or hang up. Once `gave_up` says
    /// so, the outcome counts as never heard, just as if the future had been dropped. It is still returned.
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
        let catalog = self.shared.host.catalog(false).await?;
        let machine = Machine::govern(self.owner.clone(), catalog, call);
        let run = |machine| driver::run_for(self.shared.clone(), Some(self.turn.clone()), machine, gave_up);
        // Counted first, since the future may be dropped. Only an error says that nothing was sent.
        if let Some(calls) = &self.calls {
            calls.fetch_add(1, Ordering::SeqCst);
        }
        let outcome = telemetry::observe(self.id(), machine, run).await;
        if let (Some(calls), Err(_)) = (&self.calls, &outcome) {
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
        let catalog = self.shared.host.catalog(false).await?;
        self.observe(Machine::plan(self.owner.clone(), catalog, call)).await
    }

    /// Makes a [recorded](crate::Operator::inspect) read again, as a new step of this session with the request
    /// id `id`. It is refused if it is or was no read, if its contract has changed, or if its arguments are
    /// redacted. The future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`Session::govern`].
    pub async fn replay(&self, recorded: &RecordedCall, id: Option<RequestId>) -> Result<Replay, Error> {
        let catalog = self.shared.host.catalog(false).await?;
        self.run(Machine::replay(self.owner.clone(), catalog, recorded, id)).await
    }

    /// Says what would stop [`Session::replay`]. It calls nothing and spends nothing, so for a read with
    /// captures it asks only the rules that come before them. The future may be dropped at any time.
    ///
    /// # Errors
    /// As for [`Session::govern`].
    pub async fn replay_dry_run(&self, recorded: &RecordedCall) -> Result<Option<Problem>, Error> {
        let catalog = self.shared.host.catalog(false).await?;
        self.run(Machine::replay_dry_run(self.owner.clone(), catalog, recorded)).await
    }

    /// Lists the transports' tools again, for all sessions of the governor. Returns the names of
    /// those that are not as they were [pinned](crate::ToolInfo::pinned): calls to them are refused,
    /// and a model should not be shown them. The future may be dropped at any time.
    ///
    /// # Errors
    /// If a transport cannot list its tools, or the store fails.
    pub async fn refresh_tools(&self) -> Result<Vec<String>, Error> {
        Ok(self.shared.host.catalog(true).await?.changed().map(String::from).collect())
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
        Ok(self.owner.tools(&*self.shared.host.catalog(false).await?))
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
        self.shared.host.prepare().await;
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
