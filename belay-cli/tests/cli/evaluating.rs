//! `belay eval run`

use serde_json::{Value, json};

use crate::fixture::{Desk, Ran};

fn suite(scenarios: &str) -> String {
    format!("schema_version: 1\nsuite_id: own\nsuite_version: 0.1.0\nscenarios:\n{scenarios}")
}

fn keys(object: &Value) -> String {
    object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn every_scenario_passes_and_only_the_report_is_left() {
    let desk = Desk::bare();
    let before = desk.files();
    let ran = Ran::from(desk.command("eval run --output report.json").env("TMPDIR", desk.path("")).output().unwrap());
    let ran = ran.expect(0);
    assert!(ran.out.ends_with("PASSED (32 of 32 scenarios)\n") && ran.err.is_empty(), "{}{}", ran.out, ran.err);
    let mut after = desk.files();
    assert!(after.remove("report.json").is_some() && after == before, "{:?}", after.keys());

    let report = desk.read("report.json");
    assert_eq!(
        keys(&report),
        "attribution_counts elapsed_ms failed generated_at passed results scenario_count schema_version suite_id \
         suite_version"
    );
    assert_eq!(
        keys(&report["results"][0]),
        "duration_ms expected_attribution expected_dispatches expected_error labels observed_attribution \
         observed_dispatches observed_error passed scenario_id"
    );
    let counts =
        json!({ "SUCCESS": 8, "MODEL_ERROR": 2, "POLICY_REJECTION": 1, "TOOL_ERROR": 8, "INFRASTRUCTURE_ERROR": 13 });
    assert_eq!(report["attribution_counts"], counts);
}

#[test]
fn a_wrong_expectation_of_any_kind_fails() {
    let desk = Desk::bare();
    let scenarios = "
- { id: right, expect: &right { attribution: SUCCESS, dispatches: 1 } }
- { id: a, upstream: [{ status: 404 }], expect: { error: upstream_conflict, attribution: TOOL_ERROR, dispatches: 1 } }
- { id: b, expect: { attribution: TOOL_ERROR, dispatches: 1 } }
- { id: c, steps: [{}, {}], expect: *right }
- { id: d, upstream: [{ delay_ms: 1 }], expect: *right }
- { id: e, steps: [{ error: circuit_open }, { send: preview }], expect: *right }
- { id: f, steps: [{ race: { clients: 3, losers: [reused] } }], expect: *right }
- { id: g, steps: [{ tool: imagined, then: crash }, {}], expect: *right }
- { id: h, fault: port_closed, max_attempts: 3, expect: { error: upstream_unavailable,
    attribution: INFRASTRUCTURE_ERROR, dispatches: 1 } }
";
    desk.write("own.yaml", format!("\u{feff}{}", suite(scenarios).replace('\n', "\r\n")));
    desk.write("report.json", r#"{"attribution_counts": {}}"#);
    let report = desk.belay("eval run --scenarios own.yaml -o report.json --json").expect(1).json();
    assert_eq!((&report["passed"], &report["failed"], &report), (&1.into(), &8.into(), &desk.read("report.json")));
    let failures = report["results"].as_array().unwrap().iter().map(|it| it["failure"].as_str().unwrap_or_default());
    let expected = [
        "",
        r#"error: expected "upstream_conflict", saw "upstream_not_found""#,
        r#"attribution: expected "TOOL_ERROR", saw "SUCCESS""#,
        "dispatches: expected 1, saw 2",
        r#"labels: expected [], saw ["slow_response"]"#,
        "step 1: expected circuit_open, saw success",
        r#"step 1: expected one winner, saw {"success": 3}"#,
        "step 1: expected to interrupt it, saw tool_not_found",
        "dispatches: expected 1, saw 3",
    ];
    assert_eq!(failures.collect::<Vec<_>>(), expected);
}

#[test]
fn what_it_cannot_run_is_refused_with_the_cause() {
    let desk = Desk::bare();
    let one = |keys: &str| format!("- {{ id: a, {keys} expect: {{ attribution: SUCCESS, dispatches: 1 }} }}\n");
    for (text, cause) in [
        (suite(&one("upstrem: [],")), "unknown field `upstrem`"),
        (suite(&one("id: b,")), "duplicate"),
        (suite(&one("").repeat(2)), "its id is taken"),
        (suite(&one("")).replace("version: 1\n", "version: 2\n"), "`schema_version`"),
        (suite("  []"), "1 to 1000 scenarios"),
        (suite(&one("steps: [],")), "1 to 100 steps"),
        (suite(&one("steps: [{ then: crash }],")), "its last step"),
        (suite(&one("steps: [{ race: { clients: 65, losers: [] } }],")), "2 to 64 clients"),
        (suite(&one("upstream: [{ status: 99 }],")), "200 to 599"),
        (suite(&one("max_attempts: 11,")), "max_attempts"),
        (suite(&one("policy: { acces: [] },")), "acces"),
        ("s\0c\0".into(), "not UTF-8"),
    ] {
        desk.write("own.yaml", &text);
        let ran = desk.belay("eval run --scenarios own.yaml").expect(2);
        assert!(ran.err.contains("error: own.yaml:") && ran.err.contains(cause), "{text}: {}", ran.err);
    }
    let before = desk.files();
    assert!(desk.belay("eval run --output notes.json").expect(2).err.contains("is no report"));
    assert!(desk.files() == before);
}

#[test]
fn an_interrupt_leaves_nothing_behind() {
    let desk = Desk::bare();
    let hangs = "- { id: a, upstream: [{ instead: hang }], expect: { attribution: SUCCESS, dispatches: 1 } }";
    desk.write("own.yaml", suite(hangs));
    let before = desk.files();
    let ran = desk.interrupt(desk.command("eval run --scenarios own.yaml -o report.json").env("TMPDIR", desk.path("")));
    assert!(ran.expect(2).err.contains("stopped before the end"));
    assert!(desk.files() == before, "{:?}", desk.files().keys());
}
