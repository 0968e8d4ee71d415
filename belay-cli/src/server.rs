//! Turns a wrap file into a running server and the transports around it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::{Builder, Files, Governor, Request, Transport as _, json};
use belay_rmcp_adapter::{Pack, Upstream};

use crate::config::Config;
use crate::{Result, invalid};

/// Programs whose first argument is what to run, and so no folder of the server's.
const LAUNCHERS: [&str; 5] = ["node", "npx", "bun", "bunx", "deno"];

impl Config {
    pub(crate) fn working_folder(&self) -> PathBuf {
        self.upstream.cwd.as_ref().map_or_else(|| self.folder.clone(), |cwd| self.resolve(cwd))
    }

    /// Starts the server, or connects to it.
    pub(crate) async fn connect(&self) -> Result<Upstream> {
        let server = &self.upstream;
        let builder = match &server.command {
            Some(command) => {
                let folder = self.working_folder();
                let is_path = Path::new(command).components().count() > 1;
                let builder =
                    Upstream::child(if is_path { folder.join(command) } else { command.into() }, &server.args);
                server.env.iter().fold(builder.current_dir(folder), |builder, (name, value)| builder.env(name, value))
            }
            None => {
                let builder = Upstream::http(server.url.as_deref().unwrap_or_default());
                server.headers.iter().fold(builder, |builder, (name, value)| builder.header(name, value))
            }
        };
        match server.start_timeout_ms {
            Some(ms) => builder.start_timeout(Duration::from_millis(ms.into())).connect().await,
            None => builder.connect().await,
        }
    }

    fn needs_files(&self) -> Result<bool> {
        Ok(self.packs()?.iter().any(Pack::needs_files))
    }

    /// Returns the folders that snapshots may read. A pack takes them from the server's own
    /// arguments each time, so that editing those cannot leave the two apart.
    pub(crate) fn roots(&self) -> Result<Vec<PathBuf>> {
        if !self.file_roots.is_empty() || !self.needs_files()? {
            return Ok(self.file_roots.iter().map(|root| self.resolve(root)).collect());
        }
        let program = self.upstream.command.as_deref().and_then(|command| Path::new(command).file_stem()?.to_str());
        let launched = program.is_some_and(|program| LAUNCHERS.contains(&program));
        let operands = self.upstream.args.iter().filter(|arg| !arg.starts_with('-')).skip(launched.into());
        let folder = |arg: &String| match (Path::new(arg).strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.working_folder().join(arg),
        };
        let roots: Vec<_> = operands.map(folder).filter(|path| path.is_dir()).collect();
        if roots.is_empty() {
            return Err(invalid(
                "none of the server's arguments is a folder that exists; end its command with the folders that it may use",
            ));
        }
        Ok(roots)
    }

    /// A snapshot of the wrong file would make a rewind claim what is not so. So the server is asked
    /// which folders it has, and they must be the ones that snapshots use, in the same order.
    pub(crate) async fn check_roots(&self, upstream: &Upstream) -> Result<()> {
        if !self.needs_files()? {
            return Ok(());
        }
        if self.upstream.env.contains_key("HOME") {
            return Err(invalid(
                "the server gets its own HOME, so `~` would mean two things; set HOME for `belay run` instead",
            ));
        }
        let asked = Request::new("list_allowed_directories", json!({}));
        let reply = tokio::time::timeout(Duration::from_secs(10), upstream.call(&asked)).await;
        let listing = reply.ok().and_then(std::result::Result::ok).map(|reply| reply.result).unwrap_or_default();
        let listing = listing["content"].as_str().ok_or_else(|| {
            invalid(
                "the server does not list its folders; the filesystem pack is for the official filesystem server only",
            )
        })?;
        let (theirs, ours) = (distinct(listing.lines().skip(1).map(PathBuf::from)), distinct(self.roots()?));
        if theirs != ours {
            return Err(invalid(format!(
                "the server works in {theirs:?}, and snapshots would be taken in {ours:?}; set `file_roots` to the server's folders"
            )));
        }
        Ok(())
    }

    /// Returns a builder that has this config's transports and passthrough tools.
    pub(crate) fn builder(&self, upstream: Option<&Upstream>) -> Result<Builder> {
        let mut builder = self.unsafe_passthrough.iter().fold(Governor::builder(), Builder::unsafe_passthrough);
        let roots = self.roots()?;
        if !roots.is_empty() {
            builder = builder.transport(Files::new(roots)?);
        }
        Ok(upstream.into_iter().cloned().fold(builder, Builder::transport))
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
