//! Offers snapshots and restores of files as two internal tools.
//!
//! This module reads the arguments and moves the work to a blocking thread. Below it, a failure is
//! a sentence that gives cause and remedy. Only a restore knows whether it changed anything, so
//! only a restore picks the kind of [`CallError`].

mod fields;
mod form;
mod mcp;
mod os;
mod resolve;
mod restore;
mod roots;
mod snapshot;
#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use belay_core::{CallError, Code, Error, Reply, Request, ToolInfo};
use serde_json::{Value, json};

use self::fields::Fields;
use self::form::Snapshot;
use self::resolve::LastLink;
use self::roots::{OpenRoots, Root};
use self::snapshot::Limits;
use crate::Transport;

const SNAPSHOT: &str = "belay.files.snapshot";
const RESTORE: &str = "belay.files.restore";

/// Takes byte-exact snapshots of files and directory trees under some roots, and restores them.
///
/// It is a [`Transport`] with two tools that serve contracts, and that no agent can see or call:
///
/// ```yaml
/// capture: { as: file, tool: belay.files.snapshot, args: { path: "$args.path" }, compare: "$snapshot.content" }
/// undo: { tool: belay.files.restore, args: { snapshot: "$state.file" } }
/// ```
///
/// A call runs to its end even if its future is dropped. If the process dies during a restore,
/// no file is half written, though a temporary one may stay, and the restore can be repeated.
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
    limits: Limits,
    home: Option<PathBuf>,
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
        Ok(Self { roots, limits: Limits::DEFAULT, home: std::env::var_os("HOME").map(PathBuf::from) })
    }

    /// Refuses a snapshot whose JSON is longer than `bytes`. The default is 32 MiB.
    #[must_use]
    pub fn snapshot_bytes_max(mut self, bytes: u64) -> Self {
        self.limits.bytes_max = bytes;
        self
    }

    fn snapshot(&self, args: &Value) -> Result<Value, String> {
        let args = Fields::new(args, "the call")?.only(&["path", "follow", "resolve"])?;
        let path = args.text("path")?;
        let follow = args.optional("follow", Fields::flag)?.unwrap_or(true);
        let roots = OpenRoots::new(&self.roots);
        let path = match (args.optional("resolve", Fields::text)?.unwrap_or("os"), follow) {
            ("os", true) => resolve::as_os(&roots, path, LastLink::Follow)?,
            ("os", false) => resolve::as_os(&roots, path, LastLink::Keep)?,
            ("mcp-filesystem", true) => mcp::resolve(&roots, path, self.home.as_deref())?,
            ("mcp-filesystem", false) => {
                return Err("the MCP filesystem server always follows links; leave out `follow: false`".to_owned());
            }
            (other, _) => return Err(format!("`resolve` is {other:?}; use \"os\" or \"mcp-filesystem\"")),
        };
        snapshot::take(&roots, &path, self.limits)
    }

    fn restore(&self, args: &Value) -> Result<Value, CallError> {
        let args = Fields::new(args, "the call").and_then(|args| args.only(&["snapshot"]));
        let snapshot = args.and_then(|args| args.value("snapshot")).map_err(CallError::rejected)?;
        let snapshot = Snapshot::from_json(snapshot).map_err(|flaw| {
            CallError::rejected(format!("{flaw}. Nothing was changed: pass the whole result of `{SNAPSHOT}`, unedited"))
        })?;
        let changed = restore::run(&OpenRoots::new(&self.roots), &snapshot)?;
        Ok(json!({ "path": snapshot.path, "changed": changed }))
    }
}

#[async_trait]
impl Transport for Files {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        let schema = |required: &str, properties: Value| {
            json!({
                "type": "object",
                "properties": properties,
                "required": [required],
                "additionalProperties": false,
            })
        };
        let snapshot = json!({
            "path": { "type": "string" },
            "follow": { "type": "boolean" },
            "resolve": { "enum": ["os", "mcp-filesystem"] },
        });
        let restore = json!({ "snapshot": { "type": "object" } });
        Ok(vec![
            ToolInfo::new(SNAPSHOT).read_only(true).input_schema(schema("path", snapshot)).internal(),
            ToolInfo::new(RESTORE).read_only(false).input_schema(schema("snapshot", restore)).internal(),
        ])
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| CallError::not_sent("`Files` was called outside a Tokio runtime; call it inside one"))?;
        let (files, request) = (self.clone(), request.clone());
        let work = runtime.spawn_blocking(move || match request.tool() {
            SNAPSHOT => files.snapshot(request.args()).map_err(CallError::rejected),
            RESTORE => files.restore(request.args()),
            other => {
                Err(CallError::rejected(format!("`Files` has no tool {other:?}; use `{SNAPSHOT}` or `{RESTORE}`")))
            }
        });
        let unfinished = |cause| CallError::lost(format!("the call did not finish: {cause}; check the files"));
        work.await.map_err(unfinished)?.map(Reply::from)
    }
}
