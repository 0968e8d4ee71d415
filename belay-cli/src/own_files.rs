//! Tells the files transport which files are Belay's own, so that no agent can change them or read the secret ones.
//!
//! They are those of this wrap file, and those of every other wrap file beside it or at the top of a root.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use belay::{CallError, ContractSet, Error, Files, Reply, Request, Server, ToolInfo, Transport};

use crate::config::{self, Config};

/// A larger JSON file is taken for data, and is not parsed to see whether it is a wrap file.
const WRAP_FILE_BYTES_MAX: u64 = 1 << 20;

/// A files transport that looks for other wrap files at each call, since a person may wrap another server at any time.
#[derive(Clone)]
pub(crate) struct GuardedFiles {
    files: Files,
    folders: Arc<[PathBuf]>,
    /// The JSON files that were found to be something else. They are read again only once they are modified.
    not_wraps: Arc<Mutex<HashSet<Version>>>,
}

type Version = (PathBuf, Option<SystemTime>);

impl GuardedFiles {
    pub(crate) fn new(files: Files, config: &Config, roots: &[PathBuf]) -> Self {
        let mut files = config.protect(files, |_| true);
        if let Some(logins) = crate::logins::folder() {
            files = files.protect_secret(logins);
        }
        if let Ok(program) = std::env::current_exe() {
            files = files.protect(program);
        }
        let mut folders = vec![config.folder.clone()];
        folders.extend(roots.iter().filter(|root| **root != config.folder).cloned());
        // Protect the default names even if no such file exists yet: a command that is run there with no flags would
        // use them.
        for folder in &folders {
            files = files.protect(folder.join(config::FILE_NAME)).protect(folder.join(Config::default().db));
        }
        Self { files, folders: folders.into(), not_wraps: Arc::default() }
    }

    fn with_neighbours(&self) -> Files {
        let mut files = self.files.clone();
        let mut not_wraps = self.not_wraps.lock().unwrap_or_else(PoisonError::into_inner);
        let known = std::mem::take(&mut *not_wraps);
        let entries = self.folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        for path in entries.map(|entry| entry.path()).filter(|path| is_json(path)) {
            let Ok(meta) = path.metadata() else { continue };
            let version = (path, meta.modified().ok());
            let may_be_wrap = meta.is_file() && meta.len() <= WRAP_FILE_BYTES_MAX && !known.contains(&version);
            let wrap = may_be_wrap.then(|| Config::load(&version.0).ok()).flatten();
            match wrap {
                // An agent may have written this wrap file. A rewind never touches a secret file, so the wrap file must
                // not be able to declare a directory or a JSON file, such as itself, secret: the rewind could then not
                // remove it.
                Some(wrap) => files = wrap.protect(files, |secret| !secret.is_dir() && !is_json(secret)),
                None => {
                    not_wraps.insert(version);
                }
            }
        }
        files
    }
}

#[belay::async_trait]
impl Transport for GuardedFiles {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        self.files.tools().await
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let guarded = self.clone();
        let files = tokio::task::spawn_blocking(move || guarded.with_neighbours()).await;
        files.map_err(CallError::not_sent)?.call(request).await
    }

    fn servers(&self) -> Vec<Server> {
        self.files.servers()
    }

    fn contracts(&self) -> Result<ContractSet, Error> {
        self.files.contracts()
    }
}

impl Config {
    /// Adds the files that this wrap file names, leaving out any secret that is not `plausible`.
    fn protect(&self, mut files: Files, plausible: impl Fn(&Path) -> bool) -> Files {
        let contracts = self.contracts.iter().chain(self.servers.values().flat_map(|server| &server.contracts));
        let settings = contracts.chain(&self.policy).chain(self.serve.settings()).chain(self.http.roots());
        for path in settings.chain(&self.path).chain(self.policy_flag.get()) {
            files = files.protect(self.resolve(path));
        }
        let keys = self.serve.keys().map(|key| self.resolve(key)).chain(self.sealing_key_path());
        for key in keys.filter(|key| plausible(key)) {
            files = files.protect(key.with_added_extension("pub"));
            for rotated in ["new", "old"] {
                files = files.protect_secret(key.with_added_extension(rotated));
            }
            files = files.protect_secret(key);
        }
        if let Ok(ledger) = self.ledger()
            && let Some(ledger) = ledger.file().filter(|ledger| plausible(ledger))
        {
            files = files.protect_ledger(ledger);
        }
        files
    }
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}
