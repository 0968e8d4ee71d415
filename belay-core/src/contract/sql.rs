//! A contract's `sql`: the statement whose rows are the count of one effect.

use serde_json::{Map, Value};

use super::file::{EffectFile, SqlFile};
use super::secrets;
use crate::base::effect::EffectType;
use crate::base::exact::Json;
use crate::lang::expr::{Edition, EvalError, Expr, Grammar, Path, Scope, Template};
use crate::lang::source::{Diagnostic, Located as _};
use crate::lang::sql::{Dialect, Statement, TOOL, Verb};
use crate::model::tool::Request;

/// A contract's `sql`, compiled.
#[derive(Clone, Debug)]
pub(crate) struct Sql {
    statement: String,
    params: Vec<Param>,
    /// The position, in the contract's `effects`, of the effect whose count is the number of rows.
    pub(super) effect: usize,
}

/// A named parameter of the statement, and the template for its value.
#[derive(Clone, Debug)]
struct Param {
    name: String,
    value: Template,
    /// Whether the value is built from a redacted one.
    secret: bool,
}

impl Sql {
    /// Gives `None` if there is no effect to count.
    pub(super) fn compile(
        written: &SqlFile,
        effects: &[EffectFile],
        redact: &[Path],
        grammar: Grammar<'_>,
    ) -> Result<Option<Self>, Diagnostic> {
        let given = written.params.clone().unwrap_or_default();
        // A contract does not say which database it is for. The adapter reads it again, by its own rules.
        let check = |dialect| check(&written.statement, &given, dialect, grammar.edition);
        let verb = check(Dialect::Postgres).or_else(|diagnostic| check(Dialect::Sqlite).map_err(|_| diagnostic))?;
        let param = |(name, value): (&String, &Value)| {
            let value = template(value, grammar).at(name.as_str())?;
            let secret = value.paths().iter().any(|path| redact.iter().any(|secret| secrets::overlap(secret, path)));
            Ok(Param { name: name.clone(), value, secret })
        };
        let params = given.iter().map(param).collect::<Result<_, Diagnostic>>().at("params")?;
        // The count goes to the first effect of the statement's own kind, or else to the first that is no read.
        let rank = |effect: &EffectFile| match (verb, effect.kind) {
            (Verb::Update, EffectType::Update) | (Verb::Delete, EffectType::Delete) => 0,
            (_, EffectType::Read) => 2,
            _ => 1,
        };
        let effect = (0..effects.len()).min_by_key(|at| rank(&effects[*at]));
        Ok(effect.map(|effect| Self { statement: written.statement.clone(), params, effect }))
    }

    pub(crate) fn request(&self, scope: &Scope<'_>) -> Result<Request, EvalError> {
        let params = self.params.iter().map(|param| Ok((param.name.clone(), param.value.fill(scope)?)));
        let params: Json = params.collect::<Result<_, EvalError>>()?;
        Ok(Request::exact(TOOL, Json::from_iter([("params", params), ("statement", self.statement.as_str().into())])))
    }

    /// Lists the values of a request's parameters that are built from a redacted value.
    pub(crate) fn secrets<'r>(&self, request: &'r Request) -> impl Iterator<Item = &'r Json> {
        self.params
            .iter()
            .filter(|param| param.secret)
            .map(|param| &request.exact_args()["params"][param.name.as_str()])
    }
}

fn check(text: &str, given: &Map<String, Value>, dialect: Dialect, edition: Edition) -> Result<Verb, Diagnostic> {
    let statement = Statement::parse(text, dialect).map_err(Diagnostic::new).at("statement")?;
    // A file in format 0.1 must still load. The adapter refuses its statement later, which makes the count unknown.
    if edition == Edition::V2 {
        statement.check_countable().map_err(Diagnostic::new).at("statement")?;
    }
    let used = || statement.parameters().iter().map(|parameter| parameter.name);
    if let Some(name) = used().find(|name| !given.contains_key(*name)) {
        return Err(Diagnostic::new(format!("`:{name}` has no value; add it to `params`"))).at("statement");
    }
    for name in given.keys() {
        let unused = used().all(|used| used != name);
        Diagnostic::when(unused, name, "the statement has no such parameter; use it there, or remove it")
            .at("params")?;
    }
    Ok(statement.verb())
}

/// In 0.1 a parameter is an expression even if it does not start with `$`, as in `coalesce($args.a, 0)`.
fn template(value: &Value, grammar: Grammar<'_>) -> Result<Template, Diagnostic> {
    match value.as_str().filter(|_| grammar.edition == Edition::V1).map(|text| (text, Expr::compile(text, grammar))) {
        Some((text, expr)) if expr.is_ok() || text.contains('$') => expr.map(Template::Expr),
        _ => Template::compile(value, grammar),
    }
}
