use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::Fuzzer;
use crate::base::limits::Limits;
use crate::lang::expr::{Context, Edition, EvalError, Expr, Grammar, Root, Scope, Template};

const SECRET: &str = "hunter2";
const WORDS: &str = r"and or not in == != <= >= < > + - * / $( ( ) [ ] [*] [0] [99999999999999999999] , . ' \ $result $context
    $item $$ null true 0 0.0000000000000000000000000001 79228162514264337593543950335 18446744073709551615 gone secret big é
    len sum exists starts_with contains matches extract concat glob within if sorted unique flatten excluding require";

fn grammar(edition: Edition, limits: &Limits) -> Grammar<'_> {
    let roots = &[Root::Args, Root::Result, Root::State, Root::Context];
    Grammar { edition, limits, roots, captures: None, in_each: false }
}

fn args() -> Value {
    json!({
        "n": 5, "price": "19.99", "path": "/srv/é/../a", "nil": null, "ids": [3, 1.5, -2], "secret": SECRET, "big": 1e300,
        "rows": [{ "id": 1, "tags": ["a", SECRET] }, { "id": 2, "tags": [] }],
    })
}

fn eval(edition: Edition, text: &str, args: &Value) -> Option<Result<Value, EvalError>> {
    let limits = Limits::default();
    let expr = Expr::compile(text, grammar(edition, &limits)).ok()?;
    let args = &args.into();
    Some(expr.eval(&Scope::new(args, args, Context::default(), &limits)).map(|value| value.to_value()))
}

#[test]
fn an_expression_means_the_same_in_brackets_and_in_both_versions_and_shows_no_value() {
    let seeds = [
        "$args.n > 3 and not ($args.nil == null or 'a' in $args.path)",
        "coalesce($args.gone, $state.nil, -1.5) < $args.price",
        "-$args.n * (2 + $args.price) / 3 - sum($args.ids)",
        "len(unique(flatten($args.rows[*].tags))) >= $args['ids'][0]",
        "if(exists($result.id), concat($args.secret, 1), sorted([$args.big, 'a', [true]]))",
        "require(within($args.path, '/srv') or glob($args.path, '/*/a'), 'why')",
        "starts_with(extract($args.price, '[.](9+)'), '9') and contains($args.rows[0].tags, $args.secret)",
        "excluding($args.rows, 'id', $args.ids) != [$context.step_seq]",
    ];
    let args = args();
    Fuzzer { seeds: &seeds, words: WORDS, cases: 2_000, percent_parsed_min: 10 }.text(|text| {
        let (old, new) = (eval(Edition::V1, text, &args), eval(Edition::V2, text, &args));
        assert!(old.is_none() || old == new || (new.is_some() && text.contains("!=")), "{old:?}, and {new:?}");
        let Some(value) = new else { return false };
        assert!(!value.as_ref().is_err_and(|gap| gap.to_string().contains(SECRET)), "{value:?}");
        assert_eq!(eval(Edition::V2, &format!("[({text})]"), &args), Some(value.map(|value| json!([value]))));
        true
    });
}

#[test]
fn a_template_that_passes_its_check_can_be_filled() {
    let seeds = [
        r#"{"a": ["$args.n", 1, null, "$$5"], "b": "$(len($args.ids) / 2)", "c": "$result.id"}"#,
        r#"{"$each": "$args.rows", "$if": "$item.id < 2", "$do": {"k": "$item.id", "t": {"$each": "$item.tags"}}}"#,
        r#"[{"$each": "$args.ids", "$do": ["$($item * $args.n)", "$state.rows[*].id"]}]"#,
    ];
    let (args, limits) = (args().into(), Limits::default());
    Fuzzer { seeds: &seeds, words: WORDS, cases: 2_000, percent_parsed_min: 10 }.text(|text| {
        let written = serde_json::from_str(text).ok();
        let template = written.and_then(|written| Template::compile(&written, grammar(Edition::V2, &limits)).ok());
        let Some(template) = template else { return false };
        let scope = Scope::new(&args, &args, Context::default(), &limits);
        match (template.check(&scope), template.fill(&scope)) {
            (Ok(()), Ok(_) | Err(EvalError::Later)) | (Err(_), Err(_)) => true,
            disagreement => panic!("{disagreement:?}"),
        }
    });
}

/// A calculation with no more brackets than it needs, how tightly it binds, and its value.
fn calculations() -> impl Strategy<Value = (String, usize, i64)> {
    (-99..99_i64).prop_map(|number| (number.to_string(), 2, number)).prop_recursive(3, 8, 2, |part| {
        (part.clone(), 0..3_usize, part).prop_map(|(a, operator, b)| {
            let (sign, binding, value) = [("+", 0, a.2 + b.2), ("-", 0, a.2 - b.2), ("*", 1, a.2 * b.2)][operator];
            let side = |(text, own, _), least| if own < least { format!("({text})") } else { text };
            (format!("{}{sign}{}", side(a, binding), side(b, binding + 1)), binding, value)
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn arithmetic_is_that_of_integers((text, _, value) in calculations()) {
        prop_assert_eq!(eval(Edition::V2, &text, &Value::Null), Some(Ok(value.into())));
    }
}
