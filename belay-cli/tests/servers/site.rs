//! A temporary directory in which `belay` is set up and run.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use belay::{ContractSet, Limits};
use belay_rmcp_adapter::Pack;
use serde_json::Value;
use tempfile::TempDir;

use crate::client::Client;

pub(crate) const BELAY: &str = env!("CARGO_BIN_EXE_belay");

pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, below: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(below)
    }

    /// Returns a path as text, for arguments.
    pub(crate) fn name(&self, below: &str) -> String {
        self.path(below).to_str().unwrap().to_owned()
    }

    pub(crate) fn write(&self, below: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(below);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub(crate) fn read(&self, below: &str) -> String {
        fs::read_to_string(self.path(below)).unwrap()
    }

    /// Returns a command that runs here, out of reach of the user's own settings.
    pub(crate) fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path(""));
        // A git hook that runs the tests sets these to the repository that it serves.
        let foreign = |name: &str| ["GIT_", "BELAY_", "XDG_"].iter().any(|prefix| name.starts_with(prefix));
        for (name, _) in std::env::vars_os().filter(|(name, _)| foreign(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.env("HOME", self.path("")).env("GIT_CONFIG_NOSYSTEM", "1");
        command
    }

    pub(crate) fn belay(&self, args: &[&str]) -> String {
        succeed(&mut self.command(BELAY, args))
    }

    pub(crate) fn wrap(&self, options: &[&str], server: &[&str]) {
        self.belay(&[&["wrap"], options, &["--"], server].concat());
    }

    pub(crate) fn connect(&self) -> Client {
        Client::start(self.command(BELAY, &["run"]))
    }

    pub(crate) fn approve(&self, approval: &str) {
        self.belay(&["approvals", "approve", approval, "--by", "ada"]);
    }

    /// Rewinds the last session, and checks the class of each step, newest first, and the exit code.
    pub(crate) fn rewind(&self, flags: &[&str], classes: &[&str]) -> Vec<Value> {
        let output = self.command(BELAY, &["rewind", "last", "--json"]).args(flags).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let steps = report["steps"].as_array().unwrap();
        assert_eq!(steps.iter().map(|step| &step["class"]).collect::<Vec<_>>(), classes.to_vec(), "{report:#}");
        let full = classes.iter().all(|class| ["compensated", "would_compensate"].contains(class));
        assert_eq!(output.status.code(), Some(i32::from(!full)), "{output:?}");
        steps.clone()
    }

    /// Checks that this many steps are undone and verified, and that the ledger is sound.
    pub(crate) fn rewind_fully(&self, count: usize) {
        let steps = self.rewind(&[], &vec!["compensated"; count]);
        assert!(steps.iter().all(|step| step["verified"] == true), "{steps:#?}");
        self.belay(&["verify", "belay.db"]);
    }
}

/// Runs a command that has to succeed, and returns what it printed.
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    stdout
}

/// Checks that a pack has a contract for each of a server's tools, and for nothing else.
pub(crate) fn assert_covers(pack: &str, server: Command) {
    let contracts = ContractSet::from_sources([Pack::named(pack).unwrap().source()], &Limits::default()).unwrap();
    let tools = Client::start(server).tools();
    let offered: BTreeSet<_> = tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect();
    assert_eq!(contracts.tools().collect::<BTreeSet<_>>(), offered);
}
