//! The expression language, rule by rule.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::Edition::{V1, V2};
use super::*;

const MISSING: &str = "<missing>";
const INVALID: &str = "<invalid>";
const LATER: &str = "<later>";

fn grammar(edition: Edition, limits: &Limits) -> Grammar<'_> {
    let roots = &[Root::Args, Root::Result, Root::State, Root::Context];
    Grammar { edition, limits, roots, captures: Some(&["before"]), in_each: false }
}

fn args() -> Value {
    json!({
        "n": 5, "price": "19.99", "name": "Zoë", "nil": null, "ids": [1, 2, 3], "x-y": 7, "code": "$args.n",
        "rows": [{ "id": 1, "tags": ["a"], "new": true }, { "id": 2, "tags": ["b", "c"] }],
        "mapping": { "$each": "$args.ids" }, "big": u64::MAX,
    })
}

/// Returns the value, or a marker for the kind of gap.
fn in_scope(limits: &Limits, work: impl FnOnce(&Scope<'_>) -> Result<Json, EvalError>) -> Value {
    let args = args();
    let state = json!({ "before": { "existed": true } });
    let context = Context { session: "s_1", step: 3, principal: "bot", ..Context::default() };
    work(&Scope::new(&args.into(), &state.into(), context, limits)).map(Json::into_value).unwrap_or_else(
        |gap| match gap {
            EvalError::Missing(_) => MISSING.into(),
            EvalError::Invalid(_) => INVALID.into(),
            EvalError::Later => LATER.into(),
            EvalError::Unmet(reason) => reason.into(),
        },
    )
}

fn compile(edition: Edition, text: &str) -> Result<Expr, Diagnostic> {
    Expr::compile(text, grammar(edition, &Limits::default()))
}

fn eval(edition: Edition, text: &str) -> Value {
    let expr = compile(edition, text).unwrap_or_else(|diagnostic| panic!("{diagnostic}"));
    in_scope(&Limits::default(), |scope| Ok(expr.eval(scope)?.into_owned()))
}

fn fill(edition: Edition, template: &Value, limits: &Limits) -> Value {
    let template = Template::compile(template, grammar(edition, limits)).unwrap();
    in_scope(limits, |scope| template.fill(scope))
}

macro_rules! table {
    ($editions:expr; $($text:literal => $want:tt,)*) => {
        for edition in $editions {
            $(assert_eq!(eval(edition, $text), json!($want), "{} in {edition:?}", $text);)*
        }
    };
}

#[test]
fn paths_literals_and_comparisons_mean_the_same_in_both_versions() {
    table! { [V1, V2];
        "$args.n" => 5, "$state.before.existed" => true, "$context.step_seq" => 3, "$context.session_id" => "s_1",
        "$context.principal" => "bot", "$context.timestamp" => "1970-01-01T00:00:00.000000+00:00",
        "-1.5" => (-1.5), "null" => null, r"'it\'s'" => "it's", r#""\d\\""# => r"\d\", "'and'" => "and",
        "$args.n == 5.0" => true, "$args.n == '5'" => false, "$args.n != 6" => true, "true == 1" => false,
        "$args.n < 5" => false, "$args.n > -5" => true, "$args.price < 20" => true, "'10' < '9'" => false,
        "$args.big == 18446744073709551614" => false, "$args.name < 1" => INVALID, "$args.nil > 0" => INVALID,
        "2 in $args.ids" => true, "'2' in $args.ids" => false, "'ë' in $args.name" => true,
        "'nil' in $args" => true, "1 in $args.n" => INVALID,
        "true or false and false" => true, "(true or false) and false" => false, "not 1 == 2" => true,
        "not 0.0" => true, "not ''" => true, "not $args.nil" => true, "not 'false'" => false, "not not $args.ids" => true,
    }
}

#[test]
fn missing_is_not_null() {
    table! { [V1, V2];
        "$args.nil" => null, "$args.gone" => MISSING, "$args.nil.deeper" => MISSING, "$args.ids.length" => MISSING,
        "$args.nil == null" => true, "$args.gone == null" => MISSING, "not $args.gone" => MISSING,
        "$args.gone or true" => true, "$args.gone or false" => MISSING,
        "$args.gone and false" => false, "$args.gone and true" => MISSING,
        "coalesce($args.gone, $args.nil, 0)" => 0, "coalesce($args.gone, $args.nil)" => null,
        "coalesce($args.gone, $args.lost)" => MISSING, "coalesce(false, 1)" => false,
    }
    table! { [V1]; "$args.gone != 1" => true, }
    table! { [V2];
        "$args.gone != 1" => MISSING, "exists($args.nil)" => true, "exists($args.gone)" => false,
        "len($args.gone)" => MISSING, "[1, $args.gone]" => MISSING, "$args.rows[*].new" => MISSING,
    }
}

#[test]
fn what_reads_the_result_waits_for_it() {
    table! { [V2];
        "$result.id" => LATER, "exists($result.id)" => LATER, "coalesce($result.id, 1)" => LATER,
        "$args.gone or $result.ok" => LATER, "$result.ok and false" => false, "coalesce(1, $result.id)" => 1,
    }
}

#[test]
fn version_0_2_adds_indexes_and_decimal_arithmetic() {
    table! { [V2];
        "$args.ids[0]" => 1, "$args.ids[3]" => MISSING, "$args['x-y']" => 7, "$args.rows[*].id" => [1, 2],
        "$args.rows[*].tags[*]" => [["a"], ["b", "c"]], "$args.n[*]" => MISSING, "$args.n in [4, 5]" => true,
        "$args.n <= 5" => true, "$args.n >= 6" => false, "1 + 2 * 3" => 7, "10 - 2 - 3" => 5, "12 / 2 / 3" => 2,
        "0.1 + 0.2 == 0.3" => true, "$args.price * 3" => 59.97, "-$args.n" => (-5), "$args.n -1" => 4, "$(1 + 1)" => 2,
        "1 / 0" => INVALID, "$args.big * $args.big" => INVALID, "$args.name + 1" => INVALID, "true + 1" => INVALID,
    }
}

#[test]
fn functions_answer_or_say_that_they_cannot() {
    table! { [V2];
        "len($args.ids)" => 3, "len($args.name)" => 3, "len($args.mapping)" => 1, "len($args.nil)" => INVALID,
        "sum($args.ids)" => 6, "sum([])" => 0, "sum([$args.price, 0.01])" => 20, "sum([null])" => INVALID,
        "starts_with($args.name, 'Zo')" => true, "starts_with($args.n, '5')" => INVALID,
        "contains($args.ids, 3)" => true, "contains($args.name, 'x')" => false,
        r"matches($args.price, '^\d+\.\d\d$')" => true, "matches($args.ids, '1')" => INVALID,
        r"extract($args.price, '\.(\d+)')" => "99", r"extract($args.price, '\d+')" => "19",
        "extract($args.name, 'q')" => MISSING,
        "concat('n', $args.n, '/', 1.50)" => "n5/1.5", "concat($args.ids, [4])" => [1, 2, 3, 4],
        "concat('a', $args.nil)" => INVALID, "concat([1], 'a')" => INVALID,
    }
}

#[test]
fn another_spelling_of_a_path_changes_no_answer() {
    table! { [V2];
        "glob('.env', '**/.env')" => true, "glob('/a/b/.env', '**/.env')" => true, "glob('a/b.md', '*.md')" => false,
        "glob('a/.env/.', '**/.env')" => true, "glob('public/../secret', 'public/**')" => false,
        "glob('/tmp/..//etc/x', '/etc/**')" => true, "glob('src/a', './src/*')" => true,
        r"glob('C:\a\.env', '**/.env')" => true, "glob('s3://bucket/a', 's3://bucket/*')" => true,
        "within('/srv/a/../b', '/srv/')" => true, "within('/srv', '/srv')" => true, "within('/srv2', '/srv')" => false,
        "within('/srv/../etc', '/srv')" => false, "within('/../srv/a', '/srv')" => true,
        "within('../a', '.')" => false, "within('a/../../a', '..')" => true, "within('../../a', '..')" => false,
        "within('a', '/srv')" => INVALID, "within('x:/../srv/a', '/srv')" => INVALID,
        r"within('C:\a\..\b', 'C:\a')" => false, r"within('C:\..\a\b', 'C:\a')" => true,
    }
}

#[test]
fn version_0_1_refuses_each_addition_and_names_the_remedy() {
    for text in [
        "1 <= 2",
        "1 >= 2",
        "1 + 1",
        "1 - 1",
        "2 * 2",
        "2 / 2",
        "-$args.n",
        "[1]",
        "$(1)",
        "$args.a[0]",
        "len('')",
        "$args.__a__",
    ] {
        assert!(compile(V1, text).unwrap_err().to_string().ends_with("set the version to \"0.2\""), "{text}");
        assert!(compile(V2, text).is_ok(), "{text}");
    }
    assert!(Template::compile(&json!({ "$each": "$args.ids" }), grammar(V1, &Limits::default())).is_err());
    assert!(Template::compile(&json!("$$5"), grammar(V1, &Limits::default())).is_err());
}

#[test]
fn a_broken_expression_is_explained() {
    let broken = [
        "",
        "$args.a = 1",
        "$args.a && true",
        "$arg.a",
        "$item.id",
        "$state.befor",
        "$context.user",
        "$args.x-y",
        "$args.a.0",
        "$args.a[-1]",
        "'open",
        "(1",
        "1 < 2 < 3",
        "True",
        "lenght($args.a)",
        "len(1, 2)",
        "coalesce(1)",
        "matches('a', $args.a)",
        "matches('a', '(')",
        r"matches('a', '\w{64}')",
        "glob('a', '[')",
        "007",
        "100000000000000000000000000001",
        "${args.a}",
    ];
    insta::assert_snapshot!(broken.map(|text| compile(V2, text).unwrap_err().to_string()).join("\n"), @r#"
    in ``: it ends where a value should follow
    in `$args.a = 1`: `=` is no operator; write `==`
    in `$args.a && true`: `&` is no operator; write `and`, `or` or `not`
    in `$arg.a`: `$arg` is not available here; did you mean `$args`?
    in `$item.id`: `$item` is not available here; use one of `$args`, `$result`, `$state`, `$context`
    in `$state.befor`: `$state` has no `befor`; did you mean `before`?
    in `$context.user`: `$context` has no `user`; use one of `session_id`, `step_seq`, `timestamp`, `principal`, `scope`
    in `$args.x-y`: a name cannot hold `-`; write `["x-..."]` (version 0.2), or put spaces around a minus
    in `$args.a.0`: a name must follow `.`; for an element of a list write `[0]` (version 0.2)
    in `$args.a[-1]`: between `[` and `]` goes a whole number, a quoted name or `*`
    in `'open`: the closing ' is missing
    in `(1`: a `)` is missing
    in `1 < 2 < 3`: `<` follows a complete expression; an operator is missing, or text needs `concat`
    in `True`: `True` means nothing alone; quote text, and start a path with a root such as `$args`
    in `lenght($args.a)`: there is no function `lenght`; use one of `coalesce`, `len`, `sum`, `exists`, `starts_with`, `contains`, `matches`, `extract`, `concat`, `glob`, `within`, `if`, `sorted`, `unique`, `flatten`, `excluding`, `require`
    in `len(1, 2)`: `len` takes one argument
    in `coalesce(1)`: `coalesce` takes two or more arguments
    in `matches('a', $args.a)`: `matches` takes a value and a pattern in quotes
    in `matches('a', '(')`: the pattern is broken (error: unclosed group)
    in `matches('a', '\w{64}')`: the pattern compiles to more than 1048576 bytes; repeat less, or write `[a-zA-Z0-9_]` for `\w`, which has the letters of every script
    in `glob('a', '[')`: the pattern is broken (unclosed character class; missing ']')
    in `007`: `007` is not a number of at most 28 digits; write one such as `7` or `0.5`, or quote it
    in `100000000000000000000000000001`: `100000000000000000000000000001` is not a number of at most 28 digits; write one such as `7` or `0.5`, or quote it
    in `${args.a}`: '{' has no meaning here
    "#);
}

#[test]
fn length_and_nesting_are_accepted_up_to_their_limits() {
    let text = |bytes: usize| format!("'{}'", "a".repeat(bytes - 2));
    assert!(compile(V2, &text(4096)).is_ok());
    assert!(compile(V2, &text(4097)).unwrap_err().to_string().contains("4096 bytes (`expression_bytes_max`)"));
    for (open, close) in [("(", ")"), ("[", "]"), ("not ", ""), ("-", ""), ("exists(", ")")] {
        let nested = |depth| format!("{}$args.n{}", open.repeat(depth), close.repeat(depth));
        assert_ne!(eval(V2, &nested(32)), INVALID, "{open}");
        assert!(compile(V2, &nested(33)).unwrap_err().to_string().contains("32 levels"), "{open}");
    }
    assert_eq!(eval(V2, &["1"; 2048].join("+")), 2048);
}

#[test]
fn a_template_evaluates_only_text_that_starts_with_a_dollar() {
    let template = json!({ "a": ["$args.n", 1, null], "b": "len($args.ids)", "$args.n": "$args.nil" });
    for edition in [V1, V2] {
        let filled = fill(edition, &template, &Limits::default());
        assert_eq!(filled, json!({ "a": [5, 1, null], "b": "len($args.ids)", "$args.n": null }));
        assert_eq!(fill(edition, &json!({ "a": 1, "b": ["$args.gone"] }), &Limits::default()), MISSING);
    }
    assert_eq!(fill(V2, &json!(["$$5", "$(len($args.ids))"]), &Limits::default()), json!(["$5", 3]));
}

#[test]
fn data_is_never_evaluated() {
    let template = json!(["$args.code", "$args.mapping", "$('$args.n')", { "$each": "[$args.code]" }]);
    let filled = fill(V2, &template, &Limits::default());
    assert_eq!(filled, json!(["$args.n", { "$each": "$args.ids" }, "$args.n", ["$args.n"]]));
}

#[test]
fn a_mapping_filters_and_builds_each_element() {
    for (template, want) in [
        (json!({ "$each": "$args.ids", "$if": "$item > 1" }), json!([2, 3])),
        (
            json!({ "$each": "$args.rows", "$if": "coalesce($item.new, false)", "$do": { "k": "$item.id" } }),
            json!([{ "k": 1 }]),
        ),
        (json!({ "$each": "$args.rows", "$if": "$item.new" }), json!(MISSING)),
        (
            json!({ "$each": "$args.rows", "$do": [{ "$each": "$item.tags" }, "$item.id"] }),
            json!([[["a"], 1], [["b", "c"], 2]]),
        ),
        (json!({ "$each": "$args.rows", "$do": "$item.new" }), json!(MISSING)),
        (json!({ "$each": "$args.rows", "$if": "$item > 1" }), json!(INVALID)),
        (json!({ "$each": "$args.n" }), json!(INVALID)),
    ] {
        assert_eq!(fill(V2, &template, &Limits::default()), want, "{template}");
    }
    for broken in
        [json!({ "$do": 1 }), json!({ "$each": "$item" }), json!({ "$each": [1] }), json!({ "$each": "[]", "do": 1 })]
    {
        assert!(Template::compile(&broken, grammar(V2, &Limits::default())).is_err(), "{broken}");
    }
}

#[test]
fn a_template_cannot_grow_past_the_limits() {
    let limits = Limits { args_bytes_max: 500, result_bytes_max: 500, ..Limits::default() };
    let nested = |depth| (0..depth).fold(json!(1), |body, _| json!({ "$each": "$args.ids", "$do": body }));
    assert_eq!(fill(V2, &nested(1), &limits), json!([1, 1, 1]));
    assert_eq!(fill(V2, &nested(30), &limits), INVALID);
}

#[test]
fn a_search_for_each_element_of_a_list_ends_at_the_limits() {
    let limits = Limits { args_bytes_max: 20_000, result_bytes_max: 0, ..Limits::default() };
    let fill = |filter: &str, count: usize| {
        let template = Template::compile(&json!({ "$each": "$args.ids", "$if": filter }), grammar(V2, &limits));
        let keys = Value::from_iter((0..count).map(|key| (key.to_string(), key)));
        let args = json!({ "ids": vec![1; count], "text": "x".repeat(16 * count), "keys": keys });
        template
            .unwrap()
            .fill(&Scope::new(&args.into(), &Json::Null, Context::default(), &limits))
            .map(Json::into_value)
    };
    for filter in [
        "2 in $args.ids",
        "$args.ids != $args.ids",
        "sum($args.ids) < 0",
        "len(unique($args.ids)) == 0",
        "matches($args.text, 'y')",
        "len($args.text) == 0",
        "exists($args.ids[*].gone)",
    ] {
        assert_eq!(fill(filter, 100), Ok(json!([])), "{filter}");
        assert!(matches!(fill(filter, 1_000), Err(EvalError::Invalid(_))), "{filter}");
    }
    for quick in ["'a' in $args.keys", "len($args.ids) == 0", "not exists($args.text)"] {
        assert_eq!(fill(quick, 1_000), Ok(json!([])), "{quick}");
    }
}

fn well_formed() -> impl Strategy<Value = String> {
    let leaf = r"\$args\.(n|price|name|nil|ids|big|gone|rows\[\*\]\.id)|\$result|\$context|0|-[1-9]\.5|null|true|'[a/.é]{0,4}'";
    leaf.prop_recursive(4, 24, 2, |part| {
        let operator = r"or|and|==|!=|<|>=|in|\+|-|\*|/";
        prop_oneof![
            (part.clone(), operator, part.clone()).prop_map(|(a, operator, b)| format!("({a} {operator} {b})")),
            ("len|sum|exists", part.clone()).prop_map(|(name, a)| format!("{name}({a})")),
            ("coalesce|concat|contains|within", part.clone(), part)
                .prop_map(|(name, a, b)| format!("{name}({a}, {b})")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_refused_or_means_the_same_again(
        text in r#"(?s).{0,12}|(\$args|\.n|\.ids|\$\(|not |len\(| in |[-+*/<>=(),'"\[\]\\ 0-9.é$]){0,8}"#,
    ) {
        for edition in [V1, V2] {
            match compile(edition, &text) {
                Ok(_) => prop_assert_eq!(eval(edition, &text), eval(edition, &format!("({text})"))),
                Err(diagnostic) => prop_assert!(diagnostic.to_string().starts_with("in `")),
            }
        }
    }

    #[test]
    fn a_predicate_and_its_negation_never_both_hold(text in well_formed()) {
        let holds = |text: &str| {
            let expr = compile(V2, text).unwrap();
            in_scope(&Limits::default(), |scope| expr.selects(scope).map(Json::Bool)) == true
        };
        let negation = format!("not {text}");
        prop_assert!(!(holds(&text) && holds(&negation)));
    }
}

#[test]
fn numeric_texts_are_ordered_as_numbers() {
    for (text, want) in [
        ("'10000.00' > '900.00'", json!(true)),
        ("'-5' < '-3'", json!(true)),
        ("'1.0' >= '1.00' and '1.0' <= '1.00'", json!(true)),
        ("$args.price < '100'", json!(true)),
        ("'1e9' > '900'", json!(INVALID)),
        ("'10,000' > '900'", json!(INVALID)),
        ("' 1000' > '900'", json!(INVALID)),
        ("'100000000000000000000000000000000' > '900'", json!(INVALID)),
        ("'2027-01-15' > '2027'", json!(true)),
        ("'b10' > 'b9'", json!(false)),
        ("'007' == '7'", json!(false)),
    ] {
        let expr = compile(V2, text).unwrap();
        assert_eq!(in_scope(&Limits::default(), |scope| expr.test(scope).map(Json::from)), want, "{text}");
    }
}
