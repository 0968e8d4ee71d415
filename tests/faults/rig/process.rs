//! A running copy of this binary, as its test sees it.

use std::env;
use std::io::{BufRead as _, BufReader, ErrorKind, Lines, Write as _};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::Duration;

use belay::{SessionId, Value, json};
use rustix::process::{Signal, geteuid};

use super::{Order, Site, add, chmod};
use crate::child::orders::{SETUP, Setup};

const NOBODY: u32 = 65_534;

/// It is killed when this is dropped.
pub(crate) struct Process<'a> {
    site: &'a Site,
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl<'a> Process<'a> {
    pub(crate) fn spawn(site: &'a Site, setup: &Setup) -> Self {
        Self::run(site, setup, Command::new(env::current_exe().unwrap()))
    }

    /// Spawns one that the permissions of files apply to, which they do not for root.
    pub(crate) fn unprivileged(site: &'a Site) -> Self {
        if !geteuid().is_root() {
            return site.spawn();
        }
        chmod(site.dir(), 0o755);
        for dir in [site.world.dir(), site.file("").parent().unwrap()] {
            std::os::unix::fs::chown(dir, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        // The binary may be under a directory that only root can enter.
        let mut command = Command::new("/proc/self/exe");
        command.uid(NOBODY).gid(NOBODY);
        Self::run(site, &site.setup(), command)
    }

    fn run(site: &'a Site, setup: &Setup, mut command: Command) -> Self {
        command.args(["--exact", crate::control::CHILD_TEST, "--nocapture"]).env(SETUP, json!(setup).to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { site, child, lines }
    }

    /// An order to a process that has died is lost, and its missing answer shows that.
    pub(crate) fn send(&mut self, client: usize, order: &Order) {
        match self.child.stdin.as_mut().unwrap().write_all(format!("{}\n", json!([client, order])).as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            sent => sent.unwrap(),
        }
    }

    /// Waits for any client's next answer, and notes it for the audit. `None` once the process has ended.
    pub(crate) fn receive(&mut self) -> Option<(usize, Value)> {
        let line = self.lines.by_ref().map(Result::unwrap).find(|line| line.starts_with('['))?;
        let (client, answer): (usize, Value) = serde_json::from_str(&line).unwrap();
        self.site.told.lock().unwrap().push(answer.clone());
        Some((client, answer))
    }

    pub(crate) fn ask(&mut self, order: Order) -> Value {
        self.ask_client(0, &order)
    }

    pub(crate) fn ask_client(&mut self, client: usize, order: &Order) -> Value {
        self.send(client, order);
        self.receive().unwrap_or_else(|| panic!("the process ended before it answered {order:?}")).1
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, order: Order, status: &str) -> Value {
        let answer = self.ask_client(0, &order);
        assert_eq!(answer["status"], status, "{order:?}: {answer}");
        answer
    }

    /// Starts a session, and adds the items with these numbers.
    #[track_caller]
    pub(crate) fn work(&mut self, items: impl IntoIterator<Item = usize>) -> SessionId {
        let session = self.expect(Order::Start, "ok")["session"].as_str().unwrap().parse().unwrap();
        for item in items {
            self.expect(add("add", &format!("item-{item}")), "done");
        }
        session
    }

    /// Repeats a call until it is done, as an agent does while its store comes back.
    pub(crate) fn insist(&mut self, client: usize, order: &Order) {
        loop {
            let answer = self.ask_client(client, order);
            if answer["status"] == "done" {
                return;
            }
            assert_eq!(answer["code"], "store_unavailable", "{answer}");
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Returns the answers that are still to come from a process that must end by SIGKILL.
    pub(crate) fn last_words(mut self) -> Vec<Value> {
        let answers = std::iter::from_fn(|| self.receive()).map(|(_, answer)| answer).collect();
        let status = self.child.wait().unwrap();
        assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "{status}, after {answers:#?}");
        answers
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
