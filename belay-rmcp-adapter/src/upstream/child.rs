//! A server as a child process, one message a line on its standard input and output.
//!
//! When the connection ends, for any reason, the process and all that it started end too. Once it
//! has started, its standard error is copied to this process's own.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::FusedFuture as _;
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::{sleep, timeout};

use super::group::Group;
use super::inbox::Inbox;
use super::pipes::Pipes;
use super::start_up::{Chatter, StartUp};

/// How long a server has to exit after its input is closed, and again after SIGTERM. It is short because hosts give the
/// proxy itself only two seconds at each of those stages.
const GRACE: Duration = Duration::from_millis(400);
/// How long to wait for the last answers of a process that has exited, or for the exit status of
/// one that has closed a pipe.
const EXIT_WAIT: Duration = Duration::from_millis(200);

/// How to start a server.
#[derive(Clone)]
pub(super) struct Program {
    pub(super) command: OsString,
    pub(super) args: Vec<OsString>,
    pub(super) env: Vec<(OsString, Option<OsString>)>,
    pub(super) dir: Option<PathBuf>,
    /// If set, the process gets no variable but those in `env`, and its standard error is dropped.
    pub(super) is_isolated: bool,
}

impl Program {
    pub(super) fn spawn(&self, inbox: Arc<Inbox>) -> Result<Pipes, String> {
        let mut command = Command::new(self.executable());
        command.args(&self.args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        if self.is_isolated {
            command.env_clear().stderr(Stdio::null());
        }
        // Belay's own variables hold its secrets.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"BELAY_")) {
            command.env_remove(name);
        }
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(dir) = &self.dir {
            command.current_dir(dir);
        }
        let (mut child, group) = Group::spawn(&mut command).map_err(|error| self.explain(&error))?;
        let (Some(stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
            return Err("its standard input and output could not be opened; raise the limit on open files".to_owned());
        };
        let stderr = child.stderr.take();
        let start_up = Arc::new(StartUp::default());
        let pipes = Pipes::open(stdin, stdout, inbox.clone(), |reading, writing| {
            let start_up = start_up.clone();
            async move {
                let supervising = supervise(child, group, &inbox, &start_up, reading, writing);
                relay_stderr(stderr, &start_up, supervising).await;
            }
        });
        Ok(pipes.reporting_to(start_up))
    }

    /// Windows itself tries only `.exe`, and so does not find `npx`, which is `npx.cmd` there.
    fn executable(&self) -> OsString {
        let found = if cfg!(windows) { self.search() } else { None };
        found.map_or_else(|| self.command.clone(), PathBuf::into_os_string)
    }

    /// Looks for the command on the child's `PATH`, with each extension in `PATHEXT`.
    fn search(&self) -> Option<PathBuf> {
        let is_path = |name: &OsStr| name.eq_ignore_ascii_case("PATH");
        let own_path = self.env.iter().rfind(|(name, _)| is_path(name)).and_then(|(_, value)| value.clone());
        let dir = self.dir.clone().or_else(|| std::env::current_dir().ok())?;
        which::which_in(&self.command, own_path.or_else(|| std::env::var_os("PATH")), dir).ok()
    }

    fn explain(&self, error: &io::Error) -> String {
        match (&self.dir, error.kind()) {
            (Some(dir), _) if !dir.is_dir() => {
                format!("its working directory `{}` does not exist; create it, or name another", dir.display())
            }
            (_, ErrorKind::NotFound) => "the executable was not found; install it, or give its full path".to_owned(),
            (_, ErrorKind::PermissionDenied) => {
                "it is not executable; make it so, or name its interpreter as the command".to_owned()
            }
            _ => format!("{error}; check the command"),
        }
    }
}

/// How a server's life ended.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    FailedToStart,
    Other,
}

/// Relays the server's standard error for as long as `supervising` runs.
async fn relay_stderr(stderr: Option<ChildStderr>, start_up: &StartUp, supervising: impl Future<Output = Ending>) {
    let supervising = supervising.shared();
    let mut chatter = Chatter::default();
    if let Some(stderr) = stderr {
        // A process that has left the group may keep the pipe open for ever.
        let overdue = supervising.clone().then(|_| sleep(EXIT_WAIT));
        tokio::select! {
            () = chatter.filter(stderr, tokio::io::stderr(), start_up) => {}
            () = overdue => {}
        }
    }
    if supervising.await == Ending::FailedToStart {
        timeout(GRACE, chatter.show(tokio::io::stderr())).await.ok();
    }
}

async fn supervise(
    mut child: Child,
    group: Group,
    inbox: &Inbox,
    start_up: &StartUp,
    reading: impl Future<Output = ()>,
    writing: impl Future<Output = ()>,
) -> Ending {
    let mut reading = pin!(reading.fuse());
    // When this `select!` ends it drops the writer, which closes the server's input.
    tokio::select! {
        () = &mut reading => {}
        () = writing => {}
        _ = child.wait() => {}
        () = inbox.ended.cancelled() => {}
    }
    let has_ended_early = !inbox.ended.is_cancelled() && !start_up.is_over();
    let ending = if has_ended_early || !start_up.has_shaken_hands() { Ending::FailedToStart } else { Ending::Other };
    // The server's own children inherit its standard output, so EOF there means that they have gone too.
    let mut is_gone_within = async |limit, child: &mut Child| {
        let gone = async {
            if !reading.is_terminated() {
                reading.as_mut().await;
            }
            child.wait().await
        };
        timeout(limit, gone).await.is_ok()
    };
    if !inbox.ended.is_cancelled() {
        inbox.retired.cancel();
        is_gone_within(EXIT_WAIT, &mut child).await;
        inbox.end(match child.try_wait() {
            Ok(Some(status)) => format!("the server ended with {status}"),
            _ => "the server closed its standard input or output".to_owned(),
        });
    }
    if !is_gone_within(GRACE, &mut child).await {
        group.terminate();
        is_gone_within(GRACE, &mut child).await;
    }
    child.start_kill().ok();
    timeout(GRACE, async { tokio::join!(group.kill(), child.wait()) }).await.ok();
    ending
}
