//! Opens the session in which `run`, `execute` and `replay` work.
//!
//! A session is one task, so a process joins an earlier one only if it is told which.

use belay::{Code, Governor, Principal, Session, SessionId, SessionName, Sessions, Summary, TakeUp};

use crate::flags::find_session;
use crate::ledger::{Ledger, Ownership};
use crate::output::Out;
use crate::result::{Result, invalid};

/// Opens the session that `wanted` gives by its id or its name, or else a new one. A name that is not in use starts a
/// session.
pub(crate) async fn open_session(
    governor: &Governor,
    agent: Principal,
    wanted: Option<&str>,
    ledger: &Ledger,
    out: &Out,
) -> Result<(Session, Ownership)> {
    let name = match wanted {
        // The start of an id has its `s_`, or a name such as `42` would join a session by chance.
        Some(id) if id == "last" || id.starts_with("s_") => {
            let id = find_session(&governor.operator(agent.clone()), id).await?;
            let owned = own(ledger, &id).await?;
            return Ok((governor.resume(&id, agent).await?, owned));
        }
        Some(name) => name.parse()?,
        None => SessionName::Default,
    };
    let (session, owned) = if name == SessionName::Default {
        let session = governor.start(agent.clone()).await?;
        let owned = own(ledger, session.id()).await?;
        (session, owned)
    } else {
        open_named(governor, &agent, &name, ledger).await?
    };
    let unfinished = governor.unfinished(&agent).await;
    let unfinished = unfinished.inspect_err(|error| out.warn(format!("earlier sessions were not looked at: {error}")));
    for earlier in unfinished.unwrap_or_default().iter().filter(|earlier| earlier.id != *session.id()) {
        take_over(governor, &agent, earlier, &session, ledger).await?;
    }
    Ok((session, owned))
}

async fn open_named(
    governor: &Governor,
    agent: &Principal,
    name: &SessionName,
    ledger: &Ledger,
) -> Result<(Session, Ownership)> {
    let sessions = Sessions::new(governor.clone());
    // The lock comes first, since resuming a session takes it away from a live proxy.
    let known = match sessions.id(agent, name).await {
        Ok(id) => Some((own(ledger, &id).await?, id)),
        Err(error) if error.code() == Code::SessionNotFound => None,
        Err(error) => return Err(error),
    };
    let session = sessions.with(agent, name, |session| async { Ok(session) }).await?;
    let owned = match known {
        Some((owned, id)) if id == *session.id() => owned,
        _ => own(ledger, session.id()).await?,
    };
    Ok((session, owned))
}

/// Recovers the unsettled steps of an earlier session that has no live proxy, and moves its approvals to `session`.
async fn take_over(
    governor: &Governor,
    agent: &Principal,
    earlier: &Summary,
    session: &Session,
    ledger: &Ledger,
) -> Result<()> {
    let take_up = earlier.take_up(Some(governor.contracts()));
    if take_up == TakeUp::Leave {
        return Ok(());
    }
    let Some(_owned) = ledger.own(&earlier.id).await? else { return Ok(()) };
    if !earlier.unsettled.is_empty() {
        governor.resume(&earlier.id, agent.clone()).await?;
    }
    // A session with a name keeps its approvals, since its task will go on under that name.
    if take_up == TakeUp::Continue && earlier.name.is_none() {
        session.inherit_approvals(&earlier.id).await?;
    }
    Ok(())
}

async fn own(ledger: &Ledger, id: &SessionId) -> Result<Ownership> {
    let taken = || invalid(format!("another `belay run` has session {id}; stop that one, or use another session"));
    ledger.own(id).await?.ok_or_else(taken)
}
