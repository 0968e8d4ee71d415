//! `belay prove` against the official servers: the packs hold, and a naive contract does not.

use std::collections::BTreeSet;

use belay_rmcp_adapter::Pack;
use serde_json::{Value, json};

use crate::installed::{node_program, python};
use crate::site::{BELAY, Site};

/// Checks the exit code, and returns what the report says of each contract.
fn prove(site: &Site, options: &[&str], server: &[&str], code: i32) -> Vec<Value> {
    let args = [&["prove", "--lab-mode", "--json"], options, &["--"], server].concat();
    let output = site.command(BELAY, &args).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status.code(), Some(code), "{report:#}");
    report["findings"].as_array().unwrap().iter().map(|finding| finding["observed"].clone()).collect()
}

/// A contract may say `provenance.verified: true` if it is proven here, and only then.
fn assert_verified_means_proven(site: &Site, pack: &str, options: &[&str], server: &[&str]) {
    let judged = prove(site, &[&["--pack", pack], options].concat(), server, 0);
    let proven = judged.iter().filter(|judged| judged["verdict"] == "proven").map(|judged| judged["tool"].to_string());
    let contracts = Pack::named(pack).unwrap().source().read_each(|contract: Value| Ok(contract)).unwrap();
    let verified = contracts.iter().filter(|contract| contract["provenance"]["verified"] == true);
    let verified: BTreeSet<_> = verified.map(|contract| contract["tool"].to_string()).collect();
    assert_eq!(proven.collect::<BTreeSet<_>>(), verified);
}

#[test]
fn every_pack_has_its_test_here() {
    assert_eq!(Pack::all().map(|pack| pack.name()).collect::<Vec<_>>(), ["filesystem", "git", "memory"]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_filesystem_pack_is_proven() {
    let server = ["node", &node_program("server-filesystem"), "{scratch}"];
    assert_verified_means_proven(&Site::new(), "filesystem", &[], &server);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_git_pack_is_proven() {
    let server = [&python(), "-m", "mcp_server_git", "--repository", "{scratch}"];
    assert_verified_means_proven(&Site::new(), "git", &[], &server);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_memory_pack_is_proven_away_from_the_servers_own_file() {
    let site = Site::new();
    let own = format!("MEMORY_FILE_PATH={}", site.name("own.jsonl"));
    assert_verified_means_proven(&site, "memory", &["--env", &own], &["node", &node_program("server-memory")]);
    assert!(!site.path("own.jsonl").exists());
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_filesystem_server_with_a_real_folder_is_left_alone() {
    let site = Site::new();
    site.write("real/binary", "mine");
    let server = ["node", &node_program("server-filesystem"), &site.name("real")];
    let before = crate::tree::tree(&site.path("real"));
    let judged = prove(&site, &["--pack", "filesystem", "--orders", "0"], &server, 2);
    assert!(judged.iter().all(|judged| judged["verdict"] == "untested"), "{judged:#?}");
    assert_eq!(crate::tree::tree(&site.path("real")), before);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_memory_contract_that_deletes_by_the_arguments_is_refuted_by_two_calls() {
    let site = Site::new();
    site.write(
        "naive.yaml",
        r#"
- belay_contract: "0.2"
  tool: create_entities
  reversibility: reversible
  effects: [{ type: create, resource: memory.entity, count: $args.entities }]
  undo: { tool: delete_entities, args: { entityNames: "$args.entities[*].name" } }
- belay_contract: "0.2"
  tool: create_relations
  reversibility: reversible
  effects: [{ type: create, resource: memory.relation, count: $args.relations }]
  undo: { tool: delete_relations, args: { relations: $result.relations } }
"#,
    );
    site.write(
        "samples.yaml",
        r#"
belay_samples: "0.1"
env: { MEMORY_FILE_PATH: "{scratch}/memory.jsonl" }
reads: [{ tool: read_graph, unordered: [entities, relations] }]
samples:
  - { tool: create_relations, args: { relations: [{ from: bob, to: cy, relationType: knows }] } }
  - { tool: create_entities, args: { entities: [{ name: ada, entityType: person, observations: [] }] } }
"#,
    );
    let options = ["--contracts", "naive.yaml", "--samples", "samples.yaml"];
    let judged = prove(&site, &options, &["node", &node_program("server-memory")], 1);

    let ada = json!({ "name": "ada", "entityType": "person", "observations": [] });
    let create = json!({ "scene": 1, "sample": 2, "tool": "create_entities", "args": { "entities": [ada] } });
    let lost = json!({ "read": "read 1, read_graph", "path": "$.entities", "before": ada.to_string(), "after": null });
    assert_eq!(judged[0]["verdict"], "refuted");
    assert_eq!((&judged[0]["sequence"], &judged[0]["smallest"]), (&json!([create, create]), &json!(true)));
    assert_eq!(judged[0]["differences"], json!([lost]));
    assert_eq!(judged[1]["verdict"], "proven");
}
