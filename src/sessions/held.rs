//! The sessions that one principal has at hand.

use std::collections::HashMap;
use std::sync::Arc;

use belay_core::{Code, Error, SessionId, SessionName};
use tokio::time::Instant;

use crate::Session;

const SESSIONS_OF_ONE_MAX: usize = 100;

#[derive(Default)]
pub(super) struct Held {
    pub(super) sessions: HashMap<SessionId, (Session, Instant)>,
    pub(super) names: HashMap<SessionName, SessionId>,
    /// Another process has taken the default session, and so is alive.
    pub(super) lost_default: bool,
}

impl Held {
    pub(super) fn get(&mut self, name: &SessionName) -> Option<Session> {
        let id = if let SessionName::Id(id) = name { id } else { self.names.get(name)? };
        let (session, used) = self.sessions.get_mut(id)?;
        *used = Instant::now();
        Some(session.clone())
    }

    pub(super) fn check_room(&self) -> Result<(), Error> {
        if self.sessions.len() < SESSIONS_OF_ONE_MAX {
            return Ok(());
        }
        let message =
            format!("this principal has used {SESSIONS_OF_ONE_MAX} sessions within an hour; close one of them");
        Err(Error::new(Code::LimitExceeded, message))
    }

    pub(super) fn keep(&mut self, session: Session) -> Session {
        self.sessions.insert(session.id().clone(), (session.clone(), Instant::now()));
        session
    }

    /// A newer handle on the same session stays.
    pub(super) fn lose(&mut self, lost: &Session) {
        self.lost_default |= self.names.get(&SessionName::Default) == Some(lost.id());
        self.retain(|session, _| !Arc::ptr_eq(&session.turn, &lost.turn));
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Session, Instant) -> bool) {
        self.sessions.retain(|_, (session, used)| keep(session, *used));
        self.names.retain(|_, id| self.sessions.contains_key(id));
    }
}
