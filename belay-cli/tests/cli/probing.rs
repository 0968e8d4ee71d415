//! The commands of `belay guard` that reach a server. It is the shop of belay-guard's own tests.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::fixture::Desk;

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../belay-guard/tests/guard/probing/shop");

fn desk() -> Desk {
    let desk = Desk::bare();
    for file in ["server.py", "shop.py", "contract.json"] {
        desk.write(file, std::fs::read_to_string(format!("{SHOP}/{file}")).unwrap().replace("FOLDER/pages", "pages"));
    }
    let mut contract = desk.read("contract.json");
    let (server, audit) = (&mut contract["server"], json!({ "type": "jsonl_audit", "path": "audit.jsonl" }));
    server["transport"] = json!("stdio");
    server["command"] = json!("python3");
    server["args"] = json!(["server.py", "."]);
    contract["observers"]["audit"].as_object_mut().unwrap().extend(audit.as_object().unwrap().clone());
    contract["temporal_integrity"] = json!({});
    contract["session_tests"] = json!([]);
    contract["tools"]["pay"]["replay_probe"] = Value::Null;
    contract["identities"]["south"]["environment"]["MCP_GUARD_ROLE"] = json!("clerk");
    desk.write("contract.json", contract.to_string());
    desk.write("weak", "");
    std::fs::create_dir(desk.path("pages")).unwrap();
    desk
}

#[test]
fn a_run_exits_by_its_assessment() {
    let (desk, run) = (desk(), "guard run contract.json --late-wait 0");
    assert!(
        desk.belay(&format!("{run} --lab-mode"))
            .expect(0)
            .out
            .contains("pass: 0 failed, 0 error, 0 skipped, 24 passed.")
    );
    assert_eq!(desk.belay(&format!("{run} --json")).expect(2).json()["report"]["assessment"], "not_tested");
    desk.write("weak", "escapes");
    assert!(desk.belay(run).expect(1).out.starts_with("critical  failed   ESCAPE "));
    desk.belay(&format!("{run} --no-fail -o elsewhere")).expect(0);
    assert_eq!(["reports", "elsewhere"].map(|it| desk.path(it).read_dir().unwrap().count()), [3, 1]);
}

#[test]
fn a_bad_contract_is_exit_2_for_every_command() {
    let desk = desk();
    desk.write("bad.yaml", "version: 1\nserver: [");
    for command in ["run --no-fail", "doctor", "baseline capture"] {
        assert!(desk.belay(&format!("guard {command} bad.yaml")).expect(2).err.contains("bad.yaml:"));
    }
    assert!(desk.belay("guard baseline compare contract.json bad.yaml").expect(2).err.contains("is not a baseline"));
    assert!(!desk.path("pids").exists());
}

#[test]
fn a_server_is_told_each_identity_whatever_the_guard_inherited() {
    let desk = desk();
    let inherited = ["IDENTITY", "TENANT", "ROLE"].map(|name| (format!("MCP_GUARD_{name}"), "inherited"));
    let output =
        desk.command("guard doctor contract.json").envs(inherited).env("SHOP_MORE", "inherited").output().unwrap();
    assert!(output.status.success() && String::from_utf8(output.stdout).unwrap().contains("guest: 5 tools"));
    let received = std::fs::read_to_string(desk.path("received.jsonl")).unwrap();
    let south: Value = serde_json::from_str(received.lines().find(|line| line.contains("south")).unwrap()).unwrap();
    let told = ["MCP_GUARD_IDENTITY", "MCP_GUARD_TENANT", "MCP_GUARD_ROLE"].map(|name| &south["env"][name]);
    assert_eq!(told, ["south", "south", "clerk"]);
    assert!(!received.contains("inherited") && !received.contains("tools/call"));
}

#[test]
fn a_baseline_is_captured_and_drift_is_exit_1() {
    let (desk, compare) = (desk(), "guard baseline compare contract.json baselines/baseline.json --late-wait 0");
    assert!(
        desk.belay("guard baseline capture contract.json --late-wait 0").expect(0).err.contains("`pay` was not called")
    );
    desk.belay(compare).expect(0);
    desk.write("weak", "extra-tool");
    assert_eq!(desk.belay(compare).expect(1).json(), desk.read("baseline-diff.json"));
    assert_eq!(desk.read("baseline-diff.json")["added_tools"], json!(["wipe"]));
}

#[test]
fn a_draft_is_written_only_if_its_server_answers() {
    let (desk, generate) =
        (desk(), "guard contract generate --transport stdio --command python3 --arg -B --arg server.py");
    assert!(desk.belay(generate).expect(2).err.contains("cannot be listed"));
    assert!(
        desk.belay(&format!("{generate} --arg . --server-env A=SHOP_UNSET"))
            .expect(2)
            .err
            .contains("SHOP_UNSET is not set")
    );
    assert!(!desk.path("contracts").exists());
    desk.belay(&format!("{generate} --arg .")).expect(0);
    desk.belay("guard doctor contracts/generated-draft.yaml").expect(0);
}

#[test]
fn an_interrupted_run_leaves_a_report() {
    let desk = desk();
    desk.write("weak", "hangs");
    let guard = desk.command("guard run contract.json").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    desk.await_file("done");
    assert!(
        std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", guard.id())]).status().unwrap().success()
    );
    let output = guard.wait_with_output().unwrap();
    assert!(output.status.code() == Some(2) && String::from_utf8(output.stdout).unwrap().contains("was interrupted"));
    assert_eq!(desk.belay("guard history --json").json()[0]["status"], "inconclusive");
}

#[cfg(unix)]
#[test]
fn an_interrupted_doctor_leaves_no_server() {
    let desk = desk();
    let hold = "import fcntl, time\nheld = open('lock', 'w')\nfcntl.flock(held, fcntl.LOCK_SH)\nopen('held', 'w')\ntime.sleep(60)\nopen('outlived', 'w')";
    desk.write("server.py", hold);
    let mut doctor = desk.command("guard doctor contract.json").stderr(Stdio::null()).spawn().unwrap();
    desk.await_file("held");
    std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", doctor.id())]).status().unwrap();
    assert_eq!(doctor.wait().unwrap().code(), Some(2));
    std::fs::File::open(desk.path("lock")).unwrap().lock().unwrap();
    assert!(!desk.path("outlived").exists());
}
