//! What follows from a contract's `redact` paths, and what looks as if it should be among them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{Capture, Contract, Reversibility};
use crate::lang::expr::{Path, Root, Segment};

/// The ends of names that usually hold a secret, in lower case and without separators.
const SECRET_NAMES: [&str; 12] = [
    "accesskey",
    "apikey",
    "authorization",
    "cardnumber",
    "credential",
    "credentials",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "token",
];

static PATHS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\$(args|result|state)(\.\w+|\[[0-9*]+\])+").ok());

impl Contract {
    /// Makes a stand-in contract that has only `redact` paths, to build a redactor from.
    pub(crate) fn redacting(tool: &str, redact: Vec<Path>) -> Self {
        Self { redact, ..Self::undeclared(tool) }
    }

    /// Says whether a real value may be needed once the call is over: to undo it, to compare
    /// snapshots, to settle it or to answer a repeat.
    pub(crate) fn needs_sealing(&self) -> bool {
        let needs_values = self.reversibility != Reversibility::Irreversible
            || self.can_settle()
            || self.captures.iter().any(Capture::is_watched)
            || self.idempotency_key.is_some()
            || self.redact.iter().any(|path| path.root == Root::Result);
        !self.redact.is_empty() && !self.is_read(false) && needs_values
    }

    /// Lists the paths that `written` mentions, that are named like a secret and are not redacted.
    pub(super) fn exposed(&self, written: &Value) -> BTreeSet<String> {
        let text = written.to_string();
        let mentioned = PATHS.iter().flat_map(|paths| paths.find_iter(&text)).map(|found| found.as_str().to_owned());
        let declared = written["input_schema"]["properties"].as_object().into_iter().flatten();
        let redacted: Vec<String> = self.redact.iter().map(Path::to_string).collect();
        let is_covered = |path: &str| {
            let mut rests = redacted.iter().filter_map(|secret| path.strip_prefix(secret));
            rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let declared = declared.map(|(name, _)| Path { root: Root::Args, segments: vec![Segment::Key(name.clone())] });
        mentioned
            .chain(declared.map(|path| path.to_string()))
            .filter(|path| sounds_secret(path) && !is_covered(path))
            .collect()
    }
}

fn sounds_secret(path: &str) -> bool {
    let name = path.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    SECRET_NAMES.iter().any(|secret| name.ends_with(secret)) && !name.ends_with("pagetoken")
}

/// Says whether one of two paths leads into the other.
pub(super) fn overlap(a: &Path, b: &Path) -> bool {
    let agree = |(a, b): (&Segment, &Segment)| a == b || *a == Segment::Every || *b == Segment::Every;
    a.root == b.root && a.segments.iter().zip(&b.segments).all(agree)
}
