//! Reads the statement of a contract's `sql`, for a transport that counts its rows in a database.
//!
//! Before a call whose contract has `sql`, Belay asks the tool named [`TOOL`] how many rows the statement touches.
//! The transport that offers that tool checks the text with [`Statement::parse`] and [`Statement::check_countable`],
//! runs what [`Statement::render`] returns in a transaction, and rolls the transaction back.
//!
//! ```
//! use belay_core::sql::{Dialect, Statement, Verb};
//!
//! let statement = Statement::parse("DELETE FROM orders WHERE year < :year;", Dialect::Postgres)?;
//! statement.check_countable()?;
//! assert_eq!(statement.verb(), Verb::Delete);
//! assert_eq!(statement.parameters()[0].name, "year");
//! let sql = statement.render(|index| format!("${}", index + 1));
//! assert_eq!(sql, "DELETE FROM orders WHERE year <  $1 ");
//! # Ok::<(), String>(())
//! ```
//!
//! This is not a full parser. It finds where the statement ends, what kind it is and where its parameters are. The
//! database finds every other mistake.

mod lex;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::lex::{SqlToken, TokenKind};

/// The name of the [internal](crate::ToolInfo::internal) tool that counts rows. Its arguments are `{"statement": TEXT,
/// "params": {NAME: VALUE}}`, and its result is `{"count": ROWS}`.
pub const TOOL: &str = "belay.sql.count";

const BYTES_MAX: usize = 64 << 10;
const ONE: &str = "give one SELECT, UPDATE or DELETE";
const WRITES: [&str; 5] = ["delete", "insert", "merge", "replace", "update"];

/// The database whose rules say where quotes and comments end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Dialect {
    /// SQLite, which also has `[names]` and names in backticks.
    Sqlite,
    /// PostgreSQL, which also has dollar quotes, `E'..'` strings, nested comments and casts with `::`.
    Postgres,
}

/// What a statement does.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verb {
    /// The rows that it returns are counted.
    Select,
    /// The rows that it matches are counted.
    Update,
    /// The rows that it removes are counted.
    Delete,
}

/// A named parameter, written `:name`. A statement lists it once, however often it is used.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Parameter<'a> {
    /// The name, without the colon.
    pub name: &'a str,
    /// Whether every use is the first argument of a function whose name starts with `json`, such as `json_each`. The
    /// statement then expects JSON text for this parameter.
    pub read_as_json: bool,
}

/// Exactly one SELECT, UPDATE or DELETE.
#[derive(Debug)]
pub struct Statement<'a> {
    /// Up to its last token, so with no closing semicolon or comment.
    text: &'a str,
    verb: Verb,
    parameters: Vec<Parameter<'a>>,
    /// Where each `:name` is, and which parameter it is.
    uses: Vec<(Range<usize>, usize)>,
    /// Whether it is a `SELECT count(..)` that returns one row whatever it matches.
    is_select_count: bool,
}

impl<'a> Statement<'a> {
    /// Reads one statement. Semicolons and comments after it are dropped.
    ///
    /// # Errors
    /// A message with the cause and the remedy, if `text`:
    ///
    /// - is not exactly one SELECT, UPDATE or DELETE, or has a WITH that changes rows;
    /// - is over 64 KiB, or has a NUL;
    /// - leaves a quote, a comment or a parenthesis open;
    /// - has a parameter in any form but `:name`.
    pub fn parse(text: &'a str, dialect: Dialect) -> Result<Self, String> {
        if text.len() > BYTES_MAX || text.contains('\0') {
            return Err(format!("a statement has at most {BYTES_MAX} bytes, and no NUL; correct it"));
        }
        let mut tokens = lex::tokens(text, dialect)?;
        while tokens.pop_if(|token| token.is(";")).is_some() {}
        let end = tokens.last().ok_or_else(|| format!("it is empty; {ONE}"))?.span().end;
        if tokens.iter().any(|token| token.is(";")) {
            return Err(format!("it is several statements; {ONE}"));
        }
        let (verb, rest) = verb(&tokens)?;
        let is_select_count = verb == Verb::Select
            && matches!(rest, [name, open, ..] if name.is("count") && open.is("("))
            && !rest.iter().any(|token| token.depth == 0 && (token.is("group") || token.is("over")));

        let mut parameters: Vec<Parameter<'_>> = Vec::new();
        let mut uses = Vec::new();
        for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.kind == TokenKind::Parameter) {
            let name = &token.text[1..];
            let number = parameters.iter().position(|known| known.name == name).unwrap_or_else(|| {
                parameters.push(Parameter { name, read_as_json: true });
                parameters.len() - 1
            });
            parameters[number].read_as_json &= matches!(&tokens[..at], [.., function, open]
                if open.is("(") && function.text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("json")));
            uses.push((token.span(), number));
        }
        Ok(Self { text: &text[..end], verb, parameters, uses, is_select_count })
    }

    /// Returns the kind of statement.
    pub fn verb(&self) -> Verb {
        self.verb
    }

    /// Lists its parameters, in the order of their first use.
    pub fn parameters(&self) -> &[Parameter<'a>] {
        &self.parameters
    }

    /// Checks that the number of the statement's rows says how much a call will touch.
    ///
    /// # Errors
    /// If the statement is a `SELECT count(..)` without `GROUP BY` or `OVER`. It always has one row, which would pass
    /// any cap.
    pub fn check_countable(&self) -> Result<(), &'static str> {
        let remedy = "the rows of a SELECT are counted, and `SELECT count(...)` has one; write `SELECT 1 FROM ...`";
        if self.is_select_count { Err(remedy) } else { Ok(()) }
    }

    /// Returns the text to run, with `placeholder(n)` for the parameter at index `n`. A SELECT is
    /// made to return the number of its rows, so that they never leave the database.
    pub fn render(&self, placeholder: impl Fn(usize) -> String) -> String {
        let mut sql = String::new();
        let mut from = 0;
        for (span, number) in &self.uses {
            sql.extend([&self.text[from..span.start], " ", &placeholder(*number), " "]);
            from = span.end;
        }
        sql += &self.text[from..];
        if self.verb == Verb::Select { format!("SELECT count(*) FROM ({sql}) AS counted") } else { sql }
    }
}

/// Returns the verb of the main statement, and the tokens after it.
fn verb<'t, 'a>(tokens: &'t [SqlToken<'a>]) -> Result<(Verb, &'t [SqlToken<'a>]), String> {
    let writes = |token: &SqlToken<'_>| WRITES.iter().any(|word| token.is(word));
    let mut main = tokens;
    if tokens.first().is_some_and(|first| first.is("with")) {
        // Each part of a WITH ends with a parenthesis, or with a clause that names its columns.
        let starts = |pair: &[SqlToken<'_>]| {
            pair[1].depth == 0
                && (pair[1].is("select") || (writes(&pair[1]) && !pair[0].is("with") && !pair[0].is(",")))
        };
        let at = tokens.windows(2).position(starts).map_or(0, |at| at + 1);
        // `replace` is a function too, and is a statement only where a WITH cannot write.
        let nested =
            |pair: &[SqlToken<'_>]| (pair[0].is("(") || pair[0].is(")")) && writes(&pair[1]) && !pair[1].is("replace");
        if tokens[..at].windows(2).any(nested) {
            return Err("its WITH changes rows, which would not be counted; keep only SELECTs in the WITH".into());
        }
        main = &tokens[at..];
    }
    match main {
        [first, rest @ ..] if first.is("select") => Ok((Verb::Select, rest)),
        [first, rest @ ..] if first.is("update") => Ok((Verb::Update, rest)),
        [first, rest @ ..] if first.is("delete") => Ok((Verb::Delete, rest)),
        _ => Err(format!("it is another kind of statement; {ONE}")),
    }
}
