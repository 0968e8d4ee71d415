//! Drafted contracts against the errors of the official SDKs.

use serde_json::json;

use crate::installed::{node_program, python};
use crate::site::{Site, succeed};

fn wrap_a_draft(site: &Site, server: &[&str]) {
    site.belay(&[&["draft-contracts", "-o", "draft.yaml", "--"], server].concat());
    // Else Belay would check the arguments against the server's schema, and refuse them itself.
    let draft =
        site.read("draft.yaml").replace("  reversibility:", "  input_schema: { type: object }\n  reversibility:");
    site.write("draft.yaml", draft);
    site.write("policy.yaml", "defaults: { irreversible: allow }");
    site.wrap(&["--contracts", "draft.yaml", "--policy", "policy.yaml"], server);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn bad_arguments_to_a_typescript_server_fail_and_its_exception_is_unknown() {
    let site = Site::new();
    site.write("notes/todo.txt", "");
    wrap_a_draft(&site, &["node", &node_program("server-filesystem"), "notes"]);
    let mut agent = site.connect();
    agent.expect("failed", "write_file", json!({ "path": 7 }));
    agent.expect("unknown", "write_file", json!({ "path": "absent/file", "content": "" }));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn bad_arguments_to_a_python_server_fail_and_its_exception_is_unknown() {
    let site = Site::new();
    succeed(&mut site.command("git", &["init", "repo"]));
    wrap_a_draft(&site, &[&python(), "-m", "mcp_server_git", "--repository", &site.name("repo")]);
    let mut agent = site.connect();
    agent.expect("failed", "git_checkout", json!({ "repo_path": site.name("repo") }));
    agent.expect("unknown", "git_checkout", json!({ "repo_path": site.name("repo"), "branch_name": "absent" }));
}
