//! Where fresh servers come from, and the scratch folder that each may change.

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

/// A new folder for the tools to work in. It is made before a [`Lab`] opens, and removed after the lab closes.
#[derive(Debug)]
pub struct Scratch {
    path: String,
    env: BTreeMap<String, String>,
    /// Leads the process group of `prepare`, whose background jobs may serve the tools.
    leader: Option<ProcessGroupLeader>,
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

    pub(super) async fn new(scene: &Scene, time_limit: Duration) -> Result<Self, String> {
        let made = tempfile::Builder::new().prefix("belay-prove-").tempdir().and_then(|folder| {
            let path = if cfg!(unix) { folder.path().canonicalize()? } else { folder.path().to_owned() };
            let path = path.into_os_string().into_string().map_err(|_| io::Error::other("its name is not UTF-8"))?;
            Ok(Self { path, env: scene.env.clone(), leader: None, _folder: folder })
        });
        let mut scratch = made.map_err(|error| format!("no scratch folder can be made ({error}); check TMPDIR"))?;
        if let Some(script) = &scene.prepare {
            let ran = scratch.run(script, time_limit).await;
            ran.map_err(|error| format!("`prepare` failed ({}); correct it", scratch.unfill(&error.to_string())))?;
        }
        Ok(scratch)
    }

    async fn run(&mut self, script: &str, time_limit: Duration) -> io::Result<()> {
        // Stderr goes to a file, because a pipe would stay open until the script's background jobs end.
        let mut said = tempfile::tempfile()?;
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.path()).envs(self.env()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(said.try_clone()?);
        #[cfg(unix)]
        {
            let mut waiting = Command::new("sh");
            let leader = waiting.args(["-c", "read _"]).stdin(Stdio::piped()).process_group(0).spawn()?;
            command.process_group(leader.id().map_or(0, u32::cast_signed));
            self.leader = Some(ProcessGroupLeader(leader));
        }
        let status = tokio::time::timeout(time_limit, command.spawn()?.wait()).await;
        let status = status.map_err(|_| io::Error::other(format!("it did not end within {time_limit:?}")))??;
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

/// A process that only keeps a process group alive. Dropping it kills the whole group.
#[derive(Debug)]
struct ProcessGroupLeader(Child);

impl Drop for ProcessGroupLeader {
    fn drop(&mut self) {
        // A child has an id only until it is waited for, so the id cannot have been reused by another process.
        #[cfg(unix)]
        if let Some(id) = self.0.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)) {
            rustix::process::kill_process_group(id, rustix::process::Signal::KILL).ok();
        }
    }
}
