//! Folders whose files are compared from one reading to the next.
//!
//! A write that is undone before the next reading leaves no trace, so this can prove a violation
//! and never that there was none. Links are compared as links, and not followed.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::contract::{Contract, Filesystem, Observer};
use crate::glob;
use crate::paths::resolved;

const ENTRIES_MAX: usize = 100_000;
const BYTES_MAX: u64 = 4 << 30;
/// File systems round times by up to this, so a file that changed since may change again unnoticed.
const CLOCK_STEP: Duration = Duration::from_secs(2);

pub(super) struct Tree {
    rules: Arc<ScanRules>,
    files: Arc<FileStates>,
}

struct ScanRules {
    /// Each root's name in events, and its resolved path.
    roots: Vec<(String, PathBuf)>,
    ignore: Vec<String>,
    /// The audit files, which the guard itself empties.
    logs: Vec<PathBuf>,
}

/// By the number of the root, and the path below it.
type FileStates = BTreeMap<(usize, PathBuf), FileState>;

#[derive(Clone)]
struct FileState {
    digest: [u8; 32],
    /// When the file last changed. While this stays the same, the file need not be hashed again. `None` if the time is
    /// unknown, or too recent to rely on.
    changed: Option<SystemTime>,
}

impl Tree {
    pub(super) fn new(contract: &Contract, settings: &Filesystem) -> Self {
        let paths: Vec<_> = settings.roots.iter().map(|root| resolved(root)).collect();
        let roots = paths.iter().enumerate().map(|(at, path)| {
            let name = path.file_name().unwrap_or_default().display();
            let is_shared = paths.iter().filter(|other| other.file_name() == path.file_name()).count() > 1;
            (if is_shared { format!("{name}#{}", at + 1) } else { name.to_string() }, path.clone())
        });
        let logs = contract.observers.values().filter_map(|observer| match observer {
            Observer::JsonlAudit(audit) => Some(resolved(&audit.path)),
            _ => None,
        });
        let rules = ScanRules { roots: roots.collect(), ignore: settings.ignore.clone(), logs: logs.collect() };
        Self { rules: rules.into(), files: Arc::default() }
    }

    /// Adds an event for each file that differs from the last reading.
    pub(super) async fn read(&mut self, entries: &mut Vec<Value>) -> Result<(), String> {
        let rules = self.rules.clone();
        let before = self.files.clone();
        let scanned = tokio::task::spawn_blocking(move || rules.scan(&before)).await;
        let now = scanned
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| format!("its folders cannot be read ({error})"))?;
        let written = now.iter().filter_map(|(file, content)| match self.files.get(file) {
            None => Some((file, "created")),
            Some(before) => (before.digest != content.digest).then_some((file, "modified")),
        });
        let deleted = self.files.keys().filter(|file| !now.contains_key(file)).map(|file| (file, "deleted"));
        entries.extend(written.chain(deleted).map(|((root, below), operation)| {
            let parts: Vec<_> = below.iter().map(|part| part.to_string_lossy()).collect();
            let path = format!("{}/{}", self.rules.roots[*root].0, parts.join("/"));
            json!({ "kind": "filesystem_write", "path": path, "operation": operation })
        }));
        self.files = now.into();
        Ok(())
    }
}

impl ScanRules {
    fn scan(&self, before: &FileStates) -> io::Result<FileStates> {
        let mut files = FileStates::new();
        let mut count = 0;
        let mut budget = BYTES_MAX;
        let mut folders: Vec<_> = (0..self.roots.len()).map(|root| (root, PathBuf::new())).collect();
        while let Some((root, below)) = folders.pop() {
            for entry in fs::read_dir(self.roots[root].1.join(&below))? {
                let entry = entry?;
                let name = entry.file_name();
                let path = entry.path();
                let key = (root, below.join(&name));
                count += 1;
                if count > ENTRIES_MAX {
                    return Err(io::Error::other(format!("they hold more than {ENTRIES_MAX} entries")));
                }
                if entry.file_type()?.is_dir() {
                    folders.push(key);
                } else if !self.logs.contains(&path)
                    && !self.ignore.iter().any(|pattern| glob::matches(pattern, &name.to_string_lossy()))
                {
                    match content(&path, before.get(&key), &mut budget) {
                        Err(error) if error.kind() == ErrorKind::NotFound => {}
                        content => {
                            files.insert(key, content?);
                        }
                    }
                }
            }
        }
        Ok(files)
    }
}

fn content(path: &Path, before: Option<&FileState>, budget: &mut u64) -> io::Result<FileState> {
    let found = fs::symlink_metadata(path)?;
    let changed = changed(&found).filter(|time| time.elapsed().is_ok_and(|age| age > CLOCK_STEP));
    if let Some(before) = before.filter(|before| changed.is_some() && before.changed == changed) {
        return Ok(before.clone());
    }
    let mut digest = Sha256::new_with_prefix([u8::from(found.is_symlink()), u8::from(found.is_file())]);
    if found.is_symlink() {
        digest.update(fs::read_link(path)?.as_os_str().as_encoded_bytes());
    } else if found.is_file() {
        let too_much = || io::Error::other(format!("they hold more than {} GiB", BYTES_MAX >> 30));
        *budget = budget.checked_sub(found.len()).ok_or_else(too_much)?;
        let mut file = File::open(path)?.take(found.len());
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = file.read(&mut buffer)? {
            digest.update(&buffer[..count]);
        }
    }
    Ok(FileState { digest: digest.finalize().into(), changed })
}

/// Returns the file's ctime, because a program can set the mtime to hide a write.
#[cfg(unix)]
fn changed(found: &Metadata) -> Option<SystemTime> {
    use std::os::unix::fs::MetadataExt as _;
    SystemTime::UNIX_EPOCH
        .checked_add(Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec().try_into().ok()?))
}

#[cfg(not(unix))]
fn changed(_: &Metadata) -> Option<SystemTime> {
    None
}
