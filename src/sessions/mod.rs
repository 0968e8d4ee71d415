//! The sessions of many callers, for a service that has authenticated them.

mod cache;

use serde::Serialize;
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay_core::{CallError, Outcome};
use belay_core::{Code, Error, ListedTool, Machine, Principal, SessionId, SessionName};
use tokio::time::Instant;

use self::cache::SessionCache;
use crate::catalog;
use crate::governor::Governor;
use crate::permit::{PermitId, to_reply};
use crate::session::Session;

const SWEEP_PAUSE: Duration = Duration::from_secs(60);
const TRIES_MAX: usize = 3;

/// Finds each caller its own session, by [name](SessionName), and keeps it open. Cheap to clone.
///
/// No caller reaches another's session, or one of another scope. A session keeps the contracts that it has pinned, as
/// with [`Governor::resume`], unless the host has sessions [upgraded](Sessions::upgrading). [`SessionLimits`] says how many
/// are kept in memory.
///
/// ```
/// use belay::{Call, Governor, Principal, SessionName, Sessions, json};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), belay::Error> {
/// let sessions = Sessions::new(Governor::builder().build()?);
/// let ana = Principal::issued("https://id.example.org", "ana")?;
/// let call = &Call::new("weather", json!({}));
/// let outcome = sessions.with(&ana, &SessionName::Default, |it| async move { it.govern(call.clone()).await }).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Sessions {
    governor: Governor,
    callers: Arc<Mutex<Callers>>,
    limits: SessionLimits,
    upgrades: bool,
}

/// How much a [`Sessions`] keeps in memory. A session that it drops stays in the store, and is resumed when it is next
/// asked for by a chosen name or by its id.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct SessionLimits {
    /// Sessions of one principal in one scope. Past this, those that were used longest ago are dropped. 10,000.
    pub sessions_per_principal_max: usize,
    /// Principals with a session, counted once for each scope. One more is `limit_exceeded`. 1,000,000.
    pub principals_max: usize,
    /// How long a session that nobody uses is kept. 1 hour.
    pub idle_max: Duration,
}

impl Default for SessionLimits {
    fn default() -> Self {
        Self { sessions_per_principal_max: 10_000, principals_max: 1_000_000, idle_max: Duration::from_secs(3_600) }
    }
}

struct Callers {
    /// Each principal has a lock, so that its sessions are opened one at a time. Otherwise two of its requests could
    /// both resume a session, and the second would take it over from the first.
    by_name: HashMap<(String, Option<String>), Arc<tokio::sync::Mutex<SessionCache>>>,
    swept: Instant,
}

impl Sessions {
    /// Starts with no open session.
    pub fn new(governor: Governor) -> Self {
        Self {
            governor,
            callers: Arc::new(Mutex::new(Callers { by_name: HashMap::new(), swept: Instant::now() })),
            limits: SessionLimits::default(),
            upgrades: false,
        }
    }

    /// Sets how much is kept in memory.
    #[must_use]
    pub fn limits(self, limits: SessionLimits) -> Self {
        Self { limits, ..self }
    }

    /// [Upgrades](Governor::upgrade) each session that is resumed. Use this if callers choose their sessions, since one
    /// could otherwise pick an old session to get round a new contract.
    #[must_use]
    pub fn upgrading(self) -> Self {
        Self { upgrades: true, ..self }
    }

    /// Returns the governor that starts them.
    pub fn governor(&self) -> &Governor {
        &self.governor
    }

    /// Does what [`Session::refresh_tools`] does, without a session.
    ///
    /// # Errors
    /// If a transport cannot list its tools, or the store fails.
    pub async fn refresh_tools(&self) -> Result<(), Error> {
        catalog::refresh(&self.governor.host).await.map(drop)
    }

    /// Does what [`Session::tools`] does, as a new session would.
    ///
    /// # Errors
    /// As for [`Sessions::refresh_tools`].
    pub async fn tools(&self, agent: &Principal) -> Result<Vec<ListedTool>, Error> {
        let host = &self.governor.host;
        let catalog = catalog::current(host).await?;
        Ok(host.rules.tools(agent, &catalog))
    }

    /// Does what [`Session::visible_tools`] does, as a new session would.
    ///
    /// # Errors
    /// As for [`Sessions::refresh_tools`].
    pub async fn visible_tools(&self, agent: &Principal) -> Result<Vec<ListedTool>, Error> {
        let host = &self.governor.host;
        let catalog = catalog::current(host).await?;
        Ok(host.rules.visible_tools(agent, &catalog))
    }

    /// Does what [`Governor::finish`] does, if the permit is of one of this agent's sessions.
    ///
    /// # Errors
    /// As for [`Governor::finish`].
    pub async fn finish(
        &self,
        agent: &Principal,
        id: &PermitId,
        result: Result<impl Serialize, CallError>,
    ) -> Result<Outcome, Error> {
        self.governor.finish_as(Some(agent.clone()), id, to_reply(result)).await
    }

    /// Counts a request that is neither a call nor a plan, such as a listing of tools, against the agent's rate limits.
    /// A service calls this before it serves such a request. It does no I/O.
    ///
    /// Only the limits that are not about certain tools apply. These requests have token buckets of their own, in this
    /// process, so they never use up the agent's calls.
    ///
    /// # Errors
    /// [`Code::RateLimited`] if the agent has made too many such requests.
    pub fn admit(&self, agent: &Principal) -> Result<(), Error> {
        self.governor.host.rules.admit(agent, self.governor.host.now())
    }

    /// Gives `work` the agent's session, with the roles that the agent has now. The session is started or
    /// resumed if need be. If the very first call of `work` finds it pruned, or taken over by another process, `work`
    /// gets up to two more tries. After any call has been made, that is an error, since running `work` again would
    /// repeat the call. The future may be dropped whenever that of `work` may.
    ///
    /// # Errors
    /// Those of `work`. `session_not_found` for an id that is unknown or another principal's, and
    /// `limit_exceeded` if too many sessions are held. Also if the store fails.
    pub async fn with<T, F>(
        &self,
        agent: &Principal,
        name: &SessionName,
        work: impl Fn(Session) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let cache = self.cache(agent)?;
        let mut tries = 0;
        loop {
            tries += 1;
            let found = self.find(&mut *cache.lock().await, agent, name).await;
            let calls = Arc::new(AtomicU64::new(0));
            let result = match &found {
                Ok(session) => {
                    let mut session = session.acting_as(agent.clone())?;
                    session.calls = Some(calls.clone());
                    work(session).await
                }
                Err(error) => Err(error.clone()),
            };
            let code = result.as_ref().err().map(Error::code);
            let is_pruned = found.is_ok() && code == Some(Code::SessionNotFound);
            if !is_pruned && code != Some(Code::SessionTakenOver) {
                return result;
            }
            if let Ok(lost) = &found {
                cache.lock().await.remove_taken_over(lost);
            }
            if calls.load(Ordering::SeqCst) > 0 || tries == TRIES_MAX {
                return result;
            }
        }
    }

    /// Starts a session that has no name but its id.
    ///
    /// # Errors
    /// If too many sessions are held, or the store fails.
    pub async fn start(&self, agent: &Principal) -> Result<SessionId, Error> {
        let cache = self.cache(agent)?;
        let mut cache = cache.lock().await;
        cache.make_room(self.limits.sessions_per_principal_max)?;
        let session = self.governor.start(agent.clone()).await?;
        Ok(cache.insert(session).id().clone())
    }

    /// Finds the id of the agent's session, and starts and resumes nothing.
    ///
    /// # Errors
    /// `session_not_found` if the agent has no such session. Also if the store fails.
    pub async fn id(&self, agent: &Principal, name: &SessionName) -> Result<SessionId, Error> {
        if let Some(session) = self.cache(agent)?.lock().await.get(name) {
            return Ok(session.id().clone());
        }
        let id = self.stored_id(agent, name).await?.ok_or_else(not_found)?;
        let summary = self.governor.operator(agent.clone()).summary(&id).await.map_err(hide_foreign_session)?;
        if summary.initiated_by != agent.name() || summary.scope.as_deref() != agent.scope() {
            return Err(not_found());
        }
        Ok(id)
    }

    /// Closes the agent's session, which frees its name.
    ///
    /// # Errors
    /// As for [`Sessions::id`] and [`Session::close`].
    pub async fn close(&self, agent: &Principal, name: &SessionName) -> Result<SessionId, Error> {
        let id = self.id(agent, name).await?;
        let closed =
            self.with(agent, &SessionName::Id(id.clone()), |session| async move { session.close().await }).await;
        if let Err(error) = closed
            && error.code() != Code::SessionClosed
        {
            return Err(error);
        }
        // A name that leads to it finds nothing from now on, and goes with the next sweep.
        self.cache(agent)?.lock().await.sessions.remove(&id);
        Ok(id)
    }

    /// Waits for the mutations that are under way, also those whose callers have left.
    pub async fn drain(&self) {
        let all: Vec<_> = self.callers().by_name.values().cloned().collect();
        for cache in all {
            let turns: Vec<_> = cache.lock().await.sessions.values().map(|(session, _)| session.turn.clone()).collect();
            for turn in turns {
                drop(turn.lock().await);
            }
        }
    }

    fn callers(&self) -> MutexGuard<'_, Callers> {
        self.callers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cache(&self, agent: &Principal) -> Result<Arc<tokio::sync::Mutex<SessionCache>>, Error> {
        let mut callers = self.callers();
        if callers.swept.elapsed() >= SWEEP_PAUSE {
            callers.sweep(self.limits.idle_max);
        }
        let key = (agent.name().to_owned(), agent.scope().map(String::from));
        if let Some(cache) = callers.by_name.get(&key) {
            return Ok(cache.clone());
        }
        let max = self.limits.principals_max;
        if callers.by_name.len() >= max {
            let message = format!(
                "{max} principals have sessions here already (`principals_max`); spread them over more processes"
            );
            return Err(Error::new(Code::LimitExceeded, message));
        }
        Ok(callers.by_name.entry(key).or_default().clone())
    }

    async fn find(&self, cache: &mut SessionCache, agent: &Principal, name: &SessionName) -> Result<Session, Error> {
        match cache.get(name) {
            Some(session) => Ok(session),
            // Boxed, so that what happens once does not make every call's future large.
            None => Box::pin(self.open(cache, agent, name)).await,
        }
    }

    async fn open(&self, cache: &mut SessionCache, agent: &Principal, name: &SessionName) -> Result<Session, Error> {
        cache.make_room(self.limits.sessions_per_principal_max)?;
        let earlier = self.stored_id(agent, name).await?;
        let mut found = earlier.clone().and_then(|id| cache.get(&SessionName::Id(id)));
        if found.is_none()
            && let Some(id) = &earlier
        {
            found = self.take_up(id, agent, name, cache.default_taken_over).await?;
        }
        let host = &self.governor.host;
        let session = match found {
            Some(session) => session,
            None => {
                let machine = Machine::start_named(host.rules.clone(), agent.clone(), name.clone(), earlier);
                Session::open(&self.governor, None, machine).await?
            }
        };
        cache.names.insert(name.clone(), session.id().clone());
        Ok(cache.insert(session))
    }

    /// Resumes the session that the store has under `name`. Gives `None` if a new session should take the name instead.
    async fn take_up(
        &self,
        id: &SessionId,
        agent: &Principal,
        name: &SessionName,
        default_taken_over: bool,
    ) -> Result<Option<Session>, Error> {
        if *name == SessionName::Default {
            if default_taken_over {
                return Ok(None);
            }
            let summary = self.governor.operator(agent.clone()).summary(id).await?;
            if !summary.is_unfinished() {
                return Ok(None);
            }
        }
        let agent = agent.clone();
        let resumed =
            if self.upgrades { self.governor.upgrade(id, agent).await } else { self.governor.resume(id, agent).await };
        match resumed {
            Err(error) if error.code() == Code::SessionClosed && !matches!(name, SessionName::Id(_)) => Ok(None),
            resumed => resumed.map(Some).map_err(hide_foreign_session),
        }
    }

    /// Looks up which session the store has under one of the agent's names.
    async fn stored_id(&self, agent: &Principal, name: &SessionName) -> Result<Option<SessionId>, Error> {
        let host = &self.governor.host;
        host.run(Machine::find_named(agent.clone(), name.clone(), host.rules.limits())).await
    }
}

impl Callers {
    /// Drops the idle sessions, and the principals that then have none. Whatever a request is using stays.
    fn sweep(&mut self, idle_max: Duration) {
        self.swept = Instant::now();
        self.by_name.retain(|_, cache| {
            let is_in_use = Arc::strong_count(cache) > 1;
            let Ok(mut cache) = cache.try_lock() else { return true };
            cache.retain(|session, used| used.elapsed() < idle_max || session.is_in_use());
            is_in_use || !cache.sessions.is_empty()
        });
    }
}

fn not_found() -> Error {
    Error::new(Code::SessionNotFound, "this principal has no such session; check its name or id")
}

/// Gives the same error for another principal's session as for a missing one, so that a caller cannot probe for ids.
fn hide_foreign_session(error: Error) -> Error {
    if matches!(error.code(), Code::AuthorizationFailed | Code::SessionNotFound) { not_found() } else { error }
}

impl fmt::Debug for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sessions").finish_non_exhaustive()
    }
}
