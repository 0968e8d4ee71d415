//! One principal's open sessions in this process.

use std::collections::HashMap;
use std::sync::Arc;

use belay_core::{Code, Error, SessionId, SessionName};
use tokio::time::Instant;

use crate::session::Session;

const SESSIONS_PER_PRINCIPAL_MAX: usize = 100;

#[derive(Default)]
pub(super) struct SessionCache {
    /// Each session, and when it was last used.
    pub(super) sessions: HashMap<SessionId, (Session, Instant)>,
    pub(super) names: HashMap<SessionName, SessionId>,
    /// Another process has taken over the default session. That process is alive, so this one does not take it back.
    pub(super) default_taken_over: bool,
}

impl SessionCache {
    pub(super) fn get(&mut self, name: &SessionName) -> Option<Session> {
        let id = match name {
            SessionName::Id(id) => id,
            _ => self.names.get(name)?,
        };
        let (session, used) = self.sessions.get_mut(id)?;
        *used = Instant::now();
        Some(session.clone())
    }

    pub(super) fn check_capacity(&self) -> Result<(), Error> {
        if self.sessions.len() < SESSIONS_PER_PRINCIPAL_MAX {
            return Ok(());
        }
        let message =
            format!("this principal has used {SESSIONS_PER_PRINCIPAL_MAX} sessions within an hour; close one of them");
        Err(Error::new(Code::LimitExceeded, message))
    }

    pub(super) fn insert(&mut self, session: Session) -> Session {
        self.sessions.insert(session.id().clone(), (session.clone(), Instant::now()));
        session
    }

    /// Forgets a handle whose session another process has taken over. If this process has since resumed that session
    /// again, the newer handle stays.
    pub(super) fn remove_taken_over(&mut self, lost: &Session) {
        if self.names.get(&SessionName::Default) == Some(lost.id()) {
            self.default_taken_over = true;
        }
        self.retain(|session, _| !Arc::ptr_eq(&session.turn, &lost.turn));
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Session, Instant) -> bool) {
        self.sessions.retain(|_, (session, used)| keep(session, *used));
        self.names.retain(|_, id| self.sessions.contains_key(id));
    }
}
