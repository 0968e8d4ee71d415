//! Calls that a server runs as tasks, and calls that a client follows as tasks.

use belay::{Governor, StepStatus, Value, json};
use belay_rmcp_adapter::Upstream;

use crate::client::{Client, HOP, outcome};
use crate::fixture::{ERAS, PATIENCE, Server, govern, until};
use crate::http_front::{TOKEN, response, send_legacy};
use crate::input::{ELICIT, accept, recorded, runs, set};

fn tasked(era: &'static str) -> Server {
    let server = Server::new(era);
    server.fault("start", "tasks");
    server.fault("set", "task");
    server
}

async fn rig(server: &'static str, client: &str) -> (Server, Governor, Client) {
    let server = tasked(server);
    let (governor, proxy) = govern(server.child()).await;
    let offers = json!({ "elicitation": {}, "extensions": { format!("{HOP}tasks"): {} } });
    (server, governor, Client::offering(proxy, client, offers).await)
}

async fn poll(client: &mut Client, task: &Value, status: &str) -> Value {
    let polling = async {
        loop {
            let state = client.ask("tasks/get", task.clone()).await;
            if state["status"] == status {
                return state;
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.expect("the task never got that status")
}

fn as_task() -> Value {
    let mut call = set();
    call["task"] = json!({});
    call
}

#[tokio::test]
async fn a_legacy_client_follows_a_task_to_its_recorded_outcome() {
    for era in ERAS {
        let (server, governor, mut client) = rig(era, "legacy").await;
        assert!(client.greeting["capabilities"]["tasks"]["requests"]["tools"]["call"].is_object(), "{era}");
        let task = json!({ "taskId": client.ask("tools/call", as_task()).await["task"]["taskId"] });
        poll(&mut client, &task, "input_required").await;
        assert_eq!(recorded(&governor).await, [StepStatus::InFlight], "{era}");

        let id = client.send("tasks/result", task.clone()).await;
        let question = client.question(ELICIT).await;
        assert_eq!(question["params"]["_meta"][format!("{HOP}related-task")], task, "{era}");
        client.reply(&question, accept()).await;
        let done = client.finish(id).await;
        assert_eq!([&done["structuredContent"], &outcome(&done)["status"]], [&accept(), &json!("done")], "{era}");
        assert_eq!(client.ask("tasks/result", task.clone()).await, done, "{era}");
        assert_eq!(client.ask("tasks/list", json!({})).await["tasks"][0]["status"], "completed", "{era}");
        assert_eq!((recorded(&governor).await, runs(&server)), (vec![StepStatus::Undoable], 1), "{era}");
        assert_eq!(client.ask("tasks/get", json!({ "taskId": "inner" })).await["code"], -32602, "{era}");
    }
}

#[tokio::test]
async fn a_modern_client_follows_a_task_to_its_recorded_outcome() {
    for era in ERAS {
        let (server, governor, mut client) = rig(era, "modern").await;
        let created = client.ask("tools/call", set()).await;
        assert_eq!(created["resultType"], "task", "{era}: {created}");
        let mut task = json!({ "taskId": created["taskId"] });
        let requests = poll(&mut client, &task, "input_required").await["inputRequests"].take();
        assert_eq!(recorded(&governor).await, [StepStatus::InFlight], "{era}");

        task["inputResponses"] = requests.as_object().unwrap().keys().map(|key| (key.clone(), accept())).collect();
        client.ask("tasks/update", task.clone()).await;
        assert_eq!(poll(&mut client, &task, "completed").await["result"]["structuredContent"], accept(), "{era}");
        assert_eq!((recorded(&governor).await, runs(&server)), (vec![StepStatus::Undoable], 1), "{era}");
    }
}

#[tokio::test]
async fn a_cancelled_task_is_cancelled_at_the_server() {
    let (server, _, mut client) = rig("modern", "legacy").await;
    server.fault("get", "task");
    let created = client.ask("tools/call", json!({ "name": "get", "task": {} })).await;
    let task = json!({ "taskId": created["task"]["taskId"] });
    poll(&mut client, &task, "input_required").await;
    assert_eq!(client.ask("tasks/cancel", task.clone()).await["status"], "cancelled");
    until("the cancellation", || server.received("tasks/cancel").len() == 1).await;
    assert_eq!(client.ask("tasks/result", task).await["isError"], true);
}

/// The inner proxy shows its task to the outer one over HTTP, in the modern revision.
#[tokio::test]
async fn a_task_crosses_an_http_hop() {
    let server = tasked("legacy");
    let address = crate::access::listen(govern(server.child()).await.1).await;
    let (_, proxy) = govern(Upstream::http(&format!("http://{address}/mcp?token={TOKEN}"))).await;
    let offers = json!({ "elicitation": {}, "extensions": { format!("{HOP}tasks"): {} } });
    let mut client = Client::offering(proxy, "modern", offers).await;
    let mut task = json!({ "taskId": client.ask("tools/call", set()).await["taskId"] });
    let requests = poll(&mut client, &task, "input_required").await["inputRequests"].take();
    task["inputResponses"] = requests.as_object().unwrap().keys().map(|key| (key.clone(), accept())).collect();
    client.ask("tasks/update", task.clone()).await;
    let ended = poll(&mut client, &task, "completed").await;
    assert_eq!((&ended["result"]["structuredContent"], runs(&server)), (&accept(), 1));
}

#[tokio::test]
async fn a_client_that_takes_no_tasks_just_waits() {
    for era in ERAS {
        let (server, _, mut client) = rig(era, "legacy").await;
        let id = client.send("tools/call", set()).await;
        let question = client.question(ELICIT).await;
        client.reply(&question, accept()).await;
        assert_eq!((&client.finish(id).await["structuredContent"], runs(&server)), (&accept(), 1), "{era}");
    }
}

#[tokio::test]
async fn over_http_a_legacy_task_belongs_to_the_client_that_made_it() {
    let server = tasked("legacy");
    let address = crate::access::listen(govern(server.child()).await.1).await;
    let target = format!("/mcp?token={TOKEN}");
    let send = async |headers: &str, message| response(send_legacy(&address, &target, headers, message).await).await;
    let request = |method: &str, params| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    let open = async || {
        let client = json!({ "name": "x", "version": "1" });
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
        let greeting = send("", request("initialize", hello)).await;
        let session = format!("{}\r\n", greeting.lines().find(|line| line.starts_with("mcp-session-id")).unwrap());
        send(&session, json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
        session
    };
    let (own, other) = (open().await, open().await);
    let created = send(&own, request("tools/call", json!({ "name": "get", "task": {} }))).await;
    let task = json!({ "taskId": created.split(r#""taskId":""#).nth(1).unwrap().split('"').next() });
    assert!(send(&other, request("tasks/result", task.clone())).await.contains("no such task"));
    assert!(send(&own, request("tasks/result", task)).await.contains(r#""status":"done""#));
    assert_eq!(server.calls("get").len(), 1);
}
