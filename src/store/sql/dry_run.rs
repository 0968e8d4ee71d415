//! What the two dry-run transports share: the tool, its limits, and the reading of a request.

use std::sync::Arc;
use std::time::Duration;

use belay_core::sql::TOOL;
pub use belay_core::sql::{Dialect, Parameter, Statement, Verb};
use belay_core::{CallError, Reply, Request, ToolInfo};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub const TOO_SLOW: &str = "it was stopped at its time-out; narrow the request, add an index, or raise the time-out";
pub const LOCKED: &str = "another transaction holds a lock that it needs; try again, or raise the lock time-out";
pub const CORRECT: &str = "check the arguments, and the contract's `sql`";

const AT_ONCE_MAX: usize = 8;

/// The limits of one transport. Its clones share the turns.
#[derive(Clone, Debug)]
pub struct DryRuns {
    pub timeout: Duration,
    pub lock_timeout: Duration,
    turns: Arc<Semaphore>,
}

/// A statement, and the value of each of its parameters.
#[derive(Debug)]
pub struct Query<'a> {
    pub statement: Statement<'a>,
    pub values: Vec<(Parameter<'a>, &'a Value)>,
}

impl Default for DryRuns {
    fn default() -> Self {
        let turns = Arc::new(Semaphore::new(AT_ONCE_MAX));
        Self { timeout: Duration::from_secs(5), lock_timeout: Duration::from_secs(1), turns }
    }
}

impl DryRuns {
    pub fn tools() -> Vec<ToolInfo> {
        vec![ToolInfo::new(TOOL).read_only(true).internal()]
    }

    /// To PostgreSQL a time-out of zero means none at all.
    pub fn clamp(timeout: Duration) -> Duration {
        timeout.clamp(Duration::from_millis(1), Duration::from_secs(3_600))
    }

    /// Answers a request with what `count` finds. Nothing is ever committed, so each error is a rejection.
    pub async fn serve<'a, F: Future<Output = Result<u64, String>>>(
        &self,
        request: &'a Request,
        dialect: Dialect,
        count: impl FnOnce(Query<'a>) -> F,
    ) -> Result<Reply, CallError> {
        let query = Query::read(request, dialect).map_err(CallError::rejected)?;
        tokio::runtime::Handle::try_current()
            .map_err(|_| CallError::not_sent("no tokio runtime is running; make the call inside one"))?;
        let _turn = self.turns.acquire().await;
        count(query).await.map(|rows| json!({ "count": rows }).into()).map_err(CallError::rejected)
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
