//! Ways to write a file that change nothing, and the limits on a file.

use belay_core::{Code, ContractSet, Limits, Policy, Source};
use serde_json::Value;

use crate::{CONTRACTS, POLICY};

fn hash(text: &str) -> String {
    ContractSet::from_yaml(text).unwrap().hash().into()
}

fn with_undo_args(args: &str) -> String {
    format!(
        "belay_contract: '0.2'\ntool: t\nreversibility: reversible\neffects: []\nundo:\n  tool: u\n  args: {args}\n"
    )
}

fn respellings(text: &str) -> Vec<String> {
    let value: Value = serde_saphyr::from_str(text).unwrap();
    let pretty = format!("{value:#}");
    vec![
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', " # né\n\n"),
        format!("%YAML 1.2\n---\n{text}...\n"),
        format!("---\n# nothing\n---\n{text}---\n"),
        text.replace("\"0.1\"", "0.1").replace("\"0.2\"", "0.2").replace("\"1\"", "1").replace("\"22:00\"", "22:00"),
        text.replace("idempotent: true", "idempotent: yes").replace("enabled: true", "enabled: On"),
        value.to_string(),
        pretty.replace("  ", "\t"),
        pretty.replace(": ", ":\t"),
        pretty,
    ]
}

#[test]
fn the_spelling_of_a_file_does_not_change_its_hash() {
    for text in respellings(CONTRACTS) {
        assert_eq!(hash(&text), hash(CONTRACTS), "{text}");
    }
    for text in respellings(POLICY) {
        assert_eq!(Policy::from_yaml(&text).unwrap().hash(), Policy::from_yaml(POLICY).unwrap().hash(), "{text}");
    }
}

#[test]
fn a_file_from_powershell_means_the_same() {
    let text = CONTRACTS.replace("a note's", "é 😀");
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved = |text: &str| -> Vec<u8> {
            format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(unit).collect()
        };
        let load = |text: &str| ContractSet::from_sources([Source::new("f", &saved(text))], &Limits::default());
        assert_eq!(load(&text).unwrap().hash(), hash(&text));
        assert!(load(&text.replace("idempotent:", "idempotnt:")).unwrap_err().to_string().starts_with("f:14: "));
    }
}

#[test]
fn names_patterns_schemas_and_statements_are_accepted_up_to_their_limits() {
    fn contract(rest: String) -> bool {
        ContractSet::from_yaml(&format!("belay_contract: '0.2'\nreversibility: irreversible\n{rest}")).is_ok()
    }
    fn schema(schema: String) -> bool {
        contract(format!("tool: t\neffects: []\ninput_schema: {schema}"))
    }
    fn policy(text: String) -> bool {
        Policy::from_yaml(&text).is_ok()
    }
    type Accepts = fn(usize) -> bool;
    let limits: [(usize, Accepts); 10] = [
        (256, |bytes| contract(format!("tool: {}\neffects: []", "t".repeat(bytes)))),
        (1 << 20, |bytes| schema(format!(r#"{{"title":"{}"}}"#, "x".repeat(bytes - 12)))),
        (64 << 10, |bytes| {
            let sql = format!("DELETE FROM {}", "t".repeat(bytes - 12));
            contract(format!("tool: t\neffects: [{{ type: delete, resource: r }}]\nsql: {{ statement: {sql} }}"))
        }),
        (10, |attempts| contract(format!("tool: t\neffects: []\nretry: {{ max_attempts: {attempts} }}"))),
        (16 << 10, |bytes| policy(format!("tools: [{{ match: {}, verdict: deny }}]", "t".repeat(bytes)))),
        (64, |roles| {
            policy(format!("approvals: {{ roles: {:?} }}", Vec::from_iter((0..roles).map(|it| it.to_string()))))
        }),
        (1_000_000, |calls| policy(format!("rate_limits: [{{ calls: {calls}, every: 1s }}]"))),
        (30 * 86_400, |seconds| policy(format!("rate_limits: [{{ calls: 1, every: {seconds}s }}]"))),
        (10_000, |failures| policy(format!("circuits: [{{ match: t, failures: {failures} }}]"))),
        (1_000, |probes| policy(format!("circuits: [{{ match: t, probes: {probes} }}]"))),
    ];
    for (at, (limit, accepts)) in limits.into_iter().enumerate() {
        assert_eq!((accepts(limit), accepts(limit + 1)), (true, false), "limit {at}");
    }
}

/// Ledgers hold these hashes, so a change here is a change of format.
#[test]
fn the_hashes_of_the_samples_are_fixed() {
    insta::assert_snapshot!(hash(CONTRACTS), @"sha256:690996cd91a635c73275ef65c06283978aed8cffb9caab03245652a47169bfe9");
    insta::assert_snapshot!(Policy::from_yaml(POLICY).unwrap().hash(), @"sha256:41c0804e79f1f5bdbe20541970bf251786f60dcd9b35317be63a641262a362db");
}

#[test]
fn lists_documents_files_anchors_and_merges_make_the_same_set() {
    let one = |tool| format!("{{ belay_contract: '0.1', tool: {tool}, reversibility: irreversible, effects: [] }}");
    let (a, b) = (one("a"), one("b"));
    let want = hash(&format!("[{a}, {b}]"));
    assert_eq!(hash(&format!("{b}\n---\n{a}")), want);
    assert_eq!(hash(&format!("- &a {a}\n- {{ <<: *a, tool: b }}")), want);
    assert_eq!(
        hash(&format!("- {}\n- {}", a.replace("[]", "&none []"), b.replace("[]", "*none, idempotent: false"))),
        want
    );
    let files = [Source::new("b", b.as_bytes()), Source::new("a", a.as_bytes())];
    assert_eq!(ContractSet::from_sources(files, &Limits::default()).unwrap().hash(), want);
    assert_ne!(hash(&a), want);
}

#[test]
fn a_template_keeps_as_text_what_only_yaml_1_1_would_convert() {
    let bare = with_undo_args("{ on: no, zip: 01234, at: 12:30, day: 2024-01-02 }");
    assert_eq!(hash(&bare), hash(&with_undo_args("{ 'on': 'no', zip: '01234', at: '12:30', day: '2024-01-02' }")));
    assert_ne!(hash(&with_undo_args("{ a: true }")), hash(&with_undo_args("{ a: 'true' }")));
}

#[test]
fn json_escapes_mean_what_they_mean_in_json() {
    assert_eq!(hash(&with_undo_args(r#"{"a":"\ud83d\ude00\/"}"#)), hash(&with_undo_args("{ a: 😀/ }")));
}

#[test]
fn a_policy_that_says_nothing_is_the_default() {
    for text in ["", "# later\n", "{}", "defaults: { irreversible: pause }\ncaps: []"] {
        assert_eq!(Policy::from_yaml(text).unwrap().hash(), Policy::default().hash(), "{text}");
    }
}

#[test]
fn ten_thousand_contracts_load_from_a_file_of_exactly_the_limit() {
    let mut text = String::new();
    for number in 0..10_000 {
        text += &format!(
            "---\nbelay_contract: '0.2'\ntool: tool{number}\nreversibility: reversible\nsummary: {}\n\
             effects: [{{ type: update, resource: row, count: len($args.ids) }}]\n\
             capture: {{ as: old, tool: get, args: {{ ids: $args.ids }} }}\n\
             undo: {{ tool: put, args: {{ rows: $state.old.rows }} }}\n",
            "words ".repeat(25)
        );
    }
    text += &"#".repeat((4 << 20) - text.len());
    assert_eq!(ContractSet::from_yaml(&text).unwrap().tools().len(), 10_000);
    assert_eq!(ContractSet::from_yaml(&(text + "#")).unwrap_err().code(), Code::LimitExceeded);
}

#[test]
fn merges_are_limited_by_their_size_and_not_by_their_number() {
    let first = "- &a { belay_contract: '0.1', tool: a, reversibility: irreversible, effects: [] }\n".to_owned();
    let text = (0..10_001).fold(first, |text, number| text + &format!("- {{ <<: *a, tool: t{number} }}\n"));
    assert_eq!(ContractSet::from_yaml(&text).unwrap().tools().len(), 10_002);
}

#[test]
fn the_deepest_file_and_expression_fit_on_a_thread_s_stack() {
    let mut limits = Limits::default();
    limits.expression_depth_max = 64;
    let load = |depth: usize, limits: &Limits| {
        let expression = format!("'$({}1{})'", "(".repeat(63), ")".repeat(63));
        let text = with_undo_args(&format!("{}{expression}{}", "{ a: ".repeat(depth), " }".repeat(depth)));
        ContractSet::from_sources([Source::new("f", text.as_bytes())], limits).map(drop).map_err(|error| error.code())
    };
    assert_eq!(load(62, &limits), Ok(()));
    assert_eq!(load(63, &limits), Err(Code::LimitExceeded));
    assert_eq!(load(62, &Limits::default()), Err(Code::ExpressionInvalid));
    limits.expression_depth_max = 65;
    assert_eq!(load(1, &limits), Err(Code::InvalidRequest));
}
