//! One principal's open sessions in this process.

use std::collections::HashMap;
use std::collections::HashSet;
use std::sync::Arc;

use belay_core::{Code, Error, SessionId, SessionName};
use tokio::time::Instant;

use crate::session::Session;

/// A full cache drops this share of its sessions at once, so that making room costs little for each.
const EVICTED_SHARE: usize = 8;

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

    /// Makes room for one more session, by forgetting those that were used longest ago. They stay in the store, and are
    /// resumed when they are next asked for.
    pub(super) fn make_room(&mut self, max: usize) -> Result<(), Error> {
        if self.sessions.len() < max {
            return Ok(());
        }
        // The default session would not be resumed, but replaced.
        let default = self.names.get(&SessionName::Default);
        let idle = self.sessions.iter().filter(|(id, (session, _))| Some(*id) != default && !session.is_in_use());
        let mut idle: Vec<_> = idle.map(|(id, (_, used))| (*used, id.clone())).collect();
        idle.sort();
        let evicted: HashSet<_> = idle.into_iter().take(max.div_ceil(EVICTED_SHARE)).map(|(_, id)| id).collect();
        if evicted.is_empty() {
            let message = format!(
                "this principal has {max} sessions in use (`sessions_per_principal_max`); try again when one is idle"
            );
            return Err(Error::new(Code::LimitExceeded, message));
        }
        self.retain(|session, _| !evicted.contains(session.id()));
        Ok(())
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
