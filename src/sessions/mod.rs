//! The sessions of many callers, for a service that has authenticated them.

mod held;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay_core::{Code, Error, ListedTool, Machine, Principal, SessionId, SessionName, TakeUp};
use tokio::time::Instant;

use self::held::Held;
use crate::{Governor, Session, driver};

const PRINCIPALS_MAX: usize = 10_000;
const IDLE_MAX: Duration = Duration::from_secs(3_600);
const SWEEP_PAUSE: Duration = Duration::from_secs(60);
const TRIES: usize = 3;

/// Finds each caller its own session, by [name](SessionName), and keeps it at hand. Cheap to clone.
///
/// No caller reaches another's session, or gets round a new contract by an old session of its own: that
/// call is refused with `contract_drift`. It holds up to 100 sessions for each of 10,000 principals, and
/// lets go of one that has been idle for an hour.
///
/// ```
/// use belay::{Call, Governor, Principal, SessionName, Sessions, json};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), belay::Error> {
/// let sessions = Sessions::new(Governor::builder().build()?);
/// let (ana, call) = (Principal::issued("https://id.example.org", "ana")?, &Call::new("weather", json!({})));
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
    /// One principal's sessions are opened one at a time, lest two of its requests take one from each other.
    by_name: HashMap<String, Arc<tokio::sync::Mutex<Held>>>,
    swept: Instant,
}

impl Sessions {
    /// Starts with no session at hand.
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
        self.governor.0.catalog(true).await.map(drop)
    }

    /// Lists the tools that the agent has access to, as a new session would.
    ///
    /// # Errors
    /// As for [`Sessions::refresh_tools`].
    pub async fn tools(&self, agent: &Principal) -> Result<Vec<ListedTool>, Error> {
        Ok(self.governor.0.rules.tools(agent, &*self.governor.0.catalog(false).await?))
    }

    /// Counts a request that is neither a call nor a plan against the agent's rate limits. Calls keep their own tokens.
    ///
    /// # Errors
    /// `rate_limited`, if there were too many.
    #[doc(hidden)]
    pub fn admit(&self, agent: &Principal) -> Result<(), Error> {
        self.governor.0.rules.admit(agent, self.governor.0.now())
    }

    /// Gives `work` the agent's session, with the roles that the agent has now. The session is started or
    /// resumed if need be. If the very first call of `work` finds it taken over by another process, `work` gets
    /// up to two more tries. After any call has been made, that is an error, since running `work` again would repeat
    /// the call. The future may be dropped whenever that of `work` may.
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
        let (held, mut tries) = (self.held(agent)?, 1..);
        loop {
            let found = self.find(&mut *held.lock().await, agent, name).await;
            let calls = Arc::new(AtomicU64::new(0));
            let done = match &found {
                Ok(session) => {
                    let mut session = session.acting_as(agent.clone())?;
                    session.calls = Some(calls.clone());
                    work(session).await
                }
                Err(error) => Err(error.clone()),
            };
            if !done.as_ref().is_err_and(|error| error.code() == Code::SessionTakenOver) {
                return done;
            }
            if let Ok(lost) = &found {
                held.lock().await.lose(lost);
            }
            if calls.load(Ordering::SeqCst) > 0 || tries.next() == Some(TRIES) {
                return done;
            }
        }
    }

    /// Starts a session that has no name but its id.
    ///
    /// # Errors
    /// If too many sessions are held, or the store fails.
    pub async fn start(&self, agent: &Principal) -> Result<SessionId, Error> {
        let held = self.held(agent)?;
        let mut held = held.lock().await;
        held.check_room()?;
        Ok(held.keep(self.governor.start(agent.clone()).await?).id().clone())
    }

    /// Finds the id of the agent's session, and starts and resumes nothing.
    ///
    /// # Errors
    /// `session_not_found` if the agent has no such session. Also if the store fails.
    pub async fn id(&self, agent: &Principal, name: &SessionName) -> Result<SessionId, Error> {
        if let Some(session) = self.held(agent)?.lock().await.get(name) {
            return Ok(session.id().clone());
        }
        let id = self.recorded(agent, name).await?.ok_or_else(not_found)?;
        let summary = self.governor.operator(agent.clone()).summary(&id).await.map_err(concealed)?;
        (summary.initiated_by == agent.name()).then_some(id).ok_or_else(not_found)
    }

    /// Closes the agent's session, which frees its name.
    ///
    /// # Errors
    /// As for [`Sessions::id`] and [`Session::close`].
    pub async fn close(&self, agent: &Principal, name: &SessionName) -> Result<SessionId, Error> {
        let id = self.id(agent, name).await?;
        match self.with(agent, &SessionName::Id(id.clone()), |session| async move { session.close().await }).await {
            Err(error) if error.code() != Code::SessionClosed => return Err(error),
            _ => self.held(agent)?.lock().await.retain(|session, _| *session.id() != id),
        }
        Ok(id)
    }

    /// Waits for the mutations that are under way, also those whose callers have left.
    pub async fn drain(&self) {
        let all: Vec<_> = self.callers().by_name.values().cloned().collect();
        for held in all {
            let turns: Vec<_> = held.lock().await.sessions.values().map(|(it, _)| it.turn.clone()).collect();
            for turn in turns {
                drop(turn.lock().await);
            }
        }
    }

    fn callers(&self) -> MutexGuard<'_, Callers> {
        self.callers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn held(&self, agent: &Principal) -> Result<Arc<tokio::sync::Mutex<Held>>, Error> {
        let mut callers = self.callers();
        if callers.swept.elapsed() >= SWEEP_PAUSE {
            callers.swept = Instant::now();
            callers.by_name.retain(|_, held| {
                let in_use = Arc::strong_count(held) > 1;
                held.try_lock().map_or(true, |mut held| {
                    held.retain(|session, used| used.elapsed() < IDLE_MAX || Arc::strong_count(&session.turn) > 1);
                    in_use || !held.sessions.is_empty()
                })
            });
        }
        if let Some(held) = callers.by_name.get(agent.name()) {
            return Ok(held.clone());
        }
        if callers.by_name.len() >= PRINCIPALS_MAX {
            let message =
                format!("{PRINCIPALS_MAX} principals have called within an hour; spread them over more processes");
            return Err(Error::new(Code::LimitExceeded, message));
        }
        Ok(callers.by_name.entry(agent.name().into()).or_default().clone())
    }

    async fn find(&self, held: &mut Held, agent: &Principal, name: &SessionName) -> Result<Session, Error> {
        match held.get(name) {
            Some(session) => Ok(session),
            // Boxed, so that what happens once does not make every call's future large.
            None => Box::pin(self.open(held, agent, name)).await,
        }
    }

    async fn open(&self, held: &mut Held, agent: &Principal, name: &SessionName) -> Result<Session, Error> {
        held.check_room()?;
        let earlier = self.recorded(agent, name).await?;
        let mut found = earlier.clone().and_then(|id| held.get(&SessionName::Id(id)));
        if let (None, Some(id)) = (&found, &earlier) {
            found = self.take_up(id, agent, name, held.lost_default).await?;
        }
        let host = &self.governor.0;
        let session = match found {
            Some(session) => session,
            None => {
                let machine = Machine::start_named(host.rules.clone(), agent.clone(), name.clone(), earlier);
                Session::open(host.journal(None)?, machine).await?
            }
        };
        held.names.insert(name.clone(), session.id().clone());
        Ok(held.keep(session))
    }

    /// Gives nothing if a new session is to have the name.
    async fn take_up(
        &self,
        id: &SessionId,
        agent: &Principal,
        name: &SessionName,
        lost_default: bool,
    ) -> Result<Option<Session>, Error> {
        if *name == SessionName::Default {
            if lost_default {
                return Ok(None);
            }
            let summary = self.governor.operator(agent.clone()).summary(id).await?;
            return match summary.take_up(Some(self.governor.contracts())) {
                TakeUp::Continue => self.governor.resume(id, agent.clone()).await.map(Some),
                TakeUp::Settle => self.governor.resume(id, agent.clone()).await.map(|_| None),
                TakeUp::Leave => Ok(None),
            };
        }
        match self.governor.resume(id, agent.clone()).await {
            Err(error) if error.code() == Code::SessionClosed && matches!(name, SessionName::Chosen(_)) => Ok(None),
            resumed => resumed.map(|session| Some(session.enforce_current_contracts())).map_err(concealed),
        }
    }

    async fn recorded(&self, agent: &Principal, name: &SessionName) -> Result<Option<SessionId>, Error> {
        let host = &self.governor.0;
        driver::run(host.journal(None)?, None, Machine::find_named(agent.clone(), name.clone(), host.rules.limits()))
            .await
    }
}

fn not_found() -> Error {
    Error::new(Code::SessionNotFound, "this principal has no such session; check its name or id")
}

/// Another principal's session looks like none.
fn concealed(error: Error) -> Error {
    if matches!(error.code(), Code::AuthorizationFailed | Code::SessionNotFound) { not_found() } else { error }
}

impl fmt::Debug for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sessions").finish_non_exhaustive()
    }
}
