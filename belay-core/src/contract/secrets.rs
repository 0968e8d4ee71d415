//! What follows from a contract for the secrets of its calls.

use super::{Capture, Contract, Reversibility};
use crate::base::exact::{Json, Object};
use crate::base::server_name::FILE_TOOLS;
use crate::lang::expr::{Path, Root, Segment};
use crate::lang::names;

impl Contract {
    /// Makes a stand-in contract that has only `redact` paths, to build a redactor from.
    pub(crate) fn redacting(tool: &str, redact: Vec<Path>) -> Self {
        Self { redact, ..Self::undeclared(tool) }
    }

    /// Says whether a real value may be needed once the call is over: to undo it, to compare
    /// snapshots, to settle it or to answer a repeat.
    pub(crate) fn needs_values(&self) -> bool {
        let needs_values = self.reversibility != Reversibility::Irreversible
            || self.can_settle()
            || self.captures.iter().any(Capture::is_watched)
            || self.idempotency_key.is_some()
            || self.redact.iter().any(|path| path.root == Root::Result);
        !self.is_read(false) && needs_values
    }

    /// Says whether the tool works on files: it names their paths, takes snapshots of them, or has effects on them.
    pub(crate) fn handles_files(&self) -> bool {
        let is_file = |resource: &str| resource.rsplit(['.', '_', '-', ':']).next() == Some("file");
        !self.paths.is_empty()
            || self.captures.iter().any(|capture| capture.tool.starts_with(FILE_TOOLS))
            || self.effects.iter().any(|effect| is_file(&effect.resource))
    }
}

/// Lists the arguments in a contract's own calls that are named like a secret, and are no expression.
pub(super) fn written_out(contract: &Json) -> Vec<String> {
    let mut found = Vec::new();
    let mut pending: Vec<_> = ["capture", "reconcile", "undo", "verification"].map(|part| &contract[part]).into();
    while let Some(part) = pending.pop() {
        pending.extend(part.as_array().into_iter().flatten());
        for (name, member) in part.as_object().into_iter().flat_map(Object::iter) {
            if names::is_secret(name, member) && member.as_str().is_some_and(|text| !text.starts_with('$')) {
                found.push(name.to_string());
            }
            pending.push(member);
        }
    }
    found
}

/// Says whether one of two paths leads into the other.
pub(super) fn overlap(a: &Path, b: &Path) -> bool {
    let agree = |(a, b): (&Segment, &Segment)| a == b || *a == Segment::Every || *b == Segment::Every;
    a.root == b.root && a.segments.iter().zip(&b.segments).all(agree)
}
