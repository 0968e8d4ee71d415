//! Decides whether a command may be started, and with which environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use belay_rmcp_adapter::probe::Place;

use crate::contract::{Contract, Identity, LaunchMode, ServerConfig, StdioLaunch};

/// The variables that tell a server which identity is calling.
const IDENTITY_VARIABLES: [&str; 3] = ["MCP_GUARD_IDENTITY", "MCP_GUARD_TENANT", "MCP_GUARD_ROLE"];
/// What a program needs in order to start. Any other variable may be a secret, and the server is not trusted yet.
#[cfg(not(windows))]
const BASIC_VARIABLES: &[&str] =
    &["HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
#[cfg(windows)]
const BASIC_VARIABLES: &[&str] = &[
    "APPDATA",
    "COMSPEC",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "PATH",
    "PATHEXT",
    "PROCESSOR_ARCHITECTURE",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "TMP",
    "USERNAME",
    "USERPROFILE",
];

pub(super) struct Launch {
    /// Absolute, with its links kept: a virtual environment is found by the path that was started.
    command: PathBuf,
    dir: Option<PathBuf>,
    inherited: BTreeMap<OsString, OsString>,
    is_restricted: bool,
}

impl Launch {
    pub(super) fn new(contract: &Contract) -> Result<Self, String> {
        let server = &contract.server;
        let command = Path::new(server.command.as_deref().unwrap_or_default());
        if let Some(rules) = server.stdio_launch.as_ref().filter(|rules| rules.mode == LaunchMode::Restricted) {
            return Self::restricted(command, server.cwd.as_deref(), rules);
        }
        let name = command.file_name().unwrap_or_default();
        if !contract.safety.allowed_stdio_commands.iter().any(|allowed| Path::new(allowed).file_name() == Some(name)) {
            return Err(format!("the command {name:?} is not allowed; add it to `safety.allowed_stdio_commands`"));
        }
        if server.cwd.as_ref().is_some_and(|dir| !dir.is_dir()) {
            return Err("`cwd` is no folder; create it, or name another".into());
        }
        let named = server.stdio_launch.iter().flat_map(|rules| &rules.inherit_environment).map(String::as_str);
        // These are never inherited, because the server would take one inherited value for every identity's own.
        let inherited =
            variables(BASIC_VARIABLES.iter().copied().chain(named).filter(|name| !IDENTITY_VARIABLES.contains(name)));
        Ok(Self { command: find(command)?, dir: server.cwd.clone(), inherited, is_restricted: false })
    }

    fn restricted(command: &Path, dir: Option<&Path>, rules: &StdioLaunch) -> Result<Self, String> {
        check_list("allowed_executables", &rules.allowed_executables, "an executable", is_executable)?;
        check_list("allowed_cwd_roots", &rules.allowed_cwd_roots, "a folder", Path::is_dir)?;
        if !command.is_absolute() && !is_bare(command) {
            return Err("a restricted launch takes no relative `command`; give its full path, or its bare name".into());
        }
        let command = find(command)?;
        let real = command.canonicalize().unwrap_or_default();
        if !rules.allowed_executables.contains(&real) {
            return Err(format!("the command is {real:?}; add that to `allowed_executables` if it is meant"));
        }
        let dir = dir.filter(|dir| dir.is_absolute() && dir.is_dir()).and_then(|dir| dir.canonicalize().ok());
        let dir = dir.ok_or("a restricted launch needs `cwd`; give the full path of a folder")?;
        if !rules.allowed_cwd_roots.iter().any(|root| dir.starts_with(root)) {
            return Err(format!("`cwd` is {dir:?}, which is outside `allowed_cwd_roots`; name a folder inside"));
        }
        let inherited = variables(rules.inherit_environment.iter().map(String::as_str));
        Ok(Self { command, dir: Some(dir), inherited, is_restricted: true })
    }

    pub(super) fn inherits(&self, variable: &str) -> bool {
        self.inherited.contains_key(OsStr::new(variable))
    }

    pub(super) fn place(&self, server: &ServerConfig, name: &str, identity: &Identity) -> Place {
        let mut env = self.inherited.clone();
        env.extend(
            server.environment.iter().chain(&identity.environment).map(|(key, value)| (key.into(), value.into())),
        );
        for (key, value) in
            IDENTITY_VARIABLES.into_iter().zip([Some(name), identity.tenant.as_deref(), identity.role.as_deref()])
        {
            let key = OsString::from(key);
            if self.is_restricted {
                env.remove(&key);
            }
            if let Some(value) = value {
                env.entry(key).or_insert_with(|| value.into());
            }
        }
        let command = self.command.clone();
        let args = server.args.clone();
        let dir = self.dir.clone();
        Place::Child { command, args, env: env.into_iter().collect(), dir }
    }
}

/// Reads those of the named variables that are set.
fn variables<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<OsString, OsString> {
    names.filter_map(|name| Some((name.into(), std::env::var_os(name)?))).collect()
}

fn check_list(list: &str, paths: &[PathBuf], what: &str, fits: fn(&Path) -> bool) -> Result<(), String> {
    if paths.is_empty() {
        return Err(format!("a restricted launch needs `{list}`; add the full path of {what}"));
    }
    match paths.iter().position(|path| !fits(path) || path.canonicalize().ok().as_ref() != Some(path)) {
        Some(at) => {
            Err(format!("entry {} of `{list}` is not {what}, or has a link in it; give its real, full path", at + 1))
        }
        None => Ok(()),
    }
}

fn is_bare(command: &Path) -> bool {
    command.file_name() == Some(command.as_os_str())
}

fn find(command: &Path) -> Result<PathBuf, String> {
    let candidates = if is_bare(command) {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).map(|dir| dir.join(command)).collect()
    } else {
        vec![command.to_owned()]
    };
    let spellings = candidates.into_iter().flat_map(|path| {
        let endings = if cfg!(windows) { &["exe", "cmd"][..] } else { &[] };
        endings.iter().map(|ending| path.with_added_extension(ending)).chain([path.clone()]).collect::<Vec<_>>()
    });
    let found = spellings.into_iter().find(|path| is_executable(path)).and_then(|path| std::path::absolute(path).ok());
    found.ok_or_else(|| "the command is no executable, or is not on PATH; install it, or give its full path".into())
}

fn is_executable(path: &Path) -> bool {
    #[cfg(unix)]
    return path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    #[cfg(not(unix))]
    path.is_file()
}
