//! A server as a child process, one message a line on its standard input and output.
//!
//! When the connection ends, for any reason, the process and all that it started end too. Its
//! standard error is this process's own.

use belay::exact::Json;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::FusedFuture as _;
use tokio::io::AsyncWriteExt as _;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::delivery::{LinkError, SendState};
use super::group::Group;
use super::inbox::{Inbox, MESSAGE_BYTES_MAX};
use crate::lines::{Line, Lines, encode};

const QUEUED_LINES_MAX: usize = 1024;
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

/// The sending half of the connection to a child.
pub(super) struct Pipes {
    queue: mpsc::Sender<Queued>,
    gone: CancellationToken,
}

type Queued = (Vec<u8>, SendState);

impl Program {
    pub(super) fn spawn(&self, inbox: Arc<Inbox>) -> Result<Pipes, String> {
        let mut command = Command::new(&self.command);
        command.args(&self.args).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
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
        let (queue, queued) = mpsc::channel(QUEUED_LINES_MAX);
        let replies = queue.clone();
        let gone = CancellationToken::new();
        let done = gone.clone().drop_guard();
        tokio::spawn(async move {
            supervise(child, group, &inbox, read(stdout, &inbox, replies), write(stdin, queued)).await;
            drop(done);
        });
        Ok(Pipes { queue, gone })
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

impl Pipes {
    /// Queues a request, and then never returns: its answer, or the end of the connection, comes through the inbox.
    pub(super) async fn send_request(&self, message: Json, send_state: SendState) -> LinkError {
        let line = encode(&message);
        drop(message);
        self.queue.send((line, send_state)).await.ok();
        std::future::pending().await
    }

    /// Queues a message that gets no answer, unless the server has stopped reading.
    pub(super) fn send_one_way(&self, message: &Json) {
        self.queue.try_send((encode(message), SendState::default())).ok();
    }

    pub(super) async fn gone(&self) {
        self.gone.cancelled().await;
    }
}

async fn read(stdout: ChildStdout, inbox: &Inbox, replies: mpsc::Sender<Queued>) {
    let mut lines = Lines::new(stdout, MESSAGE_BYTES_MAX);
    while let Ok(Some(line)) = lines.next().await {
        match line {
            Line::Whole(line) => {
                if let Some(reply) = inbox.receive(&line, None) {
                    replies.try_send((encode(&reply), SendState::default())).ok();
                }
            }
            Line::TooLong => {
                inbox.lose_all(&format!("the server sent a line of more than {} MiB", MESSAGE_BYTES_MAX >> 20));
            }
        }
        // Lines that are buffered already would otherwise let a flood starve the other tasks.
        tokio::task::coop::consume_budget().await;
    }
}

/// Writes the queued lines. All writes go through this task, so a cancelled request never leaves half a line.
async fn write(mut stdin: ChildStdin, mut queued: mpsc::Receiver<Queued>) {
    while let Some((line, send_state)) = queued.recv().await {
        if !send_state.try_mark_sent() {
            continue;
        }
        // The first write is separate, since its failure proves that no byte was sent.
        let Ok(written) = stdin.write(&line).await else {
            send_state.mark_not_sent();
            return;
        };
        if stdin.write_all(&line[written..]).await.is_err() || stdin.flush().await.is_err() {
            return;
        }
    }
}

async fn supervise(
    mut child: Child,
    group: Group,
    inbox: &Inbox,
    reading: impl Future<Output = ()>,
    writing: impl Future<Output = ()>,
) {
    let mut reading = pin!(reading.fuse());
    // When this `select!` ends it drops the writer, which closes the server's input.
    tokio::select! {
        () = &mut reading => {}
        () = writing => {}
        _ = child.wait() => {}
        () = inbox.ended.cancelled() => {}
    }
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
}
