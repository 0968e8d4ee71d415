//! Large values are stored once, and the contents of files are sealed.

use std::fs;
use std::path::Path;

use belay::erasure::Selection;
use belay::{CallError, Files, Tools};

use crate::files::CONTRACT;
use crate::fixture::*;

async fn rig(root: &Path) -> Rig {
    let tools = Tools::new().mutation("write", |args: Value| async move {
        let path = args["path"].as_str().unwrap();
        let mut bytes = fs::read(path).unwrap();
        let at = args["at"].as_u64().unwrap() as usize;
        bytes.splice(at..at, args["text"].as_str().unwrap().bytes());
        fs::write(path, bytes).map_err(CallError::lost)
    });
    let (contracts, files) = (ContractSet::from_yaml(CONTRACT).unwrap(), Files::new([root]).unwrap());
    Rig::with(|builder| builder.contracts(contracts).transport(tools).transport(files)).await
}

fn edit(path: &Path, at: usize, text: &str) -> Call {
    Call::new("write", json!({ "path": path, "at": at, "text": text }))
}

async fn blob_bytes(rig: &Rig) -> usize {
    rig.blobs().await.iter().map(Vec::len).sum()
}

#[tokio::test]
async fn twenty_edits_of_a_file_cost_little_more_than_the_file() {
    let (root, text) = (tempfile::tempdir().unwrap(), noise(1, 1_000_000));
    let path = root.path().join("book.txt");
    fs::write(&path, &text).unwrap();
    let rig = rig(root.path()).await;
    for number in 0..20 {
        rig.run(edit(&path, number * 50_000, "word")).await;
    }
    assert!(rig.rewind(Rewind::all()).await.is_fully_verified());
    assert!(fs::read_to_string(&path).unwrap() == text);
    let stored = blob_bytes(&rig).await;
    assert!(stored < 3 * text.len(), "{stored}");
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_large_value_that_is_no_file_is_compressed_and_shared() {
    let (rig, text) = (Rig::new().await, noise(2, 500_000));
    for number in 0..5 {
        rig.run(set("book", format!("{number}{text}"))).await;
    }
    rig.run(set("blank", " ".repeat(500_000))).await;
    let stored = blob_bytes(&rig).await;
    assert!(stored < 2 * text.len(), "{stored}");
    assert!(rig.rewind(Rewind::to_step(1)).await.is_fully_rewound());
    assert!(rig.world.entries()["book"] == format!("0{text}"));
}

#[tokio::test]
async fn the_contents_of_a_file_are_sealed_and_shown_to_whoever_has_the_key() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join(".env");
    fs::write(&path, "DATABASE=old-otter\n").unwrap();
    let rig = rig(root.path()).await;
    rig.run(edit(&path, 0, "MAIL=new-otter\n")).await;
    fs::write(&path, "DATABASE=their-otter\n").unwrap();
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Conflict]);
    assert_eq!(rig.classes(Rewind::all().force()).await, [Class::Compensated]);
    assert_eq!(fs::read_to_string(&path).unwrap(), "DATABASE=old-otter\n");
    assert!(!rig.holds("otter").await);

    let step = rig.operator.log(rig.session.id()).await.unwrap().remove(0);
    let shown = json!(rig.operator.step_data(&step).await.unwrap()).to_string();
    assert!(["old-otter", "new-otter", "their-otter"].iter().all(|text| shown.contains(text)), "{shown}");
    let stranger = rig.process().sealing_key(belay::SealingKey::from_bytes([1; 32])).build().unwrap();
    let shown = json!(stranger.operator(person()).step_data(&step).await.unwrap()).to_string();
    assert!(shown.contains("sealed:") && !shown.contains("otter"), "{shown}");

    assert_eq!(rig.operator.erase(Selection::Matching("old-otter".into())).await.unwrap().steps(), 1);
    rig.assert_sound().await;
}

#[tokio::test]
async fn a_file_past_the_limit_of_a_snapshot_is_streamed_restored_and_erased() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("dump.sql");
    let text = format!("{}ada@example.com{}", noise(3, 1 << 20).repeat(33), noise(4, 1_000));
    fs::write(&path, &text).unwrap();
    let rig = rig(root.path()).await;
    assert_eq!(rig.run(edit(&path, 7, "word")).await.not_undoable, None);
    assert!(!rig.holds(&noise(3, 40)).await);
    rig.assert_sound().await;

    let (folder, key) = (tempfile::tempdir().unwrap(), belay::SigningKey::from_seed([7; 32]));
    let plan = rig.operator.plan_erasure(Selection::WholeSession(rig.session.id().clone())).await.unwrap();
    rig.operator.archive(&plan, &key, folder.path()).await.unwrap();
    let archived = fs::read_dir(folder.path().join(format!("{}.json.blobs", rig.session.id()))).unwrap();
    assert!(archived.map(|blob| blob.unwrap().metadata().unwrap().len()).sum::<u64>() > 1 << 20);

    // A sweep must know that the chunks are in use.
    assert_eq!(rig.operator.erase(Selection::Matching("nobody@example.com".into())).await.unwrap().steps(), 0);
    let report = rig.rewind(Rewind::all()).await;
    assert!(report.is_fully_verified(), "{report}");
    assert!(fs::read_to_string(&path).unwrap() == text);

    assert_eq!(rig.operator.erase(Selection::Matching("ada@example.com".into())).await.unwrap().steps(), 1);
    assert!(blob_bytes(&rig).await < 10_000);
    rig.assert_sound().await;
}

#[tokio::test]
async fn contents_are_sealed_however_a_tool_for_files_gives_or_quotes_them() {
    let contract = "- { belay_contract: '0.2', tool: patch, reversibility: reversible,
        effects: [{ type: update, resource: fs.file, count: 1 }],
        capture: { as: old, tool: load }, undo: { tool: patch, args: { source: $state.old.text } } }";
    let loaded = json!({ "text": "{\"db\":\"otter-1\"}", "value": { "db": "otter-1", "otter-key": 2 } });
    let tools = Tools::new().read("load", move |()| std::future::ready(Ok(loaded.clone()))).mutation(
        "patch",
        async |args: Value| match args["old_str"].as_str() {
            Some(old) => Err(CallError::rejected(format!("`{old}` did not appear verbatim"))),
            None => Ok("+ KEY=otter-2"),
        },
    );
    let pausing =
        policy("belay_policy: '0.2'\ntools: [{ match: patch, when: 'exists($args.source)', verdict: pause }]");
    let rig = Rig::with(|builder| builder.contracts(amended(&[], contract)).transport(tools).policy(pausing)).await;
    failed(rig.govern(Call::new("patch", json!({ "old_str": "KEY=otter-3" }))).await);
    rig.run(Call::new("patch", json!({ "new_content": "KEY=otter-2", "script": "one\notter-4" }))).await;
    refused(rig.govern(Call::new("misspelt", json!({ "content": "KEY=otter-5" }))).await);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Paused]);
    assert!(!rig.holds("otter").await);
}

#[tokio::test]
async fn a_text_is_erased_from_a_file_that_is_not_utf_8() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("customers.csv");
    fs::write(&path, b"Ren\xe9e;ada@example.com").unwrap();
    let rig = rig(root.path()).await;
    rig.run(edit(&path, 0, "name;mail")).await;
    assert_eq!(rig.operator.erase(Selection::Matching("ada@example.com".into())).await.unwrap().steps(), 1);
}
