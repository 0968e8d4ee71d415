//! Drives `Files` through `Transport`, and judges by what `std::fs` finds on disk.

mod expecting;
mod paths;
mod refusals;
mod round_trips;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{APPLIED, MOVE_BACK, RESOLVE, RESTORE, SNAPSHOT};
use crate::{CallError, Files, Request, Transport};

/// A change to the disk, at a path relative to the root.
#[derive(Clone, Copy, Debug)]
enum Op<'a> {
    Write(&'a str, &'a [u8]),
    Mkdir(&'a str),
    /// In the target, `@` stands for the directory that holds the root.
    Link(&'a str, &'a str),
    Chmod(&'a str, u32),
    Remove(&'a str),
    Rename(&'a str, &'a str),
}

/// The mode, type bits included, and the bytes or link target of everything in a tree.
type Disk = BTreeMap<PathBuf, (u32, Vec<u8>)>;

/// The roots `root` and `second`, and `outside/secret` beside them.
struct Sandbox {
    base: PathBuf,
    files: Files,
    _temp: tempfile::TempDir,
}

impl Sandbox {
    fn new(setup: &[Op<'_>]) -> Self {
        let temp = tempfile::tempdir().unwrap();
        let base = temp.path().canonicalize().unwrap();
        for name in ["root", "second", "outside"] {
            fs::create_dir(base.join(name)).unwrap();
        }
        fs::write(base.join("outside/secret"), "secret").unwrap();
        let files = Files::new([base.join("root"), base.join("second")]).unwrap();
        let sandbox = Self { base, files, _temp: temp };
        sandbox.apply(setup);
        sandbox
    }

    fn at(&self, path: &str) -> PathBuf {
        self.base.join("root").join(path)
    }

    fn spell(&self, text: &str) -> String {
        text.replace('@', self.base.to_str().unwrap())
    }

    fn apply(&self, ops: &[Op<'_>]) {
        for op in ops {
            self.attempt(*op).unwrap_or_else(|cause| panic!("{op:?}: {cause}"));
        }
    }

    fn attempt(&self, op: Op<'_>) -> std::io::Result<()> {
        match op {
            Op::Write(path, bytes) => {
                fs::create_dir_all(self.at(path).parent().unwrap())?;
                fs::write(self.at(path), bytes)
            }
            Op::Mkdir(path) => fs::create_dir_all(self.at(path)),
            Op::Link(path, target) => symlink(self.spell(target), self.at(path)),
            Op::Chmod(path, mode) => fs::set_permissions(self.at(path), fs::Permissions::from_mode(mode)),
            Op::Remove(path) => fs::remove_file(self.at(path)).or_else(|_| fs::remove_dir_all(self.at(path))),
            Op::Rename(from, to) => fs::rename(self.at(from), self.at(to)),
        }
    }

    fn call(&self, tool: &str, args: Value) -> Result<Value, CallError> {
        self.send(Request::new(tool, args), &[])
    }

    fn send(&self, request: Request, expected: &[&Value]) -> Result<Value, CallError> {
        let request = expected.iter().fold(request, |request, snapshot| request.expecting(Value::clone(snapshot)));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(self.files.call(&request)).map(|reply| reply.result)
    }

    /// Repeats a snapshot as a rewind does.
    fn compare(&self, path: &str, recorded: &[&Value]) -> Value {
        self.send(Request::new(SNAPSHOT, json!({ "path": path })).for_comparison(), recorded).unwrap()
    }

    fn undo(&self, tool: &str, args: &Value, expected: &[&Value]) -> Result<Value, CallError> {
        self.send(Request::new(tool, args.clone()), expected)
    }

    fn restore_over(&self, snapshot: &Value, expected: &[&Value]) -> Result<Value, CallError> {
        self.undo(RESTORE, &json!({ "snapshot": snapshot }), expected)
    }

    fn snapshot(&self, path: &str) -> Result<Value, CallError> {
        self.call(SNAPSHOT, json!({ "path": self.spell(path) }))
    }

    fn restore(&self, snapshot: &Value) -> Result<Value, CallError> {
        self.call(RESTORE, json!({ "snapshot": snapshot }))
    }

    /// Reads everything, inside the roots and outside.
    fn disk(&self) -> Disk {
        let mut disk = Disk::new();
        let mut pending = vec![self.base.clone()];
        while let Some(path) = pending.pop() {
            let meta = path.symlink_metadata().unwrap();
            let mut bytes = Vec::new();
            if meta.is_dir() {
                pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if meta.is_symlink() {
                bytes = path.read_link().unwrap().into_os_string().into_encoded_bytes();
            } else if meta.is_file() {
                bytes = fs::read(&path).unwrap();
            }
            disk.insert(path, (meta.mode(), bytes));
        }
        disk
    }

    /// Permissions do not hold root back, so some failures cannot be staged for it.
    fn is_root(&self) -> bool {
        self.base.metadata().unwrap().uid() == 0
    }
}

/// Unlocks directories, so that a normal user can delete them.
impl Drop for Sandbox {
    fn drop(&mut self) {
        let mut pending = vec![self.base.clone()];
        while let Some(path) = pending.pop() {
            if path.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
                _ = fs::set_permissions(&path, fs::Permissions::from_mode(0o700));
                pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
    }
}

#[track_caller]
fn assert_rejected(result: Result<Value, CallError>, words: &str) {
    assert!(matches!(&result, Err(CallError::Rejected(why)) if why.contains(words)), "wanted {words:?}: {result:?}");
}

fn inode(path: &Path) -> u64 {
    path.symlink_metadata().unwrap().ino()
}

#[tokio::test]
async fn all_tools_are_internal_and_only_the_undos_write() {
    let tools = Sandbox::new(&[]).files.tools().await.unwrap();
    let tools: Vec<_> = tools.iter().map(|tool| (tool.name.as_str(), tool.read_only, tool.internal)).collect();
    let wanted = [(SNAPSHOT, true), (RESTORE, false), (MOVE_BACK, false), (APPLIED, true), (RESOLVE, true)];
    assert_eq!(tools, wanted.map(|(name, read_only)| (name, Some(read_only), true)));
}
