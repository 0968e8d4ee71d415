//! Finds what a contract's `redact` paths name in a value.

use super::ValueRole;
use crate::base::exact::Json;
use crate::contract::Contract;
use crate::lang::expr::{Root, Segment};

/// Visits what the paths name. Returns whether each led somewhere.
pub(super) fn each_secret(
    contract: &Contract,
    role: ValueRole<'_>,
    value: &mut Json,
    visit: &mut dyn FnMut(&mut Json),
) -> bool {
    if matches!(role, ValueRole::Private) {
        return visit_at(value, &[], visit);
    }
    let mut all_found = true;
    for path in &contract.redact {
        let after_first = path.segments.get(1..).unwrap_or_default();
        let segments = match (role, path.root) {
            // Expressions see a result that is not an object as `{"value": ...}`.
            (ValueRole::Result, Root::Result) if !value.is_object() => after_first,
            (ValueRole::Args, Root::Args) | (ValueRole::Result, Root::Result) => &path.segments,
            (ValueRole::Snapshot(name), _) if path.reads_capture(name) => after_first,
            _ => continue,
        };
        all_found &= visit_at(value, segments, visit);
    }
    all_found
}

/// Visits what `segments` lead to, and returns whether they led somewhere. A value that has another shape than the path
/// expects may still hold the secret, so it is visited whole.
fn visit_at(value: &mut Json, segments: &[Segment], visit: &mut dyn FnMut(&mut Json)) -> bool {
    match (value, segments) {
        (Json::Object(members), [Segment::Key(key), rest @ ..]) => {
            members.get_mut(key).is_some_and(|member| visit_at(member, rest, visit))
        }
        (Json::Array(items), [Segment::Index(at), rest @ ..]) => {
            items.get_mut(*at).is_some_and(|item| visit_at(item, rest, visit))
        }
        (Json::Array(items), [Segment::Every, rest @ ..]) => {
            let mut all_found = true;
            for item in items {
                all_found &= visit_at(item, rest, visit);
            }
            all_found
        }
        (value, _) => {
            visit(value);
            true
        }
    }
}
