use serde_json::json;

use crate::fixture::{Desk, Host};

#[test]
fn a_halt_reaches_a_running_proxy_and_shows_until_it_is_lifted() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("plan", "first");
    desk.belay("halt --by dana --reason incident").expect(0);
    desk.belay("halt --by dana --principal agent").expect(0);
    assert_eq!(host.put("plan", "second")["code"], "halted");
    assert!(desk.belay("sessions").expect(0).err.contains("dana halted all changes (incident)"));
    assert!(desk.belay("halt --lift --by lee").expect(1).out.contains("--lift --principal agent"));
    assert_eq!(host.put("plan", "third")["code"], "halted");
    assert_eq!(desk.read("notes.json")["plan"], "first");

    desk.belay("halt --lift --principal agent --by lee").expect(0);
    host.put("plan", "fourth");
    assert_eq!(desk.read("notes.json")["plan"], "fourth");
    assert_eq!(desk.belay("sessions").expect(0).err, "");
    assert_eq!(desk.belay("halt --log --json").expect(0).json()[3]["by"], json!("lee"));
}

#[test]
fn a_policy_that_only_observes_says_so_in_plans_and_in_the_log() {
    let desk = Desk::wrapped();
    desk.write("trial.yaml", "mode: observe\ntools: [{ match: put, verdict: deny }]");
    let plan = desk.belay(r#"plan put --policy trial.yaml --args {"name":"plan","text":"new"}"#).expect(0);
    assert!(plan.out.contains("only observes"), "{}", plan.out);
    Host::start(&mut desk.command("run --policy trial.yaml")).put("plan", "new");
    assert_eq!(desk.read("notes.json")["plan"], "new");
    assert!(desk.belay("show last").expect(0).out.contains("observed: policy would deny it"));
    desk.belay("verify").expect(0);
}

#[test]
fn a_policy_is_tried_on_a_recorded_session_with_no_server() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.mail();
    host.put("plan", "new");
    host.put("plan", "newer");
    drop(host);
    std::fs::remove_file(desk.path("server.py")).unwrap();
    desk.write("strict.yaml", "caps: [{ max_recipients: 1, over: deny }]");
    insta::assert_snapshot!(desk.belay("counterfactual last --policy strict.yaml").expect(0).out, @"
        1  diverged     mail was pause, would be deny, would not run
           would send mail to 2 recipients; the cap is 1 recipient a call
    2 unchanged, 1 diverged, 0 unknown.
    This assumes that the agent makes the same calls, whatever it is answered, and tools succeed or fail as they did.
    ");
    let report = desk.belay(r#"counterfactual last --at-step 2 --override {"verdict":"deny"} --json"#).expect(0).json();
    assert_eq!(json!([report["steps"][0]["outcome"], report["steps"][1]["outcome"]]), json!(["diverged", "unknown"]));
    for wrong in ["", " --at-step 2", " --at-step 2 --override {}", r#" --at-step 2 --override {"verdit":"deny"}"#] {
        desk.belay(&format!("counterfactual last{wrong}")).expect(2);
    }
}
