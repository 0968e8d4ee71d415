//! The entry point: contracts, a policy, a store and some tools, put together.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use belay_core::Attachment;
use belay_core::{
    Checkpoint, ContractSet, Error, Limits, Machine, Policy, Principal, Rules, SealingKey, SessionId, Summary,
    Timestamp, Verification,
};

use crate::driver;
use crate::host::{Clock, Host};
use crate::operator::Operator;
use crate::random::{Random, random_from};
use crate::router::Group;
use crate::session::Session;
use crate::store::{MemoryStore, Store};
use crate::transport::Transport;

/// Starts sessions for agents, and gives operators their powers. Cheap to clone.
///
/// Its methods need a tokio runtime with timers enabled.
///
/// ```
/// use belay::{Call, Governor, Outcome, Principal, Tools, json};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), belay::Error> {
/// let tools = Tools::new().read("weather", |_: belay::Value| async { Ok("sunny") });
/// let governor = Governor::builder().transport(tools).build()?;
/// let session = governor.start(Principal::new("assistant")?).await?;
///
/// let outcome = session.govern(Call::new("weather", json!({}))).await?;
/// assert!(matches!(outcome, Outcome::Done(done) if done.result == "sunny"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Governor {
    pub(crate) host: Arc<Host>,
    pub(crate) attachment: Option<Attachment>,
}

/// Collects the parts of a [`Governor`]. Each is optional.
#[derive(Default)]
#[must_use]
pub struct Builder {
    contracts: ContractSet,
    policy: Policy,
    limits: Limits,
    store: Option<Box<dyn Store>>,
    /// Each with the name of its server, if it has one.
    transports: Vec<(Option<String>, Box<dyn Transport>)>,
    passthrough: Vec<String>,
    external: Vec<String>,
    sealing_key: Option<SealingKey>,
    clock: Option<Clock>,
    random: Option<Random>,
}

impl Governor {
    /// Starts with no contracts, the default policy, a [`MemoryStore`] and no tools.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Starts a session for an agent, and pins the contracts to it.
    ///
    /// If the future is dropped, an empty session may be left in the store.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn start(&self, agent: Principal) -> Result<Session, Error> {
        Session::open(self, None, Machine::start(self.host.rules.clone(), agent)).await
    }

    /// Starts a saga: a session that rewinds itself when a mutation fails, or on
    /// [`Session::abort`]. A refusal, a pause or an unknown outcome does not start a rewind.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn start_saga(&self, agent: Principal) -> Result<Session, Error> {
        Session::open(self, None, Machine::start_saga(self.host.rules.clone(), agent)).await
    }

    /// Takes a session over, after a restart or from another process.
    ///
    /// A step that was in flight becomes indeterminate, and is then [recovered](Operator::recover) if
    /// its contract says how. Earlier handles can still record that step's outcome, and nothing else.
    /// An open [permit](crate::permit) stays open. The session keeps the contracts that it has pinned until it is
    /// [upgraded](Governor::upgrade), and gets this governor's policy. If the future is dropped, the takeover may have
    /// happened.
    ///
    /// # Errors
    /// If the session is unknown, closed, or of another principal or scope, if its chain is broken, or if the
    /// store fails. Of a long chain it reads only the start and the end.
    pub async fn resume(&self, session: &SessionId, agent: Principal) -> Result<Session, Error> {
        Session::open(self, Some(session), Machine::resume(self.host.rules.clone(), agent)).await
    }

    /// Does what [`Governor::resume`] does, and gives the session this governor's contracts from now on, on record. Its
    /// earlier steps keep their undo. An open approval is void if its tool's contract has changed in more than its
    /// summary and descriptions.
    ///
    /// # Errors
    /// As for [`Governor::resume`].
    pub async fn upgrade(&self, session: &SessionId, agent: Principal) -> Result<Session, Error> {
        Session::open(self, Some(session), Machine::upgrade(self.host.rules.clone(), agent)).await
    }

    /// Replaces the policy, for open sessions too. Each call that is judged after this has returned meets the new one. If
    /// the future is dropped, the old one stays.
    ///
    /// # Errors
    /// As for [`Governor::check`]. The old policy then stays.
    pub async fn set_policy(&self, policy: Policy) -> Result<(), Error> {
        let routes = self.host.router.routes().await?;
        self.host.rules.replace_policy(policy, routes.is_complete.then_some(&routes.tools))
    }

    /// Returns a handle whose sessions and operators pass `attachment` to the transports with each request, unless a
    /// call brings [its own](crate::Call::attach). That includes the requests with which a resume settles a lost call.
    #[must_use]
    pub fn attach(&self, attachment: Arc<impl Any + Send + Sync>) -> Self {
        Self { attachment: Some(attachment), ..self.clone() }
    }

    /// Finds the sessions that an agent should [resume](Governor::resume) after a restart, newest
    /// first: its own that have an unused approval, or an unsettled step and were active in the last
    /// hour. It only reads. The host must leave out the sessions that another process still runs.
    /// [`Summary::take_up`] says what to do with each of the rest.
    ///
    /// # Errors
    /// If the store fails, or the chain of such a session is broken.
    pub async fn unfinished(&self, agent: &Principal) -> Result<Vec<Summary>, Error> {
        let limits = self.host.rules.limits();
        let recent = self.host.run(Machine::recent_sessions(agent.clone(), limits)).await?;
        let mut unfinished = Vec::new();
        for session in recent {
            let summary = driver::run(self.host.journal(Some(&session))?, None, Machine::summary(limits)).await?;
            if summary.is_unfinished() {
                unfinished.push(summary);
            }
        }
        Ok(unfinished)
    }

    /// Lists the transports' tools, and checks the policy and the contracts against them. The first
    /// call of an agent does this anyway; a host that asks at its start fails sooner. It calls no
    /// tool and writes nothing, and the future may be dropped at any time.
    ///
    /// # Errors
    /// If a rule would do nothing (`policy_invalid`), if a contract calls a mutation a read
    /// (`contract_invalid`), or if a transport cannot list its tools (`upstream_unavailable`).
    pub async fn check(&self) -> Result<(), Error> {
        self.host.check(&*self.host.router.routes().await?)
    }

    /// Returns the contracts that a new session pins.
    pub fn contracts(&self) -> &ContractSet {
        self.host.rules.contracts()
    }

    /// Returns the powers of a person: to approve, rewind and reopen. The host must have
    /// authenticated them, and must never hand this to an agent. A person [in a scope](Principal::in_scope) is confined to it.
    pub fn operator(&self, person: Principal) -> Operator {
        Operator::new(self.host.clone(), person, self.attachment.clone())
    }

    /// Checks every session in the store: its hash chain, that its events are coherent, its head and its
    /// blobs. It only reads, and may be dropped at any time.
    ///
    /// # Errors
    /// If the store cannot be read. A fault in the ledger is no error, but part of the answer.
    pub async fn verify(&self) -> Result<Verification, Error> {
        self.host.run(Machine::verify(self.host.rules.limits())).await
    }

    /// Verifies, and also finds a session of `checkpoint` that was deleted, cut short or rewritten.
    /// `progress` is told how many events are checked so far.
    ///
    /// # Errors
    /// As for [`Governor::verify`].
    pub async fn verify_with(
        &self,
        checkpoint: Option<&Checkpoint>,
        progress: impl FnMut(u64) + Send + 'static,
    ) -> Result<Verification, Error> {
        self.host.run(Machine::verify_with(checkpoint, progress, self.host.rules.limits())).await
    }
}

impl Builder {
    /// Sets the contracts. A tool that has none can be called only if it is known to be a read.
    pub fn contracts(self, contracts: ContractSet) -> Self {
        Self { contracts, ..self }
    }

    /// Sets the policy.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Sets where the ledger is kept.
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Some(Box::new(store)), ..self }
    }

    /// Adds tools. Several transports may be added, as long as no two have a tool of the same name.
    pub fn transport(mut self, transport: impl Transport) -> Self {
        self.transports.push((None, Box::new(transport)));
        self
    }

    /// Adds tools of a [named server](crate::named), each as `NAME__tool`. The transport still sees the bare names. Several
    /// transports may have one name, such as a server and the `Files` for its snapshots. Give its contracts through
    /// [`ContractSet::named`].
    ///
    /// A named server that is down or slow affects only its own tools. A call to one is then `upstream_unavailable`, and a
    /// list of all tools waits ten seconds for it.
    pub fn named(mut self, name: impl Into<String>, transport: impl Transport) -> Self {
        self.transports.push((Some(name.into()), Box::new(transport)));
        self
    }

    /// Sets the limits on sizes and times.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Lets a tool run although it has no contract. Its steps are irreversible, do not pause for
    /// that, and are marked `unsafe_passthrough` in each of their events.
    pub fn unsafe_passthrough(mut self, tool: impl Into<String>) -> Self {
        self.passthrough.push(tool.into());
        self
    }

    /// Declares a tool that its callers run themselves, under a [permit](crate::permit). It needs a contract, and no
    /// transport. Only such a tool can be begun by a client of a service.
    pub fn external_tool(mut self, tool: impl Into<String>) -> Self {
        self.external.push(tool.into());
        self
    }

    /// Sets the key that seals secrets and the contents of files. All governors on one ledger must have the same key.
    ///
    /// Without this, the governor takes [the store's](Store::sealing_key): a random one in memory, and the file
    /// `DB.key` on SQLite. A ledger on PostgreSQL has none of its own.
    pub fn sealing_key(self, key: SealingKey) -> Self {
        Self { sealing_key: Some(key), ..self }
    }

    /// Replaces the system's clock, for testing expiry and quiet hours.
    pub fn clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { clock: Some(Box::new(clock)), ..self }
    }

    /// Replaces the system's random bytes, so that a test can repeat a run exactly. Every id and
    /// nonce comes from `fill`, so outside a test its bytes must be secret and never repeat.
    pub fn random(self, fill: impl Fn(&mut [u8]) + Send + Sync + 'static) -> Self {
        Self { random: Some(Box::new(fill)), ..self }
    }

    /// Makes the governor. Its only I/O is to read or make the store's sealing key, if it was given none.
    ///
    /// It checks the policy against the contracts, and leaves what needs the tools to
    /// [`Governor::check`] or the first call. A governor with no contracts, which is all that an
    /// [`Operator`] needs, skips the check here, so that a mistake in a rule cannot prevent a rewind.
    ///
    /// # Errors
    /// If a rule would do nothing, a contract calls a mutation a read, a contract needs a sealing
    /// key and there is none, the store's key cannot be read, or a limit on depth is set too high.
    pub fn build(self) -> Result<Governor, Error> {
        let process = u64::from_le_bytes(random_from(self.random.as_ref())?);
        let sealing_key = match (self.sealing_key, &self.store) {
            (Some(key), _) => Some(key),
            // A governor with no tools seals nothing, and may be reading a ledger that it cannot write to.
            (None, Some(store)) => store.sealing_key(!self.transports.is_empty() || !self.external.is_empty())?,
            (None, None) => Some(SealingKey::from_bytes(random_from(self.random.as_ref())?)),
        };
        let mut contracts = self.contracts;
        let mut servers = Vec::new();
        for (name, transport) in &self.transports {
            let (own_contracts, own_servers) = (transport.contracts()?, transport.servers().into_iter());
            match name {
                Some(name) => {
                    contracts = contracts.join(&own_contracts.named(name)?)?;
                    servers.extend(own_servers.map(|server| server.named(name)));
                }
                None => {
                    contracts = contracts.join(&own_contracts)?;
                    servers.extend(own_servers);
                }
            }
        }
        let groups = Group::all_of(self.transports);
        let names: Vec<_> = groups.iter().filter_map(|group| group.name.as_deref()).collect();
        let rules = Rules::new(contracts, self.policy, self.limits, process)?
            .unsafe_passthrough(self.passthrough)
            .external_tools(self.external.iter().cloned())?
            .named_servers(&names)?
            .servers(servers)
            .sealing_key(sealing_key)?;
        if rules.contracts().tools().len() > 0 {
            rules.check()?;
        }
        let store = self.store.unwrap_or_else(|| Box::new(MemoryStore::new()));
        let clock = self.clock.unwrap_or_else(|| Box::new(|| SystemTime::now().into()));
        let host = Host::new(rules, store, groups, clock, self.random);
        Ok(Governor { host: Arc::new(host), attachment: None })
    }
}

impl fmt::Debug for Governor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Governor").finish_non_exhaustive()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("contracts", &self.contracts).finish_non_exhaustive()
    }
}
