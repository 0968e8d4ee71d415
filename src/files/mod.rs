//! Offers snapshots and restores of files, and the resolving of paths, as internal tools.
//!
//! This module reads the arguments and moves the work to a blocking thread. In its submodules, an error is
//! a sentence that gives cause and remedy. Only an undo knows whether it changed anything, so
//! only an undo picks the kind of [`CallError`].

mod applied;
mod contents;
mod expected;
mod fields;
mod folder;
mod format;
mod git;
mod locate;
mod mcp;
mod move_back;
mod node;
mod os;
mod own;
mod reader;
mod real_path;
mod recorded;
mod resolve;
mod restore;
mod roots;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod xattr;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::{CallError, Code, Error, Reply, Request, ToolInfo};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use self::contents::Contents;
use self::expected::Expectations;
use self::fields::Fields;
use self::format::Snapshot;
use self::locate::Locator;
use self::node::Node;
use self::own::{OwnFiles, Protection};
use self::reader::{Reader, SnapshotLimits};
use self::recorded::RecordedSnapshots;
use self::resolve::LastLink;
use self::restore::Undo;
use self::roots::{OpenRoots, Root};
use crate::disk::with_suffix;
use crate::host::Host;
use crate::transport::Transport;

const SNAPSHOT: &str = "belay.files.snapshot";
const RESTORE: &str = "belay.files.restore";
const MOVE_BACK: &str = "belay.files.move_back";
const APPLIED: &str = "belay.files.applied";
const RESOLVE: &str = "belay.files.resolve";

/// Takes byte-exact snapshots of files and directory trees under some roots, and restores them. It also resolves the
/// paths in an agent's calls, so that policy judges the real file and Belay's own files are
/// [protected](Files::protect).
///
/// It is a [`Transport`] whose tools serve contracts. No agent can see or call them:
///
/// ```yaml
/// capture: { as: file, tool: belay.files.snapshot, args: { path: "$args.path" }, compare: "$snapshot.content" }
/// undo: { tool: belay.files.restore, args: { snapshot: "$state.file" } }
/// ```
///
/// A call runs to its end even if its future is dropped. If the process dies during a restore,
/// no file is half written, and the next rewind finishes the work.
///
/// # Examples
///
/// ```
/// use belay::{Files, Request, Transport};
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let root = tempfile::tempdir()?;
/// let files = Files::new([root.path()])?;
///
/// let before = files.call(&Request::new("belay.files.snapshot", json!({ "path": "notes.txt" }))).await?.result;
/// std::fs::write(root.path().join("notes.txt"), "draft")?;
/// files.call(&Request::new("belay.files.restore", json!({ "snapshot": before }))).await?;
///
/// assert!(!root.path().join("notes.txt").exists());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Files {
    roots: Arc<[Root]>,
    limits: SnapshotLimits,
    home: Option<PathBuf>,
    working_folder: PathBuf,
    own: Arc<Vec<(PathBuf, Protection)>>,
}

impl Files {
    /// Serves the files under `roots`, and no others. Relative paths start at the first root.
    ///
    /// # Errors
    /// [`Code::InvalidRequest`] if there is no root, or one is not a directory that can be opened.
    pub fn new(roots: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let invalid = |message| Error::new(Code::InvalidRequest, message);
        let roots = roots.into_iter().map(|root| Root::new(root.as_ref()));
        let roots: Arc<[Root]> = roots.collect::<Result<_, _>>().map_err(invalid)?;
        if roots.is_empty() {
            return Err(invalid("`Files` has no root; name at least one directory".to_owned()));
        }
        Ok(Self { roots, ..Self::without_roots() })
    }

    /// Only resolves paths, and offers no snapshot or restore. Relative paths start at the
    /// [working folder](Files::working_folder).
    pub fn without_roots() -> Self {
        Self {
            roots: Arc::new([]),
            limits: SnapshotLimits::DEFAULT,
            home: std::env::var_os("HOME").map(PathBuf::from),
            working_folder: absolute(Path::new(".")),
            own: Arc::default(),
        }
    }

    /// Says in which folder the tools run, if that is not this process's current one.
    #[must_use]
    pub fn working_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.working_folder = absolute(folder.as_ref());
        self
    }

    /// Refuses a snapshot of more than `bytes`.
    ///
    /// By default its JSON may have 32 MiB. Past that, the files of more than 1 MiB are streamed into the ledger, and
    /// may have 8 GiB together. This sets both limits, though the JSON never has more than 256 MiB. It must also fit in
    /// the governor's [`result_bytes_max`](crate::Limits::result_bytes_max).
    #[must_use]
    pub fn snapshot_bytes_max(mut self, bytes: u64) -> Self {
        self.limits.bytes_max = bytes.min(SnapshotLimits::JSON_BYTES_MAX);
        self.limits.stored_bytes_max = bytes;
        self
    }

    /// Has the governor refuse an agent's call that would change or move this file or directory, such as a policy.
    /// It need not exist yet. The call's contract must say which arguments are paths, or take a snapshot of them.
    #[must_use]
    pub fn protect(self, path: impl AsRef<Path>) -> Self {
        self.with_own(path.as_ref(), Protection::Protected)
    }

    /// Does what [`Files::protect`] does, and has a call that would read the file refused too. No snapshot copies it
    /// and no restore touches it. Use it for keys.
    #[must_use]
    pub fn protect_secret(self, path: impl AsRef<Path>) -> Self {
        self.with_own(path.as_ref(), Protection::Secret)
    }

    /// Does what [`Files::protect_secret`] does for a SQLite ledger, and for the files that are kept beside it.
    #[must_use]
    pub fn protect_ledger(mut self, path: impl AsRef<Path>) -> Self {
        let path = absolute(path.as_ref());
        // SQLite puts its other files beside the one that a link leads to.
        let real = real_path::follow(&path, LastLink::Follow).map_or_else(|_| path.clone(), |followed| followed.real);
        for suffix in ["-wal", "-shm", "-journal", "-owners", ".key", ".key.new", ".key.old"] {
            self = self.protect_secret(with_suffix(&real, suffix));
        }
        self.protect_secret(path)
    }

    fn with_own(mut self, path: &Path, kind: Protection) -> Self {
        let own = (absolute(path), kind);
        if !self.own.contains(&own) {
            Arc::make_mut(&mut self.own).push(own);
        }
        self
    }

    fn run(&self, request: &Request, runtime: &Handle) -> Result<Value, CallError> {
        let args = request.args();
        let roots = OpenRoots::new(&self.roots);
        let own = OwnFiles::locate(&self.own);
        if request.tool() == RESOLVE {
            let locator = Locator { roots, own, working_folder: &self.working_folder, home: self.home.as_deref() };
            return locator.run(args).map_err(CallError::rejected);
        }
        let recorded = RecordedSnapshots::of(request);
        let contents = request.attachment::<Arc<Host>>().map(|host| Contents { host, runtime });
        let format = recorded.format();
        let reader = Reader { roots: &roots, own: &own, limits: self.limits, format, contents: contents.as_ref() };
        match request.tool() {
            SNAPSHOT => {
                let path = self.snapshot_path(&roots, args).map_err(CallError::rejected)?;
                let taken =
                    if request.only_compares() { reader.comparable(&path, &recorded) } else { reader.whole(&path) };
                taken.map_err(CallError::rejected)
            }
            RESTORE => {
                let [snapshot] = snapshots(args, ["snapshot"])?;
                let expectations = Expectations::load(&recorded, &reader).map_err(CallError::rejected)?;
                let undo = Undo::new(&reader, &expectations);
                undo.answer(&snapshot.path, undo.restore(&snapshot, &expectations.at(Path::new(&snapshot.path))))
            }
            MOVE_BACK => {
                let [source, destination] = snapshots(args, ["source", "destination"])?;
                let reader = Reader { format: source.format, ..reader };
                let expectations = Expectations::load(&recorded, &reader).map_err(CallError::rejected)?;
                let undo = Undo::new(&reader, &expectations);
                undo.answer(&source.path, move_back::run(&undo, &source, &destination))
            }
            APPLIED => applied::run(&reader, args).map_err(CallError::rejected),
            other => Err(CallError::rejected(format!(
                "`Files` has no tool {other:?}; use `{SNAPSHOT}`, `{RESTORE}`, `{MOVE_BACK}` or `{APPLIED}`"
            ))),
        }
    }

    fn snapshot_path(&self, roots: &OpenRoots<'_>, args: &Value) -> Result<PathBuf, String> {
        let args = Fields::new(args, "the call")?.only(&["path", "follow", "resolve"])?;
        let path = args.text("path")?;
        let follow = args.optional("follow", Fields::flag)?.unwrap_or(true);
        match (args.optional("resolve", Fields::text)?.unwrap_or("os"), follow) {
            ("os", true) => resolve::as_os(roots, path, LastLink::Follow),
            ("os", false) => resolve::as_os(roots, path, LastLink::Keep),
            ("mcp-filesystem", true) => mcp::resolve(roots, path, self.home.as_deref()),
            ("mcp-filesystem", false) => {
                Err("the MCP filesystem server always follows links; leave out `follow: false`".to_owned())
            }
            (other, _) => Err(format!("`resolve` is {other:?}; use \"os\" or \"mcp-filesystem\"")),
        }
    }
}

/// Gives a request for a snapshot or a restore the ledger, which keeps the bytes of large files.
pub(crate) fn with_ledger(request: &Request, host: &Arc<Host>) -> Option<Request> {
    [SNAPSHOT, RESTORE, MOVE_BACK].contains(&request.tool()).then(|| request.clone().attach(host.clone()))
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// Reads the arguments of an undo call, each of which is a snapshot to put back.
fn snapshots<const N: usize>(args: &Value, names: [&str; N]) -> Result<[Snapshot; N], CallError> {
    let args = Fields::new(args, "the call").and_then(|args| args.only(&names)).map_err(CallError::rejected)?;
    let unusable = |cause: &str| {
        CallError::rejected(format!("{cause}. Nothing was changed: pass the whole result of `{SNAPSHOT}`, unedited"))
    };
    let mut snapshots = Vec::new();
    for name in names {
        let value = args.value(name).map_err(CallError::rejected)?;
        let snapshot = Snapshot::from_json(value).map_err(|cause| unusable(&cause))?;
        if !snapshot.content.as_ref().is_none_or(Node::is_whole) {
            return Err(unusable("the snapshot has digests in place of content"));
        }
        snapshots.push(snapshot);
    }
    snapshots.try_into().map_err(|_| unusable("a snapshot is missing"))
}

#[async_trait]
impl Transport for Files {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let tool = |name: &str, required: &[&str], properties: Value| {
            let schema = json!({
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": false,
            });
            ToolInfo::new(name).read_only(![RESTORE, MOVE_BACK].contains(&name)).input_schema(schema).internal()
        };
        let resolve = tool(RESOLVE, &["groups"], json!({ "groups": { "type": "array" } }));
        if self.roots.is_empty() {
            return Ok(vec![resolve]);
        }
        let object = json!({ "type": "object" });
        let snapshot = json!({
            "path": { "type": "string" },
            "follow": { "type": "boolean" },
            "resolve": { "enum": ["os", "mcp-filesystem"] },
        });
        let applied = json!({
            "before": object,
            "text": { "type": "string" },
            "edits": { "type": "array" },
            "directory": { "const": true },
            "moved_to": object,
        });
        Ok(vec![
            tool(SNAPSHOT, &["path"], snapshot),
            tool(RESTORE, &["snapshot"], json!({ "snapshot": object })),
            tool(MOVE_BACK, &["source", "destination"], json!({ "source": object, "destination": object })),
            tool(APPLIED, &["before"], applied),
            resolve,
        ])
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let runtime = Handle::try_current()
            .map_err(|_| CallError::not_sent("`Files` was called outside a Tokio runtime; call it inside one"))?;
        let files = self.clone();
        let request = request.clone();
        let work = runtime.clone().spawn_blocking(move || files.run(&request, &runtime));
        let unfinished = |cause| CallError::lost(format!("the call did not finish: {cause}; check the files"));
        work.await.map_err(unfinished)?.map(Reply::from)
    }
}
