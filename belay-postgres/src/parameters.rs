//! Binds JSON values so that each has the type that it would have as a literal.
//!
//! sqlx binds only in binary, where a string is `text` and so cannot be compared with a timestamp.
//! The server is therefore asked which type each parameter needs. Each value is then bound as text, and cast to that
//! type.

use belay::Value;
use belay::store::sql::dry_run::Query;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArguments, PgTypeInfo};
use sqlx::{Arguments, AssertSqlSafe, Executor, PgConnection, SqlSafeStr, Statement};

/// Each type's name, quoted by the server, and whether it is an array. The modifier -1 gives a name that implies no
/// length, such as `bpchar` in place of `character`.
const TYPES: &str = "
    SELECT pg_catalog.format_type(id, -1), typcategory = 'A'
    FROM pg_catalog.unnest($1) WITH ORDINALITY AS wanted (id, place) JOIN pg_catalog.pg_type ON oid = id
    ORDER BY place";

/// Returns the text to run, and its arguments.
pub(crate) async fn bind(
    connection: &mut PgConnection,
    query: &Query<'_>,
) -> Result<(String, PgArguments), sqlx::Error> {
    let declared: Vec<_> = query.values.iter().map(|(_, value)| literal_type(value)).collect();
    let plain = AssertSqlSafe(query.statement.render(|at| format!("${}", at + 1))).into_sql_str();
    let prepared = connection.prepare_with(plain, &declared).await?;
    let inferred = prepared.parameters().and_then(|types| types.left()).unwrap_or_default();
    let ids: Vec<Oid> = inferred.iter().filter_map(PgTypeInfo::oid).collect();
    let types: Vec<(String, bool)> = sqlx::query_as(TYPES).bind(ids).fetch_all(connection).await?;
    if types.len() != query.values.len() {
        return Err(sqlx::Error::InvalidArgument("the server counts other parameters; write each as `:name`".into()));
    }

    let mut arguments = PgArguments::default();
    for ((parameter, value), (name, is_array)) in query.values.iter().zip(&types) {
        let text = match value {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            Value::Array(items) if *is_array => Some(array(items)),
            // As text, `id IN (:ids)` would match nothing and count as zero.
            Value::Array(_) | Value::Object(_) if !matches!(name.as_str(), "json" | "jsonb") => {
                return Err(sqlx::Error::InvalidArgument(format!(
                    "`:{0}` is a list or an object where {name} is needed; write `= ANY(:{0})` or `:{0}::jsonb`",
                    parameter.name
                )));
            }
            other => Some(other.to_string()),
        };
        arguments.add(text).map_err(sqlx::Error::Encode)?;
    }
    let cast = |at: usize| match &types[at] {
        // The subquery makes the server parse a long list once, and not again for each row.
        (name, true) => format!("(CAST((SELECT CAST(${} AS {name})) AS {name}))", at + 1),
        (name, false) => format!("(CAST(${} AS {name}))", at + 1),
    };
    Ok((query.statement.render(cast), arguments))
}

/// The numbers are those of `pg_type`, and never change. Zero leaves the type to the server.
fn literal_type(value: &Value) -> PgTypeInfo {
    const BOOLEAN: u32 = 16;
    const BIGINT: u32 = 20;
    const INTEGER: u32 = 23;
    const NUMERIC: u32 = 1700;
    PgTypeInfo::with_oid(Oid(match (value, value.as_i64().map(i32::try_from)) {
        (Value::Bool(_), _) => BOOLEAN,
        (_, Some(Ok(_))) => INTEGER,
        (_, Some(Err(_))) => BIGINT,
        (Value::Number(_), None) => NUMERIC,
        _ => 0,
    }))
}

/// Writes a list in the text form of an array.
fn array(items: &[Value]) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let item = |item: &Value| match item {
        Value::Null => "NULL".to_owned(),
        Value::String(text) => quoted(text),
        Value::Array(items) => array(items),
        other => quoted(&other.to_string()),
    };
    format!("{{{}}}", items.iter().map(item).collect::<Vec<_>>().join(","))
}
