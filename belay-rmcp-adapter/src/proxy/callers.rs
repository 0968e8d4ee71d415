//! Finds the session for a request: the proxy's only session, or one of the authenticated sender's.

use belay::exact::Json;
use belay::{Code, ContractSet, Error, ListedTool, Principal, Session, SessionName, Sessions};

use super::access::Access;
use crate::protocol::SESSION;

pub(super) enum Callers {
    /// All clients share one session.
    One(Session),
    /// Each request has a principal, and each principal has sessions of its own.
    Authenticated(Sessions),
}

/// Who sent a request, and which of their sessions it names.
pub(super) struct Sender {
    pub(super) principal: Option<Principal>,
    /// The session's name from `_meta`, not yet validated.
    pub(super) session: Option<Json>,
}

impl Callers {
    pub(super) fn is_shared(&self) -> bool {
        matches!(self, Self::Authenticated(_))
    }

    /// Returns `None` for a shared proxy, which serves no resources or prompts.
    pub(super) fn access(&self) -> Option<Access<'_>> {
        match self {
            Self::One(session) => Some(Access(session)),
            Self::Authenticated(_) => None,
        }
    }

    /// Says whether access rules may hide some tool from some caller.
    pub(super) fn may_hide_a_tool(&self) -> bool {
        match self {
            Self::One(session) => !session.owner().may_use_every_tool(),
            Self::Authenticated(_) => true,
        }
    }

    pub(super) fn contracts(&self) -> &ContractSet {
        match self {
            Self::One(session) => session.contracts(),
            Self::Authenticated(sessions) => sessions.governor().contracts(),
        }
    }

    pub(super) async fn refresh_tools(&self) -> Result<(), Error> {
        match self {
            Self::One(session) => session.refresh_tools().await.map(drop),
            Self::Authenticated(sessions) => sessions.refresh_tools().await,
        }
    }

    /// Counts a request other than a tool call against its sender's rate limits. The governor counts tool calls.
    pub(super) fn admit(&self, sender: &Sender) -> Result<(), Error> {
        match self {
            Self::One(_) => Ok(()),
            Self::Authenticated(sessions) => sessions.admit(sender.principal.as_ref().ok_or_else(anonymous)?),
        }
    }

    pub(super) async fn tools(&self, sender: &Sender) -> Result<Vec<ListedTool>, Error> {
        match self {
            Self::One(session) => session.visible_tools().await,
            Self::Authenticated(sessions) => {
                sessions.visible_tools(sender.principal.as_ref().ok_or_else(anonymous)?).await
            }
        }
    }

    /// Runs `work` in the sender's session. `input` may be large, so it is cloned only for [`Sessions::with`], which
    /// may run `work` again.
    pub(super) async fn with<I: Clone, T, F>(
        &self,
        sender: &Sender,
        input: I,
        work: impl Fn(Session, I) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        match (self, &sender.principal) {
            (Self::One(session), _) => work(session.clone(), input).await,
            (Self::Authenticated(sessions), Some(principal)) => {
                Box::pin(sessions.with(principal, &sender.name()?, move |session| work(session, input.clone()))).await
            }
            (Self::Authenticated(_), None) => Err(anonymous()),
        }
    }
}

impl Sender {
    fn name(&self) -> Result<SessionName, Error> {
        match &self.session {
            None => Ok(SessionName::Default),
            Some(Json::String(name)) => name.parse(),
            Some(_) => Err(Error::new(Code::InvalidRequest, format!("`{SESSION}` in `_meta` must be text"))),
        }
    }
}

fn anonymous() -> Error {
    let message = "the request has no principal; put the proxy's routes behind a layer that adds one";
    Error::new(Code::AuthenticationFailed, message)
}
