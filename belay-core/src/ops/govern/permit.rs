//! `begin` and `finish` as two operations, for a host that runs the tool itself in between.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::conclusion::{Concluded, Conclusion};
use super::throttle::{self, CallJob};
use super::{Governed, Governing};
use crate::base::error::{Code, Error};
use crate::base::permit_id::PermitId;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::machine::{CancelSafety, Cx, Job, Machine, PollResult};
use crate::model::call::{Call, Runner};
use crate::model::call_error::CallError;
use crate::model::outcome::{Outcome, Problem};
use crate::model::tool::Attachment;
use crate::model::tool::{ExactReply, Reply, Request};
use crate::ops::step::{DelegatedRead, Delegation, Execution, Work};
use crate::records::session_secrets::Recall;
use crate::session::owner::Owner;
use crate::session::rules::{Catalog, Rules};

/// What came of beginning a call.
#[derive(Debug)]
#[must_use = "the call may have a permit, which has to be finished"]
pub enum Begun {
    /// The host may run the tool.
    Permitted(Permit),
    /// The host must not: the call was refused or paused, or an earlier try of it has the answer.
    Answered(Outcome),
}

/// The right to run one call's tool, once. For a mutation, its intent is in the store.
///
/// Give it to [`Machine::finish`] with what came of the call. A step whose permit is never finished is indeterminate
/// from its deadline on.
#[must_use = "a permit has to be finished"]
pub struct Permit {
    delegation: Box<Delegation>,
    owner: Arc<Owner>,
    /// That of the machine which began the call.
    attachment: Option<Attachment>,
}

impl Permit {
    /// Returns the id by which [any process can finish it](Machine::finish_by_id).
    pub fn id(&self) -> &PermitId {
        &self.delegation.id
    }

    /// Returns the call to make. Its arguments differ from the agent's if an approver has narrowed them.
    pub fn request(&self) -> &Request {
        &self.delegation.request
    }

    /// Returns when the call has to be over. From then on, others may find that it had no effect, and make it again.
    pub fn deadline(&self) -> Timestamp {
        self.delegation.deadline
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permit").field(self.id()).finish()
    }
}

impl Machine<Begun> {
    /// Does what [`Machine::govern`] does up to the call of the tool, and gives a permit for that. An error as the answer
    /// means that there is no permit.
    pub fn begin(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        throttle::machine::<Permitting>(owner, catalog, Call { runner: Runner::Host, ..call })
    }

    /// Does the same for a client whose word is not trusted, and so only for an [external](Rules::external_tools) tool.
    /// The undo of any other must not be built from a result that a client may have made up.
    pub fn begin_external(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        throttle::machine::<Permitting>(owner, catalog, Call { runner: Runner::Client, ..call })
    }
}

struct Permitting(Governing);

impl CallJob for Permitting {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Self(Governing::new(owner, catalog, call))
    }

    fn refused(problem: Problem) -> Result<Begun, Error> {
        Ok(Begun::Answered(Outcome::Refused(problem)))
    }
}

impl Job for Permitting {
    type Output = Begun;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Begun> {
        Poll::Ready(Ok(match ready!(self.0.advance(cx))? {
            Governed::Answered(outcome) => Begun::Answered(outcome),
            Governed::Delegated(delegation) => Begun::Permitted(Permit {
                delegation,
                owner: self.0.begin.owner().clone(),
                attachment: cx.machine_attachment(),
            }),
        }))
    }

    fn cancel_safety(&self) -> CancelSafety {
        self.0.cancel_safety()
    }

    fn is_call(&self) -> bool {
        true
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.0.tool()
    }

    fn fail(&mut self, error: Error) -> Result<Begun, Error> {
        self.0.fail(error).map(Begun::Answered)
    }
}

impl Machine<Outcome> {
    /// Records what came of a permit's call, and builds its undo. The journal is that of the permit's session. Only a read
    /// can give an error as the answer.
    pub fn finish(permit: Permit, reply: Result<Reply, CallError>) -> Self {
        let Permit { delegation, owner, attachment } = permit;
        let Delegation { request, work, .. } = *delegation;
        let rules = FinishRules::Owner(owner.clone());
        let tool = Some((request.tool, matches!(work, Work::Mutation(_))));
        let finishing = Finishing { rules, tool, phase: Phase::Found(Some(work)), reply: Some(reply.map(Into::into)) };
        Self::new(finishing, &owner.rules.limits).attach(attachment).attach_to_call(request.attachment)
    }

    /// Does what [`Machine::finish`] does, in any process and without taking the session over. With `agent`, the session
    /// must be that principal's. After an error as the answer, nothing is recorded, and it may be tried again.
    pub fn finish_by_id(
        rules: &Rules,
        id: PermitId,
        agent: Option<Principal>,
        reply: Result<Reply, CallError>,
    ) -> Self {
        let finishing = Finishing {
            rules: FinishRules::Host(Box::new(rules.current().into_owned())),
            tool: None,
            phase: Phase::Finding(Box::new((id, agent, Recall::default()))),
            reply: Some(reply.map(Into::into)),
        };
        Self::new(finishing, &rules.limits)
    }
}

struct Finishing {
    rules: FinishRules,
    /// The tool and whether it changes anything, if that is known without the ledger.
    tool: Option<(Arc<str>, bool)>,
    phase: Phase,
    /// The host's reply, until the work has taken it.
    reply: Option<Result<ExactReply, CallError>>,
}

/// Sharing the owner's rules saves a copy of them with each call.
enum FinishRules {
    Owner(Arc<Owner>),
    Host(Box<Rules>),
}

enum Phase {
    Finding(Box<(PermitId, Option<Principal>, Recall)>),
    Found(Option<Work>),
    Concluding(Box<Conclusion>),
    RecordingRead(Box<DelegatedRead>),
}

impl Job for Finishing {
    type Output = Outcome;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Outcome> {
        let rules = match &self.rules {
            FinishRules::Owner(owner) => &owner.rules,
            FinishRules::Host(rules) => rules,
        };
        loop {
            self.phase = match &mut self.phase {
                Phase::Finding(finding) => {
                    let (id, agent, recall) = &mut **finding;
                    ready!(recall.run_once(cx, rules))?;
                    Phase::Found(Some(ready!(find(cx, id, agent.as_ref(), rules))?))
                }
                Phase::Found(work) => match work.take().zip(self.reply.take()) {
                    Some((Work::Mutation(mutation), reply)) => {
                        Phase::Concluding(Box::new(Conclusion::executing(Execution::replied(mutation, reply))))
                    }
                    Some((Work::Read(mut read), reply)) => {
                        read.receive(cx, reply, rules);
                        Phase::RecordingRead(read)
                    }
                    None => return Poll::Ready(Err(Error::impossible("the reply has been taken"))),
                },
                Phase::Concluding(conclusion) => {
                    return Poll::Ready(match ready!(conclusion.run(cx, rules))? {
                        Concluded::Governed(governed) => governed.into_outcome(),
                        Concluded::Undecided => Err(Error::impossible("a permit's reply is no answer to its call")),
                    });
                }
                Phase::RecordingRead(read) => return read.run(cx, rules),
            };
        }
    }

    fn cancel_safety(&self) -> CancelSafety {
        match &self.phase {
            Phase::Found(Some(Work::Mutation(_))) => CancelSafety::OutcomePending,
            Phase::Concluding(conclusion) => conclusion.cancel_safety(),
            Phase::Finding(_) | Phase::Found(_) | Phase::RecordingRead(_) => CancelSafety::Safe,
        }
    }

    fn is_call(&self) -> bool {
        true
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.tool.as_ref().map(|(tool, mutates)| (&**tool, *mutates))
    }

    fn fail(&mut self, error: Error) -> Result<Outcome, Error> {
        let Phase::Concluding(conclusion) = &self.phase else { return Err(error) };
        conclusion.outcome_despite(&error).ok_or(error)
    }
}

/// Gives the same error for a wrong session, principal or secret, so that nobody can probe for any of them.
fn find(cx: &Cx<'_>, id: &PermitId, agent: Option<&Principal>, rules: &Rules) -> PollResult<Work> {
    let hide = |error: Error| if error.code() == Code::SessionNotFound { Work::not_found() } else { error };
    ready!(cx.catch_up_from_snapshot()).map_err(hide)?;
    let is_own = agent.is_none_or(|agent| agent.scoped_name() == cx.state.identity.scoped_name());
    if id.session() != cx.session || !is_own {
        return Poll::Ready(Err(Work::not_found()));
    }
    Work::find(cx, id, rules)
}
