//! Finds the session that a principal has under a name, so that a service can take it up after a restart.
//!
//! The record only says where to look. Resuming checks whose session it is.

use std::collections::VecDeque;
use std::task::{Poll, ready};

use super::lifecycle::draft_start;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::machine::RecordPages;
use crate::machine::{Cx, Machine, PollResult, Slot, from_fn, once};
use crate::session::owner::Owner;
use crate::session::rules::Rules;

pub(crate) const PREFIX: &str = "name/";
const NAME_BYTES_MAX: usize = 128;

/// How a caller of a service says which of its sessions it means.
///
/// ```
/// use belay_core::SessionName;
///
/// assert_eq!("default".parse::<SessionName>()?, SessionName::Default);
/// assert!(matches!("ticket-42".parse()?, SessionName::Chosen(_)));
/// assert!(matches!("s_0123456789abcdef".parse()?, SessionName::Id(_)));
/// # Ok::<(), belay_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum SessionName {
    /// Whichever is current. After a restart that is a new one, unless the last has unfinished business.
    #[default]
    Default,
    /// One session for as long as it is open. It starts when the name is first used.
    Chosen(String),
    /// That very session.
    Id(SessionId),
}

impl std::str::FromStr for SessionName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte));
        match name {
            "default" => Ok(Self::Default),
            _ if name.starts_with("s_") => name.parse().map(Self::Id),
            _ if is_plain && (1..=NAME_BYTES_MAX).contains(&name.len()) => Ok(Self::Chosen(name.into())),
            _ => Err(Error::new(
                Code::InvalidRequest,
                format!("that cannot name a session; use its id, or 1 to {NAME_BYTES_MAX} of `A-Za-z0-9._:-`"),
            )),
        }
    }
}

impl SessionName {
    fn slot(&self, cx: &Cx<'_>, agent: &Principal) -> PollResult<Slot<SessionId>> {
        let name = if let Self::Chosen(name) = self { name.as_str() } else { "" };
        cx.record(Digest::of_parts(&[agent.scoped_name().as_bytes(), name.as_bytes()]).record_key(PREFIX))
    }
}

impl Machine<Option<SessionId>> {
    /// Finds the session that was last started under a name. Any journal will do.
    pub fn find_named(agent: Principal, name: SessionName, limits: &Limits) -> Self {
        let job = from_fn(move |cx| match &name {
            SessionName::Id(id) => Poll::Ready(Ok(Some(id.clone()))),
            name => name.slot(cx, &agent).map_ok(|slot| slot.value),
        });
        Self::new(job, limits)
    }
}

/// Starts the keys of the records that list the sessions of one name, of whichever principal, oldest first.
fn index_prefix(name: &str) -> String {
    format!("{PREFIX}all/{}/", Digest::blake3(name.as_bytes()))
}

impl Machine<Vec<SessionId>> {
    /// Finds the sessions that were started under a chosen name, by any principal, newest first. Any journal will do.
    pub fn sessions_named(name: &str, limits: &Limits) -> Self {
        let start = index_prefix(name);
        let mut pages = Some(RecordPages::new(PREFIX).after(start.clone()));
        let mut unchecked = VecDeque::new();
        let mut found = Vec::new();
        let job = from_fn(move |cx| {
            while let Some(index) = &mut pages {
                let page = ready!(index.next::<SessionId>(cx))?.unwrap_or_default();
                pages.take_if(|_| page.last().is_none_or(|last| !last.key().starts_with(&start)));
                unchecked.extend(
                    page.into_iter().filter(|slot| slot.key().starts_with(&start)).filter_map(|slot| slot.value),
                );
            }
            while let Some(session) = unchecked.back() {
                let is_visible =
                    cx.confinement().is_none() || cx.may_see(ready!(cx.identity_of(session)).scope.as_deref());
                found.extend(unchecked.pop_back().filter(|_| is_visible));
            }
            Poll::Ready(Ok(std::mem::take(&mut found)))
        });
        Self::new(job, limits)
    }
}

impl Machine<Owner> {
    /// Starts the session of a new journal under a name, in place of `earlier`, which [`Machine::find_named`] gave.
    /// If a chosen name has gone
    /// to yet another session meanwhile, nothing starts, and the error is [`Code::SessionTakenOver`].
    pub fn start_named(rules: Rules, agent: Principal, name: SessionName, earlier: Option<SessionId>) -> Self {
        let limits = rules.limits.clone();
        let job = once(move |cx| {
            if let SessionName::Id(id) = &name {
                let message = format!("an id cannot be chosen, so {id} was not started; use a name");
                return Poll::Ready(Err(Error::new(Code::InvalidRequest, message)));
            }
            let slot = ready!(name.slot(cx, &agent))?;
            if name != SessionName::Default && slot.value != earlier {
                let message = "another process has just started a session of that name; try again";
                return Poll::Ready(Err(Error::new(Code::SessionTakenOver, message)));
            }
            let chosen = if let SessionName::Chosen(name) = &name { Some(name) } else { None };
            let (owner, mut draft) = draft_start(cx, &rules, &agent, chosen.cloned(), false)?;
            if let Some(name) = chosen {
                let key = format!("{}{}/{}", index_prefix(name), cx.now, cx.session);
                draft.records.push(Slot::absent(key).put(cx.session, None, cx.entropy));
            }
            draft.records.push(slot.put(cx.session, None, cx.entropy));
            Poll::Ready(Ok((owner, draft)))
        });
        Self::new(job, &limits)
    }
}
