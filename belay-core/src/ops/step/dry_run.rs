//! Has the rows of a contract's `sql` counted. No failure stops the call: it makes the count unknown.

use crate::base::exact::Json;
use crate::contract::Sql;
use crate::lang::expr::Scope;
use crate::lang::sql;
use crate::model::call_error::CallError;
use crate::model::tool::Request;
use crate::session::rules::Catalog;
use crate::session::secret::Redactor;

const NO_DATABASE: &str =
    "no database is configured; give the wrap file a `sql_db`, or the governor a dry-run transport";

/// Returns the read that counts the statement's rows, or why there can be none.
pub(super) fn request(statement: &Sql, scope: &Scope<'_>, catalog: &Catalog) -> Result<Request, String> {
    // An upstream's own tool of that name gets no statement, and has no say in the count.
    if !catalog.get(sql::TOOL).is_some_and(|offered| offered.internal) {
        return Err(NO_DATABASE.into());
    }
    statement.request(scope).map_err(|gap| format!("a parameter has no value: {gap}"))
}

/// Returns the count, or why there is none. A database may quote a parameter in its error.
pub(super) fn count(
    statement: &Sql,
    request: &Request,
    reply: Result<Json, CallError>,
    redactor: &Redactor,
) -> Result<u64, String> {
    let answer = reply.map_err(|error| {
        let mut redactor = redactor.clone();
        for secret in statement.secrets(request) {
            redactor.learn_secret(secret);
        }
        redactor.error(error).to_string()
    })?;
    answer["count"].as_u64().ok_or_else(|| format!("`{}` answered with no count", sql::TOOL))
}
