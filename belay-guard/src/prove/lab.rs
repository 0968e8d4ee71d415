//! Where fresh servers come from, and the folder that each may spoil.

use std::collections::BTreeMap;
use std::io::{self, Read as _, Seek as _};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use belay::{Error, Transport, async_trait};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::samples::Scene;

const PLACEHOLDER: &str = "{scratch}";

/// Supplies tools that a proof may change at will: once for each scene, and again whenever a trial has
/// left them in doubt. A closure from `&Scratch` to a [`Transport`] is one.
#[async_trait]
pub trait Lab: Send {
    /// Starts the tools, in their first state if that can be done.
    ///
    /// # Errors
    /// If they cannot be started. The scene's contracts are then untested.
    async fn open(&mut self, scratch: &Scratch) -> Result<Vec<Box<dyn Transport>>, Error>;

    /// Ends what [`open`](Lab::open) started, also after that failed or was cut off.
    async fn close(&mut self) {}
}

#[async_trait]
impl<F: FnMut(&Scratch) -> T + Send, T: Transport> Lab for F {
    async fn open(&mut self, scratch: &Scratch) -> Result<Vec<Box<dyn Transport>>, Error> {
        Ok(vec![Box::new(self(scratch))])
    }
}

/// A new folder for one life of the tools, which is removed after it.
#[derive(Debug)]
pub struct Scratch {
    path: String,
    env: BTreeMap<String, String>,
    _folder: TempDir,
}

impl Scratch {
    /// Returns the folder.
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// Puts the folder in place of each `{scratch}`.
    pub fn fill(&self, text: &str) -> String {
        text.replace(PLACEHOLDER, &self.path)
    }

    /// Lists the variables that the scene sets for a server.
    pub fn env(&self) -> impl Iterator<Item = (String, String)> {
        self.env.iter().map(|(name, value)| (name.clone(), self.fill(value)))
    }

    /// Takes the folder's name out again, so that the worlds of two folders can be compared.
    pub(super) fn unfill(&self, text: &str) -> String {
        text.replace(&self.path, PLACEHOLDER)
    }

    pub(super) async fn new(scene: &Scene, patience: Duration) -> Result<Self, String> {
        let made = tempfile::Builder::new().prefix("belay-prove-").tempdir().and_then(|folder| {
            let path = if cfg!(unix) { folder.path().canonicalize()? } else { folder.path().to_owned() };
            let path = path.into_os_string().into_string().map_err(|_| io::Error::other("its name is not UTF-8"))?;
            Ok(Self { path, env: scene.env.clone(), _folder: folder })
        });
        let scratch = made.map_err(|error| format!("no scratch folder can be made ({error}); check TMPDIR"))?;
        if let Some(script) = &scene.prepare {
            let ran = scratch.run(script, patience).await;
            ran.map_err(|error| format!("`prepare` failed ({}); correct it", scratch.unfill(&error.to_string())))?;
        }
        Ok(scratch)
    }

    async fn run(&self, script: &str, patience: Duration) -> io::Result<()> {
        // A file, because a pipe stays open for as long as anything that the script has started.
        let mut said = tempfile::tempfile()?;
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.path()).envs(self.env()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(said.try_clone()?);
        #[cfg(unix)]
        command.process_group(0);
        let mut script = Script(command.spawn()?);
        let status = tokio::time::timeout(patience, script.0.wait()).await;
        let status = status.map_err(|_| io::Error::other(format!("it did not end within {patience:?}")))??;
        if status.success() {
            return Ok(());
        }
        let mut end = Vec::new();
        said.seek(io::SeekFrom::Start(said.metadata()?.len().saturating_sub(1024)))?;
        said.take(1024).read_to_end(&mut end)?;
        Err(io::Error::other(format!(
            "{status}: {}",
            String::from_utf8_lossy(&end).lines().last().unwrap_or("no message")
        )))
    }
}

/// A script that is cut off takes all that it has started with it.
struct Script(Child);

impl Drop for Script {
    fn drop(&mut self) {
        // A child has an id only until it is waited for, so the id cannot be a stranger's.
        #[cfg(unix)]
        if let Some(id) = self.0.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)) {
            rustix::process::kill_process_group(id, rustix::process::Signal::KILL).ok();
        }
    }
}
