//! Finds all the ledgers that are wrapped in one folder.
//!
//! `wrap` gives each server a ledger of its own. A halt or a list of approvals that took only one of
//! them would be a false all-clear.

use std::fs::{self, File};
use std::io::Read as _;
use std::path::{Path, PathBuf};

use belay::{Error, Operator, Principal};

use crate::config::Config;
use crate::flags::LedgerFlags;
use crate::ledger::Location;
use crate::output::Out;
use crate::paths;
use crate::result::{Result, invalid};

/// How much of a file is searched for the key that marks a wrap file.
const HEAD_BYTES: u64 = 4 << 10;

/// One ledger, open for a person.
pub(crate) struct OpenLedger {
    /// Its path, or its URL without the password.
    pub(crate) name: String,
    pub(crate) operator: Operator,
    /// The agents of the wrap files that name it.
    pub(crate) agents: Vec<String>,
}

/// The ledgers that a command is about. A ledger that fails is noted, and the command goes on with the others.
#[derive(Default)]
pub(crate) struct Ledgers {
    pub(crate) opened: Vec<OpenLedger>,
    pub(crate) failures: Vec<Error>,
}

impl Ledgers {
    /// Opens the ledger of `--db`, or else all those in the wrap file's folder.
    pub(crate) async fn open(flags: &LedgerFlags, person: &Principal) -> Result<Self> {
        let mut ledgers = Self::default();
        let mut configs = Vec::new();
        if flags.db.is_none() {
            configs = wrap_files(flags, &mut ledgers.failures)?;
        }
        if configs.is_empty() && ledgers.failures.is_empty() {
            let name = flags.store().await?.to_string();
            let mut agents = Vec::new();
            if let Ok(config) = flags.config.load()
                && let Some(agent) = agent_of(&config)
            {
                agents.push(agent);
            }
            ledgers.opened.push(OpenLedger { name, operator: flags.operator(person.clone()).await?, agents });
        }
        let mut locations = Vec::new();
        for config in configs {
            let location = canonical_location(&config);
            if let Some(known) = locations.iter().position(|known| *known == location) {
                ledgers.opened[known].agents.extend(agent_of(&config));
                continue;
            }
            match open(&config, person).await {
                Ok(opened) => {
                    locations.push(location);
                    ledgers.opened.push(opened);
                }
                Err(error) => ledgers.failures.push(error),
            }
        }
        if ledgers.opened.is_empty() && ledgers.failures.len() == 1 {
            return Err(ledgers.failures.remove(0));
        }
        Ok(ledgers)
    }

    pub(crate) fn are_several(&self) -> bool {
        self.opened.len() + self.failures.len() > 1
    }

    /// Reports what failed. `missed` says what that means, such as "may not be halted".
    pub(crate) fn finish(mut self, missed: &str, out: &Out) -> Result<()> {
        if self.failures.is_empty() {
            return Ok(());
        }
        if self.opened.len() <= 1 && self.failures.len() == 1 {
            let failure = self.failures.remove(0);
            return Err(Error::new(failure.code(), format!("a ledger {missed}: {failure}")));
        }
        for failure in &self.failures {
            out.error(failure);
        }
        Err(invalid(format!("a ledger {missed}; mend what is reported above, or name one ledger with --db")))
    }
}

async fn open(config: &Config, person: &Principal) -> Result<OpenLedger> {
    let store = config.ledger()?.open_existing().await?;
    let name = store.to_string();
    let governor = config.builder_for_operator().store(store).build()?;
    Ok(OpenLedger { name, operator: governor.operator(person.clone()), agents: Vec::from_iter(agent_of(config)) })
}

fn agent_of(config: &Config) -> Option<String> {
    let agent = config
        .agent()
        .ok()
        .filter(|_| config.has_upstream() || !config.servers.is_empty() || !config.http.is_empty())?;
    Some(agent.name().to_owned())
}

/// Gives the same path for two spellings of one ledger.
fn canonical_location(config: &Config) -> PathBuf {
    match config.ledger() {
        Ok(Location::File(path)) => path.canonicalize().unwrap_or(path),
        _ => config.db.clone(),
    }
}

/// Loads the named wrap file and those beside it. Each ledger with a default name, such as `belay-2.db`, also gets a
/// placeholder config, since a proxy may still be using that ledger after its wrap file was replaced.
fn wrap_files(flags: &LedgerFlags, failures: &mut Vec<Error>) -> Result<Vec<Config>> {
    let named = paths::absolute(&flags.config.config)?;
    let folder = paths::folder_of(&named)?;
    let mut configs = Vec::new();
    if named.exists() {
        match flags.config.load() {
            Ok(config) => configs.push(config),
            Err(error) => failures.push(error),
        }
    } else if !flags.config.hint().is_empty() {
        // A mistyped `-c` must fail, and not fall back to the folder's other wrap files.
        flags.config.load()?;
    }

    let mut files = Vec::new();
    match fs::read_dir(&folder) {
        Ok(entries) => files.extend(entries.flatten().map(|entry| entry.path())),
        Err(error) => failures.push(invalid(format!(
            "cannot look for wrap files in {} ({error}); allow that, or name a ledger with --db",
            folder.display()
        ))),
    }
    files.retain(|path| *path != named && path.is_file());
    files.sort();
    for path in files.iter().filter(|path| !has_default_ledger_name(path)) {
        match sibling(path) {
            Ok(config) => configs.extend(config),
            Err(error) => failures.push(error),
        }
    }
    for db in files.into_iter().filter(|path| has_default_ledger_name(path)) {
        configs.push(Config { db, folder: folder.clone(), ..Config::default() });
    }
    Ok(configs)
}

/// Returns `None` for a file that is no wrap file.
fn sibling(path: &Path) -> Result<Option<Config>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_marked = name.ends_with("wrap.json") || starts_like_wrap_file(path);
    if !is_marked && !name.ends_with(".json") {
        return Ok(None);
    }
    let config = match Config::load(path) {
        Ok(config) => config,
        Err(error) if is_marked => return Err(error),
        Err(_) => return Ok(None),
    };
    // An agent that can write in this folder could plant a wrap file that names its own PostgreSQL server, and so be
    // sent PGPASSWORD.
    if config.ledger()?.file().is_none() && !is_private(path) {
        return Err(invalid(format!(
            "{} names a ledger on PostgreSQL, and lacks the mode that `belay wrap` gives; if it is yours, `chmod 600` it",
            path.display()
        )));
    }
    Ok(Some(config))
}

fn starts_like_wrap_file(path: &Path) -> bool {
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    let head = String::from_utf8_lossy(&head);
    let members = head.trim_start_matches('\u{feff}').trim_start().strip_prefix('{');
    read.is_ok() && members.is_some_and(|members| members.trim_start().starts_with("\"belay_wrap\""))
}

/// Says whether it is `belay.db`, `belay-2.db` or the like.
fn has_default_ledger_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let number = name.strip_prefix("belay-").and_then(|rest| rest.strip_suffix(".db"));
    name == "belay.db" || number.is_some_and(|number| number.parse::<u32>().is_ok())
}

#[cfg(unix)]
fn is_private(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| std::os::unix::fs::MetadataExt::mode(&metadata) & 0o007 == 0)
}

#[cfg(not(unix))]
fn is_private(_: &Path) -> bool {
    true
}
