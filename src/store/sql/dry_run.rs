//! The parts of a dry-run transport that do not depend on the database.
//!
//! A contract's `sql` says which rows a call would touch. Before the call, Belay asks the internal tool
//! `belay.sql.count` how many rows those are. To serve that tool, keep a [`DryRuns`] in a
//! [`Transport`](crate::Transport). Answer `tools` with [`DryRuns::tools`], and `call` with [`DryRuns::serve`].
//!
//! What is left to write is the count: bind the values of a [`Query`], run the text from [`Statement::render`] under
//! the time-outs, and always roll back.

use std::sync::Arc;
use std::time::Duration;

use belay_core::sql::TOOL;
pub use belay_core::sql::{Dialect, Parameter, Statement, Verb};
use belay_core::{CallError, Reply, Request, ToolInfo};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

/// The cause and the remedy, for a statement that ran past [`DryRuns::timeout`].
pub const TOO_SLOW: &str = "it was stopped at its time-out; narrow the request, add an index, or raise the time-out";
/// The cause and the remedy, for a statement that waited past [`DryRuns::lock_timeout`].
pub const LOCKED: &str = "another transaction holds a lock that it needs; try again, or raise the lock time-out";
/// The remedy for a statement that the database refuses for any other reason.
pub const CHECK_STATEMENT: &str = "check the arguments, and the contract's `sql`";

const AT_ONCE_MAX: usize = 8;

/// The limits of one dry-run transport. It and its clones together run at most 8 counts at once.
#[derive(Clone, Debug)]
pub struct DryRuns {
    /// How long a statement may run: 5 seconds by default. The transport must enforce it.
    pub timeout: Duration,
    /// How long a statement may wait for a lock: 1 second by default. The transport must enforce it.
    pub lock_timeout: Duration,
    permits: Arc<Semaphore>,
}

/// A statement, and the value of each of its parameters.
#[derive(Debug)]
pub struct Query<'a> {
    /// One SELECT, UPDATE or DELETE.
    pub statement: Statement<'a>,
    /// The values, in the order of [`Statement::parameters`].
    pub values: Vec<(Parameter<'a>, &'a Value)>,
}

impl Default for DryRuns {
    fn default() -> Self {
        let permits = Arc::new(Semaphore::new(AT_ONCE_MAX));
        Self { timeout: Duration::from_secs(5), lock_timeout: Duration::from_secs(1), permits }
    }
}

impl DryRuns {
    /// Lists the one tool that a dry-run transport offers.
    pub fn tools() -> Vec<ToolInfo> {
        vec![ToolInfo::new(TOOL).read_only(true).internal()]
    }

    /// Keeps a time-out between 1 ms and 1 hour. Zero is ruled out because PostgreSQL takes it to mean no time-out.
    pub fn clamp_timeout(timeout: Duration) -> Duration {
        timeout.clamp(Duration::from_millis(1), Duration::from_secs(3_600))
    }

    /// Reads a request, and answers it with the number of rows that `count` finds.
    ///
    /// `count` must commit nothing, also if its future is dropped. Its error gives a cause and a remedy.
    ///
    /// # Errors
    /// A [rejection](CallError::rejected) if the request is not one countable statement with all of its values, or if
    /// `count` fails. [Not sent](CallError::not_sent) outside a tokio runtime.
    pub async fn serve<'a, F: Future<Output = Result<u64, String>>>(
        &self,
        request: &'a Request,
        dialect: Dialect,
        count: impl FnOnce(Query<'a>) -> F,
    ) -> Result<Reply, CallError> {
        let query = Query::read(request, dialect).map_err(CallError::rejected)?;
        tokio::runtime::Handle::try_current()
            .map_err(|_| CallError::not_sent("no tokio runtime is running; make the call inside one"))?;
        let _permit = self.permits.acquire().await;
        let rows = count(query).await.map_err(CallError::rejected)?;
        Ok(json!({ "count": rows }).into())
    }
}

impl<'a> Query<'a> {
    fn read(request: &'a Request, dialect: Dialect) -> Result<Self, String> {
        let text = request.args()["statement"].as_str().filter(|_| request.tool() == TOOL);
        let statement = Statement::parse(text.ok_or_else(|| format!("call `{TOOL}` with a `statement`"))?, dialect)?;
        statement.check_countable()?;
        let value = |parameter: &Parameter<'a>| match request.args()["params"].get(parameter.name) {
            Some(value) => Ok((*parameter, value)),
            None => Err(format!("`:{}` has no value; add it to `params`", parameter.name)),
        };
        let values = statement.parameters().iter().map(value).collect::<Result<_, _>>()?;
        Ok(Self { statement, values })
    }
}
