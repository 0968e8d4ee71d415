//! The `files` feature, through `govern`.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use belay::{CallError, Files, Reply, Request, ToolInfo, Tools, Transport};

use crate::fixture::*;

pub(crate) const CONTRACT: &str = r#"
belay_contract: "0.2"
tool: write
reversibility: reversible
effects: [{ type: update, resource: file, count: 1 }]
capture: { as: file, tool: belay.files.snapshot, args: { path: $args.path }, compare: $snapshot.content }
undo: { tool: belay.files.restore, args: { snapshot: $state.file } }
"#;

async fn rig(root: &Path) -> Rig {
    let tools = Tools::new().mutation("write", |args: Value| async move {
        let path = Path::new(args["path"].as_str().unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "new")).map_err(CallError::lost)
    });
    let (contracts, files) = (ContractSet::from_yaml(CONTRACT).unwrap(), Files::new([root]).unwrap());
    Rig::with(|builder| builder.contracts(contracts).transport(tools).transport(files)).await
}

fn write(path: &Path) -> Call {
    Call::new("write", json!({ "path": path }))
}

#[tokio::test]
async fn bytes_and_absence_are_put_back() {
    let root = tempfile::tempdir().unwrap();
    let (logo, bytes) = (root.path().join("logo.png"), [0xff, 0, 0xfe].repeat(9_000));
    fs::write(&logo, &bytes).unwrap();
    let rig = rig(root.path()).await;
    for path in [&logo, &root.path().join("a/b/new.txt"), &logo] {
        rig.run(write(path)).await;
    }
    assert_eq!(rig.classes(Rewind::all().dry_run()).await, [Class::WouldCompensate; 3]);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated; 3]);
    assert_eq!((fs::read(&logo).unwrap(), fs::read_dir(root.path()).unwrap().count()), (bytes, 1));
    rig.assert_sound().await;
}

#[tokio::test]
async fn the_file_tools_are_hidden_and_a_write_outside_the_roots_pauses() {
    let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let rig = rig(root.path()).await;
    for tool in ["belay.files.snapshot", "belay.files.restore"] {
        assert_eq!(refused(rig.govern(Call::new(tool, json!({ "path": "." }))).await), Code::ContractMissing);
    }
    rig.park(write(&outside.path().join("x"))).await;
    assert!(!outside.path().join("x").exists());
}

#[tokio::test]
async fn a_file_that_grows_past_the_limit_is_undone() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("notes");
    fs::write(&path, "old").unwrap();
    let files = Files::new([root.path()]).unwrap().snapshot_bytes_max(1_000);
    let rig = governed(root.path(), files, "").await;
    let done = rig.run(Call::new("write", json!({ "path": "notes", "text": "x".repeat(5_000) }))).await;
    assert_eq!(done.not_undoable, None);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    assert_eq!(fs::read_to_string(path).unwrap(), "old");
}

/// Takes snapshots in the first format, and dies in a restore once it has made a directory and one file.
struct EarlierFiles(Files);

#[belay::async_trait]
impl Transport for EarlierFiles {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        self.0.tools().await
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        if request.tool() == "belay.files.restore" {
            let path = Path::new(request.args()["snapshot"]["path"].as_str().unwrap());
            fs::create_dir(path).and_then(|()| fs::write(path.join("a"), "a")).ok();
            return Err(CallError::lost("killed"));
        }
        let first_format = json!({ "path": "/", "existed": false, "content": null, "parents": [] });
        self.0.call(&request.clone().expecting(first_format)).await
    }
}

#[tokio::test]
async fn a_move_recorded_in_the_first_format_is_finished_after_its_restore_was_killed() {
    const MOVE: &str = r#"
belay_contract: "0.2"
tool: move
reversibility: reversible
effects: [{ type: update, resource: file, count: 1 }]
capture:
  - { as: source, tool: belay.files.snapshot, args: { path: $args.from } }
  - { as: destination, tool: belay.files.snapshot, args: { path: $args.to } }
undo:
  - { tool: belay.files.restore, args: { snapshot: $state.source } }
  - { tool: belay.files.restore, args: { snapshot: $state.destination } }
"#;
    let root = tempfile::tempdir().unwrap();
    let (from, to) = (root.path().join("drafts"), root.path().join("archive"));
    fs::create_dir(&from).unwrap();
    for name in ["a", "b"] {
        fs::write(from.join(name), name).unwrap();
    }
    let tools = Tools::new().mutation("move", |args: Value| async move {
        fs::rename(args["from"].as_str().unwrap(), args["to"].as_str().unwrap()).map_err(CallError::rejected)
    });
    let (contracts, files) = (ContractSet::from_yaml(MOVE).unwrap(), Files::new([root.path()]).unwrap());
    let rig =
        Rig::with(|builder| builder.contracts(contracts).transport(tools).transport(EarlierFiles(files.clone()))).await;
    rig.run(Call::new("move", json!({ "from": from, "to": to }))).await;
    assert!(rig.stored("state_captured").await.iter().all(|seen| !seen.to_string().contains("owner")));
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert!(from.join("a").exists() && !from.join("b").exists());

    let later = rig.process().transport(files).build().unwrap();
    let report = later.operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
    assert!(report.is_fully_rewound() && report.steps.iter().all(|step| step.verified), "{report:?}");
    assert_eq!(["a", "b"].map(|name| fs::read_to_string(from.join(name)).unwrap()), ["a", "b"]);
    assert!(!to.exists());
}

/// `write` has its path from its snapshot, and the others declare theirs.
const PATH_CONTRACTS: &str = r#"
- belay_contract: "0.2"
  tool: write
  reversibility: reversible
  effects: [{ type: update, resource: file, count: 1 }]
  capture: { as: file, tool: belay.files.snapshot, args: { path: $args.path } }
  undo: { tool: belay.files.restore, args: { snapshot: $state.file } }
  reconcile: { tool: belay.files.applied, args: { before: $state.file, text: $args.text }, applied_if: $result.applied }
- belay_contract: "0.2"
  tool: unlink
  reversibility: irreversible
  effects: [{ type: delete, resource: file, count: 1 }]
  paths: { path: $args.path, access: change, follow: false }
- belay_contract: "0.2"
  tool: read
  reversibility: irreversible
  effects: [{ type: read, resource: file }]
  paths: { path: $args.path, access: read }
- belay_contract: "0.2"
  tool: list
  reversibility: irreversible
  effects: [{ type: read, resource: file }]
  paths: { path: $args.path, access: list }
"#;

fn path_tools(root: &Path) -> Tools {
    let root = root.to_owned();
    let at = move |args: &Value| root.join(args["path"].as_str().unwrap_or_default());
    let (to_write, to_remove) = (at.clone(), at);
    Tools::new()
        .mutation("write", move |args: Value| {
            std::future::ready(fs::write(to_write(&args), args["text"].as_str().unwrap()).map_err(CallError::rejected))
        })
        .mutation("unlink", move |args: Value| {
            let path = to_remove(&args);
            std::future::ready(
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).map_err(CallError::rejected),
            )
        })
        .read("read", |_: Value| async { Ok("content") })
        .read("list", |_: Value| async { Ok("names") })
}

async fn governed(root: &Path, files: Files, rules: &str) -> Rig {
    let contracts = ContractSet::from_yaml(PATH_CONTRACTS).unwrap();
    let policy = Policy::from_yaml(&format!("belay_policy: \"0.2\"\ntools: [{rules}]")).unwrap();
    Rig::with(|builder| builder.contracts(contracts).policy(policy).transport(path_tools(root)).transport(files)).await
}

fn at(tool: &str, path: impl Into<Value>) -> Call {
    Call::new(tool, json!({ "path": path.into(), "text": "new" }))
}

/// Makes `site/`, `private/a`, and the links `site/shared` to `private` and `current` to `site`.
#[cfg(unix)]
fn site() -> (tempfile::TempDir, String) {
    let root = tempfile::tempdir().unwrap();
    for name in ["site", "private"] {
        fs::create_dir(root.path().join(name)).unwrap();
    }
    fs::write(root.path().join("private/a"), "old").unwrap();
    symlink("../private", root.path().join("site/shared")).unwrap();
    symlink("site", root.path().join("current")).unwrap();
    let name = root.path().canonicalize().unwrap().to_str().unwrap().to_owned();
    (root, name)
}

#[cfg(unix)]
#[tokio::test]
async fn a_path_rule_judges_the_file_however_the_call_and_the_rule_spell_it() {
    for when in [
        "glob($args.path, '@/private/**')",
        "glob($args.path, 'private/*')",
        "glob($args.path, '**/private/a')",
        "glob($args.path, '@/current/shared/a')",
        "within($args.path, '@/private')",
        "within($args.path, 'site/shared')",
        "not within($args.path, '@/site')",
        "not within($args.path, concat('@', '/current'))",
        "not glob($args.path, 'current/**')",
        "starts_with($args.path, '@/private/')",
    ] {
        let (root, name) = site();
        let rule = format!("{{ match: '*', when: \"{}\", verdict: deny }}", when.replace('@', &name));
        let rig = governed(root.path(), Files::new([root.path()]).unwrap(), &rule).await;
        for tool in ["write", "read"] {
            for path in ["private/a", "@/private/a", "site/shared/a", "@/current/shared/a", "site/shared/../private/a"]
            {
                let outcome = rig.govern(at(tool, path.replace('@', &name))).await;
                assert!(
                    matches!(&outcome, Outcome::Refused(it) if it.code == Code::PolicyDenied),
                    "{when}, {path}: {outcome}"
                );
            }
        }
        assert_eq!(fs::read_to_string(root.path().join("private/a")).unwrap(), "old");
        assert!(rig.stored("state_captured").await.is_empty());
        for path in ["site/b", "@/site/c", "current/d"] {
            rig.run(at("write", path.replace('@', &name))).await;
        }
        assert_eq!(fs::read_dir(root.path().join("site")).unwrap().count(), 4, "{when}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_path_that_cannot_be_resolved_is_refused() {
    let (root, _) = site();
    symlink("loop", root.path().join("loop")).unwrap();
    let rig = governed(root.path(), Files::new([root.path()]).unwrap(), "").await;
    for path in [json!("loop/a"), json!("a\0"), json!(7), json!(["site", {}])] {
        assert_eq!(refused(rig.govern(at("read", path)).await), Code::InputValidationFailed);
    }
}

#[tokio::test]
async fn a_path_rule_with_nothing_to_resolve_paths_refuses() {
    let root = tempfile::tempdir().unwrap();
    let contracts = ContractSet::from_yaml(PATH_CONTRACTS).unwrap();
    let rules = "belay_policy: \"0.2\"\ntools: [{ match: read, when: \"glob($args.path, '/etc/**')\", verdict: deny }]";
    let policy = Policy::from_yaml(rules).unwrap();
    let rig = Rig::with(|builder| builder.contracts(contracts).policy(policy).transport(path_tools(root.path()))).await;
    assert_eq!(refused(rig.govern(at("read", "a")).await), Code::PolicyDenied);
    rig.run(at("list", "a")).await;
}

#[cfg(unix)]
#[tokio::test]
async fn an_approval_holds_only_while_the_path_leads_to_the_same_file() {
    let (root, _) = site();
    let rig = governed(root.path(), Files::new([root.path()]).unwrap(), "{ match: read, verdict: pause }").await;
    let approval = rig.park(at("read", "current/a")).await;
    rig.operator.approve(&approval).await.unwrap();
    fs::remove_file(root.path().join("current")).unwrap();
    symlink("private", root.path().join("current")).unwrap();
    assert_ne!(rig.park(at("read", "current/a")).await, approval);
}

#[cfg(unix)]
#[tokio::test]
async fn belays_own_files_are_out_of_reach_under_every_name() {
    let (root, name) = site();
    let path = |below: &str| root.path().join(below);
    for file in ["site/policy.yaml", "private/ledger.db"] {
        fs::write(path(file), "old").unwrap();
    }
    fs::hard_link(path("private/ledger.db"), path("twin")).unwrap();
    // The policy is named through a link.
    let files =
        Files::new([path("")]).unwrap().protect(path("current/policy.yaml")).protect_ledger(path("private/ledger.db"));
    let rig = governed(root.path(), files, "{ match: '*', verdict: allow }").await;

    let ledger = ["private/ledger.db", "site/shared/ledger.db", "@/site/../private/ledger.db-wal", "twin", "private"];
    let settings = ["site/policy.yaml", "current/policy.yaml", "site", "."];
    for below in ledger.iter().chain(&settings) {
        for tool in ["write", "unlink"] {
            assert_eq!(
                refused(rig.govern(at(tool, below.replace('@', &name))).await),
                Code::PolicyDenied,
                "{tool} {below}"
            );
        }
        rig.run(at("list", below.replace('@', &name))).await;
    }
    assert_eq!(refused(rig.govern(at("unlink", "current")).await), Code::PolicyDenied);
    for below in ledger {
        assert_eq!(refused(rig.govern(at("read", below.replace('@', &name))).await), Code::PolicyDenied, "{below}");
    }
    assert_eq!(refused(rig.govern(at("read", json!(["private/a", "twin"]))).await), Code::PolicyDenied);
    for file in ["current/policy.yaml", "private/ledger.db", "twin"] {
        assert_eq!(fs::read_to_string(path(file)).unwrap(), "old");
    }
    assert!(!path("private/ledger.db-wal").exists());

    rig.run(at("read", "site/policy.yaml")).await;
    rig.run(at("write", "private/ledger.db.txt")).await;
    rig.run(at("unlink", "site/shared")).await;
}

#[tokio::test]
async fn a_write_that_was_interrupted_long_ago_is_settled_and_undone_with_no_person() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("notes");
    fs::write(&path, "old").unwrap();
    let (tools, files) = (|| path_tools(root.path()), Files::new([root.path()]).unwrap());
    let contracts = ContractSet::from_yaml(PATH_CONTRACTS).unwrap();
    let impatient = limits(|limits| limits.store_patience = Duration::from_millis(50));
    let rig =
        Rig::with(|builder| builder.contracts(contracts).limits(impatient).transport(tools()).transport(files.clone()))
            .await;
    rig.crash_during(at("write", "notes")).await;
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(3_600)).await;
    tokio::time::resume();
    let later = rig.process().transport(tools()).transport(files).build().unwrap();
    let report = later.operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(classes(&report), [Class::Compensated]);
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
}

#[cfg(unix)]
#[tokio::test]
async fn a_counterfactual_does_not_judge_a_path_by_its_spelling() {
    let (root, _) = site();
    let rig = governed(root.path(), Files::new([root.path()]).unwrap(), "").await;
    rig.run(at("read", "site/shared/a")).await;
    let rules =
        "belay_policy: \"0.2\"\ntools: [{ match: read, when: \"glob($args.path, 'private/**')\", verdict: deny }]";
    let what_if = belay::WhatIf::policy(Policy::from_yaml(rules).unwrap());
    let report = rig.operator.counterfactual(rig.session.id(), what_if).await.unwrap();
    assert_eq!((report.unchanged, report.unknown), (0, 1));
}
