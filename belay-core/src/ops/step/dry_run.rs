//! Has the rows of a contract's `sql` counted. No failure stops the call: it makes the count unknown.

use std::mem;

use serde_json::Value;

use crate::contract::{Contract, Sql};
use crate::lang::expr::Scope;
use crate::lang::sql;
use crate::machine::Cx;
use crate::model::call_error::CallError;
use crate::model::tool::Request;
use crate::session::rules::Catalog;
use crate::session::secret::{Redactor, ValueRole};

const NO_DATABASE: &str =
    "no database is configured; give the wrap file a `sql_db`, or the governor a dry-run transport";

#[derive(Debug, Default)]
pub(super) enum DryRun {
    #[default]
    NotMade,
    Asked(Box<Request>),
    Made(Result<u64, String>),
}

impl DryRun {
    /// Starts it, if the contract has one and it is still to be made.
    pub(super) fn start<'a>(
        &self,
        contract: &Contract,
        scope: impl FnOnce() -> Scope<'a>,
        catalog: &Catalog,
    ) -> Option<Self> {
        let statement = contract.sql.as_ref().filter(|_| self.rows().is_none())?;
        // An upstream's own tool of that name gets no statement, and has no say in the count.
        if !catalog.get(sql::TOOL).is_some_and(|offered| offered.internal) {
            return Some(Self::Made(Err(NO_DATABASE.into())));
        }
        Some(match statement.request(&scope()) {
            Ok(request) => Self::Asked(request.into()),
            Err(gap) => Self::Made(Err(format!("a parameter has no value: {gap}"))),
        })
    }

    /// Returns the read that it waits for.
    pub(super) fn request(&self) -> Option<Request> {
        if let Self::Asked(request) = self { Some((**request).clone()) } else { None }
    }

    /// Takes the answer, if it waits for one.
    pub(super) fn absorb(&mut self, cx: &mut Cx<'_>, contract: &Contract, redactor: &Redactor) {
        *self = match (mem::take(self), &contract.sql) {
            (Self::Asked(request), Some(statement)) => {
                cx.reply().map_or(Self::NotMade, |reply| Self::Made(count(statement, &request, reply, redactor)))
            }
            (other, _) => other,
        };
    }

    pub(super) fn rows(&self) -> Option<&Result<u64, String>> {
        if let Self::Made(rows) = self { Some(rows) } else { None }
    }
}

/// Returns the count, or why there is none. A database may quote a parameter in its error.
fn count(
    statement: &Sql,
    request: &Request,
    reply: Result<Value, CallError>,
    redactor: &Redactor,
) -> Result<u64, String> {
    let answer = reply.map_err(|error| {
        let mut redactor = redactor.clone();
        for secret in statement.secrets(request) {
            redactor.learn(ValueRole::Private, secret);
        }
        redactor.error(error).to_string()
    })?;
    answer["count"].as_u64().ok_or_else(|| format!("`{}` answered with no count", sql::TOOL))
}
