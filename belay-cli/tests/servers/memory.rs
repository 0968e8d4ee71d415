//! The `memory` pack against the official server.

use serde_json::{Value, json};

use crate::installed::node_program;
use crate::site::{Site, assert_covers};

const FILE: &str = "memory.jsonl";

fn entity(name: &str, observations: &[&str]) -> Value {
    json!({ "name": name, "entityType": "person", "observations": observations })
}

fn relation(from: &str, to: &str) -> Value {
    json!({ "from": from, "to": to, "relationType": "knows" })
}

/// Returns an entity or a relation as the server's file has it.
fn line(mut item: Value) -> String {
    item["type"] = if item["name"].is_null() { "relation" } else { "entity" }.into();
    item.to_string()
}

/// Wraps the server on a graph with repeated items, and relations to `ghost` and `shade`, who do not exist.
fn site() -> Site {
    let site = Site::new();
    let items = [
        entity("ada", &["first", "twice", "middle", "twice", "last"]),
        entity("bob", &["tall"]),
        entity("cy", &[]),
        entity("twin", &["elder"]),
        entity("twin", &["younger"]),
        relation("ada", "bob"),
        relation("bob", "ada"),
        relation("bob", "ada"),
        relation("bob", "cy"),
        relation("ada", "ghost"),
        relation("ghost", "shade"),
    ];
    site.write(FILE, items.map(line).join("\n"));
    let file = format!("MEMORY_FILE_PATH={}", site.name(FILE));
    site.wrap(&["--pack", "memory", "--env", &file], &["node", &node_program("server-memory")]);
    site
}

/// Reads the server's file. The order of its lines means nothing, but repeats and observations' order do.
fn graph(site: &Site) -> Vec<String> {
    let mut lines: Vec<_> = site.read(FILE).lines().map(|text| line(serde_json::from_str(text).unwrap())).collect();
    lines.sort();
    lines
}

fn add_by_hand(site: &Site, item: Value) {
    site.write(FILE, format!("{}\n{}", site.read(FILE), line(item)));
}

/// Checks that the calls change the graph, and that a rewind brings it back.
fn assert_rewinds(calls: &[(&str, Value)]) {
    let site = site();
    let (start, mut agent) = (graph(&site), site.connect());
    for (tool, args) in calls {
        agent.done(tool, args.clone());
    }
    assert_ne!(graph(&site), start);
    site.rewind(&["--dry-run"], &vec!["would_compensate"; calls.len()]);
    site.rewind_fully(calls.len());
    assert_eq!(graph(&site), start);
}

fn create(entities: &[Value]) -> (&'static str, Value) {
    ("create_entities", json!({ "entities": entities }))
}

fn delete(names: &[&str]) -> (&'static str, Value) {
    ("delete_entities", json!({ "entityNames": names }))
}

fn relate(relations: &[Value]) -> (&'static str, Value) {
    ("create_relations", json!({ "relations": relations }))
}

fn unrelate(relations: &[Value]) -> (&'static str, Value) {
    ("delete_relations", json!({ "relations": relations }))
}

fn observe(name: &str, contents: &[&str]) -> (&'static str, Value) {
    ("add_observations", json!({ "observations": [{ "entityName": name, "contents": contents }] }))
}

fn forget(name: &str, observations: &[&str]) -> (&'static str, Value) {
    ("delete_observations", json!({ "deletions": [{ "entityName": name, "observations": observations }] }))
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_pack_covers_exactly_the_servers_tools() {
    let site = Site::new();
    let mut server = site.command("node", &[&node_program("server-memory")]);
    server.env("MEMORY_FILE_PATH", site.path(FILE));
    assert_covers("memory", server);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn reads_run_and_leave_nothing_to_undo() {
    let site = site();
    let mut agent = site.connect();
    agent.done("read_graph", json!({}));
    agent.done("search_nodes", json!({ "query": "tall" }));
    agent.done("open_nodes", json!({ "names": ["ada"] }));
    agent.done("delete_entities", delete(&["cy"]).1);
    site.rewind_fully(1);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn undoing_a_create_keeps_what_the_server_skipped() {
    assert_rewinds(&[
        create(&[entity("ada", &["impostor"]), entity("dee", &["one"]), entity("dee", &["two"])]),
        create(&[entity("bob", &[])]),
        relate(&[relation("ada", "bob"), relation("ada", "cy"), relation("ada", "cy"), relation("no", "body")]),
        relate(&[relation("bob", "cy")]),
        observe("ada", &["twice", "new", "new"]),
        observe("twin", &["younger"]),
    ]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn undoing_a_create_keeps_the_relations_that_named_the_entity_first() {
    assert_rewinds(&[create(&[entity("ghost", &[])]), create(&[entity("shade", &[])])]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn undoing_a_delete_brings_back_the_relations_that_went_with_it() {
    assert_rewinds(&[delete(&["ghost"]), delete(&["bob", "twin"]), delete(&["ada"])]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn undoing_a_delete_invents_nothing() {
    assert_rewinds(&[
        delete(&["nobody"]),
        forget("nobody", &["first"]),
        forget("bob", &["short"]),
        unrelate(&[relation("cy", "ada")]),
        unrelate(&[relation("ada", "cy"), relation("bob", "ada"), relation("ghost", "shade")]),
    ]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn deleted_observations_come_back_in_their_order() {
    let (ada, bob) = (forget("ada", &["first"]).1, forget("bob", &["tall"]).1);
    let several = json!({ "deletions": [ada["deletions"][0], bob["deletions"][0], ada["deletions"][0]] });
    assert_rewinds(&[forget("ada", &["twice"]), ("delete_observations", several)]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn steps_that_build_on_each_other_rewind() {
    assert_rewinds(&[
        create(&[entity("dee", &["new"])]),
        relate(&[relation("dee", "ada"), relation("dee", "ghost"), relation("shade", "dee")]),
        observe("dee", &["$args.secret", "naïve\n"]),
        unrelate(&[relation("dee", "ada")]),
        forget("dee", &["new"]),
        delete(&["ada", "dee"]),
        create(&[entity("ada", &["another"])]),
    ]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn creates_sent_at_once_are_all_stored_and_rewind() {
    let site = site();
    let start = graph(&site);
    site.connect().done_at_once("create_entities", (0..20).map(|at| create(&[entity(&format!("n{at}"), &[])]).1));
    assert_eq!(graph(&site).len(), start.len() + 20);
    site.rewind_fully(20);
    assert_eq!(graph(&site), start);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn forgetting_under_a_name_that_two_entities_share_is_paused() {
    let site = site();
    let (start, (tool, args)) = (graph(&site), forget("twin", &["elder"]));
    site.connect().paused(tool, args);
    assert_eq!(graph(&site), start);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_later_change_to_the_same_thing_conflicts() {
    for ((tool, args), added) in [
        (create(&[entity("dee", &[])]), relation("ada", "dee")),
        (delete(&["bob"]), entity("bob", &["another"])),
        (delete(&["bob"]), relation("ada", "bob")),
        (relate(&[relation("no", "body")]), relation("no", "body")),
        (unrelate(&[relation("bob", "ada")]), relation("bob", "ada")),
        (observe("bob", &["kind"]), entity("bob", &["kind"])),
        (forget("bob", &["tall"]), entity("bob", &[])),
    ] {
        let site = site();
        site.connect().done(tool, args);
        add_by_hand(&site, added);
        let edited = graph(&site);
        site.rewind(&[], &["conflict"]);
        assert_eq!(graph(&site), edited, "{tool}");
    }
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_forced_rewind_is_full_only_if_it_removes_the_later_change() {
    for ((tool, args), class) in
        [(create(&[entity("dee", &[])]), "compensated"), (relate(&[relation("cy", "ada")]), "failed")]
    {
        let site = site();
        let (start, theirs) = (graph(&site), relation("cy", "dee"));
        site.connect().done(tool, args);
        add_by_hand(&site, theirs.clone());
        site.rewind(&["--force"], &[class]);
        let (kept, rest): (Vec<_>, Vec<_>) = graph(&site).into_iter().partition(|item| *item == line(theirs.clone()));
        assert_eq!((kept.len(), rest), (usize::from(class == "failed"), start), "{tool}");
    }
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_later_change_elsewhere_is_kept() {
    let site = site();
    let theirs = [entity("eve", &["theirs"]), relation("eve", "twin")];
    let mut expected = [graph(&site), theirs.clone().map(line).into()].concat();
    expected.sort();
    let mut agent = site.connect();
    for (tool, args) in [create(&[entity("dee", &[])]), forget("ada", &["first"]), delete(&["bob"])] {
        agent.done(tool, args);
    }
    theirs.into_iter().for_each(|item| add_by_hand(&site, item));
    site.rewind_fully(3);
    assert_eq!(graph(&site), expected);
}
