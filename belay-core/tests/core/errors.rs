//! A broken file is refused with its name, the line and the remedy.

use std::io::ErrorKind;
use std::net::TcpListener;

use belay_core::{ContractSet, Limits, Policy, Source};
use insta::assert_snapshot;

const HEAD: &str = "belay_contract: '0.2'\ntool: t\nreversibility: irreversible\n";

fn contract_error(bytes: impl AsRef<[u8]>) -> String {
    format!("{:?}", ContractSet::from_sources([Source::new("c.yaml", bytes.as_ref())], &Limits::default()).unwrap_err())
}

/// Each text starts on line 4.
fn contract_errors(head: &str, texts: &[&str]) -> String {
    texts.iter().map(|text| contract_error(format!("{head}{text}")) + "\n").collect()
}

fn policy_errors(texts: &[&str]) -> String {
    let load = |text: &str| Policy::from_source(Source::new("p.yaml", text.as_bytes()), &Limits::default());
    texts.iter().map(|text| format!("{:?}\n", load(text).expect_err(text))).collect()
}

#[test]
fn a_wrong_key_or_type_in_a_contract_is_located() {
    let texts = [
        "efects: []",
        "effects: []\ncolour: red",
        "effects:\n  - type: delete\n    resource: r\n    cuont: 1",
        "effects:\n  - type: remove\n    resource: r",
        "effects:\n  - type: Delete\n    resource: r",
        "effects:\n  - type: \"\\e[2J\"\n    resource: r",
        "effects:\n  - type: delete",
        "effects: delete",
        "effects: [[delete, r]]",
        "effects: []\ntool: again",
        "effects: []\nconstraints:\n  max_bacth: 5",
        "effects: []\ntimeout_ms: 5s",
        "effects: []\nidempotent: maybe",
        "",
    ];
    assert_snapshot!(contract_errors(HEAD, &texts), @r#"
    contract_invalid: c.yaml:4: efects: there is no such key; did you mean `effects`?
    contract_invalid: c.yaml:5: colour: there is no such key; use one of `belay_contract`, `tool`, `version`, `summary`, `reversibility`, `effects`, `capture`, `undo`, `conditions`, `verification`, `idempotent`, `idempotency_key`, `redact`, `sql`, `constraints`, `provenance`, `reconcile`, `rejected_if`, `input_schema`, `output_schema`, `timeout_ms`, `retry`, `confirm`, `paths`, `code`
    contract_invalid: c.yaml:7: effects[0].cuont: there is no such key; did you mean `count`?
    contract_invalid: c.yaml:5: effects[0].type: `remove` is not allowed; use one of `create`, `update`, `delete`, `send`, `spend`, `execute`, `read`
    contract_invalid: c.yaml:5: effects[0].type: `Delete` is not allowed; did you mean `delete`?
    contract_invalid: c.yaml:5: effects[0].type: `\u{1b}[2J` is not allowed; use one of `create`, `update`, `delete`, `send`, `spend`, `execute`, `read`
    contract_invalid: c.yaml:5: effects[0]: `resource` is missing; add it
    contract_invalid: c.yaml:4: effects: expected a list, found string "delete"
    contract_invalid: c.yaml:4: effects[0]: expected `key: value` pairs, found a list
    contract_invalid: c.yaml:5: duplicate mapping key `tool` is not allowed here; keep one of the two
    contract_invalid: c.yaml:6: constraints.max_bacth: this limits nothing; did you mean `max_batch`?
    contract_invalid: c.yaml:5: timeout_ms: expected a whole number, 0 or more, found string "5s"
    contract_invalid: c.yaml:5: idempotent: expected `true` or `false`
    contract_invalid: c.yaml:1: `effects` is missing; add it
    "#);
}

#[test]
fn a_statement_that_cannot_be_counted_is_refused() {
    let texts = [
        "effects: []\nsql:\n  statement: DELETE FROM t; COMMIT",
        "effects: []\nsql:\n  statement: SELECT count(*) FROM t",
        "effects: []\nsql:\n  statement: DELETE FROM t WHERE a = :a",
        "effects: []\nsql:\n  statement: DELETE FROM t WHERE a = ':a'\n  params:\n    a: $args.a",
    ];
    assert_snapshot!(contract_errors(HEAD, &texts), @r"
    contract_invalid: c.yaml:6: sql.statement: it is several statements; give one SELECT, UPDATE or DELETE
    contract_invalid: c.yaml:6: sql.statement: the rows of a SELECT are counted, and `SELECT count(...)` has one; write `SELECT 1 FROM ...`
    contract_invalid: c.yaml:6: sql.statement: `:a` has no value; add it to `params`
    contract_invalid: c.yaml:8: sql.params.a: the statement has no such parameter; use it there, or remove it
    ");
}

#[test]
fn a_contract_that_cannot_work_is_refused() {
    let texts = [
        "effects: []\nundo: { tool: u }",
        "effects:\n  - { type: delete, resource: r, count: many }",
        "effects:\n  - { type: delete, resource: r, count: -1 }",
        "effects:\n  - { type: delete, resource: r, count: $result.n }",
        "effects:\n  - { type: spend, resource: r, amount: { value: 1, currency: € } }",
        "effects: []\ncapture:\n  tool: r\n  as: b\n  args:\n    id: $arg.id",
        "effects: []\ncapture:\n  - { tool: r, as: b }\n  - { tool: r, as: b }",
        "effects: [{ type: delete, resource: r }]\ncapture: { tool: t, as: b }",
        "effects: []\nversion: 1.0",
        "effects: []\nredact: [password]",
        "effects: []\nretry: { max_attempts: 11 }",
        "effects: []\ninput_schema: { type: text }",
        "effects: []\n---\n\nbelay_contract: '0.1'\ntool: t\nreversibility: irreversible\neffects: []",
    ];
    assert_snapshot!(contract_errors(HEAD, &texts), @r#"
    contract_invalid: c.yaml:3: reversibility: an irreversible tool has no `undo`; remove it, or say `reversible`
    contract_invalid: c.yaml:5: effects[0].count: "many" is no quantity; write a number such as `3` or `~500`, or an expression such as `$args.ids`
    contract_invalid: c.yaml:5: effects[0].count: "-1" is no quantity; write a number such as `3` or `~500`, or an expression such as `$args.ids`
    expression_invalid: c.yaml:5: effects[0].count: in `$result.n`: `$result` is not available here; use one of `$args`, `$state`, `$context`
    contract_invalid: c.yaml:5: effects[0].amount.currency: expected a code such as `EUR`, or an expression that starts with `$`
    expression_invalid: c.yaml:9: capture[0].args.id: in `$arg.id`: `$arg` is not available here; did you mean `$args`?
    contract_invalid: c.yaml:7: capture[1].as: an earlier capture has this name; choose another
    contract_invalid: c.yaml:5: capture[0].tool: `t` changes things, says its contract; name a read
    contract_invalid: c.yaml:5: version: "1" is not an exact SemVer version; write one such as "1.0.0"
    expression_invalid: c.yaml:5: redact[0]: in `password`: `password` means nothing alone; quote text, and start a path with a root such as `$args`
    contract_invalid: c.yaml:5: retry.max_attempts: give a number from 1 to 10
    contract_invalid: c.yaml:5: input_schema: this is not a usable JSON Schema (at `/type`, "text" is not valid under any of the schemas listed in the 'anyOf' keyword); correct it
    contract_invalid: c.yaml:7: `t` has a contract already, at c.yaml:1; keep one of the two
    "#);
}

#[test]
fn a_newer_feature_names_the_version_that_has_it() {
    let texts = [
        "effects: []\ntimeout_ms: 5",
        "effects: []\ncapture:\n  tool: r\n  as: b\n  compare: false",
        "effects:\n  - { type: delete, resource: r, count: len($args.ids) }",
    ];
    assert_snapshot!(contract_errors(&HEAD.replace("0.2", "0.1"), &texts) + &contract_error(HEAD.replace("0.2", "0.3")), @r#"
    contract_invalid: c.yaml:5: timeout_ms: this is not in version 0.1; set the version to "0.2"
    contract_invalid: c.yaml:8: capture[0].compare: this is not in version 0.1; set the version to "0.2"
    expression_invalid: c.yaml:5: effects[0].count: in `len($args.ids)`: `len` is not in version 0.1; set the version to "0.2"
    contract_invalid: c.yaml:1: belay_contract: version "0.3" is unknown; use "0.1" or "0.2", or a newer Belay
    "#);
}

#[test]
fn pasted_text_that_only_looks_right_is_refused() {
    let contracts = [
        "effects: [{ type: delete, resource: “crm.record” }]",
        "effects: []\ncapture: { tool: r, as: b, args: { id: “$args.id” } }",
        "effects: []\ncapture: { tool: r, as: b, args: { id: \u{a0}$args.id } }",
    ];
    let policies = ["tools: [{ match: “drop_*”, verdict: deny }]", "tools: [{ match: drop\u{200b}, verdict: deny }]"];
    assert_snapshot!(contract_errors(HEAD, &contracts) + &policy_errors(&policies), @r#"
    contract_invalid: c.yaml:4: effects[0].resource: `“crm.record”` has a curly quote or an invisible character; type it again plainly
    contract_invalid: c.yaml:5: capture[0].args.id: an expression starts with `$`; remove the white space or the curly quotes around it
    contract_invalid: c.yaml:5: capture[0].args.id: an expression starts with `$`; remove the white space or the curly quotes around it
    policy_invalid: p.yaml:1: tools[0].match: `“drop_*”` has a curly quote or an invisible character; type it again plainly
    policy_invalid: p.yaml:1: tools[0].match: `drop\u{200b}` has a curly quote or an invisible character; type it again plainly
    "#);
}

#[test]
fn yaml_that_would_mean_something_else_than_it_seems_to_is_refused() {
    let head = "belay_contract: '0.2'\ntool: t\nreversibility: reversible\neffects: []\nundo:\n  tool: u\n  args:";
    let contracts = [
        " { id:$args.id }",
        " { text: Hello, world }",
        " { limit: 1,000 }",
        "\n    é: 1\n    colour: #fff\n",
        "\n    channels:\n      - #general\n",
        " { id: 18446744073709551616 }",
        " { id: 1234567890123456789012345678901234567890123 }",
        r#" { path: "C:\data" }"#,
        "\n    a:\u{a0}1\n    b: 2",
        " {}\ntimeout_ms: '5000'",
    ];
    let policies = [
        "access: [{ match: '*', subject: “mallory”, verdict: deny }]",
        "tools:\n  - match: drop_*, delete_*\n    verdict: deny",
        "tools: [{ match: '{drop, delete}', verdict: deny }]",
        "tools: [{ match: ^drop_.*, verdict: deny }]",
    ];
    assert_snapshot!(contract_errors(head, &contracts) + &policy_errors(&policies), @r#"
    contract_invalid: c.yaml:7: `id:$args.id` reads as a key with no value; put a plain space after its colon, or if it is text with a comma or braces, put it in quotes
    contract_invalid: c.yaml:7: `world` reads as a key with no value; put a plain space after its colon, or if it is text with a comma or braces, put it in quotes
    contract_invalid: c.yaml:7: `000` reads as a key with no value; put a plain space after its colon, or if it is text with a comma or braces, put it in quotes
    contract_invalid: c.yaml:9: `#` starts a comment, so there is no value; put a value that starts with `#` in quotes
    contract_invalid: c.yaml:9: `#` starts a comment, so there is no value; put a value that starts with `#` in quotes
    contract_invalid: c.yaml:7: this integer does not fit in 64 bits and would be rounded; put it in quotes
    contract_invalid: c.yaml:7: this integer does not fit in 64 bits and would be rounded; put it in quotes
    contract_invalid: c.yaml:7: while parsing a quoted scalar, found unknown escape character; write `\\` for a backslash, or use single quotes
    contract_invalid: c.yaml:8: this line has a no-break space; type a plain one in its place
    contract_invalid: c.yaml:8: timeout_ms: expected a whole number, 0 or more, found string "5000"; write it with no quotes and no leading zero
    policy_invalid: p.yaml:1: access[0].subject: `“mallory”` has a curly quote or an invisible character; type it again plainly
    policy_invalid: p.yaml:2: tools[0].match: this is read as one shell glob, and not as a list or a regular expression; write `drop_*`, or `{a,b}` with no spaces
    policy_invalid: p.yaml:1: tools[0].match: this is read as one shell glob, and not as a list or a regular expression; write `drop_*`, or `{a,b}` with no spaces
    policy_invalid: p.yaml:1: tools[0].match: this is read as one shell glob, and not as a list or a regular expression; write `drop_*`, or `{a,b}` with no spaces
    "#);
    let meant =
        " { a: null, b: ~, c: '#fff', d: 18446744073709551615, e: -9223372036854775808, f: 000000000000000000000001 }";
    for args in [meant, "\n    blank:\n    noted: # nothing yet\n    'x:y': 1 #one"] {
        ContractSet::from_yaml(&format!("{head}{args}")).unwrap();
    }
}

#[test]
fn a_tool_declared_twice_names_both_files() {
    let (a, b) = (format!("{HEAD}effects: []"), format!("# again\n{HEAD}effects: []"));
    let files = [Source::new("a.yaml", a.as_bytes()), Source::new("b.yaml", b.as_bytes())];
    assert_snapshot!(ContractSet::from_sources(files, &Limits::default()).unwrap_err(), @"b.yaml:2: `t` has a contract already, at a.yaml:1; keep one of the two");
}

#[test]
fn a_remote_reference_is_refused_and_never_fetched() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let address = server.local_addr().unwrap().to_string();
    let error = contract_error(format!("{HEAD}effects: []\ninput_schema: {{ $ref: 'http://{address}/a.json' }}"));
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_snapshot!(error.replace(&address, "server"), @"contract_invalid: c.yaml:5: input_schema: this is not a usable JSON Schema (Resource 'http://server/a.json' is not present in a registry and retrieving it failed: Retrieval is disabled, cannot fetch http://server/a.json); copy what it refers to into `$defs`");
}

#[test]
fn a_file_that_is_not_utf_8_yaml_is_explained() {
    let utf16: Vec<u8> = HEAD.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [&[u8]; 10] = [
        &[&[0xff, 0xfe], &utf16[..], &[0, 0xd8]].concat(),
        &utf16,
        b"tool: t\nsummary: caf\xe9",
        b"tool: t\neffects:\n\t- a",
        b"tool: t\nsummary: 'open",
        b"tool: t\nsummary: *nowhere",
        b"tool: t\nsummary: !not this",
        b"tool: t\ntimeout_ms: .inf",
        b"{\"tool\": \"a\",\n \"tool\": \"b\"}",
        b"just some words",
    ];
    assert_snapshot!(files.map(contract_error).join("\n"), @r#"
    contract_invalid: c.yaml:4: this is not UTF-8, and looks like UTF-16 or no text at all; save the file as UTF-8
    contract_invalid: c.yaml:1: this is not UTF-8, and looks like UTF-16 or no text at all; save the file as UTF-8
    contract_invalid: c.yaml:2: this is not UTF-8, and looks like another encoding; save the file as UTF-8
    contract_invalid: c.yaml:3: tabs disallowed within this context (block indentation); check the indentation and the quotes
    contract_invalid: c.yaml:2: unclosed quote; check the indentation and the quotes
    contract_invalid: c.yaml:2: reference to unknown value; put a value that starts with `*` in quotes, or define its anchor first
    contract_invalid: c.yaml:2: unsupported tag `!not`; put a value that starts with `!` in quotes
    contract_invalid: c.yaml:2: value `.inf` is not a finite number; put it in quotes if it is text
    contract_invalid: c.yaml:2: duplicate mapping key `tool` is not allowed here; keep one of the two
    contract_invalid: c.yaml:1: expected `key: value` lines, found text
    "#);
}

#[test]
fn a_file_that_is_or_would_grow_too_large_is_refused() {
    let mut limits = Limits::default();
    limits.file_bytes_max = 20_000;
    let levels = (1..12).map(|level| format!("- &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    let files = [
        format!("- &a0 [x]\n{}", levels.collect::<String>()),
        format!("- &a {}\n- [{}]", "x".repeat(5_000), "*a,".repeat(9)),
        format!("\n{}", "[".repeat(9_000)),
        "#".repeat(20_001),
    ];
    let load = |text: String| ContractSet::from_sources([Source::new("c.yaml", text.as_bytes())], &limits);
    assert_snapshot!(files.map(|text| format!("{:?}", load(text).unwrap_err())).join("\n"), @r#"
    limit_exceeded: c.yaml:5: it is nested too deep, or its aliases expand past `file_bytes_max`; simplify or split it
    limit_exceeded: c.yaml:2: it is nested too deep, or its aliases expand past `file_bytes_max`; simplify or split it
    limit_exceeded: c.yaml:2: it is nested too deep, or its aliases expand past `file_bytes_max`; simplify or split it
    limit_exceeded: c.yaml: it is larger than 20000 bytes (`file_bytes_max`); split it
    "#);
}

#[test]
fn a_policy_rule_that_would_do_nothing_or_too_much_is_refused() {
    let texts = [
        "defaults:\n  irreversable: deny",
        "defaults:\n  irreversible: block",
        "defaults: [allow]",
        "defaults:\n  quota:\n    window: 1w",
        "defaults:\n  anomaly: { z_score_threshold: 0 }",
        "caps: []\ncaps: []",
        "caps:\n  - { match: { effect: delet }, max_count: 1, over: deny }",
        "caps:\n  - { match: [delete, update], max_count: 1, over: deny }",
        "caps:\n  - { over: deny }",
        "caps:\n  - { max_count: 1, over: allow }",
        "caps:\n  - { max_count: '1,000', over: deny }",
        "caps:\n  - { max_count: 1, per: identity, over: deny }",
        "tools:\n  - match: a\n    when: # $args.safe\n    verdict: allow",
        "tools:\n  - match: a\n    when: $result.ok\n    verdict: allow",
        "tools:\n  - { match: 'a[', verdict: deny }",
        "belay_policy: '0.1'\ntools:\n  - { match: a, when: $args.a, verdict: deny }",
        "quiet_hours:\n  - { between: ['22:00', '6pm'], verdict: deny }",
        "quiet_hours:\n  - { between: ['22:00', '+6:00'], verdict: deny }",
        "quiet_hours:\n  - { between: ['22:00'], verdict: deny }",
        "quiet_hours:\n  - { between: ['00:00', '24:00'], verdict: deny }",
        "timezone: Europe/Madird",
        "approvals: { expires: 30 }",
        "mode: trial",
        "caps: []\n---\ntools: []",
    ];
    assert_snapshot!(policy_errors(&texts), @r#"
    policy_invalid: p.yaml:2: defaults.irreversable: there is no such key; did you mean `irreversible`?
    policy_invalid: p.yaml:2: defaults.irreversible: `block` is not allowed; use one of `allow`, `pause`, `deny`
    policy_invalid: p.yaml:1: defaults: expected `key: value` pairs, found a list
    policy_invalid: p.yaml:3: defaults.quota.window: `1w` is not a duration; write a whole number above 0 and s, m, h or d, such as `30m`
    policy_invalid: p.yaml:2: defaults.anomaly.z_score_threshold: give a number above 0
    policy_invalid: p.yaml:2: duplicate mapping key `caps` is not allowed here; keep one of the two
    policy_invalid: p.yaml:2: caps[0].match.effect: `delet` is not allowed; did you mean `delete`?
    policy_invalid: p.yaml:2: caps[0].match: expected `key: value` pairs, found a list
    policy_invalid: p.yaml:2: caps[0]: this cap limits nothing; add `max_count`, `max_amount` or `max_recipients`
    policy_invalid: p.yaml:2: caps[0].over: a cap that allows limits nothing; write `pause` or `deny`
    policy_invalid: p.yaml:2: caps[0].max_count: "1,000" is no quantity; write a number, 0 or more, such as `25` or `19.99`
    policy_invalid: p.yaml:2: caps[0].per: say how far back it adds up, such as `window: 7d`
    policy_invalid: p.yaml:3: tools[0].when: this has no value; give it one, or remove it
    expression_invalid: p.yaml:3: tools[0].when: in `$result.ok`: `$result` is not available here; use one of `$args`, `$state`, `$context`
    policy_invalid: p.yaml:2: tools[0].match: the pattern is broken (unclosed character class; missing ']'); correct it
    policy_invalid: p.yaml:3: tools[0].when: this is not in version 0.1; set the version to "0.2"
    policy_invalid: p.yaml:2: quiet_hours[0].between[1]: "6pm" is not a time of day; write it as "HH:MM", from "00:00" to "24:00"
    policy_invalid: p.yaml:2: quiet_hours[0].between[1]: "+6:00" is not a time of day; write it as "HH:MM", from "00:00" to "24:00"
    policy_invalid: p.yaml:2: quiet_hours[0].between: expected a start and an end, such as ["22:00", "06:00"]
    policy_invalid: p.yaml:2: quiet_hours[0].between: the start and the end are the same time of day; for all day use a `tools` rule or a cap of 0
    policy_invalid: p.yaml:1: timezone: "Europe/Madird" is no time zone; did you mean `Europe/Madrid`?
    policy_invalid: p.yaml:1: approvals.expires: `30` is not a duration; write a whole number above 0 and s, m, h or d, such as `30m`
    policy_invalid: p.yaml:1: mode: `trial` is not allowed; use one of `enforce`, `observe`
    policy_invalid: p.yaml:3: a policy is one document; remove the `---` and merge the two
    "#);
}
