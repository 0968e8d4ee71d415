//! Names for tools that every model provider accepts: at most 64 letters, digits, `_` and `-`, with no digit or `-`
//! first.
//!
//! A tool whose own name is not like that has two aliases. The *plain* one has `_` for each other character, and may
//! stand for several tools. The *hashed* one ends in a digest of the name, and stands for that tool alone.

use std::collections::BTreeMap;

use crate::base::digest::Digest;

const BYTES_MAX: usize = 64;
const HASH_DIGITS: usize = 12;

/// The names that each alias may stand for.
#[derive(Debug, Default)]
pub(crate) struct Aliases(BTreeMap<String, Vec<String>>);

impl Aliases {
    pub(crate) fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut by_alias: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for name in names.filter(|name| !is_accepted(name)) {
            for alias in [plain(name), hashed(name)] {
                by_alias.entry(alias).or_default().push(name.to_owned());
            }
        }
        Self(by_alias)
    }

    pub(crate) fn names(&self, alias: &str) -> impl Iterator<Item = &str> {
        self.0.get(alias).into_iter().flatten().map(String::as_str)
    }
}

pub(crate) fn is_accepted(name: &str) -> bool {
    name.len() <= BYTES_MAX && name.starts_with(may_be_first) && name.chars().all(is_allowed)
}

pub(crate) fn plain(name: &str) -> String {
    let spelled = name.replace('@', "_v");
    let start = (!spelled.starts_with(may_be_first)).then_some('_');
    let rest = spelled.chars().map(|c| if is_allowed(c) { c } else { '_' });
    start.into_iter().chain(rest).take(BYTES_MAX).collect()
}

pub(crate) fn hashed(name: &str) -> String {
    let start: String = plain(name).chars().take(BYTES_MAX - HASH_DIGITS - 1).collect();
    format!("{start}_{:.HASH_DIGITS$}", Digest::blake3(name.as_bytes()))
}

fn may_be_first(c: char) -> bool {
    c.is_ascii_alphabetic() || c == '_'
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
