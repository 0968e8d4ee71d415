//! The official TypeScript and Python clients, talking to the proxy.
//!
//! Both scripts take a plan, carry it out with their SDK, and print what it gave them. The SDKs check
//! each message, and each result against its tool's output schema.

use std::process::Command;

use serde_json::{Value, json};

use crate::installed::{node_program, node_script, python, script};
use crate::site::{BELAY, Site, succeed};

#[derive(Clone, Copy)]
enum Sdk {
    TypeScript,
    /// Opens with `initialize`.
    PythonLegacy,
    /// Opens with `server/discover`, as it does by default.
    PythonModern,
}

impl Sdk {
    /// Returns what the client saw: the `version` of the protocol, and an answer for each request.
    fn run(self, site: &Site, server: &[&str], requests: &Value) -> Value {
        let in_python = |mode: &str| {
            let mut command = Command::new(python());
            command.arg(script("client.py")).arg(mode);
            command
        };
        let mut command = match self {
            Self::TypeScript => node_script("client.cjs"),
            Self::PythonLegacy => in_python("legacy"),
            Self::PythonModern => in_python("auto"),
        };
        let plan = json!({ "server": server, "requests": requests });
        serde_json::from_str(&succeed(command.arg(plan.to_string()).current_dir(site.path("")))).unwrap()
    }

    fn through_belay(self, site: &Site, requests: &Value) -> Vec<Value> {
        let seen = self.run(site, &[BELAY, "run"], requests);
        let version = if matches!(self, Self::PythonModern) { "2026-07-28" } else { "2025-11-25" };
        assert_eq!(seen["version"], version);
        seen["answers"].as_array().unwrap().clone()
    }
}

fn call(tool: &str, args: Value) -> Value {
    json!({ "method": "tools/call", "params": { "name": tool, "arguments": args } })
}

fn sees_each_outcome(sdk: Sdk) {
    let site = Site::new();
    site.write("files/note", "old");
    site.write(
        "policy.yaml",
        "belay_policy: '0.2'\ntools: [{ match: move_file, verdict: pause }, { match: edit_file, verdict: deny }]",
    );
    let options = ["--pack", "filesystem", "--policy", "policy.yaml"];
    site.wrap(&options, &["node", &node_program("server-filesystem"), &site.name("files")]);
    let requests = json!([
        { "method": "tools/list", "params": {} },
        call("write_file", json!({ "path": "note", "content": "new" })),
        call("move_file", json!({ "source": "note", "destination": "moved" })),
        call("edit_file", json!({ "path": "note", "edits": [{ "oldText": "new", "newText": "newer" }] })),
        call("read_text_file", json!({ "path": "absent" })),
        call("read_text_file", json!({ "path": "note" })),
    ]);
    let answers = sdk.through_belay(&site, &requests);

    assert_eq!(answers[0]["result"]["tools"].as_array().unwrap().len(), 14);
    for (answer, status) in answers[1..].iter().zip(["done", "pending_approval", "refused", "failed", "done"]) {
        assert_eq!(answer["result"]["_meta"]["belay/outcome"]["status"], status, "{answer}");
        assert_eq!(answer["result"]["isError"] == true, status != "done", "{answer}");
    }
    assert_eq!(answers[5]["result"]["structuredContent"], json!({ "content": "new" }));
    site.rewind_fully(1);
    assert_eq!(site.read("files/note"), "old");
}

/// Removes from an answer what belongs to one hop, or to one era of the protocol.
fn without_envelope(mut answer: Value) -> Value {
    let result = answer["result"].as_object_mut().unwrap();
    for key in ["_meta", "resultType", "ttlMs", "cacheScope"] {
        result.remove(key);
    }
    if result.get("isError") == Some(&false.into()) {
        result.remove("isError");
    }
    // This offers tasks, which the proxy does not relay.
    for tool in result.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten() {
        tool.as_object_mut().unwrap().remove("execution");
    }
    answer
}

fn sees_the_everything_server_as_it_is(sdk: Sdk) {
    let site = Site::new();
    let server = ["node", &node_program("server-everything"), "stdio"];
    site.wrap(&[], &server);
    let document = "demo://resource/static/document/architecture.md";
    let completing = json!({
        "ref": { "type": "ref/prompt", "name": "completable-prompt" },
        "argument": { "name": "department", "value": "E" },
    });
    let requests = json!([
        call("echo", json!({ "message": "naïve \u{1f9d7}" })),
        call("get-tiny-image", json!({})),
        call("get-annotated-message", json!({ "messageType": "success", "includeImage": true })),
        call("get-resource-links", json!({ "count": 2 })),
        call("get-structured-content", json!({ "location": "Chicago" })),
        { "method": "tools/list", "params": {} },
        { "method": "resources/list", "params": {} },
        { "method": "resources/templates/list", "params": {} },
        { "method": "resources/read", "params": { "uri": document } },
        { "method": "prompts/list", "params": {} },
        { "method": "prompts/get", "params": { "name": "args-prompt", "arguments": { "city": "Oslo" } } },
        { "method": "completion/complete", "params": completing },
        // These answers differ from run to run.
        call("get-resource-reference", json!({ "resourceType": "Blob" })),
        call("trigger-long-running-operation", json!({ "duration": 2, "steps": 4 })),
    ]);
    let (direct, mut proxied) = (sdk.run(&site, &server, &requests), sdk.through_belay(&site, &requests));

    let (long, reference) = (proxied.pop().unwrap(), proxied.pop().unwrap());
    for (at, answer) in proxied.into_iter().enumerate() {
        assert_eq!(without_envelope(answer), without_envelope(direct["answers"][at].clone()), "{}", requests[at]);
    }
    assert!(reference["result"]["content"][1]["resource"]["blob"].is_string(), "{reference}");
    // The last report comes with the result, and a client may take them in either order.
    let progress: Vec<_> = long["progress"].as_array().unwrap().iter().map(|step| step.as_f64().unwrap()).collect();
    assert!(progress.starts_with(&[1.0, 2.0, 3.0]), "{long}");
}

macro_rules! with_each_sdk {
    ($($module:ident: $sdk:ident),*) => {$(
        mod $module {
            #[test]
            #[ignore = "needs scripts/install-servers"]
            fn sees_each_outcome() {
                super::sees_each_outcome(super::Sdk::$sdk);
            }

            #[test]
            #[ignore = "needs scripts/install-servers"]
            fn sees_the_everything_server_as_it_is() {
                super::sees_the_everything_server_as_it_is(super::Sdk::$sdk);
            }
        }
    )*};
}

with_each_sdk!(typescript: TypeScript, python_legacy: PythonLegacy, python_modern: PythonModern);
