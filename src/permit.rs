//! For a host that runs tools itself: [`Session::begin`] gives a [`Permit`], and [`Permit::finish`] records the result.
//!
//! ```
//! use belay::permit::Begun;
//! use belay::{Call, ContractSet, Governor, Outcome, Policy, Principal, json};
//!
//! const CONTRACTS: &str = r#"
//! belay_contract: "0.2"
//! tool: send_mail
//! reversibility: irreversible
//! effects: [{ type: send, resource: mail, recipients: 1 }]
//! "#;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), belay::Error> {
//! let governor = Governor::builder()
//!     .contracts(ContractSet::from_yaml(CONTRACTS)?)
//!     .policy(Policy::from_yaml("defaults: { irreversible: allow }")?)
//!     .external_tool("send_mail")
//!     .build()?;
//! let session = governor.start(Principal::new("support-bot")?).await?;
//!
//! let outcome = match session.begin(Call::new("send_mail", json!({ "to": "ana@example.org" }))).await? {
//!     Begun::Answered(outcome) => outcome,
//!     Begun::Permitted(permit) => {
//!         let receipt = format!("sent to {}", permit.request().args()["to"]);
//!         permit.finish(Ok(receipt)).await?
//!     }
//! };
//! assert!(matches!(outcome, Outcome::Done(_)));
//! # Ok(())
//! # }
//! ```
//!
//! Belay still makes the contract's captures, and a rewind its undo calls, through the governor's transports.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use belay_core::exact::Json;
pub use belay_core::permit::PermitId;
use belay_core::{Call, CallError, Error, Machine, Outcome, Principal, Reply, Request, Timestamp, permit};
use serde::Serialize;
use tokio::runtime::Handle;

use crate::host::SharedJournal;
use crate::{Governor, Session, driver, telemetry};

/// What came of beginning a call.
#[derive(Debug)]
#[must_use = "the call may have a permit, which has to be finished"]
pub enum Begun {
    /// Run the tool, and finish the permit.
    Permitted(Permit),
    /// Do not run it: the call was refused or paused, or an earlier try of it has the answer.
    Answered(Outcome),
}

/// The right to run one call's tool, once. For a mutation, its intent is in the store.
///
/// If it is dropped, the call's outcome is unknown. If its process dies, the outcome is unknown from the deadline on.
#[must_use = "a permit that is dropped leaves its call unknown"]
pub struct Permit {
    id: PermitId,
    request: Request,
    deadline: Timestamp,
    shared: Arc<SharedJournal>,
    /// `None` once it is finished or detached.
    open: Option<permit::Permit>,
}

impl Session {
    /// Does what [`Session::govern`] does up to the call of the tool, which the host then makes. A session can have many
    /// permits open. Two that work on the same thing at the same time are conflicts for a rewind.
    ///
    /// If the future is dropped, there is no permit, and the step is recorded as not sent.
    ///
    /// # Errors
    /// As for [`Session::govern`]. An error always means that there is no permit.
    pub async fn begin(&self, call: Call) -> Result<Begun, Error> {
        Ok(self.hand_over(self.call(Machine::begin, call, None).await?))
    }

    /// Does what [`Session::begin`] does, for a client that could lie about the result. It is refused unless the tool is
    /// [external](crate::Builder::external_tool).
    ///
    /// # Errors
    /// As for [`Session::begin`].
    pub async fn begin_external(&self, call: Call) -> Result<Begun, Error> {
        Ok(self.hand_over(self.call(Machine::begin_external, call, None).await?))
    }

    fn hand_over(&self, begun: permit::Begun) -> Begun {
        match begun {
            permit::Begun::Answered(outcome) => Begun::Answered(outcome),
            permit::Begun::Permitted(open) => Begun::Permitted(Permit {
                id: open.id().clone(),
                request: open.request().clone(),
                deadline: open.deadline(),
                shared: self.shared.clone(),
                open: Some(open),
            }),
        }
    }
}

impl Permit {
    /// Returns the id by which [any process can finish it](Governor::finish).
    pub fn id(&self) -> &PermitId {
        &self.id
    }

    /// Returns the call to make. Use these arguments and not the agent's, since an approver may have narrowed them.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Returns when the call has to be over. Once [`late_answer`](crate::Limits::late_answer) has passed too, Belay may
    /// find that it had no effect and let it be made again. A later result is still recorded.
    pub fn deadline(&self) -> Timestamp {
        self.deadline
    }

    /// Returns the time until the deadline, by the governor's clock.
    pub fn time_left(&self) -> Duration {
        let micros = self.deadline.as_micros() - self.shared.host.now().as_micros();
        Duration::from_micros(micros.try_into().unwrap_or(0))
    }

    /// Records what came of the call, repeats its captures and builds its undo. An error's [kind](CallError) is what the
    /// ledger will say about the world. If the future is dropped once it has been polled, a mutation is recorded all the
    /// same.
    ///
    /// # Errors
    /// Only for a read, if the store fails. A mutation that cannot be recorded is [`Outcome::Unknown`].
    pub async fn finish(self, result: Result<impl Serialize, CallError>) -> Result<Outcome, Error> {
        self.finish_with(to_reply(result)).await
    }

    pub(crate) async fn finish_with(mut self, reply: Result<Reply, CallError>) -> Result<Outcome, Error> {
        let Some(open) = self.open.take() else {
            return Err(Error::new(crate::Code::Internal, "the permit has been used"));
        };
        finish(self.shared.clone(), Machine::finish(open, reply)).await
    }

    /// Does what [`Permit::finish`] does, for a call that has failed.
    ///
    /// # Errors
    /// As for [`Permit::finish`].
    pub async fn fail(self, error: CallError) -> Result<Outcome, Error> {
        self.finish_with(Err(error)).await
    }

    /// Gives the permit up and leaves its step open, for whoever gets the id to [finish](Governor::finish).
    pub fn detach(mut self) -> PermitId {
        self.open = None;
        self.id.clone()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // With no runtime left the step stays open, as after a crash.
        if let Some(open) = self.open.take()
            && let Ok(runtime) = Handle::try_current()
        {
            let mut machine = Machine::finish(open, Err(CallError::lost("its permit was dropped")));
            machine.abandon();
            runtime.spawn(finish(self.shared.clone(), machine));
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permit").field(&self.id).finish()
    }
}

impl Governor {
    /// Does what [`Permit::finish`] does, by the permit's id and in any process. It does not take the session over.
    ///
    /// # Errors
    /// `permit_not_found` if the step has its outcome already, or the id is wrong. Also if the store fails before the
    /// step is found. After an error, or if the future is dropped, it is safe to try again.
    pub async fn finish(&self, id: &PermitId, result: Result<impl Serialize, CallError>) -> Result<Outcome, Error> {
        self.finish_as(None, id, to_reply(result)).await
    }

    pub(crate) async fn finish_as(
        &self,
        agent: Option<Principal>,
        id: &PermitId,
        reply: Result<Reply, CallError>,
    ) -> Result<Outcome, Error> {
        let machine = Machine::finish_by_id(&self.host.rules, id.clone(), agent, reply);
        finish(self.host.journal(Some(id.session()))?, machine.attach(self.attachment.clone())).await
    }
}

async fn finish(shared: Arc<SharedJournal>, machine: Machine<Outcome>) -> Result<Outcome, Error> {
    let session = shared.session.clone();
    telemetry::observe(&session, machine, |machine| driver::run(shared, None, machine)).await
}

/// A result that cannot be written still means that the tool has run.
pub(crate) fn to_reply(result: Result<impl Serialize, CallError>) -> Result<Reply, CallError> {
    let unwritable = |error: Error| CallError::lost(format!("it ran, and its result is not JSON: {error}"));
    Ok(Reply::exact(Json::of(&result?).map_err(unwritable)?, None))
}
