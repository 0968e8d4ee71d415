//! Checks that a name is that of an agent in the ledger, so that a slip in a halt does not pass unseen.

use std::collections::BTreeSet;

use super::ListingSessions;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::suggest;
use crate::ledger::{Envelope, Event};
use crate::machine::{Cx, Input, Job, Machine, Suspend};
use crate::ops::halting;

/// How many other agents' names are kept, to suggest one.
const OTHERS_MAX: usize = 10_000;

struct FindingAgent {
    agent: Principal,
    listing: ListingSessions,
    /// The sessions that are still to be looked at, newest last.
    unread: Option<Vec<SessionId>>,
    others: BTreeSet<String>,
}

impl Machine<()> {
    /// Fails, with the nearest name, unless a halt of `agent` covers the agent of some session. It
    /// reads the first event of each session until it finds one. Any journal will do.
    pub fn check_agent(agent: Principal, limits: &Limits) -> Self {
        Self::new(
            FindingAgent { agent, listing: ListingSessions::default(), unread: None, others: BTreeSet::new() },
            limits,
        )
    }
}

impl Job for FindingAgent {
    type Output = ();

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<(), Suspend> {
        let unread = match &mut self.unread {
            Some(unread) => unread,
            None => self.unread.insert(self.listing.run(cx)?.into_iter().rev().map(|listed| listed.id).collect()),
        };
        if let Some(Input::Page(page)) = cx.input() {
            unread.pop();
            let first = page.events.first().and_then(|event| Envelope::parse(event).ok()?.entry().ok()?);
            if let Some(Event::SessionStarted(started)) = first.map(|entry| entry.event) {
                let name: &str = &started.identity.initiated_by;
                if halting::names(self.agent.name(), name) {
                    return Ok(());
                }
                if self.others.len() < OTHERS_MAX {
                    self.others.insert(name.into());
                }
            }
        }
        if let Some(session) = unread.last() {
            return Err(Suspend::FirstEvent(session.clone()));
        }
        let name = self.agent.name();
        let remedy = match suggest::nearest(name, self.others.iter().map(String::as_str)) {
            Some(nearest) => format!("the nearest is `{nearest}`"),
            None => "check the name and the ledger".into(),
        };
        Err(Error::new(Code::SessionNotFound, format!("no agent called `{name}` has had a session; {remedy}")).into())
    }
}
