//! The marks that stand in a view for what it hides.

use crate::base::exact::Json;
use crate::lang::expr::Segment;

/// A secret is replaced by this prefix and its keyed hash.
pub(super) const SECRET: &str = "redacted:";
/// The contents of a file are replaced by this prefix and their keyed hash. A person with the key is shown them.
pub(super) const CONTENTS: &str = "sealed:";
pub(super) const HASH_DIGITS: usize = 32;

fn is(prefix: &str, text: &str) -> bool {
    text.strip_prefix(prefix)
        .is_some_and(|hash| hash.len() == HASH_DIGITS && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

pub(crate) fn is_mark(text: &str) -> bool {
    is(SECRET, text) || is(CONTENTS, text)
}

pub(super) fn is_contents(view: &Json) -> bool {
    view.as_str().is_some_and(|text| is(CONTENTS, text))
}

/// Says whether a path into a view leads to anything hidden, or through it.
pub(crate) fn hides(view: &Json, path: &[Segment]) -> bool {
    let rest = path.get(1..).unwrap_or_default();
    match (view, path.first()) {
        (Json::String(text), _) => is_mark(text),
        (_, Some(Segment::Key(key))) if let Some(member) = view.get(key) => hides(member, rest),
        (Json::Object(members), first) => {
            members.iter().any(|(key, member)| is_mark(key) || (first.is_none() && hides(member, rest)))
        }
        (Json::Array(items), Some(Segment::Index(at))) => items.get(*at).is_some_and(|item| hides(item, rest)),
        (Json::Array(items), _) => items.iter().any(|item| hides(item, rest)),
        _ => false,
    }
}

pub(crate) fn has_contents(view: &Json) -> bool {
    match view {
        Json::Array(items) => items.iter().any(has_contents),
        Json::Object(members) => members.values().any(has_contents),
        other => is_contents(other),
    }
}

/// Puts the contents of files back into a view, and leaves its secrets hidden.
pub(crate) fn with_contents(view: Json, real: &Json) -> Json {
    match (view, real) {
        (Json::Array(items), Json::Array(real)) => {
            items.into_iter().zip(real).map(|(item, real)| with_contents(item, real)).collect()
        }
        // By position, since a key may be hidden too.
        (Json::Object(members), Json::Object(real)) => members
            .into_iter()
            .zip(real.values())
            .map(|((key, member), real)| (key, with_contents(member, real)))
            .collect(),
        (view, real) if is_contents(&view) => real.clone(),
        (view, _) => view,
    }
}

/// Visits each secret of `real` that its view hides, with the name that it stands under.
pub(super) fn each_secret(name: &str, real: &Json, view: &Json, visit: &mut dyn FnMut(&str, &Json)) {
    match (real, view) {
        (Json::Object(real), Json::Object(view)) => {
            for (key, member) in real.iter() {
                each_secret(key, member, view.get_exact(key).unwrap_or(&Json::Null), visit);
            }
        }
        (Json::Array(real), Json::Array(view)) if real.len() == view.len() => {
            for (item, shown) in real.iter().zip(view) {
                each_secret(name, item, shown, visit);
            }
        }
        (real, view) if real != view && !is_contents(view) => visit(name, real),
        _ => {}
    }
}
