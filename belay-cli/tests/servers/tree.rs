//! Reads a directory tree for comparing, without any of Belay's code.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

/// Describes each path below `root` by its kind, mode and bytes, or by where it links to.
pub(crate) fn tree(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(root).unwrap() {
        let path = entry.unwrap().path();
        let metadata = path.symlink_metadata().unwrap();
        let content = if metadata.is_symlink() {
            fs::read_link(&path).unwrap().display().to_string()
        } else if metadata.is_dir() {
            found.extend(tree(&path));
            String::new()
        } else {
            fs::read(&path).unwrap().escape_ascii().to_string()
        };
        found.insert(path, format!("{:o} {content}", metadata.permissions().mode()));
    }
    found
}
