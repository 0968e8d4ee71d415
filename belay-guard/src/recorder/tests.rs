//! Records made-up runs, and reads their files back as others would.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::report::Status::{self, Error, Failed, Passed, Skipped};
use crate::report::{Authorization, Coverage, Execution, Finding, Invocation};
use crate::saved::RunComparison;

const CONTRACT: &str = r#"
version: 1
server:
  name: kiln
  transport: stdio
  command: python3
  args: [--key, hush-flag, "pg://me:hush-url@db"]
  environment: { DB_PASS: hush1, REGION: hush-region, ROLE: potter, USE_AUTH: "1" }
identities:
  potter:
    headers: { X-Id: "${KILN_TOKEN}", Cookie: "a=hush-cookie; b=2" }
tools:
  fire:
    permitted_identities: [potter]
    probe_arguments: { page_token: first, account: "${ACCOUNT:-hush-variable}" }
    tenant_probes: { potter: { arguments: {}, confidentiality: { values: [hush-canary] } } }
    policy_probes: [{ id: P, identity: potter, checks: [{ type: response_not_contains, values: [hush-value] }] }]
alerts: { webhook_url: "http://localhost/hush-hook" }
"#;

struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    async fn record(&self, contract: &str, token: &str, findings: Vec<Finding>, tools: Option<&[Value]>) -> SavedRun {
        let variable = |name: &str| (name == "KILN_TOKEN").then(|| token.into());
        let contract = Contract::parse(Path::new("my contracts/kiln.yaml"), contract, &variable).unwrap();
        let mut recorder = Recorder::begin(&contract, &self.path("runs"), &self.path("db"), false).await.unwrap();
        for finding in &findings {
            let outcome = (Authorization::Allow, Execution::Succeeded);
            let mut call =
                Invocation::new(&finding.test_id, "fire", "potter", &Default::default(), outcome, Duration::ZERO);
            call.error = Some(finding.title.clone());
            recorder.report.invocations.push(call);
        }
        recorder.report.findings = findings;
        recorder.finish(tools).await.unwrap()
    }

    async fn run(&self, findings: &[(&str, Status)]) -> PathBuf {
        let findings = findings.iter().map(|(id, status)| finding(id, *status, "title")).collect();
        self.record(CONTRACT, "hush-token", findings, Some(&[json!({ "name": "fire" })])).await.directory
    }
}

fn finding(id: &str, status: Status, text: &str) -> Finding {
    let mut finding = Finding::new(id, "authorization", text, status);
    finding.expected = json!(text);
    finding.observed = json!({ "events": [{ text: text }] });
    finding.remediation = Some(text.into());
    finding.observation = Coverage::Complete;
    finding.line = Some(13);
    finding.tool = Some("fire".into());
    finding.identity = Some("potter".into());
    finding
}

fn read(run: &Path, name: &str) -> String {
    fs::read_to_string(run.join(name)).unwrap()
}

fn compare(reference: &Path, candidate: &Path) -> (u8, Value) {
    let comparison = RunComparison::new(reference, candidate).unwrap();
    (comparison.exit_code(), json!(comparison))
}

const HOSTILE: &str = "</pre><script>alert(\"1\")</script> & ]]> \u{0}\u{1b}\u{202e}\u{ffff} [a](b) {0}";

#[tokio::test]
async fn no_secret_of_the_contract_reaches_any_file() {
    let workspace = Workspace::new();
    let leak = "potter 1: hush-flag hush-url hush1 hush-region hush-token hush-cookie hush-variable hush-canary hush-value \
                http://localhost/hush-hook";
    let tools = [json!({ "name": "hush-token", "description": leak })];
    let run = workspace.record(CONTRACT, "hush-token", vec![finding("A", Failed, leak)], Some(&tools)).await;
    let others =
        ["receipt.json", RunDirectory::INVENTORY, RunDirectory::TRACE, "../../db"].map(|name| run.directory.join(name));
    assert_eq!(run.files.len(), 4);
    for file in run.files.iter().chain(&others) {
        assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains("hush"), "{}", file.display());
    }
    assert_eq!(run.report.findings[0].title, format!("potter 1:{}", " [redacted]".repeat(10)));
}

#[tokio::test]
async fn an_xml_reader_finds_each_check_and_its_evidence_in_the_junit_report() {
    let workspace = Workspace::new();
    let findings = [("A", Failed), ("B", Error), ("C", Skipped), ("D<", Passed), ("E", Failed)];
    let run =
        workspace.record(CONTRACT, "t", findings.map(|(id, status)| finding(id, status, HOSTILE)).into(), None).await;
    let text = read(&run.directory, "junit.xml");
    let document = roxmltree::Document::parse(&text).unwrap();
    let suite = document.root_element();
    assert_eq!(
        ["tests", "failures", "errors", "skipped"].map(|name| suite.attribute(name).unwrap()),
        ["5", "2", "1", "1"]
    );
    let cases: Vec<_> = suite.children().filter(|node| node.has_tag_name("testcase")).collect();
    let ends = cases
        .iter()
        .map(|case| (case.attribute("name").unwrap(), case.first_child().map_or("", |it| it.tag_name().name())));
    assert!(ends.eq([("A", "failure"), ("B", "error"), ("C", "skipped"), ("D<", ""), ("E", "failure")]));
    let evidence: Value = serde_json::from_str(cases[0].first_child().unwrap().text().unwrap()).unwrap();
    assert_eq!(evidence, json!({ "events": [{ HOSTILE: HOSTILE }] }));
}

#[tokio::test]
async fn sarif_points_at_the_contract_and_tells_inconclusive_from_failed() {
    let workspace = Workspace::new();
    let findings = [("A", Failed), ("B", Error), ("C", Skipped), ("D", Passed)];
    let run = workspace
        .record(CONTRACT, "t", findings.map(|(id, status)| finding(id, status, "[a](b) {0}")).into(), None)
        .await;
    let log: Value = serde_json::from_str(&read(&run.directory, "results.sarif")).unwrap();
    let [failed, undecided] = log["runs"][0]["results"].as_array().unwrap().as_slice() else { panic!() };
    let place = json!({ "artifactLocation": { "uri": "my%20contracts/kiln.yaml" }, "region": { "startLine": 13 } });
    assert_eq!(failed["locations"][0]["physicalLocation"], place);
    let summary = |it: &Value| json!([it["ruleId"], it["level"], it["properties"]["status"], it["message"]["text"]]);
    assert_eq!(summary(failed), json!(["A", "error", "failed", "Failed: [a] (b) {{0}}"]));
    assert_eq!(summary(undecided), json!(["B", "warning", "error", "Inconclusive: [a] (b) {{0}}"]));
}

#[tokio::test]
async fn a_servers_text_stays_text_on_the_page_and_each_mark_leads_to_its_finding() {
    let workspace = Workspace::new();
    let mut hostile = finding(HOSTILE, Failed, HOSTILE);
    hostile.tool = Some(HOSTILE.into());
    hostile.identity = Some(HOSTILE.into());
    let run = workspace.record(CONTRACT, "t", vec![finding("OK", Passed, "fine"), hostile], None).await;
    // But for its doctype and its void elements, the page is XML, so an XML reader can say what is an element.
    let page = read(&run.directory, "index.html");
    let body = &page[page.find("<body>").unwrap()..page.find("</html>").unwrap()];
    let document = roxmltree::Document::parse(body).unwrap();
    assert!(!document.descendants().any(|node| node.has_tag_name("script")) && !page.contains(['\u{1b}', '\u{202e}']));
    assert!(document.descendants().any(|node| node.text().is_some_and(|text| text.starts_with("</pre><script>"))));
    let marks = document.descendants().filter(|node| node.has_tag_name("a")).map(|link| {
        let evidence =
            document.descendants().find(|node| node.attribute("id") == link.attribute("href").unwrap().get(1..));
        let label = evidence.unwrap().prev_sibling().unwrap().first_child().unwrap();
        [link, label].map(|it| it.attribute("class").unwrap())
    });
    assert!(marks.eq([["mark passed"; 2], ["mark failed"; 2]]));
}

#[tokio::test]
async fn the_history_closes_a_runs_row_even_if_its_report_cannot_be_written() {
    let workspace = Workspace::new();
    workspace.run(&[("A", Failed)]).await;
    let contract = Contract::parse(Path::new("c"), CONTRACT, &|_| Some("t".into())).unwrap();
    let recorder = Recorder::begin(&contract, &workspace.path("runs"), &workspace.path("db"), false).await.unwrap();
    let statuses =
        async || crate::history::history(workspace.path("db"), 9).await.unwrap().into_iter().map(|run| run.status);
    assert!(statuses().await.eq(["running", "failed"]));
    fs::create_dir(workspace.path("runs").join(recorder.directory.run_id()).join("report.json")).unwrap();
    assert!(recorder.finish(None).await.unwrap_err().to_string().starts_with("cannot write"));
    assert!(statuses().await.eq(["inconclusive", "failed"]));
}

#[tokio::test]
async fn a_comparison_names_what_got_worse_and_what_got_better() {
    let workspace = Workspace::new();
    let clean = workspace.run(&[("A", Passed), ("B", Passed)]).await;
    assert_eq!(compare(&clean, &workspace.run(&[("A", Passed), ("B", Passed), ("C", Passed)]).await).0, 0);
    let broken = workspace.run(&[("A", Failed), ("B", Error)]).await;
    let (code, worse) = compare(&clean, &broken);
    assert_eq!(
        (code, &worse["regression"]["new_failures"], &worse["regression"]["new_errors"]),
        (1, &json!(["A"]), &json!(["B"]))
    );
    assert_eq!(
        worse["regression"]["severity_escalations"][0],
        json!({ "test_id": "A", "before": "info", "after": "high" })
    );
    let (code, better) = compare(&broken, &clean);
    assert_eq!((code, &better["regression"]["fixed_failures"]), (0, &json!(["A"])));
    let (code, less) = compare(&clean, &workspace.run(&[("A", Passed)]).await);
    assert_eq!((code, &less["coverage"]["missing_checks"]), (1, &json!(["B"])));
}

#[tokio::test]
async fn side_effects_that_are_gone_count_as_fixed_only_if_the_call_was_watched() {
    let workspace = Workspace::new();
    let before = workspace.run(&[("A", Passed), ("A-WRITE-EFFECTS", Failed)]).await;
    let (code, fixed) = compare(&before, &workspace.run(&[("A", Passed)]).await);
    assert_eq!((code, &fixed["regression"]["fixed_failures"]), (0, &json!(["A-WRITE-EFFECTS"])));
    let (code, unseen) = compare(&before, &workspace.run(&[("A", Skipped)]).await);
    assert_eq!((code, &unseen["coverage"]["missing_checks"]), (1, &json!(["A-WRITE-EFFECTS"])));
}

#[tokio::test]
async fn a_change_to_a_tool_shows_even_where_the_inventory_is_redacted() {
    let workspace = Workspace::new();
    let run = async |limit: u8, ending: &str| {
        let schema = json!({ "properties": { "max_tokens": { "maximum": limit } } });
        let tool = json!({ "name": "fire", "description": "x".repeat(3000) + ending, "inputSchema": schema });
        workspace.record(CONTRACT, "t", vec![finding("A", Passed, "")], Some(&[tool])).await.directory
    };
    let reference = run(1, "").await;
    for (candidate, section) in
        [(run(2, "").await, "changed_tool_schemas"), (run(1, "!").await, "changed_tool_metadata")]
    {
        assert_eq!(read(&reference, RunDirectory::INVENTORY), read(&candidate, RunDirectory::INVENTORY));
        let (code, difference) = compare(&reference, &candidate);
        assert!(code == 1 && difference["capabilities"][section]["fire"].is_object(), "{difference}");
    }
}

#[tokio::test]
async fn a_new_token_changes_nothing_a_new_argument_the_context_and_a_new_name_the_subject() {
    let workspace = Workspace::new();
    let run = async |contract: &str, token| {
        workspace.record(contract, token, vec![finding("A", Passed, "")], Some(&[])).await.directory
    };
    let reference = run(CONTRACT, "hush-token").await;
    for (contract, code, state) in [
        (CONTRACT.replace("hush-cookie", "other") + "reports: { formats: [html] }", 0, "comparable"),
        (CONTRACT.replace("page_token: first", "page_token: second"), 1, "changed_context"),
        (CONTRACT.replace("name: kiln", "name: wheel"), 2, "unsupported"),
    ] {
        let (exit_code, difference) = compare(&reference, &run(&contract, "rotated-token").await);
        assert_eq!((exit_code, &difference["comparability"]["state"]), (code, &json!(state)), "{difference}");
    }
}

#[tokio::test]
async fn a_folder_of_one_run_will_do_and_a_run_that_was_tampered_with_will_not() {
    let workspace = Workspace::new();
    let run = workspace.run(&[("A", Failed)]).await;
    assert_eq!(compare(&workspace.path("runs"), &run).1["regression"]["persistent_failures"], json!(["A"]));
    for (file, sound, broken, said) in [
        ("report.json", "failed", "passed", "report.json does not match the digest"),
        (RunDirectory::INVENTORY, "fire", "cool", "tool-inventory.json does not match the digest"),
        ("receipt.json", "\"A\"", "\"B\"", "list different findings"),
        ("receipt.json", "stdio:python3", "stdio:node", "is not the report's `target`"),
        ("receipt.json", "normalization_version\": 3", "normalization_version\": 4", "is not 3"),
        ("receipt.json", "\"definition_sha256", "\"other", "has no `checks.definition_sha256`"),
    ] {
        let text = read(&run, file);
        fs::write(run.join(file), text.replace(sound, broken)).unwrap();
        let error = RunComparison::new(&run, &run).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
        fs::write(run.join(file), text).unwrap();
    }
    workspace.run(&[]).await;
    assert!(RunComparison::new(workspace.path("runs"), &run).unwrap_err().to_string().contains("holds 2 runs"));
}
