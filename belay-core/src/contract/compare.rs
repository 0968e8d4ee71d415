//! Compares a capture's snapshots.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::capture::{Capture, Compare};
use crate::base::difference::{self, DIFFERENCES_MAX, Difference};
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::lang::expr::Scope;

/// A snapshot, and a later one of the same capture.
pub(crate) type SnapshotPair<'a> = [&'a Json; 2];

/// A place in which two snapshots differ, such as one that an undo did not put back.
#[derive(Clone, Debug)]
pub(crate) struct Leftover {
    /// The place as a contract's `ignore` would name it.
    pub(crate) field: String,
    pub(crate) difference: Difference,
}

impl Capture {
    /// Returns the compared parts of a snapshot, by name. A part that it lacks is `None`.
    pub(crate) fn parts<'a>(&'a self, snapshot: &'a Json, limits: &Limits) -> Vec<(String, Option<Cow<'a, Json>>)> {
        if self.ignore.is_empty() {
            return self.select(snapshot, limits);
        }
        let snapshot = without(snapshot, "", &self.ignore);
        let parts = self.select(&snapshot, limits).into_iter();
        parts.map(|(name, part)| (name, part.map(|part| Cow::Owned(part.into_owned())))).collect()
    }

    fn select<'a>(&'a self, snapshot: &'a Json, limits: &Limits) -> Vec<(String, Option<Cow<'a, Json>>)> {
        match &self.compare {
            Compare::Nothing => Vec::new(),
            Compare::Whole => vec![(self.path(), Some(Cow::Borrowed(snapshot)))],
            Compare::Paths(paths) => {
                paths.iter().map(|path| (path.to_string(), path.within_snapshot(snapshot))).collect()
            }
            Compare::Expr(expr) => {
                let part = expr.eval(&Scope::of_local(snapshot, limits)).ok();
                vec![(expr.to_string().replace("$snapshot", &self.path()), part)]
            }
        }
    }

    fn path(&self) -> String {
        format!("$state.{}", self.name)
    }

    /// Lists where the compared parts of two snapshots differ.
    pub(crate) fn differences(&self, expected: &Json, found: &Json, limits: &Limits) -> Vec<Difference> {
        let mut differences = Vec::new();
        if expected.is_same(found) {
            return differences;
        }
        let expected_parts = self.parts(expected, limits);
        let found_parts = self.parts(found, limits);
        // A `compare` that finds nothing in either snapshot may be misspelt, so the whole snapshots are compared.
        let finds_nothing = expected_parts.iter().chain(&found_parts).all(|(_, part)| part.is_none());
        if finds_nothing && matches!(self.compare, Compare::Expr(_)) {
            difference::collect(&self.path(), Some(expected), Some(found), &mut differences);
        }
        for ((path, expected), (_, found)) in expected_parts.iter().zip(&found_parts) {
            difference::collect(path, expected.as_deref(), found.as_deref(), &mut differences);
        }
        differences
    }

    /// Returns the same capture with more fields ignored.
    pub(crate) fn ignoring(&self, fields: &[String]) -> Self {
        Self { ignore: [&self.ignore, fields].concat(), ..self.clone() }
    }

    /// Says whether anything differs that the contract has not exempted, also outside the paths that the undo reads.
    pub(crate) fn has_changed(&self, pair: SnapshotPair<'_>, limits: &Limits) -> bool {
        !self.differences(pair[0], pair[1], limits).is_empty() || !self.leftovers(&[pair], &[pair]).is_empty()
    }

    /// Lists the places that differ in every pair of `all_of`, and in at least one pair of `any_of`. The values that
    /// are reported are those of the first pair of `all_of`.
    ///
    /// For example, to find what an undo did not put back, `all_of` has the snapshots from before the step and from
    /// now, and `any_of` has those around the step and those around the undo. A field that only someone else changed is
    /// then left out.
    ///
    /// A capture with an explicit `compare` has no leftovers, because its contract says that nothing else matters.
    pub(crate) fn leftovers(&self, all_of: &[SnapshotPair<'_>], any_of: &[SnapshotPair<'_>]) -> Vec<Leftover> {
        let mut search = LeftoverSearch { ignore: &self.ignore, all_of: all_of.len(), found: Vec::new() };
        if matches!(self.compare, Compare::Paths(_) | Compare::Whole) {
            let pairs: Vec<_> = all_of.iter().chain(any_of).map(|pair| pair.map(Some)).collect();
            search.visit(&self.path(), "", &pairs);
        }
        search.found
    }
}

/// Lists the fields that differ in `pair` and in at least one pair of `any_of`, whatever a contract says of them.
pub(crate) fn changed_fields(pair: SnapshotPair<'_>, any_of: &[SnapshotPair<'_>]) -> Vec<String> {
    let mut search = LeftoverSearch { ignore: &[], all_of: 1, found: Vec::new() };
    let pairs: Vec<_> = [pair].iter().chain(any_of).map(|pair| pair.map(Some)).collect();
    search.visit("", "", &pairs);
    search.found.into_iter().map(|leftover| leftover.field).collect()
}

/// Walks down several pairs of snapshots together, for [`Capture::leftovers`].
struct LeftoverSearch<'a> {
    ignore: &'a [String],
    /// How many of the pairs, from the first, must all differ in a place. Of the rest, at least one must.
    all_of: usize,
    found: Vec<Leftover>,
}

/// What two snapshots have in one place.
type ValuePair<'a> = [Option<&'a Json>; 2];

impl LeftoverSearch<'_> {
    /// `path` names the current place for a report, and `field` names it as `ignore` does, without list indexes.
    fn visit(&mut self, path: &str, field: &str, pairs: &[ValuePair<'_>]) {
        let Some((all_of @ &[[expected, found], ..], any_of)) = pairs.split_at_checked(self.all_of) else { return };
        let is_exempt = self.ignore.iter().any(|ignored| ignored == field);
        if self.found.len() == DIFFERENCES_MAX || is_exempt || !all_of.iter().all(differ) || !any_of.iter().any(differ)
        {
            return;
        }
        match (expected, found) {
            (Some(Json::Object(expected)), Some(Json::Object(found))) => {
                for key in expected.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
                    let members: Vec<_> =
                        pairs.iter().map(|pair| pair.map(|side| side?.as_object()?.get_exact(key))).collect();
                    self.visit(&format!("{path}.{}", key.escape_debug()), &join(field, key), &members);
                }
            }
            (Some(Json::Array(expected)), Some(Json::Array(found))) if expected.len() == found.len() => {
                for at in 0..expected.len() {
                    let items: Vec<_> = pairs.iter().map(|pair| pair.map(|side| side?.as_array()?.get(at))).collect();
                    self.visit(&format!("{path}[{at}]"), field, &items);
                }
            }
            _ => {
                let difference = Difference::new(path.into(), expected, found);
                self.found.push(Leftover { field: field.into(), difference });
            }
        }
    }
}

fn differ(pair: &ValuePair<'_>) -> bool {
    match pair {
        [Some(one), Some(other)] => !one.is_same(other),
        [None, None] => false,
        _ => true,
    }
}

fn join(field: &str, key: &str) -> String {
    if field.is_empty() { key.into() } else { format!("{field}.{key}") }
}

/// Copies `value`, which is at `field` in its snapshot, without the ignored fields. A field that goes through a list
/// applies to each element.
fn without(value: &Json, field: &str, ignore: &[String]) -> Json {
    if !ignore.iter().any(|ignored| ignored.starts_with(field)) {
        return value.clone();
    }
    match value {
        Json::Object(members) => {
            let named = members.iter().map(|(key, member)| (join(field, key), key, member));
            let kept = named.filter(|(field, ..)| !ignore.contains(field));
            kept.map(|(field, key, member)| (key.clone(), without(member, &field, ignore))).collect()
        }
        Json::Array(items) => items.iter().map(|item| without(item, field, ignore)).collect(),
        other => other.clone(),
    }
}
