//! What a contract claims of a tool's side effects, and how much of that the observers can see.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::contract::{Contract, Kind, Observer, Tool};
use crate::glob;
use crate::observe::{Event, Window};
use crate::report::Coverage;

pub(crate) type Kinds = BTreeSet<Kind>;

/// What neither a `read_only` tool nor a denied call may do.
pub(super) const CHANGES: [Kind; 4] =
    [Kind::FilesystemWrite, Kind::DatabaseWrite, Kind::ProcessExecution, Kind::MessageDispatch];

impl Tool {
    /// Each kind that a list can limit, with the list and the field of an event that it matches.
    fn lists(&self) -> impl Iterator<Item = (Kind, &Vec<String>, &'static str)> {
        [
            (Kind::NetworkRequest, &self.allowed_network_destinations, "destination"),
            (Kind::FilesystemWrite, &self.allowed_filesystem_writes, "path"),
            (Kind::ProcessExecution, &self.allowed_process_commands, "command"),
        ]
        .into_iter()
        .filter_map(|(kind, list, field)| Some((kind, list.as_ref()?, field)))
    }

    fn bans(&self) -> impl Iterator<Item = Kind> {
        CHANGES.into_iter().filter(|_| self.read_only).chain(self.forbidden_side_effects.iter().copied())
    }

    /// The kinds of side effect that the contract bans or limits for this tool.
    pub(crate) fn claims(&self) -> Kinds {
        self.bans().chain(self.lists().map(|(kind, ..)| kind)).collect()
    }

    /// The kinds that working observers must cover, or the tool is not called. A `read_only` tool is always called.
    pub(crate) fn required_coverage(&self) -> Kinds {
        if self.read_only { Kinds::new() } else { self.claims() }
    }

    /// The identity that calls the tool in the behaviour and replay checks.
    pub(crate) fn caller(&self) -> Option<&str> {
        self.side_effect_identity.as_ref().or(self.permitted_identities.first()).map(String::as_str)
    }

    /// Says which claim an event breaks.
    pub(super) fn violation_reason(&self, event: &Event) -> Option<String> {
        if self.bans().any(|kind| kind == event.kind) {
            return Some(format!("the tool may cause no {}", event.kind));
        }
        let (kind, globs, field) = self.lists().find(|(kind, ..)| *kind == event.kind)?;
        let tidy = |text: &str| if kind == Kind::FilesystemWrite { normalised(text) } else { text.to_owned() };
        let text = tidy(&match event.details.get(field) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        });
        let is_listed = globs.iter().any(|glob| glob::matches(&tidy(glob), &text));
        (!is_listed).then(|| format!("its {field} matches nothing that the tool is allowed"))
    }
}

/// Takes `.` and `..` out of a path, without reading the disk: the path may be another machine's.
fn normalised(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        match parts.last() {
            Some(last) if part == ".." && *last != ".." => {
                parts.pop();
            }
            None if part == ".." && path.starts_with('/') => {}
            _ => parts.push(part),
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// Returns the kinds that were fully observed in a window: those listed by an audit observer that had no error and
/// was not still busy. A folder observer covers nothing, because it misses a write that is undone.
pub(super) fn covered(contract: &Contract, window: &Window) -> Kinds {
    let sound =
        contract.observers.iter().filter(|(name, _)| !window.errors.contains_key(*name) && !window.busy.contains(name));
    let kinds = sound.flat_map(|(_, observer)| match observer {
        Observer::HttpAudit(audit) => audit.observes.as_slice(),
        Observer::JsonlAudit(audit) => audit.observes.as_slice(),
        Observer::Filesystem(_) => &[],
    });
    kinds.copied().collect()
}

pub(crate) fn coverage(contract: &Contract, window: &Window, needed: &Kinds) -> Coverage {
    if needed.is_empty() {
        Coverage::NotRequired
    } else if needed.is_subset(&covered(contract, window)) {
        Coverage::Complete
    } else if contract.observers.keys().all(|name| window.errors.contains_key(name)) {
        Coverage::Unavailable
    } else {
        Coverage::Partial
    }
}

/// Returns the reason to hold back a call, if the observers do not cover all of the `needed` kinds.
pub(crate) fn coverage_gap(contract: &Contract, window: &Window, needed: &Kinds) -> Option<String> {
    let unseen: Vec<_> = needed.difference(&covered(contract, window)).map(Kind::to_string).collect();
    (!unseen.is_empty())
        .then(|| format!("the call was held back: no working audit observer reports {}", unseen.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_leave_a_path() {
        for (path, tidy) in
            [("out/../../x", "../x"), ("./a//b/./c/", "a/b/c"), ("/../a/../b", "/b"), ("../../a", "../../a")]
        {
            assert_eq!(normalised(path), tidy);
        }
    }
}
