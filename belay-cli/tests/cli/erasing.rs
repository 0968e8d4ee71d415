use serde_json::json;

use crate::fixture::Desk;

const WHO: &str = "ada@example.com";

fn ledger_holds(desk: &Desk, text: &str) -> bool {
    let mut files = desk.files().into_iter().filter(|(name, _)| name.starts_with("belay.db"));
    files.any(|(_, bytes)| String::from_utf8_lossy(&bytes.unwrap_or_default()).contains(text))
}

#[test]
fn an_erasure_asks_first_and_leaves_a_ledger_that_verifies_and_rewinds() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("plan", "changed");
    host.put("customer", WHO);
    desk.belay("keygen signing").expect(0);
    desk.belay("checkpoint --key signing -o checkpoint.json").expect(0);

    let planned = desk.belay(&format!("erase --matching {WHO} --dry-run")).expect(0).steady();
    assert_eq!(planned, "ID  the data of 1 step; that ends the undo of 1 change\nWould erase 1 step of 1 session.");
    assert!(desk.belay(&format!("erase --matching {WHO}")).expect(2).err.contains("--yes"));
    assert!(ledger_holds(&desk, WHO));

    desk.belay(&format!("erase --matching {WHO} --yes --by dana")).expect(0);
    assert!(!ledger_holds(&desk, WHO));
    assert_eq!(host.put("later", "text")["status"], "done");
    let verified = desk.belay("verify --checkpoint checkpoint.json --pubkey signing.pub").expect(0).out;
    assert!(verified.contains("dana erased 1 step"), "{verified}");
    assert!(desk.belay("show last").expect(0).out.contains("put (erased)"));
    desk.belay("rewind last").expect(1);
    assert_eq!(desk.read("notes.json"), json!({ "plan": "one\ntwo\nthree\n", "customer": WHO }));
}

#[test]
fn a_prune_archives_first_and_keeps_a_session_with_an_open_approval() {
    let desk = Desk::wrapped();
    desk.host().put("customer", WHO);
    let old = desk.belay("sessions --json").json()[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(desk.host().mail()["status"], "pending_approval");
    assert_eq!(desk.belay("prune --older-than 90d --yes").expect(0).out, "Erased nothing.\n");

    let prune = "prune --older-than 2999-01-01 --yes --archive archive";
    assert!(desk.belay(prune).expect(2).err.contains("belay keygen"));
    desk.belay("keygen signing").expect(0);
    let pruned = desk.belay(&format!("{prune} --key signing --json")).expect(1).json();
    assert_eq!((&pruned["sessions"][0]["session"], &pruned["kept"][0]["step"]), (&json!(old), &json!(1)));
    assert!(!ledger_holds(&desk, WHO));
    desk.belay(&format!("verify-evidence archive/{old}.json --pubkey signing.pub")).expect(0);
    assert_eq!(desk.belay("verify --json").expect(0).json()["sessions_pruned"], 1);
    assert_eq!(desk.belay("approvals list --json").json().as_array().unwrap().len(), 1);
}
