//! The `files` feature, through `govern`.

use std::fs;
use std::path::Path;

use belay::{CallError, Files, Tools};

use crate::fixture::*;

const CONTRACT: &str = r#"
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
