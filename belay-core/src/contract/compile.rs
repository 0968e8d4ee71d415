//! Checks a written contract and compiles its expressions and schemas.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::capture::{Capture, Compare};
use super::file::{CaptureFile, ContractFile, EffectFile, RetryFile, UndoFile, VerificationFile, items};
use super::measure::{EffectRule, Formula, currency_code};
use super::undo::{Expect, UndoRule, VerificationRule};
use super::{Contract, NAME_BYTES_MAX, PathAccess, PathRule, Reconcile, Reversibility, Sql, secrets};
use crate::base::effect::{Basis, EffectType, Quantity};
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::contract::retry::Retry;
use crate::lang::expr::{Edition, Expr, Grammar, Path, Root, Template};
use crate::lang::schema::Schema;
use crate::lang::source::{Diagnostic, Located as _, Scalar, as_typed, each};

/// What an expression can read if it is evaluated before the call.
const BEFORE_CALL: &[Root] = &[Root::Args, Root::State, Root::Context];
/// What an expression can read if it is evaluated after the call.
const AFTER_CALL: &[Root] = &[Root::Args, Root::Result, Root::State, Root::Context];

pub(super) fn compile(file: &ContractFile, limits: &Limits) -> Result<Contract, Diagnostic> {
    check_edition(file)?;
    check_reversibility(file)?;
    let all_names: Vec<&str> = items(&file.capture).iter().map(|capture| capture.name.as_str()).collect();
    let is_made_after =
        |capture: &CaptureFile| file.belay_contract == Edition::V2 && reads_result(&capture.args, limits);
    let before_call = items(&file.capture).iter().filter(|capture| !is_made_after(capture));
    let names: Vec<&str> = before_call.map(|capture| capture.name.as_str()).collect();
    let before =
        Grammar { edition: file.belay_contract, limits, roots: BEFORE_CALL, captures: Some(&names), in_each: false };
    let after = Grammar { roots: AFTER_CALL, ..before };
    let redact = each("redact", file.redact.as_deref().unwrap_or_default(), |_, text| {
        let expr = Expr::compile(
            text,
            Grammar { roots: &[Root::Args, Root::Result, Root::State], captures: Some(&all_names), ..after },
        )?;
        expr.as_path().cloned().ok_or_else(|| Diagnostic::new("expected a path, such as `$args.password`"))
    })?;
    let reconcile = file.reconcile.as_ref().map(|written| {
        let (tool, args) = call(&written.tool, &written.args, before)?;
        let applied_if = Expr::compile(&written.applied_if, after).at("applied_if")?;
        Diagnostic::when(
            !applied_if.reads(Root::Result),
            "applied_if",
            "this ignores what the read finds; test a part of `$result`",
        )?;
        Ok(Reconcile { tool, args, applied_if, result: optional(&written.result, after).at("result")? })
    });

    let undo = each("undo", items(&file.undo), |_, undo| undo_rule(undo, after))?;
    let all_captures = each("capture", items(&file.capture), |at, written| {
        let is_repeated = all_names[..at].contains(&all_names[at]);
        Diagnostic::when(is_repeated, "as", "an earlier capture has this name; choose another")?;
        if is_made_after(written) {
            Diagnostic::when(
                written.dry_run.is_some(),
                "dry_run",
                "a preview comes before the call, so it cannot read `$result`",
            )?;
            return capture(written, &[], after);
        }
        let earlier = names.iter().take_while(|name| **name != written.name).count();
        capture(written, &undo, Grammar { captures: Some(&names[..earlier]), ..before })
    })?;
    let (captures, mut created): (Vec<_>, Vec<_>) =
        all_captures.into_iter().partition(|capture| names.contains(&&*capture.name));
    let verification = file.verification.as_ref().map(|written| verification(written, &all_names, after));
    let (verification, as_capture) = verification.transpose().at("verification")?.unzip();
    // The verification read also serves as a capture of what the call made, unless the contract has such a capture of
    // its own. If a capture from before the call is watched, the read is needed only if it uses `$result`.
    let is_watched = captures.iter().any(Capture::is_watched);
    let is_needed = |capture: &Capture| {
        created.is_empty() && (!is_watched || capture.args.paths().iter().any(|path| path.root == Root::Result))
    };
    if let Some(capture) = as_capture.filter(is_needed) {
        created.push(capture);
    }
    let sql = match &file.sql {
        Some(written) => Sql::compile(written, &file.effects, &redact, before).at("sql")?,
        None => None,
    };
    let counted = sql.as_ref().map(|sql| sql.effect);
    let key_grammar = Grammar { roots: &[Root::Args, Root::Context], ..before };
    Diagnostic::when(file.timeout_ms == Some(0), "timeout_ms", "no tool can answer in no time; give 1 or more")?;
    Ok(Contract {
        tool: name(&file.tool).at("tool")?,
        version: file.version.as_ref().map(version).transpose().at("version")?,
        summary: file.summary.clone(),
        reversibility: file.reversibility,
        effects: each("effects", &file.effects, |at, written| {
            effect(written, counted == Some(at), &captures, &redact, before)
        })?,
        idempotency_key: optional(&file.idempotency_key, key_grammar).at("idempotency_key")?,
        idempotent: file.idempotent.0,
        reconcile: reconcile.transpose().at("reconcile")?,
        input_schema: schema(&file.input_schema).at("input_schema")?,
        output_schema: schema(&file.output_schema).at("output_schema")?,
        timeout: file.timeout_ms.map(|ms| Duration::from_millis(ms.into())),
        retry: file.retry.as_ref().map(retry).transpose().at("retry")?.unwrap_or_default(),
        max_batch: file.constraints.as_ref().map_or(Ok(None), max_batch).at("constraints")?,
        confirm: file.confirm.is_some_and(|flag| flag.0),
        digest: None,
        terms: None,
        has_code: file.code.is_some_and(|flag| flag.0),
        used_as_capture: false,
        conditions: each("conditions", file.conditions.as_deref().unwrap_or_default(), |_, text| {
            Expr::compile(text, after)
        })?,
        rejected_if: on_error(&file.rejected_if, before).at("rejected_if")?,
        verification,
        created,
        paths: paths(file, &captures, before)?,
        captures,
        sql,
        redact,
        undo,
    })
}

fn check_edition(file: &ContractFile) -> Result<(), Diagnostic> {
    if file.belay_contract == Edition::V2 {
        return Ok(());
    }
    Diagnostic::needs_v2(&[
        ("version", file.version.is_some()),
        ("reconcile", file.reconcile.is_some()),
        ("rejected_if", file.rejected_if.is_some()),
        ("input_schema", file.input_schema.is_some()),
        ("output_schema", file.output_schema.is_some()),
        ("timeout_ms", file.timeout_ms.is_some()),
        ("retry", file.retry.is_some()),
        ("confirm", file.confirm.is_some()),
        ("paths", file.paths.is_some()),
        ("code", file.code.is_some()),
        ("capture", items(&file.capture).len() > 1),
        ("undo", items(&file.undo).len() > 1),
    ])?;
    each("capture", items(&file.capture), |_, capture| {
        let CaptureFile { dry_run, absent_if, compare, ignore, per_scope, .. } = capture;
        Diagnostic::needs_v2(&[
            ("dry_run", dry_run.is_some()),
            ("per_scope", per_scope.is_some()),
            ("absent_if", absent_if.is_some()),
            ("compare", compare.is_some()),
            ("ignore", ignore.is_some()),
        ])
    })?;
    if let Some(VerificationFile { absent_if, compare, ignore, .. }) = &file.verification {
        let used = [("absent_if", absent_if.is_some()), ("compare", compare.is_some()), ("ignore", ignore.is_some())];
        Diagnostic::needs_v2(&used).at("verification")?;
    }
    each("undo", items(&file.undo), |_, undo| {
        Diagnostic::needs_v2(&[
            ("when", undo.when.is_some()),
            ("each", undo.each.is_some()),
            ("rejected_if", undo.rejected_if.is_some()),
        ])
    })?;
    Ok(())
}

fn check_reversibility(file: &ContractFile) -> Result<(), Diagnostic> {
    let has_undo = !items(&file.undo).is_empty();
    let has_conditions = file.conditions.as_ref().is_some_and(|conditions| !conditions.is_empty());
    let problem = match (file.reversibility, has_undo, has_conditions) {
        (Reversibility::Irreversible, true, _) => "an irreversible tool has no `undo`; remove it, or say `reversible`",
        (Reversibility::Reversible | Reversibility::Conditional, false, _) => {
            "this needs an `undo`; add one, or say `irreversible`"
        }
        (Reversibility::Conditional, true, false) => "`conditional` needs `conditions`; add some, or say `reversible`",
        _ => return Ok(()),
    };
    Err(Diagnostic::new(problem)).at("reversibility")
}

fn paths(file: &ContractFile, captures: &[Capture], grammar: Grammar<'_>) -> Result<Vec<PathRule>, Diagnostic> {
    if file.paths.is_some() {
        return each("paths", items(&file.paths), |_, written| PathRule::compile(written, grammar));
    }
    let only_reads = !file.effects.is_empty() && file.effects.iter().all(|effect| effect.kind == EffectType::Read);
    let access = if only_reads { PathAccess::Read } else { PathAccess::Change };
    Ok(captures.iter().filter_map(|capture| PathRule::implied_by(capture, access)).collect())
}

fn retry(&RetryFile { max_attempts, initial_delay_ms, maximum_delay_ms }: &RetryFile) -> Result<Retry, Diagnostic> {
    Diagnostic::when(!(1..=10).contains(&max_attempts), "max_attempts", "give a number from 1 to 10")?;
    Diagnostic::when(maximum_delay_ms > 300_000, "maximum_delay_ms", "give at most 300000")?;
    let too_long = initial_delay_ms > maximum_delay_ms.min(60_000);
    Diagnostic::when(too_long, "initial_delay_ms", "give at most 60000, and no more than `maximum_delay_ms`")?;
    let usual = RetryFile::default();
    if max_attempts == 1 && (initial_delay_ms, maximum_delay_ms) != (usual.initial_delay_ms, usual.maximum_delay_ms) {
        return Err(Diagnostic::new("one attempt has no delays; give a `max_attempts` of 2 or more, or remove them"));
    }
    let [initial_delay, maximum_delay] =
        [initial_delay_ms, maximum_delay_ms].map(|ms| Duration::from_millis(ms.into()));
    Ok(Retry { retries_max: max_attempts - 1, initial_delay, maximum_delay })
}

fn name(text: &str) -> Result<Arc<str>, Diagnostic> {
    let fit = (1..=NAME_BYTES_MAX).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control);
    if !fit {
        return Err(Diagnostic::new(format!(
            "a name has 1 to {NAME_BYTES_MAX} bytes on one line, and no white space at either end"
        )));
    }
    as_typed(text)?;
    Ok(text.into())
}

fn version(Scalar(text): &Scalar) -> Result<Arc<str>, Diagnostic> {
    let parsed = semver::Version::parse(text).map(|_| text.as_str().into());
    parsed.map_err(|_| Diagnostic::new(format!("{text:?} is not an exact SemVer version; write one such as \"1.0.0\"")))
}

fn optional(text: &Option<String>, grammar: Grammar<'_>) -> Result<Option<Expr>, Diagnostic> {
    text.as_ref().map(|text| Expr::compile(text, grammar)).transpose()
}

fn schema(schema: &Option<Map<String, Value>>) -> Result<Option<Schema>, Diagnostic> {
    schema.as_ref().map(|schema| Schema::with_formats(&schema.clone().into()).map_err(Diagnostic::new)).transpose()
}

fn max_batch(constraints: &Map<String, Value>) -> Result<Option<Quantity>, Diagnostic> {
    let read = |value: &Value| {
        Json::from(value)
            .to_decimal()
            .and_then(Quantity::new)
            .ok_or_else(|| Diagnostic::new("expected a number, 0 or more"))
    };
    // Unknown members are allowed here, so a typo in `max_batch` would silently remove the limit.
    for key in constraints.keys().filter(|key| *key != "max_batch" && key.len() < 16) {
        let near = strsim::damerau_levenshtein(&key.to_lowercase(), "max_batch") <= 1;
        Diagnostic::when(near, key, "this limits nothing; did you mean `max_batch`?")?;
    }
    constraints.get("max_batch").map(read).transpose().at("max_batch")
}

fn call(tool: &str, args: &Value, grammar: Grammar<'_>) -> Result<(Arc<str>, Template), Diagnostic> {
    let fit = args.is_object() || args.as_str().is_some_and(|text| text.starts_with('$'));
    Diagnostic::when(!fit, "args", "expected `key: value` pairs; write `{}` for none")?;
    Ok((name(tool).at("tool")?, Template::compile(args, grammar).at("args")?))
}

fn undo_rule(written: &UndoFile, grammar: Grammar<'_>) -> Result<UndoRule, Diagnostic> {
    let inner = Grammar { in_each: written.each.is_some(), ..grammar };
    let (tool, args) = call(&written.tool, &written.args, inner)?;
    Ok(UndoRule {
        tool,
        args,
        when: optional(&written.when, inner).at("when")?,
        each: optional(&written.each, grammar).at("each")?,
        rejected_if: on_error(&written.rejected_if, grammar).at("rejected_if")?,
    })
}

/// Returns the rule, and the same read as a capture, under a name that is not `taken`.
fn verification(
    written: &VerificationFile,
    taken: &[&str],
    grammar: Grammar<'_>,
) -> Result<(VerificationRule, Capture), Diagnostic> {
    let (tool, args) = call(&written.tool, written.args.as_ref().unwrap_or(&Map::new().into()), grammar)?;
    let expect = match &written.expect {
        None => Expect::Success,
        Some(value) if value == "not_found" => Expect::NotFound,
        Some(value) => Expect::Value(Template::compile(value, grammar).at("expect")?),
    };
    let absent_if = on_error(&written.absent_if, grammar).at("absent_if")?;
    let mut name = String::from("verification");
    while taken.contains(&name.as_str()) {
        name.push('_');
    }
    let capture = Capture {
        name: name.into(),
        tool: tool.clone(),
        args: args.clone(),
        dry_run: false,
        per_scope: false,
        // After a step that deletes, the read that verifies its undo is expected to fail.
        keeps_errors: true,
        is_verification: true,
        absent_if: absent_if.clone(),
        compare: compare(&written.compare, grammar)?.unwrap_or(Compare::Whole),
        ignore: ignore(&written.ignore)?,
    };
    Ok((VerificationRule { tool, args, expect, absent_if }, capture))
}

/// Says whether a capture's `args` read `$result`. A template that does not compile gives false here, and its error is
/// reported when the capture is compiled.
fn reads_result(args: &Value, limits: &Limits) -> bool {
    let grammar = Grammar { edition: Edition::V2, limits, roots: AFTER_CALL, captures: None, in_each: false };
    Template::compile(args, grammar).is_ok_and(|args| args.paths().iter().any(|path| path.root == Root::Result))
}

/// Compiles a predicate on `$error`.
fn on_error(text: &Option<String>, grammar: Grammar<'_>) -> Result<Option<Expr>, Diagnostic> {
    optional(text, Grammar { roots: &[Root::Error], ..grammar })
}

fn compare(written: &Option<Value>, grammar: Grammar<'_>) -> Result<Option<Compare>, Diagnostic> {
    match written {
        None => Ok(None),
        Some(Value::Bool(false)) => Ok(Some(Compare::Nothing)),
        Some(Value::String(text)) => {
            let expr = Expr::compile(text, Grammar { roots: &[Root::Snapshot], ..grammar }).at("compare")?;
            let remedy = "this never changes; name a part of `$snapshot`, or write `false`";
            Diagnostic::when(expr.paths().is_empty(), "compare", remedy)?;
            Ok(Some(Compare::Expr(expr)))
        }
        Some(_) => Err(Diagnostic::new("expected a part of `$snapshot`, or `false`")).at("compare"),
    }
}

fn ignore(written: &Option<Vec<String>>) -> Result<Vec<String>, Diagnostic> {
    each("ignore", written.as_deref().unwrap_or_default(), |_, text| {
        let field = text.strip_prefix("$snapshot.").unwrap_or(text).replace("[*]", "");
        if field.is_empty() || field.starts_with("$state") || field.starts_with("$snapshot") || field.contains('[') {
            return Err(Diagnostic::new("expected a field of the snapshot, such as `rev` or `items.updated_at`"));
        }
        Ok(field)
    })
}

fn capture(written: &CaptureFile, undo: &[UndoRule], grammar: Grammar<'_>) -> Result<Capture, Diagnostic> {
    let (tool, args) = call(&written.tool, &written.args, grammar)?;
    let dry_run = written.dry_run.is_some_and(|flag| flag.0);
    let mut read: Vec<_> =
        undo.iter().flat_map(UndoRule::paths).filter(|path| path.reads_capture(&written.name)).cloned().collect();
    read.sort_by_cached_key(ToString::to_string);
    read.dedup();
    let compare = match compare(&written.compare, grammar)? {
        Some(explicit) => explicit,
        None if dry_run => Compare::Nothing,
        None if read.is_empty() || read.iter().any(|path| path.segments.len() < 2) => Compare::Whole,
        None => Compare::Paths(read),
    };
    let absent_if = on_error(&written.absent_if, grammar).at("absent_if")?;
    Ok(Capture {
        name: name(&written.name).at("as")?,
        tool,
        args,
        dry_run,
        per_scope: written.per_scope.is_some_and(|flag| flag.0),
        keeps_errors: grammar.edition == Edition::V1,
        is_verification: false,
        absent_if,
        compare,
        ignore: ignore(&written.ignore)?,
    })
}

fn effect(
    written: &EffectFile,
    counted_by_sql: bool,
    captures: &[Capture],
    redact: &[Path],
    grammar: Grammar<'_>,
) -> Result<EffectRule, Diagnostic> {
    // Quantities are kept in the clear, since totals and explanations are made of them.
    let is_secret = |path: &Path| redact.iter().any(|secret| secrets::overlap(secret, path));
    // A typed tool's function is given the arguments and the snapshot whole, which says nothing of what it reads.
    let reads_secret = |expr: &Expr| !expr.is_code() && expr.paths().iter().any(is_secret);
    let quantity = |field: &Option<Scalar>| {
        Ok(match field.as_ref().map(|Scalar(text)| formula(text, grammar)).transpose()? {
            Some(Formula::Expr(expr)) if expr.as_path().is_some_and(is_secret) => Some(Formula::Length(expr)),
            Some(Formula::Expr(expr)) if reads_secret(&expr) && !expr.is_length() => {
                return Err(Diagnostic::new(
                    "this is computed from a redacted value, and quantities are kept in the clear; use `len` of it, or do not redact it",
                ));
            }
            other => other,
        })
    };
    let amount = written.amount.as_ref().map(|amount| {
        let value = match (&amount.value, Json::from(&amount.value).to_decimal()) {
            (Value::String(text), _) => formula(text, grammar),
            (_, Some(number)) => formula(&number.to_string(), grammar),
            _ => Err(Diagnostic::new("expected a number or an expression")),
        };
        let unfit = !amount.currency.starts_with('$') && currency_code(&amount.currency).is_none();
        Diagnostic::when(unfit, "currency", "expected a code such as `EUR`, or an expression that starts with `$`")?;
        let value = value.at("value")?;
        let currency = Template::compile(&amount.currency.as_str().into(), grammar).at("currency")?;
        let exposes = matches!(&value, Formula::Expr(expr) if reads_secret(expr))
            || matches!(&currency, Template::Expr(expr) if reads_secret(expr));
        Diagnostic::when(
            exposes,
            "value",
            "this reads a redacted value, and amounts are kept in the clear; do one or the other",
        )?;
        Ok((value, currency))
    });
    let mut rule = EffectRule {
        count: quantity(&written.count).at("count")?,
        recipients: quantity(&written.recipients).at("recipients")?,
        amount: amount.transpose().at("amount")?,
        ..EffectRule::without_quantities(written.kind, &name(&written.resource).at("resource")?)
    };
    if counted_by_sql {
        rule.count = Some(Formula::Rows);
    }
    // An effect's basis is the weakest of those of its quantities.
    let formulas = rule.count.iter().chain(&rule.recipients).chain(rule.amount.iter().map(|(value, _)| value));
    rule.basis = formulas.map(|formula| basis(formula, captures)).min().unwrap_or(Basis::Contract);
    Ok(rule)
}

fn formula(text: &str, grammar: Grammar<'_>) -> Result<Formula, Diagnostic> {
    let text = text.trim();
    if let Some(quantity) = Quantity::parse(text.strip_prefix('~').unwrap_or(text).trim_start()) {
        return Ok(Formula::Fixed(quantity));
    }
    if !text.contains('$') {
        return Err(Diagnostic::new(format!(
            "{text:?} is no quantity; write a number such as `3` or `~500`, or an expression such as `$args.ids`"
        )));
    }
    Expr::compile(text, grammar).map(Formula::Expr)
}

fn basis(formula: &Formula, captures: &[Capture]) -> Basis {
    if matches!(formula, Formula::Rows) {
        return Basis::SqlSimulator;
    }
    let read = captures.iter().filter(|capture| formula.paths().iter().any(|path| path.reads_capture(&capture.name)));
    read.map(|capture| if capture.dry_run { Basis::NativeDryRun } else { Basis::DryRun })
        .min()
        .unwrap_or(Basis::Contract)
}
