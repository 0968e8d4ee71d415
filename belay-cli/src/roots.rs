//! The folders that file snapshots use, and the check that they are the server's own.
//!
//! A relative path starts at the first folder. If the server and the snapshots disagreed on that, a
//! snapshot would be of the wrong file, and a rewind would report a restore that did not happen.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::{CallError, ContractSet, Files, Reply, Request, Server, ToolInfo, Transport, json};
use belay_rmcp_adapter::{Pack, Upstream};

use crate::own_files::GuardedFiles;
use crate::result::{Result, invalid};
use crate::wrapped::Wrapped;

const SERVER: &str = "server-filesystem";

/// Programs whose first argument is what to run, and so no folder of the server's.
const LAUNCHERS: [&str; 5] = ["node", "npx", "bun", "bunx", "deno"];

impl Wrapped<'_> {
    fn needs_files(&self) -> Result<bool> {
        Ok(self.packs()?.iter().any(Pack::needs_files))
    }

    /// Returns `file_roots`, or else, for a pack that needs files, the folders among the server's arguments. Those are
    /// read from the arguments each time, so that an edit of the server's command cannot leave the roots out of date.
    pub(crate) fn roots(&self) -> Result<Vec<PathBuf>> {
        if !self.file_roots.is_empty() || !self.needs_files()? {
            return Ok(self.file_roots.iter().map(|root| self.config.resolve(root)).collect());
        }
        let program = self
            .upstream
            .command
            .as_deref()
            .and_then(|command| Path::new(command).file_stem()?.to_str())
            .unwrap_or_default();
        let args = self.args()?;
        let operands: Vec<_> = args.iter().filter(|arg| !arg.starts_with('-')).collect();
        let named = operands.iter().position(|arg| arg.contains(SERVER)).filter(|_| !program.contains(SERVER));
        // The folders come after the argument that names the server's package or script.
        let first = match named {
            Some(at) => at + 1,
            None if LAUNCHERS.contains(&program) => 1,
            None => 0,
        };
        let mut roots = Vec::new();
        for arg in operands.into_iter().skip(first) {
            let path = match (Path::new(arg).strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => self.working_folder().join(arg),
            };
            if path.is_dir() {
                roots.push(path);
            } else if !path.exists() {
                return Err(invalid(format!(
                    "the server's folder {} is not there; put it back, correct the argument, or set `file_roots`",
                    path.display()
                )));
            }
        }
        if roots.is_empty() {
            return Err(invalid(
                "none of the server's arguments is a folder; end its command with the folders that it may use",
            ));
        }
        Ok(roots)
    }

    /// Without roots there are no snapshots, but the paths of a server that runs here can still be resolved.
    pub(crate) fn files(&self) -> Result<Option<GuardedFiles>> {
        let roots = self.roots()?;
        (!roots.is_empty() || self.upstream.command.is_some()).then(|| self.files_in(&roots)).transpose()
    }

    fn files_in(&self, roots: &[PathBuf]) -> Result<GuardedFiles> {
        let mut files = if roots.is_empty() { Files::without_roots() } else { Files::new(roots)? };
        if let Some(bytes) = self.config.snapshot_bytes_max {
            files = files.snapshot_bytes_max(bytes);
        }
        Ok(GuardedFiles::new(files.working_folder(self.working_folder()), self.config, roots))
    }

    /// Checks that snapshots can be of the server's files, as far as that shows without asking it.
    pub(crate) fn check_folders(&self) -> Result<()> {
        if self.needs_files()? && self.upstream.env.contains_key("HOME") {
            return Err(invalid(
                "the server gets its own HOME, so `~` would mean two things; set HOME for `belay run` instead",
            ));
        }
        self.roots().map(drop)
    }

    /// Like [`Wrapped::files`], for making new calls. If a pack ties the folders to the server's, that is checked.
    pub(crate) async fn files_for_agent(&self, upstream: Option<&Upstream>) -> Result<Option<Box<dyn Transport>>> {
        if let Some(files) = self.files_of_server(upstream).await? {
            return Ok(Some(Box::new(files)));
        }
        Ok(self.files()?.map(|files| -> Box<dyn Transport> { Box::new(files) }))
    }

    /// Returns `None` if no pack ties the folders to the server's.
    async fn files_of_server(&self, upstream: Option<&Upstream>) -> Result<Option<ServerFiles>> {
        if !self.needs_files()? {
            return Ok(None);
        }
        let Some(upstream) = upstream else { return Ok(None) };
        self.check_folders()?;
        let roots = self.roots()?;
        let files = ServerFiles { files: self.files_in(&roots)?, roots: distinct(roots), upstream: upstream.clone() };
        // A named server may still be starting, and must not hold up the others. It is asked before each snapshot.
        if self.name.is_none() {
            files.check_roots().await.map_err(invalid)?;
        }
        Ok(Some(files))
    }
}

/// Snapshots that are taken only while the server has the same folders. It is asked each time,
/// because a server that restarts leaves out the folders that are missing at that moment.
struct ServerFiles {
    files: GuardedFiles,
    roots: Vec<PathBuf>,
    upstream: Upstream,
}

impl ServerFiles {
    async fn check_roots(&self) -> std::result::Result<(), String> {
        let asked = Request::new("list_allowed_directories", json!({}));
        let reply = tokio::time::timeout(Duration::from_secs(30), self.upstream.call(&asked)).await;
        let reply = reply.unwrap_or_else(|elapsed| Err(CallError::lost(elapsed)));
        let listing = match &reply {
            Err(CallError::NotSent(cause)) => return Err(cause.to_string()),
            reply => reply.as_ref().ok().and_then(|reply| reply.result["content"].as_str()),
        };
        let listing = listing.ok_or(
            "the server does not list its folders; the filesystem pack is for the official filesystem server only",
        )?;
        let theirs = distinct(listing.lines().skip(1).map(PathBuf::from));
        let ours = &self.roots;
        if theirs == *ours {
            return Ok(());
        }
        Err(format!(
            "the server works in {theirs:?}, and snapshots would be taken in {ours:?}; restart it with all its folders there, or set `file_roots` to them"
        ))
    }
}

#[belay::async_trait]
impl Transport for ServerFiles {
    async fn tools(&self) -> std::result::Result<Vec<ToolInfo>, CallError> {
        self.files.tools().await
    }

    async fn call(&self, request: &Request) -> std::result::Result<Reply, CallError> {
        self.check_roots().await.map_err(CallError::not_sent)?;
        self.files.call(request).await
    }

    fn servers(&self) -> Vec<Server> {
        self.files.servers()
    }

    fn contracts(&self) -> Result<ContractSet> {
        self.files.contracts()
    }
}

/// Resolves links, and drops the repeats that that leaves.
fn distinct(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = Vec::new();
    for path in paths.into_iter().map(|path| path.canonicalize().unwrap_or(path)) {
        if !seen.contains(&path) {
            seen.push(path);
        }
    }
    seen
}
