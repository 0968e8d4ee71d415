//! Makes one user's runs wait for each other when they share a target or an observer's source.
//!
//! Locks are taken in the order of their names, so two runs never wait for each other. The system
//! frees them when a process dies.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use url::Url;

use super::Connector;
use crate::contract::{Contract, Correlation, Observer, TransportKind};
use crate::digest::sha256;
use crate::paths::{is_same_file, resolved};

const POLL: Duration = Duration::from_millis(25);

/// Held until it is dropped.
#[derive(Default)]
pub(crate) struct Locks(Vec<(PathBuf, File)>);

impl Locks {
    /// The error gives the cause and the remedy.
    pub(crate) async fn take(connector: &Connector<'_>, wait_max: Duration) -> Result<Self, String> {
        let taking = async {
            let folder = folder()?;
            let mut locks = Self::default();
            for name in names(connector.contract) {
                let path = folder.join(sha256(name.as_bytes()));
                locks.0.push((path.clone(), lock(&path).await?));
            }
            Ok::<_, io::Error>(locks)
        };
        match connector.stop.run_until_cancelled(tokio::time::timeout(wait_max, taking)).await {
            Some(Ok(Ok(locks))) => Ok(locks),
            Some(Ok(Err(error))) => Err(format!("no lock can be made in the temporary folder ({error}); set TMPDIR")),
            Some(Err(_)) => {
                Err(format!("another run has used this target or an observer for {wait_max:?}; let it end"))
            }
            None => Err("the run was interrupted while it waited for another".into()),
        }
    }
}

/// Removes each file while it is still locked, so that a run that locks it next sees that it is stale and retries.
impl Drop for Locks {
    fn drop(&mut self) {
        if cfg!(unix) {
            for (path, _) in &self.0 {
                let _ = fs::remove_file(path);
            }
        }
    }
}

async fn lock(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().create(true).append(true).read(true).open(path)?;
        match file.try_lock() {
            Ok(()) if is_same_file(&file, path) => return Ok(file),
            Ok(()) | Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn names(contract: &Contract) -> BTreeSet<String> {
    let url = |text: &str| {
        let name = |url: Url| format!("{}{}", url.origin().ascii_serialization(), url.path());
        Url::parse(text).map(name).unwrap_or_default().replacen("//localhost", "//127.0.0.1", 1)
    };
    let path = |path: &Path| resolved(path).display().to_string();
    let server = &contract.server;
    let mut names = BTreeSet::from([match server.transport {
        TransportKind::StreamableHttp => url(server.url.as_deref().unwrap_or_default()),
        TransportKind::Stdio => {
            format!("{:?}", (&server.command, &server.args, path(server.cwd.as_deref().unwrap_or(".".as_ref()))))
        }
    }]);
    for observer in contract.observers.values() {
        match observer {
            Observer::HttpAudit(audit) => {
                let reset = audit.reset_url.iter().filter(|_| audit.correlation == Correlation::None);
                names.extend(reset.chain([&audit.events_url]).map(|text| url(text)));
            }
            Observer::JsonlAudit(audit) => {
                names.insert(path(&audit.path));
            }
            Observer::Filesystem(tree) => names.extend(tree.roots.iter().map(|root| path(root))),
        }
    }
    names
}

#[cfg(unix)]
fn folder() -> io::Result<PathBuf> {
    use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _};
    let user = rustix::process::geteuid().as_raw();
    let folder = std::env::temp_dir().join(format!("belay-guard-{user}"));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = fs::symlink_metadata(&folder)?;
    if found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0 {
        Ok(folder)
    } else {
        Err(io::Error::other(format!("others can write to {}", folder.display())))
    }
}

#[cfg(not(unix))]
fn folder() -> io::Result<PathBuf> {
    let folder = std::env::temp_dir().join("belay-guard");
    fs::create_dir_all(&folder).map(|()| folder)
}
