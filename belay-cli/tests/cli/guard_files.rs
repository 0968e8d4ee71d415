//! The exit codes and default paths of the `belay guard` commands that work on files.

use serde_json::json;

use crate::fixture::Desk;

const CONTRACT: &str = "
version: 1
server: { name: notes, transport: stdio, command: python3, args: [server.py] }
identities: {}
tools: { get: { permitted_identities: [] } }
";

#[test]
fn config_check_exits_1_on_drift_and_2_on_a_broken_file() {
    let desk = Desk::bare();
    desk.write("host.json", "{ mcpServers: { notes: { command: 'python3' } } }");
    assert!(desk.belay("guard config snapshot host.json").expect(0).err.contains("`notes` without `belay run`"));
    let check = "guard config check host.json baselines/mcp-host-config.json";
    desk.belay(check).expect(0);
    desk.write("host.json", "{ mcpServers: { notes: { command: 'belay', args: ['run'] } } }");
    let drifted = desk.belay(check).expect(1);
    assert_eq!((drifted.json(), drifted.err.as_str()), (desk.read("host-config-diff.json"), ""));
    desk.belay(&format!("{check} --no-fail --host desk")).expect(0);
    desk.write("host.json", "{ mcpServers: ");
    assert!(desk.belay(&format!("{check} --no-fail")).expect(2).err.contains("host.json:1:"));
    desk.belay("guard config check contracts.yaml notes.json").expect(2);
}

#[test]
fn tenants_are_expanded_monitored_listed_and_compared() {
    let desk = Desk::bare();
    desk.write("base.yaml", CONTRACT);
    desk.write("roles.yaml", "roles: { reader: { permitted_tools: [get] } }");
    desk.write("list.csv", "tenant,identity,role,credential_env\nt,dana,reader,PATH\n");
    desk.belay("guard contract expand-tenants base.yaml list.csv roles.yaml").expect(0);
    desk.belay("guard contract expand-tenants base.yaml roles.yaml roles.yaml").expect(2);

    assert_eq!(desk.belay("guard history --json").expect(0).json(), json!([]));
    assert!(!desk.path(".guard").exists());
    // The server has more tools than the contract, and a monitor goes on whatever it finds.
    let cycle = desk.belay("guard monitor contracts/generated-tenants.yaml --once --json").expect(0).json();
    let listed = desk.belay("guard history --json").expect(0).json();
    assert_eq!((&listed[0]["run_id"], &listed[0]["status"]), (&cycle["run_id"], &json!("failed")));
    let compared = desk.belay("guard baseline compare-saved reports reports").expect(1).json();
    assert_eq!(compared["regression"]["persistent_failures"], json!(["INVENTORY-001"]));
    assert_eq!(compared, desk.read("saved-run-diff.json"));
    desk.belay("guard baseline compare-saved reports contracts").expect(2);

    for flags in ["roles.yaml --once", "roles.yaml --stop-on-error", "none.yaml", "base.yaml --interval 59"] {
        desk.belay(&format!("guard monitor {flags}")).expect(2);
    }
    assert!(!desk.belay("guard monitor base.yaml --webhook-url hush").expect(2).err.contains("hush"));
}

#[test]
fn a_ledger_is_not_taken_for_a_history() {
    let desk = Desk::wrapped();
    assert!(desk.belay("guard history --database belay.db").expect(2).err.contains("a database of something else"));
}
