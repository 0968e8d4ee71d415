//! Loading contracts. A contract serializes as it was understood.

use belay_guard::Contract;
use serde_json::{Value, json};

const LIBRARY: &str = include_str!("files/library.yaml");
const DARKROOM: &str = include_str!("files/darkroom.yaml");

/// The error starts with the line.
fn load(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Contract, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let variable = |name: &str| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| value.to_string());
    let name = format!("{}:", file.path().display());
    Contract::load_with(&file, variable).map_err(|error| error.to_string().replace(&name, ""))
}

fn understood(text: &str, variables: &[(&str, &str)]) -> Value {
    json!(load(text, variables).unwrap())
}

#[test]
fn every_field_loads_however_the_file_was_saved() {
    let library = understood(LIBRARY, &[]);
    assert_eq!(library["server"]["url"], "http://127.0.0.1:9/mcp");
    assert_eq!(library["server"]["http_destination"]["allow_redirects"], false);
    assert_eq!(library["observers"]["mail"]["http_audit"]["quiet_period_seconds"], 0.1);
    assert_eq!(understood(&format!("\u{feff}---\n{LIBRARY}...\n").replace('\n', "\r\n"), &[]), library);
    let checks = &understood(DARKROOM, &[])["tools"]["film_view"]["policy_probes"][0]["checks"];
    assert_eq!((&checks[0], &checks[1]["path_within"]["roots"]), (&json!("denied"), &json!(["films"])));
}

#[test]
fn the_least_contract_permits_no_writes_and_only_loopback() {
    let least = understood("{version: 1, server: {name: n, url: 'http://localhost'}, identities: {}, tools: {}}", &[]);
    assert_eq!(least["safety"]["destructive_tests"], false);
    assert_eq!(least["safety"]["require_lab_mode"], true);
    assert_eq!(least["server"]["allowed_hosts"], json!(["127.0.0.1", "localhost"]));
    assert_eq!((&least["server"]["verify_tls"], &least["server"]["timeout_seconds"]), (&json!(true), &json!(15.0)));
}

#[test]
fn tools_keep_the_order_of_the_file() {
    let text = serde_json::to_string(&load(LIBRARY, &[]).unwrap()).unwrap();
    assert!(text.find("\"loan_show\":").unwrap() < text.find("\"loan_renew\":").unwrap());
}

#[test]
fn a_key_may_override_one_that_is_merged() {
    let renew = &understood(LIBRARY, &[])["tools"]["loan_renew"];
    assert_eq!((&renew["read_only"], &renew["denial_error_markers"]), (&json!(false), &json!(["not yours"])));
}

#[test]
fn variables_expand_once_in_values_and_stay_text_in_arguments() {
    let arguments = r#"{ "${A}": "${A}|${EMPTY:-x}|${UNSET:-a:-b}}|$A|${", n: "${LIBRARY_TIMEOUT}", o: 010, e: 1e3 }"#;
    let text = LIBRARY.replace("probe_arguments: { loan: 12 }", &format!("probe_arguments: {arguments}"));
    let contract = understood(&text, &[("A", "${B}: [x"), ("EMPTY", ""), ("LIBRARY_TIMEOUT", "7")]);
    let expanded = json!({ "${A}": "${B}: [x||a:-b}|$A|${", "n": "7", "o": 8, "e": "1e3" });
    assert_eq!(contract["tools"]["loan_show"]["probe_arguments"], expanded);
    assert_eq!(contract["server"]["timeout_seconds"], 7.0);
}

#[test]
fn an_optional_name_that_expands_to_nothing_is_left_out() {
    let text = LIBRARY.replace("side_effect_identity: harbour_desk", "side_effect_identity: ${WHO:-}");
    assert_eq!(understood(&text, &[])["tools"]["loan_show"]["side_effect_identity"], Value::Null);
}

#[test]
fn what_only_looks_like_a_variable_gets_a_warning() {
    assert!(load(LIBRARY, &[("HARBOUR_TOKEN", "${odd}")]).unwrap().warnings().is_empty());
    let contract = load(LIBRARY.replace("HARBOUR_TOKEN", "harbour_token"), &[]).unwrap();
    let [warning] = contract.warnings() else { panic!() };
    assert!(warning.ends_with(":21: this `${...}` stays as written; a variable's name is in capitals"), "{warning}");
}

#[test]
fn a_value_in_curly_quotes_gets_a_warning() {
    let contract = load(LIBRARY.replace("HILLSIDE-READER-77", "“HILLSIDE”"), &[]).unwrap();
    assert!(contract.warnings()[0].ends_with(":37: these curly quotes are part of the value; type plain ones"));
}

#[test]
fn a_flaw_is_named_with_its_line_and_its_cause() {
    for (contract, sound, broken, said) in [
        (LIBRARY, "version: 1", "version: '1'", "2: version: expected a whole number"),
        (LIBRARY, "version: 1", "version:\u{a0}1", "2:1: this line has a no-break space"),
        (LIBRARY, "version: 1", "version: 2", "2: version: only version 1"),
        (LIBRARY, "name: library", "name: 7", "5: server.name: expected text, found a number; put it in quotes"),
        (LIBRARY, "  name: library\n", "", "4: server: `name` is missing"),
        (LIBRARY, "verify_tls", "verify_tsl", "9: server.verify_tsl: there is no such key; did you mean `verify_tls`?"),
        (LIBRARY, "verify_tls: yes", "name: again", "9:3: this key is on line 5 already"),
        (LIBRARY, "verify_tls: yes", "stdio_launch:", "9: server.stdio_launch: this is for `transport: stdio`"),
        (LIBRARY, "TIMEOUT:-3", "TIMEOUT", "8: server.timeout_seconds: the variable LIBRARY_TIMEOUT is not set"),
        (LIBRARY, "TIMEOUT:-3", "TIMEOUT:-301", "8: server.timeout_seconds: this must be more than 0 and at most 300"),
        (LIBRARY, "9}\"]", "9}/mcp\"]", "12: server.http_destination.allowed_origins.0: this is no origin"),
        (LIBRARY, "visitor: {}", "visitor:", "15: identities.visitor: expected `key: value` pairs, found nothing"),
        (LIBRARY, "visitor: {}", "visitor: []", "15: identities.visitor: expected `key: value` pairs, found a list"),
        (LIBRARY, "[harbour_desk]", "[harbor_desk]", "25: tools.loan_show.permitted_identities.0: this name is not"),
        (LIBRARY, "[harbour_desk]", "[visitor, visitor]", "25: tools.loan_show.permitted_identities.1: this is in the"),
        (LIBRARY, "loan: 900", "loan: [a HILLSIDE-READER-77]", "37: tools.loan_show.tenant_probes.harbour_desk.conf"),
        (LIBRARY, "[HILLSIDE-READER-77]", "[' ']", "37: tools.loan_show.tenant_probes.harbour_desk.confidentiality"),
        (LIBRARY, "attempts: 2", "attempts: 1", "48: tools.loan_renew.replay_probe.attempts: this must be from 2"),
        (LIBRARY, "minimum_events: 1", "minimum_events: 2", "52: tools.loan_renew.replay_probe.maximum_events:"),
        (LIBRARY, "tool: loan_show", "tool: shelf", "58: session_tests.0.read.tool: this name is not under `tools`"),
        (LIBRARY, "severity: critical", "severity: dire", "60: session_tests.0.severity: this value is not allowed"),
        (LIBRARY, "9}/mail", "9}/audit", "70: observers.mail.events_url: another observer uses this too"),
        (LIBRARY, "period_seconds: 0.1", "period_seconds: 1", "73: observers.mail.quiet_period_seconds: this must"),
        (LIBRARY, "hours: 0.5", "hours: 0", "77: alerts.repeat_after_hours: this must be more than 0"),
        (LIBRARY, "safety:", "---\nsafety:", "76:1: a second document starts here"),
        (DARKROOM, "mode: restricted", "mode: legacy", "10: server.stdio_launch: its lists would restrict nothing"),
        (DARKROOM, "type: denied", "type: deny", "29: tools.film_view.policy_probes.0.checks.0.type: this value is"),
        (DARKROOM, "type: denied", "{ type: denied, values: [a] }", "29: tools.film_view.policy_probes.0.checks.0.v"),
        (DARKROOM, "begin: false", "begin: true", "34: observers.log.truncate_on_begin: a correlated log is shared"),
        (DARKROOM, "films, prints", "films, x/../films/a", "35: observers.shelf.roots.1: this overlaps another root"),
        (DARKROOM, "[filesystem_write]", "[database_write]", "35: observers.shelf.observes: folders show only"),
        (DARKROOM, "read_only: true", "read_only: no", "38: temporal_integrity.driver_tool: this tool is called many"),
        (DARKROOM, "[printer]", "[]", "39: temporal_integrity.identity: the driver tool does not permit it"),
    ] {
        let error = load(contract.replacen(sound, broken, 1), &[]).unwrap_err();
        assert!(error.starts_with(said), "{broken}: {error}");
    }
}

#[test]
fn no_error_shows_a_value() {
    let header = "Authorization: Bearer ${HARBOUR_TOKEN:-harbour-0001}";
    for (sound, broken) in [
        (header, "Authorization: \"Bearer sesame"),
        (header, "Authorization: Bearer: sesame"),
        (header, "Authorization: [sesame]"),
        (header, "Authorization: !sesame x"),
        (header, "Authorization: *sesame"),
        (header, "{ Authorization:sesame }"),
        ("TIMEOUT:-3", "SECRET"),
        ("[harbour_desk]", "['${LIBRARY_SECRET}']"),
        ("severity: critical", "severity: ${LIBRARY_SECRET}"),
        ("url: http:", "url: sesame:"),
    ] {
        let error = load(LIBRARY.replacen(sound, broken, 1), &[("LIBRARY_SECRET", "sesame")]).unwrap_err();
        assert!(error.starts_with(char::is_numeric) && !error.contains("sesame"), "{error}");
    }
    assert!(!format!("{:?}", load(LIBRARY, &[]).unwrap()).contains("harbour-0001"));
}

#[test]
fn a_file_that_is_no_contract_or_would_fill_the_memory_is_refused() {
    let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let deepening: String = (1..100).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let long = "x".repeat(1 << 20);
    for (text, said) in [
        (format!("a0: &a0 {long}\n{doubling}").into_bytes(), "aliases expand too far"),
        (format!("a0: &a0 x\n{deepening}").into_bytes(), "nested too deep"),
        ("- ".repeat(10_000).into_bytes(), "nested too deep"),
        (b"a: &a [*a]".to_vec(), "inside its own anchor"),
        (b"# nothing\n".to_vec(), "the file is empty"),
        (b"- a list".to_vec(), "expected `key: value` pairs, found a list"),
        (b"v\0e\0".to_vec(), "looks like UTF-16"),
        (vec![b'#'; (8 << 20) + 1], "larger than 8388608 bytes"),
        (vec![b'#'; 8 << 20], "the file is empty"),
    ] {
        let error = load(text, &[]).unwrap_err();
        assert!(error.contains(said), "{error}");
    }
}
