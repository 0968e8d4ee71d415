//! Keeps a server and all that it starts in one process group, which never outlives this process.
//!
//! A host may end the proxy with SIGKILL, which runs no code here. So the group is led by a small
//! shell that waits on a pipe from this process, and ends the group when the pipe closes. While that
//! shell lives the group's id cannot be reused, so a signal never reaches an unrelated process.

use std::io;

use tokio::process::{Child, Command};

#[cfg(unix)]
pub(super) use unix::Group;

#[cfg(unix)]
mod unix {
    use std::process::Stdio;

    use rustix::process::{Pid, Signal, kill_process_group};

    use super::{Child, Command, io};

    /// The first pause lets a server end by itself, now that its input has closed.
    const WATCHDOG_SCRIPT: &str = "trap '' TERM; read -r line; sleep 1; kill -s TERM 0; sleep 1; kill -s KILL 0";

    pub(in crate::upstream) struct Group {
        id: Option<Pid>,
        /// Absent on a system with no shell, where the server leads the group.
        watchdog: Option<Child>,
    }

    impl Group {
        pub(in crate::upstream) fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
            let mut watchdog = Command::new("/bin/sh");
            watchdog.args(["-c", WATCHDOG_SCRIPT, "belay-keeper"]).env_clear().current_dir("/").process_group(0);
            if let Some(path) = std::env::var_os("PATH") {
                watchdog.env("PATH", path);
            }
            let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
            let mut group = Self { id: watchdog.as_ref().and_then(pid), watchdog };

            let spawned = command.process_group(Pid::as_raw(group.id)).spawn();
            let child = spawned.inspect_err(|_| group.signal(Signal::KILL))?;
            group.id = group.id.or_else(|| pid(&child));
            Ok((child, group))
        }

        pub(in crate::upstream) fn terminate(&self) {
            self.signal(Signal::TERM);
        }

        pub(in crate::upstream) async fn kill(self) {
            self.signal(Signal::KILL);
            if let Some(mut watchdog) = self.watchdog {
                watchdog.wait().await.ok();
            }
        }

        fn signal(&self, signal: Signal) {
            if let Some(id) = self.id {
                kill_process_group(id, signal).ok();
            }
        }
    }

    fn pid(child: &Child) -> Option<Pid> {
        Pid::from_raw(child.id()?.try_into().ok()?)
    }
}

/// Without process groups, only the server itself is ended.
#[cfg(not(unix))]
pub(super) struct Group;

#[cfg(not(unix))]
impl Group {
    pub(super) fn spawn(command: &mut Command) -> io::Result<(Child, Self)> {
        Ok((command.spawn()?, Self))
    }

    pub(super) fn terminate(&self) {}

    pub(super) async fn kill(self) {}
}
