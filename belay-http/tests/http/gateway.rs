//! SentinelMCP's three routes.

use belay::json;

use crate::service::{OPEN, Service, asking, text};

#[tokio::test]
async fn a_read_runs_and_a_mutation_does_not_by_that_route() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    let done = ana.post("/v1/execute", asking("bank.balance", json!({ "n": 1 }))).await.is("200 success");
    assert_eq!((&done["tool"], &done["result"]), (&json!("bank.balance@1.0.0"), &json!({ "ok": true })));
    assert_eq!((text(&done["request_id"]).len(), &text(&done["execution_id"])[14..15]), (36, "4"));
    for (path, tool, gist) in [
        ("execute", "bank.charge", "409 mutation_not_supported"),
        ("execute", "bank.balance@1.0.1", "404 tool_not_found"),
        ("mutations/preview", "bank.balance", "422 invalid_request"),
        ("mutations/preview", "bank.unbound", "503 binding_not_found"),
    ] {
        let refused = ana.post(&format!("/v1/{path}"), asking(tool, json!({}))).await.is(gist);
        let recorded = ana.get(&format!("/v1/requests/{}", text(&refused["request_id"]))).await.is("200 success");
        assert_eq!(recorded["calls"][0]["status"], "refused", "{recorded}");
    }
    assert_eq!(service.world.calls(), [r#"bank.balance {"n":1}"#]);
}

#[tokio::test]
async fn arguments_that_do_not_fit_get_issues_without_their_values() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    let many = (10..50).map(|n| (format!("k{n}"), json!("hunter2"))).collect();
    let refused = ana.post("/v1/execute", asking("bank.balance", many)).await.is("422 input_validation_failed");
    let issues = refused["error"]["issues"].as_array().unwrap();
    assert_eq!((issues.len(), &issues[32]["validator"]), (33, &json!("maxIssues")));
    assert_eq!((&issues[0]["instance_path"], &issues[0]["validator"]), (&json!(["k10"]), &json!("type")));
    assert!(!refused.to_string().contains("hunter2"));
    let previewed = ana.post("/v1/mutations/preview", asking("bank.charge", json!({ "cents": "1" }))).await;
    let issue = previewed.is("422 input_validation_failed")["error"]["issues"][0].take();
    assert_eq!(issue["schema_path"], json!(["properties", "cents", "type"]));
}

#[tokio::test]
async fn a_caller_without_access_learns_nothing_of_a_tool() {
    let service = Service::start("access: [{ match: bank.balance, roles: [staff], verdict: allow }]").await;
    let (ana, bo) = (service.client("ana", &["staff"]), service.client("bo", &[]));
    let mut errors = Vec::new();
    for tool in ["bank.balance", "bank.charge", "bank.none", "bank.balance@9.0.0"] {
        let heard = bo.post("/v1/execute", asking(tool, json!({ "n": "bad" }))).await;
        let mut refused = heard.is("403 authorization_failed");
        let recorded = bo.get(&format!("/v1/requests/{}", text(&refused["request_id"]))).await.body["calls"][0].take();
        errors.push(json!([refused["error"].take(), recorded["tool"], recorded["version"], recorded["access_rule"]]));
    }
    errors.dedup();
    assert_eq!((errors.len(), &bo.get("/v1/tools").await.body["tools"]), (1, &json!([])));
    assert!(!bo.get("/v1/sessions/default").await.is("200 success").to_string().contains("bank"));
    let listed = ana.get("/v1/tools").await.body["tools"].take();
    assert_eq!((listed.as_array().unwrap().len(), text(&listed[0]["name"])), (1, "bank.balance@1.0.0"));
    ana.post("/v1/execute", asking("bank.balance", json!({}))).await.is("200 success");
    service.client("ana", &[]).call("default", "bank.balance", json!({})).await.is("403 authorization_failed");
    assert_eq!(service.world.calls().len(), 1);
}

#[tokio::test]
async fn a_rule_can_name_a_subject_together_with_an_argument() {
    let when = "$context.principal == 'bo @ belay-dev' and $args.cents > 100";
    let service =
        Service::start(&format!("{OPEN}tools: [{{ match: bank.charge, when: \"{when}\", verdict: deny }}]")).await;
    for (who, cents, gist) in
        [("bo", 101, "403 policy_denied"), ("bo", 100, "200 success"), ("ana", 101, "200 success")]
    {
        service.client(who, &[]).call("default", "bank.charge@1.0.0", json!({ "cents": cents })).await.is(gist);
    }
    assert_eq!(service.world.calls().len(), 2);
}

#[tokio::test]
async fn a_token_confirms_one_request_once_and_a_key_repeats_its_answer() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    let previewed = ana.preview("bank.charge", json!({ "cents": 5 })).await;
    let with = |field: &str, value| {
        let mut body = previewed.clone();
        body[field] = value;
        body
    };
    let (other, unissued) =
        (with("arguments", json!({ "cents": 6 })), with("confirmation_token", json!("~".repeat(43))));
    let mut errors = Vec::new();
    for (client, body) in [(&ana, &other), (&ana, &unissued), (&service.client("bo", &[]), &previewed)] {
        errors.push(client.confirm(body, "k").await.is("409 mutation_confirmation_invalid")["error"].take());
    }
    ana.confirm(&with("confirmation_token", json!("short")), "k").await.is("422 invalid_request");
    for key in ["", "-k", "a b", &"k".repeat(256)] {
        ana.confirm(&previewed, key).await.is("422 invalid_request");
    }
    assert_eq!(service.world.calls(), [""; 0]);

    assert!(ana.confirm(&previewed, "k").await.is("200 success").get("replayed").is_none());
    assert_eq!(ana.confirm(&unissued, "k").await.is("200 success")["replayed"], true);
    errors.push(ana.confirm(&previewed, "k2").await.is("409 mutation_confirmation_invalid")["error"].take());
    ana.confirm(&other, "k").await.is("409 idempotency_conflict");
    let upgraded = ana.preview("bank.charge@2.0.0", json!({ "cents": 5 })).await;
    ana.confirm(&upgraded, "k").await.is("409 idempotency_conflict");
    errors.dedup();
    assert_eq!((errors.len(), service.world.calls()), (1, vec![r#"bank.charge {"cents":5}"#.to_owned()]));
}

#[tokio::test]
async fn a_confirmation_is_no_approval() {
    let service = Service::start(OPEN).await;
    let (ana, olga) = (service.client("ana", &["operator"]), service.client("olga", &["operator"]));
    let preview = ana.post("/v1/mutations/preview", asking("a.b", json!({}))).await.body["preview"].take();
    let operator = service.governor.operator(belay::Principal::new("olga").unwrap());
    let registered = operator.register(service.governor.contracts()).await.unwrap();
    assert_eq!(preview["definition_fingerprint"], json!(registered)[0]["fingerprint"]);
    assert_eq!((preview["warnings"].as_array().unwrap().len(), &preview["effects"][0]["type"]), (2, &json!("execute")));
    ana.call("default", "a.b", json!({})).await.is("409 confirmation_required");

    let previewed = ana.preview("a.b", json!({})).await;
    let paused = ana.confirm(&previewed, "k").await.is("409 approval_required");
    let approve = format!("/v1/operator/approvals/{}/approve", text(&paused["error"]["approval_id"]));
    ana.post(&approve, json!({})).await.is("403 authorization_failed");
    ana.confirm(&previewed, "k").await.is("409 approval_required");
    assert_eq!(service.world.calls(), [""; 0]);
    assert_eq!(olga.post(&approve, json!({})).await.is("200 success")["approval"]["decided_by"], "olga @ belay-dev");
    ana.confirm(&previewed, "k").await.is("200 success");
    assert_eq!(service.world.calls(), ["a.b {}"]);
}

#[tokio::test]
async fn a_lost_answer_is_told_from_a_refusal_and_is_not_sent_again() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    let refusing = ana.preview("bank.charge", json!({ "cents": 1, "refuse": true })).await;
    let refused = ana.confirm(&refusing, "a").await.is("502 adapter_failure");
    let losing = ana.preview("bank.charge", json!({ "cents": 1, "lose": true })).await;
    let lost = ana.confirm(&losing, "b").await.is("502 mutation_outcome_unknown");
    assert_eq!((text(&refused["error"]["outcome"]), text(&lost["error"]["outcome"])), ("failed", "unknown"));
    assert!(!format!("{refused}{lost}").contains("hunter2"));
    ana.confirm(&losing, "b").await.is("502 mutation_outcome_unknown");
    let again = json!({ "tool": "bank.charge@1.0.0", "arguments": losing["arguments"], "idempotency_key": "new" });
    ana.post("/v1/sessions/other/calls", again).await.is("409 step_indeterminate");
    ana.call("other", "bank.charge@2.0.0", losing["arguments"].clone()).await.is("409 step_indeterminate");
    assert_eq!(service.world.calls().len(), 2);
}

#[tokio::test]
async fn a_retry_of_a_call_that_took_effect_is_told_so_also_during_a_halt() {
    let service = Service::start(OPEN).await;
    let (ana, olga) = (service.client("ana", &["operator"]), service.client("olga", &["operator"]));
    let losing = ana.preview("bank.charge", json!({ "cents": 1, "lose": true })).await;
    let lost = ana.confirm(&losing, "a").await.is("502 mutation_outcome_unknown");
    let resolve = format!("/v1/operator/sessions/{}/resolve", text(&lost["session_id"]));
    olga.post(&resolve, json!({ "step": 1, "applied": true })).await.is("200 success");
    assert!(
        text(&ana.confirm(&losing, "b").await.is("409 already_applied")["error"]["message"]).contains("took effect")
    );

    let (previewed, halt) =
        (ana.preview("bank.charge", json!({ "cents": 2 })).await, json!({ "principal": "ana @ belay-dev" }));
    ana.confirm(&previewed, "c").await.is("200 success");
    olga.post("/v1/operator/halt", halt.clone()).await.is("200 success");
    ana.post("/v1/operator/lift-halt", halt).await.is("403 authorization_failed");
    assert_eq!(ana.confirm(&previewed, "c").await.is("200 success")["replayed"], true);
    ana.confirm(&previewed, "d").await.is("409 halted");
    assert_eq!(service.world.calls().len(), 2);
}
