//! `belay rewind` takes back the right session, on the right server, and hides nothing.

use serde_json::json;

use crate::fixture::Desk;

#[test]
fn a_second_rewind_of_last_names_the_session_that_still_stands() {
    let desk = Desk::wrapped();
    let earlier = desk.host().put("plan", "first")["session_id"].as_str().unwrap().to_owned();
    desk.host().put("plan", "second");
    desk.belay("rewind last").expect(0);
    let again = desk.belay("rewind last").expect(1);
    assert!(again.out.contains(&format!("belay rewind {earlier}")) && !again.out.contains("fully"), "{}", again.out);
    assert_eq!(desk.belay("rewind last --json").expect(1).json()["next"]["id"], earlier);
    assert!(desk.belay("rewind last --dry-run").expect(0).out.contains("would undo"));
    assert_eq!(desk.read("notes.json")["plan"], "first");

    desk.belay(&format!("rewind {earlier}")).expect(0);
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "one\ntwo\nthree\n");
}

#[test]
fn show_prints_what_force_wrote_over() {
    let desk = Desk::wrapped();
    desk.host().put("plan", "by the agent");
    desk.write("notes.json", r#"{"plan": "by a person"}"#);
    assert_eq!(desk.belay("rewind last --force --json").expect(0).json()["fully_verified"], true);
    assert!(desk.belay("show last").expect(0).out.contains("by a person"));
    assert_eq!(desk.belay("show last --json").json()["steps"][0]["overwritten"][0]["after"]["text"], "by a person");
}

#[test]
fn another_variable_is_another_server_and_another_token_is_not() {
    let desk = Desk::wrapped();
    let set_up = |region: &str, token: &str| {
        let mut config = desk.read("belay.wrap.json");
        config["upstream"]["env"] = json!({ "REGION": region, "API_TOKEN": token });
        desk.write("belay.wrap.json", config.to_string());
    };
    set_up("north", "tangerine-otter");
    desk.host().put("plan", "changed");
    let holds_token = |bytes: &Vec<u8>| bytes.windows(15).any(|it| it == b"tangerine-otter");
    assert!(
        !desk.files().iter().any(|(name, it)| name.starts_with("belay.db") && it.as_ref().is_some_and(holds_token))
    );

    set_up("south", "tangerine-otter");
    let refused = desk.belay("rewind last").expect(2);
    assert!(refused.err.contains("variable REGION has another value"), "{}", refused.err);
    assert_eq!(desk.read("notes.json")["plan"], "changed");
    desk.belay("rewind last --dry-run --server-moved").expect(0);

    set_up("north", "periwinkle-heron");
    let folder = desk.path("").file_name().unwrap().to_str().unwrap().to_owned();
    desk.belay(&format!("rewind last -c ../{folder}/belay.wrap.json")).expect(0);
}

#[test]
fn a_call_that_its_host_cancelled_or_left_is_not_made_again() {
    for cancels in [true, false] {
        let desk = Desk::wrapped();
        let mut host = desk.host();
        desk.write("hold", "");
        let params = json!({ "name": "put", "arguments": { "name": "plan", "text": "new" } });
        host.send(json!({ "id": 77, "method": "tools/call", "params": params }));
        desk.await_file("held");
        if cancels {
            host.send(json!({ "method": "notifications/cancelled", "params": { "requestId": 77 } }));
            host.ask("ping", json!({}));
        } else {
            // The proxy ends without the answer.
            drop(host.proxy.stdin.take());
            host.proxy.wait().unwrap();
        }
        std::fs::remove_file(desk.path("hold")).unwrap();
        let mut host = if cancels { host } else { desk.host() };
        let wanted = if cancels { "already_applied" } else { "step_indeterminate" };
        assert_eq!(host.put("plan", "new")["code"], wanted);
    }
}
