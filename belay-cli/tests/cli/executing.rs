//! `execute`, `inspect` and `replay`, and roles on the command line.

use serde_json::{Value, json};

use crate::fixture::{CONTRACTS, Desk};

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn a_read_is_found_by_its_request_id_and_replayed() {
    let desk = Desk::wrapped();
    let read = desk.belay(r#"execute get --arguments {"name":"plan"} --json"#).expect(0).json();
    let id = text(&read["request_id"]);
    assert_eq!(read["result"]["text"], desk.read("notes.json")["plan"]);
    assert_eq!(desk.belay(&format!("inspect {id} --json")).expect(0).json()[0]["args"], json!({ "name": "plan" }));
    assert!(desk.belay(&format!("inspect {id}")).expect(0).out.contains(text(&read["session_id"])));
    desk.belay("inspect r_none").expect(2);
    desk.belay(&format!("replay {id}")).expect(0);

    desk.belay(r#"execute put --args {"name":"plan","text":"a","text":"b"}"#).expect(2);
    let put = desk.belay(r#"execute put --args {"name":"plan","text":"new"} --json"#).expect(0).json();
    assert_eq!(desk.belay(&format!("replay {id} --json")).expect(1).json()["drifted"], true);
    desk.write("notes.json", "{}");
    assert_eq!(
        desk.belay(&format!("replay {} --json", text(&put["request_id"]))).expect(1).json()["code"],
        "replay_unsafe"
    );
    assert_eq!(desk.read("notes.json"), json!({}));

    desk.belay(&format!("replay {id} --dry-run")).expect(0);
    desk.write("closed.yaml", "access: []");
    let refused = desk.belay(&format!("replay {id} --dry-run --policy closed.yaml --json")).expect(1).json();
    assert_eq!(refused["code"], "authorization_failed");
    desk.belay("verify").expect(0);
}

#[test]
fn a_call_needs_the_wrap_files_role_its_plan_and_an_approver_with_a_role() {
    let desk = Desk::wrapped();
    desk.write("contracts.yaml", format!("{CONTRACTS}  confirm: true"));
    desk.write("policy.yaml", "access: [{ match: mail, roles: [post], verdict: allow }]\napprovals: { roles: [ops] }");
    let mail = r#"execute mail --args {"to":["a"]} --policy policy.yaml --idempotency-key k --json"#;
    assert_eq!(desk.belay(mail).expect(1).json()["code"], "authorization_failed");
    let mut wrap = desk.read("belay.wrap.json");
    wrap["roles"] = json!(["post"]);
    desk.write("belay.wrap.json", wrap.to_string());

    let confirmed = format!("{mail} --plan {}", text(&desk.belay(mail).expect(1).json()["plan"]["id"]));
    let approve =
        format!("approvals approve {} --by dana", text(&desk.belay(&confirmed).expect(1).json()["approval_id"]));
    desk.belay(&approve).expect(1);
    desk.belay(&format!("{approve} --role ops")).expect(0);
    assert!(desk.read("mail.json").is_null());
    desk.belay(&confirmed).expect(0);
    assert_eq!(desk.belay(&confirmed).expect(0).json()["replayed"], true);
    assert_eq!(desk.read("mail.json"), json!([["a"]]));
    desk.belay("verify").expect(0);
}
