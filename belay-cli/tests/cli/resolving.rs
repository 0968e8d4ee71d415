use serde_json::json;

use crate::fixture::{CONTRACTS, Desk};

#[test]
fn a_person_finds_a_lost_call_and_settles_it_and_then_its_lost_undo() {
    let desk = Desk::wrapped();
    desk.write("die", "");
    assert_eq!(desk.host().put("plan", "new")["status"], "unknown");
    desk.host().call("get", json!({ "name": "plan" }));
    assert_eq!(desk.belay("sessions --attention --json").expect(0).json()[0]["unsettled"], json!([1]));
    assert!(desk.belay("resolve last").expect(1).out.contains(" 1 --applied"));
    desk.belay("resolve last 1").expect(2);
    desk.belay("resolve last 1 --applied --not-applied").expect(2);
    desk.belay("resolve last 1 --applied --by dana").expect(0);
    desk.belay("resolve last 1 --applied --by dana").expect(2);

    desk.belay("rewind last").expect(1);
    assert!(desk.belay("sessions").expect(0).out.contains("1 undo call with no known outcome"));
    desk.belay("resolve last 1 --applied --by dana").expect(0);
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "one\ntwo\nthree\n");
    assert!(desk.belay("sessions --attention").expect(0).out.contains("No session needs attention"));
    desk.belay("verify").expect(0);
}

#[test]
fn the_proxy_reconciles_a_call_that_its_server_died_in() {
    let desk = Desk::wrapped();
    let reconcile = "  reconcile: { tool: get, args: { name: $args.name }, applied_if: $result.text == $args.text }\n";
    desk.write("contracts.yaml", CONTRACTS.replace("  capture:", &format!("{reconcile}  capture:")));
    desk.write("die", "");
    let reply = desk.host().ask("tools/call", json!({ "name": "put", "arguments": { "name": "plan", "text": "new" } }));
    assert_eq!((&reply["isError"], &reply["_meta"]["belay/outcome"]["recovered"]), (&json!(false), &json!(true)));
    std::fs::remove_file(desk.path("die")).unwrap();
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "one\ntwo\nthree\n");
}
