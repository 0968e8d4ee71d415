//! Finding steps, sessions and approvals across a ledger, a page at a time.
//!
//! ```
//! use belay::search::Query;
//! use belay::{Call, Governor, Principal, Tools, Value, json};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), belay::Error> {
//! let tools = Tools::new().read("find_invoice", |_: Value| async { Ok("paid") });
//! let governor = Governor::builder().transport(tools).build()?;
//! let session = governor.start(Principal::new("support-bot")?).await?;
//! session.govern(Call::new("find_invoice", json!({ "id": "invoice-4711" }))).await?;
//!
//! let operator = governor.operator(Principal::new("dana")?);
//! let found = operator.find_steps(Query::new().agent("support-bot").text("invoice-4711")).await?;
//! assert_eq!(&found.items[0].session, session.id());
//! # Ok(())
//! # }
//! ```

pub use belay_core::search::{Found, FoundSession, FoundStep, Query};
use belay_core::{Approval, ApprovalState, Error, Machine};

use crate::operator::Operator;

impl Operator {
    /// Finds one page of steps in any session, oldest first. It only reads, and only the sessions that were active in
    /// the page's time.
    ///
    /// # Errors
    /// If the query is malformed, if the chain of such a session is broken, or if the store fails.
    pub async fn find_steps(&self, query: Query) -> Result<Found<FoundStep>, Error> {
        self.run(None, Machine::find_steps(query, self.host.rules.limits())).await
    }

    /// Finds one page of sessions by their agent and their start, oldest first. It only reads.
    ///
    /// # Errors
    /// If the query is malformed or asks for a tool, a status or a text, or if the store fails.
    pub async fn find_sessions(&self, query: Query) -> Result<Found<FoundSession>, Error> {
        self.run(None, Machine::find_sessions(query, self.host.rules.limits())).await
    }

    /// Finds one page of approvals, oldest first and without their snapshots. With `state`, only those that stand so.
    /// An approval can be found until a day after it expires. It only reads.
    ///
    /// # Errors
    /// If the query is malformed or asks for a step's status, or if the store fails.
    pub async fn find_approvals(&self, query: Query, state: Option<ApprovalState>) -> Result<Found<Approval>, Error> {
        self.show(Machine::find_approvals(query, state, self.host.rules.limits())).await
    }
}
