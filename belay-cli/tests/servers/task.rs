//! One task over the official filesystem, memory and git servers, through one proxy.

use serde_json::{Value, json};

use crate::installed::{node_program, node_script, python};
use crate::site::{BELAY, Site, succeed};
use crate::tree::tree;

const GRAPH: &str = r#"{"type":"entity","name":"ada","entityType":"person","observations":["first"]}"#;

fn git(site: &Site, script: &str) -> String {
    succeed(site.command("sh", &["-ec", script]).current_dir(site.path("repo")))
}

/// Returns the working tree, git's head, refs and index, and the graph's file.
fn world(site: &Site) -> impl PartialEq + std::fmt::Debug + use<> {
    let mut files = tree(&site.path("repo"));
    files.retain(|path, _| !path.starts_with(site.path("repo/.git")));
    let state = git(site, "cat .git/HEAD; git for-each-ref; git ls-files --stage -v; git status --porcelain");
    (files, state, site.read("memory.jsonl"))
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_task_over_three_servers_is_rewound_byte_for_byte_with_one_command() {
    let site = Site::new();
    site.write("repo/text", "one\r\ntwo\r\n");
    site.write("repo/binary", b"\x00\xff");
    site.write("memory.jsonl", GRAPH);
    git(
        &site,
        "git init -b main; git config user.name Ada; git config user.email ada@example.com
         git add .; git commit -m first; git branch topic",
    );
    // No pack is named: `wrap` finds the one that fits each server.
    let repo = site.name("repo");
    let graph = format!("MEMORY_FILE_PATH={}", site.name("memory.jsonl"));
    site.wrap(&["--name", "files"], &["node", &node_program("server-filesystem"), &repo]);
    site.wrap(&["--name", "memory", "--env", &graph], &["node", &node_program("server-memory")]);
    site.wrap(&["--name", "git"], &[&python(), "-m", "mcp_server_git", "--repository", &repo]);
    let before = world(&site);

    let entity = json!({ "name": "notes", "entityType": "file", "observations": ["new"] });
    let calls = [
        ("git__git_checkout", json!({ "repo_path": repo, "branch_name": "topic" })),
        ("files__edit_file", json!({ "path": "text", "edits": [{ "oldText": "two", "newText": "three" }] })),
        ("files__create_directory", json!({ "path": "docs" })),
        ("files__write_file", json!({ "path": "docs/notes", "content": "new" })),
        ("memory__create_entities", json!({ "entities": [entity] })),
        ("git__git_add", json!({ "repo_path": repo, "files": ["text", "docs/notes"] })),
        ("files__move_file", json!({ "source": "binary", "destination": "docs/binary" })),
        ("memory__add_observations", json!({ "observations": [{ "entityName": "ada", "contents": ["second"] }] })),
    ];
    let mut requests = vec![json!({ "method": "tools/list", "params": {} })];
    for (tool, args) in &calls {
        requests.push(json!({ "method": "tools/call", "params": { "name": tool, "arguments": args } }));
    }
    let plan = json!({ "server": [BELAY, "run"], "requests": requests });
    let seen =
        succeed(node_script("client.cjs").arg(plan.to_string()).current_dir(site.path("")).env("HOME", site.path("")));
    let seen: Value = serde_json::from_str(&seen).unwrap();
    let (listed, answers) = seen["answers"].as_array().unwrap().split_first().unwrap();
    assert_eq!(listed["result"]["tools"].as_array().unwrap().len(), 14 + 9 + 12);
    for answer in answers {
        assert_eq!(answer["result"]["_meta"]["belay/outcome"]["status"], "done", "{answer}");
    }
    assert_eq!(git(&site, "git branch --show-current; git diff --cached --name-only"), "topic\ndocs/notes\ntext\n");
    assert!(site.read("memory.jsonl").contains("second") && site.path("repo/docs/binary").exists());

    site.rewind_fully(calls.len());
    assert_eq!(world(&site), before);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn one_of_several_servers_is_proven_by_its_own_contracts() {
    let site = Site::new();
    for name in ["one", "two"] {
        site.wrap(&["--name", name], &["node", &node_program("server-memory")]);
    }
    let said = site.belay(&["prove", "--lab-mode", "--name", "two", "--orders", "1"]);
    assert!(said.contains("9 proven, 0 untested"), "{said}");
}
