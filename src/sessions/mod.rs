//! The sessions of many callers, for a service that has authenticated them.

mod cache;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay_core::{Code, Error, ListedTool, Machine, Principal, SessionId, SessionName, TakeUp};
use tokio::time::Instant;

use self::cache::SessionCache;
use crate::catalog;
use crate::governor::Governor;
use crate::session::Session;

const PRINCIPALS_MAX: usize = 10_000;
const IDLE_MAX: Duration = Duration::from_secs(3_600);
const SWEEP_PAUSE: Duration = Duration::from_secs(60);
const TRIES_MAX: usize = 3;

/// Finds each caller its own session, by [name](SessionName), and keeps it open. Cheap to clone.
///
/// No caller reaches another's session. Nor can a caller avoid a new contract by using an old session of its own:
/// such a call is refused with `contract_drift`. Up to 100 sessions are kept for each of 10,000 principals, and a
/// session that has been idle for an hour is dropped from memory.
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
}

struct Callers {
    /// Each principal has a lock, so that its sessions are opened one at a time. Otherwise two of its requests could
    /// both resume a session, and the second would take it over from the first.
    by_name: HashMap<String, Arc<tokio::sync::Mutex<SessionCache>>>,
    swept: Instant,
}

impl Sessions {
    /// Starts with no open session.
    pub fn new(governor: Governor) -> Self {
        Self { governor, callers: Arc::new(Mutex::new(Callers { by_name: HashMap::new(), swept: Instant::now() })) }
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

    /// Lists the tools that the agent has access to, as a new session would.
    ///
    /// # Errors
    /// As for [`Sessions::refresh_tools`].
    pub async fn tools(&self, agent: &Principal) -> Result<Vec<ListedTool>, Error> {
        let host = &self.governor.host;
        let catalog = catalog::current(host).await?;
        Ok(host.rules.tools(agent, &catalog))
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
        cache.check_capacity()?;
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
        if summary.initiated_by != agent.name() {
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
        self.cache(agent)?.lock().await.retain(|session, _| *session.id() != id);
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
            callers.sweep();
        }
        if let Some(cache) = callers.by_name.get(agent.name()) {
            return Ok(cache.clone());
        }
        if callers.by_name.len() >= PRINCIPALS_MAX {
            let message =
                format!("{PRINCIPALS_MAX} principals have called within an hour; spread them over more processes");
            return Err(Error::new(Code::LimitExceeded, message));
        }
        Ok(callers.by_name.entry(agent.name().into()).or_default().clone())
    }

    async fn find(&self, cache: &mut SessionCache, agent: &Principal, name: &SessionName) -> Result<Session, Error> {
        match cache.get(name) {
            Some(session) => Ok(session),
            // Boxed, so that what happens once does not make every call's future large.
            None => Box::pin(self.open(cache, agent, name)).await,
        }
    }

    async fn open(&self, cache: &mut SessionCache, agent: &Principal, name: &SessionName) -> Result<Session, Error> {
        cache.check_capacity()?;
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
                Session::open(host.journal(None)?, machine).await?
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
            return match summary.take_up(Some(self.governor.contracts())) {
                TakeUp::Continue => self.governor.resume(id, agent.clone()).await.map(Some),
                TakeUp::Settle => {
                    // Resuming marks the call in flight as indeterminate, so that the new session cannot repeat it.
                    self.governor.resume(id, agent.clone()).await?;
                    Ok(None)
                }
                TakeUp::Leave => Ok(None),
            };
        }
        match self.governor.resume(id, agent.clone()).await {
            Err(error) if error.code() == Code::SessionClosed && matches!(name, SessionName::Chosen(_)) => Ok(None),
            resumed => resumed.map(|session| Some(session.enforce_current_contracts())).map_err(hide_foreign_session),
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
    fn sweep(&mut self) {
        self.swept = Instant::now();
        self.by_name.retain(|_, cache| {
            let is_in_use = Arc::strong_count(cache) > 1;
            let Ok(mut cache) = cache.try_lock() else { return true };
            // Each clone of a session holds its `turn`, so a count above one means that a request has a handle.
            cache.retain(|session, used| used.elapsed() < IDLE_MAX || Arc::strong_count(&session.turn) > 1);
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
